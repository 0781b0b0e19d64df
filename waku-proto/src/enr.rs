//! Node records (EIP-778, 31/WAKU2-ENR): what a node says of itself, under its signature.

mod addresses;
mod shards;

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::str::FromStr;

use alloy_rlp::{Decodable, Encodable, Header};
use bytes::Bytes;
use data_encoding::BASE64URL_NOPAD;

pub use self::shards::Shards;
use crate::key::PublicKey;
use crate::{Address, PeerId, SigningKey};

/// The longest record that EIP-778 allows, in bytes.
const MAX_LEN: usize = 300;
pub(crate) const PREFIX: &str = "enr:";

/// Why bytes or text are not a node record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RecordError {
    /// The text is not `enr:` and base64.
    #[error("a node record is written as enr: and URL-safe base64; was it cut short?")]
    Text,
    /// The record is longer than 300 bytes.
    #[error("a node record is at most {MAX_LEN} bytes")]
    TooLong,
    /// The record is not an RLP list of a signature, a sequence number and sorted key-value pairs.
    #[error("the node record is malformed; was it cut short?")]
    Malformed,
    /// The record's identity scheme is not `v4`, or it has no secp256k1 key.
    #[error("the node record has no secp256k1 key of the scheme v4")]
    Scheme,
    /// The signature was not made by the key in the record.
    #[error("the node record's signature is wrong")]
    Signature,
}

impl From<alloy_rlp::Error> for RecordError {
    fn from(_: alloy_rlp::Error) -> Self {
        Self::Malformed
    }
}

/// The `waku2` field: what a node claims to offer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capabilities(u8);

impl Capabilities {
    /// The node relays messages by gossipsub.
    pub const RELAY: Self = Self(1);
    /// The node serves Store.
    pub const STORE: Self = Self(1 << 1);
    /// The node serves Filter.
    pub const FILTER: Self = Self(1 << 2);
    /// The node serves LightPush.
    pub const LIGHTPUSH: Self = Self(1 << 3);

    /// Reads the byte of the `waku2` field. Bits that have no name here are kept.
    pub const fn from_bits(bits: u8) -> Self {
        Self(bits)
    }

    /// Whether every capability in `other` is also in `self`.
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl core::ops::BitOr for Capabilities {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// What a record says. A field that cannot be read counts as absent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Claims {
    /// Of two records of one node, the one with the higher number is the newer.
    pub sequence: u64,
    /// The addresses at which the node accepts TCP, WebSocket or secure WebSocket connections.
    pub addresses: Vec<Address>,
    /// The services that the node says it offers.
    pub capabilities: Capabilities,
    /// The node's cluster and shards, if the record gives them.
    pub shards: Option<Shards>,
}

/// A node record whose signature has been checked.
#[derive(Clone, PartialEq, Eq)]
pub struct NodeRecord(Arc<Inner>);

#[derive(PartialEq, Eq)]
struct Inner {
    bytes: Bytes,
    peer: PeerId,
    claims: Claims,
}

/// A record's key-value pairs. Pairs whose value is an RLP list are left out.
type Fields<'a> = BTreeMap<&'a [u8], &'a [u8]>;

impl NodeRecord {
    /// Reads and verifies the RLP form.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, RecordError> {
        if bytes.len() > MAX_LEN {
            return Err(RecordError::TooLong);
        }
        let mut after = bytes;
        let mut items = Header::decode_bytes(&mut after, true)?;
        let signature = Header::decode_bytes(&mut items, false)?;
        let content = rlp_list(items);
        let sequence = u64::decode(&mut items)?;
        let fields = read_fields(items).filter(|_| after.is_empty());
        let fields = fields.ok_or(RecordError::Malformed)?;

        let field = |key: &str| fields.get(key.as_bytes()).copied();
        let key = field("secp256k1").filter(|_| field("id") == Some(b"v4"));
        let key = key.and_then(PublicKey::from_bytes).ok_or(RecordError::Scheme)?;
        if !key.verifies(&content, signature) {
            return Err(RecordError::Signature);
        }
        let claims = Claims {
            sequence,
            addresses: addresses::read(field),
            capabilities: Capabilities(*field("waku2").and_then(<[u8]>::last).unwrap_or(&0)),
            shards: match field("rs") {
                Some(list) => Shards::from_list(list),
                None => field("rsv").and_then(Shards::from_flags),
            },
        };
        let bytes = Bytes::copy_from_slice(bytes);
        Ok(Self(Arc::new(Inner { bytes, peer: key.peer_id(), claims })))
    }

    /// Makes the record of the node that has `key`. It fails only if the claims are too long.
    pub fn sign(key: &SigningKey, claims: &Claims) -> Result<Self, RecordError> {
        let mut fields = addresses::write(&claims.addresses);
        fields.insert("id", b"v4".into());
        fields.insert("secp256k1", key.public().0.into());
        fields.insert("waku2", [claims.capabilities.0].into());
        fields.extend(claims.shards.as_ref().map(Shards::to_field));

        let mut items = alloy_rlp::encode(claims.sequence);
        for (name, value) in fields {
            name.encode(&mut items);
            value[..].encode(&mut items);
        }
        let signature = alloy_rlp::encode(&key.sign(&rlp_list(&items))[..64]);
        Self::from_bytes(&rlp_list(&[signature, items].concat()))
    }

    /// The RLP form.
    pub fn as_bytes(&self) -> &Bytes {
        &self.0.bytes
    }

    /// The id of the node that signed the record.
    pub fn peer(&self) -> PeerId {
        self.0.peer
    }

    /// The addresses, services and shards that the record states.
    pub fn claims(&self) -> &Claims {
        &self.0.claims
    }
}

/// Puts the header of an RLP list before items that are already encoded.
fn rlp_list(items: &[u8]) -> Vec<u8> {
    let mut list = Vec::new();
    Header { list: true, payload_length: items.len() }.encode(&mut list);
    list.extend_from_slice(items);
    list
}

/// Returns `None` if the pairs are malformed, or if their keys are not sorted and unique.
fn read_fields(mut items: &[u8]) -> Option<Fields<'_>> {
    let mut fields = Fields::new();
    let mut previous_key = None;
    while !items.is_empty() {
        let key = Header::decode_bytes(&mut items, false).ok()?;
        let header = Header::decode(&mut items).ok()?;
        let value = items.split_off(..header.payload_length)?;
        if previous_key.is_some_and(|previous| previous >= key) {
            return None;
        }
        previous_key = Some(key);
        if !header.list {
            fields.insert(key, value);
        }
    }
    Some(fields)
}

impl FromStr for NodeRecord {
    type Err = RecordError;

    fn from_str(text: &str) -> Result<Self, RecordError> {
        let text = text.trim().strip_prefix(PREFIX).ok_or(RecordError::Text)?.trim_end_matches('=');
        if text.len() > BASE64URL_NOPAD.encode_len(MAX_LEN) {
            return Err(RecordError::TooLong);
        }
        Self::from_bytes(&BASE64URL_NOPAD.decode(text.as_bytes()).map_err(|_| RecordError::Text)?)
    }
}

impl fmt::Display for NodeRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}", BASE64URL_NOPAD.encode(self.as_bytes()))
    }
}

impl fmt::Debug for NodeRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("NodeRecord").field(&self.peer()).field(self.claims()).finish()
    }
}
