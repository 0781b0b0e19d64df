//! Checks that a member never gives its secret away, and knows when its quota may have held it up.

use std::time::Duration;

use waku_machine::proto::WakuMessage;

use super::{CheckResult, View, ensure};
use crate::env;
use crate::fault::Fault;
use crate::rln::{Nullifier, Proof, Start};

/// Checks a proof that the client has asked for. It is judged here and not on the wire, since a
/// recording or a saved message gives it away as well.
pub(crate) fn check_id(view: View, proof: &Proof) -> CheckResult {
    let Nullifier { epoch, message_id, .. } = proof.nullifier;
    let limit = view.config.get_allowance().map_or(0, |allowance| allowance.limit());
    ensure!(message_id < limit, OneIdOneMessage, "used id {message_id}, with a limit of {limit}");

    let Some(earlier) = view.out.rln.uses.get(&proof.nullifier) else { return Ok(()) };
    // Exception: a process that finds no record has only its clock to tell it which epochs are past.
    // That is no help if the clock was wrong at its start, or at any time before.
    let could_not_know = view.starts().any(|start| {
        let mut wrong_clocks = view.fault_periods().filter(|period| period.is_wrong_clock());
        !start.has_record && earlier.at <= start.at && wrong_clocks.any(|it| it.from <= start.at)
    });
    ensure!(
        earlier.signal == proof.signal || could_not_know,
        OneIdOneMessage,
        "used id {message_id} of epoch {epoch} again, for another message than at {:.3} s",
        earlier.at.as_secs_f64()
    );
    Ok(())
}

impl View<'_> {
    fn starts(&self) -> impl Iterator<Item = &Start> {
        self.out.rln.starts.iter().filter(|start| start.member == self.client)
    }

    /// Exception: a send may be late, or expire, if at any time since `since` the client had no id
    /// that it could use, or had to wait for a slow disk to save one or for a slow prover.
    pub(super) fn may_have_waited_for_proofs(&self, since: Duration) -> bool {
        self.has_had_slow_prover(since) || self.may_have_lacked_ids(since)
    }

    pub(super) fn has_had_slow_prover(&self, since: Duration) -> bool {
        self.fault_periods().any(|period| match period.fault() {
            Some(Fault::SlowProver(_, time)) => since <= period.to.saturating_add(time),
            _ => false,
        })
    }

    pub(super) fn may_have_lacked_ids(&self, since: Duration) -> bool {
        let Some(allowance) = self.config.get_allowance() else { return false };
        let has_had_slow_disk = self.fault_periods().any(|period| {
            period.fault() == Some(Fault::SlowDisk(self.client)) && since <= period.recovered_by()
        });
        let epoch_at = |time| allowance.epoch_of(env::wall(time));
        // A clock that is ahead puts off the first fresh epoch, and uses up ids of later ones.
        let has_waited_for_fresh_epoch = self.starts().any(|start| {
            let is_closed = epoch_at(since) <= epoch_at(start.at + WakuMessage::STAMP_TOLERANCE);
            !start.has_record && (is_closed || self.has_had_wrong_clock())
        });
        // Each process may end with one id that it had saved and not yet used.
        let wasted = self.starts().count().saturating_sub(1) as u32;
        let has_spent_an_epoch = self.out.rln.uses.keys().any(|used| {
            let is_in_time = epoch_at(since) <= used.epoch || self.has_had_wrong_clock();
            used.member == self.client
                && is_in_time
                && used.message_id + 1 + wasted >= allowance.limit()
        });
        has_had_slow_disk || has_waited_for_fresh_epoch || has_spent_an_epoch
    }
}
