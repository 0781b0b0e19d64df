//! Spreads topics over peers that can each hold only so many.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

/// A topic that needs holders.
#[derive(Debug)]
pub(super) struct Wanted<'a, Topic, Peer> {
    pub(super) topic: Topic,
    /// The peers that could hold it, best first.
    pub(super) peers: &'a [Peer],
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    /// How many peers should hold each topic.
    pub(super) copies: usize,
    /// How many topics one peer can hold.
    pub(super) per_peer: usize,
}

/// Returns the topics for each peer. Every topic gets one holder before any gets a second. If it
/// can, a topic stays with a peer for which `has_already` is true.
pub(super) fn spread<Topic: Clone + Ord, Peer: Copy + Ord>(
    topics: &[Wanted<'_, Topic, Peer>],
    limits: Limits,
    has_already: impl Fn(Peer, &Topic) -> bool,
) -> BTreeMap<Peer, BTreeSet<Topic>> {
    let mut assignment = BTreeMap::new();
    for _ in 0..limits.copies {
        // The topics that can stay go first, so that no other takes their room.
        let mut moving = Vec::new();
        for Wanted { topic, peers } in topics {
            let present_holders = peers.iter().copied().filter(|peer| has_already(*peer, topic));
            if !place(&mut assignment, limits, topic, present_holders) {
                moving.push((topic, peers));
            }
        }
        for (topic, peers) in moving {
            place(&mut assignment, limits, topic, peers.iter().copied());
        }
    }
    assignment
}

/// Gives `topic` to the first of `peers` that has room and lacks it. Returns false if there is
/// none.
fn place<Topic: Clone + Ord, Peer: Copy + Ord>(
    assignment: &mut BTreeMap<Peer, BTreeSet<Topic>>,
    limits: Limits,
    topic: &Topic,
    mut peers: impl Iterator<Item = Peer>,
) -> bool {
    let can_take = |peer: &Peer| {
        assignment
            .get(peer)
            .is_none_or(|held| held.len() < limits.per_peer && !held.contains(topic))
    };
    let Some(peer) = peers.find(can_take) else { return false };
    assignment.entry(peer).or_default().insert(topic.clone());
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    type Assignment = BTreeMap<char, BTreeSet<u32>>;

    /// Spreads two copies of each of so many topics over peers that can hold nine.
    fn spread_again(before: &Assignment, topics: u32, peers: &[char]) -> Assignment {
        let topics: Vec<_> = (0..topics).map(|topic| Wanted { topic, peers }).collect();
        spread(&topics, Limits { copies: 2, per_peer: 9 }, |peer, topic| {
            before.get(&peer).is_some_and(|held| held.contains(topic))
        })
    }

    fn holders(assignment: &Assignment, topic: u32) -> usize {
        assignment.values().filter(|held| held.contains(&topic)).count()
    }

    #[test]
    fn every_topic_has_one_holder_before_any_has_two() {
        let doubled = spread_again(&Assignment::new(), 9, &['a', 'b']);
        assert!((0..9).all(|topic| holders(&doubled, topic) == 2));

        let crowded = spread_again(&doubled, 25, &['a', 'b', 'c']);
        assert!((0..25).all(|topic| holders(&crowded, topic) >= 1));
        assert!(crowded.values().all(|held| held.len() == 9));
    }

    #[test]
    fn topics_stay_where_they_are_when_the_order_of_peers_changes() {
        let first = spread_again(&Assignment::new(), 27, &['a', 'b', 'c']);
        assert_eq!(spread_again(&first, 27, &['c', 'a', 'b']), first);
    }
}
