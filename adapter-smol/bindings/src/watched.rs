//! Lets any number of tasks wait for a handle that remembers only one waker.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};

use event_listener::Event;

/// State behind a lock, with the tasks that wait for it to change.
pub(crate) struct Watched<T> {
    state: Mutex<T>,
    changed: Arc<Changed>,
}

/// A waker that wakes every waiting task.
struct Changed(Event);

impl Wake for Changed {
    fn wake(self: Arc<Self>) {
        self.0.notify(usize::MAX);
    }
}

impl<T> Watched<T> {
    pub(crate) fn new(state: T) -> Self {
        Self { state: Mutex::new(state), changed: Arc::new(Changed(Event::new())) }
    }

    /// Runs `access` under the lock. Whatever it polls with the context wakes all waiting tasks.
    pub(crate) fn with<R>(&self, access: impl FnOnce(&mut T, &mut Context<'_>) -> R) -> R {
        let waker = Waker::from(self.changed.clone());
        access(&mut lock(&self.state), &mut Context::from_waker(&waker))
    }

    /// Runs `change` under the lock, and then has every waiting task check again.
    pub(crate) fn change<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let result = change(&mut lock(&self.state));
        self.changed.0.notify(usize::MAX);
        result
    }

    /// Waits until `check` is ready.
    pub(crate) async fn wait<R>(
        &self,
        mut check: impl FnMut(&mut T, &mut Context<'_>) -> Poll<R>,
    ) -> R {
        loop {
            let changed = self.changed.0.listen();
            if let Poll::Ready(result) = self.with(&mut check) {
                return result;
            }
            changed.await;
        }
    }
}

/// UniFFI turns a panic into an exception, after which the application may well call again.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
