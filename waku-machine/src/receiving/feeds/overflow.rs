//! Keeps a note of each live message that found its subscription full, until a Store has brought
//! it.
//!
//! Recovery fetches such messages once there is room again. But it may be that no Store has kept
//! one of them, and then the note is the only way to know that a gap must be reported.

use alloc::collections::BTreeMap;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::Timestamp;

use crate::config::Config;
use crate::ids::FeedId;
use crate::receiving::arrival::Arrival;
use crate::receiving::time_range::TimeRange;

/// There is room for this many times as many notes as [`Config::dedup_capacity`] allows hashes. A
/// note is smaller than a hash, and is kept only while an application does not read.
const CAPACITY_FACTOR: usize = 10;

/// Names a message of one feed. All the copies of a re-timestamped message have the same key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Key {
    feed: FeedId,
    first_timestamp: Timestamp,
    /// The start of its hash, which is enough to tell it from others with the same timestamp.
    fingerprint: [u8; 8],
}

impl Key {
    pub(super) fn new(feed: FeedId, arrival: &Arrival) -> Self {
        let fingerprint = core::array::from_fn(|index| arrival.received.hash.as_bytes()[index]);
        Self { feed, first_timestamp: arrival.first_timestamp, fingerprint }
    }
}

/// The note of one message.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Overflowed {
    /// Its timestamp on the wire.
    pub(super) timestamp: Timestamp,
    /// The time by our clock at which the Stores have it, if they ever will. So it is lost if the
    /// feed's position passes this time without it.
    pub(super) stored_by: Timestamp,
}

/// The notes of all feeds.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Overflow {
    messages: BTreeMap<Key, Overflowed>,
}

impl Overflow {
    /// Notes a message, unless it is noted already. Returns false if there is no room for that.
    pub(super) fn insert(&mut self, config: &Config, key: Key, message: Overflowed) -> bool {
        let capacity = config.dedup_capacity.saturating_mul(CAPACITY_FACTOR);
        if self.messages.len() >= capacity {
            return self.messages.contains_key(&key);
        }
        self.messages.entry(key).or_insert(message);
        true
    }

    /// The message has been delivered after all.
    pub(super) fn remove(&mut self, key: &Key) {
        self.messages.remove(key);
    }

    pub(super) fn remove_feed(&mut self, feed: FeedId) {
        while let Some((key, _)) = self.first(feed) {
            self.messages.remove(&key);
        }
    }

    /// The time that we go by has moved back by `jump`, and the feeds' positions with it.
    pub(super) fn handle_set_back(&mut self, jump: Duration) {
        for message in self.messages.values_mut() {
            message.stored_by = message.stored_by - jump;
        }
    }

    pub(super) fn has_any(&self, feed: FeedId) -> bool {
        self.first(feed).is_some()
    }

    /// Gives up the messages that `feed` has passed at `position`, and returns the range of their
    /// timestamps.
    pub(super) fn take_lost(&mut self, feed: FeedId, position: Timestamp) -> Option<TimeRange> {
        let mut lost: Option<TimeRange> = None;
        while let Some((key, message)) = self.first(feed)
            && message.stored_by <= position
        {
            self.messages.remove(&key);
            let range = TimeRange::at(message.timestamp);
            lost = Some(lost.map_or(range, |earlier| earlier.join(range)));
        }
        lost
    }

    /// The oldest message of `feed`.
    fn first(&self, feed: FeedId) -> Option<(Key, Overflowed)> {
        let earliest = Key { feed, first_timestamp: Timestamp::MIN, fingerprint: [0; 8] };
        let (key, message) = self.messages.range(earliest..).next()?;
        (key.feed == feed).then_some((*key, *message))
    }
}
