//! Decides which way a message takes, and which Store is asked for it.

use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::{PeerId, PubsubTopic};

use super::entry::{Answer, Attempt, Entry, Outlook, SecondOpinion};
use crate::boundary::ConnectionId;
use crate::capacity::{Availability, Quota, is_bulk};
use crate::config::Config;
use crate::context::Context;
use crate::peer_info::Service;
use crate::peers::{Connection, Peers};
use crate::time::{Instant, earliest};

/// How often one stamp is handed to gossipsub because Stores lack it.
const MAX_PUBLISHES: u8 = 3;
/// nwaku ends a connection on which a stream's unread bytes pass 256,000.
const MAX_UNANSWERED_BYTES: usize = 256_000;
/// A peer that has refused everything for longer than one of nwaku's refills is not waited for.
const LONGEST_WAIT_FOR_TOKENS: Duration = Duration::from_secs(12);
/// Nor is one that has been silent this long, though an upload may excuse it for longer.
const LONGEST_WAIT_FOR_LIFE: Duration = Duration::from_secs(25);
/// Round trips to one data centre differ by less than this, or than a quarter.
const SAME_SITE: Duration = Duration::from_millis(5);

/// Which way a message can leave now.
#[derive(Debug)]
pub(super) enum Route<'a> {
    Mesh,
    /// To each of these peers. The first is the one that it needs.
    LightPush(Vec<&'a Connection>),
    /// Nowhere yet. If time alone may change that, this is when.
    Blocked {
        retry_at: Option<Instant>,
    },
}

/// How good a bet a peer is for one message. Earlier variants are tried first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Grade {
    Good,
    /// It is needed to confirm the message, which it cannot do once it has had a copy.
    Witness,
    Benched,
    /// It has had its chances. When all have, they take turns.
    Spent {
        tries: u32,
    },
}

/// The order of LightPush peers for one message. The fields are compared from the top.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct PushOrder {
    grade: Grade,
    tries: u32,
    /// Bulk keeps to one connection, and small messages keep off it.
    would_mix_sizes: bool,
    /// Under a rate limit the peers take turns. Otherwise this is the same for all.
    last_push: Instant,
    is_spare: bool,
    round_trip: Duration,
}

pub(super) fn has_way_out(config: &Config, peers: &Peers, topic: &PubsubTopic) -> bool {
    has_mesh(config, peers, topic) || peers.serving(topic, Service::LightPush).next().is_some()
}

/// `is_alone` says that no other message of the shard is waiting.
pub(super) fn route<'a>(
    cx: &Context,
    peers: &'a Peers,
    entry: &Entry,
    is_alone: bool,
) -> Route<'a> {
    let now = cx.now.mono;
    if takes_mesh(cx, peers, entry) {
        let is_open = peers.relays().any(|conn| !conn.is_being_tested());
        return if is_open { Route::Mesh } else { Route::Blocked { retry_at: None } };
    }
    if !cx.capacity.uplink.has_room(now, entry.size) {
        return Route::Blocked { retry_at: None };
    }
    let candidates = rank_pushers(cx, peers, entry);
    let mut retry_at = None;
    let mut is_paced = false;
    let mut waits_for: Option<(PushOrder, Availability)> = None;
    for (index, &(order, conn)) in candidates.iter().enumerate() {
        // A peer that is merely busy is waited for, unless an equal one is free. Only a rate limit
        // brings in the spares.
        if let Some((better, why)) = waits_for {
            let is_equal =
                order.grade == better.grade || matches!(better.grade, Grade::Spent { .. });
            let is_extra = order.is_spare && !better.is_spare && order.tries >= better.tries;
            if !is_equal || why == Availability::NoStream && is_extra && !is_paced {
                break;
            }
        }
        let availability = push_availability(cx, conn);
        match availability {
            Availability::Ready => {
                let mut targets = Vec::from([conn]);
                if is_alone {
                    add_second_copies(cx, peers, entry, &candidates[index + 1..], &mut targets);
                }
                return Route::LightPush(targets);
            }
            Availability::PacedUntil(at) => {
                is_paced = true;
                retry_at = earliest([retry_at, Some(at)]);
            }
            Availability::NoStream => {}
        }
        let silent_at = conn.is_being_tested().then(|| conn.last_heard + LONGEST_WAIT_FOR_LIFE);
        retry_at = earliest([retry_at, silent_at.filter(|at| now < *at)]);
        let is_worth_waiting = silent_at.is_none_or(|at| now < at)
            && cx.capacity.refused_for(conn.id, Quota::LightPush) < LONGEST_WAIT_FOR_TOKENS;
        if is_worth_waiting {
            waits_for.get_or_insert((order, availability));
        }
    }
    Route::Blocked { retry_at }
}

