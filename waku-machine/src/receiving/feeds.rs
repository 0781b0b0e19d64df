//! Owns all that is known about the application's subscriptions.
//!
//! A *feed* is one topic of one subscription. Each has its own memory of what was delivered and its
//! own position, so subscriptions that overlap are independent of each other.
//!
//! This file has the data, and the ways to read it. The modules below it make the changes:
//!
//! - [`subscribing`] opens and closes feeds for the application.
//! - [`delivery`] queues messages and gaps in the subscription's [`inbox`], and notes in
//!   [`overflow`] the messages that do not fit.
//! - [`apply`] carries out the changes that Filter, the mesh and recovery return.
//! - [`memory`] keeps the hashes of delivered messages within their limit.
//! - [`clock`] follows jumps of the wall clock.
//! - [`records`] decides what storage is told.

mod apply;
mod clock;
mod delivery;
mod inbox;
mod memory;
mod overflow;
mod records;
mod subscribing;
#[cfg(test)]
mod tests;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::{ContentTopic, MessageHash, PubsubTopic, Timestamp};

use self::inbox::Inbox;
use self::memory::DedupBudget;
use self::overflow::Overflow;
use self::records::{Checkpoint, Records};
use super::changes::RecoveryNeeds;
use super::coverage::{Coverage, StartingPoint};
use super::time_range::TimeRange;
use crate::baseline::Baseline;
use crate::config::Config;
use crate::context::Context;
use crate::dedup::Dedup;
use crate::ids::{FeedId, RecoveryId, SubscriptionId};
use crate::interest::Interest;
use crate::notification::Notification;
use crate::position::{Position, Topic};
use crate::time::Instant;

/// All the subscriptions, and their feeds.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Feeds {
    /// Every feed, subscribed or dormant.
    feeds: BTreeMap<FeedId, Feed>,
    subscriptions: BTreeMap<SubscriptionId, Subscription>,
    /// The subscribed feeds, by shard and content topic. None of its entries is empty.
    by_topic: BTreeMap<PubsubTopic, BTreeMap<ContentTopic, Vec<FeedId>>>,
    /// The feeds without a subscription. They are kept only with storage, so that the next
    /// subscription to the same topic can go on where they ended.
    dormant: BTreeSet<(Topic, FeedId)>,
    /// The numbers of the latest ids that were given out.
    last_feed: u64,
    last_subscription: u64,

    /// The feeds that have got a suspected gap, or have changed while they had one, since recovery
    /// was last driven.
    suspected_feeds: BTreeSet<FeedId>,
    /// The tasks whose feeds have learnt or forgotten a hash, or have reached their limit of fetches, since
    /// recovery was last driven.
    affected_tasks: BTreeSet<RecoveryId>,

    budget: DedupBudget,
    overflow: Overflow,
    records: Records,
    /// Since when the wall clock has kept pace with the monotonic one.
    clock_steady_since: Instant,
    /// How many messages have been discarded because of [`Config::drop_rate`].
    dropped_on_purpose: u64,
}

/// One topic of one subscription.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Feed {
    topic: Topic,
    /// This is `None` while the feed is dormant.
    subscription: Option<SubscriptionId>,
    coverage: Coverage,
    /// The hashes of the messages that have been delivered.
    seen: Dedup,
    /// The messages from before the feed's start, for as long as a fetch may come across them.
    baseline: Option<Baseline>,
    /// The position for storage, which follows the application's acknowledgements.
    saved_position: Position,
    /// The timestamps that have been reported as a gap most recently.
    last_gap: Option<TimeRange>,
    /// When the feed last got a new message in this run.
    last_message_at: Option<Instant>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Subscription {
    id: SubscriptionId,
    /// The settings for topics that are added. Its list of topics is empty, since `feeds` has them.
    interest: Interest,
    feeds: BTreeMap<ContentTopic, FeedId>,
    inbox: Inbox,
    /// How many of its feeds are not live.
    interrupted_feeds: usize,
    /// Whether the application was last told that it is live.
    is_live: bool,
    /// The positions that storage gets once the application has acknowledged enough.
    checkpoints: BTreeMap<FeedId, Checkpoint>,
}

