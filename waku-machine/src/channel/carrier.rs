//! The calls that a member makes on its client.

use core::task::Poll;

use crate::{
    Client, Config, Interest, Item, Now, Outgoing, Query, QueryError, QueryId, SendError, SendId,
    SubscribeError, SubscriptionId,
};

/// What carries a [`Member`](super::Member)'s messages: a [`Client`], or a wrapper around one, as
/// in a simulator. Each method does what the client's method of the same name does.
pub trait Carrier {
    /// See [`Client::config`].
    fn config(&self) -> &Config;

    /// See [`Client::send`].
    fn send(&mut self, now: Now, message: Outgoing) -> Result<SendId, SendError>;

    /// See [`Client::cancel`].
    fn cancel(&mut self, now: Now, id: SendId);

    /// See [`Client::subscribe`].
    fn subscribe(&mut self, now: Now, interest: Interest)
    -> Result<SubscriptionId, SubscribeError>;

    /// See [`Client::unsubscribe`].
    fn unsubscribe(&mut self, now: Now, id: SubscriptionId);

    /// See [`Client::is_live`].
    fn is_live(&self, id: SubscriptionId) -> bool;

    /// See [`Client::is_caught_up`]. A carrier that cannot tell says that it is.
    fn is_caught_up(&self, _id: SubscriptionId) -> bool {
        true
    }

    /// See [`Client::poll_received`].
    fn poll_received(&mut self, now: Now, id: SubscriptionId) -> Option<Item>;

    /// See [`Client::acknowledge`].
    fn acknowledge(&mut self, now: Now, id: SubscriptionId);

    /// See [`Client::query`].
    fn query(&mut self, now: Now, query: Query) -> Result<QueryId, QueryError>;

    /// See [`Client::poll_history`].
    fn poll_history(&mut self, now: Now, id: QueryId) -> Poll<Option<Item>>;

    /// How many more Stores the query that has just ended would have had to read to their end, to
    /// have read three or every known peer. A carrier that cannot tell says that it lacks none.
    fn stores_lacking(&self, _id: QueryId) -> usize {
        0
    }

    /// See [`Client::cancel_query`].
    fn cancel_query(&mut self, now: Now, id: QueryId);
}

impl Carrier for Client {
    fn config(&self) -> &Config {
        self.config()
    }

    fn send(&mut self, now: Now, message: Outgoing) -> Result<SendId, SendError> {
        self.send(now, message)
    }

    fn cancel(&mut self, now: Now, id: SendId) {
        self.cancel(now, id);
    }

    fn subscribe(
        &mut self,
        now: Now,
        interest: Interest,
    ) -> Result<SubscriptionId, SubscribeError> {
        self.subscribe(now, interest)
    }

    fn unsubscribe(&mut self, now: Now, id: SubscriptionId) {
        self.unsubscribe(now, id);
    }

    fn is_live(&self, id: SubscriptionId) -> bool {
        self.is_live(id)
    }

    fn is_caught_up(&self, id: SubscriptionId) -> bool {
        self.is_caught_up(id)
    }

    fn poll_received(&mut self, now: Now, id: SubscriptionId) -> Option<Item> {
        self.poll_received(now, id)
    }

    fn acknowledge(&mut self, now: Now, id: SubscriptionId) {
        self.acknowledge(now, id);
    }

    fn query(&mut self, now: Now, query: Query) -> Result<QueryId, QueryError> {
        self.query(now, query)
    }

    fn poll_history(&mut self, now: Now, id: QueryId) -> Poll<Option<Item>> {
        self.poll_history(now, id)
    }

    fn stores_lacking(&self, id: QueryId) -> usize {
        self.stores_lacking(id)
    }

    fn cancel_query(&mut self, now: Now, id: QueryId) {
        self.cancel_query(now, id);
    }
}