fn has_mesh(config: &Config, peers: &Peers, topic: &PubsubTopic) -> bool {
    config.relay && peers.mesh(topic) >= config.min_relay_peers
}

/// Whether the next round of `entry` goes to the mesh. LightPush is better once the mesh has not
/// worked, since it gets an answer, and for bulk on a slow link, since it needs only one copy. But it
/// is so only while some peer has not had the message that way.
fn takes_mesh(cx: &Context, peers: &Peers, entry: &Entry) -> bool {
    if !has_mesh(&cx.config, peers, &entry.topic) {
        return false;
    }
    let is_untried = |conn: &Connection| !entry.attempt(&conn.peer).is_some_and(Attempt::is_spent);
    let fits_the_link = !is_bulk(entry.size)
        || cx.capacity.uplink.has_room_for_mesh(cx.now.mono, bytes_on_mesh(peers, entry));
    entry.is_new_to_mesh() && fits_the_link
        || !peers.serving(&entry.topic, Service::LightPush).any(is_untried)
}

/// Gossipsub sends our own messages to every peer of the topic.
pub(super) fn bytes_on_mesh(peers: &Peers, entry: &Entry) -> usize {
    entry.size * peers.serving(&entry.topic, Service::Relay).count()
}

fn rank_pushers<'a>(
    cx: &Context,
    peers: &'a Peers,
    entry: &Entry,
) -> Vec<(PushOrder, &'a Connection)> {
    let pool = peers.pool(&entry.topic, Service::LightPush);
    let pushers = peers.serving(&entry.topic, Service::LightPush);
    let is_limited =
        pool.iter().any(|member| cx.capacity.is_limited(cx.now.mono, *member, Quota::LightPush));
    // To be sent matters more than to be confirmed, once half of its life has passed in the queue.
    let is_urgent = entry.expires.since(cx.now.mono) < cx.now.mono.since(entry.queued_at);
    let witness = reserved_witness(&cx.config, peers, entry, is_limited)
        .filter(|_| !(is_limited && is_urgent));
    let order = |conn: &Connection| {
        let attempt = entry.attempt(&conn.peer);
        let tries = attempt.map_or(0, |attempt| attempt.tries);
        let grade = if attempt.is_some_and(Attempt::is_spent) {
            Grade::Spent { tries }
        } else if conn.is_penalized(Service::LightPush)
            || is_bulk(entry.size) && cx.capacity.may_be_stalled(cx.now.mono, conn.id)
        {
            Grade::Benched
        } else if witness == Some(conn.id) {
            Grade::Witness
        } else {
            Grade::Good
        };
        PushOrder {
            grade,
            tries,
            would_mix_sizes: cx.capacity.uplink.carries_bulk(conn.id) != is_bulk(entry.size),
            last_push: if is_limited { cx.capacity.last_lightpush(conn.id) } else { Instant::ZERO },
            is_spare: !pool.contains(&conn.id),
            round_trip: conn.round_trip(),
        }
    };
    // With retries off, each peer has one chance.
    let is_free = |conn: &&Connection| {
        let attempt = entry.attempt(&conn.peer);
        attempt.is_none_or(|it| !it.is_in_flight && (cx.config.retries || it.tries == 0))
    };
    let mut ranked: Vec<_> = pushers.filter(is_free).map(|conn| (order(conn), conn)).collect();
    ranked.sort_by_key(|(order, _)| *order);
    ranked
}

