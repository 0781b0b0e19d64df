//! Passes the endpoint's output on to the handles, to the driver, and to the writers.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;

use waku_machine::channel::{self, MessageId};
use waku_machine::endpoint::{ChannelKey, Endpoint, SyncReport, Update};
use waku_machine::proto::WakuMessage;
use waku_machine::{
    Client, Command, Instant, Notification, Now, Progress, SendId, SubscriptionId, Warning,
};

use super::inbox::Inbox;
use super::recording::Recording;
use super::saving::Saving;
use super::status_log;
use super::trace::{self, Event};
use super::wakers::{Waiter, Wakers};
use crate::driver::ciphers::CipherWork;
use crate::error::Error;

/// All that the lock guards.
pub(crate) struct State {
    pub(crate) endpoint: Endpoint,
    /// The latest time that the endpoint has been given.
    now: Now,
    /// The endpoint has closed, or has no driver left.
    pub(crate) is_closed: bool,
    /// The error that the client reports at its end.
    pub(super) error: Option<Error>,
    pub(crate) wakers: Wakers,
    /// Events to log once the lock is released.
    pub(super) log: Vec<Event>,

    /// The steps so far of each plain send that has a handle, or can still get one.
    pub(crate) deliveries: HashMap<SendId, Vec<Progress>>,
    /// Sends from storage for which no handle has been given out.
    pub(crate) resumed: Vec<(SendId, WakuMessage)>,
    /// Each channel that has a handle.
    pub(crate) channels: HashMap<ChannelKey, ChannelState>,
    /// The subscriptions for which some task waits until they have caught up.
    pub(crate) catching_up: BTreeSet<SubscriptionId>,
    /// What the latest short sync has left undone, once it is over.
    pub(crate) sync_report: Option<SyncReport>,
    /// The queue of each stream of notifications.
    pub(crate) inboxes: BTreeMap<u64, Inbox>,
    /// The warnings about the settings, which come before any stream can have been opened. The
    /// first stream starts with them.
    pub(crate) first_inbox: Inbox,

    /// Commands that the driver has yet to take.
    pub(crate) commands: Vec<Command>,
    /// Work for ciphers that the driver has yet to take.
    pub(crate) cipher_work: Vec<CipherWork>,
    /// The endpoint's deadline, as of the last dispatch. A driver that sleeps wakes by itself no
    /// later than this.
    pub(crate) deadline: Option<Instant>,

    /// `None` without storage, and once its writer has ended.
    pub(super) saving: Option<Saving>,
    /// `None` without a recording, and once its writer has ended.
    pub(super) recording: Option<Recording>,
    /// What the application has been told, and the simulator has yet to take. `None` outside of it.
    #[cfg(feature = "sim")]
    pub(crate) observed: Option<Vec<waku_sim::program::Output>>,
}

/// What the handles of one channel have yet to be told.
#[derive(Default)]
pub(crate) struct ChannelState {
    /// The steps so far of each send that has a handle, or can still get one.
    pub(crate) deliveries: HashMap<MessageId, Vec<channel::Progress>>,
    /// Sends from storage for which no handle has been given out.
    pub(crate) resumed: Vec<MessageId>,
}

impl State {
    pub(super) fn new(endpoint: Endpoint, now: Now) -> Self {
        let client = endpoint.client();
        let with_message = |id| Some((id, client.resumed_message(id)?.clone()));
        Self {
            deliveries: client.pending_sends().map(|id| (id, Vec::new())).collect(),
            resumed: client.pending_sends().filter_map(with_message).collect(),
            endpoint,
            now,
            is_closed: false,
            error: None,
            wakers: Wakers::default(),
            log: Vec::new(),
            channels: HashMap::new(),
            catching_up: BTreeSet::new(),
            sync_report: None,
            inboxes: BTreeMap::new(),
            first_inbox: Inbox::default(),
            commands: Vec::new(),
            cipher_work: Vec::new(),
            deadline: None,
            saving: None,
            recording: None,
            #[cfg(feature = "sim")]
            observed: None,
        }
    }

    /// The client, for calls that change it.
    pub(crate) fn client(&mut self) -> &mut Client {
        self.endpoint.client_mut()
    }

    pub(crate) fn has_storage(&self) -> bool {
        self.saving.is_some()
    }

    pub(super) fn has_storage_failed(&self) -> bool {
        matches!(self.error, Some(Error::Storage(_)))
    }

    /// Returns the time to give the endpoint. The clocks are read before the lock is taken, so a
    /// thread can arrive with an older reading than the last, which would look like a clock set
    /// back.
    pub(crate) fn advance(&mut self, reading: Now) -> Now {
        if reading.monotonic() >= self.now.monotonic() {
            self.now = reading;
        }
        self.now
    }

