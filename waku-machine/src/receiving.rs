//! Delivers each message once, live through Filter or relay or late through Store, or says what may
//! be missing.

mod baseline;
mod coverage;
mod feeds;
mod filter;
mod inbox;
mod interest;
mod mesh;
mod monitor;
#[cfg(test)]
mod properties;
mod reader;
mod recovery;
mod session;
mod spread;
mod task;

use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::filter::Push;
use waku_proto::{
    Bytes, ContentTopic, MessageHash, PeerId, PubsubTopic, Timestamp, WakuMessage, Wire,
};

pub(crate) use self::baseline::Baseline;
pub(crate) use self::coverage::Position;
use self::feeds::{Arrival, Feeds};
pub(crate) use self::feeds::{FeedId, Topic};
use self::filter::Filter;
pub use self::interest::{Interest, SubscribeError, SubscriptionId};
use self::mesh::Mesh;
use self::recovery::Recovery;
use self::task::Recipients;
pub(crate) use self::task::TaskId;
use crate::boundary::ConnectionId;
use crate::clock::Offset;
use crate::context::{Alarm, Context};
use crate::dedup::Dedup;
use crate::item::Item;
use crate::peers::{PeerFailure, Peers, Report, Service};
use crate::request::Reply;
use crate::saved::{Changes, SavedFeed, SavedSeen};
use crate::stats::Stats;
use crate::time::{Instant, earliest};

/// A subscription that is younger than this is read again from its start, if our clock turns out to
/// have been ahead then. It may have taken new messages for old ones.
const YOUNG: Duration = Duration::from_secs(3600);

#[derive(Debug)]
pub(crate) struct Receiving {
    feeds: Feeds,
    filter: Filter,
    recovery: Recovery,
    mesh: Mesh,
    /// Made once, since every relayed message is looked up under it.
    everything: ContentTopic,
    pub(crate) alarm: Alarm,
}

/// What the application asks for.
impl Receiving {
    pub(crate) fn subscribe(
        &mut self,
        cx: &mut Context,
        interest: Interest,
    ) -> Result<SubscriptionId, SubscribeError> {
        self.change_topics().subscribe(cx, interest)
    }

    pub(crate) fn add_topics(
        &mut self,
        cx: &mut Context,
        id: SubscriptionId,
        topics: Vec<ContentTopic>,
    ) -> Result<(), SubscribeError> {
        self.change_topics().add_topics(cx, id, topics)
    }

    pub(crate) fn remove_topics(
        &mut self,
        cx: &mut Context,
        id: SubscriptionId,
        topics: &[ContentTopic],
    ) {
        self.change_topics().remove_topics(cx, id, topics);
    }

    pub(crate) fn unsubscribe(&mut self, cx: &mut Context, id: SubscriptionId) {
        self.change_topics().unsubscribe(cx, id);
    }

    fn change_topics(&mut self) -> &mut Feeds {
        (self.filter.is_stale, self.mesh.is_stale) = (true, true);
        self.stir();
        &mut self.feeds
    }

    /// Has every fetch looked at again.
    pub(crate) fn stir(&mut self) {
        self.recovery.is_stirred = true;
        self.alarm.ring();
    }

    pub(crate) fn sync(&mut self, cx: &Context, id: SubscriptionId) {
        self.recovery.sync(cx.now.mono, &self.feeds, &self.feeds.of_subscription(id));
        self.alarm.ring();
    }

    pub(crate) fn pop(&mut self, cx: &Context, id: SubscriptionId) -> Option<Item> {
        self.make_room(cx, id, |feeds| feeds.pop(cx, id))
    }

    pub(crate) fn acknowledge(&mut self, cx: &Context, id: SubscriptionId) {
        self.make_room(cx, id, |feeds| feeds.acknowledge(cx, id));
    }

    /// Wakes the fetches that `action` has made room for.
    fn make_room<T>(
        &mut self,
        cx: &Context,
        id: SubscriptionId,
        action: impl FnOnce(&mut Feeds) -> T,
    ) -> T {
        let is_awaited =
            !self.recovery.tasks.is_empty() && !self.feeds.subscription_has_room(cx, id);
        let result = action(&mut self.feeds);
        if is_awaited && self.feeds.subscription_has_room(cx, id) {
            self.stir();
        }
        result
    }

    pub(crate) fn is_live(&self, id: SubscriptionId) -> bool {
        self.feeds.is_live(id)
    }

    pub(crate) fn wants(&self, shard: &PubsubTopic, topic: &ContentTopic) -> bool {
        !self.feeds.of(shard, topic).is_empty()
    }

