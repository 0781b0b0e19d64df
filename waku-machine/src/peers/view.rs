//! What the other parts, and the application, can see of the peers.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use waku_proto::{PeerId, PubsubTopic};

use super::need::Need;
use super::{Connection, Peers};
use crate::boundary::ConnectionId;
use crate::context::Context;
use crate::health::Health;
use crate::peer_info::{Origin, PeerInfo, PeerState, Service};
use crate::stats::Stats;

impl Peers {
    /// Whether we relay `topic`.
    pub(crate) fn has_joined(&self, topic: &PubsubTopic) -> bool {
        self.shards.get(topic).is_some_and(|shard| shard.mesh.is_some())
    }

    /// The connection to `peer`, if there is exactly one.
    pub(crate) fn only_connection_to(&self, peer: PeerId) -> Option<ConnectionId> {
        let mut to_peer = self.connections().filter(|conn| conn.peer == peer);
        let first = to_peer.next()?;
        to_peer.next().is_none().then_some(first.id)
    }

    pub(crate) fn connection(&self, id: ConnectionId) -> Option<&Connection> {
        self.connections.links.get(&id)
    }

    /// The peer at the other end of a connection, ready or not.
    pub(crate) fn peer(&self, id: ConnectionId) -> Option<PeerId> {
        let setup = || self.connections.setups.get(&id).filter(|setup| !setup.is_dialling());
        self.connection(id).map(|conn| conn.peer).or_else(|| setup().map(|setup| setup.peer))
    }

    pub(crate) fn connections(&self) -> impl Iterator<Item = &Connection> + Clone {
        self.connections.links.values()
    }

    /// Every link that offers `service` on `topic`, in the pool or not.
    pub(crate) fn serving(
        &self,
        topic: &PubsubTopic,
        service: Service,
    ) -> impl Iterator<Item = &Connection> + Clone {
        self.connections().filter(move |conn| conn.serves(topic, service))
    }

    /// The link to `peer`, if that is a Store for `topic`.
    pub(crate) fn store(&self, topic: &PubsubTopic, peer: &PeerId) -> Option<&Connection> {
        self.connections().find(|conn| conn.peer == *peer && conn.serves(topic, Service::Store))
    }

    pub(crate) fn pool(&self, topic: &PubsubTopic, service: Service) -> &[ConnectionId] {
        self.shards.get(topic).map_or(&[], |shard| shard.members(service))
    }

    /// Every dependable peer that offers `service` on `topic`, did when last connected, or might.
    /// While there is none and discovery may yet bring a Store, an unknown one stands for it.
    pub(crate) fn candidates(
        &self,
        topic: &PubsubTopic,
        service: Service,
    ) -> impl Iterator<Item = &PeerId> {
        let known = self.connections.book.dependable().filter_map(move |(peer, entry)| {
            entry.profile.as_ref().is_none_or(|it| it.serves(topic, service)).then_some(peer)
        });
        let is_sought = self.discovery.may_find_store && self.pool(topic, service).is_empty();
        known.chain((is_sought && service == Service::Store).then_some(&self.unknown))
    }

    /// How many peers gossipsub has in the mesh of `topic`. It can be slow to notice a lost one.
    pub(crate) fn mesh(&self, topic: &PubsubTopic) -> usize {
        self.shards.get(topic).and_then(|shard| shard.mesh).unwrap_or(0).min(self.relays().count())
    }

    /// Every link that gossipsub can use. Metadata names the shards that a peer had when it connected,
    /// and it may have joined others since.
    pub(crate) fn relays(&self) -> impl Iterator<Item = &Connection> + Clone {
        self.connections().filter(|conn| conn.protocol(Service::Relay).is_some())
    }

    /// Whether a dial is under way that may bring another peer.
    pub(crate) fn is_dialling(&self) -> bool {
        self.connections.setups.values().any(|setup| !setup.is_errand)
    }

