//! Recognizes on the wire when a client renews its Filter subscription in several requests.
//!
//! A node that forgets the subscription between two of those holds only the later topics. It answers
//! each ping with success, and no request tells which topics it holds. So no client can find that out
//! from the node, and only its next renewal is sure to mend it.

use std::ops::RangeInclusive;
use std::time::Duration;

use rustc_hash::FxHashMap;
use waku_machine::proto::PeerId;
use waku_machine::proto::filter::Action;

use crate::tap::Request;

/// The Subscribe requests that have directly followed a good ping.
#[derive(Debug)]
struct Renewal {
    pinged_at: Duration,
    /// When the first of them that has succeeded was written.
    first_asked_at: Option<Duration>,
}

/// The latest renewal at each node.
#[derive(Debug, Default)]
pub(super) struct Renewals {
    latest: FxHashMap<PeerId, Renewal>,
}

/// A renewal has begun this soon after its ping, even if a rate limit has turned it away at first.
const TIME_TO_BEGIN: Duration = Duration::from_secs(5);

impl Renewals {
    /// A Filter request has succeeded. If it is a later one of a renewal, this returns the time in which
    /// the node can have forgotten the earlier ones unnoticed.
    pub(super) fn handle_success(
        &mut self,
        now: Duration,
        request: &Request,
        action: Action,
    ) -> Option<RangeInclusive<Duration>> {
        if action == Action::Ping {
            self.latest.insert(request.peer, Renewal { pinged_at: now, first_asked_at: None });
        }
        let renewal = self.latest.get_mut(&request.peer).filter(|_| action == Action::Subscribe)?;
        if let Some(first_asked_at) = renewal.first_asked_at {
            return Some(first_asked_at..=now);
        }
        if request.at <= renewal.pinged_at + TIME_TO_BEGIN {
            renewal.first_asked_at = Some(request.at);
        }
        None
    }
}
