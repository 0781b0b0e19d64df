//! The calls that an application can make on a simulated client.

use std::fmt;
use std::time::Duration;

use waku_machine::proto::{ContentTopic, PubsubTopic, Timestamp};
use waku_machine::{
    Client, Interest, Now, Outgoing, Query, QueryError, QueryId, SendError, SendId, SubscribeError,
    SubscriptionId,
};

use super::{Device, Subscription, Task};
use crate::env::Outside;
use crate::fault::Fault;
use crate::names::NodeId;

/// A running client. Its methods are those of [`Client`], with the time filled in and the oracle
/// looking on.
pub struct Session<'a> {
    pub(crate) device: &'a mut Device,
    pub(crate) out: &'a mut Outside,
    /// Whether the caller is the device's application, which subscribes again by itself.
    pub(crate) is_application: bool,
}

impl Session<'_> {
    /// What the device's clocks read.
    pub fn now(&self) -> Now {
        self.device.clock.read(&self.out.env)
    }

    /// The machine, for its health, peers and counters.
    pub fn machine(&self) -> &Client {
        self.device.machine.as_ref().expect("a session has a running client")
    }

    /// Calls [`Application::wake`](crate::Application::wake) after `delay`, unless the client has
    /// been restarted by then.
    pub fn wake_after(&mut self, delay: Duration) {
        self.device.schedule(self.out, delay, Task::WakeApplication(self.device.run));
    }

    /// See [`Client::send`].
    pub fn send(&mut self, message: Outgoing) -> Result<SendId, SendError> {
        let id = self.call(|client, now| client.send(now, message.clone()))?;
        self.device.check(self.out, |oracle, view| {
            oracle.throughput.queued(view, id, &message);
            oracle.sends.queued(view, id, &message)
        });
        Ok(id)
    }

    /// See [`Client::cancel`].
    pub fn cancel(&mut self, id: SendId) {
        self.device.oracle.sends.cancelled(id);
        self.call(|client, now| client.cancel(now, id));
    }

    /// See [`Client::subscribe`]. One that is made from outside an application is made again when
    /// the client restarts.
    pub fn subscribe(
        &mut self,
        interest: impl Into<Interest>,
    ) -> Result<SubscriptionId, SubscribeError> {
        let interest = interest.into();
        let id = self.call(|client, now| client.subscribe(now, interest.clone()))?;
        let (topics, since) = (interest.get_topics().to_vec(), interest.get_since());
        let subscription = Subscription {
            id,
            interest,
            topics: Vec::new(),
            is_kept: !self.is_application,
            is_readable: false,
        };
        self.device.subscriptions.push(subscription);
        self.note_topics(id, topics, since);
        Ok(id)
    }

    /// See [`Client::add_topics`].
    pub fn add_topics(
        &mut self,
        id: SubscriptionId,
        topics: impl IntoIterator<Item = ContentTopic>,
    ) -> Result<(), SubscribeError> {
        let topics: Vec<_> = topics.into_iter().collect();
        self.call(|client, now| client.add_topics(now, id, topics.clone()))?;
        self.note_topics(id, topics, None);
        Ok(())
    }

    /// See [`Client::remove_topics`].
    pub fn remove_topics(
        &mut self,
        id: SubscriptionId,
        topics: impl IntoIterator<Item = ContentTopic>,
    ) {
        let topics: Vec<_> = topics.into_iter().collect();
        self.device.oracle.receipts.unsubscribed(id, Some(&topics));
        for subscription in self.device.subscriptions.iter_mut().filter(|s| s.id == id) {
            subscription.topics.retain(|topic| !topics.contains(topic));
        }
        self.call(|client, now| client.remove_topics(now, id, topics));
    }

    /// See [`Client::unsubscribe`].
    pub fn unsubscribe(&mut self, id: SubscriptionId) {
        self.device.oracle.receipts.unsubscribed(id, None);
        self.device.subscriptions.retain(|subscription| subscription.id != id);
        self.call(|client, now| client.unsubscribe(now, id));
    }

    /// The subscriptions that have not ended, oldest first.
    pub fn subscriptions(&self) -> Vec<SubscriptionId> {
        self.device.subscriptions.iter().map(|subscription| subscription.id).collect()
    }

    /// See [`Client::sync`].
    pub fn sync(&mut self, id: SubscriptionId) {
        self.call(|client, now| client.sync(now, id));
    }

    /// See [`Client::query`]. It is read to its end.
    pub fn query(&mut self, query: Query) -> Result<QueryId, QueryError> {
        let id = self.call(|client, now| client.query(now, query.clone()))?;
        self.device.check(self.out, |oracle, view| {
            oracle.queries.started(view, id, query);
            Ok(())
        });
        self.device.readable_queries.push(id);
        Ok(id)
    }

    /// See [`Client::cancel_query`].
    pub fn cancel_query(&mut self, id: QueryId) {
        self.device.oracle.queries.cancelled(id);
        self.call(|client, now| client.cancel_query(now, id));
    }

    /// See [`Client::network_changed`].
    pub fn network_changed(&mut self) {
        let now = self.out.env.now;
        self.out.weather.note(Some(self.device.id), None, now, now);
        self.call(Client::network_changed);
    }

    /// See [`Client::reconnect`].
    pub fn reconnect(&mut self) {
        let now = self.out.env.now;
        self.out.weather.note(Some(self.device.id), None, now, now);
        self.device.oracle.conduct.forget_dials();
        self.call(Client::reconnect);
    }

    /// See [`Client::prepare`].
    pub fn prepare(&mut self, topic: PubsubTopic) {
        self.call(|client, now| client.prepare(now, topic));
    }

    /// See [`Client::pause`]. It is the same as injecting [`Fault::Paused`].
    pub fn pause(&mut self) {
        self.choose(Fault::Paused(self.device.id), true);
    }

    /// See [`Client::resume`].
    pub fn resume(&mut self) {
        self.choose(Fault::Paused(self.device.id), false);
    }

    /// See [`Client::set_metered`]. It is the same as injecting or lifting [`Fault::Metered`].
    pub fn set_metered(&mut self, on: bool) {
        self.choose(Fault::Metered(self.device.id), on);
    }

    /// See [`Client::add_peer`]. The client has it after a restart too.
    pub fn add_peer(&mut self, node: NodeId) {
        let (id, address) = (self.device.id, self.out.directory.address(node));
        self.choose(Fault::Removed(id, node), false);
        if !self.device.known.contains(&node) {
            self.device.known.push(node);
            self.device.config = self.device.config.clone().peer(address.clone());
            self.out.weather.note(Some(id), Some(node), Duration::ZERO, self.out.env.now);
        }
        let added = self.call(|client, now| client.add_peer(now, address));
        added.expect("a world has fewer nodes than a client may");
    }

    /// See [`Client::remove_peer`]. It is the same as injecting [`Fault::Removed`].
    pub fn remove_peer(&mut self, node: NodeId) {
        self.choose(Fault::Removed(self.device.id, node), true);
    }

    fn choose(&mut self, choice: Fault, is_on: bool) {
        let Outside { env, weather, .. } = self.out;
        if is_on && !env.faults.has(choice) {
            env.faults.insert(choice);
            weather.begin(env.now, choice);
        }
        while !is_on && env.faults.remove(choice) {
            weather.end(env.now, choice);
        }
        self.device.follow_choices(self.out);
    }

    fn call<T>(&mut self, call: impl FnOnce(&mut Client, Now) -> T) -> T {
        let now = self.now();
        self.device.oracle.conduct.add_job();
        call(self.device.machine.as_mut().expect("a session has a running client"), now)
    }

    fn note_topics(
        &mut self,
        id: SubscriptionId,
        topics: Vec<ContentTopic>,
        since: Option<Timestamp>,
    ) {
        let Some(subscription) = self.device.subscriptions.iter_mut().find(|s| s.id == id) else {
            return;
        };
        let interest = subscription.interest.clone();
        subscription.topics.retain(|topic| !topics.contains(topic));
        subscription.topics.extend(topics.iter().cloned());
        self.device.check(self.out, |oracle, view| {
            oracle.receipts.subscribed(view, id, &interest, (&topics, since));
            Ok(())
        });
    }
}

impl fmt::Debug for Session<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Session").field(&self.device.id).finish()
    }
}
