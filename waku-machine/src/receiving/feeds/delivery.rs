//! Decides what reaches the application: each message once, and word of those that cannot.

use core::ops::Bound;
use core::time::Duration;

use waku_proto::{MessageHash, PeerId, PubsubTopic, Timestamp, WakuMessage};

use super::dropped::Key;
use super::{Feed, Feeds};
use crate::config::{Config, MILLION};
use crate::context::Context;
use crate::dedup::Dedup;
use crate::ids::{FeedId, SubscriptionId};
use crate::item::{Gap, GapCause, Item, Received};
use crate::notification::{Notification, Warning};
use crate::receiving::inbox::Receipt;
use crate::restamp;

/// A hash is kept this long behind a feed's position, unless the cap evicts it. A sender that is not
/// sure of a message sends it again when it wakes, which may be the next morning.
const HORIZON: Duration = Duration::from_secs(24 * 3600);

/// A message that a peer has handed us, with its hashes recomputed.
#[derive(Clone, Debug)]
pub(in crate::receiving) struct Arrival {
    pub(in crate::receiving) received: Received,
    pub(in crate::receiving) wire_hash: MessageHash,
    pub(in crate::receiving) stamp: Timestamp,
    first_stamp: Timestamp,
}

impl Arrival {
    pub(in crate::receiving) fn new(
        (pubsub_topic, message): (PubsubTopic, WakuMessage),
        peer: PeerId,
        recovered: bool,
        own: &Dedup,
    ) -> Self {
        let wire_hash = message.hash(&pubsub_topic);
        let stamp = message.timestamp().unwrap_or_default();
        let (hash, first_stamp) = restamp::original(&message).map_or((wire_hash, stamp), |it| {
            (it.hash(&pubsub_topic), it.timestamp().unwrap_or_default())
        });
        let ours = own.get(&hash).is_some();
        let received = Received { message, pubsub_topic, hash, peer, recovered, ours };
        Self { received, wire_hash, stamp, first_stamp }
    }

    /// See [`Received::detach_from`].
    pub(in crate::receiving) fn detach_from(mut self, frame_len: usize) -> Self {
        self.received.detach_from(frame_len);
        self
    }

    /// Shows the stamp of a live message to the clock, which may doubt itself.
    pub(in crate::receiving) fn compare_clocks(&self, cx: &mut Context) {
        if let Some(stamp) = self.received.message.timestamp().filter(|_| !self.received.ours) {
            cx.clock.handle_live(&self.received.pubsub_topic, stamp);
        }
    }
}

impl Feeds {
    /// Queues a message for one feed, and returns true if it was new there.
    pub(in crate::receiving) fn deliver(
        &mut self,
        cx: &mut Context,
        id: FeedId,
        arrival: Arrival,
    ) -> bool {
        let Arrival { received, wire_hash, stamp, first_stamp } = arrival;
        let Some(feed) = self.feeds.get_mut(&id) else { return false };
        let Some(subscription_id) = feed.subscription else { return false };
        let Some(subscription) = self.subscriptions.get_mut(&subscription_id) else { return false };
        let (now, margin) = (cx.now.wall, cx.config.timestamp_margin());

        let key = Key::new(id, first_stamp, &received.hash);
        let is_hidden = received.ours && !cx.config.own_messages;
        let is_full = !received.recovered && !subscription.inbox.has_room(&cx.config, false);
        if is_full && !is_hidden && feed.seen.get(&received.hash).is_none() {
            cx.stats.overflows += 1;
            let reach = (now - margin).max(feed.coverage.start())..=now + margin;
            // A node may store a message as late as a margin after pushing it.
            let due = stamp.max(now) + margin;
            let is_stored = feed.coverage.recovers()
                && !received.message.is_ephemeral()
                && reach.contains(&stamp);
            let is_fetchable = is_stored && self.dropped.insert(&cx.config, key, stamp, due);
            if !is_fetchable {
                self.report(cx, id, (stamp, stamp), GapCause::Overflow);
            }
            if is_stored {
                self.doubt(cx, id, now);
            }
            return false;
        }
        self.dropped.remove(&key);

        // A live message is remembered for as long as any other, whatever its stamp says.
        let age = if received.recovered { stamp } else { stamp.max(now) }.min(now + margin);
        let before = feed.seen.len();
        let is_new = feed.seen.insert(received.hash, first_stamp, age);
        if wire_hash != received.hash {
            feed.seen.insert(wire_hash, stamp, age);
        }
        self.remembered.0 += feed.seen.len() - before;
        self.remembered.1 += usize::from(before == 0);
        if is_new {
            self.affected_tasks.extend(feed.coverage.tasks());
        }
        if !received.recovered {
            self.uncompared += feed.seen.len() - before;
        }

        let receipt = Receipt { feed: id, hashes: [wire_hash, received.hash], age };
        if !is_new {
            cx.stats.duplicates += 1;
        } else if is_hidden || is_dropped_on_purpose(cx, &mut self.dropped_on_purpose) {
            self.journal.remember(cx, feed, receipt);
        } else {
            match received.recovered {
                true => cx.stats.received_recovered += 1,
                false => cx.stats.received_live += 1,
            }
            if subscription.inbox.is_empty() {
                cx.notifications.push_once(Notification::Readable(subscription_id));
            }
            subscription.inbox.push(receipt, received);
        }
        // A feed that is at hand and has plenty makes its own room, unless a fetch needs its memory.
        let (total, feeds) = self.remembered;
        if total > cx.config.dedup_capacity
            && feed.seen.len() * feeds > total
            && feed.coverage.is_settled()
        {
            self.evict(cx, id);
        }
        self.limit_memory(cx);
        is_new
    }

