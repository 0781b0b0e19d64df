//! What an entry is told when a check in a Store has ended.

use waku_proto::PeerId;

use crate::time::Instant;

/// How the check for one message has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::sending) enum CheckResult {
    /// The Store has the message.
    Present {
        store: PeerId,
        /// The Store is unlikely to share a database with any peer that had a copy from us.
        is_far: bool,
    },
    /// The Store does not have the message.
    Absent {
        store: PeerId,
        /// When our connection to the Store was made.
        connected_since: Instant,
    },
    /// This Store gave no usable answer.
    Failed(PeerId),
    /// The connection to this Store ended before it answered.
    Interrupted(PeerId),
    /// The answer is late, and may yet come.
    Overdue,
    /// There was no Store to ask.
    NoStore,
}

impl CheckResult {
    /// The Store whose request has ended with this result, if a request has ended.
    pub(in crate::sending) fn store(self) -> Option<PeerId> {
        match self {
            Self::Present { store, .. } | Self::Absent { store, .. } => Some(store),
            Self::Failed(store) | Self::Interrupted(store) => Some(store),
            Self::Overdue | Self::NoStore => None,
        }
    }
}

/// Whether the Stores agree that a message is absent, as they must before it is re-timestamped.
/// Any Store may have a hole, so one answer is not enough while another Store can be asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::sending) enum StoreConsensus {
    /// Two Stores lack it, or the only one that works does.
    Absent,
    /// One Store lacks it, and another has yet to answer.
    NeedsSecondOpinion,
    /// No Store lacks it, or one does and another has it.
    NotAbsent,
}

/// What an entry needs to know about the peers and the link, to decide what follows a check.
#[derive(Clone, Copy, Debug)]
pub(in crate::sending) struct Circumstances {
    /// We have at least one connection.
    pub(in crate::sending) is_online: bool,
    /// Some Store, connected or not, could still tell us more about the message.
    pub(in crate::sending) has_store_to_wait_for: bool,
    /// A connected LightPush peer has not had the message, or it may be published again.
    pub(in crate::sending) has_untried_route: bool,
    pub(in crate::sending) consensus: StoreConsensus,
    /// Its timestamp would be too old for Stores by the time that it arrived, and may be replaced.
    pub(in crate::sending) wants_new_timestamp: bool,
}
