//! One message in the outbox: all that is known of it, and the decisions about its next step.
//!
//! A message goes out in rounds. In one round, a copy of it goes to each of one or more LightPush
//! peers, or it is published through gossipsub. If no node accepts it, another round follows after
//! a growing wait. If a node accepts it, or may have, a Store is asked whether it has the message.
//!
//! An entry does no I/O and does not change its own [`State`]. Its methods return a [`Next`], which
//! the caller carries out. They are grouped by subject:
//!
//! - [`timestamp`] decides when the message is timestamped and re-timestamped.
//! - [`proof`] decides when it needs an RLN proof, and what follows the refusal of one.
//! - [`rounds`] decides what follows the reply to a copy.
//! - [`confirmation`] decides what follows a check in a Store.
//! - [`ending`] decides what the application is told at the end.

mod attempt;
mod check;
mod confirmation;
mod ending;
mod evidence;
mod mesh_attempt;
mod proof;
mod rounds;
mod state;
mod timestamp;

use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::{MessageHash, PeerId, PubsubTopic, WakuMessage};

pub(super) use self::attempt::Attempt;
pub(super) use self::check::{CheckResult, Circumstances, StoreConsensus};
pub(super) use self::evidence::Answer;
use self::evidence::Evidence;
use self::mesh_attempt::MeshAttempt;
use self::proof::ProofHistory;
pub(super) use self::rounds::FailedCopy;
pub(super) use self::state::{CHECK_BATCHING, Next, State};
pub(super) use self::timestamp::Timestamped;
use crate::backoff::Backoff;
use crate::capacity::is_bulk;
use crate::config::Config;
use crate::outgoing::Priority;
use crate::time::Instant;

/// How often a message may be re-timestamped. The number is small, because other clients may show
/// each new timestamp as a further message.
const MAX_NEW_TIMESTAMPS: u8 = 3;
/// Roughly how many bytes a request adds to a payload, for the topics, the timestamp and framing.
const REQUEST_OVERHEAD: usize = 100;

/// How far a message has come, under any of its timestamps. It only ever moves to a later variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Reach {
    /// No node can have relayed it.
    Nowhere,
    /// A node has read it, or may have, but has not said that it accepted it.
    MayHaveGoneOut,
    /// A node has accepted it.
    Accepted,
    /// A node has accepted it, and the application has been told so.
    Announced,
}

/// A message that has no outcome yet.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    /// The shard on which the message is sent.
    pub(super) topic: PubsubTopic,
    /// The message as it would go out now, with its present timestamp and RLN proof.
    pub(super) message: WakuMessage,
    /// Roughly how many bytes one copy takes on the wire.
    pub(super) size: usize,
    pub(super) priority: Priority,
    /// When the application sent it, or when it was restored from storage.
    pub(super) queued_at: Instant,
    /// When its time to live is over.
    pub(super) expires: Instant,
    /// Its hashes. This is `None` until the message is first about to leave.
    pub(super) timestamped: Option<Timestamped>,
    /// The application has chosen the timestamp, so we never change it.
    pub(super) is_timestamp_fixed: bool,
    /// How many more times it may be re-timestamped.
    pub(super) new_timestamps_left: u8,
    /// One of our subscriptions covers it, so our Filter peers will push it back to us.
    pub(super) expects_echo: bool,
    /// What the Stores have said of it.
    pub(super) evidence: Evidence,
    state: State,
    reach: Reach,
    /// Its history with each LightPush peer that has been sent a copy.
    attempts: Vec<Attempt>,
    /// Its history with gossipsub.
    mesh: MeshAttempt,
    /// Its history with RLN.
    proof: ProofHistory,
    /// The wait between two rounds.
    backoff: Backoff,
}

/// Roughly how many bytes one copy of `message` takes on the wire.
pub(super) fn wire_size(message: &WakuMessage) -> usize {
    message.payload().len() + REQUEST_OVERHEAD
}

impl Entry {
    pub(super) fn new(
        now: Instant,
        config: &Config,
        topic: PubsubTopic,
        message: WakuMessage,
        time_to_live: Duration,
    ) -> Self {
        let is_timestamp_fixed = message.timestamp().is_some();
        // A re-timestamped message needs `meta` for its first timestamp. No Store keeps an
        // ephemeral message, so a new timestamp would gain it nothing.
        let may_get_new_timestamps = config.restamping
            && !is_timestamp_fixed
            && message.meta().is_empty()
            && !message.is_ephemeral();
        Self {
            topic,
            size: wire_size(&message),
            message,
            priority: Priority::default(),
            queued_at: now,
            expires: now + time_to_live,
            timestamped: None,
            is_timestamp_fixed,
            new_timestamps_left: if may_get_new_timestamps { MAX_NEW_TIMESTAMPS } else { 0 },
            expects_echo: false,
            evidence: Evidence::default(),
            state: State::Queued,
            reach: Reach::Nowhere,
            attempts: Vec::new(),
            mesh: MeshAttempt::default(),
            proof: ProofHistory::default(),
            backoff: Backoff::default(),
        }
    }

    pub(super) fn state(&self) -> State {
        self.state
    }

    /// Only the outbox calls this, because it has to keep its indexes in step.
    pub(super) fn set_state(&mut self, state: State) {
        self.state = state;
    }

    pub(super) fn is_bulk(&self) -> bool {
        is_bulk(self.size)
    }

    /// Whether more than half of its time to live has passed. To be sent then matters more than to be
    /// confirmed, or to spare the link.
    pub(super) fn is_urgent(&self, now: Instant) -> bool {
        self.expires.since(now) < now.since(self.queued_at)
    }

