//! What a channel yields.

use alloc::vec::Vec;

use waku_proto::cipher::Signer;
use waku_proto::sds::{MessageId, ParticipantId};
use waku_proto::{Bytes, MessageHash, Timestamp};

/// A message, or a notice about messages.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Item {
    /// Another participant's message. It is delivered once, after every message that its author had
    /// when sending it.
    Message(Received),
    /// A missing message could not be fetched in time. This is reported once, and the messages that
    /// waited for it follow. If it arrives after all, it is delivered then.
    Lost(Lost),
    /// Messages from a range of time have been passed over.
    Gap(Gap),
    /// A participant has one of our messages. This comes only with
    /// [`Config::report_acknowledgements`](super::Config::report_acknowledgements).
    Acknowledged(Acknowledged),
    /// A further part of a large message has come. This comes only with
    /// [`Config::report_arriving`](super::Config::report_arriving).
    Arriving(Arriving),
}

/// A message of a channel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Received {
    pub(super) id: MessageId,
    pub(super) sender: ParticipantId,
    pub(super) clock: Option<u64>,
    pub(super) content: Bytes,
    pub(super) signer: Option<Signer>,
    pub(super) hash: Option<MessageHash>,
    pub(super) is_recovered: bool,
}

impl Received {
    /// The id of the message, which is the same for every participant.
    pub fn id(&self) -> &MessageId {
        &self.id
    }

    /// The author that the message names. Only [`Self::signer`] proves who wrote it.
    pub fn sender(&self) -> &ParticipantId {
        &self.sender
    }

    /// Its Lamport time. Sorted by this and then by id, messages are in one order for everybody.
    /// An [ephemeral](Self::is_ephemeral) message has none.
    pub fn clock(&self) -> Option<u64> {
        self.clock
    }

    /// Whether it is an event of the moment, such as "is typing". Those are delivered at once, and
    /// are not logged, saved, acknowledged or repaired.
    pub fn is_ephemeral(&self) -> bool {
        self.clock.is_none()
    }

    /// The application's bytes.
    pub fn content(&self) -> &Bytes {
        &self.content
    }

    /// Who signed it, if anybody did.
    pub fn signer(&self) -> Option<&Signer> {
        self.signer.as_ref()
    }

    /// The hash of the Waku message that brought it, if the channel was told.
    pub fn hash(&self) -> Option<MessageHash> {
        self.hash
    }

    /// Whether it came from a Store.
    pub fn is_recovered(&self) -> bool {
        self.is_recovered
    }
}

/// A message that others had, and that we could not get.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lost {
    /// The id of the message, which is the same for every participant.
    pub id: MessageId,
    /// The author of the message, if the history that named it gave one.
    pub sender: Option<ParticipantId>,
}

/// Notice that messages which were written from `start` to `end` are not going to be delivered.
/// Others from the same range may be.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gap {
    /// The earliest time that such a message can have. It is the Unix epoch if there is no bound.
    pub start: Timestamp,
    /// The latest time that such a message can have.
    pub end: Timestamp,
    /// Why the messages were passed over.
    pub cause: GapCause,
}

/// Why a channel has passed messages over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum GapCause {
    /// They are from before the start that [`Config::look_back`](super::Config::look_back) or
    /// [`Config::since`](super::Config::since) has set.
    #[error("they are from before the chosen start")]
    BeforeStart,
    /// They are under a key that the channel has not been given.
    #[error("they are under another key")]
    OtherKey,
    /// They are from before the first join, and no Store or participant has given them.
    #[error("no Store or participant has them")]
    Unavailable,
    /// They came so late that the log can no longer tell whether they have been delivered.
    #[error("they are older than the log")]
    TooOld,
}

/// Notice that a participant has one of our messages.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Acknowledged {
    /// The id of our message.
    pub id: MessageId,
    /// The participant that has it.
    pub by: ParticipantId,
}

/// How much of a large message has come.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Arriving {
    /// The id that the whole message will have.
    pub id: MessageId,
    /// The author that the latest part names.
    pub sender: ParticipantId,
    /// How many of its parts have come.
    pub received: usize,
    /// How many parts it has.
    pub total: usize,
}

/// A message that has been sent or delivered, as the log has it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogEntry {
    /// Its Lamport time, which is close to the Unix time in milliseconds at which it was written.
    pub clock: u64,
    /// The id of the message, which is the same for every participant.
    pub id: MessageId,
    /// The author that the message names.
    pub sender: ParticipantId,
    /// The application's bytes, unless the log has dropped them to stay within its capacity.
    pub content: Option<Bytes>,
    /// For a message of ours, the participants that have been reported as having it.
    pub acknowledged_by: Vec<ParticipantId>,
}
