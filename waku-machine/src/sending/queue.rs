//! Decides which of the messages that are ready to leave goes next.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::ops::Bound;

use waku_proto::PubsubTopic;

use crate::ids::SendId;
use crate::outgoing::Priority;

/// Messages that wait for the same peers and the same budget of the link. One line never holds up
/// another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Line {
    pub(super) is_bulk: bool,
    pub(super) topic: PubsubTopic,
}

/// A message's place in its line: by priority, and then oldest first, so that retries overtake a
/// backlog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    priority: Reverse<Priority>,
    pub(super) id: SendId,
}

impl Place {
    pub(super) fn new(id: SendId, priority: Priority) -> Self {
        Self { priority: Reverse(priority), id }
    }
}

#[derive(Debug, Default)]
pub(super) struct Queue(BTreeMap<Line, BTreeSet<Place>>);

impl Queue {
    pub(super) fn insert(&mut self, line: Line, place: Place) {
        self.0.entry(line).or_default().insert(place);
    }

    pub(super) fn remove(&mut self, line: &Line, place: Place) {
        let Some(places) = self.0.get_mut(line) else { return };
        places.remove(&place);
        if places.is_empty() {
            self.0.remove(line);
        }
    }

    /// The first message of each line, in the order in which they should go.
    pub(super) fn heads(&self) -> Vec<(Place, Line)> {
        let heads =
            self.0.iter().filter_map(|(line, places)| Some((*places.first()?, line.clone())));
        let mut heads: Vec<_> = heads.collect();
        heads.sort();
        heads
    }

    /// The message that follows `place` in `line`.
    pub(super) fn after(&self, line: &Line, place: Place) -> Option<Place> {
        self.0.get(line)?.range((Bound::Excluded(place), Bound::Unbounded)).next().copied()
    }

    /// Whether more than one message waits in `line`, or any in the line of the other size.
    pub(super) fn has_company(&self, line: &Line) -> bool {
        let same_shard = self.0.iter().filter(|(other, _)| other.topic == line.topic);
        same_shard.map(|(_, places)| places.len()).sum::<usize>() > 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(is_bulk: bool) -> Line {
        Line { is_bulk, topic: "shard".parse().unwrap() }
    }

    #[test]
    fn higher_priority_goes_first_and_then_the_oldest() {
        use Priority::{High, Low, Normal};
        let mut queue = Queue::default();
        for (id, priority) in [(1, Low), (2, Normal), (5, High), (3, Normal), (4, High)] {
            queue.insert(line(false), Place::new(SendId(id), priority));
        }
        queue.remove(&line(false), Place::new(SendId(2), Normal));

        let order =
            core::iter::successors(Some(queue.heads()[0].0), |it| queue.after(&line(false), *it));
        assert!(order.map(|place| place.id).eq([4, 5, 3, 1].map(SendId)));
    }

    #[test]
    fn small_message_is_at_a_head_though_bulk_came_first() {
        let mut queue = Queue::default();
        for (id, is_bulk) in [(1, true), (2, true), (3, false)] {
            queue.insert(line(is_bulk), Place::new(SendId(id), Priority::Normal));
        }
        assert!(queue.heads().iter().map(|(place, _)| place.id).eq([1, 3].map(SendId)));
    }
}
