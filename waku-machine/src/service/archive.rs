//! Which messages Store keeps.

use alloc::collections::BTreeMap;
use core::ops::RangeInclusive;
use core::time::Duration;

use waku_proto::{MessageHash, PubsubTopic, Timestamp, WakuMessage};

/// Store's sort order.
pub(super) type Key = (Timestamp, MessageHash);

/// A message that has passed relay's checks.
#[derive(Clone, Debug)]
pub(super) struct Relayed {
    pub(super) topic: PubsubTopic,
    pub(super) message: WakuMessage,
    /// The length of the buffer that the message's fields share.
    pub(super) size: usize,
}

#[derive(Debug)]
pub(super) struct Archive {
    messages: BTreeMap<Key, Relayed>,
    stamps: BTreeMap<MessageHash, Timestamp>,
    bytes: usize,
    max_messages: usize,
    max_bytes: usize,
    retention: Duration,
}

impl Archive {
    pub(super) fn new(max_messages: usize, max_bytes: usize, retention: Duration) -> Self {
        let (messages, stamps) = (BTreeMap::new(), BTreeMap::new());
        Self { messages, stamps, bytes: 0, max_messages, max_bytes, retention }
    }

    /// Keeps a message, unless it is ephemeral or its stamp is too far from our clock.
    pub(super) fn insert(&mut self, now: Timestamp, hash: MessageHash, relayed: Relayed) {
        let stamp = relayed.message.timestamp().unwrap_or_default();
        let window = now - WakuMessage::STAMP_TOLERANCE..=now + WakuMessage::STAMP_TOLERANCE;
        if relayed.message.is_ephemeral()
            || !window.contains(&stamp)
            || self.stamps.contains_key(&hash)
        {
            return;
        }
        self.bytes += relayed.size;
        self.stamps.insert(hash, stamp);
        self.messages.insert((stamp, hash), relayed);
        self.evict(now);
    }

    /// Drops the oldest messages while they are too old or too many.
    pub(super) fn evict(&mut self, now: Timestamp) {
        while let Some(oldest) = self.messages.first_entry()
            && (self.stamps.len() > self.max_messages
                || self.bytes > self.max_bytes
                || now.since(oldest.key().0) > self.retention)
        {
            let ((_, hash), relayed) = oldest.remove_entry();
            self.stamps.remove(&hash);
            self.bytes -= relayed.size;
        }
    }

    pub(super) fn get(&self, hash: MessageHash) -> Option<(&Key, &Relayed)> {
        self.messages.get_key_value(&(*self.stamps.get(&hash)?, hash))
    }

    pub(super) fn range(
        &self,
        keys: RangeInclusive<Key>,
    ) -> impl DoubleEndedIterator<Item = (&Key, &Relayed)> {
        (!keys.is_empty()).then(|| self.messages.range(keys)).into_iter().flatten()
    }
}
