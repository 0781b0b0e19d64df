//! Keeps track of the topics that one Filter node holds for us, and of those that it should hold.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use waku_proto::PubsubTopic;
use waku_proto::filter::{MAX_TOPICS_PER_PEER, MAX_TOPICS_PER_REQUEST};

use crate::clock::Offset;
use crate::position::Topic;
use crate::time::Now;

/// How many topics one peer is given. A node counts the topics that we repeat twice against its
/// limit, so room is left for one request of them.
pub(in crate::receiving) const MAX_TOPICS_PER_SESSION: usize =
    MAX_TOPICS_PER_PEER - MAX_TOPICS_PER_REQUEST;

/// The topics of one session. `held`, `possibly_held` and `to_subscribe` have only wanted ones, and
/// `to_unsubscribe` only others.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(in crate::receiving::filter) struct SessionTopics {
    /// The topics that the node should hold.
    wanted: BTreeSet<Topic>,
    /// The topics that the node has confirmed, each with the time since when it has held it.
    held: BTreeMap<Topic, Now>,
    /// The topics that the node may hold, though it has not said so. They do not count as live, but
    /// must be unsubscribed from once they are no longer wanted.
    possibly_held: BTreeSet<Topic>,
    /// The topics that are new, or are to be repeated.
    to_subscribe: BTreeSet<Topic>,
    /// The topics that the node may hold, and should not.
    to_unsubscribe: BTreeSet<Topic>,
}

/// What [`SessionTopics::retain`] has removed.
#[derive(Debug, Default)]
pub(super) struct Removed {
    /// The topics that the node had confirmed.
    pub(super) held: Vec<Topic>,
    /// Whether the node may hold any of the removed topics, confirmed or not.
    pub(super) may_still_be_pushed: bool,
}

/// Changing what is wanted.
impl SessionTopics {
    /// Wants these topics too, up to [`MAX_TOPICS_PER_SESSION`].
    pub(super) fn add(&mut self, topics: impl Iterator<Item = Topic>) {
        for topic in topics {
            if self.wanted.len() == MAX_TOPICS_PER_SESSION {
                break;
            }
            if self.wanted.contains(&topic) {
                continue;
            }
            // The node may still hold it from before, or a request to remove it may be in flight.
            if let Some(topic) = self.to_unsubscribe.take(&topic) {
                self.possibly_held.insert(topic);
            }
            self.wanted.insert(topic.clone());
            self.to_subscribe.insert(topic);
        }
    }

    /// Goes on wanting only the topics that pass `keep`.
    pub(super) fn retain(&mut self, keep: impl Fn(&Topic) -> bool) -> Removed {
        let mut removed = Removed::default();
        for topic in self.wanted.extract_if(.., |topic| !keep(topic)) {
            self.to_subscribe.remove(&topic);
            let was_held = self.held.remove(&topic).is_some();
            let was_possibly_held = self.possibly_held.remove(&topic);
            if was_held || was_possibly_held {
                removed.may_still_be_pushed = true;
                self.to_unsubscribe.insert(topic.clone());
            }
            if was_held {
                removed.held.push(topic);
            }
        }
        removed
    }

    pub(super) fn subscribe_to_all_again(&mut self) {
        self.to_subscribe = self.wanted.clone();
    }
}

/// What we learn of the node.
impl SessionTopics {
    /// The node has confirmed `topics`. Returns the wanted ones that it did not hold before.
    pub(super) fn handle_subscribed(&mut self, now: Now, topics: Vec<Topic>) -> Vec<Topic> {
        let mut gained = Vec::new();
        for topic in topics {
            self.to_subscribe.remove(&topic);
            self.possibly_held.remove(&topic);
            if !self.wanted.contains(&topic) {
                self.to_unsubscribe.insert(topic);
            } else if !self.held.contains_key(&topic) {
                self.held.insert(topic.clone(), now);
                gained.push(topic);
            }
        }
        gained
    }

    pub(super) fn handle_unsubscribed(&mut self, topics: &[Topic]) {
        for topic in topics {
            self.to_unsubscribe.remove(topic);
        }
    }

