//! The secp256k1 keys that sign node records and DNS trees.

use core::fmt;

use k256::ecdsa::signature::hazmat::PrehashVerifier;
use k256::ecdsa::{self, Signature, VerifyingKey};
use sha3::{Digest, Keccak256};

use crate::PeerId;

/// How the multihash of a secp256k1 key starts.
const PEER_ID_PREFIX: [u8; 6] = [0x00, 0x25, 0x08, 0x02, 0x12, 0x21];

pub(crate) fn keccak(bytes: &[u8]) -> [u8; 32] {
    Keccak256::digest(bytes).into()
}

/// A secp256k1 secret.
#[derive(Clone)]
pub struct SigningKey(ecdsa::SigningKey);

impl SigningKey {
    /// The key with this secret. Returns `None` if the secret is zero, or is not below the order of
    /// the curve.
    pub fn from_bytes(secret: [u8; 32]) -> Option<Self> {
        ecdsa::SigningKey::from_slice(&secret).ok().map(Self)
    }

    /// The id of a node with this key.
    pub fn peer_id(&self) -> PeerId {
        self.public().peer_id()
    }

    pub(crate) fn public(&self) -> PublicKey {
        let point = self.0.verifying_key().to_sec1_point(true);
        PublicKey(point.as_bytes().try_into().expect("a compressed point has 33 bytes"))
    }

    /// Signs the Keccak-256 hash of `content`. Returns r, s and the recovery id, in that order.
    pub(crate) fn sign(&self, content: &[u8]) -> [u8; 65] {
        let (signature, recovery) = self.0.sign_prehash_recoverable(&keccak(content));
        let mut bytes = [recovery.to_byte(); 65];
        bytes[..64].copy_from_slice(&signature.to_bytes());
        bytes
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SigningKey").field(&self.peer_id()).finish()
    }
}

/// A compressed secp256k1 point. It is not checked to be on the curve: if it is not, every
/// signature fails to verify.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PublicKey(pub(crate) [u8; 33]);

impl PublicKey {
    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        // SEC1's tags 2 and 3 mark a compressed point.
        if !matches!(bytes, [2 | 3, ..]) {
            return None;
        }
        bytes.try_into().ok().map(Self)
    }

    pub(crate) fn peer_id(&self) -> PeerId {
        PeerId::from_bytes(&[&PEER_ID_PREFIX[..], &self.0].concat())
            .expect("the prefix states this length")
    }

    /// Whether `signature`, which is r and s, signs `content`. Both valid values of s are accepted,
    /// because not every signer picks the lower one.
    pub(crate) fn verifies(&self, content: &[u8], signature: &[u8]) -> bool {
        let verify = || {
            let signature = Signature::from_slice(signature)?.normalize_s();
            VerifyingKey::from_sec1_bytes(&self.0)?.verify_prehash(&keccak(content), &signature)
        };
        verify().is_ok()
    }
}
