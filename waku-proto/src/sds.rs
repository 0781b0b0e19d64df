//! Scalable Data Sync: the envelope in which a channel's messages travel.
//!
//! This is the layout of the specification and of js-waku. nim-sds uses a different one. The fields
//! from number 100 on are this library's own. Others skip them, and none is needed to read a
//! message.

mod bloom;

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::str::FromStr;

use bytes::Bytes;
use prost::Message as _;

pub use self::bloom::BloomFilter;
use crate::cipher::KeyId;
use crate::{DecodeError, wire};

/// The longest id or retrieval hint, in bytes.
pub const MAX_ID_LEN: usize = 256;
/// The most entries in a history, or in a list of repair requests. js-waku sends 200.
pub const MAX_ENTRIES: usize = 1024;

/// An id is empty or too long.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{what} is {len} bytes long, but must be from 1 to {MAX_ID_LEN}")]
pub struct IdError {
    what: &'static str,
    len: usize,
}

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident, $what:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(Arc<str>);

        impl $name {
            /// The id as it is on the wire.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = IdError;

            fn from_str(text: &str) -> Result<Self, IdError> {
                match text.len() {
                    1..=MAX_ID_LEN => Ok(Self(text.into())),
                    len => Err(IdError { what: $what, len }),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    )*};
}

ids! {
    /// Names a channel among those on one content topic.
    ChannelId, "a channel's name";
    /// Names a message in its channel, however often it is sent.
    MessageId, "a message's id";
    /// Names a participant. SDS does not authenticate it, so anyone can use another's id.
    ParticipantId, "a participant's id";
}

/// A reference to a message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The id of the message that this entry refers to.
    pub id: MessageId,
    /// A hint for retrieving the message, usually the hash of a Waku message that carried it. It is
    /// empty if there is none.
    pub hint: Bytes,
    /// The author of the message, if the entry names one.
    pub sender: Option<ParticipantId>,
    /// The Lamport time of the message, if the entry gives it.
    pub clock: Option<u64>,
    /// The key of the message, if that is known to be another than the key of the message in which
    /// this entry stands.
    pub key: Option<KeyId>,
    /// The author is naming its own message, of which it has seen no acknowledgement.
    pub wants_ack: bool,
}

impl Entry {
    /// A reference that gives nothing but the id.
    pub fn new(id: MessageId) -> Self {
        Self { id, hint: Bytes::new(), sender: None, clock: None, key: None, wants_ack: false }
    }
}

/// One SDS message. A *content* message has a clock and content. A *sync* message has only the
/// clock, and an *ephemeral* one only the content.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// The channel that the message belongs to.
    pub channel: ChannelId,
    /// The message's author. It stays the same when another participant retransmits the message.
    pub sender: ParticipantId,
    /// The message's id, which stays the same in every retransmission.
    pub id: MessageId,
    /// The Lamport timestamp, whose initial value is the Unix time in milliseconds.
    pub clock: Option<u64>,
    /// The causal history: messages that the author had before it sent this one.
    pub history: Vec<Entry>,
    /// A bloom filter of the ids that the author has received, for [`BloomFilter::from_bytes`]. It
    /// is empty if there is none.
    pub filter: Bytes,
    /// Messages that the author is missing, and asks others to retransmit.
    pub repair_requests: Vec<Entry>,
    /// The application's bytes, which are empty in a sync message.
    pub content: Bytes,
    /// Messages that were withdrawn before they left, so that nobody should wait for them.
    pub withdrawn: Vec<MessageId>,
    /// This sync message needs no answer, even from those who have more than it names.
    pub is_reply: bool,
}

impl Message {
    /// A message with no other field set.
    pub fn new(channel: ChannelId, sender: ParticipantId, id: MessageId) -> Self {
        Self {
            channel,
            sender,
            id,
            clock: None,
            history: Vec::new(),
            filter: Bytes::new(),
            repair_requests: Vec::new(),
            content: Bytes::new(),
            withdrawn: Vec::new(),
            is_reply: false,
        }
    }

