//! Who we are connected to, and who does which job on which shard.

mod book;
mod connection;
mod connections;
mod control;
mod discovery;
mod eviction;
mod liveness;
mod locality;
mod metadata;
mod need;
mod pool;
#[cfg(test)]
mod properties;
mod refresh;
mod retirement;
mod setup;
mod shard;
mod standing;
mod tier;
mod view;

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::identify::Identify;
use waku_proto::metadata::Metadata;
use waku_proto::{Bytes, PeerId, Protocol, PubsubTopic, Wire};

use self::book::Absence;
pub(crate) use self::connection::Connection;
use self::connections::{Connections, End};
use self::discovery::Discovery;
use self::metadata::Shards;
use self::need::Need;
pub(crate) use self::shard::STORE_POOL_SIZE;
use self::shard::ShardPeers;
use crate::boundary::{CloseCause, Command, ConnectionId, ErrandId, StreamId};
use crate::context::Context;
use crate::health::Health;
use crate::notification::Notification;
use crate::peer_info::{PeerFailure, Service};
use crate::relay::RelayCommand;
use crate::report::Report;
use crate::request::Reply;
use crate::saved::{Changes, Key, SavedPeer};
use crate::time::{Instant, earliest};
use crate::wake::{Deadline, Timed, TimeoutReason};

/// The pools are looked at again at least this often, since round-trip times change. On quiet
/// connections the pings come first, so this wakes nobody.
const MAINTENANCE: Duration = Duration::from_secs(15);
/// A shard keeps its pools this long after its last use.
const SHARD_MEMORY: Duration = Duration::from_secs(600);
/// A peer that was heard this recently need not be tested for an answer that is overdue.
const RECENTLY: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub(crate) struct Peers {
    connections: Connections,
    discovery: Discovery,
    /// Stands for a peer that is yet to be found. No key has this id.
    unknown: PeerId,
    shards: BTreeMap<PubsubTopic, ShardPeers>,
    /// The deadlines that the last drive has worked out. Those of the connections come on top.
    planned: Deadline,
    /// When the pools were last compared with the round-trip times.
    round_trips_compared_at: Instant,
    health_due: Option<Instant>,
}

impl Peers {
    pub(crate) fn new(cx: &mut Context, saved: Vec<SavedPeer>) -> Self {
        let mut connections = Connections::new(cx);
        let discovery = Discovery::new(cx, &mut connections.book, saved);
        let unknown = PeerId::from_bytes(&[0, 0]).expect("the empty multihash");
        Self {
            connections,
            discovery,
            unknown,
            shards: BTreeMap::new(),
            planned: Deadline::NONE,
            round_trips_compared_at: Instant::ZERO,
            health_due: None,
        }
    }

    /// Keeps pools for `topic` from now on. Returns true if it had none.
    pub(crate) fn use_shard(&mut self, cx: &Context, topic: &PubsubTopic) -> bool {
        if let Some(shard) = self.shards.get_mut(topic) {
            shard.last_used = cx.now.mono;
            return false;
        }
        self.shards.insert(topic.clone(), ShardPeers::new(cx));
        true
    }

    /// As [`Self::use_shard`], for a shard on which we send or listen. A relay client joins its mesh.
    /// Returns true if the pools or the mesh are new.
    pub(crate) fn join_shard(&mut self, cx: &mut Context, topic: &PubsubTopic) -> bool {
        let is_new = self.use_shard(cx, topic);
        if cx.config.relay
            && let Some(shard) = self.shards.get_mut(topic).filter(|shard| shard.mesh.is_none())
        {
            shard.mesh = Some(0);
            cx.relay(RelayCommand::Join { topic: topic.clone() });
            return true;
        }
        is_new
    }

    /// Sets for each shard how many Filter peers it takes to hold each topic once.
    pub(crate) fn set_filter_shares(&mut self, shares: impl Fn(&PubsubTopic) -> usize) {
        for (topic, shard) in &mut self.shards {
            shard.shares = shares(topic);
        }
    }

    pub(crate) fn handle_mesh(&mut self, topic: &PubsubTopic, peers: usize) {
        if let Some(mesh) = self.shards.get_mut(topic).and_then(|shard| shard.mesh.as_mut()) {
            self.connections.has_changed |= *mesh != peers;
            *mesh = peers;
        }
    }

