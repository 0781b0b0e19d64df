//! The networking of a client in relay mode.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Waker};

use futures::task::AtomicWaker;
use libp2p_core::Transport;
use waku_machine::proto::{Address, PeerAddress};
use waku_machine::{Client as Machine, Command, ConnectionId, Event};

use super::arrivals::Arrivals;
use super::{RelaySwarm, offer};
use crate::alarm::Alarm;
use crate::client::shared::Shared;
use crate::client::wiring::Wiring;
use crate::error::Error;
use crate::peer_key::PeerKey;
use crate::transport::prepared::{Prepared, Ticket};
use crate::transport::{self, listening};

/// Rounds of work before other tasks get their turn.
const ROUNDS_PER_POLL: usize = 64;

/// Where a relay client takes connections, and where it tells peers to find it.
#[derive(Default)]
pub(crate) struct Ports {
    pub(crate) listeners: Vec<Address>,
    pub(crate) announced: Vec<Address>,
}

pub(crate) struct RelayDriver {
    shared: Arc<Shared>,
    wiring: Wiring,
    swarm: RelaySwarm,
    /// Says whether the swarm has asked to be polled again.
    alarm: Arc<Alarm>,
    /// Rings `alarm`.
    swarm_waker: Waker,
    /// Whom `alarm` wakes.
    waker: Arc<AtomicWaker>,
    arrivals: Arrivals,
    prepared: Prepared,
    dials: HashMap<ConnectionId, Ticket>,
    announced: Vec<Address>,
    events: Vec<Event>,
    commands: VecDeque<Command>,
}

impl RelayDriver {
    /// Binds the ports under `key`, and returns their addresses.
    pub(crate) fn new(
        shared: Arc<Shared>,
        wiring: Wiring,
        key: PeerKey,
        ports: Ports,
        max_message_size: usize,
    ) -> Result<(Self, Vec<PeerAddress>), Error> {
        let prepared = Prepared::default();
        let (sender, handshakes) = mpsc::channel();
        let runtime = shared.runtime.clone();
        let listening =
            listening::transport(runtime, key.0.clone(), wiring.tls.clone(), Some(sender));
        // `Either` would hide the type of an error, by which a failed dial is told apart.
        let transport = (prepared.clone().or_transport(listening))
            .map(|either, _| either.into_inner())
            .map_err(|either| either.into_inner());
        let mut swarm =
            RelaySwarm::new(transport.boxed(), key.0.public().to_peer_id(), max_message_size);

        let bound: Vec<_> =
            ports.listeners.iter().map(|at| swarm.listen(at)).collect::<Result<_, _>>()?;
        let announced = if ports.announced.is_empty() { bound.clone() } else { ports.announced };
        swarm.connections().set_offer(offer(&key.0, Machine::INBOUND_PROTOCOLS, &announced));
        let waker = Arc::<AtomicWaker>::default();
        let alarm = Alarm::new(waker.clone());
        let driver = Self {
            shared,
            wiring,
            swarm,
            swarm_waker: alarm.clone().into(),
            alarm,
            waker,
            arrivals: Arrivals::new(handshakes),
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
            self.alarm.reset();
            let swarm_is_idle =
                self.swarm.poll(&mut Context::from_waker(&self.swarm_waker)).is_pending();
            self.gather();
            if swarm_is_idle && !self.alarm.has_rung() {
                self.events.extend(self.arrivals.report());
            }
            let orders = self.shared.exchange(cx.waker(), &mut self.events, &mut self.commands);
            let is_idle = swarm_is_idle && self.commands.is_empty();
            while let Some(command) = self.commands.pop_front() {
                self.carry_out(command);
            }
            self.wiring.errands.poll(cx, &mut self.events);
            // What was published last leaves while the swarm still has work.
            if is_idle && orders.closed {
                return Poll::Ready(());
            }
            if is_idle
                && self.events.is_empty()
                && self.wiring.timer.poll(cx, orders.deadline).is_pending()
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
            self.arrivals.observe(&event);
            self.events.push(event);
        }
        for event in self.swarm.events().map(Event::Relay) {
            self.arrivals.observe(&event);
            self.events.push(event);
        }
    }

    fn carry_out(&mut self, command: Command) {
        match self.wiring.errands.take(&self.shared.runtime, command) {
            Some(Command::Relay(command)) => self.swarm.command(command),
            Some(Command::Dial { connection, address, identity }) => {
                tracing::debug!(%address, "dialling");
                let credentials = self.wiring.credentials(identity);
                let offer = offer(&credentials.key, Machine::INBOUND_PROTOCOLS, &self.announced);
                let runtime = self.shared.runtime.clone();
                let meter = self.arrivals.handle_dial(connection);
                let dial = transport::dial(runtime, address.address().clone(), credentials, meter);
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
                    self.arrivals.forget(*connection);
                }
                self.swarm.connections().command(command);
            }
            None => {}
        }
    }
}
