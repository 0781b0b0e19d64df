//! Keeps track of the RLN proofs that the application is making for us.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use waku_proto::{Bytes, PubsubTopic, WakuMessage};

use crate::boundary::{Command, ErrandId};
use crate::ids::SendId;

/// How many proofs are asked for at once. A proof takes a good part of a second, and the timestamp
/// that it covers is good for 20 s. So a backlog is timestamped only as the prover gets to it.
const MAX_PARALLEL: usize = 2;
/// The longest proof that is taken, in bytes. nwaku's proofs take under 400.
const MAX_LEN: usize = 500;
/// The most that a proof adds to a message, with the tag and length of its field.
pub(super) const OVERHEAD: usize = MAX_LEN + 4;

/// Whether `proof` can be attached to a message. Only the nodes can verify its content.
pub(super) fn has_valid_length(proof: &Bytes) -> bool {
    (1..=MAX_LEN).contains(&proof.len())
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Proofs {
    /// The requests that await their answer, each with its send. A send has at most one.
    pending: BTreeMap<ErrandId, SendId>,
    /// The number of the latest request.
    last_number: u64,
}

impl Proofs {
    /// Whether the prover may be given a further message.
    pub(super) fn has_room(&self) -> bool {
        self.pending.len() < MAX_PARALLEL
    }

    /// Returns the command that asks for a proof of the timestamped `message`.
    #[must_use]
    pub(super) fn request(
        &mut self,
        send: SendId,
        topic: &PubsubTopic,
        message: &WakuMessage,
    ) -> Command {
        self.last_number += 1;
        let request = ErrandId::proof(self.last_number);
        self.pending.insert(request, send);
        Command::Prove { errand: request, topic: topic.clone(), message: Box::new(message.clone()) }
    }

    /// Returns the send that an answer of the prover is for, unless it has been abandoned.
    pub(super) fn handle_answer(&mut self, request: ErrandId) -> Option<SendId> {
        self.pending.remove(&request)
    }

    /// Returns the command that stops the prover's work for a send, if there is any such work.
    #[must_use]
    pub(super) fn abandon(&mut self, send: SendId) -> Option<Command> {
        let (&request, _) = self.pending.iter().find(|(_, other)| **other == send)?;
        self.pending.remove(&request);
        Some(Command::Abandon { errand: request })
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec;

    use super::*;
    use crate::sending::testing::timestamped_entry;

    fn request(proofs: &mut Proofs, send: SendId) -> ErrandId {
        let entry = timestamped_entry();
        match proofs.request(send, &entry.topic, &entry.message) {
            Command::Prove { errand, .. } => errand,
            other => panic!("{other:?} asks for no proof"),
        }
    }

    #[test]
    fn prover_gets_two_messages_at_a_time_and_may_answer_in_any_order() {
        let mut proofs = Proofs::default();
        let first = request(&mut proofs, SendId(1));
        assert!(proofs.has_room());
        let second = request(&mut proofs, SendId(2));
        assert!(!proofs.has_room());

        assert_eq!(proofs.handle_answer(second), Some(SendId(2)));
        assert!(proofs.has_room());
        assert_eq!(proofs.handle_answer(first), Some(SendId(1)));
        assert_eq!(proofs.handle_answer(first), None);
    }

    #[test]
    fn abandoned_request_is_cancelled_and_its_late_answer_ignored() {
        let mut proofs = Proofs::default();
        let pending = request(&mut proofs, SendId(1));
        assert_eq!(proofs.abandon(SendId(2)), None);

        assert_eq!(proofs.abandon(SendId(1)), Some(Command::Abandon { errand: pending }));
        assert_eq!(proofs.handle_answer(pending), None);
    }

    #[test]
    fn longest_valid_proof_fits_in_the_room_that_is_left_for_it() {
        let longest = Bytes::from(vec![1; MAX_LEN]);
        assert!(has_valid_length(&longest));
        assert!(!has_valid_length(&Bytes::from(vec![1; MAX_LEN + 1])));
        assert!(!has_valid_length(&Bytes::new()));

        let message = timestamped_entry().message;
        let proved = message.clone().with_rate_limit_proof(longest);
        assert_eq!(proved.encoded_len(), message.encoded_len() + OVERHEAD);
    }
}
