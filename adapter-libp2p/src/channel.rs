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
//!         println!("{item:?}"); // a message, after all that its author had; or word of a lost one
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
pub use waku_machine::channel::{
    ChannelId, Config, Failure, Item, Lost, MessageId, Outcome, ParticipantId, Progress, Received,
    RestoreError, SendError, Stats,
};
use waku_machine::{ConfigError, Now};

pub use self::sender::{Delivery, Sender};
use crate::error::WaitError;
use crate::shared::ClientRef;
use crate::shared::seats::ChannelState;
use crate::shared::state::State;

/// Why a channel could not be joined.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JoinError {
    /// A setting cannot be used.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// What storage holds of it cannot be used, and has been left as it was.
    #[error(transparent)]
    Restore(#[from] RestoreError),
    /// The client cannot carry it.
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

/// The items of one channel, in causal order. It ends when the client has shut down.
///
/// Keep reading it, even if only to drop the items: once it is full, acknowledgements stop too. Asking
/// for the next item acknowledges those before it. The channel is left, and its pending sends end,
/// when this and all its senders and deliveries have been dropped. `next` is safe to cancel.
#[must_use = "dropping a channel leaves it"]
pub struct Channel {
    sender: Sender,
}

/// The application's client on one seat.
struct ChannelHandle {
    client: Arc<ClientRef>,
    key: u64,
}

impl Channel {
    pub(crate) fn new(client: Arc<ClientRef>, key: u64) -> Self {
        Self { sender: Sender(Arc::new(ChannelHandle { client, key })) }
    }

    /// The way to send. Clone it for another task.
    pub fn sender(&self) -> &Sender {
        &self.sender
    }

    /// Who we are in the channel.
    pub fn participant(&self) -> ParticipantId {
        self.sender.0.look(|seat| seat.member.channel().participant().clone())
    }

    /// The Lamport times and ids of what has been sent or delivered, in the order that is the same for
    /// every participant.
    pub fn log(&self) -> Vec<(u64, MessageId)> {
        let owned = |(clock, id): (u64, &MessageId)| (clock, id.clone());
        self.sender.0.look(|seat| seat.member.channel().log().into_iter().map(owned).collect())
    }

    /// Counters, among them of payloads that did not decrypt.
    pub fn stats(&self) -> Stats {
        self.sender.0.look(|seat| seat.member.channel().stats())
    }

    /// Waits until its topic is live. Fails if the client shuts down first.
    pub fn live(&self) -> impl Future<Output = Result<(), WaitError>> + Send + use<> {
        let id = self.sender.0.look(|seat| seat.member.subscription());
        let client = self.sender.0.client.clone();
        async move { client.live(id.ok_or(WaitError::Closed)?).await }
    }

    /// As [`Self::live`], but for no longer than `timeout`.
    pub fn live_within(
        &self,
        timeout: Duration,
    ) -> impl Future<Output = Result<(), WaitError>> + Send + use<> {
        self.sender.0.client.within(timeout, self.live())
    }

    /// Acknowledges every item so far, without asking for another.
    pub fn acknowledge(&mut self) {
        self.sender.0.update(|seat, _| {
            if seat.next.is_none() {
                seat.member.channel_mut().acknowledge();
            }
        });
    }

    /// Leaves at once, ending its pending sends, and waits until storage has all. It can be joined
    /// again when its senders and deliveries have been dropped too.
    pub async fn leave(self) {
        let client = self.sender.0.client.clone();
        client.update(|state, now| self.sender.0.leave(state, now));
        drop(self);
        client.saved().await;
    }
}

impl Stream for Channel {
    type Item = Item;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Item>> {
        self.sender.0.update(|seat, _| {
            let item = seat.next.take().or_else(|| {
                let channel = seat.member.channel_mut();
                channel.acknowledge();
                channel.poll_received()
            });
            let is_pending = item.is_none() && seat.member.subscription().is_some();
            seat.reader = is_pending.then(|| cx.waker().clone());
            if is_pending { Poll::Pending } else { Poll::Ready(item) }
        })
    }
}

impl fmt::Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Channel").field(&self.sender).finish()
    }
}

impl ChannelHandle {
    fn look<T>(&self, look: impl FnOnce(&mut ChannelState) -> T) -> T {
        look(self.client.lock().seats.get(self.key))
    }

    fn update<T>(&self, change: impl FnOnce(&mut ChannelState, Now) -> T) -> T {
        self.client.update(|state, now| change(state.seats.get(self.key), now))
    }

    fn leave(&self, state: &mut State, now: Now) {
        state.seats.get(self.key).member.leave(now, &mut state.machine);
    }
}

impl Drop for ChannelHandle {
    fn drop(&mut self) {
        self.client.update(|state, now| {
            self.leave(state, now);
            state.seats.get(self.key).is_abandoned = true;
        });
    }
}
