//! Lets a `channel::Member` that the application drives itself run on a simulated client.

use std::task::Poll;

use waku_machine::channel::Carrier;
use waku_machine::{
    Config, Interest, Item, Now, Outgoing, Query, QueryError, QueryId, SendError, SendId,
    SubscribeError, SubscriptionId,
};

use super::Session;

/// The simulator reads subscriptions and queries itself, so an [`Application`](super::Application)
/// passes their items on to the member.
impl Carrier for Session<'_> {
    fn config(&self) -> &Config {
        self.machine().config()
    }

    fn send(&mut self, _: Now, message: Outgoing) -> Result<SendId, SendError> {
        self.send(message)
    }

    fn cancel(&mut self, _: Now, id: SendId) {
        self.cancel(id);
    }

    fn subscribe(&mut self, _: Now, interest: Interest) -> Result<SubscriptionId, SubscribeError> {
        self.subscribe(interest)
    }

    fn unsubscribe(&mut self, _: Now, id: SubscriptionId) {
        self.unsubscribe(id);
    }

    fn is_live(&self, id: SubscriptionId) -> bool {
        self.machine().is_live(id)
    }

    fn poll_received(&mut self, _: Now, _: SubscriptionId) -> Option<Item> {
        None
    }

    fn acknowledge(&mut self, _: Now, _: SubscriptionId) {}

    fn query(&mut self, _: Now, query: Query) -> Result<QueryId, QueryError> {
        self.query(query)
    }

    fn poll_history(&mut self, _: Now, _: QueryId) -> Poll<Option<Item>> {
        Poll::Pending
    }

    fn cancel_query(&mut self, _: Now, id: QueryId) {
        self.cancel_query(id);
    }
}
