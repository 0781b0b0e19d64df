//! What the other parts of the client can read of the peers.

use waku_proto::{PeerId, PubsubTopic};

use super::need::may_serve;
use super::setup::Setup;
use super::shard::STORE_POOL_SIZE;
use super::shard::ShardPeers;
use super::{Connection, Peers};
use crate::boundary::ConnectionId;
use crate::peer_info::Service;
use crate::time::Instant;

/// Connections.
impl Peers {
    /// The connection with this id, if it is ready for requests.
    pub(crate) fn connection(&self, id: ConnectionId) -> Option<&Connection> {
        self.connections.ready.get(&id)
    }

    /// Every connection that is ready for requests.
    pub(crate) fn connections(&self) -> impl Iterator<Item = &Connection> + Clone {
        self.connections.ready.values()
    }

    /// The ready connection to `peer`, if there is exactly one.
    pub(crate) fn only_connection_to(&self, peer: PeerId) -> Option<ConnectionId> {
        let mut to_peer = self.connections().filter(|conn| conn.peer == peer);
        let first = to_peer.next()?;
        to_peer.next().is_none().then_some(first.id)
    }

    /// The peer at the other end of a connection that is open, whether it is ready or not.
    pub(crate) fn peer(&self, id: ConnectionId) -> Option<PeerId> {
        if let Some(conn) = self.connection(id) {
            return Some(conn.peer);
        }
        let setup = self.connections.setups.get(&id)?;
        (!setup.is_dialling()).then_some(setup.peer)
    }

    /// Every connection and dial, in any stage, with its peer.
    pub(crate) fn connections_and_dials(&self) -> impl Iterator<Item = (ConnectionId, PeerId)> {
        let ready = self.connections.ready.iter().map(|(id, conn)| (*id, conn.peer));
        ready.chain(self.connections.setups.iter().map(|(id, setup)| (*id, setup.peer)))
    }

    /// Whether no connection at all is ready. The silence of any one peer then says nothing about
    /// that peer.
    pub(crate) fn is_offline(&self) -> bool {
        self.connections.ready.is_empty()
    }

    /// Whether a dial is under way that may bring another ready connection.
    pub(crate) fn is_dialling(&self) -> bool {
        self.regular_setups().next().is_some()
    }

    /// Whether a dial is under way to a peer that has failed at most once since it last worked.
    pub(crate) fn is_making_first_dials(&self) -> bool {
        self.regular_setups()
            .filter_map(|setup| self.connections.book.get(&setup.peer))
            .any(|known| known.backoff.failures() <= 1)
    }

    fn regular_setups(&self) -> impl Iterator<Item = &Setup> {
        self.connections.setups.values().filter(|setup| !setup.is_for_cleanup())
    }
}

/// Who provides which service.
impl Peers {
    /// Every connection that offers `service` on `topic`, whether it is in the pool or not.
    pub(crate) fn serving(
        &self,
        topic: &PubsubTopic,
        service: Service,
    ) -> impl Iterator<Item = &Connection> + Clone {
        self.connections().filter(move |conn| conn.serves(topic, service))
    }

    /// The connection to `peer`, if that peer is a Store for `topic`.
    pub(crate) fn store(&self, topic: &PubsubTopic, peer: &PeerId) -> Option<&Connection> {
        self.connections().find(|conn| conn.peer == *peer && conn.serves(topic, Service::Store))
    }

    /// The connections that have been chosen to provide `service` on `topic`.
    pub(crate) fn pool(&self, topic: &PubsubTopic, service: Service) -> &[ConnectionId] {
        self.shards.get(topic).map_or(&[], |shard| shard.members(service))
    }

    /// The peers that are worth waiting for, connected or not. These are the known-good peers that
    /// offered `service` on `topic` when they were last connected, or whose offer is not known.
    ///
    /// While the Store pool is empty, a made-up id stands for a Store that discovery may yet find,
    /// or that a known peer may have become while we were away.
    pub(crate) fn candidates(
        &self,
        topic: &PubsubTopic,
        service: Service,
    ) -> impl Iterator<Item = &PeerId> {
        let known = self.connections.book.known_good().filter(move |(_, known)| {
            known.last_profile.as_ref().is_none_or(|profile| profile.serves(topic, service))
        });
        let may_offer_more = self.connections.doubted_offers.next().is_some();
        let awaits_store = service == Service::Store
            && self.pool(topic, service).is_empty()
            && (self.discovery.may_find_store()
                || may_offer_more
                || self.expects_more_stores(topic));
        let undiscovered = awaits_store.then_some(&self.undiscovered_store);
        known.map(|(peer, _)| peer).chain(undiscovered)
    }

