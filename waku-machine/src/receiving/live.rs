//! Takes live messages to the feeds, and has the feeds apply what Filter and the mesh find out.
//!
//! [`Receiving::handle_push`] and [`Receiving::handle_relayed`] run for every message, so they
//! allocate and look up as little as they can, and seldom ask for the part to be driven.

use waku_proto::filter::Push;
use waku_proto::{Bytes, MessageHash, PeerId, PubsubTopic, WakuMessage, Wire};

use super::Receiving;
use super::arrival::Arrival;
use crate::boundary::ConnectionId;
use crate::context::Context;
use crate::dedup::Dedup;
use crate::ids::FeedId;
use crate::peer_info::{PeerFailure, Service};
use crate::peers::Peers;
use crate::report::Report;
use crate::request::Reply;

/// A message that gossipsub has brought us, or has accepted from us for publishing.
#[derive(Debug)]
pub(crate) struct Relayed {
    /// The peer that forwarded it. For a message of our own, this is any relay peer.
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
    /// The message's hash on the wire, if a subscription wanted it.
    pub(crate) hash: Option<MessageHash>,
    /// Whether [`Receiving::drive`] now has something to do. That is rare.
    pub(crate) has_made_work: bool,
}

/// Filter, in a light client.
impl Receiving {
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
        let topic = message.content_topic();
        let Some(shard) = pubsub_topic.or_else(|| self.feeds.shard_with(topic).cloned()) else {
            return self.handle_stray_push(cx, peers, connection);
        };
        // A topic nearly always has just one feed. The message is then moved into that one, and
        // the empty list of the others allocates nothing.
        let Some((&last_feed, other_feeds)) = self.feeds.ids_of_topic(&shard, topic).split_last()
        else {
            return self.handle_stray_push(cx, peers, connection);
        };
        let other_feeds = other_feeds.to_vec();

        let mut arrival = Arrival::live(shard, message, peer, own);
        arrival.received.detach_from(frame_len);
        let hash = arrival.wire_hash;
        let filter_has_work = self.show_push_to_filter(cx, connection, last_feed, &arrival);
        arrival.compare_with_clock(&mut cx.clock);
        for id in other_feeds {
            self.feeds.deliver(cx, id, arrival.clone());
        }
        self.feeds.deliver(cx, last_feed, arrival);

        let has_made_work = filter_has_work || self.feeds.needs_recovery(&cx.config);
        Live { hash: Some(hash), has_made_work }
    }

    /// Lets Filter learn from a push that `feed` is about to be given. Returns true if that may
    /// have changed one of Filter's deadlines.
    fn show_push_to_filter(
        &mut self,
        cx: &mut Context,
        connection: ConnectionId,
        feed: FeedId,
        arrival: &Arrival,
    ) -> bool {
        let mut has_work = false;
        if let Some(changes) = self.filter.confirm_pushes(cx.now, connection) {
            self.feeds.apply_live_changes(cx, changes);
            has_work = true;
        }
        let is_monitored = self.filter.handle_push(cx.now, connection, arrival);
        if is_monitored && self.feeds.is_first_push(&cx.config, feed, &arrival.wire_hash) {
            self.filter.handle_new_message(cx.now.mono, Some(connection), arrival);
            has_work = true;
        }
        has_work
    }

    /// Takes a push on a topic that no subscription has.
    fn handle_stray_push(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        connection: ConnectionId,
    ) -> Live {
        let Some(conn) = peers.connection(connection) else { return Live::default() };
        let must_unsubscribe = self.filter.handle_stray_push(cx, conn);
        Live { hash: None, has_made_work: must_unsubscribe }
    }

    /// Takes a push that could not be decoded.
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

    /// A push on this connection was refused or could not be read, so its message may be missing.
    pub(crate) fn handle_lost_push(&mut self, cx: &mut Context, connection: ConnectionId) {
        let changes = self.filter.handle_lost_push(cx.now, connection);
        self.feeds.apply_live_changes(cx, changes);
    }

    /// Takes the reply to a Filter subscribe, unsubscribe or ping.
    pub(crate) fn handle_filter_reply(&mut self, cx: &mut Context, peers: &Peers, reply: &Reply) {
        let changes = self.filter.handle_reply(cx, peers, reply);
        self.feeds.apply_live_changes(cx, changes);
    }

    pub(super) fn drive_filter(&mut self, cx: &mut Context, peers: &Peers) {
        // This is applied first, so that the application hears of an interruption before it is
        // warned that the remaining peers have no room for all its topics.
        let changes = self.filter.drop_ended_sessions(peers);
        self.feeds.apply_live_changes(cx, changes);

        let changes = self.filter.drive(cx, peers, &self.feeds);
        self.feeds.apply_live_changes(cx, changes);
    }
}

/// Gossipsub, in a relay client.
impl Receiving {
    /// Takes a relayed message. `own` has the hashes of our own messages.
    pub(crate) fn handle_relayed(
        &mut self,
        cx: &mut Context,
        own: &Dedup,
        relayed: Relayed,
    ) -> Live {
        let Relayed { peer, shard, message, frame_len } = relayed;
        let mut feeds = self.feeds.ids_of_topic(&shard, message.content_topic()).to_vec();
        feeds.extend(self.feeds.ids_of_topic(&shard, &self.wildcard_topic));
        if feeds.is_empty() {
            return Live::default();
        }

        let mut arrival = Arrival::live(shard, message, peer, own);
        arrival.received.detach_from(frame_len);
        arrival.compare_with_clock(&mut cx.clock);
        for id in feeds {
            self.feeds.deliver(cx, id, arrival.clone());
        }
        Live { hash: Some(arrival.wire_hash), has_made_work: self.feeds.needs_recovery(&cx.config) }
    }

    pub(super) fn drive_mesh(&mut self, cx: &mut Context, peers: &Peers) {
        let changes = self.mesh.drive(cx.now, peers, &self.feeds);
        self.feeds.apply_live_changes(cx, changes);
    }
}
