//! The value of a channel's record, and its conversions.

use alloc::string::String;
use alloc::vec::Vec;

use waku_proto::cipher::{KeyId, Sealed, Signer};
use waku_proto::sds::{self, MessageId, ParticipantId};
use waku_proto::{Bytes, MessageHash, Timestamp};

use super::VERSION;
use crate::channel::held::HeldMessage;
use crate::channel::item::{Acknowledged, Gap, GapCause, Item, Lost, Received};
use crate::channel::log::Logged;
use crate::channel::outbox::{Pending, Provenance};
use crate::channel::past::Past;
use crate::channel::pieces;
use crate::channel::settled::Reason;

/// The `kind` of an unread message, or of a loss if it has no body.
const MESSAGE: u32 = 0;
const ACKNOWLEDGED: u32 = 1;
/// The `kind` of an unread gap is this, plus the place of its cause in [`GAP_CAUSES`].
const FIRST_GAP: u32 = 2;
const GAP_CAUSES: [GapCause; 4] =
    [GapCause::BeforeStart, GapCause::OtherKey, GapCause::Unavailable, GapCause::TooOld];
/// The `kind` of a settled id is the place of its reason here.
const REASONS: [Reason; 3] = [Reason::GivenUp, Reason::Withdrawn, Reason::OtherKey];
/// The `kind` of a send that was saved before it had been sealed.
const UNSEALED: u32 = 1;

/// The value of every key. Each kind of key uses only some of the fields. The methods whose names
/// start with `to_` return `None` if the record is damaged.
#[derive(Clone, PartialEq, prost::Message)]
pub(in crate::channel) struct Record {
    #[prost(uint32, tag = "1")]
    pub(super) format: u32,
    #[prost(string, tag = "2")]
    pub(super) id: String,
    #[prost(string, tag = "3")]
    pub(super) sender: String,
    #[prost(uint64, optional, tag = "4")]
    pub(super) clock: Option<u64>,
    #[prost(bytes = "vec", optional, tag = "5")]
    hash: Option<Vec<u8>>,
    #[prost(bool, tag = "6")]
    pub(super) is_head: bool,
    /// An SDS message, or for an unread item only its content.
    #[prost(bytes = "bytes", tag = "7")]
    body: Bytes,
    #[prost(bytes = "vec", optional, tag = "8")]
    signer: Option<Vec<u8>>,
    /// The sealed payload of each piece. Format 1 has one, and only for a signed message.
    #[prost(bytes = "bytes", repeated, tag = "9")]
    sealed: Vec<Bytes>,
    #[prost(uint32, tag = "10")]
    sealed_version: u32,
    #[prost(bool, tag = "11")]
    is_recovered: bool,
    /// When a send expires, a gap ends, or the channel was first joined.
    #[prost(sint64, tag = "12")]
    end: i64,
    #[prost(fixed64, optional, tag = "13")]
    key: Option<u64>,
    #[prost(uint32, tag = "14")]
    kind: u32,
    #[prost(string, repeated, tag = "15")]
    acknowledged_by: Vec<String>,
    /// The hash of each piece of a send. That of a piece which no node has taken is empty.
    #[prost(bytes = "vec", repeated, tag = "16")]
    piece_hashes: Vec<Vec<u8>>,
    /// When a gap or the wanted past starts.
    #[prost(sint64, tag = "17")]
    start: i64,
    #[prost(sint64, optional, tag = "18")]
    unread_from: Option<i64>,
    #[prost(sint64, optional, tag = "19")]
    unopened_from: Option<i64>,
}

/// The place of `value` in `all`.
fn place<T: PartialEq>(all: &[T], value: &T) -> u32 {
    all.iter().take_while(|other| *other != value).count() as u32
}

/// The header, the past and the log.
impl Record {
    pub(in crate::channel) fn header(me: &ParticipantId, forgotten_up_to: Option<u64>) -> Self {
        Self {
            format: VERSION,
            sender: me.as_str().into(),
            clock: forgotten_up_to,
            ..Self::default()
        }
    }

