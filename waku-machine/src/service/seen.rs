//! Which messages Filter has pushed lately.

use alloc::collections::{BTreeMap, BTreeSet};
use core::time::Duration;

use waku_proto::MessageHash;

use crate::time::Instant;

/// How long a hash is remembered after its latest repeat. It is the same as in nwaku.
const LIFETIME: Duration = Duration::from_secs(120);
/// The most hashes that are remembered. Beyond it a duplicate may be pushed, which clients must
/// tolerate anyway.
const CAPACITY: usize = 50_000;

#[derive(Debug, Default)]
pub(super) struct Seen {
    by_hash: BTreeMap<MessageHash, Instant>,
    by_time: BTreeSet<(Instant, MessageHash)>,
}

impl Seen {
    /// Remembers `hash`, and says whether it is new.
    pub(super) fn insert(&mut self, now: Instant, hash: MessageHash) -> bool {
        while let Some(&(at, oldest)) = self.by_time.first()
            && (now.since(at) >= LIFETIME || self.by_time.len() >= CAPACITY)
        {
            self.by_time.pop_first();
            self.by_hash.remove(&oldest);
        }
        let earlier = self.by_hash.insert(hash, now);
        if let Some(at) = earlier {
            self.by_time.remove(&(at, hash));
        }
        self.by_time.insert((now, hash));
        earlier.is_none()
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::properties::{at, hash, seeded};

    #[test]
    fn table_stops_at_its_capacity() {
        let mut seen = Seen::default();
        assert!((0..CAPACITY as u32 + 10).all(|n| seen.insert(at(0), hash(n))));
        assert_eq!((seen.by_hash.len(), seen.by_time.len()), (CAPACITY, CAPACITY));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn hash_is_new_two_minutes_after_its_last_repeat(steps in vec((0..60u64, 0..4u32), 0..60)) {
            let mut seen = Seen::default();
            let mut now = 0;
            let mut last = [None; 4];
            for (wait, n) in steps {
                now += wait;
                let is_new = last[n as usize].is_none_or(|then| now - then >= 120);
                last[n as usize] = Some(now);
                prop_assert_eq!(seen.insert(at(now), hash(n)), is_new);
            }
        }
    }
}
