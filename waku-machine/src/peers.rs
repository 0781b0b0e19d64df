//! Who we are connected to, and who does which job on which shard.

mod book;
mod connections;
mod control;
mod discovery;
mod eviction;
mod health;
mod info;
mod link;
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
use self::connections::{Connections, End};
use self::discovery::Discovery;
pub(crate) use self::health::FULL_MESH;
pub use self::health::{Health, HealthLevel};
pub use self::info::{Origin, PeerFailure, PeerInfo, PeerState, Service};
pub(crate) use self::link::Link;
use self::metadata::Shards;
use self::need::Need;
pub(crate) use self::shard::STORE_POOL_SIZE;
use self::shard::ShardPeers;
use crate::boundary::{CloseCause, Command, ConnectionId, ErrandId, StreamId};
use crate::context::{Alarm, Context};
use crate::notification::Notification;
use crate::relay::RelayCommand;
use crate::request::{Purpose, Reply};
use crate::saved::{Changes, Key, SavedPeer};
use crate::time::{Instant, earliest};

/// The pools are looked at again at least this often, since round-trip times change. On quiet
/// connections the pings come first, so this wakes nobody.
const MAINTENANCE: Duration = Duration::from_secs(15);
/// A shard keeps its pools this long after its last use.
const SHARD_MEMORY: Duration = Duration::from_secs(600);
/// A peer that was heard this recently need not be tested for an answer that is overdue.
const RECENTLY: Duration = Duration::from_secs(3);

/// What the other parts have found out about a peer.
#[derive(Debug)]
pub(crate) enum Report {
    Blame(PeerId, Service, PeerFailure),
    /// A failure that a broken path would explain too. It counts once the connection proves sound.
    Suspect(ConnectionId, Service, PeerFailure),
    /// An answer is overdue, which is no failure yet. The connection may be dead.
    Unresponsive(ConnectionId),
    Served(PeerId, Service),
    Subscribing(ConnectionId),
    /// It takes this many Filter peers to hold each topic once.
    Shares(usize),
}

#[derive(Debug)]
pub(crate) struct Peers {
    connections: Connections,
    discovery: Discovery,
    /// Stands for a peer that is yet to be found. No key has this id.
    unknown: PeerId,
    shards: BTreeMap<PubsubTopic, ShardPeers>,
    /// The last [`Report::Shares`].
    shares: usize,
    alarm: Alarm,
    health_due: Option<Instant>,
}

impl Peers {
    pub(crate) fn new(cx: &mut Context, saved: Vec<SavedPeer>) -> Self {
        let mut alarm = Alarm::default();
        alarm.ring();
        let mut connections = Connections::new(cx);
        let discovery = Discovery::new(cx, &mut connections.book, saved);
        let unknown = PeerId::from_bytes(&[0, 0]).expect("the empty multihash");
        Self {
            connections,
            discovery,
            unknown,
            shards: BTreeMap::new(),
            shares: 1,
            alarm,
            health_due: None,
        }
    }

    /// Keeps pools for `topic` from now on.
    pub(crate) fn use_shard(&mut self, cx: &Context, topic: &PubsubTopic) {
        if let Some(shard) = self.shards.get_mut(topic) {
            shard.last_used = cx.now.mono;
        } else {
            self.shards.insert(topic.clone(), ShardPeers::new(cx));
            self.alarm.ring();
        }
    }

    /// As [`Self::use_shard`], for a shard on which we send or listen. A relay client joins its mesh.
    pub(crate) fn join_shard(&mut self, cx: &mut Context, topic: &PubsubTopic) {
        self.use_shard(cx, topic);
        if cx.config.relay
            && let Some(shard) = self.shards.get_mut(topic).filter(|shard| shard.mesh.is_none())
        {
            shard.mesh = Some(0);
            cx.joined.insert(topic.clone());
            cx.relay(RelayCommand::Join { topic: topic.clone() });
            self.alarm.ring();
        }
    }