    /// A relay client takes connections that others make, as long as it `takes_traffic`.
    pub(crate) fn handle_connected(
        &mut self,
        cx: &mut Context,
        id: ConnectionId,
        peer: PeerId,
        takes_traffic: bool,
    ) {
        match self.connections.setups.get_mut(&id) {
            Some(setup) if setup.peer == peer => setup.handle_connected(cx),
            Some(_) => {
                let failure = PeerFailure::Connection(alloc::format!("{peer} answered instead"));
                self.connections.end(cx, id, End::Dropped(failure));
            }
            None if self.connections.links.contains_key(&id) => {}
            None => {
                let is_welcome = id.is_inbound() && cx.config.relay && takes_traffic;
                if !(is_welcome && self.connections.accept(cx, id, peer)) {
                    cx.streams.command(Command::Disconnect { connection: id });
                }
            }
        }
    }

    pub(crate) fn handle_closed(&mut self, cx: &mut Context, id: ConnectionId, cause: CloseCause) {
        self.connections.end(cx, id, End::Closed(cause));
    }

    /// The peer has sent something. Returns true if that has ended a test of the connection.
    pub(crate) fn handle_traffic(&mut self, cx: &mut Context, id: ConnectionId) -> bool {
        let Some(conn) = self.connections.links.get_mut(&id) else { return false };
        conn.last_heard = cx.now.mono;
        let Some(time) = conn.liveness.handle_traffic(cx.now.mono) else { return false };
        let peer = conn.peer;
        for (service, failure) in conn.conclude(time) {
            self.blame(cx, peer, service, failure);
        }
        true
    }

    /// A request on this connection was answered after `sample`.
    pub(crate) fn handle_round_trip(&mut self, id: ConnectionId, sample: Duration) {
        if let Some(conn) = self.connections.links.get_mut(&id) {
            conn.round_trip.update(sample);
        }
    }

    /// A request of any part has ended without a response that could be read.
    pub(crate) fn handle_unanswered(&mut self, cx: &mut Context, reply: &Reply) {
        let id = reply.connection;
        match reply.failure() {
            _ if self.connection(id).is_none() => {}
            Some(PeerFailure::Unsupported) if Service::of(reply.protocol).is_some() => {
                self.update_profile(id, |it| it.protocols.retain(|p| *p != reply.protocol));
            }
            Some(PeerFailure::TimedOut) if reply.protocol != Protocol::Ping => {
                cx.stats.timeouts += 1;
                // If the path is down, the other connections should get no new work either.
                for conn in self.connections.links.values_mut() {
                    conn.liveness.alarm(cx.now.mono);
                }
            }
            _ => {}
        }
    }

    pub(crate) fn handle_identify_reply(&mut self, cx: &Context, reply: &Reply) {
        self.read_identify(cx, reply.connection, reply.frame());
    }

    pub(crate) fn handle_metadata_reply(&mut self, cx: &mut Context, reply: &Reply) {
        if let Some(frame) = reply.frame() {
            self.read_metadata(cx, reply.connection, frame);
        }
    }

    pub(crate) fn handle_cleanup_reply(&mut self, cx: &mut Context, reply: &Reply) {
        let is_answered = matches!(reply.failure(), None | Some(PeerFailure::Refused { .. }));
        self.connections.finish_errand(cx, reply.connection, is_answered);
    }

    pub(crate) fn handle_records(&mut self, cx: &mut Context, reply: &Reply) {
        self.discovery.handle_records(cx, &mut self.connections.book, reply);
    }

    pub(crate) fn handle_resolved(
        &mut self,
        cx: &mut Context,
        errand: ErrandId,
        texts: Result<Vec<String>, String>,
    ) {
        self.discovery.handle_resolved(cx, &mut self.connections.book, errand, texts);
    }

    pub(crate) fn save(&mut self, changes: &mut Changes) {
        if let Some(peers) = self.connections.book.take_unsaved() {
            changes.put(Key::Peers, SavedPeer::encode_all(&peers));
        }
    }

    /// A request is always answered, whatever it says: nwaku drops a peer that does not.
    pub(crate) fn handle_metadata_request(
        &mut self,
        cx: &mut Context,
        stream: StreamId,
        frame: Bytes,
    ) {
        cx.stats.metadata_answered += 1;
        cx.streams.respond(cx.now.mono, stream, setup::our_metadata(cx, &self.shards));
        self.read_metadata(cx, stream.connection(), frame);
    }

    fn read_identify(&mut self, cx: &Context, id: ConnectionId, frame: Option<Bytes>) {
        let identify = frame.and_then(|frame| Identify::decode(frame).ok());
        if let Some(setup) = self.connections.setups.get_mut(&id) {
            setup.handle_identify(cx.now.mono, identify.as_ref());
        } else if let (Some(conn), Some(identify)) = (self.connection(id), identify) {
            let mut protocols = connection::Profile::protocols_of(Some(&identify));
            self.connections.withhold_reserved(cx, &conn.peer, &mut protocols);
            self.update_profile(id, |profile| profile.protocols = protocols);
        }
    }

