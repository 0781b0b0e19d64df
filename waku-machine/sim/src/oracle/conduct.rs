//! Whether a client keeps within its caps, and is a good guest of the nodes.

use std::collections::BTreeSet;
use std::time::Duration;

use rustc_hash::FxHashMap;
use waku_machine::proto::store::MAX_TOPICS_PER_QUERY;
use waku_machine::proto::{ContentTopic, PeerId, Protocol, PubsubTopic};
use waku_machine::{Service, Stats};

use super::{Verdict, View, ensure, is_everything};
use crate::device::Request;
use crate::fault::Fault;
use crate::names::{Host, secs};
use crate::net::StreamUse;
use crate::tap::{Body, Seen};

/// nwaku closes the eleventh stream of one protocol unread.
const MAX_IN_FLIGHT: usize = 10;
/// The most that the settings allow.
const MAX_CONNECTIONS: u64 = 32;
/// A stream that was opened ahead of use is of none once nwaku has dropped it.
const SPARE_LIFETIME: Duration = secs(300);
/// Budgets are counted by the minute.
const PERIOD: Duration = secs(60);
/// Dials to one node in a period. A loop without a backoff makes hundreds.
const DIALS: usize = 30;
/// Streams to one node in a period, when there is no work for them.
const REQUESTS: usize = 150;
/// What one pending send, or one call of the application, may add to both.
const PER_JOB: usize = 40;
/// For this long at the end of a run, a client must show that it can be idle.
pub(crate) const IDLE: Duration = secs(120);

#[derive(Debug, Default)]
pub(crate) struct Conduct {
    period_start: Duration,
    dials: FxHashMap<PeerId, usize>,
    requests: FxHashMap<PeerId, usize>,
    jobs: usize,
    /// Messages and hashes that have arrived in this period, each of which may call for a request.
    news: usize,
    /// As of the last audit.
    pending_sends: usize,
    /// As of the last audit. Stores take only ten in a query.
    topics: usize,
    /// When a Store was asked for a further page of a listing, or for bodies.
    continuations: Vec<Duration>,
}

impl Conduct {
    /// The application has given the client something to do.
    pub(crate) fn add_job(&mut self) {
        self.jobs += 1;
    }

    /// The application has had the client start its backoffs afresh.
    pub(crate) fn forget_dials(&mut self) {
        self.dials.clear();
    }

    pub(super) fn observe(&mut self, view: View, seen: &Seen) -> Verdict {
        if view.now() >= self.period_start + PERIOD {
            let (period_start, pending_sends, topics) =
                (view.now(), self.pending_sends, self.topics);
            // A call just before the turn of a period is worked off in the next.
            let jobs = pending_sends + self.jobs.min(4);
            let continuations = std::mem::take(&mut self.continuations);
            *self = Self {
                period_start,
                pending_sends,
                topics,
                jobs,
                continuations,
                ..Self::default()
            };
        }
        match seen {
            Seen::Dialled(peer) => {
                let dials = self.dials.entry(*peer).or_default();
                *dials += 1;
                ensure!(*dials <= DIALS, Budget, "dialled {peer} {dials} times in a minute");
            }
            Seen::Opened { peer, protocol, in_flight } => {
                ensure!(
                    *in_flight <= MAX_IN_FLIGHT,
                    Budget,
                    "has {in_flight} streams of {protocol}"
                );
                let requests = self.requests.entry(*peer).or_default();
                *requests += 1;
                let budget = REQUESTS + PER_JOB * self.jobs + self.news + self.topics;
                ensure!(*requests <= budget, Budget, "asked {peer} {requests} times in a minute");
            }
            Seen::Asked(request) => {
                if matches!(&request.body, Body::Store(it) if it.cursor.is_some() || it.include_data)
                {
                    self.continuations.push(view.now());
                }
            }
            Seen::Pushed(_) => self.news += 1,
            Seen::Answered(_, _, page) => self.news += page.len().div_ceil(10),
            _ => {}
        }
        Ok(())
    }

    pub(crate) fn audit(
        &mut self,
        view: View,
        stats: &Stats,
        sends: usize,
        (subscriptions, topics): (usize, usize),
    ) -> Verdict {
        (self.pending_sends, self.topics) = (sends, topics);
        let (messages, bytes) = view.config.get_outbox_capacity();
        let bytes = bytes.max(view.config.network().max_message_size());
        // Recovered messages have the same room again, and the pages then in flight.
        let queued = subscriptions * (2 * view.config.get_subscription_capacity().0 + 1000);
        let caps = [
            ("connections", stats.connections, MAX_CONNECTIONS),
            ("streams", stats.streams, stats.connections * 512),
            ("outbox_messages", stats.outbox_messages, sends as u64),
            ("the number of pending sends", sends as u64, messages as u64),
            ("outbox_bytes", stats.outbox_bytes, bytes as u64),
            ("queued_messages", stats.queued_messages, queued as u64),
            ("dedup_entries", stats.dedup_entries, view.config.get_dedup_capacity() as u64),
        ];
        for (name, value, cap) in caps {
            ensure!(value <= cap, Bounded, "has {name} at {value}, above {cap}");
        }
        Ok(())
    }
}

