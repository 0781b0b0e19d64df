//! Decides what follows the reply to a copy of a message: a retry, a check in a Store, or the end.
//!
//! The first acceptance ends a round. The replies to its other copies come later, when the message
//! is no longer [`State::InFlight`]. They are recorded, but decide nothing.

use core::time::Duration;

use fastrand::Rng;
use waku_proto::{PeerId, Status};

use super::{Attempt, Entry, MeshAttempt, Next, Reach, State, attempt};
use crate::config::Config;
use crate::outcome::{FailureCause, Unconfirmed};
use crate::peer_info::PeerFailure;
use crate::time::{Instant, Now};

/// The wait after the first failed round. It is short, since another peer will probably do better.
const FIRST_RETRY: Duration = Duration::from_millis(250);
/// The wait doubles up to this, which is well below the 20 s for which Stores take a timestamp.
const LONGEST_RETRY: Duration = Duration::from_secs(8);
/// Another node's Store nearly always has a message this soon after it was accepted.
const PROPAGATION_TIME: Duration = Duration::from_millis(100);
/// How long an ephemeral message waits for a Filter peer to push it back to us. This is as long as
/// a message waits for a Store's answer.
const ECHO_TIMEOUT: Duration = Duration::from_secs(3);

/// A LightPush request that has failed.
#[derive(Debug)]
pub(in crate::sending) struct FailedCopy {
    pub(in crate::sending) peer: PeerId,
    pub(in crate::sending) failure: PeerFailure,
    /// The LightPush pool has a peer that has never been sent this message. That peer gets its one
    /// try even if retries are off.
    pub(in crate::sending) has_untried_pool_peer: bool,
    /// Some other LightPush peer, in the pool or not, has not failed this message yet.
    pub(in crate::sending) has_hopeful_peer: bool,
}

/// LightPush.
impl Entry {
    /// A copy has been sent to `peer`.
    pub(in crate::sending) fn handle_request_sent(&mut self, peer: PeerId) {
        self.attempt_mut(peer).is_in_flight = true;
    }

    /// `peer` has accepted the message under its present timestamp.
    pub(in crate::sending) fn handle_accepted(
        &mut self,
        now: Instant,
        config: &Config,
        peer: PeerId,
    ) -> Next {
        self.attempt_mut(peer).handle_accepted();
        self.after_acceptance(now, config)
    }

    /// The copy for `peer` was written to a preopened stream that turned out stale, so it may or
    /// may not have arrived. That is nobody's fault, and the message goes out again at once.
    pub(in crate::sending) fn handle_stale_stream(&mut self, peer: PeerId) -> Next {
        self.attempt_mut(peer).handle_stale_stream();
        self.advance_to(Reach::MayHaveGoneOut);
        if self.state != State::InFlight || self.has_copy_in_flight() {
            return Next::Stay;
        }
        self.evidence.skip_check();
        Next::Enter(State::Queued)
    }

    /// `peer` has answered 505, and has last accepted another message of the shard at `accepted_at`. If
    /// that was between two such answers, it has peers to relay to, and so has seen this message before.
    pub(in crate::sending) fn handle_no_relay_peers(
        &mut self,
        now: Instant,
        peer: PeerId,
        accepted_at: Option<Instant>,
    ) {
        let refused_at = self.attempt_mut(peer).no_relay_peers_at.replace(now);
        if let (Some(refused_at), Some(accepted_at)) = (refused_at, accepted_at)
            && refused_at < accepted_at
        {
            self.evidence.handle_refused_as_duplicate();
        }
    }

    /// Makes every other peer come before `peer` for this message.
    pub(in crate::sending) fn exhaust(&mut self, peer: PeerId) {
        self.attempt_mut(peer).exhaust();
    }