    pub(crate) fn shards(&self) -> impl Iterator<Item = &PubsubTopic> {
        self.feeds.shards()
    }

    /// How many working peers hold our topics of `shard`, if it has any.
    pub(crate) fn holders(&self, peers: &Peers, shard: &PubsubTopic) -> Option<usize> {
        (self.feeds.topic_count(shard) > 0).then(|| self.filter.holders(peers, shard))
    }

    /// Frees the nodes' Filter slots. What is queued can still be taken.
    pub(crate) fn leave(&mut self, cx: &Context) {
        self.filter.leave(cx.now.mono);
        self.alarm.ring();
    }

    pub(crate) fn has_left(&self) -> bool {
        self.filter.has_left()
    }
}

/// What the network does.
impl Receiving {
    pub(crate) fn new(
        cx: &mut Context,
        feeds: Vec<(FeedId, SavedFeed)>,
        seen: Vec<(FeedId, MessageHash, SavedSeen)>,
    ) -> Self {
        let feeds = Feeds::restore(cx, feeds, seen);
        Self {
            feeds,
            filter: Filter::default(),
            recovery: Recovery::default(),
            mesh: Mesh::default(),
            everything: interest::everything(),
            alarm: Alarm::default(),
        }
    }

    /// Returns the hash of a push that we wanted.
    pub(crate) fn handle_push(
        &mut self,
        cx: &mut Context,
        (peers, own): (&Peers, &Dedup),
        (connection, peer): (ConnectionId, PeerId),
        frame: Bytes,
    ) -> Option<MessageHash> {
        let frame_len = frame.len();
        let Ok(Push { pubsub_topic, message, .. }) = Push::decode(frame) else {
            self.handle_garbled_push(cx, connection, peer);
            return None;
        };
        // go-waku may leave out the pubsub topic.
        let guess =
            || self.feeds.shards().find(|it| self.wants(it, message.content_topic())).cloned();
        let shard = pubsub_topic.or_else(guess);
        let ids =
            shard.as_ref().map_or(&[][..], |shard| self.feeds.of(shard, message.content_topic()));
        let (Some(shard), Some((&last, others))) = (shard, ids.split_last()) else {
            if peers.link(connection).is_some_and(|link| self.filter.handle_stray(cx, link)) {
                self.alarm.ring();
            }
            return None;
        };
        let others = others.to_vec();

        if self.filter.lift_shadow(cx, &mut self.feeds, connection) {
            self.alarm.ring();
        }
        let arrival = Arrival::new((shard, message), peer, false, own).detach_from(frame_len);
        arrival.compare_clocks(cx);
        let hash = arrival.wire_hash;
        if self.filter.handle_push(cx.now, connection, &arrival.received.pubsub_topic, &hash)
            && self.feeds.is_news(&cx.config, last, &hash)
        {
            self.filter.handle_news(cx.now.mono, Some(connection), &arrival);
            self.alarm.ring();
        }
        for id in others {
            self.feeds.deliver(cx, id, arrival.clone());
        }
        self.feeds.deliver(cx, last, arrival);
        if self.feeds.needs_recovery(&cx.config) {
            self.alarm.ring();
        }
        Some(hash)
    }

    /// Returns the hash of a relayed message that we wanted.
    pub(crate) fn handle_relayed(
        &mut self,
        cx: &mut Context,
        own: &Dedup,
        peer: PeerId,
        (shard, message): (PubsubTopic, WakuMessage),
        frame_len: usize,
    ) -> Option<MessageHash> {
        let mut ids = self.feeds.of(&shard, message.content_topic()).to_vec();
        ids.extend(self.feeds.of(&shard, &self.everything));
        if ids.is_empty() {
            return None;
        }
        let arrival = Arrival::new((shard, message), peer, false, own).detach_from(frame_len);
        arrival.compare_clocks(cx);
        for id in ids {
            self.feeds.deliver(cx, id, arrival.clone());
        }
        if self.feeds.needs_recovery(&cx.config) {
            self.alarm.ring();
        }
        Some(arrival.wire_hash)
    }

    pub(crate) fn handle_garbled_push(
        &mut self,
        cx: &mut Context,
        connection: ConnectionId,
        peer: PeerId,
    ) {
        cx.stats.malformed_frames += 1;
        cx.reports.push(Report::Blame(peer, Service::Filter, PeerFailure::Malformed));
        self.handle_lost_push(cx, connection);
    }

