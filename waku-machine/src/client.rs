//! The client's public interface, through which every input and every output passes. It decides
//! nothing itself: it hands each call to the engine, and records the call if that is wanted.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::{Bytes, ContentTopic, Protocol, PubsubTopic, Timestamp, WakuMessage};

use crate::boundary::{Command, Event};
use crate::config::{Config, ConfigError};
use crate::engine::Engine;
use crate::health::Health;
use crate::ids::{SendId, SubscriptionId};
use crate::interest::{Interest, SubscribeError};
use crate::item::Item;
use crate::notification::Notification;
use crate::outcome::{FailureCause, Progress};
use crate::outgoing::{Outgoing, SendError};
use crate::peer_info::PeerInfo;
use crate::record::{Call, Recorder};
use crate::rln::Quota;
use crate::saved::{Changes, RestoreError, Saved};
use crate::stats::Stats;
use crate::time::{Instant, Now};
use crate::traffic::Traffic;
use crate::wake::TimeoutReason;

/// A Waku light client, as a state machine that does no I/O.
///
/// Any call that takes `now` may produce output. After one such call, or after several:
///
/// 1. Drain [`Self::poll_command`] and carry out the commands. Report what the network does to
///    [`Self::handle`].
/// 2. Drain [`Self::poll_notification`].
/// 3. If the client has storage, write what [`Self::poll_save`] returns, and then call
///    [`Self::handle_saved`].
/// 4. Arrange to call [`Self::handle_timeout`] by the time that [`Self::poll_timeout`] names.
///
/// Any order of calls is safe, and the same configuration, seed and inputs give the same outputs.
#[derive(Debug)]
pub struct Client {
    engine: Engine,
    /// Set only while the client is being recorded.
    recorder: Option<Recorder>,
    /// The messages that were restored from storage. Each is kept until its outcome is polled.
    resumed: BTreeMap<SendId, WakuMessage>,
}

/// Making a client, and driving it.
impl Client {
    /// The protocols in which peers open streams to a client. Identify is not among them,
    /// because the adapter answers that by itself.
    pub const INBOUND_PROTOCOLS: &[Protocol] =
        &[Protocol::Ping, Protocol::Metadata, Protocol::FilterPush];

    /// Makes a client that keeps nothing across a restart. `seed` decides its random choices, such
    /// as jitter and request ids. No key is ever made from it.
    pub fn new(config: Config, seed: u64, now: Now) -> Result<Self, ConfigError> {
        config.check()?;
        let engine = Engine::new(config, seed, now, None);
        Ok(Self { engine, recorder: None, resumed: BTreeMap::new() })
    }

    /// Makes a client with storage. `records` is everything that the batches of [`Self::poll_save`]
    /// have left in storage, and so is empty the first time.
    ///
    /// Pending sends go on at once. A topic goes on from its saved position when it is subscribed
    /// to again.
    pub fn restore(
        config: Config,
        seed: u64,
        now: Now,
        records: impl IntoIterator<Item = (Bytes, Bytes)>,
    ) -> Result<Self, RestoreError> {
        config.check()?;
        let saved = Saved::read(records.into_iter().collect(), config.network.cluster_id())?;
        let resumed = saved.sends.iter().map(|(id, send)| (*id, send.message.clone())).collect();
        let engine = Engine::new(config, seed, now, Some(saved));
        Ok(Self { engine, recorder: None, resumed })
    }

    /// Tells the client of something that has happened on the network.
    pub fn handle(&mut self, now: Now, event: Event) {
        let call = self.if_recording(|| Call::Handle(event.clone()));
        self.run(now, call, |engine| engine.handle(event));
    }

    /// Does whatever is due. Calling it early does no harm.
    pub fn handle_timeout(&mut self, now: Now) {
        self.run(now, Call::HandleTimeout, |_| ());
    }

