//! Decides which hashes of delivered messages are forgotten.
//!
//! Each feed has a [`Dedup`] of its own, but they all share one limit, which is
//! [`Config::dedup_capacity`]. Over that limit, the feeds that remember most give up their oldest
//! hashes, so a busy topic cannot take away the memory of a quiet one.

use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::{MessageHash, Timestamp};

use super::Feeds;
use crate::config::Config;
use crate::context::Context;
use crate::dedup::Dedup;
use crate::ids::FeedId;
use crate::position::Position;
use crate::receiving::arrival::Arrival;

/// A hash is kept this long behind a feed's position, unless the limit evicts it first. A sender
/// that is not sure of a message sends it again when it wakes, which may be the next morning.
const HASH_RETENTION: Duration = Duration::from_secs(24 * 3600);

/// Counts what the feeds remember together. Every insertion and eviction goes through it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct DedupBudget {
    /// The sum of [`Dedup::len`] over all feeds.
    hashes: usize,
    /// How many feeds remember any hash.
    feeds_with_hashes: usize,
    /// How many hashes of live messages have been added since they last caused an early comparison.
    live_hashes: usize,
    /// The feed that last had to give up a hash. The search for the next one starts there.
    last_evicted: FeedId,
}

impl DedupBudget {
    /// Adds a message to `seen`, under both its hashes if it is a re-timestamped copy. Returns true
    /// if neither the message nor another copy of it was there.
    pub(super) fn remember(
        &mut self,
        seen: &mut Dedup,
        arrival: &Arrival,
        seen_at: Timestamp,
    ) -> bool {
        let hashes_before = self.hashes;
        let hash = arrival.received.hash;
        let mut is_new = self.insert(seen, hash, arrival.first_timestamp, seen_at);
        if arrival.wire_hash != hash {
            is_new &= self.insert(seen, arrival.wire_hash, arrival.timestamp, seen_at);
        }
        if !arrival.received.recovered {
            self.live_hashes += self.hashes - hashes_before;
        }
        is_new
    }

    /// Does [`Dedup::insert`] on `seen`, and counts it.
    pub(super) fn insert(
        &mut self,
        seen: &mut Dedup,
        hash: MessageHash,
        timestamp: Timestamp,
        seen_at: Timestamp,
    ) -> bool {
        if seen.len() == 0 {
            self.feeds_with_hashes += 1;
        }
        let is_new = seen.insert(hash, timestamp, seen_at);
        if is_new {
            self.hashes += 1;
        }
        is_new
    }

    /// Does [`Dedup::evict`] on `seen`, and counts it.
    fn evict(&mut self, seen: &mut Dedup) -> Option<MessageHash> {
        let hash = seen.evict()?;
        self.hashes -= 1;
        if seen.len() == 0 {
            self.feeds_with_hashes -= 1;
        }
        Some(hash)
    }

    pub(super) fn hashes(&self) -> usize {
        self.hashes
    }

    fn is_exceeded(&self, config: &Config) -> bool {
        self.hashes > config.dedup_capacity
    }

    /// Whether the limit is exceeded, and `seen` has more than the average of the feeds.
    pub(super) fn is_exceeded_by(&self, config: &Config, seen: &Dedup) -> bool {
        self.is_exceeded(config) && seen.len() * self.feeds_with_hashes > self.hashes
    }

    /// A feed can be compared with the Stores only as far back as it remembers. So the comparison
    /// cannot wait for its usual time once live messages have filled half the memory.
    pub(super) fn must_compare_early(&self, config: &Config) -> bool {
        self.live_hashes >= config.dedup_capacity / 2
    }

    pub(super) fn handle_early_comparison(&mut self) {
        self.live_hashes = 0;
    }
}

impl Feeds {
    /// While the limit is exceeded, evicts from feeds that remember at least the average.
    pub(super) fn limit_memory(&mut self, cx: &Context) {
        while self.budget.is_exceeded(&cx.config) {
            let average = self.budget.hashes / self.budget.feeds_with_hashes;
            let start = self.budget.last_evicted;
            let mut in_turn = self.feeds.range(start..).chain(self.feeds.range(..start));
            let Some((&id, _)) = in_turn.find(|(_, feed)| feed.seen.len() >= average) else {
                return;
            };
            self.budget.last_evicted = id;
            self.evict_oldest(cx, id);
        }
    }

    /// Evicts the hashes that are more than [`HASH_RETENTION`] behind the feed's `position`.
    pub(super) fn evict_expired(&mut self, cx: &Context, id: FeedId, position: Position) {
        // Across a jump of the clock, its readings say nothing of how long ago a message came.
        if cx.now.mono < self.clock_steady_since + HASH_RETENTION {
            return;
        }
        let margin = cx.config.timestamp_margin();
        let keep_from = position.clock.min(position.anchor) - HASH_RETENTION - margin;
        while let Some(feed) = self.feeds.get_mut(&id) {
            feed.seen.correct_order(cx.now.wall + margin);
            if feed.seen.oldest_seen_at().is_none_or(|seen_at| keep_from <= seen_at) {
                return;
            }
            self.evict_oldest(cx, id);
        }
    }

    pub(super) fn evict_all(&mut self, cx: &Context, id: FeedId) {
        while self.feeds.get(&id).is_some_and(|feed| feed.seen.len() > 0) {
            self.evict_oldest(cx, id);
        }
    }

    /// Has a feed forget its oldest hash, here and in storage.
    pub(super) fn evict_oldest(&mut self, cx: &Context, id: FeedId) {
        let Some(feed) = self.feeds.get_mut(&id) else { return };
        feed.seen.correct_order(cx.now.wall + cx.config.timestamp_margin());
        let Some(hash) = self.budget.evict(&mut feed.seen) else { return };
        self.affected_tasks.extend(feed.coverage.tasks());
        self.records.delete_hash(cx, id, hash);
    }
}
