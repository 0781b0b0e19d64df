//! The record of a message in the outbox.

use alloc::string::String;
use core::time::Duration;

use prost::Message;
use serde::{Deserialize, Serialize};
use waku_proto::{Bytes, PubsubTopic, Timestamp, WakuMessage};

use crate::latency::millis;
use crate::outgoing::Priority;

/// A message that the next run takes up, because it has no outcome yet or a shutdown has kept it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SavedSend {
    /// The shard on which it is sent.
    pub(crate) topic: PubsubTopic,
    pub(crate) message: WakuMessage,
    /// When its time to live ends, by the device's wall clock.
    pub(crate) expires: Timestamp,
    /// How much of its time to live was left when it was saved. No more than this is left after a
    /// restart, even if the clock has been set back. A record need not have it.
    pub(crate) time_left: Option<Duration>,
    /// Whether it has been timestamped, and so may have been transmitted.
    pub(crate) is_timestamped: bool,
    /// Whether the application has set its timestamp, which the client then never changes.
    pub(crate) is_timestamp_fixed: bool,
    /// How often it may still be re-timestamped.
    pub(crate) restamps_left: u8,
    pub(crate) priority: Priority,
}

/// The encoding of [`SavedSend`].
#[derive(Clone, PartialEq, Message)]
struct RawSend {
    #[prost(string, tag = "1")]
    topic: String,
    /// The message in its encoding on the wire.
    #[prost(bytes = "bytes", tag = "2")]
    message: Bytes,
    #[prost(sint64, tag = "3")]
    expires: i64,
    #[prost(bool, tag = "4")]
    is_timestamped: bool,
    #[prost(bool, tag = "5")]
    is_timestamp_fixed: bool,
    #[prost(uint32, tag = "6")]
    restamps_left: u32,
    /// Normal priority is 0, which is also what a record without this field gives.
    #[prost(sint32, tag = "7")]
    priority: i32,
    /// [`SavedSend::time_left`] in milliseconds.
    #[prost(uint64, optional, tag = "8")]
    millis_left: Option<u64>,
}

impl SavedSend {
    /// The message in a record of storage, if that is a send's.
    pub(crate) fn message_in((key, value): &(Bytes, Bytes)) -> Option<WakuMessage> {
        let super::Key::Send(_) = super::Key::decode(key)? else { return None };
        Some(Self::decode(value.clone())?.message)
    }

    pub(crate) fn encode(&self) -> Bytes {
        super::encode(&RawSend {
            topic: self.topic.as_str().into(),
            message: self.message.to_bytes(),
            expires: self.expires.as_nanos(),
            millis_left: self.time_left.map(millis),
            is_timestamped: self.is_timestamped,
            is_timestamp_fixed: self.is_timestamp_fixed,
            restamps_left: self.restamps_left.into(),
            priority: match self.priority {
                Priority::Low => -1,
                Priority::Normal => 0,
                Priority::High => 1,
            },
        })
    }

    /// Returns `None` if the value is damaged.
    pub(super) fn decode(value: Bytes) -> Option<Self> {
        let raw = RawSend::decode(value).ok()?;
        Some(Self {
            topic: raw.topic.parse().ok()?,
            message: WakuMessage::from_bytes(raw.message).ok()?,
            expires: Timestamp::from_nanos(raw.expires),
            time_left: raw.millis_left.map(Duration::from_millis),
            is_timestamped: raw.is_timestamped,
            is_timestamp_fixed: raw.is_timestamp_fixed,
            restamps_left: raw.restamps_left.try_into().ok()?,
            priority: match raw.priority {
                ..0 => Priority::Low,
                0 => Priority::Normal,
                1.. => Priority::High,
            },
        })
    }
}
