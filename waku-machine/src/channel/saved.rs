//! What a channel keeps in storage: keys and values, in format version 1.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;
use alloc::vec::Vec;

use prost::Message as _;
use sha2::{Digest, Sha256};
use waku_proto::cipher::{Sealed, Signer};
use waku_proto::sds::{self, MessageId, ParticipantId};
use waku_proto::{Bytes, MessageHash, Timestamp};

use super::boundary::Signed;
use super::config::Config;
use super::held::HeldMessage;
use super::item::{Item, Lost, Received};
use super::log::LogEntry;
use crate::config::ConfigError;

const VERSION: u32 = 1;
/// The first byte of every channel's keys. None of the client's keys starts with it.
const FIRST_BYTE: u8 = b'c';
/// The length of a [`Prefix`]: the first byte, and 16 bytes of a hash.
const PREFIX_LEN: usize = 17;

/// Whether a key in storage is some channel's, and not the client's.
pub fn owns_key(key: &[u8]) -> bool {
    key.first() == Some(&FIRST_BYTE)
}

/// Why a channel cannot start from what storage holds. Leave the storage as it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RestoreError {
    /// A setting of the channel cannot be used.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The channel was saved in this format version, which is newer than this build can read.
    #[error(
        "the saved channel has format version {0}, but this build reads only up to {VERSION}: upgrade it"
    )]
    Newer(u32),
    /// The channel was saved under this participant id, but the settings name another.
    #[error("the saved channel belongs to participant {:?}: use that id, or a different state", .0.as_str())]
    OtherParticipant(ParticipantId),
    /// The record with this key is unreadable, or missing.
    #[error("the saved channel is damaged: its record \"{}\" cannot be read", .0.escape_ascii())]
    Damaged(Bytes),
}

/// The bytes with which all keys of one channel start. They follow from its topic and its name.
#[derive(Clone, Copy, Debug)]
pub(super) struct Prefix([u8; PREFIX_LEN]);

impl Prefix {
    pub(super) fn of(config: &Config) -> Self {
        let topic = Sha256::digest(config.topic.as_str());
        let digest = Sha256::new_with_prefix(topic).chain_update(config.name.as_str()).finalize();
        let mut prefix = [FIRST_BYTE; PREFIX_LEN];
        prefix[1..].copy_from_slice(&digest[..PREFIX_LEN - 1]);
        Self(prefix)
    }

    pub(super) fn encode(self, key: &Key) -> Bytes {
        let (kind, rest): (u8, &[u8]) = match key {
            Key::Header => (b'h', &[]),
            Key::LogEntry(number) => (b'l', &number.to_be_bytes()),
            Key::Body(number) => (b'm', &number.to_be_bytes()),
            Key::Send(number) => (b'o', &number.to_be_bytes()),
            Key::Unread(number) => (b'u', &number.to_be_bytes()),
            Key::Waiting(id) => (b'w', id.as_str().as_bytes()),
            Key::Lost(number) => (b'x', &number.to_be_bytes()),
        };
        [&self.0[..], &[kind], rest].concat().into()
    }

    fn decode(self, key: &[u8]) -> Option<Key> {
        let (kind, rest) = key.strip_prefix(&self.0)?.split_first()?;
        // New numbers count up from the highest that is restored, so that must leave room.
        let number = rest.try_into().ok().map(u64::from_be_bytes).filter(|it| *it < u64::MAX / 2);
        match kind {
            b'h' => rest.is_empty().then_some(Key::Header),
            b'l' => number.map(Key::LogEntry),
            b'm' => number.map(Key::Body),
            b'o' => number.map(Key::Send),
            b'u' => number.map(Key::Unread),
            b'w' => str::from_utf8(rest).ok()?.parse().ok().map(Key::Waiting),
            b'x' => number.map(Key::Lost),
            _ => None,
        }
    }
}

/// What a record is about. Each number counts the records of its own kind.
#[derive(Debug)]
pub(super) enum Key {
    /// The format's version, our id, and how far the log has forgotten.
    Header,
    /// An entry of the log.
    LogEntry(u64),
    /// The whole message of the log entry with this number, which is kept for repairs.
    Body(u64),
    /// One of our messages that has no outcome yet.
    Send(u64),
    /// An item that the application has not acknowledged.
    Unread(u64),
    /// A received message that waits for earlier ones.
    Waiting(MessageId),
    /// The id of a message that has been given up.
    Lost(u64),
}

