//! Tracks how far one Store has been read for a range of time.
//!
//! A Store is read a page at a time. A page lists hashes, and only a message's body shows its
//! timestamp. So the reader moves past a listed hash once we have that body, from whichever Store.
//! When it has moved past the whole page, it needs the next one.

use alloc::collections::VecDeque;

use fastrand::Rng;
use serde::{Deserialize, Serialize};
use waku_proto::{MessageHash, PeerId, store};

use super::recent::RecentHashes;
use super::timeouts::next_retry_delay;
use crate::backoff::Backoff;
use crate::fetch::Asked;
use crate::pager::Pager;
use crate::peer_info::PeerFailure;
use crate::query::Bookmark;
use crate::time::Instant;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct StoreReader {
    pub(super) peer: PeerId,
    /// Decides which page this Store is asked for next.
    pub(super) pager: Pager,
    /// The request that the Store has not answered yet. There is at most one.
    pub(super) in_flight: Option<Asked>,
    /// Whether the query has gone on without this Store, because it took too long.
    pub(super) is_excluded: bool,
    /// Whether the Store has given this query a good answer.
    pub(super) has_answered: bool,
    /// After a failure, the Store is not asked before this time.
    pub(super) retry_at: Instant,
    /// The rest of the latest page in the query's order, from the first message that we do not
    /// have.
    listed: VecDeque<MessageHash>,
    /// We have every message that the Store holds up to and including this position.
    complete_to: Option<Bookmark>,
    /// Counts the Store's failures since it last brought the query forward.
    backoff: Backoff,
}

impl StoreReader {
    pub(super) fn new(peer: PeerId, pager: Pager) -> Self {
        Self {
            peer,
            pager,
            in_flight: None,
            is_excluded: false,
            has_answered: false,
            retry_at: Instant::ZERO,
            listed: VecDeque::new(),
            complete_to: None,
            backoff: Backoff::default(),
        }
    }

    /// Whether we have every message that the Store holds in the range.
    pub(super) fn is_done(&self) -> bool {
        self.listed.is_empty() && self.pager.is_exhausted()
    }

    /// Whether the Store has failed, and has not brought the query forward since.
    pub(super) fn is_failing(&self) -> bool {
        self.backoff.failures() > 0
    }

    /// Whether the Store has no further message that comes before `bookmark` in the query's order.
    pub(super) fn has_passed(&self, bookmark: Bookmark) -> bool {
        let is_complete_to_there = self
            .complete_to
            .is_some_and(|complete_to| !self.pager.is_beyond(bookmark, complete_to));
        self.is_done() || is_complete_to_there || !self.pager.is_ahead(bookmark.stamp)
    }

    /// Whether nothing is left of the latest page.
    pub(super) fn needs_page(&self) -> bool {
        self.listed.is_empty()
    }

    /// The listed messages whose bodies are not among `fetched`, in the query's order.
    pub(super) fn missing(&self, fetched: &RecentHashes) -> impl Iterator<Item = MessageHash> {
        self.listed.iter().copied().filter(|hash| !fetched.contains(hash))
    }

    /// Takes the Store's next page.
    pub(super) fn handle_page(&mut self, page: &store::Response) -> Result<(), PeerFailure> {
        self.pager.handle_page(page)?;
        // A page is in ascending order, whichever way the query goes.
        self.listed = page.entries.iter().map(|entry| entry.hash).collect();
        if !self.pager.is_forward() {
            self.listed.make_contiguous().reverse();
        }
        if self.listed.is_empty() {
            self.finish_page();
        }
        Ok(())
    }

    /// Stops waiting for the body of a listed message.
    pub(super) fn skip(&mut self, hash: &MessageHash) {
        if self.listed.is_empty() {
            return;
        }
        self.listed.retain(|listed| listed != hash);
        if self.listed.is_empty() {
            self.finish_page();
        }
    }

