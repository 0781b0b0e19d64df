//! What subscriptions and history queries yield.

use core::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use waku_proto::{Bytes, ContentTopic, MessageHash, PeerId, PubsubTopic, Timestamp, WakuMessage};

/// More than a frame needs around one message's payload, for topics, stamp and `meta`.
const FRAMING: usize = 1024;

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
    /// A live message of another client, as `peer` would bring it. This is for an application's tests.
    ///
    /// ```
    /// use waku_machine::proto::{PeerId, Timestamp, WakuMessage};
    /// use waku_machine::{Gap, GapCause, Received};
    ///
    /// let message = WakuMessage::new("/toychat/2/lobby/proto".parse()?, "hello");
    /// let peer: PeerId = "16Uiu2HAmNaeL4p3WEYzC9mgXBmBWSgWjPHRvatZTXnp8Jgv3iKsb".parse()?;
    /// let received = Received::new(message, "/waku/2/rs/66/3".parse()?, peer).with_recovered(true);
    /// assert_eq!(received.hash(), received.message().hash(received.pubsub_topic()));
    /// assert!(received.is_recovered() && !received.is_ours());
    ///
    /// let (shard, topic) = (received.pubsub_topic().clone(), received.content_topic().clone());
    /// let times = Timestamp::from_nanos(1)..=Timestamp::from_nanos(2);
    /// let gap = Gap::new(shard, topic, times, GapCause::NoStore);
    /// assert!(gap.start < gap.end);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn new(message: WakuMessage, pubsub_topic: PubsubTopic, peer: PeerId) -> Self {
        let hash = message.hash(&pubsub_topic);
        Self { message, pubsub_topic, hash, peer, recovered: false, ours: false }
    }

    /// Sets whether it came from a Store.
    pub fn with_recovered(self, recovered: bool) -> Self {
        Self { recovered, ..self }
    }

    /// Sets whether this client sent it.
    pub fn with_ours(self, ours: bool) -> Self {
        Self { ours, ..self }
    }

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

    /// A decoded message shares the bytes of its frame, and keeps all of them alive. This copies it
    /// out of one that is mostly something else.
    pub(crate) fn detach_from(&mut self, frame_len: usize) {
        let own_len = self.payload().len() + self.message.rate_limit_proof().len();
        if frame_len > own_len * 2 + FRAMING
            && let Ok(copy) = WakuMessage::from_bytes(self.message.to_bytes())
        {
            self.message = copy;
        }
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

impl Gap {
    /// A gap over the timestamps in `times`. This is for an application's tests.
    pub fn new(
        pubsub_topic: PubsubTopic,
        content_topic: ContentTopic,
        times: RangeInclusive<Timestamp>,
        cause: GapCause,
    ) -> Self {
        let (start, end) = times.into_inner();
        Self { pubsub_topic, content_topic, start, end, cause }
    }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::peer;

    #[test]
    fn message_does_not_keep_a_far_larger_frame_alive() {
        for (padding, is_shared) in [(0, true), (100_000, false)] {
            let encoded = WakuMessage::new("t".parse().unwrap(), "hello").to_bytes();
            let frame = Bytes::from([&encoded[..], &alloc::vec![0; padding]].concat());
            let message = WakuMessage::from_bytes(frame.slice(..encoded.len())).unwrap();
            let mut received = Received::new(message.clone(), "shard".parse().unwrap(), peer(1));

            received.detach_from(frame.len());

            assert_eq!(received.message(), &message);
            assert_eq!(frame.as_ptr_range().contains(&received.payload().as_ptr()), is_shared);
        }
    }
}
