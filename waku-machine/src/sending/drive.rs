//! Does the work that is due: ends expired sends, moves on the messages whose wait is over, and
//! sends what there is room for.

use alloc::vec::Vec;
use core::time::Duration;

use super::choice::{route, store};
use super::entry::{CheckResult, Entry, State};
use super::{Sending, checks};
use crate::context::Context;
use crate::ids::SendId;
use crate::outcome::{FailureCause, Unconfirmed};
use crate::peers::Peers;
use crate::report::Report;
use crate::time::Instant;
use crate::wake::{Deadline, TimeoutReason};

/// Sleep counts against a message's time to live, but only a call can show that the device has
/// slept. So a client with pending messages asks for one this often, unless it is paused.
const SLEEP_CHECK_INTERVAL: Duration = Duration::from_secs(30);

impl Sending {
    pub(crate) fn drive(&mut self, cx: &mut Context, peers: &Peers) {
        self.end_expired_sends(cx, peers);
        if self.have_peers_changed {
            self.have_peers_changed = false;
            self.handle_peers_changed(cx, peers);
        }
        self.end_sends_without_route(cx, peers);
        if cx.restrictions.is_paused {
            self.deadline = Deadline::new(TimeoutReason::SendExpiry, self.outbox.next_expiry());
            return;
        }

        self.requeue_in_new_epoch(cx);
        let next_dispatch = self.advance_messages(cx, peers);
        let next_epoch = self.report_quota(cx, peers);
        let next_check = self.checks.send(cx, peers, |id| self.outbox.contains(id));
        let next_stale_stream = self.preopened.drive(cx, peers);
        let next_sleep_check = (!self.is_empty()).then(|| cx.now.mono + SLEEP_CHECK_INTERVAL);
        self.deadline = Deadline::new(TimeoutReason::SendExpiry, self.outbox.next_expiry())
            .or(TimeoutReason::SendStep, self.outbox.next_deadline())
            .or(TimeoutReason::RateLimit, next_dispatch)
            .or(TimeoutReason::RateLimit, next_check)
            .or(TimeoutReason::Epoch, next_epoch)
            .or(TimeoutReason::PreopenedStream, next_stale_stream)
            .or(TimeoutReason::SleepCheck, next_sleep_check);
    }

    fn end_expired_sends(&mut self, cx: &mut Context, peers: &Peers) {
        while let Some(id) = self.outbox.first_expired(cx.now.mono)
            && let Some(entry) = self.outbox.get(id)
        {
            if !entry.is_accepted() {
                self.backlog.handle_expiry();
            }
            let has_route = route::exists(&cx.config, peers, &entry.topic);
            self.finish(cx, id, entry.expire(has_route));
        }
    }

    fn handle_peers_changed(&mut self, cx: &mut Context, peers: &Peers) {
        let is_open = |connection| peers.connection(connection).is_some();
        self.preopened.retain(is_open);
        self.acceptances.retain(is_open);
        for (store, check) in self.checks.take_orphans(peers) {
            self.handle_check_ended(cx, peers, check, CheckResult::Interrupted(store));
        }
    }

    /// With retries off, a queued message does not wait for its shard to get a peer again.
    fn end_sends_without_route(&mut self, cx: &mut Context, peers: &Peers) {
        if cx.config.retries {
            return;
        }
        let is_stranded = |entry: &Entry| {
            entry.state() == State::Queued && !route::exists(&cx.config, peers, &entry.topic)
        };
        let stranded: Vec<SendId> =
            self.outbox.iter().filter(|(_, entry)| is_stranded(entry)).map(|(id, _)| id).collect();
        for id in stranded {
            self.give_up(cx, id, FailureCause::NotRetried);
        }
    }

    /// Handles deadlines and dispatches in turn, since either can make a message due for the other
    /// at once. Returns what the last [`Self::dispatch`] has returned.
    fn advance_messages(&mut self, cx: &mut Context, peers: &Peers) -> Option<Instant> {
        let now = cx.now.mono;
        loop {
            for id in self.outbox.due(now) {
                self.handle_deadline(cx, peers, id);
            }
            self.end_sends_without_route(cx, peers);
            let next_dispatch = self.dispatch(cx, peers);
            if self.outbox.next_deadline().is_none_or(|deadline| now < deadline) {
                return next_dispatch;
            }
        }
    }

    /// The wait of a message's present state is over.
    fn handle_deadline(&mut self, cx: &mut Context, peers: &Peers, id: SendId) {
        let Some(entry) = self.outbox.get(id) else { return };
        match entry.state() {
            State::Saving { .. } | State::Backoff { .. } => {
                self.outbox.set_state(id, State::Queued);
            }
            State::AwaitingEcho { .. } => {
                self.apply(cx, id, entry.end_unconfirmed(Unconfirmed::NoWitness));
            }
            State::CheckScheduled { .. } => self.start_check(cx, peers, id),
            State::Checking { store, .. } => {
                cx.reports.push(Report::Unresponsive(store));
                self.handle_check_result(cx, peers, id, CheckResult::Overdue);
            }
            State::Queued | State::AwaitingQuota | State::Proving | State::InFlight => {}
        }
    }

    /// Chooses a Store for a message, and adds the message to the next request to that Store.
    fn start_check(&mut self, cx: &mut Context, peers: &Peers, id: SendId) {
        let Some(entry) = self.outbox.get_mut(id) else { return };
        if let Some(witness) = store::witness_to_dial(cx, peers, entry) {
            cx.reports.push(Report::Awaited(witness));
        }
        if let Some(store) = store::choose(cx, peers, entry)
            && let Some(check) = entry.start_check(id, store.peer)
        {
            self.checks.insert(store, check);
            let until = checks::answer_deadline(cx, store);
            self.outbox.set_state(id, State::Checking { store: store.id, until });
        } else {
            self.handle_check_result(cx, peers, id, CheckResult::NoStore);
        }
    }
}
