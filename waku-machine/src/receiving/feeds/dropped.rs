//! Remembers the live messages that found their subscription full, until a Store has brought them.
//! No Store need have kept them, and then the application must hear of it.

use alloc::collections::BTreeMap;
use core::time::Duration;

use waku_proto::{MessageHash, Timestamp};

use super::FeedId;

/// A message of one feed, by its first stamp and its hash under that.
pub(super) type Key = (FeedId, Timestamp, MessageHash);

#[derive(Debug, Default)]
pub(super) struct Dropped {
    /// Each with the position by which its feed has asked the Stores for it.
    messages: BTreeMap<Key, Timestamp>,
}

impl Dropped {
    /// Returns false if there is no room to remember it.
    pub(super) fn insert(&mut self, key: Key, due: Timestamp, capacity: usize) -> bool {
        let has_room = self.messages.len() < capacity;
        if has_room {
            self.messages.entry(key).or_insert(due);
        }
        has_room || self.messages.contains_key(&key)
    }

    pub(super) fn remove(&mut self, key: &Key) {
        self.messages.remove(key);
    }

    /// The time that we go by has moved back by `jump`, and the feeds' positions with it.
    pub(super) fn handle_set_back(&mut self, jump: Duration) {
        self.messages.values_mut().for_each(|due| *due = *due - jump);
    }

    /// Gives up those that `feed` has passed, and returns their first and last stamp.
    pub(super) fn take_lost(
        &mut self,
        feed: FeedId,
        position: Timestamp,
    ) -> Option<(Timestamp, Timestamp)> {
        let earliest = (feed, Timestamp::MIN, MessageHash::from_bytes([0; 32]));
        let mut lost = None;
        while let Some((&key @ (_, stamp, _), _)) = (self.messages.range(earliest..).next())
            .filter(|((id, ..), due)| *id == feed && **due <= position)
        {
            self.messages.remove(&key);
            lost.get_or_insert((stamp, stamp)).1 = stamp;
        }
        lost
    }
}
