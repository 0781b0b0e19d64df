//! Decides what happens next to one message, from `send` to its outcome.
//!
//! A message goes out in rounds. A round that no peer takes is followed by another after a growing
//! wait; one that is taken, or may have been, by a look in a Store.

mod stamp;
mod witness;

use alloc::vec::Vec;
use core::time::Duration;

use fastrand::Rng;
use waku_proto::{PeerId, PubsubTopic, Status, WakuMessage};

use self::stamp::Stamp;
pub(super) use self::witness::{Finding, Outlook};
use super::Priority;
use super::outcome::{Failure, FailureCause, Outcome, Unconfirmed};
use crate::backoff::Backoff;
use crate::config::Config;
use crate::peers::PeerFailure;
use crate::time::{Instant, Now};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(8);
/// Another node's Store has a message this soon after it was accepted, nearly always.
const PROPAGATION: Duration = Duration::from_millis(100);
/// How long a Filter echo may take.
const ECHO_PATIENCE: Duration = Duration::from_secs(3);
/// Each new stamp can show as a further message in other clients.
const MAX_RESTAMPS: u8 = 3;
/// A peer that has failed this often is tried after all others, even the witness.
const MAX_TRIES: u32 = 3;

/// What the message needs now.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Next {
    Nothing,
    /// A round, at once.
    Push,
    /// A call of [`Entry::handle_rested`].
    Rest(Duration),
    /// A look in a Store. Unless `urgent`, it can wait a little to share a request.
    Look {
        after: Duration,
        urgent: bool,
    },
    Finish(Outcome),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Copy {
    None,
    Queued,
    InFlight,
}

/// The message's history with one peer.
#[derive(Debug)]
pub(super) struct Attempt {
    pub(super) peer: PeerId,
    pub(super) copy: Copy,
    /// The present stamp may have reached it.
    reached: bool,
    took: bool,
    /// It took the message, and a witness that was listening has not seen it.
    doubted: bool,
    pub(super) tries: u32,
    failure: Option<PeerFailure>,
}

impl Attempt {
    /// Whether any other peer is a better bet.
    pub(super) fn is_spent(&self) -> bool {
        let refused = self.failure.as_ref().and_then(PeerFailure::status);
        self.took
            || self.tries >= MAX_TRIES
            || refused.is_some_and(|it| it != Status::TooManyRequests)
    }
}

#[derive(Debug)]
pub(super) struct Entry {
    pub(super) topic: PubsubTopic,
    pub(super) message: WakuMessage,
    pub(super) priority: Priority,
    pub(super) stamp: Option<Stamp>,
    /// The application chose the stamp.
    pub(super) is_stamp_fixed: bool,
    pub(super) restamps_left: u8,
    /// One of our subscriptions will hear it come back.
    pub(super) expects_echo: bool,
    pub(super) attempts: Vec<Attempt>,
    /// Its copy for gossipsub.
    pub(super) mesh_copy: Copy,
    /// How often gossipsub has had the present stamp.
    pub(super) publishes: u8,
    pub(super) is_refused_by_mesh: bool,
    /// When its last publish will have left gossipsub.
    pub(super) flushed_by: Instant,
    pub(super) is_accepted: bool,
    /// The last Store that was asked.
    pub(super) last_asked: Option<PeerId>,
    /// Some Store has it under the present stamp.
    pub(super) is_stored: bool,
    /// A round is under way, and no peer has taken it yet.
    in_round: bool,
    /// Stamped before a restart, so any peer may have had it.
    is_inherited: bool,
    /// Some transmission got no answer, which would explain a 505 from any peer.
    lost_a_reply: bool,
    may_have_gone_out: bool,
    /// Looks in a row that have missed it, since it last went out.
    absences: u32,
    unwitnessed_since: Option<Instant>,
    backoff: Backoff,
}

impl Entry {
    pub(super) fn new(config: &Config, topic: PubsubTopic, message: WakuMessage) -> Self {
        let is_stamp_fixed = message.timestamp().is_some();
        let is_ours_to_stamp =
            !is_stamp_fixed && message.meta().is_empty() && !message.is_ephemeral();
        Self {
            topic,
            message,
            priority: Priority::default(),
            stamp: None,
            is_stamp_fixed,
            restamps_left: if config.restamping && is_ours_to_stamp { MAX_RESTAMPS } else { 0 },
            expects_echo: false,
            attempts: Vec::new(),
            mesh_copy: Copy::None,
            publishes: 0,
            is_refused_by_mesh: false,
            flushed_by: Instant::ZERO,
            is_accepted: false,
            last_asked: None,
            is_stored: false,
            in_round: false,
            is_inherited: false,
            lost_a_reply: false,
            may_have_gone_out: false,
            absences: 0,
            unwitnessed_since: None,
            backoff: Backoff::default(),
        }
    }

