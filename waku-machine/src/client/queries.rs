//! The calls by which an application reads stored messages.

use core::task::Poll;

use super::Client;
use crate::ids::QueryId;
use crate::item::Item;
#[cfg(doc)]
use crate::notification::Notification;
use crate::query::{Query, QueryError};
use crate::record::Call;
use crate::time::Now;

/// Querying Stores.
impl Client {
    /// Starts a query. Nothing is fetched until it is polled with [`Self::poll_history`].
    pub fn query(&mut self, now: Now, query: Query) -> Result<QueryId, QueryError> {
        let call = self.if_recording(|| Call::Query(query.clone()));
        self.run(now, call, |engine| engine.query(query))
    }

    /// Takes the next item of a query, or `None` at its end. After `Pending`, wait for
    /// [`Notification::HistoryReadable`].
    pub fn poll_history(&mut self, now: Now, id: QueryId) -> Poll<Option<Item>> {
        self.run(now, Call::PollHistory(id), |engine| engine.poll_history(id))
    }

    /// See [`Carrier::stores_lacking`](crate::channel::Carrier::stores_lacking).
    pub(crate) fn stores_lacking(&self, id: QueryId) -> usize {
        self.engine.stores_lacking(id)
    }

    /// Drops a query that has not been read to its end.
    pub fn cancel_query(&mut self, now: Now, id: QueryId) {
        self.run(now, Call::CancelQuery(id), |engine| engine.cancel_query(id));
    }
}
