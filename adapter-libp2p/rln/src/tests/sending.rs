//! Real proofs, checked as a node checks them. Each takes seconds without optimisation, so there
//! are few.

use prost::Message;
use rln::prelude::{
    CanonicalDeserialize, Fr, Hasher, PoseidonHash, Proof, RLNBuilder, RLNProofValues,
    hash_to_field_le,
};
use serde_json::json;
use smol::block_on;
use tempfile::TempDir;
use waku_adapter_smol::proto::WakuMessage;
use waku_adapter_smol::rln::{Allowance, ProofRequest};
use waku_adapter_smol::{Bytes, FailureCause, Smol, StateDirectory, Timestamp};
use waku_tests::chain::{Chain, INDEX, LEAF, LIMIT};
use waku_tests::real::{chat, network, next_message, nodes, soon, tcp};

use super::{builder, credential, open};
use crate::proof::RateLimitProof;
use crate::{Error, FieldElement, ProofKind, Settings};

/// The root to which the stand-in's present path leads.
fn root(chain: &Chain) -> Fr {
    let leaf = FieldElement::from_be_bytes(&hex::decode(LEAF).unwrap().try_into().unwrap());
    let siblings = chain.state().path.map(Fr::from).into_iter().enumerate();
    siblings.fold(leaf.unwrap().0, |node, (height, sibling)| match INDEX >> height & 1 {
        0 => Hasher::<PoseidonHash>::hash_pair(node, sibling),
        _ => Hasher::<PoseidonHash>::hash_pair(sibling, node),
    })
}

/// Whether the crate's verifier accepts the proof in `message`, for a node of this `kind`.
fn verifies(message: &WakuMessage, kind: ProofKind, root: Fr) -> bool {
    let proof = RateLimitProof::decode(&message.rate_limit_proof()[..]).unwrap();
    let number = |bytes: &[u8]| Fr::deserialize_compressed(bytes).unwrap();
    let read = if kind == ProofKind::Plain { number } else { hash_to_field_le };
    let values = RLNProofValues::new_single()
        .y(number(&proof.share_y))
        .root(number(&proof.merkle_root))
        .nullifier(number(&proof.nullifier))
        .x(number(&proof.share_x))
        .external_nullifier(Hasher::<PoseidonHash>::hash_pair(
            read(&proof.epoch),
            read(&proof.rln_identifier),
        ))
        .build();
    let timestamp = message.timestamp().unwrap().as_nanos().to_le_bytes();
    let signal =
        [message.payload(), message.content_topic().as_str().as_bytes(), &timestamp].concat();
    let points = Proof::deserialize_compressed(&proof.proof[..]).unwrap();
    let verifier = RLNBuilder::stateless().build();
    verifier
        .verify_with_roots(&points, &values, &hash_to_field_le(&signal), &[root])
        .unwrap_or(false)
}

/// A request as a client makes it after a node has refused a proof.
fn request_after_a_refusal(message: &WakuMessage) -> ProofRequest {
    let topic = network().route(&chat()).unwrap();
    let request = json!({ "topic": topic, "message": message, "epoch": 7, "message_id": 3, "wants_fresh_path": true });
    serde_json::from_value(request).unwrap()
}

#[test]
fn message_arrives_with_a_proof_that_verifies_and_the_member_is_free_after_the_client() {
    let (chain, directory) = (Chain::start(None), TempDir::new().unwrap());
    let settings = Settings::new(directory.path()).assume_unused(true);
    block_on(async {
        let nodes = nodes::<Smol>(1).await;
        let member = open(&chain, &settings).await.unwrap();
        let membership = *member.membership();
        let storage = StateDirectory::open(directory.path().join("state")).unwrap();
        let builder = member.attach(builder().peers(tcp(&nodes)).storage(storage));
        let (client, driver) = builder.build().unwrap();
        let driver = smol::spawn(driver);
        let mut subscription = client.subscribe([chat()]).unwrap();
        soon("the subscription", subscription.live()).await.unwrap();
        assert_eq!(client.quota().unwrap().left(), LIMIT);

        client.send(chat(), "hello").unwrap();
        let received = next_message(&mut subscription).await;

        assert!(verifies(received.message(), ProofKind::Hashed, root(&chain)));
        assert!(!verifies(received.message(), ProofKind::Plain, root(&chain)));
        assert_eq!(chain.state().paths_read, 1);
        let noted = settings.allowance(&credential(), &membership).unwrap();
        assert!(noted.quota_at(received.message().timestamp().unwrap()).left() < LIMIT);

        assert!(matches!(open(&chain, &settings).await, Err(Error::Locked(_))));
        client.shutdown(std::time::Duration::ZERO).await.unwrap();
        driver.await.unwrap();
        chain.state().is_expired = true;
        assert_eq!(open(&chain, &settings).await.unwrap_err(), Error::Expired);
    });
}

#[test]
fn refusal_brings_a_fresh_path_or_the_news_that_the_membership_is_over() {
    let (chain, directory) = (Chain::start(None), TempDir::new().unwrap());
    let settings = Settings::new(directory.path()).kind(ProofKind::Plain);
    let member = block_on(open(&chain, &settings)).unwrap();
    let message = WakuMessage::new(chat(), "hello").with_timestamp(Timestamp::from_nanos(1));
    let request = request_after_a_refusal(&message);
    let old_root = root(&chain);
    chain.state().path[3] = 99;

    let proved = message.with_rate_limit_proof(block_on(member.prove(&request)).unwrap());

    assert!(verifies(&proved, ProofKind::Plain, root(&chain)));
    assert!(!verifies(&proved, ProofKind::Plain, old_root));
    chain.state().is_expired = true;
    assert_eq!(block_on(member.prove(&request)), Err(Error::Expired));
}

#[test]
fn provers_error_is_the_reason_of_the_send() {
    block_on(async {
        let nodes = nodes::<Smol>(1).await;
        let allowance = Allowance::new(1, LIMIT, 600).assume_unused(true);
        let builder = builder().member(allowance, async |_| Err::<Bytes, _>(Error::Expired));
        let client = builder.peers(tcp(&nodes)).spawn().unwrap();

        let outcome = soon("the outcome", client.send(chat(), "hello").unwrap()).await;

        let failure = outcome.into_result().unwrap_err();
        assert_eq!(failure.cause(), FailureCause::NotProved);
        assert!(failure.to_string().contains("membership has expired"), "{failure}");
    });
}
