//! What became of a message that was sent in a channel.

use waku_proto::MessageHash;
use waku_proto::cipher::CipherError;
use waku_proto::sds::ParticipantId;

use crate::outcome::FailureCause;

/// A step on a message's way. [`Progress::Done`] comes exactly once, and last.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// It is in storage, and will be sent even after a crash. With storage only.
    Durable,
    /// A node has taken a copy, for the first time. An acknowledgement can overtake this step,
    /// which is then skipped.
    #[non_exhaustive]
    Sent {
        /// The hash of the Waku message that the node took.
        hash: MessageHash,
    },
    /// The send has ended with this outcome.
    Done(Outcome),
    /// The channel is closing, but the message stays in storage, and is sent again when the channel
    /// is next joined. Sending it anew would double it. The outcome follows at once.
    Kept,
}

/// How a send ended. Whichever way, the message stays in the log, so others may yet ask for it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// Another participant has acknowledged the message.
    #[non_exhaustive]
    Confirmed {
        /// The first participant that acknowledged it.
        by: ParticipantId,
    },
    /// A node took it, but no participant acknowledged it.
    #[non_exhaustive]
    Accepted {
        /// The hash of the first copy that was taken.
        hash: MessageHash,
    },
    /// No node is known to have taken it.
    Failed(Failure),
}

/// Why a message, or one copy of it, did not go out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// The client queued the copy, but its send failed.
    #[error(transparent)]
    Network(#[from] crate::Failure),
    /// The client refused to queue the copy.
    #[error(transparent)]
    Refused(#[from] crate::SendError),
    /// The cipher could not encrypt the copy.
    #[error(transparent)]
    Cipher(#[from] CipherError),
    /// Its time to live passed before any copy was taken or had failed.
    #[error("its time to live passed before any node took it")]
    Expired,
    /// The channel was closed. With storage, the message is taken up again at the next start.
    #[error("the channel was closed")]
    Closed,
}

impl Failure {
    /// Whether another copy would fare no better.
    pub(super) fn is_final(&self) -> bool {
        match self {
            Self::Network(failure) => {
                matches!(failure.cause(), FailureCause::Rejected | FailureCause::ProofRequired)
            }
            Self::Refused(error) => matches!(error, crate::SendError::TooLarge { .. }),
            Self::Cipher(_) => true,
            Self::Expired | Self::Closed => false,
        }
    }
}

/// Why a message was not queued.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SendError {
    /// The content is empty, and SDS would take such a message for a sync message.
    #[error("the content is empty, but a channel's message needs at least one byte")]
    Empty,
    /// The content is too long for the network to relay the message.
    #[error("the content is {size} bytes long, but this channel carries at most {limit}")]
    #[non_exhaustive]
    TooLarge {
        /// The length of the content in bytes.
        size: usize,
        /// The most bytes allowed: the network's limit, less what SDS and the cipher may add.
        limit: usize,
    },
    /// The channel's outbox is full. There is room again once the outcome of the oldest send has
    /// been polled.
    #[error("the channel's outbox is full: wait for an outcome, or raise outbox_capacity")]
    Full,
    /// The channel has been closed.
    #[error("the channel has been closed")]
    Closed,
}
