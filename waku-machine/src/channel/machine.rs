//! A channel's state, and the calls that the application makes on it.
//!
//! The other calls are in the modules below:
//!
//! - [`start`] makes a channel, and [`joined`] has what only a client that carries it can do.
//! - [`sending`] and [`composing`] make our messages and sync messages, and hand them out.
//! - [`receiving`] takes arrivals, and [`ordering`] delivers them, or reports what is missing.

mod composing;
mod joined;
mod ordering;
mod receiving;
mod sending;
mod start;

use alloc::collections::{BTreeSet, VecDeque};
use alloc::string::ToString;
use alloc::vec::Vec;

use waku_proto::sds::{self, BloomFilter, MessageId, ParticipantId};

use self::joined::Carried;
use super::acks::Acks;
use super::assembly::Assemblies;
use super::backlog::Backlog;
use super::boundary::{Fetch, Once, Transmit};
use super::config::Config;
use super::context::{Context, Stats};
use super::inbox::Inbox;
use super::item::{Item, LogEntry};
use super::log::{HISTORY_BYTES, Log};
use super::missing::{Hearing, Missing, REQUEST_BYTES};
use super::outbox::Outbox;
use super::outcome::{Failure, Progress};
use super::past::{GapReports, Past};
use super::records::Batch;
use super::repairs::Repairs;
use super::settled::Settled;
use super::step::{Step, StepKind};
use super::syncs::SyncSchedule;
use super::unopened::Unopened;
use crate::journal::SavePoint;
use crate::time::{Instant, Now, earliest};

/// The most that an SDS message adds to its content: a history, and the ids of the message, its
/// sender and its channel. The room of a fourth id covers the Lamport time and the tags.
pub(super) const ENVELOPE_BYTES: usize = HISTORY_BYTES + 4 * sds::MAX_ID_LEN;
/// The size in bytes of the longest sync message.
pub(super) const SYNC_BYTES: usize = ENVELOPE_BYTES + REQUEST_BYTES + BloomFilter::LEN;
/// We follow nobody's clock further than this, so that ours can always advance.
const MAX_CLOCK: u64 = u64::MAX / 2;

/// One participant's part in a channel, as a state machine on plaintext that does no I/O.
///
/// An [`Endpoint`](crate::endpoint::Endpoint) or a [`Member`](super::Member) joins it to a client.
/// Only then does it read the past, split large messages, ask Stores before it sends anything
/// again, and keep each message under one key. Any order of calls is safe, and the same settings,
/// seed and inputs give the same outputs.
#[derive(Debug)]
pub struct Channel {
    cx: Context,
    /// Our Lamport time.
    clock: u64,
    log: Log,

    backlog: Backlog,
    assemblies: Assemblies,
    missing: Missing,
    settled: Settled,
    unopened: Unopened,
    past: Past,
    gap_reports: GapReports,
    inbox: Inbox,

    outbox: Outbox,
    /// The ephemeral messages that have not been polled.
    ephemerals: VecDeque<Transmit>,
    acks: Acks,
    repairs: Repairs,
    /// The withdrawn messages of which the next sync message tells.
    to_announce: BTreeSet<MessageId>,
    schedule: SyncSchedule,
    sync: Option<PendingSync>,

    carried: Carried,
    /// Whether the carrier says that messages can reach us.
    is_connected: bool,
    /// When the last new message of another participant arrived.
    heard_at: Option<Instant>,
    /// The application is shutting down, and sends nothing more.
    is_draining: bool,
    is_closed: bool,
    /// The length in bytes of the longest content that fits into one Waku message.
    max_piece: usize,
}

/// A sync message that has been composed, and not yet polled.
#[derive(Debug)]
struct PendingSync {
    transmit: Transmit,
    /// It may leave only when storage has come this far, so that all that it acknowledges is
    /// durable.
    save_point: SavePoint,
}

/// Reading items and progress, and saving.
impl Channel {
    /// The next step that one of our messages has taken.
    pub fn poll_progress(&mut self) -> Option<(MessageId, Progress)> {
        let (id, progress) = self.outbox.poll_progress()?;
        if self.cx.steps.is_on()
            && let Some(kind) = StepKind::of(&progress)
        {
            self.cx.steps.add(&id, || kind);
        }
        Some((id, progress))
    }

