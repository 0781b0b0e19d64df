//! What became of a message.

use alloc::vec::Vec;
use core::fmt;

use serde::{Deserialize, Serialize};
use waku_proto::{MessageHash, PeerId};

use crate::peers::PeerFailure;

/// A step on a message's way. [`Progress::Done`] comes exactly once, and last.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Progress {
    /// It is in storage, and will be sent even after a crash. With storage only; a message that
    /// reaches its outcome first skips this step.
    Durable,
    /// A node has taken it, for the first time.
    #[non_exhaustive]
    Sent {
        /// The hash under its first stamp, by which our receivers know it.
        hash: MessageHash,
    },
    /// It grew too old for Stores, was in none, and goes out again under a new stamp.
    #[non_exhaustive]
    Restamped {
        /// The hash of the new copy, as nodes and other clients see it.
        hash: MessageHash,
    },
    /// The end.
    Done(Outcome),
}

/// How a send ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Outcome {
    /// It was seen at a node to which we had not sent it.
    #[non_exhaustive]
    Confirmed {
        /// The hash under its first stamp.
        hash: MessageHash,
        /// Where it was seen.
        witness: PeerId,
    },
    /// A node took it, but no other was seen to have it.
    #[non_exhaustive]
    Accepted {
        /// The hash under its first stamp.
        hash: MessageHash,
        /// Why it is not confirmed.
        unconfirmed: Unconfirmed,
    },
    /// No node is known to have taken it.
    Failed(Failure),
}

/// Why an accepted message is not confirmed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum Unconfirmed {
    /// Confirmation is off.
    #[error("confirmation is off")]
    NotAsked,
    /// There was no other node to ask, or none that answered.
    #[error("no other node could be asked for it")]
    NoWitness,
    /// The last Store that was asked did not have it. The clock may be off, or it may be lost.
    #[error("the last Store that was asked did not have it")]
    Absent,
    /// It was cancelled, or the client was shut down.
    #[error("the wait was cut short")]
    CutShort,
}

/// Why a send failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub(crate) cause: FailureCause,
    pub(crate) peers: Vec<(PeerId, PeerFailure)>,
    pub(crate) may_have_gone_out: bool,
}

/// What ended the attempts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum FailureCause {
    /// A node found fault with the message itself, so it was not tried again.
    #[error("the message was rejected")]
    Rejected,
    /// The nodes want an RLN proof, and the client has no prover.
    #[error("the network wants an RLN proof with each message, and none was attached")]
    ProofRequired,
    /// The application's prover gave no proof.
    #[error("the prover gave no RLN proof of 1 to 500 bytes")]
    NotProved,
    /// Its time to live passed.
    #[error("its time to live passed")]
    Expired,
    /// Its one attempt failed, and retries are off.
    #[error("no peer took it, and retries are off")]
    NotRetried,
    /// The application cancelled it.
    #[error("it was cancelled")]
    Cancelled,
    /// The client was shut down. With storage, the message is taken up again at the next start.
    #[error("the client was shut down")]
    ShutDown,
}

impl Failure {
    /// What ended the attempts.
    pub fn cause(&self) -> FailureCause {
        self.cause
    }

    /// The last reason from each peer that was tried. Empty if there was no peer.
    pub fn peers(&self) -> &[(PeerId, PeerFailure)] {
        &self.peers
    }

    /// Whether a node may have relayed it all the same, as when a response is lost.
    pub fn may_have_gone_out(&self) -> bool {
        self.may_have_gone_out
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.cause)?;
        if self.peers.is_empty() && self.cause == FailureCause::Expired {
            write!(
                f,
                " before any node had it: no peer offered LightPush on its shard, or it was still in our queue"
            )?;
        }
        for (peer, failure) in &self.peers {
            write!(f, "; {peer}: {failure}")?;
        }
        if self.may_have_gone_out {
            write!(f, "; it may have gone out all the same")?;
        }
        Ok(())
    }
}

impl core::error::Error for Failure {}
