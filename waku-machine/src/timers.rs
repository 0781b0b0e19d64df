//! A table with one deadline for each of many things.

use alloc::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::time::Instant;

/// Finds a deadline by its key, and the keys in the order of their deadlines. Keys with equal
/// deadlines come in their own order.
#[derive(Debug, Serialize, Deserialize)]
#[serde(bound(deserialize = "K: Deserialize<'de> + Ord"))]
pub(crate) struct Timers<K> {
    by_key: BTreeMap<K, Instant>,
    by_time: BTreeSet<(Instant, K)>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { by_key: BTreeMap::new(), by_time: BTreeSet::new() }
    }
}

impl<K: Clone + Ord> Timers<K> {
    /// Gives `key` this deadline, in place of any that it had.
    pub(crate) fn set(&mut self, key: K, at: Instant) {
        if let Some(earlier) = self.by_key.insert(key.clone(), at) {
            self.by_time.remove(&(earlier, key.clone()));
        }
        self.by_time.insert((at, key));
    }

    pub(crate) fn cancel(&mut self, key: &K) {
        if let Some((key, at)) = self.by_key.remove_entry(key) {
            self.by_time.remove(&(at, key));
        }
    }

    pub(crate) fn contains(&self, key: &K) -> bool {
        self.by_key.contains_key(key)
    }

    pub(crate) fn len(&self) -> usize {
        self.by_key.len()
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &K> {
        self.by_key.keys()
    }

    /// The earliest deadline.
    pub(crate) fn next(&self) -> Option<Instant> {
        self.by_time.first().map(|(at, _)| *at)
    }

    /// The keys whose deadlines are at or before `now`, each with its deadline, earliest first.
    pub(crate) fn due(&self, now: Instant) -> impl Iterator<Item = (Instant, K)> {
        self.by_time.iter().take_while(move |(at, _)| *at <= now).cloned()
    }

    /// The key with the earliest deadline, if that has come. It stays in the table.
    pub(crate) fn first_due(&self, now: Instant) -> Option<K> {
        self.due(now).next().map(|(_, key)| key)
    }

    /// Removes the key with the earliest deadline, if that has come.
    pub(crate) fn pop_due(&mut self, now: Instant) -> Option<K> {
        if self.next()? > now {
            return None;
        }
        self.pop_first()
    }

    /// Removes the key with the earliest deadline, whether that has come or not.
    pub(crate) fn pop_first(&mut self) -> Option<K> {
        let (_, key) = self.by_time.pop_first()?;
        self.by_key.remove(&key);
        Some(key)
    }
}

#[cfg(test)]
mod tests {
    use core::time::Duration;

    use super::*;

    #[test]
    fn key_has_only_its_latest_deadline() {
        let at = |seconds| Instant::ZERO + Duration::from_secs(seconds);
        let mut timers = Timers::default();
        for (key, time) in [('a', 1), ('b', 2), ('c', 2), ('a', 3)] {
            timers.set(key, at(time));
        }
        timers.cancel(&'c');
        assert!(timers.due(at(3)).eq([(at(2), 'b'), (at(3), 'a')]));
        assert_eq!([timers.pop_due(at(2)), timers.pop_due(at(2))], [Some('b'), None]);
        assert_eq!((timers.len(), timers.next()), (1, Some(at(3))));
    }
}
