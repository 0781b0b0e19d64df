//! Gives each send its outcome: by an acknowledgement, or when it expires, fails or is cancelled.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::sds::{BloomFilter, Entry, MessageId, ParticipantId};

use super::Outbox;
use super::pending::{Pending, Provenance, Stage};
use crate::channel::context::Context;
use crate::channel::log::Log;
use crate::channel::outcome::{Failure, Outcome, Progress};
use crate::channel::saved::Key;
use crate::journal::SavePoint;
use crate::outcome::FailureCause;

/// A Bloom filter with at most this rate of false positives confirms a message by itself.
pub(in crate::channel) const CERTAIN_ERROR_RATE: f64 = 1e-6;
/// With at most this rate, the filters of two participants together confirm a message.
const LIKELY_ERROR_RATE: f64 = 1e-3;
/// A client reports on a recalled copy at once. If no report has come after this time, the copy is
/// taken to have gone out.
const RECALL_TIMEOUT: Duration = Duration::from_secs(1);

/// Acknowledgements.
impl Outbox {
    /// Takes what another participant says that it has.
    pub(in crate::channel) fn handle_acks(
        &mut self,
        cx: &mut Context,
        log: &mut Log,
        by: &ParticipantId,
        history: &[Entry],
        filter: Option<&BloomFilter>,
    ) {
        let named = history.iter().filter_map(|entry| self.numbers.get(&entry.id));
        let mut confirmed: BTreeSet<u64> = named.copied().collect();
        if let Some(filter) = filter {
            confirmed.extend(self.match_filter(by, filter));
        }
        for number in confirmed {
            self.mark_as_left(cx, log, number);
            self.recall(cx, number);
            if let Some(send) = self.remove_for_good(cx, number) {
                self.report(send, Outcome::Confirmed { by: by.clone() });
                self.checks.handle_confirmed(cx);
            }
        }
    }

    /// Returns the sends that the Bloom filter of `by` confirms, and notes those that it only
    /// makes likely.
    fn match_filter(&mut self, by: &ParticipantId, filter: &BloomFilter) -> Vec<u64> {
        let mut confirmed = Vec::new();
        if self.pending.is_empty() {
            return confirmed;
        }
        let error_rate = filter.false_hit_rate();
        if error_rate > LIKELY_ERROR_RATE {
            return confirmed;
        }
        for (number, send) in &mut self.pending {
            if !filter.contains(&send.id) {
                continue;
            }
            // A second filter of the same participant would only repeat a false positive.
            let is_seconded = send.likely_with.as_ref().is_some_and(|first| first != by);
            if error_rate <= CERTAIN_ERROR_RATE || is_seconded {
                confirmed.push(*number);
            } else {
                send.likely_with = Some(by.clone());
            }
        }
        confirmed
    }
}

/// Ending without an acknowledgement.
impl Outbox {
    pub(in crate::channel) fn cancel(&mut self, cx: &mut Context, log: &mut Log, id: &MessageId) {
        if let Some(&number) = self.numbers.get(id) {
            self.begin_ending(cx, log, number, Failure::Cancelled);
        }
    }

    pub(super) fn expire(&mut self, cx: &mut Context, log: &mut Log, number: u64) {
        match self.pending.get(&number).map(|send| &send.stage) {
            Some(Stage::Ending(_)) => self.end(cx, log, number),
            Some(Stage::Inherited) => self.end_inherited(cx, log, number),
            _ => self.begin_ending(cx, log, number, Failure::Expired),
        }
    }

    /// Stops a send. Its outcome follows once it is known whether its copies have gone out.
    pub(super) fn begin_ending(
        &mut self,
        cx: &mut Context,
        log: &mut Log,
        number: u64,
        failure: Failure,
    ) {
        let Some(send) = self.pending.get_mut(&number) else { return };
        if let Stage::Ending(_) = send.stage {
            return;
        }
        send.stage = Stage::Ending(failure);
        let must_wait = send.head().is_with_carrier && send.first_hash.is_none() && cx.is_joined();
        self.unqueue(number);
        self.unsealed.remove(&number);
        self.recall(cx, number);
        if must_wait {
            self.expiries.set(number, cx.now.mono + RECALL_TIMEOUT);
        } else {
            self.end(cx, log, number);
        }
    }

