//! Keeps our topics subscribed at the Filter peers, and notices when that may have lapsed.
//!
//! There is one [`Session`] for each Filter peer, which decides what to ask of it. A peer *holds* a
//! topic once it has confirmed our subscription to it, and a topic is live while some peer holds
//! it. [`assign`] decides which peer should hold which topics, and a [`Monitor`] for each shard
//! finds the peers that hold a topic and yet do not push its messages.

mod assign;
mod monitor;
mod session;
mod spread;

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use waku_proto::filter::{self, Action};
use waku_proto::{Protocol, PubsubTopic, Status, Timestamp, Wire};

use self::monitor::{Miss, Monitor};
pub(super) use self::session::MAX_TOPICS_PER_SESSION;
use self::session::{Answer, Request, Session};
use super::arrival::Arrival;
use super::changes::LiveChange;
use super::feeds::Feeds;
use crate::boundary::ConnectionId;
use crate::clock::Offset;
use crate::context::Context;
use crate::peer_info::{PeerFailure, Service};
use crate::peers::{Connection, Peers};
use crate::position::Topic;
use crate::report::Report;
use crate::request::{Purpose, Reply};
use crate::time::{Instant, Now, earliest};
use crate::timers::Timers;
use crate::wake::{Deadline, TimeoutReason};

/// Our subscriptions at all the Filter peers.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Filter {
    sessions: BTreeMap<ConnectionId, Session>,
    /// The sessions whose node may still be pushing into an earlier, dead connection of ours, and
    /// until when. What they hold does not count until then, or until a push of theirs arrives.
    stale_connection_until: Timers<ConnectionId>,
    monitors: BTreeMap<PubsubTopic, Monitor>,
    /// Whether the topics, the peers or the sessions have changed since topics were last assigned.
    must_reassign: bool,
    /// How many topics found no room at any peer when they were last assigned.
    unassigned_topics: usize,
    /// Whether the client is shutting down, and so subscribes to nothing more.
    is_leaving: bool,
}

/// Driving the sessions.
impl Filter {
    /// Has the next drive work out again which peer should hold which topics.
    pub(super) fn reassign_topics(&mut self) {
        self.must_reassign = true;
    }

    /// Drops the sessions whose peer has gone or has stopped offering Filter. This comes before
    /// each call of [`Self::drive`].
    #[must_use]
    pub(super) fn drop_ended_sessions(&mut self, peers: &Peers) -> Vec<LiveChange> {
        let mut changes = Vec::new();
        if !self.must_reassign {
            return changes;
        }
        let has_ended = |id: &ConnectionId| {
            peers.connection(*id).is_none_or(|conn| conn.protocol(Service::Filter).is_none())
        };
        let ended: Vec<_> = self.sessions.extract_if(.., |id, _| has_ended(id)).collect();
        for (id, mut session) in ended {
            self.stale_connection_until.cancel(&id);
            changes.extend(self.handle_loss(id, session.lose_all(), session.last_known_alive()));
        }
        changes
    }

    /// Assigns the topics if that is needed, acts on the timeouts that have come, and sends the
    /// requests that are due.
    #[must_use]
    pub(super) fn drive(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        feeds: &Feeds,
    ) -> Vec<LiveChange> {
        let mut changes = Vec::new();
        if self.must_reassign && !self.is_leaving {
            changes = self.assign(cx, peers, feeds);
        }
        self.must_reassign = false;

        while let Some(id) = self.stale_connection_until.first_due(cx.now.mono) {
            changes.extend(self.confirm_pushes(cx.now, id).unwrap_or_default());
        }
        self.handle_missed_pushes(cx);
        for (id, session) in &mut self.sessions {
            if let Some(conn) = peers.connection(*id)
                && let Some(request) = session.poll_request(cx.now)
            {
                send_request(cx, conn, request);
            }
        }
        changes
    }

    fn handle_missed_pushes(&mut self, cx: &mut Context) {
        let now = cx.now.mono;
        let misses = self.monitors.values_mut().flat_map(|monitor| monitor.handle_timeout(now));
        for Miss { connection, is_conclusive } in misses {
            cx.stats.missed_pushes += 1;
            if let Some(session) = self.sessions.get_mut(&connection) {
                session.verify(now);
            }
            if is_conclusive {
                let failure = PeerFailure::MissedPushes;
                cx.reports.push(Report::Suspect(connection, Service::Filter, failure));
            }
        }
    }

