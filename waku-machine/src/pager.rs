//! Decides which page of a range of time to ask a Store for next. Paging always ends, whatever the
//! Store answers.
//!
//! A range is read forwards or backwards in time, and "start", "end" and "beyond" follow that
//! direction unless they are said to be in time. A long range is cut into windows of a day. Each
//! window is one Store query, whose pages are chained by cursors.
//!
//! For each page, the caller sends [`Pager::request`] and gives the response to [`Pager::turn`]. It
//! calls [`Pager::settle`] once it has processed every message on that page.

use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::store::{MAX_PAGE_LEN, MAX_TIME_RANGE, Request, Response};
use waku_proto::{ContentTopic, MessageHash, PubsubTopic, Timestamp};

use crate::peer_info::PeerFailure;

/// How many pages in a row may fail to reach a further timestamp, before the Store counts as
/// broken. An honest Store does that only within a run of equal timestamps, and this allows about
/// 2,000.
const MAX_STALLED_PAGES: u32 = 20;

/// The position of one reader in a range of time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Pager {
    /// Whether the range is read from its earliest timestamp to its latest.
    is_forward: bool,
    /// Where the window that is being read starts.
    window_start: Timestamp,
    /// The longest time that one window may span.
    max_window: Duration,
    /// Where the whole range ends.
    range_end: Timestamp,
    /// The end of the range that is later in time, if that is only our clock's guess at the
    /// present. A request that reaches it names no end, and so gets the Store's newest messages.
    open_end: Option<Timestamp>,
    /// Every message from the start of the range up to this timestamp has been processed. Messages
    /// with exactly this timestamp may not have been.
    reached: Timestamp,
    /// Where the next page of the window starts, or `None` for its first page.
    cursor: Option<MessageHash>,
    /// Whether the last page of the last window has arrived.
    is_exhausted: bool,
    /// How many pages with a cursor have arrived since `reached` last moved.
    stalled_pages: u32,
}

/// Making one.
impl Pager {
    /// A pager for the timestamps from `earliest` to `latest`, both inclusive.
    pub(crate) fn new(earliest: Timestamp, latest: Timestamp, is_forward: bool) -> Self {
        let range_start = if is_forward { earliest } else { latest };
        let range_end = if is_forward { latest } else { earliest };
        Self {
            is_forward,
            window_start: range_start,
            max_window: MAX_TIME_RANGE,
            range_end,
            open_end: None,
            reached: range_start,
            cursor: None,
            is_exhausted: earliest > latest,
            stalled_pages: 0,
        }
    }

    /// Extends the range to the Store's newest message, even if that has a later timestamp.
    pub(crate) fn open_ended(self) -> Self {
        Self { open_end: Some(self.window_start.max(self.range_end)), ..self }
    }

    /// Makes the whole range one window. This is for a range that may hold years of silence.
    pub(crate) fn in_one_window(self) -> Self {
        Self { max_window: Duration::MAX, ..self }
    }
}

/// Paging.
impl Pager {
    /// The request for the next page.
    pub(crate) fn request(&self, pubsub_topic: &PubsubTopic, topics: Vec<ContentTopic>) -> Request {
        let earliest = self.window_start.min(self.window_end());
        let latest = self.window_start.max(self.window_end());
        let reaches_open_end = self.open_end.is_some_and(|open_end| latest >= open_end);

        let mut request = Request::default();
        request.pubsub_topic = Some(pubsub_topic.clone());
        request.content_topics = topics;
        request.time_start = Some(earliest);
        request.time_end = if reaches_open_end { None } else { Some(latest) };
        request.cursor = self.cursor;
        request.forward = self.is_forward;
        request.limit = Some(MAX_PAGE_LEN as u64);
        request
    }

