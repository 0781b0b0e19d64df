//! Decides which topics each Filter session should hold.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use waku_proto::PubsubTopic;

use super::Filter;
use crate::boundary::ConnectionId;
use crate::context::Context;
use crate::notification::{Notification, Warning};
use crate::peer_info::Service;
use crate::peers::Peers;
use crate::position::Topic;
use crate::receiving::feeds::Feeds;
use crate::receiving::session::{CAPACITY, Session};
use crate::receiving::spread::spread;

type Plan = BTreeMap<ConnectionId, BTreeSet<Topic>>;

impl Filter {
    /// Has the members of each pool hold their shard's topics. One that has left the pool keeps them
    /// until its successors have them.
    pub(super) fn assign(&mut self, cx: &mut Context, peers: &Peers, feeds: &mut Feeds) {
        self.monitors.retain(|shard, _| feeds.topic_count(shard) > 0);
        for shard in feeds.shards() {
            self.monitors.entry(shard.clone()).or_default();
        }

        let plan = self.plan(cx, peers, feeds);
        for (&id, topics) in &plan {
            let Some(conn) = peers.connection(id) else { continue };
            let session = self.sessions.entry(id).or_insert_with(|| {
                self.shadows.extend(
                    (cx.now.mono < conn.stale_connection_until)
                        .then_some((id, conn.stale_connection_until)),
                );
                Session::new(cx.now)
            });
            // What it holds for a pool that it has left gives way only if the room is needed.
            let is_crowded = session.wanted_count() + topics.len() > CAPACITY;
            let keep = |topic: &Topic| topics.contains(topic) || !is_crowded;
            let released = session.retarget(cx.now.mono, keep, topics.iter().cloned());
            let proof = session.proof();
            self.handle_loss(cx, feeds, id, &released, proof);
        }
        self.release(cx, peers, feeds, &plan);
    }

    fn plan(&mut self, cx: &mut Context, peers: &Peers, feeds: &Feeds) -> Plan {
        let is_penalized =
            |id| peers.connection(id).is_none_or(|conn| conn.is_penalized(Service::Filter));
        let members = |shard| {
            let mut members = peers.pool(shard, Service::Filter).to_vec();
            members.sort_by_key(|id| is_penalized(*id));
            (shard, members)
        };
        let pools: Vec<_> = feeds.shards().map(members).collect();
        let topics: Vec<_> = (pools.iter())
            .flat_map(|(shard, members)| {
                feeds.topics(shard).map(|topic| (((*shard).clone(), topic.clone()), &members[..]))
            })
            .collect();
        let is_there = |topic: &Topic, id| {
            !is_penalized(id) && self.sessions.get(&id).is_some_and(|session| session.wants(topic))
        };
        let plan = spread(&topics, (cx.config.pool_size, CAPACITY), is_there);

        if !peers.is_dialling() {
            let is_left_out = |(topic, members): &&(Topic, &[ConnectionId])| {
                !members.is_empty() && !plan.values().any(|held| held.contains(topic))
            };
            let topics: Vec<_> =
                topics.iter().filter(is_left_out).map(|(it, _)| it.1.clone()).collect();
            if core::mem::replace(&mut self.left_out, topics.len()) < topics.len() {
                cx.notify(Notification::Warning(Warning::TooManyTopics { topics }));
            }
        }
        plan
    }

    /// Lets go of what is not in the plan, on shards whose pools have all that is.
    fn release(&mut self, cx: &mut Context, peers: &Peers, feeds: &mut Feeds, plan: &Plan) {
        let is_changing = |shard: &&PubsubTopic| {
            let mut members = peers.pool(shard, Service::Filter).iter();
            members.any(|id| self.sessions.get(id).is_some_and(Session::is_catching_up))
        };
        let changing: Vec<_> = feeds.shards().filter(is_changing).cloned().collect();
        for id in self.sessions.keys().copied().collect::<Vec<_>>() {
            let Some(session) = self.sessions.get_mut(&id) else { continue };
            let keep = |topic: &Topic| {
                plan.get(&id).is_some_and(|topics| topics.contains(topic))
                    || changing.contains(&topic.0) && !feeds.of_topic(topic).is_empty()
            };
            let released = session.retarget(cx.now.mono, keep, core::iter::empty());
            let proof = session.proof();
            self.handle_loss(cx, feeds, id, &released, proof);
        }
    }
}
