//! What passes between a channel and whatever carries it.

use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::cipher::{Sealed, Signer};
use waku_proto::sds::{self, MessageId};
use waku_proto::{Bytes, MessageHash, Timestamp};

use super::keyring::CipherIndex;

/// A decrypted payload from the channel's topic.
#[derive(Clone, Debug)]
#[must_use]
pub struct Arrival {
    pub(super) plaintext: Bytes,
    pub(super) hash: Option<MessageHash>,
    pub(super) timestamp: Option<Timestamp>,
    pub(super) signer: Option<Signer>,
    /// The payload as it came, which is what a repair publishes.
    pub(super) original: Option<Sealed>,
    /// The cipher that has opened it.
    pub(super) cipher: Option<CipherIndex>,
    pub(super) is_recovered: bool,
    pub(super) source: Source,
}

/// The way by which a payload has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    Subscription,
    /// The query for the time before the first join.
    Past,
    /// A query for missing messages.
    Fetch,
    /// It is a copy that an earlier run has left in the client's outbox.
    EarlierRun,
}

impl Arrival {
    /// A live message, of which only the plaintext is known. The other methods add what else is.
    pub fn new(plaintext: impl Into<Bytes>) -> Self {
        Self {
            plaintext: plaintext.into(),
            hash: None,
            timestamp: None,
            signer: None,
            original: None,
            cipher: None,
            is_recovered: false,
            source: Source::Subscription,
        }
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
        Self { signer: Some(signer), original: Some(original), ..self }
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
    /// What it is, if it is no copy and so has no `id`.
    pub(super) once: Option<Once>,
    pub(super) is_ephemeral: bool,
    /// The cipher that must seal the plaintext, if there is no original.
    pub(super) cipher: CipherIndex,
    /// For a copy of a send, the time until that expires.
    pub(super) time_left: Duration,
}

/// A message that is published only once, with the id under which its steps are told.
#[derive(Clone, Debug)]
pub(super) enum Once {
    Sync(MessageId),
    Ephemeral(MessageId),
}

impl Transmit {
    /// A sync message or an ephemeral one, which is no copy of anything.
    pub(super) fn once(message: &sds::Message, cipher: CipherIndex, is_ephemeral: bool) -> Self {
        let plaintext = message.to_bytes();
        let id = message.id.clone();
        let once = if message.content.is_empty() { Once::Sync(id) } else { Once::Ephemeral(id) };
        Self {
            plaintext,
            original: None,
            id: None,
            once: Some(once),
            is_ephemeral,
            cipher,
            time_left: Duration::ZERO,
        }
    }

    /// The SDS message, to be encrypted.
    pub fn plaintext(&self) -> &Bytes {
        &self.plaintext
    }

    /// The payload to publish instead, if the message has been sealed before. That keeps it under
    /// its own key, and its signature its author's.
    pub fn original(&self) -> Option<&Sealed> {
        self.original.as_ref()
    }

    /// The id of the message of which this is a copy, or `None` for a sync message or an ephemeral
    /// one. Report what became of a copy by [`Channel::handle_sent`](super::Channel::handle_sent) or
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
