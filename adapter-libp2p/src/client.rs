//! The application's handle on a client.

mod control;
mod decrypting;
mod delivery;
mod history;
#[cfg(feature = "metrics")]
mod metrics;
mod notifications;
mod quota;
mod recording;
mod replies;
mod requester;
#[cfg(feature = "encryption")]
mod rng;
mod short_sync;
mod subscription;
mod tasks;
mod topic;
mod traffic;

use std::fmt;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use waku_machine::proto::{Cipher, ContentTopic, PeerAddress, PubsubTopic};
use waku_machine::{
    Health, HealthLevel, Interest, Network, Now, Outgoing, PeerInfo, Query, QueryError, SendError,
    SendId, Stats, SubscribeError,
};

pub use self::decrypting::{Decrypted, Decrypting};
pub use self::delivery::Delivery;
pub use self::history::History;
pub use self::notifications::Notifications;
pub use self::replies::Replies;
pub use self::requester::{RequestError, Requester};
#[cfg(feature = "encryption")]
pub use self::rng::ClientRng;
pub use self::subscription::Subscription;
pub use self::topic::{Topic, TopicSendError};
use crate::channel::{self, Channel, JoinError};
use crate::error::{Error, WaitError};
use crate::shared::state::State;
use crate::shared::wakers::Waiter;
use crate::shared::{ClientRef, Shared, trace};

/// A light client on the runtime `R`. Clones are handles on the same client.
///
/// It runs until [`Self::shutdown`]. If instead every handle, subscription, query and delivery is
/// dropped, it takes its queued messages to their outcomes and then shuts down.
///
/// # Cancel safety
///
/// Every future and stream of this crate is safe to cancel, as in `select!` or under a timeout:
/// nothing is lost, and calling again goes on from the same place. A shutdown that has been polled
/// once goes on without its future. The exception is [`Requester::request`], whose future cancels
/// its send when it is dropped.
pub struct Client<R> {
    shared: Arc<ClientRef>,
    /// Where a relay client listens. It is empty for any other client.
    addresses: Arc<[PeerAddress]>,
    runtime: PhantomData<fn() -> R>,
}

