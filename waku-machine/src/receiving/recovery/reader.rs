//! Keeps a task's place at one Store, and decides what to ask of it next.
//!
//! A reader asks for a page of hashes, then for the messages on that page that we lack, and then
//! for the next page. The readers of a task keep roughly in step with each other, so that a message
//! which one Store has sent is still remembered when another lists it.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::time::Duration;

use fastrand::Rng;
use serde::{Deserialize, Serialize};
use waku_proto::store::{Request, Response};
use waku_proto::{ContentTopic, MessageHash, PeerId, PubsubTopic, Timestamp};

use super::listed::ListedPage;
use crate::backoff::Backoff;
use crate::fetch::Asked;
use crate::pager::Pager;
use crate::peer_info::PeerFailure;
use crate::time::Instant;

/// The wait after a failed request doubles from the first of these to the second.
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
/// How many pages a Store may run ahead of the slowest. The slowest must find the hashes of the
/// others' messages still remembered.
const MAX_LEAD_IN_PAGES: usize = 4;
/// How long a further page waits for the slowest Store, which may be crawling on purpose.
const LEAD_TIMEOUT: Duration = Duration::from_secs(3);

/// One task's progress at one Store.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Reader {
    peer: PeerId,
    pager: Pager,
    /// The request that is in flight.
    asked: Option<Asked>,
    /// The page that is being dealt with, or `None` between pages.
    page: Option<OpenPage>,
    /// How far each of the last [`MAX_LEAD_IN_PAGES`] pages has reached, oldest first.
    recent_page_ends: VecDeque<Timestamp>,
    /// When the last page was finished.
    page_finished_at: Instant,
    /// No request is sent before this time, because the last one has failed.
    retry_at: Instant,
    backoff: Backoff,
    was_rate_limited: bool,
    has_listed: bool,
    was_interrupted: bool,
    /// The hashes that we still lacked of a page which was interrupted, until it is listed again.
    owed: Vec<MessageHash>,
    /// The latest page, until it is finished. Unlike `page` and `owed`, it is kept after a failure.
    listed: ListedPage,
}

/// A page that has been listed, and is not finished.
#[derive(Debug, Serialize, Deserialize)]
struct OpenPage {
    /// The hashes that are not yet dealt with.
    unknown: Vec<MessageHash>,
    /// The latest timestamp among those that are.
    latest: Option<Timestamp>,
}

/// Requests and replies.
impl Reader {
    /// Reads from `start` to the Store's newest message, which should be timestamped before `end`.
    pub(super) fn new(peer: PeerId, start: Timestamp, end: Timestamp) -> Self {
        let forward = true;
        Self::with_pager(
            peer,
            Pager::new(start, end.max(start), forward).open_ended().in_one_window(),
        )
    }

    fn with_pager(peer: PeerId, pager: Pager) -> Self {
        Self {
            peer,
            pager,
            asked: None,
            page: None,
            recent_page_ends: VecDeque::new(),
            page_finished_at: Instant::ZERO,
            retry_at: Instant::ZERO,
            backoff: Backoff::default(),
            was_rate_limited: false,
            has_listed: false,
            was_interrupted: false,
            owed: Vec::new(),
            listed: ListedPage::default(),
        }
    }

    /// A reader at the same place for another task, with nothing in flight.
    pub(super) fn fork(&self) -> Self {
        let mut fork = Self::with_pager(self.peer, self.pager.clone());
        fork.has_listed = self.has_listed;
        fork.was_interrupted = self.was_interrupted || self.is_in_page();
        fork.owed = [&self.owed, self.unknown()].concat();
        fork.listed = self.listed.clone();
        if !self.is_done(Timestamp::MAX) {
            fork.restart();
        }
        fork
    }

    /// When it may ask again, given how far the slowest working Store has come.
    pub(super) fn ready_at(&self, slowest: Timestamp) -> Instant {
        let ends = &self.recent_page_ends;
        let is_far_ahead = ends.len() == MAX_LEAD_IN_PAGES && ends[0] > slowest;
        if is_far_ahead && !self.is_in_page() {
            self.retry_at.max(self.page_finished_at + LEAD_TIMEOUT)
        } else {
            self.retry_at
        }
    }