/// The peer that is kept from the message, so that it can confirm it. Under a rate limit every peer
/// is needed for sending, and one is kept back only if it is the last.
fn reserved_witness(
    config: &Config,
    peers: &Peers,
    entry: &Entry,
    is_limited: bool,
) -> Option<ConnectionId> {
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    struct Fitness<R> {
        is_listening: bool,
        is_spare: bool,
        push_rank: R,
        round_trip: Duration,
    }
    let service = witness_service(config, entry)?;
    let fitness = |conn: &&Connection| Fitness {
        is_listening: is_listening(peers, entry, conn, service),
        is_spare: !peers.pool(&entry.topic, Service::LightPush).contains(&conn.id),
        push_rank: conn.rank(Service::LightPush),
        round_trip: conn.round_trip(),
    };
    let witnesses =
        peers.serving(&entry.topic, service).filter(|conn| entry.is_witness(&conn.peer));
    let listening = witnesses.clone().filter(|conn| is_listening(peers, entry, conn, service));
    if is_limited && listening.count() > 1 {
        return None;
    }
    witnesses.max_by_key(fitness).map(|conn| conn.id)
}

/// The service through which the message can be seen at another node, if it is to be confirmed.
fn witness_service(config: &Config, entry: &Entry) -> Option<Service> {
    match entry.message.is_ephemeral() {
        _ if !config.confirmation => None,
        false => Some(Service::Store),
        true => entry.expects_echo.then_some(Service::Filter),
    }
}

fn is_listening(peers: &Peers, entry: &Entry, conn: &Connection, service: Service) -> bool {
    let holds_us = || peers.pool(&entry.topic, Service::Filter).contains(&conn.id);
    !conn.is_penalized(service) && (service != Service::Filter || holds_us())
}

fn push_availability(cx: &Context, conn: &Connection) -> Availability {
    if conn.is_being_tested() || cx.streams.unanswered_bytes(conn.id) >= MAX_UNANSWERED_BYTES {
        return Availability::NoStream;
    }
    cx.capacity.availability(cx.now.mono, conn.id, Quota::LightPush)
}

/// Adds peers up to the size of the pool, as far as they and the link have capacity to spare, and a
/// witness is left.
fn add_second_copies<'a>(
    cx: &Context,
    peers: &Peers,
    entry: &Entry,
    candidates: &[(PushOrder, &'a Connection)],
    targets: &mut Vec<&'a Connection>,
) {
    let (now, topic) = (cx.now.mono, &entry.topic);
    let mut fan_out = cx.config.pool_size;
    let witness_service = witness_service(&cx.config, entry);
    if witness_service.is_some() {
        let is_usable = |conn: &&Connection| Service::ALL.iter().any(|it| conn.serves(topic, *it));
        fan_out = fan_out.min(peers.connections().filter(is_usable).count().saturating_sub(1));
    }
    let has_spare = |conn: &Connection| cx.capacity.has_spare_allowance(now, conn.id);
    if !cx.capacity.uplink.has_room_for_two(now, entry.size) || !has_spare(targets[0]) {
        return;
    }
    let good = candidates.iter().filter(|(order, _)| order.grade == Grade::Good);
    for &(_, conn) in good.take(fan_out.saturating_sub(1)) {
        let is_last_witness = witness_service.is_some_and(|service| {
            let mut witnesses = peers.serving(topic, service).filter(|other| {
                entry.is_witness(&other.peer) && targets.iter().all(|target| target.id != other.id)
            });
            conn.serves(topic, service) && witnesses.all(|other| other.id == conn.id)
        });
        if !is_last_witness && has_spare(conn) && push_availability(cx, conn) == Availability::Ready
        {
            targets.push(conn);
        }
    }
}

/// Whether the pool has a peer that has not had its chance at `entry`.
pub(super) fn has_untried_member(peers: &Peers, entry: &Entry) -> bool {
    let mut members = peers.pool(&entry.topic, Service::LightPush).iter();
    members.any(|id| peers.connection(*id).is_some_and(|conn| entry.attempt(&conn.peer).is_none()))
}

/// A witness can show that a message was relayed. Any other Store can show only that it was not, by
/// lacking it.
fn can_tell_more(entry: &Entry, store: &PeerId) -> bool {
    entry.is_witness(store) || entry.evidence.answer_of(store) != Some(Answer::Present)
}

/// The Store to ask for `entry`.
pub(super) fn store<'a>(cx: &Context, peers: &'a Peers, entry: &Entry) -> Option<&'a Connection> {
    /// The fields are compared from the top, and lower is better.
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    struct Order<R> {
        has_just_failed: bool,
        had_a_copy: bool,
        was_just_asked: bool,
        rank: R,
        may_share_a_database: bool,
        round_trip: Duration,
    }
    let evidence = &entry.evidence;
    let wants_second_opinion =
        wants_new_stamp(cx, entry) && second_opinion(peers, entry) == SecondOpinion::Outstanding;
    let is_useful = |conn: &&Connection| match wants_second_opinion {
        true => evidence.answer_of(&conn.peer).is_none(),
        false => can_tell_more(entry, &conn.peer),
    };
    let order = |conn: &&Connection| Order {
        has_just_failed: evidence.was_asked_last(&conn.peer) && conn.is_penalized(Service::Store),
        had_a_copy: !entry.is_witness(&conn.peer),
        was_just_asked: evidence.was_asked_last(&conn.peer),
        rank: conn.rank(Service::Store),
        may_share_a_database: !is_far_from_copies(peers, entry, conn),
        round_trip: conn.round_trip(),
    };
    let stores = peers.serving(&entry.topic, Service::Store);
    let free = stores.filter(|conn| !conn.is_being_tested() && !evidence.is_asking(&conn.peer));
    free.filter(is_useful).min_by_key(order)
}

