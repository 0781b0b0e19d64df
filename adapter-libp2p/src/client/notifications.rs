//! Notifications about health and peers, as a stream.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::Stream;
use waku_machine::Notification;

use crate::shared::Shared;
use crate::shared::inbox::Inbox;
use crate::shared::wakers::Waiter;

/// What happens to health, peers and subscriptions from now on, and warnings. It ends when the
/// client has shut down, and does not keep it running.
#[must_use = "a stream does nothing unless it is polled"]
pub struct Notifications {
    shared: Arc<Shared>,
    /// The key of its queue in the shared state's `inboxes`.
    number: u64,
}

impl Notifications {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        let number = shared.with(|state| {
            let number = state.inboxes.last_key_value().map_or(0, |(last, _)| last + 1);
            state.inboxes.insert(number, std::mem::take(&mut state.first_inbox));
            number
        });
        Self { shared, number }
    }

    /// How many were dropped because 1,024 were waiting to be read.
    pub fn missed(&self) -> u64 {
        self.shared.with(|state| state.inboxes.get(&self.number).map_or(0, Inbox::missed))
    }
}

impl Stream for Notifications {
    type Item = Notification;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Notification>> {
        self.shared.poll(cx, Waiter::Notifications(self.number), |state| {
            let next = state.inboxes.get_mut(&self.number).and_then(Inbox::pop);
            if next.is_some() || state.is_closed { Poll::Ready(next) } else { Poll::Pending }
        })
    }
}

impl Drop for Notifications {
    fn drop(&mut self) {
        let _waker_to_drop_outside_the_lock = self.shared.with(|state| {
            state.inboxes.remove(&self.number);
            state.wakers.take(&Waiter::Notifications(self.number))
        });
    }
}

impl fmt::Debug for Notifications {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Notifications").finish_non_exhaustive()
    }
}
