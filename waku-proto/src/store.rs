//! Store version 3 (13/WAKU2-STORE): queries for the messages that a node has kept.

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use bytes::Bytes;

use crate::{
    ContentTopic, DecodeError, MessageHash, PubsubTopic, RequestId, Status, Timestamp, WakuMessage,
    Wire, message, wire,
};

/// How many content topics one query may name. nwaku checks only from the second page on.
pub const MAX_TOPICS_PER_QUERY: usize = 10;
/// How many hashes to look up at once. On Postgres, nwaku answers larger lookups wrongly.
pub const MAX_HASHES_PER_QUERY: usize = 50;
/// The most entries in a page. A node silently lowers a higher limit to this.
pub const MAX_PAGE_LEN: usize = 100;
/// The longest time range to ask for at once, as in js-waku and go-waku.
pub const MAX_TIME_RANGE: Duration = Duration::from_secs(24 * 3600);

/// A query, either by topic and time or by hash.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// An id that identifies the request in the node's logs.
    pub id: RequestId,
    /// Whether the response includes the messages. If not, it has only their hashes.
    pub include_data: bool,
    /// The pubsub topic to search. Set it together with `content_topics`.
    pub pubsub_topic: Option<PubsubTopic>,
    /// The content topics to match: at most [`MAX_TOPICS_PER_QUERY`].
    pub content_topics: Vec<ContentTopic>,
    /// The earliest timestamp to match, inclusive.
    pub time_start: Option<Timestamp>,
    /// The latest timestamp to match. It is inclusive in nwaku, and exclusive in the specification.
    pub time_end: Option<Timestamp>,
    /// Messages to look up. Those that the node lacks are left out of the response.
    pub hashes: Vec<MessageHash>,
    /// The page starts after this message, which the node must still hold.
    pub cursor: Option<MessageHash>,
    /// Whether paging starts at the oldest match. Each page is oldest first either way.
    pub forward: bool,
    /// The most entries in the page. If it is absent or zero, the node uses 20.
    pub limit: Option<u64>,
}

impl Request {
    /// A backward query for the hashes of all messages. Set fields to narrow it.
    pub fn new(id: RequestId) -> Self {
        Self { id, ..Self::default() }
    }
}

/// A node's answer to a [`Request`]: one page of the matching messages.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Response {
    /// The request's id, if the node read that far.
    pub id: RequestId,
    /// Whether the query succeeded, and if not, why.
    pub status: Status,
    /// The node's explanation of the status, as free text.
    pub description: String,
    /// The page's messages, sorted by timestamp and then by hash.
    pub entries: Vec<Entry>,
    /// The cursor with which to ask for the next page. It is absent on the last page.
    pub cursor: Option<MessageHash>,
}

impl Response {
    /// A successful response.
    pub fn page(id: RequestId, entries: Vec<Entry>, cursor: Option<MessageHash>) -> Self {
        Self { id, status: Status::Ok, description: "OK".into(), entries, cursor }
    }

    /// A response that refuses the query with `status`.
    pub fn refused(id: RequestId, status: Status, description: impl Into<String>) -> Self {
        Self { id, status, description: description.into(), entries: Vec::new(), cursor: None }
    }
}

/// One stored message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The message's hash according to the node. Recompute it from `data` before trusting it.
    pub hash: MessageHash,
    /// The pubsub topic and the message, if the query set `include_data` and they could be decoded.
    pub data: Option<(PubsubTopic, WakuMessage)>,
}

impl Entry {
    /// An entry, with or without its message.
    pub fn new(hash: MessageHash, data: Option<(PubsubTopic, WakuMessage)>) -> Self {
        Self { hash, data }
    }
}

