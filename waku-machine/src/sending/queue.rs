//! Decides in which order the queued messages get their turn to leave.
//!
//! Each shard has two queues, one for small messages and one for bulk. The messages of one queue
//! wait for the same peers and the same share of the link, and no queue ever holds up another.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::cmp::Reverse;

use serde::{Deserialize, Serialize};
use waku_proto::PubsubTopic;

use crate::ids::SendId;
use crate::outgoing::Priority;

/// How many messages of one queue are tried in search of one that can leave. This bounds the work
/// of a search when many retries are blocked.
const MAX_TURNS_PER_QUEUE: usize = 16;

/// Names one queue.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct QueueId {
    pub(super) is_bulk: bool,
    pub(super) topic: PubsubTopic,
}

/// A message's place in its queue. The highest priority comes first, and then the oldest send. So a
/// retry comes before a backlog of newer messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Place {
    priority: Reverse<Priority>,
    id: SendId,
}

impl Place {
    pub(super) fn new(id: SendId, priority: Priority) -> Self {
        Self { priority: Reverse(priority), id }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Queues {
    /// A queue is here only while it has a message.
    queues: BTreeMap<QueueId, BTreeSet<Place>>,
}

impl Queues {
    pub(super) fn insert(&mut self, queue: QueueId, place: Place) {
        self.queues.entry(queue).or_default().insert(place);
    }

    pub(super) fn remove(&mut self, queue: &QueueId, place: Place) {
        let Some(places) = self.queues.get_mut(queue) else { return };
        places.remove(&place);
        if places.is_empty() {
            self.queues.remove(queue);
        }
    }

    /// How many messages are queued for the shard, small and bulk together.
    pub(super) fn len_on(&self, topic: &PubsubTopic) -> usize {
        let of_shard = self.queues.iter().filter(|(queue, _)| queue.topic == *topic);
        of_shard.map(|(_, places)| places.len()).sum()
    }

    /// The messages to try, in order, until one of them can leave. The queues come in the order of
    /// their first messages.
    ///
    /// A retry may be waiting for one particular peer, so the message behind it is tried too. But
    /// if a message cannot leave though it `is_untried`, those behind it wait with it.
    pub(super) fn turns(&self, is_untried: impl Fn(SendId) -> bool) -> Vec<SendId> {
        let mut queues: Vec<&BTreeSet<Place>> = self.queues.values().collect();
        queues.sort_by_key(|places| places.first());

        let mut turns = Vec::new();
        for places in queues {
            for place in places.iter().take(MAX_TURNS_PER_QUEUE) {
                turns.push(place.id);
                if is_untried(place.id) {
                    break;
                }
            }
        }
        turns
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::outgoing::Priority::{High, Low, Normal};
    use crate::sending::testing::shard;

    fn small() -> QueueId {
        QueueId { is_bulk: false, topic: shard() }
    }

    fn bulk() -> QueueId {
        QueueId { is_bulk: true, topic: shard() }
    }

    /// Queues one message in each of `queues`, numbered from 1.
    fn queued(queues: impl IntoIterator<Item = QueueId>) -> Queues {
        let mut all = Queues::default();
        for (number, queue) in (1..).zip(queues) {
            all.insert(queue, Place::new(SendId(number), Normal));
        }
        all
    }

    #[test]
    fn higher_priority_goes_first_and_then_the_oldest() {
        let mut queues = Queues::default();
        for (number, priority) in [(1, Low), (2, Normal), (5, High), (3, Normal), (4, High)] {
            queues.insert(small(), Place::new(SendId(number), priority));
        }
        queues.remove(&small(), Place::new(SendId(2), Normal));

        assert_eq!(queues.turns(|_| false), [4, 5, 3, 1].map(SendId));
    }

    #[test]
    fn small_message_gets_a_turn_though_bulk_came_first() {
        let queues = queued([bulk(), bulk(), small()]);

        assert_eq!(queues.turns(|_| true), [1, 3].map(SendId));
        assert_eq!(queues.len_on(&shard()), 3);
    }

    #[test]
    fn retries_can_be_overtaken_but_an_untried_message_cannot() {
        let queues = queued([small(), small(), small(), small()]);

        assert_eq!(queues.turns(|id| id >= SendId(3)), [1, 2, 3].map(SendId));
    }

    #[test]
    fn search_among_many_retries_is_bounded() {
        let queues = queued(core::iter::repeat_n(small(), 100));

        assert_eq!(queues.turns(|_| false).len(), MAX_TURNS_PER_QUEUE);
    }
}
