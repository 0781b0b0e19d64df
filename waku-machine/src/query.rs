//! How the application describes a query for stored messages. `history` runs the query.

use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::{ContentTopic, MessageHash, PeerId, PubsubTopic, Timestamp};

use crate::item::Received;
use crate::network::RouteError;

/// How many queries may be open at once. Each holds pages of messages, so this bounds their memory.
pub(crate) const MAX_QUERIES: usize = 64;
/// How many content topics one query may name. Every ten of them need Store requests of their own.
pub(crate) const MAX_TOPICS: usize = 100;
/// How many hashes one query may name. This many take about 3 MB, and at least 2,000 Store
/// requests.
pub(crate) const MAX_HASHES: usize = 100_000;
/// The longest range of one query, which is a leap year. A range costs a request for each of its
/// days, even if they hold no message.
pub(crate) const MAX_RANGE: Duration = Duration::from_secs(366 * 24 * 3600);

/// The position of a message in the order of stored messages, which is by timestamp and then by
/// hash. Give it to [`Query::after`] to go on from that message in a later query.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Bookmark {
    /// The timestamp of the message. The name of this field is part of the serialized form.
    pub(crate) stamp: Timestamp,
    /// The hash of the message as it was on the wire, which is the one that Stores know it by.
    pub(crate) hash: MessageHash,
}

impl Bookmark {
    /// The position of the message that had this timestamp and this hash on the wire.
    pub fn new(timestamp: Timestamp, hash: MessageHash) -> Self {
        Self { stamp: timestamp, hash }
    }

    /// The timestamp that the message had on the wire.
    pub fn timestamp(&self) -> Timestamp {
        self.stamp
    }

    /// The hash that the message had on the wire.
    pub fn hash(&self) -> MessageHash {
        self.hash
    }

    /// The position of a message that has been received.
    pub fn of(received: &Received) -> Self {
        let timestamp = received.message.timestamp().unwrap_or_default();
        Self { stamp: timestamp, hash: received.message.hash(&received.pubsub_topic) }
    }
}

/// A request for stored messages, for [`Client::query`](crate::Client::query).
///
/// The result merges what the connected Stores hold, since any one of them may have started late or
/// have been offline for a while.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub struct Query {
    /// The content topics whose messages are wanted.
    pub(crate) topics: Vec<ContentTopic>,
    /// If set, the query looks up these messages instead of reading a range of time.
    pub(crate) hashes: Option<Vec<MessageHash>>,
    /// Whether the lookup leaves the messages at the Stores, and only learns which are there.
    #[serde(default)]
    pub(crate) is_for_presence: bool,
    // Each of the other fields is explained at the method of the same name.
    pub(crate) pubsub_topic: Option<PubsubTopic>,
    pub(crate) since: Option<Timestamp>,
    pub(crate) until: Option<Timestamp>,
    pub(crate) after: Option<Bookmark>,
    pub(crate) newest_first: bool,
    pub(crate) limit: Option<u64>,
    pub(crate) peer: Option<PeerId>,
}

impl Query {
    /// A query for the messages of up to 100 content topics. By default it covers the last 48
    /// hours, and gives the oldest message first.
    pub fn new(topics: impl IntoIterator<Item = ContentTopic>) -> Self {
        Self {
            topics: topics.into_iter().collect(),
            hashes: None,
            is_for_presence: false,
            pubsub_topic: None,
            since: None,
            until: None,
            after: None,
            newest_first: false,
            limit: None,
            peer: None,
        }
    }

    /// A query for up to 100,000 messages of one content topic, by the hashes that they had on the
    /// wire. They come in no particular order, and those that no connected Store has are left out.
    /// [`Self::since`], [`Self::until`], [`Self::after`] and [`Self::newest_first`] do not apply.
    pub fn by_hash(topic: ContentTopic, hashes: impl IntoIterator<Item = MessageHash>) -> Self {
        Self { hashes: Some(hashes.into_iter().collect()), ..Self::new([topic]) }
    }

