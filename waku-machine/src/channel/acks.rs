//! Decides when received messages are acknowledged, and whether that takes the Bloom filter.

use alloc::collections::{BTreeMap, VecDeque};

use waku_proto::Bytes;
use waku_proto::sds::{BloomFilter, Entry, MessageId, ParticipantId};

use super::context::Context;
use crate::time::Instant;

/// The filter holds no more ids than this, so that it is wrong less than once in a million times.
const MAX_RECENT: usize = 4096;

/// The acknowledgements that we owe to other participants.
#[derive(Debug, Default)]
pub(super) struct Acks {
    /// The Bloom filter of the messages that we have received lately.
    filter: BloomFilter,
    /// The ids that the filter holds, oldest first.
    recent: VecDeque<MessageId>,
    /// The messages that nobody has been seen to acknowledge, and their authors.
    pending: BTreeMap<MessageId, ParticipantId>,
    /// The next sync message must carry the filter, even if no acknowledgement is pending.
    is_filter_needed: bool,
    /// When a sync message must carry the pending acknowledgements.
    due: Option<Instant>,
}

impl Acks {
    /// Adds `id` to the filter. A Bloom filter cannot forget one id, so a full one is made again
    /// from the newer half of its ids.
    pub(super) fn remember(&mut self, id: &MessageId) {
        if self.filter.contains(id) {
            return;
        }
        if self.recent.len() == MAX_RECENT {
            self.recent.drain(..MAX_RECENT / 2);
            self.filter = BloomFilter::default();
            for id in &self.recent {
                self.filter.insert(id);
            }
        }
        self.filter.insert(id);
        self.recent.push_back(id.clone());
    }

    /// Whether `id` is among the messages that we have received lately, as far as the filter knows.
    pub(super) fn has_received(&self, id: &MessageId) -> bool {
        self.filter.contains(id)
    }

    /// Notes that `author` waits for an acknowledgement of `id`.
    pub(super) fn add_pending(&mut self, cx: &mut Context, id: &MessageId, author: &ParticipantId) {
        if *author == cx.me {
            return;
        }
        self.remember(id);
        if self.pending.len() < MAX_RECENT {
            self.pending.insert(id.clone(), author.clone());
        }
        self.schedule(cx);
    }

    /// Has the filter sent soon, if there is anything in it.
    pub(super) fn request_filter(&mut self, cx: &mut Context) {
        self.is_filter_needed = !self.recent.is_empty();
        self.schedule(cx);
    }

    /// Sets the time of the next acknowledgement, unless it has one or none is needed.
    fn schedule(&mut self, cx: &mut Context) {
        if self.due.is_none() && self.is_needed() {
            self.due = Some(cx.random_deadline(cx.config.answer_wait / 10, cx.config.answer_wait));
        }
    }

    /// Drops the pending acknowledgements that `sender` has just given. An author needs only one.
    pub(super) fn handle_acks(
        &mut self,
        sender: &ParticipantId,
        history: &[Entry],
        filter: Option<&BloomFilter>,
    ) {
        for entry in history {
            if self.pending.get(&entry.id).is_some_and(|author| author != sender) {
                self.pending.remove(&entry.id);
            }
        }
        if let Some(filter) = filter {
            self.pending.retain(|id, author| author == sender || !filter.contains(id));
        }
        if !self.is_needed() {
            self.due = None;
        }
    }

    /// Clears the pending acknowledgements, which a sync message with this history will carry.
    /// Returns the filter for that message. A filter is large, so it is left empty if the history
    /// already names every pending message.
    pub(super) fn take_filter(&mut self, cx: &mut Context, history: &[Entry]) -> Bytes {
        self.handle_acks(&cx.me, history, None);
        let is_needed = self.is_needed();
        // js-waku takes a message for acknowledged only once two filters have held it.
        self.is_filter_needed = !self.pending.is_empty();
        self.pending.clear();
        self.due = None;
        self.schedule(cx);
        if is_needed { Bytes::copy_from_slice(self.filter.as_bytes()) } else { Bytes::new() }
    }

    /// Whether the next sync message has anything to acknowledge.
    pub(super) fn is_needed(&self) -> bool {
        self.is_filter_needed || !self.pending.is_empty()
    }

    pub(super) fn pending(&self) -> impl Iterator<Item = &MessageId> {
        self.pending.keys()
    }

    pub(super) fn due(&self) -> Option<Instant> {
        self.due
    }
}
