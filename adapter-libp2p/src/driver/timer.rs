//! Wakes a driver no later than its machine's deadline.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use futures::future::BoxFuture;
use waku_machine::Instant;

use crate::environment::Environment;

/// A busy machine postpones its deadline with each message, and setting a runtime's timer costs
/// system calls. So a timer that is set too early is left to fire, and only then set again.
pub(crate) struct Timer {
    environment: Arc<dyn Environment>,
    sleep: Option<Sleep>,
}

struct Sleep {
    until: Instant,
    future: BoxFuture<'static, ()>,
}

impl Timer {
    pub(crate) fn new(environment: Arc<dyn Environment>) -> Self {
        Self { environment, sleep: None }
    }

    /// Ready once `deadline` has passed.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>, deadline: Option<Instant>) -> Poll<()> {
        let Some(deadline) = deadline else { return Poll::Pending };
        if self.sleep.as_ref().is_some_and(|sleep| sleep.until > deadline) {
            self.sleep = None;
        }
        while self.environment.monotonic() < deadline {
            let sleep = self.sleep.get_or_insert_with(|| Sleep {
                until: deadline,
                future: self.environment.sleep_until(deadline),
            });
            ready!(sleep.future.poll_unpin(cx));
            self.sleep = None;
        }
        Poll::Ready(())
    }
}