    /// Drains the endpoint's output into the queues of the handles, the driver and the writers, and
    /// has each woken that now has something to do.
    pub(crate) fn dispatch(&mut self) {
        self.endpoint.report_channel_steps(trace::is_on());
        while let Some(update) = self.endpoint.poll_update(self.now) {
            self.handle_update(update);
        }
        self.wake_if_caught_up();
        if let Some(saving) = &mut self.saving {
            saving.refill(&mut self.endpoint, &mut self.wakers);
        }
        while let Some((channel, task)) = self.endpoint.poll_cipher_task() {
            self.cipher_work.push(CipherWork::Run(channel, Box::new(task)));
        }
        while let Some(command) = self.client().poll_command() {
            self.commands.push(command);
        }
        self.collect_recording();

        let deadline = self.endpoint.poll_timeout();
        let is_sooner = deadline.is_some_and(|new| self.deadline.is_none_or(|old| new < old));
        self.deadline = deadline;
        if is_sooner || !self.commands.is_empty() || !self.cipher_work.is_empty() {
            self.wakers.wake(&Waiter::Driver);
        }
    }

    /// Has a `tracing` event logged once the lock is released, if anybody may want it.
    pub(crate) fn trace(&mut self, event: impl FnOnce() -> Event) {
        if trace::is_on() {
            self.log.push(event());
        }
    }

    /// The client goes on without its recording, and reports that at its end.
    pub(super) fn handle_recording_failure(&mut self, error: io::Error) {
        let error = Error::Recording(error.into());
        self.log.push(Event::Failure(error.clone()));
        self.keep_first_error(error);
    }

    pub(super) fn keep_first_error(&mut self, error: Error) {
        if self.error.is_none() {
            self.error = Some(error);
        }
    }

    /// Ends the client because its driver is gone, so that no handle waits for ever.
    pub(crate) fn abort(&mut self, now: Now) {
        if !self.is_closed {
            self.keep_first_error(Error::DriverDropped);
            self.endpoint.abort(now);
            self.close();
        }
    }

    /// No notification says that a subscription has caught up, so the client is asked.
    fn wake_if_caught_up(&mut self) {
        let count_before = self.catching_up.len();
        self.catching_up.retain(|id| !self.endpoint.client().is_caught_up(*id));
        if self.catching_up.len() < count_before {
            self.wakers.wake(&Waiter::AnyChange);
        }
    }

    fn close(&mut self) {
        self.is_closed = true;
        self.wakers.wake_all();
    }

    fn handle_update(&mut self, update: Update) {
        match update {
            Update::Client(notification) => self.handle_notification(notification),
            Update::ChannelProgress(key, id, progress) => {
                if let channel::Progress::Stored | channel::Progress::Done(_) = progress {
                    // That makes room in the channel's outbox.
                    self.wakers.wake(&Waiter::AnyChange);
                }
                if let Some(channel) = self.channels.get_mut(&key)
                    && let Some(steps) = channel.deliveries.get_mut(&id)
                {
                    steps.push(progress);
                    self.wakers.wake(&Waiter::ChannelDelivery(key, id));
                }
            }
            Update::ChannelReadable(key) => self.wakers.wake(&Waiter::Channel(key)),
            Update::OutboxChanged | Update::ChannelCatchUp(..) => {
                self.wakers.wake(&Waiter::AnyChange);
            }
            Update::ChannelStep(_, step) => self.trace(|| Event::ChannelStep(step)),
            Update::ChannelGone(key) => self.cipher_work.push(CipherWork::Remove(key)),
            Update::SyncEnded(report) => {
                self.sync_report = Some(report);
                self.wakers.wake(&Waiter::AnyChange);
            }
            _ => {}
        }
    }

    fn handle_notification(&mut self, notification: Notification) {
        #[cfg(feature = "sim")]
        self.observe_notification(&notification);
        match notification {
            Notification::Delivery(id, progress) => {
                self.trace(|| Event::Progress(id, progress.clone()));
                // Any step may have made room for `send_when_room`.
                self.wakers.wake(&Waiter::AnyChange);
                if let Some(steps) = self.deliveries.get_mut(&id) {
                    steps.push(progress);
                    self.wakers.wake(&Waiter::Delivery(id));
                }
            }
            Notification::Readable(id) => self.wakers.wake(&Waiter::Subscription(id)),
            Notification::HistoryReadable(id) => self.wakers.wake(&Waiter::Query(id)),
            Notification::Closed => self.close(),
            other => {
                if status_log::is_on() {
                    self.log.push(Event::Notification(other.clone()));
                }
                if let Notification::Warning(Warning::CannotDial { .. }) = other {
                    self.first_inbox.push(other.clone());
                }
                for (number, inbox) in &mut self.inboxes {
                    inbox.push(other.clone());
                    self.wakers.wake(&Waiter::Notifications(*number));
                }
                self.wakers.wake(&Waiter::AnyChange);
            }
        }
    }
}
