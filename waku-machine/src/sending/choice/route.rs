//! Decides which way a message leaves: through the mesh, to LightPush peers, or not yet.

use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::{PeerId, PubsubTopic};

use super::ranking::{self, Candidate, Grade, Order};
use super::witness;
use crate::capacity::{Availability, Quota};
use crate::config::Config;
use crate::context::Context;
use crate::peer_info::Service;
use crate::peers::{Connection, Peers};
use crate::sending::entry::Entry;
use crate::time::{Instant, earliest};

/// nwaku ends a connection on which a stream's unread bytes pass this number.
const MAX_UNANSWERED_BYTES: usize = 256_000;
/// A peer that has answered nothing but 429 for this long is not waited for. This is a little more
/// than the 10 s in which nwaku refills its tokens.
const RATE_LIMITED_PEER_TIMEOUT: Duration = Duration::from_secs(12);
/// A peer that has been silent for this long is not waited for, though an upload of ours may keep
/// the test of its connection going for longer.
const SILENT_PEER_TIMEOUT: Duration = Duration::from_secs(25);
/// A message that takes the link this long is a long upload. If a node refuses it at its first bytes, the
/// socket sends the rest all the same.
const LONG_UPLOAD: Duration = Duration::from_secs(6);

/// The way by which a message can leave now.
#[derive(Debug)]
pub(in crate::sending) enum Route<'a> {
    /// It is published through gossipsub.
    Mesh,
    /// It is sent to each of these peers. The first gets the copy that is needed, and the others
    /// get extra copies.
    LightPush(Vec<&'a Connection>),
}

/// A message cannot leave now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::sending) struct Blocked {
    /// When to try again, if the passing of time alone may change that.
    pub(in crate::sending) retry_at: Option<Instant>,
}

impl Blocked {
    /// Only an input can help, such as a reply or a new connection.
    pub(in crate::sending) const UNTIL_INPUT: Self = Self { retry_at: None };
}

/// Chooses the route for the next round of `entry`. `is_alone` says that no other message of its
/// shard is queued, so that extra copies would hold none up.
pub(in crate::sending) fn choose<'a>(
    cx: &Context,
    peers: &'a Peers,
    entry: &Entry,
    is_alone: bool,
) -> Result<Route<'a>, Blocked> {
    if prefers_mesh(cx, peers, entry) {
        let has_working_relay = peers.relays().any(|conn| !conn.is_being_tested());
        return if has_working_relay { Ok(Route::Mesh) } else { Err(Blocked::UNTIL_INPUT) };
    }
    let has_room = cx.capacity.uplink.has_room(cx.now.mono, entry.size);
    let may_leave = has_room || (entry.is_bulk() && cx.capacity.are_all_uploads_held_up());
    if !may_leave {
        return Err(Blocked::UNTIL_INPUT);
    }
    let mut candidates = ranking::candidates(cx, peers, entry);
    if !has_room {
        // This upload needs a prompt answer, which shows when the next may follow.
        candidates.retain(|candidate| !cx.capacity.downlink.carries_download(candidate.conn.id));
    }
    let index = first_ready(cx, &candidates, needs_rested_peer(cx, peers, entry))?;
    let mut targets = Vec::from([candidates[index].conn]);
    if is_alone {
        add_extra_copies(cx, peers, entry, &candidates[index + 1..], &mut targets);
    }
    Ok(Route::LightPush(targets))
}

/// Whether the shard has a mesh or a LightPush peer, however busy they are.
pub(in crate::sending) fn exists(config: &Config, peers: &Peers, topic: &PubsubTopic) -> bool {
    has_mesh(config, peers, topic) || peers.serving(topic, Service::LightPush).next().is_some()
}

/// Whether the LightPush pool has a peer that has never been sent `entry`.
pub(in crate::sending) fn has_untried_pool_peer(peers: &Peers, entry: &Entry) -> bool {
    let pool = peers.pool(&entry.topic, Service::LightPush);
    let mut members = pool.iter().filter_map(|id| peers.connection(*id));
    members.any(|conn| entry.attempt(&conn.peer).is_none())
}