    /// The protobuf encoding, which is the plaintext of a Waku message's payload.
    pub fn to_bytes(&self) -> Bytes {
        let raw = Raw {
            sender_id: self.sender.as_str().into(),
            message_id: self.id.as_str().into(),
            channel_id: self.channel.as_str().into(),
            lamport_timestamp: self.clock,
            causal_history: self.history.iter().map(RawEntry::from).collect(),
            bloom_filter: self.filter.clone(),
            repair_request: self.repair_requests.iter().map(RawEntry::from).collect(),
            content: self.content.clone(),
            withdrawn: self.withdrawn.iter().map(|id| id.as_str().into()).collect(),
            is_reply: self.is_reply,
        };
        raw.encode_to_vec().into()
    }

    /// The reverse of [`Self::to_bytes`]. The filter and the content share the memory of `bytes`.
    pub fn from_bytes(bytes: Bytes) -> Result<Self, DecodeError> {
        wire::limit_repeats(&bytes, 11, "causal_history", MAX_ENTRIES)?;
        wire::limit_repeats(&bytes, 13, "repair_request", MAX_ENTRIES)?;
        wire::limit_repeats(&bytes, 100, "withdrawn", MAX_ENTRIES)?;
        let raw: Raw = wire::parse(bytes)?;
        Ok(Self {
            channel: id(&raw.channel_id, "channel_id")?,
            sender: id(&raw.sender_id, "sender_id")?,
            id: id(&raw.message_id, "message_id")?,
            clock: raw.lamport_timestamp,
            history: wire::each(raw.causal_history, RawEntry::check)?,
            filter: raw.bloom_filter,
            repair_requests: wire::each(raw.repair_request, RawEntry::check)?,
            content: raw.content,
            withdrawn: wire::each(raw.withdrawn, |text| id(&text, "withdrawn"))?,
            is_reply: raw.is_reply,
        })
    }
}

fn id<T: FromStr>(text: &str, field: &'static str) -> Result<T, DecodeError> {
    text.parse().map_err(|_| match text {
        "" => DecodeError::Missing(field),
        _ => DecodeError::OutOfRange(field),
    })
}

