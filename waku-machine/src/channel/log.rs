//! The messages that have been sent or delivered, and which of them a new message names.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use waku_proto::MessageHash;
use waku_proto::cipher::KeyId;
use waku_proto::sds::{BloomFilter, Entry, MessageId, ParticipantId};

use super::config::MAX_HISTORY;
use super::context::Context;
use super::held::{self, HeldMessage};
use super::saved::{Key, Record};

/// The most bytes that a history takes on the wire. That is over a hundred ordinary entries.
pub(super) const HISTORY_BYTES: usize = 16 << 10;
/// At most this many participants are reported as having one message.
const MAX_ACKNOWLEDGERS: usize = 64;

/// What is remembered of a message for longer than its content.
#[derive(Debug)]
pub(super) struct Logged {
    pub(super) id: MessageId,
    pub(super) sender: ParticipantId,
    pub(super) clock: u64,
    pub(super) hash: Option<MessageHash>,
    /// The key that it is under, if that is known.
    pub(super) key: Option<KeyId>,
    /// For a message of ours, the participants that have been reported as having it.
    pub(super) acknowledged_by: Vec<ParticipantId>,
}

impl Logged {
    fn to_entry(&self, cx: &Context) -> Entry {
        let mut entry = Entry::new(self.id.clone());
        entry.hint = held::hint(self.hash);
        entry.sender = Some(self.sender.clone());
        entry.clock = Some(self.clock);
        entry.key = cx.key_to_name(self.key);
        entry
    }
}

/// The log numbers its entries in the order of their arrival, and drops the oldest first. So a
/// message cannot stay in the log for ever by claiming a late Lamport time.
#[derive(Debug, Default)]
pub(super) struct Log {
    entries: BTreeMap<u64, Logged>,
    /// The number of each entry, by its id.
    numbers: BTreeMap<MessageId, u64>,
    /// The entries that no other message names. Every other entry can be reached from these.
    heads: BTreeSet<u64>,
    /// The entries that are our own messages.
    ours: BTreeSet<u64>,
    /// The latest messages in full, which are kept for repairs.
    bodies: BTreeMap<u64, HeldMessage>,
    /// The memory that `bodies` takes.
    bytes: usize,
    /// A message with this clock, or an earlier one, may have been forgotten.
    pub(super) forgotten_up_to: Option<u64>,
}

impl Log {
    /// Appends a message. It becomes a head, and the heads that it names stop being heads.
    pub(super) fn push(&mut self, cx: &mut Context, mut held: HeldMessage) {
        for entry in &held.message.history {
            if let Some(&number) = self.numbers.get(&entry.id)
                && self.heads.contains(&number)
            {
                self.heads.remove(&number);
                self.save(cx, number);
            }
        }
        let number = self.entries.last_key_value().map_or(0, |(last, _)| last + 1);
        let logged = Logged {
            id: held.id().clone(),
            sender: held.message.sender.clone(),
            clock: held.clock(),
            hash: held.hash,
            key: held.key,
            acknowledged_by: Vec::new(),
        };
        self.insert_entry(cx, number, logged);
        self.mark_as_head(number);
        self.save(cx, number);
        // A repair publishes the sealed payload, so the history, which is larger than most contents,
        // need not be kept beside it.
        if held.is_sealed() && held.message.sender != cx.me && cx.is_joined() {
            held.message.history = Vec::new();
        }
        cx.records.put(Key::Body(number), || Record::of_held(&held));
        self.insert_body(number, held);
        self.trim(cx);
    }

    pub(super) fn mark_as_head(&mut self, number: u64) {
        self.heads.insert(number);
    }

    /// Adds an entry without saving it, as for one that comes from storage.
    pub(super) fn insert_entry(&mut self, cx: &Context, number: u64, logged: Logged) {
        if logged.sender == cx.me {
            self.ours.insert(number);
        }
        self.numbers.insert(logged.id.clone(), number);
        self.entries.insert(number, logged);
    }

    /// Adds the whole message of an entry without saving it.
    pub(super) fn insert_body(&mut self, number: u64, held: HeldMessage) {
        self.bytes += held.memory_size();
        self.bodies.insert(number, held);
    }

    /// Drops the oldest entries and the oldest bodies until the log is within its capacity.
    pub(super) fn trim(&mut self, cx: &mut Context) {
        while self.entries.len() > cx.config.log.messages
            && let Some((number, logged)) = self.entries.pop_first()
        {
            self.numbers.remove(&logged.id);
            self.heads.remove(&number);
            self.ours.remove(&number);
            // One participant's clock that is far ahead must not make everybody's messages too old.
            let clock = logged.clock.min(cx.wall_millis());
            self.forgotten_up_to = self.forgotten_up_to.max(Some(clock));
            cx.records.delete(Key::LogEntry(number));
            cx.records.put(Key::Header, || Record::header(&cx.me, self.forgotten_up_to));
        }
        while let Some(oldest) = self.bodies.first_entry()
            && (self.bytes > cx.config.log.bytes || !self.entries.contains_key(oldest.key()))
        {
            cx.records.delete(Key::Body(*oldest.key()));
            self.bytes -= oldest.remove().memory_size();
        }
    }