/// To be called when nothing has been wrong for some minutes.
pub(crate) fn check_leaks(view: View, stats: &Stats) -> Verdict {
    let (net, host) = (&view.out.net, Host::Client(view.client));
    let stale = net.streams(host).find(|usage| match *usage {
        StreamUse::Accepted => false,
        StreamUse::Opened(at) => at + SPARE_LIFETIME < view.now(),
        StreamUse::Written(at) => at + PERIOD < view.now(),
    });
    ensure!(stale.is_none(), NoLeak, "has left a stream open: {stale:?}");
    let (open, held) = (net.streams(host).count(), net.connections(host));
    ensure!(
        stats.streams == open as u64,
        NoLeak,
        "counts {} streams, but has {open}",
        stats.streams
    );
    let known = view.known.len() + stats.found_peers as usize;
    ensure!(held <= known, NoLeak, "holds {held} connections");
    ensure!(held as u64 == stats.connections, NoLeak, "has lost count of {held} connections");
    Ok(())
}

/// How long a client goes on at a careful pace after a Store's limit, with the work that is left.
const AFTER_STORE_LIMIT: Duration = Duration::from_secs(300);
/// The longest time between two routine comparisons.
const FIRST_COMPARISON: Duration = secs(75);
/// What it may cost to compare a clock with three Stores, in eight rounds.
const CLOCK_CHECK: usize = 8 * 4;

/// Holds those of `requests` that are from the last [`IDLE`] against the budget of a healthy client
/// with `topics`, which are sorted.
pub(crate) fn check_idling(
    view: View,
    conduct: &Conduct,
    requests: &[Request],
    topics: &[(PubsubTopic, ContentTopic)],
) -> Verdict {
    let can_be_live =
        |(shard, _): &(_, _)| view.offering(view.or_relay(Service::Filter), shard).next().is_some();
    if !topics.iter().all(can_be_live) || !view.could_rely_on_all(view.now() - IDLE, view.now()) {
        return Ok(());
    }
    let was_limited = view.out.weather.spells().iter().any(|spell| {
        matches!(spell.fault, Some(Fault::TokenBuckets(_, Service::Store, ..)))
            && view.now() - IDLE < spell.to.saturating_add(AFTER_STORE_LIMIT)
    });
    if was_limited {
        return Ok(());
    }
    let shards = topics.chunk_by(|a, b| a.0 == b.0);
    let queries = shards.map(|topics| {
        let whole = topics.iter().filter(|(_, topic)| is_everything(topic)).count();
        whole + (topics.len() - whole).div_ceil(MAX_TOPICS_PER_QUERY)
    });
    let queries: usize = queries.sum();
    let start = view.now() - IDLE;
    let nodes = |protocol, from, to| {
        let requests =
            requests.iter().filter(|it| it.protocol == protocol && from < it.at && it.at <= to);
        requests.map(|request| request.node).collect::<Vec<_>>()
    };
    // Moving to a nearer Filter peer is a doubt, which is worth one look in three Stores.
    let holders = |at| BTreeSet::from_iter(nodes(Protocol::FilterSubscribe, at - PERIOD, at));
    let has_moved = holders(start - secs(1)) != holders(view.now());
    let peers = view.known.len().max(view.out.net.connections(Host::Client(view.client)));
    let per_minute = [
        (Protocol::Store, if has_moved { 4 * queries } else { 2 * queries }),
        (Protocol::FilterSubscribe, 4 * peers),
        (Protocol::Ping, 7 * peers),
        (Protocol::LightPushV3, 0),
        (Protocol::LightPushV2, 0),
    ];
    for (protocol, budget) in per_minute {
        let mut count = nodes(protocol, start, view.now()).len();
        if protocol == Protocol::Store {
            // The first comparison after the last message has as many pages as there are to read.
            let is_in_the_first = |at: &&Duration| start < **at && **at <= start + FIRST_COMPARISON;
            count =
                count.saturating_sub(conduct.continuations.iter().filter(is_in_the_first).count());
        }
        let may_check_clock = protocol == Protocol::Store && view.saw_clock_move(Duration::ZERO);
        let budget =
            budget * (IDLE.as_secs() / 60) as usize + if may_check_clock { CLOCK_CHECK } else { 0 };
        ensure!(count <= budget, Budget, "made {count} {protocol} requests in {IDLE:?} of idling");
    }
    Ok(())
}
