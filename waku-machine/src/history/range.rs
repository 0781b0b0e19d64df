//! Fetches a range of time from several Stores, and merges what they hold into one order.
//!
//! Any one Store may lack messages, so every Store lists its hashes, and each body is fetched from
//! one of them. A message is ready for the application once every Store has been read past it,
//! since no Store can then bring one that should come before it. Until then it is *held*, and then
//! it is *released* to the subquery.

mod replies;
mod requests;
mod stores;

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use waku_proto::Timestamp;

use super::reader::StoreReader;
use super::recent::RecentHashes;
use super::scope::{Scope, StoredMessage};
use crate::capacity::Waiting;
use crate::context::Context;
use crate::item::Received;
use crate::page_size::PageSizer;
use crate::pager::Pager;
use crate::peers::Peers;
use crate::query::Bookmark;
use crate::time::Instant;

/// The progress of a subquery for a range of time.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct RangeFetch {
    /// The part of the range that has not been released yet. No request is made with this pager
    /// itself: the reader of a Store that joins starts with a copy of it.
    unreleased: Pager,
    /// The latest message that was released, or else the one after which the query resumes. A
    /// message that does not come after it is a repeat.
    last_released: Option<Bookmark>,
    /// One reader for each Store that takes part, or that has been excluded.
    readers: Vec<StoreReader>,
    /// The fetched messages that are held back until every Store has been read past them.
    held: BTreeMap<Bookmark, Received>,
    /// The latest messages whose bodies have been fetched, so that no other Store is asked for
    /// them.
    fetched: RecentHashes,
    page_sizer: PageSizer,
    /// Since when one Store has been ahead of the others, without any message being released.
    blocked_since: Option<Instant>,
    /// Whether everything is held back for Stores that are still being found or dialled. Once this
    /// wait has ended, it does not start again.
    awaits_first_dials: bool,
    /// Whether every Store that takes part has been read to the end of the range.
    is_done: bool,
}

impl RangeFetch {
    /// With `after`, only the messages that follow that bookmark are fetched. `secret` is a random
    /// number that keys a hash table.
    pub(super) fn new(mut range: Pager, after: Option<Bookmark>, secret: u64) -> Self {
        if let Some(bookmark) = after {
            range.skip_to(bookmark.stamp);
        }
        Self {
            is_done: range.is_exhausted(),
            unreleased: range,
            last_released: after,
            readers: Vec::new(),
            held: BTreeMap::new(),
            fetched: RecentHashes::new(secret),
            page_sizer: PageSizer::default(),
            blocked_since: None,
            awaits_first_dials: true,
        }
    }

    pub(super) fn is_done(&self) -> bool {
        self.is_done
    }

    /// How many Stores have been read to the end of the range.
    pub(super) fn stores_read(&self) -> usize {
        self.active_readers().filter(|reader| reader.is_done()).count()
    }

    /// Whether it has gone on without some Store, which can take over if the others fail.
    pub(super) fn has_excluded_store(&self) -> bool {
        self.readers.iter().any(|reader| reader.is_excluded)
    }

    /// Requests to Stores that have been excluded do not count.
    pub(super) fn has_request_in_flight(&self) -> bool {
        self.active_readers().any(|reader| reader.in_flight.is_some())
    }

    /// The start and the end of what has not been released. An open end reaches up to `latest`.
    pub(super) fn rest(&self, latest: Timestamp) -> (Timestamp, Timestamp) {
        self.unreleased.rest(latest)
    }

    /// Restarts the wait for slow Stores, after a pause or after the device's sleep.
    pub(super) fn handle_resume(&mut self) {
        self.blocked_since = None;
    }

    /// Moves to `ready` the messages that every Store has been read past, and goes on without the
    /// Stores that have held those up for too long. `is_overdue` says that the subquery's timeout
    /// has run out, because no Store has made progress.
    pub(super) fn advance(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        scope: &Scope,
        is_overdue: bool,
        ready: &mut VecDeque<StoredMessage>,
        waiting: &mut Waiting,
    ) {
        let now = cx.now.mono;
        let stores = scope.stores(peers);
        self.update_readers(&stores);
        let expects_more = scope.recall_stores(cx, peers) || scope.expects_more_stores(peers);
        // Until one Store is connected, nothing shows whether others will come along with it.
        if self.awaits_first_dials && !stores.is_empty() && !expects_more {
            self.awaits_first_dials = false;
        }
        self.release(ready);

        let is_any_store_ahead = self.active_readers().any(|reader| !self.is_behind(reader));
        let is_blocked = ready.is_empty() && is_any_store_ahead;
        if !is_blocked {
            self.blocked_since = None;
            return;
        }
        let blocked_since = self.blocked_since.unwrap_or(now);
        self.exclude_slow_stores(cx, blocked_since, &stores, is_overdue, waiting);
        self.release(ready);
        self.blocked_since = if ready.is_empty() { Some(blocked_since) } else { None };
    }

    /// Moves to `ready` the held messages that every Store has been read past.
    fn release(&mut self, ready: &mut VecDeque<StoredMessage>) {
        if self.awaits_first_dials || self.active_readers().next().is_none() {
            return;
        }
        while let Some(bookmark) = self.next_held()
            && self.active_readers().all(|reader| reader.has_passed(bookmark))
        {
            let received = self.held.remove(&bookmark).expect("the bookmark is a key of `held`");
            ready.push_back(StoredMessage { bookmark, received });
            self.last_released = Some(bookmark);
            self.unreleased.skip_to(bookmark.stamp);
        }
        // The Stores may also have been read past a time in which they hold nothing.
        if let Some(timestamp) = self.reached_by_all() {
            self.unreleased.skip_to(timestamp);
        }
        let are_all_readers_done = self.active_readers().all(StoreReader::is_done);
        self.is_done = are_all_readers_done;
    }

    /// The readers of the Stores that have not been excluded.
    fn active_readers(&self) -> impl Iterator<Item = &StoreReader> {
        self.readers.iter().filter(|reader| !reader.is_excluded)
    }

    /// The timestamp up to which the slowest Store has been read.
    fn reached_by_all(&self) -> Option<Timestamp> {
        let reached = self.active_readers().map(|reader| reader.pager.reached());
        if self.unreleased.is_forward() { reached.min() } else { reached.max() }
    }

    /// The held message that comes first in the query's order.
    fn next_held(&self) -> Option<Bookmark> {
        let mut bookmarks = self.held.keys().copied();
        if self.unreleased.is_forward() { bookmarks.next() } else { bookmarks.next_back() }
    }

    /// Whether this Store must be read further before any message can be released.
    fn is_behind(&self, reader: &StoreReader) -> bool {
        !reader.is_done() && self.next_held().is_none_or(|bookmark| !reader.has_passed(bookmark))
    }
}
