//! The ciphers of version 1 payloads, their keys, and the application's own ciphers.

use std::sync::Arc;

use waku_adapter_smol::encryption::{
    Ecies, PrivateKey, PublicKey, Symmetric, SymmetricKey, SysRng,
};
use waku_adapter_smol::proto::cipher::{self, CipherError, KeyId, Signer};
use waku_adapter_smol::proto::encryption::rand_core::TryCryptoRng;
use waku_adapter_smol::{self as waku, Bytes};

use crate::convert::{SetIf, parse, parse_optional};
use crate::error::{CallbackError, Result, WakuError};
use crate::foreign::Foreign;

/// Encrypts and decrypts payloads. One cipher can serve any number of topics and clients.
#[derive(uniffi::Object)]
pub(crate) struct Cipher(Scheme);

enum Scheme {
    Plain,
    Symmetric { key: SymmetricKey, signer: Option<PrivateKey> },
    Ecies { recipient: Option<PublicKey>, key: Option<PrivateKey>, signer: Option<PrivateKey> },
    Custom(Custom),
}

#[uniffi::export]
impl Cipher {
    /// No encryption. It stands for a time without a key among a channel's earlier ciphers.
    #[uniffi::constructor]
    fn plain() -> Self {
        Self(Scheme::Plain)
    }

    /// AES-256-GCM under a shared key. All keys are in hex.
    #[uniffi::constructor(default(sign_with = None))]
    fn symmetric(key: String, sign_with: Option<String>) -> Result<Self> {
        let key = parse("key", &key)?;
        Ok(Self(Scheme::Symmetric { key, signer: parse_optional("signing key", sign_with)? }))
    }

    /// ECIES on secp256k1. It encrypts to a public key and decrypts with a private key, and needs
    /// at least one of the two.
    #[uniffi::constructor(default(encrypt_to = None, decrypt_with = None, sign_with = None))]
    fn ecies(
        encrypt_to: Option<String>,
        decrypt_with: Option<String>,
        sign_with: Option<String>,
    ) -> Result<Self> {
        if encrypt_to.is_none() && decrypt_with.is_none() {
            return Err(WakuError::invalid("ECIES", "give a key to encrypt to or to decrypt with"));
        }
        Ok(Self(Scheme::Ecies {
            recipient: parse_optional("public key", encrypt_to)?,
            key: parse_optional("private key", decrypt_with)?,
            signer: parse_optional("signing key", sign_with)?,
        }))
    }

    /// A scheme of the application's own, which adds at most `overhead` bytes to a payload.
    ///
    /// `key_id` lets a channel tell which messages a participant cannot open. Two ciphers that open
    /// each other's payloads must have the same one. Only a short hash of it is published.
    #[uniffi::constructor(default(key_id = None))]
    fn custom(scheme: Arc<dyn CustomCipher>, overhead: u32, key_id: Option<Vec<u8>>) -> Self {
        Self(Scheme::Custom(Custom {
            scheme: Arc::new(Foreign::new(scheme)),
            overhead: overhead as usize,
            key_id: key_id.map(|bytes| KeyId::of(&bytes)),
        }))
    }
}

impl Cipher {
    /// Makes the adapter's cipher. Each use has its own, so that none needs a lock.
    pub(crate) fn instantiate(&self, randomness: &Randomness) -> Box<dyn waku::Cipher> {
        match randomness {
            Randomness::System => self.instantiate_with(SysRng),
            #[cfg(feature = "sim")]
            Randomness::Seeded(rng) => self.instantiate_with(rng.clone()),
        }
    }

    fn instantiate_with(&self, rng: impl TryCryptoRng + Send + 'static) -> Box<dyn waku::Cipher> {
        match &self.0 {
            Scheme::Plain => Box::new(waku::Plain),
            Scheme::Symmetric { key, signer } => {
                Box::new(Symmetric::new(key.clone(), rng).set_if(signer.clone(), Symmetric::sign))
            }
            Scheme::Ecies { recipient, key, signer } => Box::new(
                Ecies::new(rng)
                    .set_if(*recipient, Ecies::encrypt_to)
                    .set_if(key.clone(), Ecies::decrypt_with)
                    .set_if(signer.clone(), Ecies::sign),
            ),
            Scheme::Custom(custom) => Box::new(custom.clone()),
        }
    }
}

