//! The absent messages that nothing waits for any more.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use waku_proto::sds::MessageId;

use super::context::Context;
use super::saved::{Key, Record};

/// The table holds up to this many times the number of messages that may be missing.
const SETTLED_PER_MISSING: usize = 4;

/// Why a message is not waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    /// It was reported as lost, or is older than the log or than what the application wants.
    GivenUp,
    /// Its author has withdrawn it before it left.
    Withdrawn,
    /// It is under a key that we lack.
    OtherKey,
}

#[derive(Debug, Default)]
pub(super) struct Settled {
    reasons: BTreeMap<MessageId, Reason>,
    /// The same ids, oldest first, under the numbers in their keys in storage.
    in_order: BTreeMap<u64, MessageId>,
}

impl Settled {
    pub(super) fn add(&mut self, cx: &mut Context, id: &MessageId, reason: Reason) {
        if self.contains(id) {
            return;
        }
        let number = self.in_order.last_key_value().map_or(0, |(last, _)| last + 1);
        cx.records.put(Key::Settled(number), || Record::of_settled(id, reason));
        self.insert(cx, number, id.clone(), reason);
    }

    /// Adds an id without saving it, and forgets the oldest one if there are too many.
    pub(super) fn insert(&mut self, cx: &mut Context, number: u64, id: MessageId, reason: Reason) {
        self.reasons.insert(id.clone(), reason);
        self.in_order.insert(number, id);
        if self.in_order.len() / SETTLED_PER_MISSING >= cx.config.backlog.messages
            && let Some((&oldest, _)) = self.in_order.first_key_value()
        {
            self.remove(cx, oldest);
        }
    }

    /// The keys have changed, so a message that could not be opened is worth another look.
    pub(super) fn forget_other_keys(&mut self, cx: &mut Context) {
        let is_other_key = |id| self.reasons.get(id) == Some(&Reason::OtherKey);
        let numbers = self.in_order.iter().filter(|(_, id)| is_other_key(*id));
        for number in numbers.map(|(number, _)| *number).collect::<Vec<_>>() {
            self.remove(cx, number);
        }
    }

    fn remove(&mut self, cx: &mut Context, number: u64) {
        if let Some(id) = self.in_order.remove(&number) {
            self.reasons.remove(&id);
            cx.records.delete(Key::Settled(number));
        }
    }

    pub(super) fn contains(&self, id: &MessageId) -> bool {
        self.reasons.contains_key(id)
    }

    pub(super) fn is_withdrawn(&self, id: &MessageId) -> bool {
        self.reasons.get(id) == Some(&Reason::Withdrawn)
    }
}
