//! What a proof says about a message, and how it is written into that.
//!
//! This follows the nodes. The specification rounds the epoch up, and js-waku leaves the timestamp
//! out of the signal. Nodes refuse both.

use prost::Message;
use rln::prelude::{
    CanonicalSerialize, Fr, Hasher, PoseidonHash, Proof, RLNProofValues, hash_to_field_le,
};
use waku_adapter_libp2p::proto::{Bytes, WakuMessage};

use crate::field::FieldElement;

/// Sets Waku's proofs apart from those of other applications of RLN.
const IDENTIFIER: [u8; 32] = *b"rln/waku-rln-relay/v2.0.0\0\0\0\0\0\0\0";

/// How the epoch enters a proof. A node accepts only one kind, and does not say which.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProofKind {
    /// For nwaku 0.38 and later.
    #[default]
    Hashed,
    /// For nwaku 0.36 and 0.37.
    Plain,
}

/// What one proof is about, apart from the member.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Statement {
    /// The hash of the message, which RLN calls x.
    pub(crate) signal_hash: Fr,
    pub(crate) epoch: u64,
    pub(crate) external_nullifier: Fr,
    pub(crate) message_id: u32,
}

/// The content of a message's field `rate_limit_proof`. Numbers have 32 bytes, lowest first.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct RateLimitProof {
    /// The three points of the Groth16 proof, compressed.
    #[prost(bytes = "vec", tag = "1")]
    pub(crate) proof: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub(crate) merkle_root: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    pub(crate) epoch: Vec<u8>,
    #[prost(bytes = "vec", tag = "4")]
    pub(crate) share_x: Vec<u8>,
    #[prost(bytes = "vec", tag = "5")]
    pub(crate) share_y: Vec<u8>,
    #[prost(bytes = "vec", tag = "6")]
    pub(crate) nullifier: Vec<u8>,
    #[prost(bytes = "vec", tag = "7")]
    pub(crate) rln_identifier: Vec<u8>,
}

impl Statement {
    pub(crate) fn new(kind: ProofKind, message: &WakuMessage, epoch: u64, message_id: u32) -> Self {
        let timestamp = message.timestamp().unwrap_or_default().as_nanos().to_le_bytes();
        let signal = [message.payload(), message.content_topic().as_str().as_bytes(), &timestamp];
        let (epoch_number, identifier) = match kind {
            ProofKind::Hashed => {
                (hash_to_field_le(&epoch_bytes(epoch)), hash_to_field_le(&IDENTIFIER))
            }
            ProofKind::Plain => {
                let identifier = FieldElement::from_le_bytes(&IDENTIFIER);
                (Fr::from(epoch), identifier.expect("its highest bytes are zero").0)
            }
        };
        Self {
            signal_hash: hash_to_field_le(&signal.concat()),
            epoch,
            external_nullifier: Hasher::<PoseidonHash>::hash_pair(epoch_number, identifier),
            message_id,
        }
    }

    /// Encodes a proof of this statement, with the public `values` that came with it.
    pub(crate) fn encode(&self, proof: &Proof, values: &RLNProofValues) -> Bytes {
        const ONE_ID: &str = "the proof is for one message id";
        let bytes = |number| FieldElement(number).to_le_bytes().to_vec();
        let mut points = Vec::new();
        proof.serialize_compressed(&mut points).expect("a vector takes any bytes");
        let encoded = RateLimitProof {
            proof: points,
            merkle_root: bytes(values.root()),
            epoch: epoch_bytes(self.epoch).into(),
            share_x: bytes(values.x()),
            share_y: bytes(values.y().expect(ONE_ID)),
            nullifier: bytes(values.nullifier().expect(ONE_ID)),
            rln_identifier: IDENTIFIER.into(),
        };
        encoded.encode_to_vec().into()
    }
}

fn epoch_bytes(epoch: u64) -> [u8; 32] {
    FieldElement(Fr::from(epoch)).to_le_bytes()
}