#[derive(Clone, PartialEq, prost::Message)]
struct Raw {
    #[prost(string, tag = "1")]
    sender_id: String,
    #[prost(string, tag = "2")]
    message_id: String,
    #[prost(string, tag = "3")]
    channel_id: String,
    #[prost(uint64, optional, tag = "10")]
    lamport_timestamp: Option<u64>,
    #[prost(message, repeated, tag = "11")]
    causal_history: Vec<RawEntry>,
    #[prost(bytes = "bytes", tag = "12")]
    bloom_filter: Bytes,
    #[prost(message, repeated, tag = "13")]
    repair_request: Vec<RawEntry>,
    #[prost(bytes = "bytes", tag = "20")]
    content: Bytes,
    #[prost(string, repeated, tag = "100")]
    withdrawn: Vec<String>,
    #[prost(bool, tag = "101")]
    is_reply: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
struct RawEntry {
    #[prost(string, tag = "1")]
    message_id: String,
    /// Decoded as a copy, so that keeping an entry does not keep the whole message's buffer alive.
    #[prost(bytes = "vec", tag = "2")]
    retrieval_hint: Vec<u8>,
    #[prost(string, tag = "3")]
    sender_id: String,
    #[prost(uint64, optional, tag = "100")]
    lamport_timestamp: Option<u64>,
    #[prost(fixed64, optional, tag = "101")]
    key_id: Option<u64>,
    #[prost(bool, tag = "102")]
    wants_ack: bool,
}

impl RawEntry {
    fn check(self) -> Result<Entry, DecodeError> {
        if self.retrieval_hint.len() > MAX_ID_LEN {
            return Err(DecodeError::OutOfRange("retrieval_hint"));
        }
        let sender = (!self.sender_id.is_empty()).then(|| id(&self.sender_id, "sender_id"));
        Ok(Entry {
            id: id(&self.message_id, "message_id")?,
            hint: self.retrieval_hint.into_boxed_slice().into(),
            sender: sender.transpose()?,
            clock: self.lamport_timestamp,
            key: self.key_id.map(KeyId::from_bits),
            wants_ack: self.wants_ack,
        })
    }
}

impl From<&Entry> for RawEntry {
    fn from(entry: &Entry) -> Self {
        Self {
            message_id: entry.id.as_str().into(),
            retrieval_hint: entry.hint.to_vec(),
            sender_id: entry.sender.as_ref().map_or("", ParticipantId::as_str).into(),
            lamport_timestamp: entry.clock,
            key_id: entry.key.map(KeyId::to_bits),
            wants_ack: entry.wants_ack,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message() -> Message {
        Message::new("c".parse().unwrap(), "s".parse().unwrap(), "m".parse().unwrap())
    }

    #[test]
    fn fields_have_the_numbers_of_the_specification() {
        let entry = Entry::new("e".parse().unwrap());
        let entry = Entry { hint: "h".into(), sender: "a".parse().ok(), ..entry };
        let message = Message {
            clock: Some(1 << 35),
            history: alloc::vec![entry],
            filter: "f".into(),
            repair_requests: alloc::vec![Entry::new("r".parse().unwrap())],
            content: "!".into(),
            ..message()
        };
        let bytes = b"\x0a\x01s\x12\x01m\x1a\x01c\x50\x80\x80\x80\x80\x80\x01\
            \x5a\x09\x0a\x01e\x12\x01h\x1a\x01a\x62\x01f\x6a\x03\x0a\x01r\xa2\x01\x01!";
        assert_eq!(message.to_bytes(), &bytes[..]);
        assert_eq!(Message::from_bytes(Bytes::from_static(bytes)), Ok(message));
    }

    #[test]
    fn our_own_fields_follow_those_of_the_specification() {
        let entry = Entry {
            clock: Some(5),
            key: Some(KeyId::from_bits(6)),
            wants_ack: true,
            ..Entry::new("e".parse().unwrap())
        };
        let message = Message {
            history: alloc::vec![entry],
            withdrawn: alloc::vec!["w".parse().unwrap()],
            is_reply: true,
            ..message()
        };
        let bytes = b"\x0a\x01s\x12\x01m\x1a\x01c\
            \x5a\x13\x0a\x01e\xa0\x06\x05\xa9\x06\x06\0\0\0\0\0\0\0\xb0\x06\x01\
            \xa2\x06\x01w\xa8\x06\x01";
        assert_eq!(message.to_bytes(), &bytes[..]);
        assert_eq!(Message::from_bytes(Bytes::from_static(bytes)), Ok(message));
    }

    #[test]
    fn what_is_absent_or_oversized_is_named() {
        let decode = |message: Message| Message::from_bytes(message.to_bytes()).unwrap_err();
        let entry = Entry::new("e".parse().unwrap());
        let many = alloc::vec![entry.clone(); MAX_ENTRIES + 1];
        let long = alloc::vec![Entry { hint: alloc::vec![0; MAX_ID_LEN + 1].into(), ..entry }];
        assert_eq!(Message::from_bytes(Bytes::new()), Err(DecodeError::Missing("channel_id")));
        assert_eq!(
            decode(Message { history: many.clone(), ..message() }),
            DecodeError::OutOfRange("causal_history")
        );
        assert_eq!(
            decode(Message { repair_requests: many, ..message() }),
            DecodeError::OutOfRange("repair_request")
        );
        assert_eq!(
            decode(Message { history: long, ..message() }),
            DecodeError::OutOfRange("retrieval_hint")
        );
    }
}
