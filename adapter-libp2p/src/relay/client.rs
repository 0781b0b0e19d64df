//! The networking of a client in relay mode.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Waker};

use futures::task::AtomicWaker;
use libp2p_core::Transport;
use waku_machine::proto::{Address, PeerAddress};
use waku_machine::{Client as Machine, Command, ConnectionId, Event};

use super::arriving::ArrivingBytes;
use super::{RelaySwarm, offer};
use crate::builder::parts::TransportParts;
use crate::error::Error;
use crate::peer_key::PeerKey;
use crate::shared::Shared;
use crate::transport::prepared::{PreparedDial, PreparedTransport};
use crate::transport::{self, listening};
use crate::wake_flag::WakeFlag;

/// Rounds of work before other tasks get their turn.
const ROUNDS_PER_POLL: usize = 64;

/// Where a relay client takes connections, and where it tells peers to find it.
#[derive(Default)]
pub(crate) struct Ports {
    pub(crate) listeners: Vec<Address>,
    pub(crate) announced: Vec<Address>,
}

pub(crate) struct RelayTransport {
    shared: Arc<Shared>,
    parts: TransportParts,
    swarm: RelaySwarm,
    /// Says whether the swarm has asked to be polled again.
    wake_flag: Arc<WakeFlag>,
    /// Rings `wake_flag`.
    swarm_waker: Waker,
    /// Whom `wake_flag` wakes.
    waker: Arc<AtomicWaker>,
    arriving: ArrivingBytes,
    prepared: PreparedTransport,
    dials: HashMap<ConnectionId, PreparedDial>,
    announced: Vec<Address>,
    events: Vec<Event>,
    commands: VecDeque<Command>,
}

impl RelayTransport {
    /// Binds the ports under `key`, and returns their addresses.
    pub(crate) fn new(
        shared: Arc<Shared>,
        parts: TransportParts,
        key: PeerKey,
        ports: Ports,
        max_message_size: usize,
    ) -> Result<(Self, Vec<PeerAddress>), Error> {
        let prepared = PreparedTransport::default();
        let (sender, handshakes) = mpsc::channel();
        let runtime = shared.runtime.clone();
        let listening =
            listening::transport(runtime, key.0.clone(), parts.tls.clone(), Some(sender));
        // `Either` would hide the type of an error, by which a failed dial is told apart.
        let transport = (prepared.clone().or_transport(listening))
            .map(|either, _| either.into_inner())
            .map_err(|either| either.into_inner());
        let mut swarm =
            RelaySwarm::new(transport.boxed(), key.0.public().to_peer_id(), max_message_size);

        let bound: Vec<_> =
            ports.listeners.iter().map(|at| swarm.listen(at)).collect::<Result<_, _>>()?;
        let announced = if ports.announced.is_empty() { bound.clone() } else { ports.announced };
        swarm.connections().set_inbound_protocols(offer(
            &key.0,
            Machine::INBOUND_PROTOCOLS,
            &announced,
        ));
        let waker = Arc::<AtomicWaker>::default();
        let wake_flag = WakeFlag::new(waker.clone());
        let driver = Self {
            shared,
            parts,
            swarm,
            swarm_waker: wake_flag.clone().into(),
            wake_flag,
            waker,
            arriving: ArrivingBytes::new(handshakes),
            prepared,
            dials: HashMap::new(),
            announced,
            events: Vec::new(),
            commands: VecDeque::new(),
        };
        Ok((driver, bound.into_iter().map(|at| PeerAddress::new(at, key.peer_id())).collect()))
    }

    /// Ready once the client has closed.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.waker.register(cx.waker());
        for _ in 0..ROUNDS_PER_POLL {
            self.wake_flag.reset();
            let swarm_is_idle =
                self.swarm.poll(&mut Context::from_waker(&self.swarm_waker)).is_pending();
            self.gather();
            if swarm_is_idle && !self.wake_flag.is_set() {
                self.events.extend(self.arriving.report());
            }
            let status = self.shared.exchange(cx.waker(), &mut self.events, &mut self.commands);
            let is_idle = swarm_is_idle && self.commands.is_empty();
            while let Some(command) = self.commands.pop_front() {
                self.carry_out(command);
            }
            self.parts.background.poll(cx, &mut self.events);
            // What was published last leaves while the swarm still has work.
            if is_idle && status.closed {
                return Poll::Ready(());
            }
            if is_idle
                && self.events.is_empty()
                && self.parts.timer.poll(cx, status.deadline).is_pending()
            {
                return Poll::Pending;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn gather(&mut self) {
        for event in self.swarm.connections().events() {
            if let Event::Connected { connection, .. } | Event::Closed { connection, .. } = &event {
                self.dials.remove(connection);
            }
            self.arriving.observe(&event);
            self.events.push(event);
        }
        for event in self.swarm.events().map(Event::Relay) {
            self.arriving.observe(&event);
            self.events.push(event);
        }
    }

    fn carry_out(&mut self, command: Command) {
        match self.parts.background.take(&self.shared.runtime, command) {
            Some(Command::Relay(command)) => self.swarm.command(command),
            Some(Command::Dial { connection, address, identity }) => {
                tracing::debug!(%address, "dialling");
                let credentials = self.parts.credentials(identity);
                let offer = offer(&credentials.key, Machine::INBOUND_PROTOCOLS, &self.announced);
                let runtime = self.shared.runtime.clone();
                let counter = self.arriving.handle_dial(connection);
                let dial =
                    transport::dial(runtime, address.address().clone(), credentials, counter);
                let ticket = self.prepared.insert(dial);
                self.swarm.connections().dial(
                    connection,
                    (address.peer(), ticket.address.clone()),
                    offer,
                );
                self.dials.insert(connection, ticket);
            }
            Some(command) => {
                if let Command::Disconnect { connection } = &command {
                    self.dials.remove(connection);
                    self.arriving.forget(*connection);
                }
                self.swarm.connections().command(command);
            }
            None => {}
        }
    }
}
