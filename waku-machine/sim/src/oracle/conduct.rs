//! Whether a client keeps within its caps, and is a good guest of the nodes.

use std::time::Duration;

use rustc_hash::FxHashMap;
use waku_machine::Stats;
use waku_machine::proto::{PeerId, Protocol};

use super::{Verdict, View, ensure};
use crate::names::{Host, secs};
use crate::tap::Seen;

/// nwaku closes the eleventh stream of one protocol unread.
const MAX_IN_FLIGHT: usize = 10;
/// The most that the settings allow.
const MAX_CONNECTIONS: u64 = 32;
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
}

impl Conduct {
    /// The application has given the client something to do.
    pub(crate) fn add_job(&mut self) {
        self.jobs += 1;
    }

    pub(super) fn observe(&mut self, view: View, seen: &Seen) -> Verdict {
        if view.now() >= self.period_start + PERIOD {
            let (period_start, pending_sends) = (view.now(), self.pending_sends);
            // A call just before the turn of a period is worked off in the next.
            let jobs = pending_sends + self.jobs.min(4);
            *self = Self { period_start, pending_sends, jobs, ..Self::default() };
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
                let budget = REQUESTS + PER_JOB * self.jobs + self.news;
                ensure!(*requests <= budget, Budget, "asked {peer} {requests} times in a minute");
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
        subscriptions: usize,
    ) -> Verdict {
        self.pending_sends = sends;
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

    /// To be called after [`IDLE`], with the protocols of the requests in that time, and the number
    /// of Store queries that it takes to name every topic once.
    pub(crate) fn finish(
        &self,
        view: View,
        stats: &Stats,
        requests: impl Iterator<Item = Protocol> + Clone,
        topic_groups: usize,
    ) -> Verdict {
        let streams: Vec<_> = view.out.net.streams(Host::Client(view.client)).collect();
        let stale =
            streams.iter().find(|(_, since)| since.is_some_and(|at| at + PERIOD < view.now()));
        ensure!(stale.is_none(), NoLeak, "has left open {stale:?}");
        let open = streams.len() as u64;
        ensure!(stats.streams == open, NoLeak, "counts {} streams, but has {open}", stats.streams);
        let held = view.out.net.connections(Host::Client(view.client));
        ensure!(held <= view.known.len(), NoLeak, "holds {held} connections");
        ensure!(held as u64 == stats.connections, NoLeak, "has lost count of {held} connections");

        let minutes = (IDLE.as_secs() / 60) as usize;
        let budgets = [
            (Protocol::Store, 2 * minutes * topic_groups),
            (Protocol::FilterSubscribe, 3 * minutes * held * topic_groups.max(1)),
            (Protocol::Ping, 7 * minutes * held),
            (Protocol::LightPushV3, 0),
            (Protocol::LightPushV2, 0),
        ];
        for (protocol, budget) in budgets {
            let count = requests.clone().filter(|other| *other == protocol).count();
            ensure!(
                count <= budget,
                Budget,
                "made {count} {protocol} requests in {IDLE:?} of idling"
            );
        }
        Ok(())
    }
}
