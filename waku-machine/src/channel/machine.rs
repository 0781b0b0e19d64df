//! The public calls of a channel, and the rules that join its log, backlog, outbox and inbox.

use alloc::format;
use alloc::vec::Vec;
use core::time::Duration;

use fastrand::Rng;
use sha2::{Digest, Sha256};
use waku_proto::sds::{self, BloomFilter, Entry, MessageId, ParticipantId};
use waku_proto::{Bytes, MessageHash, Timestamp};

use super::acks::Acks;
use super::backlog::Backlog;
use super::boundary::{Arrival, Fetch, Transmit};
use super::config::Config;
use super::context::{Context, Stats};
use super::held::HeldMessage;
use super::inbox::Inbox;
use super::item::{Item, Lost};
use super::log::{HISTORY_BYTES, Log};
use super::missing::{Missing, NamedAt, REQUEST_BYTES};
use super::outbox::Outbox;
use super::outcome::{Failure, Progress, SendError};
use super::records::{Batch, RecordWriter};
use super::repairs::Repairs;
use super::saved::{Key, Record, RestoreError, Saved, SavedEntry, SavedSend};
use crate::config::ConfigError;
use crate::journal::SavePoint;
use crate::time::{Instant, Now, earliest};

/// The most that an SDS message adds to its content: a history, three ids and a clock.
pub(super) const ENVELOPE_BYTES: usize = HISTORY_BYTES + 4 * sds::MAX_ID_LEN;
/// The longest sync message.
pub(super) const SYNC_BYTES: usize = ENVELOPE_BYTES + REQUEST_BYTES + BloomFilter::LEN;
/// What fits a message of 150 KiB with room to spare for a cipher.
const DEFAULT_MAX_CONTENT: usize = 128 << 10;
/// We follow nobody's clock further than this, so that ours can always advance.
const MAX_CLOCK: u64 = u64::MAX / 2;

/// The kinds of message in SDS, which differ by whether they have a Lamport time and content.
#[derive(Clone, Copy)]
enum Kind {
    /// It has both, and goes into the log.
    Content { clock: u64 },
    /// It has no content, and only tells what its sender has and lacks.
    Sync,
    /// It has no Lamport time, and is delivered at once without being logged.
    Ephemeral,
    /// It has neither.
    Invalid,
}

impl Kind {
    fn of(message: &sds::Message) -> Self {
        let has_content = !message.content.is_empty();
        match message.clock {
            Some(clock) if has_content => Self::Content { clock },
            Some(_) => Self::Sync,
            None if has_content => Self::Ephemeral,
            None => Self::Invalid,
        }
    }
}

/// One participant's part in a channel, as a state machine on plaintext that does no I/O.
///
/// An [`Endpoint`](crate::endpoint::Endpoint) or a [`Member`](super::Member) joins it to a client. Any
/// order of calls is safe, and the same settings, seed and inputs give the same outputs.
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
    /// When a sync message is due, apart from acknowledgements.
    sync_at: Instant,
    /// A sync message, until it is polled and all that it acknowledges has been saved.
    sync: Option<(SavePoint, Transmit)>,
    is_connected: bool,
    /// When the last new message of another participant arrived.
    heard_at: Option<Instant>,
    is_closed: bool,
    pub(super) max_content: usize,
}

/// Making a channel.
impl Channel {
    /// A channel that keeps nothing across a restart. `seed` drives jitter and ids, and must differ
    /// between participants.
    pub fn new(config: Config, seed: u64, now: Now) -> Result<Self, ConfigError> {
        config.check()?;
        Ok(Self::start(config, seed, now, RecordWriter::default(), Saved::default()))
    }

    /// A channel with storage. `records` is all that [`Self::poll_save`] has put there, so nothing
    /// the first time. Those of the client and of other channels are passed over.
    pub fn restore(
        config: Config,
        seed: u64,
        now: Now,
        records: impl IntoIterator<Item = (Bytes, Bytes)>,
    ) -> Result<Self, RestoreError> {
        config.check()?;
        let writer = RecordWriter::for_storage(&config);
        let saved = Saved::read(&config, records)?;
        Ok(Self::start(config, seed, now, writer, saved))
    }

