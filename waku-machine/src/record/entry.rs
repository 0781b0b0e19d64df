//! One recorded call. The names of these fields and variants are part of the stored format.

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt::Display;
use core::task::Poll;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::{Bytes, ContentTopic, PeerAddress, PeerId, PubsubTopic};

#[cfg(doc)]
use crate::Client;
use crate::{
    Changes, Command, Event, Instant, Interest, Item, Notification, Now, Outgoing, Query, QueryId,
    SendId, SubscriptionId,
};

/// One call that could change a [`Client`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The time that was passed to the call. For a call that takes no time, it is the latest time
    /// that was passed before it.
    pub now: Now,
    /// The method that was called, with its arguments.
    pub call: Call,
    /// What the call returned, if anything.
    pub output: Option<Output>,
    /// What [`Client::poll_timeout`] returned after the call.
    pub deadline: Option<Instant>,
}

/// A call to a [`Client`]: the method and its arguments, apart from the time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Call {
    /// A call to [`Client::handle`].
    Handle(Event),
    /// A call to [`Client::handle_timeout`].
    HandleTimeout,
    /// A call to [`Client::poll_command`].
    PollCommand,
    /// A call to [`Client::poll_notification`].
    PollNotification,
    /// A call to [`Client::send`].
    Send(Outgoing),
    /// A call to [`Client::cancel`].
    Cancel(SendId),
    /// A call to [`Client::subscribe`].
    Subscribe(Interest),
    /// A call to [`Client::add_topics`].
    AddTopics(SubscriptionId, Vec<ContentTopic>),
    /// A call to [`Client::remove_topics`].
    RemoveTopics(SubscriptionId, Vec<ContentTopic>),
    /// A call to [`Client::unsubscribe`].
    Unsubscribe(SubscriptionId),
    /// A call to [`Client::sync`].
    Sync(SubscriptionId),
    /// A call to [`Client::poll_received`].
    PollReceived(SubscriptionId),
    /// A call to [`Client::acknowledge`].
    Acknowledge(SubscriptionId),
    /// A call to [`Client::query`].
    Query(Query),
    /// A call to [`Client::poll_history`].
    PollHistory(QueryId),
    /// A call to [`Client::cancel_query`].
    CancelQuery(QueryId),
    /// A call to [`Client::network_changed`].
    NetworkChanged,
    /// A call to [`Client::reconnect`].
    Reconnect,
    /// A call to [`Client::pause`].
    Pause,
    /// A call to [`Client::resume`].
    Resume,
    /// A call to [`Client::set_metered`].
    SetMetered(bool),
    /// A call to [`Client::add_peer`].
    AddPeer(PeerAddress),
    /// A call to [`Client::remove_peer`].
    RemovePeer(PeerId),
    /// A call to [`Client::prepare`].
    Prepare(PubsubTopic),
    /// A call to [`Client::shutdown`].
    Shutdown(Duration),
    /// A call to [`Client::poll_save`].
    PollSave,
    /// A call to [`Client::handle_saved`].
    HandleSaved,
    /// A call to [`Client::record_note`], with the bytes of the note.
    Note(Bytes),
    /// A call to [`Client::set_low_power`].
    SetLowPower(bool),
    /// The client's part in [`Endpoint::short_sync`](crate::endpoint::Endpoint::short_sync).
    BeginShortSync(Duration),
}

/// What a call returned, if anything.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Output {
    /// The call returned a command for the network.
    Command(Command),
    /// The call returned a notification for the application.
    Notification(Notification),
    /// The call returned an item from a subscription or a query.
    Item(Item),
    /// A query has returned all of its items.
    End,
    /// A message was queued.
    Queued(SendId),
    /// A subscription was made.
    Subscribed(SubscriptionId),
    /// A query was opened.
    Queried(QueryId),
    /// The call failed with this error message.
    Refused(String),
    /// The call returned changes for storage: each key with its new value, or with `None` to delete
    /// it.
    Save(Vec<(Bytes, Option<Bytes>)>),
}

/// Converts what a method of [`Client`] returns into its recorded form.
pub(crate) trait Returned {
    fn output(&self) -> Option<Output>;
}

macro_rules! returned {
    ($($name:ty => $variant:ident),*) => {$(
        impl Returned for $name {
            fn output(&self) -> Option<Output> {
                Some(Output::$variant(self.clone()))
            }
        }
    )*};
}

returned! {
    Command => Command,
    Notification => Notification,
    Item => Item,
    SendId => Queued,
    SubscriptionId => Subscribed,
    QueryId => Queried
}

impl Returned for () {
    fn output(&self) -> Option<Output> {
        None
    }
}

impl Returned for Changes {
    fn output(&self) -> Option<Output> {
        Some(Output::Save(self.iter().map(|(key, value)| (key.clone(), value.cloned())).collect()))
    }
}

impl Returned for Poll<Option<Item>> {
    fn output(&self) -> Option<Output> {
        match self {
            Poll::Ready(item) => item.output().or(Some(Output::End)),
            Poll::Pending => None,
        }
    }
}

impl<T: Returned> Returned for Option<T> {
    fn output(&self) -> Option<Output> {
        self.as_ref()?.output()
    }
}

impl<T: Returned, E: Display> Returned for Result<T, E> {
    fn output(&self) -> Option<Output> {
        self.as_ref().map_or_else(|error| Some(Output::Refused(error.to_string())), T::output)
    }
}