    fn of_id(id: &MessageId) -> Self {
        Self { id: id.as_str().into(), ..Self::default() }
    }

    pub(in crate::channel) fn of_past(past: &Past) -> Self {
        let unread_from = past.unread_from.into_iter().chain(past.reread_from).min();
        Self {
            start: past.since.as_nanos(),
            end: past.joined_at.as_nanos(),
            unread_from: unread_from.map(Timestamp::as_nanos),
            unopened_from: past.unopened_from.map(Timestamp::as_nanos),
            key: past.keys,
            ..Self::default()
        }
    }

    pub(super) fn to_past(&self) -> Past {
        Past {
            since: Timestamp::from_nanos(self.start),
            joined_at: Timestamp::from_nanos(self.end),
            unread_from: self.unread_from.map(Timestamp::from_nanos),
            reread_from: None,
            unread_until: None,
            unopened_from: self.unopened_from.map(Timestamp::from_nanos),
            keys: self.key,
        }
    }

    pub(in crate::channel) fn of_settled(id: &MessageId, reason: Reason) -> Self {
        Self { kind: place(&REASONS, &reason), ..Self::of_id(id) }
    }

    pub(super) fn to_reason(&self) -> Option<Reason> {
        REASONS.get(self.kind as usize).copied()
    }

    pub(in crate::channel) fn of_entry(entry: &Logged, is_head: bool) -> Self {
        Self {
            sender: entry.sender.as_str().into(),
            clock: Some(entry.clock),
            hash: entry.hash.map(|hash| hash.as_bytes().into()),
            is_head,
            key: entry.key.map(KeyId::to_bits),
            acknowledged_by: entry.acknowledged_by.iter().map(|by| by.as_str().into()).collect(),
            ..Self::of_id(&entry.id)
        }
    }

    pub(super) fn to_entry(&self) -> Option<Logged> {
        let acknowledged_by = self.acknowledged_by.iter().map(|by| by.parse().ok());
        Some(Logged {
            id: self.id.parse().ok()?,
            sender: self.sender.parse().ok()?,
            clock: self.clock?,
            hash: self.to_hash()?,
            key: self.key.map(KeyId::from_bits),
            acknowledged_by: acknowledged_by.collect::<Option<_>>()?,
        })
    }

    /// The outer `None` means that the record is damaged, and the inner that it has no hash.
    fn to_hash(&self) -> Option<Option<MessageHash>> {
        self.hash.as_deref().map(MessageHash::try_from).transpose().ok()
    }
}

/// Messages and sends.
impl Record {
    pub(in crate::channel) fn of_held(held: &HeldMessage) -> Self {
        Self {
            body: held.message.to_bytes(),
            hash: held.hash.map(|hash| hash.as_bytes().into()),
            signer: held.signer.as_ref().map(|signer| signer.as_bytes().into()),
            sealed: held.sealed.iter().map(|sealed| sealed.payload.clone()).collect(),
            sealed_version: held.sealed.first().map_or(0, |sealed| sealed.version),
            key: held.key.map(KeyId::to_bits),
            is_recovered: held.is_recovered,
            ..Self::default()
        }
    }

    /// A message with a Lamport time and content.
    pub(super) fn to_held(&self) -> Option<HeldMessage> {
        self.to_any_message()
            .filter(|held| held.message.clock.is_some() && !held.message.content.is_empty())
            .filter(|held| held.sealed.is_empty() || held.is_sealed())
    }

    pub(super) fn to_piece(&self) -> Option<HeldMessage> {
        self.to_any_message().filter(|held| pieces::segment_in(&held.message).is_some())
    }

