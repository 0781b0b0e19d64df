//! Which Waku network we are on, and how its topics map to shards.

use serde::{Deserialize, Serialize};
use waku_proto::{ContentTopic, NetworkDescription, PubsubTopic, Shard, TopicError};

use crate::config::ConfigError;

/// 150 KiB, as in nwaku and go-waku.
const DEFAULT_MAX_MESSAGE_SIZE: usize = 153_600;
/// The allowed limits on a message's size. 1 MiB is the largest in use, and a larger message would
/// not fit in a frame.
const MESSAGE_SIZES: core::ops::RangeInclusive<u64> = 256..=1 << 20;
/// The most that nwaku's re-encoding and gossipsub's envelope add to a message, besides the pubsub
/// topic. If these bytes take a message over the limit, the node answers 200 but never relays it.
const RELAY_OVERHEAD: usize = 24;

/// A cluster, and the rule that maps its content topics to pubsub topics. A call can override that
/// rule by naming a pubsub topic itself.
///
/// The values are checked when a machine is made from it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Network {
    cluster: u16,
    routing: Routing,
    max_message_size: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Routing {
    Auto { shards: u16 },
    Shard(u16),
    Topic(PubsubTopic),
}

impl Network {
    /// A cluster of `shards` shards, with autosharding. No protocol reveals that number: it must be
    /// the one that the other participants use.
    pub fn cluster(cluster: u16, shards: u16) -> Self {
        Self::new(cluster, Routing::Auto { shards })
    }

    /// One shard of a cluster, which carries all messages. Content topics may then have any form.
    pub fn shard(cluster: u16, shard: u16) -> Self {
        Self::new(cluster, Routing::Shard(shard))
    }

    /// One pubsub topic of any name, which carries all messages. Content topics may then have any
    /// form.
    pub fn pubsub_topic(cluster: u16, topic: PubsubTopic) -> Self {
        Self::new(cluster, Routing::Topic(topic))
    }

    fn new(cluster: u16, routing: Routing) -> Self {
        Self { cluster, routing, max_message_size: DEFAULT_MAX_MESSAGE_SIZE }
    }

    /// Sets the nodes' limit on an encoded message: 256 bytes to 1 MiB. The default is 150 KiB.
    pub fn with_max_message_size(self, bytes: usize) -> Self {
        Self { max_message_size: bytes, ..self }
    }

    /// The cluster's id.
    pub fn cluster_id(&self) -> u16 {
        self.cluster
    }

    /// The nodes' limit on an encoded message.
    pub fn max_message_size(&self) -> usize {
        self.max_message_size
    }

    /// The pubsub topic that carries `topic`.
    pub fn route(&self, topic: &ContentTopic) -> Result<PubsubTopic, TopicError> {
        match &self.routing {
            Routing::Auto { shards } => Shard::auto(self.cluster, *shards, topic).map(Into::into),
            Routing::Shard(index) => Shard::new(self.cluster, *index).map(Into::into),
            Routing::Topic(topic) => Ok(topic.clone()),
        }
    }

    /// Every pubsub topic that [`Self::route`] can give.
    pub fn pubsub_topics(&self) -> impl Iterator<Item = PubsubTopic> + use<> {
        let (indexes, named) = match &self.routing {
            Routing::Auto { shards } => (0..*shards, None),
            Routing::Shard(index) => (*index..index.saturating_add(1), None),
            Routing::Topic(topic) => (0..0, Some(topic.clone())),
        };
        let cluster = self.cluster;
        indexes
            .filter_map(move |index| Shard::new(cluster, index).ok())
            .map(Into::into)
            .chain(named)
    }

    /// The pubsub topic for a call: `named` if the caller gave one, or else the one that carries
    /// `topic`.
    pub(crate) fn resolve(
        &self,
        named: Option<&PubsubTopic>,
        topic: &ContentTopic,
    ) -> Result<PubsubTopic, RouteError> {
        match named {
            Some(named) => self.check_cluster(named).map(|()| named.clone()),
            None => Ok(self.route(topic)?),
        }
    }

    /// The largest encoded message that is sure to be relayed on `topic`.
    pub(crate) fn safe_message_size(&self, topic: &PubsubTopic) -> usize {
        self.max_message_size.saturating_sub(RELAY_OVERHEAD + topic.as_str().len())
    }

    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        ConfigError::check("max_message_size", self.max_message_size as u64, MESSAGE_SIZES)?;
        let count = u64::from(Shard::MAX_COUNT);
        match &self.routing {
            Routing::Auto { shards } => ConfigError::check("shards", (*shards).into(), 1..=count),
            Routing::Shard(index) => ConfigError::check("shard", (*index).into(), 0..=count - 1),
            Routing::Topic(topic) => Ok(self.check_cluster(topic)?),
        }
    }

    pub(crate) fn check_cluster(&self, topic: &PubsubTopic) -> Result<(), RouteError> {
        match topic.shard() {
            Some(shard) if shard.cluster() != self.cluster => {
                Err(RouteError::OtherCluster { topic: topic.clone(), ours: self.cluster })
            }
            _ => Ok(()),
        }
    }
}

impl From<&NetworkDescription> for Network {
    fn from(description: &NetworkDescription) -> Self {
        let routing = match (description.shard(), description.pubsub_topic()) {
            (Some(index), _) => Routing::Shard(index),
            (None, Some(topic)) => Routing::Topic(topic.clone()),
            (None, None) => Routing::Auto { shards: description.shards() },
        };
        let size = description.max_message_size().unwrap_or(DEFAULT_MAX_MESSAGE_SIZE);
        Self::new(description.cluster(), routing).with_max_message_size(size)
    }
}

/// Why there is no pubsub topic for a call.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RouteError {
    /// The content topic cannot be autosharded.
    #[error(transparent)]
    Topic(#[from] TopicError),
    /// The named shard belongs to another cluster.
    #[error("{topic:?} is a shard of another cluster: this network is cluster {ours}")]
    OtherCluster {
        /// The pubsub topic that the call named.
        topic: PubsubTopic,
        /// The id of the cluster that this network is on.
        ours: u16,
    },
}
