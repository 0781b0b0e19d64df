//! Remembers which messages have been seen, and how far back that memory is complete.

use alloc::collections::{BinaryHeap, VecDeque};
use core::cmp::Reverse;
use core::time::Duration;

use hashbrown::HashTable;
use waku_proto::{MessageHash, Timestamp, WakuMessage};

/// Messages that are sent at the same time have stamps within this of each other.
const NEAR: Duration = WakuMessage::STAMP_TOLERANCE.saturating_mul(2);

/// A set of hashes that is emptied from its old end.
#[derive(Debug)]
pub(crate) struct Dedup {
    /// Each hash with its message's stamp. Never iterated, so its order decides nothing.
    table: HashTable<(MessageHash, Timestamp)>,
    by_age: AgeQueue,
    floor: Timestamp,
    /// The stamp of the last message to be forgotten that was in the future by our clock.
    forgotten_ahead: Option<Timestamp>,
    /// Keeps a sender from crafting hashes that crowd one bucket.
    secret: u64,
}

impl Dedup {
    pub(crate) fn new(secret: u64) -> Self {
        Self {
            table: HashTable::new(),
            by_age: AgeQueue::default(),
            floor: Timestamp::MIN,
            forgotten_ahead: None,
            secret,
        }
    }

    /// The stamp of a message that has been seen.
    pub(crate) fn get(&self, hash: &MessageHash) -> Option<Timestamp> {
        self.table.find(bucket(self.secret, hash), |(it, _)| it == hash).map(|(_, stamp)| *stamp)
    }

    /// Returns false if it was known. `age` is its place in the order of eviction; unlike `stamp`,
    /// it is not the sender's to choose.
    pub(crate) fn insert(&mut self, hash: MessageHash, stamp: Timestamp, age: Timestamp) -> bool {
        let rehash = |(hash, _): &(MessageHash, Timestamp)| bucket(self.secret, hash);
        let entry = self.table.entry(bucket(self.secret, &hash), |(it, _)| *it == hash, rehash);
        let hashbrown::hash_table::Entry::Vacant(vacancy) = entry else { return false };
        vacancy.insert((hash, stamp));
        self.by_age.push(age, hash);
        true
    }

    /// Forgets a message as if it had never been seen, and returns its stamp.
    pub(crate) fn remove(&mut self, hash: &MessageHash) -> Option<Timestamp> {
        let entry = self.table.find_entry(bucket(self.secret, hash), |(it, _)| it == hash).ok()?;
        Some(entry.remove().0.1)
    }

    /// Forgets the oldest, and raises the floor above it.
    pub(crate) fn evict(&mut self) -> Option<MessageHash> {
        let (age, hash) = self.by_age.pop()?;
        if let Some(stamp) = self.remove(&hash) {
            self.raise_floor(stamp.min(age));
            if age < stamp {
                let earlier = self.forgotten_ahead.filter(|it| *it <= stamp + NEAR);
                self.forgotten_ahead = earlier.max(Some(stamp));
            }
        }
        if self.len() < self.table.capacity() / 8 {
            self.by_age.in_order.shrink_to_fit();
            self.by_age.late.shrink_to_fit();
            self.table.shrink_to(self.len() * 2, |(hash, _)| bucket(self.secret, hash));
        }
        Some(hash)
    }

    /// Moves back in the order those at its front that came while our clock was behind, and whose
    /// stamps are no longer beyond `latest`. Their ages would set the floor too low.
    pub(crate) fn correct_ages(&mut self, latest: Timestamp) {
        while let Some(&(age, hash)) = self.by_age.peek()
            && let Some(stamp) = self.get(&hash).filter(|stamp| age < *stamp && *stamp <= latest)
        {
            self.by_age.pop();
            self.by_age.push(stamp, hash);
        }
    }

    /// A Store has a message with this stamp, so that time has come, whatever our clock says. If
    /// messages from about then have been forgotten, the floor now rises above them.
    pub(crate) fn handle_stored(&mut self, stamp: Timestamp) {
        if let Some(forgotten) = self.forgotten_ahead.take_if(|it| *it <= stamp + NEAR)
            && stamp <= forgotten
        {
            self.raise_floor(forgotten);
        }
    }

    pub(crate) fn oldest(&self) -> Option<Timestamp> {
        self.by_age.peek().map(|(age, _)| *age)
    }

    /// A message stamped at or before this may have been seen and forgotten.
    pub(crate) fn floor(&self) -> Timestamp {
        self.floor
    }

    pub(crate) fn raise_floor(&mut self, floor: Timestamp) {
        self.floor = self.floor.max(floor);
    }

    /// How many places are taken. One stays taken after [`Self::remove`], until it is evicted.
    pub(crate) fn len(&self) -> usize {
        self.by_age.in_order.len() + self.by_age.late.len()
    }
}

/// Oldest first. Live messages come in order of age, and then need no sorting.
#[derive(Debug, Default)]
struct AgeQueue {
    in_order: VecDeque<(Timestamp, MessageHash)>,
    late: BinaryHeap<Reverse<(Timestamp, MessageHash)>>,
}

impl AgeQueue {
    fn push(&mut self, age: Timestamp, hash: MessageHash) {
        if self.in_order.back().is_none_or(|(last, _)| *last <= age) {
            self.in_order.push_back((age, hash));
        } else {
            self.late.push(Reverse((age, hash)));
        }
    }

    fn peek(&self) -> Option<&(Timestamp, MessageHash)> {
        if self.is_late_first() { self.late.peek().map(|it| &it.0) } else { self.in_order.front() }
    }

    fn pop(&mut self) -> Option<(Timestamp, MessageHash)> {
        if self.is_late_first() {
            self.late.pop().map(|it| it.0)
        } else {
            self.in_order.pop_front()
        }
    }

    fn is_late_first(&self) -> bool {
        self.late
            .peek()
            .is_some_and(|Reverse(late)| self.in_order.front().is_none_or(|it| late < it))
    }
}

fn bucket(secret: u64, hash: &MessageHash) -> u64 {
    /// 2^64 divided by the golden ratio, which spreads its input's bits well.
    const SPREAD: u128 = 0x9e37_79b9_7f4a_7c15;
    let word = u64::from_le_bytes(core::array::from_fn(|index| hash.as_bytes()[index]));
    let product = u128::from(word ^ secret) * SPREAD;
    product as u64 ^ (product >> 64) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hash(number: u8) -> MessageHash {
        MessageHash::from_bytes([number; 32])
    }

    #[test]
    fn eviction_goes_by_age_and_raises_the_floor() {
        let at = Timestamp::from_nanos;
        let mut dedup = Dedup::new(1);
        assert!(dedup.insert(hash(1), at(5), at(30)));
        assert!(dedup.insert(hash(2), at(20), at(20)));
        assert!(!dedup.insert(hash(1), at(5), at(40)));
        assert_eq!(dedup.evict(), Some(hash(2)));
        assert_eq!(
            (dedup.floor(), dedup.get(&hash(1)), dedup.get(&hash(2))),
            (at(20), Some(at(5)), None)
        );
    }

    #[test]
    fn stamp_in_the_far_future_does_not_lift_the_floor_there() {
        let mut dedup = Dedup::new(1);
        dedup.insert(hash(1), Timestamp::MAX, Timestamp::from_nanos(7));
        dedup.evict();
        assert_eq!(dedup.floor(), Timestamp::from_nanos(7));
    }
}