    /// The peers that are being connected to, and may turn out to offer `service` on `topic`.
    pub(crate) fn connecting(
        &self,
        topic: &PubsubTopic,
        service: Service,
    ) -> impl Iterator<Item = &PeerId> {
        self.regular_setups().map(|setup| &setup.peer).filter(move |peer| {
            let known = self.connections.book.get(peer);
            known.is_some_and(|known| may_serve(known, Some(topic), service))
        })
    }

    /// Whether a search or a dial is likely to bring a further Store for `topic`. Whoever reads Stores
    /// waits a while for that one, since those that are connected may have holes.
    pub(crate) fn expects_more_stores(&self, topic: &PubsubTopic) -> bool {
        let mut connecting = self.connecting(topic, Service::Store);
        self.is_searching()
            || connecting
                .any(|peer| self.connections.book.is_likely_up(peer) || self.is_awaited(peer))
            || self.will_try_a_store_again(topic)
    }

    /// Whether the Store pool of `topic` has room for a found peer whose first dial has failed, and whose
    /// second is to come. One failure says little, since our own outage or sleep may be its cause. Such a
    /// peer has never worked, and so is not among the [candidates](Self::candidates).
    fn will_try_a_store_again(&self, topic: &PubsubTopic) -> bool {
        let mut waiting = self.connections.book.awaiting_another_try(self.pools_updated_at);
        self.pool(topic, Service::Store).len() < STORE_POOL_SIZE
            && waiting.any(|known| may_serve(known, Some(topic), Service::Store))
    }

    /// The Stores for `topic` that we do without though they have worked, as at a crowded address. These
    /// are only as many as its Store pool and `max_connections` have room for.
    pub(crate) fn unused_stores(
        &self,
        now: Instant,
        topic: &PubsubTopic,
        max_connections: usize,
    ) -> impl Iterator<Item = &PeerId> {
        let stores = self.serving(topic, Service::Store).count()
            + self.connecting(topic, Service::Store).count();
        let room =
            STORE_POOL_SIZE.saturating_sub(stores).min(self.free_connections(max_connections));
        self.all_unused_stores(now, topic).take(room)
    }

    /// The Stores for `topic` that low-power mode does without, if `max_connections` has room for one. At
    /// a crowded address there is none, since a further connection would evict another client.
    pub(crate) fn spare_stores(
        &self,
        now: Instant,
        topic: &PubsubTopic,
        max_connections: usize,
    ) -> impl Iterator<Item = &PeerId> {
        let has_room =
            self.free_connections(max_connections) > 0 && !self.connections.is_address_crowded(now);
        self.all_unused_stores(now, topic).filter(move |_| has_room)
    }

    fn all_unused_stores(
        &self,
        now: Instant,
        topic: &PubsubTopic,
    ) -> impl Iterator<Item = &PeerId> {
        let unused = self.connections.book.unused(now).filter(move |(_, known)| {
            known.last_profile.as_ref().is_some_and(|it| it.serves(topic, Service::Store))
        });
        unused.map(|(peer, _)| peer)
    }

    fn free_connections(&self, max_connections: usize) -> usize {
        max_connections.saturating_sub(self.connections.outbound_count())
    }

    /// Whether we keep or make a connection to `peer` because it has been
    /// [reported](crate::report::Report::Awaited) as awaited.
    pub(crate) fn is_awaited(&self, peer: &PeerId) -> bool {
        self.connections.awaited.contains(peer)
    }

    /// Whether a DNS tree is being read, or peers are being asked for records.
    pub(crate) fn is_searching(&self) -> bool {
        self.discovery.searches() > 0
    }

    /// Whether there is any peer to dial, or a search for one is under way.
    pub(crate) fn knows_any(&self) -> bool {
        !self.connections.book.is_empty() || self.discovery.searches() > 0
    }

    /// How many peers are in the address book.
    pub(crate) fn known_count(&self) -> usize {
        self.connections.book.len()
    }

    /// Whether `peer` is in the address book.
    pub(crate) fn knows(&self, peer: &PeerId) -> bool {
        self.connections.book.get(peer).is_some()
    }
}

/// Relay.
impl Peers {
    /// Whether we relay `topic`.
    pub(crate) fn has_joined(&self, topic: &PubsubTopic) -> bool {
        self.shards.get(topic).is_some_and(ShardPeers::is_joined)
    }

    /// How many peers are in the mesh of `topic`. Gossipsub can be slow to notice that a peer is
    /// gone, so its number is capped at that of the connected relay peers.
    pub(crate) fn mesh(&self, topic: &PubsubTopic) -> usize {
        let mesh = self.shards.get(topic).and_then(|shard| shard.mesh.as_ref());
        mesh.map_or(0, |mesh| mesh.size.min(self.relays().count()))
    }

    /// Every connection that gossipsub can use, on whichever shard. Metadata names the shards that
    /// a peer had when it connected, and it may have joined others since.
    pub(crate) fn relays(&self) -> impl Iterator<Item = &Connection> + Clone {
        self.connections().filter(|conn| conn.protocol(Service::Relay).is_some())
    }
}
