//! The client's boundary: every input and every output passes through here.

mod control;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::task::Poll;
use core::time::Duration;

use waku_proto::{Bytes, ContentTopic, Protocol, PubsubTopic, WakuMessage};

use crate::boundary::{Command, Event};
use crate::config::{Config, ConfigError};
use crate::engine::Engine;
use crate::health::Health;
use crate::ids::{QueryId, SendId, SubscriptionId};
use crate::interest::{Interest, SubscribeError};
use crate::item::Item;
use crate::notification::Notification;
use crate::outcome::{FailureCause, Progress};
use crate::outgoing::{Outgoing, SendError};
use crate::peer_info::PeerInfo;
use crate::query::{Query, QueryError};
use crate::record::{Call, Recorder, Returned};
use crate::saved::{Changes, RestoreError, Saved};
use crate::stats::Stats;
use crate::time::{Instant, Now};
use crate::wake::TimeoutReason;

/// A Waku light client, as a state machine that does no I/O.
///
/// Any call that takes `now` may give it something to say. After one, or after several, drain
/// [`Self::poll_command`] and [`Self::poll_notification`], and call [`Self::handle_timeout`] by the
/// time that [`Self::poll_timeout`] names. Any order of calls is safe, and the same configuration,
/// seed and inputs give the same outputs.
#[derive(Debug)]
pub struct Client {
    engine: Engine,
    recorder: Option<Recorder>,
    /// The messages that were taken up from storage, each until its outcome is polled.
    resumed: BTreeMap<SendId, WakuMessage>,
}

/// Making one, and driving it.
impl Client {
    /// The protocols on which peers open streams to a client. The adapter answers identify besides.
    pub const INBOUND_PROTOCOLS: &[Protocol] =
        &[Protocol::Ping, Protocol::Metadata, Protocol::FilterPush];

    /// A client that keeps nothing across a restart. `seed` drives jitter and request ids, never keys.
    pub fn new(config: Config, seed: u64, now: Now) -> Result<Self, ConfigError> {
        config.check()?;
        let engine = Engine::new(config, seed, now, None);
        Ok(Self { engine, recorder: None, resumed: BTreeMap::new() })
    }

    /// A client with storage. `records` is all that [`Self::poll_save`] has put there, so nothing the
    /// first time. Pending sends go on at once; a topic goes on when it is subscribed to again.
    pub fn restore(
        config: Config,
        seed: u64,
        now: Now,
        records: impl IntoIterator<Item = (Bytes, Bytes)>,
    ) -> Result<Self, RestoreError> {
        config.check()?;
        let saved = Saved::read(records.into_iter().collect(), config.network.cluster_id())?;
        let resumed = saved.sends.iter().map(|(id, send)| (*id, send.message.clone())).collect();
        Ok(Self { engine: Engine::new(config, seed, now, Some(saved)), recorder: None, resumed })
    }

    /// A client that [records](crate::record) every call. It is made as by [`Self::restore`] if there
    /// are `saved` records, even none, and otherwise as by [`Self::new`].
    pub fn recorded(
        config: Config,
        seed: u64,
        now: Now,
        saved: Option<Vec<(Bytes, Bytes)>>,
    ) -> Result<Self, RestoreError> {
        let recorder = Some(Recorder::new(config.clone(), seed, now, saved.clone()));
        Ok(Self { recorder, ..Self::start(config, seed, now, saved)? })
    }

    pub(crate) fn start(
        config: Config,
        seed: u64,
        now: Now,
        saved: Option<Vec<(Bytes, Bytes)>>,
    ) -> Result<Self, RestoreError> {
        match saved {
            Some(records) => Self::restore(config, seed, now, records),
            None => Ok(Self::new(config, seed, now)?),
        }
    }

    /// Takes what the network did.
    pub fn handle(&mut self, now: Now, event: Event) {
        let call = self.copy(|| Call::Handle(event.clone()));
        self.run(now, call, |engine| engine.handle(event));
    }

    /// Does whatever is due. Calling it early does no harm.
    pub fn handle_timeout(&mut self, now: Now) {
        self.run(now, Call::HandleTimeout, |_| ());
    }