    /// Takes up a message that may have gone out before a restart.
    pub(super) fn inherit(&mut self, now: Instant) {
        self.seal(now, false);
        (self.is_inherited, self.lost_a_reply, self.may_have_gone_out) = (true, true, true);
    }

    pub(super) fn attempt(&self, peer: &PeerId) -> Option<&Attempt> {
        self.attempts.iter().find(|attempt| attempt.peer == *peer)
    }

    fn attempt_mut(&mut self, peer: PeerId) -> &mut Attempt {
        let index = self.attempts.iter().position(|it| it.peer == peer).unwrap_or_else(|| {
            let (reached, took, doubted) = (false, false, false);
            let new =
                Attempt { peer, copy: Copy::None, reached, took, doubted, tries: 0, failure: None };
            self.attempts.push(new);
            self.attempts.len() - 1
        });
        &mut self.attempts[index]
    }

    pub(super) fn was_sent_to(&self, peer: &PeerId) -> bool {
        self.attempt(peer).is_some_and(|it| it.reached || it.copy == Copy::InFlight)
    }

    /// Whether seeing the message at `peer` proves that it was relayed.
    pub(super) fn is_witness(&self, peer: &PeerId) -> bool {
        !self.is_inherited && !self.was_sent_to(peer)
    }

    pub(super) fn set_copy(&mut self, peer: PeerId, copy: Copy) {
        self.attempt_mut(peer).copy = copy;
    }

    pub(super) fn start_round(&mut self) {
        self.in_round = true;
    }

    pub(super) fn end_round(&mut self) {
        self.in_round = false;
    }

    /// Whether a round is under way that has no copy in `state` or beyond.
    pub(super) fn round_lacks(&self, state: Copy) -> bool {
        self.in_round && self.copies().all(|copy| (copy as u8) < state as u8)
    }

    fn copies(&self) -> impl Iterator<Item = Copy> {
        self.attempts.iter().map(|attempt| attempt.copy).chain([self.mesh_copy])
    }

    pub(super) fn has_proof(&self) -> bool {
        !self.message.rate_limit_proof().is_empty()
    }

    /// Whether nodes want a proof that the message lacks. One that could not make a proof for us
    /// may be alone in that, so a few tries come first.
    fn is_refused_a_proof(&self) -> bool {
        let weight = |attempt: &Attempt| match &attempt.failure {
            Some(PeerFailure::Refused { status: Status::NoProof, .. }) => attempt.tries,
            Some(PeerFailure::Refused { status: Status::InvalidMessage, description })
                if description.contains("RLN") =>
            {
                MAX_TRIES
            }
            _ => 0,
        };
        !self.has_proof() && self.attempts.iter().map(weight).sum::<u32>() >= MAX_TRIES
    }

    pub(super) fn handle_transmission(&mut self, peer: PeerId) {
        self.set_copy(peer, Copy::InFlight);
        self.use_stamp();
    }

    pub(super) fn handle_publish(&mut self, flushed_by: Instant) {
        self.flushed_by = flushed_by;
        (self.mesh_copy, self.publishes) = (Copy::InFlight, self.publishes.saturating_add(1));
        self.use_stamp();
    }

    /// Whether a 505 from `peer` can mean that it has already relayed the message.
    pub(super) fn may_be_duplicate(&self, peer: &PeerId) -> bool {
        let elsewhere = |it: &Attempt| it.peer != *peer && self.was_sent_to(&it.peer);
        // The application may have sent the same stamp before.
        self.is_stamp_fixed
            || self.lost_a_reply
            || self.is_accepted
            || self.attempts.iter().any(elsewhere)
    }

    /// The copy for `peer` is queued again, after a stream that may or may not have carried it.
    pub(super) fn handle_stale_stream(&mut self, peer: PeerId) {
        let attempt = self.attempt_mut(peer);
        (attempt.copy, attempt.reached) = (Copy::Queued, true);
        (self.lost_a_reply, self.may_have_gone_out) = (true, true);
    }

    pub(super) fn handle_accepted(&mut self, config: &Config, peer: PeerId) -> Next {
        let attempt = self.attempt_mut(peer);
        (attempt.copy, attempt.reached, attempt.took) = (Copy::None, true, true);
        // go-waku takes a duplicate too, and must not keep its turn for that.
        attempt.tries += 1;
        self.handle_taken(config)
    }

    /// Gossipsub says only that it has queued the message for some peer, or why not.
    pub(super) fn handle_published(
        &mut self,
        config: &Config,
        rng: &mut Rng,
        is_taken: bool,
    ) -> Next {
        self.mesh_copy = Copy::None;
        if is_taken {
            return self.handle_taken(config);
        }
        self.is_refused_by_mesh = true;
        if !self.round_lacks(Copy::Queued) {
            return Next::Nothing;
        }
        self.in_round = false;
        self.forget_unsent_stamp();
        if !config.retries {
            return Next::Finish(self.give_up(FailureCause::NotRetried));
        }
        let after = self.backoff.next(rng, FIRST_RETRY, LONGEST_RETRY);
        if self.is_accepted { Next::Look { after, urgent: true } } else { Next::Rest(after) }
    }

