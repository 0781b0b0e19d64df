//! What the application subscribes to.

use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::{ContentTopic, PubsubTopic, Timestamp};

use crate::config::STORE_RETENTION;
use crate::network::RouteError;

/// How many topics a client may have over all its subscriptions. A topic that two subscriptions
/// share counts twice. The number of subscriptions has the same limit.
pub(crate) const MAX_TOPICS: usize = 16_384;

/// The content topic that stands for all others, in a relay client's subscription to a whole shard.
pub(crate) fn wildcard_topic() -> ContentTopic {
    "*".parse().expect("any short text is a content topic")
}

/// The topics of a new subscription, and how far back it reaches.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub struct Interest {
    pub(crate) topics: Vec<ContentTopic>,
    /// Where the topics are, if that is not left to the network's rule.
    pub(crate) pubsub_topic: Option<PubsubTopic>,
    /// How far back missed messages are fetched.
    pub(crate) recovery: Duration,
    /// The timestamp from which messages are wanted, if that is not the present time.
    pub(crate) since: Option<Timestamp>,
    /// Whether every message on the pubsub topic is wanted.
    #[serde(default)]
    pub(crate) is_whole: bool,
    /// Whether the client's own messages are wanted even if its settings hide them.
    #[serde(default)]
    pub(crate) needs_own_messages: bool,
}

impl Interest {
    /// Subscribes to these content topics, each on the shard that the network's rule gives it. The
    /// list may be empty, and topics can be added later.
    pub fn new(topics: impl IntoIterator<Item = ContentTopic>) -> Self {
        let topics = topics.into_iter().collect();
        Self {
            topics,
            pubsub_topic: None,
            recovery: STORE_RETENTION,
            since: None,
            is_whole: false,
            needs_own_messages: false,
        }
    }

    /// Subscribes to every message on one [`Shard`](waku_proto::Shard) or raw pubsub topic. Only a
    /// relay client can do that. The gaps of such a subscription name the content topic `*`.
    pub fn everything_on(topic: impl Into<PubsubTopic>) -> Self {
        Self { is_whole: true, ..Self::new([wildcard_topic()]).pubsub_topic(topic) }
    }

    /// Sets the [`Shard`](waku_proto::Shard) or raw pubsub topic that carries the content topics,
    /// in place of the network's rule. It also holds for topics that are added later.
    pub fn pubsub_topic(self, topic: impl Into<PubsubTopic>) -> Self {
        Self { pubsub_topic: Some(topic.into()), ..self }
    }

    /// Sets how far back missed messages are fetched from Store. Anything older is reported as a
    /// gap. With zero, only live messages are delivered. The default is the 48 hours that nwaku
    /// keeps.
    pub fn recovery(self, window: Duration) -> Self {
        Self { recovery: window, ..self }
    }

    /// Asks for the messages that are timestamped at `time` or later, and not only for those that
    /// arrive from now on. If storage has a position for a topic, that topic goes on from there
    /// instead.
    pub fn since(self, time: Timestamp) -> Self {
        Self { since: Some(time), ..self }
    }

    /// Asks for the client's own messages, even if its settings hide them from the application.
    pub(crate) fn with_own_messages(self) -> Self {
        Self { needs_own_messages: true, ..self }
    }

    /// The content topics that this interest was made with.
    pub fn get_topics(&self) -> &[ContentTopic] {
        &self.topics
    }

    /// The pubsub topic that [`Self::pubsub_topic`] has set, if any.
    pub fn get_pubsub_topic(&self) -> Option<&PubsubTopic> {
        self.pubsub_topic.as_ref()
    }

    /// How far back missed messages are fetched. See [`Self::recovery`].
    pub fn get_recovery(&self) -> Duration {
        self.recovery
    }

    /// The starting time that [`Self::since`] has set, if any.
    pub fn get_since(&self) -> Option<Timestamp> {
        self.since
    }
}

impl<T: IntoIterator<Item = ContentTopic>> From<T> for Interest {
    fn from(topics: T) -> Self {
        Self::new(topics)
    }
}

/// Why a call to subscribe or to add topics has failed. None of its topics has been subscribed to.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SubscribeError {
    /// A content topic cannot be routed, or the pubsub topic is a shard of another cluster.
    #[error(transparent)]
    Route(#[from] RouteError),
    /// The call would bring the client to this many topics or subscriptions, which is over the
    /// limit.
    #[error("that makes {0} topics or subscriptions, but a client holds at most {MAX_TOPICS}")]
    TooMany(usize),
    /// A light client has asked for a whole pubsub topic, which takes relay mode.
    #[error(
        "Filter nodes push only the content topics that are named: name some, or use relay mode"
    )]
    NeedsRelay,
    /// The subscription has ended, or the client has been shut down.
    #[error("the subscription has ended, or the client has been shut down")]
    Closed,
}