    fn start(config: Config, seed: u64, now: Now, mut writer: RecordWriter, saved: Saved) -> Self {
        let mut rng = Rng::with_seed(seed);
        let me = saved.me.clone().or_else(|| config.participant.clone()).unwrap_or_else(|| {
            let id = format!("{:016x}", rng.u64(..) ^ now.wall.as_nanos().cast_unsigned());
            id.parse().expect("16 bytes make an id")
        });
        if saved.me.is_none() {
            writer.put(Key::Header, || Record::header(&me, None));
        }
        let mut channel = Self {
            cx: Context { config, me, now, rng, records: writer, stats: Stats::default() },
            clock: 0,
            log: Log::default(),
            backlog: Backlog::default(),
            missing: Missing::default(),
            inbox: Inbox::default(),
            outbox: Outbox::default(),
            acks: Acks::default(),
            repairs: Repairs::default(),
            sync_at: now.mono,
            sync: None,
            is_connected: true,
            heard_at: None,
            is_closed: false,
            max_content: DEFAULT_MAX_CONTENT,
        };
        channel.restore_saved(saved);
        channel.postpone_sync();
        channel.handle_timeout(now);
        channel
    }

    fn restore_saved(&mut self, mut saved: Saved) {
        let cx = &mut self.cx;
        self.log.forgotten_up_to = saved.forgotten_up_to;
        for SavedEntry { number, entry, is_head } in saved.entries {
            self.clock = self.clock.max(entry.clock.min(MAX_CLOCK));
            if entry.sender != cx.me {
                self.acks.remember(&entry.id);
            }
            self.log.restore_entry(cx, number, entry, is_head);
        }
        for (number, held) in saved.bodies {
            self.log.restore_body(number, held);
        }
        for (number, item) in saved.unread {
            self.inbox.restore(number, item);
        }
        for (number, id) in saved.lost {
            self.missing.restore_lost(cx, number, id);
        }
        for SavedSend { number, held, expires } in saved.sends {
            self.outbox.restore(cx, number, held, expires);
        }
        saved.waiting.sort_by_key(HeldMessage::order);
        for held in saved.waiting {
            self.cx.records.delete(Key::Waiting(held.id().clone()));
            self.acks.remember(held.id());
            let named_at = self.named_at(&held.message, None);
            self.admit(held, named_at);
        }
        self.log.trim(&mut self.cx);
        // The last acknowledgements may not have left before the process ended.
        self.acks.request_filter(&mut self.cx);
    }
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

    /// Whether there is room for a send. If not, there may be after [`Self::poll_progress`] has given
    /// an outcome, or after [`Self::poll_save`].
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

    /// The settings.
    pub fn config(&self) -> &Config {
        &self.cx.config
    }

    /// The counters.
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

    /// Takes a payload from the channel's topic.
    pub fn handle(&mut self, now: Now, arrival: Arrival) {
        self.cx.now = now;
        if self.is_closed {
            return;
        }
        let Ok(message) = sds::Message::from_bytes(arrival.plaintext.clone()) else {
            self.cx.stats.undecodable += 1;
            return;
        };
        if message.channel != self.cx.config.name {
            self.cx.stats.strays += 1;
            return;
        }
        let is_ours = message.sender == self.cx.me;
        let is_copy = self.has(&message.id);
        let is_live = !arrival.is_recovered;
        if !is_ours && !is_copy {
            self.handle_participant_state(&message, is_live);
        }
        match Kind::of(&message) {
            Kind::Content { .. } if is_copy => self.handle_duplicate(&message, is_live),
            Kind::Content { .. } | Kind::Ephemeral if !self.can_receive() => {
                self.cx.stats.refused += 1;
            }
            // An unknown message under our own id is from an earlier run without storage. It is
            // delivered like any other.
            Kind::Content { clock } => self.handle_content(clock, message, arrival),
            _ if is_ours || !self.can_receive() => {}
            Kind::Sync => self.handle_sync(message, arrival.timestamp),
            Kind::Ephemeral => {
                let received = HeldMessage::theirs(message, arrival).to_received();
                self.inbox.push(&mut self.cx, Item::Message(received));
            }
            Kind::Invalid => self.cx.stats.undecodable += 1,
        }
    }

