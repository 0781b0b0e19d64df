//! What the application subscribes to.

use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::{ContentTopic, PubsubTopic, Timestamp};

use crate::config::STORE_RETENTION;
use crate::network::RouteError;

/// Topics over all subscriptions, an overlap counted for each; and subscriptions themselves.
pub(crate) const MAX_TOPICS: usize = 16_384;

/// In relay mode, the content topic of a feed that takes all others.
pub(crate) fn everything() -> ContentTopic {
    "*".parse().expect("any short text is a content topic")
}

/// The topics of a new subscription, and how far back it reaches.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub struct Interest {
    pub(crate) topics: Vec<ContentTopic>,
    pub(crate) pubsub_topic: Option<PubsubTopic>,
    pub(crate) recovery: Duration,
    pub(crate) since: Option<Timestamp>,
    #[serde(default)]
    pub(crate) is_whole: bool,
}

impl Interest {
    /// Any number of content topics, none included, routed by the network's rule.
    pub fn new(topics: impl IntoIterator<Item = ContentTopic>) -> Self {
        let topics = topics.into_iter().collect();
        Self { topics, pubsub_topic: None, recovery: STORE_RETENTION, since: None, is_whole: false }
    }

    /// Every message on one [`Shard`](waku_proto::Shard) or raw pubsub topic. Only a relay client can
    /// have that. Its gaps name the content topic `*`.
    pub fn everything_on(topic: impl Into<PubsubTopic>) -> Self {
        Self { is_whole: true, ..Self::new([everything()]).pubsub_topic(topic) }
    }

    /// Names the [`Shard`](waku_proto::Shard) or raw pubsub topic, also for topics added later.
    pub fn pubsub_topic(self, topic: impl Into<PubsubTopic>) -> Self {
        Self { pubsub_topic: Some(topic.into()), ..self }
    }

    /// How far back missed messages are fetched from Store. Anything older is reported as a gap.
    /// Zero means live messages only. The default is the 48 hours that nwaku keeps.
    pub fn recovery(self, window: Duration) -> Self {
        Self { recovery: window, ..self }
    }

    /// Starts from a past time, by the messages' stamps, instead of now. A position in storage
    /// takes precedence.
    pub fn since(self, time: Timestamp) -> Self {
        Self { since: Some(time), ..self }
    }

    /// The content topics that it was made with.
    pub fn get_topics(&self) -> &[ContentTopic] {
        &self.topics
    }

    /// What [`Self::pubsub_topic`] has set.
    pub fn get_pubsub_topic(&self) -> Option<&PubsubTopic> {
        self.pubsub_topic.as_ref()
    }

    /// What [`Self::recovery`] has set.
    pub fn get_recovery(&self) -> Duration {
        self.recovery
    }

    /// What [`Self::since`] has set.
    pub fn get_since(&self) -> Option<Timestamp> {
        self.since
    }
}

impl<T: IntoIterator<Item = ContentTopic>> From<T> for Interest {
    fn from(topics: T) -> Self {
        Self::new(topics)
    }
}

/// Why topics were not subscribed to. None of those in the call was.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SubscribeError {
    /// A content topic has no pubsub topic.
    #[error(transparent)]
    Route(#[from] RouteError),
    /// The call would bring the client to this many topics, or subscriptions.
    #[error("that makes {0} topics or subscriptions, but a client holds at most {MAX_TOPICS}")]
    TooMany(usize),
    /// A light client asked for a whole pubsub topic.
    #[error(
        "Filter nodes push only the content topics that are named: name some, or use relay mode"
    )]
    NeedsRelay,
    /// The subscription has ended, or the client has been shut down.
    #[error("the subscription has ended, or the client has been shut down")]
    Closed,
}
