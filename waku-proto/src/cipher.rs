//! What stands between an application's bytes and a message's payload.
//!
//! The feature `encryption` adds the ciphers of version 1 payloads. For any other, implement
//! [`Cipher`].

use alloc::boxed::Box;
use alloc::string::String;
use core::fmt;

use bytes::Bytes;

use crate::WakuMessage;

/// Encrypts and decrypts payloads, for plain messages or for a channel.
///
/// Messages get lost, and come twice or out of order, so each must open by itself.
pub trait Cipher: Send {
    /// Encrypts, and signs if the cipher does that.
    fn seal(&mut self, plaintext: Bytes) -> Result<Sealed, CipherError>;

    /// Decrypts. The input is anybody's, and may be anything.
    fn open(&mut self, sealed: &Sealed) -> Result<Opened, CipherError>;

    /// The most bytes that [`Self::seal`] adds.
    fn overhead(&self) -> usize;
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
}

/// The two fields of a message that a cipher writes and reads.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sealed {
    /// The ciphertext.
    pub payload: Bytes,
    /// The scheme: 0 for an application's own.
    pub version: u32,
}

impl Sealed {
    /// Joins the two.
    pub fn new(payload: impl Into<Bytes>, version: u32) -> Self {
        Self { payload: payload.into(), version }
    }

    /// An error unless it has this version.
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

/// What was inside a payload.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Opened {
    /// The application's bytes.
    pub plaintext: Bytes,
    /// Whose signature they carried, if any. Anybody can sign: compare it with whom you expect.
    pub signer: Option<Signer>,
}

impl Opened {
    /// Joins the two.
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

    /// The key.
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
    /// It is in another scheme.
    #[error("the payload has version {found}, but this cipher reads version {expected}")]
    #[non_exhaustive]
    Version {
        /// The message's.
        found: u32,
        /// The cipher's.
        expected: u32,
    },
    /// It is for another key, or it was altered.
    #[error("the payload does not decrypt: it is for another key, or it was altered")]
    Undecryptable,
    /// It decrypts, but this part of it is wrong.
    #[error("the payload decrypts, but its {0} is malformed")]
    Malformed(&'static str),
    /// The cipher was not given this key.
    #[error("the cipher has no {0}")]
    NoKey(&'static str),
    /// The plaintext has this many bytes.
    #[error("the plaintext is {0} bytes long, but must be under 16 MiB")]
    TooLong(usize),
    /// The source of randomness failed, for this reason.
    #[error("there is no randomness to be had: {0}")]
    Randomness(String),
    /// A reason that an application's cipher gives.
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
}
