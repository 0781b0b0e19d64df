//! The queue of tasks that moves virtual time forward.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::time::Duration;

/// Hands out tasks in order of time. Tasks for the same time come in the order in which they were
/// scheduled, which keeps a run deterministic.
#[derive(Debug)]
pub(crate) struct Scheduler<T> {
    queue: BinaryHeap<Reverse<Scheduled<T>>>,
    /// How many tasks have ever been scheduled.
    count: u64,
}

/// A task and the time at which it is due.
#[derive(Debug)]
pub(crate) struct Scheduled<T> {
    pub(crate) at: Duration,
    /// Breaks the tie between tasks for the same time.
    sequence: u64,
    pub(crate) task: T,
}

impl<T> Scheduler<T> {
    pub(crate) fn schedule(&mut self, at: Duration, task: T) {
        self.count += 1;
        self.queue.push(Reverse(Scheduled { at, sequence: self.count, task }));
    }

    /// Takes the next task, if it is due by `limit`.
    pub(crate) fn pop(&mut self, limit: Duration) -> Option<Scheduled<T>> {
        let Reverse(next) = self.queue.peek()?;
        if next.at > limit {
            return None;
        }
        self.queue.pop().map(|Reverse(next)| next)
    }
}

impl<T> Default for Scheduler<T> {
    fn default() -> Self {
        Self { queue: BinaryHeap::new(), count: 0 }
    }
}

impl<T> Ord for Scheduled<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.at.cmp(&other.at).then(self.sequence.cmp(&other.sequence))
    }
}

impl<T> PartialOrd for Scheduled<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> PartialEq for Scheduled<T> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl<T> Eq for Scheduled<T> {}

/// The timer behind a machine's `poll_timeout`.
///
/// A machine's deadline moves with almost every input, and a scheduled task cannot be taken back. So
/// a new task is scheduled only when the deadline moves to an earlier time. The timer may therefore
/// fire before the machine's present deadline, but never after it.
#[derive(Debug, Default)]
pub(crate) struct Timer {
    /// The time of the earliest task that has been scheduled and has not run.
    armed_for: Option<Duration>,
}

impl Timer {
    /// Returns true if the caller must schedule a task for `at`.
    #[must_use]
    pub(crate) fn arm(&mut self, at: Duration) -> bool {
        let is_earlier = self.armed_for.is_none_or(|armed_for| at < armed_for);
        if is_earlier {
            self.armed_for = Some(at);
        }
        is_earlier
    }

    /// To be called when one of the timer's tasks runs. Returns false if that task is obsolete,
    /// because an earlier one has taken its place.
    #[must_use]
    pub(crate) fn fire(&mut self, now: Duration) -> bool {
        let is_due = self.armed_for.is_some_and(|armed_for| armed_for <= now);
        if is_due {
            self.armed_for = None;
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::secs;

    #[test]
    fn tasks_come_by_time_and_then_in_order_of_scheduling() {
        let mut scheduler = Scheduler::default();
        for (at, task) in [(2, 'b'), (9, 'z'), (1, 'a'), (2, 'c')] {
            scheduler.schedule(secs(at), task);
        }

        let due = std::iter::from_fn(|| scheduler.pop(secs(2)));

        assert_eq!(due.map(|scheduled| scheduled.task).collect::<String>(), "abc");
    }

    #[test]
    fn only_an_earlier_deadline_needs_a_new_task_and_makes_the_old_one_obsolete() {
        let mut timer = Timer::default();
        assert!(timer.arm(secs(5)));
        assert!(!timer.arm(secs(7)));
        assert!(timer.arm(secs(3)));

        assert!(timer.fire(secs(3)));
        assert!(!timer.fire(secs(5)));
    }
}
