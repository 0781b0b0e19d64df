//! The records of a feed, which is one topic of one subscription.

use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use prost::Message;
use serde::{Deserialize, Serialize};
use waku_proto::{Bytes, MessageHash, Timestamp};

use crate::baseline::Baseline;
use crate::position::{Position, Topic};

/// How far the application has got with one topic.
#[derive(Debug)]
pub(crate) struct SavedFeed {
    pub(crate) topic: Topic,
    /// The earliest timestamp that the subscription wants recovered.
    pub(crate) start: Timestamp,
    /// How far the topic is complete, counting only what the application has acknowledged.
    pub(crate) position: Position,
    /// Whether Stores have shown that the position's anchor is not in the network's future.
    pub(crate) is_anchored: bool,
    /// What the Stores held when the subscription began, until recovery has passed that time.
    pub(crate) baseline: Option<Baseline>,
    /// A message with this timestamp or an earlier one may have been delivered, though its hash is
    /// no longer remembered.
    pub(crate) floor: Timestamp,
}

/// The encoding of [`SavedFeed`].
#[derive(Clone, PartialEq, Message)]
struct RawFeed {
    #[prost(string, tag = "1")]
    pubsub_topic: String,
    #[prost(string, tag = "2")]
    content_topic: String,
    #[prost(sint64, tag = "3")]
    start: i64,
    /// The [`Position::clock`] of the feed.
    #[prost(sint64, tag = "4")]
    position: i64,
    #[prost(sint64, tag = "5")]
    floor: i64,
    /// The [`Position::anchor`] of the feed. Without it, the feed has no anchor yet.
    #[prost(sint64, optional, tag = "6")]
    anchor: Option<i64>,
    #[prost(bool, tag = "7")]
    is_anchored: bool,
    #[prost(message, optional, tag = "8")]
    baseline: Option<RawBaseline>,
}

impl SavedFeed {
    pub(crate) fn encode(&self) -> Bytes {
        let (pubsub_topic, content_topic) = &self.topic;
        super::encode(&RawFeed {
            pubsub_topic: pubsub_topic.as_str().into(),
            content_topic: content_topic.as_str().into(),
            start: self.start.as_nanos(),
            position: self.position.clock.as_nanos(),
            floor: self.floor.as_nanos(),
            anchor: Some(self.position.anchor.as_nanos()),
            is_anchored: self.is_anchored,
            baseline: self.baseline.as_ref().map(RawBaseline::new),
        })
    }

    /// Returns `None` if the value is damaged.
    pub(super) fn decode(value: Bytes) -> Option<Self> {
        let raw = RawFeed::decode(value).ok()?;
        let pubsub_topic = raw.pubsub_topic.parse().ok()?;
        let content_topic = raw.content_topic.parse().ok()?;
        let baseline = match raw.baseline {
            Some(baseline) => Some(baseline.into_baseline()?),
            None => None,
        };
        Some(Self {
            topic: (pubsub_topic, content_topic),
            start: Timestamp::from_nanos(raw.start),
            position: Position {
                clock: Timestamp::from_nanos(raw.position),
                anchor: raw.anchor.map_or(Timestamp::MAX, Timestamp::from_nanos),
            },
            is_anchored: raw.is_anchored && raw.anchor.is_some(),
            baseline,
            floor: Timestamp::from_nanos(raw.floor),
        })
    }
}

/// The encoding of [`Baseline`].
#[derive(Clone, PartialEq, Message)]
struct RawBaseline {
    #[prost(bytes = "vec", repeated, tag = "1")]
    hashes: Vec<Vec<u8>>,
    #[prost(sint64, tag = "2")]
    newest: i64,
    #[prost(sint64, tag = "3")]
    before: i64,
}

impl RawBaseline {
    fn new(baseline: &Baseline) -> Self {
        Self {
            hashes: baseline.hashes.iter().map(|hash| hash.as_bytes().to_vec()).collect(),
            newest: baseline.newest.as_nanos(),
            before: baseline.before.as_nanos(),
        }
    }

    /// Returns `None` if a hash has the wrong length.
    fn into_baseline(self) -> Option<Baseline> {
        let mut hashes = BTreeSet::new();
        for bytes in self.hashes {
            hashes.insert(MessageHash::try_from(&bytes[..]).ok()?);
        }
        Some(Baseline {
            hashes: Arc::new(hashes),
            newest: Timestamp::from_nanos(self.newest),
            before: Timestamp::from_nanos(self.before),
        })
    }
}

/// A message that the application has acknowledged. It is remembered so that it is not delivered
/// again if a Store returns it. Its feed and its hash are in the record's key.
#[derive(Clone, Copy, PartialEq, Message, Serialize, Deserialize)]
pub(crate) struct SavedSeen {
    /// The timestamp of the message.
    #[prost(sint64, tag = "1")]
    pub(crate) stamp: i64,
    /// The time by which remembered messages are ordered. The one with the earliest is forgotten
    /// first.
    #[prost(sint64, tag = "2")]
    pub(crate) age: i64,
}
