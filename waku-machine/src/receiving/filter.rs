//! Keeps our topics held by the Filter pools, and notices when that may have lapsed.

mod assign;

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use waku_proto::filter::{self, Action};
use waku_proto::{MessageHash, Protocol, PubsubTopic, Status, Timestamp, Wire};

use super::feeds::{Arrival, Feeds};
use super::monitor::Monitor;
use super::session::{Answer, Session};
use crate::boundary::ConnectionId;
use crate::clock::Offset;
use crate::context::Context;
use crate::peer_info::{PeerFailure, Service};
use crate::peers::{Connection, Peers};
use crate::position::Topic;
use crate::report::Report;
use crate::request::{Purpose, Reply};
use crate::time::{Instant, Now, earliest};
use crate::wake::{Deadline, TimeoutReason};

#[derive(Debug, Default)]
pub(super) struct Filter {
    sessions: BTreeMap<ConnectionId, Session>,
    /// Sessions whose pushes may be going into a dead connection, and until when. What they hold
    /// does not count.
    shadows: BTreeMap<ConnectionId, Instant>,
    monitors: BTreeMap<PubsubTopic, Monitor>,
    /// The topics or the sessions have changed, so who should hold what must be worked out again.
    pub(super) is_stale: bool,
    /// How many topics the application was last told have no holder.
    left_out: usize,
    is_leaving: bool,
}

impl Filter {
    pub(super) fn handle_reply(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        feeds: &mut Feeds,
        reply: &Reply,
    ) {
        let result = reply.failure().map_or(Ok(()), Err);
        let Some(session) = self.sessions.get_mut(&reply.connection) else { return };
        let answer = match &result {
            Ok(_) => Answer::Done,
            Err(PeerFailure::Disconnected) => Answer::Interrupted,
            Err(failure) => failure.status().map_or(Answer::Silence, Answer::Refused),
        };
        let (proof, was_catching_up) = (session.proof(), session.is_catching_up());
        let change = session.handle_answer(cx.now, &mut cx.rng, answer);
        self.is_stale |= was_catching_up && !session.is_catching_up();
        match (&result, peers.connection(reply.connection)) {
            (Ok(_), Some(conn)) => conn.report_success(cx, Service::Filter),
            (Err(failure), _) if change.is_at_fault => cx.blame(reply, failure),
            _ => {}
        }
        let was_forgotten = answer == Answer::Refused(Status::NotFound) && !change.lost.is_empty();
        cx.stats.filter_renewals += u64::from(was_forgotten);
        if !self.shadows.contains_key(&reply.connection) {
            change.gained.iter().for_each(|topic| feeds.set_live(cx, topic, true));
        }
        self.handle_loss(cx, feeds, reply.connection, &change.lost, proof);
    }

    /// The sessions that count.
    fn sound(&self) -> impl Iterator<Item = (&ConnectionId, &Session)> {
        self.sessions.iter().filter(|(id, _)| !self.shadows.contains_key(id))
    }

    /// Pushes on this connection reach us, from now on. Returns true if that was in doubt.
    pub(super) fn lift_shadow(
        &mut self,
        cx: &mut Context,
        feeds: &mut Feeds,
        id: ConnectionId,
    ) -> bool {
        let (Some(_), Some(session)) = (self.shadows.remove(&id), self.sessions.get_mut(&id))
        else {
            return false;
        };
        session.hold_from(cx.now);
        session.held().for_each(|topic| feeds.set_live(cx, topic, true));
        true
    }

    /// A peer has stopped holding `topics`, at some time after `proof`.
    fn handle_loss(
        &mut self,
        cx: &mut Context,
        feeds: &mut Feeds,
        id: ConnectionId,
        topics: &[Topic],
        proof: Now,
    ) {
        for topic in topics {
            let since =
                self.sound().filter_map(|(_, it)| it.held_since(topic)).map(|it| it.mono).min();
            // A peer that has held it all along has delivered, or will be found out in its turn.
            if since.is_none_or(|since| since > proof.mono) {
                feeds.doubt_topic(cx, topic, proof.wall);
            }
            feeds.set_live(cx, topic, since.is_some());
            if let Some(monitor) = self.monitors.get_mut(&topic.0) {
                monitor.excuse(id);
            }
        }
    }

    /// `from` has pushed a message that we want. Returns true if it matters whether that is news.
    pub(super) fn handle_push(
        &mut self,
        now: Now,
        from: ConnectionId,
        shard: &PubsubTopic,
        hash: &MessageHash,
    ) -> bool {
        if let Some(session) = self.sessions.get_mut(&from) {
            session.handle_proof(now);
        }
        let Some(monitor) = self.monitors.get_mut(shard) else { return false };
        monitor.handle_push(from, hash);
        monitor.wants_news(now.mono)
    }

    /// A message has been seen for the first time, live from a peer or in a Store.
    pub(super) fn handle_news(
        &mut self,
        now: Instant,
        from: Option<ConnectionId>,
        arrival: &Arrival,
    ) {
        let received = &arrival.received;
        let Some(monitor) = self.monitors.get_mut(&received.pubsub_topic) else { return };
        let should_push = |(id, session): &(&ConnectionId, &Session)| {
            let topic = (received.pubsub_topic.clone(), received.content_topic().clone());
            Some(**id) != from
                && !self.shadows.contains_key(id)
                && session.held_since(&topic).is_some_and(|it| it.wall <= arrival.stamp)
        };
        let expected = self.sessions.iter().filter(should_push).map(|(id, _)| *id);
        monitor.handle_news(now, arrival.wire_hash, expected);
    }