    fn to_any_message(&self) -> Option<HeldMessage> {
        let to_sealed = |payload: &Bytes| Sealed::new(payload.clone(), self.sealed_version);
        Some(HeldMessage {
            message: sds::Message::from_bytes(self.body.clone()).ok()?,
            hash: self.to_hash()?,
            signer: self.signer.as_deref().map(Signer::new),
            key: self.key.map(KeyId::from_bits),
            sealed: self.sealed.iter().map(to_sealed).collect(),
            is_recovered: self.is_recovered,
        })
    }

    pub(in crate::channel) fn of_send(held: &HeldMessage, expires: Timestamp) -> Self {
        Self { end: expires.as_nanos(), ..Self::of_held(held) }
    }

    pub(in crate::channel) fn of_unsealed(held: &HeldMessage, expires: Timestamp) -> Self {
        Self { kind: UNSEALED, sealed: Vec::new(), ..Self::of_send(held, expires) }
    }

    pub(super) fn to_send(&self) -> Option<Pending> {
        let held = self.to_held()?;
        let provenance =
            if self.kind == UNSEALED { Provenance::SavedUnsealed } else { Provenance::Saved };
        let send = Pending::saved(held.id().clone(), Some(held), Timestamp::from_nanos(self.end));
        Some(send.with_provenance(provenance))
    }

    pub(in crate::channel) fn of_copies(
        id: &MessageId,
        expires: Timestamp,
        hashes: impl Iterator<Item = Option<MessageHash>>,
    ) -> Self {
        let to_bytes =
            |hash: Option<MessageHash>| hash.map_or(Vec::new(), |it| it.as_bytes().into());
        Self {
            end: expires.as_nanos(),
            piece_hashes: hashes.map(to_bytes).collect(),
            ..Self::of_id(id)
        }
    }

    /// Adds these copies to `send`. If that has no record of its own, a Store had it.
    pub(super) fn to_send_with_copies(&self, send: Option<Pending>) -> Option<Pending> {
        let id: MessageId = self.id.parse().ok()?;
        let expires = Timestamp::from_nanos(self.end);
        let to_hash = |bytes: &Vec<u8>| match &bytes[..] {
            [] => Some(None),
            bytes => MessageHash::try_from(bytes).ok().map(Some),
        };
        let hashes = self.piece_hashes.iter().map(to_hash).collect::<Option<_>>()?;
        let send = send.unwrap_or_else(|| Pending::saved(id.clone(), None, expires));
        send.with_copies(&id, expires, hashes)
    }
}

/// Unread items.
impl Record {
    /// There is no record for an item that would mean nothing after a restart.
    pub(in crate::channel) fn of_item(item: &Item) -> Option<Self> {
        Some(match item {
            Item::Arriving(_) => return None,
            Item::Message(received) if received.is_ephemeral() => return None,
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
            Item::Acknowledged(Acknowledged { id, by }) => {
                Self { kind: ACKNOWLEDGED, sender: by.as_str().into(), ..Self::of_id(id) }
            }
            Item::Gap(Gap { start, end, cause }) => Self {
                kind: FIRST_GAP + place(&GAP_CAUSES, cause),
                start: start.as_nanos(),
                end: end.as_nanos(),
                ..Self::default()
            },
        })
    }

    pub(super) fn to_item(&self) -> Option<Item> {
        let id = self.id.parse().ok();
        let sender = self.sender.parse().ok();
        Some(match self.kind {
            MESSAGE if self.body.is_empty() => Item::Lost(Lost { id: id?, sender }),
            MESSAGE => Item::Message(Received {
                id: id?,
                sender: sender?,
                clock: self.clock,
                content: self.body.clone(),
                signer: self.signer.as_deref().map(Signer::new),
                hash: self.to_hash()?,
                is_recovered: self.is_recovered,
            }),
            ACKNOWLEDGED => Item::Acknowledged(Acknowledged { id: id?, by: sender? }),
            kind => Item::Gap(Gap {
                start: Timestamp::from_nanos(self.start),
                end: Timestamp::from_nanos(self.end),
                cause: *GAP_CAUSES.get((kind - FIRST_GAP) as usize)?,
            }),
        })
    }
}