    pub(crate) fn handle_mesh(&mut self, topic: &PubsubTopic, peers: usize) {
        if let Some(mesh) = self.shards.get_mut(topic).and_then(|shard| shard.mesh.as_mut()) {
            self.connections.generation += u64::from(core::mem::replace(mesh, peers) != peers);
            self.alarm.ring();
        }
    }

    pub(crate) fn handle_connected(&mut self, cx: &mut Context, id: ConnectionId, peer: PeerId) {
        self.alarm.ring();
        match self.connections.setups.get_mut(&id) {
            Some(setup) if setup.peer == peer => setup.handle_connected(cx),
            Some(_) => {
                let failure = PeerFailure::Connection(alloc::format!("{peer} answered instead"));
                self.connections.end(cx, id, End::Dropped(failure));
            }
            None if self.connections.links.contains_key(&id) => {}
            None => {
                let is_welcome = id.is_inbound() && cx.config.relay && !cx.is_paused;
                if !(is_welcome && self.connections.accept(cx, id, peer)) {
                    cx.streams.command(Command::Disconnect { connection: id });
                }
            }
        }
    }

    pub(crate) fn handle_closed(&mut self, cx: &mut Context, id: ConnectionId, cause: CloseCause) {
        self.alarm.ring();
        self.connections.end(cx, id, End::Closed(cause));
    }

    /// The peer has sent something.
    pub(crate) fn handle_traffic(&mut self, cx: &mut Context, id: ConnectionId) {
        let Some(link) = self.connections.links.get_mut(&id) else { return };
        link.heard = cx.now.mono;
        if let Some(time) = link.liveness.handle_traffic(cx.now.mono) {
            self.alarm.ring();
            let (peer, faults) = (link.peer, link.conclude(time));
            cx.reports.extend(faults.into_iter().map(|(it, fault)| Report::Blame(peer, it, fault)));
        }
    }

    /// Gossipsub names no connection, so this shows life only if the peer has just one.
    pub(crate) fn handle_gossip(&mut self, cx: &mut Context, peer: PeerId) {
        let mut links =
            self.connections.links.values().filter(|link| link.peer == peer).map(|link| link.id);
        if let (Some(id), None) = (links.next(), links.next()) {
            self.handle_traffic(cx, id);
        }
    }

    /// Learns what any reply says about its connection, and acts on those that are ours.
    pub(crate) fn handle_reply(
        &mut self,
        cx: &mut Context,
        purpose: &Purpose,
        reply: &Reply,
        round_trip: Option<Duration>,
    ) {
        let (now, id) = (cx.now.mono, reply.connection);
        if let Some(link) = self.connections.links.get_mut(&id) {
            match (reply.failure(), round_trip) {
                (None | Some(PeerFailure::Refused { .. }), Some(sample)) => {
                    link.round_trip.update(sample)
                }
                (Some(PeerFailure::Unsupported), _) if Service::of(reply.protocol).is_some() => {
                    self.update_profile(id, |it| it.protocols.retain(|p| *p != reply.protocol));
                }
                (Some(PeerFailure::TimedOut), _) if reply.protocol != Protocol::Ping => {
                    cx.stats.timeouts += 1;
                    // If the path is down, the other connections should get no new work either.
                    self.connections.links.values_mut().for_each(|link| link.liveness.alarm(now));
                    self.alarm.ring();
                }
                _ => {}
            }
        }
        match (purpose, reply.frame()) {
            (Purpose::Identify, frame) => self.read_identify(cx, id, frame),
            (Purpose::Metadata, Some(frame)) => self.read_metadata(cx, id, frame),
            (Purpose::Retire, _) => {
                let is_answered =
                    matches!(reply.failure(), None | Some(PeerFailure::Refused { .. }));
                self.connections.finish_errand(cx, id, is_answered);
            }
            _ => return,
        }
        self.alarm.ring();
    }

    pub(crate) fn handle_records(&mut self, cx: &mut Context, reply: &Reply) {
        self.discovery.handle_records(cx, &mut self.connections.book, reply);
        self.alarm.ring();
    }

