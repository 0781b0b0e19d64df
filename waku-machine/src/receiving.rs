//! Delivers each message once, live through Filter or relay or late through Store, or says what may
//! be missing.

mod coverage;
mod feeds;
mod filter;
mod inbox;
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

use self::feeds::{Arrival, Feeds};
use self::filter::Filter;
use self::mesh::Mesh;
use self::recovery::Recovery;
use self::task::Recipients;
use crate::boundary::ConnectionId;
use crate::clock::Offset;
use crate::context::Context;
use crate::dedup::Dedup;
use crate::ids::{FeedId, RecoveryId, SubscriptionId};
use crate::interest::{Interest, SubscribeError, everything};
use crate::item::Item;
use crate::peer_info::{PeerFailure, Service};
use crate::peers::Peers;
use crate::report::Report;
use crate::request::Reply;
use crate::saved::{Changes, SavedFeed, SavedSeen};
use crate::stats::Stats;
use crate::wake::{Deadline, Timed};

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
    /// The client is shutting down, and starts no further comparison with the Stores.
    is_leaving: bool,
    /// When recovery must next be driven.
    recovery_deadline: Deadline,
}

/// A message that gossipsub has brought or has taken from us.
#[derive(Debug)]
pub(crate) struct Relayed {
    pub(crate) peer: PeerId,
    pub(crate) shard: PubsubTopic,
    pub(crate) message: WakuMessage,
    /// The size in bytes of the buffer that the message was decoded from.
    pub(crate) frame_len: usize,
}

