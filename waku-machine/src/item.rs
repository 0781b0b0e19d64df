//! What subscriptions and history queries yield.

use serde::{Deserialize, Serialize};
use waku_proto::{Bytes, ContentTopic, MessageHash, PeerId, PubsubTopic, Timestamp, WakuMessage};

/// A message, or word that some may be missing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Item {
    /// A message, delivered once.
    Message(Received),
    /// A time in which messages may have been missed.
    Gap(Gap),
}

/// A message, and how it came to us.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Received {
    pub(crate) message: WakuMessage,
    pub(crate) pubsub_topic: PubsubTopic,
    pub(crate) hash: MessageHash,
    pub(crate) peer: PeerId,
    pub(crate) recovered: bool,
    pub(crate) ours: bool,
}

impl Received {
    /// Every field, as it was on the wire.
    pub fn message(&self) -> &WakuMessage {
        &self.message
    }

    /// The application's bytes.
    pub fn payload(&self) -> &Bytes {
        self.message.payload()
    }

    /// What it is about.
    pub fn content_topic(&self) -> &ContentTopic {
        self.message.content_topic()
    }

    /// What carried it.
    pub fn pubsub_topic(&self) -> &PubsubTopic {
        &self.pubsub_topic
    }

    /// Its identity. For a copy that was stamped anew, this is the hash under the first stamp.
    pub fn hash(&self) -> MessageHash {
        self.hash
    }

    /// The node that brought it, which is not its author.
    pub fn peer(&self) -> PeerId {
        self.peer
    }

    /// Whether it came from a Store.
    pub fn is_recovered(&self) -> bool {
        self.recovered
    }

    /// Whether this client sent it.
    pub fn is_ours(&self) -> bool {
        self.ours
    }
}

/// Messages of one topic, stamped from `start` to `end` inclusive, may be missing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Gap {
    /// Where.
    pub pubsub_topic: PubsubTopic,
    /// About what.
    pub content_topic: ContentTopic,
    /// The earliest stamp.
    pub start: Timestamp,
    /// The latest stamp.
    pub end: Timestamp,
    /// Why it was not filled.
    pub cause: GapCause,
}

/// Why a gap was not filled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum GapCause {
    /// No Store answered.
    #[error("no Store answered")]
    NoStore,
    /// It is older than the subscription's recovery window.
    #[error("it is older than the recovery window")]
    TooOld,
    /// The application was too slow for a message that no Store keeps, or so much has arrived since
    /// that old messages can no longer be told from new ones.
    #[error("more arrived than could be held")]
    Overflow,
}
