//! Decides what a Store's reply means for the messages that it was asked for.

use waku_proto::{MessageHash, PeerId, store};

use super::PeerVerdict;
use crate::peer_info::PeerFailure;
use crate::sending::entry::CheckResult;
use crate::time::Instant;

/// How a request has ended that asked a Store for some of our messages by hash.
#[derive(Clone, Debug)]
pub(in crate::sending) struct StoreReply<'a> {
    pub(in crate::sending) store: PeerId,
    /// The page that lists those of them that the Store has, or what went wrong.
    pub(in crate::sending) page: Result<&'a store::Response, PeerFailure>,
    /// When the connection to the Store was made, or `None` if it is gone by now.
    pub(in crate::sending) connected_since: Option<Instant>,
}

impl StoreReply<'_> {
    /// What the reply says about the Store. Lacking a message is no failure of the Store's.
    pub(in crate::sending) fn verdict(&self) -> PeerVerdict<'_> {
        match &self.page {
            Ok(_) => PeerVerdict::Served,
            Err(failure) => PeerVerdict::Failed(failure),
        }
    }

    /// What the reply means for the message with this hash. If the Store has it, `is_far` is asked
    /// whether the Store is far from the peers that had a copy.
    pub(in crate::sending) fn result(
        &self,
        hash: MessageHash,
        is_far: impl FnOnce() -> bool,
    ) -> CheckResult {
        let store = self.store;
        let page = match self.page {
            Ok(page) => page,
            Err(PeerFailure::Disconnected) => return CheckResult::Interrupted(store),
            Err(_) => return CheckResult::Failed(store),
        };
        if page.entries.iter().any(|entry| entry.hash == hash) {
            return CheckResult::Present { store, is_far: is_far() };
        }
        // A Store that cuts the page short has not said that the rest is absent.
        let is_complete = page.cursor.is_none();
        match self.connected_since {
            Some(connected_since) if is_complete => CheckResult::Absent { store, connected_since },
            _ => CheckResult::Failed(store),
        }
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use waku_proto::RequestId;

    use super::*;
    use crate::properties::{at, hash, peer};

    /// A page that lists message 1.
    fn page(cursor: Option<MessageHash>) -> store::Response {
        let entries = Vec::from([store::Entry::new(hash(1), None)]);
        store::Response::page(RequestId::default(), entries, cursor)
    }

    fn reply(page: Result<&store::Response, PeerFailure>) -> StoreReply<'_> {
        StoreReply { store: peer(1), page, connected_since: Some(at(5)) }
    }

    #[test]
    fn complete_page_says_of_each_message_whether_it_is_present() {
        let page = page(None);
        let reply = reply(Ok(&page));

        let present = CheckResult::Present { store: peer(1), is_far: true };
        assert_eq!(reply.result(hash(1), || true), present);
        let absent = CheckResult::Absent { store: peer(1), connected_since: at(5) };
        assert_eq!(reply.result(hash(2), || true), absent);
        assert_eq!(reply.verdict(), PeerVerdict::Served);
    }

    #[test]
    fn page_that_is_cut_short_shows_no_absence() {
        let page = page(Some(hash(1)));
        let reply = reply(Ok(&page));

        assert!(matches!(reply.result(hash(1), || false), CheckResult::Present { .. }));
        assert_eq!(reply.result(hash(2), || false), CheckResult::Failed(peer(1)));
    }

    #[test]
    fn lost_connection_is_told_from_a_store_that_fails() {
        let lost = reply(Err(PeerFailure::Disconnected));
        assert_eq!(lost.result(hash(1), || false), CheckResult::Interrupted(peer(1)));

        let malformed = reply(Err(PeerFailure::Malformed));
        assert_eq!(malformed.result(hash(1), || false), CheckResult::Failed(peer(1)));
        assert_eq!(malformed.verdict(), PeerVerdict::Failed(&PeerFailure::Malformed));
    }
}
