//! Decides when a client in low-power mode rests from looking for peers.
//!
//! Looking means dialling, asking peers again what they offer, and discovery. A client that has a
//! working peer for every service does that only in its bursts, and for a while after something has
//! happened that may call for other peers. Under a rate limit it also has a use for more connections
//! than its pools hold.

use core::time::Duration;

use serde::{Deserialize, Serialize};

use crate::time::Instant;
use crate::upkeep::Upkeep;

/// How long the client looks for peers as usual after a disturbance. A node that has been restarted
/// is back within this time, and a recovery has stopped waiting for further Stores.
const AFTER_DISTURBANCE: Duration = Duration::from_secs(60);
/// How long it does so in a burst, which is enough to dial a peer that has just been named.
const IN_BURST: Duration = Duration::from_secs(2);

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Rest {
    /// The client does not rest before this time.
    from: Instant,
    /// Until this time the client counts as held back by a rate limit.
    limited_until: Instant,
}

impl Rest {
    pub(super) fn new(now: Instant) -> Self {
        Self { from: now + AFTER_DISTURBANCE, limited_until: now }
    }

    /// A connection has failed, the client has been away, or the application has work for the peers.
    /// Returns true if the client may have been resting.
    pub(super) fn disturb(&mut self, now: Instant) -> bool {
        let was_allowed = self.from <= now;
        self.from = now + AFTER_DISTURBANCE;
        was_allowed
    }

    /// A node has answered 429. Returns true unless the client was held back already.
    pub(super) fn handle_rate_limit(&mut self, now: Instant) -> bool {
        let was_limited = self.is_rate_limited(now);
        self.disturb(now);
        self.limited_until = self.from;
        !was_limited
    }

    pub(super) fn is_rate_limited(&self, now: Instant) -> bool {
        now < self.limited_until
    }

    /// The burst until which the client may rest, or `None` if it is to look for peers now.
    pub(super) fn poll(&mut self, now: Instant, upkeep: Upkeep) -> Option<Instant> {
        if now < self.from || !upkeep.is_low_power() {
            return None;
        }
        let next_burst = upkeep.time_for(self.from);
        if now < next_burst {
            return Some(next_burst);
        }
        self.from = now + IN_BURST;
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::at;

    #[test]
    fn client_rests_between_bursts_except_for_a_minute_after_a_disturbance() {
        let upkeep = Upkeep::new(at(0), true);
        let mut rest = Rest::new(at(0));

        let answers = [59, 60, 240, 241, 242].map(|second| rest.poll(at(second), upkeep));
        assert_eq!(answers, [None, Some(at(240)), None, None, Some(at(480))]);

        assert!(rest.disturb(at(300)));
        assert_eq!([359, 360].map(|second| rest.poll(at(second), upkeep)), [None, Some(at(480))]);
    }
}