    fn read_metadata(&mut self, cx: &mut Context, id: ConnectionId, frame: Bytes) {
        let Ok(metadata) = Metadata::decode(frame) else {
            cx.stats.malformed_frames += 1;
            return;
        };
        let shards = Shards::read(&metadata, cx.config.network.cluster_id());
        match (self.connections.setups.get_mut(&id), shards) {
            (Some(setup), shards) => setup.handle_shards(cx.now.mono, shards),
            (None, Ok(shards)) => self.update_profile(id, |profile| profile.shards = shards),
            (None, Err(failure)) => self.connections.end(cx, id, End::Dropped(failure)),
        }
    }

    fn update_profile(&mut self, id: ConnectionId, change: impl FnOnce(&mut connection::Profile)) {
        let Connections { links, book, has_changed, .. } = &mut self.connections;
        let Some(conn) = links.get_mut(&id) else { return };
        change(&mut conn.profile);
        if let Some(entry) = book.get_mut(&conn.peer).filter(|_| !id.is_inbound())
            && entry.profile.as_ref() != Some(&conn.profile)
        {
            entry.profile = Some(conn.profile.clone());
            *has_changed = true;
        }
    }

    pub(crate) fn handle_report(&mut self, cx: &mut Context, report: Report) {
        let Connections { links, book, .. } = &mut self.connections;
        let now = cx.now.mono;
        match report {
            Report::Blame(peer, service, failure) => self.blame(cx, peer, service, failure),
            Report::Served(peer, service) => {
                let Some(entry) = book.get_mut(&peer) else { return };
                entry.standings[service as usize].handle_success(now);
            }
            // A slow transfer that we asked for explains why its connection was late with the rest.
            Report::Suspect(id, ..) if cx.capacity.is_congested(now, id) => {}
            Report::Suspect(id, service, failure) => {
                let Some(conn) = links.get_mut(&id) else { return };
                conn.suspect(now, service, failure);
            }
            Report::Unresponsive(id) => {
                let Some(conn) = links.get_mut(&id).filter(|it| it.last_heard + RECENTLY <= now)
                else {
                    return;
                };
                conn.liveness.alarm(now);
            }
            Report::Subscribing(id) => {
                let Some(conn) = links.get_mut(&id) else { return };
                conn.has_subscribed = true;
            }
        }
    }

    fn blame(&mut self, cx: &mut Context, peer: PeerId, service: Service, failure: PeerFailure) {
        let Some(entry) = self.connections.book.get_mut(&peer) else { return };
        entry.last_failure = Some(failure.clone());
        let is_new = entry.standings[service as usize].blame(cx.now.mono, failure);
        if is_new {
            cx.stats.peers_blamed += 1;
        }
    }

    /// After sleep nothing is known of any connection, and nobody is to blame.
    pub(crate) fn handle_sleep(&mut self, cx: &Context) {
        self.connections.links.values_mut().for_each(|conn| conn.handle_wake(cx.now.mono));
        self.discovery.hurry(cx);
        self.connections.book.hurry(cx.now.mono, Absence::Failed);
    }

    pub(crate) fn drive(&mut self, cx: &mut Context) {
        let now = cx.now.mono;
        self.connections.test_links(cx);
        self.connections.drive_setups(cx, &self.shards, false);
        let penalty_over = self.update_ranks(now);
        self.update_pools(cx);
        while let Some(id) = self.surplus_connection(cx) {
            self.connections.end(cx, id, End::Surplus);
            self.update_pools(cx);
        }
        if self.is_short(cx) {
            self.connections.drive_setups(cx, &self.shards, true);
        }
        self.planned = Deadline::new(TimeoutReason::PenaltyOver, penalty_over);
        if cx.restrictions.is_paused {
            return;
        }
        let is_short = self.is_short(cx) || self.is_offline();
        let next_return = self.connections.return_if_in_need(now, self.shards.keys());
        let next_dial = self.connections.dial(cx, is_short);
        let next_review = (!self.is_offline()).then(|| now + MAINTENANCE);
        let next_refresh = refresh::drive(cx, &self.shards, &mut self.connections.links);
        let need = Need::new(cx, &self.shards, &self.connections.links);
        let next_discovery = self.discovery.drive(cx, &mut self.connections, &need);
        self.planned = self
            .planned
            .or(TimeoutReason::Dial, next_return)
            .or(TimeoutReason::Dial, next_dial)
            .or(TimeoutReason::PoolReview, next_review)
            .or(TimeoutReason::OfferRefresh, next_refresh)
            .or(TimeoutReason::Discovery, next_discovery);
    }

