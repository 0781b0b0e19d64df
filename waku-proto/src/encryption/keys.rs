//! The keys of version 1 payloads. Secrets are boxed, so that a move leaves no copy behind.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::str::FromStr;

use data_encoding::{HEXLOWER, HEXLOWER_PERMISSIVE};
use k256::ecdsa::{SigningKey, VerifyingKey};
use rand_core::TryCryptoRng;
use zeroize::Zeroizing;

use super::fill;
use crate::cipher::{CipherError, Signer};

/// Why text or bytes are not a key. The error never includes them, as they may be secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// The character at this place, counted from 1, is not a hex digit.
    #[error("character {0} of the key is not a hex digit")]
    NotHex(usize),
    /// The key has too few or too many hex digits.
    #[error("the key has {found} hex digits, but must have {expected}")]
    #[non_exhaustive]
    Length {
        /// How many hex digits the key has.
        found: usize,
        /// How many hex digits it must have, in words.
        expected: &'static str,
    },
    /// The private key is zero, or is not below the order of secp256k1.
    #[error("the private key is zero, or not below the order of secp256k1")]
    OutOfRange,
    /// The public key is not a point on secp256k1.
    #[error("the public key is not a point on secp256k1")]
    NotOnCurve,
}

/// Decodes hex, ignoring a leading `0x` and surrounding white space. The number of digits must be
/// one of `lengths`, which `expected` describes for the error.
fn decode(
    text: &str,
    lengths: &[usize],
    expected: &'static str,
) -> Result<Zeroizing<Vec<u8>>, KeyError> {
    let text = text.trim_start_matches('\u{feff}').trim();
    let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text);
    if let Some(place) = digits.chars().position(|digit| !digit.is_ascii_hexdigit()) {
        return Err(KeyError::NotHex(text.len() - digits.len() + place + 1));
    }
    if !lengths.contains(&digits.len()) {
        return Err(KeyError::Length { found: digits.len(), expected });
    }
    let bytes = HEXLOWER_PERMISSIVE.decode(digits.as_bytes());
    Ok(Zeroizing::new(bytes.expect("they are an even number of hex digits")))
}

fn decode_secret(text: &str) -> Result<Zeroizing<[u8; 32]>, KeyError> {
    let mut secret = Zeroizing::new([0; 32]);
    secret.copy_from_slice(&decode(text, &[64], "64")?);
    Ok(secret)
}

/// An AES-256 key, read from 64 hex digits. It is zeroed when dropped.
#[derive(Clone)]
pub struct SymmetricKey(pub(super) Box<Zeroizing<[u8; 32]>>);

impl SymmetricKey {
    /// The key with these bytes.
    pub fn from_bytes(secret: &[u8; 32]) -> Self {
        Self(Box::new(Zeroizing::new(*secret)))
    }

    /// Generates a random key.
    pub fn generate(rng: &mut impl TryCryptoRng) -> Result<Self, CipherError> {
        let mut key = Self::from_bytes(&[0; 32]);
        fill(rng, &mut key.0[..])?;
        Ok(key)
    }

    /// The secret in hex, to be put in a file.
    pub fn reveal(&self) -> Zeroizing<String> {
        Zeroizing::new(HEXLOWER.encode(&self.0[..]))
    }
}

impl FromStr for SymmetricKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        decode_secret(text).map(|secret| Self::from_bytes(&secret))
    }
}

impl fmt::Debug for SymmetricKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SymmetricKey(..)")
    }
}

/// A secp256k1 secret, to sign or to decrypt, read from 64 hex digits. It is zeroed when dropped.
#[derive(Clone)]
pub struct PrivateKey(pub(super) Box<SigningKey>);

impl PrivateKey {
    /// The key with these bytes.
    pub fn from_bytes(secret: &[u8; 32]) -> Result<Self, KeyError> {
        let key = SigningKey::from_slice(secret).map_err(|_| KeyError::OutOfRange)?;
        Ok(Self(Box::new(key)))
    }

