//! What became of a message.

use alloc::vec::Vec;
use core::fmt;

use serde::{Deserialize, Serialize};
use waku_proto::{MessageHash, PeerId};

use crate::peer_info::PeerFailure;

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
#[must_use = "the send may have failed"]
pub enum Outcome {
    /// It was seen at a node to which we had not sent it. In relay mode, where every peer gets a
    /// copy, it was seen in a Store.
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

impl Outcome {
    /// The hash under its first stamp, unless it failed.
    pub fn hash(&self) -> Option<MessageHash> {
        self.clone().into_result().ok()
    }

    /// The hash of a message that a node took, confirmed or not, or else the failure.
    pub fn into_result(self) -> Result<MessageHash, Failure> {
        match self {
            Self::Confirmed { hash, .. } | Self::Accepted { hash, .. } => Ok(hash),
            Self::Failed(failure) => Err(failure),
        }
    }

    /// Whether the message stays in storage, to be taken up at the next start. Sending it again
    /// would then double it.
    pub fn is_kept(&self) -> bool {
        match self {
            Self::Confirmed { .. } => false,
            Self::Accepted { unconfirmed, .. } => *unconfirmed == Unconfirmed::Kept,
            Self::Failed(failure) => failure.is_kept(),
        }
    }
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
    /// It was cancelled, or the client was shut down and has not kept it.
    #[error("the wait was cut short")]
    CutShort,
    /// The client was shut down. The message stays in storage, and is checked at the next start.
    #[error("the client was shut down, and will check it at the next start")]
    Kept,
}

/// Why a send failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub(crate) cause: FailureCause,
    pub(crate) peers: Vec<(PeerId, PeerFailure)>,
    pub(crate) may_have_gone_out: bool,
    #[serde(default)]
    pub(crate) is_kept: bool,
    /// Some peer could have taken it at the end, had it not waited in our own queue.
    #[serde(default)]
    pub(crate) had_a_way_out: bool,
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

    /// Whether a node may have relayed it all the same, as when a response is lost, or may yet, as
    /// when it [is kept](Self::is_kept). If not, it is safe to send it again.
    pub fn may_have_gone_out(&self) -> bool {
        self.may_have_gone_out || self.is_kept
    }

    /// Whether the message stays in storage, and goes out at the next start.
    pub fn is_kept(&self) -> bool {
        self.is_kept
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.cause)?;
        if self.peers.is_empty() && self.cause == FailureCause::Expired {
            f.write_str(match self.had_a_way_out {
                true => " while it waited in our own queue, behind other messages or a limit",
                false => " while no peer offered LightPush on its shard",
            })?;
        }
        for (peer, failure) in &self.peers {
            write!(f, "; {peer}: {failure}")?;
        }
        if self.is_kept {
            write!(f, "; it is kept, and goes out at the next start")?;
        } else if self.may_have_gone_out {
            write!(f, "; it may have gone out all the same")?;
        }
        Ok(())
    }
}

impl core::error::Error for Failure {}
