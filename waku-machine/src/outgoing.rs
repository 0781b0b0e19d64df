//! A message as the application hands it over.

use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::{Bytes, ContentTopic, Meta, PubsubTopic, Timestamp, WakuMessage};

use crate::config::ConfigError;
use crate::network::RouteError;

/// Decides which of the messages that wait for a peer goes first. Among messages of the same
/// priority, the oldest goes first.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[non_exhaustive]
pub enum Priority {
    /// The message goes after all others. This suits a backlog or a large transfer.
    Low,
    /// The message goes before those of low priority. This is the default.
    #[default]
    Normal,
    /// The message goes before all others.
    High,
}

/// A message to send, with the settings that apply to it alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub struct Outgoing {
    pub(crate) message: WakuMessage,
    /// If this is `None`, the network's rule derives the shard from the content topic.
    pub(crate) pubsub_topic: Option<PubsubTopic>,
    /// If this is `None`, the client's setting applies.
    pub(crate) time_to_live: Option<Duration>,
    #[serde(default)]
    pub(crate) priority: Priority,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) preferred_timestamp: Option<Timestamp>,
}

impl Outgoing {
    /// Makes a message on the content topic `topic`. Unless they are set, its shard follows from
    /// the network's rule, and its timestamp is the time at which it is first transmitted.
    pub fn new(topic: ContentTopic, payload: impl Into<Bytes>) -> Self {
        Self {
            message: WakuMessage::new(topic, payload),
            pubsub_topic: None,
            time_to_live: None,
            priority: Priority::default(),
            preferred_timestamp: None,
        }
    }

    /// Sets the [`Shard`](waku_proto::Shard) or raw pubsub topic on which the message is sent.
    pub fn pubsub_topic(self, topic: impl Into<PubsubTopic>) -> Self {
        Self { pubsub_topic: Some(topic.into()), ..self }
    }

    /// Sets the message's `version` field, which tells receivers how the payload is encrypted.
    pub fn version(self, version: u32) -> Self {
        Self { message: self.message.with_version(version), ..self }
    }

    /// Sets the message's `meta` field. The message is then never re-timestamped, because that
    /// needs the field.
    pub fn meta(self, meta: Meta) -> Self {
        Self { message: self.message.with_meta(meta), ..self }
    }

    /// Sets whether the message is ephemeral. Stores do not keep such a message, so a receiver that
    /// is offline misses it. It can be confirmed only if a Filter peer pushes it back to us.
    pub fn ephemeral(self, ephemeral: bool) -> Self {
        Self { message: self.message.with_ephemeral(ephemeral), ..self }
    }

    /// Sets the timestamp, which the client then never changes. Stores do not keep a message whose
    /// timestamp is more than 20 s from their own clock.
    pub fn timestamp(self, timestamp: Timestamp) -> Self {
        Self { message: self.message.with_timestamp(timestamp), ..self }
    }

    /// Gives the message this timestamp if it leaves within 3 s of it, and otherwise the client's
    /// own. Unlike [`Self::timestamp`], it lets the message be re-timestamped. This suits an
    /// application that has stamped the message already, but would rather not have it lost.
    /// A client with an RLN [allowance](crate::Config::allowance) always uses its own.
    pub fn preferred_timestamp(self, timestamp: Timestamp) -> Self {
        Self { preferred_timestamp: Some(timestamp), ..self }
    }

    /// Overrides [`Config::time_to_live`](crate::Config::time_to_live) for this message.
    pub fn time_to_live(self, time: Duration) -> Self {
        Self { time_to_live: Some(time), ..self }
    }

    /// Lets the message overtake those of a lower priority. That gives it no room in a full outbox.
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// The message as it has been built so far. It has a timestamp only if [`Self::timestamp`] has
    /// set one.
    pub fn get_message(&self) -> &WakuMessage {
        &self.message
    }

    /// The pubsub topic that [`Self::pubsub_topic`] has set, if any.
    pub fn get_pubsub_topic(&self) -> Option<&PubsubTopic> {
        self.pubsub_topic.as_ref()
    }

    /// The time to live that [`Self::time_to_live`] has set, if any.
    pub fn get_time_to_live(&self) -> Option<Duration> {
        self.time_to_live
    }

    /// The priority that [`Self::priority`] has set, or else the default.
    pub fn get_priority(&self) -> Priority {
        self.priority
    }
}

/// Why a message was not queued.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SendError {
    /// The message is larger than the network relays.
    #[error("the message is {size} bytes once encoded, but this network relays at most {limit}")]
    #[non_exhaustive]
    TooLarge {
        /// The size of the encoded message in bytes, including its timestamp.
        size: usize,
        /// The network's limit in bytes, less what relaying and any RLN proof add.
        limit: usize,
    },
    /// The outbox is full. Each outcome that the application polls makes room.
    #[error("the outbox is full: wait for an outcome, or raise outbox_capacity")]
    Full,
    /// Retries are off, no connected peer offers LightPush on the shard, and it has no mesh.
    #[error("no peer offers LightPush on {0:?}, and retries are off")]
    NoPeer(PubsubTopic),
    /// The message's pubsub topic cannot be derived, or belongs to another cluster.
    #[error(transparent)]
    Route(#[from] RouteError),
    /// The message's time to live is out of range.
    #[error(transparent)]
    Setting(#[from] ConfigError),
    /// The client is shutting down, or has shut down.
    #[error("the client has been shut down")]
    ShutDown,
}