    pub(crate) fn handle_lost_push(&mut self, cx: &mut Context, connection: ConnectionId) {
        self.filter.handle_lost_push(cx, &mut self.feeds, connection);
        self.alarm.ring();
    }

    pub(crate) fn handle_filter_reply(&mut self, cx: &mut Context, peers: &Peers, reply: &Reply) {
        self.filter.handle_reply(cx, peers, &mut self.feeds, reply);
        self.alarm.ring();
    }

    pub(crate) fn handle_store_reply(
        &mut self,
        cx: &mut Context,
        (peers, own): (&Peers, &Dedup),
        task: TaskId,
        reply: &Reply,
    ) {
        self.alarm.ring();
        let Some(task) = self.recovery.tasks.get_mut(&task) else { return };
        let mut recipients =
            Recipients { feeds: &mut self.feeds, own, page_len: reply.bytes, missed: Vec::new() };
        task.handle_reply(cx, peers, &mut recipients, reply);
        for arrival in recipients.missed {
            self.filter.handle_news(cx.now.mono, None, &arrival);
        }
    }

    pub(crate) fn handle_survey_reply(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        task: TaskId,
        reply: &Reply,
    ) {
        self.alarm.ring();
        if let Some(task) = self.recovery.tasks.get_mut(&task) {
            task.handle_survey_reply(cx, peers, reply);
        }
    }

    /// The device slept or its clock was set. `before` is the last wall reading that we had, and
    /// `set_back` how far the clock has gone the wrong way.
    pub(crate) fn handle_wake(&mut self, cx: &mut Context, before: Timestamp, set_back: Duration) {
        let proof = self.filter.handle_wake(cx.now.mono).or(self.mesh.oldest_proof());
        let since = proof.map_or(before, |proof| proof.min(before));
        self.recovery.excuse();
        self.feeds.clock_steady_since = cx.now.mono;
        for id in self.feeds.subscribed() {
            self.feeds.doubt(cx, id, since);
        }
        self.set_back(cx, set_back);
        self.alarm.ring();
    }

    /// Our clock was found wrong, and the time that we go by has moved by `step`.
    pub(crate) fn handle_correction(&mut self, cx: &mut Context, step: Offset) {
        self.feeds.clock_steady_since = cx.now.mono;
        self.filter.handle_correction(step);
        self.mesh.handle_correction(step);
        for id in self.feeds.subscribed() {
            if let Some(feed) = self.feeds.get_mut(id) {
                feed.coverage.handle_put_forward(step.forward());
            }
        }
        self.set_back(cx, step.back());
        self.alarm.ring();
    }

    fn set_back(&mut self, cx: &mut Context, jump: Duration) {
        if jump.is_zero() {
            return;
        }
        self.feeds.handle_set_back(jump);
        for id in self.feeds.subscribed() {
            let Some(feed) = self.feeds.get_mut(id) else { continue };
            if feed.coverage.handle_set_back(cx.now, jump).is_some_and(|age| age < YOUNG) {
                let start = feed.coverage.start();
                if let Some(baseline) = &mut feed.baseline {
                    baseline.before = baseline.before.min(start);
                }
                self.feeds.doubt(cx, id, start);
            }
            // Storage must not keep a position in the future until the next fetch.
            self.feeds.handle_progress(cx, id);
        }
    }

    /// Does what is due, and returns false if nothing was.
    pub(crate) fn drive(&mut self, cx: &mut Context, peers: &Peers, is_leaving: bool) -> bool {
        let now = cx.now.mono;
        self.alarm.set(self.filter.poll_timeout().filter(|due| *due <= now));
        if !self.alarm.take(now) {
            return false;
        }
        if cx.config.relay {
            self.mesh.drive(cx, peers, &mut self.feeds);
        } else {
            self.filter.drive(cx, peers, &mut self.feeds);
        }
        if cx.is_paused || cx.is_metered {
            self.recovery.excuse();
        } else if !is_leaving {
            self.recovery.drive(cx, peers, &mut self.feeds);
            self.alarm.set(self.recovery.poll_timeout(now));
        }
        true
    }

    pub(crate) fn save(&mut self, changes: &mut Changes) {
        self.feeds.save(changes);
    }

    pub(crate) fn measure(&self, stats: &mut Stats) {
        let (queued, remembered) = self.feeds.size();
        (stats.queued_messages, stats.dedup_entries) = (queued as u64, remembered as u64);
        stats.recoveries = self.recovery.tasks.len() as u64;
    }

    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        earliest([self.alarm.deadline(), self.filter.poll_timeout()])
    }
}
