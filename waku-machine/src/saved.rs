//! What the client keeps in storage: keys and values, in format version 1.
//!
//! Values are protobuf. None holds monotonic time or a key pair.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use prost::Message;
use waku_proto::{Bytes, MessageHash, NodeRecord, PubsubTopic, Timestamp, WakuMessage};

use crate::baseline::Baseline;
use crate::channel;
use crate::config::ConfigError;
use crate::ids::{FeedId, SendId};
use crate::outgoing::Priority;
use crate::position::{Position, Topic};

const VERSION: u32 = 1;

/// One batch for storage. It must be applied as a whole, or not at all.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Changes(BTreeMap<Bytes, Option<Bytes>>);

impl Changes {
    /// Each key once, with its new value, or `None` if it is to be deleted. It may not exist.
    pub fn iter(&self) -> impl Iterator<Item = (&Bytes, Option<&Bytes>)> {
        self.0.iter().map(|(key, value)| (key, value.as_ref()))
    }

    pub(crate) fn put(&mut self, key: Key, value: Bytes) {
        self.0.insert(key.encode(), Some(value));
    }

    pub(crate) fn delete(&mut self, key: Key) {
        self.0.insert(key.encode(), None);
    }

    pub(crate) fn put_header(&mut self, cluster: u16, last_send: u64) {
        self.put(
            Key::Header,
            encode(&Header { version: VERSION, cluster: cluster.into(), last_send }),
        );
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Joins a [channel's batch](crate::channel::Batch) to the client's.
impl Extend<(Bytes, Option<Bytes>)> for Changes {
    fn extend<I: IntoIterator<Item = (Bytes, Option<Bytes>)>>(&mut self, changes: I) {
        self.0.extend(changes);
    }
}

/// Why a client cannot start from what storage holds. Leave the storage as it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RestoreError {
    /// A setting is wrong.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// It has this format version.
    #[error(
        "the saved state has format version {0}, but this build reads only up to {VERSION}: upgrade it"
    )]
    Newer(u32),
    /// It was saved by a client on this cluster.
    #[error("the saved state belongs to cluster {0}: use that cluster, or a different state")]
    OtherCluster(u32),
    /// The record with this key is unreadable, or missing.
    #[error("the saved state is damaged: its record \"{}\" cannot be read", .0.escape_ascii())]
    Damaged(Bytes),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Key {
    Header,
    Peers,
    Send(SendId),
    Feed(FeedId),
    Seen(FeedId, MessageHash),
}

impl Key {
    fn encode(self) -> Bytes {
        match self {
            Self::Header => b"version".to_vec(),
            Self::Peers => b"peers".to_vec(),
            Self::Send(id) => [b"o", &id.0.to_be_bytes()[..]].concat(),
            Self::Feed(id) => [b"f", &id.0.to_be_bytes()[..]].concat(),
            Self::Seen(id, hash) => [b"s", &id.0.to_be_bytes()[..], hash.as_bytes()].concat(),
        }
        .into()
    }

    fn decode(key: &[u8]) -> Option<Self> {
        if let Some(named) = [Self::Header, Self::Peers].into_iter().find(|it| it.encode() == key) {
            return Some(named);
        }
        let (kind, rest) = key.split_first()?;
        let (id, rest) = rest.split_first_chunk()?;
        // Ids are counted up from the highest that is restored.
        let id = Some(u64::from_be_bytes(*id)).filter(|id| *id < u64::MAX / 2)?;
        match (kind, rest) {
            (b'o', []) => Some(Self::Send(SendId(id))),
            (b'f', []) => Some(Self::Feed(FeedId(id))),
            (b's', hash) => Some(Self::Seen(FeedId(id), hash.try_into().ok()?)),
            _ => None,
        }
    }
}

#[derive(Clone, PartialEq, Message)]
struct Header {
    #[prost(uint32, tag = "1")]
    version: u32,
    #[prost(uint32, tag = "2")]
    cluster: u32,
    #[prost(uint64, tag = "3")]
    last_send: u64,
}

/// A message that has no outcome yet.
#[derive(Debug)]
pub(crate) struct SavedSend {
    pub(crate) topic: PubsubTopic,
    pub(crate) message: WakuMessage,
    pub(crate) expires: Timestamp,
    /// The most that can be left of its time to live, whatever the clock does.
    pub(crate) time_left: Option<Duration>,
    /// It may have been transmitted.
    pub(crate) is_stamped: bool,
    pub(crate) is_stamp_fixed: bool,
    pub(crate) restamps_left: u8,
    pub(crate) priority: Priority,
}

#[derive(Clone, PartialEq, Message)]
struct RawSend {
    #[prost(string, tag = "1")]
    topic: String,
    #[prost(bytes = "bytes", tag = "2")]
    message: Bytes,
    #[prost(sint64, tag = "3")]
    expires: i64,
    #[prost(bool, tag = "4")]
    is_stamped: bool,
    #[prost(bool, tag = "5")]
    is_stamp_fixed: bool,
    #[prost(uint32, tag = "6")]
    restamps_left: u32,
    #[prost(sint32, tag = "7")]
    priority: i32,
    #[prost(uint64, optional, tag = "8")]
    millis_left: Option<u64>,
}

impl SavedSend {
    pub(crate) fn encode(&self) -> Bytes {
        encode(&RawSend {
            topic: self.topic.as_str().into(),
            message: self.message.to_bytes(),
            expires: self.expires.as_nanos(),
            millis_left: self.time_left.map(crate::latency::millis),
            is_stamped: self.is_stamped,
            is_stamp_fixed: self.is_stamp_fixed,
            restamps_left: self.restamps_left.into(),
            priority: self.priority as i32 - Priority::Normal as i32,
        })
    }