    /// When [`Self::handle_timeout`] must next be called, or `None` if nothing is scheduled. The
    /// time is always later than the last `now`.
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.engine.deadline().time()
    }

    /// What is due at the time that [`Self::poll_timeout`] names.
    pub fn timeout_reason(&self) -> Option<TimeoutReason> {
        self.engine.deadline().reason()
    }

    /// Has the client check itself in every further call, and panic if the call has left work
    /// undone that it should have started. This is for the simulator. It makes the client several
    /// times slower, and a recording of such a client does not replay.
    #[doc(hidden)]
    pub fn audit_wake_ups(&mut self) {
        self.engine.is_audited = true;
    }

    /// Takes the next command for the network, if there is one.
    pub fn poll_command(&mut self) -> Option<Command> {
        let command = self.engine.cx.streams.poll_command();
        self.record(None, Call::PollCommand, command)
    }

    /// Takes the next notification for the application, if there is one.
    pub fn poll_notification(&mut self) -> Option<Notification> {
        let notification = self.engine.cx.notifications.pop();
        if let Some(Notification::Delivery(id, Progress::Done(_))) = notification {
            self.resumed.remove(&id);
            self.engine.sending.without_waking().handle_outcome_polled();
        }
        self.record(None, Call::PollNotification, notification)
    }

    /// Takes the next batch of changes for storage. There is no further batch until this one has
    /// been reported with [`Self::handle_saved`]. Meanwhile the client goes on working, and
    /// collects its changes for the next batch.
    pub fn poll_save(&mut self) -> Option<Changes> {
        let changes = self.engine.poll_save();
        self.record(None, Call::PollSave, changes)
    }

    /// Tells the client that the last batch from [`Self::poll_save`] is durable.
    pub fn handle_saved(&mut self, now: Now) {
        self.run(now, Call::HandleSaved, Engine::handle_saved);
    }

    /// Starts to shut down. Keep driving the client until it gives [`Notification::Closed`].
    ///
    /// The client refuses new work, and waits up to `grace` for its outbox to empty. It then takes
    /// up to 2 s more to free its Filter slots at the nodes. A relay client instead stays until 5 s
    /// after its last unconfirmed publish, which gossipsub may still have queued.
    pub fn shutdown(&mut self, now: Now, grace: Duration) {
        self.run(now, Call::Shutdown(grace), |engine| engine.shutdown(grace));
    }
}

/// Sending.
impl Client {
    /// Queues a message, or refuses it at once. A queued message ends in exactly one
    /// [`Progress::Done`].
    pub fn send(&mut self, now: Now, message: Outgoing) -> Result<SendId, SendError> {
        let call = self.if_recording(|| Call::Send(message.clone()));
        self.run(now, call, |engine| engine.send(message))
    }

    /// Whether `message` would only wait in our own queue if it were sent now, using up its time to
    /// live. A producer that can wait should do so until the next [`Notification`], and ask again.
    pub fn is_backlogged(&self, message: &Outgoing) -> bool {
        let Engine { cx, peers, sending, .. } = &self.engine;
        self.engine.is_running() && sending.is_backlogged(cx, peers, message)
    }

    /// What is left of the [allowance](Config::allowance) as of the latest call, if there is one.
    pub fn quota(&self) -> Option<Quota> {
        self.engine.sending.quota(&self.engine.cx)
    }

    /// Ends a send now, if it has no outcome yet. A copy that has already been transmitted cannot
    /// be called back, and may still be delivered.
    pub fn cancel(&mut self, now: Now, id: SendId) {
        self.run(now, Call::Cancel(id), |engine| {
            engine.sending.wake().give_up(&mut engine.cx, id, FailureCause::Cancelled)
        });
    }

    /// The sends whose outcome has not been polled, oldest first. Right after [`Self::restore`],
    /// these are all the sends that storage held, even those that had expired.
    pub fn pending_sends(&self) -> impl Iterator<Item = SendId> {
        let in_outbox = self.engine.sending.pending().map(|(id, _)| id);
        let with_unpolled_outcome = self.engine.cx.notifications.outcomes();
        let ids: BTreeSet<SendId> = in_outbox.chain(with_unpolled_outcome).collect();
        ids.into_iter()
    }

    /// The message of a send that [`Self::restore`] found in storage, as it was saved. It is
    /// available for as long as the send is among [`Self::pending_sends`].
    pub fn resumed_message(&self, id: SendId) -> Option<&WakuMessage> {
        self.resumed.get(&id)
    }
}

/// Receiving.
impl Client {
    /// Starts a subscription. This succeeds even if no peer is connected yet, and
    /// [`Notification::Live`] says when peers are serving it.
    pub fn subscribe(
        &mut self,
        now: Now,
        interest: impl Into<Interest>,
    ) -> Result<SubscriptionId, SubscribeError> {
        let interest = interest.into();
        let call = self.if_recording(|| Call::Subscribe(interest.clone()));
        self.run(now, call, |engine| engine.subscribe(interest))
    }

    /// Adds topics to a subscription, which gets their messages from now on. Topics that it already
    /// has are left as they are. A subscription to [everything](Interest::everything_on) already
    /// has every topic.
    pub fn add_topics(
        &mut self,
        now: Now,
        id: SubscriptionId,
        topics: impl IntoIterator<Item = ContentTopic>,
    ) -> Result<(), SubscribeError> {
        let topics: Vec<_> = topics.into_iter().collect();
        let call = self.if_recording(|| Call::AddTopics(id, topics.clone()));
        self.run(now, call, |engine| engine.add_topics(id, topics))
    }