    /// Whether any node has accepted it, under any of its timestamps.
    pub(super) fn is_accepted(&self) -> bool {
        self.reach >= Reach::Accepted
    }

    /// Returns the message's first hash if a node has accepted it and the application has yet to be
    /// told. This happens at most once.
    pub(super) fn take_first_acceptance(&mut self) -> Option<MessageHash> {
        if self.reach != Reach::Accepted {
            return None;
        }
        let first_hash = self.first_hash()?;
        self.reach = Reach::Announced;
        Some(first_hash)
    }

    fn advance_to(&mut self, reach: Reach) {
        self.reach = self.reach.max(reach);
    }
}

/// Where its copies have gone.
impl Entry {
    /// Its history with `peer`, if that has ever been sent a copy.
    pub(super) fn attempt(&self, peer: &PeerId) -> Option<&Attempt> {
        self.attempts.iter().find(|attempt| attempt.peer == *peer)
    }

    /// A LightPush peer that has accepted it under its present timestamp.
    pub(super) fn accepting_peer(&self) -> Option<PeerId> {
        self.attempts.iter().find(|attempt| attempt.has_accepted_it()).map(|attempt| attempt.peer)
    }

    /// Whether no peer has read it yet, so that it has no reason to avoid any peer.
    pub(super) fn is_untried(&self) -> bool {
        self.reach == Reach::Nowhere && self.attempts.iter().all(|attempt| attempt.tries == 0)
    }

    /// Whether `peer` may have received it from us by LightPush, under its present timestamp.
    pub(super) fn was_sent_to(&self, peer: &PeerId) -> bool {
        self.attempt(peer).is_some_and(Attempt::may_have_it)
    }

    /// Whether `peer` has neither had it from us nor refused the proof with which it would leave.
    pub(super) fn is_new_to(&self, peer: &PeerId) -> bool {
        let gets_new_proof = self.has_proof() && self.needs_proof();
        self.attempt(peer)
            .is_none_or(|it| !it.may_have_it() && (gets_new_proof || !it.has_refused_proof))
    }

    /// Whether seeing the message at `peer` would show that it was relayed. That is so if `peer`
    /// cannot have had it from us.
    pub(super) fn is_witness(&self, peer: &PeerId) -> bool {
        !self.is_from_earlier_run() && !self.was_sent_to(peer)
    }

    /// Whether `peer` may have relayed the message before our latest copy reached it. nwaku answers
    /// 505 for such a duplicate, as it does when it has nobody to relay to.
    pub(super) fn may_be_duplicate(&self, peer: &PeerId) -> bool {
        let went_elsewhere = |attempt: &Attempt| attempt.peer != *peer && attempt.may_have_it();
        // If the application chose the timestamp, it may have sent the same message before.
        self.is_timestamp_fixed
            || self.has_lost_a_reply()
            || self.is_accepted()
            || self.attempts.iter().any(went_elsewhere)
    }

    /// Whether gossipsub has neither had it under its present timestamp nor ever refused it.
    pub(super) fn is_new_to_mesh(&self) -> bool {
        !self.mesh.has_published() && !self.mesh.was_refused
    }

    /// Whether some LightPush peer has used up its tries, and has not answered the last one.
    pub(super) fn has_stalled_at_a_peer(&self) -> bool {
        self.attempts.iter().any(|attempt| attempt.is_exhausted() && attempt.has_timed_out())
    }

    /// Whether it may be given to gossipsub once more if Stores lack it.
    pub(super) fn has_publishes_left(&self) -> bool {
        self.mesh.has_publishes_left()
    }

    /// When it was last given to gossipsub.
    pub(super) fn published_at(&self) -> Option<Instant> {
        self.mesh.last_published_at
    }

    /// Whether a node may have accepted it without our hearing of that.
    fn has_lost_a_reply(&self) -> bool {
        self.is_from_earlier_run() || self.attempts.iter().any(Attempt::has_lost_a_reply)
    }

    fn has_copy_in_flight(&self) -> bool {
        self.mesh.is_in_flight || self.attempts.iter().any(|attempt| attempt.is_in_flight)
    }

    /// Its history with `peer`, which is begun if there is none.
    fn attempt_mut(&mut self, peer: PeerId) -> &mut Attempt {
        let known = self.attempts.iter().position(|attempt| attempt.peer == peer);
        let index = known.unwrap_or(self.attempts.len());
        if known.is_none() {
            self.attempts.push(Attempt::new(peer));
        }
        &mut self.attempts[index]
    }
}

#[cfg(test)]
mod tests {
    use waku_proto::Status;

    use crate::properties::peer;
    use crate::sending::testing::{send_copy, timestamped_entry};

    #[test]
    fn acceptance_is_announced_once() {
        let mut entry = timestamped_entry();
        assert_eq!(entry.take_first_acceptance(), None);

        send_copy(&mut entry, peer(1), Status::Ok);
        assert_eq!(entry.take_first_acceptance(), entry.hash());

        send_copy(&mut entry, peer(2), Status::Ok);
        assert_eq!(entry.take_first_acceptance(), None);
    }

    #[test]
    fn peer_that_has_read_a_copy_is_no_witness_even_if_it_refused() {
        let mut entry = timestamped_entry();
        send_copy(&mut entry, peer(1), Status::NoPeers);

        assert!(!entry.is_witness(&peer(1)));
        assert!(entry.is_witness(&peer(2)));
    }
}