#[derive(Clone, PartialEq, prost::Message)]
struct RawRequest {
    #[prost(string, optional, tag = "1")]
    id: Option<String>,
    #[prost(bool, tag = "2")]
    include_data: bool,
    #[prost(string, optional, tag = "10")]
    pubsub_topic: Option<String>,
    #[prost(string, repeated, tag = "11")]
    content_topics: Vec<String>,
    #[prost(sint64, optional, tag = "12")]
    time_start: Option<i64>,
    #[prost(sint64, optional, tag = "13")]
    time_end: Option<i64>,
    #[prost(bytes = "bytes", repeated, tag = "20")]
    hashes: Vec<Bytes>,
    #[prost(bytes = "bytes", optional, tag = "51")]
    cursor: Option<Bytes>,
    #[prost(bool, required, tag = "52")]
    forward: bool,
    #[prost(uint64, optional, tag = "53")]
    limit: Option<u64>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct RawResponse {
    #[prost(string, required, tag = "1")]
    id: String,
    #[prost(uint32, required, tag = "10")]
    status: u32,
    #[prost(string, required, tag = "11")]
    description: String,
    #[prost(message, repeated, tag = "20")]
    entries: Vec<RawEntry>,
    #[prost(bytes = "bytes", optional, tag = "51")]
    cursor: Option<Bytes>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct RawEntry {
    #[prost(bytes = "bytes", required, tag = "1")]
    hash: Bytes,
    #[prost(message, optional, tag = "2")]
    message: Option<message::Raw>,
    #[prost(string, optional, tag = "3")]
    pubsub_topic: Option<String>,
}

fn hash_bytes(hash: &MessageHash) -> Bytes {
    Bytes::copy_from_slice(hash.as_bytes())
}

impl Wire for Request {
    fn to_frame(&self) -> Bytes {
        wire::frame(&RawRequest {
            id: Some(self.id.0.clone()),
            include_data: self.include_data,
            pubsub_topic: self.pubsub_topic.as_ref().map(|topic| topic.as_str().into()),
            content_topics: self.content_topics.iter().map(|topic| topic.as_str().into()).collect(),
            time_start: self.time_start.map(Timestamp::as_nanos),
            time_end: self.time_end.map(Timestamp::as_nanos),
            hashes: self.hashes.iter().map(hash_bytes).collect(),
            cursor: self.cursor.as_ref().map(hash_bytes),
            forward: self.forward,
            limit: self.limit,
        })
    }

    fn decode(frame: Bytes) -> Result<Self, DecodeError> {
        let raw: RawRequest = wire::parse(frame)?;
        Ok(Self {
            id: RequestId::required(raw.id)?,
            include_data: raw.include_data,
            pubsub_topic: raw.pubsub_topic.as_deref().map(str::parse).transpose()?,
            content_topics: wire::each(raw.content_topics, |topic| topic.parse())?,
            time_start: raw.time_start.map(Timestamp::from_nanos),
            time_end: raw.time_end.map(Timestamp::from_nanos),
            hashes: wire::each(raw.hashes, |hash| hash[..].try_into())?,
            cursor: raw.cursor.as_deref().map(TryInto::try_into).transpose()?,
            forward: raw.forward,
            limit: raw.limit,
        })
    }
}

impl Wire for Response {
    fn to_frame(&self) -> Bytes {
        let entry = |Entry { hash, data }: &Entry| RawEntry {
            hash: hash_bytes(hash),
            message: data.as_ref().map(|(_, message)| message.into()),
            pubsub_topic: data.as_ref().map(|(topic, _)| topic.as_str().into()),
        };
        wire::frame(&RawResponse {
            id: self.id.0.clone(),
            status: self.status.code(),
            description: self.description.clone(),
            entries: self.entries.iter().map(entry).collect(),
            cursor: self.cursor.as_ref().map(hash_bytes),
        })
    }

    fn decode(frame: Bytes) -> Result<Self, DecodeError> {
        // Nodes have been known to exceed the page length, but not tenfold.
        wire::limit_repeats(&frame, 20, "messages", 10 * MAX_PAGE_LEN)?;
        let raw: RawResponse = wire::parse(frame)?;
        Ok(Self {
            id: RequestId(raw.id),
            status: Status::from_code(raw.status),
            description: raw.description,
            entries: wire::each(raw.entries, RawEntry::check)?,
            cursor: raw.cursor.as_deref().map(TryInto::try_into).transpose()?,
        })
    }
}

impl RawEntry {
    fn check(self) -> Result<Entry, DecodeError> {
        let hash = self.hash[..].try_into()?;
        // Anyone can publish a message that we cannot decode, so that must not fail the whole page.
        let topic = self.pubsub_topic.and_then(|topic| topic.parse().ok());
        Ok(Entry { hash, data: topic.zip(message::Raw::lenient(self.message).ok()) })
    }
}
