//! One message's history with one LightPush peer.

use waku_proto::{PeerId, Status, lightpush};

use crate::peer_info::PeerFailure;

/// A peer that has failed this often is tried after all others, even the witness.
const MAX_TRIES: u32 = 3;

/// What has become of the message's present stamp at the peer. Later variants say more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fate {
    Unread,
    /// The peer read it, and answered with a failure.
    Refused,
    /// The peer may have read it, and no answer came.
    ReplyLost,
    Taken,
}

#[derive(Debug)]
pub(in crate::sending) struct Attempt {
    pub(in crate::sending) peer: PeerId,
    pub(in crate::sending) is_in_flight: bool,
    /// How often it has read the present stamp, or has failed to answer.
    pub(in crate::sending) tries: u32,
    /// It took the message, and a witness that was listening has not seen it.
    pub(super) is_suspected: bool,
    fate: Fate,
    failure: Option<PeerFailure>,
}

impl Attempt {
    pub(super) fn new(peer: PeerId) -> Self {
        Self {
            peer,
            is_in_flight: false,
            tries: 0,
            is_suspected: false,
            fate: Fate::Unread,
            failure: None,
        }
    }

    /// Whether any other peer is a better bet.
    pub(in crate::sending) fn is_spent(&self) -> bool {
        let status = self.failure.as_ref().and_then(PeerFailure::status);
        self.has_taken_it()
            || self.tries >= MAX_TRIES
            || status.is_some_and(|status| status != Status::TooManyRequests)
    }

    pub(super) fn may_have_it(&self) -> bool {
        self.is_in_flight || self.fate != Fate::Unread
    }

    pub(super) fn has_taken_it(&self) -> bool {
        self.fate == Fate::Taken
    }

    pub(super) fn has_lost_a_reply(&self) -> bool {
        self.fate == Fate::ReplyLost
    }

    /// Whether it has found fault with the message itself.
    pub(super) fn has_rejected_it(&self) -> bool {
        self.failure.as_ref().and_then(PeerFailure::status).is_some_and(Status::is_message_fault)
    }

    /// What the application is told of it, if the message fails now.
    pub(super) fn reason(&self) -> Option<(PeerId, PeerFailure)> {
        let unanswered = self.is_in_flight.then_some(PeerFailure::TimedOut);
        Some((self.peer, self.failure.clone().or(unanswered)?))
    }

    pub(super) fn handle_accepted(&mut self) {
        self.is_in_flight = false;
        self.fate = Fate::Taken;
        // go-waku takes a duplicate too, and must not keep its turn for that.
        self.tries += 1;
    }

    pub(super) fn handle_stale_stream(&mut self) {
        self.is_in_flight = false;
        self.fate = self.fate.max(Fate::ReplyLost);
    }

    pub(super) fn handle_failure(&mut self, failure: PeerFailure) {
        self.is_in_flight = false;
        if was_read(&failure) {
            let fate = if failure.status().is_some() { Fate::Refused } else { Fate::ReplyLost };
            self.fate = self.fate.max(fate);
            if failure != PeerFailure::Disconnected {
                self.tries += 1;
            }
        }
        self.failure = Some(failure);
    }

    /// Uses up its chances.
    pub(super) fn spend(&mut self) {
        self.tries = self.tries.max(MAX_TRIES);
    }

    pub(super) fn handle_new_stamp(&mut self) {
        self.fate = Fate::Unread;
        // A new stamp makes it no duplicate, but mends no peer that does not answer.
        if self.failure != Some(PeerFailure::TimedOut) {
            self.tries = 0;
        }
    }
}

/// Whether the peer may have read the request. Nodes apply their rate limit before they do.
pub(super) fn was_read(failure: &PeerFailure) -> bool {
    *failure != PeerFailure::Unsupported && failure.status() != Some(Status::TooManyRequests)
}

/// Whether the nodes want an RLN proof. One that could not make a proof for us may be alone in
/// that, so a few tries come first.
pub(super) fn demand_a_proof(attempts: &[Attempt]) -> bool {
    let weight = |attempt: &Attempt| match &attempt.failure {
        Some(PeerFailure::Refused { status: Status::NoProof, .. }) => attempt.tries,
        Some(PeerFailure::Refused { status: Status::InvalidMessage, description })
            if lightpush::is_about_rln(description) =>
        {
            MAX_TRIES
        }
        _ => 0,
    };
    attempts.iter().map(weight).sum::<u32>() >= MAX_TRIES
}
