//! Decides when orderly closes mean that a node is evicting us, and how long we then stay away.
//!
//! nwaku keeps five peers for each IP address, and closes the oldest connection for a newcomer.
//! Clients behind one address that all redial at once would evict each other without end.

use alloc::collections::BTreeMap;
use core::time::Duration;

use fastrand::Rng;
use serde::{Deserialize, Serialize};
use waku_proto::PeerId;

use super::timing::BackoffRange;
use crate::backoff::Backoff;
use crate::time::Instant;

/// A connection that has lasted this long had a slot of its own, so its close is no eviction. Our
/// address also counts as crowded for this long after an eviction.
const EVICTION_WINDOW: Duration = Duration::from_secs(600);
/// How long a node that has evicted us is left alone. Even the longest wait ends while our address
/// still counts as crowded.
const RETURN_WAITS: BackoffRange = BackoffRange::from_secs(120, 420);
/// The same for a client that has no other node to go to, and so returns early.
const EARLY_RETURN_WAITS: BackoffRange = BackoffRange::from_secs(1, 16);
/// How long an early return to one node gets to succeed, before another node is tried.
const EARLY_RETURN_TIMEOUT: Duration = Duration::from_secs(3);

/// The orderly closes by one node.
#[derive(Debug, Serialize, Deserialize)]
struct Closes {
    last_at: Instant,
    /// Counts those that were evictions.
    backoff: Backoff,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Evictions {
    /// The nodes that have closed a connection lately, and have accepted every dial since.
    closes: BTreeMap<PeerId, Closes>,
    crowded_until: Instant,
    next_early_return: Instant,
}

impl Evictions {
    /// `peer` has closed a connection in good order. That is an eviction if the peer closed the one
    /// before as well, and this one was young. If so, returns how long to stay away.
    pub(super) fn handle_close(
        &mut self,
        now: Instant,
        rng: &mut Rng,
        peer: PeerId,
        connected_at: Instant,
    ) -> Option<Duration> {
        // A close matters for as long as we may stay away and then hold a young connection.
        let memory = RETURN_WAITS.longest + EVICTION_WINDOW;
        self.closes.retain(|_, closes| now < closes.last_at + memory);

        let was_young = now < connected_at + EVICTION_WINDOW;
        let Some(closes) = self.closes.get_mut(&peer).filter(|_| was_young) else {
            self.closes.insert(peer, Closes { last_at: now, backoff: Backoff::default() });
            return None;
        };
        closes.last_at = now;
        self.crowded_until = now + EVICTION_WINDOW;

        // Both waits grow with the number of evictions. The copy keeps this one from counting
        // twice.
        let mut backoff_copy = closes.backoff;
        self.next_early_return = now + EARLY_RETURN_WAITS.next_wait(&mut backoff_copy, rng);
        Some(RETURN_WAITS.next_wait(&mut closes.backoff, rng))
    }

    /// A node that evicts stays up. One that cannot be dialled has closed because it was stopping.
    pub(super) fn handle_failed_dial(&mut self, peer: &PeerId) {
        self.closes.remove(peer);
    }

    /// Whether other clients at our address need the slots that our spares would take.
    pub(super) fn is_address_crowded(&self, now: Instant) -> bool {
        now < self.crowded_until
    }

    /// From when we may go back to a node that has evicted us, if there is no other to use.
    pub(super) fn next_early_return(&self) -> Instant {
        self.next_early_return
    }

    /// We are going back to such a node now.
    pub(super) fn handle_early_return(&mut self, now: Instant) {
        self.next_early_return = now + EARLY_RETURN_TIMEOUT;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::{at, peer};

    /// Peer 1 closes the connection that began at `connected_at`.
    fn close(evictions: &mut Evictions, connected_at: Instant, now: Instant) -> Option<Duration> {
        evictions.handle_close(now, &mut Rng::with_seed(1), peer(1), connected_at)
    }

    fn after_one_close() -> Evictions {
        let mut evictions = Evictions::default();
        assert_eq!(close(&mut evictions, at(0), at(10)), None);
        evictions
    }

    #[test]
    fn second_close_in_a_row_is_an_eviction() {
        let mut evictions = after_one_close();

        let wait = close(&mut evictions, at(11), at(20)).unwrap();

        assert!(wait >= RETURN_WAITS.first / 2);
        assert!(evictions.is_address_crowded(at(20)));
    }

    #[test]
    fn second_close_is_no_eviction_if_the_node_was_down_in_between() {
        let mut evictions = after_one_close();
        evictions.handle_failed_dial(&peer(1));

        assert_eq!(close(&mut evictions, at(11), at(20)), None);
        assert!(!evictions.is_address_crowded(at(20)));
    }

    #[test]
    fn second_close_is_no_eviction_if_the_connection_has_lasted() {
        let mut evictions = after_one_close();

        assert_eq!(close(&mut evictions, at(11), at(700)), None);
        assert!(!evictions.is_address_crowded(at(700)));
    }
}