    /// Whether a dial is under way to a peer that has failed at most once since it last worked.
    pub(crate) fn is_making_first_dials(&self) -> bool {
        let is_fresh =
            |peer| self.connections.book.get(peer).is_some_and(|it| it.backoff.failures() <= 1);
        self.connections.setups.values().any(|setup| !setup.is_errand && is_fresh(&setup.peer))
    }

    /// Whether there is any peer to dial, now or once discovery has found it.
    pub(crate) fn knows_any(&self) -> bool {
        self.connections.book.iter().next().is_some() || self.discovery.searches() > 0
    }

    /// Whether a DNS tree is being read, or peers are being asked for records.
    pub(crate) fn is_searching(&self) -> bool {
        self.discovery.searches() > 0
    }

    pub(crate) fn knows(&self, peer: &PeerId) -> bool {
        self.connections.book.get(peer).is_some()
    }

    /// With no connection at all, waiting for a particular peer proves nothing about it.
    pub(crate) fn is_offline(&self) -> bool {
        self.connections.links.is_empty()
    }

    pub(crate) fn health(&self, cx: &Context, topic: &PubsubTopic) -> Health {
        let working =
            |service| self.serving(topic, service).filter(|it| !it.is_penalized(service)).count();
        let unused = || Health::new(&cx.config, working);
        self.shards.get(topic).map_or_else(unused, |shard| shard.gauge.reported())
    }

    pub(crate) fn connection_count(&self) -> usize {
        self.connections.len() + self.connections.inbound()
    }

    pub(crate) fn measure(&self, stats: &mut Stats) {
        stats.found_peers = self.connections.book.found_count() as u64;
        stats.searches = self.discovery.searches() as u64;
        let nearest = self.connections().map(Connection::round_trip).min();
        stats.round_trip_ms = nearest.map_or(0, crate::latency::millis);
    }

    pub(crate) fn info(&self, cx: &Context) -> Vec<PeerInfo> {
        let need = Need::new(cx, &self.shards, &self.connections.links);
        let known = self.connections.book.iter().map(|(id, entry)| PeerInfo {
            addresses: entry.addresses.clone(),
            origin: entry.origin.clone(),
            is_suitable: need.has_use_for(entry),
            last_failure: entry.last_failure.clone(),
            ..self.describe(*id)
        });
        let strangers = self.connections().filter(|conn| !self.knows(&conn.peer));
        let strangers: BTreeSet<_> = strangers.map(|conn| conn.peer).collect();
        known.chain(strangers.into_iter().map(|id| self.describe(id))).collect()
    }

    /// What the connections say of a peer.
    fn describe(&self, id: PeerId) -> PeerInfo {
        let conn =
            self.connections().filter(|it| it.peer == id).min_by_key(|it| it.id.is_inbound());
        let is_connecting = self.connections.setups.values().any(|setup| setup.peer == id);
        let profile = conn.map(|conn| conn.profile.clone()).unwrap_or_default();
        let services = || Service::ALL.into_iter().chain([Service::Relay]);
        let jobs = self.shards.iter().flat_map(|it| services().map(move |service| (it, service)));
        let roles = jobs.filter_map(|((topic, shard), service)| {
            let has_role = match service {
                Service::Relay => shard.mesh.is_some() && conn?.serves(topic, service),
                _ => shard.members(service).contains(&conn?.id),
            };
            has_role.then(|| (topic.clone(), service))
        });
        PeerInfo {
            id,
            addresses: Vec::new(),
            origin: Origin::Inbound,
            is_suitable: true,
            state: match conn {
                Some(_) => PeerState::Ready,
                None if is_connecting => PeerState::Connecting,
                None => PeerState::Disconnected,
            },
            protocols: profile.protocols,
            shards: profile.shards.0,
            round_trip: conn.map(Connection::round_trip),
            roles: roles.collect(),
            last_failure: None,
        }
    }
}
