//! What the two ways of fetching, by range and by hash, tell their subquery about a reply.

use crate::peer_info::PeerFailure;

/// What a Store's reply has done for a subquery. This decides whether the subquery's timeout
/// restarts, and whether the Store is blamed.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum ReplyEffect {
    /// The answer was good, and has brought the subquery forward.
    Progress,
    /// Nothing was wrong with the answer, but it is no reason to wait longer. Usually the Store has
    /// only made up the ground that it lost by an earlier failure.
    NoProgress,
    /// The response may have been too large, so a smaller one will be asked for. Nobody is at
    /// fault.
    TooLarge,
    /// The request has failed for this reason.
    Failed(PeerFailure),
}
