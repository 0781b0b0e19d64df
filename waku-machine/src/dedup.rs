//! Remembers which messages have been seen, and how far back that memory is complete.
//!
//! Each hash is kept with two times. One is the message's own *timestamp*, which its sender chose.
//! The other, `seen_at`, is given by the caller and sets the order in which hashes are forgotten,
//! so that this order is not the sender's to choose.
//!
//! Forgetting a hash raises the *floor*. A message with a timestamp above the floor is new if its
//! hash is not here. For any other message that can no longer be told.
//!
//! A timestamp in the far future must not lift the floor there, since recovery would then skip all
//! messages up to that time. So the floor rises only to the earlier of the two times. That is too
//! low if it was our own clock that was behind, which [`Dedup::correct_order`] and
//! [`Dedup::handle_stored`] put right once that shows.

mod snapshot;

use alloc::collections::{BinaryHeap, VecDeque};
use core::cmp::Reverse;
use core::time::Duration;

use hashbrown::{HashTable, hash_table};
use waku_proto::{MessageHash, Timestamp, WakuMessage};

/// Two messages that a Store accepts at the same moment have timestamps within this of each other.
const TIMESTAMP_SPREAD: Duration = WakuMessage::STAMP_TOLERANCE.saturating_mul(2);

/// A set of message hashes that is emptied from its old end.
#[derive(Debug)]
pub(crate) struct Dedup {
    /// This is never iterated, so its order decides nothing.
    table: HashTable<Seen>,
    eviction_queue: EvictionQueue,
    floor: Timestamp,
    /// The timestamp of a forgotten message that lay in the future by our clock, so that the floor
    /// was not raised to it.
    forgotten_in_future: Option<Timestamp>,
    /// This goes into the table's hash function, so that a sender cannot craft messages that all
    /// fall into one bucket.
    secret: u64,
}

#[derive(Clone, Copy, Debug)]
struct Seen {
    hash: MessageHash,
    timestamp: Timestamp,
}

impl Dedup {
    /// An empty set. `secret` should be a random number.
    pub(crate) fn new(secret: u64) -> Self {
        Self {
            table: HashTable::new(),
            eviction_queue: EvictionQueue::default(),
            floor: Timestamp::MIN,
            forgotten_in_future: None,
            secret,
        }
    }

    /// The timestamp of a message, if it has been seen and not forgotten.
    pub(crate) fn get(&self, hash: &MessageHash) -> Option<Timestamp> {
        let seen = self.table.find(bucket(self.secret, hash), |seen| seen.hash == *hash)?;
        Some(seen.timestamp)
    }

    /// Remembers a message, and returns true if it was new. `seen_at` is its place in the order of
    /// eviction.
    pub(crate) fn insert(
        &mut self,
        hash: MessageHash,
        timestamp: Timestamp,
        seen_at: Timestamp,
    ) -> bool {
        let rehash = |seen: &Seen| bucket(self.secret, &seen.hash);
        let entry = self.table.entry(bucket(self.secret, &hash), |seen| seen.hash == hash, rehash);
        let hash_table::Entry::Vacant(vacancy) = entry else { return false };
        vacancy.insert(Seen { hash, timestamp });
        self.eviction_queue.push(Queued { seen_at, hash });
        true
    }

    /// Forgets a message as if it had never been seen, and returns its timestamp.
    pub(crate) fn remove(&mut self, hash: &MessageHash) -> Option<Timestamp> {
        let entry = self.table.find_entry(bucket(self.secret, hash), |seen| seen.hash == *hash);
        let (seen, _) = entry.ok()?.remove();
        Some(seen.timestamp)
    }

    /// Forgets the oldest message, raises the floor to it, and returns its hash.
    pub(crate) fn evict(&mut self) -> Option<MessageHash> {
        let Queued { seen_at, hash } = self.eviction_queue.pop()?;
        if let Some(timestamp) = self.remove(&hash) {
            self.raise_floor(timestamp.min(seen_at));
            if seen_at < timestamp {
                // The latest such timestamp is kept, unless it is far beyond this one. Then it was
                // a single sender's, and must not hide those of the others.
                let earlier = self.forgotten_in_future;
                let plausible = earlier.filter(|earlier| *earlier <= timestamp + TIMESTAMP_SPREAD);
                self.forgotten_in_future = plausible.max(Some(timestamp));
            }
        }
        self.shrink_if_mostly_empty();
        Some(hash)
    }

    /// Gives memory back after a burst of messages has been forgotten.
    fn shrink_if_mostly_empty(&mut self) {
        if self.len() < self.table.capacity() / 8 {
            self.eviction_queue.shrink_to_fit();
            self.table.shrink_to(self.len() * 2, |seen| bucket(self.secret, &seen.hash));
        }
    }

    /// A message that came while our clock was behind has too early a `seen_at`, and evicting it
    /// would set the floor too low. If such messages are next to be evicted, and their timestamps
    /// are no longer beyond `latest_plausible`, this moves them back in the queue to their
    /// timestamps.
    pub(crate) fn correct_order(&mut self, latest_plausible: Timestamp) {
        while let Some(Queued { seen_at, hash }) = self.eviction_queue.peek()
            && let Some(timestamp) = self.get(&hash)
            && seen_at < timestamp
            && timestamp <= latest_plausible
        {
            self.eviction_queue.pop();
            self.eviction_queue.push(Queued { seen_at: timestamp, hash });
        }
    }

