//! The endpoint behind a lock, and the ways to call it and to wait for it.
//!
//! None of the application's code runs under the lock, so that any of it may call the client. The
//! clocks are read and wakers are cloned before the lock is taken. Wakers are woken and events are
//! logged after it is released. Ciphers run in the driver, and storage in its own writer.

mod channel_trace;
pub(crate) mod inbox;
pub(crate) mod recording;
mod rotation;
pub(crate) mod saving;
pub(crate) mod state;
mod status_log;
pub(crate) mod trace;
pub(crate) mod wakers;

use std::future::poll_fn;
use std::ops::Deref;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::{self, Either};
use waku_machine::endpoint::Endpoint;
use waku_machine::{Now, SubscriptionId};

use self::state::State;
use self::wakers::Waiter;
use crate::environment::Environment;
use crate::error::{Error, WaitError};

/// What the handles, the driver and the writers of storage and of the recording share.
pub(crate) struct Shared {
    pub(crate) environment: Arc<dyn Environment>,
    state: Mutex<State>,
}

impl Shared {
    /// `now` is the time at which `endpoint` was made.
    pub(crate) fn new(
        environment: Arc<dyn Environment>,
        endpoint: Endpoint,
        now: Now,
    ) -> Arc<Self> {
        Arc::new(Self { environment, state: Mutex::new(State::new(endpoint, now)) })
    }

    /// Runs `access` under the lock. To change the endpoint, use [`Self::update`] instead.
    pub(crate) fn with<T>(&self, access: impl FnOnce(&mut State) -> T) -> T {
        // Handles are dropped while a panic unwinds, so a poisoned lock must not panic again.
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let result = access(&mut state);
        let events = std::mem::take(&mut state.log);
        let woken = state.wakers.take_woken();
        drop(state);

        for event in &events {
            event.log();
        }
        for waker in woken {
            waker.wake();
        }
        result
    }

    #[cfg(test)]
    pub(crate) fn is_locked(&self) -> bool {
        self.state.try_lock().is_err()
    }

    /// Runs `change` under the lock, with the present time, and then passes on all of the
    /// endpoint's output.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut State, Now) -> T) -> T {
        let reading = self.environment.now();
        self.with(|state| {
            let now = state.advance(reading);
            let result = change(state, now);
            state.dispatch();
            result
        })
    }

    /// As [`Self::with`]. If `check` is pending, the task's waker is registered for `waiter`.
    pub(crate) fn poll<T>(
        &self,
        cx: &Context<'_>,
        waiter: Waiter,
        check: impl FnOnce(&mut State) -> Poll<T>,
    ) -> Poll<T> {
        let mut waker = Some(cx.waker().clone());
        self.with(|state| {
            let result = check(state);
            if result.is_pending() {
                state.wakers.register(waiter, &mut waker);
            }
            result
        })
    }

    /// As [`Self::update`]. If `change` is pending, the task's waker is registered for `waiter`.
    pub(crate) fn poll_update<T>(
        &self,
        cx: &Context<'_>,
        waiter: Waiter,
        change: impl FnOnce(&mut State, Now) -> Poll<T>,
    ) -> Poll<T> {
        let mut waker = Some(cx.waker().clone());
        self.update(|state, now| {
            let result = change(state, now);
            if result.is_pending() {
                state.wakers.register(waiter, &mut waker);
            }
            result
        })
    }

    /// Waits until `check` has an answer. It is asked again at each [`Waiter::AnyChange`].
    pub(crate) async fn wait<T>(&self, check: impl Fn(&State) -> Option<T>) -> T {
        let check = |state: &mut State| check(state).map_or(Poll::Pending, Poll::Ready);
        poll_fn(|cx| self.poll(cx, Waiter::AnyChange, check)).await
    }

    /// Waits until a subscription is live, and its position is saved.
    pub(crate) async fn live(&self, id: SubscriptionId) -> Result<(), WaitError> {
        let check = |state: &State| {
            if state.is_closed {
                Some(Err(WaitError::Closed))
            } else {
                state.endpoint.client().is_live(id).then_some(Ok(()))
            }
        };
        self.wait(check).await?;
        self.saved().await
    }

    /// Waits until a subscription has caught up with the past.
    pub(crate) async fn caught_up(&self, id: SubscriptionId) -> Result<(), WaitError> {
        let check = |state: &mut State| {
            if state.is_closed {
                Poll::Ready(Err(WaitError::Closed))
            } else if state.endpoint.client().is_caught_up(id) {
                Poll::Ready(Ok(()))
            } else {
                state.catching_up.insert(id);
                Poll::Pending
            }
        };
        poll_fn(|cx| self.poll(cx, Waiter::AnyChange, check)).await
    }

    /// Waits until all that the endpoint has been told so far is durable, if there is storage.
    pub(crate) async fn saved(&self) -> Result<(), WaitError> {
        let request = self.update(|state, _| state.saving.as_mut().map(|saving| saving.request()));
        let check = |state: &State| {
            if let Some(saving) = &state.saving
                && let Some(request) = request
            {
                return saving.has_saved(request).then_some(Ok(()));
            }
            // Either there never was storage, or its writer has ended.
            let has_ended = state.is_closed || state.has_storage_failed();
            Some(if has_ended { Err(WaitError::Closed) } else { Ok(()) })
        };
        self.wait(check).await
    }

    /// Gives `work` up to `timeout`, which counts from this call.
    pub(crate) fn within<T, F: Future<Output = Result<T, WaitError>>>(
        &self,
        timeout: Duration,
        work: F,
    ) -> impl Future<Output = Result<T, WaitError>> + use<T, F> {
        let sleep = self.environment.sleep_until(self.environment.monotonic() + timeout);
        async move {
            match future::select(std::pin::pin!(work), sleep).await {
                Either::Left((result, _)) => result,
                Either::Right(_) => Err(WaitError::TimedOut),
            }
        }
    }

    /// Ready once the client has closed, and has released its storage and its recording.
    pub(crate) fn poll_end(&self, cx: &Context<'_>) -> Poll<Result<(), Error>> {
        self.poll(cx, Waiter::AnyChange, |state| {
            if !state.is_closed || state.saving.is_some() || state.recording.is_some() {
                return Poll::Pending;
            }
            Poll::Ready(state.error.clone().map_or(Ok(()), Err))
        })
    }
}

/// The reference that all of the application's handles share. When the last of them is dropped, the
/// client finishes its sends, each within its time to live, and shuts down.
pub(crate) struct ClientRef(pub(crate) Arc<Shared>);

impl Deref for ClientRef {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Drop for ClientRef {
    fn drop(&mut self) {
        self.update(|state, now| state.endpoint.shutdown(now, Duration::MAX));
    }
}