    /// When something is next due. It is later than the last `now`.
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.engine.deadline().time()
    }

    /// What is due at the time that [`Self::poll_timeout`] names.
    pub fn timeout_reason(&self) -> Option<TimeoutReason> {
        self.engine.deadline().reason()
    }

    /// Has the client check itself in every further call, and panic if the call has left work undone
    /// that it should have started. This is for the simulator. It makes the client several times
    /// slower, and a recording of such a client does not replay.
    #[doc(hidden)]
    pub fn audit_wake_ups(&mut self) {
        self.engine.is_audited = true;
    }

    /// The next thing for the network to do.
    pub fn poll_command(&mut self) -> Option<Command> {
        let command = self.engine.cx.streams.poll_command();
        self.record(None, Call::PollCommand, command)
    }

    /// The next thing for the application to know.
    pub fn poll_notification(&mut self) -> Option<Notification> {
        let notification = self.engine.cx.notifications.pop();
        if let Some(Notification::Delivery(id, Progress::Done(_))) = notification {
            self.resumed.remove(&id);
            self.engine.sending.without_waking().handle_outcome_polled();
        }
        self.record(None, Call::PollNotification, notification)
    }

    /// The next batch for storage. There is none until the last one is [saved](Self::handle_saved);
    /// changes gather meanwhile, and the network goes on.
    pub fn poll_save(&mut self) -> Option<Changes> {
        let changes = self.engine.poll_save();
        self.record(None, Call::PollSave, changes)
    }

    /// The next bytes of a [recorded](Self::recorded) client's file. They gather until polled.
    pub fn poll_recording(&mut self) -> Option<Bytes> {
        self.recorder.as_mut()?.take()
    }

    /// The last batch is durable.
    pub fn handle_saved(&mut self, now: Now) {
        self.run(now, Call::HandleSaved, Engine::handle_saved);
    }

    /// Refuses new work, waits up to `grace` for the outbox to empty, takes up to 2 s more to free
    /// the nodes' Filter slots, and ends with [`Notification::Closed`]. A relay client instead stays
    /// until 5 s after its last unconfirmed publish, which gossipsub may still have queued.
    pub fn shutdown(&mut self, now: Now, grace: Duration) {
        self.run(now, Call::Shutdown(grace), |engine| engine.shutdown(grace));
    }
}

/// Sending.
impl Client {
    /// Queues a message, or refuses it at once. A queued message ends in exactly one
    /// [`Progress::Done`].
    pub fn send(&mut self, now: Now, message: Outgoing) -> Result<SendId, SendError> {
        let call = self.copy(|| Call::Send(message.clone()));
        self.run(now, call, |engine| engine.send(message))
    }

    /// Whether `message` would only wait in our own queue if it were sent now, using up its time to
    /// live. A producer that can wait should do so until the next [`Notification`], and ask again.
    pub fn is_backlogged(&self, message: &Outgoing) -> bool {
        let Engine { cx, peers, sending, .. } = &self.engine;
        self.engine.is_running() && sending.is_backlogged(cx, peers, message)
    }

    /// Ends a send now, if it has no outcome yet. What has left cannot be called back.
    pub fn cancel(&mut self, now: Now, id: SendId) {
        self.run(now, Call::Cancel(id), |engine| {
            engine.sending.wake().give_up(&mut engine.cx, id, FailureCause::Cancelled)
        });
    }

    /// The sends whose outcome has not been polled, oldest first. After [`Self::restore`], all that
    /// it took up, even those that had expired.
    pub fn pending_sends(&self) -> impl Iterator<Item = SendId> {
        let open = self.engine.sending.pending().map(|(id, _)| id);
        open.chain(self.engine.cx.notifications.outcomes()).collect::<BTreeSet<_>>().into_iter()
    }

    /// The message of a send that [`Self::restore`] took up, as storage held it. It is there for as
    /// long as the send is among [`Self::pending_sends`].
    pub fn resumed_message(&self, id: SendId) -> Option<&WakuMessage> {
        self.resumed.get(&id)
    }
}

/// Receiving.
impl Client {
    /// Starts a subscription. It waits for peers if need be, and [`Notification::Live`] says when
    /// it has them.
    pub fn subscribe(
        &mut self,
        now: Now,
        interest: impl Into<Interest>,
    ) -> Result<SubscriptionId, SubscribeError> {
        let interest = interest.into();
        let call = self.copy(|| Call::Subscribe(interest.clone()));
        self.run(now, call, |engine| engine.subscribe(interest))
    }