    fn decode(value: Bytes) -> Option<Self> {
        let raw = RawSend::decode(value).ok()?;
        Some(Self {
            topic: raw.topic.parse().ok()?,
            message: WakuMessage::from_bytes(raw.message).ok()?,
            expires: Timestamp::from_nanos(raw.expires),
            time_left: raw.millis_left.map(Duration::from_millis),
            is_stamped: raw.is_stamped,
            is_stamp_fixed: raw.is_stamp_fixed,
            restamps_left: raw.restamps_left.try_into().ok()?,
            priority: match raw.priority {
                ..0 => Priority::Low,
                0 => Priority::Normal,
                1.. => Priority::High,
            },
        })
    }
}

/// How far the application has got with one topic.
#[derive(Debug)]
pub(crate) struct SavedFeed {
    pub(crate) topic: Topic,
    pub(crate) start: Timestamp,
    pub(crate) position: Position,
    pub(crate) is_anchored: bool,
    pub(crate) baseline: Option<Baseline>,
    pub(crate) floor: Timestamp,
}

#[derive(Clone, PartialEq, Message)]
struct RawFeed {
    #[prost(string, tag = "1")]
    pubsub_topic: String,
    #[prost(string, tag = "2")]
    content_topic: String,
    #[prost(sint64, tag = "3")]
    start: i64,
    #[prost(sint64, tag = "4")]
    position: i64,
    #[prost(sint64, tag = "5")]
    floor: i64,
    #[prost(sint64, optional, tag = "6")]
    anchor: Option<i64>,
    #[prost(bool, tag = "7")]
    is_anchored: bool,
    #[prost(message, optional, tag = "8")]
    baseline: Option<RawBaseline>,
}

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

    fn check(self) -> Option<Baseline> {
        let hashes = self.hashes.iter().map(|hash| MessageHash::try_from(&hash[..]).ok());
        Some(Baseline {
            hashes: Arc::new(hashes.collect::<Option<_>>()?),
            newest: Timestamp::from_nanos(self.newest),
            before: Timestamp::from_nanos(self.before),
        })
    }
}

impl SavedFeed {
    pub(crate) fn encode(&self) -> Bytes {
        encode(&RawFeed {
            pubsub_topic: self.topic.0.as_str().into(),
            content_topic: self.topic.1.as_str().into(),
            start: self.start.as_nanos(),
            position: self.position.clock.as_nanos(),
            floor: self.floor.as_nanos(),
            anchor: Some(self.position.anchor.as_nanos()),
            is_anchored: self.is_anchored,
            baseline: self.baseline.as_ref().map(RawBaseline::new),
        })
    }

