//! The messages that have been sent or delivered, and which of them a new message names.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use waku_proto::MessageHash;
use waku_proto::sds::{Entry, MessageId, ParticipantId};

use super::context::Context;
use super::held::{self, HeldMessage};
use super::saved::{Key, Record};

/// The most bytes that a history takes on the wire. That is over a hundred ordinary entries.
pub(super) const HISTORY_BYTES: usize = 16 << 10;

/// What is remembered of a message for longer than its content.
#[derive(Debug)]
pub(super) struct LogEntry {
    pub(super) id: MessageId,
    pub(super) sender: ParticipantId,
    pub(super) clock: u64,
    pub(super) hash: Option<MessageHash>,
}

impl LogEntry {
    fn to_entry(&self) -> Entry {
        let mut entry = Entry::new(self.id.clone());
        entry.hint = held::hint(self.hash);
        entry.sender = Some(self.sender.clone());
        entry
    }
}

/// The log numbers its entries in the order of their arrival, and drops the oldest first. So a
/// message cannot stay in the log for ever by claiming a late Lamport time.
#[derive(Debug, Default)]
pub(super) struct Log {
    entries: BTreeMap<u64, LogEntry>,
    /// The number of each entry, by its id.
    numbers: BTreeMap<MessageId, u64>,
    /// The entries that no other message names. Every other entry can be reached from these.
    heads: BTreeSet<u64>,
    /// The number of the last message that we sent.
    our_latest: Option<u64>,
    /// The latest messages in full, which are kept for repairs.
    bodies: BTreeMap<u64, HeldMessage>,
    /// The memory that `bodies` takes.
    bytes: usize,
    /// A message with this clock, or an earlier one, may have been forgotten.
    pub(super) forgotten_up_to: Option<u64>,
}

impl Log {
    /// Appends a message. It becomes a head, and the heads that it names stop being heads.
    pub(super) fn push(&mut self, cx: &mut Context, held: HeldMessage) {
        for entry in &held.message.history {
            if let Some(&number) = self.numbers.get(&entry.id)
                && self.heads.contains(&number)
            {
                self.heads.remove(&number);
                self.save(cx, number);
            }
        }
        let number = self.entries.last_key_value().map_or(0, |(last, _)| last + 1);
        let logged = LogEntry {
            id: held.id().clone(),
            sender: held.message.sender.clone(),
            clock: held.clock(),
            hash: held.hash,
        };
        self.insert_entry(cx, number, logged);
        self.mark_as_head(number);
        self.save(cx, number);
        cx.records.put(Key::Body(number), || Record::of_held(&held));
        self.insert_body(number, held);
        self.trim(cx);
    }

    pub(super) fn mark_as_head(&mut self, number: u64) {
        self.heads.insert(number);
    }

    /// Adds an entry without saving it, as for one that comes from storage.
    pub(super) fn insert_entry(&mut self, cx: &Context, number: u64, logged: LogEntry) {
        if logged.sender == cx.me {
            self.our_latest = Some(number);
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

    /// The history for a new message: the heads, the latest entries, and as many of `extra` as fit.
    ///
    /// The heads are needed because the latest entries alone could leave out a message for good:
    /// one that was sent during a partition and then overtaken by others. Those who had missed it
    /// would never find out.
    pub(super) fn history<'a>(
        &self,
        cx: &mut Context,
        extra: impl Iterator<Item = &'a MessageId>,
    ) -> Vec<Entry> {
        // If not all heads fit, the list starts at a random one, so that each is named in time. Our
        // own last message then comes first, so that our messages stay in order.
        let size = |number| held::wire_len(&self.entries[number].to_entry());
        let is_crowded = self.heads.iter().map(size).sum::<usize>() > HISTORY_BYTES;
        let skip = if is_crowded { cx.rng.u32(0..self.heads.len() as u32) as usize } else { 0 };
        let heads = self.heads.iter().cycle().skip(skip).take(self.heads.len());
        let ours = self.our_latest.iter().filter(|_| is_crowded);
        let latest = self.entries.keys().rev().take(cx.config.history);
        let extra = extra.filter_map(|id| self.numbers.get(id));

        let mut chosen = BTreeMap::new();
        let mut bytes = 0;
        for number in ours.chain(heads).chain(latest).chain(extra) {
            if chosen.contains_key(number) {
                continue;
            }
            let Some(logged) = self.entries.get(number) else { continue };
            let entry = logged.to_entry();
            bytes += held::wire_len(&entry);
            if bytes > HISTORY_BYTES {
                break;
            }
            chosen.insert(*number, entry);
        }
        chosen.into_values().collect()
    }

    /// Whether `history` names all our head messages.
    pub(super) fn are_heads_named_in(&self, history: &[Entry]) -> bool {
        let is_named = |id: &MessageId| history.iter().rev().any(|entry| entry.id == *id);
        self.heads.iter().all(|number| is_named(&self.entries[number].id))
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
    pub(super) fn entries(&self) -> impl ExactSizeIterator<Item = &LogEntry> {
        self.entries.values()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }
}