    /// Generates a random key.
    pub fn generate(rng: &mut impl TryCryptoRng) -> Result<Self, CipherError> {
        let mut secret = Zeroizing::new([0; 32]);
        fill(rng, &mut *secret)?;
        // A working source gives a number that is out of range once in 2^128 times.
        Self::from_bytes(&secret).map_err(|_| CipherError::Randomness("it is not random".into()))
    }

    /// The public key, which others use to encrypt to this key and to recognize its signatures.
    pub fn public_key(&self) -> PublicKey {
        PublicKey(*self.0.verifying_key())
    }

    /// The secret in hex, to be put in a file.
    pub fn reveal(&self) -> Zeroizing<String> {
        Zeroizing::new(HEXLOWER.encode(&Zeroizing::new(self.0.to_bytes())))
    }
}

impl FromStr for PrivateKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        Self::from_bytes(&*decode_secret(text)?)
    }
}

impl fmt::Debug for PrivateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PrivateKey(..)")
    }
}

/// A secp256k1 public key. It is parsed from the compressed or the uncompressed form, and displayed
/// uncompressed, which js-waku requires.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PublicKey(pub(super) VerifyingKey);

impl PublicKey {
    /// Reads a compressed key of 33 bytes, or an uncompressed one of 65.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, KeyError> {
        // SEC1's tags 2 and 3 mark a compressed point, and 4 an uncompressed one.
        if !matches!(bytes.first(), Some(2..=4)) {
            return Err(KeyError::NotOnCurve);
        }
        VerifyingKey::from_sec1_bytes(bytes).map(Self).map_err(|_| KeyError::NotOnCurve)
    }

    /// The uncompressed form.
    pub fn to_bytes(&self) -> [u8; 65] {
        let point = self.0.to_sec1_point(false);
        point.as_bytes().try_into().expect("an uncompressed point has 65 bytes")
    }
}

impl FromStr for PublicKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        Self::from_bytes(&decode(text, &[66, 130], "66 or 130")?)
    }
}

impl From<PublicKey> for Signer {
    fn from(key: PublicKey) -> Self {
        Self::new(&key.to_bytes())
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Signer::from(*self).fmt(f)
    }
}

impl fmt::Debug for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PublicKey({self})")
    }
}

#[cfg(test)]
mod tests {
    use alloc::format;

    use super::*;

    #[test]
    fn keys_are_read_as_files_hold_them() {
        let hex = "ab".repeat(32);
        for text in [hex.clone(), format!("0x{hex}\n"), hex.to_uppercase()] {
            assert_eq!(*text.parse::<SymmetricKey>().unwrap().reveal(), hex);
            assert_eq!(*text.parse::<PrivateKey>().unwrap().reveal(), hex);
        }
        let public = hex.parse::<PrivateKey>().unwrap().public_key();
        let compressed = HEXLOWER.encode(public.0.to_sec1_point(true).as_bytes());
        assert_eq!(format!("{public}").parse(), Ok(public));
        assert_eq!(compressed.parse(), Ok(public));
    }

    #[test]
    fn errors_say_what_is_wrong() {
        let error = |text: &str| format!("{}", text.parse::<PrivateKey>().unwrap_err());
        assert_eq!(error("abc"), "the key has 3 hex digits, but must have 64");
        assert_eq!(error("0xabé"), "character 5 of the key is not a hex digit");
        assert_eq!(error(&"f".repeat(64)), format!("{}", KeyError::OutOfRange));
        assert_eq!("04".repeat(65).parse::<PublicKey>(), Err(KeyError::NotOnCurve));
        assert_eq!(PublicKey::from_bytes(&[]), Err(KeyError::NotOnCurve));
    }

    #[test]
    fn secrets_are_not_shown() {
        let keys = (SymmetricKey::from_bytes(&[7; 32]), PrivateKey::from_bytes(&[7; 32]).unwrap());
        assert_eq!(format!("{keys:?}"), "(SymmetricKey(..), PrivateKey(..))");
    }
}
