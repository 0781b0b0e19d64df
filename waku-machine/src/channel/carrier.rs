//! The calls that a member makes on its client.

use core::task::Poll;

use crate::{
    Client, Config, Interest, Item, Now, Outgoing, Query, QueryError, QueryId, SendError, SendId,
    SubscribeError, SubscriptionId,
};

/// What carries a [`Member`](super::Member)'s messages: a [`Client`], or something that stands in
/// front of one, as in a simulator. Each method is the client's of the same name.
#[allow(missing_docs)]
pub trait Carrier {
    fn config(&self) -> &Config;
    fn send(&mut self, now: Now, message: Outgoing) -> Result<SendId, SendError>;
    fn cancel(&mut self, now: Now, id: SendId);
    fn subscribe(&mut self, now: Now, interest: Interest)
    -> Result<SubscriptionId, SubscribeError>;
    fn unsubscribe(&mut self, now: Now, id: SubscriptionId);
    fn is_live(&self, id: SubscriptionId) -> bool;
    fn poll_received(&mut self, now: Now, id: SubscriptionId) -> Option<Item>;
    fn acknowledge(&mut self, now: Now, id: SubscriptionId);
    fn query(&mut self, now: Now, query: Query) -> Result<QueryId, QueryError>;
    fn poll_history(&mut self, now: Now, id: QueryId) -> Poll<Option<Item>>;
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

    fn cancel_query(&mut self, now: Now, id: QueryId) {
        self.cancel_query(now, id);
    }
}
