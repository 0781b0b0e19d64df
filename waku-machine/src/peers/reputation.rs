//! Decides how far a peer is trusted with one service, given its failures.
//!
//! A failure brings a penalty, during which the peer is used only if there is no other. Every
//! penalty ends, and every failure is forgotten in time.

use core::time::Duration;

use serde::{Deserialize, Serialize};

use crate::peer_info::PeerFailure;
use crate::time::Instant;

/// The penalty for a first failure. It doubles with each further one.
const FIRST_PENALTY: Duration = Duration::from_secs(10);
/// Even a peer that keeps failing gets another chance this often.
const LONGEST_PENALTY: Duration = Duration::from_secs(300);
/// Failures are forgotten this long after the last one. This outlasts the longest penalty, so that
/// a peer which fails again right after it does not start from the shortest.
const FAILURE_MEMORY: Duration = Duration::from_secs(900);

/// Orders peers by their recent failures in one service. Lower is better.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Rank {
    /// When the peer last failed, if it is still penalized for that. Of penalized peers, the one
    /// that failed longest ago comes first, so that a pool with no good peer tries each in turn.
    pub(super) penalized_at: Option<Instant>,
    /// How many failures are remembered.
    pub(super) failures: u32,
}

impl Rank {
    pub(super) fn is_penalized(self) -> bool {
        self.penalized_at.is_some()
    }
}

/// The failures of one peer in one service.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Reputation {
    /// The count as it was at `last_failed_at`.
    failures: u32,
    last_failure: Option<PeerFailure>,
    last_failed_at: Instant,
    penalized_until: Instant,
}

impl Reputation {
    /// Penalizes the peer from now on. Returns true if this counts as a new failure. One during a
    /// penalty does not, so that requests which fail together count once.
    pub(super) fn handle_failure(&mut self, now: Instant, failure: PeerFailure) -> bool {
        let rank = self.rank(now);
        let is_new = !rank.is_penalized();
        self.failures = if is_new { rank.failures.saturating_add(1) } else { rank.failures };
        self.last_failure = Some(failure);
        self.last_failed_at = now;

        // The cap on the doublings only keeps the shift from overflowing.
        let doublings = self.failures.saturating_sub(1).min(16);
        let penalty = FIRST_PENALTY.saturating_mul(1 << doublings).min(LONGEST_PENALTY);
        self.penalized_until = now + penalty;
        is_new
    }

    /// A good answer ends the penalty, unless the peer was giving good answers while it failed.
    pub(super) fn handle_success(&mut self, now: Instant) {
        let failed_despite_good_answers = matches!(
            self.last_failure,
            Some(PeerFailure::Discarded | PeerFailure::MissedPushes | PeerFailure::StrayPushes)
        );
        if !failed_despite_good_answers {
            self.penalized_until = self.penalized_until.min(now);
        }
    }

    pub(super) fn rank(&self, now: Instant) -> Rank {
        let is_remembered = now < self.last_failed_at + FAILURE_MEMORY;
        Rank {
            penalized_at: (now < self.penalized_until).then_some(self.last_failed_at),
            failures: if is_remembered { self.failures } else { 0 },
        }
    }

    pub(super) fn last_failure(&self) -> Option<&PeerFailure> {
        self.last_failure.as_ref()
    }

    /// When the present penalty ends, if there is one.
    pub(super) fn penalty_ends_at(&self, now: Instant) -> Option<Instant> {
        (now < self.penalized_until).then_some(self.penalized_until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::at;

    #[test]
    fn penalty_grows_with_each_failure_and_all_is_forgotten_in_time() {
        let mut reputation = Reputation::default();
        assert!(reputation.handle_failure(at(0), PeerFailure::TimedOut));
        assert!(!reputation.handle_failure(at(0), PeerFailure::TimedOut));

        let later = at(0) + FIRST_PENALTY;
        assert_eq!(reputation.rank(later), Rank { penalized_at: None, failures: 1 });
        assert!(reputation.handle_failure(later, PeerFailure::TimedOut));
        assert_eq!(reputation.penalty_ends_at(later), Some(later + 2 * FIRST_PENALTY));

        assert_eq!(reputation.rank(later + FAILURE_MEMORY), Rank::default());
    }

    #[test]
    fn good_answer_ends_the_penalty_for_a_timeout_but_not_for_discarding_messages() {
        let is_penalized_after_a_good_answer = |failure| {
            let mut reputation = Reputation::default();
            reputation.handle_failure(at(0), failure);
            reputation.handle_success(at(0));
            reputation.rank(at(0)).is_penalized()
        };

        assert!(!is_penalized_after_a_good_answer(PeerFailure::TimedOut));
        assert!(is_penalized_after_a_good_answer(PeerFailure::Discarded));
    }
}
