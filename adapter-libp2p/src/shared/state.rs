//! Passes on what the client machine has to say: to handles, to the driver, and to storage.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::mpsc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use waku_machine::proto::WakuMessage;
use waku_machine::{
    Changes, Client as Machine, Command, Instant, Notification, Now, Progress, QueryId, SendId,
    SubscriptionId,
};

use super::seats::Channels;
use super::steps::Steps;
use super::trace;
use crate::builder::threads::RecordingSender;
use crate::client::notifications::Inbox;
use crate::error::Error;

/// How long a shutdown waits at least, if there are channels, for their last acknowledgements.
const MIN_GRACE_WITH_CHANNELS: Duration = Duration::from_secs(2);

pub(crate) struct State {
    pub(crate) machine: Machine,
    pub(crate) deliveries: HashMap<SendId, Steps<Progress>>,
    pub(crate) seats: Channels,
    /// Sends from storage for which no handle has been given out.
    pub(crate) resumed: Vec<(SendId, WakuMessage)>,
    pub(crate) subscriptions: HashMap<SubscriptionId, Waker>,
    pub(crate) queries: HashMap<QueryId, Waker>,
    pub(crate) inboxes: HashMap<u64, Inbox>,
    pub(crate) saving: Option<Saving>,
    /// The machine has said its last word, or has nobody left to carry out its commands.
    pub(crate) closed: bool,
    pub(crate) error: Option<Error>,
    tape: Option<RecordingSender>,
    /// Threads that still hold the storage or the recording's file.
    pub(crate) writers: usize,
    pub(crate) commands: VecDeque<Command>,
    pub(crate) deadline: Option<Instant>,
    /// A driver that sleeps. It wakes by itself no later than `deadline`.
    pub(crate) driver: Option<Waker>,
    /// Tasks that wait for room, a live subscription, a save or the end.
    waiters: Vec<Waker>,
}

/// The way to the storage thread, and how far it has come.
pub(crate) struct Saving {
    batches: mpsc::Sender<Changes>,
    /// Counts the calls that wait for a save.
    pub(crate) asked: u64,
    /// How many of them the batch that is being written will satisfy.
    pub(crate) writing: Option<u64>,
    pub(crate) satisfied: u64,
}

impl State {
    pub(crate) fn new(
        machine: Machine,
        seats: Channels,
        batches: Option<mpsc::Sender<Changes>>,
        tape: Option<RecordingSender>,
    ) -> Self {
        Self {
            deliveries: machine.pending_sends().map(|id| (id, Steps::default())).collect(),
            resumed: (machine.pending_sends())
                .filter_map(|id| Some((id, machine.resumed_message(id)?.clone())))
                .collect(),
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
        }
    }

    /// How the client ended, once it has and its files are released.
    pub(crate) fn end(&self) -> Option<Result<(), Error>> {
        (self.closed && self.writers == 0).then(|| self.error.clone().map_or(Ok(()), Err))
    }

    /// Has the task woken after the next outcome, save or piece of news, and at the end.
    pub(crate) fn wait<T>(&mut self, cx: &Context<'_>) -> Poll<T> {
        if !self.waiters.iter().any(|waiter| waiter.will_wake(cx.waker())) {
            self.waiters.push(cx.waker().clone());
        }
        Poll::Pending
    }

    pub(crate) fn shutdown(&mut self, now: Now, grace: Duration) {
        let grace = if self.seats.is_empty() { grace } else { grace.max(MIN_GRACE_WITH_CHANNELS) };
        self.seats.leave_all(now, &mut self.machine);
        self.machine.shutdown(now, grace);
    }

    pub(crate) fn has_storage(&self) -> bool {
        self.saving.is_some()
    }

    /// Passes on all that the machine has to say.
    pub(crate) fn settle(&mut self, now: Now) {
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
    pub(crate) fn dispatch(&mut self, now: Now) -> bool {
        let mut has_any = false;
        while let Some(notification) = self.machine.poll_notification() {
            has_any = true;
            if self.seats.handle_notification(now, &notification) {
                continue;
            }
            match notification {
                Notification::Delivery(id, progress) => {
                    trace::progress(id, &progress);
                    // Any step may have made room for `send_when_room`.
                    self.wake_waiters();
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
    pub(crate) fn stop_recording(&mut self, error: io::Error) {
        let error = Error::Recording(error.into());
        tracing::error!("{error}");
        self.tape = None;
        self.error.get_or_insert(error);
    }

    pub(crate) fn close(&mut self) {
        self.closed = true;
        self.subscriptions.drain().for_each(|(_, waker)| waker.wake());
        self.queries.drain().for_each(|(_, waker)| waker.wake());
        self.inboxes.values_mut().for_each(Inbox::wake);
        self.wake_waiters();
    }

    pub(crate) fn wake_waiters(&mut self) {
        self.waiters.drain(..).for_each(Waker::wake);
    }
}