/// The value of every key. Each kind of key uses only some of the fields. The methods whose names
/// start with `to_` return `None` if the record is damaged.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Record {
    #[prost(uint32, tag = "1")]
    format: u32,
    #[prost(string, tag = "2")]
    id: String,
    #[prost(string, tag = "3")]
    sender: String,
    #[prost(uint64, optional, tag = "4")]
    clock: Option<u64>,
    #[prost(bytes = "vec", optional, tag = "5")]
    hash: Option<Vec<u8>>,
    #[prost(bool, tag = "6")]
    is_head: bool,
    /// An SDS message, or for an unread item only its content.
    #[prost(bytes = "bytes", tag = "7")]
    body: Bytes,
    #[prost(bytes = "vec", optional, tag = "8")]
    signer: Option<Vec<u8>>,
    #[prost(bytes = "bytes", tag = "9")]
    signed_payload: Bytes,
    #[prost(uint32, tag = "10")]
    signed_version: u32,
    #[prost(bool, tag = "11")]
    is_recovered: bool,
    #[prost(sint64, tag = "12")]
    expires: i64,
}

impl Record {
    pub(super) fn header(me: &ParticipantId, forgotten_up_to: Option<u64>) -> Self {
        Self {
            format: VERSION,
            sender: me.as_str().into(),
            clock: forgotten_up_to,
            ..Self::default()
        }
    }

    pub(super) fn of_id(id: &MessageId) -> Self {
        Self { id: id.as_str().into(), ..Self::default() }
    }

    pub(super) fn of_entry(entry: &LogEntry, is_head: bool) -> Self {
        Self {
            sender: entry.sender.as_str().into(),
            clock: Some(entry.clock),
            hash: entry.hash.map(|hash| hash.as_bytes().into()),
            is_head,
            ..Self::of_id(&entry.id)
        }
    }

    fn to_entry(&self) -> Option<LogEntry> {
        let id = self.id.parse().ok()?;
        let sender = self.sender.parse().ok()?;
        Some(LogEntry { id, sender, clock: self.clock?, hash: self.to_hash()? })
    }

    pub(super) fn of_held(held: &HeldMessage) -> Self {
        let signed = held.signed.as_ref();
        Self {
            body: held.message.to_bytes(),
            hash: held.hash.map(|hash| hash.as_bytes().into()),
            signer: signed.map(|it| it.signer.as_bytes().into()),
            signed_payload: signed.map(|it| it.original.payload.clone()).unwrap_or_default(),
            signed_version: signed.map_or(0, |it| it.original.version),
            is_recovered: held.is_recovered,
            ..Self::default()
        }
    }

    fn to_held(&self) -> Option<HeldMessage> {
        let message = sds::Message::from_bytes(self.body.clone()).ok();
        let original = Sealed::new(self.signed_payload.clone(), self.signed_version);
        Some(HeldMessage {
            message: message.filter(|it| it.clock.is_some() && !it.content.is_empty())?,
            hash: self.to_hash()?,
            signed: self.signer.as_deref().map(|key| Signed { signer: Signer::new(key), original }),
            is_recovered: self.is_recovered,
        })
    }

    pub(super) fn of_send(held: &HeldMessage, expires: Timestamp) -> Self {
        Self { expires: expires.as_nanos(), ..Self::of_held(held) }
    }

    pub(super) fn of_item(item: &Item) -> Self {
        match item {
            Item::Message(received) => Self {
                sender: received.sender.as_str().into(),
                clock: received.clock,
                hash: received.hash.map(|hash| hash.as_bytes().into()),
                body: received.content.clone(),
                signer: received.signer.as_ref().map(|signer| signer.as_bytes().into()),
                is_recovered: received.is_recovered,
                ..Self::of_id(&received.id)
            },
            Item::Lost(Lost { id, sender }) => Self {
                sender: sender.as_ref().map_or("", ParticipantId::as_str).into(),
                ..Self::of_id(id)
            },
        }
    }

    fn to_item(&self) -> Option<Item> {
        let id = self.id.parse().ok()?;
        let sender = self.sender.parse().ok();
        if self.body.is_empty() {
            return Some(Item::Lost(Lost { id, sender }));
        }
        Some(Item::Message(Received {
            id,
            sender: sender?,
            clock: self.clock,
            content: self.body.clone(),
            signer: self.signer.as_deref().map(Signer::new),
            hash: self.to_hash()?,
            is_recovered: self.is_recovered,
        }))
    }

    /// The outer `None` means that the record is damaged, and the inner that it has no hash.
    fn to_hash(&self) -> Option<Option<MessageHash>> {
        self.hash.as_deref().map(MessageHash::try_from).transpose().ok()
    }
}