    /// Notes the hash under which Stores now have a message.
    pub(super) fn set_hash(&mut self, cx: &mut Context, id: &MessageId, hash: MessageHash) {
        if let Some(&number) = self.numbers.get(id)
            && let Some(logged) = self.entries.get_mut(&number)
        {
            logged.hash = Some(hash);
            self.save(cx, number);
        }
    }

    fn save(&self, cx: &mut Context, number: u64) {
        let is_head = self.heads.contains(&number);
        cx.records.put(Key::LogEntry(number), || Record::of_entry(&self.entries[&number], is_head));
    }

    /// The history for a new message. It has `unsent`, which are messages of ours that are not in
    /// the log yet, then the heads, the `latest` entries, and as many of `extra` as fit.
    ///
    /// The heads are needed because the latest entries alone could leave out a message for good:
    /// one that was sent during a partition and then overtaken by others. Those who had missed it
    /// would never find out.
    pub(super) fn history<'a>(
        &self,
        cx: &mut Context,
        unsent: Vec<Entry>,
        latest: usize,
        extra: impl Iterator<Item = &'a MessageId>,
    ) -> Vec<Entry> {
        let mut bytes: usize = unsent.iter().map(held::wire_len).sum();
        // If not all heads fit, the list starts at a random one, so that each is named in time. Our
        // own last message then comes first, so that our messages stay in order.
        let size = |number| held::wire_len(&self.entries[number].to_entry(cx));
        let is_crowded = bytes + self.heads.iter().map(size).sum::<usize>() > HISTORY_BYTES;
        let skip = if is_crowded { cx.rng.u32(0..=self.heads.len() as u32) as usize } else { 0 };
        let heads = self.heads.iter().cycle().skip(skip).take(self.heads.len());
        let ours = self.ours.last().filter(|_| is_crowded);
        let latest = self.entries.keys().rev().take(latest);
        let extra = extra.filter_map(|id| self.numbers.get(id));

        let mut chosen = BTreeMap::new();
        for number in ours.into_iter().chain(heads).chain(latest).chain(extra) {
            if chosen.contains_key(number) {
                continue;
            }
            let entry = self.entries[number].to_entry(cx);
            bytes += held::wire_len(&entry);
            if bytes > HISTORY_BYTES {
                break;
            }
            chosen.insert(*number, entry);
        }
        chosen.into_values().chain(unsent).collect()
    }

    /// Notes which of our messages `by` has, going by its history and its Bloom filter. Returns
    /// those that it was not known to have.
    pub(super) fn note_acknowledgements(
        &mut self,
        cx: &mut Context,
        by: &ParticipantId,
        history: &[Entry],
        filter: Option<&BloomFilter>,
    ) -> Vec<MessageId> {
        let named = history.iter().filter_map(|entry| self.numbers.get(&entry.id));
        let mut had: BTreeSet<u64> = named.filter(|it| self.ours.contains(it)).copied().collect();
        if let Some(filter) = filter {
            had.extend(self.ours.iter().filter(|number| filter.contains(&self.entries[number].id)));
        }
        had.into_iter().filter_map(|number| self.note_acknowledgement(cx, number, by)).collect()
    }

    fn note_acknowledgement(
        &mut self,
        cx: &mut Context,
        number: u64,
        by: &ParticipantId,
    ) -> Option<MessageId> {
        let Logged { id, acknowledged_by, .. } = self.entries.get_mut(&number)?;
        if acknowledged_by.contains(by) || acknowledged_by.len() >= MAX_ACKNOWLEDGERS {
            return None;
        }
        acknowledged_by.push(by.clone());
        let id = id.clone();
        self.save(cx, number);
        Some(id)
    }

    /// Whether one of our latest messages names `id`. A history reaches back no further than these.
    pub(super) fn is_named_by_ours(&self, id: &MessageId) -> bool {
        let latest = self.ours.iter().rev().take(MAX_HISTORY).filter_map(|it| self.bodies.get(it));
        latest.flat_map(|held| &held.message.history).any(|entry| entry.id == *id)
    }

    /// The hashes of the latest messages up to `id`, newest first.
    pub(super) fn hashes_up_to(&self, id: &MessageId) -> impl Iterator<Item = MessageHash> {
        let end = self.numbers.get(id).map_or(0, |number| number + 1);
        self.entries.range(..end).rev().filter_map(|(_, logged)| logged.hash)
    }

    /// Whether `history` names all our head messages.
    pub(super) fn are_heads_named_in(&self, history: &[Entry]) -> bool {
        let is_named = |id: &MessageId| history.iter().rev().any(|entry| entry.id == *id);
        self.heads.iter().all(|number| is_named(&self.entries[number].id))
    }

    /// Whether a message with this Lamport time may have been in the log, and been dropped.
    pub(super) fn may_have_forgotten(&self, clock: u64) -> bool {
        self.forgotten_up_to.is_some_and(|forgotten| clock <= forgotten)
    }

    pub(super) fn contains(&self, id: &MessageId) -> bool {
        self.numbers.contains_key(id)
    }

    pub(super) fn hash_of(&self, id: &MessageId) -> Option<MessageHash> {
        self.entries.get(self.numbers.get(id)?)?.hash
    }

    pub(super) fn body(&self, id: &MessageId) -> Option<&HeldMessage> {
        self.bodies.get(self.numbers.get(id)?)
    }

    /// The entries, in the order of their arrival.
    pub(super) fn entries(&self) -> impl ExactSizeIterator<Item = &Logged> {
        self.entries.values()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }
}
