//! A member's secret, and where it is registered.

use std::fmt;

use rln::prelude::{Hasher, PoseidonHash, SecretFr};
use sha3::{Digest, Keccak256};
use zeroize::Zeroizing;

use crate::error::Error;
use crate::field::FieldElement;
use crate::keystore;

/// One membership of a keystore. Its secret is zeroed when this is dropped, and is never shown.
pub struct Credential {
    pub(crate) secret: SecretFr,
    pub(crate) chain_id: u64,
    pub(crate) contract: String,
    /// The place in the tree that the keystore names. The registry has the last word on that.
    pub(crate) index: u64,
}

impl Credential {
    /// Decrypts a keystore as nwaku or js-waku writes it. If that has several memberships, `index`
    /// must be the place in the tree of one of them.
    ///
    /// This blocks for about half a second for each membership.
    pub fn from_keystore(json: &[u8], password: &str, index: Option<u64>) -> Result<Self, Error> {
        let mut all = keystore::decrypt(json, password)?;
        let indexes = all.iter().map(|credential| credential.index).collect();
        all.retain(|credential| index.is_none_or(|index| credential.index == index));
        let [only] = <[Self; 1]>::try_from(all).map_err(|_| Error::WhichMembership(indexes))?;
        Ok(only)
    }

    /// The public number under which the member is registered.
    pub fn commitment(&self) -> FieldElement {
        FieldElement(Hasher::<PoseidonHash>::hash_single(*self.secret))
    }

    /// The id of the chain on which it is registered.
    pub fn chain_id(&self) -> u64 {
        self.chain_id
    }

    /// The address of the contract with which it is registered, as `0x` and 40 hex digits.
    pub fn contract(&self) -> &str {
        &self.contract
    }

    /// A number that names this secret in files and in storage. It cannot be linked to the
    /// commitment. Ids belong to the secret, whichever contracts it is registered with.
    pub(crate) fn fingerprint(&self) -> u64 {
        let secret = Zeroizing::new(FieldElement(*self.secret).to_le_bytes());
        let hash =
            Keccak256::new_with_prefix("waku-rln member").chain_update(&secret[..]).finalize();
        u64::from_be_bytes(*hash.first_chunk().expect("a hash has 32 bytes"))
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credential")
            .field("chain_id", &self.chain_id)
            .field("contract", &self.contract)
            .finish_non_exhaustive()
    }
}