/// Everything that storage holds of one channel, checked, and in the order of its keys.
#[derive(Debug, Default)]
pub(super) struct Saved {
    /// Our id in the channel. It is `None` if nothing has been saved yet.
    pub(super) me: Option<ParticipantId>,
    pub(super) forgotten_up_to: Option<u64>,
    pub(super) entries: Vec<SavedEntry>,
    pub(super) bodies: Vec<(u64, HeldMessage)>,
    pub(super) sends: Vec<SavedSend>,
    pub(super) unread: Vec<(u64, Item)>,
    pub(super) waiting: Vec<HeldMessage>,
    pub(super) lost: Vec<(u64, MessageId)>,
    /// The ids in `entries` and `waiting`. One that comes twice is a sign of damage.
    known_ids: BTreeSet<MessageId>,
    /// The ids in `sends`. One that comes twice is a sign of damage.
    sent_ids: BTreeSet<MessageId>,
}

#[derive(Debug)]
pub(super) struct SavedEntry {
    pub(super) number: u64,
    pub(super) entry: LogEntry,
    pub(super) is_head: bool,
}

#[derive(Debug)]
pub(super) struct SavedSend {
    pub(super) number: u64,
    pub(super) held: HeldMessage,
    pub(super) expires: Timestamp,
}

/// Adds `id` to `ids`, or returns `None` if it is there already.
fn insert_new(ids: &mut BTreeSet<MessageId>, id: &MessageId) -> Option<()> {
    let is_new = ids.insert(id.clone());
    is_new.then_some(())
}

impl Saved {
    pub(super) fn read(
        config: &Config,
        records: impl IntoIterator<Item = (Bytes, Bytes)>,
    ) -> Result<Self, RestoreError> {
        let prefix = Prefix::of(config);
        let mut saved = Self::default();
        let records: BTreeMap<_, _> =
            records.into_iter().filter(|(key, _)| key.starts_with(&prefix.0)).collect();
        if records.is_empty() {
            return Ok(saved);
        }
        // The version comes first, since a newer format's records need not be readable.
        check_version(prefix, &records)?;
        for (key, value) in records {
            let added = match (prefix.decode(&key), Record::decode(value)) {
                (Some(key), Ok(record)) => saved.add(key, &record),
                _ => None,
            };
            added.ok_or(RestoreError::Damaged(key))?;
        }
        if let Some(stored) = &saved.me
            && let Some(configured) = &config.participant
            && stored != configured
        {
            return Err(RestoreError::OtherParticipant(stored.clone()));
        }
        Ok(saved)
    }

    /// Returns `None` if the record is damaged.
    fn add(&mut self, key: Key, record: &Record) -> Option<()> {
        match key {
            Key::Header => {
                self.me = Some(record.sender.parse().ok()?);
                self.forgotten_up_to = record.clock;
            }
            Key::LogEntry(number) => {
                let entry = record.to_entry()?;
                insert_new(&mut self.known_ids, &entry.id)?;
                self.entries.push(SavedEntry { number, entry, is_head: record.is_head });
            }
            Key::Body(number) => self.bodies.push((number, record.to_held()?)),
            Key::Send(number) => {
                let held = record.to_held()?;
                insert_new(&mut self.sent_ids, held.id())?;
                let expires = Timestamp::from_nanos(record.expires);
                self.sends.push(SavedSend { number, held, expires });
            }
            Key::Unread(number) => self.unread.push((number, record.to_item()?)),
            Key::Waiting(id) => {
                let held = record.to_held().filter(|held| *held.id() == id)?;
                insert_new(&mut self.known_ids, &id)?;
                self.waiting.push(held);
            }
            Key::Lost(number) => self.lost.push((number, record.id.parse().ok()?)),
        }
        Some(())
    }
}

/// Fails unless there is a header, of a format that this build can read.
fn check_version(prefix: Prefix, records: &BTreeMap<Bytes, Bytes>) -> Result<(), RestoreError> {
    let key = prefix.encode(&Key::Header);
    match records.get(&key).and_then(|value| Version::decode(&value[..]).ok()) {
        None | Some(Version { format: 0 }) => Err(RestoreError::Damaged(key)),
        Some(Version { format }) if format > VERSION => Err(RestoreError::Newer(format)),
        Some(_) => Ok(()),
    }
}

/// The one field that every format's header has.
#[derive(Clone, PartialEq, prost::Message)]
struct Version {
    #[prost(uint32, tag = "1")]
    format: u32,
}