    /// The request for the next page.
    pub(super) fn page_request(&self, shard: &PubsubTopic, topics: Vec<ContentTopic>) -> Request {
        self.pager.request(shard, topics)
    }

    pub(super) fn handle_sent(&mut self, asked: Asked) {
        self.asked = Some(asked);
    }

    /// Ends the request that is in flight, and returns what it had asked for.
    pub(super) fn take_asked(&mut self) -> Option<Asked> {
        self.asked.take()
    }

    /// Records whether the latest answer was a 429.
    pub(super) fn set_rate_limited(&mut self, was_rate_limited: bool) {
        self.was_rate_limited = was_rate_limited;
    }

    /// Takes a page of the listing, whose hashes are all unknown until [`Self::review_page`].
    pub(super) fn handle_page(&mut self, page: &Response) -> Result<(), PeerFailure> {
        self.pager.handle_page(page)?;
        self.has_listed = true;
        self.owed.clear();
        self.listed = ListedPage::new(page);
        let unknown = page.entries.iter().map(|entry| entry.hash).collect();
        self.page = Some(OpenPage { unknown, latest: None });
        Ok(())
    }

    /// The Store has answered for a listed message. There is no `timestamp` if it is of no use.
    pub(super) fn handle_message(&mut self, hash: &MessageHash, timestamp: Option<Timestamp>) {
        if let Some(page) = &mut self.page {
            page.unknown.retain(|unknown| unknown != hash);
            page.latest = page.latest.max(timestamp);
        }
    }

    /// Takes off the open page the hashes for which `known` gives a timestamp. If that finishes the
    /// page, the reader moves past it, and this returns the latest timestamp on it.
    pub(super) fn review_page(
        &mut self,
        now: Instant,
        known: impl Fn(&MessageHash) -> Option<Timestamp>,
    ) -> Option<Timestamp> {
        self.owed.retain(|hash| known(hash).is_none());
        let page = self.page.as_mut()?;
        page.unknown.retain(|hash| {
            let timestamp = known(hash);
            page.latest = page.latest.max(timestamp);
            timestamp.is_none()
        });
        if !page.unknown.is_empty() || self.asked.is_some() {
            return None;
        }
        let latest = page.latest;
        self.finish_page(now, latest);
        latest
    }

    fn finish_page(&mut self, now: Instant, latest: Option<Timestamp>) {
        let before = self.pager.reached();
        self.page = None;
        self.listed = ListedPage::default();
        self.page_finished_at = now;
        self.pager.finish_page(latest);
        if self.recent_page_ends.len() == MAX_LEAD_IN_PAGES {
            self.recent_page_ends.pop_front();
        }
        self.recent_page_ends.push_back(self.pager.reached());
        // A page that gets us no further does not show that a failing Store works again.
        if self.pager.reached() > before || self.pager.is_exhausted() {
            self.backoff.reset();
        }
    }

    pub(super) fn listed_mut(&mut self) -> &mut ListedPage {
        &mut self.listed
    }

    /// Leaves out everything before `timestamp`, unless a page is under way.
    pub(super) fn skip_to(&mut self, timestamp: Timestamp) {
        if !self.is_asking() && !self.is_in_page() {
            self.pager.skip_to(timestamp);
        }
    }

    pub(super) fn handle_failure(&mut self, now: Instant, rng: &mut Rng) {
        self.restart();
        self.owed.clear();
        self.retry_at = now + self.backoff.next(rng, FIRST_RETRY, LONGEST_RETRY);
    }

    /// A request has ended through no fault of the Store's.
    pub(super) fn handle_interruption(&mut self) {
        if let Some(page) = self.page.take() {
            self.was_interrupted = true;
            self.owed = page.unknown;
        }
        self.restart();
    }

    /// Goes back to the end of the last page that was finished.
    fn restart(&mut self) {
        self.pager.restart_by_time();
        self.asked = None;
        self.page = None;
    }
}

