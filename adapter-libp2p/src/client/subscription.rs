//! Live messages, as a stream.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::Stream;
use waku_machine::proto::ContentTopic;
use waku_machine::{Item, Now, SubscribeError, SubscriptionId};

use crate::error::WaitError;
use crate::shared::ClientRef;
use crate::shared::state::State;
use crate::shared::trace;
use crate::shared::wakers::Waiter;

/// The messages and gaps of some topics. It ends when the client has shut down.
///
/// Asking for the next item acknowledges those before it. With storage, whatever was not
/// acknowledged comes again after a restart. Dropping it unsubscribes. `next` is safe to cancel.
#[must_use = "dropping a subscription unsubscribes"]
pub struct Subscription {
    client: Arc<ClientRef>,
    id: SubscriptionId,
    /// An item has been handed out and not acknowledged. This is set only if there is storage.
    needs_acknowledging: bool,
}

impl Subscription {
    pub(super) fn new(client: Arc<ClientRef>, id: SubscriptionId) -> Self {
        Self { client, id, needs_acknowledging: false }
    }

    /// The id by which notifications name it.
    pub fn id(&self) -> SubscriptionId {
        self.id
    }

    /// Whether every topic is held by some Filter peer, or in relay mode, its shard has a mesh.
    pub fn is_live(&self) -> bool {
        self.client.with(|state| state.endpoint.client().is_live(self.id))
    }

    /// Waits until it is live and, with storage, until a crash can no longer lose its position.
    /// Items can be read meanwhile. Fails if the client shuts down first.
    pub fn live(&self) -> impl Future<Output = Result<(), WaitError>> + Send + use<> {
        let client = self.client.clone();
        let id = self.id;
        async move { client.live(id).await }
    }

    /// As [`Self::live`], but for no longer than `timeout`.
    pub fn live_within(
        &self,
        timeout: Duration,
    ) -> impl Future<Output = Result<(), WaitError>> + Send + use<> {
        self.client.within(timeout, self.live())
    }

    /// Waits until all that came before the subscription has been fetched or reported as a gap:
    /// from its [`since`](waku_machine::Interest::since), or from its saved position. With neither,
    /// that is at once. Fails if the client shuts down first.
    ///
    /// Those items may still be unread, and [`Self::next_ready`] takes them. Fetching stops while
    /// the subscription is full, so keep reading during the wait if the past may be larger than its
    /// [capacity](waku_machine::Config::subscription_capacity).
    pub fn caught_up(&self) -> impl Future<Output = Result<(), WaitError>> + Send + use<> {
        let client = self.client.clone();
        let id = self.id;
        async move { client.caught_up(id).await }
    }

    /// As [`Self::caught_up`], but for no longer than `timeout`.
    pub fn caught_up_within(
        &self,
        timeout: Duration,
    ) -> impl Future<Output = Result<(), WaitError>> + Send + use<> {
        self.client.within(timeout, self.caught_up())
    }

    /// As `next`, but gives `None` instead of waiting if no item has arrived.
    pub fn next_ready(&mut self) -> Option<Item> {
        let Self { client, id, needs_acknowledging } = self;
        let item = client.update(|state, now| take_item(state, now, *id, needs_acknowledging));
        item.inspect(trace::item)
    }

    /// Adds topics, from now on or from their saved positions.
    pub fn add_topics(
        &self,
        topics: impl IntoIterator<Item = ContentTopic>,
    ) -> Result<(), SubscribeError> {
        let topics: Vec<_> = topics.into_iter().collect();
        self.client.update(|state, now| state.client().add_topics(now, self.id, topics))
    }

    /// Removes topics, and forgets their saved positions.
    pub fn remove_topics(&self, topics: impl IntoIterator<Item = ContentTopic>) {
        let topics: Vec<_> = topics.into_iter().collect();
        self.client.update(|state, now| state.client().remove_topics(now, self.id, topics));
    }

    /// Compares with the Stores now, instead of at the next periodic sync.
    pub fn sync(&self) {
        self.client.update(|state, now| state.client().sync(now, self.id));
    }

    /// Acknowledges every item so far, without asking for another.
    pub fn acknowledge(&mut self) {
        self.needs_acknowledging = false;
        self.client.update(|state, now| state.client().acknowledge(now, self.id));
    }
}

impl Stream for Subscription {
    type Item = Item;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Item>> {
        let Self { client, id, needs_acknowledging } = self.get_mut();
        let waiter = Waiter::Subscription(*id);
        // An arrival removes the waker. So if the one from the last poll is still registered,
        // nothing has arrived, and it is enough to replace it. That saves reading the clocks.
        ready!(client.poll(cx, waiter.clone(), |state| {
            if state.wakers.is_waiting(&waiter) { Poll::Pending } else { Poll::Ready(()) }
        }));
        let item = ready!(client.poll_update(cx, waiter, |state, now| {
            let item = take_item(state, now, *id, needs_acknowledging);
            if item.is_some() || state.is_closed { Poll::Ready(item) } else { Poll::Pending }
        }));
        Poll::Ready(item.inspect(trace::item))
    }
}

/// Acknowledges the item before, if that is needed, and takes the next.
fn take_item(
    state: &mut State,
    now: Now,
    id: SubscriptionId,
    needs_acknowledging: &mut bool,
) -> Option<Item> {
    if *needs_acknowledging {
        state.client().acknowledge(now, id);
    }
    let item = state.client().poll_received(now, id);
    #[cfg(feature = "sim")]
    state.observe_item(item.as_ref());
    *needs_acknowledging = item.is_some() && state.has_storage();
    item
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let _waker_to_drop_outside_the_lock = self.client.update(|state, now| {
            state.client().unsubscribe(now, self.id);
            state.catching_up.remove(&self.id);
            state.wakers.take(&Waiter::Subscription(self.id))
        });
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Subscription").field(&self.id).finish()
    }
}