/// What came of a message that was pushed or relayed.
#[derive(Debug, Default)]
#[must_use]
pub(crate) struct Live {
    /// Its hash on the wire, if a subscription wanted it.
    pub(crate) hash: Option<MessageHash>,
    /// Whether [`Receiving::drive`] now has something to do. That is rare.
    pub(crate) has_made_work: bool,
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
        self.filter.is_stale = true;
        self.mesh.is_stale = true;
        self.review_recoveries();
        &mut self.feeds
    }

    /// Has the next drive look at every recovery, and not only at those whose wait is over.
    pub(crate) fn review_recoveries(&mut self) {
        self.recovery.is_stirred = true;
    }

    /// The peers have been driven. `has_changed` says whether the connections or the pools differ.
    pub(crate) fn handle_peers_driven(&mut self, has_changed: bool) {
        self.filter.is_stale |= has_changed;
        self.review_recoveries();
    }

    pub(crate) fn sync(&mut self, cx: &Context, id: SubscriptionId) {
        self.recovery.sync(cx.now.mono, &self.feeds, &self.feeds.of_subscription(id));
    }

    pub(crate) fn pop(&mut self, cx: &Context, id: SubscriptionId) -> Option<Item> {
        self.feeds.pop(cx, id)
    }

    pub(crate) fn acknowledge(&mut self, cx: &Context, id: SubscriptionId) {
        self.feeds.acknowledge(cx, id);
    }

    /// Whether a recovery may be waiting for room in this subscription.
    pub(crate) fn is_blocking_recovery(&self, cx: &Context, id: SubscriptionId) -> bool {
        !self.recovery.tasks.is_empty() && !self.feeds.subscription_has_room(cx, id)
    }

    /// How many Filter peers it takes to hold each topic once. A peer's limit is over all shards,
    /// so every shard with subscriptions needs as many as all topics together.
    pub(crate) fn filter_shares(&self, shard: &PubsubTopic) -> usize {
        if self.feeds.topic_count(shard) == 0 {
            return 1;
        }
        self.feeds.total_topics().div_ceil(session::CAPACITY)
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
        self.is_leaving = true;
        self.filter.leave(cx.now.mono);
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
            everything: everything(),
            is_leaving: false,
            recovery_deadline: Deadline::NONE,
        }
    }

    /// Takes a Filter push. `own` has the hashes of our own messages.
    pub(crate) fn handle_push(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        own: &Dedup,
        connection: ConnectionId,
        frame: Bytes,
    ) -> Live {
        let Some(peer) = peers.peer(connection) else { return Live::default() };
        let frame_len = frame.len();
        let Ok(Push { pubsub_topic, message, .. }) = Push::decode(frame) else {
            self.handle_malformed_push(cx, connection, peer);
            return Live { hash: None, has_made_work: true };
        };
        // go-waku may leave out the pubsub topic.
        let guess =
            || self.feeds.shards().find(|it| self.wants(it, message.content_topic())).cloned();
        let shard = pubsub_topic.or_else(guess);
        let ids =
            shard.as_ref().map_or(&[][..], |shard| self.feeds.of(shard, message.content_topic()));
        let (Some(shard), Some((&last, others))) = (shard, ids.split_last()) else {
            let has_made_work =
                peers.connection(connection).is_some_and(|conn| self.filter.handle_stray(cx, conn));
            return Live { hash: None, has_made_work };
        };
        let others = others.to_vec();

        let mut has_made_work = self.filter.lift_shadow(cx, &mut self.feeds, connection);
        let arrival = Arrival::new((shard, message), peer, false, own).detach_from(frame_len);
        arrival.compare_clocks(cx);
        let hash = arrival.wire_hash;
        if self.filter.handle_push(cx.now, connection, &arrival.received.pubsub_topic, &hash)
            && self.feeds.is_news(&cx.config, last, &hash)
        {
            self.filter.handle_news(cx.now.mono, Some(connection), &arrival);
            has_made_work = true;
        }
        for id in others {
            self.feeds.deliver(cx, id, arrival.clone());
        }
        self.feeds.deliver(cx, last, arrival);
        has_made_work |= self.feeds.needs_recovery(&cx.config);
        Live { hash: Some(hash), has_made_work }
    }

    /// Takes a relayed message. `own` has the hashes of our own messages.
    pub(crate) fn handle_relayed(
        &mut self,
        cx: &mut Context,
        own: &Dedup,
        relayed: Relayed,
    ) -> Live {
        let Relayed { peer, shard, message, frame_len } = relayed;
        let mut ids = self.feeds.of(&shard, message.content_topic()).to_vec();
        ids.extend(self.feeds.of(&shard, &self.everything));
        if ids.is_empty() {
            return Live::default();
        }
        let arrival = Arrival::new((shard, message), peer, false, own).detach_from(frame_len);
        arrival.compare_clocks(cx);
        for id in ids {
            self.feeds.deliver(cx, id, arrival.clone());
        }
        Live { hash: Some(arrival.wire_hash), has_made_work: self.feeds.needs_recovery(&cx.config) }
    }

    pub(crate) fn handle_malformed_push(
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
    }

    pub(crate) fn handle_filter_reply(&mut self, cx: &mut Context, peers: &Peers, reply: &Reply) {
        self.filter.handle_reply(cx, peers, &mut self.feeds, reply);
    }

    pub(crate) fn handle_store_reply(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        own: &Dedup,
        task: RecoveryId,
        reply: &Reply,
    ) {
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
        task: RecoveryId,
        reply: &Reply,
    ) {
        if let Some(task) = self.recovery.tasks.get_mut(&task) {
            task.handle_survey_reply(cx, peers, reply);
        }
    }

    /// The device slept or its clock was set. `before` is the last wall reading that we had, and
    /// `set_back` how far the clock has gone the wrong way.
    pub(crate) fn handle_sleep(&mut self, cx: &mut Context, before: Timestamp, set_back: Duration) {
        let proof = self.filter.handle_wake(cx.now.mono).or(self.mesh.oldest_proof());
        let since = proof.map_or(before, |proof| proof.min(before));
        self.recovery.excuse();
        self.feeds.clock_steady_since = cx.now.mono;
        for id in self.feeds.subscribed() {
            self.feeds.doubt(cx, id, since);
        }
        self.set_back(cx, set_back);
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

    pub(crate) fn drive(&mut self, cx: &mut Context, peers: &Peers) {
        if cx.config.relay {
            self.mesh.drive(cx, peers, &mut self.feeds);
        } else {
            self.filter.drive(cx, peers, &mut self.feeds);
        }
        self.recovery_deadline = Deadline::NONE;
        if !cx.restrictions.allow_background_fetches() {
            self.recovery.excuse();
        } else if !self.is_leaving {
            self.recovery.drive(cx, peers, &mut self.feeds);
            self.recovery_deadline = self.recovery.deadline(cx.now.mono);
        }
    }

    pub(crate) fn save(&mut self, changes: &mut Changes) {
        self.feeds.save(changes);
    }

    pub(crate) fn measure(&self, stats: &mut Stats) {
        let (queued, remembered) = self.feeds.size();
        (stats.queued_messages, stats.dedup_entries) = (queued as u64, remembered as u64);
        stats.recoveries = self.recovery.tasks.len() as u64;
    }
}

impl Timed for Receiving {
    fn deadline(&self) -> Deadline {
        self.recovery_deadline.min(self.filter.deadline())
    }
}