/// Reading the state.
impl Reader {
    pub(super) fn peer(&self) -> PeerId {
        self.peer
    }

    /// Every message of this Store with an earlier timestamp has been dealt with.
    pub(super) fn reached(&self) -> Timestamp {
        self.pager.reached()
    }

    /// The request that is in flight.
    pub(super) fn asked(&self) -> Option<&Asked> {
        self.asked.as_ref()
    }

    pub(super) fn is_asking(&self) -> bool {
        self.asked.is_some()
    }

    /// Whether a page has been listed and is not finished, so that messages are asked for next.
    pub(super) fn is_in_page(&self) -> bool {
        self.page.is_some()
    }

    /// Whether the Store has listed messages that we lack, and has not failed to hand them over.
    pub(super) fn has_listed_unknown_messages(&self) -> bool {
        self.is_in_page() || !self.owed.is_empty()
    }

    /// What the Store has listed on a page that is not finished, even if it has failed since.
    pub(super) fn listed(&self) -> &ListedPage {
        &self.listed
    }

    /// The hashes on the open page whose messages are still to be fetched.
    pub(super) fn unknown(&self) -> &[MessageHash] {
        self.page.as_ref().map_or(&[], |page| &page.unknown)
    }

    /// Whether it has come to the Store's newest message, or beyond `end`.
    pub(super) fn is_done(&self, end: Timestamp) -> bool {
        !self.is_in_page() && (self.pager.is_exhausted() || self.pager.reached() > end)
    }

    /// Whether a request has failed since the reader last made progress.
    pub(super) fn is_failing(&self) -> bool {
        self.backoff.failures() > 0
    }

    /// Whether the Store's latest answer was a 429.
    pub(super) fn was_rate_limited(&self) -> bool {
        self.was_rate_limited
    }

    /// Whether the Store has given this task any page.
    pub(super) fn has_listed(&self) -> bool {
        self.has_listed
    }

    /// Whether the Store had listed messages that we lack, when the end of its connection, the
    /// device's sleep or a split of the task cut it off.
    pub(super) fn was_interrupted(&self) -> bool {
        self.was_interrupted
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::{at, hash, peer, wall};
    use crate::receiving::recovery::testing::page_with_more;
    use crate::receiving::testing::shard;

    #[test]
    fn page_ends_when_each_hash_is_known_or_fetched() {
        let mut reader = Reader::new(peer(1), wall(0), wall(100));
        reader.handle_page(&page_with_more(&[1, 2])).unwrap();
        let known = |listed: &MessageHash| (*listed == hash(1)).then_some(wall(10));
        assert_eq!(reader.review_page(at(0), known), None);
        assert_eq!(reader.unknown(), [hash(2)]);

        reader.handle_message(&hash(2), Some(wall(20)));

        assert_eq!(reader.review_page(at(0), known), Some(wall(20)));
        assert_eq!(reader.reached(), wall(20));
        assert!(!reader.is_done(wall(100)));
    }

    #[test]
    fn timestamps_beyond_our_own_clock_are_read_until_they_pass_the_given_end() {
        let mut reader = Reader::new(peer(1), wall(0), wall(100));
        reader.handle_page(&page_with_more(&[1])).unwrap();
        reader.review_page(at(0), |_| Some(wall(700)));

        assert_eq!(reader.page_request(&shard(), Vec::new()).time_end, None);
        assert!(!reader.is_done(wall(800)));
        assert!(reader.is_done(wall(600)));
    }

    #[test]
    fn reader_that_is_four_pages_ahead_waits_three_seconds_for_the_slowest() {
        let mut reader = Reader::new(peer(1), wall(0), wall(100));
        for number in 1..=4 {
            assert_eq!(reader.ready_at(wall(0)), Instant::ZERO);
            reader.handle_page(&page_with_more(&[number])).unwrap();
            reader.review_page(at(50), |_| Some(wall(number.into())));
        }

        assert_eq!(reader.ready_at(wall(0)), at(53));
        assert_eq!(reader.ready_at(wall(1)), Instant::ZERO);
    }
}
