//! The application's side of receiving. A feed is one topic of one subscription; each has its own
//! memory of what was delivered, so overlapping subscriptions are independent.

mod delivery;
mod dropped;
mod journal;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::{ContentTopic, PubsubTopic, Timestamp};

pub(super) use self::delivery::Arrival;
use self::dropped::Dropped;
use self::journal::Journal;
use super::coverage::Coverage;
use super::inbox::Inbox;
use crate::baseline::Baseline;
use crate::context::Context;
use crate::dedup::Dedup;
use crate::ids::{FeedId, RecoveryId, SubscriptionId};
use crate::interest::{Interest, MAX_TOPICS, SubscribeError};
use crate::notification::Notification;
use crate::position::{Position, Topic};
use crate::time::Instant;

/// A longer window would cost a Store request for each of its days.
const MAX_RECOVERY: Duration = Duration::from_secs(366 * 24 * 3600);

#[derive(Debug)]
pub(super) struct Feed {
    pub(super) topic: Topic,
    /// `None` for one that only storage remembers, until the application subscribes again.
    pub(super) subscription: Option<SubscriptionId>,
    pub(super) coverage: Coverage,
    pub(super) seen: Dedup,
    pub(super) baseline: Option<Baseline>,
    /// Some Filter peer holds the topic, or its shard has a mesh.
    pub(super) is_live: bool,
    /// The position for storage, which follows the application's acknowledgements.
    saved: Position,
    /// The stamps that have been reported as a gap most recently.
    reported: Option<(Timestamp, Timestamp)>,
}

#[derive(Debug)]
struct Subscription {
    /// Its topics are in `feeds`.
    interest: Interest,
    feeds: BTreeMap<ContentTopic, FeedId>,
    inbox: Inbox,
    feeds_not_live: usize,
    /// What the application was last told.
    is_live: bool,
    /// Positions that hold once the inbox has settled up to a mark.
    checkpoints: BTreeMap<FeedId, (u64, Position)>,
}

#[derive(Debug, Default)]
pub(super) struct Feeds {
    feeds: BTreeMap<FeedId, Feed>,
    wanted: BTreeMap<PubsubTopic, BTreeMap<ContentTopic, Vec<FeedId>>>,
    dormant: BTreeSet<(Topic, FeedId)>,
    subscriptions: BTreeMap<SubscriptionId, Subscription>,
    /// Feeds that have fallen into doubt, or have changed while in it, since recovery last looked.
    pub(super) doubted: BTreeSet<FeedId>,
    /// Tasks whose feeds have learnt or forgotten a hash since recovery last looked.
    pub(super) affected_tasks: BTreeSet<RecoveryId>,
    /// Hashes in all feeds, and how many feeds have any.
    remembered: (usize, usize),
    /// How many live messages have been delivered since that last called for a comparison.
    uncompared: usize,
    /// The feed that gave up a hash last.
    victim: FeedId,
    /// Since when the wall clock has kept pace with the monotonic one.
    pub(super) clock_steady_since: Instant,
    dropped: Dropped,
    /// How many messages `drop_rate` has discarded.
    dropped_on_purpose: u64,
    last_feed: u64,
    last_subscription: u64,
    journal: Journal,
}

impl Feeds {
    pub(super) fn subscribe(
        &mut self,
        cx: &mut Context,
        mut interest: Interest,
    ) -> Result<SubscriptionId, SubscribeError> {
        if self.subscriptions.len() == MAX_TOPICS {
            return Err(SubscribeError::TooMany(MAX_TOPICS + 1));
        }
        if interest.is_whole && !cx.config.relay {
            return Err(SubscribeError::NeedsRelay);
        }
        interest.pubsub_topic.iter().try_for_each(|it| cx.config.network.check_cluster(it))?;
        let topics = core::mem::take(&mut interest.topics);
        let id = SubscriptionId(self.last_subscription + 1);
        let subscription = Subscription {
            interest,
            feeds: BTreeMap::new(),
            inbox: Inbox::default(),
            feeds_not_live: 0,
            is_live: false,
            checkpoints: BTreeMap::new(),
        };
        self.subscriptions.insert(id, subscription);
        self.add_topics(cx, id, topics).inspect_err(|_| drop(self.subscriptions.remove(&id)))?;
        self.last_subscription = id.0;
        // `since` is for the first topics. Those that are added later start when they are added.
        self.subscriptions.entry(id).and_modify(|it| it.interest.since = None);
        Ok(id)
    }

