//! Decides which peers serve one protocol on one shard, and who replaces a failed one.

use alloc::vec::Vec;
use core::time::Duration;

use super::standing::Rank;
use crate::boundary::ConnectionId;

/// A member gives way to a nearer peer only for a gain of a third, and of this much, so that noise
/// moves nobody.
const MIN_GAIN: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate {
    pub(super) id: ConnectionId,
    pub(super) rank: Rank,
    pub(super) round_trip: Duration,
    /// Connected for long enough to displace a member that works.
    pub(super) is_settled: bool,
}

impl Candidate {
    fn displaces(&self, member: &Self) -> bool {
        if member.rank.penalized_at.is_some() {
            return self.rank < member.rank;
        }
        let gain = member.round_trip.saturating_sub(self.round_trip);
        let is_nearer = gain >= MIN_GAIN.max(member.round_trip / 3);
        self.is_settled && (self.rank < member.rank || self.rank == member.rank && is_nearer)
    }
}

#[derive(Debug, Default)]
pub(super) struct Pool {
    members: Vec<ConnectionId>,
}

impl Pool {
    /// Drops members that are no longer candidates, fills up to `size`, and swaps in better peers.
    /// A bad member stays until there is one. Returns how many were swapped out.
    pub(super) fn update(&mut self, size: usize, mut candidates: Vec<Candidate>) -> u64 {
        candidates.sort_by_key(|candidate| (candidate.rank, candidate.round_trip));
        let (mut members, mut others): (Vec<_>, Vec<_>) =
            candidates.into_iter().partition(|candidate| self.members.contains(&candidate.id));
        let vacancies = size.saturating_sub(members.len()).min(others.len());
        self.members.clear();
        self.members.extend(others.drain(..vacancies).map(|candidate| candidate.id));

        let mut swapped = 0;
        for other in others {
            if members.pop_if(|worst| other.displaces(worst)).is_some() {
                self.members.push(other.id);
                swapped += 1;
            }
        }
        self.members.extend(members.iter().map(|member| member.id));
        self.members.sort_unstable();
        swapped
    }

    pub(super) fn members(&self) -> &[ConnectionId] {
        &self.members
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec;

    use super::*;
    use crate::time::Instant;

    fn peer(number: u64, millis: u64) -> Candidate {
        let (id, round_trip) = (ConnectionId::outbound(number), Duration::from_millis(millis));
        Candidate { id, rank: Rank::default(), round_trip, is_settled: true }
    }

    fn benched(candidate: Candidate) -> Candidate {
        Candidate {
            rank: Rank { penalized_at: Some(Instant::ZERO), strikes: 1, ..Rank::default() },
            ..candidate
        }
    }

    #[test]
    fn bad_member_is_kept_until_a_better_peer_is_ready() {
        let (fast, slow) = (peer(1, 10), peer(2, 300));
        let mut pool = Pool::default();
        pool.update(1, vec![benched(fast)]);
        assert_eq!(pool.members(), [fast.id]);
        assert_eq!(pool.update(1, vec![benched(fast), Candidate { is_settled: false, ..slow }]), 1);
        assert_eq!(pool.members(), [slow.id]);
    }

    #[test]
    fn only_a_clear_and_settled_gain_moves_a_working_member() {
        let mut pool = Pool::default();
        pool.update(1, vec![peer(1, 100)]);
        assert_eq!(pool.update(1, vec![peer(1, 100), peer(2, 80)]), 0);
        assert_eq!(
            pool.update(1, vec![peer(1, 100), Candidate { is_settled: false, ..peer(2, 9) }]),
            0
        );
        assert_eq!(pool.update(1, vec![peer(1, 100), peer(2, 60)]), 1);
    }
}
