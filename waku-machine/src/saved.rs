//! What the client keeps in storage, as keys and values in format version 1.
//!
//! The values are protobuf, with times in Unix nanoseconds. No value holds a monotonic time, which
//! would mean nothing after a restart, or a key pair. Later releases must read what this one
//! writes, so no key and no field number may change. `docs/formats.md` describes the records.
//!
//! Most kinds of record have two types here. The `Saved` type is what the parts of the client use,
//! and the `Raw` type is its protobuf encoding.

mod feed;
mod ids;
mod key;
mod peers;
mod send;

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use prost::Message;
use waku_proto::{Bytes, MessageHash};

pub(crate) use self::feed::{SavedFeed, SavedSeen};
pub(crate) use self::ids::SavedIds;
pub(crate) use self::key::Key;
pub(crate) use self::peers::SavedPeer;
pub(crate) use self::send::SavedSend;
use crate::config::ConfigError;
use crate::ids::{FeedId, SendId};

/// The version of the format that this build writes, and the newest that it reads.
const VERSION: u32 = 1;

/// One batch of changes for storage. It must be applied as a whole, or not at all.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(transparent)]
pub struct Changes {
    records: BTreeMap<Bytes, Option<Bytes>>,
    /// Only a channel sets this, and recordings leave channels out.
    #[serde(skip)]
    must_erase: bool,
}

impl Changes {
    /// Lists each key once, with its new value, or with `None` if it is to be deleted. A key that
    /// is to be deleted need not exist in storage.
    pub fn iter(&self) -> impl Iterator<Item = (&Bytes, Option<&Bytes>)> {
        self.records.iter().map(|(key, value)| (key, value.as_ref()))
    }

    /// Whether the application has asked for something to be forgotten. Storage should then also
    /// erase what its files still hold of deleted records, as by SQLite's `VACUUM`.
    pub fn must_erase(&self) -> bool {
        self.must_erase
    }

    /// Marks this batch as one that [must erase](Self::must_erase).
    #[must_use]
    pub fn erasing(self) -> Self {
        Self { must_erase: true, ..self }
    }

    pub(crate) fn put(&mut self, key: Key, value: Bytes) {
        self.records.insert(key.encode(), Some(value));
    }

    pub(crate) fn delete(&mut self, key: Key) {
        self.records.insert(key.encode(), None);
    }

    /// `last_send` is the number of the latest send.
    pub(crate) fn put_header(&mut self, cluster: u16, last_send: u64) {
        let header = Header { version: VERSION, cluster: cluster.into(), last_send };
        self.put(Key::Header, encode(&header));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.records.is_empty()
    }
}

/// Adds a [channel's batch](crate::channel::Batch) to the client's, so that both are saved
/// together.
impl Extend<(Bytes, Option<Bytes>)> for Changes {
    fn extend<I: IntoIterator<Item = (Bytes, Option<Bytes>)>>(&mut self, changes: I) {
        self.records.extend(changes);
    }
}

/// Why a client cannot start from what storage holds. Leave the storage as it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RestoreError {
    /// A setting is wrong, so the saved state was not looked at.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The state was saved in this format version, which is newer than this build can read.
    #[error(
        "the saved state has format version {0}, but this build reads only up to {VERSION}: upgrade it"
    )]
    Newer(u32),
    /// The state was saved by a client on this cluster, which is not the configured one.
    #[error("the saved state belongs to cluster {0}: use that cluster, or a different state")]
    OtherCluster(u32),
    /// The record with this key is unreadable, or is missing.
    #[error("the saved state is damaged: its record \"{}\" cannot be read", .0.escape_ascii())]
    Damaged(Bytes),
}

/// The record that every saved state has.
#[derive(Clone, PartialEq, Message)]
struct Header {
    /// The version of the format of all the records. It is never 0.
    #[prost(uint32, tag = "1")]
    version: u32,
    /// The cluster of the client that saved the state.
    #[prost(uint32, tag = "2")]
    cluster: u32,
    /// The number of the latest send, so that no id is given again after a restart.
    #[prost(uint64, tag = "3")]
    last_send: u64,
}

