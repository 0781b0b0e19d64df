//! Decides what happens next to one message, from `send` to its outcome.
//!
//! A message goes out in rounds. A round that no peer takes is followed by another after a growing
//! wait. One that is taken, or may have been, is followed by a check in a Store.

mod attempt;
mod confirmation;
mod evidence;
mod stamp;
#[cfg(test)]
pub(super) mod tests;

use alloc::vec::Vec;
use core::time::Duration;

use fastrand::Rng;
use waku_proto::{MessageHash, PeerId, PubsubTopic, Status, WakuMessage};

pub(super) use self::attempt::Attempt;
pub(super) use self::confirmation::{CheckResult, Outlook, SecondOpinion};
pub(super) use self::evidence::Answer;
use self::evidence::Evidence;
use self::stamp::Stamp;
use crate::backoff::Backoff;
use crate::boundary::ConnectionId;
use crate::config::Config;
use crate::outcome::{Failure, FailureCause, Outcome, Unconfirmed};
use crate::outgoing::Priority;
use crate::peer_info::PeerFailure;
use crate::time::{Instant, Now};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(8);
/// Another node's Store has a message this soon after it was accepted, nearly always.
const PROPAGATION: Duration = Duration::from_millis(100);
/// How long a check in a Store waits for others to share its request.
pub(super) const BATCHING: Duration = Duration::from_secs(1);
/// How long a Filter echo may take.
const ECHO_TIMEOUT: Duration = Duration::from_secs(3);
/// Each new stamp can show as a further message in other clients.
const MAX_RESTAMPS: u8 = 3;
/// As the public fleets are set up.
const NODES_PER_DATABASE: usize = 2;
/// What a request adds to a payload, roughly: topics, stamp and framing.
const REQUEST_OVERHEAD: usize = 100;

/// What a message is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// For a peer or a mesh, and for room on the link.
    Queued,
    /// For the application's RLN proof of its stamp.
    Proving,
    /// For storage to take its stamp, so that a crash cannot give it a second one.
    Saving { until: Instant },
    /// For the answer to any of its copies.
    InFlight,
    /// For its next round.
    Backoff { until: Instant },
    /// For a Filter peer to push it back to us, since no Store keeps it.
    AwaitingEcho { until: Instant },
    /// For the time to ask a Store.
    CheckScheduled { earliest: Instant, latest: Instant },
    /// For a Store's answer.
    Checking { store: ConnectionId, until: Instant },
}

impl State {
    pub(super) fn deadline(self) -> Option<Instant> {
        match self {
            Self::Queued | Self::Proving | Self::InFlight => None,
            Self::Saving { until }
            | Self::Backoff { until }
            | Self::AwaitingEcho { until }
            | Self::CheckScheduled { latest: until, .. }
            | Self::Checking { until, .. } => Some(until),
        }
    }

    /// A check that waits a little to share its request.
    fn check_from(earliest: Instant) -> Self {
        Self::CheckScheduled { earliest, latest: earliest + BATCHING }
    }

    pub(super) fn check_at(time: Instant) -> Self {
        Self::CheckScheduled { earliest: time, latest: time }
    }
}

/// What an entry has decided.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Next {
    Stay,
    Enter(State),
    Finish(Outcome),
}

/// How far a message has come, under any of its stamps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    Nowhere,
    /// A node has read it, or may have, without saying that it took it.
    MayHaveGoneOut,
    Accepted,
    /// The application has been told that it was accepted.
    Announced,
}

/// The message's history with gossipsub.
#[derive(Debug, Default)]
struct MeshAttempt {
    is_in_flight: bool,
    was_refused: bool,
    /// How often the present stamp was published, and how often over connections that stayed up.
    publishes: u8,
    sound_publishes: u8,
    last_at: Option<Instant>,
    /// How many new stamps were free, because the old one had gone only into dead connections.
    free_restamps: u8,
}

#[derive(Debug)]
pub(super) struct Entry {
    pub(super) topic: PubsubTopic,
    pub(super) message: WakuMessage,
    /// About what it weighs on the wire.
    pub(super) size: usize,
    pub(super) priority: Priority,
    pub(super) queued_at: Instant,
    pub(super) expires: Instant,
    pub(super) stamp: Option<Stamp>,
    /// The application chose the stamp.
    pub(super) is_stamp_fixed: bool,
    pub(super) restamps_left: u8,
    /// One of our subscriptions will hear it come back.
    pub(super) expects_echo: bool,
    pub(super) evidence: Evidence,
    state: State,
    reach: Reach,
    attempts: Vec<Attempt>,
    mesh: MeshAttempt,
    backoff: Backoff,
}

