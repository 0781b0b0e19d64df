//! Gathers changed records into batches for storage, and knows which batches are durable.
//!
//! Storage writes one batch at a time. The changes that are made meanwhile gather for the next one,
//! in which a record appears once however often it has changed.

use alloc::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The number of the batch that must be durable before all changes up to some moment are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SavePoint(u64);

/// The changes that storage has not been given yet.
///
/// `V` is what is noted of a record that is to be written. It can be the whole record, or nothing if
/// the owner makes the record only when it takes the batch.
#[derive(Debug, Serialize, Deserialize)]
#[serde(bound(deserialize = "K: Deserialize<'de> + Ord, V: Deserialize<'de>"))]
pub(crate) struct Journal<K, V> {
    /// `None` stands for a record that is to be deleted.
    changes: BTreeMap<K, Option<V>>,
    /// How many batches have been given to storage.
    taken: u64,
    /// How many of them are durable.
    saved: u64,
}

impl<K, V> Default for Journal<K, V> {
    fn default() -> Self {
        Self { changes: BTreeMap::new(), taken: 0, saved: 0 }
    }
}

impl<K: Ord, V> Journal<K, V> {
    pub(crate) fn put(&mut self, key: K, value: V) {
        self.changes.insert(key, Some(value));
    }

    pub(crate) fn delete(&mut self, key: K) {
        self.changes.insert(key, None);
    }

    /// Drops the change of a record, as if it had not been made.
    pub(crate) fn discard(&mut self, key: &K) {
        self.changes.remove(key);
    }

    /// Whether the next batch will write this record.
    pub(crate) fn will_put(&self, key: &K) -> bool {
        matches!(self.changes.get(key), Some(Some(_)))
    }

    /// How many records the next batch will write or delete.
    pub(crate) fn len(&self) -> usize {
        self.changes.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    /// Takes all changes. Unless there are none, storage is writing them from now on.
    pub(crate) fn take_batch(&mut self) -> BTreeMap<K, Option<V>> {
        if !self.is_empty() {
            self.taken += 1;
        }
        core::mem::take(&mut self.changes)
    }

    /// Storage is writing a batch that an earlier owner of these records has given it.
    pub(crate) fn inherit_batch(&mut self) {
        self.taken += 1;
    }

    /// Whether a batch has been taken that is not durable yet.
    pub(crate) fn is_being_saved(&self) -> bool {
        self.saved < self.taken
    }

    /// Storage has made every batch durable that it was given.
    pub(crate) fn handle_saved(&mut self) {
        self.saved = self.taken;
    }

    /// The point at which all changes so far will be durable.
    pub(crate) fn save_point(&self) -> SavePoint {
        SavePoint(if self.is_empty() { self.taken } else { self.taken + 1 })
    }

    pub(crate) fn has_saved(&self, save_point: SavePoint) -> bool {
        save_point.0 <= self.saved
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batch_has_only_the_last_change_of_each_record() {
        let mut journal = Journal::default();
        journal.put('a', 1);
        journal.put('a', 2);
        journal.put('b', 3);
        journal.delete('b');
        journal.put('c', 4);
        journal.discard(&'c');

        assert_eq!(journal.take_batch(), BTreeMap::from([('a', Some(2)), ('b', None)]));
        assert!(journal.is_empty());
    }

    #[test]
    fn change_that_is_made_during_a_write_is_durable_only_after_the_next_one() {
        let mut journal = Journal::default();
        journal.put('a', 1);
        let first = journal.save_point();
        journal.take_batch();
        journal.put('a', 2);
        let second = journal.save_point();

        journal.handle_saved();
        assert!(journal.has_saved(first) && !journal.has_saved(second));

        journal.take_batch();
        journal.handle_saved();
        assert!(journal.has_saved(second));
    }
}