/// Whether any LightPush peer but `failed` may still take `entry`.
pub(in crate::sending) fn has_hopeful_peer(peers: &Peers, entry: &Entry, failed: &PeerId) -> bool {
    let mut others =
        peers.serving(&entry.topic, Service::LightPush).filter(|conn| conn.peer != *failed);
    others.any(|conn| entry.attempt(&conn.peer).is_none_or(|attempt| !attempt.is_exhausted()))
}

/// How many bytes a publish puts on the link. Gossipsub sends our own messages to every peer of the
/// topic, and not only to the mesh.
pub(in crate::sending) fn bytes_on_mesh(peers: &Peers, entry: &Entry) -> usize {
    entry.size * peers.serving(&entry.topic, Service::Relay).count()
}

fn has_mesh(config: &Config, peers: &Peers, topic: &PubsubTopic) -> bool {
    config.relay && peers.mesh(topic) >= config.min_relay_peers
}

/// Whether the next round of `entry` goes to the mesh, as it usually does in relay mode.
///
/// LightPush is better once the mesh has not worked, since it gets an answer. It is also better for
/// a bulk message on a slow link, since it needs only one copy. But both hold only while some
/// LightPush peer is still worth trying. While the mesh is untried, a peer is not worth it if it has
/// had the message and is to blame for a failure, since each further try may take half a minute. For
/// the same reason, no further peer is worth it once the message has stalled at one.
fn prefers_mesh(cx: &Context, peers: &Peers, entry: &Entry) -> bool {
    if !has_mesh(&cx.config, peers, &entry.topic) {
        return false;
    }
    let fits_the_link = !entry.is_bulk()
        || cx.capacity.uplink.has_room_for_mesh(cx.now.mono, bytes_on_mesh(peers, entry));
    if entry.is_new_to_mesh() && (fits_the_link || entry.has_stalled_at_a_peer()) {
        return true;
    }
    let is_worth_trying = |conn: &Connection| {
        let Some(attempt) = entry.attempt(&conn.peer) else { return true };
        let is_mesh_better = entry.is_new_to_mesh() && conn.is_penalized(Service::LightPush);
        !attempt.is_exhausted() && !is_mesh_better
    };
    !peers.serving(&entry.topic, Service::LightPush).any(is_worth_trying)
}

/// Whether `entry` is a long upload under a rate limit, and so waits for a peer that is sure to have a
/// token. Small messages may keep every peer from resting, so an urgent one does not wait.
fn needs_rested_peer(cx: &Context, peers: &Peers, entry: &Entry) -> bool {
    cx.capacity.uplink.time_for(cx.now.mono, entry.size) >= LONG_UPLOAD
        && ranking::is_shard_rate_limited(cx, peers, &entry.topic)
        && !entry.is_urgent(cx.now.mono)
}

/// The index of the best candidate that can take a copy now, unless a busy one before it is worth
/// waiting for.
fn first_ready(cx: &Context, candidates: &[Candidate], needs_rest: bool) -> Result<usize, Blocked> {
    let mut busy = BusyPeers::default();
    for (index, candidate) in candidates.iter().enumerate() {
        if busy.are_better_than(candidate.order) {
            break;
        }
        let availability = match availability(cx, candidate.conn) {
            Availability::Ready if needs_rest => {
                cx.capacity.availability_when_rested(cx.now.mono, candidate.conn.id)
            }
            other => other,
        };
        match availability {
            Availability::Ready => return Ok(index),
            Availability::PacedUntil(time) => busy.add_paced(cx, candidate, time),
            Availability::NoStream => busy.add(cx, candidate),
        }
    }
    Err(Blocked { retry_at: busy.retry_at })
}

/// What is known of the candidates that have been passed over because they are busy.
#[derive(Debug, Default)]
struct BusyPeers {
    /// The place of the best one that is worth waiting for.
    awaited: Option<Order>,
    /// At least one of them is held back by its rate limit.
    is_any_paced: bool,
    /// The first time at which one of them can be asked, or stops being worth the wait.
    retry_at: Option<Instant>,
}