impl Header {
    /// Finds the header among `records`, and checks that a client on `cluster` can use them.
    fn read(records: &BTreeMap<Bytes, Bytes>, cluster: u16) -> Result<Self, RestoreError> {
        let key = Key::Header.encode();
        let header = records.get(&key).and_then(|value| Self::decode(&value[..]).ok());
        match header {
            None | Some(Self { version: 0, .. }) => Err(RestoreError::Damaged(key)),
            Some(header) if header.version > VERSION => Err(RestoreError::Newer(header.version)),
            Some(header) if header.cluster != u32::from(cluster) => {
                Err(RestoreError::OtherCluster(header.cluster))
            }
            Some(header) => Ok(header),
        }
    }
}

/// Encodes the value of a record.
pub(crate) fn encode(value: &impl Message) -> Bytes {
    value.encode_to_vec().into()
}

/// All the client's records in storage, decoded and checked.
#[derive(Debug, Default)]
pub(crate) struct Saved {
    /// The number of the latest send, or `None` if storage is empty and so has no header yet.
    pub(crate) last_send: Option<u64>,
    /// The discovered peers that have worked.
    pub(crate) peers: Vec<SavedPeer>,
    /// The messages that are still to be sent or confirmed, oldest first.
    pub(crate) sends: Vec<(SendId, SavedSend)>,
    /// The positions of the subscribed topics.
    pub(crate) feeds: Vec<(FeedId, SavedFeed)>,
    /// The messages of each feed that the application has acknowledged.
    pub(crate) seen: Vec<(FeedId, MessageHash, SavedSeen)>,
    /// The RLN message ids that each member has used.
    pub(crate) ids: Vec<(u64, SavedIds)>,
}

impl Saved {
    /// Decodes what storage holds for a client on `cluster`. The records of channels are passed
    /// over.
    pub(crate) fn read(
        records: BTreeMap<Bytes, Bytes>,
        cluster: u16,
    ) -> Result<Self, RestoreError> {
        if records.is_empty() {
            return Ok(Self::default());
        }
        // The header is checked first, since the other records of a newer format may be unreadable.
        let header = Header::read(&records, cluster)?;
        let mut saved = Self { last_send: Some(header.last_send), ..Self::default() };
        for (key, value) in records {
            if !key::belongs_to_a_channel(&key) {
                saved.add(&key, value).ok_or(RestoreError::Damaged(key))?;
            }
        }
        Ok(saved)
    }

    /// Decodes one record and adds it. Returns `None` if its key or its value is unreadable.
    fn add(&mut self, key: &[u8], value: Bytes) -> Option<()> {
        match Key::decode(key)? {
            Key::Header => {}
            Key::Peers => self.peers = SavedPeer::decode_all(value)?,
            Key::Send(id) => self.sends.push((id, SavedSend::decode(value)?)),
            Key::Feed(id) => self.feeds.push((id, SavedFeed::decode(value)?)),
            Key::Seen(id, hash) => self.seen.push((id, hash, SavedSeen::decode(value).ok()?)),
            Key::Ids(member) => self.ids.push((member, SavedIds::decode(value)?)),
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Record = (&'static [u8], &'static [u8]);

    /// The header of a state in format version 1, on cluster 5.
    const HEADER: Record = (b"version", b"\x08\x01\x10\x05");

    /// Reads the records as a client on cluster 5 does.
    fn read(records: &[Record]) -> Result<(), RestoreError> {
        let records = records.iter().map(|(key, value)| (Bytes::from(*key), Bytes::from(*value)));
        Saved::read(records.collect(), 5).map(drop)
    }

    #[test]
    fn state_needs_a_header_and_nothing_else() {
        assert_eq!(read(&[HEADER]), Ok(()));
        assert_eq!(read(&[(b"other", b"")]), Err(RestoreError::Damaged("version".into())));
    }

    #[test]
    fn newer_state_is_not_called_damaged_for_records_that_we_cannot_read() {
        let header_of_version_2: Record = (b"version", b"\x08\x02");
        assert_eq!(read(&[(b"?", b""), header_of_version_2]), Err(RestoreError::Newer(2)));
    }

    #[test]
    fn state_of_another_cluster_is_refused() {
        let header_of_cluster_6: Record = (b"version", b"\x08\x01\x10\x06");
        assert_eq!(read(&[header_of_cluster_6]), Err(RestoreError::OtherCluster(6)));
    }

    #[test]
    fn damaged_record_is_named_by_its_key() {
        let key = b"f\0\0\0\0\0\0\0\x01";
        assert_eq!(read(&[HEADER, (key, b"\xff")]), Err(RestoreError::Damaged(key[..].into())));
    }
}
