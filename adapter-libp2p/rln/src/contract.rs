//! Reads Waku's membership contract on an Ethereum chain.

use std::time::{Duration, SystemTime};

use futures::FutureExt;
use futures::future::{BoxFuture, join};
use rln::prelude::{DEFAULT_TREE_DEPTH, Fr, Hasher, PoseidonHash};
use serde_json::json;
use waku_adapter_libp2p::Connector;

use crate::credential::Credential;
use crate::error::Error;
use crate::field::FieldElement;
use crate::registry::{Membership, Registry};
use crate::rpc::Rpc;

/// One argument or result of a function, with its highest byte first.
type Word = [u8; 32];

// A function is named by the first four bytes of the Keccak-256 of its signature.
/// `getMembershipInfo(uint256)`
const MEMBERSHIP_INFO: &str = "3a7592f0";
/// `getMerkleProof(uint40)`
const MERKLE_PROOF: &str = "00ffef23";
/// `isExpired(uint256)`
const IS_EXPIRED: &str = "d9548e53";
/// `membershipExpirationTimestamp(uint256)`
const EXPIRATION: &str = "3345b520";

/// The membership contract, read by `eth_call` over HTTP or HTTPS.
///
/// Whoever runs the endpoint learns which member is asking, and from which address.
#[derive(Debug)]
pub struct Contract {
    rpc: Rpc,
    chain_id: u64,
    address: String,
}

impl Contract {
    /// The contract with which `credential` is registered, at the JSON-RPC endpoint `url`. Nothing
    /// is asked yet. `Builder::connector` gives the `connector`.
    pub fn new(connector: Connector, url: &str, credential: &Credential) -> Result<Self, Error> {
        let rpc = Rpc::new(connector, url)?;
        Ok(Self { rpc, chain_id: credential.chain_id, address: credential.contract.clone() })
    }

    async fn check_chain(&self) -> Result<(), Error> {
        let digits = self.rpc.ask("eth_chainId", json!([])).await?;
        let actual = u64::from_str_radix(&digits, 16)
            .map_err(|_| self.rpc.fault("its chain's id is not a number"))?;
        if actual != self.chain_id {
            return Err(Error::WrongChain { expected: self.chain_id, actual });
        }
        Ok(())
    }

    async fn read_membership(&self, commitment: FieldElement) -> Result<Membership, Error> {
        self.check_chain().await?;
        let member = commitment.to_be_bytes();
        let [limit, index, leaf] = self.call(MEMBERSHIP_INFO, member).await?;
        let limit: u32 = number(limit)?;
        if limit == 0 {
            return Err(Error::UnknownMember);
        }
        if leaf
            != FieldElement(Hasher::<PoseidonHash>::hash_pair(commitment.0, Fr::from(limit)))
                .to_be_bytes()
        {
            return Err(Error::Registry("its leaf does not fit the member and its limit".into()));
        }

        let (is_expired, expiration) =
            join(self.call(IS_EXPIRED, member), self.call(EXPIRATION, member)).await;
        if is_expired? != [Word::default()] {
            return Err(Error::Expired);
        }
        let membership = Membership::new(number(index)?, limit);
        // The time is only shown to people, so a contract that does not tell it is good enough.
        let seconds = expiration.and_then(|[time]| number(time)).ok();
        let time =
            seconds.and_then(|it| SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(it)));
        Ok(time.map_or(membership, |time| membership.expiring(time)))
    }

    async fn read_path(&self, index: u64) -> Result<Vec<FieldElement>, Error> {
        let index = FieldElement(Fr::from(index)).to_be_bytes();
        let siblings: [Word; DEFAULT_TREE_DEPTH] = self.call(MERKLE_PROOF, index).await?;
        siblings
            .iter()
            .map(|word| FieldElement::from_be_bytes(word).ok_or_else(too_large))
            .collect()
    }

    /// Calls a function that takes one word and returns `N`.
    async fn call<const N: usize>(
        &self,
        function: &str,
        argument: Word,
    ) -> Result<[Word; N], Error> {
        let call =
            json!({ "to": self.address, "data": format!("0x{function}{}", hex::encode(argument)) });
        let digits = self.rpc.ask("eth_call", json!([call, "latest"])).await?;
        // A call to an address without code succeeds, and returns nothing.
        if digits.is_empty() {
            return Err(Error::NoContract(self.address.clone()));
        }
        let mut words = [Word::default(); N];
        hex::decode_to_slice(digits, words.as_flattened_mut()).map_err(|_| {
            Error::Registry(format!(
                "function {function} of {} does not return {N} words",
                self.address
            ))
        })?;
        Ok(words)
    }
}

impl Registry for Contract {
    fn membership(&self, commitment: FieldElement) -> BoxFuture<'_, Result<Membership, Error>> {
        self.read_membership(commitment).boxed()
    }

    fn path(&self, index: u64) -> BoxFuture<'_, Result<Vec<FieldElement>, Error>> {
        self.read_path(index).boxed()
    }
}

fn number<T: TryFrom<u64>>(word: Word) -> Result<T, Error> {
    let (high, low) = word.split_last_chunk().expect("a word has more than 8 bytes");
    let number = high.iter().all(|byte| *byte == 0).then(|| u64::from_be_bytes(*low));
    number.and_then(|number| number.try_into().ok()).ok_or_else(too_large)
}

fn too_large() -> Error {
    Error::Registry("the contract has returned a number that is out of range".into())
}
