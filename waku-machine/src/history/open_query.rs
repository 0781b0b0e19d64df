//! One query that the application is reading. It merges the messages of its subqueries into one
//! order, drops copies, and stops at the query's limit.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::task::Poll;

use serde::{Deserialize, Serialize};
use waku_proto::PubsubTopic;
use waku_proto::store::MAX_PAGE_LEN;

use super::recent::RecentHashes;
use super::scope::StoredMessage;
use super::subquery::Subquery;
use crate::capacity::Waiting;
use crate::context::Context;
use crate::dedup::Dedup;
use crate::item::{Gap, Item};
use crate::peers::Peers;
use crate::query::Query;
use crate::request::Reply;
use crate::time::Instant;

/// The shortest page that is asked for, however few messages are still wanted. With shorter ones it
/// would take too many pages to get past a run of messages with equal timestamps.
const MIN_PAGE_LEN: usize = 20;
/// A re-timestamped copy is dropped if its original is among this many latest messages of the
/// query. The number bounds the memory of a query, whatever its length.
const REMEMBERED_DELIVERIES: usize = 4096;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct OpenQuery {
    subqueries: Vec<Subquery>,
    newest_first: bool,
    /// How many more messages the query's limit allows.
    remaining: u64,
    /// What the subqueries have given up on. These are delivered ahead of any further message.
    gaps: VecDeque<Gap>,
    /// The latest messages that were delivered, each by its hash under its first timestamp.
    delivered: RecentHashes,
}

impl OpenQuery {
    /// `secret` is a random number that keys a hash table.
    pub(super) fn new(query: &Query, subqueries: Vec<Subquery>, secret: u64) -> Self {
        Self {
            subqueries,
            newest_first: query.newest_first,
            remaining: query.limit.unwrap_or(u64::MAX),
            gaps: VecDeque::new(),
            delivered: RecentHashes::new(secret),
        }
    }

    pub(super) fn shards(&self) -> impl Iterator<Item = &PubsubTopic> {
        self.subqueries.iter().map(Subquery::shard)
    }

    /// How many Stores have been read to the end of the range, for every subquery.
    pub(super) fn stores_read(&self) -> usize {
        self.subqueries.iter().map(Subquery::stores_read).min().unwrap_or(0)
    }

    /// Whether the application has polled, and its next item is not there yet.
    pub(super) fn is_awaited(&self) -> bool {
        self.subqueries.iter().any(Subquery::is_awaited)
    }

    /// Takes the next item, or `None` at the end of the query. `own` holds the hashes of the
    /// messages that this client has sent.
    pub(super) fn poll(&mut self, now: Instant, own: &Dedup) -> Poll<Option<Item>> {
        while self.remaining > 0 {
            if let Some(gap) = self.gaps.pop_front() {
                return Poll::Ready(Some(Item::Gap(gap)));
            }
            if let Some(hash) = self.subqueries.iter_mut().find_map(Subquery::pop_present) {
                self.remaining -= 1;
                return Poll::Ready(Some(Item::Stored(hash)));
            }
            // The next message in order could be in any subquery, so each of them must either have
            // a message ready or be finished.
            if self.subqueries.iter().any(Subquery::needs_fetch) {
                for subquery in &mut self.subqueries {
                    subquery.handle_poll(now);
                }
                return Poll::Pending;
            }
            let Some(StoredMessage { bookmark, mut received }) = self.pop_next() else { break };
            let is_first_copy = self.delivered.insert(received.hash, bookmark.stamp);
            self.delivered.keep_latest(REMEMBERED_DELIVERIES);
            if is_first_copy {
                self.remaining -= 1;
                received.ours = own.get(&received.hash).is_some();
                return Poll::Ready(Some(Item::Message(received)));
            }
        }
        Poll::Ready(None)
    }

    /// Takes the reply to a request that the subquery at `index` has made.
    pub(super) fn handle_reply(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        index: usize,
        reply: &Reply,
    ) {
        if let Some(subquery) = self.subqueries.get_mut(index) {
            subquery.handle_reply(cx, peers, reply);
        }
    }

    /// Restarts the timeouts after a pause or after the device's sleep.
    pub(super) fn handle_resume(&mut self, now: Instant) {
        for subquery in &mut self.subqueries {
            subquery.handle_resume(now);
        }
    }

    /// Fetches for the subqueries that the application is waiting for.
    pub(super) fn drive(&mut self, cx: &mut Context, peers: &Peers, waiting: &mut Waiting) {
        let page_len = self.page_len();
        for subquery in &mut self.subqueries {
            let gaps = subquery.drive(cx, peers, page_len, waiting);
            self.gaps.extend(gaps);
        }
    }

    /// Stops fetching, and queues gaps for everything that has not been fetched.
    pub(super) fn give_up(&mut self, cx: &Context) {
        for subquery in &mut self.subqueries {
            let gaps = subquery.give_up(cx);
            self.gaps.extend(gaps);
        }
    }

    /// Takes the ready message that comes first in the query's order, from whichever subquery has
    /// it.
    fn pop_next(&mut self) -> Option<StoredMessage> {
        let with_a_message =
            self.subqueries.iter_mut().filter(|subquery| subquery.next_bookmark().is_some());
        let subquery = if self.newest_first {
            with_a_message.max_by_key(|subquery| subquery.next_bookmark())?
        } else {
            with_a_message.min_by_key(|subquery| subquery.next_bookmark())?
        };
        subquery.pop()
    }

    /// How many entries to ask for in a page. That is one more than are still wanted, because a
    /// page starts by repeating the last entry of the page before.
    fn page_len(&self) -> usize {
        let wanted = usize::try_from(self.remaining.saturating_add(1)).unwrap_or(usize::MAX);
        wanted.clamp(MIN_PAGE_LEN, MAX_PAGE_LEN)
    }
}
