//! Reads the keystore that nwaku and js-waku write.
//!
//! Each membership is encrypted as a key in an Ethereum key file of version 3 is. The RLN-KEYSTORE
//! specification names SHA-256 for the MAC, but both write Keccak-256.

use std::collections::BTreeMap;
use std::fmt;

use aes::Aes128;
use aes::cipher::{KeyIvInit, StreamCipher};
use ctr::Ctr128BE;
use rln::prelude::SecretFr;
use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use sha2::Sha256;
use sha3::{Digest, Keccak256};
use zeroize::Zeroizing;

use crate::credential::Credential;
use crate::error::Error;
use crate::field::FieldElement;

const APPLICATION: &str = "waku-rln-relay";
/// nwaku uses a million rounds. Far more would only look like a hang.
const MAX_ROUNDS: u32 = 100_000_000;

#[derive(Deserialize)]
struct File {
    application: String,
    credentials: BTreeMap<String, Entry>,
}

#[derive(Deserialize)]
struct Entry {
    crypto: Crypto,
}

#[derive(Deserialize)]
struct Crypto {
    kdf: String,
    /// Its fields depend on `kdf`.
    kdfparams: Value,
    cipher: String,
    cipherparams: CipherParams,
    #[serde(with = "hex")]
    ciphertext: Vec<u8>,
    #[serde(with = "hex")]
    mac: [u8; 32],
}

#[derive(Deserialize)]
struct Pbkdf2Params {
    prf: String,
    #[serde(rename = "c")]
    rounds: u32,
    #[serde(with = "hex")]
    salt: Vec<u8>,
}

