//! What a channel yields.

use waku_proto::cipher::Signer;
use waku_proto::sds::{MessageId, ParticipantId};
use waku_proto::{Bytes, MessageHash};

/// A message, or a notice that one is lost.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Item {
    /// Another participant's message. It is delivered once, after every message that its author had
    /// when sending it.
    Message(Received),
    /// A missing message could not be fetched in time. This is reported once, and the messages that
    /// waited for it follow. If it arrives after all, it is delivered then.
    Lost(Lost),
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
    /// An ephemeral message of another implementation has none, and is in no log.
    pub fn clock(&self) -> Option<u64> {
        self.clock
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
