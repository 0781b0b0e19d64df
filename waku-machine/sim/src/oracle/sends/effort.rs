//! Checks that a client has not delayed or given up a send that sound nodes would have carried through.

use std::time::Duration;

use waku_machine::proto::MessageHash;
use waku_machine::{Failure, FailureCause, Outcome, Service, Unconfirmed};

use super::wire::WireRecord;
use super::{SendRecord, is_cut_short};
use crate::fault::Fault;
use crate::fault_history::{Cause, LONGEST_RECOVERY};
use crate::names::{millis, secs};
use crate::oracle::{CheckResult, View, ensure};

/// How long a message may take to get past the failing peers to a sound one.
const TIME_TO_SEND: Duration = secs(45);
/// What each message ahead of it in the queue may add to that, as when it needs an RLN proof.
const TIME_PER_SEND_AHEAD: Duration = millis(500);
/// A shorter time to live than this may pass before anything can be confirmed.
const TIME_TO_CONFIRM: Duration = secs(30);

/// Peers that fail a message must not keep it from a sound one for long. To be called when the client
/// reports the message as sent.
pub(super) fn check_sent_in_time(view: View, send: &SendRecord, hash: MessageHash) -> CheckResult {
    let due = send.queued_at + TIME_TO_SEND + TIME_PER_SEND_AHEAD * send.sends_ahead;
    let sent_at = relayed_at(view, hash).unwrap_or(view.now());
    if sent_at <= due || may_have_had_to_wait(view, send) {
        return Ok(());
    }
    let service = view.sending_service();
    let mut nodes = view.nodes_offering(service, &send.content.pubsub_topic);
    let sound = nodes.find(|node| view.is_sound(*node, service, send.queued_at, due));
    ensure!(sound.is_none(), NoGivingUp, "held {} back from {sound:?}", send.content);
    Ok(())
}

/// Exception: a message may wait behind any node's rate limit while a sound node is idle, since the
/// client keeps that node as the witness and sends to it last. It may also wait if the application has
/// added a node late, or has had the client reconnect.
fn may_have_had_to_wait(view: View, send: &SendRecord) -> bool {
    if view.may_have_waited_for_proofs(send.queued_at) {
        return true;
    }
    let mut periods = view.known_nodes.iter().flat_map(|node| view.noticeable_periods(*node));
    periods.any(|period| {
        matches!(period.cause, Cause::Unavailable { .. } | Cause::Reconnect { .. })
            && period.recovered_by() >= send.queued_at
    })
}

/// A send must not expire or stay unconfirmed if the client could have done better.
pub(super) fn check_outcome(
    view: View,
    send: &SendRecord,
    wire: &WireRecord,
    outcome: &Outcome,
) -> CheckResult {
    // Exception: the application has ended the send early.
    if send.is_cancelled || is_cut_short(outcome) {
        return Ok(());
    }
    // Exception: the application has not given the client the retries or the time that it needs.
    if !view.config.get_retries() || send.time_to_live < TIME_TO_CONFIRM {
        return Ok(());
    }
    match outcome {
        Outcome::Failed(failure) if failure.cause() == FailureCause::Rejected => {
            check_rejected(view, send, failure)
        }
        _ if view.may_have_waited_for_proofs(send.queued_at) => Ok(()),
        Outcome::Failed(failure) if failure.cause() == FailureCause::StaleTimestamp => {
            let is_needless =
                send.is_storable && view.are_all_nodes_sound(send.queued_at, view.now());
            ensure!(!is_needless, NoGivingUp, "let {} grow stale: {failure}", send.content);
            Ok(())
        }
        Outcome::Failed(failure) if failure.cause() == FailureCause::Expired => {
            check_expired(view, send, failure)
        }
        Outcome::Accepted { hash, unconfirmed, .. } => {
            check_unconfirmed(view, send, wire, *hash, unconfirmed)
        }
        _ => Ok(()),
    }
}

