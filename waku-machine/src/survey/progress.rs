//! How far a survey has got with one Store.

use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::{MessageHash, PeerId, Timestamp, WakuMessage};

use crate::config::Config;
use crate::time::Instant;

/// The step from one timestamp to the next, which turns an inclusive bound into an exclusive one.
pub(super) const NANOSECOND: Duration = Duration::from_nanos(1);

/// What a Store is asked next. It goes through these steps in order, and may skip some.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Step {
    /// It is asked for the hash of its newest message.
    ListNewest,
    /// It is asked for the message with this hash, because a listing holds no timestamps.
    FetchNewest(MessageHash),
    /// It is asked for the hashes of the messages just before its newest one.
    ListRecent {
        /// The timestamp of its newest message.
        newest: Timestamp,
        /// Where the next page starts, or `None` for the first page.
        cursor: Option<MessageHash>,
        pages_read: u8,
    },
    /// It has answered in full.
    Done {
        /// The timestamp of its newest message, or `None` if it has no message.
        newest: Option<Timestamp>,
        /// Every message that it holds with this timestamp or a later one has been listed.
        listed_from: Timestamp,
    },
    /// It has failed before it showed its newest timestamp, and is not asked again.
    Failed,
}

impl Step {
    /// The end for a Store whose recent hashes are not wanted, or could not all be listed.
    pub(super) fn done_without_hashes(newest: Timestamp) -> Self {
        Self::Done { newest: Some(newest), listed_from: newest + NANOSECOND }
    }

    /// The end for a Store that has no message, so that every message with a timestamp is new.
    pub(super) fn done_without_messages() -> Self {
        Self::Done { newest: None, listed_from: Timestamp::default() + NANOSECOND }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct StoreProgress {
    pub(super) peer: PeerId,
    pub(super) step: Step,
    pub(super) has_request_in_flight: bool,
    /// When the request of [`Step::ListNewest`] was sent. Until its reply, this is when the Store
    /// joined the survey.
    pub(super) asked_at: Instant,
    /// When the reply to that request arrived. Until then, this is when the Store joined the
    /// survey.
    pub(super) answered_at: Instant,
}

impl StoreProgress {
    pub(super) fn new(now: Instant, peer: PeerId) -> Self {
        Self {
            peer,
            step: Step::ListNewest,
            has_request_in_flight: false,
            asked_at: now,
            answered_at: now,
        }
    }

    /// Whether the Store has answered in full.
    pub(super) fn is_done(&self) -> bool {
        matches!(self.step, Step::Done { .. })
    }

    /// Whether the Store has answered in full or has failed, and so gets no further request.
    pub(super) fn has_ended(&self) -> bool {
        matches!(self.step, Step::Done { .. } | Step::Failed)
    }

    /// The timestamp from which all the Store's messages are known, once it has answered in full.
    pub(super) fn listed_from(&self) -> Option<Timestamp> {
        match self.step {
            Step::Done { listed_from, .. } => Some(listed_from),
            _ => None,
        }
    }
}

/// The earliest timestamp that Stores will still accept, now that one of them has accepted
/// `newest`. The recent hashes are listed from here.
pub(super) fn earliest_acceptable(config: &Config, newest: Timestamp) -> Timestamp {
    newest - WakuMessage::STAMP_TOLERANCE - config.timestamp_margin()
}