/// Finding feeds. Dormant ones are left out.
impl Feeds {
    pub(super) fn get(&self, id: FeedId) -> Option<&Feed> {
        self.feeds.get(&id).filter(|feed| feed.subscription.is_some())
    }

    fn get_mut(&mut self, id: FeedId) -> Option<&mut Feed> {
        self.feeds.get_mut(&id).filter(|feed| feed.subscription.is_some())
    }

    /// The shards on which there are subscriptions.
    pub(super) fn shards(&self) -> impl Iterator<Item = &PubsubTopic> {
        self.by_topic.keys()
    }

    pub(super) fn has_shard(&self, shard: &PubsubTopic) -> bool {
        self.by_topic.contains_key(shard)
    }

    /// The first shard on which `topic` is subscribed to.
    pub(super) fn shard_with(&self, topic: &ContentTopic) -> Option<&PubsubTopic> {
        self.shards().find(|shard| !self.ids_of_topic(shard, topic).is_empty())
    }

    /// The topics that are subscribed to on `shard`.
    pub(super) fn topics(&self, shard: &PubsubTopic) -> impl Iterator<Item = Topic> {
        let topics = self.by_topic.get(shard).into_iter().flat_map(BTreeMap::keys);
        topics.map(|topic| (shard.clone(), topic.clone()))
    }

    /// How many different topics are subscribed to, over all shards.
    pub(super) fn topic_count(&self) -> usize {
        self.by_topic.values().map(BTreeMap::len).sum()
    }

    pub(super) fn ids_of_topic(&self, shard: &PubsubTopic, topic: &ContentTopic) -> &[FeedId] {
        self.by_topic.get(shard).and_then(|topics| topics.get(topic)).map_or(&[], Vec::as_slice)
    }

    pub(super) fn ids_of_shard(&self, shard: &PubsubTopic) -> impl Iterator<Item = FeedId> {
        self.by_topic.get(shard).into_iter().flat_map(BTreeMap::values).flatten().copied()
    }

    fn all_ids(&self) -> Vec<FeedId> {
        self.by_topic.values().flat_map(BTreeMap::values).flatten().copied().collect()
    }

    pub(super) fn of_subscription(&self, id: SubscriptionId) -> impl Iterator<Item = &Feed> {
        let subscription = self.subscriptions.get(&id).into_iter();
        subscription.flat_map(|it| it.feeds.values()).filter_map(|id| self.get(*id))
    }
}

/// The state of the subscriptions.
impl Feeds {
    pub(super) fn is_subscription_live(&self, id: SubscriptionId) -> bool {
        self.subscriptions.get(&id).is_some_and(|subscription| subscription.is_live)
    }

    pub(super) fn is_subscription_caught_up(&self, id: SubscriptionId) -> bool {
        self.subscriptions.contains_key(&id)
            && self.of_subscription(id).all(|feed| feed.coverage.is_caught_up())
    }

    pub(super) fn subscriptions_behind(&self) -> impl Iterator<Item = SubscriptionId> {
        let ids = self.subscriptions.keys().copied();
        ids.filter(|id| self.of_subscription(*id).any(|feed| feed.coverage.is_behind()))
    }

    /// Whether the subscription of a feed has room for recovered messages.
    pub(super) fn has_room_for_recovered(&self, config: &Config, id: FeedId) -> bool {
        let subscription = self.feeds.get(&id).and_then(|feed| feed.subscription);
        subscription.is_some_and(|id| self.subscription_has_room_for_recovered(config, id))
    }

    pub(super) fn subscription_has_room_for_recovered(
        &self,
        config: &Config,
        id: SubscriptionId,
    ) -> bool {
        self.subscriptions.get(&id).is_some_and(|it| it.inbox.has_room_for_recovered(config))
    }