    /// Takes the reply to a session's request.
    #[must_use]
    pub(super) fn handle_reply(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        reply: &Reply,
    ) -> Vec<LiveChange> {
        let id = reply.connection;
        let Some(session) = self.sessions.get_mut(&id) else { return Vec::new() };
        let last_known_alive = session.last_known_alive();
        let was_catching_up = session.is_catching_up();
        let answer = Answer::from_failure(reply.failure());
        let effect = session.handle_answer(cx.now, cx.upkeep, &mut cx.rng, answer);
        // The peers that this one replaces have kept their topics until now.
        if was_catching_up && !session.is_catching_up() {
            self.must_reassign = true;
        }

        match (reply.failure(), peers.connection(id)) {
            (None, Some(conn)) => conn.report_success(cx, Service::Filter),
            (Some(failure), _) if effect.is_peer_at_fault => cx.blame(reply, failure),
            _ => {}
        }
        if answer == Answer::Refused(Status::NotFound) && !effect.lost.is_empty() {
            cx.stats.filter_renewals += 1;
        }

        let mut changes = Vec::new();
        if !self.stale_connection_until.contains(&id) {
            changes.extend(effect.gained.into_iter().map(now_live));
        }
        changes.extend(self.handle_loss(id, effect.lost, last_known_alive));
        changes
    }

    /// A peer has stopped holding `topics`, at some time after `last_known_alive`.
    fn handle_loss(
        &mut self,
        id: ConnectionId,
        topics: Vec<Topic>,
        last_known_alive: Now,
    ) -> Vec<LiveChange> {
        let mut changes = Vec::new();
        for topic in topics {
            let (shard, _) = &topic;
            if let Some(monitor) = self.monitors.get_mut(shard) {
                monitor.clear_misses(id);
            }
            let holders = self.reachable().filter_map(|(_, it)| it.topics().held_since(&topic));
            let held_since = holders.map(|since| since.mono).min();
            // Nothing is missing if another peer has held the topic all along. Should that one
            // have failed too, the gap is suspected when we find that out.
            if held_since.is_none_or(|since| since > last_known_alive.mono) {
                let since = last_known_alive.wall;
                changes.push(LiveChange::SuspectGap { topic: topic.clone(), since });
            }
            changes.push(LiveChange::SetLive { topic, is_live: held_since.is_some() });
        }
        changes
    }

    /// The sessions whose pushes reach us.
    fn reachable(&self) -> impl Iterator<Item = (&ConnectionId, &Session)> {
        self.sessions.iter().filter(|(id, _)| !self.stale_connection_until.contains(id))
    }

    pub(super) fn deadline(&self) -> Deadline {
        let requests = self.sessions.values().map(Session::poll_timeout);
        let samples = self.monitors.values().map(Monitor::poll_timeout);
        Deadline::new(TimeoutReason::FilterRequest, earliest(requests))
            .or(TimeoutReason::MissedPush, earliest(samples))
            .or(TimeoutReason::StaleConnection, self.stale_connection_until.next())
    }
}

/// Pushes.
impl Filter {
    /// Pushes on this connection reach us from now on, so the topics that its peer holds are live.
    /// Returns `None` if that was known already, as it nearly always is.
    #[must_use]
    pub(super) fn confirm_pushes(&mut self, now: Now, id: ConnectionId) -> Option<Vec<LiveChange>> {
        if !self.stale_connection_until.contains(&id) {
            return None;
        }
        self.stale_connection_until.cancel(&id);
        let session = self.sessions.get_mut(&id)?;
        session.reset_held_since(now);
        Some(session.topics().held().cloned().map(now_live).collect())
    }

    /// `from` has pushed a message that we want. Returns true if the shard's monitor needs a call
    /// of [`Self::handle_new_message`], should the message be new. On a busy topic it seldom does.
    pub(super) fn handle_push(&mut self, now: Now, from: ConnectionId, arrival: &Arrival) -> bool {
        if let Some(session) = self.sessions.get_mut(&from) {
            session.handle_sign_of_life(now);
        }
        let Some(monitor) = self.monitors.get_mut(&arrival.received.pubsub_topic) else {
            return false;
        };
        monitor.handle_push(from, &arrival.wire_hash);
        monitor.needs_new_messages(now.mono)
    }

    /// A message has been seen for the first time, in a push of `from` or else in a Store. Every
    /// other peer that held its topic when it was published should push it too.
    pub(super) fn handle_new_message(
        &mut self,
        now: Instant,
        from: Option<ConnectionId>,
        arrival: &Arrival,
    ) {
        let received = &arrival.received;
        let Some(monitor) = self.monitors.get_mut(&received.pubsub_topic) else { return };
        let should_push = |id: ConnectionId, session: &Session| {
            let topic = (received.pubsub_topic.clone(), received.content_topic().clone());
            let held_since = session.topics().held_since(&topic);
            Some(id) != from
                && !self.stale_connection_until.contains(&id)
                && held_since.is_some_and(|since| since.wall <= arrival.timestamp)
        };
        let expected = self.sessions.iter().filter(|(id, session)| should_push(**id, session));
        monitor.handle_new_message(now, arrival.wire_hash, expected.map(|(id, _)| *id));
    }

