//! The keys of the client's records in storage.

use waku_proto::{Bytes, MessageHash};

use crate::ids::{FeedId, SendId};

const HEADER_KEY: &[u8] = b"version";
const PEERS_KEY: &[u8] = b"peers";

// Every other key starts with one of these bytes. In the client's own keys, an id of 8 bytes
// follows, big-endian, so that the keys of one kind sort by id.
const SEND_PREFIX: u8 = b'o';
const FEED_PREFIX: u8 = b'f';
const SEEN_PREFIX: u8 = b's';
const IDS_PREFIX: u8 = b'r';
const CHANNEL_PREFIX: u8 = b'c';

/// New ids are counted up from the highest one that is restored. A key with an id this high counts
/// as damaged, so that the counting can never overflow.
const ID_LIMIT: u64 = u64::MAX / 2;

/// Names one of the client's records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Key {
    /// The format version, the cluster, and the number of the latest send.
    Header,
    /// All the discovered peers that have worked.
    Peers,
    /// One message in the outbox.
    Send(SendId),
    /// The position of one subscribed topic.
    Feed(FeedId),
    /// One message of that topic which the application has acknowledged.
    Seen(FeedId, MessageHash),
    /// The RLN message ids that this member has used.
    Ids(u64),
}

impl Key {
    pub(super) fn encode(self) -> Bytes {
        match self {
            Self::Header => Bytes::from_static(HEADER_KEY),
            Self::Peers => Bytes::from_static(PEERS_KEY),
            Self::Send(SendId(id)) => key_with_id(SEND_PREFIX, id, &[]),
            Self::Feed(FeedId(id)) => key_with_id(FEED_PREFIX, id, &[]),
            Self::Seen(FeedId(id), hash) => key_with_id(SEEN_PREFIX, id, hash.as_bytes()),
            Self::Ids(member) => key_with_id(IDS_PREFIX, member, &[]),
        }
    }

    /// Returns `None` for anything that is not one of the client's keys.
    pub(super) fn decode(key: &[u8]) -> Option<Self> {
        match key {
            HEADER_KEY => return Some(Self::Header),
            PEERS_KEY => return Some(Self::Peers),
            _ => {}
        }
        let (&prefix, rest) = key.split_first()?;
        let (id, suffix) = rest.split_first_chunk()?;
        let id = u64::from_be_bytes(*id);
        match prefix {
            // A member's number is not counted up, and so may be any.
            IDS_PREFIX if suffix.is_empty() => Some(Self::Ids(id)),
            _ if id >= ID_LIMIT => None,
            SEND_PREFIX if suffix.is_empty() => Some(Self::Send(SendId(id))),
            FEED_PREFIX if suffix.is_empty() => Some(Self::Feed(FeedId(id))),
            SEEN_PREFIX => Some(Self::Seen(FeedId(id), suffix.try_into().ok()?)),
            _ => None,
        }
    }
}

/// Channels keep their records in the same storage as the client, and read them themselves.
pub(super) fn belongs_to_a_channel(key: &[u8]) -> bool {
    key.first() == Some(&CHANNEL_PREFIX)
}

fn key_with_id(prefix: u8, id: u64, suffix: &[u8]) -> Bytes {
    [&[prefix][..], &id.to_be_bytes(), suffix].concat().into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::channel;
    use crate::properties::hash;

    #[test]
    fn keys_are_written_and_read_as_format_version_1_lays_them_out() {
        let seen = [&b"s\0\0\0\0\0\0\0\x03"[..], &[0; 32]].concat();
        let layouts: [(Key, &[u8]); 6] = [
            (Key::Header, b"version"),
            (Key::Peers, b"peers"),
            (Key::Send(SendId(1)), b"o\0\0\0\0\0\0\0\x01"),
            (Key::Feed(FeedId(2)), b"f\0\0\0\0\0\0\0\x02"),
            (Key::Seen(FeedId(3), hash(0)), &seen),
            (Key::Ids(u64::MAX), b"r\xff\xff\xff\xff\xff\xff\xff\xff"),
        ];
        for (key, bytes) in layouts {
            assert_eq!(key.encode(), bytes);
            assert_eq!(Key::decode(bytes), Some(key));
        }
    }

    #[test]
    fn client_passes_over_exactly_the_keys_that_channels_own() {
        for first_byte in 0..=u8::MAX {
            let key = [first_byte, 1, 2];
            assert_eq!(belongs_to_a_channel(&key), channel::owns_key(&key), "{key:?}");
        }
    }
}
