//! Decides what storage is told about the feeds, and reads that back at the start.
//!
//! Storage has a record for each feed, and one for each hash that a feed remembers. A hash is saved
//! only once the application has acknowledged its message, and a saved position moves only past
//! what the application has acknowledged. So a crash may repeat messages, and never skips one.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use waku_proto::{MessageHash, Timestamp};

use super::inbox::Receipt;
use super::{Feed, Feeds};
use crate::baseline::Baseline;
use crate::context::Context;
use crate::dedup::Dedup;
use crate::ids::{FeedId, SubscriptionId};
use crate::journal::Journal;
use crate::position::Position;
use crate::receiving::coverage::StartingPoint;
use crate::saved::{self, Changes, Key, SavedFeed, SavedSeen};

/// The records that have changed since storage was last given a batch. Without storage it stays
/// empty.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Records {
    /// The feeds whose records are to be written, or deleted if the feed is gone by then.
    feeds: Journal<FeedId, ()>,
    /// The hashes whose records are to be written or deleted.
    seen: Journal<(FeedId, MessageHash), SavedSeen>,
}

/// A position that a feed has reached, but that must not be saved yet.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    position: Position,
    /// The application must first acknowledge every item of the inbox with a lower number than
    /// this.
    next_item: u64,
}

impl Records {
    pub(super) fn mark_feed_changed(&mut self, cx: &Context, id: FeedId) {
        if cx.has_storage {
            self.feeds.put(id, ());
        }
    }

    /// Has the hashes of a message saved, if its feed still has them in `seen`.
    pub(super) fn save_hashes(&mut self, cx: &Context, seen: &Dedup, receipt: Receipt) {
        if !cx.has_storage {
            return;
        }
        for hash in receipt.hashes() {
            let Some(timestamp) = seen.get(&hash) else { continue };
            let record = SavedSeen { stamp: timestamp.as_nanos(), age: receipt.seen_at.as_nanos() };
            self.seen.put((receipt.feed, hash), record);
        }
    }

    /// Has the record of a hash deleted. The feed's own record goes into the same batch, since its
    /// dedup floor now stands in for the hash.
    pub(super) fn delete_hash(&mut self, cx: &Context, id: FeedId, hash: MessageHash) {
        if !cx.has_storage {
            return;
        }
        self.feeds.put(id, ());
        // A record that storage has not been given yet needs no deleting.
        if self.seen.will_put(&(id, hash)) {
            self.seen.discard(&(id, hash));
        } else {
            self.seen.delete((id, hash));
        }
    }
}

/// Reading from storage.
impl Feeds {
    /// Takes up the saved feeds. Each is dormant until the application subscribes to its topic.
    pub(in crate::receiving) fn restore(
        cx: &mut Context,
        saved_feeds: Vec<(FeedId, SavedFeed)>,
        saved_hashes: Vec<(FeedId, MessageHash, SavedSeen)>,
    ) -> Self {
        let mut feeds = Self { clock_steady_since: cx.now.mono, ..Self::default() };
        for (id, saved) in saved_feeds {
            feeds.restore_feed(cx, id, saved);
        }
        for (id, hash, saved) in saved_hashes {
            feeds.restore_hash(cx, id, hash, saved);
        }
        feeds.limit_dormant(cx);
        feeds.limit_memory(cx);
        feeds
    }

    fn restore_feed(&mut self, cx: &mut Context, id: FeedId, saved: SavedFeed) {
        // The clock may have been set back since the feed was saved.
        let now = cx.now.wall;
        let starting_point = StartingPoint {
            start: saved.start.min(now),
            position: Position { clock: saved.position.clock.min(now), ..saved.position },
            is_anchored: saved.is_anchored,
        };
        let mut feed = Feed::new(cx, saved.topic.clone(), starting_point);
        feed.baseline = saved.baseline;
        feed.seen.raise_floor(saved.floor);
        self.feeds.insert(id, feed);
        self.dormant.insert((saved.topic, id));
        self.last_feed = self.last_feed.max(id.0);
    }

