//! Decides which connection to close when there are more than we want.

use core::cmp::Reverse;
use core::time::Duration;

use super::connection::Connection;
use super::connections::Connections;
use super::shard::{ShardPeers, ShardsInUse, roles};
use crate::boundary::ConnectionId;
use crate::context::Context;
use crate::peer_info::Service;

/// How much a connection is worth keeping. The fields are compared in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Usefulness {
    /// How many pools it could join as a working member.
    possible_roles: usize,
    /// How many connected peers are in its network group.
    same_group: Reverse<usize>,
    round_trip: Reverse<Duration>,
}

/// The least useful connection that no shard needs, if more of those that we dialled are ready than
/// we want. A connection that a peer has made to us is never chosen.
pub(super) fn least_useful(
    cx: &Context,
    connections: &Connections,
    shards: &ShardsInUse,
) -> Option<ConnectionId> {
    let ready_outbound = connections.outbound_count() - connections.pending_dials();
    if ready_outbound <= connections.target(cx) {
        return None;
    }
    connections
        .ready
        .values()
        .filter(|conn| !conn.id.is_inbound() && !is_needed(cx, connections, shards, conn))
        .min_by_key(|conn| usefulness(connections, shards, conn))
        .map(|conn| conn.id)
}

fn is_needed(
    cx: &Context,
    connections: &Connections,
    shards: &ShardsInUse,
    conn: &Connection,
) -> bool {
    if connections.awaited.contains(&conn.peer) {
        return true;
    }
    // While other clients at our address need the nodes' slots, one Store for each shard has to do.
    let is_address_crowded = connections.is_address_crowded(cx.now.mono);
    let is_needed_in_pool = |shard: &ShardPeers, service| {
        let members = shard.members(service);
        let can_shrink = is_address_crowded && service == Service::Store && members.len() > 1;
        members.contains(&conn.id) && !can_shrink
    };
    shards.iter().any(|(topic, shard)| {
        Service::ALL.into_iter().any(|service| is_needed_in_pool(shard, service))
            || shard.needs_as_relay(cx, topic, &connections.ready, conn)
    })
}

fn usefulness(connections: &Connections, shards: &ShardsInUse, conn: &Connection) -> Usefulness {
    let connected_peers = connections.ready.values().map(|other| &other.peer);
    Usefulness {
        possible_roles: roles(shards).filter(|role| role.is_served_well_by(conn)).count(),
        same_group: Reverse(connections.book.count_same_group(&conn.peer, connected_peers)),
        round_trip: Reverse(conn.round_trip()),
    }
}
