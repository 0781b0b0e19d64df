//! The pools and the health of one shard that is in use.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::PubsubTopic;

use super::Connection;
use super::book::AddressBook;
use super::pool::{Candidate, Pool};
use super::standing::Rank;
use super::tier::{self, Tier};
use crate::boundary::ConnectionId;
use crate::context::Context;
use crate::health::{FULL_MESH, Gauge, Health};
use crate::notification::{Notification, Warning};
use crate::peer_info::Service;
use crate::time::Instant;

/// A gap is fetched from up to this many Stores, since each may have holes.
pub(crate) const STORE_POOL_SIZE: usize = 3;
/// Enough to hold the most topics that a client can have, and within the limit on connections.
const MAX_FILTER_PEERS: usize = 24;
/// A peer that keeps reconnecting never lasts this long, and so displaces nobody.
pub(super) const SETTLING_TIME: Duration = Duration::from_secs(30);
/// Gossipsub fills its mesh within a few heartbeats, if the peers let it.
const GRAFT_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) type Links = BTreeMap<ConnectionId, Connection>;

#[derive(Debug)]
pub(super) struct ShardPeers {
    pools: [Pool; 3],
    /// For each pool, whether all its members are benched and the application has been told.
    warned: [bool; 3],
    pub(super) gauge: Gauge,
    pub(super) last_used: Instant,
    /// The size of gossipsub's mesh, once the shard is joined.
    pub(super) mesh: Option<usize>,
    /// Since when the mesh has been too small to publish in.
    mesh_short_since: Option<Instant>,
    /// How many Filter peers it takes to hold each of the client's topics once.
    pub(super) shares: usize,
}

impl ShardPeers {
    pub(super) fn new(cx: &Context) -> Self {
        Self {
            pools: Default::default(),
            warned: [false; 3],
            gauge: Gauge::new(Health::new(&cx.config, |_| 0)),
            last_used: cx.now.mono,
            mesh: None,
            mesh_short_since: None,
            shares: 1,
        }
    }

    pub(super) fn members(&self, service: Service) -> &[ConnectionId] {
        self.pools.get(service as usize).map_or(&[], Pool::members)
    }

    /// Whether a pool needs the connection. If `is_sparing`, one Store is enough.
    pub(super) fn needs(&self, id: ConnectionId, is_sparing: bool) -> bool {
        let can_spare =
            |service| is_sparing && service == Service::Store && self.members(service).len() > 1;
        Service::ALL
            .into_iter()
            .any(|service| self.members(service).contains(&id) && !can_spare(service))
    }

    /// Members that are not benched.
    pub(super) fn working(&self, links: &Links, service: Service) -> usize {
        let members = self.members(service).iter().filter_map(|id| links.get(id));
        members.filter(|conn| !conn.is_penalized(service)).count()
    }

    /// Whether it is worth looking for more peers.
    pub(super) fn is_short(&self, cx: &Context, topic: &PubsubTopic, links: &Links) -> bool {
        cx.config.services().into_iter().any(|service| self.lacks(cx, topic, links, service))
    }

    pub(super) fn lacks(
        &self,
        cx: &Context,
        topic: &PubsubTopic,
        links: &Links,
        service: Service,
    ) -> bool {
        match service {
            Service::Relay => self.relay_surplus(cx, topic, links).is_none(),
            Service::LightPush if cx.config.relay => false,
            Service::LightPush => self.working(links, service) < cx.config.pool_size,
            Service::Filter => self.working(links, service) < cx.config.pool_size.max(self.shares),
            Service::Store => self.working(links, service) == 0,
        }
    }

    /// Whether the mesh would be short of candidates without `link`.
    pub(super) fn needs_relay(
        &self,
        cx: &Context,
        topic: &PubsubTopic,
        links: &Links,
        conn: &Connection,
    ) -> bool {
        self.mesh.is_some()
            && conn.serves(topic, Service::Relay)
            && self.relay_surplus(cx, topic, links).is_none_or(|surplus| surplus == 0)
    }

    /// How many more of the peers that we dialled relay the shard than the mesh needs. Peers that
    /// dialled us could all be one party's. `None` means that it needs more.
    fn relay_surplus(&self, cx: &Context, topic: &PubsubTopic, links: &Links) -> Option<usize> {
        // Peers that keep us out of their mesh are of no use, however many they are.
        if self.mesh_short_since.is_some_and(|since| since + GRAFT_TIMEOUT <= cx.now.mono) {
            return None;
        }
        let wanted = FULL_MESH.min(cx.config.max_connections).max(cx.config.min_relay_peers);
        let relays =
            links.values().filter(|it| !it.id.is_inbound() && it.serves(topic, Service::Relay));
        relays.count().checked_sub(self.mesh.map_or(0, |_| wanted))
    }

    fn pool_size(&self, cx: &Context, service: Service) -> usize {
        match service {
            Service::Store => STORE_POOL_SIZE,
            Service::Filter if cx.config.relay => 0,
            Service::Filter => (cx.config.pool_size * self.shares).min(MAX_FILTER_PEERS),
            Service::LightPush | Service::Relay => cx.config.pool_size,
        }
    }

    /// Returns true if any pool has changed.
    pub(super) fn update(
        &mut self,
        cx: &mut Context,
        topic: &PubsubTopic,
        links: &Links,
        book: &AddressBook,
        compares_round_trips: bool,
    ) -> bool {
        let is_mesh_short = self.mesh.is_some_and(|size| size < cx.config.min_relay_peers);
        self.mesh_short_since = is_mesh_short.then(|| self.mesh_short_since.unwrap_or(cx.now.mono));
        let mut changed = false;
        for service in Service::ALL {
            let candidate = |(conn, tier): (&Connection, Tier)| Candidate {
                id: conn.id,
                rank: Rank { tier, ..conn.rank(service) },
                round_trip: conn.round_trip(),
                is_settled: compares_round_trips && conn.since + SETTLING_TIME <= cx.now.mono,
            };
            let candidates = links.values().filter(|conn| conn.serves(topic, service));
            let size = self.pool_size(cx, service);
            let tiered = tier::assign(book, (service, size), self.members(service), candidates);
            let candidates = tiered.into_iter().map(candidate).collect();
            let before: Vec<_> = self.members(service).into();
            cx.stats.peers_replaced += self.pools[service as usize].update(size, candidates);
            changed |= before != self.members(service);

            let kept = self.members(service).first().and_then(|id| links.get(id));
            let bad = kept.filter(|_| self.working(links, service) == 0);
            let was_warned = core::mem::replace(&mut self.warned[service as usize], bad.is_some());
            if let Some(&Connection { peer, .. }) = bad.filter(|_| !was_warned)
                && let Some(entry) = book.get(&peer)
                && let Some(failure) = entry.standings[service as usize].failure().cloned()
            {
                let warning = Warning::OnlyBadPeer { topic: topic.clone(), service, peer, failure };
                cx.notify(Notification::Warning(warning));
            }
        }
        changed
    }
}
