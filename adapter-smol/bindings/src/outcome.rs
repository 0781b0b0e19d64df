//! The steps and the outcome of a send, which are the same in a channel and outside one.

use std::fmt::Debug;

use waku_adapter_smol::{self as waku, channel};

/// How a send has ended.
#[derive(Clone, uniffi::Enum)]
pub(crate) enum Outcome {
    /// It was seen at a node that did not have it from us, or in a channel, by another participant.
    /// `witness` is the id of that node or participant.
    Confirmed { witness: String },
    /// A node has taken it, but nobody has confirmed it.
    Accepted { reason: String },
    /// No node is known to have taken it. It is safe to send again unless it may have gone out.
    Failed { cause: FailureCause, reason: String, may_have_gone_out: bool },
}

/// Why a send has failed.
#[derive(Clone, uniffi::Enum)]
pub(crate) enum FailureCause {
    /// The nodes have refused the message itself.
    Rejected,
    /// The network needs an RLN proof, which these bindings cannot make.
    ProofRequired,
    /// Its time to live has passed.
    Expired,
    /// Its one attempt has failed, and retries are off.
    NotRetried,
    Cancelled,
    /// The client has shut down, or the channel has been left.
    Closed,
    /// The channel's cipher did not encrypt it.
    Encryption,
    Other,
}

/// One step of a send.
#[derive(Clone, uniffi::Enum)]
pub(crate) enum SendProgress {
    /// It is in storage, so a crash cannot lose it.
    Durable,
    /// A node has taken it under this hash.
    Sent { hash: String },
    /// It has been given a new timestamp, and with that a new hash.
    Restamped { hash: String },
    /// Nodes have taken this many parts of a channel's large message.
    Parts { sent: u32, total: u32 },
    /// A Store has a channel's message, which no participant has acknowledged yet.
    Stored,
    /// It was cut short, but stays in storage, and goes on at the next start or join.
    Kept,
    /// It has ended. This is the last step.
    Done { outcome: Outcome },
}

/// Adds one step of a plain send to `steps`.
pub(crate) fn push_step(steps: &mut Vec<SendProgress>, step: waku::Progress) {
    match step {
        waku::Progress::Durable => steps.push(SendProgress::Durable),
        waku::Progress::Sent { hash, .. } => {
            steps.push(SendProgress::Sent { hash: hash.to_string() });
        }
        waku::Progress::Restamped { hash, .. } => {
            steps.push(SendProgress::Restamped { hash: hash.to_string() });
        }
        waku::Progress::Done(ended) => {
            if ended.is_kept() {
                steps.push(SendProgress::Kept);
            }
            steps.push(SendProgress::Done { outcome: outcome(&ended) });
        }
        _ => {}
    }
}

/// Adds one step of a channel's send to `steps`.
pub(crate) fn push_channel_step(steps: &mut Vec<SendProgress>, step: channel::Progress) {
    steps.push(match step {
        channel::Progress::Durable => SendProgress::Durable,
        channel::Progress::Sent { hash, .. } => SendProgress::Sent { hash: hash.to_string() },
        channel::Progress::Parts { sent, total, .. } => {
            SendProgress::Parts { sent: sent as u32, total: total as u32 }
        }
        channel::Progress::Stored => SendProgress::Stored,
        channel::Progress::Kept => SendProgress::Kept,
        channel::Progress::Done(ended) => SendProgress::Done { outcome: channel_outcome(&ended) },
        _ => return,
    });
}

fn outcome(outcome: &waku::Outcome) -> Outcome {
    match outcome {
        waku::Outcome::Confirmed { witness, .. } => {
            Outcome::Confirmed { witness: witness.to_string() }
        }
        waku::Outcome::Accepted { unconfirmed, .. } => {
            Outcome::Accepted { reason: unconfirmed.to_string() }
        }
        waku::Outcome::Failed(failure) => Outcome::Failed {
            cause: cause(failure),
            reason: failure.to_string(),
            may_have_gone_out: failure.may_have_gone_out(),
        },
        other => unknown(other),
    }
}

fn channel_outcome(outcome: &channel::Outcome) -> Outcome {
    match outcome {
        channel::Outcome::Confirmed { by, .. } => Outcome::Confirmed { witness: by.to_string() },
        channel::Outcome::Accepted { .. } => {
            Outcome::Accepted { reason: "no other participant has acknowledged it".into() }
        }
        channel::Outcome::Failed(failure) => Outcome::Failed {
            cause: channel_cause(failure),
            reason: failure.to_string(),
            may_have_gone_out: failure.may_have_gone_out(),
        },
        other => unknown(other),
    }
}

/// An outcome that a later library has added claims no success, and rules nothing out.
fn unknown(outcome: &impl Debug) -> Outcome {
    let reason = format!("{outcome:?}");
    Outcome::Failed { cause: FailureCause::Other, reason, may_have_gone_out: true }
}

fn cause(failure: &waku::Failure) -> FailureCause {
    match failure.cause() {
        waku::FailureCause::Rejected => FailureCause::Rejected,
        waku::FailureCause::ProofRequired => FailureCause::ProofRequired,
        waku::FailureCause::Expired => FailureCause::Expired,
        waku::FailureCause::NotRetried => FailureCause::NotRetried,
        waku::FailureCause::Cancelled => FailureCause::Cancelled,
        waku::FailureCause::ShutDown => FailureCause::Closed,
        _ => FailureCause::Other,
    }
}

fn channel_cause(failure: &channel::Failure) -> FailureCause {
    match failure {
        channel::Failure::Network(failure) => cause(failure),
        channel::Failure::InDoubt(failure) => channel_cause(failure),
        channel::Failure::Cipher(_) | channel::Failure::UnknownKey => FailureCause::Encryption,
        channel::Failure::Expired => FailureCause::Expired,
        channel::Failure::Closed => FailureCause::Closed,
        channel::Failure::Cancelled => FailureCause::Cancelled,
        _ => FailureCause::Other,
    }
}
