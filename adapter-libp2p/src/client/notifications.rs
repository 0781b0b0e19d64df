//! News of health and peers, as a stream.

use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures::Stream;
use waku_machine::Notification;

use crate::shared::Shared;

/// How many notifications wait for one reader. The oldest gives way.
const CAPACITY: usize = 1024;

/// What happens to health, peers and subscriptions from now on, and warnings. It ends when the
/// client has shut down, and does not keep it running.
#[must_use = "a stream does nothing unless it is polled"]
pub struct Notifications {
    shared: Arc<Shared>,
    key: u64,
}

#[derive(Default)]
pub(crate) struct Inbox {
    queue: VecDeque<Notification>,
    missed: u64,
    waker: Option<Waker>,
}

impl Inbox {
    pub(crate) fn push(&mut self, notification: Notification) {
        if self.queue.len() == CAPACITY {
            self.queue.pop_front();
            self.missed += 1;
        }
        self.queue.push_back(notification);
        self.wake();
    }

    pub(crate) fn wake(&mut self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}

impl Notifications {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        let mut state = shared.lock();
        let key = state.inboxes.keys().max().map_or(0, |key| key + 1);
        state.inboxes.insert(key, Inbox::default());
        drop(state);
        Self { shared, key }
    }

    /// How many were dropped because 1,024 were waiting to be read.
    pub fn missed(&self) -> u64 {
        self.shared.lock().inboxes.get(&self.key).map_or(0, |inbox| inbox.missed)
    }
}

impl Stream for Notifications {
    type Item = Notification;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Notification>> {
        let mut state = self.shared.lock();
        let closed = state.closed;
        let inbox = state.inboxes.entry(self.key).or_default();
        let next = inbox.queue.pop_front();
        if next.is_some() || closed {
            return Poll::Ready(next);
        }
        inbox.waker = Some(cx.waker().clone());
        Poll::Pending
    }
}

impl Drop for Notifications {
    fn drop(&mut self) {
        let _inbox = self.shared.lock().inboxes.remove(&self.key);
    }
}

impl fmt::Debug for Notifications {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Notifications").finish_non_exhaustive()
    }
}
