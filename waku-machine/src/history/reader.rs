//! How far one Store has been read for a range of time.

use alloc::collections::VecDeque;

use fastrand::Rng;
use waku_proto::{MessageHash, PeerId, store};

use super::part::{FIRST_RETRY, LONGEST_RETRY};
use crate::backoff::Backoff;
use crate::dedup::Dedup;
use crate::fetch::Asked;
use crate::pager::Pager;
use crate::peer_info::PeerFailure;
use crate::query::Bookmark;
use crate::time::Instant;

#[derive(Debug)]
pub(super) struct Reader {
    pub(super) peer: PeerId,
    pub(super) pager: Pager,
    pub(super) asked: Option<Asked>,
    /// The query has gone on without this Store.
    pub(super) is_left_out: bool,
    pub(super) has_answered: bool,
    pub(super) retry_at: Instant,
    /// The rest of the last page in the query's order, from the first message that we do not have.
    listed: VecDeque<MessageHash>,
    /// We have everything that the Store holds up to this place.
    passed: Option<Bookmark>,
    backoff: Backoff,
}

impl Reader {
    pub(super) fn new(peer: PeerId, pager: Pager) -> Self {
        Self {
            peer,
            pager,
            asked: None,
            is_left_out: false,
            has_answered: false,
            retry_at: Instant::ZERO,
            listed: VecDeque::new(),
            passed: None,
            backoff: Backoff::default(),
        }
    }

    pub(super) fn is_done(&self) -> bool {
        self.listed.is_empty() && self.pager.is_exhausted()
    }

    pub(super) fn is_failing(&self) -> bool {
        self.backoff.failures() > 0
    }

    /// Whether the Store has nothing more that comes before `place`.
    pub(super) fn has_passed(&self, place: Bookmark) -> bool {
        self.is_done()
            || self.passed.is_some_and(|passed| !self.pager.is_beyond(place, passed))
            || !self.pager.is_ahead(place.stamp)
    }

    /// The listed messages that we do not have, in order.
    pub(super) fn unknown(&self, known: &Dedup) -> impl Iterator<Item = MessageHash> {
        self.listed.iter().copied().filter(|hash| known.get(hash).is_none())
    }

    pub(super) fn needs_page(&self) -> bool {
        self.listed.is_empty()
    }

    pub(super) fn handle_page(&mut self, page: &store::Response) -> Result<(), PeerFailure> {
        self.pager.turn(page)?;
        // A page is in ascending order, whichever way the query goes.
        self.listed = page.entries.iter().map(|entry| entry.hash).collect();
        if !self.pager.is_forward() {
            self.listed.make_contiguous().reverse();
        }
        if self.listed.is_empty() {
            self.end_page();
        }
        Ok(())
    }

    /// The Store's answer for this listed message is of no use to the query.
    pub(super) fn strike_off(&mut self, hash: &MessageHash) {
        let was_listed = !self.listed.is_empty();
        self.listed.retain(|listed| listed != hash);
        if was_listed && self.listed.is_empty() {
            self.end_page();
        }
    }

    /// Moves past the listed messages that we have.
    pub(super) fn review(&mut self, known: &Dedup) {
        while let Some(&hash) = self.listed.front()
            && let Some(stamp) = known.get(&hash)
        {
            let place = Bookmark { stamp, hash };
            if self.passed.is_none_or(|passed| self.pager.is_beyond(place, passed)) {
                self.passed = Some(place);
            }
            self.listed.pop_front();
            if self.listed.is_empty() {
                self.end_page();
            }
        }
    }

    pub(super) fn handle_failure(&mut self, now: Instant, rng: &mut Rng) {
        self.retry_at = now + self.backoff.next(rng, FIRST_RETRY, LONGEST_RETRY);
        self.listed.clear();
        self.pager.resume();
        if let Some(passed) = self.passed {
            self.pager.skip_to(passed.stamp);
        }
    }

    /// The Store has sent a message that nobody else had.
    pub(super) fn handle_news(&mut self) {
        self.backoff.reset();
    }

    /// Takes part again, from where the query has come to.
    pub(super) fn rejoin(&mut self, pager: Pager) {
        *self =
            Self { backoff: self.backoff, retry_at: self.retry_at, ..Self::new(self.peer, pager) };
    }

    fn end_page(&mut self) {
        let before = self.pager.reached();
        self.pager.settle(self.passed.map(|place| place.stamp));
        if self.pager.reached() != before || self.pager.is_exhausted() {
            self.backoff.reset();
        }
    }
}
