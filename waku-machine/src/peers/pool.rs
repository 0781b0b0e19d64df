//! Decides which peers provide one service on one shard, and who replaces a failed one.

use alloc::vec::Vec;
use core::cmp::Ordering;
use core::time::Duration;

use serde::{Deserialize, Serialize};

use super::reputation::Rank;
use super::tier::Tier;
use crate::boundary::ConnectionId;

/// A member gives way to a nearer peer only if that cuts the round trip by a third, and by at least
/// this much, so that jitter replaces nobody.
const MIN_ROUND_TRIP_GAIN: Duration = Duration::from_millis(20);

/// A connection that offers the pool's service on its shard, whether it is a member or not.
#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate {
    pub(super) id: ConnectionId,
    pub(super) rank: Rank,
    pub(super) tier: Tier,
    pub(super) round_trip: Duration,
    /// If this is false, it can only fill a vacancy or replace a penalized member.
    pub(super) may_replace_working_member: bool,
    /// If this is false, being nearer than a member is no reason to replace it.
    pub(super) may_replace_farther_member: bool,
}

impl Candidate {
    /// Compares by rank, and then by tier. Less is better.
    fn compare_merit(&self, other: &Self) -> Ordering {
        self.rank.cmp(&other.rank).then(self.tier.cmp(&other.tier))
    }

    fn should_replace(&self, member: &Self) -> bool {
        let merit = self.compare_merit(member);
        if member.rank.is_penalized() {
            return merit.is_lt();
        }
        let gain = member.round_trip.saturating_sub(self.round_trip);
        let is_clearly_nearer = gain >= MIN_ROUND_TRIP_GAIN.max(member.round_trip / 3);
        let is_better = match merit {
            Ordering::Less => true,
            Ordering::Equal => is_clearly_nearer && self.may_replace_farther_member,
            Ordering::Greater => false,
        };
        self.may_replace_working_member && is_better
    }
}

/// The connections that are chosen for one service on one shard.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Pool {
    /// Sorted by id, so that equal pools compare equal.
    members: Vec<ConnectionId>,
}

impl Pool {
    /// Drops the members that are no longer candidates, brings the pool to `size`, and replaces
    /// members by better peers. A penalized member stays until there is a better peer. Returns how
    /// many members were replaced.
    pub(super) fn update(&mut self, size: usize, mut candidates: Vec<Candidate>) -> u64 {
        candidates.sort_by(|one, other| {
            one.compare_merit(other).then(one.round_trip.cmp(&other.round_trip))
        });
        // Both lists have their best candidate first.
        let (mut staying, mut outsiders): (Vec<_>, Vec<_>) =
            candidates.into_iter().partition(|candidate| self.members.contains(&candidate.id));

        staying.truncate(size);
        let vacancies = size.saturating_sub(staying.len()).min(outsiders.len());
        let mut joining: Vec<_> = outsiders.drain(..vacancies).collect();

        let mut replaced = 0;
        for outsider in outsiders {
            if staying.last().is_some_and(|worst| outsider.should_replace(worst)) {
                staying.pop();
                joining.push(outsider);
                replaced += 1;
            }
        }

        self.members.clear();
        self.members.extend(staying.iter().chain(&joining).map(|member| member.id));
        self.members.sort_unstable();
        replaced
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

    fn peer(number: u64, round_trip_millis: u64) -> Candidate {
        Candidate {
            id: ConnectionId::outbound(number),
            rank: Rank::default(),
            tier: Tier::Own,
            round_trip: Duration::from_millis(round_trip_millis),
            may_replace_working_member: true,
            may_replace_farther_member: true,
        }
    }

    fn penalized(candidate: Candidate) -> Candidate {
        Candidate { rank: Rank { penalized_at: Some(Instant::ZERO), failures: 1 }, ..candidate }
    }

    fn just_connected(candidate: Candidate) -> Candidate {
        Candidate { may_replace_working_member: false, ..candidate }
    }

    #[test]
    fn penalized_member_is_kept_until_a_better_peer_is_ready() {
        let fast = peer(1, 10);
        let slow = peer(2, 300);
        let mut pool = Pool::default();
        pool.update(1, vec![penalized(fast)]);
        assert_eq!(pool.members(), [fast.id]);

        assert_eq!(pool.update(1, vec![penalized(fast), just_connected(slow)]), 1);
        assert_eq!(pool.members(), [slow.id]);
    }

    #[test]
    fn working_member_gives_way_only_to_a_stable_and_clearly_nearer_peer() {
        let member = peer(1, 100);
        let mut pool = Pool::default();
        pool.update(1, vec![member]);

        assert_eq!(pool.update(1, vec![member, peer(2, 80)]), 0);
        assert_eq!(pool.update(1, vec![member, just_connected(peer(2, 9))]), 0);
        assert_eq!(pool.update(1, vec![member, peer(2, 60)]), 1);
    }

    #[test]
    fn own_peer_is_preferred_to_a_nearer_found_one_unless_it_is_penalized() {
        let own = peer(1, 300);
        let found = Candidate { tier: Tier::Found, ..peer(2, 10) };
        let mut pool = Pool::default();

        pool.update(1, vec![own, found]);
        assert_eq!(pool.members(), [own.id]);

        pool.update(1, vec![penalized(own), found]);
        assert_eq!(pool.members(), [found.id]);
    }

    #[test]
    fn pool_that_has_become_too_large_lets_its_worst_members_go() {
        let (near, far) = (peer(1, 10), peer(2, 300));
        let mut pool = Pool::default();
        pool.update(2, vec![near, far]);

        pool.update(1, vec![near, far]);

        assert_eq!(pool.members(), [near.id]);
    }
}