pub(super) fn size_of(message: &WakuMessage) -> usize {
    message.payload().len() + REQUEST_OVERHEAD
}

/// What is known of it.
impl Entry {
    pub(super) fn new(
        now: Instant,
        config: &Config,
        topic: PubsubTopic,
        message: WakuMessage,
        time_to_live: Duration,
    ) -> Self {
        let is_stamp_fixed = message.timestamp().is_some();
        let is_ours_to_stamp =
            !is_stamp_fixed && message.meta().is_empty() && !message.is_ephemeral();
        Self {
            topic,
            size: size_of(&message),
            message,
            priority: Priority::default(),
            queued_at: now,
            expires: now + time_to_live,
            stamp: None,
            is_stamp_fixed,
            restamps_left: if config.restamping && is_ours_to_stamp { MAX_RESTAMPS } else { 0 },
            expects_echo: false,
            evidence: Evidence::default(),
            state: State::Queued,
            reach: Reach::Nowhere,
            attempts: Vec::new(),
            mesh: MeshAttempt::default(),
            backoff: Backoff::default(),
        }
    }

    pub(super) fn state(&self) -> State {
        self.state
    }

    /// For the outbox alone, which keeps its indexes in step.
    pub(super) fn replace_state(&mut self, state: State) -> State {
        core::mem::replace(&mut self.state, state)
    }

    pub(super) fn is_accepted(&self) -> bool {
        self.reach >= Reach::Accepted
    }

    /// Its first hash, the first time that this is called after a node has taken it.
    pub(super) fn take_first_acceptance(&mut self) -> Option<MessageHash> {
        let stamp = self.stamp.filter(|_| self.reach == Reach::Accepted)?;
        self.reach = Reach::Announced;
        Some(stamp.first_hash)
    }

    pub(super) fn attempt(&self, peer: &PeerId) -> Option<&Attempt> {
        self.attempts.iter().find(|attempt| attempt.peer == *peer)
    }

    /// Whether no peer has read it yet, so that any message of its line could go where it can.
    pub(super) fn is_untried(&self) -> bool {
        self.reach == Reach::Nowhere && self.attempts.iter().all(|attempt| attempt.tries == 0)
    }

    pub(super) fn was_sent_to(&self, peer: &PeerId) -> bool {
        self.attempt(peer).is_some_and(Attempt::may_have_it)
    }

    /// Whether seeing the message at `peer` shows that it was relayed.
    pub(super) fn is_witness(&self, peer: &PeerId) -> bool {
        !self.stamp.is_some_and(|stamp| stamp.is_inherited) && !self.was_sent_to(peer)
    }

    /// Whether a 505 from `peer` can mean that it has already relayed the message.
    pub(super) fn may_be_duplicate(&self, peer: &PeerId) -> bool {
        let went_elsewhere = |attempt: &Attempt| attempt.peer != *peer && attempt.may_have_it();
        // The application may have sent the same stamp before.
        self.is_stamp_fixed
            || self.has_lost_a_reply()
            || self.is_accepted()
            || self.attempts.iter().any(went_elsewhere)
    }

    /// Whether gossipsub has neither had the present stamp nor refused the message.
    pub(super) fn is_new_to_mesh(&self) -> bool {
        self.mesh.publishes == 0 && !self.mesh.was_refused
    }

    pub(super) fn sound_publishes(&self) -> u8 {
        self.mesh.sound_publishes
    }

    pub(super) fn published_at(&self) -> Option<Instant> {
        self.mesh.last_at
    }

    pub(super) fn has_proof(&self) -> bool {
        !self.message.rate_limit_proof().is_empty()
    }

    fn has_lost_a_reply(&self) -> bool {
        self.stamp.is_some_and(|stamp| stamp.is_inherited)
            || self.attempts.iter().any(Attempt::has_lost_a_reply)
    }

