//! A node's identity.

use core::fmt;
use core::str::FromStr;

use data_encoding::BASE32_NOPAD;

use crate::AddressError;

/// Two bytes of multihash header, and the longest key that libp2p writes without hashing it.
const MAX_LEN: usize = 2 + 42;
/// The multihash code for a key that is included as it is, without hashing.
const IDENTITY: u8 = 0x00;
/// The multihash code for a key that is hashed with SHA-256.
const SHA2_256: u8 = 0x12;
/// What a CID puts before the multihash: version 1, and the codec `libp2p-key`.
const CID_HEADER: &[u8] = &[0x01, 0x72];

/// A libp2p peer id: the multihash of a public key, shown in base58.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PeerId([u8; MAX_LEN]);

impl PeerId {
    /// Reads a multihash, if it is one that can be a peer id.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        // A multihash is a code, a length and a digest of that length.
        let ([IDENTITY, len, digest @ ..] | [SHA2_256, len @ 32, digest @ ..]) = bytes else {
            return None;
        };
        if usize::from(*len) != digest.len() {
            return None;
        }
        let mut id = [0; MAX_LEN];
        id.get_mut(..bytes.len())?.copy_from_slice(bytes);
        Some(Self(id))
    }

    /// The multihash.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0[..2 + usize::from(self.0[1])]
    }
}

impl FromStr for PeerId {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let mut bytes = [0; MAX_LEN];
        let len = bs58::decode(text).onto(&mut bytes).ok();
        len.and_then(|len| Self::from_bytes(&bytes[..len]))
            .or_else(|| from_cid(text))
            .ok_or_else(|| AddressError::PeerId(text.into()))
    }
}

/// Parses a peer id that is written as a CID in base32, as js-libp2p prints it.
fn from_cid(text: &str) -> Option<PeerId> {
    let digits = text.strip_prefix(['b', 'B'])?.to_ascii_uppercase();
    PeerId::from_bytes(BASE32_NOPAD.decode(digits.as_bytes()).ok()?.strip_prefix(CID_HEADER)?)
}

impl fmt::Display for PeerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&bs58::encode(self.as_bytes()).into_string())
    }
}

impl fmt::Debug for PeerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