    /// Whether messages that found the feed's subscription full have yet to come from a Store.
    pub(in crate::receiving) fn has_dropped(&self, id: FeedId) -> bool {
        self.dropped.has_any(id)
    }

    /// Whether recovery has something to look at.
    pub(in crate::receiving) fn needs_recovery(&self, config: &Config) -> bool {
        !self.doubted.is_empty() || !self.affected_tasks.is_empty() || self.needs_to_compare(config)
    }

    /// A feed can be compared with the Stores only as far back as it remembers. So under heavy
    /// traffic that cannot wait for its usual time. This returns true once for each such occasion.
    pub(in crate::receiving) fn take_need_to_compare(&mut self, config: &Config) -> bool {
        let is_needed = self.needs_to_compare(config);
        if is_needed {
            self.uncompared = 0;
        }
        is_needed
    }

    fn needs_to_compare(&self, config: &Config) -> bool {
        self.uncompared >= config.dedup_capacity / 2
    }

    /// Whether this is the first push of a message. In a feed that overflows, that cannot be told.
    pub(in crate::receiving) fn is_news(
        &self,
        config: &Config,
        id: FeedId,
        hash: &MessageHash,
    ) -> bool {
        let Some(feed) = self.feeds.get(&id).filter(|it| it.seen.get(hash).is_none()) else {
            return false;
        };
        let subscription = feed.subscription.and_then(|id| self.subscriptions.get(&id));
        !feed.coverage.is_in_doubt()
            && subscription.is_some_and(|it| it.inbox.has_room(config, false))
    }

    /// Tells the application that messages stamped in `range` may be missing, unless it knows.
    pub(in crate::receiving) fn report(
        &mut self,
        cx: &mut Context,
        id: FeedId,
        (mut start, end): (Timestamp, Timestamp),
        cause: GapCause,
    ) {
        let Some(feed) = self.feeds.get_mut(&id) else { return };
        let Some(subscription_id) = feed.subscription else { return };
        let Some(subscription) = self.subscriptions.get_mut(&subscription_id) else { return };
        let mut reported = (start, end);
        if let Some((first, last)) =
            feed.reported.filter(|(first, last)| (*first..=*last).contains(&start))
        {
            (start, reported) = (last + Duration::from_nanos(1), (first, end));
        }
        if start > end {
            return;
        }
        feed.reported = Some(reported);
        cx.stats.gaps_reported += 1;
        if subscription.inbox.is_empty() {
            cx.notifications.push_once(Notification::Readable(subscription_id));
        }
        let (pubsub_topic, content_topic) = feed.topic.clone();
        subscription.inbox.push_gap(id, Gap { pubsub_topic, content_topic, start, end, cause });
    }

