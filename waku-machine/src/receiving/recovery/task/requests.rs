//! Decides what a task asks of its Stores next, so that each message is downloaded once and the
//! device's link is shared with other work.

use alloc::vec::Vec;

use waku_proto::store::{MAX_HASHES_PER_QUERY, MAX_PAGE_LEN};
use waku_proto::{MessageHash, Timestamp};

use super::Task;
use crate::capacity::Quota;
use crate::context::Context;
use crate::fetch::{self, Asked};
use crate::peer_info::Service;
use crate::peers::{Connection, Peers};
use crate::receiving::recovery::reader::Reader;
use crate::receiving::recovery::stores::{self, ShardStores};
use crate::report::Report;
use crate::request::Purpose;

/// If nine in ten messages on a page were new, the next page is asked for together with its
/// messages. That saves requests, and downloads little that we have already.
const MOSTLY_NEW: usize = MAX_PAGE_LEN * 9 / 10;

impl Task {
    /// Sends the next request of each reader that can go on, and notes what the others wait for.
    pub(super) fn send_requests(&mut self, cx: &mut Context, peers: &Peers) {
        let end = self.end(cx);
        let stores = ShardStores::new(cx, peers, &self.shard);
        let working = self.readers.iter().filter(|reader| stores::is_working(&stores, reader));
        let slowest = working.map(Reader::reached).min().unwrap_or(Timestamp::MAX);

        for index in 0..self.readers.len() {
            let reader = &self.readers[index];
            let Some(conn) = peers.store(&self.shard, &reader.peer()) else {
                // The pools may be content without this Store, and then nobody would dial it.
                if reader.has_listed_unknown_messages() && !peers.is_awaited(&reader.peer()) {
                    cx.reports.push(Report::Awaited(reader.peer()));
                }
                continue;
            };
            if !conn.is_being_tested() && !reader.is_asking() && !reader.is_done(end) {
                self.send_request(cx, conn, index, slowest);
            }
        }
    }

    /// Sends the next request of the reader at `index`, if it and its node are ready for one.
    fn send_request(
        &mut self,
        cx: &mut Context,
        conn: &Connection,
        index: usize,
        slowest: Timestamp,
    ) {
        let now = cx.now.mono;
        let reader = &self.readers[index];
        let ready_at = reader.ready_at(slowest);
        if now < ready_at {
            self.waiting.wake_at(ready_at);
            return;
        }
        let is_node_ready = self.waiting.for_node(now, &cx.capacity, conn.id, Quota::Recovery);
        if !is_node_ready {
            // If other tasks have all the streams of a Store that works, that is no fault of its
            // own.
            let is_busy = cx.capacity.free_streams(conn.id, Quota::Recovery) == 0;
            if is_busy && !reader.is_failing() && !conn.is_penalized(Service::Store) {
                self.restarts_timeout = true;
            }
            return;
        }
        if reader.is_in_page() {
            self.ask_for_messages(cx, conn, index);
        } else {
            self.ask_for_page(cx, conn, index);
        }
    }

    /// Asks for the next page of hashes, with its messages if we are likely to need nearly all.
    fn ask_for_page(&mut self, cx: &mut Context, conn: &Connection, index: usize) {
        let reader = &self.readers[index];
        let request = reader.page_request(&self.shard, self.topics.clone());
        let is_first_to_read_it = reader.reached() >= self.furthest_reached()
            && !reader.is_failing()
            && !self.readers.iter().any(is_fetching_messages);
        let budget = cx.capacity.downlink.room(cx.now.mono).unwrap_or(0);
        let size = self.sizer.fit(MAX_PAGE_LEN, budget);
        let fits_downlink = size.messages == MAX_PAGE_LEN;

        let purpose = Purpose::Recovery(self.id);
        let asked = if self.new_on_last_page >= MOSTLY_NEW && is_first_to_read_it && fits_downlink {
            let download = cx.ask_for_bodies(conn, request, size, purpose);
            Asked::FullPage(MAX_PAGE_LEN, download)
        } else {
            cx.ask_for_hashes(conn, request, purpose);
            Asked::Listing
        };
        self.readers[index].handle_sent(asked);
    }

    /// Asks for as many of a reader's unknown messages as the downlink has room for.
    fn ask_for_messages(&mut self, cx: &mut Context, conn: &Connection, index: usize) {
        let mut hashes = self.unknown_and_not_on_their_way(cx, index);
        if hashes.is_empty() {
            return;
        }
        let Some(budget) = self.waiting.for_downlink(cx.now.mono, &cx.capacity) else {
            // The link is busy, which is no fault of the Stores.
            self.restarts_timeout = true;
            return;
        };
        let size = self.sizer.fit(hashes.len().min(MAX_HASHES_PER_QUERY), budget);
        hashes.truncate(size.messages);
        let request = fetch::by_hash(hashes.clone());
        let download = cx.ask_for_bodies(conn, request, size, Purpose::Recovery(self.id));
        self.readers[index].handle_sent(Asked::Bodies(hashes, download));
    }

    /// Those of a reader's unknown messages that no other Store is sending already. The task is
    /// woken when such a download is overdue, so that it can then ask this Store after all.
    fn unknown_and_not_on_their_way(&mut self, cx: &Context, index: usize) -> Vec<MessageHash> {
        let reader = &self.readers[index];
        let mut hashes = reader.unknown().to_vec();
        // A Store that has been failing is not relied on for messages that others have listed too.
        for other in self.readers.iter().filter(|other| !other.is_failing()) {
            if hashes.is_empty() {
                break;
            }
            let Some(asked @ (Asked::FullPage(_, download) | Asked::Bodies(_, download))) =
                other.asked()
            else {
                continue;
            };
            let Some(overdue_at) = cx.capacity.downlink.under_way_until(cx.now.mono, *download)
            else {
                continue;
            };
            self.waiting.wake_at(overdue_at);
            if let Asked::Bodies(on_their_way, _) = asked {
                hashes.retain(|hash| !on_their_way.contains(hash));
            } else if other.reached() <= reader.reached() {
                // The other's full page starts no later than this one's, so it may bring them all.
                hashes.clear();
            }
        }
        hashes
    }
}

/// Whether a reader is downloading messages, or is about to.
fn is_fetching_messages(reader: &Reader) -> bool {
    let is_about_to = reader.is_in_page() && !reader.was_rate_limited();
    is_about_to || matches!(reader.asked(), Some(Asked::FullPage(..) | Asked::Bodies(..)))
}