/// Where a client's ciphers get their nonces.
#[derive(Clone)]
pub(crate) enum Randomness {
    System,
    /// Only a simulated client has this.
    #[cfg(feature = "sim")]
    Seeded(crate::sim::SeededRng),
}

/// Makes a key for `Cipher.symmetric` or for storage, in hex.
#[uniffi::export]
fn generate_symmetric_key() -> Result<String> {
    Ok(SymmetricKey::generate(&mut SysRng)?.reveal().to_string())
}

/// Makes a private key for ECIES or for signing, in hex.
#[uniffi::export]
fn generate_private_key() -> Result<String> {
    Ok(PrivateKey::generate(&mut SysRng)?.reveal().to_string())
}

/// The public key of a private key, in hex. A message that the key has signed names it as `signer`.
#[uniffi::export]
fn public_key_of(private_key: String) -> Result<String> {
    Ok(parse::<PrivateKey>("private key", &private_key)?.public_key().to_string())
}

/// An encryption scheme of the application's own. Each payload must open by itself, in any order.
///
/// It is called from several threads, among them the one that does all networking. It may call the
/// client, but must not block on one of the client's waits.
#[uniffi::export(with_foreign)]
pub(crate) trait CustomCipher: Send + Sync {
    /// Encrypts a message. If this throws, the send fails.
    fn seal(&self, plaintext: Vec<u8>) -> Result<Sealed, CallbackError>;

    /// Decrypts a payload, which anybody may have published. If this gives nothing or throws, the
    /// message is skipped.
    fn open(&self, sealed: Sealed) -> Result<Option<Opened>, CallbackError>;
}

/// The two fields of a message that a cipher writes and reads.
#[derive(uniffi::Record)]
pub(crate) struct Sealed {
    /// The ciphertext.
    payload: Vec<u8>,
    /// The message's version, which names the scheme. An application's own scheme uses 0.
    #[uniffi(default = 0)]
    version: u32,
}

/// The result of decrypting a payload.
#[derive(uniffi::Record)]
pub(crate) struct Opened {
    plaintext: Vec<u8>,
    /// The public key that has signed the plaintext, if any.
    #[uniffi(default = None)]
    signer: Option<Vec<u8>>,
}

/// A [`CustomCipher`] in the form that the adapter takes.
#[derive(Clone)]
struct Custom {
    scheme: Arc<Foreign<dyn CustomCipher>>,
    overhead: usize,
    key_id: Option<KeyId>,
}

impl waku::Cipher for Custom {
    fn seal(&mut self, plaintext: Bytes) -> Result<cipher::Sealed, CipherError> {
        let sealed = self.scheme.call(|scheme| scheme.seal(plaintext.into())).map_err(failed)?;
        Ok(cipher::Sealed::new(sealed.payload, sealed.version))
    }

    fn open(&mut self, sealed: &cipher::Sealed) -> Result<cipher::Opened, CipherError> {
        let sealed = Sealed { payload: sealed.payload.to_vec(), version: sealed.version };
        let opened = self.scheme.call(|scheme| scheme.open(sealed)).map_err(failed)?;
        let Opened { plaintext, signer } = opened.ok_or(CipherError::Undecryptable)?;
        Ok(cipher::Opened::new(plaintext, signer.map(|key| Signer::new(&key))))
    }

    fn overhead(&self) -> usize {
        self.overhead
    }

    fn key_id(&self) -> Option<KeyId> {
        self.key_id
    }
}

fn failed(error: CallbackError) -> CipherError {
    CipherError::Other(format!("the application's cipher failed: {error}"))
}