    /// Takes a push on a topic that no subscription has. Returns true if the peer has sent so many
    /// of these that we now unsubscribe from all that it holds.
    pub(super) fn handle_stray_push(&mut self, cx: &mut Context, conn: &Connection) -> bool {
        cx.stats.stray_pushes += 1;
        let session = self.sessions.entry(conn.id).or_insert_with(|| Session::new(cx.now));
        let is_too_many = session.handle_stray_push(cx.now.mono);
        if is_too_many {
            cx.reports.push(Report::Blame(conn.peer, Service::Filter, PeerFailure::StrayPushes));
        }
        is_too_many
    }

    /// A push from this peer may have been lost on the way. That is harmless only for the topics
    /// that another peer holds, and only if that one has lost none.
    #[must_use]
    pub(super) fn handle_lost_push(&mut self, now: Now, from: ConnectionId) -> Vec<LiveChange> {
        let Some(session) = self.sessions.get_mut(&from) else { return Vec::new() };
        session.handle_lost_push(now.mono);

        let is_covered = |topic: &Topic| {
            self.reachable().any(|(_, other)| {
                other.topics().held_since(topic).is_some() && !other.is_losing_pushes(now.mono)
            })
        };
        let uncovered = self.sessions[&from].topics().held().filter(|topic| !is_covered(topic));
        uncovered.cloned().map(|topic| LiveChange::SuspectGap { topic, since: now.wall }).collect()
    }
}

/// Sleep, shutdown and health.
impl Filter {
    /// After sleep every subscription may have expired, and no peer is to blame for a missed push.
    pub(super) fn handle_sleep(&mut self, now: Instant) {
        for monitor in self.monitors.values_mut() {
            *monitor = Monitor::default();
        }
        for session in self.sessions.values_mut() {
            session.verify(now);
        }
    }

    pub(super) fn ping_now(&mut self, now: Instant) {
        for session in self.sessions.values_mut() {
            session.ping_now(now);
        }
    }

    /// The last time at which all our subscriptions are known to have been alive, if we have any.
    pub(super) fn last_known_alive(&self) -> Option<Timestamp> {
        let holders = self.sessions.values().filter(|session| session.topics().holds_any());
        holders.map(|session| session.last_known_alive().wall).min()
    }

    /// The time that we go by has moved by `step`, and earlier readings move with it.
    pub(super) fn handle_correction(&mut self, step: Offset) {
        for session in self.sessions.values_mut() {
            session.handle_correction(step);
        }
    }

    /// Has every session unsubscribe from all its topics.
    pub(super) fn leave(&mut self, now: Instant) {
        self.is_leaving = true;
        self.monitors.clear();
        for session in self.sessions.values_mut() {
            session.leave(now);
        }
    }

    pub(super) fn has_left(&self) -> bool {
        self.sessions.values().all(Session::is_unsubscribed)
    }

    /// How many peers that are not penalized hold topics of `shard`.
    pub(super) fn holders(&self, peers: &Peers, shard: &PubsubTopic) -> usize {
        let is_holder = |id: ConnectionId, session: &Session| {
            !is_gone_or_penalized(peers, id) && session.topics().holds_any_on(shard)
        };
        self.reachable().filter(|(id, session)| is_holder(**id, session)).count()
    }
}

fn now_live(topic: Topic) -> LiveChange {
    LiveChange::SetLive { topic, is_live: true }
}

fn is_gone_or_penalized(peers: &Peers, id: ConnectionId) -> bool {
    peers.connection(id).is_none_or(|conn| conn.is_penalized(Service::Filter))
}

fn send_request(cx: &mut Context, conn: &Connection, request: Request) {
    let Request { action, topics } = request;
    match action {
        Action::Ping => cx.stats.filter_pings += 1,
        Action::Subscribe => {
            cx.stats.filter_subscribes += 1;
            cx.reports.push(Report::Subscribing(conn.id));
        }
        _ => cx.stats.filter_unsubscribes += 1,
    }
    let mut request = filter::Request::new(cx.request_id(), action);
    if let Some((shard, _)) = topics.first().cloned() {
        let content_topics = topics.into_iter().map(|(_, content_topic)| content_topic).collect();
        request = request.with_topics(shard, content_topics);
    }
    cx.ask(conn, Protocol::FilterSubscribe, request.to_frame(), Purpose::Filter);
}
