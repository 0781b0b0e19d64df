//! Decides what the reply to a LightPush request means.

use core::time::Duration;

use waku_proto::{MessageHash, PeerId, Status};

use super::PeerVerdict;
use crate::peer_info::PeerFailure;
use crate::sending::entry::Entry;

/// A request takes this long to time out if it carries a large message, or waits behind one. A
/// further try at the same peer would cost as much again.
const LONG_TIMEOUT: Duration = Duration::from_secs(10);

/// How one LightPush request has ended.
#[derive(Clone, Copy, Debug)]
pub(in crate::sending) struct LightPushReply<'a> {
    pub(in crate::sending) peer: PeerId,
    /// The hash of the message as it was in the request.
    pub(in crate::sending) hash: MessageHash,
    /// What went wrong, or `None` if the peer has accepted the message.
    pub(in crate::sending) failure: Option<&'a PeerFailure>,
    /// How long ago the request left.
    pub(in crate::sending) elapsed: Duration,
    /// The request was written to a stream that had been opened ahead of it.
    pub(in crate::sending) is_preopened: bool,
    /// The message carried an RLN proof.
    pub(in crate::sending) has_proof: bool,
    /// The connection that carried the request is still up.
    pub(in crate::sending) is_connected: bool,
}

/// What a reply means for the copy of the message that the request carried.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::sending) enum CopyResult {
    /// The peer has accepted the message under its present timestamp.
    Accepted,
    /// The copy was lost with a preopened stream, which the peer may have dropped beforehand.
    StaleStream,
    /// The request took so long to time out that every other peer should be tried first.
    LongTimeout,
    /// The copy has failed in any other way.
    Failed(PeerFailure),
}

impl<'a> LightPushReply<'a> {
    /// Whether the peer has read the request and answered it, be it with a refusal.
    pub(in crate::sending) fn was_served(&self) -> bool {
        let Some(failure) = self.failure else { return true };
        failure.status().is_some_and(|status| status != Status::TooManyRequests)
    }

    /// Whether a preopened stream has ended without an answer, on a connection that works.
    pub(in crate::sending) fn is_stale_stream(&self) -> bool {
        self.is_preopened && self.is_connected && self.failure == Some(&PeerFailure::Unanswered)
    }

