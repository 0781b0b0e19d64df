//! AES-256-GCM: the ciphertext, its tag, and the nonce last.

use aes_gcm::aead::Aead;
use aes_gcm::{Aes256Gcm, KeyInit};
use bytes::Bytes;
use rand_core::TryCryptoRng;

use super::{PrivateKey, SymmetricKey, VERSION, fill, padded};
use crate::cipher::{Cipher, CipherError, KeyId, Opened, Sealed};

const NONCE_LEN: usize = 12;
const TAG_LEN: usize = 16;

/// Version 1 payloads under a key that all sides share. Nonces are random, so one key is good for
/// 2^32 messages.
#[derive(Debug)]
#[must_use]
pub struct Symmetric<R> {
    key: SymmetricKey,
    signer: Option<PrivateKey>,
    rng: R,
}

impl<R: TryCryptoRng> Symmetric<R> {
    /// A cipher that does not sign. `rng` gives nonces and padding.
    pub fn new(key: SymmetricKey, rng: R) -> Self {
        Self { key, signer: None, rng }
    }

    /// Makes the cipher sign each plaintext with `key` before it encrypts it.
    pub fn sign(self, key: PrivateKey) -> Self {
        Self { signer: Some(key), ..self }
    }

    fn aes(&self) -> Aes256Gcm {
        Aes256Gcm::new((&**self.key.0).into())
    }
}

impl<R: TryCryptoRng + Send> Cipher for Symmetric<R> {
    fn seal(&mut self, plaintext: Bytes) -> Result<Sealed, CipherError> {
        let padded = padded::wrap(&plaintext, self.signer.as_ref(), &mut self.rng)?;
        let mut nonce = [0; NONCE_LEN];
        fill(&mut self.rng, &mut nonce)?;
        let encrypted = self.aes().encrypt(&nonce.into(), &padded[..]);
        Ok(Sealed::new([&encrypted.expect("GCM takes 64 GiB")[..], &nonce].concat(), VERSION))
    }

    fn open(&mut self, sealed: &Sealed) -> Result<Opened, CipherError> {
        let parts = sealed.payload.split_last_chunk::<NONCE_LEN>();
        let padded = parts.and_then(|(body, nonce)| self.aes().decrypt(nonce.into(), body).ok());
        padded::unwrap(padded.ok_or(CipherError::Undecryptable)?.into())
    }

    fn overhead(&self) -> usize {
        padded::OVERHEAD + TAG_LEN + NONCE_LEN
    }

    fn key_id(&self) -> Option<KeyId> {
        Some(KeyId::of(&**self.key.0))
    }
}
