//! The notifications that wait for one reader.

use std::collections::VecDeque;

use waku_machine::Notification;

/// How many notifications wait for one reader. Beyond that, the oldest is dropped.
const CAPACITY: usize = 1024;

#[derive(Default)]
pub(crate) struct Inbox {
    queue: VecDeque<Notification>,
    missed: u64,
}

impl Inbox {
    pub(super) fn push(&mut self, notification: Notification) {
        if self.queue.len() == CAPACITY {
            self.queue.pop_front();
            self.missed += 1;
        }
        self.queue.push_back(notification);
    }

    pub(crate) fn pop(&mut self) -> Option<Notification> {
        self.queue.pop_front()
    }

    /// How many notifications have been dropped.
    pub(crate) fn missed(&self) -> u64 {
        self.missed
    }
}
