//! What passes between a channel and whatever carries it.

use alloc::vec::Vec;

use waku_proto::cipher::{Sealed, Signer};
use waku_proto::sds::MessageId;
use waku_proto::{Bytes, MessageHash, Timestamp};

/// A decrypted payload from the channel's topic.
#[derive(Clone, Debug)]
#[must_use]
pub struct Arrival {
    pub(super) plaintext: Bytes,
    pub(super) hash: Option<MessageHash>,
    pub(super) timestamp: Option<Timestamp>,
    pub(super) signed: Option<Signed>,
    pub(super) is_recovered: bool,
}

/// Who signed a message, and the encrypted payload that holds the signature.
#[derive(Clone, Debug)]
pub(super) struct Signed {
    pub(super) signer: Signer,
    pub(super) original: Sealed,
}

impl Arrival {
    /// A live message, of which only the plaintext is known. The other methods add what else is.
    pub fn new(plaintext: impl Into<Bytes>) -> Self {
        let plaintext = plaintext.into();
        Self { plaintext, hash: None, timestamp: None, signed: None, is_recovered: false }
    }

    /// The hash by which Stores know the message. Other participants are given this as a retrieval
    /// hint.
    pub fn hash(self, hash: MessageHash) -> Self {
        Self { hash: Some(hash), ..self }
    }

    /// The timestamp of the Waku message. Missing messages that it names are looked for before
    /// then.
    pub fn stamp(self, timestamp: Timestamp) -> Self {
        Self { timestamp: Some(timestamp), ..self }
    }

    /// Who signed the message, and its encrypted payload. A repair publishes that payload
    /// unchanged.
    pub fn signed(self, signer: Signer, original: Sealed) -> Self {
        Self { signed: Some(Signed { signer, original }), ..self }
    }

    /// Whether it came from a Store, so that nobody waits for an answer to it any more.
    pub fn recovered(self, is_recovered: bool) -> Self {
        Self { is_recovered, ..self }
    }
}

/// Something to publish on the channel's topic, as a new Waku message.
#[derive(Clone, Debug)]
pub struct Transmit {
    pub(super) plaintext: Bytes,
    pub(super) original: Option<Sealed>,
    pub(super) id: Option<MessageId>,
    pub(super) is_ephemeral: bool,
}

impl Transmit {
    /// The SDS message, to be encrypted.
    pub fn plaintext(&self) -> &Bytes {
        &self.plaintext
    }

    /// For the repair of a signed message, the payload to publish instead, so that the signature
    /// stays its author's.
    pub fn original(&self) -> Option<&Sealed> {
        self.original.as_ref()
    }

    /// The id of the message of which this is a copy, or `None` for a sync message. Report what
    /// became of a copy by [`Channel::handle_sent`](super::Channel::handle_sent) or
    /// [`Channel::handle_failed`](super::Channel::handle_failed).
    pub fn id(&self) -> Option<&MessageId> {
        self.id.as_ref()
    }

    /// Whether the Waku message should be marked as ephemeral, so that Stores do not keep it.
    pub fn is_ephemeral(&self) -> bool {
        self.is_ephemeral
    }
}

/// Something to ask Stores for, on the channel's topic.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fetch {
    /// The messages with these hashes.
    Hashes(Vec<MessageHash>),
    /// The latest messages whose timestamps are in this range.
    Range {
        /// The earliest timestamp that a message may have.
        since: Timestamp,
        /// The latest timestamp that a message may have.
        until: Timestamp,
    },
}