    pub(in crate::sending) fn handle_failure(
        &mut self,
        now: Now,
        config: &Config,
        rng: &mut Rng,
        copy: FailedCopy,
    ) -> Next {
        let FailedCopy { peer, failure, has_untried_pool_peer, has_hopeful_peer } = copy;
        let may_have_been_read = attempt::may_have_been_read(&failure);
        let was_rejected = failure.status().is_some_and(Status::is_message_fault);
        // The peer may still offer the other version of LightPush.
        let was_wrong_version = failure == PeerFailure::Unsupported;

        let was_proof_refused = config.proofs && failure.is_about_proof();
        self.proof.was_rate_limited |= failure.status() == Some(Status::TooManyRequests);

        if failure.is_about_proof() {
            self.attempt_mut(peer).handle_refused_proof(failure);
        } else {
            self.attempt_mut(peer).handle_failure(failure);
        }
        if was_proof_refused {
            self.note_refused_proof(now, config);
        }
        if may_have_been_read && !was_rejected {
            self.advance_to(Reach::MayHaveGoneOut);
        }
        if self.state != State::InFlight {
            return Next::Stay;
        }
        if may_have_been_read {
            self.evidence.start_round();
        }
        if self.has_copy_in_flight() {
            return Next::Stay;
        }
        if let Some(cause) = self.permanent_failure(has_hopeful_peer && config.retries) {
            return Next::Finish(self.give_up(cause));
        }
        if was_proof_refused && config.retries {
            return self.after_refused_proof(now, config, rng, has_hopeful_peer);
        }
        if was_proof_refused && !has_untried_pool_peer {
            return Next::Finish(self.give_up(FailureCause::Rejected));
        }

        let goes_on_at_once = if config.retries {
            // A 429 needs no backoff of the message's own, because the peer's pacer sets the wait.
            !may_have_been_read
        } else {
            was_wrong_version || has_untried_pool_peer
        };
        if goes_on_at_once { Next::Enter(State::Queued) } else { self.retry(now, config, rng) }
    }

    /// The reason why no further round can succeed, if the peers' answers show one. A peer that
    /// is yet to be tried may be one that makes RLN proofs for its clients.
    fn permanent_failure(&self, will_try_another_peer: bool) -> Option<FailureCause> {
        if self.is_accepted() {
            None
        } else if !self.has_proof() && attempt::is_proof_required(&self.attempts) {
            (!will_try_another_peer).then_some(FailureCause::ProofRequired)
        } else if self.attempts.iter().any(Attempt::has_rejected_it) {
            Some(FailureCause::Rejected)
        } else {
            None
        }
    }
}

/// Gossipsub.
impl Entry {
    /// How often gossipsub has had the message under its present timestamp.
    pub(in crate::sending) fn publishes(&self) -> u8 {
        self.mesh.publishes()
    }

    /// The message has been given to gossipsub.
    pub(in crate::sending) fn handle_publish_sent(&mut self, now: Instant) {
        self.mesh.handle_publish(now);
    }

    /// Gossipsub has queued the message for at least one peer. It never says more than that.
    pub(in crate::sending) fn handle_publish_accepted(
        &mut self,
        now: Instant,
        config: &Config,
    ) -> Next {
        self.mesh.is_in_flight = false;
        self.after_acceptance(now, config)
    }

    /// Gossipsub has queued the message for no peer.
    pub(in crate::sending) fn handle_publish_refused(
        &mut self,
        now: Now,
        config: &Config,
        rng: &mut Rng,
    ) -> Next {
        // A timestamp that has gone nowhere can be replaced unnoticed when it grows stale, so such
        // a publish is forgotten.
        if self.reach == Reach::Nowhere {
            self.mesh = MeshAttempt::default();
        } else if self.mesh.publishes() == 1 && !self.has_left_by_other_ways() {
            self.mesh.reset_publishes();
        }
        self.mesh.is_in_flight = false;
        self.mesh.was_refused = true;
        if self.state != State::InFlight {
            return Next::Stay;
        }
        self.evidence.start_round();
        self.retry(now, config, rng)
    }
}

