//! AES-256-GCM for the values of saved records: the ciphertext, its tag, and the nonce last.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::fmt;

use aes_gcm::aead::{Aead, Payload};
use aes_gcm::{Aes256Gcm, KeyInit};
use hmac::{Hmac, Mac};
use rand_core::TryCryptoRng;
use sha2::Sha256;
use zeroize::Zeroizing;

use super::{SymmetricKey, fill};
use crate::cipher::CipherError;

const NONCE_LEN: usize = 12;
/// Keeps the derived key apart from any other use of the same secret.
const LABEL: &[u8] = b"waku state encryption 1";

/// Encrypts the values of a table of records. Each is bound to its record's key, so it does not
/// decrypt under another. Nonces are random, so one key and salt are good for 2^32 values.
pub struct RecordCipher(Box<Aes256Gcm>);

impl RecordCipher {
    /// Derives a key from `key` and `salt`. Give each table a random salt of its own.
    pub fn new(key: &SymmetricKey, salt: &[u8; 32]) -> Self {
        let mac = Hmac::<Sha256>::new_from_slice(&key.0[..]).expect("HMAC takes any key");
        let output = mac.chain_update(LABEL).chain_update(salt).finalize();
        let derived: Zeroizing<[u8; 32]> = Zeroizing::new(output.into_bytes().into());
        Self(Box::new(Aes256Gcm::new((&*derived).into())))
    }

    /// Encrypts the value of the record with the key `record`. That adds 28 bytes.
    pub fn seal(
        &self,
        record: &[u8],
        value: &[u8],
        rng: &mut impl TryCryptoRng,
    ) -> Result<Vec<u8>, CipherError> {
        let mut nonce = [0; NONCE_LEN];
        fill(rng, &mut nonce)?;
        let sealed = self.0.encrypt(&nonce.into(), Payload { msg: value, aad: record });
        let mut sealed = sealed.expect("GCM takes 64 GiB");
        // Otherwise the vector would double, and a value can have tens of megabytes.
        sealed.reserve_exact(NONCE_LEN);
        sealed.extend_from_slice(&nonce);
        Ok(sealed)
    }

    /// Decrypts the value of the record with the key `record`.
    pub fn open(&self, record: &[u8], sealed: &[u8]) -> Result<Vec<u8>, CipherError> {
        let (body, nonce) =
            sealed.split_last_chunk::<NONCE_LEN>().ok_or(CipherError::Undecryptable)?;
        let value = self.0.decrypt(nonce.into(), Payload { msg: body, aad: record });
        value.map_err(|_| CipherError::Undecryptable)
    }
}

impl fmt::Debug for RecordCipher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RecordCipher(..)")
    }
}

#[cfg(test)]
mod tests {
    use data_encoding::HEXLOWER;
    use getrandom::SysRng;

    use super::*;

    fn cipher(key: u8, salt: u8) -> RecordCipher {
        RecordCipher::new(&SymmetricKey::from_bytes(&[key; 32]), &[salt; 32])
    }

    #[test]
    fn value_opens_only_with_its_key_its_salt_and_its_record() {
        let sealed = cipher(1, 2).seal(b"record", b"value", &mut SysRng).unwrap();

        assert_eq!(cipher(1, 2).open(b"record", &sealed).unwrap(), b"value");
        assert!(cipher(9, 2).open(b"record", &sealed).is_err());
        assert!(cipher(1, 9).open(b"record", &sealed).is_err());
        assert!(cipher(1, 2).open(b"other", &sealed).is_err());
        assert!(cipher(1, 2).open(b"record", &sealed[..5]).is_err());
        assert_ne!(cipher(1, 2).seal(b"record", b"value", &mut SysRng).unwrap(), sealed);
    }

    /// Node's `crypto` module made this value from the description in `docs/formats.md`.
    #[test]
    fn value_in_format_1_opens() {
        let sealed = b"71c4fe5534c4ed5ce615b2973efba3f96c5a5d7328030303030303030303030303";

        let value = cipher(1, 2).open(b"record", &HEXLOWER.decode(sealed).unwrap());

        assert_eq!(value.unwrap(), b"value");
    }
}
