//! One message's history with one LightPush peer.

use serde::{Deserialize, Serialize};
use waku_proto::{PeerId, Status};

use crate::peer_info::PeerFailure;
use crate::time::Instant;

/// A peer that has failed a message this often comes after all others for it, even after the peer
/// that is kept as a witness. One or two failures may be bad luck.
const MAX_TRIES: u32 = 3;

/// What the peer has done with the message under its present timestamp. A later variant is never
/// replaced by an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Reception {
    /// The peer has not read it.
    Unread,
    /// The peer read it, and answered with a failure.
    Refused,
    /// The peer may have read it, and no answer came.
    ReplyLost,
    /// The peer answered that it has relayed it.
    Accepted,
}

#[derive(Debug, Serialize, Deserialize)]
pub(in crate::sending) struct Attempt {
    pub(super) peer: PeerId,
    /// A copy has been sent to the peer, and its reply is outstanding.
    pub(in crate::sending) is_in_flight: bool,
    /// How often the peer has read the message under its present timestamp, or has failed to
    /// answer.
    pub(in crate::sending) tries: u32,
    /// The peer accepted the message, but a witness that was connected all along does not have it.
    pub(super) is_suspected_of_discarding: bool,
    /// The peer has refused the message's present RLN proof, or its lack of one.
    pub(super) has_refused_proof: bool,
    /// When the peer last answered 505 for the message under its present timestamp.
    pub(super) no_relay_peers_at: Option<Instant>,
    reception: Reception,
    last_failure: Option<PeerFailure>,
}

impl Attempt {
    pub(super) fn new(peer: PeerId) -> Self {
        Self {
            peer,
            is_in_flight: false,
            tries: 0,
            is_suspected_of_discarding: false,
            has_refused_proof: false,
            no_relay_peers_at: None,
            reception: Reception::Unread,
            last_failure: None,
        }
    }

    /// Whether a further copy to this peer is unlikely to help, so that any other peer is better.
    pub(in crate::sending) fn is_exhausted(&self) -> bool {
        let has_refused = self.refusal().is_some_and(|status| status != Status::TooManyRequests);
        self.has_accepted_it() || has_refused || self.tries >= MAX_TRIES
    }

    /// Whether the peer has answered 505, as nwaku also does for a duplicate.
    pub(super) fn has_had_no_relay_peers(&self) -> bool {
        self.refusal() == Some(Status::NoPeers)
    }

    pub(super) fn has_timed_out(&self) -> bool {
        self.last_failure == Some(PeerFailure::TimedOut)
    }

    pub(super) fn may_have_it(&self) -> bool {
        self.is_in_flight || self.reception != Reception::Unread
    }

    pub(super) fn has_accepted_it(&self) -> bool {
        self.reception == Reception::Accepted
    }

    pub(super) fn has_lost_a_reply(&self) -> bool {
        self.reception == Reception::ReplyLost
    }

    /// Whether the peer has found fault with the message itself, so that no node would accept it.
    /// Nodes may well differ over a proof.
    pub(super) fn has_rejected_it(&self) -> bool {
        self.refusal().is_some_and(Status::is_message_fault)
            && !self.last_failure.as_ref().is_some_and(PeerFailure::is_about_proof)
    }

    /// What the application is told about this peer if the send fails now.
    pub(super) fn reported_failure(&self) -> Option<(PeerId, PeerFailure)> {
        match &self.last_failure {
            Some(failure) => Some((self.peer, failure.clone())),
            None if self.is_in_flight => Some((self.peer, PeerFailure::TimedOut)),
            None => None,
        }
    }

    pub(super) fn handle_accepted(&mut self) {
        self.is_in_flight = false;
        self.reception = Reception::Accepted;
        // Exhausted peers take turns by their tries. go-waku accepts a duplicate too, so it would
        // always be next if an acceptance did not count.
        self.tries += 1;
    }

