//! Decides which page of a time range to ask a Store for next. Paging always ends.

use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::store::{MAX_PAGE_LEN, MAX_TIME_RANGE, Request, Response};
use waku_proto::{ContentTopic, MessageHash, PubsubTopic, Timestamp};

use crate::peer_info::PeerFailure;

/// Pages in a row that may bring no later stamp. Honest ones do that only for equal stamps.
const MAX_STALLED_PAGES: u32 = 20;

#[derive(Clone, Debug)]
pub(crate) struct Pager {
    forward: bool,
    /// Where the present query starts, and where the whole range ends, in the order of travel.
    near: Timestamp,
    far: Timestamp,
    /// Everything before this stamp has been dealt with.
    reached: Timestamp,
    cursor: Option<MessageHash>,
    is_exhausted: bool,
    stalled_pages: u32,
    /// The range's later end, if that is only our clock's guess. Queries that reach it name no end.
    open_end: Option<Timestamp>,
    /// The longest range of one query.
    slice: Duration,
}

impl Pager {
    /// Both ends are inclusive.
    pub(crate) fn new(start: Timestamp, end: Timestamp, forward: bool) -> Self {
        let (near, far) = if forward { (start, end) } else { (end, start) };
        let is_exhausted = start > end;
        Self {
            forward,
            near,
            far,
            reached: near,
            cursor: None,
            is_exhausted,
            stalled_pages: 0,
            open_end: None,
            slice: MAX_TIME_RANGE,
        }
    }

    /// Goes on to the Store's newest message, even if that is stamped after the range's end.
    pub(crate) fn open_ended(self) -> Self {
        Self { open_end: Some(self.near.max(self.far)), ..self }
    }

    /// Asks for the whole range at once, where it may be years of silence.
    pub(crate) fn in_one_query(self) -> Self {
        Self { slice: Duration::MAX, ..self }
    }

    pub(crate) fn request(&self, pubsub_topic: &PubsubTopic, topics: Vec<ContentTopic>) -> Request {
        let mut request = Request::default();
        request.pubsub_topic = Some(pubsub_topic.clone());
        request.content_topics = topics;
        request.time_start = Some(self.near.min(self.query_end()));
        let end = self.near.max(self.query_end());
        request.time_end = self.open_end.is_none_or(|open| end < open).then_some(end);
        request.cursor = self.cursor;
        request.forward = self.forward;
        request.limit = Some(MAX_PAGE_LEN as u64);
        request
    }

    /// Moves past the answer to [`Self::request`].
    pub(crate) fn turn(&mut self, page: &Response) -> Result<(), PeerFailure> {
        // A cursor is a promise of more.
        if page.entries.is_empty() && (self.cursor.is_some() || page.cursor.is_some()) {
            return Err(PeerFailure::BadPage);
        }
        let Some(cursor) = page.cursor else {
            (self.near, self.cursor) = (self.query_end(), None);
            self.is_exhausted = !self.is_beyond(self.far, self.near);
            return Ok(());
        };
        self.stalled_pages += 1;
        let len = page.entries.len();
        // Nodes have skipped the message after the cursor. Going on from the last but one costs a
        // repeat, and makes that harmless.
        let next = match len {
            0..3 => cursor,
            _ => page.entries[if self.forward { len - 2 } else { 1 }].hash,
        };
        if self.cursor.replace(next) == Some(next) || self.stalled_pages > MAX_STALLED_PAGES {
            return Err(PeerFailure::BadPage);
        }
        Ok(())
    }

    /// The last page has been dealt with. `stamp` is the furthest on it, if that is known.
    pub(crate) fn settle(&mut self, stamp: Option<Timestamp>) {
        let stamp = stamp.filter(|stamp| self.covers(*stamp));
        // Going backwards, the pages from beyond an open end bring the range no nearer its start.
        if !self.forward && stamp.is_some() && self.open_end == Some(self.reached) {
            self.stalled_pages = 0;
        }
        for mark in [Some(self.near), stamp].into_iter().flatten() {
            if self.is_beyond(mark, self.reached) {
                (self.reached, self.stalled_pages) = (mark, 0);
            }
        }
    }

