//! The pools and the mesh of one shard that is in use, and whether they have enough peers.

use alloc::collections::BTreeMap;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::metadata::Metadata;
use waku_proto::{Bytes, PubsubTopic, Shard, Wire};

use super::book::AddressBook;
use super::connection::{Connection, ReadyConnections};
use super::per_service::PerService;
use super::pool::{Candidate, Pool};
use super::tier::Tiers;
use crate::boundary::ConnectionId;
use crate::context::Context;
use crate::health::{FULL_MESH, Health, HealthReporter};
use crate::notification::{Notification, Warning};
use crate::peer_info::Service;
use crate::time::Instant;

/// A gap is fetched from up to this many Stores, since each may have holes.
pub(crate) const STORE_POOL_SIZE: usize = 3;
/// This many Filter peers can hold the most topics that a client can have, and are within the limit
/// on connections.
const MAX_FILTER_PEERS: usize = 24;
/// Gossipsub fills its mesh within a few heartbeats of a second each, if the peers let it.
const GRAFT_TIMEOUT: Duration = Duration::from_secs(5);
/// A change of Filter peers costs a comparison with the Stores. So for this long after one, no other is
/// made merely to get nearer.
const FILTER_SETTLING_TIME: Duration = Duration::from_secs(180);

/// The shards for which we keep pools.
pub(super) type ShardsInUse = BTreeMap<PubsubTopic, ShardPeers>;

/// One service on one shard.
#[derive(Clone, Copy, Debug)]
pub(super) struct Role<'a> {
    pub(super) topic: &'a PubsubTopic,
    pub(super) service: Service,
}

impl Role<'_> {
    /// Whether `conn` offers the service on the shard, and is not penalized in it.
    pub(super) fn is_served_well_by(self, conn: &Connection) -> bool {
        conn.serves(self.topic, self.service) && !conn.is_penalized(self.service)
    }
}

/// The role of each pool of each shard.
pub(super) fn roles(shards: &ShardsInUse) -> impl Iterator<Item = Role<'_>> {
    shards.keys().flat_map(|topic| Service::ALL.map(|service| Role { topic, service }))
}

/// The role of the mesh of each shard that we relay.
pub(super) fn relay_roles(shards: &ShardsInUse) -> impl Iterator<Item = Role<'_>> {
    let joined = shards.iter().filter(|(_, shard)| shard.is_joined());
    joined.map(|(topic, _)| Role { topic, service: Service::Relay })
}

/// The frame that serves as both our Metadata request and our response. It lists the shards that we
/// relay.
pub(super) fn our_metadata(cx: &Context, shards: &ShardsInUse) -> Bytes {
    let joined = shards.iter().filter(|(_, shard)| shard.is_joined());
    let indexes = joined.filter_map(|(topic, _)| topic.shard()).map(Shard::index);
    Metadata::new(cx.config.network.cluster_id(), indexes).to_frame()
}

/// Which members an update of the pools may replace by better peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Replace {
    AnyMember,
    PenalizedOnly,
}

/// What gossipsub has reported of the mesh of a shard that we have joined.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Mesh {
    /// How many peers are in it.
    pub(super) size: usize,
    /// Since when it has been too small to publish in, if it is.
    too_small_since: Option<Instant>,
}

impl Mesh {
    fn check_size(&mut self, cx: &Context) {
        if self.size >= cx.config.min_relay_peers {
            self.too_small_since = None;
        } else if self.too_small_since.is_none() {
            self.too_small_since = Some(cx.now.mono);
        }
    }

    /// Whether the connected peers keep us out of their meshes. They are then of no use, however
    /// many they are.
    fn is_stuck(&self, now: Instant) -> bool {
        self.too_small_since.is_some_and(|since| since + GRAFT_TIMEOUT <= now)
    }
}

/// The peers of one shard that is in use.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct ShardPeers {
    pools: PerService<Pool>,
    /// For each pool, whether all its members were penalized at the last update. The application is
    /// warned when that begins.
    has_only_penalized_members: PerService<bool>,
    /// Until when the members of the Filter pool stay, even if there are nearer peers.
    filter_settled_at: Instant,
    /// This is `None` unless we relay the shard.
    pub(super) mesh: Option<Mesh>,
    pub(super) health: HealthReporter,
    pub(super) last_used: Instant,
    /// How many Filter peers it takes to hold each of the client's content topics once.
    pub(super) filter_shares: usize,
}

/// Whether there are enough peers.
impl ShardPeers {
    pub(super) fn new(cx: &Context) -> Self {
        Self {
            pools: PerService::default(),
            has_only_penalized_members: PerService::default(),
            filter_settled_at: Instant::ZERO,
            mesh: None,
            health: HealthReporter::new(Health::new(&cx.config, |_| 0)),
            last_used: cx.now.mono,
            filter_shares: 1,
        }
    }

    /// Whether we relay the shard.
    pub(super) fn is_joined(&self) -> bool {
        self.mesh.is_some()
    }

    /// The members of the pool for `service`. Relay has no pool, and so no members.
    pub(super) fn members(&self, service: Service) -> &[ConnectionId] {
        self.pools.get(service).map_or(&[], Pool::members)
    }

    /// How many members of the pool for `service` are not penalized.
    pub(super) fn working_members(&self, ready: &ReadyConnections, service: Service) -> usize {
        let members = self.members(service).iter().filter_map(|id| ready.get(id));
        members.filter(|conn| !conn.is_penalized(service)).count()
    }

