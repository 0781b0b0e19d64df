//! What the application is told about a message that it has sent: its progress and its outcome.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

use serde::{Deserialize, Serialize};
use waku_proto::{MessageHash, PeerId};

use crate::peer_info::PeerFailure;

/// A step on a message's way. [`Progress::Done`] comes exactly once, and last.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Progress {
    /// The message is in storage, and will be sent even after a crash. Only a client with storage
    /// reports this, and a message that reaches its outcome first skips this step.
    Durable,
    /// A node has accepted the message, for the first time. It is not confirmed yet.
    #[non_exhaustive]
    Sent {
        /// The message's hash under its first timestamp, by which receivers that use this library
        /// know it.
        hash: MessageHash,
        /// The LightPush peer that accepted it. This is `None` if it went out by gossipsub.
        #[serde(default)]
        peer: Option<PeerId>,
    },
    /// The message was re-timestamped and goes out again, because no Store had it and its
    /// timestamp had become too old for Stores to accept.
    #[non_exhaustive]
    Restamped {
        /// The hash of the new copy, as nodes and other clients see it.
        hash: MessageHash,
    },
    /// The send has ended with this outcome.
    Done(Outcome),
}

/// How a send ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[must_use = "the send may have failed"]
pub enum Outcome {
    /// The message was seen at a node to which we had not sent it. In relay mode, where every peer
    /// gets a copy, this means only that it was seen in a Store.
    #[non_exhaustive]
    Confirmed {
        /// The message's hash under its first timestamp.
        hash: MessageHash,
        /// The node at which the message was seen.
        witness: PeerId,
    },
    /// A node accepted the message, but no other node was seen to have it.
    #[non_exhaustive]
    Accepted {
        /// The message's hash under its first timestamp.
        hash: MessageHash,
        /// Why the message is not confirmed.
        unconfirmed: Unconfirmed,
    },
    /// No node is known to have accepted the message.
    Failed(Failure),
}

impl Outcome {
    /// The message's hash under its first timestamp, unless the send failed.
    pub fn hash(&self) -> Option<MessageHash> {
        self.clone().into_result().ok()
    }

    /// The hash of a message that a node accepted, confirmed or not, or else the failure.
    pub fn into_result(self) -> Result<MessageHash, Failure> {
        match self {
            Self::Confirmed { hash, .. } | Self::Accepted { hash, .. } => Ok(hash),
            Self::Failed(failure) => Err(failure),
        }
    }

    /// Whether the message stays in storage, to be taken up at the next start. If the application
    /// sent it again as well, receivers would get it twice.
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
    /// [`Config::confirmation`](crate::Config::confirmation) is off.
    #[error("confirmation is off")]
    NotAsked,
    /// There was no other node to ask, or none that answered.
    #[error("no other node could be asked for it")]
    NoWitness,
    /// The last Store that was asked did not have the message. It may be lost, or the device's
    /// clock may be so far off that Stores do not keep it.
    #[error("the last Store that was asked did not have it")]
    Absent,
    /// The send was cancelled, or the client was shut down and has not kept the message.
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
    /// The last failure of each LightPush peer that was tried.
    pub(crate) peers: Vec<(PeerId, PeerFailure)>,
    /// A node has read the message, or may have, without rejecting it.
    pub(crate) may_have_gone_out: bool,
    /// The message stays in storage, and goes out at the next start.
    #[serde(default)]
    pub(crate) is_kept: bool,
    /// The shard had a LightPush peer or a mesh when the message expired. If no peer was tried, the
    /// message must then have waited in our own queue.
    #[serde(default)]
    pub(crate) had_a_way_out: bool,
    /// What more is known or suspected of the cause, for a person to read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) detail: Option<String>,
}

/// What has ended the attempts to send a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum FailureCause {
    /// A node found fault with the message itself, so it was not tried again. If the fault was in
    /// its RLN proof, other nodes and a fresh proof have been tried first.
    #[error("the message was rejected")]
    Rejected,
    /// The nodes want an RLN proof, and the client has no prover.
    #[error("the network wants an RLN proof with each message, and none was attached")]
    ProofRequired,
    /// The application's prover gave no RLN proof, or one of an invalid length.
    #[error("the prover gave no RLN proof of 1 to 500 bytes")]
    NotProved,
    /// The message's time to live passed before any node accepted it.
    #[error("its time to live passed")]
    Expired,
    /// [`Config::retries`](crate::Config::retries) is off, and the peers that were tried have
    /// failed or none is left.
    #[error("no peer took it, and retries are off")]
    NotRetried,
    /// The application cancelled the send.
    #[error("it was cancelled")]
    Cancelled,
    /// The client was shut down. With storage, the message is taken up again at the next start.
    #[error("the client was shut down")]
    ShutDown,
    /// The application chose the message's timestamp, and that epoch has no RLN message id left.
    #[error("the RLN quota of its timestamp's epoch is spent")]
    QuotaSpent,
    /// Nodes that check RLN proofs would refuse the message's timestamp, and it may not get another.
    #[error("its timestamp is more than 20 s off, which RLN does not allow, and cannot be renewed")]
    StaleTimestamp,
    /// Three RLN proofs came so late that the message's timestamp had grown too old.
    #[error("the prover is so slow that each timestamp was too old when its RLN proof came")]
    ProverTooSlow,
}

impl Failure {
    /// What has ended the attempts to send the message.
    pub fn cause(&self) -> FailureCause {
        self.cause
    }

    /// The last failure of each peer that was tried. This is empty if none was tried.
    pub fn peers(&self) -> &[(PeerId, PeerFailure)] {
        &self.peers
    }

    /// Whether the message may reach the network all the same. A node may have relayed it though
    /// its response was lost, or it may go out later because it [is kept](Self::is_kept). If this
    /// is false, it is safe to send the message again.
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
        match (&self.detail, self.cause) {
            (Some(detail), FailureCause::NotProved) => write!(f, "the prover failed: {detail}")?,
            (Some(detail), cause) => write!(f, "{cause}: {detail}")?,
            (None, cause) => write!(f, "{cause}")?,
        }
        if self.detail.is_none() && self.peers.is_empty() && self.cause == FailureCause::Expired {
            if self.had_a_way_out {
                write!(f, " while it waited in our own queue, behind other messages or a limit")?;
            } else {
                write!(f, " while no peer offered LightPush on its shard")?;
            }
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
