//! The calls that an application can make on a simulated client.

use std::fmt;
use std::time::Duration;

use waku_machine::channel::{self, CatchUp, Channel, CipherInfo, Keyring, MessageId};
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
use crate::fault_history::Cause;
use crate::names::NodeId;

/// A running client. Its methods are those of [`Client`] and of the
/// [`Endpoint`](waku_machine::endpoint::Endpoint) around it. They take the time from the device's
/// clocks, and the simulator checks what comes of each call.
pub struct Session<'a> {
    device: &'a mut Device,
    out: &'a mut Outside,
    /// Who makes the calls, and so owns the subscriptions that are made here.
    caller: Owner,
}

impl<'a> Session<'a> {
    /// For the calls that a test makes from outside.
    pub(crate) fn for_test(device: &'a mut Device, out: &'a mut Outside) -> Self {
        Self { device, out, caller: Owner::Test }
    }

    /// For the calls that the device's own application makes.
    pub(super) fn for_application(device: &'a mut Device, out: &'a mut Outside) -> Self {
        Self { device, out, caller: Owner::Application }
    }
}

impl Session<'_> {
    /// What the device's clocks read.
    pub fn now(&self) -> Now {
        self.device.clock.read(&self.out.env)
    }

    /// The machine, for its health, peers and counters.
    pub fn machine(&self) -> &Client {
        self.device.process.as_ref().expect("a session has a running client")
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
        self.device.add_subscription(self.out, id, interest, self.caller);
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
        self.device.oracle.queries.started(self.out.env.now, id, query);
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
        self.record_reconnect();
        self.call(Client::network_changed);
    }

    /// See [`Client::reconnect`].
    pub fn reconnect(&mut self) {
        self.record_reconnect();
        self.device.oracle.budgets.forget_dials();
        self.call(Client::reconnect);
    }

    /// See [`Client::prepare`].
    pub fn prepare(&mut self, topic: PubsubTopic) {
        self.call(|client, now| client.prepare(now, topic));
    }

    /// See [`Client::pause`]. It is the same as injecting [`Fault::Paused`].
    pub fn pause(&mut self) {
        self.make_choice(Fault::Paused(self.device.id));
    }

    /// See [`Client::resume`].
    pub fn resume(&mut self) {
        self.revoke_choice(Fault::Paused(self.device.id));
    }

    /// See [`Client::set_metered`]. It is the same as injecting or lifting [`Fault::Metered`].
    pub fn set_metered(&mut self, on: bool) {
        self.set_choice(Fault::Metered(self.device.id), on);
    }

    /// See [`Client::set_low_power`]. It is the same as injecting or lifting [`Fault::LowPower`].
    pub fn set_low_power(&mut self, on: bool) {
        self.set_choice(Fault::LowPower(self.device.id), on);
    }

    fn set_choice(&mut self, choice: Fault, on: bool) {
        if on {
            self.make_choice(choice);
        } else {
            self.revoke_choice(choice);
        }
    }

    /// See [`Client::add_peer`]. The client has it after a restart too.
    pub fn add_peer(&mut self, node: NodeId) {
        let client = self.device.id;
        let address = self.out.directory.address(node);
        self.revoke_choice(Fault::Removed(client, node));
        if !self.device.known_nodes.contains(&node) {
            self.device.known_nodes.push(node);
            self.device.config = self.device.config.clone().peer(address.clone());
            // The oracle must not expect the client to have used the node before now.
            let cause = Cause::Unavailable { client, node };
            self.out.fault_history.add(cause, Duration::ZERO, self.out.env.now);
        }
        let added = self.call(|client, now| client.add_peer(now, address));
        added.expect("a world has fewer nodes than a client may");
    }

    /// See [`Client::remove_peer`]. It is the same as injecting [`Fault::Removed`].
    pub fn remove_peer(&mut self, node: NodeId) {
        self.make_choice(Fault::Removed(self.device.id, node));
    }

    /// Joins a channel whose messages go inside `cipher`. Its items go to
    /// [`Application::channel_item`](crate::Application::channel_item).
    ///
    /// After a restart it must be joined again, and with storage it then goes on from where it was.
    pub fn join(
        &mut self,
        config: channel::Config,
        cipher: impl Into<Keyring>,
    ) -> Result<ChannelKey, JoinError> {
        let keyring = cipher.into();
        let seed = self.device.rng.u64(..);
        let key = self.call_process(|process, now| {
            let key = process.endpoint.join(now, config, seed, keyring.info())?;
            process.ciphers.insert(key, keyring);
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

    /// Queues an ephemeral message in a channel, as [`Channel::send_ephemeral`] does.
    pub fn send_ephemeral(
        &mut self,
        key: ChannelKey,
        content: impl Into<Bytes>,
    ) -> Result<(), channel::SendError> {
        self.call_process(|process, now| process.endpoint.send_ephemeral(now, key, content.into()))
    }

    /// Stops a send in a channel, as [`Channel::cancel`] does.
    pub fn cancel_in_channel(&mut self, key: ChannelKey, id: &MessageId) {
        self.call_process(|process, now| process.endpoint.cancel(now, key, id));
    }

    /// Has a channel seal its new messages with `cipher`. The earlier ciphers go on opening theirs.
    pub fn change_cipher(
        &mut self,
        key: ChannelKey,
        cipher: impl Cipher + 'static,
    ) -> Result<(), JoinError> {
        self.call_process(|process, now| {
            process.endpoint.change_cipher(now, key, CipherInfo::of(&cipher))?;
            if let Some(keyring) = process.ciphers.get_mut(&key) {
                keyring.push(Box::new(cipher));
            }
            Ok(())
        })
    }

    /// How far a channel has got with what was said before it was joined.
    pub fn catch_up(&self, key: ChannelKey) -> Option<CatchUp> {
        self.device.process.as_ref()?.endpoint.catch_up(key)
    }

    /// Leaves a channel, and deletes all that storage holds of it.
    pub fn forget(&mut self, key: ChannelKey) {
        self.call_process(|process, now| process.endpoint.forget(now, key));
        self.leave(key);
    }

    /// Leaves a channel for good: ends its sends, and sends its last acknowledgement.
    pub fn leave(&mut self, key: ChannelKey) {
        self.call_process(|process, now| process.endpoint.remove(now, key));
    }

    /// A channel of this run, for its log and counters. It is `None` soon after the channel is left.
    pub fn channel(&self, key: ChannelKey) -> Option<&Channel> {
        self.device.process.as_ref()?.endpoint.channel(key)
    }

    /// Injects the fault that stands for a choice of the application, unless it is on already.
    fn make_choice(&mut self, choice: Fault) {
        let Outside { env, fault_history, .. } = self.out;
        if !env.faults.has(choice) {
            env.faults.insert(choice);
            fault_history.begin(env.now, choice);
        }
        self.device.sync_choices(self.out);
    }

    /// Lifts the fault that stands for a choice of the application, however often it was injected.
    fn revoke_choice(&mut self, choice: Fault) {
        let Outside { env, fault_history, .. } = self.out;
        while env.faults.has(choice) {
            env.faults.remove(choice);
            fault_history.end(env.now, choice);
        }
        self.device.sync_choices(self.out);
    }

    /// Lets the oracle know that the client is about to drop its connections, and needs time for new ones.
    fn record_reconnect(&mut self) {
        let now = self.out.env.now;
        self.out.fault_history.add(Cause::Reconnect { client: self.device.id }, now, now);
    }

    /// Makes a call on the client, which raises its budget of requests.
    fn call<T>(&mut self, call: impl FnOnce(&mut Client, Now) -> T) -> T {
        self.device.oracle.budgets.add_job();
        self.call_process(|process, now| call(process, now))
    }

    /// Makes a call on the process, and shows the oracle what the channels have done in return.
    fn call_process<T>(&mut self, call: impl FnOnce(&mut Process, Now) -> T) -> T {
        let now = self.now();
        let result =
            call(self.device.process.as_mut().expect("a session has a running client"), now);
        self.device.observe_channel_calls(self.out);
        result
    }
}

impl fmt::Debug for Session<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Session").field(&self.device.id).finish()
    }
}
