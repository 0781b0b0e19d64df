//! What the tests of receiving share: messages, and feeds that need no network.

use alloc::format;
use alloc::vec::Vec;

use waku_proto::{ContentTopic, PubsubTopic, Timestamp, WakuMessage};

use super::arrival::Arrival;
use super::changes::{LiveChange, RecoveryEvent};
use super::feeds::Feeds;
use crate::config::Config;
use crate::context::Context;
use crate::dedup::Dedup;
use crate::ids::{FeedId, RecoveryId, SubscriptionId};
use crate::interest::Interest;
use crate::item::{Gap, GapCause, Item};
use crate::network::Network;
use crate::properties::{both, peer, wall};

/// The default settings, with which the margin of a timestamp is 35 s.
pub(super) fn config() -> Config {
    Config::new(Network::pubsub_topic(1, shard()))
}

/// The pubsub topic of all messages.
pub(super) fn shard() -> PubsubTopic {
    "shard".parse().unwrap()
}

/// The content topic of most messages.
pub(super) fn chat() -> ContentTopic {
    "chat".parse().unwrap()
}

/// Any of the other content topics.
pub(super) fn topic(number: u64) -> ContentTopic {
    format!("topic-{number}").parse().unwrap()
}

/// The message on [`chat`] that is timestamped at `second`.
pub(super) fn message(second: u64) -> WakuMessage {
    WakuMessage::new(chat(), "hello").with_timestamp(wall(second))
}

/// Another client's message, as a Filter peer pushes it.
pub(super) fn pushed(message: WakuMessage) -> Arrival {
    Arrival::live(shard(), message, peer(1), &Dedup::new(0))
}

/// [`message`] as it arrives live.
pub(super) fn live(second: u64) -> Arrival {
    pushed(message(second))
}

/// [`message`] as it comes from a Store.
pub(super) fn stored(second: u64) -> Arrival {
    Arrival::stored(shard(), message(second), peer(1), &Dedup::new(0))
}

/// A gap on [`chat`], between two seconds.
pub(super) fn gap(start: u64, end: u64, cause: GapCause) -> Item {
    Item::Gap(Gap::new(shard(), chat(), wall(start)..=wall(end), cause))
}

/// A subscription with one feed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Subscribed {
    pub(super) id: SubscriptionId,
    pub(super) feed: FeedId,
}

/// The feeds of a client that has started at second 0. A test plays Filter, recovery and the
/// application.
#[derive(Debug)]
pub(super) struct Harness {
    pub(super) cx: Context,
    pub(super) feeds: Feeds,
}

impl Harness {
    pub(super) fn new(config: Config) -> Self {
        let has_storage = false;
        Self { cx: Context::new(config, 1, both(0), has_storage), feeds: Feeds::default() }
    }

    pub(super) fn with_storage(config: Config) -> Self {
        let mut harness = Self::new(config);
        harness.cx.has_storage = true;
        harness
    }

    pub(super) fn set_time(&mut self, second: u64) {
        self.cx.clock.advance(both(second));
        self.cx.now = both(second);
    }

    pub(super) fn subscribe(&mut self, topic: ContentTopic) -> Subscribed {
        self.subscribe_to(Interest::new([topic]))
    }

    pub(super) fn subscribe_to(&mut self, interest: Interest) -> Subscribed {
        let topic = interest.topics[0].clone();
        let id = self.feeds.subscribe(&mut self.cx, interest).unwrap();
        Subscribed { id, feed: *self.feeds.ids_of_topic(&shard(), &topic).last().unwrap() }
    }

    /// Returns true if the message was new to the feed.
    pub(super) fn deliver(&mut self, feed: FeedId, arrival: Arrival) -> bool {
        self.feeds.deliver(&mut self.cx, feed, arrival)
    }

    /// Takes every item that waits, and acknowledges none.
    pub(super) fn take_all(&mut self, subscribed: Subscribed) -> Vec<Item> {
        core::iter::from_fn(|| self.feeds.pop(&self.cx, subscribed.id)).collect()
    }

    pub(super) fn set_live(&mut self, topic: ContentTopic, is_live: bool) {
        let change = LiveChange::SetLive { topic: (shard(), topic), is_live };
        self.feeds.apply_live_changes(&mut self.cx, [change].into());
    }

    pub(super) fn suspect_gap(&mut self, topic: ContentTopic, since: Timestamp) {
        let change = LiveChange::SuspectGap { topic: (shard(), topic), since };
        self.feeds.apply_live_changes(&mut self.cx, [change].into());
    }

    pub(super) fn apply(&mut self, feed: FeedId, event: RecoveryEvent) {
        self.feeds.apply_recovery_changes(&mut self.cx, [event.for_feed(feed)].into());
    }

    /// Has `task` take on all that the feed lacks. The Stores have shown that our clock is right.
    pub(super) fn begin_fetch(&mut self, feed: FeedId, task: RecoveryId) {
        let now = self.cx.now.wall;
        let earliest_to_come = Some(now);
        let coverage = self.feeds.get(feed).unwrap().coverage();
        let plan = coverage.plan(now, self.cx.config.timestamp_margin(), earliest_to_come);
        self.apply(feed, RecoveryEvent::Began { task, plan, earliest_to_come });
    }

    pub(super) fn complete_fetch(&mut self, feed: FeedId, task: RecoveryId) {
        let up_to = self.cx.clock.moment();
        self.apply(feed, RecoveryEvent::Completed { task, up_to, earliest_to_come: None });
    }
}
