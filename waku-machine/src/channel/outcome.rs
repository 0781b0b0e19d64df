//! What became of a message that was sent in a channel.

use alloc::boxed::Box;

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
    /// A node has taken a copy, for the first time, or one of each part of a large message. An acknowledgement can overtake this step,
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
    /// Nodes have taken a further part of a large message. The last part brings [`Self::Sent`].
    #[non_exhaustive]
    Parts {
        /// How many of its parts have been taken.
        sent: usize,
        /// How many parts it has.
        total: usize,
    },
    /// Nobody has acknowledged it yet, but a Store has it for those who are away. It no longer
    /// takes room in the outbox, and is not sent again unless it is asked for or the Store loses it.
    Stored,
}

/// How a send ended. The message stays in the log, where others may yet ask for it, unless it has
/// failed and [cannot have gone out](Failure::may_have_gone_out).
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
    /// The application cancelled the send.
    #[error("it was cancelled")]
    Cancelled,
    /// The message was saved before it was encrypted, and the channel was then joined without its
    /// key. Send it again if it is meant for those who have the new key.
    #[error("it was written under a key that this channel is not known to have")]
    UnknownKey,
    /// The send ended for this reason, but a copy may have reached a node all the same.
    #[error("{0}; it may have gone out all the same")]
    InDoubt(Box<Failure>),
}

impl Failure {
    /// Whether other participants may get the message all the same. If this is false, the message
    /// has been withdrawn from the log and is never delivered, so it is safe to send it again.
    pub fn may_have_gone_out(&self) -> bool {
        match self {
            Self::Network(failure) => failure.may_have_gone_out(),
            Self::Closed | Self::InDoubt(_) => true,
            Self::Refused(_) | Self::Cipher(_) | Self::Expired => false,
            Self::Cancelled | Self::UnknownKey => false,
        }
    }

    /// The failure of one copy, as that of the whole message. `has_left` says whether any copy
    /// that would complete the message may have gone out.
    pub(super) fn for_message(self, has_left: bool) -> Self {
        match self {
            failure if failure.may_have_gone_out() == has_left => failure,
            Self::Network(failure) => {
                Self::Network(crate::Failure { may_have_gone_out: has_left, ..failure })
            }
            failure if has_left => Self::InDoubt(Box::new(failure)),
            Self::InDoubt(failure) => *failure,
            _ => Self::Expired,
        }
    }

    /// Whether another copy would fare no better.
    pub(super) fn is_final(&self) -> bool {
        match self {
            Self::Network(failure) => {
                matches!(
                    failure.cause(),
                    FailureCause::Rejected
                        | FailureCause::ProofRequired
                        | FailureCause::ProverTooSlow
                )
            }
            Self::Refused(error) => matches!(error, crate::SendError::TooLarge { .. }),
            Self::Cipher(_) | Self::UnknownKey => true,
            Self::Expired | Self::Closed | Self::Cancelled | Self::InDoubt(_) => false,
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
    /// The content is longer than [`Config::max_content_len`](super::Config::max_content_len), or
    /// than the network can carry.
    #[error("the content is {size} bytes long, but this channel carries at most {limit}")]
    #[non_exhaustive]
    TooLarge {
        /// The length of the content in bytes.
        size: usize,
        /// The most bytes allowed. An ephemeral message must fit into one Waku message.
        limit: usize,
    },
    /// The channel's outbox is full. There is room again once a Store has the oldest send, or its
    /// outcome has been polled.
    #[error("the channel's outbox is full: wait for an outcome, or raise outbox_capacity")]
    Full,
    /// The channel has been closed.
    #[error("the channel has been closed")]
    Closed,
    /// [`Config::listen_only`](super::Config::listen_only) is on.
    #[error("the channel was joined only to listen")]
    ListenOnly,
}
