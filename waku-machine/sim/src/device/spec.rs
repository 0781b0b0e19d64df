//! What a simulated client is like, and the application on it.

use std::any::Any;
use std::fmt;

use waku_machine::channel::{self, MessageId};
use waku_machine::endpoint::ChannelKey;
use waku_machine::proto::enrtree::TreeUrl;
use waku_machine::{Config, Item, Notification, QueryId, SubscriptionId};

use super::Session;
use crate::names::NodeId;
use crate::program::Program;

/// Your own logic, on a simulated client. Each method does nothing unless you say otherwise.
///
/// The value outlives [`Fault::Kill`](crate::Fault::Kill), so that a test can keep its results
/// there, and read them with [`World::application`](crate::World::application).
/// Clear in [`Self::start`] whatever a real process would lose.
#[allow(unused_variables)]
pub trait Application: Any {
    /// The client has started, or has restarted without its subscriptions.
    fn start(&mut self, client: &mut Session) {}

    /// A subscription has yielded something. It is acknowledged when this returns.
    fn item(&mut self, client: &mut Session, subscription: SubscriptionId, item: &Item) {}

    /// A query has yielded something, or has ended.
    fn history(&mut self, client: &mut Session, query: QueryId, item: Option<&Item>) {}

    /// The client has reported a change, such as a step of a send or the loss of a peer.
    fn notification(&mut self, client: &mut Session, notification: &Notification) {}

    /// A [joined](Session::join) channel has yielded an item. It is acknowledged when this returns.
    fn channel_item(&mut self, client: &mut Session, channel: ChannelKey, item: &channel::Item) {}

    /// A message that was [sent in a channel](Session::send_in_channel) has taken a step.
    fn channel_progress(
        &mut self,
        client: &mut Session,
        channel: ChannelKey,
        message: &MessageId,
        progress: &channel::Progress,
    ) {
    }

    /// The time given to [`Session::wake_after`] has passed.
    fn wake(&mut self, client: &mut Session) {}
}

/// A client to add to a [`World`](crate::World).
#[must_use]
pub struct ClientSpec {
    /// Makes the client's settings from those that name only the network and the nodes.
    pub(super) configure: Box<dyn FnOnce(Config) -> Config>,
    /// The nodes that the client knows. `None` stands for all that were added before it.
    pub(super) nodes: Option<Vec<NodeId>>,
    /// A DNS tree that lists the nodes. With it, the client is not given their addresses.
    pub(super) tree: Option<TreeUrl>,
    pub(super) storage: bool,
    /// See [`Self::lazy_negotiation`].
    pub(super) lazy: bool,
    pub(super) recorded: bool,
    pub(super) audited: bool,
    pub(super) application: Option<Box<dyn Application>>,
    pub(super) program: Option<Box<dyn Program>>,
}

impl Default for ClientSpec {
    fn default() -> Self {
        let configure = Box::new(|config| config);
        Self {
            configure,
            nodes: None,
            tree: None,
            storage: false,
            lazy: true,
            recorded: false,
            audited: false,
            application: None,
            program: None,
        }
    }
}

impl ClientSpec {
    /// A client with the default settings, which knows every node added before it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Changes its settings. They already name the network and the nodes.
    pub fn configure(self, change: impl FnOnce(Config) -> Config + 'static) -> Self {
        let earlier = self.configure;
        Self { configure: Box::new(|config| change(earlier(config))), ..self }
    }

    /// Gives it the addresses of only these nodes.
    pub fn nodes(self, nodes: impl IntoIterator<Item = NodeId>) -> Self {
        Self { nodes: Some(nodes.into_iter().collect()), ..self }
    }

    /// Has it find its nodes in the tree that [`World::announce_nodes`](crate::World::announce_nodes)
    /// has returned. The oracle expects as much as if it had been given their addresses.
    pub fn discovering(self, tree: TreeUrl) -> Self {
        Self { tree: Some(tree), ..self }
    }

    /// Whether it saves its state, and restarts from it. Default: off.
    pub fn storage(self, on: bool) -> Self {
        Self { storage: on, ..self }
    }

    /// Whether its writes leave together with the proposal of their protocol. If not, a stream is
    /// opened, and its writes leave, one round trip later, and a dial takes two more. Default: on.
    pub fn lazy_negotiation(self, on: bool) -> Self {
        Self { lazy: on, ..self }
    }

    /// Whether it keeps a [recording](crate::World::recording) of its latest run. Default: off.
    pub fn recorded(self, on: bool) -> Self {
        Self { recorded: on, ..self }
    }

    /// Whether every part of the client is driven after each call, to check that this changes
    /// nothing. That finds a missed wake-up, and makes the client several times slower. Default: off.
    pub fn audited(self, on: bool) -> Self {
        Self { audited: on, ..self }
    }

    /// Runs `application` on it.
    pub fn application(self, application: impl Application) -> Self {
        Self { application: Some(Box::new(application)), program: None, ..self }
    }

    /// Runs an async application on it, which `sim::app` of an adapter has made into a program.
    ///
    /// The application then makes all calls on the client, so [`World::client`](crate::World::client)
    /// and [`World::machine`](crate::World::machine) are not for it, and the oracle does not judge it.
    pub fn program(self, program: impl Program) -> Self {
        Self { program: Some(Box::new(program)), application: None, ..self }
    }
}

impl fmt::Debug for ClientSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientSpec")
            .field("nodes", &self.nodes)
            .field("storage", &self.storage)
            .field("lazy", &self.lazy)
            .finish_non_exhaustive()
    }
}
