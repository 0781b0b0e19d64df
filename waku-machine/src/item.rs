//! What subscriptions and history queries yield.

use core::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use waku_proto::{Bytes, ContentTopic, MessageHash, PeerId, PubsubTopic, Timestamp, WakuMessage};

/// More bytes than a frame needs around one message's payload, for its topics, timestamp and
/// `meta`.
const MAX_FRAME_OVERHEAD: usize = 1024;

/// What a subscription or a query yields: a message, or notice that some may be missing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Item {
    /// A message. Each is delivered once, however many peers bring it.
    Message(Received),
    /// A range of time in which messages may have been missed, and could not be fetched.
    Gap(Gap),
    /// A Store has the message with this hash. Only [`Query::presence`](crate::Query::presence)
    /// yields this.
    Stored(MessageHash),
}

/// A message, and how it came to us.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Received {
    pub(crate) message: WakuMessage,
    pub(crate) pubsub_topic: PubsubTopic,
    /// The hash of the message under its first timestamp.
    pub(crate) hash: MessageHash,
    /// The node that brought the message.
    pub(crate) peer: PeerId,
    /// Whether it came from a Store.
    pub(crate) recovered: bool,
    /// Whether this client sent it.
    pub(crate) ours: bool,
}

impl Received {
    /// Makes a live message of another client, as `peer` would bring it. This is for an
    /// application's tests.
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
    /// let shard = received.pubsub_topic().clone();
    /// let topic = received.content_topic().clone();
    /// let times = Timestamp::from_nanos(1)..=Timestamp::from_nanos(2);
    /// let gap = Gap::new(shard, topic, times, GapCause::NoStore);
    /// assert!(gap.start < gap.end);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn new(message: WakuMessage, pubsub_topic: PubsubTopic, peer: PeerId) -> Self {
        let hash = message.hash(&pubsub_topic);
        Self { message, pubsub_topic, hash, peer, recovered: false, ours: false }
    }

    /// Sets whether the message came from a Store.
    pub fn with_recovered(self, recovered: bool) -> Self {
        Self { recovered, ..self }
    }

    /// Sets whether this client sent the message.
    pub fn with_ours(self, ours: bool) -> Self {
        Self { ours, ..self }
    }

    /// The whole message, with every field as it was on the wire.
    pub fn message(&self) -> &WakuMessage {
        &self.message
    }

    /// The bytes that the sender's application put into the message.
    pub fn payload(&self) -> &Bytes {
        self.message.payload()
    }

    /// The content topic that the sender gave the message.
    pub fn content_topic(&self) -> &ContentTopic {
        self.message.content_topic()
    }

    /// The shard or raw pubsub topic on which the message was published.
    pub fn pubsub_topic(&self) -> &PubsubTopic {
        &self.pubsub_topic
    }

    /// The hash that identifies the message. For a copy that was re-timestamped, this is the hash
    /// that it had under its first timestamp, so all the copies of a message have the same one.
    pub fn hash(&self) -> MessageHash {
        self.hash
    }

    /// The node that pushed, relayed or stored the message for us. This is not its author.
    pub fn peer(&self) -> PeerId {
        self.peer
    }

    /// Whether the message was fetched from a Store, and did not arrive live.
    pub fn is_recovered(&self) -> bool {
        self.recovered
    }

    /// Whether this client sent the message itself.
    pub fn is_ours(&self) -> bool {
        self.ours
    }

    /// A decoded message shares the bytes of its frame, and keeps all of them alive. This copies
    /// the message out of a frame of `frame_len` bytes, if most of those are something else.
    pub(crate) fn detach_from(&mut self, frame_len: usize) {
        let own_len = self.payload().len() + self.message.rate_limit_proof().len();
        let is_mostly_something_else = frame_len > own_len * 2 + MAX_FRAME_OVERHEAD;
        if is_mostly_something_else
            && let Ok(copy) = WakuMessage::from_bytes(self.message.to_bytes())
        {
            self.message = copy;
        }
    }
}

/// Notice that messages of one topic may be missing. Their timestamps would be from `start` to
/// `end`, both included.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Gap {
    /// The shard or raw pubsub topic on which messages may be missing.
    pub pubsub_topic: PubsubTopic,
    /// The content topic of the messages that may be missing.
    pub content_topic: ContentTopic,
    /// The earliest timestamp that a missing message can have.
    pub start: Timestamp,
    /// The latest timestamp that a missing message can have.
    pub end: Timestamp,
    /// Why the client could not fill the gap from a Store.
    pub cause: GapCause,
}

impl Gap {
    /// Makes a gap over the timestamps in `times`. This is for an application's tests.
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
    /// No Store answered in time for this range, or none is known for the shard. Or a Store listed
    /// messages in this range, and then none handed them over.
    #[error("no Store answered")]
    NoStore,
    /// The range is older than the window that [`Interest::recovery`](crate::Interest::recovery)
    /// sets.
    #[error("it is older than the recovery window")]
    TooOld,
    /// A message found the subscription full because the application was reading too slowly, and no
    /// Store has it. Or so many messages have arrived since this range that the client can no
    /// longer tell which of those in it were delivered.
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