    /// Counts a payload that could not be decrypted.
    pub fn handle_undecryptable(&mut self) {
        self.cx.stats.undecryptable += 1;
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

        let is_recent = |at: Instant| now.mono.since(at) < self.cx.config.sync_interval;
        let is_reachable = self.is_connected || self.heard_at.is_some_and(is_recent);
        let could_hear = is_reachable && self.can_receive();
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

    /// When [`Self::handle_timeout`] is next due.
    pub fn poll_timeout(&self) -> Option<Instant> {
        let Self { outbox, missing, repairs, .. } = self;
        let parts = [outbox.poll_timeout(), missing.poll_timeout(), repairs.poll_timeout()];
        earliest([earliest(parts), self.sync_due()]).filter(|_| !self.is_closed)
    }

    /// The next thing to publish. It waits until it is polled.
    pub fn poll_transmit(&mut self, now: Now) -> Option<Transmit> {
        self.cx.now = now;
        let is_sync_ready = self.sync.as_ref().is_some_and(|(save_point, _)| {
            self.is_closed || self.cx.records.has_saved(*save_point)
        });
        if is_sync_ready {
            let (_, sync) = self.sync.take()?;
            self.cx.stats.syncs += 1;
            // The next may have fallen due while this one waited.
            self.handle_timeout(now);
            return Some(sync);
        }
        let hash_of = |id: &MessageId| self.log.hash_of(id);
        if let Some(held) = self.outbox.pop(&mut self.cx) {
            self.acks.handle_acks(&self.cx.me, &held.message.history, None);
            return Some(held.to_transmit(hash_of));
        }
        let mut asked_for = core::iter::from_fn(|| self.repairs.pop());
        let held = asked_for.find_map(|id| self.log.body(&id).or_else(|| self.backlog.get(&id)))?;
        self.cx.stats.repairs += 1;
        Some(held.to_transmit(hash_of))
    }

    /// The next thing to ask Stores for. Poll again only when the answer is in, since a query by hash
    /// that succeeds makes the query by time unnecessary.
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
        self.outbox.close();
        self.repairs = Repairs::default();
        self.acks.request_filter(&mut self.cx);
        if self.acks.is_needed() {
            self.compose_sync();
        }
    }
}

/// Receiving.
impl Channel {
    fn has(&self, id: &MessageId) -> bool {
        self.log.contains(id) || self.backlog.get(id).is_some()
    }

    /// Takes what another participant says that it has, and that it lacks.
    fn handle_participant_state(&mut self, message: &sds::Message, is_live: bool) {
        let sds::Message { sender, history, .. } = message;
        let filter = BloomFilter::from_bytes(&message.filter);
        self.heard_at = Some(self.cx.now.mono);
        self.outbox.handle_acks(&mut self.cx, sender, history, filter.as_ref());
        if !is_live {
            return;
        }
        self.acks.handle_acks(sender, history, filter.as_ref());
        for Entry { id, .. } in &message.repair_requests {
            self.missing.handle_request(id);
            let is_in_outbox = self.outbox.resend_now(id);
            if !is_in_outbox && let Some(held) = self.log.body(id).or_else(|| self.backlog.get(id))
            {
                self.repairs.handle_request(&mut self.cx, held);
            }
        }
        if !self.missing.has_requests() && self.log.are_heads_named_in(history) {
            self.postpone_sync();
        }
    }

    fn handle_duplicate(&mut self, message: &sds::Message, is_live: bool) {
        self.cx.stats.duplicates += 1;
        if !is_live {
            return;
        }
        // Whoever asked for this message has now been answered by somebody else.
        self.repairs.cancel(&message.id);
        // Its author may have missed every acknowledgement.
        if message.sender != self.cx.me {
            self.acks.add_pending(&mut self.cx, message);
        }
    }

    fn handle_content(&mut self, clock: u64, message: sds::Message, arrival: Arrival) {
        if self.log.forgotten_up_to.is_some_and(|forgotten| clock <= forgotten) {
            // The log no longer reaches back far enough to tell whether this is a duplicate.
            self.cx.stats.too_old += 1;
            self.give_up(&message.id);
            self.deliver();
            return;
        }
        if message.sender != self.cx.me {
            self.acks.add_pending(&mut self.cx, &message);
        }
        let named_at = self.named_at(&message, arrival.timestamp);
        self.admit(HeldMessage::theirs(message, arrival), named_at);
    }