    /// Takes the response to [`Self::request`], so that the next request is for the page after it.
    /// It fails if the Store's paging is getting nowhere.
    pub(crate) fn handle_page(&mut self, page: &Response) -> Result<(), PeerFailure> {
        // A cursor promises more messages, so an empty page may neither follow one nor offer one.
        if page.entries.is_empty() && (self.cursor.is_some() || page.cursor.is_some()) {
            return Err(PeerFailure::BadPage);
        }
        let Some(offered_cursor) = page.cursor else {
            self.start_next_window();
            return Ok(());
        };
        let next_cursor = self.overlapping_cursor(page).unwrap_or(offered_cursor);
        let is_same_page_again = self.cursor == Some(next_cursor);
        self.cursor = Some(next_cursor);
        self.stalled_pages += 1;
        if is_same_page_again || self.stalled_pages > MAX_STALLED_PAGES {
            return Err(PeerFailure::BadPage);
        }
        Ok(())
    }

    /// The caller has processed every message on the latest page. `furthest` is the furthest
    /// timestamp among them, if that is known.
    pub(crate) fn finish_page(&mut self, furthest: Option<Timestamp>) {
        let furthest = furthest.filter(|timestamp| self.is_within_end(*timestamp));
        // Messages from after the open end cannot move `reached`, but their pages are no stall.
        if furthest.is_some() && self.is_starting_at_open_end() {
            self.stalled_pages = 0;
        }
        self.advance_reached(self.window_start);
        if let Some(timestamp) = furthest {
            self.advance_reached(timestamp);
        }
    }

    /// Drops the cursor, and starts a new window at the timestamp that has been reached. This is
    /// for after a failure or a change of Store, since a cursor is good only at the Store that gave
    /// it.
    pub(crate) fn restart_by_time(&mut self) {
        self.window_start = self.reached;
        self.cursor = None;
        self.is_exhausted = false;
        self.stalled_pages = 0;
    }

    /// Leaves out the range up to `timestamp`, unless that has been reached already.
    pub(crate) fn skip_to(&mut self, timestamp: Timestamp) {
        if self.is_exhausted || !self.is_beyond(timestamp, self.reached) {
            return;
        }
        let is_past_the_end = !self.is_within_end(timestamp);
        self.reached = if is_past_the_end { self.range_end } else { timestamp };
        self.restart_by_time();
        self.is_exhausted = is_past_the_end;
    }

    fn start_next_window(&mut self) {
        self.window_start = self.window_end();
        self.cursor = None;
        self.is_exhausted = !self.is_beyond(self.range_end, self.window_start);
    }

    /// The hash of the last entry but one on the page. Some nodes skip the message that follows a
    /// cursor. Going on from this one costs a repeated message, and makes such a skip harmless. It
    /// is `None` if the page is too short to give up an entry.
    fn overlapping_cursor(&self, page: &Response) -> Option<MessageHash> {
        let len = page.entries.len();
        if len < 3 {
            return None;
        }
        // A page is in ascending order, whichever way the range is read.
        let index = if self.is_forward { len - 2 } else { 1 };
        Some(page.entries[index].hash)
    }

    fn advance_reached(&mut self, timestamp: Timestamp) {
        if self.is_beyond(timestamp, self.reached) {
            self.reached = timestamp;
            self.stalled_pages = 0;
        }
    }
}

/// Where it is.
impl Pager {
    /// The timestamp up to which the range has been processed.
    pub(crate) fn reached(&self) -> Timestamp {
        self.reached
    }

    /// Whether there is no page left to ask for.
    pub(crate) fn is_exhausted(&self) -> bool {
        self.is_exhausted
    }

    pub(crate) fn is_forward(&self) -> bool {
        self.is_forward
    }

    /// The earliest and the latest timestamp of what has not been processed. If that includes an
    /// open end, it reaches at least up to `present`.
    pub(crate) fn rest(&self, present: Timestamp) -> (Timestamp, Timestamp) {
        let earliest = self.reached.min(self.range_end);
        let mut latest = self.reached.max(self.range_end);
        if self.open_end.is_some_and(|open_end| open_end <= latest) {
            latest = latest.max(present);
        }
        (earliest, latest)
    }

