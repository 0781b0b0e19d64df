//! A Filter request as a session sees it, how it can end, and what its end has changed.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use waku_proto::Status;
use waku_proto::filter::Action;

use crate::peer_info::PeerFailure;
use crate::position::Topic;

/// A request to send. All its topics are on one shard.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::receiving::filter) struct Request {
    pub(in crate::receiving::filter) action: Action,
    pub(in crate::receiving::filter) topics: Vec<Topic>,
}

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::receiving::filter) enum Answer {
    /// The node has carried it out.
    Done,
    /// The node has answered with an error.
    Refused(Status),
    /// No answer came that could be read. The node may have carried it out all the same.
    Unanswered,
    /// The connection ended or the device slept, which is no fault of the node's.
    Interrupted,
}

impl Answer {
    /// The answer of a request that has ended with `failure`, or has succeeded if there is none.
    pub(in crate::receiving::filter) fn from_failure(failure: Option<&PeerFailure>) -> Self {
        match failure {
            None => Self::Done,
            Some(PeerFailure::Disconnected) => Self::Interrupted,
            Some(failure) => failure.status().map_or(Self::Unanswered, Self::Refused),
        }
    }
}

/// What an answer has changed.
#[derive(Debug, Default, PartialEq, Eq)]
pub(in crate::receiving::filter) struct AnswerEffect {
    /// The topics that the node holds now, and did not before.
    pub(in crate::receiving::filter) gained: Vec<Topic>,
    /// The topics that it held before, and can no longer be relied on for.
    pub(in crate::receiving::filter) lost: Vec<Topic>,
    /// Whether the failure should be held against the peer.
    pub(in crate::receiving::filter) is_peer_at_fault: bool,
}
