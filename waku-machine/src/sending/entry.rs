//! Decides what happens next to one message, from `send` to its outcome.
//!
//! A message goes out in rounds. A round that no peer takes is followed by another after a growing
//! wait; one that is taken, or may have been, by a look in a Store.

use alloc::vec::Vec;
use core::time::Duration;

use fastrand::Rng;
use waku_proto::{MessageHash, PeerId, PubsubTopic, Status, Timestamp, WakuMessage};

use super::Priority;
use super::outcome::{Failure, FailureCause, Outcome, Unconfirmed};
use crate::backoff::Backoff;
use crate::config::Config;
use crate::peers::PeerFailure;
use crate::restamp;
use crate::time::{Instant, Now};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(8);
/// Another node's Store has a message this soon after it was accepted, nearly always.
const PROPAGATION: Duration = Duration::from_millis(100);
/// Between two looks. A message is sent again only when both have missed it.
const SECOND_LOOK: Duration = Duration::from_secs(2);
/// How long a Filter echo may take.
const ECHO_PATIENCE: Duration = Duration::from_secs(3);
/// How long an accepted message waits for a witness that is away, while we are online.
const WITNESS_PATIENCE: Duration = Duration::from_secs(15);
/// Well above the wait for storage, and well below what Stores allow.
const STALE: Duration = Duration::from_secs(5);
/// A proof takes time and quota, and the next would take as long.
const STALE_WITH_PROOF: Duration = Duration::from_secs(15);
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

/// What a look in a Store has shown.
#[derive(Clone, Copy, Debug)]
pub(super) enum Finding {
    Present(PeerId),
    /// `connected_since` is when our connection to that Store was made.
    Absent {
        peer: PeerId,
        connected_since: Instant,
    },
    /// There was nobody to ask, or no answer.
    Unknown,
}

/// What the peers can still do for the message.
#[derive(Clone, Copy, Debug)]
pub(super) struct Outlook {
    pub(super) is_offline: bool,
    /// Some known peer may yet tell us more.
    pub(super) store_may_come: bool,
    /// Some connected LightPush peer has not had it, or it can be published again.
    pub(super) has_untried_peer: bool,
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

#[derive(Clone, Copy, Debug)]
pub(super) struct Stamp {
    /// Of the message as it goes out now.
    pub(super) hash: MessageHash,
    /// Of the message under its first stamp.
    pub(super) first_hash: MessageHash,
    at: Instant,
    /// It has not been transmitted, so another can take its place unnoticed.
    is_unused: bool,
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

    /// Whether the message needs a stamp, or a new one, before it is transmitted.
    pub(super) fn needs_stamp(&self, now: Now) -> bool {
        self.stamp.is_none()
            || self.has_stale_stamp(now)
            || self.in_round && self.absences > 0 && self.can_restamp(now)
    }

    /// Whether its stamp has waited for storage, and then for a peer, and has never gone out.
    pub(super) fn has_stale_stamp(&self, now: Now) -> bool {
        let is_unused = self.stamp.is_some_and(|stamp| stamp.is_unused) && !self.is_stamp_fixed;
        is_unused && self.age(now) >= if self.has_proof() { STALE_WITH_PROOF } else { STALE }
    }

    pub(super) fn apply_stamp(&mut self, now: Instant, time: Timestamp) -> Stamp {
        if self.has_proof() && !self.is_stamp_fixed {
            self.message = self.message.clone().with_rate_limit_proof(&[][..]);
        }
        if self.stamp.is_some_and(|stamp| !stamp.is_unused) {
            self.message = restamp::copy(&self.message, time);
            self.restamps_left -= 1;
            (self.is_inherited, self.lost_a_reply, self.is_stored) = (false, false, false);
            self.publishes = 0;
            for attempt in &mut self.attempts {
                (attempt.reached, attempt.took, attempt.tries) = (false, false, 0);
            }
        } else if !self.is_stamp_fixed {
            self.message = self.message.clone().with_timestamp(time);
        }
        self.seal(now, true)
    }

    fn seal(&mut self, at: Instant, is_unused: bool) -> Stamp {
        let hash = self.message.hash(&self.topic);
        let first_hash = restamp::original(&self.message).map_or(hash, |it| it.hash(&self.topic));
        *self.stamp.insert(Stamp { hash, first_hash, at, is_unused })
    }

    pub(super) fn handle_transmission(&mut self, peer: PeerId) {
        self.set_copy(peer, Copy::InFlight);
        self.use_stamp();
    }

    pub(super) fn handle_publish(&mut self) {
        (self.mesh_copy, self.publishes) = (Copy::InFlight, self.publishes.saturating_add(1));
        self.use_stamp();
    }