    /// Goes on by time, since a cursor is good only at the Store that gave it.
    pub(crate) fn resume(&mut self) {
        (self.near, self.cursor, self.is_exhausted) = (self.reached, None, false);
        self.stalled_pages = 0;
    }

    /// Leaves out everything before `stamp`.
    pub(crate) fn skip_to(&mut self, stamp: Timestamp) {
        if self.is_beyond(stamp, self.reached) && !self.is_exhausted {
            let is_past_the_end = !self.covers(stamp);
            self.reached = if is_past_the_end { self.far } else { stamp };
            self.resume();
            self.is_exhausted = is_past_the_end;
        }
    }

    pub(crate) fn reached(&self) -> Timestamp {
        self.reached
    }

    /// There is no page left to ask for.
    pub(crate) fn is_exhausted(&self) -> bool {
        self.is_exhausted
    }

    /// The start and end of what has not been dealt with. An open end reaches up to `latest`.
    pub(crate) fn rest(&self, latest: Timestamp) -> (Timestamp, Timestamp) {
        let (start, end) = (self.reached.min(self.far), self.reached.max(self.far));
        let is_open = self.open_end.is_some_and(|open| open <= end);
        (start, if is_open { end.max(latest) } else { end })
    }

    /// Whether a message with this stamp belongs to what has not been dealt with.
    pub(crate) fn is_ahead(&self, stamp: Timestamp) -> bool {
        let is_in_open_end = !self.forward && self.open_end == Some(self.reached);
        self.covers(stamp) && (is_in_open_end || !self.is_beyond(self.reached, stamp))
    }

    fn covers(&self, stamp: Timestamp) -> bool {
        !self.is_beyond(stamp, self.far) || self.forward && self.open_end.is_some()
    }

    pub(crate) fn is_forward(&self) -> bool {
        self.forward
    }

    /// Whether `place` comes after `other` in the order of travel.
    pub(crate) fn is_beyond<T: Ord>(&self, place: T, other: T) -> bool {
        if self.forward { place > other } else { place < other }
    }

    fn query_end(&self) -> Timestamp {
        match self.forward {
            true => self.far.min(self.near + self.slice).max(self.near),
            false => self.far.max(self.near - self.slice),
        }
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec;

    use waku_proto::RequestId;
    use waku_proto::store::Entry;

    use super::*;

    const START: Timestamp = Timestamp::from_nanos(1);

    fn page(hashes: &[u8], more: bool) -> Response {
        let entry = |n: &u8| Entry::new(MessageHash::from_bytes([*n; 32]), None);
        let cursor = more.then(|| entry(hashes.last().unwrap_or(&0)).hash);
        Response::page(RequestId::default(), hashes.iter().map(entry).collect(), cursor)
    }

    #[test]
    fn long_range_is_asked_for_a_day_at_a_time() {
        let mut pager = Pager::new(START, START + MAX_TIME_RANGE * 5 / 2, false);
        let mut ranges = vec![];
        while !pager.is_exhausted() {
            let request = pager.request(&"p".parse().unwrap(), vec![]);
            ranges.push(request.time_end.unwrap().since(request.time_start.unwrap()));
            pager.turn(&page(&[], false)).unwrap();
        }
        assert_eq!(ranges, [MAX_TIME_RANGE, MAX_TIME_RANGE, MAX_TIME_RANGE / 2]);
    }

    #[test]
    fn paging_that_gets_nowhere_is_an_error() {
        let new = || Pager::new(START, START + MAX_TIME_RANGE, true);
        assert_eq!(new().turn(&page(&[], true)), Err(PeerFailure::BadPage));

        let mut pager = new();
        assert_eq!(pager.turn(&page(&[1, 2, 3], true)), Ok(()));
        assert_eq!(pager.turn(&page(&[1, 2, 3], true)), Err(PeerFailure::BadPage));
        assert_eq!(pager.turn(&page(&[], false)), Err(PeerFailure::BadPage));

        let mut pager = new();
        let turns = (0..=u8::MAX).take_while(|n| pager.turn(&page(&[*n], true)).is_ok()).count();
        assert_eq!(turns, MAX_STALLED_PAGES as usize);
    }
}