    fn decode(value: Bytes) -> Option<Self> {
        let raw = RawFeed::decode(value).ok()?;
        let topic = (raw.pubsub_topic.parse().ok()?, raw.content_topic.parse().ok()?);
        let baseline = match raw.baseline {
            Some(baseline) => Some(baseline.check()?),
            None => None,
        };
        Some(Self {
            topic,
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

/// A message that the application has acknowledged.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct SavedSeen {
    #[prost(sint64, tag = "1")]
    pub(crate) stamp: i64,
    /// Its place in the order of eviction.
    #[prost(sint64, tag = "2")]
    pub(crate) age: i64,
}

/// A peer that was found, and has worked.
#[derive(Debug)]
pub(crate) struct SavedPeer {
    pub(crate) record: NodeRecord,
    /// It came from a source that may name private addresses.
    pub(crate) is_local: bool,
}

#[derive(Clone, PartialEq, Message)]
struct RawPeers {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    public: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    local: Vec<Bytes>,
}

impl SavedPeer {
    pub(crate) fn encode_all(peers: &[Self]) -> Bytes {
        let [public, local] = [false, true].map(|is_local| {
            let peers = peers.iter().filter(|peer| peer.is_local == is_local);
            peers.map(|peer| peer.record.as_bytes().clone()).collect()
        });
        encode(&RawPeers { public, local })
    }

    fn decode_all(value: Bytes) -> Option<Vec<Self>> {
        let RawPeers { public, local } = RawPeers::decode(value).ok()?;
        let all = public.iter().map(|it| (it, false)).chain(local.iter().map(|it| (it, true)));
        all.map(|(it, is_local)| Some(Self { record: NodeRecord::from_bytes(it).ok()?, is_local }))
            .collect()
    }
}

pub(crate) fn encode(value: &impl Message) -> Bytes {
    value.encode_to_vec().into()
}

/// Everything that storage holds, checked.
#[derive(Debug, Default)]
pub(crate) struct Saved {
    /// The number of the latest send, if there is a header.
    pub(crate) last_send: Option<u64>,
    pub(crate) peers: Vec<SavedPeer>,
    pub(crate) sends: Vec<(SendId, SavedSend)>,
    pub(crate) feeds: Vec<(FeedId, SavedFeed)>,
    pub(crate) seen: Vec<(FeedId, MessageHash, SavedSeen)>,
}

impl Saved {
    pub(crate) fn read(
        records: BTreeMap<Bytes, Bytes>,
        cluster: u16,
    ) -> Result<Self, RestoreError> {
        if records.is_empty() {
            return Ok(Self::default());
        }
        // The version comes first, since a newer format's records need not be readable.
        let key = Key::Header.encode();
        let last_send = match records.get(&key).and_then(|value| Header::decode(&value[..]).ok()) {
            None | Some(Header { version: 0, .. }) => return Err(RestoreError::Damaged(key)),
            Some(header) if header.version > VERSION => {
                return Err(RestoreError::Newer(header.version));
            }
            Some(header) if header.cluster != u32::from(cluster) => {
                return Err(RestoreError::OtherCluster(header.cluster));
            }
            Some(header) => Some(header.last_send),
        };
        let mut saved = Self { last_send, ..Self::default() };
        for (key, value) in records.into_iter().filter(|(key, _)| !channel::owns_key(key)) {
            saved.add(&key, value).ok_or(RestoreError::Damaged(key))?;
        }
        Ok(saved)
    }

    fn add(&mut self, key: &[u8], value: Bytes) -> Option<()> {
        match Key::decode(key)? {
            Key::Header => {}
            Key::Peers => self.peers = SavedPeer::decode_all(value)?,
            Key::Send(id) => self.sends.push((id, SavedSend::decode(value)?)),
            Key::Feed(id) => self.feeds.push((id, SavedFeed::decode(value)?)),
            Key::Seen(id, hash) => self.seen.push((id, hash, SavedSeen::decode(value).ok()?)),
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(records: &[(&'static [u8], &'static [u8])]) -> Result<(), RestoreError> {
        let records = records.iter().map(|(key, value)| (Bytes::from(*key), Bytes::from(*value)));
        Saved::read(records.collect(), 5).map(drop)
    }

    #[test]
    fn foreign_newer_and_damaged_states_are_told_apart() {
        let header: (&[u8], &[u8]) = (b"version", b"\x08\x01\x10\x05");
        assert_eq!(read(&[header]), Ok(()));
        assert_eq!(read(&[(b"?", b""), (b"version", b"\x08\x02")]), Err(RestoreError::Newer(2)));
        assert_eq!(read(&[(b"version", b"\x08\x01\x10\x06")]), Err(RestoreError::OtherCluster(6)));
        assert_eq!(read(&[(b"other", b"")]), Err(RestoreError::Damaged("version".into())));
        let key = b"f\0\0\0\0\0\0\0\x01";
        assert_eq!(read(&[header, (key, b"\xff")]), Err(RestoreError::Damaged(key[..].into())));
    }
}