impl<R> Client<R> {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self { shared: Arc::new(ClientRef(shared)), addresses: [].into(), runtime: PhantomData }
    }

    #[cfg(feature = "relay")]
    pub(crate) fn with_addresses(self, addresses: Vec<PeerAddress>) -> Self {
        Self { addresses: addresses.into(), ..self }
    }

    pub(crate) fn shared(&self) -> Arc<Shared> {
        self.shared.0.clone()
    }

    /// A clone whose type names another runtime. That is `()` for the handles that name none.
    pub(crate) fn cast<Other>(&self) -> Client<Other> {
        Client {
            shared: self.shared.clone(),
            addresses: self.addresses.clone(),
            runtime: PhantomData,
        }
    }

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
        let id = self.shared.update(|state, now| queue(state, now, message))?;
        Ok(Delivery::new(self.shared.clone(), id))
    }

    /// As [`Self::send_message`], but waits until the message can leave soon. Its time to live then
    /// starts, so a producer that is faster than the nodes or the link loses nothing in our own
    /// queue. If the future is dropped, the message has not been queued.
    pub async fn send_when_room(&self, message: Outgoing) -> Result<Delivery, SendError> {
        let attempt = |cx: &mut Context<'_>| {
            self.shared.poll_update(cx, Waiter::AnyChange, |state, now| {
                if !state.is_closed && state.client().is_backlogged(&message) {
                    return Poll::Pending;
                }
                match queue(state, now, message.clone()) {
                    Err(SendError::Full) => Poll::Pending,
                    result => Poll::Ready(result),
                }
            })
        };
        let id = poll_fn(attempt).await?;
        Ok(Delivery::new(self.shared.clone(), id))
    }

    /// The sends of an earlier run that were taken up from storage. They go out whether or not this
    /// is called, and only the first call returns them. [`Delivery::message`] tells which is which.
    pub fn resumed(&self) -> Vec<Delivery> {
        let resumed = self.shared.with(|state| std::mem::take(&mut state.resumed));
        resumed
            .into_iter()
            .map(|(id, message)| Delivery::resumed(self.shared.clone(), id, message))
            .collect()
    }

    /// Subscribes to content topics, or to an [`Interest`]. It needs no peer yet.
    pub fn subscribe(&self, interest: impl Into<Interest>) -> Result<Subscription, SubscribeError> {
        let interest = interest.into();
        let id = self.shared.update(|state, now| state.client().subscribe(now, interest))?;
        Ok(Subscription::new(self.shared.clone(), id))
    }

    /// Binds a content topic to the cipher of all that is sent and read through the result. This
    /// does not subscribe yet.
    pub fn topic(&self, content_topic: ContentTopic, cipher: impl Cipher + 'static) -> Topic {
        Topic::new(self.cast(), content_topic, cipher)
    }

    /// Joins a channel, whose messages are encrypted with `cipher`. Pass [`Plain`](crate::Plain)
    /// for no encryption, or a [`Keyring`](channel::Keyring) if the key has changed before. A first
    /// join reads the past from Stores. With storage, a later one goes on from where the channel
    /// was left. The client's driver runs the ciphers.
    pub fn join(
        &self,
        config: channel::Config,
        cipher: impl Into<channel::Keyring>,
    ) -> Result<Channel, JoinError> {
        Channel::join(self.shared.clone(), config, cipher.into())
    }

    /// Reads stored messages.
    pub fn history(&self, query: Query) -> Result<History, QueryError> {
        let id = self.shared.update(|state, now| state.client().query(now, query))?;
        Ok(History::new(self.shared.clone(), id))
    }

    /// Notifications about health, peers and subscriptions. Each call gives a stream of its own.
    pub fn notifications(&self) -> Notifications {
        Notifications::new(self.shared.0.clone())
    }

    /// The network that the client is on. [`Network::route`] gives a content topic's shard.
    pub fn network(&self) -> Network {
        self.shared.with(|state| state.endpoint.client().config().network().clone())
    }

    /// How well a shard can be used, and what is missing.
    pub fn health(&self, topic: &PubsubTopic) -> Health {
        self.shared.with(|state| state.endpoint.client().health(topic))
    }

    /// Waits until a shard is at least at `level`, for no longer than `timeout`. The client looks
    /// for that shard's peers meanwhile, even if nothing has been sent there yet.
    pub async fn wait_for_health(
        &self,
        topic: &PubsubTopic,
        level: HealthLevel,
        timeout: Duration,
    ) -> Result<Health, WaitError> {
        self.shared.update(|state, now| state.client().prepare(now, topic.clone()));
        let check = |state: &State| {
            if state.is_closed {
                return Some(Err(WaitError::Closed));
            }
            let health = state.endpoint.client().health(topic);
            (health.level() >= level).then_some(Ok(health))
        };
        self.shared.within(timeout, self.shared.wait(check)).await
    }

    /// Where a relay client listens: one address for each listener, in their order.
    pub fn addresses(&self) -> &[PeerAddress] {
        &self.addresses
    }

    /// Every known peer, as it is now. [`Self::notifications`] reports changes.
    pub fn peers(&self) -> Vec<PeerInfo> {
        self.shared.with(|state| state.endpoint.client().peers())
    }

    /// Whether discovery is looking for peers right now: a DNS tree is being read, or peers are
    /// being asked for records. While it is, [`Self::peers`] may still grow.
    pub fn is_searching(&self) -> bool {
        self.shared.with(|state| state.endpoint.client().is_searching())
    }

    /// Counters, latencies, and the sizes of tables.
    pub fn stats(&self) -> Stats {
        self.shared.with(|state| state.endpoint.client().stats())
    }

    /// Gives queued messages up to `grace` to reach their outcomes, frees the nodes' Filter slots,
    /// and waits until storage is written and released. A channel is left as soon as each of its
    /// messages is acknowledged or in a Store, and then gets up to 2 s for its last acknowledgement.
    pub async fn shutdown(&self, grace: Duration) -> Result<(), Error> {
        self.shared.update(|state, now| state.endpoint.shutdown(now, grace));
        self.closed().await
    }

    /// Waits until the client has ended. Fails if its storage or its recording failed, or if its
    /// driver was dropped.
    pub async fn closed(&self) -> Result<(), Error> {
        poll_fn(|cx| self.shared.poll_end(cx)).await
    }
}

/// Queues a message, and starts to keep its steps for its [`Delivery`].
fn queue(state: &mut State, now: Now, message: Outgoing) -> Result<SendId, SendError> {
    let id = state.client().send(now, message)?;
    state.trace(|| trace::Event::Queued(id));
    state.deliveries.insert(id, Vec::new());
    Ok(id)
}

impl<R> Clone for Client<R> {
    fn clone(&self) -> Self {
        self.cast()
    }
}

impl<R> fmt::Debug for Client<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("network", &self.network()).finish_non_exhaustive()
    }
}
