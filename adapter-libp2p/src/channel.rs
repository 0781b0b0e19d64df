//! Channels: delivery in causal order that detects and repairs loss from end to end.
//!
//! ```
//! use waku_adapter_libp2p::{Client, Plain, Runtime, StreamExt, channel};
//!
//! async fn greet(client: Client<impl Runtime>) -> Result<(), Box<dyn std::error::Error>> {
//!     let config = channel::Config::new("/toychat/2/lobby/proto".parse()?, "lobby".parse()?);
//!     let mut lobby = client.join(config, Plain)?;
//!     lobby.sender().send("hello")?;
//!     while let Some(item) = lobby.next().await {
//!         println!("{item:?}"); // a message, after all that its author had; or a notice of a lost one
//!     }
//!     Ok(())
//! }
//! ```

mod sender;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, io};

use futures::Stream;
use waku_machine::ConfigError;
pub use waku_machine::channel::{
    Acknowledged, Arriving, CatchUp, ChannelId, Config, Failure, Gap, GapCause, Item, Keyring,
    LogEntry, Lost, MessageId, Outcome, ParticipantId, Progress, Received, RestoreError, SendError,
    Stats,
};
use waku_machine::endpoint::{self, ChannelKey};

pub use self::sender::{Delivery, Sender};
use crate::driver::ciphers::CipherWork;
use crate::error::WaitError;
use crate::shared::ClientRef;
use crate::shared::state::{ChannelState, State};
use crate::shared::wakers::Waiter;

/// Why looking a channel up by the key in its handle cannot fail.
const HAS_HANDLE: &str = "a channel is removed only when its handle is dropped";

/// Why a channel could not be joined.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JoinError {
    /// A setting of the channel cannot be used.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// What storage holds of the channel cannot be used, and has been left as it was.
    #[error(transparent)]
    Restore(#[from] RestoreError),
    /// The client cannot carry the channel.
    #[error(transparent)]
    Client(#[from] waku_machine::channel::JoinError),
    /// The client is in that channel, or has storage and is in another on the same content topic.
    #[error(
        "the client is already in a channel on that topic: leave it first, or use another topic"
    )]
    InUse,
    /// The operating system gave no random bytes.
    #[error("the operating system refused: {0}")]
    System(#[source] Arc<io::Error>),
}

impl From<endpoint::JoinError> for JoinError {
    fn from(error: endpoint::JoinError) -> Self {
        match error {
            endpoint::JoinError::Config(error) => Self::Config(error),
            endpoint::JoinError::Restore(error) => Self::Restore(error),
            endpoint::JoinError::Client(error) => Self::Client(error),
            endpoint::JoinError::InUse => Self::InUse,
        }
    }
}

/// The items of one channel, in causal order. It ends when the client has shut down.
///
/// Keep reading it, even if only to drop the items: once it is full, acknowledgements stop too.
/// Asking for the next item acknowledges those before it. The channel is left, and its pending
/// sends end, when this and all its senders and deliveries have been dropped. `next` is safe to
/// cancel.
#[must_use = "dropping a channel leaves it"]
pub struct Channel {
    sender: Sender,
}

/// What a channel, its senders and its deliveries share. Dropping it removes the channel.
struct ChannelHandle {
    client: Arc<ClientRef>,
    key: ChannelKey,
}

impl Channel {
    pub(crate) fn join(
        client: Arc<ClientRef>,
        config: Config,
        keyring: Keyring,
    ) -> Result<Self, JoinError> {
        let seed = client.environment.random_seed();
        let seed = seed.map_err(|error| JoinError::System(error.into()))?;
        let keys = keyring.info();
        // If joining fails, the ciphers stay here, and so are not dropped under the lock.
        let mut keyring = Some(keyring);
        let key = client.update(|state, now| {
            let key = state.endpoint.join(now, config, seed, keys)?;
            if let Some(keyring) = keyring.take() {
                state.cipher_work.push(CipherWork::Add(key, keyring));
            }
            let joined = state.endpoint.channel(key).expect("it has just been joined");
            let resumed: Vec<_> = joined.pending_sends().cloned().collect();
            let deliveries = resumed.iter().map(|id| (id.clone(), Vec::new())).collect();
            state.channels.insert(key, ChannelState { deliveries, resumed });
            Ok::<_, JoinError>(key)
        })?;
        Ok(Self { sender: Sender { channel: Arc::new(ChannelHandle { client, key }) } })
    }

    /// The handle for sending. Clone it for another task.
    pub fn sender(&self) -> &Sender {
        &self.sender
    }

    /// Our id in the channel.
    pub fn participant(&self) -> ParticipantId {
        self.handle().inspect(|channel| channel.participant().clone())
    }

    /// The Lamport times and ids of what has been sent or delivered, in the order that is the same
    /// for every participant.
    pub fn log(&self) -> Vec<(u64, MessageId)> {
        let owned = |(clock, id): (u64, &MessageId)| (clock, id.clone());
        self.handle().inspect(|channel| channel.log().into_iter().map(owned).collect())
    }

