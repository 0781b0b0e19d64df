//! Which messages Filter has pushed lately.

use core::time::Duration;

use waku_proto::MessageHash;

use crate::time::Instant;
use crate::timers::Timers;

/// How long a hash is remembered after its latest repeat. It is the same as in nwaku.
const LIFETIME: Duration = Duration::from_secs(120);
/// The most hashes that are remembered. Beyond it a duplicate may be pushed, which clients must
/// tolerate anyway.
const CAPACITY: usize = 50_000;

#[derive(Debug, Default)]
pub(super) struct Seen {
    /// When each hash is forgotten.
    expiries: Timers<MessageHash>,
}

impl Seen {
    /// Remembers `hash`, and says whether it is new.
    pub(super) fn insert(&mut self, now: Instant, hash: MessageHash) -> bool {
        while self.expiries.pop_due(now).is_some() {}
        if self.expiries.len() >= CAPACITY {
            self.expiries.pop_first();
        }
        let is_new = !self.expiries.contains(&hash);
        self.expiries.set(hash, now + LIFETIME);
        is_new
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
        assert_eq!(seen.expiries.len(), CAPACITY);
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
