//! Answers the application's queries for stored messages. A query fetches one page at a time, and
//! only while the application is waiting for its next message.
//!
//! The modules, from the top down:
//!
//! - [`open_query`] delivers the messages of one query in order, each of them once.
//! - [`plan`] splits a query into subqueries, each of which is within the limits of a Store
//!   request.
//! - [`subquery`] holds what has been fetched for one of those, and decides when to give up on it.
//! - [`range`] fetches a range of time from several Stores at once, with a [`reader`] for each.
//! - [`hashes`] fetches a list of hashes from one Store after another.

mod effect;
mod hashes;
mod open_query;
mod plan;
mod range;
mod reader;
mod recent;
mod scope;
mod subquery;
mod timeouts;

use alloc::collections::BTreeMap;
use core::task::Poll;

use serde::{Deserialize, Serialize};
use waku_proto::PubsubTopic;

use self::open_query::OpenQuery;
use crate::capacity::Waiting;
use crate::context::Context;
use crate::dedup::Dedup;
use crate::ids::QueryId;
use crate::item::Item;
use crate::notification::Notification;
use crate::peers::Peers;
use crate::query::{MAX_QUERIES, Query, QueryError};
use crate::request::Reply;
use crate::time::Instant;
use crate::wake::{Deadline, Timed, TimeoutReason};

/// The part of the client that runs queries.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct History {
    /// The queries that have been neither read to their end nor cancelled.
    queries: BTreeMap<QueryId, OpenQuery>,
    /// The number of the latest query that was started.
    last_id: u64,
    /// The query that has ended last, and how many Stores it has read to their end.
    last_ended: Option<(QueryId, usize)>,
    /// When the queries that the application is waiting for must next be driven.
    wake_at: Option<Instant>,
}

impl History {
    /// Checks a query and opens it. Nothing is fetched until it is polled.
    pub(crate) fn start(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        query: Query,
    ) -> Result<QueryId, QueryError> {
        if self.queries.len() == MAX_QUERIES {
            return Err(QueryError::TooMany);
        }
        if let Some(peer) = query.peer
            && !peers.knows(&peer)
        {
            return Err(QueryError::UnknownPeer(peer));
        }
        let id = QueryId(self.last_id + 1);
        let subqueries = plan::split(cx, id, &query)?;
        self.queries.insert(id, OpenQuery::new(&query, subqueries, cx.rng.u64(..)));
        self.last_id = id.number();
        Ok(id)
    }

    /// Forgets a query. Replies to the requests that it has in flight are ignored.
    pub(crate) fn cancel(&mut self, cx: &mut Context, id: QueryId) {
        self.queries.remove(&id);
        cx.notifications.withdraw(&Notification::HistoryReadable(id));
    }

    /// Takes the next item of a query. After `Pending`, the next [`Self::drive`] starts to fetch
    /// it. `own` holds the hashes of the messages that this client has sent.
    pub(crate) fn poll(
        &mut self,
        cx: &mut Context,
        own: &Dedup,
        id: QueryId,
    ) -> Poll<Option<Item>> {
        let Some(query) = self.queries.get_mut(&id) else { return Poll::Ready(None) };
        let item = query.poll(cx.now.mono, own);
        let has_ended = matches!(item, Poll::Ready(None));
        if has_ended {
            self.last_ended = Some((id, query.stores_read()));
            self.cancel(cx, id);
        }
        item
    }

    /// How many Stores a query for a range has read to their end, if it is the last that has ended.
    pub(crate) fn stores_read_by(&self, id: QueryId) -> usize {
        self.last_ended.filter(|(ended, _)| *ended == id).map_or(0, |(_, count)| count)
    }

    /// Takes the reply to a request that the subquery at `index` of the query `id` has made.
    pub(crate) fn handle_reply(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        id: QueryId,
        index: usize,
        reply: &Reply,
    ) {
        if let Some(query) = self.queries.get_mut(&id) {
            query.handle_reply(cx, peers, index, reply);
        }
    }

    /// Fetches for the queries that the application is waiting for, and notifies it of those that
    /// can be polled again.
    pub(crate) fn drive(&mut self, cx: &mut Context, peers: &Peers) {
        if cx.restrictions.is_paused {
            self.wake_at = None;
            return;
        }
        let mut waiting = Waiting::default();
        for (&id, query) in &mut self.queries {
            let was_awaited = query.is_awaited();
            query.drive(cx, peers, &mut waiting);
            if was_awaited && !query.is_awaited() {
                cx.notifications.push_once(Notification::HistoryReadable(id));
            }
        }
        self.wake_at = waiting.deadline();
    }

    /// Restarts every timeout after a pause or after the device's sleep, since the Stores had no
    /// chance to answer in that time.
    pub(crate) fn handle_resume(&mut self, now: Instant) {
        for query in self.queries.values_mut() {
            query.handle_resume(now);
        }
    }

    /// The client is closing, so whatever a query has not fetched is reported as a gap.
    pub(crate) fn close(&mut self, cx: &mut Context) {
        for (&id, query) in &mut self.queries {
            query.give_up(cx);
            cx.notifications.push_once(Notification::HistoryReadable(id));
        }
    }

    /// The shards that the open queries read from. A shard may be listed more than once.
    pub(crate) fn shards(&self) -> impl Iterator<Item = &PubsubTopic> {
        self.queries.values().flat_map(OpenQuery::shards)
    }
}

impl Timed for History {
    fn deadline(&self) -> Deadline {
        Deadline::new(TimeoutReason::History, self.wake_at)
    }
}
