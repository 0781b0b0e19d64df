//! The options of one send, one subscription or one query.

use std::time::{Duration, SystemTime};

use waku_adapter_smol::proto::cipher::Sealed;
use waku_adapter_smol::{
    self as waku, Bookmark, ContentTopic, Interest, Meta, Outgoing, PubsubTopic, Query, Timestamp,
};

use crate::convert::{SetIf, parse_each, parse_optional, timestamp};
use crate::error::{Result, WakuError};

/// Which of the queued messages leave first.
#[derive(uniffi::Enum)]
pub(crate) enum Priority {
    Low,
    Normal,
    High,
}

/// The options of one send.
#[derive(uniffi::Record)]
pub(crate) struct SendOptions {
    /// The shard, in place of the one that the network's rule gives.
    #[uniffi(default = None)]
    pubsub_topic: Option<String>,
    /// Up to 64 bytes that go with the payload, unencrypted.
    #[uniffi(default = None)]
    meta: Option<Vec<u8>>,
    /// Whether Stores are asked not to keep the message.
    #[uniffi(default = false)]
    ephemeral: bool,
    /// How long the send may take, in place of the client's setting.
    #[uniffi(default = None)]
    time_to_live: Option<Duration>,
    #[uniffi(default = None)]
    priority: Option<Priority>,
}

impl SendOptions {
    pub(crate) fn outgoing(self, topic: ContentTopic, sealed: Sealed) -> Result<Outgoing> {
        let meta = self.meta.map(Meta::new).transpose();
        let priority = self.priority.map(|priority| match priority {
            Priority::Low => waku::Priority::Low,
            Priority::Normal => waku::Priority::Normal,
            Priority::High => waku::Priority::High,
        });
        Ok(Outgoing::new(topic, sealed.payload)
            .set_if((sealed.version != 0).then_some(sealed.version), Outgoing::version)
            .set_if(pubsub_topic(self.pubsub_topic)?, Outgoing::pubsub_topic)
            .set_if(meta.map_err(|cause| WakuError::invalid("meta", cause))?, Outgoing::meta)
            .set_if(self.ephemeral.then_some(true), Outgoing::ephemeral)
            .set_if(self.time_to_live, Outgoing::time_to_live)
            .set_if(priority, Outgoing::priority))
    }
}

/// The options of one subscription.
#[derive(uniffi::Record)]
pub(crate) struct SubscribeOptions {
    /// The shard, in place of those that the network's rule gives.
    #[uniffi(default = None)]
    pubsub_topic: Option<String>,
    /// The time in the past from which to start.
    #[uniffi(default = None)]
    since: Option<SystemTime>,
    /// How far back missed messages are fetched. The default is 48 hours, and zero is live only.
    #[uniffi(default = None)]
    recovery: Option<Duration>,
}

impl SubscribeOptions {
    pub(crate) fn interest(self, topics: &[String]) -> Result<Interest> {
        Ok(Interest::new(parse_each("topics", topics)?)
            .set_if(pubsub_topic(self.pubsub_topic)?, Interest::pubsub_topic)
            .set_if(optional_timestamp("since", self.since)?, Interest::since)
            .set_if(self.recovery, Interest::recovery))
    }
}

/// The options of one query for stored messages.
#[derive(uniffi::Record)]
pub(crate) struct HistoryOptions {
    /// The shard, in place of the one that the network's rule gives.
    #[uniffi(default = None)]
    pubsub_topic: Option<String>,
    /// The time of the oldest message that is wanted.
    #[uniffi(default = None)]
    since: Option<SystemTime>,
    /// The time of the newest message that is wanted.
    #[uniffi(default = None)]
    until: Option<SystemTime>,
    /// The `bookmark` of the message after which an earlier query is to go on.
    #[uniffi(default = None)]
    after: Option<String>,
    #[uniffi(default = false)]
    newest_first: bool,
    /// The most messages to fetch. Those that do not decrypt count too.
    #[uniffi(default = None)]
    limit: Option<u64>,
}

impl HistoryOptions {
    pub(crate) fn query(self, topics: &[String]) -> Result<Query> {
        Ok(Query::new(parse_each("topics", topics)?)
            .set_if(pubsub_topic(self.pubsub_topic)?, Query::pubsub_topic)
            .set_if(optional_timestamp("since", self.since)?, Query::since)
            .set_if(optional_timestamp("until", self.until)?, Query::until)
            .set_if(self.after.as_deref().map(read_bookmark).transpose()?, Query::after)
            .set_if(self.limit, Query::limit)
            .newest_first(self.newest_first))
    }
}

pub(crate) fn pubsub_topic(text: Option<String>) -> Result<Option<PubsubTopic>> {
    parse_optional("pubsub topic", text)
}

pub(crate) fn optional_timestamp(
    name: &str,
    time: Option<SystemTime>,
) -> Result<Option<Timestamp>> {
    time.map(|time| timestamp(name, time)).transpose()
}

/// The text has the same form as in the npm package.
pub(crate) fn write_bookmark(bookmark: Bookmark) -> String {
    format!("{}/{}", bookmark.timestamp().as_nanos(), bookmark.hash())
}

fn read_bookmark(text: &str) -> Result<Bookmark> {
    let read = || {
        let (nanos, hash) = text.split_once('/')?;
        Some(Bookmark::new(Timestamp::from_nanos(nanos.parse().ok()?), hash.parse().ok()?))
    };
    read().ok_or_else(|| WakuError::invalid("after", format!("{text:?} is no message's bookmark")))
}
