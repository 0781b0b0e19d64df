//! The `tracing` events that follow a message, by its hash. None of them holds a payload.

use waku_machine::{Item, Outcome, Progress, SendId};

pub(crate) const TARGET: &str = "waku::message";

pub(crate) fn queued(send: SendId) {
    tracing::debug!(target: TARGET, ?send, "queued");
}

/// A message has its hash only once it is stamped, so `send` joins its earlier events to the later.
pub(crate) fn progress(send: SendId, progress: &Progress) {
    match progress {
        Progress::Sent { hash, .. } => tracing::debug!(target: TARGET, ?send, %hash, "sent"),
        Progress::Restamped { hash, .. } => {
            tracing::debug!(target: TARGET, ?send, new_hash = %hash, "stamped anew");
        }
        Progress::Done(Outcome::Confirmed { hash, witness, .. }) => {
            tracing::debug!(target: TARGET, ?send, %hash, %witness, "confirmed");
        }
        Progress::Done(Outcome::Accepted { hash, unconfirmed, .. }) => {
            tracing::debug!(target: TARGET, ?send, %hash, %unconfirmed, "accepted");
        }
        Progress::Done(Outcome::Failed(failure)) => {
            tracing::debug!(target: TARGET, ?send, cause = %failure.cause(), "failed");
        }
        Progress::Durable => tracing::debug!(target: TARGET, ?send, "durable"),
        _ => {}
    }
}

pub(crate) fn item(item: &Item) {
    match item {
        Item::Message(message) => tracing::debug!(
            target: TARGET,
            hash = %message.hash(),
            peer = %message.peer(),
            recovered = message.is_recovered(),
            "delivered"
        ),
        Item::Gap(gap) => tracing::debug!(target: TARGET, ?gap, "may be missing"),
        _ => {}
    }
}
