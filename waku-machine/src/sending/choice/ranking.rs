//! Puts the LightPush peers in order for one message.

use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::PubsubTopic;

use super::witness;
use crate::boundary::ConnectionId;
use crate::capacity::Quota;
use crate::config::Config;
use crate::context::Context;
use crate::peer_info::Service;
use crate::peers::{Connection, Peers};
use crate::sending::entry::Entry;
use crate::time::Instant;

/// How suitable a peer is for one message. Earlier variants are tried first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Grade {
    /// Nothing speaks against it.
    Good,
    /// It is needed to confirm the message, which it cannot do once it has had a copy.
    Witness,
    /// It is penalized for recent failures. For a bulk message, a recent timeout is enough. So is, for
    /// any message, a long download behind which the peer's answer would wait.
    Penalized,
    /// A further copy to it is unlikely to help. When that holds for all peers, they take turns.
    Exhausted { tries: u32 },
}

/// A peer's place in the order. The fields are compared from the top, and lower is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Order {
    pub(super) grade: Grade,
    /// How often the peer has been tried with this message.
    pub(super) tries: u32,
    /// Bulk messages keep to one connection, and small messages keep off it, so that they do not
    /// wait behind an upload.
    would_mix_sizes: bool,
    /// When the peer was last sent a request, which makes the peers take turns under a rate limit.
    /// Without a limit, this is the same for all.
    last_request: Instant,
    /// The peer offers LightPush on the shard, but is not in its LightPush pool.
    pub(super) is_outside_pool: bool,
    round_trip: Duration,
}

/// A peer that could be sent a copy.
#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate<'a> {
    pub(super) conn: &'a Connection,
    pub(super) order: Order,
}

/// Every peer that could be sent a copy of `entry`, best first, whether or not it is busy now.
pub(super) fn candidates<'a>(cx: &Context, peers: &'a Peers, entry: &Entry) -> Vec<Candidate<'a>> {
    let pool = peers.pool(&entry.topic, Service::LightPush);
    let is_rate_limited = is_shard_rate_limited(cx, peers, &entry.topic);
    let witness = witness::reserve(cx, peers, entry, is_rate_limited);

    let mut candidates = Vec::new();
    for conn in peers.serving(&entry.topic, Service::LightPush) {
        if !is_eligible(&cx.config, entry, conn) {
            continue;
        }
        let last_request =
            if is_rate_limited { cx.capacity.last_lightpush(conn.id) } else { Instant::ZERO };
        let order = Order {
            grade: grade(cx, entry, conn, witness),
            tries: entry.attempt(&conn.peer).map_or(0, |attempt| attempt.tries),
            would_mix_sizes: cx.capacity.uplink.carries_bulk(conn.id) != entry.is_bulk(),
            last_request,
            is_outside_pool: !pool.contains(&conn.id),
            round_trip: conn.round_trip(),
        };
        candidates.push(Candidate { conn, order });
    }
    candidates.sort_by_key(|candidate| candidate.order);
    candidates
}

/// Whether any LightPush peer of the shard has answered 429 lately. It need not be in the pool, whose
/// only member may be kept as the witness.
pub(super) fn is_shard_rate_limited(cx: &Context, peers: &Peers, topic: &PubsubTopic) -> bool {
    let mut serving = peers.serving(topic, Service::LightPush);
    serving.any(|conn| cx.capacity.is_rate_limited(cx.now.mono, conn.id, Quota::LightPush))
}

/// A peer gets one copy at a time. With retries off, it is tried only once.
fn is_eligible(config: &Config, entry: &Entry, conn: &Connection) -> bool {
    let Some(attempt) = entry.attempt(&conn.peer) else { return true };
    !attempt.is_in_flight && (config.retries || attempt.tries == 0)
}

fn grade(cx: &Context, entry: &Entry, conn: &Connection, witness: Option<ConnectionId>) -> Grade {
    if let Some(attempt) = entry.attempt(&conn.peer)
        && attempt.is_exhausted()
    {
        return Grade::Exhausted { tries: attempt.tries };
    }
    let may_stall_upload = entry.is_bulk() && cx.capacity.may_be_stalled(cx.now.mono, conn.id);
    let would_answer_late = cx.capacity.downlink.is_holding_up(conn.id);
    if conn.is_penalized(Service::LightPush) || may_stall_upload || would_answer_late {
        Grade::Penalized
    } else if witness == Some(conn.id) {
        Grade::Witness
    } else {
        Grade::Good
    }
}

#[cfg(test)]
mod tests {
    use waku_proto::{PeerId, Status};

    use super::*;
    use crate::peer_info::PeerFailure;
    use crate::properties::{both, peer};
    use crate::sending::testing::{Fixture, config, fail_copy, send_copy, timestamped_entry};

    fn ranked(fixture: &Fixture, entry: &Entry) -> Vec<PeerId> {
        let candidates = candidates(fixture.cx(), fixture.peers(), entry);
        candidates.iter().map(|candidate| candidate.conn.peer).collect()
    }

    #[test]
    fn good_peer_comes_first_then_the_witness_then_a_penalized_then_an_exhausted_one() {
        let mut fixture = Fixture::new(config(), &[10, 20, 30, 40]);
        let mut entry = timestamped_entry();
        assert_eq!(ranked(&fixture, &entry), [1, 2, 3, 4].map(peer));

        send_copy(&mut entry, peer(1), Status::Unavailable);
        fixture.penalize(peer(2), Service::LightPush);

        assert_eq!(ranked(&fixture, &entry), [3, 4, 2, 1].map(peer));
    }

    #[test]
    fn peers_take_turns_under_a_rate_limit() {
        let mut fixture = Fixture::new(config(), &[10, 20, 30]);
        fixture.rate_limit(peer(2), Quota::LightPush);
        fixture.cx_mut().now = both(2);
        fixture.rate_limit(peer(1), Quota::LightPush);

        assert_eq!(ranked(&fixture, &timestamped_entry()), [3, 2, 1].map(peer));
    }

    #[test]
    fn peer_gets_one_copy_at_a_time_and_only_one_with_retries_off() {
        let mut entry = timestamped_entry();
        entry.handle_request_sent(peer(1));
        fail_copy(&mut entry, peer(2), PeerFailure::TimedOut);

        let with_retries = Fixture::new(config(), &[10, 20, 30]);
        assert_eq!(ranked(&with_retries, &entry), [2, 3].map(peer));
        let without_retries = Fixture::new(config().retries(false), &[10, 20, 30]);
        assert_eq!(ranked(&without_retries, &entry), [peer(3)]);
    }
}