    /// Whether it is worth looking for more peers for any service that the client uses.
    pub(super) fn is_short(
        &self,
        cx: &Context,
        topic: &PubsubTopic,
        ready: &ReadyConnections,
    ) -> bool {
        cx.config.services().into_iter().any(|service| self.is_short_of(cx, topic, ready, service))
    }

    /// Whether it is worth looking for more peers that offer `service`.
    pub(super) fn is_short_of(
        &self,
        cx: &Context,
        topic: &PubsubTopic,
        ready: &ReadyConnections,
        service: Service,
    ) -> bool {
        let enough = match service {
            Service::Relay => return self.is_short_of_relays(cx, outbound_relays(topic, ready)),
            Service::LightPush if cx.config.relay => 0,
            Service::LightPush => cx.config.pool_size,
            Service::Filter => cx.config.pool_size.max(self.filter_shares),
            Service::Store => 1,
        };
        self.working_members(ready, service) < enough
    }

    /// Whether the mesh would be short of peers without `conn`, which is one that we dialled.
    pub(super) fn needs_as_relay(
        &self,
        cx: &Context,
        topic: &PubsubTopic,
        ready: &ReadyConnections,
        conn: &Connection,
    ) -> bool {
        conn.serves(topic, Service::Relay)
            && self.is_short_of_relays(cx, outbound_relays(topic, ready).saturating_sub(1))
    }

    /// Whether the mesh needs more than `relays` peers to choose from.
    fn is_short_of_relays(&self, cx: &Context, relays: usize) -> bool {
        let Some(mesh) = &self.mesh else { return false };
        let enough = FULL_MESH.min(cx.config.max_connections).max(cx.config.min_relay_peers);
        relays < enough || mesh.is_stuck(cx.now.mono)
    }
}

/// Choosing the members.
impl ShardPeers {
    /// Brings every pool up to date with the ready connections. Returns true if any has changed.
    pub(super) fn update_pools(
        &mut self,
        cx: &mut Context,
        topic: &PubsubTopic,
        ready: &ReadyConnections,
        book: &AddressBook,
        replace: Replace,
    ) -> bool {
        if let Some(mesh) = &mut self.mesh {
            mesh.check_size(cx);
        }
        let mut has_changed = false;
        for service in Service::ALL {
            let role = Role { topic, service };
            has_changed |= self.update_pool(cx, role, ready, book, replace);
            self.warn_of_penalized_pool(cx, role, ready, book);
        }
        has_changed
    }

    /// Returns true if the pool has changed.
    fn update_pool(
        &mut self,
        cx: &mut Context,
        role: Role<'_>,
        ready: &ReadyConnections,
        book: &AddressBook,
        replace: Replace,
    ) -> bool {
        let Role { topic, service } = role;
        let size = self.pool_size(cx, service);
        let members_before = self.members(service).to_vec();
        let serving = ready.values().filter(|conn| conn.serves(topic, service));
        let tiers = Tiers::assign(book, service, size, &members_before, serving.clone());

        let now = cx.now.mono;
        let is_settling = service == Service::Filter && now < self.filter_settled_at;
        let candidates = serving.map(|conn| Candidate {
            id: conn.id,
            rank: conn.rank(service),
            tier: tiers.of(conn.id),
            round_trip: conn.round_trip(),
            may_replace_working_member: replace == Replace::AnyMember && conn.is_stable(now),
            may_replace_farther_member: !is_settling,
        });
        let replaced = self.pools[service].update(size, candidates.collect());
        cx.stats.peers_replaced += replaced;
        if service == Service::Filter && replaced > 0 {
            self.filter_settled_at = now + FILTER_SETTLING_TIME;
        }
        self.members(service) != members_before
    }

    fn pool_size(&self, cx: &Context, service: Service) -> usize {
        match service {
            Service::Store => STORE_POOL_SIZE,
            Service::Filter if cx.config.relay => 0,
            Service::Filter => (cx.config.pool_size * self.filter_shares).min(MAX_FILTER_PEERS),
            Service::LightPush | Service::Relay => cx.config.pool_size,
        }
    }

    /// Warns the application if the pool has just been left with none but penalized members.
    fn warn_of_penalized_pool(
        &mut self,
        cx: &mut Context,
        role: Role<'_>,
        ready: &ReadyConnections,
        book: &AddressBook,
    ) {
        let Role { topic, service } = role;
        let first_member = self.members(service).first().and_then(|id| ready.get(id));
        let is_penalized = first_member.is_some() && self.working_members(ready, service) == 0;
        let was_penalized = self.has_only_penalized_members[service];
        self.has_only_penalized_members[service] = is_penalized;

        if is_penalized
            && !was_penalized
            && let Some(conn) = first_member
            && let Some(known) = book.get(&conn.peer)
            && let Some(failure) = known.reputations[service].last_failure()
        {
            cx.notify(Notification::Warning(Warning::OnlyBadPeer {
                topic: topic.clone(),
                service,
                peer: conn.peer,
                failure: failure.clone(),
            }));
        }
    }
}

/// How many of the peers that we dialled relay `topic`. Those that dialled us do not count, since
/// they could all be one party's.
fn outbound_relays(topic: &PubsubTopic, ready: &ReadyConnections) -> usize {
    ready
        .values()
        .filter(|conn| !conn.id.is_inbound() && conn.serves(topic, Service::Relay))
        .count()
}
