//! Virtual time: what is due next.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::time::Duration;

/// Things to do, in the order of their times, and of their scheduling within one time.
#[derive(Debug)]
pub(crate) struct Agenda<T> {
    entries: BinaryHeap<Reverse<Entry<T>>>,
    scheduled: u64,
}

#[derive(Debug)]
struct Entry<T> {
    order: (Duration, u64),
    task: T,
}

impl<T> Agenda<T> {
    pub(crate) fn schedule(&mut self, at: Duration, task: T) {
        self.scheduled += 1;
        self.entries.push(Reverse(Entry { order: (at, self.scheduled), task }));
    }

    /// Takes the next task, if it is due by `limit`.
    pub(crate) fn pop(&mut self, limit: Duration) -> Option<(Duration, T)> {
        self.entries.peek().filter(|next| next.0.order.0 <= limit)?;
        self.entries.pop().map(|Reverse(entry)| (entry.order.0, entry.task))
    }
}

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        Self { entries: BinaryHeap::new(), scheduled: 0 }
    }
}

/// Keeps a deadline that moves often from filling the agenda. It may ring early, never late.
#[derive(Debug, Default)]
pub(crate) struct Alarm {
    armed: Option<Duration>,
}

impl Alarm {
    /// Returns true if a wake-up must be scheduled for `at`.
    pub(crate) fn set(&mut self, at: Duration) -> bool {
        let is_sooner = self.armed.is_none_or(|armed| at < armed);
        if is_sooner {
            self.armed = Some(at);
        }
        is_sooner
    }

    /// Returns false for a wake-up that a sooner one has replaced.
    pub(crate) fn ring(&mut self, now: Duration) -> bool {
        self.armed.take_if(|armed| *armed <= now).is_some()
    }
}

impl<T> Ord for Entry<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.order.cmp(&other.order)
    }
}

impl<T> PartialOrd for Entry<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> PartialEq for Entry<T> {
    fn eq(&self, other: &Self) -> bool {
        self.order == other.order
    }
}

impl<T> Eq for Entry<T> {}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::secs;

    #[test]
    fn tasks_come_by_time_and_then_in_order_of_scheduling() {
        let mut agenda = Agenda::default();
        for (at, task) in [(2, 'b'), (9, 'z'), (1, 'a'), (2, 'c')] {
            agenda.schedule(secs(at), task);
        }
        let due: String =
            std::iter::from_fn(|| agenda.pop(secs(2))).map(|(_, task)| task).collect();
        assert_eq!(due, "abc");
    }
}
