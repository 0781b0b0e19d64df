//! The values that nwaku and the real contract have accepted or given.

use rln::prelude::{CanonicalDeserialize, PoseidonHash, Proof, RLNProofValues};
use serde_json::Value;
use smol::block_on;
use waku_adapter_smol::Timestamp;
use waku_adapter_smol::proto::WakuMessage;
use waku_adapter_smol::rln::Allowance;
use waku_tests::chain::Chain;
use waku_tests::vectors::{bytes, load, text};

use super::builder;
use crate::proof::Statement;
use crate::worker::Witness;
use crate::{Contract, Credential, FieldElement, Membership, ProofKind, Registry};

fn element(value: &Value) -> FieldElement {
    FieldElement::from_le_bytes(bytes(value)[..].try_into().unwrap()).unwrap()
}

fn credential(vectors: &Value) -> Credential {
    let Value::Object(keystore) = &vectors["keystore"] else { panic!("there is no keystore") };
    let json = keystore["file"].to_string();
    Credential::from_keystore(json.as_bytes(), text(&keystore["password"]), None).unwrap()
}

fn path(vectors: &Value) -> Vec<FieldElement> {
    vectors["tree"]["path"].as_array().unwrap().iter().map(element).collect()
}

#[test]
fn keystore_gives_the_identity() {
    let Some(vectors) = load("rln.json") else { return };

    let credential = credential(&vectors);

    assert_eq!(*credential.secret, element(&vectors["identity"]["secret"]).0);
    assert_eq!(credential.commitment(), element(&vectors["identity"]["commitment"]));
}

#[test]
fn replies_of_the_contract_give_the_membership_and_its_path() {
    let Some(vectors) = load("rln.json") else { return };
    let credential = credential(&vectors);
    let chain = Chain::start(None);
    chain.state().chain_id = credential.chain_id();
    for call in vectors["eth_calls"].as_array().unwrap() {
        chain.state().recorded.push((text(&call["data"]).into(), text(&call["result"]).into()));
    }
    let contract = Contract::new(builder().connector(), &chain.url(), &credential).unwrap();

    let membership = block_on(contract.membership(credential.commitment())).unwrap();

    assert_eq!(vectors["identity"]["limit"], membership.limit());
    assert_eq!(vectors["identity"]["index"], membership.index());
    assert_eq!(block_on(contract.path(membership.index())).unwrap(), path(&vectors));
}

/// The points of a proof are random, so those of the vector are used. All else is computed.
#[test]
fn proofs_are_encoded_byte_for_byte_as_those_that_nodes_accepted() {
    let Some(vectors) = load("rln.json") else { return };
    let number = |value: &Value| value.as_u64().unwrap();
    let identity = &vectors["identity"];
    let membership = Membership::new(number(&identity["index"]), number(&identity["limit"]) as u32);
    let witness = Witness { secret: credential(&vectors).secret, membership };
    let allowance = Allowance::new(0, membership.limit(), number(&vectors["epoch_seconds"]));
    let cases = vectors["cases"].as_array().unwrap();
    assert!(!cases.is_empty());

    for case in cases {
        let is_plain = case["external_nullifier_rule"] == "plain";
        let kind = if is_plain { ProofKind::Plain } else { ProofKind::Hashed };
        let timestamp = Timestamp::from_nanos(text(&case["timestamp_ns"]).parse().unwrap());
        let topic = text(&case["content_topic"]).parse().unwrap();
        let message =
            WakuMessage::new(topic, bytes(&case["payload_hex"])).with_timestamp(timestamp);
        let message_id = number(&case["message_id"]) as u32;

        let statement = Statement::new(kind, &message, allowance.epoch_of(timestamp), message_id);
        let input = witness.input(&statement, &path(&vectors)).unwrap();
        let values = RLNProofValues::from_witness::<PoseidonHash>(&input);
        let points =
            Proof::deserialize_compressed(&bytes(&case["sample_groth16_hex"])[..]).unwrap();

        let expected = bytes(&case["sample_rate_limit_proof_hex"]);
        assert_eq!(statement.encode(&points, &values), expected, "{}", case["name"]);
    }
}
