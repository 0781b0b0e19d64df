//! A channel's state, and the calls that the application and the carrier make on it.

mod composing;
mod receiving;
mod start;

use alloc::vec::Vec;

use waku_proto::sds::{self, BloomFilter, MessageId, ParticipantId};
use waku_proto::{Bytes, MessageHash};

use super::acks::Acks;
use super::backlog::Backlog;
use super::boundary::{Fetch, Transmit};
use super::config::Config;
use super::context::{Context, Stats};
use super::held::HeldMessage;
use super::inbox::Inbox;
use super::item::Item;
use super::log::{HISTORY_BYTES, Log};
use super::missing::{Missing, REQUEST_BYTES};
use super::outbox::Outbox;
use super::outcome::{Failure, Progress, SendError};
use super::records::Batch;
use super::repairs::Repairs;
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
/// Any order of calls is safe, and the same settings, seed and inputs give the same outputs.
#[derive(Debug)]
pub struct Channel {
    cx: Context,
    /// Our Lamport time.
    clock: u64,
    log: Log,
    backlog: Backlog,
    missing: Missing,
    inbox: Inbox,
    outbox: Outbox,
    acks: Acks,
    repairs: Repairs,
    /// When the next sync message is due, unless an acknowledgement needs one sooner.
    sync_at: Instant,
    sync: Option<PendingSync>,
    /// Whether the carrier says that messages can reach us.
    is_connected: bool,
    /// When the last new message of another participant arrived.
    heard_at: Option<Instant>,
    is_closed: bool,
    /// The length in bytes of the longest content that can be sent.
    pub(super) max_content: usize,
}

/// A sync message that has been composed, and not yet polled.
#[derive(Debug)]
struct PendingSync {
    transmit: Transmit,
    /// It may leave only when storage has come this far, so that all that it acknowledges is
    /// durable.
    save_point: SavePoint,
}

/// The calls that the application makes.
impl Channel {
    /// Queues a message, or refuses it at once. A queued message is in the log, and ends in exactly
    /// one [`Progress::Done`]. Equal contents sent twice are two messages.
    pub fn send(&mut self, now: Now, content: impl Into<Bytes>) -> Result<MessageId, SendError> {
        self.cx.now = now;
        let content = content.into();
        if self.is_closed {
            return Err(SendError::Closed);
        }
        if content.is_empty() {
            return Err(SendError::Empty);
        }
        if content.len() > self.max_content {
            return Err(SendError::TooLarge { size: content.len(), limit: self.max_content });
        }
        if !self.can_send() {
            return Err(SendError::Full);
        }
        let history = self.log.history(&mut self.cx, core::iter::empty());
        let held = HeldMessage::ours(self.compose(history, content));
        let id = held.id().clone();
        self.log.push(&mut self.cx, held.clone());
        self.outbox.push(&mut self.cx, held);
        Ok(id)
    }

    /// Whether there is room for a send. If not, there may be after [`Self::poll_progress`] has
    /// given an outcome, or after [`Self::poll_save`].
    pub fn can_send(&self) -> bool {
        self.outbox.has_room(&self.cx) && self.cx.records.has_room()
    }

    /// The next step that one of our messages has taken.
    pub fn poll_progress(&mut self) -> Option<(MessageId, Progress)> {
        self.outbox.poll_progress()
    }

    /// The next item. Keep reading, even if only to drop them: once the inbox is full nothing more
    /// is taken from the network, acknowledgements included.
    pub fn poll_received(&mut self) -> Option<Item> {
        self.inbox.pop(&mut self.cx)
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
        self.outbox.handle_saved(&self.cx);
    }

    /// The sends whose outcome has not been polled, oldest first. After [`Self::restore`], all that
    /// it took up.
    pub fn pending_sends(&self) -> impl Iterator<Item = &MessageId> {
        self.outbox.ids()
    }

    /// The Lamport times and ids of what has been sent or delivered, in the order that is the same
    /// for every participant.
    pub fn log(&self) -> Vec<(u64, &MessageId)> {
        let mut log: Vec<_> = self.log.entries().map(|entry| (entry.clock, &entry.id)).collect();
        log.sort_unstable();
        log
    }

    /// Our id in the channel.
    pub fn participant(&self) -> &ParticipantId {
        &self.cx.me
    }

    /// The longest content that can be sent.
    pub fn max_content_len(&self) -> usize {
        self.max_content
    }

    /// The settings with which the channel was made.
    pub fn config(&self) -> &Config {
        &self.cx.config
    }

    /// The channel's counters, and the sizes of its tables now.
    pub fn stats(&self) -> Stats {
        let Self { log, backlog, inbox, outbox, .. } = self;
        Stats {
            pending: outbox.len(),
            unread: inbox.len(),
            waiting: backlog.len(),
            missing: self.missing.len(),
            logged: log.entries().len(),
            bytes: outbox.bytes() + inbox.bytes() + backlog.bytes() + log.bytes(),
            ..self.cx.stats
        }
    }
}

