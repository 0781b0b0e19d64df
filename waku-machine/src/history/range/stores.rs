//! Decides which Stores take part in the fetch of a range, and when it goes on without one.

use alloc::vec::Vec;
use core::time::Duration;

use super::RangeFetch;
use crate::capacity::{Quota, Waiting};
use crate::context::Context;
use crate::history::reader::StoreReader;
use crate::history::timeouts::{RATE_LIMIT_TIMEOUT, UNRELIABLE_STORE_TIMEOUT};
use crate::peer_info::Service;
use crate::peers::Connection;
use crate::time::Instant;

/// No further Store joins while this many are working. Each one may fill a hole in the others, but
/// it also costs a request for every page, and the query goes at the pace of the slowest.
const MAX_WORKING_STORES: usize = 6;

impl RangeFetch {
    /// Brings the readers up to date with `stores`, the connected Stores that may be asked.
    /// Excluded Stores take part again if no other one works.
    pub(super) fn update_readers(&mut self, stores: &[&Connection]) {
        // An excluded Store that has disconnected is forgotten, so it starts afresh if it returns.
        self.readers.retain(|reader| {
            !reader.is_excluded || reader.in_flight.is_some() || is_connected(reader, stores)
        });
        let working = self.active_readers().filter(|reader| is_working(reader, stores)).count();
        if working == 0 {
            self.readmit_excluded_stores();
        }
        self.add_readers(stores, working);
    }

    /// Goes on without the Stores that have held up the others since `blocked_since`, if they have
    /// had all their time. An unreliable Store gets a few seconds. Any other gets as long as a rate
    /// limit may last.
    pub(super) fn exclude_slow_stores(
        &mut self,
        cx: &Context,
        blocked_since: Instant,
        stores: &[&Connection],
        is_overdue: bool,
        waiting: &mut Waiting,
    ) {
        let now = cx.now.mono;
        for timeout in [UNRELIABLE_STORE_TIMEOUT, RATE_LIMIT_TIMEOUT] {
            if now < blocked_since + timeout {
                waiting.wake_at(blocked_since + timeout);
            }
        }
        // It is better to go on with the Stores that are ahead than to report a gap.
        let is_about_to_give_up = is_overdue && !self.has_request_in_flight();
        let has_run_out = |timeout: Duration| is_about_to_give_up || blocked_since + timeout <= now;

        if has_run_out(UNRELIABLE_STORE_TIMEOUT) {
            self.awaits_first_dials = false;
        }
        for index in 0..self.readers.len() {
            let reader = &self.readers[index];
            let timeout = if is_unreliable(cx, reader, stores) {
                UNRELIABLE_STORE_TIMEOUT
            } else {
                RATE_LIMIT_TIMEOUT
            };
            if has_run_out(timeout) && self.is_behind(reader) {
                self.readers[index].is_excluded = true;
            }
        }
    }

    fn readmit_excluded_stores(&mut self) {
        for reader in &mut self.readers {
            if reader.is_excluded && reader.in_flight.is_none() {
                reader.rejoin(self.unreleased.clone());
            }
        }
    }

    /// Starts to read the best of the Stores that have no reader, as far as there is room beside
    /// the `working` ones.
    fn add_readers(&mut self, stores: &[&Connection], working: usize) {
        // A penalized Store would only be waited for and then excluded, so it is a last resort.
        let accepts_penalized =
            working == 0 && stores.iter().all(|conn| conn.is_penalized(Service::Store));
        let new_readers: Vec<StoreReader> = stores
            .iter()
            .filter(|conn| self.readers.iter().all(|reader| reader.peer != conn.peer))
            .filter(|conn| accepts_penalized || !conn.is_penalized(Service::Store))
            .take(MAX_WORKING_STORES.saturating_sub(working))
            .map(|conn| StoreReader::new(conn.peer, self.unreleased.clone()))
            .collect();
        self.readers.extend(new_readers);
    }
}

fn is_connected(reader: &StoreReader, stores: &[&Connection]) -> bool {
    stores.iter().any(|conn| conn.peer == reader.peer)
}

/// Whether the Store has been read to the end, or can be expected to get there.
fn is_working(reader: &StoreReader, stores: &[&Connection]) -> bool {
    let can_go_on = is_connected(reader, stores) && !reader.is_failing();
    reader.is_done() || can_go_on
}

/// Whether the Store is disconnected, is failing in this query, or has failed lately in other work
/// and has not yet answered this query. The last does not count if the Store is serving us at a pace
/// that keeps to its rate limit, since it is then we who make the query wait.
fn is_unreliable(cx: &Context, reader: &StoreReader, stores: &[&Connection]) -> bool {
    let Some(conn) = stores.iter().find(|conn| conn.peer == reader.peer) else { return true };
    let is_untried_since_failure = conn.has_failed(Service::Store) && !reader.has_answered;
    let is_serving_at_a_pace = cx.capacity.is_rate_limited(cx.now.mono, conn.id, Quota::History)
        && cx.capacity.refused_for(conn.id, Quota::History).is_zero();
    reader.is_failing() || (is_untried_since_failure && !is_serving_at_a_pace)
}
