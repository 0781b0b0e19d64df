//! A message as the application hands it over.

use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::{Bytes, ContentTopic, Meta, PubsubTopic, Timestamp, WakuMessage};

use crate::config::ConfigError;
use crate::network::RouteError;

/// Which of the messages that wait for a peer goes first. Among equals it is the oldest.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[non_exhaustive]
pub enum Priority {
    /// For a backlog or a bulk transfer.
    Low,
    /// The default.
    #[default]
    Normal,
    /// Ahead of all others.
    High,
}

/// A message to send, and how.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub struct Outgoing {
    pub(crate) message: WakuMessage,
    pub(crate) pubsub_topic: Option<PubsubTopic>,
    pub(crate) time_to_live: Option<Duration>,
    #[serde(default)]
    pub(crate) priority: Priority,
}

impl Outgoing {
    /// A message that is routed by the network's rule and stamped when first transmitted.
    pub fn new(topic: ContentTopic, payload: impl Into<Bytes>) -> Self {
        Self {
            message: WakuMessage::new(topic, payload),
            pubsub_topic: None,
            time_to_live: None,
            priority: Priority::default(),
        }
    }

    /// Names the [`Shard`](waku_proto::Shard) or raw pubsub topic.
    pub fn pubsub_topic(self, topic: impl Into<PubsubTopic>) -> Self {
        Self { pubsub_topic: Some(topic.into()), ..self }
    }

    /// Sets the payload's encryption scheme.
    pub fn version(self, version: u32) -> Self {
        Self { message: self.message.with_version(version), ..self }
    }

    /// Sets `meta`. The message is then never stamped anew.
    pub fn meta(self, meta: Meta) -> Self {
        Self { message: self.message.with_meta(meta), ..self }
    }

    /// An ephemeral message is not stored, so only a Filter echo can confirm it, and a receiver
    /// that is away misses it.
    pub fn ephemeral(self, ephemeral: bool) -> Self {
        Self { message: self.message.with_ephemeral(ephemeral), ..self }
    }

    /// Sets the stamp for good. Stores do not keep a message that is more than 20 s off.
    pub fn timestamp(self, timestamp: Timestamp) -> Self {
        Self { message: self.message.with_timestamp(timestamp), ..self }
    }

    /// Overrides [`Config::time_to_live`](crate::Config::time_to_live).
    pub fn time_to_live(self, time: Duration) -> Self {
        Self { time_to_live: Some(time), ..self }
    }

    /// Lets it overtake messages of a lower priority. That gives it no room in a full outbox.
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// The message so far. It has a stamp only if [`Self::timestamp`] has set one.
    pub fn get_message(&self) -> &WakuMessage {
        &self.message
    }

    /// What [`Self::pubsub_topic`] has set.
    pub fn get_pubsub_topic(&self) -> Option<&PubsubTopic> {
        self.pubsub_topic.as_ref()
    }

    /// What [`Self::time_to_live`] has set.
    pub fn get_time_to_live(&self) -> Option<Duration> {
        self.time_to_live
    }

    /// Its place in the queue, among other messages.
    pub fn get_priority(&self) -> Priority {
        self.priority
    }
}

/// Why a message was not queued.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SendError {
    /// It would not be relayed.
    #[error("the message is {size} bytes once encoded, but this network relays at most {limit}")]
    #[non_exhaustive]
    TooLarge {
        /// The encoded message, with its stamp.
        size: usize,
        /// The network's limit, less what relaying adds.
        limit: usize,
    },
    /// There is room again after the next outcome.
    #[error("the outbox is full: wait for an outcome, or raise outbox_capacity")]
    Full,
    /// Retries are off, no connected peer offers LightPush on the shard, and it has no mesh.
    #[error("no peer offers LightPush on {0:?}, and retries are off")]
    NoPeer(PubsubTopic),
    /// It has no pubsub topic.
    #[error(transparent)]
    Route(#[from] RouteError),
    /// Its time to live is out of range.
    #[error(transparent)]
    Setting(#[from] ConfigError),
    /// The client is shutting down.
    #[error("the client has been shut down")]
    ShutDown,
}
