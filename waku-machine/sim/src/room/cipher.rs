//! A cipher that hides nothing, so that the oracle can read the key and the message in any payload.

use waku_machine::proto::cipher::{CipherError, KeyId, Opened, Sealed};
use waku_machine::proto::{Bytes, Cipher, sds};

/// Puts its key, an ASCII letter, in front of the plaintext. It names the key if that is a capital.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ToyCipher(pub(crate) char);

impl Cipher for ToyCipher {
    fn seal(&mut self, plaintext: Bytes) -> Result<Sealed, CipherError> {
        Ok(Sealed::new([&[self.0 as u8], &plaintext[..]].concat(), 0))
    }

    fn open(&mut self, sealed: &Sealed) -> Result<Opened, CipherError> {
        if sealed.payload.first() != Some(&(self.0 as u8)) {
            return Err(CipherError::Undecryptable);
        }
        Ok(Opened::new(sealed.payload.slice(1..), None))
    }

    fn overhead(&self) -> usize {
        1
    }

    fn key_id(&self) -> Option<KeyId> {
        self.0.is_ascii_uppercase().then(|| KeyId::from_bits(self.0.into()))
    }
}

/// The key and the SDS message in a payload, if a [`ToyCipher`] has sealed one there.
pub(crate) fn unseal(payload: &Bytes) -> Option<(char, sds::Message)> {
    let key = char::from(*payload.first()?);
    Some((key, sds::Message::from_bytes(payload.slice(1..)).ok()?))
}
