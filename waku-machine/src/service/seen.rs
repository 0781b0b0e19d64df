//! Which messages Filter has pushed lately.

use alloc::collections::{BTreeMap, BTreeSet};
use core::time::Duration;

use waku_proto::MessageHash;

use crate::time::Instant;

/// nwaku's, counted from the latest repeat.
const LIFETIME: Duration = Duration::from_secs(120);
/// Past this, a repeat may be pushed again, which clients must bear anyway.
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
