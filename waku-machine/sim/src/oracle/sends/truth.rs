//! Checks that what a client reports about a send is true.

use waku_machine::proto::{MessageHash, WakuMessage};
use waku_machine::{FailureCause, Outcome};

use super::wire::WireRecord;
use super::{DEADLINE_TOLERANCE, SendRecord, is_cut_short};
use crate::ledger::Route;
use crate::names::NodeId;
use crate::oracle::{CheckResult, View, ensure};

/// A message that is reported as sent must have been taken by a node.
pub(super) fn check_sent(
    view: View,
    send: &SendRecord,
    wire: &WireRecord,
    hash: MessageHash,
) -> CheckResult {
    let name = &send.content;
    ensure!(wire.was_taken(view, hash), TrueOutcome, "called {name} sent, but no node took it");
    Ok(())
}

pub(super) fn check_outcome(
    view: View,
    send: &SendRecord,
    wire: &WireRecord,
    outcome: &Outcome,
) -> CheckResult {
    let name = &send.content;
    match outcome {
        Outcome::Confirmed { hash, witness, .. } => {
            let node = NodeId::of(*witness);
            let is_true = node.is_some_and(|node| is_witness(view, wire, node, *hash))
                && wire.was_taken(view, *hash);
            ensure!(is_true, TrueOutcome, "confirmed {name} by {node:?}, which is no witness");
        }
        Outcome::Accepted { hash, .. } => {
            let is_true = wire.was_taken(view, *hash);
            ensure!(is_true, TrueOutcome, "called {name} accepted, but no node took it");
        }
        Outcome::Failed(failure) => {
            let is_true = is_true_cause(view, send, wire, failure.cause());
            ensure!(is_true, TrueOutcome, "failed {name} for a false reason: {failure}");
        }
        _ => {}
    }
    Ok(())
}

/// Whether `node` got some copy of the message by relay, and not from the client's LightPush request.
fn is_witness(view: View, wire: &WireRecord, node: NodeId, hash: MessageHash) -> bool {
    let Some(message) = view.ledger().find_message(hash) else { return false };
    view.ledger().copies_of(message).any(|copy| {
        let came_by_relay = copy.first_came_by(node) == Some(Route::Relay);
        // Exception: the witness may merely read the database of the node that took the message. No
        // client can tell that, unless all its requests were refused.
        let is_in_shared_database = copy.stores().any(|it| view.out.share_a_database(it, node));
        came_by_relay || (is_in_shared_database && wire.has_unrefused_transmission())
    })
}

fn is_true_cause(view: View, send: &SendRecord, wire: &WireRecord, cause: FailureCause) -> bool {
    match cause {
        FailureCause::Rejected => wire.was_rejected,
        FailureCause::NotRetried => !view.config.get_retries(),
        FailureCause::Expired => {
            let has_expired = send.queued_at + send.time_to_live <= view.now() + DEADLINE_TOLERANCE;
            // Exception: a clock that jumps looks like sleep, through which a time to live runs on.
            has_expired || view.has_clock_jumped_since(send.queued_at)
        }
        FailureCause::Cancelled => send.is_cancelled,
        FailureCause::ShutDown => send.is_shutting_down,
        FailureCause::ProofRequired => {
            view.out.rln.epoch_seconds.is_some() && !view.config.get_proofs()
        }
        FailureCause::QuotaSpent => {
            wire.may_have_old_timestamp
                && view.may_have_lacked_ids(
                    send.queued_at.saturating_sub(WakuMessage::STAMP_TOLERANCE),
                )
        }
        FailureCause::StaleTimestamp => {
            view.config.get_proofs() && (wire.may_have_old_timestamp || wire.was_transmitted())
        }
        FailureCause::ProverTooSlow => view.has_had_slow_prover(send.queued_at),
        // Nothing in the simulator gives a reason for any other cause.
        _ => false,
    }
}

/// A send may be cut short only by a cancellation or a shutdown. With storage, a shutdown must keep what
/// a crash would have kept.
pub(super) fn check_cut_short(view: View, send: &SendRecord, outcome: &Outcome) -> CheckResult {
    let name = &send.content;
    if is_cut_short(outcome) {
        ensure!(send.is_shutting_down || send.is_cancelled, TrueOutcome, "cut {name} short");
    }
    if !view.has_storage {
        ensure!(!outcome.is_kept(), Kept, "kept {name} without storage");
        return Ok(());
    }
    let is_dropped_by_shutdown = is_cut_short(outcome) && !send.is_cancelled && !outcome.is_kept();
    if is_dropped_by_shutdown {
        let may_be_dropped = has_nothing_left_to_do(view, send, outcome);
        ensure!(may_be_dropped, Kept, "dropped {name} at its shutdown: {outcome:?}");
    }
    Ok(())
}

/// Exception: a shutdown need not keep a message that a Store has, or an ephemeral one that a node has
/// accepted, which no Store will ever have.
fn has_nothing_left_to_do(view: View, send: &SendRecord, outcome: &Outcome) -> bool {
    let Some(hash) = outcome.hash() else { return false };
    let ledger = view.ledger();
    let is_stored = ledger
        .find_message(hash)
        .is_some_and(|message| ledger.copies_of(message).any(|copy| copy.is_stored()));
    is_stored || send.is_ephemeral
}
