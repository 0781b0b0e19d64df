//! Opens and closes feeds as the application subscribes and unsubscribes.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::{ContentTopic, Timestamp};

use super::inbox::Inbox;
use super::{Feed, Feeds, Subscription};
use crate::context::Context;
use crate::ids::{FeedId, SubscriptionId};
use crate::interest::{Interest, MAX_TOPICS, SubscribeError};
use crate::notification::Notification;
use crate::position::Topic;
use crate::receiving::coverage::{Coverage, StartingPoint};

/// The longest recovery window is a year. A longer one would cost a Store request for each of its
/// days.
const MAX_RECOVERY_WINDOW: Duration = Duration::from_secs(366 * 24 * 3600);

/// Opening feeds.
impl Feeds {
    pub(in crate::receiving) fn subscribe(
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
        if let Some(shard) = &interest.pubsub_topic {
            cx.config.network.check_cluster(shard)?;
        }
        let content_topics = core::mem::take(&mut interest.topics);
        let topics = self.route(cx, &interest, content_topics)?;
        // `since` is for these first topics. Those that are added later start when they are added.
        let start = interest.since.take().unwrap_or_else(|| start_of_new_feed(cx, &interest));

        self.last_subscription += 1;
        let id = SubscriptionId(self.last_subscription);
        let subscription = Subscription {
            id,
            interest,
            feeds: BTreeMap::new(),
            inbox: Inbox::default(),
            interrupted_feeds: 0,
            is_live: false,
            checkpoints: BTreeMap::new(),
        };
        self.subscriptions.insert(id, subscription);
        self.open_feeds(cx, id, topics, start);
        Ok(id)
    }

    pub(in crate::receiving) fn add_topics(
        &mut self,
        cx: &mut Context,
        id: SubscriptionId,
        mut content_topics: Vec<ContentTopic>,
    ) -> Result<(), SubscribeError> {
        let subscription = self.subscriptions.get(&id).ok_or(SubscribeError::Closed)?;
        // A subscription to a whole shard gets every topic already.
        if subscription.interest.is_whole && !subscription.feeds.is_empty() {
            return Ok(());
        }
        content_topics.retain(|topic| !subscription.feeds.contains_key(topic));
        let topics = self.route(cx, &subscription.interest, content_topics)?;
        let start = start_of_new_feed(cx, &subscription.interest);
        self.open_feeds(cx, id, topics, start);
        Ok(())
    }

    /// Finds the shard of each content topic, and checks that there is room for all of them.
    fn route(
        &self,
        cx: &Context,
        interest: &Interest,
        content_topics: Vec<ContentTopic>,
    ) -> Result<BTreeSet<Topic>, SubscribeError> {
        let mut topics = BTreeSet::new();
        for topic in content_topics {
            let shard = cx.config.network.resolve(interest.pubsub_topic.as_ref(), &topic)?;
            topics.insert((shard, topic));
        }
        let total = self.feeds.len() - self.dormant.len() + topics.len();
        if total > MAX_TOPICS {
            return Err(SubscribeError::TooMany(total));
        }
        Ok(topics)
    }

    /// Gives a subscription a feed for each of `topics`. A feed starts at `start`, unless there is
    /// a dormant one for its topic, which goes on from its saved position.
    fn open_feeds(
        &mut self,
        cx: &mut Context,
        subscription: SubscriptionId,
        topics: BTreeSet<Topic>,
        start: Timestamp,
    ) {
        for topic in topics {
            let id = self.take_dormant(&topic).unwrap_or_else(|| self.create(cx, topic, start));
            self.attach(cx, id, subscription);
        }
        if let Some(subscription) = self.subscriptions.get_mut(&subscription) {
            subscription.announce_liveness(cx);
        }
    }

    /// Takes the oldest dormant feed of `topic`, if there is one.
    fn take_dormant(&mut self, topic: &Topic) -> Option<FeedId> {
        let of_topic = (topic.clone(), FeedId(0))..=(topic.clone(), FeedId(u64::MAX));
        let (_, id) = self.dormant.extract_if(of_topic, |_| true).next()?;
        Some(id)
    }

    fn create(&mut self, cx: &mut Context, topic: Topic, start: Timestamp) -> FeedId {
        self.last_feed += 1;
        let id = FeedId(self.last_feed);
        self.feeds.insert(id, Feed::new(cx, topic, StartingPoint::at(start)));
        id
    }

