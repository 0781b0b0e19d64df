//! The `tracing` events that follow a message, by its hash. None of them holds a payload.

use tracing::level_filters::LevelFilter;
use waku_machine::{Item, Notification, Outcome, Progress, SendId};

use crate::error::Error;

pub(crate) const TARGET: &str = "waku::message";

/// Something that happened under the lock. A `tracing` subscriber is the application's code, so it
/// is told only afterwards.
pub(crate) enum Event {
    Queued(SendId),
    Progress(SendId, Progress),
    Notification(Notification),
    Failure(Error),
    ChannelStep(waku_machine::channel::Step),
}

impl Event {
    pub(super) fn log(&self) {
        match self {
            Self::Queued(send) => tracing::debug!(target: TARGET, ?send, "queued"),
            Self::Progress(send, step) => progress(*send, step),
            Self::Notification(notification) => super::status_log::log(notification),
            Self::Failure(error) => tracing::error!("{error}"),
            Self::ChannelStep(step) => super::channel_trace::log(step),
        }
    }
}

/// Whether any subscriber may want events at the debug level. This reads a global, and so runs no
/// subscriber's code.
pub(super) fn is_on() -> bool {
    LevelFilter::current() >= LevelFilter::DEBUG
}

/// Logs a step of a send. A message has a hash only once it has a timestamp, so every event also
/// has the id of the send, which joins the earlier events to the later.
fn progress(send: SendId, progress: &Progress) {
    match progress {
        Progress::Sent { hash, .. } => tracing::debug!(target: TARGET, ?send, %hash, "sent"),
        Progress::Restamped { hash, .. } => {
            tracing::debug!(target: TARGET, ?send, new_hash = %hash, "given a new timestamp");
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

/// Logs an item that the application is given.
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
