//! Checks that a client with nothing to do makes only a few requests.

use std::collections::BTreeSet;
use std::time::Duration;

use waku_machine::Service;
use waku_machine::proto::Protocol;
use waku_machine::proto::store::MAX_TOPICS_PER_QUERY;

use super::budgets::Budgets;
use super::{CheckResult, View, ensure};
use crate::device::Request;
use crate::fault::Fault;
use crate::names::{Host, NodeId, secs};
use crate::topics::{TopicPair, is_wildcard};

const IDLE_MINUTES: usize = 2;
/// For this long at the end of a run nothing happens, and a client must show that it can be idle.
pub(crate) const IDLE_PERIOD: Duration = secs(60 * IDLE_MINUTES as u64);

/// How often in a minute an idle client may make each query of its routine comparison with the Stores.
const STORE_REQUESTS_PER_QUERY: usize = 2;
/// How many further requests each query costs if the client moves to a nearer Filter peer. That opens a
/// suspected gap, which is checked in three Stores at once, and in two when the margin has passed.
const STORE_REQUESTS_FOR_A_MOVE: usize = 3 + 2;
/// How many Filter requests an idle client may make in a minute for each peer. It pings a subscription
/// about twice in that time.
const FILTER_REQUESTS_PER_PEER: usize = 4;
/// How many libp2p pings it may send in a minute for each peer. It pings after 10 s without a byte.
const PINGS_PER_PEER: usize = 7;
/// How many Store requests it may cost to compare a clock with three Stores, in eight rounds.
const CLOCK_CHECK_REQUESTS: usize = 8 * 4;
/// How long a client goes on at a careful pace after a Store's rate limit, with the work that is left.
const AFTER_STORE_LIMIT: Duration = secs(300);
/// The longest time between two routine comparisons with the Stores.
const LONGEST_COMPARISON_INTERVAL: Duration = secs(75);

/// Checks the requests of the last [`IDLE_PERIOD`] against what a healthy client needs to keep up its
/// subscriptions to `topics`, which must be sorted.
pub(crate) fn check_idling(
    view: View,
    budgets: &Budgets,
    requests: &[Request],
    topics: &[TopicPair],
) -> CheckResult {
    let start = view.now() - IDLE_PERIOD;
    if has_reason_to_be_busy(view, topics, start) {
        return Ok(());
    }
    let count = |protocol| nodes_asked(requests, protocol, start, view.now()).count();

    // Exception: the first comparison after the last message takes as many pages as there are to read.
    let follow_ups = budgets.store_follow_ups(start, start + LONGEST_COMPARISON_INTERVAL);
    let store_requests = count(Protocol::Store).saturating_sub(follow_ups);
    check_count(Protocol::Store, store_requests, store_budget(view, requests, topics, start))?;

    let connections = view.out.net.connection_count(Host::Client(view.client));
    let peers = view.known_nodes.len().max(connections);
    for (protocol, per_minute) in [
        (Protocol::FilterSubscribe, FILTER_REQUESTS_PER_PEER * peers),
        (Protocol::Ping, PINGS_PER_PEER * peers),
        (Protocol::LightPushV3, 0),
        (Protocol::LightPushV2, 0),
    ] {
        check_count(protocol, count(protocol), per_minute * IDLE_MINUTES)?;
    }
    Ok(())
}

fn check_count(protocol: Protocol, count: usize, budget: usize) -> CheckResult {
    ensure!(
        count <= budget,
        Budget,
        "made {count} {protocol} requests in {IDLE_PERIOD:?} of idling"
    );
    Ok(())
}

/// Exception: a client need not be idle from `start` on if one of its topics cannot come live, if a
/// node is not sound, or if a Store's rate limit has left it with work.
fn has_reason_to_be_busy(view: View, topics: &[TopicPair], start: Duration) -> bool {
    let can_all_be_live = topics.iter().all(|topic| view.can_receive_live(&topic.pubsub));
    let was_store_limited = view.fault_history().periods().iter().any(|period| {
        matches!(period.fault(), Some(Fault::TokenBuckets(_, Service::Store, ..)))
            && start < period.to.saturating_add(AFTER_STORE_LIMIT)
    });
    !can_all_be_live || !view.are_all_nodes_sound(start, view.now()) || was_store_limited
}

/// How many Store requests the client may make in the idle period that began at `start`.
fn store_budget(view: View, requests: &[Request], topics: &[TopicPair], start: Duration) -> usize {
    let has_moved = filter_peers(requests, start - secs(1)) != filter_peers(requests, view.now());
    let for_move = if has_moved { STORE_REQUESTS_FOR_A_MOVE } else { 0 };
    let per_query = STORE_REQUESTS_PER_QUERY * IDLE_MINUTES + for_move;
    // Exception: a client whose clock has been wrong may still be checking it.
    let for_clock_check = if view.has_had_wrong_clock() { CLOCK_CHECK_REQUESTS } else { 0 };
    per_query * queries_to_cover(topics) + for_clock_check
}

/// How many Store queries it takes to cover `topics`, which must be sorted. A query is for one pubsub
/// topic, and either for all of it or for a limited number of content topics.
fn queries_to_cover(topics: &[TopicPair]) -> usize {
    let mut queries = 0;
    for on_one_shard in topics.chunk_by(|a, b| a.pubsub == b.pubsub) {
        let wildcards = on_one_shard.iter().filter(|topic| is_wildcard(&topic.content)).count();
        let named = on_one_shard.len() - wildcards;
        queries += wildcards + named.div_ceil(MAX_TOPICS_PER_QUERY);
    }
    queries
}

/// The client's Filter peers at time `at`, which are those that had a Filter request in the minute before.
fn filter_peers(requests: &[Request], at: Duration) -> BTreeSet<NodeId> {
    nodes_asked(requests, Protocol::FilterSubscribe, at - secs(60), at).collect()
}

/// The node of each request in `protocol` that was made later than `after` and no later than `until`.
fn nodes_asked(
    requests: &[Request],
    protocol: Protocol,
    after: Duration,
    until: Duration,
) -> impl Iterator<Item = NodeId> {
    let in_time = requests.iter().filter(move |request| after < request.at && request.at <= until);
    in_time.filter(move |request| request.protocol == protocol).map(|request| request.node)
}