    /// Whether this timestamp is in the part of the range that has not been processed.
    pub(crate) fn is_ahead(&self, timestamp: Timestamp) -> bool {
        let is_passed = self.is_beyond(self.reached, timestamp) && !self.is_starting_at_open_end();
        self.is_within_end(timestamp) && !is_passed
    }

    /// Whether `position` comes after `other` in the direction of reading.
    pub(crate) fn is_beyond<T: Ord>(&self, position: T, other: T) -> bool {
        if self.is_forward { position > other } else { position < other }
    }

    /// Whether reading gets to this timestamp before it stops at the end of the range.
    fn is_within_end(&self, timestamp: Timestamp) -> bool {
        let is_reading_towards_open_end = self.is_forward && self.open_end.is_some();
        is_reading_towards_open_end || !self.is_beyond(timestamp, self.range_end)
    }

    /// Whether the range is read backwards from an open end, and nothing earlier than that end has
    /// been reached. Messages with any later timestamp may then still come.
    fn is_starting_at_open_end(&self) -> bool {
        !self.is_forward && self.open_end == Some(self.reached)
    }

    fn window_end(&self) -> Timestamp {
        if self.is_forward {
            // With an open end, the window may start after `range_end`.
            self.range_end.min(self.window_start + self.max_window).max(self.window_start)
        } else {
            self.range_end.max(self.window_start - self.max_window)
        }
    }
}

#[cfg(test)]
mod tests {
    use waku_proto::RequestId;
    use waku_proto::store::Entry;

    use super::*;
    use crate::properties::hash;

    const START: Timestamp = Timestamp::from_nanos(1);

    fn one_day_forwards() -> Pager {
        Pager::new(START, START + MAX_TIME_RANGE, true)
    }

    /// A page that lists the messages with these numbers, and offers a cursor.
    fn page_with_more(numbers: &[u32]) -> Response {
        let entries = numbers.iter().map(|&number| Entry::new(hash(number), None)).collect();
        let cursor = hash(numbers.last().copied().unwrap_or(0));
        Response::page(RequestId::default(), entries, Some(cursor))
    }

    fn empty_last_page() -> Response {
        Response::page(RequestId::default(), Vec::new(), None)
    }

    #[test]
    fn long_range_is_asked_for_a_day_at_a_time() {
        let mut pager = Pager::new(START, START + MAX_TIME_RANGE * 5 / 2, false);
        let mut windows = Vec::new();
        while !pager.is_exhausted() {
            let request = pager.request(&"shard".parse().unwrap(), Vec::new());
            windows.push(request.time_end.unwrap().since(request.time_start.unwrap()));
            pager.handle_page(&empty_last_page()).unwrap();
        }
        assert_eq!(windows, [MAX_TIME_RANGE, MAX_TIME_RANGE, MAX_TIME_RANGE / 2]);
    }

    #[test]
    fn empty_page_may_neither_offer_a_cursor_nor_follow_one() {
        assert_eq!(one_day_forwards().handle_page(&page_with_more(&[])), Err(PeerFailure::BadPage));

        let mut pager = one_day_forwards();
        assert_eq!(pager.handle_page(&page_with_more(&[1, 2, 3])), Ok(()));
        assert_eq!(pager.handle_page(&empty_last_page()), Err(PeerFailure::BadPage));
    }

    #[test]
    fn same_page_twice_is_an_error() {
        let mut pager = one_day_forwards();
        assert_eq!(pager.handle_page(&page_with_more(&[1, 2, 3])), Ok(()));
        assert_eq!(pager.handle_page(&page_with_more(&[1, 2, 3])), Err(PeerFailure::BadPage));
    }

    #[test]
    fn too_many_pages_that_reach_no_further_timestamp_are_an_error() {
        let mut pager = one_day_forwards();
        for number in 0..MAX_STALLED_PAGES {
            assert_eq!(pager.handle_page(&page_with_more(&[number])), Ok(()));
        }
        assert_eq!(
            pager.handle_page(&page_with_more(&[MAX_STALLED_PAGES])),
            Err(PeerFailure::BadPage)
        );
    }
}