    /// Whether messages that found the feed's subscription full have yet to come from a Store.
    pub(super) fn has_overflow(&self, id: FeedId) -> bool {
        self.overflow.has_any(id)
    }

    /// Whether a push of this message is certain to be the first. While a gap is suspected or the
    /// subscription is full, an earlier push may have come and left no hash behind.
    pub(super) fn is_first_push(&self, config: &Config, id: FeedId, hash: &MessageHash) -> bool {
        let Some(feed) = self.feeds.get(&id) else { return false };
        if feed.seen.get(hash).is_some() || feed.coverage.has_suspected_gap() {
            return false;
        }
        let subscription = feed.subscription.and_then(|id| self.subscriptions.get(&id));
        subscription.is_some_and(|it| it.inbox.has_room_for_live(config))
    }

    /// How many messages wait for the application.
    pub(super) fn queued_messages(&self) -> usize {
        self.subscriptions.values().map(|it| it.inbox.message_count()).sum()
    }

    pub(super) fn remembered_hashes(&self) -> usize {
        self.budget.hashes()
    }
}

/// What recovery must be told.
impl Feeds {
    /// Whether [`Self::take_recovery_needs`] or [`Self::take_affected_tasks`] has anything to say.
    pub(super) fn needs_recovery(&self, config: &Config) -> bool {
        !self.suspected_feeds.is_empty()
            || !self.affected_tasks.is_empty()
            || self.budget.must_compare_early(config)
    }

    pub(super) fn take_recovery_needs(&mut self, config: &Config) -> RecoveryNeeds {
        let must_compare_early = self.budget.must_compare_early(config);
        if must_compare_early {
            self.budget.handle_early_comparison();
        }
        let suspected_feeds = core::mem::take(&mut self.suspected_feeds);
        RecoveryNeeds { suspected_feeds, must_compare_early }
    }

    /// The tasks whose feeds have changed since the last call, in a way that changes what they have to do.
    pub(super) fn take_affected_tasks(&mut self) -> BTreeSet<RecoveryId> {
        core::mem::take(&mut self.affected_tasks)
    }
}

impl Feed {
    /// A dormant feed that remembers no message.
    fn new(cx: &mut Context, topic: Topic, starting_point: StartingPoint) -> Self {
        Self {
            topic,
            subscription: None,
            coverage: Coverage::new(cx.now, starting_point, Duration::ZERO),
            seen: Dedup::new(cx.rng.u64(..)),
            baseline: None,
            saved_position: starting_point.position,
            last_gap: None,
            last_message_at: None,
        }
    }

    pub(super) fn shard(&self) -> &PubsubTopic {
        let (shard, _) = &self.topic;
        shard
    }

    pub(super) fn content_topic(&self) -> &ContentTopic {
        let (_, content_topic) = &self.topic;
        content_topic
    }

    pub(super) fn coverage(&self) -> &Coverage {
        &self.coverage
    }

    pub(super) fn last_message_at(&self) -> Option<Instant> {
        self.last_message_at
    }

    pub(super) fn baseline(&self) -> Option<&Baseline> {
        self.baseline.as_ref()
    }

    /// The timestamp of a message, if the feed remembers having delivered it.
    pub(super) fn seen_timestamp(&self, hash: &MessageHash) -> Option<Timestamp> {
        self.seen.get(hash)
    }

    /// A message with this timestamp or an earlier one may have been delivered and then forgotten.
    /// So none is taken from a Store.
    pub(super) fn dedup_floor(&self) -> Timestamp {
        self.seen.floor()
    }
}

impl Subscription {
    /// Tells the application if the subscription has become live, or has stopped being so.
    fn announce_liveness(&mut self, cx: &mut Context) {
        let is_live = self.interrupted_feeds == 0;
        if is_live == self.is_live {
            return;
        }
        self.is_live = is_live;
        if is_live {
            cx.notify(Notification::Live(self.id));
        } else {
            cx.notify(Notification::Interrupted(self.id));
        }
    }
}
