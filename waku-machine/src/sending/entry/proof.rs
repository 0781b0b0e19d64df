//! Decides when a message needs an RLN proof, and what follows if a node refuses that.
//!
//! Nodes give one answer for every fault of a proof, so the causes are ruled out in turn.
//!
//! | Cause | Remedy |
//! |---|---|
//! | The node has had this very message | If an earlier copy may have arrived, a Store is asked |
//! | The timestamp is more than 20 s off | A new timestamp, and with it a new id |
//! | The node no longer knows the root | A new proof from a fresh path, under the same id |
//! | The node does not know the root yet | Another node, and a last try some seconds later |

use core::time::Duration;

use fastrand::Rng;
use serde::{Deserialize, Serialize};
use waku_proto::{Bytes, Timestamp};

use super::{Entry, Next, State};
use crate::config::Config;
use crate::outcome::FailureCause;
use crate::time::Now;

/// The wait before the last try. nwaku 0.36 asks the contract for its root every 5 s.
const ROOT_DELAY: Duration = Duration::from_secs(6);
/// A message fails after this many refusals that no duplicate explains, whichever peers are left.
/// This bounds the ids that it can use up.
const MAX_REFUSALS: u8 = 8;
/// A message fails once this many of its proofs have come too late for their timestamps. The first
/// only shows how slow the prover is, and the device may have been busy for another.
const MAX_LATE_PROOFS: u8 = 3;

/// What is known of the member's path in the tree, as far as this timestamp's proof goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Path {
    /// The prover may have had it for long.
    #[default]
    Cached,
    /// A node has refused a proof, so the next one is to be made from a fresh path.
    Doubted,
    /// The prover has been asked to read it again.
    Refreshed,
}

/// One message's history with the prover, and with the nodes that check its proofs.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct ProofHistory {
    /// The latest message id, with the only timestamp under which it may be used.
    message_id: Option<(Timestamp, u32)>,
    path: Path,
    /// How far ahead the present timestamp was set, to allow for a slow prover.
    pub(super) head_start: Duration,
    /// A node has refused one of its proofs, for whatever cause.
    pub(super) was_refused: bool,
    /// How many of those refusals no duplicate explains.
    refusals: u8,
    /// It has waited for [`ROOT_DELAY`] under its present timestamp.
    has_waited_for_root: bool,
    /// A node has answered 429 to its present timestamp.
    pub(super) was_rate_limited: bool,
    late_proofs: u8,
}

impl ProofHistory {
    pub(super) fn has_taken_an_id(&self) -> bool {
        self.message_id.is_some()
    }

    pub(super) fn handle_new_timestamp(&mut self) {
        if self.path == Path::Refreshed {
            self.path = Path::Cached;
        }
        self.has_waited_for_root = false;
        self.was_rate_limited = false;
    }

    /// Whether the message keeps a stale timestamp until some node reads it. Otherwise a lasting
    /// rate limit would use up an id every few seconds. The stale copy takes one request of the
    /// node's allowance, so this is done only until the first refusal.
    pub(super) fn is_outlasting_rate_limit(&self) -> bool {
        self.was_rate_limited && self.message_id.is_some() && !self.was_refused
    }
}

/// Getting a proof.
impl Entry {
    /// Whether it carries an RLN proof.
    pub(in crate::sending) fn has_proof(&self) -> bool {
        !self.message.rate_limit_proof().is_empty()
    }

    /// Whether the prover must be asked before it leaves, in a client that attaches proofs.
    pub(in crate::sending) fn needs_proof(&self) -> bool {
        !self.has_proof() || self.proof.path == Path::Doubted
    }

    /// The id for the message as it is now. Under another timestamp it would be another message,
    /// for which that id would give the secret away.
    pub(in crate::sending) fn message_id(&self) -> Option<u32> {
        let (timestamp, id) = self.proof.message_id?;
        (self.timestamp() == timestamp).then_some(id)
    }

    pub(in crate::sending) fn take_message_id(&mut self, timestamp: Timestamp, id: u32) {
        self.proof.message_id = Some((timestamp, id));
    }