    /// Whether the subscription of a feed has room for recovered messages.
    pub(in crate::receiving) fn has_room(&self, cx: &Context, id: FeedId) -> bool {
        let subscription = self.feeds.get(&id).and_then(|feed| feed.subscription);
        subscription.is_some_and(|id| self.subscription_has_room(cx, id))
    }

    pub(in crate::receiving) fn subscription_has_room(
        &self,
        cx: &Context,
        id: SubscriptionId,
    ) -> bool {
        self.subscriptions.get(&id).is_some_and(|it| it.inbox.has_room(&cx.config, true))
    }

    pub(in crate::receiving) fn pop(&mut self, cx: &Context, id: SubscriptionId) -> Option<Item> {
        self.subscriptions.get_mut(&id)?.inbox.pop(cx.has_storage)
    }

    pub(in crate::receiving) fn handle_set_back(&mut self, jump: Duration) {
        self.dropped.handle_set_back(jump);
    }

    /// A feed's coverage has moved.
    pub(in crate::receiving) fn handle_progress(&mut self, cx: &mut Context, id: FeedId) {
        let Some(position) = self.feeds.get(&id).map(|it| it.coverage.position()) else { return };
        if let Some(range) = self.dropped.take_lost(id, position.clock) {
            self.report(cx, id, range, GapCause::Overflow);
        }
        // Across a jump of the clock, an age says nothing of how long ago a message came.
        let is_steady = self.clock_steady_since + HORIZON <= cx.now.mono;
        let horizon = position.clock.min(position.anchor) - HORIZON - cx.config.timestamp_margin();
        let latest = cx.now.wall + cx.config.timestamp_margin();
        let is_old = |feed: &mut Feed| {
            feed.seen.correct_ages(latest);
            feed.seen.oldest().is_some_and(|age| age < horizon)
        };
        while is_steady && self.feeds.get_mut(&id).is_some_and(is_old) {
            self.evict(cx, id);
        }
        self.checkpoint(cx, id);
        if let Some(feed) = self.feeds.get_mut(&id) {
            // No later fetch reaches back that far, in this run or the next.
            let passed = if cx.has_storage { feed.saved } else { position };
            feed.baseline
                .take_if(|baseline| baseline.newest < passed.anchor && feed.coverage.is_settled());
        }
    }

    /// Over the cap, feeds that remember more than the average give up their oldest hashes.
    pub(super) fn limit_memory(&mut self, cx: &Context) {
        while self.remembered.0 > cx.config.dedup_capacity {
            let average = self.remembered.0 / self.remembered.1;
            let later = self.feeds.range(self.victim..);
            let mut circle =
                later.chain(self.feeds.range((Bound::Unbounded, Bound::Excluded(self.victim))));
            let Some((&victim, _)) = circle.find(|(_, feed)| feed.seen.len() >= average) else {
                return;
            };
            self.victim = victim;
            self.evict(cx, victim);
        }
    }

    /// Returns false if the feed remembers nothing.
    pub(super) fn evict(&mut self, cx: &Context, id: FeedId) -> bool {
        let Some(feed) = self.feeds.get_mut(&id) else { return false };
        feed.seen.correct_ages(cx.now.wall + cx.config.timestamp_margin());
        let Some(hash) = feed.seen.evict() else { return false };
        self.affected_tasks.extend(feed.coverage.tasks());
        self.remembered.0 -= 1;
        self.remembered.1 -= usize::from(feed.seen.len() == 0);
        self.journal.forget(cx, id, hash);
        true
    }
}

/// Draws the lot of one new message, for [`Config::drop_rate`].
fn is_dropped_on_purpose(cx: &mut Context, dropped_so_far: &mut u64) -> bool {
    let share = cx.config.drops_per_million;
    if share == 0 || cx.rng.u32(..MILLION) >= share {
        return false;
    }
    cx.stats.dropped_on_purpose += 1;
    *dropped_so_far += 1;
    let count = *dropped_so_far;
    if count == 1 || count.is_multiple_of(100) {
        cx.notify(Notification::Warning(Warning::DroppingOnPurpose { count }));
    }
    true
}
