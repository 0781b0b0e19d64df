//! What a recording says of one call. The names of these fields and variants are the stored format.

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt::Display;
use core::task::Poll;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::{Bytes, ContentTopic, PeerAddress, PeerId, PubsubTopic};

use crate::{
    Changes, Command, Event, Instant, Interest, Item, Notification, Now, Outgoing, Query, QueryId,
    SendId, SubscriptionId,
};

/// One call that could change a [`Client`](crate::Client).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The time that the call gave, or else that of the last call which gave one.
    pub now: Now,
    /// What was called.
    pub call: Call,
    /// What it returned.
    pub output: Option<Output>,
    /// The client's deadline afterwards.
    pub deadline: Option<Instant>,
}

/// The method of [`Client`](crate::Client) with this name, and its arguments.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each is documented as a method")]
pub enum Call {
    Handle(Event),
    HandleTimeout,
    PollCommand,
    PollNotification,
    Send(Outgoing),
    Cancel(SendId),
    Subscribe(Interest),
    AddTopics(SubscriptionId, Vec<ContentTopic>),
    RemoveTopics(SubscriptionId, Vec<ContentTopic>),
    Unsubscribe(SubscriptionId),
    Sync(SubscriptionId),
    PollReceived(SubscriptionId),
    Acknowledge(SubscriptionId),
    Query(Query),
    PollHistory(QueryId),
    CancelQuery(QueryId),
    NetworkChanged,
    Reconnect,
    Pause,
    Resume,
    SetMetered(bool),
    AddPeer(PeerAddress),
    RemovePeer(PeerId),
    Prepare(PubsubTopic),
    Shutdown(Duration),
    PollSave,
    HandleSaved,
}

/// What a call returned, if anything.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Output {
    /// For the network.
    Command(Command),
    /// For the application.
    Notification(Notification),
    /// From a subscription or a query.
    Item(Item),
    /// A query has no more.
    End,
    /// A message was queued.
    Queued(SendId),
    /// A subscription was made.
    Subscribed(SubscriptionId),
    /// A query was opened.
    Queried(QueryId),
    /// The call failed, in these words.
    Refused(String),
    /// For storage: keys, each with its new value or none.
    Save(Vec<(Bytes, Option<Bytes>)>),
}

/// A return type of [`Client`](crate::Client).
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
