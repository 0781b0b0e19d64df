//! Decides which Filter peer holds which topics.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

/// The topics for each peer. Every topic gets one holder before any gets a second, up to `copies`,
/// and no peer gets more than `capacity`. A topic stays where `is_there` says it is, if it can.
///
/// Each topic comes with the peers that could hold it, best first.
pub(super) fn spread<T: Clone + Ord, P: Copy + Ord>(
    topics: &[(T, &[P])],
    (copies, capacity): (usize, usize),
    is_there: impl Fn(&T, P) -> bool,
) -> BTreeMap<P, BTreeSet<T>> {
    let mut plan = BTreeMap::<P, BTreeSet<T>>::new();
    for _ in 0..copies {
        let mut waiting: Vec<_> = topics.iter().collect();
        for stays in [true, false] {
            waiting.retain(|(topic, peers)| {
                let fits = |peer: &&P| {
                    (!stays || is_there(topic, **peer))
                        && plan
                            .get(*peer)
                            .is_none_or(|it| it.len() < capacity && !it.contains(topic))
                };
                let Some(peer) = peers.iter().find(fits) else { return true };
                plan.entry(*peer).or_default().insert(topic.clone());
                false
            });
        }
    }
    plan
}

#[cfg(test)]
mod tests {
    use super::*;

    type Plan = BTreeMap<char, BTreeSet<u32>>;

    fn replan(before: &Plan, topics: u32, peers: &[char]) -> Plan {
        let topics: Vec<_> = (0..topics).map(|topic| (topic, peers)).collect();
        spread(&topics, (2, 9), |topic, peer| {
            before.get(&peer).is_some_and(|it| it.contains(topic))
        })
    }

    fn holders(plan: &Plan, topic: u32) -> usize {
        plan.values().filter(|held| held.contains(&topic)).count()
    }

    #[test]
    fn every_topic_has_one_holder_before_any_has_two() {
        let doubled = replan(&Plan::new(), 9, &['a', 'b']);
        assert!((0..9).all(|topic| holders(&doubled, topic) == 2));

        let plan = replan(&doubled, 25, &['a', 'b', 'c']);
        assert!((0..25).all(|topic| holders(&plan, topic) >= 1));
        assert!(plan.values().all(|held| held.len() == 9));
    }

    #[test]
    fn topics_stay_where_they_are_when_the_order_of_peers_changes() {
        let plan = replan(&Plan::new(), 27, &['a', 'b', 'c']);
        assert_eq!(replan(&plan, 27, &['c', 'a', 'b']), plan);
    }
}
