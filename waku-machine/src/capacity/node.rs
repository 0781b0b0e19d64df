//! What is known of the capacity of the node at the other end of one connection.

use core::time::Duration;

use serde::{Deserialize, Serialize};

use super::Availability;
use super::Verdict;
use super::pacer::{Pacer, Policy};
use super::quota::Quota;
use crate::time::Instant;

/// How long after a slow transfer the other traffic of its connection may still be late.
const CONGESTION_MEMORY: Duration = Duration::from_secs(10);
/// The least time that a Store gets to start a large response, before the downlink is given to
/// another. This is as long as the responses under way should take together.
const MIN_RESPONSE_START_TIMEOUT: Duration = Duration::from_secs(4);
/// How long a node at which a LightPush request has timed out comes last for large messages.
const STALL_MEMORY: Duration = Duration::from_secs(60);
/// go-waku allows one LightPush request in this time, and nwaku's default is more.
const REST_TIME: Duration = Duration::from_secs(1);

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Node {
    /// How many requests are in flight, indexed by [`Quota`].
    streams_in_use: [usize; Quota::COUNT],
    lightpush_pacer: Pacer,
    store_pacer: Pacer,
    /// How long its Store last took before it began to answer.
    store_delay: Duration,
    /// Until when a slow transfer explains that its pushes and answers are late.
    congested_until: Instant,
    /// When a LightPush request last timed out, unless another has ended differently since.
    lightpush_timed_out_at: Option<Instant>,
    /// When a LightPush request last ended, in whatever way.
    lightpush_ended_at: Instant,
}

impl Node {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            streams_in_use: [0; Quota::COUNT],
            lightpush_pacer: Pacer::new(now, Policy::LIGHT_PUSH),
            store_pacer: Pacer::new(now, Policy::STORE),
            store_delay: Duration::ZERO,
            congested_until: Instant::ZERO,
            lightpush_timed_out_at: None,
            lightpush_ended_at: Instant::ZERO,
        }
    }

    pub(super) fn streams_in_use(&self, quota: Quota) -> usize {
        self.streams_in_use[quota as usize]
    }

    pub(super) fn pacer(&self, quota: Quota) -> &Pacer {
        if quota.is_for_store() { &self.store_pacer } else { &self.lightpush_pacer }
    }

    pub(super) fn may_be_stalled(&self, now: Instant) -> bool {
        self.lightpush_timed_out_at.is_some_and(|at| now < at + STALL_MEMORY)
    }

    /// Whether the node has had the time to get a new LightPush token since our last request reached it.
    pub(super) fn availability_when_rested(&self, now: Instant) -> Availability {
        let rested_at = self.lightpush_ended_at + REST_TIME;
        if self.streams_in_use(Quota::LightPush) > 0 {
            Availability::NoStream
        } else if now < rested_at {
            Availability::PacedUntil(rested_at)
        } else {
            Availability::Ready
        }
    }

    pub(super) fn is_congested(&self, now: Instant) -> bool {
        now < self.congested_until
    }

    /// How long its Store gets to start a large response. A slow one gets twice its last delay.
    pub(super) fn response_start_timeout(&self) -> Duration {
        MIN_RESPONSE_START_TIMEOUT.max(self.store_delay * 2)
    }

    pub(super) fn handle_request(&mut self, now: Instant, quota: Quota) {
        self.streams_in_use[quota as usize] += 1;
        self.pacer_mut(quota).handle_request(now);
    }

    /// The request that left at `sent_at` has ended. Its response took `transfer` from its first
    /// byte to its last.
    pub(super) fn handle_reply(
        &mut self,
        now: Instant,
        quota: Quota,
        sent_at: Instant,
        verdict: Verdict,
        transfer: Duration,
    ) {
        self.streams_in_use[quota as usize] -= 1;
        match verdict {
            Verdict::Served => self.pacer_mut(quota).handle_served(sent_at),
            Verdict::RateLimited => self.pacer_mut(quota).handle_refused(now, sent_at),
            Verdict::TimedOut | Verdict::Unanswered => {}
        }
        if quota == Quota::LightPush {
            self.lightpush_ended_at = now;
            self.lightpush_timed_out_at = (verdict == Verdict::TimedOut).then_some(now);
        } else if verdict == Verdict::Served {
            self.store_delay = now.since(sent_at).saturating_sub(transfer);
        }
    }

    /// A frame from the node is taking long to arrive.
    pub(super) fn handle_slow_transfer(&mut self, now: Instant) {
        self.congested_until = now + CONGESTION_MEMORY;
    }

    fn pacer_mut(&mut self, quota: Quota) -> &mut Pacer {
        if quota.is_for_store() { &mut self.store_pacer } else { &mut self.lightpush_pacer }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::{at, secs};

    /// One request leaves at time zero, and ends at `end`.
    fn exchange(node: &mut Node, quota: Quota, end: Instant, verdict: Verdict) {
        node.handle_request(at(0), quota);
        node.handle_reply(end, quota, at(0), verdict, secs(0));
    }

    #[test]
    fn store_requests_of_all_kinds_share_one_rate_limit_and_lightpush_has_its_own() {
        let mut node = Node::new(at(0));

        exchange(&mut node, Quota::History, at(1), Verdict::RateLimited);

        assert!(node.pacer(Quota::Confirmation).is_limited(at(1)));
        assert!(!node.pacer(Quota::LightPush).is_limited(at(1)));
    }

    #[test]
    fn lightpush_timeout_is_remembered_until_the_next_answer() {
        let mut node = Node::new(at(0));

        exchange(&mut node, Quota::LightPush, at(5), Verdict::TimedOut);
        assert!(node.may_be_stalled(at(6)));

        exchange(&mut node, Quota::LightPush, at(6), Verdict::Served);
        assert!(!node.may_be_stalled(at(6)));
    }
}
