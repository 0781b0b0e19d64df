//! Keeps track of the RLN proofs that the application is making for us.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::Bytes;

use super::entry::{Entry, State};
use crate::boundary::{Command, ErrandId};
use crate::config::Config;
use crate::ids::SendId;
use crate::outcome::FailureCause;
use crate::rln::ProofRequest;
use crate::time::Instant;

/// How many proofs are asked for at once. A proof takes a good part of a second, and the timestamp
/// that it covers is good for 20 s. So a backlog is timestamped only as the prover gets to it.
const MAX_PARALLEL: usize = 2;
/// A prover that takes longer than this gets one message at a time, since the timestamp of a second
/// might grow old behind the first.
const SLOW_PROOF: Duration = Duration::from_secs(5);
/// The longest proof that is taken, in bytes. nwaku's proofs take under 400.
const MAX_LEN: usize = 500;
/// The most that a proof adds to a message, with the tag and length of its field.
pub(super) const OVERHEAD: usize = MAX_LEN + 4;

/// Whether `proof` can be attached to a message. Only the nodes can verify its content.
pub(super) fn has_valid_length(proof: &Bytes) -> bool {
    (1..=MAX_LEN).contains(&proof.len())
}

/// A request that awaits its answer.
#[derive(Debug, Serialize, Deserialize)]
struct Pending {
    send: SendId,
    /// `None` if the device has slept since, so that the wait says nothing of the prover.
    asked_at: Option<Instant>,
}

/// A request that has had its answer.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Answered {
    pub(super) send: SendId,
    /// How long the prover has taken, if that is known.
    pub(super) elapsed: Option<Duration>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Proofs {
    /// A send has at most one.
    pending: BTreeMap<ErrandId, Pending>,
    /// How long the latest proof has taken.
    last_time: Duration,
    /// Whether a node has accepted any message of this run.
    was_any_accepted: bool,
    /// The number of the latest request.
    last_number: u64,
}

impl Proofs {
    /// Whether the prover may be given a further message.
    pub(super) fn has_room(&self) -> bool {
        self.pending.len() < if self.last_time > SLOW_PROOF { 1 } else { MAX_PARALLEL }
    }

    /// How long the next proof will probably take.
    pub(super) fn expected_time(&self) -> Duration {
        self.last_time
    }

    /// Returns the command that asks for a proof of the timestamped `entry`.
    #[must_use]
    pub(super) fn request(
        &mut self,
        now: Instant,
        config: &Config,
        send: SendId,
        entry: &mut Entry,
    ) -> Command {
        self.last_number += 1;
        let errand = ErrandId::proof(self.last_number);
        self.pending.insert(errand, Pending { send, asked_at: Some(now) });
        let topic = entry.topic.clone();
        let message = entry.message.clone().with_rate_limit_proof(Bytes::new());
        let Some(allowance) = &config.allowance else {
            return Command::Prove { errand, topic, message: Box::new(message) };
        };
        let request = ProofRequest {
            topic,
            message,
            epoch: allowance.epoch_of(entry.timestamp()),
            message_id: entry.message_id().expect("a message gets its id before its proof"),
            wants_fresh_path: entry.start_proof(),
        };
        Command::ProveWithId { errand, request: Box::new(request) }
    }

    /// Returns the send that an answer of the prover is for, unless it has been abandoned.
    pub(super) fn handle_answer(&mut self, now: Instant, request: ErrandId) -> Option<Answered> {
        let Pending { send, asked_at } = self.pending.remove(&request)?;
        let elapsed = asked_at.map(|asked_at| now.since(asked_at));
        self.last_time = elapsed.unwrap_or(self.last_time);
        Some(Answered { send, elapsed })
    }

    pub(super) fn handle_sleep(&mut self) {
        for pending in self.pending.values_mut() {
            pending.asked_at = None;
        }
    }

    pub(super) fn handle_accepted(&mut self) {
        self.was_any_accepted = true;
    }

    /// What RLN probably has to do with the failure of `entry`, if anything.
    pub(super) fn likely_cause(&self, entry: &Entry, cause: FailureCause) -> Option<&'static str> {
        let was_refused = entry.was_proof_refused();
        Some(match (cause, entry.state()) {
            (FailureCause::Expired, State::AwaitingQuota) => {
                "it waited for an epoch with RLN quota left, so give it longer to live"
            }
            (FailureCause::Expired, State::Proving) => "it waited for its RLN proof",
            (FailureCause::StaleTimestamp, _) if was_refused => {
                "nodes refused its RLN proof, as they do if they have the message already"
            }
            (FailureCause::Rejected, _) if was_refused && self.was_any_accepted => {
                "nodes refuse its RLN proof though they took earlier ones, so the clock may have \
                 gone wrong, the path may be out of date, or another device may use this membership"
            }
            (FailureCause::Rejected, _) if was_refused => {
                "nodes refuse its RLN proof and have taken none, so they may want another kind of \
                 proof, epoch length or contract, or this device's clock is more than 20 s off"
            }
            _ => return None,
        })
    }

    /// Returns the command that stops the prover's work for a send, if there is any such work.
    #[must_use]
    pub(super) fn abandon(&mut self, send: SendId) -> Option<Command> {
        let (&request, _) = self.pending.iter().find(|(_, other)| other.send == send)?;
        self.pending.remove(&request);
        Some(Command::Abandon { errand: request })
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec;

    use super::*;
    use crate::properties::{at, secs};
    use crate::sending::testing::{config, timestamped_entry};

    fn request(proofs: &mut Proofs, send: SendId) -> ErrandId {
        match proofs.request(at(0), &config(), send, &mut timestamped_entry()) {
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

        assert_eq!(proofs.handle_answer(at(1), second).unwrap().send, SendId(2));
        assert!(proofs.has_room());
        assert_eq!(proofs.handle_answer(at(1), first).unwrap().send, SendId(1));
        assert_eq!(proofs.handle_answer(at(1), first), None);
    }

    #[test]
    fn slow_prover_gets_one_message_at_a_time_but_sleep_is_not_slowness() {
        let mut proofs = Proofs::default();
        let slept = request(&mut proofs, SendId(1));
        proofs.handle_sleep();
        proofs.handle_answer(at(100), slept);
        assert_eq!(proofs.expected_time(), secs(0));

        let slow = request(&mut proofs, SendId(2));
        proofs.handle_answer(at(15), slow);
        request(&mut proofs, SendId(3));

        assert_eq!(proofs.expected_time(), secs(15));
        assert!(!proofs.has_room());
    }

    #[test]
    fn abandoned_request_is_cancelled_and_its_late_answer_ignored() {
        let mut proofs = Proofs::default();
        let pending = request(&mut proofs, SendId(1));
        assert_eq!(proofs.abandon(SendId(2)), None);

        assert_eq!(proofs.abandon(SendId(1)), Some(Command::Abandon { errand: pending }));
        assert_eq!(proofs.handle_answer(at(1), pending), None);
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