/// Whether `store` seems to be in another data centre than every peer that had a copy. Nodes say
/// nothing of their databases, so this goes by round-trip times.
pub(super) fn is_far_from_copies(peers: &Peers, entry: &Entry, store: &Connection) -> bool {
    let mut pushed = peers.connections().filter(|conn| entry.was_sent_to(&conn.peer)).peekable();
    pushed.peek().is_some()
        && pushed.all(|conn| {
            let (ours, theirs) = (store.round_trip(), conn.round_trip());
            ours.abs_diff(theirs) > SAME_SITE.max(ours.max(theirs) / 4)
        })
}

pub(super) fn second_opinion(peers: &Peers, entry: &Entry) -> SecondOpinion {
    let evidence = &entry.evidence;
    let others_say = |answer| {
        let mut stores = peers.serving(&entry.topic, Service::Store);
        stores.any(|conn| {
            !conn.is_penalized(Service::Store) && evidence.answer_of(&conn.peer) == answer
        })
    };
    match evidence.count(Answer::Absent) {
        0 => SecondOpinion::NotAgreed,
        1 if others_say(None) => SecondOpinion::Outstanding,
        1 if others_say(Some(Answer::Present)) => SecondOpinion::NotAgreed,
        _ => SecondOpinion::Agreed,
    }
}

pub(super) fn wants_new_stamp(cx: &Context, entry: &Entry) -> bool {
    entry.wants_new_stamp(cx.now, cx.capacity.uplink.time_for(cx.now.mono, entry.size))
}

pub(super) fn outlook(cx: &Context, peers: &Peers, entry: &Entry) -> Outlook {
    let mut stores = peers.candidates(&entry.topic, Service::Store);
    let mut pushers = peers.serving(&entry.topic, Service::LightPush);
    Outlook {
        is_online: !peers.is_offline(),
        store_may_come: stores.any(|peer| can_tell_more(entry, peer)),
        has_untried_peer: pushers.any(|conn| !entry.was_sent_to(&conn.peer))
            || cx.config.relay && entry.sound_publishes() < MAX_PUBLISHES,
        second_opinion: second_opinion(peers, entry),
        wants_new_stamp: wants_new_stamp(cx, entry),
    }
}