    /// Moves along the page, up to the first message whose body is not among `fetched`.
    pub(super) fn advance(&mut self, fetched: &RecentHashes) {
        while let Some(&hash) = self.listed.front()
            && let Some(timestamp) = fetched.timestamp(&hash)
        {
            let bookmark = Bookmark { stamp: timestamp, hash };
            let is_further = self
                .complete_to
                .is_none_or(|complete_to| self.pager.is_beyond(bookmark, complete_to));
            if is_further {
                self.complete_to = Some(bookmark);
            }
            self.listed.pop_front();
            if self.listed.is_empty() {
                self.finish_page();
            }
        }
    }

    /// A request has failed. The page and its cursor are dropped, and after a wait the Store is
    /// asked again from the last timestamp that it had reached.
    pub(super) fn handle_failure(&mut self, now: Instant, rng: &mut Rng) {
        self.retry_at = now + next_retry_delay(&mut self.backoff, rng);
        self.listed.clear();
        self.pager.restart_by_time();
        if let Some(complete_to) = self.complete_to {
            self.pager.skip_to(complete_to.stamp);
        }
    }

    /// The Store has sent a message that we did not have, so it no longer counts as failing.
    pub(super) fn handle_new_message(&mut self) {
        self.backoff.reset();
    }

    /// Takes part in the query again, from the position of `pager`. The Store's failures still
    /// count.
    pub(super) fn rejoin(&mut self, pager: Pager) {
        *self =
            Self { backoff: self.backoff, retry_at: self.retry_at, ..Self::new(self.peer, pager) };
    }

    /// Tells the pager how far the page has led. If that is further than before, or is the end of
    /// the range, the Store no longer counts as failing.
    fn finish_page(&mut self) {
        let reached_before = self.pager.reached();
        self.pager.finish_page(self.complete_to.map(|bookmark| bookmark.stamp));
        if self.pager.reached() != reached_before || self.pager.is_exhausted() {
            self.backoff.reset();
        }
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec::Vec;

    use waku_proto::RequestId;

    use super::*;
    use crate::properties::{at, hash, peer, wall};

    /// A reader whose Store has listed these messages, and has more. In these tests, each message
    /// is named by the second of its timestamp.
    fn reader_that_was_listed(seconds: &[u32]) -> StoreReader {
        let entries = seconds.iter().map(|&second| store::Entry::new(hash(second), None)).collect();
        let cursor = seconds.last().copied().map(hash);
        let mut reader = StoreReader::new(peer(1), Pager::new(wall(0), wall(100), true));
        reader.handle_page(&store::Response::page(RequestId::default(), entries, cursor)).unwrap();
        reader
    }

    fn bodies(seconds: &[u32]) -> RecentHashes {
        let mut fetched = RecentHashes::new(1);
        for &second in seconds {
            fetched.insert(hash(second), wall(second.into()));
        }
        fetched
    }

    fn bookmark(second: u32) -> Bookmark {
        Bookmark { stamp: wall(second.into()), hash: hash(second) }
    }

    #[test]
    fn reader_stops_at_the_first_listed_message_that_we_lack() {
        let mut reader = reader_that_was_listed(&[10, 20, 30]);

        let fetched = bodies(&[10, 30]);
        reader.advance(&fetched);
        assert!(reader.has_passed(bookmark(10)));
        assert!(!reader.has_passed(bookmark(30)));
        assert!(reader.missing(&fetched).eq([hash(20)]));

        reader.advance(&bodies(&[10, 20, 30]));
        assert!(reader.has_passed(bookmark(30)));
        assert!(reader.needs_page());
    }

    #[test]
    fn store_that_has_failed_is_asked_again_from_its_last_complete_message() {
        let mut reader = reader_that_was_listed(&[10, 20, 30]);
        reader.advance(&bodies(&[10]));

        reader.handle_failure(at(5), &mut Rng::with_seed(1));

        let request = reader.pager.request(&"shard".parse().unwrap(), Vec::new());
        assert_eq!(request.time_start, Some(wall(10)));
        assert_eq!(request.cursor, None);
        assert!(reader.is_failing());
        assert!(reader.retry_at > at(5));
    }
}