    /// Returns true if the peer is now to be unsubscribed from.
    pub(super) fn handle_stray(&mut self, cx: &mut Context, conn: &Connection) -> bool {
        cx.stats.stray_pushes += 1;
        let session = self.sessions.entry(conn.id).or_insert_with(|| Session::new(cx.now));
        let is_too_many = session.handle_stray(cx.now.mono);
        if is_too_many {
            cx.reports.push(Report::Blame(conn.peer, Service::Filter, PeerFailure::StrayPushes));
        }
        is_too_many
    }

    /// A push from this peer may have been lost on the way. That is harmless only for the topics that
    /// another peer holds, and only if that one has lost none.
    pub(super) fn handle_lost_push(
        &mut self,
        cx: &mut Context,
        feeds: &mut Feeds,
        from: ConnectionId,
    ) {
        let now = cx.now.mono;
        let Some(session) = self.sessions.get_mut(&from) else { return };
        session.handle_lost_push(now);
        let is_covered = |topic: &Topic| {
            self.sound().any(|(_, it)| it.held_since(topic).is_some() && !it.is_losing_pushes(now))
        };
        for topic in self.sessions[&from].held().filter(|topic| !is_covered(topic)) {
            feeds.doubt_topic(cx, topic, cx.now.wall);
        }
    }

    /// After sleep every subscription may have expired, and nobody has missed anything. Returns the
    /// time of the oldest proof.
    pub(super) fn handle_wake(&mut self, now: Instant) -> Option<Timestamp> {
        self.monitors.values_mut().for_each(|monitor| *monitor = Monitor::default());
        self.sessions.values_mut().for_each(|session| session.verify(now));
        let holders = self.sessions.values().filter(|session| session.held().next().is_some());
        holders.map(|session| session.proof().wall).min()
    }

    pub(super) fn handle_correction(&mut self, step: Offset) {
        self.sessions.values_mut().for_each(|session| session.handle_correction(step));
    }

    pub(super) fn leave(&mut self, now: Instant) {
        self.is_leaving = true;
        self.monitors.clear();
        self.sessions.values_mut().for_each(|session| session.leave(now));
    }

    pub(super) fn has_left(&self) -> bool {
        self.sessions.values().all(Session::is_blank)
    }

    /// How many peers that are not benched hold topics of `shard`.
    pub(super) fn holders(&self, peers: &Peers, shard: &PubsubTopic) -> usize {
        let holds = |(id, session): &(&ConnectionId, &Session)| {
            peers.connection(**id).is_some_and(|conn| !conn.is_penalized(Service::Filter))
                && session.held().any(|(it, _)| it == shard)
        };
        self.sound().filter(holds).count()
    }

    pub(super) fn drive(&mut self, cx: &mut Context, peers: &Peers, feeds: &mut Feeds) {
        if core::mem::take(&mut self.is_stale) {
            self.drop_sessions(cx, peers, feeds);
            if !self.is_leaving {
                self.assign(cx, peers, feeds);
            }
        }
        while let Some((&id, _)) = self.shadows.iter().find(|(_, until)| **until <= cx.now.mono) {
            self.lift_shadow(cx, feeds, id);
        }
        for (id, is_conclusive) in
            self.monitors.values_mut().flat_map(|it| it.handle_timeout(cx.now.mono))
        {
            cx.stats.missed_pushes += 1;
            self.sessions.entry(id).and_modify(|session| session.verify(cx.now.mono));
            if is_conclusive {
                cx.reports.push(Report::Suspect(id, Service::Filter, PeerFailure::MissedPushes));
            }
        }
        for (id, session) in &mut self.sessions {
            let Some(conn) = peers.connection(*id) else { continue };
            let Some(super::session::Request { action, topics }) = session.poll_request(cx.now)
            else {
                continue;
            };
            match action {
                Action::Ping => cx.stats.filter_pings += 1,
                Action::Subscribe => {
                    cx.stats.filter_subscribes += 1;
                    cx.reports.push(Report::Subscribing(*id));
                }
                _ => cx.stats.filter_unsubscribes += 1,
            }
            let mut request = filter::Request::new(cx.request_id(), action);
            if let Some((shard, _)) = topics.first().cloned() {
                request =
                    request.with_topics(shard, topics.into_iter().map(|(_, it)| it).collect());
            }
            cx.ask(conn, Protocol::FilterSubscribe, request.to_frame(), Purpose::Filter);
        }
    }

    fn drop_sessions(&mut self, cx: &mut Context, peers: &Peers, feeds: &mut Feeds) {
        let is_gone = |id: &ConnectionId| {
            peers.connection(*id).and_then(|it| it.protocol(Service::Filter)).is_none()
        };
        let gone: Vec<_> = self.sessions.extract_if(.., |id, _| is_gone(id)).collect();
        for (id, mut session) in gone {
            self.shadows.remove(&id);
            self.handle_loss(cx, feeds, id, &session.lose_all(), session.proof());
        }
    }

    pub(super) fn deadline(&self) -> Deadline {
        let requests = self.sessions.values().map(Session::poll_timeout);
        let samples = self.monitors.values().map(Monitor::poll_timeout);
        Deadline::new(TimeoutReason::FilterRequest, earliest(requests))
            .or(TimeoutReason::MissedPush, earliest(samples))
            .or(TimeoutReason::StaleConnection, self.shadows.values().copied().min())
    }
}
