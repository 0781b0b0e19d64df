//! Answers the application's queries for stored messages, a page at a time and only when polled.

mod hashes;
mod join;
mod part;
mod plan;
mod reader;
mod scope;

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;
use core::task::Poll;

use waku_proto::store::MAX_PAGE_LEN;
use waku_proto::{PubsubTopic, Timestamp};

use self::part::Part;
use crate::capacity::Waiting;
use crate::context::Context;
use crate::dedup::Dedup;
use crate::ids::QueryId;
use crate::item::{Gap, Item, Received};
use crate::notification::Notification;
use crate::peers::Peers;
use crate::query::{MAX_QUERIES, Query, QueryError};
use crate::request::Reply;
use crate::time::Instant;
use crate::wake::{Deadline, Timed, TimeoutReason};

/// Shorter pages would take too many to get past messages with equal stamps.
const MIN_PAGE_LEN: usize = 20;
/// How many messages back a copy under a new stamp is recognised.
const COPY_MEMORY: usize = 4096;

/// One query that is open.
#[derive(Debug)]
struct Run {
    parts: Vec<Part>,
    newest_first: bool,
    remaining: u64,
    gaps: VecDeque<Gap>,
    /// The latest messages, in the order that `taken` counts.
    delivered: Dedup,
    taken: i64,
}

#[derive(Debug, Default)]
pub(crate) struct History {
    runs: BTreeMap<QueryId, Run>,
    last_id: u64,
    /// When the queries that are being read must next be driven.
    wake_at: Option<Instant>,
}

impl History {
    pub(crate) fn start(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        query: Query,
    ) -> Result<QueryId, QueryError> {
        if self.runs.len() == MAX_QUERIES {
            return Err(QueryError::TooMany);
        }
        if let Some(peer) = query.peer.filter(|peer| !peers.knows(peer)) {
            return Err(QueryError::UnknownPeer(peer));
        }
        let id = QueryId(self.last_id + 1);
        let run = Run {
            parts: plan::split(cx, id, &query)?,
            newest_first: query.newest_first,
            remaining: query.limit.unwrap_or(u64::MAX),
            gaps: VecDeque::new(),
            taken: 0,
            delivered: Dedup::new(cx.rng.u64(..)),
        };
        self.last_id = id.0;
        self.runs.insert(id, run);
        Ok(id)
    }

    pub(crate) fn cancel(&mut self, cx: &mut Context, id: QueryId) {
        self.runs.remove(&id);
        cx.notifications.withdraw(&Notification::HistoryReadable(id));
    }

    pub(crate) fn poll(
        &mut self,
        cx: &mut Context,
        own: &Dedup,
        id: QueryId,
    ) -> Poll<Option<Item>> {
        let Some(run) = self.runs.get_mut(&id) else { return Poll::Ready(None) };
        while run.remaining > 0 {
            if let Some(gap) = run.gaps.pop_front() {
                return Poll::Ready(Some(Item::Gap(gap)));
            }
            // The next message in order could be in any part, so each must have one or be done.
            if run.parts.iter().any(Part::is_starved) {
                run.parts.iter_mut().for_each(|part| part.handle_poll(cx.now.mono));
                return Poll::Pending;
            }
            let Some(mut received) = run.pop_next() else { break };
            if run.is_first_copy(&received) {
                run.remaining -= 1;
                received.ours = own.get(&received.hash).is_some();
                return Poll::Ready(Some(Item::Message(received)));
            }
        }
        self.cancel(cx, id);
        Poll::Ready(None)
    }

    pub(crate) fn handle_reply(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        id: QueryId,
        index: usize,
        reply: &Reply,
    ) {
        if let Some(part) = self.runs.get_mut(&id).and_then(|run| run.parts.get_mut(index)) {
            part.handle_reply(cx, peers, reply);
        }
    }

    pub(crate) fn drive(&mut self, cx: &mut Context, peers: &Peers) {
        if cx.restrictions.is_paused {
            self.wake_at = None;
            return;
        }
        let mut waiting = Waiting::default();
        for (&id, run) in &mut self.runs {
            let was_awaited = run.parts.iter().any(Part::is_awaited);
            let page_len = run.page_len();
            for part in &mut run.parts {
                run.gaps.extend(part.drive(cx, peers, page_len, &mut waiting));
            }
            if was_awaited && !run.parts.iter().any(Part::is_awaited) {
                cx.notifications.push_once(Notification::HistoryReadable(id));
            }
        }
        self.wake_at = waiting.deadline();
    }

    /// The time of a pause, or of the device's sleep, does not count against the Stores.
    pub(crate) fn handle_resume(&mut self, now: Instant) {
        let parts = self.runs.values_mut().flat_map(|run| &mut run.parts);
        parts.for_each(|part| part.handle_resume(now));
    }

    /// Reports the rest of every query as a gap.
    pub(crate) fn close(&mut self, cx: &mut Context) {
        for (id, run) in &mut self.runs {
            run.gaps.extend(run.parts.iter_mut().flat_map(|part| part.give_up(cx)));
            cx.notifications.push_once(Notification::HistoryReadable(*id));
        }
    }

    pub(crate) fn shards(&self) -> impl Iterator<Item = &PubsubTopic> {
        self.runs.values().flat_map(|run| &run.parts).map(Part::shard)
    }
}

impl Timed for History {
    fn deadline(&self) -> Deadline {
        Deadline::new(TimeoutReason::History, self.wake_at)
    }
}

impl Run {
    /// Takes the message that comes first in the query's order, over all parts.
    fn pop_next(&mut self) -> Option<Received> {
        let heads = self.parts.iter_mut().filter_map(|part| Some((part.next_place()?, part)));
        let (_, part) = match self.newest_first {
            true => heads.max_by_key(|(place, _)| *place),
            false => heads.min_by_key(|(place, _)| *place),
        }?;
        part.pop()
    }

    /// Whether the message is not a copy of one that was just delivered, under a new stamp.
    fn is_first_copy(&mut self, received: &Received) -> bool {
        self.taken += 1;
        let order = Timestamp::from_nanos(self.taken);
        let is_new = self.delivered.insert(received.hash, order, order);
        if self.delivered.len() > COPY_MEMORY {
            self.delivered.evict();
        }
        is_new
    }

    /// One more than is still wanted, for the repeat at a page's start.
    fn page_len(&self) -> usize {
        let wanted = usize::try_from(self.remaining.saturating_add(1)).unwrap_or(usize::MAX);
        wanted.clamp(MIN_PAGE_LEN, MAX_PAGE_LEN)
    }
}