    /// As [`Self::log`], with each message's author and content. A message enters the log before it
    /// is read, so one that is here may still come as an item.
    pub fn log_entries(&self) -> Vec<LogEntry> {
        self.handle().inspect(|channel| channel.log_entries())
    }

    /// The longest content that can be sent.
    pub fn max_content_len(&self) -> usize {
        self.sender.max_content_len()
    }

    /// Counters, among them that of payloads that did not decrypt.
    pub fn stats(&self) -> Stats {
        self.handle().inspect(|channel| channel.stats())
    }

    /// Waits until its topic is live. Fails if the client shuts down first.
    pub fn live(&self) -> impl Future<Output = Result<(), WaitError>> + Send + use<> {
        let client = self.handle().client.clone();
        let id = client.with(|state| state.endpoint.subscription(self.handle().key));
        async move { client.live(id.ok_or(WaitError::Closed)?).await }
    }

    /// As [`Self::live`], but for no longer than `timeout`.
    pub fn live_within(
        &self,
        timeout: Duration,
    ) -> impl Future<Output = Result<(), WaitError>> + Send + use<> {
        self.handle().client.within(timeout, self.live())
    }

    /// Waits until all that was said before this join has been delivered or reported. Those items
    /// may still be unread, and [`Self::next_ready`] takes them. The past is read only while the
    /// channel has room, so keep reading during the wait if it may be long.
    ///
    /// Fails with [`WaitError::NoStore`] if no Store has answered. The channel goes on trying.
    pub fn caught_up(&self) -> impl Future<Output = Result<(), WaitError>> + Send + use<> {
        let ChannelHandle { client, key } = self.handle();
        let client = client.clone();
        let key = *key;
        let check = move |state: &State| match state.endpoint.catch_up(key) {
            Some(CatchUp::Done) => Some(Ok(())),
            _ if state.endpoint.subscription(key).is_none() => Some(Err(WaitError::Closed)),
            Some(CatchUp::NoStore) => Some(Err(WaitError::NoStore)),
            _ => None,
        };
        async move { client.wait(check).await }
    }

    /// As [`Self::caught_up`], but for no longer than `timeout`.
    pub fn caught_up_within(
        &self,
        timeout: Duration,
    ) -> impl Future<Output = Result<(), WaitError>> + Send + use<> {
        self.handle().client.within(timeout, self.caught_up())
    }

    /// As `next`, but gives `None` instead of waiting if no item has arrived.
    pub fn next_ready(&mut self) -> Option<Item> {
        let ChannelHandle { client, key } = self.handle();
        client.update(|state, _| {
            state.endpoint.acknowledge(*key);
            state.endpoint.poll_received(*key)
        })
    }

    /// Acknowledges every item so far, without asking for another.
    pub fn acknowledge(&mut self) {
        let ChannelHandle { client, key } = self.handle();
        client.update(|state, _| state.endpoint.acknowledge(*key));
    }

    /// Leaves at once, which ends its pending sends, and waits until its state is durable. The
    /// channel can be joined again when its senders and deliveries have been dropped too.
    pub async fn leave(self) {
        let client = self.handle().client.clone();
        client.update(|state, now| state.endpoint.leave(now, self.handle().key));
        drop(self);
        // If the client ends first, `Client::closed` says why.
        let _ = client.saved().await;
    }

    /// Leaves at once, and deletes all that storage holds of the channel, its pending sends
    /// included. It waits until that is durable, and fails if the client ends first. Joining the
    /// channel again is a first join.
    pub async fn forget(self) -> Result<(), WaitError> {
        let client = self.handle().client.clone();
        client.update(|state, now| state.endpoint.forget(now, self.handle().key));
        drop(self);
        client.saved().await
    }

    fn handle(&self) -> &ChannelHandle {
        &self.sender.channel
    }
}

impl Stream for Channel {
    type Item = Item;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Item>> {
        let ChannelHandle { client, key } = self.handle();
        client.poll_update(cx, Waiter::Channel(*key), |state, _| {
            state.endpoint.acknowledge(*key);
            let item = state.endpoint.poll_received(*key);
            let has_left = state.endpoint.subscription(*key).is_none();
            if item.is_some() || has_left { Poll::Ready(item) } else { Poll::Pending }
        })
    }
}

impl fmt::Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Channel").field(&self.sender).finish()
    }
}

impl ChannelHandle {
    /// Reads the channel's machine under the lock.
    fn inspect<T>(&self, read: impl FnOnce(&waku_machine::channel::Channel) -> T) -> T {
        self.client.with(|state| read(state.endpoint.channel(self.key).expect(HAS_HANDLE)))
    }

    fn state<'a>(&self, state: &'a mut State) -> &'a mut ChannelState {
        state.channels.get_mut(&self.key).expect(HAS_HANDLE)
    }
}

impl Drop for ChannelHandle {
    fn drop(&mut self) {
        let _waker_to_drop_outside_the_lock = self.client.update(|state, now| {
            state.endpoint.remove(now, self.key);
            state.channels.remove(&self.key);
            state.wakers.wake(&Waiter::AnyChange);
            state.wakers.take(&Waiter::Channel(self.key))
        });
    }
}
