//! A service node on real sockets.

mod driver;
mod record;

use std::fmt;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex, PoisonError};

use futures::FutureExt;
use futures::channel::oneshot;
use waku_machine::Network;
use waku_machine::proto::{Address, NodeRecord, PeerAddress, PubsubTopic};
use waku_machine::service::{Node as Machine, NodeConfig};

pub use self::driver::NodeDriver;
use crate::driver::timer::Timer;
use crate::environment::Environment;
use crate::error::Error;
use crate::peer_key::PeerKey;
use crate::relay::{self, RelaySwarm};
use crate::runtime::Runtime;
use crate::system::System;
use crate::transport::{Tls, listening};

/// A node that relays, and serves LightPush, Filter and Store. Dropping it stops it.
///
/// It is meant for development and tests: its archive is in memory, and it has no RLN.
#[must_use = "dropping a node stops it"]
pub struct Node<R> {
    key: PeerKey,
    addresses: Vec<PeerAddress>,
    record: NodeRecord,
    machine: Arc<Mutex<Machine>>,
    /// Dropping it tells the driver to stop.
    stop: oneshot::Sender<()>,
    /// Cancelled once the driver is gone, and its sockets with it.
    stopped: oneshot::Receiver<()>,
    runtime: PhantomData<fn() -> R>,
}

impl<R: Runtime + Default> Node<R> {
    /// Starts to describe a node. [`NodeBuilder::new`] takes a runtime that has no default.
    pub fn builder(network: Network) -> NodeBuilder<R> {
        NodeBuilder::new(R::default(), network)
    }
}

impl<R> Node<R> {
    /// Where clients find it: one address for each listener, in their order.
    pub fn addresses(&self) -> &[PeerAddress] {
        &self.addresses
    }

    /// Its record, which it also gives out by peer exchange.
    pub fn record(&self) -> &NodeRecord {
        &self.record
    }

    /// Its key, with which it can be started again under the same id.
    pub fn key(&self) -> &PeerKey {
        &self.key
    }

    /// How many relay peers are in its mesh for `topic`.
    pub fn mesh_size(&self, topic: &PubsubTopic) -> usize {
        self.machine.lock().unwrap_or_else(PoisonError::into_inner).mesh_size(topic).unwrap_or(0)
    }

    /// Stops it as a crash would, and waits until its ports are free.
    pub async fn stop(self) {
        drop(self.stop);
        let _cancelled = self.stopped.await;
    }
}

impl<R> fmt::Debug for Node<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node").field("addresses", &self.addresses).finish_non_exhaustive()
    }
}

/// Describes a [`Node`]. The settings are checked when it is made.
#[must_use]
pub struct NodeBuilder<R> {
    runtime: R,
    config: NodeConfig,
    key: Option<PeerKey>,
    listeners: Vec<Address>,
    announced: Vec<Address>,
    tls: Tls,
}

impl<R: Runtime> NodeBuilder<R> {
    /// Starts to describe a node with the default settings, a new key, no listener and no peers.
    pub fn new(runtime: R, network: Network) -> Self {
        Self {
            runtime,
            config: NodeConfig::new(network),
            key: None,
            listeners: Vec::new(),
            announced: Vec::new(),
            tls: Tls::default(),
        }
    }

    /// Adds a TCP or WebSocket listener. Port 0 takes any free port, and `/wss` needs
    /// [`Self::tls`].
    pub fn listen(mut self, address: Address) -> Self {
        self.listeners.push(address);
        self
    }

    /// Adds an address to its record, which then has none of those that it listens on. A node that
    /// listens on 0.0.0.0, or behind a proxy, cannot be found without one.
    pub fn announce(mut self, address: Address) -> Self {
        self.announced.push(address);
        self
    }

    /// Sets the certificate of its `/wss` listeners, and whom its own dials trust.
    pub fn tls(self, tls: Tls) -> Self {
        Self { tls, ..self }
    }

    /// Adds relay peers, which are dialled and redialled for ever.
    pub fn peers(self, addresses: impl IntoIterator<Item = PeerAddress>) -> Self {
        self.configure(|config| addresses.into_iter().fold(config, NodeConfig::peer))
    }

    /// Sets the key, and so the peer id.
    pub fn key(self, key: PeerKey) -> Self {
        Self { key: Some(key), ..self }
    }

    /// Changes any other setting, as in `.configure(|config| config.standalone(true))`.
    pub fn configure(self, change: impl FnOnce(NodeConfig) -> NodeConfig) -> Self {
        Self { config: change(self.config), ..self }
    }

    /// Binds the ports, and runs the node as a task of the runtime.
    pub fn spawn(self) -> Result<Node<R>, Error> {
        let (node, driver) = self.build()?;
        driver.runtime.clone().spawn(driver.boxed());
        Ok(node)
    }

    /// Binds the ports, and leaves it to the caller to poll the driver.
    pub fn build(self) -> Result<(Node<R>, NodeDriver), Error> {
        let key = self.key.map_or_else(PeerKey::generate, Ok)?;
        let runtime: Arc<dyn Runtime> = Arc::new(self.runtime);
        let system = Arc::new(System::new(runtime.clone(), None));
        let seed = system.random_seed().map_err(Error::system)?;
        let network = self.config.network().clone();
        let mut machine = Machine::new(self.config, seed, system.now())?;
        let protocols: Vec<_> = machine.protocols().collect();

        let transport = listening::transport(runtime.clone(), key.0.clone(), self.tls, None);
        let peer_id = key.0.public().to_peer_id();
        let mut swarm = RelaySwarm::new(transport, peer_id, network.max_message_size());
        let bound = swarm.listen_on_all(&self.listeners)?;
        let inbound = relay::inbound_protocols(&key.0, &protocols, &bound);
        swarm.connections().set_inbound_protocols(inbound);

        let announced = if self.announced.is_empty() { bound.clone() } else { self.announced };
        let record = record::sign(&key, &network, &protocols, announced);
        machine.set_record(record.clone());

        let machine = Arc::new(Mutex::new(machine));
        let (stop, stop_signal) = oneshot::channel();
        let (running, stopped) = oneshot::channel();
        let driver = NodeDriver {
            swarm,
            machine: machine.clone(),
            timer: Timer::new(system.clone()),
            system,
            runtime,
            stop_signal,
            _running: running,
        };
        let addresses = bound.into_iter().map(|at| PeerAddress::new(at, key.peer_id())).collect();
        Ok((Node { key, addresses, record, machine, stop, stopped, runtime: PhantomData }, driver))
    }
}

impl<R> fmt::Debug for NodeBuilder<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NodeBuilder").field("config", &self.config).finish_non_exhaustive()
    }
}