    fn has_copy_in_flight(&self) -> bool {
        self.mesh.is_in_flight || self.attempts.iter().any(|attempt| attempt.is_in_flight)
    }

    fn attempt_mut(&mut self, peer: PeerId) -> &mut Attempt {
        let index = self.attempts.iter().position(|it| it.peer == peer).unwrap_or_else(|| {
            self.attempts.push(Attempt::new(peer));
            self.attempts.len() - 1
        });
        &mut self.attempts[index]
    }
}

/// Its rounds.
impl Entry {
    pub(super) fn handle_transmission(&mut self, peer: PeerId) {
        self.attempt_mut(peer).is_in_flight = true;
    }

    /// Returns how often gossipsub has had the present stamp before.
    pub(super) fn handle_publish(&mut self, now: Instant) -> u8 {
        let earlier = self.mesh.publishes;
        self.mesh.is_in_flight = true;
        self.mesh.publishes = earlier.saturating_add(1);
        self.mesh.sound_publishes = self.mesh.sound_publishes.saturating_add(1);
        self.mesh.last_at = Some(now);
        earlier
    }

    pub(super) fn handle_accepted(&mut self, now: Instant, config: &Config, peer: PeerId) -> Next {
        self.attempt_mut(peer).handle_accepted();
        self.handle_taken(now, config)
    }

    /// Gossipsub says only that it has queued the message for some peer, or why not.
    pub(super) fn handle_published(
        &mut self,
        now: Now,
        config: &Config,
        rng: &mut Rng,
        is_taken: bool,
    ) -> Next {
        self.mesh.is_in_flight = false;
        if is_taken {
            return self.handle_taken(now.mono, config);
        }
        self.mesh.was_refused = true;
        if self.reach == Reach::Nowhere {
            self.mesh = MeshAttempt { was_refused: true, ..MeshAttempt::default() };
        } else if self.mesh.publishes == 1 && !self.has_left_by_other_ways() {
            // The present stamp has gone nowhere, so it can be replaced when it grows stale.
            self.mesh.publishes = 0;
            self.mesh.sound_publishes = 0;
        }
        if self.state != State::InFlight {
            return Next::Stay;
        }
        self.evidence.start_round();
        self.retry(now, config, rng)
    }

    /// A stream that was opened ahead has turned out stale, and may or may not have carried the
    /// copy for `peer`. That is nobody's fault, and the message goes out again at once.
    pub(super) fn handle_stale_stream(&mut self, peer: PeerId) -> Next {
        self.attempt_mut(peer).handle_stale_stream();
        self.reach = self.reach.max(Reach::MayHaveGoneOut);
        if self.state != State::InFlight || self.has_copy_in_flight() {
            return Next::Stay;
        }
        self.evidence.skip_check();
        Next::Enter(State::Queued)
    }

    /// A further try at `peer` would take too long to be worth it while any other is left.
    pub(super) fn handle_long_timeout(&mut self, peer: PeerId) {
        self.attempt_mut(peer).spend();
    }

    /// `has_untried_member` says whether the pool has a peer that has not had its chance.
    pub(super) fn handle_failure(
        &mut self,
        now: Now,
        config: &Config,
        rng: &mut Rng,
        peer: PeerId,
        failure: PeerFailure,
        has_untried_member: bool,
    ) -> Next {
        let was_read = attempt::was_read(&failure);
        if was_read && !failure.status().is_some_and(Status::is_message_fault) {
            self.reach = self.reach.max(Reach::MayHaveGoneOut);
        }
        let is_other_version = failure == PeerFailure::Unsupported;
        self.attempt_mut(peer).handle_failure(failure);
        if self.state != State::InFlight {
            return Next::Stay;
        }
        if was_read {
            self.evidence.start_round();
        }
        if self.has_copy_in_flight() {
            return Next::Stay;
        }
        if !self.is_accepted() {
            if !self.has_proof() && attempt::demand_a_proof(&self.attempts) {
                return Next::Finish(self.give_up(FailureCause::ProofRequired));
            }
            if self.attempts.iter().any(Attempt::has_rejected_it) {
                return Next::Finish(self.give_up(FailureCause::Rejected));
            }
        }
        // After a 429 it is the peer's pace that says how long to wait.
        let goes_on_at_once =
            if config.retries { !was_read } else { is_other_version || has_untried_member };
        if goes_on_at_once { Next::Enter(State::Queued) } else { self.retry(now, config, rng) }
    }