impl BusyPeers {
    fn add(&mut self, cx: &Context, candidate: &Candidate) {
        let conn = candidate.conn;
        if conn.is_being_tested() {
            let give_up_at = conn.last_heard + SILENT_PEER_TIMEOUT;
            if give_up_at <= cx.now.mono {
                return;
            }
            self.retry_at = earliest([self.retry_at, Some(give_up_at)]);
        }
        let refused_for = cx.capacity.refused_for(conn.id, Quota::LightPush);
        if self.awaited.is_none() && refused_for < RATE_LIMITED_PEER_TIMEOUT {
            self.awaited = Some(candidate.order);
        }
    }

    /// Adds a candidate whose rate limit allows the next request at `time`.
    fn add_paced(&mut self, cx: &Context, candidate: &Candidate, time: Instant) {
        self.is_any_paced = true;
        self.retry_at = earliest([self.retry_at, Some(time)]);
        self.add(cx, candidate);
    }

    /// Whether it is better to wait than to use the candidate at `order`, or any after it.
    fn are_better_than(&self, order: Order) -> bool {
        let Some(awaited) = self.awaited else { return false };
        // Exhausted peers differ in their tries, but none is worth waiting for more than another.
        let is_as_good =
            order.grade == awaited.grade || matches!(awaited.grade, Grade::Exhausted { .. });
        // A pool that merely has all its streams in use is waited for. Only a rate limit brings in
        // the peers outside it.
        let would_leave_pool =
            order.is_outside_pool && !awaited.is_outside_pool && order.tries >= awaited.tries;
        let should_stay_in_pool = would_leave_pool && !self.is_any_paced;
        !is_as_good || should_stay_in_pool
    }
}

/// Whether `conn` can take a LightPush request now.
fn availability(cx: &Context, conn: &Connection) -> Availability {
    if conn.is_being_tested() || cx.streams.unanswered_bytes(conn.id) >= MAX_UNANSWERED_BYTES {
        return Availability::NoStream;
    }
    cx.capacity.availability(cx.now.mono, conn.id, Quota::LightPush)
}

/// Adds further good `candidates` to the one peer in `targets`. It does so only as far as the peers
/// and the link have capacity that nothing else needs, and as a witness is left.
fn add_extra_copies<'a>(
    cx: &Context,
    peers: &Peers,
    entry: &Entry,
    candidates: &[Candidate<'a>],
    targets: &mut Vec<&'a Connection>,
) {
    let now = cx.now.mono;
    let has_unused_allowance = |conn: &Connection| cx.capacity.has_unused_allowance(now, conn.id);
    if !cx.capacity.uplink.has_room_for_two(now, entry.size) || !has_unused_allowance(targets[0]) {
        return;
    }
    let witness_service = witness::service(&cx.config, entry);
    let extra_copies = max_copies(&cx.config, peers, entry).saturating_sub(1);
    let good = candidates.iter().filter(|candidate| candidate.order.grade == Grade::Good);
    for &Candidate { conn, .. } in good.take(extra_copies) {
        let is_last_witness = witness_service
            .is_some_and(|service| witness::is_last(peers, entry, service, conn, targets));
        let is_ready = availability(cx, conn) == Availability::Ready;
        if is_ready && has_unused_allowance(conn) && !is_last_witness {
            targets.push(conn);
        }
    }
}

/// One round has at most as many copies as a pool has peers. If the message is to be confirmed, it
/// also has fewer copies than the shard has peers.
fn max_copies(config: &Config, peers: &Peers, entry: &Entry) -> usize {
    if witness::service(config, entry).is_none() {
        return config.pool_size;
    }
    let serves_shard =
        |conn: &&Connection| Service::ALL.iter().any(|service| conn.serves(&entry.topic, *service));
    let shard_peers = peers.connections().filter(serves_shard).count();
    config.pool_size.min(shard_peers.saturating_sub(1))
}

