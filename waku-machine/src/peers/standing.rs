//! Decides how far a peer is trusted with one service, given its failures. Nobody is shunned for
//! ever.

use core::time::Duration;

use super::tier::Tier;
use crate::peer_info::PeerFailure;
use crate::time::Instant;

const FIRST_BENCH: Duration = Duration::from_secs(10);
const LONGEST_BENCH: Duration = Duration::from_secs(300);
/// Strikes are forgotten this long after the last one.
const MEMORY: Duration = Duration::from_secs(900);

/// Lower is better. Of benched peers, the one that failed longest ago comes first, so that a pool
/// with no good peer tries each in turn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    pub(super) penalized_at: Option<Instant>,
    pub(super) strikes: u32,
    /// Set only within a pool.
    pub(super) tier: Tier,
}

#[derive(Debug, Default)]
pub(super) struct Standing {
    strikes: u32,
    blamed_at: Instant,
    benched_until: Instant,
    failure: Option<PeerFailure>,
}

impl Standing {
    /// Returns true for a new strike. Requests that fail together are one.
    pub(super) fn blame(&mut self, now: Instant, failure: PeerFailure) -> bool {
        let rank = self.rank(now);
        let is_new = rank.penalized_at.is_none();
        self.strikes = rank.strikes.saturating_add(is_new.into());
        let bench = FIRST_BENCH.saturating_mul(1 << self.strikes.saturating_sub(1).min(16));
        self.blamed_at = now;
        self.benched_until = now + bench.min(LONGEST_BENCH);
        self.failure = Some(failure);
        is_new
    }

    /// A good answer ends the bench, unless good answers were the very problem.
    pub(super) fn handle_success(&mut self, now: Instant) {
        use PeerFailure::{Discarded, MissedPushes, StrayPushes};
        if !matches!(self.failure, Some(Discarded | MissedPushes | StrayPushes)) {
            self.benched_until = self.benched_until.min(now);
        }
    }

    pub(super) fn rank(&self, now: Instant) -> Rank {
        Rank {
            penalized_at: (now < self.benched_until).then_some(self.blamed_at),
            strikes: if now < self.blamed_at + MEMORY { self.strikes } else { 0 },
            tier: Tier::default(),
        }
    }

    pub(super) fn failure(&self) -> Option<&PeerFailure> {
        self.failure.as_ref()
    }

    pub(super) fn poll_timeout(&self, now: Instant) -> Option<Instant> {
        (now < self.benched_until).then_some(self.benched_until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bench_grows_with_each_strike_and_all_is_forgotten_in_time() {
        let mut standing = Standing::default();
        assert!(standing.blame(Instant::ZERO, PeerFailure::TimedOut));
        assert!(!standing.blame(Instant::ZERO, PeerFailure::TimedOut));
        let later = Instant::ZERO + FIRST_BENCH;
        assert_eq!(
            standing.rank(later),
            Rank { penalized_at: None, strikes: 1, ..Rank::default() }
        );
        assert!(standing.blame(later, PeerFailure::TimedOut));
        assert_eq!(standing.poll_timeout(later), Some(later + 2 * FIRST_BENCH));
        assert_eq!(standing.rank(later + MEMORY), Rank::default());
    }

    #[test]
    fn peer_that_discards_cannot_clear_itself_by_accepting() {
        for (failure, stays) in [(PeerFailure::Discarded, true), (PeerFailure::TimedOut, false)] {
            let mut standing = Standing::default();
            standing.blame(Instant::ZERO, failure);
            standing.handle_success(Instant::ZERO);
            assert_eq!(standing.rank(Instant::ZERO).penalized_at.is_some(), stays);
        }
    }
}
