//! A node's check of RLN proofs, in a world that requires them.

use waku_machine::proto::lightpush::{self, V2};
use waku_machine::proto::{Bytes, Protocol, PubsubTopic, Status, WakuMessage, Wire};

use super::{Node, unframe};
use crate::env::{self, Outside};
use crate::rln::Proof;

/// What nwaku says of every fault in a proof, and of a duplicate.
const REFUSAL: &str = "RLN validation failed";

impl Node {
    /// Checks the proof in a LightPush request, and keeps its nullifier if it is good. Otherwise this
    /// returns the response. A request that is malformed is left to the machine.
    pub(super) fn refuse_bad_proof(
        &mut self,
        out: &Outside,
        protocol: Protocol,
        pieces: &[Bytes],
    ) -> Option<Bytes> {
        out.rln.epoch_seconds?;
        let is_v2 = protocol == Protocol::LightPushV2;
        let frame = pieces.concat().into();
        let lightpush::Request { id, pubsub_topic, message, .. } =
            if is_v2 { unframe::<V2<_>>(frame)?.0 } else { unframe(frame)? };
        if self.admits(out, &pubsub_topic?, &message) {
            return None;
        }
        let response = lightpush::Response::refused(id, Status::InvalidMessage, REFUSAL);
        Some(if is_v2 { V2(response).to_frame() } else { response.to_frame() })
    }

    fn admits(&mut self, out: &Outside, topic: &PubsubTopic, message: &WakuMessage) -> bool {
        if message.rate_limit_proof().is_empty() {
            return self.spec.proves_for_clients;
        }
        let timestamp = message.timestamp().unwrap_or_default();
        Proof::of(topic, message).is_some_and(|proof| {
            out.rln.is_valid(env::wall(out.env.now), &proof, timestamp)
                && self.nullifiers.insert(proof.nullifier)
        })
    }

    /// Keeps the nullifier of a message that has come by relay.
    pub(super) fn keep_nullifier(&mut self, topic: &PubsubTopic, message: &WakuMessage) {
        if !message.rate_limit_proof().is_empty()
            && let Some(proof) = Proof::of(topic, message)
        {
            self.nullifiers.insert(proof.nullifier);
        }
    }
}
