//! Filter version 2 (12/WAKU2-FILTER): a node pushes the messages of chosen content topics.

use alloc::string::String;
use alloc::vec::Vec;

use bytes::Bytes;

use crate::{
    ContentTopic, DecodeError, PubsubTopic, RequestId, Status, WakuMessage, Wire, message, wire,
};

/// How many content topics one request may name.
pub const MAX_TOPICS_PER_REQUEST: usize = 100;
/// How many pairs of pubsub and content topic a node holds for one peer. Topics that it already
/// holds count again when a request repeats them.
pub const MAX_TOPICS_PER_PEER: usize = 1000;

/// What a [`Request`] asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Action {
    /// Keeps the subscription alive. Success means only that the node still has at least one of its
    /// topics.
    Ping,
    /// Adds the request's topics to the subscription.
    Subscribe,
    /// Removes the request's topics from the subscription.
    Unsubscribe,
    /// Removes every topic.
    UnsubscribeAll,
}

/// Indexed by the value on the wire.
const ACTIONS: [Action; 4] =
    [Action::Ping, Action::Subscribe, Action::Unsubscribe, Action::UnsubscribeAll];

/// Changes or tests a subscription.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// An id that identifies the request in the node's logs.
    pub id: RequestId,
    /// What the node should do with the subscription.
    pub action: Action,
    /// The pubsub topic of the content topics. It is required to subscribe or unsubscribe.
    pub pubsub_topic: Option<PubsubTopic>,
    /// The content topics to subscribe to or unsubscribe from: 1 to [`MAX_TOPICS_PER_REQUEST`].
    pub content_topics: Vec<ContentTopic>,
}

impl Request {
    /// A request that names no topics.
    pub fn new(id: RequestId, action: Action) -> Self {
        Self { id, action, pubsub_topic: None, content_topics: Vec::new() }
    }

    /// Names the topics to add or remove.
    pub fn with_topics(self, pubsub_topic: PubsubTopic, content_topics: Vec<ContentTopic>) -> Self {
        Self { pubsub_topic: Some(pubsub_topic), content_topics, ..self }
    }
}

/// A node's answer to a [`Request`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Response {
    /// The request's id, if the node read that far.
    pub id: RequestId,
    /// Whether the request succeeded, and if not, why.
    pub status: Status,
    /// The node's explanation of the status, as free text.
    pub description: Option<String>,
}

impl Response {
    /// A response with a description.
    pub fn new(id: RequestId, status: Status, description: impl Into<String>) -> Self {
        Self { id, status, description: Some(description.into()) }
    }
}

/// One message for a subscriber.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Push {
    /// The pubsub topic on which the message was relayed. It is optional in the specification and
    /// in go-waku, but nwaku and js-waku require it.
    pub pubsub_topic: Option<PubsubTopic>,
    /// The message that matched the subscription.
    pub message: WakuMessage,
}

impl Push {
    /// A push that names its pubsub topic.
    pub fn new(pubsub_topic: PubsubTopic, message: WakuMessage) -> Self {
        Self { pubsub_topic: Some(pubsub_topic), message }
    }
}

#[derive(Clone, PartialEq, prost::Message)]
struct RawRequest {
    #[prost(string, optional, tag = "1")]
    id: Option<String>,
    #[prost(uint32, tag = "2")]
    action: u32,
    #[prost(string, optional, tag = "10")]
    pubsub_topic: Option<String>,
    #[prost(string, repeated, tag = "11")]
    content_topics: Vec<String>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct RawResponse {
    #[prost(string, required, tag = "1")]
    id: String,
    #[prost(uint32, required, tag = "10")]
    status: u32,
    #[prost(string, optional, tag = "11")]
    description: Option<String>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct RawPush {
    #[prost(message, optional, tag = "1")]
    message: Option<message::Raw>,
    #[prost(bytes = "bytes", optional, tag = "2")]
    pubsub_topic: Option<Bytes>,
}

impl Wire for Request {
    fn to_frame(&self) -> Bytes {
        wire::frame(&RawRequest {
            id: Some(self.id.0.clone()),
            action: self.action as u32,
            pubsub_topic: self.pubsub_topic.as_ref().map(|topic| topic.as_str().into()),
            content_topics: self.content_topics.iter().map(|topic| topic.as_str().into()).collect(),
        })
    }

    fn decode(frame: Bytes) -> Result<Self, DecodeError> {
        // This bound is well above the protocol's limit, so that a node can still decode a request
        // that breaks that limit, and answer it with an error.
        wire::limit_repeats(&frame, 11, "content_topics", 10 * MAX_TOPICS_PER_PEER)?;
        let raw: RawRequest = wire::parse(frame)?;
        // js-waku's pings carry an empty topic.
        let pubsub_topic = raw.pubsub_topic.as_deref().filter(|topic| !topic.is_empty());
        Ok(Self {
            id: RequestId::required(raw.id)?,
            action: *ACTIONS.get(raw.action as usize).ok_or(DecodeError::OutOfRange("type"))?,
            pubsub_topic: pubsub_topic.map(str::parse).transpose()?,
            content_topics: wire::each(raw.content_topics, |topic| topic.parse())?,
        })
    }
}

impl Wire for Response {
    fn to_frame(&self) -> Bytes {
        let Self { id, status, description } = self.clone();
        wire::frame(&RawResponse { id: id.0, status: status.code(), description })
    }

    fn decode(frame: Bytes) -> Result<Self, DecodeError> {
        let RawResponse { id, status, description } = wire::parse(frame)?;
        Ok(Self { id: RequestId(id), status: Status::from_code(status), description })
    }
}

impl Wire for Push {
    fn to_frame(&self) -> Bytes {
        let pubsub_topic = self.pubsub_topic.as_ref();
        wire::frame(&RawPush {
            message: Some((&self.message).into()),
            pubsub_topic: pubsub_topic.map(|t| Bytes::copy_from_slice(t.as_str().as_bytes())),
        })
    }

    fn decode(frame: Bytes) -> Result<Self, DecodeError> {
        let raw: RawPush = wire::parse(frame)?;
        let pubsub_topic = raw.pubsub_topic.as_deref().filter(|topic| !topic.is_empty());
        Ok(Self {
            pubsub_topic: pubsub_topic.map(PubsubTopic::from_utf8).transpose()?,
            message: message::Raw::lenient(raw.message)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ping_with_an_empty_pubsub_topic_is_read() {
        let ping = Request::decode(Bytes::from_static(b"\x0a\x01r\x52\x00"));
        assert_eq!(ping, Ok(Request::new(RequestId::new("r"), Action::Ping)));
    }
}
