//! Keeps a peer from getting a copy of a message, so that it can confirm the message.
//!
//! A node that had a copy from us has the message whether or not it relayed it. Only a witness, a
//! node that had no copy, can show that the message has travelled through the network.

use core::time::Duration;

use crate::boundary::ConnectionId;
use crate::config::Config;
use crate::context::Context;
use crate::peer_info::Service;
use crate::peers::{Connection, Peers};
use crate::sending::entry::Entry;

/// How good a peer is to keep back. The fields are compared from the top, and higher is better. All
/// but the first favour the peer that would be missed least for sending.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Fitness<Rank> {
    can_confirm: bool,
    is_outside_lightpush_pool: bool,
    /// A higher rank means more failures.
    lightpush_rank: Rank,
    round_trip: Duration,
}

/// The service through which the message can be seen at a witness, if it is to be confirmed.
pub(super) fn service(config: &Config, entry: &Entry) -> Option<Service> {
    if !config.confirmation {
        None
    } else if !entry.message.is_ephemeral() {
        Some(Service::Store)
    } else if entry.expects_echo {
        Some(Service::Filter)
    } else {
        None
    }
}

/// The peer to keep as a witness, if one is needed.
///
/// Under a rate limit every peer is needed for sending. One is then kept back only if it is the
/// last that can confirm the message, and only until the message is urgent.
pub(super) fn reserve(
    cx: &Context,
    peers: &Peers,
    entry: &Entry,
    is_rate_limited: bool,
) -> Option<ConnectionId> {
    let service = service(&cx.config, entry)?;
    let witnesses =
        peers.serving(&entry.topic, service).filter(|conn| entry.is_witness(&conn.peer));
    if is_rate_limited {
        let working = witnesses.clone().filter(|conn| can_confirm(peers, entry, conn, service));
        if working.count() > 1 || entry.is_urgent(cx.now.mono) {
            return None;
        }
    }
    let lightpush_pool = peers.pool(&entry.topic, Service::LightPush);
    let best = witnesses.max_by_key(|conn| Fitness {
        can_confirm: can_confirm(peers, entry, conn, service),
        is_outside_lightpush_pool: !lightpush_pool.contains(&conn.id),
        lightpush_rank: conn.rank(Service::LightPush),
        round_trip: conn.round_trip(),
    });
    best.map(|conn| conn.id)
}

/// Whether `conn` offers `service`, and no other witness would be left if it got a copy as well as
/// the peers in `targets`.
pub(super) fn is_last(
    peers: &Peers,
    entry: &Entry,
    service: Service,
    conn: &Connection,
    targets: &[&Connection],
) -> bool {
    let is_other_witness = |other: &Connection| {
        let is_target = targets.iter().any(|target| target.id == other.id);
        other.id != conn.id && !is_target && entry.is_witness(&other.peer)
    };
    conn.serves(&entry.topic, service)
        && !peers.serving(&entry.topic, service).any(is_other_witness)
}

/// Whether we would learn that `conn` has the message. A Filter peer pushes it to us only if it is
/// in the Filter pool, and so holds our subscription.
fn can_confirm(peers: &Peers, entry: &Entry, conn: &Connection, service: Service) -> bool {
    if conn.is_penalized(service) {
        return false;
    }
    service != Service::Filter || peers.pool(&entry.topic, Service::Filter).contains(&conn.id)
}

#[cfg(test)]
mod tests {
    use waku_proto::{PeerId, Status};

    use super::*;
    use crate::capacity::Quota;
    use crate::properties::{both, peer};
    use crate::sending::choice::ranking::is_shard_rate_limited;
    use crate::sending::testing::{Fixture, config, send_copy, timestamped_entry};

    fn reserved(fixture: &Fixture, entry: &Entry) -> Option<PeerId> {
        let is_rate_limited = is_shard_rate_limited(fixture.cx(), fixture.peers(), &entry.topic);
        let connection = reserve(fixture.cx(), fixture.peers(), entry, is_rate_limited)?;
        fixture.peers().peer(connection)
    }

    #[test]
    fn witness_is_the_slowest_peer_whose_store_works() {
        let mut fixture = Fixture::new(config(), &[10, 20, 30, 40]);
        let entry = timestamped_entry();
        assert_eq!(reserved(&fixture, &entry), Some(peer(4)));

        fixture.penalize(peer(4), Service::Store);
        assert_eq!(reserved(&fixture, &entry), Some(peer(3)));
    }

    #[test]
    fn message_that_cannot_be_confirmed_has_no_witness() {
        let mut entry = timestamped_entry();
        assert_eq!(service(&config().confirmation(false), &entry), None);

        entry.message = entry.message.clone().with_ephemeral(true);
        assert_eq!(service(&config(), &entry), None);

        entry.expects_echo = true;
        assert_eq!(service(&config(), &entry), Some(Service::Filter));
    }

    #[test]
    fn rate_limit_keeps_only_the_last_witness_and_only_for_half_the_time_to_live() {
        let mut fixture = Fixture::new(config(), &[10, 20]);
        fixture.rate_limit(peer(1), Quota::LightPush);
        let mut entry = timestamped_entry();
        assert_eq!(reserved(&fixture, &entry), None);

        send_copy(&mut entry, peer(1), Status::Unavailable);
        assert_eq!(reserved(&fixture, &entry), Some(peer(2)));

        fixture.cx_mut().now = both(151);
        assert_eq!(reserved(&fixture, &entry), None);
    }
}