    /// The prover is being asked. Returns whether it should read the path again.
    pub(in crate::sending) fn start_proof(&mut self) -> bool {
        let wants_fresh_path = self.proof.path == Path::Doubted;
        if wants_fresh_path {
            self.proof.path = Path::Refreshed;
        }
        wants_fresh_path
    }

    /// The present timestamp was set `time` ahead, to allow for the prover.
    pub(in crate::sending) fn set_head_start(&mut self, time: Duration) {
        self.proof.head_start = time;
    }

    pub(in crate::sending) fn attach_proof(&mut self, proof: Bytes) {
        self.message = self.message.clone().with_rate_limit_proof(proof);
        for attempt in &mut self.attempts {
            attempt.handle_new_proof();
        }
    }

    /// The prover has answered, after `elapsed` if that could be measured.
    pub(in crate::sending) fn handle_proof(
        &mut self,
        proof: Bytes,
        elapsed: Option<Duration>,
    ) -> Next {
        self.attach_proof(proof);
        if elapsed.is_some_and(|elapsed| self.is_too_long_for_a_proof(elapsed)) {
            self.proof.late_proofs += 1;
            if self.proof.late_proofs == MAX_LATE_PROOFS {
                return Next::Finish(self.give_up(FailureCause::ProverTooSlow));
            }
        }
        Next::Enter(State::Queued)
    }
}

/// Having it refused.
impl Entry {
    /// Whether a node has refused one of its proofs.
    pub(in crate::sending) fn was_proof_refused(&self) -> bool {
        self.proof.was_refused
    }

    /// Whether a wrong clock would explain the refusals so far, now that other causes have not.
    pub(in crate::sending) fn refusals_suggest_wrong_clock(&self) -> bool {
        self.proof.refusals > 1 && !self.is_timestamp_fixed
    }

    /// A node has refused the proof. If the message leaves again, it does so with a better one. That
    /// holds even if another node has accepted it, since that one may have discarded it.
    pub(super) fn note_refused_proof(&mut self, now: Now, config: &Config) {
        self.proof.was_refused = true;
        // Only a prover that is told the id can prove the message again without using up another.
        let can_refresh =
            config.allowance.is_some() && config.retries && self.proof.path == Path::Cached;
        if can_refresh && !self.would_nodes_refuse_timestamp(now) {
            self.proof.path = Path::Doubted;
        }
    }

    /// A round has ended with the refusal of the proof. `has_hopeful_peer` says whether some peer
    /// has not failed the message yet.
    pub(super) fn after_refused_proof(
        &mut self,
        now: Now,
        config: &Config,
        rng: &mut Rng,
        has_hopeful_peer: bool,
    ) -> Next {
        if self.has_left() {
            // It may be a duplicate. The retries end when the timestamp has grown too old.
            return self.retry(now, config, rng);
        }

        // No Store can have what no node has let in.
        self.evidence.skip_check();
        self.proof.refusals += 1;
        if self.proof.refusals >= MAX_REFUSALS {
            Next::Finish(self.give_up(FailureCause::Rejected))
        } else if self.needs_proof() || self.would_nodes_refuse_timestamp(now) {
            Next::Enter(State::Queued)
        } else if has_hopeful_peer {
            self.retry(now, config, rng)
        } else if !self.proof.has_waited_for_root {
            self.proof.has_waited_for_root = true;
            Next::Enter(State::Backoff { until: now.mono + ROOT_DELAY })
        } else {
            Next::Finish(self.give_up(FailureCause::Rejected))
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::properties::{at, wall};
    use crate::sending::testing::timestamped_entry;

    #[test]
    fn id_is_kept_for_a_second_proof_and_lost_with_the_timestamp() {
        let mut entry = timestamped_entry();
        entry.take_message_id(wall(0), 4);
        entry.attach_proof("proof".into());
        assert_eq!(entry.message_id(), Some(4));

        entry.set_timestamp(at(1), wall(1));

        assert_eq!(entry.message_id(), None);
    }
}
