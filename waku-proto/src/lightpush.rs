//! LightPush: publishing through a node. [`Request`] and [`Response`] are version 3 on the wire;
//! wrapped in [`V2`] they are version 2.

mod v2;

use alloc::string::String;

use bytes::Bytes;

pub use self::v2::V2;
use crate::{DecodeError, PubsubTopic, RequestId, Status, WakuMessage, Wire, message, wire};

/// Whether the description of a refusal with [`Status::InvalidMessage`] says that the message's RLN
/// proof is missing or wrong. Nodes have no status code for that.
pub fn is_about_rln(description: &str) -> bool {
    description.contains("RLN")
}

/// Asks a node to publish one message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// An id that identifies the request in the node's logs.
    pub id: RequestId,
    /// The pubsub topic to publish on. If it is absent, a version 3 node derives it from the
    /// content topic by autosharding. Version 2 requires it.
    pub pubsub_topic: Option<PubsubTopic>,
    /// The message to publish.
    pub message: WakuMessage,
}

impl Request {
    /// A request that names its pubsub topic.
    pub fn new(id: RequestId, pubsub_topic: PubsubTopic, message: WakuMessage) -> Self {
        Self { id, pubsub_topic: Some(pubsub_topic), message }
    }
}

/// What a node did with a [`Request`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Response {
    /// The request's id, if the node read that far.
    pub id: RequestId,
    /// Whether the message was relayed, and if not, why. In version 2 this is derived from the info
    /// string.
    pub status: Status,
    /// The node's explanation of the status, as free text.
    pub description: Option<String>,
    /// How many peers the message was relayed to. Version 2 does not report this.
    pub relay_peer_count: Option<u32>,
}

impl Response {
    /// A response that says that the message was relayed to `relay_peer_count` peers.
    pub fn relayed(id: RequestId, relay_peer_count: u32) -> Self {
        Self { id, status: Status::Ok, description: None, relay_peer_count: Some(relay_peer_count) }
    }

    /// A response that says that the message was not relayed.
    pub fn refused(id: RequestId, status: Status, description: impl Into<String>) -> Self {
        Self { id, status, description: Some(description.into()), relay_peer_count: None }
    }
}

#[derive(Clone, PartialEq, prost::Message)]
struct RawRequest {
    #[prost(string, optional, tag = "1")]
    id: Option<String>,
    #[prost(string, optional, tag = "20")]
    pubsub_topic: Option<String>,
    #[prost(message, optional, tag = "21")]
    message: Option<message::Raw>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct RawResponse {
    #[prost(string, required, tag = "1")]
    id: String,
    #[prost(uint32, required, tag = "10")]
    status: u32,
    #[prost(string, optional, tag = "11")]
    description: Option<String>,
    #[prost(uint32, optional, tag = "12")]
    relay_peer_count: Option<u32>,
}

impl Wire for Request {
    fn to_frame(&self) -> Bytes {
        wire::frame(&RawRequest {
            id: Some(self.id.0.clone()),
            pubsub_topic: self.pubsub_topic.as_ref().map(|topic| topic.as_str().into()),
            message: Some((&self.message).into()),
        })
    }

    fn decode(frame: Bytes) -> Result<Self, DecodeError> {
        let raw: RawRequest = wire::parse(frame)?;
        Ok(Self {
            id: RequestId::required(raw.id)?,
            pubsub_topic: raw.pubsub_topic.as_deref().map(str::parse).transpose()?,
            message: message::Raw::strict(raw.message)?,
        })
    }
}

impl Wire for Response {
    fn to_frame(&self) -> Bytes {
        let Self { id, status, description, relay_peer_count } = self.clone();
        wire::frame(&RawResponse { id: id.0, status: status.code(), description, relay_peer_count })
    }

    fn decode(frame: Bytes) -> Result<Self, DecodeError> {
        let RawResponse { id, status, description, relay_peer_count } = wire::parse(frame)?;
        let status = Status::from_code(status);
        Ok(Self { id: RequestId(id), status, description, relay_peer_count })
    }
}