    pub(crate) fn handle_resolved(
        &mut self,
        cx: &mut Context,
        errand: ErrandId,
        texts: Result<Vec<String>, String>,
    ) {
        self.discovery.handle_resolved(cx, &mut self.connections.book, errand, texts);
        self.alarm.ring();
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
        cx.streams.answer(cx.now.mono, stream, setup::our_metadata(cx));
        self.read_metadata(cx, stream.connection(), frame);
        self.alarm.ring();
    }

    fn read_identify(&mut self, cx: &Context, id: ConnectionId, frame: Option<Bytes>) {
        let identify = frame.and_then(|frame| Identify::decode(frame).ok());
        if let Some(setup) = self.connections.setups.get_mut(&id) {
            setup.handle_identify(cx.now.mono, identify.as_ref());
        } else if let (Some(link), Some(identify)) = (self.link(id), identify) {
            let mut protocols = link::Profile::protocols_of(Some(&identify));
            self.connections.withhold_reserved(cx, &link.peer, &mut protocols);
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

    fn update_profile(&mut self, id: ConnectionId, change: impl FnOnce(&mut link::Profile)) {
        let Connections { links, book, generation, .. } = &mut self.connections;
        let Some(link) = links.get_mut(&id) else { return };
        change(&mut link.profile);
        if let Some(entry) = book.get_mut(&link.peer).filter(|_| !id.is_inbound())
            && entry.profile.as_ref() != Some(&link.profile)
        {
            entry.profile = Some(link.profile.clone());
            *generation += 1;
            self.alarm.ring();
        }
    }

    pub(crate) fn handle_report(&mut self, cx: &mut Context, report: Report) {
        let Connections { links, book, .. } = &mut self.connections;
        let now = cx.now.mono;
        match report {
            Report::Blame(peer, service, failure) => {
                let Some(entry) = book.get_mut(&peer) else { return };
                entry.last_failure = Some(failure.clone());
                let is_new = entry.standings[service as usize].blame(now, failure);
                cx.stats.peers_blamed += u64::from(is_new);
            }
            Report::Served(peer, service) => {
                let Some(entry) = book.get_mut(&peer) else { return };
                entry.standings[service as usize].handle_success(now);
            }
            // A slow transfer that we asked for explains why its connection was late with the rest.
            Report::Suspect(id, ..) if cx.capacity.is_congested(now, id) => return,
            Report::Suspect(id, service, failure) => {
                let Some(link) = links.get_mut(&id) else { return };
                link.suspect(now, service, failure);
            }
            Report::Unresponsive(id) => {
                let Some(link) = links.get_mut(&id).filter(|it| it.heard + RECENTLY <= now) else {
                    return;
                };
                link.liveness.alarm(now);
            }
            Report::Subscribing(id) => {
                let Some(link) = links.get_mut(&id) else { return };
                link.has_subscribed = true;
            }
            Report::Shares(shares) => self.shares = shares,
        }
        self.alarm.ring();
    }

    /// After sleep nothing is known of any connection, and nobody is to blame.
    pub(crate) fn handle_wake(&mut self, cx: &Context) {
        self.connections.links.values_mut().for_each(|link| link.handle_wake(cx.now.mono));
        self.discovery.hurry(cx);
        self.connections.book.hurry(cx.now.mono, Absence::Failed);
        self.alarm.ring();
    }

    /// Does what is due, and returns false if nothing was.
    pub(crate) fn drive(&mut self, cx: &mut Context) -> bool {
        let now = cx.now.mono;
        self.alarm.set(self.connections.poll_timeout().filter(|due| *due <= now));
        self.alarm.set(self.health_due.filter(|due| *due <= now));
        if !self.alarm.take(now) {
            return false;
        }
        self.connections.test_links(cx);
        self.connections.drive_setups(cx, self.is_short(cx));
        self.update_ranks(now);
        self.update_pools(cx);
        self.trim(cx);
        if cx.is_paused {
            return true;
        }
        let is_short = self.is_short(cx) || self.connections.links.is_empty();
        let next_return = self.connections.return_if_in_need(now, self.shards.keys());
        self.alarm.set(next_return);
        let next_dial = self.connections.dial(cx, is_short);
        self.alarm.set(next_dial);
        self.alarm.set((!self.connections.links.is_empty()).then(|| now + MAINTENANCE));
        self.alarm.set(refresh::drive(cx, &self.shards, &mut self.connections.links));
        let need = Need::new(cx, &self.shards, &self.connections.links);
        self.alarm.set(self.discovery.drive(cx, &mut self.connections, &need));
        true
    }

    /// Whether something has rung the alarm since the last drive.
    pub(crate) fn has_work(&self, cx: &Context) -> bool {
        self.alarm.is_due(cx.now.mono)
    }

    fn is_short(&self, cx: &Context) -> bool {
        self.shards.iter().any(|(topic, shard)| shard.is_short(cx, topic, &self.connections.links))
    }

    fn update_ranks(&mut self, now: Instant) {
        let Connections { links, book, generation, .. } = &mut self.connections;
        for link in links.values_mut() {
            let Some(entry) = book.get(&link.peer) else { continue };
            let ranks = entry.standings.each_ref().map(|standing| standing.rank(now));
            *generation += u64::from(core::mem::replace(&mut link.ranks, ranks) != ranks);
            self.alarm.set(earliest(entry.standings.iter().map(|it| it.poll_timeout(now))));
        }
    }

    fn update_pools(&mut self, cx: &mut Context) {
        let Connections { links, book, generation, .. } = &mut self.connections;
        for (topic, shard) in &mut self.shards {
            shard.shares = self.shares;
            *generation += u64::from(shard.update(cx, topic, links, book));
        }
    }

    /// Drops the least useful spares while there are more connections than are wanted.
    fn trim(&mut self, cx: &mut Context) {
        // At a crowded address, a third Store is a spare too.
        let is_crowded = self.connections.evictions.is_crowded(cx.now.mono);
        while self.connections.len() - self.connections.dials() > self.connections.wanted(cx) {
            let is_spare = |link: &&Link| {
                let is_needed = |(topic, shard): (_, &ShardPeers)| {
                    shard.needs(link.id, is_crowded)
                        || shard.needs_relay(cx, topic, &self.connections.links, link)
                };
                !link.id.is_inbound() && !self.shards.iter().any(is_needed)
            };
            let uses = |link: &Link| {
                let jobs = self.shards.keys().flat_map(|topic| Service::ALL.map(|it| (topic, it)));
                jobs.filter(|(topic, it)| link.serves(topic, *it) && !link.is_benched(*it)).count()
            };
            let spares = self.links().filter(is_spare);
            let book = &self.connections.book;
            let kin = |link: &Link| book.count_kin(&link.peer, self.links().map(|it| &it.peer));
            let flaws = |link: &Link| core::cmp::Reverse((kin(link), link.round_trip()));
            let worst = spares.min_by_key(|link| (uses(link), flaws(link)));
            let Some(id) = worst.map(|link| link.id) else { return };
            self.connections.end(cx, id, End::Surplus);
        }
    }

    /// `holders` counts the working peers that hold our topics, if the shard has any, and
    /// `is_busy` says whether the shard has other work.
    pub(crate) fn update_health(
        &mut self,
        cx: &mut Context,
        holders: impl Fn(&Self, &PubsubTopic) -> Option<usize>,
        is_busy: impl Fn(&PubsubTopic) -> bool,
    ) {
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
            if !is_kept && cx.joined.remove(topic) {
                cx.relay(RelayCommand::Leave { topic: topic.clone() });
            }
            is_kept
        });
        self.health_due = earliest(self.shards.values().map(|shard| shard.gauge.poll_timeout()));
    }

    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        earliest([self.alarm.deadline(), self.connections.poll_timeout(), self.health_due])
    }
}