    /// The node may hold `topics`, though it has not confirmed them.
    pub(super) fn mark_possibly_held(&mut self, topics: &[Topic]) {
        for topic in topics {
            if !self.wanted.contains(topic) {
                self.to_unsubscribe.insert(topic.clone());
            } else if !self.held.contains_key(topic) {
                self.possibly_held.insert(topic.clone());
            }
        }
    }

    /// The node can no longer be relied on for any topic, though it may hold them. Returns those
    /// that it had confirmed.
    pub(super) fn lose_all(&mut self) -> Vec<Topic> {
        self.subscribe_to_all_again();
        let lost: Vec<_> = core::mem::take(&mut self.held).into_keys().collect();
        self.mark_possibly_held(&lost);
        lost
    }

    /// The node has said that it holds nothing, or is about to be told to drop everything. Returns
    /// the topics that it had confirmed.
    pub(super) fn handle_node_holds_nothing(&mut self) -> Vec<Topic> {
        let lost = self.lose_all();
        self.to_unsubscribe.clear();
        self.possibly_held.clear();
        lost
    }

    pub(super) fn reset_held_since(&mut self, now: Now) {
        for since in self.held.values_mut() {
            *since = now;
        }
    }

    /// The time that we go by has moved by `step`, and earlier readings move with it.
    pub(super) fn handle_correction(&mut self, step: Offset) {
        for since in self.held.values_mut() {
            since.wall = step.apply(since.wall);
        }
    }
}

/// Reading the state.
impl SessionTopics {
    pub(in crate::receiving::filter) fn wants(&self, topic: &Topic) -> bool {
        self.wanted.contains(topic)
    }

    pub(in crate::receiving::filter) fn wanted_count(&self) -> usize {
        self.wanted.len()
    }

    pub(in crate::receiving::filter) fn held(&self) -> impl Iterator<Item = &Topic> {
        self.held.keys()
    }

    pub(in crate::receiving::filter) fn held_since(&self, topic: &Topic) -> Option<Now> {
        self.held.get(topic).copied()
    }

    pub(in crate::receiving::filter) fn holds_any(&self) -> bool {
        !self.held.is_empty()
    }

    /// A shard's topics are adjacent, so it is enough to look on both sides of any key with that shard.
    pub(in crate::receiving::filter) fn holds_any_on(&self, shard: &PubsubTopic) -> bool {
        let Some((_, content_topic)) = self.held.keys().next() else { return false };
        let key = (shard.clone(), content_topic.clone());
        let neighbours = [self.held.range(..&key).next_back(), self.held.range(&key..).next()];
        neighbours.into_iter().flatten().any(|((it, _), _)| it == shard)
    }

    pub(super) fn holds_all_wanted(&self) -> bool {
        self.held.len() == self.wanted.len()
    }

    /// Whether the node may hold any topic of ours, wanted or not.
    pub(super) fn may_hold_any(&self) -> bool {
        self.holds_any() || !self.possibly_held.is_empty() || self.has_any_to_unsubscribe()
    }

    pub(super) fn has_any_to_subscribe(&self) -> bool {
        !self.to_subscribe.is_empty()
    }

    pub(super) fn has_any_to_unsubscribe(&self) -> bool {
        !self.to_unsubscribe.is_empty()
    }

    /// The topics for the next Subscribe request.
    pub(super) fn next_to_subscribe(&self) -> Vec<Topic> {
        first_batch(&self.to_subscribe)
    }

    /// The topics for the next Unsubscribe request.
    pub(super) fn next_to_unsubscribe(&self) -> Vec<Topic> {
        first_batch(&self.to_unsubscribe)
    }
}

/// As many topics of the first shard as fit in a request.
fn first_batch(topics: &BTreeSet<Topic>) -> Vec<Topic> {
    let Some((first_shard, _)) = topics.first() else { return Vec::new() };
    let of_first_shard = topics.iter().take_while(|(shard, _)| shard == first_shard);
    of_first_shard.take(MAX_TOPICS_PER_REQUEST).cloned().collect()
}
