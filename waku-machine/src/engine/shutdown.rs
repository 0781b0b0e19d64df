//! Takes the client through the steps of a shutdown.

use core::time::Duration;

use serde::{Deserialize, Serialize};

use super::Engine;
use crate::notification::Notification;
use crate::time::Instant;

/// How long a shutdown waits for the nodes to free our Filter slots.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Phase {
    Running,
    /// New work is refused, and the pending sends have until this time to end.
    Draining {
        until: Instant,
    },
    /// The nodes are being told to end our subscriptions, or gossipsub is sending what it has queued.
    Leaving {
        until: Instant,
    },
    Closed,
}

impl Phase {
    pub(super) fn deadline(self) -> Option<Instant> {
        match self {
            Self::Draining { until } | Self::Leaving { until } => Some(until),
            Self::Running | Self::Closed => None,
        }
    }
}

impl Engine {
    pub(crate) fn is_running(&self) -> bool {
        self.phase == Phase::Running
    }

    /// A second call can shorten the grace, but not lengthen it.
    pub(crate) fn shutdown(&mut self, grace: Duration) {
        let until = self.cx.now.mono + grace;
        self.phase = match self.phase {
            Phase::Running => Phase::Draining { until },
            Phase::Draining { until: earlier } => Phase::Draining { until: until.min(earlier) },
            later => later,
        };
    }

    /// Takes the next step of a shutdown, if the present one is done or has had all its time.
    pub(super) fn drive_shutdown(&mut self) {
        let now = self.cx.now.mono;
        match self.phase {
            Phase::Draining { until } if until <= now || self.sending.is_empty() => self.leave(),
            Phase::Leaving { until } if until <= now || self.has_left() => self.close(),
            _ => {}
        }
    }

    fn leave(&mut self) {
        let cx = &mut self.cx;
        self.sending.wake().shut_down(cx);
        self.receiving.wake().leave(cx);
        let until =
            if cx.config.relay { self.sending.flushed_by() } else { cx.now.mono + LEAVE_TIMEOUT };
        self.phase = Phase::Leaving { until };
    }

    fn has_left(&self) -> bool {
        if self.cx.config.relay { self.peers.is_offline() } else { self.receiving.has_left() }
    }

    fn close(&mut self) {
        let cx = &mut self.cx;
        self.peers.wake().disconnect_all(cx);
        self.sending.wake().close();
        self.history.wake().close(cx);
        cx.notify(Notification::Closed);
        self.phase = Phase::Closed;
    }
}
