//! Delivers each message once, live through Filter or relay or late through Store, or says what may
//! be missing.
//!
//! All that is known about the application's subscriptions is owned by [`Feeds`]. A *feed* is one
//! topic of one subscription. Three deciders read the feeds, and none of them can write to them:
//!
//! - [`Filter`], in a light client, keeps our topics subscribed at the Filter peers.
//! - [`Mesh`], in a relay client, watches the gossipsub mesh of each shard.
//! - [`Recovery`] compares the feeds with the Stores, and fetches the messages that they lack.
//!
//! The deciders return [`changes`], and [`Receiving`] has the feeds apply them. When Filter or the
//! mesh may have missed messages, the feed gets a *suspected gap*. Recovery then fills that from
//! the Stores, or reports it to the application as a [`Gap`](crate::Gap).
//!
//! To follow a live message, start in [`live`]. To follow a recovered one, start in [`stored`].

mod arrival;
mod changes;
mod coverage;
mod feeds;
mod filter;
mod live;
mod mesh;
mod recovery;
mod stored;
#[cfg(test)]
mod testing;
mod time_range;

use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::{ContentTopic, MessageHash, PubsubTopic, Timestamp};

use self::feeds::Feeds;
use self::filter::{Filter, MAX_TOPICS_PER_SESSION};
pub(crate) use self::live::{Live, Relayed};
use self::mesh::Mesh;
use self::recovery::Recovery;
use crate::clock::Offset;
use crate::context::Context;
use crate::ids::{FeedId, SubscriptionId};
use crate::interest::{Interest, SubscribeError, wildcard_topic};
use crate::item::Item;
use crate::peers::Peers;
use crate::saved::{Changes, SavedFeed, SavedSeen};
use crate::stats::Stats;
use crate::time::Instant;
use crate::wake::{Deadline, Timed};

/// The part of the client that serves subscriptions.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Receiving {
    feeds: Feeds,
    filter: Filter,
    mesh: Mesh,
    recovery: Recovery,
    /// The content topic of the feeds that take a whole shard. It is made once, since every relayed
    /// message is looked up under it.
    wildcard_topic: ContentTopic,
    /// Whether the client is shutting down, and so starts no further comparison with the Stores.
    is_leaving: bool,
    /// When recovery must next be driven. There is no such time while it is not allowed to run.
    recovery_deadline: Deadline,
}

/// Starting, driving and stopping.
impl Receiving {
    /// Starts with the feeds and the hashes of delivered messages that storage has kept.
    pub(crate) fn new(
        cx: &mut Context,
        feeds: Vec<(FeedId, SavedFeed)>,
        seen: Vec<(FeedId, MessageHash, SavedSeen)>,
    ) -> Self {
        Self {
            feeds: Feeds::restore(cx, feeds, seen),
            filter: Filter::default(),
            mesh: Mesh::default(),
            recovery: Recovery::default(),
            wildcard_topic: wildcard_topic(),
            is_leaving: false,
            recovery_deadline: Deadline::NONE,
        }
    }

    pub(crate) fn drive(&mut self, cx: &mut Context, peers: &Peers) {
        if cx.config.relay {
            self.drive_mesh(cx, peers);
        } else {
            self.drive_filter(cx, peers);
        }

        self.recovery_deadline = Deadline::NONE;
        if !cx.restrictions.allow_background_fetches() {
            self.recovery.restart_timeouts();
        } else if !self.is_leaving {
            self.drive_recovery(cx, peers);
            self.recovery_deadline = self.recovery.deadline(cx.now.mono);
        }
    }

    /// Takes notice that the peers have been driven. `has_changed` says whether the connections or
    /// the pools differ.
    pub(crate) fn handle_peers_driven(&mut self, has_changed: bool) {
        if has_changed {
            self.filter.reassign_topics();
        }
        self.review_recoveries();
    }

    /// Has the next drive look at every recovery task, and not only at those whose wait is over.
    pub(crate) fn review_recoveries(&mut self) {
        self.recovery.review_all_tasks();
    }

    /// Pings the Filter peers and compares with the Stores, ahead of the time that was planned.
    pub(crate) fn do_routine_work_now(&mut self, now: Instant) {
        self.filter.ping_now(now);
        for shard in self.feeds.shards() {
            self.recovery.compare_soon(now, shard);
        }
    }

    /// Ends our Filter subscriptions, to free the nodes' slots. The application can still take the
    /// items that are queued.
    pub(crate) fn leave(&mut self, cx: &Context) {
        self.is_leaving = true;
        self.filter.leave(cx.now.mono);
    }

    /// Whether no node holds a Filter subscription of ours any more, as far as we know.
    pub(crate) fn has_left(&self) -> bool {
        self.filter.has_left()
    }

    /// Adds to `changes` all that storage has not been told yet.
    pub(crate) fn save(&mut self, changes: &mut Changes) {
        self.feeds.save(changes);
    }
}

/// The calls of the application.
impl Receiving {
    pub(crate) fn subscribe(
        &mut self,
        cx: &mut Context,
        interest: Interest,
    ) -> Result<SubscriptionId, SubscribeError> {
        self.handle_topics_changed();
        self.feeds.subscribe(cx, interest)
    }

