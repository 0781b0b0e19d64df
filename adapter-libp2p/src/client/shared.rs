//! The client machine behind a lock, and who waits for what it has to say.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures::future::{self, Either};
use waku_machine::{
    Changes, Client as Machine, Command, Event, Instant, Notification, Now, Progress, QueryId,
    SendId, SubscriptionId,
};

use super::notifications::Inbox;
use super::seats::Seats;
use super::trace;
use super::writers::Tape;
use crate::clock::{Clock, LONGEST};
use crate::error::{Error, WaitError};
use crate::runtime::Runtime;

/// How long a shutdown waits at least, if there are channels, for their last acknowledgements.
const FAREWELL: Duration = Duration::from_secs(2);

/// What the handles, the driver and the storage thread share. No I/O is done under its lock.
pub(crate) struct Shared {
    pub(crate) runtime: Arc<dyn Runtime>,
    clock: Clock,
    state: Mutex<State>,
}

pub(crate) struct State {
    pub(crate) machine: Machine,
    pub(super) deliveries: HashMap<SendId, Steps<Progress>>,
    pub(crate) seats: Seats,
    /// Sends from storage for which no handle has been given out.
    pub(super) resumed: Vec<SendId>,
    pub(super) subscriptions: HashMap<SubscriptionId, Waker>,
    pub(super) queries: HashMap<QueryId, Waker>,
    pub(super) inboxes: HashMap<u64, Inbox>,
    saving: Option<Saving>,
    /// The machine has said its last word, or has nobody left to carry out its commands.
    pub(crate) closed: bool,
    error: Option<Error>,
    tape: Option<Tape>,
    /// Threads that still hold the storage or the recording's file.
    pub(super) writers: usize,
    commands: VecDeque<Command>,
    deadline: Option<Instant>,
    /// A driver that sleeps. It wakes by itself no later than `deadline`.
    driver: Option<Waker>,
    /// Tasks that wait for room, a live subscription, a save or the end.
    waiters: Vec<Waker>,
}

/// How far one send has come.
pub(crate) struct Steps<P> {
    taken: Vec<P>,
    waker: Option<Waker>,
}

impl<P> Steps<P> {
    pub(super) fn push(&mut self, step: P) {
        self.taken.push(step);
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    /// Ready once `find` has an answer.
    pub(crate) fn poll<T>(
        &mut self,
        cx: &Context<'_>,
        find: impl Fn(&[P]) -> Option<T>,
    ) -> Poll<T> {
        let found = find(&self.taken);
        self.waker = found.is_none().then(|| cx.waker().clone());
        found.map_or(Poll::Pending, Poll::Ready)
    }
}

impl<P> Default for Steps<P> {
    fn default() -> Self {
        Self { taken: Vec::new(), waker: None }
    }
}

/// The way to the storage thread, and how far it has come.
struct Saving {
    batches: mpsc::Sender<Changes>,
    /// Counts the calls that wait for a save.
    asked: u64,
    /// How many of them the batch that is being written will satisfy.
    writing: Option<u64>,
    satisfied: u64,
}

/// What a driver has to do next.
pub(crate) struct Orders {
    pub(crate) deadline: Option<Instant>,
    /// No command follows those just taken.
    pub(crate) closed: bool,
}

impl Shared {
    pub(super) fn new(
        (runtime, clock): (Arc<dyn Runtime>, Clock),
        (machine, seats): (Machine, Seats),
        batches: Option<mpsc::Sender<Changes>>,
        tape: Option<Tape>,
    ) -> Self {
        let mut state = State {
            deliveries: machine.pending_sends().map(|id| (id, Steps::default())).collect(),
            resumed: machine.pending_sends().collect(),
            machine,
            seats,
            subscriptions: HashMap::new(),
            queries: HashMap::new(),
            inboxes: HashMap::new(),
            tape,
            writers: 0,
            saving: batches.map(|batches| Saving {
                batches,
                asked: 0,
                writing: None,
                satisfied: 0,
            }),
            closed: false,
            error: None,
            commands: VecDeque::new(),
            deadline: None,
            driver: None,
            waiters: Vec::new(),
        };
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
        let sleep = self.runtime.sleep_until(std::time::Instant::now() + timeout.min(LONGEST));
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
    ) -> Orders {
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
        Orders { deadline: state.deadline, closed: state.closed }
    }