    fn recall(&mut self, cx: &Context, number: u64) {
        if let Some(send) = self.pending.get(&number)
            && send.is_with_carrier()
            && cx.is_joined()
        {
            self.recalls.push_back(send.id.clone());
        }
    }

    pub(super) fn end_if_reported(&mut self, cx: &mut Context, log: &mut Log, number: u64) {
        if self.pending.get(&number).is_some_and(|send| !send.head().is_with_carrier) {
            self.end(cx, log, number);
        }
    }

    /// Ends a send that is ending. If it cannot have gone out, it is withdrawn.
    fn end(&mut self, cx: &mut Context, log: &mut Log, number: u64) {
        if self.pending.get(&number).is_some_and(|send| send.head().is_with_carrier) {
            self.mark_as_left(cx, log, number);
        }
        let has_left = !self.unlogged.contains(&number);
        let Some(mut send) = self.remove_for_good(cx, number) else { return };
        let failure = match (send.stage.clone(), send.last_failure.take()) {
            // Why the last copy failed says more than that the time is up.
            (Stage::Ending(Failure::Expired), Some(failure)) if !is_recall(&failure) => failure,
            (Stage::Ending(failure), _) => failure,
            _ => Failure::Expired,
        };
        let failure = failure.for_message(has_left);
        if has_left {
            return self.report_unconfirmed(send, failure);
        }
        cx.stats.withdrawn += 1;
        self.withdrawn.push(send.id.clone());
        self.unsaved_outcomes.push_back((cx.records.save_point(), send.id, failure));
        self.report_saved_outcomes(cx);
    }

    pub(super) fn report_saved_outcomes(&mut self, cx: &Context) {
        let is_saved = |(save_point, ..): &mut (SavePoint, _, _)| cx.records.has_saved(*save_point);
        while let Some((_, id, failure)) = self.unsaved_outcomes.pop_front_if(is_saved) {
            self.progress.push_back((id, Progress::Done(Outcome::Failed(failure))));
        }
    }

    /// Ends every send, but leaves it in storage unless it was ending anyway.
    pub(in crate::channel) fn close(&mut self, cx: &mut Context, log: &mut Log) {
        for number in self.pending.keys().copied().collect::<Vec<_>>() {
            let send = &self.pending[&number];
            if let Stage::Ending(_) = send.stage {
                self.end(cx, log, number);
                continue;
            }
            if let Stage::Sealing { .. } = send.stage
                && send.provenance == Provenance::ThisRun
            {
                self.keep_unsealed(cx, number);
            }
            if cx.records.is_on() {
                self.progress.push_back((self.pending[&number].id.clone(), Progress::Kept));
            }
            if let Some(send) = self.remove(number) {
                self.report_unconfirmed(send, Failure::Closed);
            }
        }
        // These outcomes cannot wait for storage any longer, so a crash may yet bring their sends back.
        for (_, id, failure) in self.unsaved_outcomes.drain(..) {
            let outcome = Outcome::Failed(failure.for_message(true));
            self.progress.push_back((id, Progress::Done(outcome)));
        }
    }

    /// Removes a send so that the next start does not take it up again.
    fn remove_for_good(&mut self, cx: &mut Context, number: u64) -> Option<Pending> {
        let send = self.remove(number)?;
        cx.records.delete(Key::Send(number));
        cx.records.delete(Key::Copies(number));
        Some(send)
    }

    fn remove(&mut self, number: u64) -> Option<Pending> {
        self.release(number);
        self.unqueue(number);
        self.unlogged.remove(&number);
        self.unsealed.remove(&number);
        self.expiries.cancel(&number);
        self.pending.remove(&number)
    }

    /// A send is accepted if a node has taken any copy of its head, and otherwise it has failed.
    fn report_unconfirmed(&mut self, send: Pending, failure: Failure) {
        let outcome = match send.first_hash {
            Some(hash) => Outcome::Accepted { hash },
            None => Outcome::Failed(failure),
        };
        self.report(send, outcome);
    }

    fn report(&mut self, send: Pending, outcome: Outcome) {
        self.progress.push_back((send.id, Progress::Done(outcome)));
    }
}

/// Whether a copy has failed only because we took it back.
fn is_recall(failure: &Failure) -> bool {
    match failure {
        Failure::Network(failure) => failure.cause() == FailureCause::Cancelled,
        failure => *failure == Failure::Cancelled,
    }
}
