//! What the application asks Stores for.

use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::{ContentTopic, MessageHash, PeerId, PubsubTopic, Timestamp};

use crate::item::Received;
use crate::network::RouteError;

pub(crate) const MAX_QUERIES: usize = 64;
pub(crate) const MAX_TOPICS: usize = 100;
pub(crate) const MAX_HASHES: usize = 100_000;
/// A range costs a request for each of its days, even if they are empty.
pub(crate) const MAX_RANGE: Duration = Duration::from_secs(366 * 24 * 3600);

/// A place in the order of stored messages, from which a query can go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Bookmark {
    pub(crate) stamp: Timestamp,
    pub(crate) hash: MessageHash,
}

impl Bookmark {
    /// The place of a message.
    pub fn of(received: &Received) -> Self {
        let stamp = received.message.timestamp().unwrap_or_default();
        Self { stamp, hash: received.message.hash(&received.pubsub_topic) }
    }
}

/// A request for stored messages. It joins what the connected Stores hold, since any one of them may
/// have begun late or been away.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub struct Query {
    pub(crate) topics: Vec<ContentTopic>,
    pub(crate) hashes: Option<Vec<MessageHash>>,
    pub(crate) pubsub_topic: Option<PubsubTopic>,
    pub(crate) since: Option<Timestamp>,
    pub(crate) until: Option<Timestamp>,
    pub(crate) after: Option<Bookmark>,
    pub(crate) newest_first: bool,
    pub(crate) limit: Option<u64>,
    pub(crate) peer: Option<PeerId>,
}

impl Query {
    /// The messages of up to 100 content topics, oldest first, from the last 48 hours.
    pub fn new(topics: impl IntoIterator<Item = ContentTopic>) -> Self {
        Self {
            topics: topics.into_iter().collect(),
            hashes: None,
            pubsub_topic: None,
            since: None,
            until: None,
            after: None,
            newest_first: false,
            limit: None,
            peer: None,
        }
    }

    /// Up to 100,000 messages of one content topic by their hashes on the wire, in any order.
    /// Those that no connected Store has are left out. Times and order do not apply.
    pub fn by_hash(topic: ContentTopic, hashes: impl IntoIterator<Item = MessageHash>) -> Self {
        Self { hashes: Some(hashes.into_iter().collect()), ..Self::new([topic]) }
    }

    /// Names the [`Shard`](waku_proto::Shard) or raw pubsub topic.
    pub fn pubsub_topic(self, topic: impl Into<PubsubTopic>) -> Self {
        Self { pubsub_topic: Some(topic.into()), ..self }
    }

    /// The earliest stamp, inclusive. The range may span up to 366 days.
    pub fn since(self, time: Timestamp) -> Self {
        Self { since: Some(time), ..self }
    }

    /// The latest stamp, inclusive. Without it, a query reaches the newest message that a Store has.
    pub fn until(self, time: Timestamp) -> Self {
        Self { until: Some(time), ..self }
    }

    /// Resumes with the message that follows `bookmark` in the query's order.
    pub fn after(self, bookmark: Bookmark) -> Self {
        Self { after: Some(bookmark), ..self }
    }

    /// Reverses the order.
    pub fn newest_first(self, on: bool) -> Self {
        Self { newest_first: on, ..self }
    }

    /// Ends after this many messages.
    pub fn limit(self, messages: u64) -> Self {
        Self { limit: Some(messages), ..self }
    }

    /// Asks this known peer, and no other.
    pub fn peer(self, peer: PeerId) -> Self {
        Self { peer: Some(peer), ..self }
    }

    /// The content topics that it was made with.
    pub fn get_topics(&self) -> &[ContentTopic] {
        &self.topics
    }

    /// What [`Self::since`] has set.
    pub fn get_since(&self) -> Option<Timestamp> {
        self.since
    }

    /// What [`Self::until`] has set.
    pub fn get_until(&self) -> Option<Timestamp> {
        self.until
    }

    /// What [`Self::newest_first`] has set.
    pub fn get_newest_first(&self) -> bool {
        self.newest_first
    }
}

/// Why a query was not started.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum QueryError {
    /// A content topic has no pubsub topic.
    #[error(transparent)]
    Route(#[from] RouteError),
    /// It names this many content topics.
    #[error("a query names {0} content topics, but must name 1 to {MAX_TOPICS}")]
    Topics(usize),
    /// It names this many hashes.
    #[error("a query names {0} hashes, but may name at most {MAX_HASHES}")]
    Hashes(usize),
    /// Its range is this long.
    #[error("a query spans {} days, but may span at most 366", .0.as_secs() / 86_400)]
    Range(Duration),
    /// It starts this long after it ends.
    #[error("a query starts {0:?} after it ends: give a start in the past")]
    Reversed(Duration),
    /// It names a peer that the client has no address for.
    #[error("{0} is not a known peer: add its address first")]
    UnknownPeer(PeerId),
    /// Too many are open.
    #[error("{MAX_QUERIES} queries are open: finish or drop one first")]
    TooMany,
    /// The client is shutting down.
    #[error("the client has been shut down")]
    ShutDown,
}