    /// Starts searches for the absent messages that a sync message names. No delivery waits for
    /// those, so they take only the room that is free, and never make us give up another search.
    fn handle_sync(&mut self, message: sds::Message, timestamp: Option<Timestamp>) {
        let named_at = self.named_at(&message, timestamp);
        let room = self.cx.config.backlog.messages.saturating_sub(self.missing.len());
        let is_absent = |entry: &Entry| !self.has(&entry.id) && !self.missing.is_lost(&entry.id);
        let absent = message.history.into_iter().filter(is_absent).take(room).collect();
        self.missing.start_searches(&mut self.cx, absent, named_at);
    }

    fn named_at(&self, message: &sds::Message, timestamp: Option<Timestamp>) -> NamedAt {
        let made = Timestamp::default() + Duration::from_millis(message.clock.unwrap_or(0));
        let published = timestamp.unwrap_or(Timestamp::MAX).min(self.cx.now.wall);
        NamedAt { made, published }
    }

    fn admit(&mut self, held: HeldMessage, named_at: NamedAt) {
        self.missing.remove(held.id());
        let is_resolved = |id: &MessageId| self.log.contains(id) || self.missing.is_lost(id);
        let absent = self.backlog.admit(&mut self.cx, held, is_resolved);
        self.missing.start_searches(&mut self.cx, absent, named_at);
        self.deliver();

        let capacity = self.cx.config.backlog;
        while capacity.is_exceeded(self.backlog.len().max(self.missing.len()), self.backlog.bytes())
        {
            let oldest = self.missing.oldest().expect("each wait leads to a missing message");
            self.give_up(&oldest);
            self.deliver();
        }
    }

    fn give_up(&mut self, id: &MessageId) {
        if let Some(Entry { id, sender, .. }) = self.missing.give_up(&mut self.cx, id) {
            self.cx.stats.lost += 1;
            self.backlog.resolve(&mut self.cx, &id);
            self.inbox.push(&mut self.cx, Item::Lost(Lost { id, sender }));
        }
    }

    fn deliver(&mut self) {
        while let Some(held) = self.backlog.pop(&mut self.cx) {
            self.clock = self.clock.max(held.order().0.min(MAX_CLOCK));
            self.inbox.push(&mut self.cx, Item::Message(held.to_received()));
            self.log.push(&mut self.cx, held);
        }
    }
}

/// Composing messages.
impl Channel {
    fn compose(&mut self, history: Vec<Entry>, content: Bytes) -> sds::Message {
        let cx = &mut self.cx;
        self.clock = cx.wall_millis().max(self.clock + 1);
        let digest = Sha256::new_with_prefix(self.clock.to_be_bytes())
            .chain_update(cx.rng.u64(..).to_be_bytes())
            .chain_update(Sha256::digest(&content))
            .chain_update(cx.me.as_str());
        let id = format!("{}", MessageHash::from_bytes(digest.finalize().into()));
        let id = id.parse().expect("64 bytes make an id");
        let mut message = sds::Message::new(cx.config.name.clone(), cx.me.clone(), id);
        message.clock = Some(self.clock);
        message.history = history;
        message.content = content;
        message
    }

    /// When the next sync message is due. It is `None` until the last one has been polled.
    fn sync_due(&self) -> Option<Instant> {
        earliest([Some(self.sync_at), self.acks.due()]).filter(|_| self.sync.is_none())
    }

    fn compose_sync(&mut self) {
        self.postpone_sync();
        // Acknowledgements are stored, so that an author who is away for a moment still finds them.
        let is_ephemeral = !self.acks.is_needed();
        let history = self.log.history(&mut self.cx, self.acks.pending());
        let filter = self.acks.take_filter(&mut self.cx, &history);
        let requests = if self.is_closed { Vec::new() } else { self.missing.take_requests() };
        if history.is_empty() && filter.is_empty() && requests.is_empty() {
            return;
        }
        let mut message = self.compose(history, Bytes::new());
        message.filter = filter;
        message.repair_requests = requests;
        let sync =
            Transmit { plaintext: message.to_bytes(), original: None, id: None, is_ephemeral };
        self.sync = Some((self.cx.records.save_point(), sync));
    }

    fn postpone_sync(&mut self) {
        let interval = self.cx.config.sync_interval;
        self.sync_at = self.cx.random_deadline(interval / 2, interval);
    }

    fn sync_within(&mut self, wait: Duration) {
        self.sync_at = self.sync_at.min(self.cx.random_deadline(wait / 4, wait));
    }
}
