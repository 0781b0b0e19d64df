//! Explains the wait of a publisher that is alone in its channel.

use std::task::Context;
use std::time::Duration;

use smol::Timer;
use smol::future::FutureExt;

use super::report::Report;

/// Several times what a participant of ours takes to acknowledge.
const TIMEOUT: Duration = Duration::from_secs(5);

pub(super) enum AloneWarning {
    NothingSent,
    /// A message has gone out, and the warning is due unless somebody acknowledges one.
    Waiting(Timer),
    /// Somebody has answered, or the user has been told.
    Done,
}

impl AloneWarning {
    pub(super) fn note(&mut self, report: &Report) {
        if report.acknowledgement().is_some() {
            *self = Self::Done;
        } else if report.awaits_acknowledgement() && matches!(self, Self::NothingSent) {
            *self = Self::Waiting(Timer::after(TIMEOUT));
        }
    }

    /// Warns once, when it is due.
    pub(super) fn watch(&mut self, cx: &mut Context<'_>) {
        if let Self::Waiting(timer) = self
            && timer.poll(cx).is_ready()
        {
            *self = Self::Done;
            tracing::warn!(
                "no participant has answered yet, so each message waits for its --ttl: shorten \
                 that, or run `waku subscribe` with the same --topic, --channel and key"
            );
        }
    }
}