#[cfg(test)]
mod tests {
    use waku_proto::{PeerId, Status};

    use super::*;
    use crate::properties::{both, peer};
    use crate::sending::testing::{Fixture, config, send_copy, timestamped_entry};

    const ALONE: bool = true;
    const AMONG_OTHERS: bool = false;

    /// The LightPush peers that a new message would be sent to.
    fn targets(fixture: &Fixture, is_alone: bool) -> Result<Vec<PeerId>, Blocked> {
        match choose(fixture.cx(), fixture.peers(), &timestamped_entry(), is_alone)? {
            Route::LightPush(targets) => Ok(targets.iter().map(|conn| conn.peer).collect()),
            Route::Mesh => panic!("a light client has no mesh"),
        }
    }

    #[test]
    fn message_gets_an_extra_copy_only_if_no_other_waits() {
        let fixture = Fixture::new(config(), &[10, 20, 30]);

        assert_eq!(targets(&fixture, ALONE).unwrap(), [peer(1), peer(2)]);
        assert_eq!(targets(&fixture, AMONG_OTHERS).unwrap(), [peer(1)]);
    }

    #[test]
    fn extra_copy_never_uses_up_the_witness() {
        let confirming = Fixture::new(config(), &[10, 20]);
        assert_eq!(targets(&confirming, ALONE).unwrap(), [peer(1)]);

        let not_confirming = Fixture::new(config().confirmation(false), &[10, 20]);
        assert_eq!(targets(&not_confirming, ALONE).unwrap(), [peer(1), peer(2)]);
    }

    #[test]
    fn busy_pool_is_waited_for_though_a_peer_outside_it_is_free() {
        let mut fixture = Fixture::new(config(), &[10, 20, 30, 40]);

        fixture.use_all_streams(peer(1), Quota::LightPush);
        assert_eq!(targets(&fixture, AMONG_OTHERS).unwrap(), [peer(2)]);

        fixture.use_all_streams(peer(2), Quota::LightPush);
        assert_eq!(targets(&fixture, AMONG_OTHERS), Err(Blocked::UNTIL_INPUT));
    }

    #[test]
    fn rate_limit_brings_in_other_peers_and_then_says_when_to_try_again() {
        let mut fixture = Fixture::new(config(), &[10, 20, 30]);
        let first_ready_at = fixture.rate_limit(peer(1), Quota::LightPush);
        fixture.rate_limit(peer(2), Quota::LightPush);
        assert_eq!(targets(&fixture, ALONE).unwrap(), [peer(3)]);

        fixture.rate_limit(peer(3), Quota::LightPush);
        assert_eq!(targets(&fixture, ALONE), Err(Blocked { retry_at: Some(first_ready_at) }));
    }

    #[test]
    fn silent_peer_is_waited_for_only_so_long_before_the_witness_is_used() {
        let mut fixture = Fixture::new(config(), &[10, 20]);
        fixture.start_testing(peer(1));
        let give_up_at = fixture.conn(peer(1)).last_heard + SILENT_PEER_TIMEOUT;
        assert_eq!(targets(&fixture, ALONE), Err(Blocked { retry_at: Some(give_up_at) }));

        fixture.cx_mut().now = both(26);
        assert_eq!(targets(&fixture, ALONE).unwrap(), [peer(2)]);
    }

    #[test]
    fn relay_client_tries_the_mesh_then_lightpush_and_then_the_mesh_again() {
        let mut fixture = Fixture::new(config().relay(true), &[10]);
        fixture.set_mesh_size(1);
        let mut entry = timestamped_entry();
        let route = |entry: &Entry| choose(fixture.cx(), fixture.peers(), entry, ALONE).unwrap();
        assert!(matches!(route(&entry), Route::Mesh));

        entry.handle_publish_sent(fixture.cx().now.mono);
        assert!(matches!(route(&entry), Route::LightPush(_)));

        send_copy(&mut entry, peer(1), Status::Ok);
        assert!(matches!(route(&entry), Route::Mesh));
    }
}
