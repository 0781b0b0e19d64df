//! The transport of a client in relay mode.

use std::collections::HashMap;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Waker};

use futures::task::AtomicWaker;
use libp2p_core::Transport as _;
use waku_machine::proto::{Address, PeerAddress};
use waku_machine::{Client, Command, ConnectionId, Event, Identity};

use super::arriving::ArrivingBytes;
use super::{RelaySwarm, inbound_protocols};
use crate::dial_settings::DialSettings;
use crate::driver::Transport;
use crate::error::Error;
use crate::peer_key::PeerKey;
use crate::transport::prepared::{PreparedDial, PreparedTransport};
use crate::transport::{self, listening};
use crate::wake_flag::WakeFlag;

/// Where a relay client takes connections, and where it tells peers to find it.
#[derive(Default)]
pub(crate) struct Ports {
    pub(crate) listeners: Vec<Address>,
    pub(crate) announced: Vec<Address>,
}

impl Ports {
    pub(crate) fn is_empty(&self) -> bool {
        self.listeners.is_empty() && self.announced.is_empty()
    }
}

pub(crate) struct RelayTransport {
    settings: DialSettings,
    swarm: RelaySwarm,
    /// Set when the swarm has asked to be polled again.
    wake_flag: Arc<WakeFlag>,
    /// Sets `wake_flag`, which then wakes `driver_waker`.
    swarm_waker: Waker,
    driver_waker: Arc<AtomicWaker>,
    arriving: ArrivingBytes,
    prepared: PreparedTransport,
    /// The dials that are under way. Removing one gives it up.
    dials: HashMap<ConnectionId, PreparedDial>,
    announced: Vec<Address>,
}

impl RelayTransport {
    /// Binds the ports under `key`, and returns their addresses.
    pub(crate) fn new(
        settings: DialSettings,
        key: &PeerKey,
        ports: Ports,
        max_message_size: usize,
    ) -> Result<(Self, Vec<PeerAddress>), Error> {
        let prepared = PreparedTransport::default();
        let (sender, handshakes) = mpsc::channel();
        let runtime = settings.runtime.clone();
        let listening =
            listening::transport(runtime, key.0.clone(), settings.tls.clone(), Some(sender));
        // `Either` would hide the type of an error, by which a failed dial is told apart.
        let transport = prepared
            .clone()
            .or_transport(listening)
            .map(|either, _| either.into_inner())
            .map_err(|either| either.into_inner());
        let mut swarm =
            RelaySwarm::new(transport.boxed(), key.0.public().to_peer_id(), max_message_size);

        let bound = swarm.listen_on_all(&ports.listeners)?;
        let announced = if ports.announced.is_empty() { bound.clone() } else { ports.announced };
        let protocols = inbound_protocols(&key.0, Client::INBOUND_PROTOCOLS, &announced);
        swarm.connections().set_inbound_protocols(protocols);

        let driver_waker = Arc::<AtomicWaker>::default();
        let wake_flag = WakeFlag::new(driver_waker.clone());
        let transport = Self {
            settings,
            swarm,
            swarm_waker: wake_flag.clone().into(),
            wake_flag,
            driver_waker,
            arriving: ArrivingBytes::new(handshakes),
            prepared,
            dials: HashMap::new(),
            announced,
        };
        let addresses = bound.into_iter().map(|address| PeerAddress::new(address, key.peer_id()));
        Ok((transport, addresses.collect()))
    }

    fn dial(&mut self, connection: ConnectionId, address: &PeerAddress, identity: Identity) {
        tracing::debug!(%address, "dialling");
        let credentials = self.settings.credentials(identity);
        let protocols =
            inbound_protocols(&credentials.key, Client::INBOUND_PROTOCOLS, &self.announced);
        let runtime = self.settings.runtime.clone();
        let counter = self.arriving.handle_dial(connection);
        let dial = transport::dial(runtime, address.address().clone(), credentials, counter);
        let dial = self.prepared.insert(dial);
        self.swarm.connections().dial(connection, address.peer(), dial.address.clone(), protocols);
        self.dials.insert(connection, dial);
    }
}

impl Transport for RelayTransport {
    fn poll(&mut self, cx: &mut Context<'_>, events: &mut Vec<Event>) -> Poll<()> {
        self.driver_waker.register(cx.waker());
        self.wake_flag.reset();
        let progress = self.swarm.poll(&mut Context::from_waker(&self.swarm_waker));
        for event in self.swarm.connections().events() {
            if let Event::Connected { connection, .. } | Event::Closed { connection, .. } = &event {
                self.dials.remove(connection);
            }
            self.arriving.observe(&event);
            events.push(event);
        }
        for event in self.swarm.events().map(Event::Relay) {
            self.arriving.observe(&event);
            events.push(event);
        }
        if progress.is_pending() && !self.wake_flag.is_set() {
            events.extend(self.arriving.report());
        }
        progress
    }

    fn command(&mut self, command: Command) {
        match command {
            Command::Relay(command) => self.swarm.command(command),
            Command::Dial { connection, address, identity } => {
                self.dial(connection, &address, identity);
            }
            Command::Disconnect { connection } => {
                self.dials.remove(&connection);
                self.arriving.forget(connection);
                self.swarm.connections().command(command);
            }
            command => self.swarm.connections().command(command),
        }
    }
}
