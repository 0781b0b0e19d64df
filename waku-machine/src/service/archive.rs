//! Which messages Store keeps.

use alloc::collections::BTreeMap;
use core::ops::RangeInclusive;
use core::time::Duration;

use waku_proto::{MessageHash, PubsubTopic, Timestamp, WakuMessage};

/// The key by which Store sorts messages.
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
    timestamps: BTreeMap<MessageHash, Timestamp>,
    bytes: usize,
    max_messages: usize,
    max_bytes: usize,
    retention: Duration,
}

impl Archive {
    pub(super) fn new(max_messages: usize, max_bytes: usize, retention: Duration) -> Self {
        Self {
            messages: BTreeMap::new(),
            timestamps: BTreeMap::new(),
            bytes: 0,
            max_messages,
            max_bytes,
            retention,
        }
    }

    /// Keeps a message, unless it is ephemeral or its timestamp is too far from our clock.
    pub(super) fn insert(&mut self, now: Timestamp, hash: MessageHash, relayed: Relayed) {
        self.evict(now);
        let timestamp = relayed.message.timestamp().unwrap_or_default();
        let window = now - WakuMessage::STAMP_TOLERANCE..=now + WakuMessage::STAMP_TOLERANCE;
        if relayed.message.is_ephemeral()
            || !window.contains(&timestamp)
            || self.timestamps.contains_key(&hash)
        {
            return;
        }
        self.bytes += relayed.size;
        self.timestamps.insert(hash, timestamp);
        self.messages.insert((timestamp, hash), relayed);
        self.evict(now);
    }

    /// Drops the oldest messages while they are too old or too many.
    pub(super) fn evict(&mut self, now: Timestamp) {
        while let Some(oldest) = self.messages.first_entry()
            && (self.timestamps.len() > self.max_messages
                || self.bytes > self.max_bytes
                || now.since(oldest.key().0) > self.retention)
        {
            let ((_, hash), relayed) = oldest.remove_entry();
            self.timestamps.remove(&hash);
            self.bytes -= relayed.size;
        }
    }

    pub(super) fn get(&self, hash: MessageHash) -> Option<(&Key, &Relayed)> {
        self.messages.get_key_value(&(*self.timestamps.get(&hash)?, hash))
    }

    pub(super) fn range(
        &self,
        keys: RangeInclusive<Key>,
    ) -> impl DoubleEndedIterator<Item = (&Key, &Relayed)> {
        // `BTreeMap::range` panics on a range that ends before it starts.
        let messages = if keys.is_empty() { None } else { Some(self.messages.range(keys)) };
        messages.into_iter().flatten()
    }
}

#[cfg(test)]
pub(super) mod tests {
    use alloc::vec::Vec;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::properties::{hash, secs, seeded};

    pub(in crate::service) fn wall(seconds: i64) -> Timestamp {
        Timestamp::from_nanos((1000 + seconds) * 1_000_000_000)
    }

    pub(in crate::service) fn relayed(content_topic: &str, timestamp: i64, size: usize) -> Relayed {
        let message = WakuMessage::new(content_topic.parse().unwrap(), "");
        Relayed {
            topic: "shard".parse().unwrap(),
            message: message.with_timestamp(wall(timestamp)),
            size,
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        /// The model is a sorted list of timestamp, name and size.
        #[test]
        fn keeps_the_newest_timely_messages_that_fit(
            steps in vec((0..15i64, -25..25i64, 0..20u32, 1..40usize, prop::bool::weighted(0.1)), 0..60),
        ) {
            let mut archive = Archive::new(5, 100, secs(60));
            let mut now = 0;
            let mut model = Vec::<(i64, u32, usize)>::new();
            for (wait, drift, name, size, ephemeral) in steps {
                now += wait;
                model.retain(|kept| now - kept.0 <= 60);
                if drift.abs() <= 20 && !ephemeral && model.iter().all(|kept| kept.1 != name) {
                    model.push((now + drift, name, size));
                }
                model.sort_unstable();
                while model.len() > 5 || model.iter().map(|kept| kept.2).sum::<usize>() > 100 {
                    model.remove(0);
                }

                let mut new = relayed("t", now + drift, size);
                new.message = new.message.with_ephemeral(ephemeral);
                archive.insert(wall(now), hash(name), new);
                let expected = model.iter().map(|kept| (wall(kept.0), hash(kept.1)));
                prop_assert!(archive.messages.keys().copied().eq(expected));
                prop_assert_eq!(archive.timestamps.len(), model.len());
            }
        }
    }
}