    /// Sets whether the steps of all messages are kept for [`Self::take_steps`].
    pub(crate) fn keep_steps(&mut self, is_on: bool) {
        self.cx.steps.set_on(is_on);
    }

    pub(crate) fn take_steps(&mut self) -> Vec<Step> {
        self.cx.steps.take()
    }

    pub(super) fn add_step(&mut self, id: &MessageId, kind: impl FnOnce() -> StepKind) {
        self.cx.steps.add(id, kind);
    }

    /// An ephemeral message has no outcome, so only its steps tell that it has not left.
    pub(super) fn add_step_of_unsent(&mut self, transmit: &Transmit, failure: &Failure) {
        if let Some(Once::Ephemeral(id)) = &transmit.once {
            self.cx.steps.add(id, || StepKind::Failed(failure.to_string()));
        }
    }

    /// The next item. Keep reading, even if only to drop them: once the inbox is full nothing more
    /// is taken from the network, acknowledgements included.
    pub fn poll_received(&mut self) -> Option<Item> {
        let item = self.inbox.pop(&mut self.cx)?;
        if let Item::Message(received) = &item {
            self.cx.steps.add(&received.id, || StepKind::Delivered);
        }
        Some(item)
    }

    pub(crate) fn has_items(&self) -> bool {
        self.inbox.has_items()
    }

    /// Whether it has changes that [`Self::poll_save`] has not given out yet.
    pub(crate) fn has_changes(&self) -> bool {
        self.cx.records.has_changes()
    }

    /// The application is done with every item that it has polled. Needed only with storage: what
    /// is not acknowledged keeps its place in the inbox, and comes again after a restart.
    pub fn acknowledge(&mut self) {
        self.inbox.acknowledge(&mut self.cx);
    }

    /// The next batch for storage. There is none until the last one is [saved](Self::handle_saved).
    /// Poll it at the same moment as the client's, and write the two as one.
    pub fn poll_save(&mut self) -> Option<Batch> {
        self.cx.records.poll()
    }

    /// Says that the last batch is durable.
    pub fn handle_saved(&mut self) {
        self.cx.records.handle_saved();
        self.outbox.handle_saved(&mut self.cx);
    }
}

/// What the application can ask.
impl Channel {
    /// The sends whose outcome has not been polled, oldest first. After [`Self::restore`], all that
    /// it took up.
    pub fn pending_sends(&self) -> impl Iterator<Item = &MessageId> {
        self.outbox.ids()
    }

    /// The Lamport times and ids of what has been sent or delivered, in the order that is the same
    /// for every participant. A send that is withdrawn leaves it again.
    pub fn log(&self) -> Vec<(u64, &MessageId)> {
        let logged = self.log.entries().map(|entry| (entry.clock, &entry.id));
        let unsent = self.outbox.unlogged().map(|held| (held.clock(), held.id()));
        let mut log: Vec<_> = logged.chain(unsent).collect();
        log.sort_unstable();
        log
    }

    /// As [`Self::log`], with each message's author and content.
    pub fn log_entries(&self) -> Vec<LogEntry> {
        let logged = self.log.entries().map(|entry| LogEntry {
            clock: entry.clock,
            id: entry.id.clone(),
            sender: entry.sender.clone(),
            content: self.log.body(&entry.id).map(|held| held.message.content.clone()),
            acknowledged_by: entry.acknowledged_by.clone(),
        });
        let unsent = self.outbox.unlogged().map(|held| LogEntry {
            clock: held.clock(),
            id: held.id().clone(),
            sender: held.message.sender.clone(),
            content: Some(held.message.content.clone()),
            acknowledged_by: Vec::new(),
        });
        let mut entries: Vec<_> = logged.chain(unsent).collect();
        entries.sort_unstable_by(|a, b| (a.clock, &a.id).cmp(&(b.clock, &b.id)));
        entries
    }

    /// Our id in the channel.
    pub fn participant(&self) -> &ParticipantId {
        &self.cx.me
    }

