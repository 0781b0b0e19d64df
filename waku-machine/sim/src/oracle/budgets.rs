//! Checks that a client dials and opens streams no more often than its work calls for.

use std::time::Duration;

use rustc_hash::FxHashMap;
use waku_machine::proto::{PeerId, Protocol};

use super::{CheckResult, View, ensure};
use crate::names::secs;
use crate::tap::{Body, Seen};

/// The most streams of one protocol on one connection. nwaku closes the eleventh unread.
const MAX_IN_FLIGHT: usize = 10;
/// Dials and streams are counted anew after this long.
const MINUTE: Duration = secs(60);
/// The most dials to one node in a minute. A loop without a backoff makes hundreds.
const MAX_DIALS: usize = 30;
/// How many streams the client may open to one node in a minute when it has no work.
const BASE_STREAMS: usize = 150;
/// How many more it may open for each job, which is a pending send or a call of the application.
const STREAMS_PER_JOB: usize = 40;
/// How many of one minute's jobs also count in the next. A call just before the turn of a minute is
/// worked off after it.
const JOBS_CARRIED_OVER: usize = 4;
/// A Store's page allows one more stream for each this many entries.
const ENTRIES_PER_STREAM: usize = 10;

/// What has been counted in the present minute.
#[derive(Debug, Default)]
struct Minute {
    began_at: Duration,
    dials: FxHashMap<PeerId, usize>,
    streams: FxHashMap<PeerId, usize>,
    jobs: usize,
    /// The further streams that are allowed because messages and hashes have arrived. Each of those may
    /// call for a request.
    streams_for_arrivals: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Budgets {
    minute: Minute,
    /// How many sends were pending at the last periodic check, and have been queued since.
    pending_sends: usize,
    /// How many topics were subscribed to at the last periodic check. Each allows one more stream, since
    /// Stores take only ten topics in a query.
    topics: usize,
    /// The times at which the client asked a Store for a further page, or for whole messages.
    store_follow_ups: Vec<Duration>,
}

impl Budgets {
    /// The application has given the client something to do.
    pub(crate) fn add_job(&mut self) {
        self.minute.jobs += 1;
    }

    pub(super) fn add_pending_send(&mut self) {
        self.pending_sends += 1;
    }

    /// The client has had a reason to reset its backoffs, so its earlier dials no longer count.
    pub(crate) fn forget_dials(&mut self) {
        self.minute.dials.clear();
    }

    pub(super) fn set_workload(&mut self, pending_sends: usize, topics: usize) {
        self.pending_sends = pending_sends;
        self.topics = topics;
    }

    /// How often the client has asked a Store for a further page or for whole messages, later than
    /// `after` and no later than `until`.
    pub(super) fn store_follow_ups(&self, after: Duration, until: Duration) -> usize {
        self.store_follow_ups.iter().filter(|at| after < **at && **at <= until).count()
    }

    pub(super) fn observe(&mut self, view: View, seen: &Seen) -> CheckResult {
        if view.now() >= self.minute.began_at + MINUTE {
            let jobs = self.pending_sends + self.minute.jobs.min(JOBS_CARRIED_OVER);
            self.minute = Minute { began_at: view.now(), jobs, ..Minute::default() };
        }
        match seen {
            Seen::Dialled(peer) => self.check_dial(*peer)?,
            Seen::Opened { peer, protocol, in_flight } => {
                self.check_stream(*peer, *protocol, *in_flight)?;
            }
            Seen::Asked(request) => {
                if let Body::Store(query) = &request.body
                    && (query.cursor.is_some() || query.include_data)
                {
                    self.store_follow_ups.push(view.now());
                }
            }
            Seen::Pushed(_) => self.minute.streams_for_arrivals += 1,
            Seen::Answered(_, _, entries, _) => {
                self.minute.streams_for_arrivals += entries.len().div_ceil(ENTRIES_PER_STREAM);
            }
            _ => {}
        }
        Ok(())
    }

    fn check_dial(&mut self, peer: PeerId) -> CheckResult {
        let dials = self.minute.dials.entry(peer).or_default();
        *dials += 1;
        ensure!(*dials <= MAX_DIALS, Budget, "dialled {peer} {dials} times in a minute");
        Ok(())
    }

    fn check_stream(&mut self, peer: PeerId, protocol: Protocol, in_flight: usize) -> CheckResult {
        ensure!(in_flight <= MAX_IN_FLIGHT, Budget, "has {in_flight} streams of {protocol}");

        let budget = BASE_STREAMS
            + STREAMS_PER_JOB * self.minute.jobs
            + self.minute.streams_for_arrivals
            + self.topics;
        let streams = self.minute.streams.entry(peer).or_default();
        *streams += 1;
        ensure!(*streams <= budget, Budget, "asked {peer} {streams} times in a minute");
        Ok(())
    }
}