    pub(super) fn add_topics(
        &mut self,
        cx: &mut Context,
        id: SubscriptionId,
        topics: Vec<ContentTopic>,
    ) -> Result<(), SubscribeError> {
        let subscription = self.subscriptions.get(&id).ok_or(SubscribeError::Closed)?;
        if subscription.interest.is_whole && !subscription.feeds.is_empty() {
            return Ok(());
        }
        let Interest { pubsub_topic, recovery, since, .. } = subscription.interest.clone();
        let route = |topic| Ok((cx.config.network.resolve(pubsub_topic.as_ref(), &topic)?, topic));
        let new = topics.into_iter().filter(|topic| !subscription.feeds.contains_key(topic));
        let new = new.map(route).collect::<Result<BTreeSet<Topic>, SubscribeError>>()?;
        let total = self.feeds.len() - self.dormant.len() + new.len();
        if total > MAX_TOPICS {
            return Err(SubscribeError::TooMany(total));
        }
        for topic in new {
            self.open(cx, id, topic, since.unwrap_or(cx.now.wall), recovery.min(MAX_RECOVERY));
        }
        self.announce(cx, id);
        Ok(())
    }

    fn open(
        &mut self,
        cx: &mut Context,
        subscription: SubscriptionId,
        topic: Topic,
        start: Timestamp,
        window: Duration,
    ) {
        let range = (topic.clone(), FeedId(0))..=(topic.clone(), FeedId(u64::MAX));
        let resumed = self.dormant.extract_if(range, |_| true).next().map(|(_, id)| id);
        let id = resumed.unwrap_or_else(|| {
            self.last_feed += 1;
            FeedId(self.last_feed)
        });
        let twins =
            self.wanted.entry(topic.0.clone()).or_default().entry(topic.1.clone()).or_default();
        let is_live =
            twins.first().and_then(|twin| self.feeds.get(twin)).is_some_and(|it| it.is_live);
        twins.push(id);
        self.subscriptions.entry(subscription).and_modify(|it| {
            it.feeds.insert(topic.1.clone(), id);
            it.feeds_not_live += usize::from(!is_live);
        });

        let feed = self
            .feeds
            .entry(id)
            .or_insert_with(|| Feed::new(cx, topic, start, Position::at(start), false));
        let (start, is_anchored) = (feed.coverage.start(), feed.coverage.is_anchored());
        feed.coverage = Coverage::new(cx.now, start, feed.saved, is_anchored, window);
        (feed.subscription, feed.is_live, feed.reported) = (Some(subscription), is_live, None);
        if feed.coverage.is_in_doubt() {
            cx.stats.gaps_opened += 1;
            self.doubted.insert(id);
        }
        self.journal.touch(cx, id);
    }

    pub(super) fn remove_topics(
        &mut self,
        cx: &mut Context,
        id: SubscriptionId,
        topics: &[ContentTopic],
    ) {
        for topic in topics {
            let Some(subscription) = self.subscriptions.get_mut(&id) else { return };
            let Some(feed) = subscription.feeds.remove(topic) else { continue };
            subscription.feeds_not_live -=
                usize::from(self.feeds.get(&feed).is_some_and(|it| !it.is_live));
            subscription.checkpoints.remove(&feed);
            subscription.inbox.forget(feed);
            self.unwant(feed);
            self.destroy(cx, feed);
        }
        self.announce(cx, id);
    }

    /// With storage the feeds stay, as far as the application has acknowledged them.
    pub(super) fn unsubscribe(&mut self, cx: &mut Context, id: SubscriptionId) {
        let Some(subscription) = self.subscriptions.remove(&id) else { return };
        cx.notifications.withdraw(&Notification::Readable(id));
        for receipt in subscription.inbox.into_receipts() {
            let Some(feed) = self.feeds.get_mut(&receipt.feed) else { continue };
            receipt.hashes.iter().for_each(|hash| _ = feed.seen.remove(hash));
        }
        for id in subscription.feeds.into_values() {
            self.unwant(id);
            match self.feeds.get_mut(&id) {
                Some(feed) if cx.has_storage => {
                    feed.subscription = None;
                    self.dormant.insert((feed.topic.clone(), id));
                }
                _ => self.destroy(cx, id),
            }
        }
        self.limit_dormant(cx);
    }

    fn limit_dormant(&mut self, cx: &mut Context) {
        let excess = self.dormant.len().saturating_sub(MAX_TOPICS);
        let dormant = self.feeds.iter().filter(|(_, feed)| feed.subscription.is_none());
        for oldest in
            dormant.take(excess).map(|(id, it)| (it.topic.clone(), *id)).collect::<Vec<_>>()
        {
            self.dormant.remove(&oldest);
            self.destroy(cx, oldest.1);
        }
    }

    fn unwant(&mut self, id: FeedId) {
        self.doubted.remove(&id);
        self.dropped.take_lost(id, Timestamp::MAX);
        let Some((shard, topic)) = self.feeds.get(&id).map(|feed| &feed.topic) else { return };
        let Some(topics) = self.wanted.get_mut(shard) else { return };
        let Some(feeds) = topics.get_mut(topic) else { return };
        feeds.retain(|feed| *feed != id);
        if feeds.is_empty() {
            topics.remove(topic);
        }
        if topics.is_empty() {
            self.wanted.remove(shard);
        }
    }