    fn retry(&mut self, now: Now, config: &Config, rng: &mut Rng) -> Next {
        if !config.retries {
            return Next::Finish(self.give_up(FailureCause::NotRetried));
        }
        let until = now.mono + self.backoff.next(rng, FIRST_RETRY, LONGEST_RETRY);
        let needs_check = self.needs_check(now, config);
        Next::Enter(if needs_check { State::check_at(until) } else { State::Backoff { until } })
    }

    fn handle_taken(&mut self, now: Instant, config: &Config) -> Next {
        self.reach = self.reach.max(Reach::Accepted);
        if self.state != State::InFlight {
            return Next::Stay;
        }
        self.evidence.start_round();
        if !config.confirmation {
            self.unconfirmed(Unconfirmed::NotAsked)
        } else if !self.message.is_ephemeral() {
            Next::Enter(State::check_from(now + PROPAGATION))
        } else if self.expects_echo {
            Next::Enter(State::AwaitingEcho { until: now + ECHO_TIMEOUT })
        } else {
            self.unconfirmed(Unconfirmed::NoWitness)
        }
    }
}

/// Its outcome.
impl Entry {
    pub(super) fn confirmed(&mut self, witness: PeerId) -> Next {
        self.reach = self.reach.max(Reach::Accepted);
        let confirmed = |stamp: Stamp| Outcome::Confirmed { hash: stamp.first_hash, witness };
        self.stamp.map_or(Next::Stay, |stamp| Next::Finish(confirmed(stamp)))
    }

    pub(super) fn unconfirmed(&self, unconfirmed: Unconfirmed) -> Next {
        let accepted = |stamp: Stamp| Outcome::Accepted { hash: stamp.first_hash, unconfirmed };
        self.stamp.map_or(Next::Stay, |stamp| Next::Finish(accepted(stamp)))
    }

    pub(super) fn expire(&self, has_way_out: bool) -> Outcome {
        // Nodes refuse a duplicate as they do a message that they cannot relay. If a witness had it,
        // and more nodes refused it than share a database, it was a duplicate.
        let refusals = self.attempts.iter().filter(|attempt| attempt.may_have_it()).count();
        if let Some(stamp) =
            self.stamp.filter(|_| self.evidence.was_witnessed && refusals > NODES_PER_DATABASE)
        {
            return Outcome::Accepted {
                hash: stamp.first_hash,
                unconfirmed: Unconfirmed::NoWitness,
            };
        }
        match self.give_up(FailureCause::Expired) {
            Outcome::Failed(failure) => {
                Outcome::Failed(Failure { had_a_way_out: has_way_out, ..failure })
            }
            accepted => accepted,
        }
    }

    /// A node's acceptance is no proof, so only a Store could spare the next run its work.
    pub(super) fn shut_down(&self, has_storage: bool) -> Outcome {
        let is_unproved = !self.message.is_ephemeral() && !self.evidence.is_stored();
        match self.give_up(FailureCause::ShutDown) {
            Outcome::Failed(failure) => {
                Outcome::Failed(Failure { is_kept: has_storage, ..failure })
            }
            Outcome::Accepted { hash, .. } if has_storage && is_unproved => {
                Outcome::Accepted { hash, unconfirmed: Unconfirmed::Kept }
            }
            other => other,
        }
    }

    /// The outcome of a message whose attempts end here.
    pub(super) fn give_up(&self, cause: FailureCause) -> Outcome {
        if let Some(stamp) = self.stamp.filter(|_| self.is_accepted()) {
            let unconfirmed = match cause {
                FailureCause::Cancelled | FailureCause::ShutDown => Unconfirmed::CutShort,
                _ if self.evidence.absences() > 0 => Unconfirmed::Absent,
                _ => Unconfirmed::NoWitness,
            };
            return Outcome::Accepted { hash: stamp.first_hash, unconfirmed };
        }
        Outcome::Failed(Failure {
            cause,
            peers: self.attempts.iter().filter_map(Attempt::reason).collect(),
            may_have_gone_out: self.reach > Reach::Nowhere || self.has_copy_in_flight(),
            is_kept: false,
            had_a_way_out: false,
        })
    }
}