    fn handle_taken(&mut self, config: &Config) -> Next {
        (self.is_accepted, self.may_have_gone_out) = (true, true);
        if !core::mem::take(&mut self.in_round) {
            Next::Nothing
        } else if !config.confirmation {
            self.unconfirmed(Unconfirmed::NotAsked)
        } else if !self.message.is_ephemeral() {
            Next::Look { after: PROPAGATION, urgent: false }
        } else if self.expects_echo {
            Next::Rest(ECHO_PATIENCE)
        } else {
            self.unconfirmed(Unconfirmed::NoWitness)
        }
    }

    pub(super) fn handle_failure(
        &mut self,
        now: Now,
        config: &Config,
        rng: &mut Rng,
        (peer, failure): (PeerId, PeerFailure),
    ) -> Next {
        let status = failure.status();
        // Nodes apply their rate limit before they read the request.
        let was_read =
            failure != PeerFailure::Unsupported && status != Some(Status::TooManyRequests);
        self.lost_a_reply |= was_read && status.is_none();
        self.may_have_gone_out |= was_read && !status.is_some_and(Status::is_message_fault);
        let attempt = self.attempt_mut(peer);
        attempt.copy = Copy::None;
        attempt.reached |= was_read;
        attempt.tries +=
            u32::from(!matches!(failure, PeerFailure::Disconnected | PeerFailure::Unsupported));
        let is_other_version = failure == PeerFailure::Unsupported;
        attempt.failure = Some(failure);
        if !self.round_lacks(Copy::Queued) {
            return Next::Nothing;
        }
        self.in_round = false;

        if self.is_refused_a_proof() && !self.is_accepted {
            return Next::Finish(self.give_up(FailureCause::ProofRequired));
        }
        let is_rejection =
            |it: &Attempt| it.failure.as_ref()?.status().filter(|it| it.is_message_fault());
        if self.attempts.iter().any(|it| is_rejection(it).is_some()) && !self.is_accepted {
            return Next::Finish(self.give_up(FailureCause::Rejected));
        }
        if self.forget_unsent_stamp() && is_other_version {
            return Next::Push;
        }
        if !config.retries {
            return Next::Finish(self.give_up(FailureCause::NotRetried));
        }
        let after = self.backoff.next(rng, FIRST_RETRY, LONGEST_RETRY);
        if self.is_worth_a_look(now, config) {
            Next::Look { after, urgent: true }
        } else {
            Next::Rest(after)
        }
    }

    pub(super) fn handle_rested(&self) -> Next {
        if self.is_accepted { self.unconfirmed(Unconfirmed::NoWitness) } else { Next::Push }
    }

    pub(super) fn confirmed(&mut self, witness: PeerId) -> Next {
        self.is_accepted = true;
        let confirmed = |stamp: Stamp| Outcome::Confirmed { hash: stamp.first_hash, witness };
        self.stamp.map_or(Next::Nothing, |stamp| Next::Finish(confirmed(stamp)))
    }

    fn unconfirmed(&self, unconfirmed: Unconfirmed) -> Next {
        let accepted = |stamp: Stamp| Outcome::Accepted { hash: stamp.first_hash, unconfirmed };
        self.stamp.map_or(Next::Nothing, |stamp| Next::Finish(accepted(stamp)))
    }

    /// The outcome of a message whose attempts end here.
    pub(super) fn give_up(&self, cause: FailureCause) -> Outcome {
        if let Some(stamp) = self.stamp.filter(|_| self.is_accepted) {
            let unconfirmed = match cause {
                FailureCause::Cancelled | FailureCause::ShutDown => Unconfirmed::CutShort,
                _ if self.absences > 0 => Unconfirmed::Absent,
                _ => Unconfirmed::NoWitness,
            };
            return Outcome::Accepted { hash: stamp.first_hash, unconfirmed };
        }
        let is_in_flight = |attempt: &Attempt| attempt.copy == Copy::InFlight;
        let reason = |it: &Attempt| match &it.failure {
            Some(failure) => Some((it.peer, failure.clone())),
            None => is_in_flight(it).then_some((it.peer, PeerFailure::TimedOut)),
        };
        Outcome::Failed(Failure {
            cause,
            peers: self.attempts.iter().filter_map(reason).collect(),
            may_have_gone_out: self.may_have_gone_out
                || self.copies().any(|it| it == Copy::InFlight),
        })
    }
}