    /// The settings with which the channel was made.
    pub fn config(&self) -> &Config {
        &self.cx.config
    }

    /// The channel's counters, and the sizes of its tables now.
    pub fn stats(&self) -> Stats {
        let Self { log, backlog, assemblies, inbox, outbox, .. } = self;
        Stats {
            pending: outbox.len(),
            unread: inbox.len(),
            waiting: backlog.len(),
            missing: self.missing.len(),
            logged: log.entries().len(),
            bytes: outbox.bytes()
                + inbox.bytes()
                + backlog.bytes()
                + assemblies.bytes()
                + log.bytes(),
            ..self.cx.stats
        }
    }
}

/// Time, and the state of the carrier.
impl Channel {
    /// Says whether messages can reach us, as is assumed at first. While they cannot, nothing is
    /// given up.
    pub fn set_connected(&mut self, now: Now, is_connected: bool) {
        self.cx.now = now;
        if is_connected && !self.is_connected {
            self.schedule.ask_soon(&mut self.cx);
        }
        self.is_connected = is_connected;
    }

    /// Has the next routine sync message come soon, because an earlier one could not leave.
    pub(super) fn sync_soon(&mut self, now: Now) {
        self.cx.now = now;
        self.schedule.ask_soon(&mut self.cx);
    }

    /// Does whatever is due. Calling it early does no harm.
    pub fn handle_timeout(&mut self, now: Now) {
        self.cx.now = now;
        if self.poll_timeout().is_none_or(|at| at > now.mono) {
            return;
        }
        let is_reminder_due = self.outbox.handle_timeout(&mut self.cx, &mut self.log);
        self.settle_withdrawn();
        self.repairs.handle_timeout(now.mono);
        self.assemblies.handle_timeout(&mut self.cx);

        let hearing = self.hearing();
        for id in self.missing.handle_timeout(&mut self.cx, hearing) {
            self.give_up(&id);
        }
        self.deliver();

        if self.sync_due().is_some_and(|at| at <= now.mono) {
            self.compose_sync();
        }
        if is_reminder_due || self.missing.has_requests() || !self.to_announce.is_empty() {
            self.schedule.send_soon(&mut self.cx);
        }
    }

    /// Whether a missing message could reach us now. Only such time counts towards giving it up.
    fn hearing(&self) -> Hearing {
        let is_recent = |at: Instant| self.cx.now.mono.since(at) < self.cx.config.sync_interval;
        let is_reachable = self.is_connected || self.heard_at.is_some_and(is_recent);
        Hearing {
            could_hear: is_reachable && self.can_receive() && !self.carried.is_reading_past,
            is_fetching: self.carried.is_fetching,
        }
    }

    /// When [`Self::handle_timeout`] is next due.
    pub fn poll_timeout(&self) -> Option<Instant> {
        if self.is_closed {
            return None;
        }
        earliest([
            self.outbox.poll_timeout(),
            self.missing.poll_timeout(),
            self.assemblies.poll_timeout(),
            self.repairs.poll_timeout(),
            self.sync_due(),
        ])
    }

    /// The next thing to ask Stores for. Poll again only when the answer is in, since a query by
    /// hash that succeeds makes the query by time unnecessary.
    pub fn poll_fetch(&mut self, now: Now) -> Option<Fetch> {
        self.cx.now = now;
        if self.is_closed { None } else { self.missing.poll_fetch(&mut self.cx, &self.assemblies) }
    }

    /// Ends each pending send, and leaves one last acknowledgement to be polled. What has been
    /// delivered can still be read, and saved. With storage, those sends go on at the next start.
    pub fn close(&mut self, now: Now) {
        self.cx.now = now;
        if self.is_closed {
            return;
        }
        self.is_closed = true;
        self.outbox.close(&mut self.cx, &mut self.log);
        self.settle_withdrawn();
        self.repairs = Repairs::default();
        for transmit in core::mem::take(&mut self.ephemerals) {
            self.add_step_of_unsent(&transmit, &Failure::Closed);
        }
        self.acks.request_filter(&mut self.cx);
        if self.acks.is_needed() || !self.to_announce.is_empty() {
            self.compose_sync();
        }
    }
}