    pub(crate) fn add_topics(
        &mut self,
        cx: &mut Context,
        id: SubscriptionId,
        topics: Vec<ContentTopic>,
    ) -> Result<(), SubscribeError> {
        self.handle_topics_changed();
        self.feeds.add_topics(cx, id, topics)
    }

    pub(crate) fn remove_topics(
        &mut self,
        cx: &mut Context,
        id: SubscriptionId,
        topics: &[ContentTopic],
    ) {
        self.handle_topics_changed();
        self.feeds.remove_topics(cx, id, topics);
    }

    pub(crate) fn unsubscribe(&mut self, cx: &mut Context, id: SubscriptionId) {
        self.handle_topics_changed();
        self.feeds.unsubscribe(cx, id);
    }

    /// Has each decider look at all the topics again when it is next driven.
    fn handle_topics_changed(&mut self) {
        self.filter.reassign_topics();
        self.mesh.handle_topics_changed();
        self.review_recoveries();
    }

    /// Has the shards of a subscription compared with the Stores ahead of their usual time.
    pub(crate) fn sync(&mut self, cx: &Context, id: SubscriptionId) {
        for feed in self.feeds.of_subscription(id) {
            self.recovery.compare_soon(cx.now.mono, feed.shard());
        }
    }

    /// Has every feed fetch what it may have missed, whatever earlier fetches have done.
    pub(crate) fn begin_short_sync(&mut self, cx: &mut Context) {
        self.handle_sleep(cx, cx.now.wall, Duration::ZERO);
        self.feeds.require_fetches();
    }

    /// Takes the next item of a subscription.
    pub(crate) fn pop(&mut self, cx: &Context, id: SubscriptionId) -> Option<Item> {
        self.feeds.pop(cx, id)
    }

    /// The application has dealt with every item that it has taken from this subscription.
    pub(crate) fn acknowledge(&mut self, cx: &Context, id: SubscriptionId) {
        self.feeds.acknowledge(cx, id);
    }
}

/// What the engine and the application can ask.
impl Receiving {
    /// Whether a recovery task may be waiting for room in this subscription.
    pub(crate) fn is_blocking_recovery(&self, cx: &Context, id: SubscriptionId) -> bool {
        self.recovery.task_count() > 0
            && !self.feeds.subscription_has_room_for_recovered(&cx.config, id)
    }

    /// How many Filter peers it takes to hold each topic once. A peer's limit is over all shards,
    /// so every shard with subscriptions needs as many as all topics together.
    pub(crate) fn filter_shares(&self, shard: &PubsubTopic) -> usize {
        if !self.feeds.has_shard(shard) {
            return 1;
        }
        self.feeds.topic_count().div_ceil(MAX_TOPICS_PER_SESSION)
    }

    /// Whether the messages of all the subscription's topics reach us live.
    pub(crate) fn is_live(&self, id: SubscriptionId) -> bool {
        self.feeds.is_subscription_live(id)
    }

    pub(crate) fn is_caught_up(&self, id: SubscriptionId) -> bool {
        self.feeds.is_subscription_caught_up(id)
    }

    /// The subscriptions that may lack messages from before the latest short sync began.
    pub(crate) fn subscriptions_behind(&self) -> impl Iterator<Item = SubscriptionId> {
        self.feeds.subscriptions_behind()
    }

    /// Whether some subscription names this topic.
    pub(crate) fn wants(&self, shard: &PubsubTopic, topic: &ContentTopic) -> bool {
        !self.feeds.ids_of_topic(shard, topic).is_empty()
    }

    /// The shards on which there are subscriptions.
    pub(crate) fn shards(&self) -> impl Iterator<Item = &PubsubTopic> {
        self.feeds.shards()
    }

    /// How many working Filter peers hold our topics of `shard`, or `None` if we have none there.
    pub(crate) fn holders(&self, peers: &Peers, shard: &PubsubTopic) -> Option<usize> {
        self.feeds.has_shard(shard).then(|| self.filter.holders(peers, shard))
    }

    /// Fills in the gauges that belong to this part.
    pub(crate) fn measure(&self, stats: &mut Stats) {
        stats.queued_messages = self.feeds.queued_messages() as u64;
        stats.dedup_entries = self.feeds.remembered_hashes() as u64;
        stats.recoveries = self.recovery.task_count() as u64;
    }
}

/// Jumps of the wall clock.
impl Receiving {
    /// The device has slept, or its clock was set. `before` is the last wall reading that we had,
    /// and `set_back` is how far the clock has gone backwards, if it has.
    pub(crate) fn handle_sleep(&mut self, cx: &mut Context, before: Timestamp, set_back: Duration) {
        self.filter.handle_sleep(cx.now.mono);
        self.recovery.restart_timeouts();

        let last_known_alive = self.filter.last_known_alive().or(self.mesh.last_known_alive());
        let since = last_known_alive.map_or(before, |alive| alive.min(before));
        self.feeds.handle_sleep(cx, since, set_back);
    }

    /// Our clock was found to be wrong, and the time that we go by has moved by `step`.
    pub(crate) fn handle_correction(&mut self, cx: &mut Context, step: Offset) {
        self.filter.handle_correction(step);
        self.mesh.handle_correction(step);
        self.feeds.handle_correction(cx, step);
        self.review_recoveries();
    }
}

impl Timed for Receiving {
    fn deadline(&self) -> Deadline {
        self.recovery_deadline.min(self.filter.deadline())
    }
}
