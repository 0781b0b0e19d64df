//! Decides which topics each Filter session should hold.
//!
//! The members of a shard's Filter pool hold its topics. A peer that has left the pool keeps them
//! until its successors have them, so that a change of peers opens no gap.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use waku_proto::{ContentTopic, PubsubTopic};

use super::session::{MAX_TOPICS_PER_SESSION, Session};
use super::spread::{Limits, Wanted, spread};
use super::{Filter, is_gone_or_penalized};
use crate::boundary::ConnectionId;
use crate::context::Context;
use crate::notification::{Notification, Warning};
use crate::peer_info::Service;
use crate::peers::{Connection, Peers};
use crate::position::Topic;
use crate::receiving::changes::LiveChange;
use crate::receiving::feeds::Feeds;
use crate::time::Now;

/// The topics that each peer should hold.
type Assignment = BTreeMap<ConnectionId, BTreeSet<Topic>>;

impl Filter {
    /// Gives each session the topics that it should hold, and takes away those that it need not.
    pub(super) fn assign(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        feeds: &Feeds,
    ) -> Vec<LiveChange> {
        self.monitors.retain(|shard, _| feeds.has_shard(shard));
        for shard in feeds.shards() {
            self.monitors.entry(shard.clone()).or_default();
        }

        let assignment = self.spread_topics(cx, peers, feeds);
        // A peer that is being dialled may yet make room for the topics that have none.
        if !peers.is_dialling() {
            self.warn_of_unassigned(cx, unassigned(peers, feeds, &assignment));
        }

        let mut changes = Vec::new();
        for (id, topics) in &assignment {
            if let Some(conn) = peers.connection(*id) {
                changes.extend(self.give_topics(cx.now, conn, topics));
            }
        }
        changes.extend(self.release_topics(cx.now, peers, feeds, &assignment));
        changes
    }

    /// Spreads each shard's topics over its pool. Penalized peers come last, and a topic stays with
    /// a working peer that has it already.
    fn spread_topics(&self, cx: &Context, peers: &Peers, feeds: &Feeds) -> Assignment {
        let mut pools = Vec::new();
        for shard in feeds.shards() {
            let mut pool = peers.pool(shard, Service::Filter).to_vec();
            pool.sort_by_key(|id| is_gone_or_penalized(peers, *id));
            pools.push((shard, pool));
        }
        let mut wanted = Vec::new();
        for (shard, pool) in &pools {
            wanted.extend(feeds.topics(shard).map(|topic| Wanted { topic, peers: pool }));
        }

        let limits = Limits { copies: cx.config.pool_size, per_peer: MAX_TOPICS_PER_SESSION };
        let has_already = |id: ConnectionId, topic: &Topic| {
            !is_gone_or_penalized(peers, id)
                && self.sessions.get(&id).is_some_and(|session| session.topics().wants(topic))
        };
        spread(&wanted, limits, has_already)
    }

    /// Warns the application if there are more topics without a holder than there were.
    fn warn_of_unassigned(&mut self, cx: &mut Context, topics: Vec<ContentTopic>) {
        let has_grown = topics.len() > self.unassigned_topics;
        self.unassigned_topics = topics.len();
        if has_grown {
            cx.notify(Notification::Warning(Warning::TooManyTopics { topics }));
        }
    }

    /// Has the session on `conn` take on `topics`, and starts one if there is none.
    fn give_topics(
        &mut self,
        now: Now,
        conn: &Connection,
        topics: &BTreeSet<Topic>,
    ) -> Vec<LiveChange> {
        if !self.sessions.contains_key(&conn.id) && now.mono < conn.stale_connection_until {
            self.stale_connection_until.set(conn.id, conn.stale_connection_until);
        }
        let session = self.sessions.entry(conn.id).or_insert_with(|| Session::new(now));
        session.forget_old_failures(now.mono);

        // What it holds for a pool that it has left gives way here only if the room is needed.
        let mut released = Vec::new();
        if session.topics().wanted_count() + topics.len() > MAX_TOPICS_PER_SESSION {
            released = session.retain_topics(now.mono, |topic| topics.contains(topic));
        }
        session.add_topics(topics.iter().cloned());
        let last_known_alive = session.last_known_alive();
        self.handle_loss(conn.id, released, last_known_alive)
    }

    /// Has each session let go of the topics that are not assigned to it. Those that are still
    /// subscribed to stay for as long as a member of their shard's pool is taking on new topics.
    fn release_topics(
        &mut self,
        now: Now,
        peers: &Peers,
        feeds: &Feeds,
        assignment: &Assignment,
    ) -> Vec<LiveChange> {
        let is_catching_up = |shard: &PubsubTopic| {
            let mut pool = peers.pool(shard, Service::Filter).iter();
            pool.any(|id| self.sessions.get(id).is_some_and(Session::is_catching_up))
        };
        let in_handover: Vec<_> = feeds.shards().filter(|shard| is_catching_up(shard)).collect();
        let awaits_successor = |topic: &Topic| {
            let (shard, content_topic) = topic;
            in_handover.contains(&shard) && !feeds.ids_of_topic(shard, content_topic).is_empty()
        };

        let mut changes = Vec::new();
        for id in self.sessions.keys().copied().collect::<Vec<_>>() {
            let Some(session) = self.sessions.get_mut(&id) else { continue };
            let is_assigned =
                |topic: &Topic| assignment.get(&id).is_some_and(|topics| topics.contains(topic));
            let released = session
                .retain_topics(now.mono, |topic| is_assigned(topic) || awaits_successor(topic));
            let last_known_alive = session.last_known_alive();
            let losses = self.handle_loss(id, released, last_known_alive);
            if is_gone_or_penalized(peers, id) {
                changes.extend(losses);
            } else {
                changes.extend(losses.into_iter().map(LiveChange::in_handover));
            }
        }
        changes
    }
}

/// The topics whose shard has Filter peers, none of which has room for them.
fn unassigned(peers: &Peers, feeds: &Feeds, assignment: &Assignment) -> Vec<ContentTopic> {
    let served = feeds.shards().filter(|shard| !peers.pool(shard, Service::Filter).is_empty());
    served
        .flat_map(|shard| feeds.topics(shard))
        .filter(|topic| !assignment.values().any(|topics| topics.contains(topic)))
        .map(|(_, content_topic)| content_topic)
        .collect()
}
