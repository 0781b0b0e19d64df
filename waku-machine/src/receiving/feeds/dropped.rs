//! Remembers the live messages that found their subscription full, until a Store has brought them.
//! No Store need have kept them, and then the application must hear of it.

use alloc::collections::BTreeMap;
use core::time::Duration;

use waku_proto::{MessageHash, Timestamp};

use crate::config::Config;
use crate::ids::FeedId;

/// So many times as many dropped messages are remembered as delivered ones. They are smaller, and
/// are kept only while an application does not read.
const CAPACITY_FACTOR: usize = 10;

/// A message of one feed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    feed: FeedId,
    first_stamp: Timestamp,
    /// The start of its hash, which is enough to tell it from others with the same stamp.
    fingerprint: [u8; 8],
}

impl Key {
    pub(super) fn new(feed: FeedId, first_stamp: Timestamp, hash: &MessageHash) -> Self {
        let fingerprint = core::array::from_fn(|index| hash.as_bytes()[index]);
        Self { feed, first_stamp, fingerprint }
    }
}

#[derive(Clone, Copy, Debug)]
struct Message {
    /// Its stamp on the wire.
    stamp: Timestamp,
    /// The position by which its feed has asked the Stores for it.
    due: Timestamp,
}

#[derive(Debug, Default)]
pub(super) struct Dropped {
    messages: BTreeMap<Key, Message>,
}

impl Dropped {
    /// Returns false if there is no room to remember it.
    pub(super) fn insert(
        &mut self,
        config: &Config,
        key: Key,
        stamp: Timestamp,
        due: Timestamp,
    ) -> bool {
        let has_room = self.messages.len() < config.dedup_capacity.saturating_mul(CAPACITY_FACTOR);
        if has_room {
            self.messages.entry(key).or_insert(Message { stamp, due });
        }
        has_room || self.messages.contains_key(&key)
    }

    pub(super) fn remove(&mut self, key: &Key) {
        self.messages.remove(key);
    }

    /// The time that we go by has moved back by `jump`, and the feeds' positions with it.
    pub(super) fn handle_set_back(&mut self, jump: Duration) {
        self.messages.values_mut().for_each(|message| message.due = message.due - jump);
    }

    pub(super) fn has_any(&self, feed: FeedId) -> bool {
        self.first(feed).is_some()
    }

    /// Gives up those that `feed` has passed, and returns their earliest and latest stamp.
    pub(super) fn take_lost(
        &mut self,
        feed: FeedId,
        position: Timestamp,
    ) -> Option<(Timestamp, Timestamp)> {
        let mut lost = None;
        while let Some((key, Message { stamp, due })) = self.first(feed)
            && due <= position
        {
            self.messages.remove(&key);
            let (earliest, latest) = lost.unwrap_or((stamp, stamp));
            lost = Some((earliest.min(stamp), latest.max(stamp)));
        }
        lost
    }

    fn first(&self, feed: FeedId) -> Option<(Key, Message)> {
        let earliest = Key { feed, first_stamp: Timestamp::MIN, fingerprint: [0; 8] };
        let (key, message) = self.messages.range(earliest..).next()?;
        (key.feed == feed).then_some((*key, *message))
    }
}
