//! The interface for encrypting an application's bytes into a message's payload, and back.
//!
//! The feature `encryption` adds the ciphers of version 1 payloads. For any other, implement
//! [`Cipher`].

use alloc::boxed::Box;
use alloc::string::String;
use core::fmt;

use bytes::Bytes;
use sha2::{Digest, Sha256};

use crate::WakuMessage;

/// Encrypts and decrypts payloads, for plain messages or for a channel.
///
/// Messages can be lost, duplicated or reordered, so each must be decryptable without the others.
pub trait Cipher: Send {
    /// Encrypts `plaintext`, and signs it if the cipher has a signing key.
    fn seal(&mut self, plaintext: Bytes) -> Result<Sealed, CipherError>;

    /// Decrypts a payload. Anyone can publish on a topic, so the input is untrusted.
    fn open(&mut self, sealed: &Sealed) -> Result<Opened, CipherError>;

    /// The most bytes that [`Self::seal`] adds.
    fn overhead(&self) -> usize;

    /// Names the key, so that a channel can tell which messages a participant cannot open without
    /// fetching them. Two ciphers that open each other's payloads must give the same id. Leave it
    /// as `None` if the cipher has several keys.
    fn key_id(&self) -> Option<KeyId> {
        None
    }
}

impl<C: Cipher + ?Sized> Cipher for Box<C> {
    fn seal(&mut self, plaintext: Bytes) -> Result<Sealed, CipherError> {
        (**self).seal(plaintext)
    }

    fn open(&mut self, sealed: &Sealed) -> Result<Opened, CipherError> {
        (**self).open(sealed)
    }

    fn overhead(&self) -> usize {
        (**self).overhead()
    }

    fn key_id(&self) -> Option<KeyId> {
        (**self).key_id()
    }
}

/// A short name for a key, from which a random key cannot be worked out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KeyId(u64);

impl KeyId {
    /// The id of the key that has these bytes.
    pub fn of(key: &[u8]) -> Self {
        let digest = Sha256::new_with_prefix("waku key id").chain_update(key).finalize();
        Self(u64::from_be_bytes(*digest.first_chunk().expect("a digest has 32 bytes")))
    }

    /// The id that [`Self::to_bits`] has made this number of.
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// The id as a number, as it is sent and saved.
    pub fn to_bits(self) -> u64 {
        self.0
    }
}

/// The two fields of a message that a cipher writes and reads.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sealed {
    /// The ciphertext.
    pub payload: Bytes,
    /// The message's `version` field, which names the encryption scheme. An application's own
    /// scheme uses 0.
    pub version: u32,
}

impl Sealed {
    /// A ciphertext in the scheme that `version` names.
    pub fn new(payload: impl Into<Bytes>, version: u32) -> Self {
        Self { payload: payload.into(), version }
    }

    /// Returns the ciphertext, or an error if its version is not `expected`.
    pub fn expect_version(&self, expected: u32) -> Result<&Bytes, CipherError> {
        match self.version {
            found if found == expected => Ok(&self.payload),
            found => Err(CipherError::Version { found, expected }),
        }
    }
}

impl From<&WakuMessage> for Sealed {
    fn from(message: &WakuMessage) -> Self {
        Self::new(message.payload().clone(), message.version())
    }
}

/// The result of decrypting a payload.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Opened {
    /// The application's bytes.
    pub plaintext: Bytes,
    /// The key that signed the plaintext, if it was signed. Anyone can sign a message, so compare
    /// this with the key that you expect.
    pub signer: Option<Signer>,
}

impl Opened {
    /// A plaintext with its signer, if it has one.
    pub fn new(plaintext: impl Into<Bytes>, signer: Option<Signer>) -> Self {
        Self { plaintext: plaintext.into(), signer }
    }
}

/// The public key under which a signature is valid, in the cipher's own form. Shown in hex.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Signer(Bytes);

impl Signer {
    /// The signer with this key.
    pub fn new(key: &[u8]) -> Self {
        Self(Bytes::copy_from_slice(key))
    }

    /// The bytes of the public key.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}", self.0)
    }
}

impl fmt::Debug for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Signer({self})")
    }
}

/// Why a payload was not sealed or opened.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CipherError {
    /// The payload is encrypted in a scheme that this cipher does not read.
    #[error("the payload has version {found}, but this cipher reads version {expected}")]
    #[non_exhaustive]
    Version {
        /// The version that the message has.
        found: u32,
        /// The version that the cipher reads.
        expected: u32,
    },
    /// The payload was encrypted for another key, or it was altered.
    #[error("the payload does not decrypt: it is for another key, or it was altered")]
    Undecryptable,
    /// The payload decrypts, but the named part of its content is malformed.
    #[error("the payload decrypts, but its {0} is malformed")]
    Malformed(&'static str),
    /// The operation needs the named key, which the cipher was not given.
    #[error("the cipher has no {0}")]
    NoKey(&'static str),
    /// The plaintext is too long to encrypt. The value is its length in bytes.
    #[error("the plaintext is {0} bytes long, but must be under 16 MiB")]
    TooLong(usize),
    /// The source of randomness failed, for this reason.
    #[error("there is no randomness to be had: {0}")]
    Randomness(String),
    /// An application's own cipher failed, for this reason.
    #[error("{0}")]
    Other(String),
}

/// No encryption: payloads of version 0, as they are.
#[derive(Clone, Copy, Debug, Default)]
pub struct Plain;

impl Cipher for Plain {
    fn seal(&mut self, plaintext: Bytes) -> Result<Sealed, CipherError> {
        Ok(Sealed::new(plaintext, 0))
    }

    fn open(&mut self, sealed: &Sealed) -> Result<Opened, CipherError> {
        Ok(Opened::new(sealed.expect_version(0)?.clone(), None))
    }

    fn overhead(&self) -> usize {
        0
    }

    fn key_id(&self) -> Option<KeyId> {
        Some(KeyId::of(&[]))
    }
}