    fn destroy(&mut self, cx: &Context, id: FeedId) {
        while self.evict(cx, id) {}
        self.feeds.remove(&id);
        self.journal.touch(cx, id);
    }

    /// Records whether messages of `topic` reach us live.
    pub(super) fn set_live(&mut self, cx: &mut Context, topic: &Topic, is_live: bool) {
        for id in self.of_topic(topic).to_vec() {
            let Some(feed) = self.feeds.get_mut(&id).filter(|it| it.is_live != is_live) else {
                continue;
            };
            feed.is_live = is_live;
            self.doubted.extend(feed.coverage.is_in_doubt().then_some(id));
            let Some(id) = feed.subscription else { continue };
            self.subscriptions.entry(id).and_modify(|it| match is_live {
                true => it.feeds_not_live -= 1,
                false => it.feeds_not_live += 1,
            });
            self.announce(cx, id);
        }
    }

    fn announce(&mut self, cx: &mut Context, id: SubscriptionId) {
        let Some(subscription) = self.subscriptions.get_mut(&id) else { return };
        let is_live = subscription.feeds_not_live == 0;
        if core::mem::replace(&mut subscription.is_live, is_live) != is_live {
            cx.notify(if is_live { Notification::Live(id) } else { Notification::Interrupted(id) });
        }
    }

    /// Messages that arrived at the nodes after `since` may have been missed.
    pub(super) fn doubt(&mut self, cx: &mut Context, id: FeedId, since: Timestamp) {
        let Some(feed) = self.feeds.get_mut(&id) else { return };
        cx.stats.gaps_opened += u64::from(feed.coverage.doubt(since));
        self.doubted.insert(id);
    }

    pub(super) fn doubt_topic(&mut self, cx: &mut Context, topic: &Topic, since: Timestamp) {
        for id in self.of_topic(topic).to_vec() {
            self.doubt(cx, id, since);
        }
    }

    /// A feed that belongs to a subscription.
    pub(super) fn get(&self, id: FeedId) -> Option<&Feed> {
        self.feeds.get(&id).filter(|feed| feed.subscription.is_some())
    }

    pub(super) fn get_mut(&mut self, id: FeedId) -> Option<&mut Feed> {
        self.feeds.get_mut(&id).filter(|feed| feed.subscription.is_some())
    }

    pub(super) fn shards(&self) -> impl Iterator<Item = &PubsubTopic> + Clone {
        self.wanted.keys()
    }

    pub(super) fn topics(
        &self,
        shard: &PubsubTopic,
    ) -> impl Iterator<Item = &ContentTopic> + use<'_> {
        self.wanted.get(shard).into_iter().flat_map(BTreeMap::keys)
    }

    pub(super) fn topic_count(&self, shard: &PubsubTopic) -> usize {
        self.wanted.get(shard).map_or(0, BTreeMap::len)
    }

    /// How many topics the Filter peers should hold, over all shards.
    pub(super) fn total_topics(&self) -> usize {
        self.wanted.values().map(BTreeMap::len).sum()
    }

    /// Every feed that belongs to a subscription.
    pub(super) fn subscribed(&self) -> Vec<FeedId> {
        self.wanted.values().flat_map(BTreeMap::values).flatten().copied().collect()
    }

    pub(super) fn of_shard(&self, shard: &PubsubTopic) -> Vec<FeedId> {
        self.wanted.get(shard).into_iter().flat_map(BTreeMap::values).flatten().copied().collect()
    }

    pub(super) fn of_topic(&self, (shard, topic): &Topic) -> &[FeedId] {
        self.of(shard, topic)
    }

    pub(super) fn of(&self, shard: &PubsubTopic, topic: &ContentTopic) -> &[FeedId] {
        self.wanted.get(shard).and_then(|topics| topics.get(topic)).map_or(&[], Vec::as_slice)
    }

    pub(super) fn of_subscription(&self, id: SubscriptionId) -> Vec<FeedId> {
        self.subscriptions.get(&id).into_iter().flat_map(|it| it.feeds.values()).copied().collect()
    }

    pub(super) fn is_live(&self, id: SubscriptionId) -> bool {
        self.subscriptions.get(&id).is_some_and(|subscription| subscription.is_live)
    }

    /// How many messages wait for the application, and how many hashes are remembered.
    pub(super) fn size(&self) -> (usize, usize) {
        (self.subscriptions.values().map(|it| it.inbox.messages()).sum(), self.remembered.0)
    }
}

impl Feed {
    fn new(
        cx: &mut Context,
        topic: Topic,
        start: Timestamp,
        position: Position,
        is_anchored: bool,
    ) -> Self {
        Self {
            topic,
            subscription: None,
            coverage: Coverage::new(cx.now, start, position, is_anchored, Duration::ZERO),
            seen: Dedup::new(cx.rng.u64(..)),
            baseline: None,
            is_live: false,
            saved: position,
            reported: None,
        }
    }
}
