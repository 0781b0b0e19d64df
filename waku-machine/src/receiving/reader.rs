//! Decides what to ask one Store next while a range is compared: a page of hashes, then the bodies
//! of those that we do not know, then the next page.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::time::Duration;

use fastrand::Rng;
use waku_proto::store::Response;
use waku_proto::{MessageHash, PeerId, Timestamp};

use crate::backoff::Backoff;
use crate::fetch::Asked;
use crate::pager::Pager;
use crate::peer_info::PeerFailure;
use crate::time::Instant;

const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
/// How many pages a Store may run ahead of the slowest. The slowest must find the others' messages
/// still in dedup.
const MAX_LEAD: usize = 4;
/// How long a page waits for the slowest, which may be crawling on purpose.
const LEAD_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub(super) struct Reader {
    pub(super) peer: PeerId,
    pub(super) pager: Pager,
    pub(super) asked: Option<Asked>,
    /// Its last answer was 429.
    pub(super) is_limited: bool,
    /// It has given this task a page.
    pub(super) has_listed: bool,
    /// It had listed messages that we lack when its connection or the device's sleep cut it off.
    pub(super) was_interrupted: bool,
    /// The hashes on the last page that are not dealt with, or `None` between pages.
    unknown: Option<Vec<MessageHash>>,
    /// The latest stamp among those that are.
    page_end: Option<Timestamp>,
    /// The ends of the pages that the slowest Store has not passed.
    lead: VecDeque<Timestamp>,
    idle_since: Instant,
    retry_at: Instant,
    backoff: Backoff,
}

impl Reader {
    /// It reads from `start` to the Store's newest message, which should be stamped before `end`.
    pub(super) fn new(peer: PeerId, start: Timestamp, end: Timestamp) -> Self {
        Self::at(peer, Pager::new(start, end.max(start), true).open_ended().in_one_query())
    }

    fn at(peer: PeerId, pager: Pager) -> Self {
        Self {
            peer,
            pager,
            asked: None,
            is_limited: false,
            has_listed: false,
            was_interrupted: false,
            unknown: None,
            page_end: None,
            lead: VecDeque::new(),
            idle_since: Instant::ZERO,
            retry_at: Instant::ZERO,
            backoff: Backoff::default(),
        }
    }

    pub(super) fn handle_page(&mut self, page: &Response) -> Result<(), PeerFailure> {
        self.pager.turn(page)?;
        self.has_listed = true;
        self.unknown = Some(page.entries.iter().map(|entry| entry.hash).collect());
        Ok(())
    }

    /// This Store's word on a listed message, with its stamp if the message is readable.
    pub(super) fn handle_body(&mut self, hash: &MessageHash, stamp: Option<Timestamp>) {
        if let Some(unknown) = &mut self.unknown {
            unknown.retain(|it| it != hash);
        }
        self.page_end = self.page_end.max(stamp);
    }

    /// Strikes off the hashes for which `known` gives a stamp. Returns the latest stamp of the page,
    /// if that has ended it.
    pub(super) fn review(
        &mut self,
        now: Instant,
        known: impl Fn(&MessageHash) -> Option<Timestamp>,
    ) -> Option<Timestamp> {
        let unknown = self.unknown.as_mut()?;
        unknown.retain(|hash| {
            let stamp = known(hash);
            self.page_end = self.page_end.max(stamp);
            stamp.is_none()
        });
        if !unknown.is_empty() || self.asked.is_some() {
            return None;
        }
        let before = self.pager.reached();
        self.unknown = None;
        self.pager.settle(self.page_end);
        if self.lead.len() == MAX_LEAD {
            self.lead.pop_front();
        }
        self.lead.push_back(self.pager.reached());
        self.idle_since = now;
        if self.pager.reached() > before || self.pager.is_exhausted() {
            self.backoff.reset();
        }
        self.page_end.take()
    }

    pub(super) fn handle_failure(&mut self, now: Instant, rng: &mut Rng) {
        self.restart();
        self.retry_at = now + self.backoff.next(rng, FIRST_RETRY, LONGEST_RETRY);
    }

    /// A request has ended through no fault of the Store's.
    pub(super) fn handle_interruption(&mut self) {
        self.was_interrupted |= self.unknown.is_some();
        self.restart();
    }

    /// Goes back to the end of the last page that was dealt with.
    pub(super) fn restart(&mut self) {
        self.pager.resume();
        self.asked = None;
        self.unknown = None;
        self.page_end = None;
    }

    /// When it may ask again, given how far the slowest working Store has come.
    pub(super) fn ready_at(&self, slowest: Timestamp) -> Instant {
        let is_far_ahead = self.lead.len() == MAX_LEAD && self.lead[0] > slowest;
        if is_far_ahead && self.unknown.is_none() {
            self.retry_at.max(self.idle_since + LEAD_TIMEOUT)
        } else {
            self.retry_at
        }
    }

    /// The hashes to fetch, or `None` if a page comes next.
    pub(super) fn unknown(&self) -> Option<&[MessageHash]> {
        self.unknown.as_deref()
    }

    pub(super) fn is_failing(&self) -> bool {
        self.backoff.failures() > 0
    }

    /// Whether it has come to the Store's newest message, or beyond `end`.
    pub(super) fn is_done(&self, end: Timestamp) -> bool {
        self.unknown.is_none() && (self.pager.is_exhausted() || self.pager.reached() > end)
    }

    /// The same place for another task, with nothing in flight.
    pub(super) fn fork(&self) -> Self {
        let mut fork = Self::at(self.peer, self.pager.clone());
        if !self.is_done(Timestamp::MAX) {
            fork.restart();
        }
        fork
    }
}

#[cfg(test)]
mod tests {
    use waku_proto::RequestId;
    use waku_proto::store::Entry;

    use super::*;
    use crate::properties::{at, hash, peer, wall};

    fn page(numbers: &[u32], has_more: bool) -> Response {
        let entries = numbers.iter().map(|number| Entry::new(hash(*number), None)).collect();
        Response::page(RequestId::default(), entries, has_more.then(|| hash(numbers[0])))
    }

    #[test]
    fn page_ends_when_each_hash_is_known_or_fetched() {
        let mut reader = Reader::new(peer(1), wall(0), wall(100));
        reader.handle_page(&page(&[1, 2], true)).unwrap();
        let known = |listed: &MessageHash| (*listed == hash(1)).then_some(wall(10));
        assert_eq!(reader.review(at(0), known), None);
        assert_eq!(reader.unknown(), Some(&[hash(2)][..]));

        reader.handle_body(&hash(2), Some(wall(20)));

        assert_eq!(reader.review(at(0), known), Some(wall(20)));
        assert_eq!((reader.pager.reached(), reader.is_done(wall(100))), (wall(20), false));
    }

    #[test]
    fn stamps_beyond_our_own_clock_are_read_until_they_pass_the_given_end() {
        let mut reader = Reader::new(peer(1), wall(0), wall(100));
        reader.handle_page(&page(&[1], true)).unwrap();
        reader.review(at(0), |_| Some(wall(700)));

        assert_eq!(reader.pager.request(&"shard".parse().unwrap(), Vec::new()).time_end, None);
        assert!(!reader.is_done(wall(800)) && reader.is_done(wall(600)));
    }
}