    fn restore_hash(&mut self, cx: &Context, id: FeedId, hash: MessageHash, saved: SavedSeen) {
        let Some(feed) = self.feeds.get_mut(&id) else {
            self.records.delete_hash(cx, id, hash);
            return;
        };
        let timestamp = Timestamp::from_nanos(saved.stamp);
        let seen_at = Timestamp::from_nanos(saved.age);
        self.budget.insert(&mut feed.seen, hash, timestamp, seen_at);
    }
}

/// Writing to storage.
impl Feeds {
    /// The application has dealt with every item that it has taken from this subscription.
    pub(in crate::receiving) fn acknowledge(&mut self, cx: &Context, id: SubscriptionId) {
        let Some(subscription) = self.subscriptions.get_mut(&id) else { return };
        for receipt in subscription.inbox.acknowledge() {
            if let Some(feed) = self.feeds.get(&receipt.feed) {
                self.records.save_hashes(cx, &feed.seen, receipt);
            }
        }

        let first_unacknowledged = subscription.inbox.first_unacknowledged();
        let passed: Vec<_> = subscription
            .checkpoints
            .extract_if(.., |_, checkpoint| checkpoint.next_item <= first_unacknowledged)
            .collect();
        for (id, checkpoint) in passed {
            if let Some(feed) = self.feeds.get_mut(&id) {
                feed.saved_position = checkpoint.position.earliest(feed.coverage.position());
            }
            self.records.mark_feed_changed(cx, id);
            // The feed may have moved on while that checkpoint waited.
            self.update_saved_position(cx, id);
        }
    }

    /// Moves a feed's saved position to its present one. It may always move back. It moves forward
    /// only once the application has acknowledged all that is queued now, which a checkpoint waits
    /// for.
    pub(super) fn update_saved_position(&mut self, cx: &Context, id: FeedId) {
        if !cx.has_storage {
            return;
        }
        let Some(feed) = self.feeds.get_mut(&id) else { return };
        let Some(subscription) = feed.subscription.and_then(|id| self.subscriptions.get_mut(&id))
        else {
            return;
        };

        let position = feed.coverage.position();
        let next_item = subscription.inbox.next_number();
        let is_all_acknowledged = subscription.inbox.first_unacknowledged() == next_item;
        let safe =
            if is_all_acknowledged { position } else { position.earliest(feed.saved_position) };
        if safe == position {
            subscription.checkpoints.remove(&id);
        } else {
            // An earlier checkpoint stays, or steady traffic would put it off for ever.
            subscription.checkpoints.entry(id).or_insert(Checkpoint { position, next_item });
        }
        if safe != feed.saved_position {
            feed.saved_position = safe;
            self.records.mark_feed_changed(cx, id);
        }
    }

    /// Adds all that has changed to a batch for storage.
    pub(in crate::receiving) fn save(&mut self, changes: &mut Changes) {
        for id in self.records.feeds.take_batch().into_keys() {
            match self.feeds.get(&id) {
                Some(feed) => changes.put(Key::Feed(id), feed.to_saved().encode()),
                None => changes.delete(Key::Feed(id)),
            }
        }
        for ((id, hash), record) in self.records.seen.take_batch() {
            match record {
                Some(record) => changes.put(Key::Seen(id, hash), saved::encode(&record)),
                None => changes.delete(Key::Seen(id, hash)),
            }
        }
    }
}

impl Feed {
    /// The baseline for a feed that goes on from its saved position.
    ///
    /// After a gap that was too old to fetch, the baseline leaves out the messages of that gap. If the
    /// application has not acknowledged the gap, that must not hold for the next subscription. Our clock
    /// may have been set right by then, and the gap would not be reported again.
    pub(super) fn baseline_at_saved_position(&self) -> Option<Baseline> {
        let mut baseline = self.baseline.clone()?;
        if self.saved_position.clock < baseline.before {
            baseline.before = baseline.before.min(self.coverage.start());
        }
        Some(baseline)
    }

    fn to_saved(&self) -> SavedFeed {
        SavedFeed {
            topic: self.topic.clone(),
            start: self.coverage.start(),
            position: self.saved_position,
            is_anchored: self.coverage.is_anchored(),
            baseline: self.baseline_at_saved_position(),
            floor: self.seen.floor(),
        }
    }
}
