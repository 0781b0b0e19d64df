//! What has been sent or delivered, and which of it a new message names.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use waku_proto::MessageHash;
use waku_proto::sds::{Entry, MessageId, ParticipantId};

use super::context::Context;
use super::held::{self, HeldMessage};
use super::saved::{Key, Record};

/// The most bytes that a history takes on the wire.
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
        (entry.hint, entry.sender) = (held::hint(self.hash), Some(self.sender.clone()));
        entry
    }
}

/// Lines are numbered as they come, so no clock can keep one from being forgotten.
#[derive(Debug, Default)]
pub(super) struct Log {
    lines: BTreeMap<u64, LogEntry>,
    numbers: BTreeMap<MessageId, u64>,
    /// The lines that no message names. All others can be found from these.
    heads: BTreeSet<u64>,
    our_latest: Option<u64>,
    /// The latest messages, for repairs.
    bodies: BTreeMap<u64, HeldMessage>,
    bytes: usize,
    /// A message with this clock, or an earlier one, may have been forgotten.
    pub(super) forgotten_up_to: Option<u64>,
}

impl Log {
    pub(super) fn push(&mut self, cx: &mut Context, held: HeldMessage) {
        for entry in &held.message.history {
            if let Some(&number) = self.numbers.get(&entry.id)
                && self.heads.remove(&number)
            {
                self.save(cx, number);
            }
        }
        let number = self.lines.last_key_value().map_or(0, |(last, _)| last + 1);
        let ((clock, id), sender) = (held.order(), held.message.sender.clone());
        self.restore_entry(cx, number, LogEntry { id, sender, clock, hash: held.hash }, true);
        self.save(cx, number);
        cx.journal.put(Key::Body(number), || Record::of_held(&held));
        self.restore_body(number, held);
        self.trim(cx);
    }

    pub(super) fn restore_entry(
        &mut self,
        cx: &Context,
        number: u64,
        line: LogEntry,
        is_head: bool,
    ) {
        self.heads.extend(is_head.then_some(number));
        if line.sender == cx.me {
            self.our_latest = Some(number);
        }
        self.numbers.insert(line.id.clone(), number);
        self.lines.insert(number, line);
    }

    pub(super) fn restore_body(&mut self, number: u64, held: HeldMessage) {
        self.bytes += held.memory_size();
        self.bodies.insert(number, held);
    }

    pub(super) fn trim(&mut self, cx: &mut Context) {
        while self.lines.len() > cx.config.log.messages
            && let Some((number, line)) = self.lines.pop_first()
        {
            self.numbers.remove(&line.id);
            self.heads.remove(&number);
            // One participant's wild clock must not make everybody's messages too old.
            self.forgotten_up_to = self.forgotten_up_to.max(Some(line.clock.min(cx.wall_millis())));
            cx.journal.delete(Key::LogEntry(number));
            cx.journal.put(Key::Header, || Record::header(&cx.me, self.forgotten_up_to));
        }
        while let Some(oldest) = self.bodies.first_entry()
            && (self.bytes > cx.config.log.bytes || !self.lines.contains_key(oldest.key()))
        {
            cx.journal.delete(Key::Body(*oldest.key()));
            self.bytes -= oldest.remove().memory_size();
        }
    }

    /// Notes where Stores have a message now.
    pub(super) fn set_hash(&mut self, cx: &mut Context, id: &MessageId, hash: MessageHash) {
        if let Some(&number) = self.numbers.get(id)
            && let Some(line) = self.lines.get_mut(&number)
        {
            line.hash = Some(hash);
            self.save(cx, number);
        }
    }

    fn save(&self, cx: &mut Context, number: u64) {
        let is_head = self.heads.contains(&number);
        cx.journal.put(Key::LogEntry(number), || Record::of_entry(&self.lines[&number], is_head));
    }

    /// The history for a new message: the heads, the latest lines, and as many of `extra` as fit.
    ///
    /// The latest lines alone would never name a message that was sent in a partition and then
    /// overtaken, and those who missed it would never know.
    pub(super) fn history<'a>(
        &self,
        cx: &mut Context,
        extra: impl Iterator<Item = &'a MessageId>,
    ) -> Vec<Entry> {
        // If not all heads fit, each gets its turn, and our own messages must still be in order.
        let size = |number| held::wire_len(&self.lines[number].to_entry());
        let is_crowded = self.heads.iter().map(size).sum::<usize>() > HISTORY_BYTES;
        let skip = if is_crowded { cx.rng.u32(0..self.heads.len() as u32) as usize } else { 0 };
        let heads = self.heads.iter().cycle().skip(skip).take(self.heads.len());
        let ours = self.our_latest.iter().filter(|_| is_crowded);
        let latest = self.lines.keys().rev().take(cx.config.history);
        let extra = extra.filter_map(|id| self.numbers.get(id));

        let (mut chosen, mut bytes) = (BTreeMap::new(), 0);
        for number in ours.chain(heads).chain(latest).chain(extra) {
            let Some(line) = self.lines.get(number).filter(|_| !chosen.contains_key(number)) else {
                continue;
            };
            let entry = line.to_entry();
            bytes += held::wire_len(&entry);
            if bytes > HISTORY_BYTES {
                break;
            }
            chosen.insert(*number, entry);
        }
        chosen.into_values().collect()
    }

    /// Whether a history says all that ours would.
    pub(super) fn are_heads_named_in(&self, history: &[Entry]) -> bool {
        let is_named = |id: &MessageId| history.iter().rev().any(|entry| entry.id == *id);
        self.heads.iter().all(|number| is_named(&self.lines[number].id))
    }

    pub(super) fn contains(&self, id: &MessageId) -> bool {
        self.numbers.contains_key(id)
    }

    pub(super) fn hash_of(&self, id: &MessageId) -> Option<MessageHash> {
        self.lines.get(self.numbers.get(id)?)?.hash
    }

    pub(super) fn body(&self, id: &MessageId) -> Option<&HeldMessage> {
        self.bodies.get(self.numbers.get(id)?)
    }

    /// In the order in which they came.
    pub(super) fn lines(&self) -> impl ExactSizeIterator<Item = &LogEntry> {
        self.lines.values()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }
}