    /// Removes topics from a subscription. Their queued items and their saved positions are
    /// dropped.
    pub fn remove_topics(
        &mut self,
        now: Now,
        id: SubscriptionId,
        topics: impl IntoIterator<Item = ContentTopic>,
    ) {
        let topics: Vec<_> = topics.into_iter().collect();
        let call = self.if_recording(|| Call::RemoveTopics(id, topics.clone()));
        self.run(now, call, |engine| engine.remove_topics(id, &topics));
    }

    /// Ends a subscription. With storage its positions are kept, and the next subscription to each
    /// of its topics goes on from there.
    pub fn unsubscribe(&mut self, now: Now, id: SubscriptionId) {
        self.run(now, Call::Unsubscribe(id), |engine| engine.unsubscribe(id));
    }

    /// Compares a subscription with Stores now, instead of at the next routine time.
    pub fn sync(&mut self, now: Now, id: SubscriptionId) {
        self.run(now, Call::Sync(id), |engine| engine.receiving.wake().sync(&engine.cx, id));
    }

    /// Whether each topic of the subscription is held by some Filter peer. In relay mode, this is
    /// whether each topic's shard has a mesh.
    pub fn is_live(&self, id: SubscriptionId) -> bool {
        self.engine.receiving.is_live(id)
    }

    /// Whether the subscription has fetched, or reported as a gap, all that came before it was
    /// made: from its [`since`](Interest::since), or from its saved position. Those items may still
    /// be waiting to be polled. No notification tells of this, so ask again after other calls.
    pub fn is_caught_up(&self, id: SubscriptionId) -> bool {
        self.engine.receiving.is_caught_up(id)
    }

    /// Takes the next item of a subscription. After `None`, wait for [`Notification::Readable`].
    pub fn poll_received(&mut self, now: Now, id: SubscriptionId) -> Option<Item> {
        self.run(now, Call::PollReceived(id), |engine| engine.poll_received(id))
    }

    /// Tells the client that the application is done with every item that it has polled from this
    /// subscription. This is needed only with storage. An item that is not acknowledged still takes
    /// up room in the queue, and is delivered again after a restart.
    pub fn acknowledge(&mut self, now: Now, id: SubscriptionId) {
        self.run(now, Call::Acknowledge(id), |engine| engine.acknowledge(id));
    }
}

/// Inspecting the client.
impl Client {
    /// The wall time of the latest call, with the client's correction for a clock that the Stores
    /// have shown to be wrong. Compare messages' timestamps with this.
    pub fn corrected_time(&self) -> Timestamp {
        self.engine.cx.now.wall
    }

    /// The health of a shard. For a shard that is not in use, it is judged by the peers that could
    /// serve it.
    pub fn health(&self, topic: &PubsubTopic) -> Health {
        self.engine.peers.health(&self.engine.cx, topic)
    }

    /// Describes every known peer, whether or not it is connected.
    pub fn peers(&self) -> Vec<PeerInfo> {
        self.engine.peers.info(&self.engine.cx)
    }

    /// Whether discovery is looking for peers right now: a DNS tree is being read, or peers are
    /// being asked for records. While it is, [`Self::peers`] may still grow.
    pub fn is_searching(&self) -> bool {
        self.engine.peers.is_searching()
    }

    /// Takes a snapshot of the counters and gauges.
    pub fn stats(&self) -> Stats {
        self.engine.stats()
    }

    /// Lists the bytes and requests since the client was made, for each peer and protocol that has
    /// had any. The 256 peers that were active last are named. The counts of earlier ones are added
    /// to rows without a peer, so the total of a protocol never falls.
    pub fn traffic(&self) -> Vec<Traffic> {
        self.engine.cx.traffic.list()
    }

    /// The settings that the client was made with.
    pub fn config(&self) -> &Config {
        &self.engine.cx.config
    }
}

// These come last so that the documentation of `Client` starts with its constructors.
mod control;
mod queries;
mod recording;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Network;
    use crate::properties::both;

    #[test]
    fn send_that_expired_in_storage_is_listed_until_its_outcome_is_polled() {
        let config = Config::new(Network::shard(1, 0));
        let mut client = Client::restore(config.clone(), 1, both(0), []).unwrap();
        let id = client.send(both(0), Outgoing::new("t".parse().unwrap(), "hi")).unwrap();
        let changes = client.poll_save().unwrap();
        let records = changes.iter().map(|(key, value)| (key.clone(), value.unwrap().clone()));

        let an_hour_later = both(3600);
        let mut client = Client::restore(config, 1, an_hour_later, records).unwrap();
        assert!(client.pending_sends().eq([id]));
        assert_eq!(client.resumed_message(id).unwrap().payload(), "hi");

        while client.poll_notification().is_some() {}
        assert_eq!(client.pending_sends().count(), 0);
        assert_eq!(client.resumed_message(id), None);
    }
}
