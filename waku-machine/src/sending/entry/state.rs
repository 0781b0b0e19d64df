//! The states through which a message passes.

use core::time::Duration;

use serde::{Deserialize, Serialize};

use crate::boundary::ConnectionId;
use crate::outcome::Outcome;
use crate::time::Instant;

/// How long a check in a Store may wait for other checks to share its request. A steady sender then
/// asks a Store about once a second, and not once for each message.
pub(in crate::sending) const CHECK_BATCHING: Duration = Duration::from_secs(1);

/// What a message is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::sending) enum State {
    /// It waits for a peer or a mesh that can take it, and for room on the link.
    Queued,
    /// It waits for an epoch that has an RLN message id left.
    AwaitingQuota,
    /// It waits for the application to make an RLN proof, which covers its timestamp.
    Proving,
    /// It waits for storage to save its timestamp, so that a crash cannot give it a second one.
    Saving { until: Instant },
    /// It waits for the reply to any of its copies.
    InFlight,
    /// It waits for its next round.
    Backoff { until: Instant },
    /// It waits for a Filter peer to push it back to us. It is ephemeral, so no Store keeps it.
    AwaitingEcho { until: Instant },
    /// It waits for the time to ask a Store. That is `latest`, unless another message's check falls
    /// due after `earliest` and takes this one along.
    CheckScheduled { earliest: Instant, latest: Instant },
    /// It waits for the answer of a Store.
    Checking { store: ConnectionId, until: Instant },
}

impl State {
    /// When the message stops waiting, if nothing else happens first.
    pub(in crate::sending) fn deadline(self) -> Option<Instant> {
        match self {
            Self::Queued | Self::AwaitingQuota | Self::Proving | Self::InFlight => None,
            Self::Saving { until }
            | Self::Backoff { until }
            | Self::AwaitingEcho { until }
            | Self::Checking { until, .. } => Some(until),
            Self::CheckScheduled { latest, .. } => Some(latest),
        }
    }

    /// A check that may be made from `earliest` on, and waits a little to share its request.
    pub(super) fn check_from(earliest: Instant) -> Self {
        Self::CheckScheduled { earliest, latest: earliest + CHECK_BATCHING }
    }

    /// A check that is made at exactly `time`.
    pub(in crate::sending) fn check_at(time: Instant) -> Self {
        Self::CheckScheduled { earliest: time, latest: time }
    }
}

/// What an entry has decided, for its caller to carry out.
#[derive(Debug, PartialEq, Eq)]
pub(in crate::sending) enum Next {
    /// The message remains in its present state.
    Stay,
    /// The message moves to this state.
    Enter(State),
    /// The send ends with this outcome.
    Finish(Outcome),
}