/// The calls that join it to a client.
impl Channel {
    /// Whether there is room for an arrival. If not, leave it where it is: its content would be
    /// dropped unacknowledged.
    pub fn can_receive(&self) -> bool {
        self.cx.config.inbox.has_room(self.inbox.len(), self.inbox.bytes())
            && self.cx.records.has_room()
    }

    /// A node has taken a copy of a message, and Stores know it by `hash`.
    pub fn handle_sent(&mut self, now: Now, id: &MessageId, hash: MessageHash) {
        self.cx.now = now;
        self.log.set_hash(&mut self.cx, id, hash);
        self.outbox.handle_copy(&mut self.cx, id, Ok(hash));
    }

    /// No node has taken a copy of a message. Unless that is hopeless, another will follow.
    pub fn handle_failed(&mut self, now: Now, id: &MessageId, failure: Failure) {
        self.cx.now = now;
        self.outbox.handle_copy(&mut self.cx, id, Err(failure));
    }

    /// Says whether messages can reach us, as is assumed at first. While they cannot, nothing is
    /// given up.
    pub fn set_connected(&mut self, now: Now, is_connected: bool) {
        self.cx.now = now;
        if is_connected && !self.is_connected {
            self.sync_within(self.cx.config.answer_wait);
        }
        self.is_connected = is_connected;
    }

    /// Does whatever is due. Calling it early does no harm.
    pub fn handle_timeout(&mut self, now: Now) {
        self.cx.now = now;
        if self.poll_timeout().is_none_or(|at| at > now.mono) {
            return;
        }
        self.outbox.handle_timeout(&mut self.cx);
        self.repairs.handle_timeout(now.mono);

        let could_hear = self.could_hear();
        for id in self.missing.handle_timeout(&mut self.cx, could_hear) {
            self.give_up(&id);
        }
        self.deliver();

        if self.sync_due().is_some_and(|at| at <= now.mono) {
            self.compose_sync();
        }
        if self.missing.has_requests() {
            self.sync_within(self.cx.config.answer_wait / 4);
        }
    }

    /// Whether a missing message could reach us now. Only such time counts towards giving it up.
    fn could_hear(&self) -> bool {
        let is_recent = |at: Instant| self.cx.now.mono.since(at) < self.cx.config.sync_interval;
        let is_reachable = self.is_connected || self.heard_at.is_some_and(is_recent);
        is_reachable && self.can_receive()
    }

    /// When [`Self::handle_timeout`] is next due.
    pub fn poll_timeout(&self) -> Option<Instant> {
        if self.is_closed {
            return None;
        }
        earliest([
            self.outbox.poll_timeout(),
            self.missing.poll_timeout(),
            self.repairs.poll_timeout(),
            self.sync_due(),
        ])
    }

    /// The next thing to publish: a sync message, then copies of our own messages, then repairs.
    /// Each stays in the channel until it is polled.
    pub fn poll_transmit(&mut self, now: Now) -> Option<Transmit> {
        self.cx.now = now;
        if self.is_sync_ready() {
            let sync = self.sync.take()?;
            self.cx.stats.syncs += 1;
            // The next sync message may have fallen due while this one waited.
            self.handle_timeout(now);
            return Some(sync.transmit);
        }
        let hash_of = |id: &MessageId| self.log.hash_of(id);
        if let Some(held) = self.outbox.pop(&mut self.cx) {
            // Its history acknowledges the messages that it names.
            self.acks.handle_acks(&self.cx.me, &held.message.history, None);
            return Some(held.to_transmit(hash_of));
        }
        // A message that was asked for may have left the log since.
        let mut asked_for = core::iter::from_fn(|| self.repairs.pop());
        let held = asked_for.find_map(|id| self.log.body(&id).or_else(|| self.backlog.get(&id)))?;
        self.cx.stats.repairs += 1;
        Some(held.to_transmit(hash_of))
    }

    /// The next thing to ask Stores for. Poll again only when the answer is in, since a query by
    /// hash that succeeds makes the query by time unnecessary.
    pub fn poll_fetch(&mut self, now: Now) -> Option<Fetch> {
        self.cx.now = now;
        if self.is_closed { None } else { self.missing.poll_fetch(&mut self.cx) }
    }

    /// Ends each pending send, and leaves one last acknowledgement to be polled. What has been
    /// delivered can still be read, and saved. With storage, those sends go on at the next start.
    pub fn close(&mut self, now: Now) {
        self.cx.now = now;
        if self.is_closed {
            return;
        }
        self.is_closed = true;
        self.outbox.close(&self.cx);
        self.repairs = Repairs::default();
        self.acks.request_filter(&mut self.cx);
        if self.acks.is_needed() {
            self.compose_sync();
        }
    }
}
