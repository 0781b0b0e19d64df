//! What we have received, and when others need to be told.

use alloc::collections::{BTreeMap, VecDeque};

use waku_proto::Bytes;
use waku_proto::sds::{self, BloomFilter, Entry, MessageId, ParticipantId};

use super::context::Context;
use crate::time::Instant;

/// The filter holds no more ids than this, so that it is wrong less than once in a million times.
const MAX_RECENT: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct Receipts {
    filter: BloomFilter,
    /// What the filter holds, oldest first.
    recent: VecDeque<MessageId>,
    /// The messages that nobody has been seen to acknowledge, and their authors.
    owed: BTreeMap<MessageId, ParticipantId>,
    /// The next sync message has the filter, whatever is owed.
    owes_filter: bool,
    due: Option<Instant>,
}

impl Receipts {
    pub(super) fn remember(&mut self, id: &MessageId) {
        if self.filter.contains(id) {
            return;
        }
        if self.recent.len() == MAX_RECENT {
            self.recent.drain(..MAX_RECENT / 2);
            self.filter = BloomFilter::default();
            self.recent.iter().for_each(|id| self.filter.insert(id));
        }
        self.filter.insert(id);
        self.recent.push_back(id.clone());
    }

    /// Its author waits for an acknowledgement.
    pub(super) fn owe(&mut self, cx: &mut Context, message: &sds::Message) {
        self.remember(&message.id);
        if self.owed.len() < MAX_RECENT {
            self.owed.insert(message.id.clone(), message.sender.clone());
        }
        self.schedule(cx);
    }

    /// Makes the filter due, if there is anything in it.
    pub(super) fn owe_filter(&mut self, cx: &mut Context) {
        self.owes_filter = !self.recent.is_empty();
        self.schedule(cx);
    }

    fn schedule(&mut self, cx: &mut Context) {
        if self.due.is_none() && self.is_owing() {
            self.due = Some(cx.within(cx.config.answer_wait / 10, cx.config.answer_wait));
        }
    }

    /// One acknowledgement is enough for an author, so what `sender` has given we need not.
    pub(super) fn discharge(
        &mut self,
        sender: &ParticipantId,
        history: &[Entry],
        filter: Option<&BloomFilter>,
    ) {
        for entry in history {
            if self.owed.get(&entry.id).is_some_and(|author| author != sender) {
                self.owed.remove(&entry.id);
            }
        }
        if let Some(filter) = filter {
            self.owed.retain(|id, author| author == sender || !filter.contains(id));
        }
        self.due = self.due.filter(|_| self.is_owing());
    }

    /// Pays all that is owed with a sync message that has this history. Returns its filter, which is
    /// large, and therefore empty if the history says it all.
    pub(super) fn pay(&mut self, cx: &mut Context, history: &[Entry]) -> Bytes {
        self.discharge(&cx.me, history, None);
        let is_needed = self.is_owing();
        // js-waku believes a filter the second time.
        self.owes_filter = !self.owed.is_empty();
        self.owed.clear();
        self.due = None;
        self.schedule(cx);
        if is_needed { Bytes::copy_from_slice(self.filter.as_bytes()) } else { Bytes::new() }
    }

    pub(super) fn is_owing(&self) -> bool {
        self.owes_filter || !self.owed.is_empty()
    }

    pub(super) fn owed(&self) -> impl Iterator<Item = &MessageId> {
        self.owed.keys()
    }

    pub(super) fn due(&self) -> Option<Instant> {
        self.due
    }
}
