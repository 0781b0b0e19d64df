//! Decides when orderly closes mean that a node is evicting us, and how we then make room.
//!
//! nwaku keeps five peers for each IP address, and closes the oldest for a newcomer. Clients behind
//! one address that all redial at once would evict each other without end.

use alloc::collections::BTreeMap;
use core::time::Duration;

use fastrand::Rng;
use waku_proto::PeerId;

use crate::backoff::Backoff;
use crate::time::Instant;

/// A connection that has lasted this long had a slot of its own. The address also counts as crowded
/// for this long after an eviction.
const CALM: Duration = Duration::from_secs(600);
/// How long a node that has evicted us is left alone: the first wait and the longest.
const WAITS: (Duration, Duration) = (Duration::from_secs(120), Duration::from_secs(420));
/// The same for a client that has no other node to go to.
const WAITS_IN_NEED: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(16));
/// How long a return to one node gets to succeed, before another is tried.
const RETURN_TIME: Duration = Duration::from_secs(3);

#[derive(Debug)]
struct Closes {
    last_at: Instant,
    backoff: Backoff,
}

#[derive(Debug, Default)]
pub(super) struct Evictions {
    /// The nodes that have closed a connection lately, and have taken every dial since.
    closes: BTreeMap<PeerId, Closes>,
    crowded_until: Instant,
    next_return: Instant,
}

impl Evictions {
    /// `peer` has closed in good order a connection that began at `since`. If that is an eviction,
    /// returns how long to stay away.
    pub(super) fn handle_close(
        &mut self,
        now: Instant,
        rng: &mut Rng,
        peer: PeerId,
        since: Instant,
    ) -> Option<Duration> {
        self.closes.retain(|_, closes| now < closes.last_at + CALM + WAITS.1);
        let Some(closes) = self.closes.get_mut(&peer).filter(|_| now < since + CALM) else {
            self.closes.insert(peer, Closes { last_at: now, backoff: Backoff::default() });
            return None;
        };
        closes.last_at = now;
        let mut in_need = closes.backoff;
        self.next_return = now + in_need.next(rng, WAITS_IN_NEED.0, WAITS_IN_NEED.1);
        self.crowded_until = now + CALM;
        Some(closes.backoff.next(rng, WAITS.0, WAITS.1))
    }

    /// A node that evicts stays up. One that cannot be dialled has closed because it was stopping.
    pub(super) fn handle_failed_dial(&mut self, peer: &PeerId) {
        self.closes.remove(peer);
    }

    /// Whether other clients at our address need the slots that our spares would take.
    pub(super) fn is_crowded(&self, now: Instant) -> bool {
        now < self.crowded_until
    }

    /// Whether we may go back to a node that has evicted us, for want of any other. If not, says when.
    pub(super) fn take_return(&mut self, now: Instant) -> Result<(), Instant> {
        if now < self.next_return {
            return Err(self.next_return);
        }
        self.next_return = now + RETURN_TIME;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::{at, peer};

    #[test]
    fn second_close_is_an_eviction_unless_the_node_was_down_or_the_connection_lasted() {
        for (was_down, closed_at, is_eviction) in
            [(false, 20, true), (true, 20, false), (false, 700, false)]
        {
            let (mut evictions, mut rng) = (Evictions::default(), Rng::with_seed(1));
            assert_eq!(evictions.handle_close(at(10), &mut rng, peer(1), at(0)), None);
            if was_down {
                evictions.handle_failed_dial(&peer(1));
            }

            let wait = evictions.handle_close(at(closed_at), &mut rng, peer(1), at(11));

            assert_eq!(wait.is_some_and(|wait| wait >= WAITS.0 / 2), is_eviction);
            assert_eq!(evictions.is_crowded(at(closed_at)), is_eviction);
        }
    }
}