    /// The copy was written to a preopened stream that turned out stale. That is not a try.
    pub(super) fn handle_stale_stream(&mut self) {
        self.is_in_flight = false;
        self.reception = self.reception.max(Reception::ReplyLost);
    }

    pub(super) fn handle_failure(&mut self, failure: PeerFailure) {
        self.is_in_flight = false;
        if may_have_been_read(&failure) {
            let has_answered = failure.status().is_some();
            let reception = if has_answered { Reception::Refused } else { Reception::ReplyLost };
            self.reception = self.reception.max(reception);
            // A lost connection may be our own outage, which is not held against the peer.
            if failure != PeerFailure::Disconnected {
                self.tries += 1;
            }
        }
        self.last_failure = Some(failure);
    }

    /// A node checks the proof before it does anything with a message. So it has not got the message
    /// from this copy, and can still be a witness.
    pub(super) fn handle_refused_proof(&mut self, failure: PeerFailure) {
        self.is_in_flight = false;
        self.has_refused_proof = true;
        self.tries += 1;
        self.last_failure = Some(failure);
    }

    /// What the peer has said of another proof is not held against it.
    pub(super) fn handle_new_proof(&mut self) {
        if self.has_refused_proof {
            self.has_refused_proof = false;
            self.tries = 0;
            self.last_failure = None;
        }
    }

    /// Uses up the peer's tries.
    pub(super) fn exhaust(&mut self) {
        self.tries = self.tries.max(MAX_TRIES);
    }

    /// Under a new timestamp the message is no duplicate, so the peer gets its tries back. One that
    /// has timed out does not, because a new timestamp will not make it answer.
    pub(super) fn handle_new_timestamp(&mut self) {
        self.reception = Reception::Unread;
        self.no_relay_peers_at = None;
        if self.last_failure != Some(PeerFailure::TimedOut) {
            self.tries = 0;
        }
    }

    /// The status of the peer's last failure, if that was an answer.
    fn refusal(&self) -> Option<Status> {
        self.last_failure.as_ref().and_then(PeerFailure::status)
    }
}

/// Whether the peer may have read a request that ended in `failure`. Nodes apply their rate limit
/// before they read.
pub(super) fn may_have_been_read(failure: &PeerFailure) -> bool {
    *failure != PeerFailure::Unsupported && failure.status() != Some(Status::TooManyRequests)
}

/// Whether the answers show that the nodes want an RLN proof with the message.
pub(super) fn is_proof_required(attempts: &[Attempt]) -> bool {
    let weight = |attempt: &Attempt| match &attempt.last_failure {
        // The node could not make a proof on our behalf. Other nodes may, so a few tries come
        // first.
        Some(PeerFailure::Refused { status: Status::NoProof, .. }) => attempt.tries,
        // The node's RLN validation has failed the message. One such answer is enough.
        Some(failure) if failure.is_about_proof() => MAX_TRIES,
        _ => 0,
    };
    attempts.iter().map(weight).sum::<u32>() >= MAX_TRIES
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::peer;

    fn after_failures(failure: &PeerFailure, count: u32) -> Attempt {
        let mut attempt = Attempt::new(peer(1));
        for _ in 0..count {
            attempt.handle_failure(failure.clone());
        }
        attempt
    }

    #[test]
    fn peer_is_exhausted_by_one_refusal_or_three_timeouts() {
        let refusal = PeerFailure::refused(Status::Unavailable, None);
        assert!(after_failures(&refusal, 1).is_exhausted());
        assert!(!after_failures(&PeerFailure::TimedOut, 2).is_exhausted());
        assert!(after_failures(&PeerFailure::TimedOut, 3).is_exhausted());
    }

    #[test]
    fn rate_limits_and_lost_connections_never_exhaust_a_peer() {
        let rate_limit = PeerFailure::refused(Status::TooManyRequests, None);
        assert!(!after_failures(&rate_limit, 10).is_exhausted());
        assert!(!after_failures(&PeerFailure::Disconnected, 10).is_exhausted());
    }
}