#[derive(Deserialize)]
struct CipherParams {
    #[serde(with = "hex")]
    iv: [u8; 16],
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Plaintext {
    membership_contract: MembershipContract,
    tree_index: u64,
    identity_credential: Identity,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct MembershipContract {
    /// A number, or text in decimal or in hex.
    chain_id: Value,
    address: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Identity {
    id_secret_hash: Number,
    id_commitment: Number,
}

/// Returns every membership that `password` opens. There is at least one.
pub(crate) fn decrypt(json: &[u8], password: &str) -> Result<Vec<Credential>, Error> {
    let file = parse(json)?;
    let mut credentials = Vec::new();
    for entry in file.credentials.into_values() {
        // Each membership may have a password of its own.
        if let Some(plaintext) = entry.crypto.decrypt(password)? {
            credentials.push(read_plaintext(&plaintext)?);
        }
    }
    if credentials.is_empty() { Err(Error::WrongPassword) } else { Ok(credentials) }
}

fn parse(json: &[u8]) -> Result<File, Error> {
    let text = str::from_utf8(json)
        .ok()
        .filter(|text| !text.contains('\0'))
        .ok_or_else(|| unreadable("it is not UTF-8 text: save it as that"))?;
    let text = text.trim_start_matches('\u{feff}').trim_end();
    // The parser would quote what it finds, and a file that is given by mistake may be a password.
    if !text.trim_start().starts_with('{') {
        return Err(unreadable(
            "it is not a JSON object, as `wakunode2 generateRlnKeystore` writes",
        ));
    }
    let file: File = serde_json::from_str(text).map_err(unreadable)?;
    if file.application != APPLICATION {
        return Err(unreadable(format!(
            "it is for {:?}, and not for {APPLICATION}",
            file.application
        )));
    }
    if file.credentials.is_empty() {
        return Err(unreadable("it holds no membership"));
    }
    Ok(file)
}

impl Crypto {
    /// Returns `None` if the password is wrong.
    fn decrypt(self, password: &str) -> Result<Option<Zeroizing<Vec<u8>>>, Error> {
        expect("key derivation", &self.kdf, "pbkdf2")?;
        expect("cipher", &self.cipher, "aes-128-ctr")?;
        let params = Pbkdf2Params::deserialize(self.kdfparams).map_err(unreadable)?;
        expect("hash", &params.prf, "hmac-sha256")?;
        if !(1..=MAX_ROUNDS).contains(&params.rounds) {
            return Err(unreadable(format!("it asks for {} rounds of PBKDF2", params.rounds)));
        }

        let mut key = Zeroizing::new([0; 32]);
        pbkdf2::pbkdf2_hmac::<Sha256>(password.as_bytes(), &params.salt, params.rounds, &mut *key);
        let (cipher_key, mac_key) = key.split_at(16);
        let mac = Keccak256::new_with_prefix(mac_key).chain_update(&self.ciphertext).finalize();
        if mac[..] != self.mac {
            return Ok(None);
        }
        let mut plaintext = Zeroizing::new(self.ciphertext);
        Ctr128BE::<Aes128>::new_from_slices(cipher_key, &self.cipherparams.iv)
            .expect("both have 16 bytes")
            .apply_keystream(&mut plaintext);
        Ok(Some(plaintext))
    }
}

fn read_plaintext(json: &[u8]) -> Result<Credential, Error> {
    // The parser's error is dropped, since it may quote a part of the secret.
    let Plaintext { membership_contract: contract, tree_index, identity_credential: identity } =
        serde_json::from_slice(json)
            .map_err(|_| unreadable("what it encrypts is no membership"))?;
    let mut secret = FieldElement::from_le_bytes(&identity.id_secret_hash.0)
        .ok_or_else(|| unreadable("its secret is out of range"))?;
    let credential = Credential {
        secret: SecretFr::from(&mut secret.0),
        chain_id: read_chain_id(&contract.chain_id)
            .ok_or_else(|| unreadable(format!("{} is not a chain's id", contract.chain_id)))?,
        contract: read_address(&contract.address)
            .ok_or_else(|| unreadable(format!("{:?} is not an address", contract.address)))?,
        index: tree_index,
    };
    if credential.commitment().to_le_bytes() != *identity.id_commitment.0 {
        return Err(unreadable("its commitment is not that of its secret"));
    }
    Ok(credential)
}

fn read_chain_id(value: &Value) -> Option<u64> {
    let Some(text) = value.as_str() else { return value.as_u64() };
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

fn read_address(text: &str) -> Option<String> {
    let digits = text.strip_prefix("0x").unwrap_or(text);
    let is_address = digits.len() == 40 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    is_address.then(|| format!("0x{digits}"))
}

fn expect(what: &str, found: &str, supported: &str) -> Result<(), Error> {
    if found == supported {
        return Ok(());
    }
    Err(unreadable(format!("its {what} is {found:?}, but only {supported} is supported")))
}

fn unreadable(reason: impl fmt::Display) -> Error {
    Error::Keystore(reason.to_string())
}

/// The 32 little-endian bytes of a number that may be secret. nwaku writes an array. JavaScript
/// writes a byte array as an object, whose keys are the positions.
struct Number(Zeroizing<[u8; 32]>);

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(Zeroizing::default()))
    }
}

impl<'de> Visitor<'de> for Number {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("32 bytes")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut bytes: A) -> Result<Self, A::Error> {
        for byte in self.0.iter_mut() {
            *byte = bytes.next_element()?.ok_or_else(|| de::Error::custom("too few bytes"))?;
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut bytes: A) -> Result<Self, A::Error> {
        while let Some((position, byte)) = bytes.next_entry::<usize, u8>()? {
            *self.0.get_mut(position).ok_or_else(|| de::Error::custom("too many bytes"))? = byte;
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn plaintext_is_read_in_the_forms_of_both_writers() {
        let mut secret = [0_u8; 32];
        secret[0] = 1;
        let credential = Credential::from_keystore(
            waku_tests::chain::KEYSTORE.as_bytes(),
            waku_tests::chain::PASSWORD,
            None,
        );
        let commitment = credential.unwrap().commitment();
        let by_position: BTreeMap<_, _> = secret.into_iter().enumerate().collect();
        let read = |chain_id: Value, secret: Value| {
            let plaintext = json!({
                "membershipContract": { "chainId": chain_id, "address": "ab".repeat(20) },
                "treeIndex": 3,
                "identityCredential": { "idSecretHash": secret, "idCommitment": commitment.to_le_bytes() },
            });
            read_plaintext(plaintext.to_string().as_bytes()).map(|it| it.chain_id)
        };

        assert_eq!(read(json!("59141"), json!(secret)), Ok(59141));
        assert_eq!(read(json!("0xE705"), json!(by_position)), Ok(59141));
        assert_eq!(read(json!(59141), json!(secret)), Ok(59141));
        assert!(read(json!(1), json!(vec![2; 32])).unwrap_err().to_string().contains("commitment"));
        assert!(!read(json!(1), json!("hush")).unwrap_err().to_string().contains("hush"));
    }
}
