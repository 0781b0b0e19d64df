//! Decides what a range asks its Stores next, so that each body is fetched once.

use alloc::vec::Vec;

use waku_proto::MessageHash;
use waku_proto::store::MAX_HASHES_PER_QUERY;

use super::Join;
use crate::capacity::{Quota, Waiting};
use crate::context::Context;
use crate::fetch::{self, Asked};
use crate::history::reader::Reader;
use crate::history::scope::Scope;
use crate::peers::{Connection, Peers};
use crate::time::Instant;

impl Join {
    /// Asks each Store that holds up the next message.
    pub(in crate::history) fn ask(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        scope: &Scope,
        page_len: usize,
        waiting: &mut Waiting,
    ) {
        let now = cx.now.mono;
        for conn in scope.stores(peers).into_iter().filter(|conn| !conn.is_being_tested()) {
            let Some(index) = self.readers.iter().position(|it| it.peer == conn.peer) else {
                continue;
            };
            let reader = &self.readers[index];
            if reader.is_left_out || reader.asked.is_some() || !self.is_behind(reader) {
                continue;
            }
            if now < reader.retry_at {
                waiting.wake_at(reader.retry_at);
            } else if let Some(until) = self.coming_from_another(cx, reader) {
                waiting.wake_at(until);
            } else if waiting.for_node(now, &cx.capacity, conn.id, Quota::History) {
                self.readers[index].asked = match reader.needs_page() {
                    true => Some(self.ask_for_page(cx, conn, scope, reader, page_len)),
                    false => self.ask_for_bodies(cx, conn, scope, (reader, page_len), waiting),
                };
            }
        }
    }

    /// Until when another Store counts as sending the body that `reader` needs next.
    fn coming_from_another(&self, cx: &Context, reader: &Reader) -> Option<Instant> {
        let next = reader.unknown(&self.known).next()?;
        let download = |other: &Reader| match &other.asked {
            Some(Asked::FullPage(_, download)) => Some(*download),
            Some(Asked::Bodies(hashes, download)) => hashes.contains(&next).then_some(*download),
            Some(Asked::Listing) | None => None,
        };
        let downloads = self.active().filter(|other| !other.is_failing()).filter_map(download);
        downloads.filter_map(|it| cx.capacity.downlink.under_way_until(cx.now.mono, it)).max()
    }

    /// The first Store to be asked for a stretch sends the bodies too, if a whole page of them fits.
    fn ask_for_page(
        &self,
        cx: &mut Context,
        conn: &Connection,
        scope: &Scope,
        reader: &Reader,
        page_len: usize,
    ) -> Asked {
        let mut request = reader.pager.request(&scope.shard, scope.topics.clone());
        request.limit = Some(page_len as u64);
        let is_idle = |other: &Reader| {
            other.needs_page() && !matches!(other.asked, Some(Asked::FullPage(..)))
        };
        let is_first =
            self.fetched.is_empty() && self.active().all(is_idle) && !reader.is_failing();
        let size = self.sizer.fit(page_len, cx.capacity.downlink.room(cx.now.mono).unwrap_or(0));
        if is_first && size.messages == page_len {
            Asked::FullPage(page_len, cx.ask_for_bodies(conn, request, size, scope.purpose.clone()))
        } else {
            cx.ask_store(conn, request, scope.purpose.clone());
            Asked::Listing
        }
    }

    fn ask_for_bodies(
        &self,
        cx: &mut Context,
        conn: &Connection,
        scope: &Scope,
        (reader, page_len): (&Reader, usize),
        waiting: &mut Waiting,
    ) -> Option<Asked> {
        let budget = waiting.for_downlink(cx.now.mono, &cx.capacity)?;
        let wanted = reader.unknown(&self.known).take(page_len.min(MAX_HASHES_PER_QUERY));
        let mut hashes: Vec<MessageHash> = wanted.collect();
        let size = self.sizer.fit(hashes.len(), budget);
        hashes.truncate(size.messages);
        let request = fetch::by_hash(hashes.clone());
        Some(Asked::Bodies(hashes, cx.ask_for_bodies(conn, request, size, scope.purpose.clone())))
    }
}
