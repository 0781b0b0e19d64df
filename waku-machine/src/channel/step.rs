//! The steps of a channel's messages, for logs and recordings. No decision reads them.

mod note;

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::{fmt, mem};

use waku_proto::MessageHash;
use waku_proto::sds::{MessageId, ParticipantId};

use super::outcome::{Outcome, Progress};
use crate::SendId;

/// Something that has happened to one message of a channel, whether it is ours or another's. It
/// holds no content.
///
/// See [`Endpoint::report_channel_steps`](crate::endpoint::Endpoint::report_channel_steps).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    id: MessageId,
    kind: StepKind,
}

impl Step {
    /// The id of the message. For a part of a large message, it is the id of the whole.
    pub fn id(&self) -> &MessageId {
        &self.id
    }

    /// What has happened to the message.
    pub fn kind(&self) -> &StepKind {
        &self.kind
    }
}

/// What has happened to a message. Text from other participants is escaped when this is displayed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StepKind {
    /// The application has sent the message.
    Queued,
    /// It is in storage.
    Durable,
    /// A copy of it, or of one of its parts, has been handed to the client as this send.
    CopyQueued(SendId),
    /// A node has taken a copy, and Stores know that by this hash.
    Sent(MessageHash),
    /// No node has taken a copy, for this reason.
    CopyFailed(String),
    /// Our message goes out again.
    Resent,
    /// This participant lacks the message, and has asked for a repair.
    RepairWanted(ParticipantId),
    /// A message from the log goes out again, because somebody has asked for it.
    Repaired,
    /// Nobody has acknowledged it yet, but a Store has it.
    Stored,
    /// The send has ended, because this participant has acknowledged the message.
    Acknowledged(ParticipantId),
    /// The send has ended. A node took the message, but nobody has acknowledged it.
    Unacknowledged,
    /// The send has failed, for this reason.
    Failed(String),

    /// Another message names this one, and we lack it. Stores may know it by this hash.
    Missing(Option<MessageHash>),
    /// Stores are asked for the missing message.
    Searched,
    /// The other participants are asked for the missing message.
    RepairAsked,
    /// The message, or a part of it, has come in the Waku message with this hash.
    Received(Option<MessageHash>),
    /// A further copy has come in the Waku message with this hash.
    Duplicate(Option<MessageHash>),
    /// It is held back until these earlier messages have been delivered or given up.
    Waiting(Vec<MessageId>),
    /// It waits for nothing but the application.
    Ready,
    /// The application has taken it.
    Delivered,
    /// It could not be had, and has been reported as lost.
    Lost,
    /// It is not going to be delivered now, for this reason.
    Skipped(String),

    /// The message is a sync message of ours, and has been handed to the client as this send.
    SyncQueued(SendId),
    /// The message is a sync message, and has come in the Waku message with this hash.
    SyncReceived(Option<MessageHash>),
}

impl StepKind {
    /// The name of the variant in snake case, for logs and scripts.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Durable => "durable",
            Self::CopyQueued(_) => "copy_queued",
            Self::Sent(_) => "sent",
            Self::CopyFailed(_) => "copy_failed",
            Self::Resent => "resent",
            Self::RepairWanted(_) => "repair_wanted",
            Self::Repaired => "repaired",
            Self::Stored => "stored",
            Self::Acknowledged(_) => "acknowledged",
            Self::Unacknowledged => "unacknowledged",
            Self::Failed(_) => "failed",
            Self::Missing(_) => "missing",
            Self::Searched => "searched",
            Self::RepairAsked => "repair_asked",
            Self::Received(_) => "received",
            Self::Duplicate(_) => "duplicate",
            Self::Waiting(_) => "waiting",
            Self::Ready => "ready",
            Self::Delivered => "delivered",
            Self::Lost => "lost",
            Self::Skipped(_) => "skipped",
            Self::SyncQueued(_) => "sync_queued",
            Self::SyncReceived(_) => "sync_received",
        }
    }

    /// The hash of the Waku message that carries the channel's message, if the step names one.
    pub fn hash(&self) -> Option<MessageHash> {
        match self {
            Self::Sent(hash) => Some(*hash),
            Self::Missing(hash)
            | Self::Received(hash)
            | Self::Duplicate(hash)
            | Self::SyncReceived(hash) => *hash,
            _ => None,
        }
    }

    /// The client's send that carries the channel's message, if the step names one.
    pub fn send(&self) -> Option<SendId> {
        match self {
            Self::CopyQueued(send) | Self::SyncQueued(send) => Some(*send),
            _ => None,
        }
    }

    /// The step that `progress` stands for. The other steps of a send are added where they happen.
    pub(super) fn of(progress: &Progress) -> Option<Self> {
        Some(match progress {
            Progress::Stored => Self::Stored,
            Progress::Done(Outcome::Confirmed { by }) => Self::Acknowledged(by.clone()),
            Progress::Done(Outcome::Accepted { .. }) => Self::Unacknowledged,
            Progress::Done(Outcome::Failed(failure)) => Self::Failed(failure.to_string()),
            Progress::Durable | Progress::Sent { .. } | Progress::Parts { .. } | Progress::Kept => {
                return None;
            }
        })
    }
}

