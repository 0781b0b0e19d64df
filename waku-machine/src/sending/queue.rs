//! Decides which of the messages that wait for one way out goes next.

use alloc::collections::BTreeSet;
use core::cmp::Reverse;

use super::{Priority, SendId};

const PRIORITIES: [Priority; 3] = [Priority::Low, Priority::Normal, Priority::High];

/// By priority, and then oldest first, so that retries overtake a backlog.
#[derive(Debug, Default)]
pub(super) struct Queue(BTreeSet<(Reverse<Priority>, SendId)>);

impl Queue {
    pub(super) fn insert(&mut self, id: SendId, priority: Priority) {
        self.0.insert((Reverse(priority), id));
    }

    pub(super) fn remove(&mut self, id: SendId) {
        for priority in PRIORITIES {
            self.0.remove(&(Reverse(priority), id));
        }
    }

    pub(super) fn retain(&mut self, mut keep: impl FnMut(SendId) -> bool) {
        self.0.retain(|(_, id)| keep(*id));
    }

    pub(super) fn first(&self) -> Option<SendId> {
        self.0.first().map(|(_, id)| *id)
    }

    pub(super) fn pop(&mut self) -> Option<SendId> {
        self.0.pop_first().map(|(_, id)| id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn higher_priority_goes_first_and_then_the_oldest() {
        let mut queue = Queue::default();
        for (id, priority) in [(1, 0), (2, 1), (5, 2), (3, 1), (4, 2)] {
            queue.insert(SendId(id), PRIORITIES[priority]);
        }
        queue.remove(SendId(2));
        assert!(core::iter::from_fn(|| queue.pop()).eq([4, 5, 3, 1].map(SendId)));
    }
}