    /// A Store has a message with this timestamp, so that time has come, whatever our clock says.
    /// If messages from about then have been forgotten, the floor now rises to them.
    pub(crate) fn handle_stored(&mut self, timestamp: Timestamp) {
        let Some(forgotten) = self.forgotten_in_future else { return };
        if timestamp + TIMESTAMP_SPREAD < forgotten {
            return;
        }
        self.forgotten_in_future = None;
        if timestamp <= forgotten {
            self.raise_floor(forgotten);
        }
    }

    /// The `seen_at` of the message that is next to be evicted.
    pub(crate) fn oldest_seen_at(&self) -> Option<Timestamp> {
        self.eviction_queue.peek().map(|oldest| oldest.seen_at)
    }

    /// A message with this timestamp or an earlier one may have been seen and forgotten.
    pub(crate) fn floor(&self) -> Timestamp {
        self.floor
    }

    /// Whether a message with this timestamp may have been seen and forgotten. Unlike the floor,
    /// this also covers the timestamps that lay in the future then.
    pub(crate) fn may_have_forgotten(&self, timestamp: Timestamp) -> bool {
        timestamp <= self.floor || Some(timestamp) <= self.forgotten_in_future
    }

    pub(crate) fn raise_floor(&mut self, floor: Timestamp) {
        self.floor = self.floor.max(floor);
    }

    /// How many places are taken. One stays taken after [`Self::remove`], until it is evicted.
    pub(crate) fn len(&self) -> usize {
        self.eviction_queue.len()
    }
}

/// A place in the queue. The order of the fields is the order of eviction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Queued {
    seen_at: Timestamp,
    hash: MessageHash,
}

/// A priority queue that gives the oldest entry first. Live messages come in order, and go into a
/// plain queue that needs no sorting. Only the others go into a heap.
#[derive(Debug, Default)]
struct EvictionQueue {
    in_order: VecDeque<Queued>,
    out_of_order: BinaryHeap<Reverse<Queued>>,
}

impl EvictionQueue {
    fn push(&mut self, entry: Queued) {
        if self.in_order.back().is_none_or(|last| last.seen_at <= entry.seen_at) {
            self.in_order.push_back(entry);
        } else {
            self.out_of_order.push(Reverse(entry));
        }
    }

    fn peek(&self) -> Option<Queued> {
        if self.is_oldest_in_heap() {
            self.out_of_order.peek().map(|Reverse(entry)| *entry)
        } else {
            self.in_order.front().copied()
        }
    }

    fn pop(&mut self) -> Option<Queued> {
        if self.is_oldest_in_heap() {
            self.out_of_order.pop().map(|Reverse(entry)| entry)
        } else {
            self.in_order.pop_front()
        }
    }

    fn is_oldest_in_heap(&self) -> bool {
        let Some(Reverse(in_heap)) = self.out_of_order.peek() else { return false };
        self.in_order.front().is_none_or(|first| in_heap < first)
    }

    fn len(&self) -> usize {
        self.in_order.len() + self.out_of_order.len()
    }

    fn shrink_to_fit(&mut self) {
        self.in_order.shrink_to_fit();
        self.out_of_order.shrink_to_fit();
    }
}

/// The table's hash function. A message hash is random already, so this only mixes its first eight
/// bytes with the secret, by one multiplication whose two halves are folded together.
fn bucket(secret: u64, hash: &MessageHash) -> u64 {
    /// 2^64 divided by the golden ratio, which spreads the bits of its input well.
    const MULTIPLIER: u128 = 0x9e37_79b9_7f4a_7c15;
    let word = u64::from_le_bytes(core::array::from_fn(|index| hash.as_bytes()[index]));
    let product = u128::from(word ^ secret) * MULTIPLIER;
    product as u64 ^ (product >> 64) as u64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::{hash, wall};

    #[test]
    fn eviction_goes_by_the_time_seen_and_raises_the_floor() {
        let mut dedup = Dedup::new(1);
        assert!(dedup.insert(hash(1), wall(5), wall(30)));
        assert!(dedup.insert(hash(2), wall(20), wall(20)));
        assert!(!dedup.insert(hash(1), wall(5), wall(40)));

        assert_eq!(dedup.evict(), Some(hash(2)));

        assert_eq!(dedup.floor(), wall(20));
        assert_eq!(dedup.get(&hash(1)), Some(wall(5)));
        assert_eq!(dedup.get(&hash(2)), None);
    }

    #[test]
    fn timestamp_in_the_far_future_does_not_lift_the_floor_there() {
        let mut dedup = Dedup::new(1);
        dedup.insert(hash(1), Timestamp::MAX, wall(7));

        dedup.evict();

        assert_eq!(dedup.floor(), wall(7));
    }

    #[test]
    fn floor_rises_to_a_future_timestamp_once_a_store_shows_that_its_time_has_come() {
        let mut dedup = Dedup::new(1);
        dedup.insert(hash(1), wall(600), wall(7));
        dedup.evict();

        dedup.handle_stored(wall(500));
        assert_eq!(dedup.floor(), wall(7));

        dedup.handle_stored(wall(590));
        assert_eq!(dedup.floor(), wall(600));
    }
}
