//! Decides what to ask one Store next while a range is compared: a page of hashes, then the bodies
//! of those that we do not know, then the next page.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::time::Duration;

use fastrand::Rng;
use waku_proto::store::Response;
use waku_proto::{MessageHash, PeerId, Timestamp};

use crate::backoff::Backoff;
use crate::pager::Pager;
use crate::peers::PeerFailure;
use crate::time::Instant;

const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
/// How many pages a Store may run ahead of the slowest. The slowest must find the others' messages
/// still in dedup.
const MAX_LEAD: usize = 4;
/// How long a page waits for the slowest, which may be crawling on purpose.
const LEAD_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Asked {
    Nothing,
    Page,
    Bodies(Vec<MessageHash>),
}

#[derive(Debug)]
pub(super) struct Reader {
    pub(super) peer: PeerId,
    pub(super) pager: Pager,
    pub(super) asked: Asked,
    /// The hashes on the last page that are not dealt with.
    unknown: Vec<MessageHash>,
    /// The latest stamp among those that are.
    page_end: Option<Timestamp>,
    has_page: bool,
    /// The ends of the pages that the slowest Store has not passed.
    lead: VecDeque<Timestamp>,
    idle_since: Instant,
    retry_at: Instant,
    backoff: Backoff,
}

impl Reader {
    pub(super) fn new(peer: PeerId, start: Timestamp, end: Timestamp) -> Self {
        Self {
            peer,
            pager: Pager::new(start, end, true),
            asked: Asked::Nothing,
            unknown: Vec::new(),
            page_end: None,
            has_page: false,
            lead: VecDeque::new(),
            idle_since: Instant::ZERO,
            retry_at: Instant::ZERO,
            backoff: Backoff::default(),
        }
    }

    pub(super) fn handle_page(&mut self, page: &Response) -> Result<(), PeerFailure> {
        self.pager.turn(page)?;
        self.unknown = page.entries.iter().map(|entry| entry.hash).collect();
        self.has_page = true;
        Ok(())
    }

    /// This Store's word on a listed message, with its stamp if the message is readable.
    pub(super) fn handle_body(&mut self, hash: &MessageHash, stamp: Option<Timestamp>) {
        self.unknown.retain(|it| it != hash);
        self.page_end = self.page_end.max(stamp);
    }

    /// Strikes off the hashes for which `known` gives a stamp. Returns true if that ends a page.
    pub(super) fn review(
        &mut self,
        now: Instant,
        known: impl Fn(&MessageHash) -> Option<Timestamp>,
    ) -> bool {
        self.unknown.retain(|hash| {
            let stamp = known(hash);
            self.page_end = self.page_end.max(stamp);
            stamp.is_none()
        });
        if !self.has_page || !self.unknown.is_empty() || self.asked != Asked::Nothing {
            return false;
        }
        let before = self.pager.reached();
        self.has_page = false;
        self.pager.settle(self.page_end.take());
        if self.lead.len() == MAX_LEAD {
            self.lead.pop_front();
        }
        self.lead.push_back(self.pager.reached());
        self.idle_since = now;
        let has_advanced = self.pager.reached() > before;
        if has_advanced {
            self.backoff.reset();
        }
        has_advanced
    }

    /// Returns how many times in a row it has failed.
    pub(super) fn handle_failure(&mut self, now: Instant, rng: &mut Rng) -> u32 {
        self.restart();
        self.retry_at = now + self.backoff.next(rng, FIRST_RETRY, LONGEST_RETRY);
        self.backoff.failures()
    }

    /// Goes back to the end of the last page that was dealt with.
    pub(super) fn restart(&mut self) {
        self.pager.resume();
        self.unknown.clear();
        (self.asked, self.page_end, self.has_page) = (Asked::Nothing, None, false);
    }

    /// When it may ask again, given how far the slowest working Store has come.
    pub(super) fn ready_at(&self, slowest: Timestamp) -> Instant {
        let is_far_ahead = self.lead.len() == MAX_LEAD && self.lead[0] > slowest;
        if is_far_ahead && !self.has_page {
            self.retry_at.max(self.idle_since + LEAD_PATIENCE)
        } else {
            self.retry_at
        }
    }

    /// The hashes to fetch, or `None` if a page comes next.
    pub(super) fn unknown(&self) -> Option<&[MessageHash]> {
        self.has_page.then_some(&self.unknown)
    }

    pub(super) fn is_failing(&self) -> bool {
        self.backoff.failures() > 0
    }

    pub(super) fn is_done(&self) -> bool {
        self.pager.is_exhausted() && !self.has_page
    }

    /// The same place for another task, with nothing in flight.
    pub(super) fn fork(&self) -> Self {
        let mut fork = Self {
            pager: self.pager.clone(),
            ..Self::new(self.peer, Timestamp::MIN, Timestamp::MIN)
        };
        if !self.is_done() {
            fork.restart();
        }
        fork
    }
}
