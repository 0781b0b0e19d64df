//! Decides what a reply means, both for the message that it concerns and for the peer that gave it.

mod lightpush;
mod store;

pub(super) use self::lightpush::{CopyResult, LightPushReply};
pub(super) use self::store::StoreReply;
use crate::peer_info::PeerFailure;

/// What a reply says about the peer that gave it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PeerVerdict<'a> {
    /// The peer has done its job.
    Served,
    /// The peer has failed, and the message does not explain that. Our own link or a passing rate
    /// limit still may, which [`Context::blame`](crate::context::Context::blame) weighs.
    Failed(&'a PeerFailure),
    /// The reply counts neither for nor against the peer.
    Inconclusive,
}
