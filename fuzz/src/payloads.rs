//! The decoders for SDS messages, version 1 ciphertexts and keys.

use std::convert::Infallible;

use aes_gcm::aead::Aead;
use aes_gcm::{Aes256Gcm, KeyInit};
use waku_machine::proto::cipher::{CipherError, Sealed};
use waku_machine::proto::encryption::rand_core::{TryCryptoRng, TryRng};
use waku_machine::proto::encryption::{Ecies, PrivateKey, PublicKey, Symmetric, SymmetricKey};
use waku_machine::proto::sds::{BloomFilter, Message};
use waku_machine::proto::{Bytes, Cipher};

const SECRET: [u8; 32] = [7; 32];
const DECODERS: [fn(Bytes); 5] = [envelope, keys, ciphertext, padded, plaintext];

/// The first byte picks the decoder.
pub fn payloads(data: &[u8]) {
    if let [which, rest @ ..] = data {
        DECODERS[usize::from(*which) % DECODERS.len()](Bytes::copy_from_slice(rest));
    }
}

/// A source of randomness that gives only ones, so that each input is reproducible.
struct Ones;

impl TryCryptoRng for Ones {}

impl TryRng for Ones {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok(1)
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(1)
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        bytes.fill(1);
        Ok(())
    }
}

fn symmetric() -> Symmetric<Ones> {
    Symmetric::new(SymmetricKey::from_bytes(&SECRET), Ones)
}

fn ciphers() -> [Box<dyn Cipher>; 2] {
    let key = PrivateKey::from_bytes(&SECRET).unwrap();
    let ecies = Ecies::new(Ones).encrypt_to(key.public_key()).decrypt_with(key.clone());
    [Box::new(symmetric().sign(key)), Box::new(ecies)]
}

fn envelope(bytes: Bytes) {
    let Ok(message) = Message::from_bytes(bytes) else { return };
    let stretched: Vec<_> = message.filter.iter().copied().cycle().take(BloomFilter::LEN).collect();
    if let Some(mut filter) = BloomFilter::from_bytes(&stretched) {
        filter.insert(&message.id);
        assert!(filter.contains(&message.id) && (0.0..=1.0).contains(&filter.false_hit_rate()));
    }
    assert_eq!(Message::from_bytes(message.to_bytes()), Ok(message));
}

fn keys(bytes: Bytes) {
    let text = String::from_utf8_lossy(&bytes);
    for key in [PublicKey::from_bytes(&bytes), text.parse()].into_iter().flatten() {
        assert_eq!(key.to_string().parse(), Ok(key));
    }
    let secrets = [
        text.parse().map(|key: SymmetricKey| key.reveal()),
        text.parse().map(|key: PrivateKey| key.reveal()),
    ];
    assert!(secrets.iter().flatten().all(|secret| text.to_lowercase().contains(&**secret)));
}

/// No input may decrypt, because a fuzzer cannot forge an authentication tag.
fn ciphertext(bytes: Bytes) {
    for mut cipher in ciphers() {
        assert_eq!(cipher.open(&Sealed::new(bytes.clone(), 1)), Err(CipherError::Undecryptable));
    }
}

/// Encrypts the input with the right key, so that it reaches the parser behind the decryption.
fn padded(bytes: Bytes) {
    let encrypted = Aes256Gcm::new(&SECRET.into()).encrypt(&[0; 12].into(), &bytes[..]).unwrap();
    match symmetric().open(&Sealed::new([&encrypted[..], &[0; 12]].concat(), 1)) {
        Ok(opened) => {
            assert!(bytes[1 + usize::from(bytes[0] & 3)..].starts_with(&opened.plaintext))
        }
        Err(error) => assert!(matches!(error, CipherError::Malformed(_))),
    }
}

fn plaintext(bytes: Bytes) {
    for mut cipher in ciphers() {
        let sealed = cipher.seal(bytes.clone()).unwrap();
        assert_eq!(cipher.open(&sealed).unwrap().plaintext, bytes);
    }
}
