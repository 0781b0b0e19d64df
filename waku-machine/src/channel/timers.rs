//! One deadline for each of many things.

use alloc::collections::{BTreeMap, BTreeSet};

use crate::time::Instant;

#[derive(Debug)]
pub(super) struct Timers<K> {
    by_key: BTreeMap<K, Instant>,
    by_time: BTreeSet<(Instant, K)>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { by_key: BTreeMap::new(), by_time: BTreeSet::new() }
    }
}

impl<K: Clone + Ord> Timers<K> {
    pub(super) fn set(&mut self, key: K, at: Instant) {
        self.cancel(&key);
        self.by_key.insert(key.clone(), at);
        self.by_time.insert((at, key));
    }

    pub(super) fn cancel(&mut self, key: &K) {
        if let Some((key, at)) = self.by_key.remove_entry(key) {
            self.by_time.remove(&(at, key));
        }
    }

    pub(super) fn contains(&self, key: &K) -> bool {
        self.by_key.contains_key(key)
    }

    pub(super) fn len(&self) -> usize {
        self.by_key.len()
    }

    pub(super) fn next(&self) -> Option<Instant> {
        self.by_time.first().map(|(at, _)| *at)
    }

    pub(super) fn pop_due(&mut self, now: Instant) -> Option<K> {
        if self.next()? > now {
            return None;
        }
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
        assert_eq!([timers.pop_due(at(2)), timers.pop_due(at(2))], [Some('b'), None]);
        assert_eq!((timers.len(), timers.next()), (1, Some(at(3))));
    }
}
