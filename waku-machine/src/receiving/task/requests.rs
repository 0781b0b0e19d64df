//! Decides what a task asks its Stores next, so that each body is fetched once and the link is
//! shared.

use alloc::vec::Vec;

use waku_proto::store::{MAX_HASHES_PER_QUERY, MAX_PAGE_LEN};
use waku_proto::{MessageHash, Timestamp};

use super::Task;
use crate::capacity::Quota;
use crate::context::Context;
use crate::fetch::{self, Asked};
use crate::peer_info::Service;
use crate::peers::{Connection, Peers};
use crate::receiving::reader::Reader;
use crate::request::Purpose;

/// With this many new messages on a page, the next is asked for with its bodies.
const MOSTLY_NEW: usize = MAX_PAGE_LEN * 9 / 10;

impl Task {
    pub(super) fn ask(&mut self, cx: &mut Context, peers: &Peers) {
        let (now, end) = (cx.now.mono, self.end(cx));
        let is_working = |it: &&Reader| {
            !it.is_failing() && !it.is_limited && self.connection(peers, it).is_some()
        };
        let reached = self.readers.iter().filter(is_working).map(|reader| reader.pager.reached());
        let slowest = reached.min().unwrap_or(Timestamp::MAX);
        for index in 0..self.readers.len() {
            let reader = &self.readers[index];
            let conn = self.connection(peers, reader).filter(|conn| !conn.is_being_tested());
            let Some(conn) = conn.filter(|_| reader.asked.is_none() && !reader.is_done(end)) else {
                continue;
            };
            if now < reader.ready_at(slowest) {
                self.waiting.wake_at(reader.ready_at(slowest));
            } else if !self.waiting.for_node(now, &cx.capacity, conn.id, Quota::Recovery) {
                // Other tasks have the streams of a Store that works, which is no fault of its.
                let is_busy = cx.capacity.free_streams(conn.id, Quota::Recovery) == 0;
                self.is_excused |=
                    is_busy && !reader.is_failing() && !conn.is_penalized(Service::Store);
            } else if reader.unknown().is_some() {
                self.readers[index].asked = self.ask_for_bodies(cx, conn, index);
            } else {
                self.readers[index].asked = Some(self.ask_for_page(cx, conn, index));
            }
        }
    }

    fn ask_for_page(&mut self, cx: &mut Context, conn: &Connection, index: usize) -> Asked {
        let reader = &self.readers[index];
        let request = reader.pager.request(&self.shard, self.topics.clone());
        let others_fetch = |other: &Reader| {
            let has_unknown = other.unknown().is_some() && !other.is_limited;
            has_unknown || matches!(other.asked, Some(Asked::FullPage(..) | Asked::Bodies(..)))
        };
        let is_first_to_read_it = reader.pager.reached() >= self.best()
            && !reader.is_failing()
            && !self.readers.iter().any(others_fetch);
        let budget = cx.capacity.downlink.room(cx.now.mono).unwrap_or(0);
        let size = self.sizer.fit(MAX_PAGE_LEN, budget);
        if self.news_on_last_page >= MOSTLY_NEW
            && is_first_to_read_it
            && size.messages == MAX_PAGE_LEN
        {
            Asked::FullPage(
                MAX_PAGE_LEN,
                cx.ask_for_bodies(conn, request, size, Purpose::Recovery(self.id)),
            )
        } else {
            cx.ask_store(conn, request, Purpose::Recovery(self.id));
            Asked::Listing
        }
    }

    /// Asks for those of a reader's unknown messages that no other Store is sending already.
    fn ask_for_bodies(
        &mut self,
        cx: &mut Context,
        conn: &Connection,
        index: usize,
    ) -> Option<Asked> {
        let now = cx.now.mono;
        let mut hashes: Vec<MessageHash> = self.readers[index].unknown()?.into();
        // A Store that has been failing is not relied on for bodies that others have listed too.
        for other in self.readers.iter().filter(|other| !other.is_failing()) {
            let (Some(Asked::FullPage(_, download) | Asked::Bodies(_, download)), false) =
                (&other.asked, hashes.is_empty())
            else {
                continue;
            };
            let Some(until) = cx.capacity.downlink.under_way_until(now, *download) else {
                continue;
            };
            self.waiting.wake_at(until);
            match &other.asked {
                Some(Asked::Bodies(coming, _)) => hashes.retain(|hash| !coming.contains(hash)),
                _ if self.readers[index].pager.reached() >= other.pager.reached() => hashes.clear(),
                _ => {}
            }
        }
        if hashes.is_empty() {
            return None;
        }
        let Some(budget) = self.waiting.for_downlink(now, &cx.capacity) else {
            // The link is busy, which is no fault of the Stores.
            self.is_excused = true;
            return None;
        };
        let size = self.sizer.fit(hashes.len().min(MAX_HASHES_PER_QUERY), budget);
        hashes.truncate(size.messages);
        let request = fetch::by_hash(hashes.clone());
        Some(Asked::Bodies(
            hashes,
            cx.ask_for_bodies(conn, request, size, Purpose::Recovery(self.id)),
        ))
    }
}
