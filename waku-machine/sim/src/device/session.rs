//! The calls that an application can make on a simulated client.

use std::fmt;
use std::time::Duration;

use waku_machine::channel::{self, Channel, MessageId};
use waku_machine::endpoint::{ChannelKey, JoinError};
use waku_machine::proto::{Bytes, Cipher, ContentTopic, PubsubTopic};
use waku_machine::{
    Client, Interest, Now, Outgoing, Query, QueryError, QueryId, SendError, SendId, SubscribeError,
    SubscriptionId,
};

use super::process::Process;
use super::subscriptions::Owner;
use super::{Device, Task};
use crate::env::Outside;
use crate::fault::Fault;
use crate::names::NodeId;

/// A running client. Its methods are those of [`Client`] and of the
/// [`Endpoint`](waku_machine::endpoint::Endpoint) around it. They take the time from the device's
/// clocks, and the simulator checks what comes of each call.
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
        self.device.schedule(self.out, delay, Task::WakeApplication { run: self.device.run });
    }

    /// See [`Client::send`].
    pub fn send(&mut self, message: Outgoing) -> Result<SendId, SendError> {
        let id = self.call(|client, now| client.send(now, message.clone()))?;
        self.device.observe_send(self.out, id, &message);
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
        let owner = if self.is_application { Owner::Application } else { Owner::Test };
        self.device.add_subscription(self.out, id, interest, owner);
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
        self.device.add_topics(self.out, id, topics, None);
        Ok(())
    }

    /// See [`Client::remove_topics`].
    pub fn remove_topics(
        &mut self,
        id: SubscriptionId,
        topics: impl IntoIterator<Item = ContentTopic>,
    ) {
        let topics: Vec<_> = topics.into_iter().collect();
        self.device.remove_topics(id, &topics);
        self.call(|client, now| client.remove_topics(now, id, topics));
    }

    /// See [`Client::unsubscribe`].
    pub fn unsubscribe(&mut self, id: SubscriptionId) {
        self.device.remove_subscription(id);
        self.call(|client, now| client.unsubscribe(now, id));
    }

    /// The subscriptions that have not ended, oldest first. Those of channels are left out.
    pub fn subscriptions(&self) -> Vec<SubscriptionId> {
        let subscriptions = self.device.subscriptions.iter();
        subscriptions.filter(|it| it.owner != Owner::Channel).map(|it| it.id).collect()
    }

    /// See [`Client::sync`].
    pub fn sync(&mut self, id: SubscriptionId) {
        self.call(|client, now| client.sync(now, id));
    }

    /// See [`Client::query`]. It is read to its end.
    pub fn query(&mut self, query: Query) -> Result<QueryId, QueryError> {
        let id = self.call(|client, now| client.query(now, query.clone()))?;
        self.device.observe_query(self.out, id, query);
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
        let id = self.device.id;
        let address = self.out.directory.address(node);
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

    /// Joins a channel whose messages go inside `cipher`. Its items go to
    /// [`Application::channel_item`](crate::Application::channel_item).
    ///
    /// After a restart it must be joined again, and with storage it then goes on from where it was.
    pub fn join(
        &mut self,
        config: channel::Config,
        cipher: impl Cipher + 'static,
    ) -> Result<ChannelKey, JoinError> {
        let seed = self.device.rng.u64(..);
        let key = self.call_process(|process, now| {
            let key = process.endpoint.join(now, config, seed, cipher.overhead())?;
            process.ciphers.insert(key, Box::new(cipher));
            Ok::<_, JoinError>(key)
        })?;
        self.device.readable_channels.insert(key);
        Ok(key)
    }

    /// Queues a message in a channel. Its steps go to
    /// [`Application::channel_progress`](crate::Application::channel_progress).
    pub fn send_in_channel(
        &mut self,
        key: ChannelKey,
        content: impl Into<Bytes>,
    ) -> Result<MessageId, channel::SendError> {
        self.call_process(|process, now| process.endpoint.send(now, key, content.into()))
    }

    /// Leaves a channel for good: ends its sends, and sends its last acknowledgement.
    pub fn leave(&mut self, key: ChannelKey) {
        self.call_process(|process, now| process.endpoint.remove(now, key));
    }

    /// A channel of this run, for its log and counters. It is `None` soon after the channel is left.
    pub fn channel(&self, key: ChannelKey) -> Option<&Channel> {
        self.device.machine.as_ref()?.endpoint.channel(key)
    }

    /// Injects or lifts the fault that stands for a choice of the application.
    fn choose(&mut self, choice: Fault, is_on: bool) {
        let Outside { env, weather, .. } = self.out;
        if is_on {
            if !env.faults.has(choice) {
                env.faults.insert(choice);
                weather.begin(env.now, choice);
            }
        } else {
            // A fault can have been injected several times.
            while env.faults.has(choice) {
                env.faults.remove(choice);
                weather.end(env.now, choice);
            }
        }
        self.device.follow_choices(self.out);
    }

    fn call<T>(&mut self, call: impl FnOnce(&mut Client, Now) -> T) -> T {
        self.device.oracle.conduct.add_job();
        self.call_process(|process, now| call(process, now))
    }

    fn call_process<T>(&mut self, call: impl FnOnce(&mut Process, Now) -> T) -> T {
        let now = self.now();
        let result =
            call(self.device.machine.as_mut().expect("a session has a running client"), now);
        self.device.observe_channel_calls(self.out);
        result
    }
}

impl fmt::Debug for Session<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Session").field(&self.device.id).finish()
    }
}
