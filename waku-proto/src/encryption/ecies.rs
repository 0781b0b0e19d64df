//! ECIES as Ethereum has it: a one-time public key, an IV, AES-128-CTR and HMAC-SHA-256.

use aes::Aes128;
use bytes::Bytes;
use ctr::Ctr128BE;
use ctr::cipher::{KeyIvInit, StreamCipher};
use hmac::{Hmac, KeyInit, Mac};
use k256::ProjectivePoint;
use k256::elliptic_curve::point::AffineCoordinates;
use rand_core::TryCryptoRng;
use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use super::{PrivateKey, PublicKey, VERSION, fill, padded};
use crate::cipher::{Cipher, CipherError, KeyId, Opened, Sealed};

const POINT_LEN: usize = 65;
const IV_LEN: usize = 16;
const TAG_LEN: usize = 32;

/// Version 1 payloads that only the holder of one private key can open.
#[derive(Debug)]
#[must_use]
pub struct Ecies<R> {
    recipient: Option<PublicKey>,
    key: Option<PrivateKey>,
    signer: Option<PrivateKey>,
    rng: R,
}

impl<R: TryCryptoRng> Ecies<R> {
    /// A cipher with no keys yet. `rng` gives one-time keys, IVs and padding.
    pub fn new(rng: R) -> Self {
        Self { recipient: None, key: None, signer: None, rng }
    }

    /// Sets the public key that [`Cipher::seal`] encrypts to.
    pub fn encrypt_to(self, recipient: PublicKey) -> Self {
        Self { recipient: Some(recipient), ..self }
    }

    /// Sets the private key that [`Cipher::open`] decrypts with.
    pub fn decrypt_with(self, key: PrivateKey) -> Self {
        Self { key: Some(key), ..self }
    }

    /// Makes the cipher sign each plaintext with `key` before it encrypts it.
    pub fn sign(self, key: PrivateKey) -> Self {
        Self { signer: Some(key), ..self }
    }
}

impl<R: TryCryptoRng + Send> Cipher for Ecies<R> {
    fn seal(&mut self, plaintext: Bytes) -> Result<Sealed, CipherError> {
        let recipient = self.recipient.ok_or(CipherError::NoKey("public key to encrypt to"))?;
        let mut body = padded::wrap(&plaintext, self.signer.as_ref(), &mut self.rng)?;
        let ephemeral_key = PrivateKey::generate(&mut self.rng)?;
        let mut iv = [0; IV_LEN];
        fill(&mut self.rng, &mut iv)?;

        let keys = SharedKeys::new(&ephemeral_key, &recipient);
        keys.apply(&iv, &mut body);
        let tag = keys.mac(&iv, &body).finalize().into_bytes();
        Ok(Sealed::new(
            [&ephemeral_key.public_key().to_bytes()[..], &iv, &body, &tag].concat(),
            VERSION,
        ))
    }

    fn open(&mut self, sealed: &Sealed) -> Result<Opened, CipherError> {
        let key = self.key.as_ref().ok_or(CipherError::NoKey("private key to decrypt with"))?;
        padded::unwrap(decrypt(key, &sealed.payload).ok_or(CipherError::Undecryptable)?)
    }

    fn overhead(&self) -> usize {
        padded::OVERHEAD + POINT_LEN + IV_LEN + TAG_LEN
    }

    /// Both public keys go in, in an order that is the same for the two sides.
    fn key_id(&self) -> Option<KeyId> {
        let mut keys = [self.recipient?.to_bytes(), self.key.as_ref()?.public_key().to_bytes()];
        keys.sort_unstable();
        Some(KeyId::of(keys.as_flattened()))
    }
}

fn decrypt(key: &PrivateKey, payload: &[u8]) -> Option<Bytes> {
    let (ephemeral_key, rest) = payload.split_first_chunk::<POINT_LEN>()?;
    let (iv, rest) = rest.split_first_chunk()?;
    let (body, tag) = rest.split_last_chunk::<TAG_LEN>()?;

    let keys = SharedKeys::new(key, &PublicKey::from_bytes(ephemeral_key).ok()?);
    keys.mac(iv, body).verify_slice(tag).ok()?;
    let mut body = body.to_vec();
    keys.apply(iv, &mut body);
    Some(body.into())
}

/// The keys derived by ECDH. The first 16 bytes are the AES key, and the SHA-256 of the last 16 is
/// the MAC key.
struct SharedKeys(Zeroizing<[u8; 32]>);

impl SharedKeys {
    fn new(ours: &PrivateKey, theirs: &PublicKey) -> Self {
        let point = ProjectivePoint::from(*theirs.0.as_affine()) * **ours.0.as_nonzero_scalar();
        let secret = Zeroizing::new(point.to_affine().x());
        // One round of the concatenation KDF of NIST SP 800-56.
        let digest = Sha256::new_with_prefix(1u32.to_be_bytes()).chain_update(&secret[..]);
        Self(Zeroizing::new(digest.finalize().into()))
    }

    /// Encrypts or decrypts `body` in place. In CTR mode the two are the same operation.
    fn apply(&self, iv: &[u8; IV_LEN], body: &mut [u8]) {
        let aes = Ctr128BE::<Aes128>::new_from_slices(&self.0[..16], iv);
        aes.expect("both have 16 bytes").apply_keystream(body);
    }

    fn mac(&self, iv: &[u8], body: &[u8]) -> Hmac<Sha256> {
        let key = Zeroizing::new(Sha256::digest(&self.0[16..]));
        let mac = Hmac::<Sha256>::new_from_slice(&key).expect("HMAC takes a key of any length");
        mac.chain_update(iv).chain_update(body)
    }
}