impl fmt::Display for StepKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Queued => f.write_str("queued in the channel"),
            Self::Durable => f.write_str("durable in the channel's storage"),
            Self::CopyQueued(send) => write!(f, "a copy is handed to the client as send {send}"),
            Self::Sent(hash) => write!(f, "sent under hash {hash}"),
            Self::CopyFailed(reason) => write!(f, "a copy has failed: {reason}"),
            Self::Resent => f.write_str("sent again, since nobody has acknowledged it"),
            Self::RepairWanted(by) => write!(f, "{:?} asks for a repair", by.as_str()),
            Self::Repaired => f.write_str("sent again as a repair"),
            Self::Stored => f.write_str("stored, but not acknowledged yet"),
            Self::Acknowledged(by) => write!(f, "acknowledged by {:?}", by.as_str()),
            Self::Unacknowledged => f.write_str("accepted, but nobody has acknowledged it"),
            Self::Failed(reason) => write!(f, "failed: {reason}"),
            Self::Missing(_) => f.write_str("missing: another message names it"),
            Self::Searched => f.write_str("searched for in Stores"),
            Self::RepairAsked => f.write_str("a repair is asked of the other participants"),
            Self::Received(_) => f.write_str("received by the channel"),
            Self::Duplicate(_) => f.write_str("received again, and dropped as a duplicate"),
            Self::Waiting(ids) => {
                f.write_str("waiting for")?;
                for (index, id) in ids.iter().enumerate() {
                    write!(f, "{} {:?}", if index == 0 { "" } else { "," }, id.as_str())?;
                }
                Ok(())
            }
            Self::Ready => f.write_str("ready for the application"),
            Self::Delivered => f.write_str("delivered to the application"),
            Self::Lost => f.write_str("given up as lost"),
            Self::Skipped(reason) => write!(f, "skipped: {reason}"),
            Self::SyncQueued(send) => {
                write!(f, "a sync message is handed to the client as send {send}")
            }
            Self::SyncReceived(_) => f.write_str("received by the channel as a sync message"),
        }
    }
}

/// The steps of one channel that have not been taken yet. It is off at first, and then keeps none.
#[derive(Debug, Default)]
pub(super) struct Steps {
    is_on: bool,
    steps: Vec<Step>,
}

impl Steps {
    pub(super) fn set_on(&mut self, is_on: bool) {
        self.is_on = is_on;
    }

    pub(super) fn is_on(&self) -> bool {
        self.is_on
    }

    /// Keeps a step of the message `id`. While this is off, `kind` is not called.
    pub(super) fn add(&mut self, id: &MessageId, kind: impl FnOnce() -> StepKind) {
        if self.is_on {
            self.steps.push(Step { id: id.clone(), kind: kind() });
        }
    }

    pub(super) fn take(&mut self) -> Vec<Step> {
        mem::take(&mut self.steps)
    }
}
