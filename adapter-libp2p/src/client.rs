//! The application's handle on a client.

mod control;
mod decrypting;
mod delivery;
mod history;
pub(crate) mod notifications;
mod subscription;
pub(crate) mod wrong_key;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use waku_machine::proto::{Cipher, ContentTopic, NetworkDescription, PeerAddress, PubsubTopic};
use waku_machine::{
    Health, HealthLevel, Interest, Network, Now, Outgoing, PeerInfo, Preset, Query, QueryError,
    SendError, Stats, SubscribeError,
};

pub use self::decrypting::{Decrypted, Decrypting};
pub use self::delivery::Delivery;
pub use self::history::History;
pub use self::notifications::Notifications;
pub use self::subscription::Subscription;
use crate::builder::Builder;
use crate::channel::{self, Channel, JoinError};
use crate::error::{Error, WaitError};
use crate::runtime::Runtime;
use crate::shared::ClientRef;
use crate::shared::state::State;
use crate::shared::trace;

/// A light client on the runtime `R`. Clones are handles on the same client.
///
/// It runs until [`Self::shutdown`]. If instead every handle, subscription, query and delivery is
/// dropped, it takes its queued messages to their outcomes and then shuts down.
///
/// # Cancel safety
///
/// Every future and stream of this crate is safe to cancel, as in `select!` or under a timeout:
/// nothing is lost, and calling again goes on from the same place. A shutdown that has been polled
/// once goes on without its future.
pub struct Client<R> {
    pub(crate) client: Arc<ClientRef>,
    pub(crate) addresses: Arc<[PeerAddress]>,
    pub(crate) runtime: PhantomData<fn() -> R>,
}

impl<R: Runtime + Default> Client<R> {
    /// Starts to describe a client. [`Builder::new`] takes a runtime that has no default.
    pub fn builder(network: Network) -> Builder<R> {
        Builder::new(R::default(), network)
    }

    /// Starts to describe a client on the network of a preset, with its peers.
    pub fn builder_for_preset(preset: Preset) -> Builder<R> {
        Self::builder(preset.network()).configure(|config| config.preset(preset))
    }

    /// Starts to describe a client on the network that a file describes, with its peers.
    pub fn builder_for(description: &NetworkDescription) -> Builder<R> {
        Self::builder(description.into()).configure(|config| config.description(description))
    }
}

impl<R> Client<R> {
    /// Queues a message, or refuses it at once. It never waits.
    pub fn send(
        &self,
        topic: ContentTopic,
        payload: impl Into<Bytes>,
    ) -> Result<Delivery, SendError> {
        self.send_message(Outgoing::new(topic, payload))
    }

    /// As [`Self::send`], for a message with a shard, `meta` or other settings of its own.
    pub fn send_message(&self, message: Outgoing) -> Result<Delivery, SendError> {
        self.client.update(|state, now| self.queue(state, now, message))
    }

