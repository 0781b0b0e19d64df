//! Decides what each Store is asked next for a range, so that each body is fetched only once.

use alloc::vec::Vec;

use waku_proto::MessageHash;
use waku_proto::store::MAX_HASHES_PER_QUERY;

use super::RangeFetch;
use crate::capacity::{DownloadId, Quota, Waiting};
use crate::context::Context;
use crate::fetch::{self, Asked};
use crate::history::reader::StoreReader;
use crate::history::scope::Scope;
use crate::peers::{Connection, Peers};
use crate::time::Instant;

impl RangeFetch {
    /// Sends a request to each Store that holds up the next message and can be asked now.
    /// `page_len` is how many entries to ask for in a page.
    pub(in crate::history) fn send_requests(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        scope: &Scope,
        page_len: usize,
        waiting: &mut Waiting,
    ) {
        for conn in scope.stores(peers) {
            let Some(index) = self.readers.iter().position(|reader| reader.peer == conn.peer)
            else {
                continue;
            };
            let reader = &self.readers[index];
            if !self.should_ask(cx, conn, reader, waiting) {
                continue;
            }
            if reader.needs_page() {
                let asked = self.ask_for_page(cx, conn, scope, reader, page_len);
                self.readers[index].in_flight = Some(asked);
            } else if let Some(budget) = waiting.for_downlink(cx.now.mono, &cx.capacity) {
                let most = page_len.min(MAX_HASHES_PER_QUERY);
                let missing = reader.missing(&self.fetched).take(most).collect();
                let asked = self.ask_for_bodies(cx, conn, scope, missing, budget);
                self.readers[index].in_flight = Some(asked);
            }
        }
    }

    /// Whether this Store needs a request, and can take one now. If it can take one only later,
    /// that is added to `waiting`.
    fn should_ask(
        &self,
        cx: &Context,
        conn: &Connection,
        reader: &StoreReader,
        waiting: &mut Waiting,
    ) -> bool {
        let now = cx.now.mono;
        let needs_request =
            !reader.is_excluded && reader.in_flight.is_none() && self.is_behind(reader);
        if !needs_request || conn.is_being_tested() {
            return false;
        }
        if now < reader.retry_at {
            waiting.wake_at(reader.retry_at);
            return false;
        }
        if let Some(until) = self.next_body_expected_until(cx, reader) {
            waiting.wake_at(until);
            return false;
        }
        waiting.for_node(now, &cx.capacity, conn.id, Quota::History)
    }

    /// If another Store may be sending the body that `reader` needs next, this is the time until
    /// which that response is waited for.
    fn next_body_expected_until(&self, cx: &Context, reader: &StoreReader) -> Option<Instant> {
        let next = reader.missing(&self.fetched).next()?;
        self.active_readers()
            .filter(|other| !other.is_failing())
            .filter_map(|other| download_that_may_bring(other, &next))
            .filter_map(|download| cx.capacity.downlink.under_way_until(cx.now.mono, download))
            .max()
    }

    /// Asks for the Store's next page. The first Store to be asked for a new stretch of time sends
    /// the bodies too, if the downlink has room for a whole page of them. The others only list
    /// hashes.
    fn ask_for_page(
        &self,
        cx: &mut Context,
        conn: &Connection,
        scope: &Scope,
        reader: &StoreReader,
        page_len: usize,
    ) -> Asked {
        let mut request = reader.pager.request(&scope.shard, scope.topics.clone());
        request.limit = Some(page_len as u64);

        let budget = cx.capacity.downlink.room(cx.now.mono).unwrap_or(0);
        let size = self.page_sizer.fit(page_len, budget);
        let has_room_for_bodies = size.messages == page_len;
        if has_room_for_bodies && self.is_next_page_all_new() && !reader.is_failing() {
            let download = cx.ask_for_bodies(conn, request, size, scope.purpose.clone());
            Asked::FullPage(page_len, download)
        } else {
            cx.ask_for_hashes(conn, request, scope.purpose.clone());
            Asked::Listing
        }
    }

    /// Whether we have no body from beyond the released messages, and none is about to come.
    fn is_next_page_all_new(&self) -> bool {
        let is_about_to_bring_bodies = |reader: &StoreReader| {
            !reader.needs_page() || matches!(reader.in_flight, Some(Asked::FullPage(..)))
        };
        self.held.is_empty() && !self.active_readers().any(is_about_to_bring_bodies)
    }

    /// Asks for the first of the bodies with these `hashes`, as many as fit in `budget` bytes.
    fn ask_for_bodies(
        &self,
        cx: &mut Context,
        conn: &Connection,
        scope: &Scope,
        mut hashes: Vec<MessageHash>,
        budget: usize,
    ) -> Asked {
        let size = self.page_sizer.fit(hashes.len(), budget);
        hashes.truncate(size.messages);
        let request = fetch::by_hash(hashes.clone());
        let download = cx.ask_for_bodies(conn, request, size, scope.purpose.clone());
        Asked::Bodies(hashes, download)
    }
}

/// The response that `reader` is waiting for, if that may hold the body with this hash.
fn download_that_may_bring(reader: &StoreReader, hash: &MessageHash) -> Option<DownloadId> {
    match reader.in_flight.as_ref()? {
        Asked::FullPage(_, download) => Some(*download),
        Asked::Bodies(hashes, download) if hashes.contains(hash) => Some(*download),
        Asked::Bodies(..) | Asked::Listing => None,
    }
}
