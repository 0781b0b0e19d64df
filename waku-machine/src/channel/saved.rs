//! What a channel keeps in storage: keys and values, in format version 2.
//!
//! Format 2 only adds keys and fields to format 1, so one reader serves both.

mod record;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use prost::Message as _;
use sha2::{Digest, Sha256};
use waku_proto::Bytes;
use waku_proto::sds::{MessageId, ParticipantId};

pub(super) use self::record::Record;
use super::config::Config;
use super::held::HeldMessage;
use super::item::Item;
use super::log::Logged;
use super::outbox::Pending;
use super::past::Past;
use super::settled::Reason;
use crate::config::ConfigError;

pub(super) const VERSION: u32 = 2;
/// The first byte of every channel's keys. None of the client's keys starts with it.
const FIRST_BYTE: u8 = b'c';
/// The length of a [`Prefix`]: the first byte, and 16 bytes of a hash.
const PREFIX_LEN: usize = 17;

/// Whether a key in storage is some channel's, and not the client's.
pub fn owns_key(key: &[u8]) -> bool {
    key.first() == Some(&FIRST_BYTE)
}

/// Whether a key in storage belongs to the channel with these settings.
pub(crate) fn keys_of(config: &Config) -> impl Fn(&[u8]) -> bool + use<> {
    let prefix = Prefix::of(config);
    move |key| key.starts_with(&prefix.0)
}

/// Whether a record is the header of a channel that was saved in format 1.
pub(crate) fn is_header_of_format_1(key: &[u8], value: &[u8]) -> bool {
    let is_header = owns_key(key) && key.get(PREFIX_LEN..) == Some(b"h");
    is_header && Version::decode(value).is_ok_and(|version| version.format == 1)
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
            Key::Past => (b'p', &[]),
            Key::Copies(number) => (b'r', &number.to_be_bytes()),
            Key::Piece(id) => (b's', id.as_str().as_bytes()),
            Key::Settled(number) => (b'x', &number.to_be_bytes()),
        };
        [&self.0[..], &[kind], rest].concat().into()
    }

    fn decode(self, key: &[u8]) -> Option<Key> {
        let (kind, rest) = key.strip_prefix(&self.0)?.split_first()?;
        // New numbers count up from the highest that is restored, so that must leave room.
        let number = rest.try_into().ok().map(u64::from_be_bytes).filter(|it| *it < u64::MAX / 2);
        let id = || str::from_utf8(rest).ok()?.parse().ok();
        match kind {
            b'h' => rest.is_empty().then_some(Key::Header),
            b'l' => number.map(Key::LogEntry),
            b'm' => number.map(Key::Body),
            b'o' => number.map(Key::Send),
            b'u' => number.map(Key::Unread),
            b'w' => id().map(Key::Waiting),
            b'p' => rest.is_empty().then_some(Key::Past),
            b'r' => number.map(Key::Copies),
            b's' => id().map(Key::Piece),
            b'x' => number.map(Key::Settled),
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
    /// One of our messages that has no outcome yet, until a Store has it.
    Send(u64),
    /// The hashes under which nodes have taken the pieces of the send with this number.
    Copies(u64),
    /// How much of the time before the first join is wanted, and has been read.
    Past,
    /// A piece of a large message that is not whole yet.
    Piece(MessageId),
    /// An item that the application has not acknowledged.
    Unread(u64),
    /// A received message that waits for earlier ones.
    Waiting(MessageId),
    /// The id of an absent message that is not waited for.
    Settled(u64),
}

/// Everything that storage holds of one channel, checked, and in the order of its keys.
#[derive(Debug, Default)]
pub(super) struct Saved {
    /// Our id in the channel. It is `None` if nothing has been saved yet.
    pub(super) me: Option<ParticipantId>,
    /// The format in which the header was written.
    pub(super) format: u32,
    pub(super) forgotten_up_to: Option<u64>,
    pub(super) past: Past,
    pub(super) entries: Vec<SavedEntry>,
    pub(super) bodies: Vec<(u64, HeldMessage)>,
    pub(super) sends: BTreeMap<u64, Pending>,
    pub(super) unread: Vec<(u64, Item)>,
    pub(super) waiting: Vec<HeldMessage>,
    pub(super) pieces: Vec<HeldMessage>,
    pub(super) settled: Vec<(u64, MessageId, Reason)>,
    /// The ids in `entries` and `waiting`. One that comes twice is a sign of damage.
    known_ids: BTreeSet<MessageId>,
    /// The ids in `sends`. One that comes twice is a sign of damage.
    sent_ids: BTreeSet<MessageId>,
}

#[derive(Debug)]
pub(super) struct SavedEntry {
    pub(super) number: u64,
    pub(super) entry: Logged,
    pub(super) is_head: bool,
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
                self.format = record.format;
                self.forgotten_up_to = record.clock;
            }
            Key::LogEntry(number) => {
                let entry = record.to_entry()?;
                insert_new(&mut self.known_ids, &entry.id)?;
                self.entries.push(SavedEntry { number, entry, is_head: record.is_head });
            }
            Key::Body(number) => self.bodies.push((number, record.to_held()?)),
            Key::Send(number) => {
                let send = record.to_send()?;
                insert_new(&mut self.sent_ids, send.id())?;
                self.sends.insert(number, send);
            }
            // These keys come after those of the sends.
            Key::Copies(number) => {
                let send = self.sends.remove(&number);
                let is_new = send.is_none();
                let send = record.to_send_with_copies(send)?;
                if is_new {
                    insert_new(&mut self.sent_ids, send.id())?;
                }
                self.sends.insert(number, send);
            }
            Key::Past => self.past = record.to_past(),
            Key::Piece(id) => self.pieces.push(record.to_piece().filter(|it| *it.id() == id)?),
            Key::Unread(number) => self.unread.push((number, record.to_item()?)),
            Key::Waiting(id) => {
                let held = record.to_held().filter(|held| *held.id() == id)?;
                insert_new(&mut self.known_ids, &id)?;
                self.waiting.push(held);
            }
            Key::Settled(number) => {
                self.settled.push((number, record.id.parse().ok()?, record.to_reason()?));
            }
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
