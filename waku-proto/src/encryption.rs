//! Version 1 payloads (26/WAKU2-PAYLOAD): [`Symmetric`] and [`Ecies`], each signed or not.
//!
//! Both ciphers ignore the message's `version` when they decrypt, because Status sends these
//! payloads with version 0. That is safe: only the right key passes the authentication tag.
//!
//! Each cipher takes its source of randomness as an argument. Use the operating system's.
//!
//! [`RecordCipher`] is not for payloads. It encrypts the state that a client saves.
//!
//! ```
//! use getrandom::SysRng;
//! use waku_proto::Cipher;
//! use waku_proto::encryption::{PrivateKey, Symmetric, SymmetricKey};
//!
//! let group = SymmetricKey::generate(&mut SysRng)?;
//! let alice = PrivateKey::generate(&mut SysRng)?;
//! let sealed = Symmetric::new(group.clone(), SysRng).sign(alice.clone()).seal("hi".into())?;
//!
//! let opened = Symmetric::new(group, SysRng).open(&sealed)?;
//! assert_eq!(opened.plaintext, "hi");
//! assert_eq!(opened.signer, Some(alice.public_key().into()));
//! # Ok::<(), waku_proto::cipher::CipherError>(())
//! ```

mod at_rest;
mod ecies;
mod keys;
mod padded;
mod symmetric;

pub use rand_core;
use rand_core::TryCryptoRng;

pub use self::at_rest::RecordCipher;
pub use self::ecies::Ecies;
pub use self::keys::{KeyError, PrivateKey, PublicKey, SymmetricKey};
pub use self::symmetric::Symmetric;
use crate::cipher::CipherError;

const VERSION: u32 = 1;

fn fill(rng: &mut impl TryCryptoRng, bytes: &mut [u8]) -> Result<(), CipherError> {
    rng.try_fill_bytes(bytes).map_err(|error| CipherError::Randomness(alloc::format!("{error}")))
}
