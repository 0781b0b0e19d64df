//! Decides what storage must hear about receiving. A position moves only past what the application
//! has acknowledged, so a crash may repeat messages and never skips one.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use waku_proto::{MessageHash, Timestamp};

use super::{Feed, Feeds};
use crate::context::Context;
use crate::ids::{FeedId, SubscriptionId};
use crate::receiving::inbox::Receipt;
use crate::saved::{self, Changes, Key, SavedFeed, SavedSeen};

#[derive(Debug, Default)]
pub(super) struct Journal {
    /// To be written, or deleted if they are gone.
    feeds: BTreeSet<FeedId>,
    seen: BTreeMap<(FeedId, MessageHash), Option<SavedSeen>>,
}

impl Journal {
    pub(super) fn touch(&mut self, cx: &Context, id: FeedId) {
        if cx.has_storage {
            self.feeds.insert(id);
        }
    }

    pub(super) fn remember(&mut self, cx: &Context, feed: &Feed, receipt: Receipt) {
        for hash in receipt.hashes.into_iter().filter(|_| cx.has_storage) {
            let Some(stamp) = feed.seen.get(&hash) else { continue };
            let seen = SavedSeen { stamp: stamp.as_nanos(), age: receipt.age.as_nanos() };
            self.seen.insert((receipt.feed, hash), Some(seen));
        }
    }

    /// The feed goes into the same batch, since its floor now stands in for the hash.
    pub(super) fn forget(&mut self, cx: &Context, id: FeedId, hash: MessageHash) {
        self.touch(cx, id);
        // One that storage has not been given yet needs no deleting.
        if cx.has_storage && !matches!(self.seen.insert((id, hash), None), None | Some(None)) {
            self.seen.remove(&(id, hash));
        }
    }
}

impl Feeds {
    pub(in crate::receiving) fn restore(
        cx: &mut Context,
        saved: Vec<(FeedId, SavedFeed)>,
        seen: Vec<(FeedId, MessageHash, SavedSeen)>,
    ) -> Self {
        let mut feeds = Self { clock_steady_since: cx.now.mono, ..Self::default() };
        for (id, SavedFeed { topic, start, mut position, is_anchored, baseline, floor }) in saved {
            // The clock may have been set back since.
            position.clock = position.clock.min(cx.now.wall);
            let mut feed =
                Feed::new(cx, topic.clone(), start.min(cx.now.wall), position, is_anchored);
            feed.baseline = baseline;
            feed.seen.raise_floor(floor);
            feeds.feeds.insert(id, feed);
            feeds.dormant.insert((topic, id));
            feeds.last_feed = feeds.last_feed.max(id.0);
        }
        for (id, hash, SavedSeen { stamp, age }) in seen {
            let Some(feed) = feeds.feeds.get_mut(&id) else {
                feeds.journal.forget(cx, id, hash);
                continue;
            };
            feeds.remembered.0 += 1;
            feeds.remembered.1 += usize::from(feed.seen.len() == 0);
            feed.seen.insert(hash, Timestamp::from_nanos(stamp), Timestamp::from_nanos(age));
        }
        feeds.limit_dormant(cx);
        feeds.limit_memory(cx);
        feeds
    }

    pub(in crate::receiving) fn acknowledge(&mut self, cx: &Context, id: SubscriptionId) {
        let Some(subscription) = self.subscriptions.get_mut(&id) else { return };
        for receipt in subscription.inbox.acknowledge() {
            if let Some(feed) = self.feeds.get(&receipt.feed) {
                self.journal.remember(cx, feed, receipt);
            }
        }
        let settled = subscription.inbox.settled();
        let passed = subscription.checkpoints.extract_if(.., |_, (mark, _)| *mark <= settled);
        for (id, (_, position)) in passed.collect::<Vec<_>>() {
            self.feeds
                .entry(id)
                .and_modify(|feed| feed.saved = position.earliest(feed.coverage.position()));
            self.journal.touch(cx, id);
            self.checkpoint(cx, id);
        }
    }

    /// Moves a feed's saved position to its present one, as soon as the inbox allows.
    pub(super) fn checkpoint(&mut self, cx: &Context, id: FeedId) {
        let Some(feed) = self.feeds.get_mut(&id).filter(|_| cx.has_storage) else { return };
        let Some(subscription) = feed.subscription.and_then(|it| self.subscriptions.get_mut(&it))
        else {
            return;
        };
        let (position, mark) = (feed.coverage.position(), subscription.inbox.mark());
        // It may always move back, and forward once the application has all that came before.
        let mut safe = position;
        if subscription.inbox.settled() < mark {
            safe = position.earliest(feed.saved);
        }
        if safe == position {
            subscription.checkpoints.remove(&id);
        } else {
            subscription.checkpoints.entry(id).or_insert((mark, position));
        }
        if safe != feed.saved {
            feed.saved = safe;
            self.journal.touch(cx, id);
        }
    }

    /// A feed has its anchor and its baseline, which storage must get together.
    pub(in crate::receiving) fn handle_anchored(&mut self, cx: &Context, id: FeedId) {
        self.checkpoint(cx, id);
        self.journal.touch(cx, id);
    }

    pub(in crate::receiving) fn save(&mut self, changes: &mut Changes) {
        let Journal { feeds, seen } = core::mem::take(&mut self.journal);
        for id in feeds {
            let Some(feed) = self.feeds.get(&id) else {
                changes.delete(Key::Feed(id));
                continue;
            };
            let saved = SavedFeed {
                topic: feed.topic.clone(),
                start: feed.coverage.start(),
                position: feed.saved,
                is_anchored: feed.coverage.is_anchored(),
                baseline: feed.baseline.clone(),
                floor: feed.seen.floor(),
            };
            changes.put(Key::Feed(id), saved.encode());
        }
        for ((id, hash), seen) in seen {
            match seen {
                Some(seen) => changes.put(Key::Seen(id, hash), saved::encode(&seen)),
                None => changes.delete(Key::Seen(id, hash)),
            }
        }
    }
}
