//! How the streams of one node are shared among the kinds of request.

use serde::{Deserialize, Serialize};

use crate::time::Instant;

/// A kind of request that has its own share of a node's streams, so that no kind can starve
/// another.
///
/// nwaku serves ten streams at once for one peer and protocol. The shares of a protocol add up to
/// eight. Two stay free, for streams that we have let go and the node has not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Quota {
    /// LightPush requests, in either version.
    LightPush,
    /// Store requests that look for our own messages.
    Confirmation,
    /// Store requests that look for what our subscriptions have missed, or that check our clock.
    Recovery,
    /// Store requests for the application's queries.
    History,
}

impl Quota {
    /// How many variants there are.
    pub(super) const COUNT: usize = 4;

    /// How many of a node's streams it may use at once.
    pub(super) fn streams(self) -> usize {
        match self {
            Self::LightPush => 8,
            Self::Recovery => 4,
            Self::Confirmation | Self::History => 2,
        }
    }

    /// Whether its requests go to the node's Store. All that do share one rate limit.
    pub(super) fn is_for_store(self) -> bool {
        self != Self::LightPush
    }
}

/// Whether a node can be asked now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Availability {
    /// A request may leave at once.
    Ready,
    /// Every stream of the quota is in use, until a reply frees one.
    NoStream,
    /// The node limits our rate, and the next request may leave at this time.
    PacedUntil(Instant),
}