    /// As [`Self::by_hash`], but it fetches no message. It yields an
    /// [`Item::Stored`](crate::Item::Stored) for each one that some Store has.
    pub fn presence(topic: ContentTopic, hashes: impl IntoIterator<Item = MessageHash>) -> Self {
        Self { is_for_presence: true, ..Self::by_hash(topic, hashes) }
    }

    /// Reads from this [`Shard`](waku_proto::Shard) or raw pubsub topic. By default, the
    /// [`Network`](crate::Network) decides the shard of each content topic.
    pub fn pubsub_topic(self, topic: impl Into<PubsubTopic>) -> Self {
        Self { pubsub_topic: Some(topic.into()), ..self }
    }

    /// Sets the earliest timestamp, which is inclusive. The range may span up to 366 days.
    pub fn since(self, time: Timestamp) -> Self {
        Self { since: Some(time), ..self }
    }

    /// Sets the latest timestamp, which is inclusive. Without it, the query reaches up to the
    /// newest message that a Store has.
    pub fn until(self, time: Timestamp) -> Self {
        Self { until: Some(time), ..self }
    }

    /// Resumes with the message that follows `bookmark` in the query's order.
    pub fn after(self, bookmark: Bookmark) -> Self {
        Self { after: Some(bookmark), ..self }
    }

    /// Gives the newest message first if `on` is true. By default the oldest comes first.
    pub fn newest_first(self, on: bool) -> Self {
        Self { newest_first: on, ..self }
    }

    /// Ends the query after this many messages. By default there is no limit.
    pub fn limit(self, messages: u64) -> Self {
        Self { limit: Some(messages), ..self }
    }

    /// Asks only this peer, whose address the client must already know.
    pub fn peer(self, peer: PeerId) -> Self {
        Self { peer: Some(peer), ..self }
    }

    /// The content topics that the query was made with.
    pub fn get_topics(&self) -> &[ContentTopic] {
        &self.topics
    }

    /// The hashes that the query looks up, if it was made with [`Self::by_hash`].
    pub fn get_hashes(&self) -> Option<&[MessageHash]> {
        self.hashes.as_deref()
    }

    /// The earliest timestamp, if [`Self::since`] has set one.
    pub fn get_since(&self) -> Option<Timestamp> {
        self.since
    }

    /// The latest timestamp, if [`Self::until`] has set one.
    pub fn get_until(&self) -> Option<Timestamp> {
        self.until
    }

    /// Whether the newest message comes first, as set by [`Self::newest_first`].
    pub fn get_newest_first(&self) -> bool {
        self.newest_first
    }
}

/// Why a query was not started.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum QueryError {
    /// No pubsub topic could be found for one of the content topics.
    #[error(transparent)]
    Route(#[from] RouteError),
    /// The query names this many content topics, which is none or more than 100.
    #[error("a query names {0} content topics, but must name 1 to {MAX_TOPICS}")]
    Topics(usize),
    /// The query names this many hashes, which is more than 100,000.
    #[error("a query names {0} hashes, but may name at most {MAX_HASHES}")]
    Hashes(usize),
    /// The query's range is this long, which is more than 366 days.
    #[error("a query spans {} days, but may span at most 366", .0.as_secs() / 86_400)]
    Range(Duration),
    /// The query's range starts this long after it ends.
    #[error("a query starts {0:?} after it ends: give a start in the past")]
    Reversed(Duration),
    /// The query names this peer, for which the client has no address.
    #[error("{0} is not a known peer: add its address first")]
    UnknownPeer(PeerId),
    /// 64 queries are open already. Read one to its end, or cancel one.
    #[error("{MAX_QUERIES} queries are open: finish or drop one first")]
    TooMany,
    /// The client is shutting down, or has shut down.
    #[error("the client has been shut down")]
    ShutDown,
}