    /// What the reply says about the peer. `entry` is `None` if the send has had its outcome.
    pub(in crate::sending) fn verdict(&self, entry: Option<&Entry>) -> PeerVerdict<'a> {
        if !self.is_connected || self.is_stale_stream() {
            return PeerVerdict::Inconclusive;
        }
        let Some(failure) = self.failure else { return PeerVerdict::Served };
        let may_be_due_to_message = match failure.status() {
            // nwaku answers 505 for a duplicate, as well as when it has nobody to relay to.
            Some(Status::NoPeers) => entry.is_none_or(|entry| entry.may_be_duplicate(&self.peer)),
            // Some nodes make the proof for a message that has none, so they should be preferred.
            Some(_) if failure.is_about_proof() => self.has_proof,
            Some(status) => status.is_message_fault(),
            None => false,
        };
        if may_be_due_to_message { PeerVerdict::Inconclusive } else { PeerVerdict::Failed(failure) }
    }

    /// What the reply means for the message.
    pub(in crate::sending) fn result(&self, entry: &Entry) -> CopyResult {
        if self.is_stale_stream() {
            return CopyResult::StaleStream;
        }
        match self.failure {
            None if entry.hash() == Some(self.hash) => CopyResult::Accepted,
            // The message has been re-timestamped meanwhile. The acceptance of an earlier timestamp
            // does nothing for the present one, so it counts as if no answer had come.
            None => CopyResult::Failed(PeerFailure::TimedOut),
            Some(PeerFailure::TimedOut) if self.elapsed >= LONG_TIMEOUT => CopyResult::LongTimeout,
            Some(failure) => CopyResult::Failed(failure.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::{at, peer, secs, wall};
    use crate::sending::testing::timestamped_entry;

    /// A message whose only copy is on its way to peer 1.
    fn in_flight() -> Entry {
        let mut entry = timestamped_entry();
        entry.handle_request_sent(peer(1));
        entry
    }

    /// The reply of peer 1 to that copy, after a second, on a fresh stream.
    fn reply(failure: Option<&PeerFailure>) -> LightPushReply<'_> {
        LightPushReply {
            peer: peer(1),
            hash: in_flight().hash().unwrap(),
            failure,
            elapsed: secs(1),
            is_preopened: false,
            has_proof: false,
            is_connected: true,
        }
    }

    #[test]
    fn acceptance_of_an_earlier_timestamp_counts_for_the_peer_but_not_for_the_message() {
        let mut entry = in_flight();
        assert_eq!(reply(None).result(&entry), CopyResult::Accepted);

        entry.set_timestamp(at(20), wall(20));

        assert_eq!(reply(None).result(&entry), CopyResult::Failed(PeerFailure::TimedOut));
        assert_eq!(reply(None).verdict(Some(&entry)), PeerVerdict::Served);
    }

    #[test]
    fn peer_is_not_blamed_for_a_fault_of_the_message() {
        let too_large = PeerFailure::refused(Status::TooLarge, None);
        assert_eq!(reply(Some(&too_large)).verdict(Some(&in_flight())), PeerVerdict::Inconclusive);

        let unavailable = PeerFailure::refused(Status::Unavailable, None);
        let verdict = reply(Some(&unavailable)).verdict(Some(&in_flight()));
        assert_eq!(verdict, PeerVerdict::Failed(&unavailable));
    }

    #[test]
    fn peer_is_blamed_for_505_only_if_the_message_cannot_be_a_duplicate() {
        let no_peers = PeerFailure::refused(Status::NoPeers, None);
        let refusal = reply(Some(&no_peers));
        let mut entry = in_flight();
        assert_eq!(refusal.verdict(Some(&entry)), PeerVerdict::Failed(&no_peers));

        entry.handle_request_sent(peer(2));
        assert_eq!(refusal.verdict(Some(&entry)), PeerVerdict::Inconclusive);
        assert_eq!(refusal.verdict(None), PeerVerdict::Inconclusive);
    }

    #[test]
    fn unanswered_request_is_nobodys_fault_on_a_preopened_stream() {
        let entry = in_flight();
        let fresh = reply(Some(&PeerFailure::Unanswered));
        assert_eq!(fresh.verdict(Some(&entry)), PeerVerdict::Failed(&PeerFailure::Unanswered));

        let preopened = LightPushReply { is_preopened: true, ..fresh };
        assert_eq!(preopened.verdict(Some(&entry)), PeerVerdict::Inconclusive);
        assert_eq!(preopened.result(&entry), CopyResult::StaleStream);
    }

    #[test]
    fn request_that_ends_with_its_connection_fails_only_the_copy() {
        let entry = in_flight();
        let unanswered = reply(Some(&PeerFailure::Unanswered));
        let cut_off = LightPushReply { is_preopened: true, is_connected: false, ..unanswered };

        assert_eq!(cut_off.verdict(Some(&entry)), PeerVerdict::Inconclusive);
        assert_eq!(cut_off.result(&entry), CopyResult::Failed(PeerFailure::Unanswered));
    }

    #[test]
    fn long_timeout_is_told_from_a_short_one() {
        let short = reply(Some(&PeerFailure::TimedOut));
        assert_eq!(short.result(&in_flight()), CopyResult::Failed(PeerFailure::TimedOut));

        let long = LightPushReply { elapsed: LONG_TIMEOUT, ..short };
        assert_eq!(long.result(&in_flight()), CopyResult::LongTimeout);
    }

    #[test]
    fn refusal_was_served_unless_it_is_a_rate_limit() {
        assert!(reply(None).was_served());
        assert!(reply(Some(&PeerFailure::refused(Status::NoPeers, None))).was_served());
        assert!(!reply(Some(&PeerFailure::refused(Status::TooManyRequests, None))).was_served());
        assert!(!reply(Some(&PeerFailure::TimedOut)).was_served());
    }
}