/// What LightPush and gossipsub have in common.
impl Entry {
    /// Decides how an accepted message is to be confirmed.
    fn after_acceptance(&mut self, now: Instant, config: &Config) -> Next {
        self.advance_to(Reach::Accepted);
        if self.state != State::InFlight {
            return Next::Stay;
        }
        self.evidence.start_round();
        if !config.confirmation {
            self.end_unconfirmed(Unconfirmed::NotAsked)
        } else if !self.message.is_ephemeral() {
            Next::Enter(State::check_from(now + PROPAGATION_TIME))
        } else if self.expects_echo {
            Next::Enter(State::AwaitingEcho { until: now + ECHO_TIMEOUT })
        } else {
            self.end_unconfirmed(Unconfirmed::NoWitness)
        }
    }

    /// Waits before the next round. If the message may have gone out after all, a Store is asked
    /// at the end of the wait.
    pub(super) fn retry(&mut self, now: Now, config: &Config, rng: &mut Rng) -> Next {
        if !config.retries {
            return Next::Finish(self.give_up(FailureCause::NotRetried));
        }
        let until = now.mono + self.backoff.next(rng, FIRST_RETRY, LONGEST_RETRY);
        if self.needs_check(now, config) {
            Next::Enter(State::check_at(until))
        } else {
            Next::Enter(State::Backoff { until })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::outcome::Outcome;
    use crate::properties::{at, both, peer};
    use crate::sending::testing::{fail_copy, send_copy, timestamped_entry};

    /// Has one peer refuse a message in up to ten rounds. Returns the round in which the send
    /// failed and the cause, if it did.
    fn refuse_repeatedly(
        proof: &'static str,
        status: Status,
        description: &str,
    ) -> Option<(u32, FailureCause)> {
        let mut entry = timestamped_entry();
        entry.attach_proof(proof.into());
        for round in 1..=10 {
            let failure = PeerFailure::refused(status, Some(description));
            if let Next::Finish(Outcome::Failed(failure)) = fail_copy(&mut entry, peer(1), failure)
            {
                return Some((round, failure.cause()));
            }
        }
        None
    }

    #[test]
    fn rate_limited_copy_counts_as_never_sent() {
        let mut entry = timestamped_entry();

        let next = send_copy(&mut entry, peer(1), Status::TooManyRequests);

        assert_eq!(next, Next::Enter(State::Queued));
        assert!(entry.is_untried());
        assert!(entry.is_witness(&peer(1)));
        assert!(entry.needs_timestamp(both(5)));
    }

    #[test]
    fn store_is_asked_before_a_copy_that_timed_out_is_repeated() {
        let mut entry = timestamped_entry();

        let next = fail_copy(&mut entry, peer(1), PeerFailure::TimedOut);

        let Next::Enter(State::CheckScheduled { latest, .. }) = next else { panic!("{next:?}") };
        assert!(latest <= at(0) + FIRST_RETRY);
    }

    #[test]
    fn failure_decides_nothing_while_another_copy_is_in_flight() {
        let mut entry = timestamped_entry();
        entry.handle_request_sent(peer(2));

        assert_eq!(send_copy(&mut entry, peer(1), Status::InvalidMessage), Next::Stay);
    }

    #[test]
    fn refusal_for_a_missing_proof_says_so_and_ends_the_retries() {
        let invalid = Status::InvalidMessage;
        assert_eq!(
            refuse_repeatedly("", invalid, "RLN validation failed"),
            Some((1, FailureCause::ProofRequired))
        );
        assert_eq!(
            refuse_repeatedly("proof", invalid, "Message size exceeded"),
            Some((1, FailureCause::Rejected))
        );
        assert_eq!(
            refuse_repeatedly("", Status::NoProof, ""),
            Some((3, FailureCause::ProofRequired))
        );
        assert_eq!(refuse_repeatedly("", Status::Unavailable, ""), None);
    }
}
