//! The message that every Waku protocol carries (14/WAKU2-MESSAGE).

use core::time::Duration;

use bytes::Bytes;
use prost::Message as _;

use crate::{ContentTopic, DecodeError, MessageHash, PubsubTopic, Timestamp, wire};

/// Application data that the message hash covers: at most [`Meta::MAX_LEN`] bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Meta(Bytes);

/// The error for a `meta` that is longer than [`Meta::MAX_LEN`], which nodes would refuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("meta is {0} bytes long, but may be at most {max}", max = Meta::MAX_LEN)]
pub struct MetaTooLong(usize);

impl Meta {
    /// The longest `meta` that nwaku decodes, in bytes.
    pub const MAX_LEN: usize = 64;

    /// Wraps `bytes`, or fails if they are longer than [`Self::MAX_LEN`].
    pub fn new(bytes: impl Into<Bytes>) -> Result<Self, MetaTooLong> {
        let bytes = bytes.into();
        if bytes.len() <= Self::MAX_LEN { Ok(Self(bytes)) } else { Err(MetaTooLong(bytes.len())) }
    }
}

/// A Waku message.
///
/// An empty `meta`, an empty RLN proof and a timestamp of zero all count as absent fields, because
/// nwaku writes every field when it re-encodes a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WakuMessage {
    payload: Bytes,
    content_topic: ContentTopic,
    version: u32,
    timestamp: Timestamp,
    meta: Meta,
    proof: Bytes,
    ephemeral: bool,
}

impl WakuMessage {
    /// A Store does not keep a message whose timestamp is further than this from its own clock.
    pub const STAMP_TOLERANCE: Duration = Duration::from_secs(20);

    /// A message with no other field set.
    pub fn new(content_topic: ContentTopic, payload: impl Into<Bytes>) -> Self {
        Self {
            payload: payload.into(),
            content_topic,
            version: 0,
            timestamp: Timestamp::default(),
            meta: Meta::default(),
            proof: Bytes::new(),
            ephemeral: false,
        }
    }

    /// Sets the payload's encryption scheme: 0 is none, or the application's own.
    pub fn with_version(self, version: u32) -> Self {
        Self { version, ..self }
    }

    /// Sets the timestamp.
    pub fn with_timestamp(self, timestamp: Timestamp) -> Self {
        Self { timestamp, ..self }
    }

    /// Sets `meta`.
    pub fn with_meta(self, meta: Meta) -> Self {
        Self { meta, ..self }
    }

    /// Sets the RLN proof.
    pub fn with_rate_limit_proof(self, proof: impl Into<Bytes>) -> Self {
        Self { proof: proof.into(), ..self }
    }

    /// An ephemeral message is relayed and pushed, but never stored.
    pub fn with_ephemeral(self, ephemeral: bool) -> Self {
        Self { ephemeral, ..self }
    }

    /// The application's bytes.
    pub fn payload(&self) -> &Bytes {
        &self.payload
    }

    /// The content topic, by which subscribers select messages.
    pub fn content_topic(&self) -> &ContentTopic {
        &self.content_topic
    }

    /// The payload's encryption scheme.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// When the sender says that it was sent.
    pub fn timestamp(&self) -> Option<Timestamp> {
        (self.timestamp != Timestamp::default()).then_some(self.timestamp)
    }

    /// The `meta` field, which is empty if the message has none.
    pub fn meta(&self) -> &Bytes {
        &self.meta.0
    }

    /// The RLN proof, which is empty if the message has none.
    pub fn rate_limit_proof(&self) -> &Bytes {
        &self.proof
    }

    /// Whether the message is ephemeral, so that Stores do not keep it.
    pub fn is_ephemeral(&self) -> bool {
        self.ephemeral
    }

    /// The message's identity on `topic`. Version, proof and the ephemeral flag are not covered.
    pub fn hash(&self, topic: &PubsubTopic) -> MessageHash {
        MessageHash::of(topic, self)
    }

    /// The length of [`Self::to_bytes`], which is what size limits apply to.
    pub fn encoded_len(&self) -> usize {
        Raw::from(self).encoded_len()
    }

    /// The protobuf encoding without a length prefix, as relay carries it.
    pub fn to_bytes(&self) -> Bytes {
        Raw::from(self).encode_to_vec().into()
    }

    /// The reverse of [`Self::to_bytes`]. As in nwaku, the payload field must be present.
    pub fn from_bytes(bytes: Bytes) -> Result<Self, DecodeError> {
        Raw::strict(Some(wire::parse(bytes)?))
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Raw {
    #[prost(bytes = "bytes", optional, tag = "1")]
    payload: Option<Bytes>,
    #[prost(bytes = "bytes", required, tag = "2")]
    content_topic: Bytes,
    #[prost(uint32, tag = "3")]
    version: u32,
    #[prost(sint64, tag = "10")]
    timestamp: i64,
    #[prost(bytes = "bytes", tag = "11")]
    meta: Bytes,
    #[prost(bytes = "bytes", tag = "21")]
    proof: Bytes,
    #[prost(bool, tag = "31")]
    ephemeral: bool,
}

impl Raw {
    /// Reads a message as a client does: an absent payload is an empty one.
    pub(crate) fn lenient(field: Option<Self>) -> Result<WakuMessage, DecodeError> {
        let raw = field.ok_or(DecodeError::Missing("message"))?;
        Ok(WakuMessage {
            payload: raw.payload.unwrap_or_default(),
            content_topic: ContentTopic::from_utf8(&raw.content_topic)?,
            version: raw.version,
            timestamp: Timestamp::from_nanos(raw.timestamp),
            meta: Meta::new(raw.meta)?,
            proof: raw.proof,
            ephemeral: raw.ephemeral,
        })
    }

    /// Reads a message as a service node does: an absent payload is an error.
    pub(crate) fn strict(field: Option<Self>) -> Result<WakuMessage, DecodeError> {
        match field {
            Some(Self { payload: None, .. }) => Err(DecodeError::Missing("payload")),
            field => Self::lenient(field),
        }
    }
}

impl From<&WakuMessage> for Raw {
    fn from(message: &WakuMessage) -> Self {
        Self {
            payload: Some(message.payload.clone()),
            content_topic: Bytes::copy_from_slice(message.content_topic.as_str().as_bytes()),
            version: message.version,
            timestamp: message.timestamp.as_nanos(),
            meta: message.meta.0.clone(),
            proof: message.proof.clone(),
            ephemeral: message.ephemeral,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn empty_payload_is_written() {
        let message = WakuMessage::new("t".parse().unwrap(), "");
        assert_eq!(&message.to_bytes()[..], b"\x0a\x00\x12\x01t");
    }

    #[test]
    fn payload_shares_the_frame() {
        let bytes = WakuMessage::new("t".parse().unwrap(), "hello").to_bytes();
        let message = WakuMessage::from_bytes(bytes.clone()).unwrap();
        assert_eq!(message.payload().as_ptr(), bytes[2..].as_ptr());
    }

    #[test]
    fn meta_is_at_most_64_bytes() {
        assert!(Meta::new(alloc::vec![0; 64]).is_ok());
        assert_eq!(Meta::new(alloc::vec![0; 65]), Err(MetaTooLong(65)));
    }
}
