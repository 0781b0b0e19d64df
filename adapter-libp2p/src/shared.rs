//! The client machine behind a lock, and the ways to call it and to wait for it.

pub(crate) mod seats;
pub(crate) mod state;
mod steps;
pub(crate) mod trace;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures::future::{self, Either};
use waku_machine::{Changes, Client as Machine, Command, Event, Instant, Now, SubscriptionId};

use self::seats::Channels;
use self::state::State;
use crate::builder::threads::RecordingSender;
use crate::clock::{Clock, LONGEST_SLEEP};
use crate::error::{Error, WaitError};
use crate::runtime::Runtime;

/// What the handles, the driver and the storage thread share. No I/O is done under its lock.
pub(crate) struct Shared {
    pub(crate) runtime: Arc<dyn Runtime>,
    clock: Clock,
    state: Mutex<State>,
}

/// What a driver has to do next.
pub(crate) struct DriverStatus {
    pub(crate) deadline: Option<Instant>,
    /// No command follows those just taken.
    pub(crate) closed: bool,
}

impl Shared {
    pub(crate) fn new(
        (runtime, clock): (Arc<dyn Runtime>, Clock),
        (machine, seats): (Machine, Channels),
        batches: Option<mpsc::Sender<Changes>>,
        tape: Option<RecordingSender>,
    ) -> Self {
        let mut state = State::new(machine, seats, batches, tape);
        state.settle(clock.now());
        Self { runtime, clock, state: Mutex::new(state) }
    }

    /// For looking. Handles are dropped while a panic unwinds, so poison must not panic again.
    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For telling the machine something. Wakes whoever that concerns.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut State, Now) -> T) -> T {
        let mut state = self.lock();
        let now = self.clock.now();
        let result = change(&mut state, now);
        state.settle(now);
        result
    }

    /// Waits until `check` has an answer.
    pub(crate) async fn wait<T>(&self, check: impl Fn(&State) -> Option<T>) -> T {
        let poll = |cx: &mut Context<'_>| {
            let mut state = self.lock();
            check(&state).map_or_else(|| state.wait(cx), Poll::Ready)
        };
        std::future::poll_fn(poll).await
    }

    /// Waits until a subscription is live, and its position is saved.
    pub(crate) async fn live(&self, id: SubscriptionId) -> Result<(), WaitError> {
        let check =
            |state: &State| (state.closed || state.machine.is_live(id)).then_some(!state.closed);
        if self.wait(check).await && self.saved().await { Ok(()) } else { Err(WaitError::Closed) }
    }

    /// Gives `work` up to `timeout`, which counts from this call.
    pub(crate) fn within<T, F: Future<Output = Result<T, WaitError>>>(
        &self,
        timeout: Duration,
        work: F,
    ) -> impl Future<Output = Result<T, WaitError>> + use<T, F> {
        let sleep =
            self.runtime.sleep_until(std::time::Instant::now() + timeout.min(LONGEST_SLEEP));
        async move {
            match future::select(std::pin::pin!(work), sleep).await {
                Either::Left((result, _)) => result,
                Either::Right(_) => Err(WaitError::TimedOut),
            }
        }
    }

    /// Waits until all that the machine has been told so far is durable, if there is storage.
    /// Returns false if the client ends first.
    pub(crate) async fn saved(&self) -> bool {
        let turn = self.update(|state, _| {
            let saving = state.saving.as_mut()?;
            saving.asked += 1;
            Some(saving.asked)
        });
        let check = |state: &State| match &state.saving {
            Some(saving) => (Some(saving.satisfied) >= turn).then_some(true),
            None => Some(!state.closed && !matches!(state.error, Some(Error::Storage(_)))),
        };
        self.wait(check).await
    }

    /// A driver's turn: hands in what the network did, and takes the commands that follow. `waker`
    /// is woken for further commands, or for a deadline before the one returned.
    pub(crate) fn exchange(
        &self,
        waker: &Waker,
        events: &mut Vec<Event>,
        commands: &mut VecDeque<Command>,
    ) -> DriverStatus {
        let mut state = self.lock();
        let now = self.clock.now();
        let is_due = |deadline: Option<Instant>| deadline.is_some_and(|at| at <= now.monotonic());
        state.driver = None;
        if !events.is_empty() {
            events.drain(..).for_each(|event| state.machine.handle(now, event));
            state.settle(now);
        }
        if is_due(state.deadline) {
            state.machine.handle_timeout(now);
            state.settle(now);
        }
        commands.append(&mut state.commands);
        state.driver = Some(waker.clone());
        DriverStatus { deadline: state.deadline, closed: state.closed }
    }

    /// The batch in hand is durable.
    pub(crate) fn handle_saved(&self) {
        self.update(|state, now| {
            if let Some(saving) = &mut state.saving {
                saving.satisfied = saving.writing.take().unwrap_or(saving.satisfied);
            }
            state.machine.handle_saved(now);
            state.seats.handle_saved();
            state.wake_waiters();
        });
    }

    /// Storage has failed. To go on would break the promise that it was there to keep.
    pub(crate) fn handle_storage_failure(&self, error: Error) {
        tracing::debug!(%error, "shutting down");
        self.update(|state, now| {
            state.error = Some(error);
            state.saving = None;
            state.shutdown(now, Duration::ZERO);
            state.wake_waiters();
        });
    }

    pub(crate) fn handle_writer_ended(&self) {
        self.update(|state, _| {
            state.writers -= 1;
            state.wake_waiters();
        });
    }

    /// Ends the client for want of a driver, so that nothing waits for ever.
    pub(crate) fn abandon(&self) {
        self.update(|state, now| {
            if !state.closed {
                state.error.get_or_insert(Error::DriverDropped);
                state.seats.leave_all(now, &mut state.machine);
                state.machine.shutdown(now, Duration::ZERO);
                state.dispatch(now);
                state.close();
            }
        });
    }

    pub(crate) fn poll_end(&self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        std::pin::pin!(self.wait(State::end)).poll(cx)
    }
}

/// The application's hold on a client. When the last goes, the client finishes its sends, each
/// within its time to live, and shuts down.
pub(crate) struct ClientRef(pub(crate) Arc<Shared>);

impl std::ops::Deref for ClientRef {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Drop for ClientRef {
    fn drop(&mut self) {
        self.update(|state, now| state.shutdown(now, Duration::MAX));
    }
}
