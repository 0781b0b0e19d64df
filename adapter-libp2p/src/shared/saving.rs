//! The seam through which storage takes batches, on a thread or in a future.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use waku_machine::Changes;
use waku_machine::endpoint::Endpoint;

use super::Shared;
use super::wakers::{Waiter, Wakers};
use crate::error::Error;
use crate::storage::StorageError;

/// The number of one wait for storage. It is satisfied once every change that was made before the
/// wait began is durable.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SaveRequest(u64);

/// The batch that is on its way to storage, and the waits that it will satisfy.
#[derive(Default)]
pub(super) struct Saving {
    /// A batch that the writer has yet to take.
    batch: Option<Changes>,
    /// The latest request that has been made.
    last_request: SaveRequest,
    /// While a batch is waiting or being written, the last request that it satisfies.
    in_progress: Option<SaveRequest>,
    /// The last request whose changes are all durable.
    satisfied: SaveRequest,
}

impl Saving {
    /// Starts a wait for all changes so far. [`Self::has_saved`] says when it is over.
    pub(super) fn request(&mut self) -> SaveRequest {
        self.last_request.0 += 1;
        self.last_request
    }

    pub(super) fn has_saved(&self, request: SaveRequest) -> bool {
        request <= self.satisfied
    }

    /// Gives the writer the endpoint's next batch, if the writer is idle. If there is nothing to
    /// save, every request so far is satisfied.
    pub(super) fn refill(&mut self, endpoint: &mut Endpoint, wakers: &mut Wakers) {
        if self.in_progress.is_some() {
            return;
        }
        self.batch = endpoint.poll_save();
        if self.batch.is_some() {
            self.in_progress = Some(self.last_request);
            wakers.wake(&Waiter::Storage);
        } else if self.satisfied < self.last_request {
            self.satisfied = self.last_request;
            wakers.wake(&Waiter::AnyChange);
        }
    }
}

/// The writer's end of the seam. The client has not ended until this is dropped, so drop the
/// storage itself first.
pub(crate) struct StorageWriter(Arc<Shared>);

impl StorageWriter {
    /// Turns storage on. Call it before the first update of `shared`, which makes the first batch.
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        shared.with(|state| state.saving = Some(Saving::default()));
        Self(shared)
    }

    /// Waits for a batch, after which [`Self::report`] must be called. Gives `None` once storage
    /// has failed, or the client has closed and all is saved.
    pub(crate) async fn next_batch(&self) -> Option<Changes> {
        let poll = |cx: &mut Context<'_>| {
            self.0.poll(cx, Waiter::Storage, |state| {
                let batch = state.saving.as_mut().and_then(|saving| saving.batch.take());
                if batch.is_some() || state.is_closed || state.has_storage_failed() {
                    Poll::Ready(batch)
                } else {
                    Poll::Pending
                }
            })
        };
        poll_fn(poll).await
    }

    /// Says whether the last batch is durable.
    pub(crate) fn report(&self, result: Result<(), StorageError>) {
        if let Err(error) = result {
            tracing::debug!(%error, "shutting down");
            self.0.update(|state, now| {
                state.error = Some(error.into());
                state.endpoint.handle_storage_failure(now);
            });
            return;
        }
        self.0.update(|state, now| {
            if let Some(saving) = &mut state.saving
                && let Some(request) = saving.in_progress.take()
            {
                saving.satisfied = request;
            }
            state.endpoint.handle_saved(now);
            state.wakers.wake(&Waiter::AnyChange);
        });
    }
}

impl Drop for StorageWriter {
    fn drop(&mut self) {
        self.0.with(|state| {
            // An async writer is dropped with its driver, which can be before its last batch.
            if state.saving.as_ref().is_some_and(|saving| saving.in_progress.is_some()) {
                state.keep_first_error(Error::DriverDropped);
            }
            state.saving = None;
            state.wakers.wake(&Waiter::Recording);
            state.wakers.wake(&Waiter::AnyChange);
        });
    }
}