    /// Adds topics to a subscription, from now on. Those that it has are left as they are, and one
    /// for [everything](Interest::everything_on) has them all.
    pub fn add_topics(
        &mut self,
        now: Now,
        id: SubscriptionId,
        topics: impl IntoIterator<Item = ContentTopic>,
    ) -> Result<(), SubscribeError> {
        let topics: Vec<_> = topics.into_iter().collect();
        let call = self.copy(|| Call::AddTopics(id, topics.clone()));
        self.run(now, call, |engine| engine.add_topics(id, topics))
    }

    /// Removes topics from a subscription, with what is queued for them and their saved positions.
    pub fn remove_topics(
        &mut self,
        now: Now,
        id: SubscriptionId,
        topics: impl IntoIterator<Item = ContentTopic>,
    ) {
        let topics: Vec<_> = topics.into_iter().collect();
        let call = self.copy(|| Call::RemoveTopics(id, topics.clone()));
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

    /// Whether some Filter peer holds each topic of the subscription, or in relay mode, its shard has a mesh.
    pub fn is_live(&self, id: SubscriptionId) -> bool {
        self.engine.receiving.is_live(id)
    }

    /// The next item of a subscription. After `None`, wait for [`Notification::Readable`].
    pub fn poll_received(&mut self, now: Now, id: SubscriptionId) -> Option<Item> {
        self.run(now, Call::PollReceived(id), |engine| engine.poll_received(id))
    }

    /// The application is done with every item that it has polled. Needed only with storage: what
    /// is not acknowledged keeps its place in the queue, and comes again after a restart.
    pub fn acknowledge(&mut self, now: Now, id: SubscriptionId) {
        self.run(now, Call::Acknowledge(id), |engine| engine.acknowledge(id));
    }
}

/// History.
impl Client {
    /// Starts a query. Nothing is fetched until it is polled.
    pub fn query(&mut self, now: Now, query: Query) -> Result<QueryId, QueryError> {
        let call = self.copy(|| Call::Query(query.clone()));
        self.run(now, call, |engine| engine.query(query))
    }

    /// The next item of a query, or `None` at its end. After `Pending`, wait for
    /// [`Notification::HistoryReadable`].
    pub fn poll_history(&mut self, now: Now, id: QueryId) -> Poll<Option<Item>> {
        self.run(now, Call::PollHistory(id), |engine| engine.poll_history(id))
    }

    /// Drops a query that has not been read to its end.
    pub fn cancel_query(&mut self, now: Now, id: QueryId) {
        self.run(now, Call::CancelQuery(id), |engine| engine.cancel_query(id));
    }
}

/// Inspection.
impl Client {
    /// The health of a shard. For one that is not in use, that of the peers that could serve it.
    pub fn health(&self, topic: &PubsubTopic) -> Health {
        self.engine.peers.health(&self.engine.cx, topic)
    }

    /// Every known peer.
    pub fn peers(&self) -> Vec<PeerInfo> {
        self.engine.peers.info(&self.engine.cx)
    }

    /// Whether discovery is looking for peers right now: a DNS tree is being read, or peers are being
    /// asked for records. While it is, [`Self::peers`] may still grow.
    pub fn is_searching(&self) -> bool {
        self.engine.peers.is_searching()
    }

    /// The counters.
    pub fn stats(&self) -> Stats {
        self.engine.stats()
    }

    /// The settings.
    pub fn config(&self) -> &Config {
        &self.engine.cx.config
    }
}

/// Recording. While it is off, each of these is one test of `recorder`.
impl Client {
    /// Copies the arguments of a call that will consume them.
    fn copy(&self, call: impl FnOnce() -> Call) -> Option<Call> {
        self.recorder.is_some().then(call)
    }

    fn run<T: Returned>(
        &mut self,
        now: Now,
        call: impl Into<Option<Call>>,
        work: impl FnOnce(&mut Engine) -> T,
    ) -> T {
        let returned = self.engine.call(now, work);
        self.record(Some(now), call, returned)
    }

    fn record<T: Returned>(
        &mut self,
        now: Option<Now>,
        call: impl Into<Option<Call>>,
        returned: T,
    ) -> T {
        if let Some(recorder) = &mut self.recorder
            && let Some(call) = call.into()
        {
            recorder.record(now, call, returned.output(), self.engine.deadline().time());
        }
        returned
    }
}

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

        let mut client = Client::restore(config, 1, both(3600), records).unwrap();
        assert!(client.pending_sends().eq([id]));
        assert_eq!(client.resumed_message(id).unwrap().payload(), "hi");
        while client.poll_notification().is_some() {}
        assert_eq!(client.pending_sends().count(), 0);
        assert_eq!(client.resumed_message(id), None);
    }
}
