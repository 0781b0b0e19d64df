//! The client as the channels see it, which can keep a list of the calls that they make.

use alloc::collections::VecDeque;
use core::task::Poll;

use waku_proto::ContentTopic;

use crate::channel::Carrier;
use crate::record::{Call, Output, Returned};
use crate::{
    Client, Config, Interest, Item, Notification, Now, Outgoing, Query, QueryError, QueryId,
    SendError, SendId, SubscribeError, SubscriptionId,
};

/// A call that a channel made on its client, in the terms of a [recording](crate::record).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ChannelCall {
    /// The method and its arguments. A notification that a channel took for itself appears as
    /// [`Call::PollNotification`].
    pub call: Call,
    /// What the method returned, if anything.
    pub output: Option<Output>,
}

#[derive(Debug)]
pub(super) struct WatchedClient {
    pub(super) inner: Client,
    /// The calls that have not been polled yet. It is `None` until [`Self::watch`] is called.
    calls: Option<VecDeque<ChannelCall>>,
}

impl WatchedClient {
    pub(super) fn new(inner: Client) -> Self {
        Self { inner, calls: None }
    }

    pub(super) fn watch(&mut self) {
        if self.calls.is_none() {
            self.calls = Some(VecDeque::new());
        }
    }

    pub(super) fn poll_call(&mut self) -> Option<ChannelCall> {
        self.calls.as_mut()?.pop_front()
    }

    /// Keeps a notification that a channel has taken for itself, as if the channel had polled it.
    pub(super) fn note_notification(&mut self, notification: Notification) {
        self.run(Call::PollNotification, |_| notification);
    }

    /// Ends the subscription to `topic`, and drops its saved position.
    pub(super) fn remove_topic(&mut self, now: Now, id: SubscriptionId, topic: ContentTopic) {
        let call = Call::RemoveTopics(id, alloc::vec![topic.clone()]);
        self.run(call, |client| client.remove_topics(now, id, [topic]));
    }

    /// Calls `method` on the client, and keeps `call` with its result if anybody is watching.
    fn run<T: Returned>(&mut self, call: Call, method: impl FnOnce(&mut Client) -> T) -> T {
        let returned = method(&mut self.inner);
        if let Some(calls) = &mut self.calls {
            calls.push_back(ChannelCall { call, output: returned.output() });
        }
        returned
    }
}

impl Carrier for WatchedClient {
    fn config(&self) -> &Config {
        self.inner.config()
    }

    fn send(&mut self, now: Now, message: Outgoing) -> Result<SendId, SendError> {
        self.run(Call::Send(message.clone()), |client| client.send(now, message))
    }

    fn cancel(&mut self, now: Now, id: SendId) {
        self.run(Call::Cancel(id), |client| client.cancel(now, id));
    }

    fn subscribe(
        &mut self,
        now: Now,
        interest: Interest,
    ) -> Result<SubscriptionId, SubscribeError> {
        self.run(Call::Subscribe(interest.clone()), |client| client.subscribe(now, interest))
    }

    fn unsubscribe(&mut self, now: Now, id: SubscriptionId) {
        self.run(Call::Unsubscribe(id), |client| client.unsubscribe(now, id));
    }

    fn is_live(&self, id: SubscriptionId) -> bool {
        self.inner.is_live(id)
    }

    fn is_caught_up(&self, id: SubscriptionId) -> bool {
        self.inner.is_caught_up(id)
    }

    fn poll_received(&mut self, now: Now, id: SubscriptionId) -> Option<Item> {
        self.run(Call::PollReceived(id), |client| client.poll_received(now, id))
    }

    fn acknowledge(&mut self, now: Now, id: SubscriptionId) {
        self.run(Call::Acknowledge(id), |client| client.acknowledge(now, id));
    }

    fn query(&mut self, now: Now, query: Query) -> Result<QueryId, QueryError> {
        self.run(Call::Query(query.clone()), |client| client.query(now, query))
    }

    fn poll_history(&mut self, now: Now, id: QueryId) -> Poll<Option<Item>> {
        self.run(Call::PollHistory(id), |client| client.poll_history(now, id))
    }

    fn stores_lacking(&self, id: QueryId) -> usize {
        self.inner.stores_lacking(id)
    }

    fn cancel_query(&mut self, now: Now, id: QueryId) {
        self.run(Call::CancelQuery(id), |client| client.cancel_query(now, id));
    }
}