/// A member's message must not fail for a refusal that a fresh path, a fresh timestamp or a Store would
/// have got past.
fn check_rejected(view: View, send: &SendRecord, failure: &Failure) -> CheckResult {
    // Exception: every proof is refused if the clock is wrong or the link is too slow for it to arrive
    // in time, and a second one may be if the tree has changed again meanwhile.
    let was_bound_to_fail = view.has_had_wrong_clock()
        || view.out.rln.last_registration.is_some_and(|at| at >= send.queued_at)
        || view.fault_periods().any(|period| {
            matches!(period.fault(), Some(Fault::Bandwidth(..))) && period.to >= send.queued_at
        });
    let is_member = view.config.get_allowance().is_some() && view.out.rln.epoch_seconds.is_some();
    ensure!(!is_member || was_bound_to_fail, NoGivingUp, "failed {}: {failure}", send.content);
    Ok(())
}

/// A send must not expire if some node would have taken it. That is so if nothing was wrong at all, or
/// if one node was free of faults for as long as the client ever needs to recover.
fn check_expired(view: View, send: &SendRecord, failure: &Failure) -> CheckResult {
    let was_nothing_wrong = view.are_all_nodes_sound(send.queued_at, view.now());
    let mut nodes = view.nodes_offering(view.sending_service(), &send.content.pubsub_topic);
    let usable = nodes.find(|node| {
        let fault_free =
            view.fault_history().longest_fault_free(view.client, *node, send.queued_at, view.now());
        was_nothing_wrong || fault_free >= view.longest_recovery()
    });
    ensure!(usable.is_none(), NoGivingUp, "failed {} despite {usable:?}: {failure}", send.content);
    Ok(())
}

/// With one sound node to send to and another as the witness, a send must not stay unconfirmed in either
/// of two cases: its message was never relayed, or nothing was wrong at all.
fn check_unconfirmed(
    view: View,
    send: &SendRecord,
    wire: &WireRecord,
    hash: MessageHash,
    unconfirmed: &Unconfirmed,
) -> CheckResult {
    // Exception: the settings or the message itself rule out a confirmation.
    let can_be_confirmed = view.may_connect_to_all()
        && view.config.get_confirmation()
        && view.config.get_resends()
        && send.is_storable;
    if !can_be_confirmed || !has_sound_node_and_witness(view, send) {
        return Ok(());
    }

    // Exception: getting past a node that has swallowed the message can take the longest recovery, and
    // the message then needs a new timestamp.
    let is_relayed = relayed_at(view, hash).is_some();
    let could_have_resent =
        !is_relayed && send.time_to_live >= LONGEST_RECOVERY && wire.may_retimestamp;

    // Exception: only with a Store on every node is a witness left, whichever nodes the client sends to.
    let topic = &send.content.pubsub_topic;
    let has_store_everywhere = view
        .nodes_offering(view.sending_service(), topic)
        .all(|node| view.out.profile(node).serves(Service::Store, topic));
    let could_have_confirmed =
        view.are_all_nodes_sound(send.queued_at, view.now()) && has_store_everywhere;

    ensure!(
        !could_have_resent && !could_have_confirmed,
        NoGivingUp,
        "left {} unconfirmed (relayed: {is_relayed}) despite two sound nodes: {unconfirmed}",
        send.content
    );
    Ok(())
}

/// Whether one node was sound for sending, and another for Store, during the whole life of the send.
fn has_sound_node_and_witness(view: View, send: &SendRecord) -> bool {
    let sound_nodes = |service| {
        let nodes = view.nodes_offering(service, &send.content.pubsub_topic);
        nodes.filter(move |node| view.is_sound(*node, service, send.queued_at, view.now()))
    };
    sound_nodes(view.sending_service())
        .any(|node| sound_nodes(Service::Store).any(|witness| witness != node))
}

/// When the message with this first hash was first relayed, if it has been.
fn relayed_at(view: View, hash: MessageHash) -> Option<Duration> {
    view.ledger().relayed_at(view.ledger().find_message(hash)?)
}
