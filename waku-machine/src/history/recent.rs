//! Remembers the hashes of the latest messages that a query has handled.

use serde::{Deserialize, Serialize};
use waku_proto::{MessageHash, Timestamp};

use crate::dedup::Dedup;

/// Hashes with the timestamps of their messages. They are forgotten in the order of insertion,
/// since a query may run backwards in time.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct RecentHashes {
    hashes: Dedup,
    /// Counts the insertions. [`Dedup`] evicts by age, and is given this count as the age.
    insertions: i64,
}

impl RecentHashes {
    /// `secret` is a random number that keys the hash table.
    pub(super) fn new(secret: u64) -> Self {
        Self { hashes: Dedup::new(secret), insertions: 0 }
    }

    /// Returns true if the hash was not there already.
    pub(super) fn insert(&mut self, hash: MessageHash, timestamp: Timestamp) -> bool {
        self.insertions += 1;
        self.hashes.insert(hash, timestamp, Timestamp::from_nanos(self.insertions))
    }

    pub(super) fn contains(&self, hash: &MessageHash) -> bool {
        self.timestamp(hash).is_some()
    }

    /// The timestamp of the message with this hash, if it is remembered.
    pub(super) fn timestamp(&self, hash: &MessageHash) -> Option<Timestamp> {
        self.hashes.get(hash)
    }

    /// Forgets all but the `count` hashes that were inserted last.
    pub(super) fn keep_latest(&mut self, count: usize) {
        while self.hashes.len() > count {
            self.hashes.evict();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::{hash, wall};

    #[test]
    fn first_hash_to_be_inserted_is_forgotten_first_whatever_its_timestamp() {
        let mut recent = RecentHashes::new(1);
        recent.insert(hash(3), wall(30));
        recent.insert(hash(2), wall(20));
        recent.insert(hash(1), wall(10));

        recent.keep_latest(2);

        assert!(!recent.contains(&hash(3)));
        assert_eq!(recent.timestamp(&hash(2)), Some(wall(20)));
        assert_eq!(recent.timestamp(&hash(1)), Some(wall(10)));
    }
}
