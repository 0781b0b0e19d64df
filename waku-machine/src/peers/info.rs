//! Describes the peers to the application. Nothing here affects a decision.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use waku_proto::{PeerId, PubsubTopic};

use super::need::Need;
use super::{Connection, Peers};
use crate::context::Context;
use crate::health::Health;
use crate::latency::millis;
use crate::peer_info::{Origin, PeerInfo, PeerState, Service};
use crate::stats::Stats;

impl Peers {
    /// The health that was last reported for a shard. A shard that is not in use has no pools, so
    /// its health is that of the connections which could serve it.
    pub(crate) fn health(&self, cx: &Context, topic: &PubsubTopic) -> Health {
        if let Some(shard) = self.shards.get(topic) {
            return shard.health.reported();
        }
        Health::new(&cx.config, |service| {
            self.serving(topic, service).filter(|conn| !conn.is_penalized(service)).count()
        })
    }

    /// How many connections and dials there are, in either direction.
    pub(crate) fn connection_count(&self) -> usize {
        self.connections.outbound_count() + self.connections.inbound_count()
    }

    /// Fills in those fields of `stats` that describe the present state of the peers.
    pub(crate) fn measure(&self, stats: &mut Stats) {
        stats.found_peers = self.connections.book.found_count() as u64;
        stats.searches = self.discovery.searches() as u64;
        let shortest_round_trip = self.connections().map(Connection::round_trip).min();
        stats.round_trip_ms = shortest_round_trip.map_or(0, millis);
    }

    /// Describes every peer in the address book, and then the others that have dialled us.
    pub(crate) fn info(&self, cx: &Context) -> Vec<PeerInfo> {
        let need = Need::new(cx, &self.shards, &self.connections.ready);
        let in_book = self.connections.book.iter().map(|(peer, known)| PeerInfo {
            addresses: known.addresses.clone(),
            origin: known.origin.clone(),
            is_suitable: need.is_suitable(known),
            last_failure: known.last_failure.clone(),
            ..self.info_from_connections(*peer)
        });
        let not_in_book: BTreeSet<_> =
            self.connections().map(|conn| conn.peer).filter(|peer| !self.knows(peer)).collect();
        let not_in_book = not_in_book.into_iter().map(|peer| self.info_from_connections(peer));
        in_book.chain(not_in_book).collect()
    }

    /// Describes a peer as if it were not in the address book.
    fn info_from_connections(&self, peer: PeerId) -> PeerInfo {
        let mut to_peer = self.connections().filter(|conn| conn.peer == peer);
        let outbound = to_peer.clone().find(|conn| !conn.id.is_inbound());
        let conn = outbound.or_else(|| to_peer.next());

        let state = if conn.is_some() {
            PeerState::Ready
        } else if self.connections.setups.values().any(|setup| setup.peer == peer) {
            PeerState::Connecting
        } else {
            PeerState::Disconnected
        };
        let profile = conn.map(|conn| conn.profile.clone()).unwrap_or_default();
        PeerInfo {
            id: peer,
            addresses: Vec::new(),
            origin: Origin::Inbound,
            is_suitable: true,
            state,
            protocols: profile.protocols,
            shards: profile.shards.into_indexes(),
            round_trip: conn.map(Connection::round_trip),
            roles: conn.map(|conn| self.roles_of(conn)).unwrap_or_default(),
            last_failure: None,
        }
    }

    /// The pools that `conn` is in, and the shards on which it can relay with us.
    fn roles_of(&self, conn: &Connection) -> Vec<(PubsubTopic, Service)> {
        let mut roles = Vec::new();
        for (topic, shard) in &self.shards {
            for service in Service::ALL {
                if shard.members(service).contains(&conn.id) {
                    roles.push((topic.clone(), service));
                }
            }
            if shard.is_joined() && conn.serves(topic, Service::Relay) {
                roles.push((topic.clone(), Service::Relay));
            }
        }
        roles
    }
}