    fn use_stamp(&mut self) {
        self.stamp = self.stamp.map(|stamp| Stamp { is_unused: false, ..stamp });
        if self.in_round {
            self.absences = 0;
        }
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

    /// Returns true if the message has never reached any node.
    fn forget_unsent_stamp(&mut self) -> bool {
        let is_untransmitted = !self.is_inherited && self.attempts.iter().all(|it| !it.reached);
        if is_untransmitted && !self.may_have_gone_out {
            self.stamp = None;
        }
        is_untransmitted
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

    /// Whether a Store should be asked before the message goes out again.
    pub(super) fn is_worth_a_look(&self, now: Now, config: &Config) -> bool {
        let is_storable = self.may_have_gone_out && !self.message.is_ephemeral();
        is_storable && self.absences == 0 && (config.confirmation || self.can_restamp(now))
    }

    pub(super) fn handle_rested(&self) -> Next {
        if self.is_accepted { self.unconfirmed(Unconfirmed::NoWitness) } else { Next::Push }
    }

    /// The peers that are proved to have discarded the message, now that a Store has it after all.
    /// Until then, a wrong clock or a broken witness would explain its absence as well.
    pub(super) fn take_discarders(&mut self) -> Vec<PeerId> {
        let doubted = |it: &mut Attempt| core::mem::take(&mut it.doubted).then_some(it.peer);
        self.attempts.iter_mut().filter_map(doubted).collect()
    }

    pub(super) fn handle_finding(
        &mut self,
        now: Now,
        config: &Config,
        finding: Finding,
        outlook: Outlook,
    ) -> Next {
        match finding {
            Finding::Present(peer) if config.confirmation && self.is_witness(&peer) => {
                self.confirmed(peer)
            }
            Finding::Present(_) => {
                (self.is_stored, self.absences) = (true, 0);
                // A node stores a message even as it answers that it has nobody to relay it to.
                self.is_accepted |= self.lost_a_reply;
                self.wait_for_witness(now.mono, config, outlook)
            }
            Finding::Absent { peer, connected_since } => {
                self.absences += 1;
                self.unwitnessed_since = None;
                if !self.is_accepted {
                    return Next::Push;
                }
                if self.absences == 1 {
                    return Next::Look { after: SECOND_LOOK, urgent: false };
                }
                if self.is_witness(&peer) && self.stamp.is_some_and(|it| connected_since <= it.at) {
                    let takers = self.attempts.iter_mut().filter(|attempt| attempt.took);
                    takers.for_each(|attempt| attempt.doubted = true);
                }
                let may_resend = config.retries && config.resends;
                if may_resend && (outlook.has_untried_peer || self.can_restamp(now)) {
                    Next::Push
                } else if may_resend && self.restamps_left > 0 && !self.is_stored {
                    Next::Look { after: 2 * SECOND_LOOK, urgent: false }
                } else {
                    self.unconfirmed(Unconfirmed::Absent)
                }
            }
            Finding::Unknown => self.wait_for_witness(now.mono, config, outlook),
        }
    }

    /// Whether `finding` is the second miss of a stamp of ours, by a Store that was there when it was
    /// new, after every peer has had the message.
    pub(super) fn is_shunned_by_stores(&self, finding: Finding, outlook: Outlook) -> bool {
        let Finding::Absent { connected_since, .. } = finding else { return false };
        let was_taken = self.attempts.iter().any(|attempt| attempt.took) || self.publishes > 0;
        was_taken
            && self.absences > 0
            && !(self.is_stored || self.is_stamp_fixed || outlook.has_untried_peer)
            && self.stamp.is_some_and(|stamp| connected_since <= stamp.at)
    }

    fn wait_for_witness(&mut self, now: Instant, config: &Config, outlook: Outlook) -> Next {
        if !self.is_accepted {
            return Next::Push;
        }
        if !config.confirmation {
            return self.unconfirmed(Unconfirmed::NotAsked);
        }
        if outlook.is_offline {
            self.unwitnessed_since = None;
        }
        let waited = now.since(*self.unwitnessed_since.get_or_insert(now));
        let patience = match (outlook.store_may_come, self.expects_echo && !self.is_stored) {
            (true, _) => WITNESS_PATIENCE,
            (false, true) => SECOND_LOOK,
            (false, false) => Duration::ZERO,
        };
        if waited < patience {
            return Next::Look { after: SECOND_LOOK / 2, urgent: false };
        }
        self.unconfirmed(if self.absences > 0 {
            Unconfirmed::Absent
        } else {
            Unconfirmed::NoWitness
        })
    }

    fn can_restamp(&self, now: Now) -> bool {
        self.restamps_left > 0 && self.age(now) >= WakuMessage::STAMP_TOLERANCE
    }

    fn age(&self, now: Now) -> Duration {
        let stamp = self.message.timestamp().unwrap_or_default();
        // A clock that was set back leaves a stamp in the future, which Stores refuse as well.
        now.wall.since(stamp).max(stamp.since(now.wall))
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