    /// The batch in hand is durable.
    pub(super) fn handle_saved(&self) {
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
    pub(super) fn handle_storage_failure(&self, error: Error) {
        tracing::debug!(%error, "shutting down");
        self.update(|state, now| {
            state.error = Some(error);
            state.saving = None;
            state.shutdown(now, Duration::ZERO);
            state.wake_waiters();
        });
    }

    pub(super) fn handle_writer_ended(&self) {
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

impl State {
    /// How the client ended, once it has and its files are released.
    pub(super) fn end(&self) -> Option<Result<(), Error>> {
        (self.closed && self.writers == 0).then(|| self.error.clone().map_or(Ok(()), Err))
    }

    /// Has the task woken after the next outcome, save or piece of news, and at the end.
    pub(crate) fn wait<T>(&mut self, cx: &Context<'_>) -> Poll<T> {
        if !self.waiters.iter().any(|waiter| waiter.will_wake(cx.waker())) {
            self.waiters.push(cx.waker().clone());
        }
        Poll::Pending
    }

    pub(super) fn shutdown(&mut self, now: Now, grace: Duration) {
        let grace = if self.seats.is_empty() { grace } else { grace.max(FAREWELL) };
        self.seats.leave_all(now, &mut self.machine);
        self.machine.shutdown(now, grace);
    }

    pub(super) fn has_storage(&self) -> bool {
        self.saving.is_some()
    }

    /// Passes on all that the machine has to say.
    fn settle(&mut self, now: Now) {
        self.dispatch(now);
        while !self.seats.is_empty() {
            if self.seats.drive(now, &mut self.machine) {
                self.wake_waiters();
            }
            if !self.dispatch(now) {
                break;
            }
        }
        self.save();
        self.commands.extend(std::iter::from_fn(|| self.machine.poll_command()));
        self.record();
        let deadline =
            self.machine.poll_timeout().into_iter().chain(self.seats.poll_timeout()).min();
        let before = std::mem::replace(&mut self.deadline, deadline);
        let is_sooner = self.deadline.is_some_and(|at| before.is_none_or(|before| at < before));
        if is_sooner || self.closed || !self.commands.is_empty() {
            self.driver.take().into_iter().for_each(Waker::wake);
        }
    }

    /// Returns true if there was any notification.
    fn dispatch(&mut self, now: Now) -> bool {
        let mut has_any = false;
        while let Some(notification) = self.machine.poll_notification() {
            has_any = true;
            if self.seats.handle_notification(now, &notification) {
                continue;
            }
            match notification {
                Notification::Delivery(id, progress) => {
                    trace::progress(id, &progress);
                    if matches!(progress, Progress::Done(_)) {
                        self.wake_waiters();
                    }
                    if let Some(steps) = self.deliveries.get_mut(&id) {
                        steps.push(progress);
                    }
                }
                Notification::Readable(id) => {
                    self.subscriptions.remove(&id).into_iter().for_each(Waker::wake);
                }
                Notification::HistoryReadable(id) => {
                    self.queries.remove(&id).into_iter().for_each(Waker::wake);
                }
                Notification::Closed => self.close(),
                news => {
                    tracing::debug!(?news);
                    self.inboxes.values_mut().for_each(|inbox| inbox.push(news.clone()));
                    self.wake_waiters();
                }
            }
        }
        has_any
    }

    fn save(&mut self) {
        let Some(saving) = self.saving.as_mut().filter(|saving| saving.writing.is_none()) else {
            return;
        };
        let (mut changes, of_channels) = (self.machine.poll_save(), self.seats.poll_save());
        if !of_channels.is_empty() {
            changes.get_or_insert_default().extend(of_channels);
        }
        if let Some(changes) = changes {
            saving.writing = Some(saving.asked);
            // If the thread is gone, it has reported why.
            let _ = saving.batches.send(changes);
        } else if self.closed {
            self.saving = None;
        } else if saving.satisfied < saving.asked {
            saving.satisfied = saving.asked;
            self.wake_waiters();
        }
    }

    fn record(&mut self) {
        while let Some(chunk) = self.machine.poll_recording() {
            if let Some(Err(error)) = self.tape.as_ref().map(|tape| tape.append(chunk)) {
                self.stop_recording(error);
            }
        }
        if self.closed && self.saving.is_none() {
            self.tape = None;
        }
    }

    /// The client goes on without it, and reports that at its end.
    pub(super) fn stop_recording(&mut self, error: io::Error) {
        let error = Error::Recording(error.into());
        tracing::error!("{error}");
        self.tape = None;
        self.error.get_or_insert(error);
    }

    fn close(&mut self) {
        self.closed = true;
        self.subscriptions.drain().for_each(|(_, waker)| waker.wake());
        self.queries.drain().for_each(|(_, waker)| waker.wake());
        self.inboxes.values_mut().for_each(Inbox::wake);
        self.wake_waiters();
    }

    fn wake_waiters(&mut self) {
        self.waiters.drain(..).for_each(Waker::wake);
    }
}

/// The application's hold on a client. When the last goes, the client finishes its sends, each
/// within its time to live, and shuts down.
pub(crate) struct Hold(pub(super) Arc<Shared>);

impl std::ops::Deref for Hold {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.update(|state, now| state.shutdown(now, Duration::MAX));
    }
}