    /// Makes a feed that has no subscription part of one.
    fn attach(&mut self, cx: &mut Context, id: FeedId, subscription: SubscriptionId) {
        let Some(feed) = self.feeds.get(&id) else { return };
        // If another subscription has the same topic, its messages may reach us already.
        let other = self.ids_of_topic(feed.shard(), feed.content_topic()).first();
        let is_live = other.and_then(|id| self.get(*id)).is_some_and(|it| it.coverage.is_live());

        let Some(feed) = self.feeds.get_mut(&id) else { return };
        let Some(subscription) = self.subscriptions.get_mut(&subscription) else { return };
        let (shard, content_topic) = feed.topic.clone();
        subscription.feeds.insert(content_topic.clone(), id);
        if !is_live {
            subscription.interrupted_feeds += 1;
        }
        self.by_topic.entry(shard).or_default().entry(content_topic).or_default().push(id);

        let starting_point = StartingPoint {
            start: feed.coverage.start(),
            position: feed.saved_position,
            is_anchored: feed.coverage.is_anchored(),
        };
        let window = subscription.interest.recovery.min(MAX_RECOVERY_WINDOW);
        feed.baseline = feed.baseline_at_saved_position();
        feed.coverage = Coverage::new(cx.now, starting_point, window);
        feed.coverage.set_live(is_live);
        feed.subscription = Some(subscription.id);
        feed.last_gap = None;
        if feed.coverage.has_suspected_gap() {
            cx.stats.gaps_opened += 1;
            self.suspected_feeds.insert(id);
        }
        self.records.mark_feed_changed(cx, id);
    }
}

/// Closing feeds.
impl Feeds {
    /// Forgets the feeds of these topics, with their queued items and their saved positions.
    pub(in crate::receiving) fn remove_topics(
        &mut self,
        cx: &mut Context,
        id: SubscriptionId,
        topics: &[ContentTopic],
    ) {
        for topic in topics {
            let Some(subscription) = self.subscriptions.get_mut(&id) else { return };
            let Some(feed) = subscription.feeds.remove(topic) else { continue };
            if self.feeds.get(&feed).is_some_and(|feed| !feed.coverage.is_live()) {
                subscription.interrupted_feeds -= 1;
            }
            subscription.checkpoints.remove(&feed);
            subscription.inbox.remove_feed(feed);
            self.stop_receiving(feed);
            self.destroy(cx, feed);
        }
        if let Some(subscription) = self.subscriptions.get_mut(&id) {
            subscription.announce_liveness(cx);
        }
    }

    /// Ends a subscription. With storage its feeds become dormant, at the positions that the
    /// application has acknowledged.
    pub(in crate::receiving) fn unsubscribe(&mut self, cx: &mut Context, id: SubscriptionId) {
        let Some(subscription) = self.subscriptions.remove(&id) else { return };
        cx.notifications.withdraw(&Notification::Readable(id));

        // What the application has not acknowledged must be delivered again to the next
        // subscription.
        for receipt in subscription.inbox.into_unacknowledged() {
            let Some(feed) = self.feeds.get_mut(&receipt.feed) else { continue };
            for hash in receipt.hashes() {
                feed.seen.remove(&hash);
            }
        }
        for id in subscription.feeds.into_values() {
            self.stop_receiving(id);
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

    /// Forgets the oldest dormant feeds, if there are more of them than a client may have topics.
    pub(super) fn limit_dormant(&mut self, cx: &Context) {
        let excess = self.dormant.len().saturating_sub(MAX_TOPICS);
        let dormant = self.feeds.iter().filter(|(_, feed)| feed.subscription.is_none());
        let oldest: Vec<_> =
            dormant.take(excess).map(|(id, feed)| (feed.topic.clone(), *id)).collect();
        for (topic, id) in oldest {
            self.dormant.remove(&(topic, id));
            self.destroy(cx, id);
        }
    }

    /// Takes a feed out of the tables by which messages and recovery find it.
    fn stop_receiving(&mut self, id: FeedId) {
        self.suspected_feeds.remove(&id);
        self.overflow.remove_feed(id);

        let Some(feed) = self.feeds.get(&id) else { return };
        let Some(topics) = self.by_topic.get_mut(feed.shard()) else { return };
        let Some(ids) = topics.get_mut(feed.content_topic()) else { return };
        ids.retain(|other| *other != id);
        if ids.is_empty() {
            topics.remove(feed.content_topic());
        }
        if topics.is_empty() {
            self.by_topic.remove(feed.shard());
        }
    }

    /// Forgets a feed and all its hashes, here and in storage.
    fn destroy(&mut self, cx: &Context, id: FeedId) {
        self.evict_all(cx, id);
        self.feeds.remove(&id);
        self.records.mark_feed_changed(cx, id);
    }
}

/// Where a feed starts that wants nothing of the past. Too late a start would take new messages for
/// old ones, so it is the earliest that the present may be. Without recovery nothing is fetched, and
/// an earlier start would only be reported as a gap.
fn start_of_new_feed(cx: &Context, interest: &Interest) -> Timestamp {
    if interest.recovery.is_zero() { cx.now.wall } else { cx.clock.earliest_present() }
}