    /// Whether the connections, their offers, their ranks or the pools have changed since the last
    /// call.
    pub(crate) fn take_change(&mut self) -> bool {
        core::mem::take(&mut self.connections.has_changed)
    }

    fn is_short(&self, cx: &Context) -> bool {
        self.shards.iter().any(|(topic, shard)| shard.is_short(cx, topic, &self.connections.links))
    }

    /// Returns when the first penalty of a connected peer is over.
    fn update_ranks(&mut self, now: Instant) -> Option<Instant> {
        let Connections { links, book, has_changed, .. } = &mut self.connections;
        let mut penalty_over = None;
        for conn in links.values_mut() {
            let Some(entry) = book.get(&conn.peer) else { continue };
            let ranks = entry.standings.each_ref().map(|standing| standing.rank(now));
            *has_changed |= conn.ranks != ranks;
            conn.ranks = ranks;
            for standing in &entry.standings {
                penalty_over = earliest([penalty_over, standing.poll_timeout(now)]);
            }
        }
        penalty_over
    }

    fn update_pools(&mut self, cx: &mut Context) {
        // A new round-trip time wakes nobody. It counts from the next moment at which we are driven.
        let compares_round_trips = self.round_trips_compared_at < cx.now.mono;
        self.round_trips_compared_at = cx.now.mono;
        let Connections { links, book, has_changed, .. } = &mut self.connections;
        for (topic, shard) in &mut self.shards {
            *has_changed |= shard.update(cx, topic, links, book, compares_round_trips);
        }
    }

    /// The least useful spare, if there are more connections than are wanted.
    fn surplus_connection(&self, cx: &Context) -> Option<ConnectionId> {
        // At a crowded address, a third Store is a spare too.
        let is_crowded = self.connections.evictions.is_crowded(cx.now.mono);
        if self.connections.len() - self.connections.dials() <= self.connections.wanted(cx) {
            return None;
        }
        let is_spare = |conn: &&Connection| {
            let is_needed = |(topic, shard): (_, &ShardPeers)| {
                shard.needs(conn.id, is_crowded)
                    || shard.needs_relay(cx, topic, &self.connections.links, conn)
            };
            !conn.id.is_inbound() && !self.shards.iter().any(is_needed)
        };
        let uses = |conn: &Connection| {
            let jobs = self.shards.keys().flat_map(|topic| Service::ALL.map(|it| (topic, it)));
            jobs.filter(|(topic, it)| conn.serves(topic, *it) && !conn.is_penalized(*it)).count()
        };
        let spares = self.connections().filter(is_spare);
        let book = &self.connections.book;
        let kin =
            |conn: &Connection| book.count_kin(&conn.peer, self.connections().map(|it| &it.peer));
        let flaws = |conn: &Connection| core::cmp::Reverse((kin(conn), conn.round_trip()));
        let worst = spares.min_by_key(|conn| (uses(conn), flaws(conn)));
        worst.map(|conn| conn.id)
    }

    /// `holders` counts the working peers that hold our topics, if the shard has any, and
    /// `is_busy` says whether the shard has other work. Returns true if a shard has been forgotten
    /// for lack of use.
    pub(crate) fn update_health(
        &mut self,
        cx: &mut Context,
        holders: impl Fn(&Self, &PubsubTopic) -> Option<usize>,
        is_busy: impl Fn(&PubsubTopic) -> bool,
    ) -> bool {
        let shards_before = self.shards.len();
        let now = cx.now.mono;
        let counts: Vec<_> =
            self.shards.keys().map(|it| (holders(self, it), self.mesh(it))).collect();
        let mut counts = counts.into_iter();
        self.shards.retain(|topic, shard| {
            let (holders, mesh) = counts.next().unwrap_or_default();
            let health = Health::new(&cx.config, |service| match (service, holders) {
                (Service::Relay, _) => mesh,
                (Service::Filter, Some(holders)) => holders,
                _ => shard.working(&self.connections.links, service),
            });
            if shard.gauge.update(now, health) {
                cx.notify(Notification::Health(topic.clone(), health));
            }
            if shard.last_used + SHARD_MEMORY <= now && (holders.is_some() || is_busy(topic)) {
                shard.last_used = now;
            }
            let is_kept = now < shard.last_used + SHARD_MEMORY;
            if !is_kept && shard.mesh.is_some() {
                cx.relay(RelayCommand::Leave { topic: topic.clone() });
            }
            is_kept
        });
        self.health_due = earliest(self.shards.values().map(|shard| shard.gauge.poll_timeout()));
        self.shards.len() < shards_before
    }
}

impl Timed for Peers {
    fn deadline(&self) -> Deadline {
        self.planned
            .min(self.connections.deadline())
            .or(TimeoutReason::HealthReport, self.health_due)
    }
}