    /// As [`Self::send_message`], but waits until the message can leave soon. Its time to live then
    /// starts, so a producer that is faster than the nodes or the link loses nothing in our own
    /// queue. If the future is dropped, the message has not been queued.
    pub async fn send_when_room(&self, message: Outgoing) -> Result<Delivery, SendError> {
        let attempt = |cx: &mut Context<'_>| {
            self.client.update(|state, now| {
                if !state.closed && state.machine.is_backlogged(&message) {
                    return state.wait(cx);
                }
                match self.queue(state, now, message.clone()) {
                    Err(SendError::Full) => state.wait(cx),
                    result => Poll::Ready(result),
                }
            })
        };
        std::future::poll_fn(attempt).await
    }

    /// The sends of an earlier run that were taken up from storage. They go out whether or not this
    /// is called, and only the first call returns them. [`Delivery::message`] tells which is which.
    pub fn resumed(&self) -> Vec<Delivery> {
        let resumed = std::mem::take(&mut self.client.lock().resumed);
        resumed
            .into_iter()
            .map(|(id, message)| Delivery::resumed(self.client.clone(), id, message))
            .collect()
    }

    /// Subscribes to content topics, or to an [`Interest`]. It needs no peer yet.
    pub fn subscribe(&self, interest: impl Into<Interest>) -> Result<Subscription, SubscribeError> {
        let interest = interest.into();
        let id = self.client.update(|state, now| state.machine.subscribe(now, interest))?;
        Ok(Subscription::new(self.client.clone(), id))
    }

    /// Joins a channel, whose messages go inside `cipher`; [`Plain`](crate::Plain) is none. With
    /// storage, it goes on from where it was left.
    pub fn join(
        &self,
        config: channel::Config,
        cipher: impl Cipher + 'static,
    ) -> Result<Channel, JoinError> {
        let key = self
            .client
            .update(|state, now| state.seats.join(now, &mut state.machine, config, cipher))?;
        Ok(Channel::new(self.client.clone(), key))
    }

    /// Reads stored messages.
    pub fn history(&self, query: Query) -> Result<History, QueryError> {
        let id = self.client.update(|state, now| state.machine.query(now, query))?;
        Ok(History::new(self.client.clone(), id))
    }

    /// News of health, peers and subscriptions. Each call gives a stream of its own.
    pub fn notifications(&self) -> Notifications {
        Notifications::new(self.client.0.clone())
    }

    /// The network that the client is on. [`Network::route`] gives a content topic's shard.
    pub fn network(&self) -> Network {
        self.client.lock().machine.config().network().clone()
    }

    /// How well a shard can be used, and what is missing.
    pub fn health(&self, topic: &PubsubTopic) -> Health {
        self.client.lock().machine.health(topic)
    }

    /// Waits until a shard is at least at `level`, for no longer than `timeout`. The client looks for
    /// that shard's peers meanwhile, even if nothing has been sent there yet.
    pub async fn wait_for_health(
        &self,
        topic: &PubsubTopic,
        level: HealthLevel,
        timeout: Duration,
    ) -> Result<Health, WaitError> {
        self.client.update(|state, now| state.machine.prepare(now, topic.clone()));
        let check = |state: &State| match state.machine.health(topic) {
            _ if state.closed => Some(Err(WaitError::Closed)),
            health => (health.level() >= level).then_some(Ok(health)),
        };
        self.client.within(timeout, self.client.wait(check)).await
    }

    /// Where a relay client listens: one address for each listener, in their order.
    pub fn addresses(&self) -> &[PeerAddress] {
        &self.addresses
    }

    /// Every known peer, as it is now. [`Self::notifications`] reports changes.
    pub fn peers(&self) -> Vec<PeerInfo> {
        self.client.lock().machine.peers()
    }

    /// Counters, latencies, and the sizes of tables.
    pub fn stats(&self) -> Stats {
        self.client.lock().machine.stats()
    }

    /// Gives queued messages up to `grace` to reach their outcomes, frees the nodes' Filter slots,
    /// and waits until storage is written and released. Channels are left at once, and get up to 2 s for
    /// their last acknowledgements.
    pub async fn shutdown(&self, grace: Duration) -> Result<(), Error> {
        self.client.update(|state, now| state.shutdown(now, grace));
        self.closed().await
    }

    /// Waits until the client has ended. Fails if its storage or recording did, or its driver was
    /// dropped.
    pub async fn closed(&self) -> Result<(), Error> {
        self.client.wait(State::end).await
    }

    fn queue(&self, state: &mut State, now: Now, message: Outgoing) -> Result<Delivery, SendError> {
        let id = state.machine.send(now, message)?;
        trace::queued(id);
        state.deliveries.insert(id, Default::default());
        Ok(Delivery::new(self.client.clone(), id))
    }
}

impl<R> Clone for Client<R> {
    fn clone(&self) -> Self {
        Self {
            client: self.client.clone(),
            addresses: self.addresses.clone(),
            runtime: PhantomData,
        }
    }
}

impl<R> fmt::Debug for Client<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("network", &self.network()).finish_non_exhaustive()
    }
}
