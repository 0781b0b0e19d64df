//! Carries out a machine's commands about connections in a swarm, and passes on those about
//! streams.

use std::collections::{HashMap, HashSet, VecDeque};
use std::convert::Infallible;
use std::task::{Context, Poll};

use libp2p_core::transport::PortUse;
use libp2p_core::{Endpoint, Multiaddr};
use libp2p_identity::PeerId;
use libp2p_swarm::dial_opts::{DialOpts, PeerCondition};
use libp2p_swarm::{
    CloseConnection, ConnectionDenied, ConnectionError, ConnectionId as SwarmId, DialError,
    FromSwarm, NetworkBehaviour, NotifyHandler, ToSwarm,
};
use waku_machine::{CloseCause, Command, ConnectionId, Event, proto};

use super::handler::{Handler, InboundProtocols};
use crate::streams::connection_of;
use crate::{keys, transport};

/// What becomes of a connection that the machine did not dial.
#[derive(PartialEq)]
pub(crate) enum OtherConnections {
    /// It belongs to the application.
    Ignore,
    /// The machine is told of it.
    #[cfg(feature = "relay")]
    Serve,
}

/// Turns a machine's commands into a swarm's actions, and the swarm's events into the machine's.
/// Its owner must poll the swarm after each command.
pub(crate) struct Connections {
    protocols: InboundProtocols,
    other_connections: OtherConnections,
    /// The machine's id for each of the swarm's connections that it knows.
    machine_ids: HashMap<SwarmId, ConnectionId>,
    /// The reverse of `machine_ids`, with the peer of each connection.
    swarm_ids: HashMap<ConnectionId, (SwarmId, PeerId)>,
    /// Dials that were given up. A swarm cannot abort just one, so each is refused if it succeeds.
    abandoned: HashSet<SwarmId>,
    /// The dials that are under way, each with the protocols that its peer will be offered.
    dialling: HashMap<SwarmId, InboundProtocols>,
    /// How many connections the machine has been told of that it did not dial.
    accepted: u64,
    actions: VecDeque<ToSwarm<Infallible, Vec<Command>>>,
    events: Vec<Event>,
}

impl Connections {
    pub(crate) fn new(protocols: InboundProtocols, other_connections: OtherConnections) -> Self {
        Self {
            protocols,
            other_connections,
            machine_ids: HashMap::new(),
            swarm_ids: HashMap::new(),
            abandoned: HashSet::new(),
            dialling: HashMap::new(),
            accepted: 0,
            actions: VecDeque::new(),
            events: Vec::new(),
        }
    }

    /// Replaces what later connections are offered.
    #[cfg(feature = "relay")]
    pub(crate) fn set_inbound_protocols(&mut self, protocols: InboundProtocols) {
        self.protocols = protocols;
    }

    pub(crate) fn command(&mut self, command: Command) {
        match command {
            Command::Dial { connection, address, .. } => {
                let at = transport::multiaddr(address.address());
                self.dial(connection, address.peer(), at, self.protocols.clone());
            }
            Command::Disconnect { connection } => self.disconnect(connection),
            command => self.pass_on(command),
        }
    }

    pub(crate) fn dial(
        &mut self,
        connection: ConnectionId,
        peer: proto::PeerId,
        at: Multiaddr,
        protocols: InboundProtocols,
    ) {
        let peer =
            PeerId::from_bytes(peer.as_bytes()).expect("both types allow the same multihashes");
        let opts = DialOpts::peer_id(peer)
            .condition(PeerCondition::Always)
            .addresses(vec![at])
            .allocate_new_port()
            .build();
        self.dialling.insert(opts.connection_id(), protocols);
        self.remember(connection, opts.connection_id(), peer);
        self.actions.push_back(ToSwarm::Dial { opts });
    }

    pub(crate) fn disconnect_all(&mut self) {
        while let Some(&connection) = self.swarm_ids.keys().next() {
            self.disconnect(connection);
        }
    }

    /// Closes a connection that can no longer do its job, and tells the machine why.
    #[cfg(feature = "relay")]
    pub(crate) fn fail(&mut self, id: SwarmId, reason: &str) {
        if let Some(&connection) = self.machine_ids.get(&id) {
            tracing::debug!(?connection, reason, "connection ended");
            self.disconnect(connection);
            self.events.push(Event::Closed { connection, cause: CloseCause::Error(reason.into()) });
        }
    }

    /// What has happened since the last call.
    pub(crate) fn events(&mut self) -> impl Iterator<Item = Event> {
        self.events.drain(..)
    }

    fn disconnect(&mut self, connection: ConnectionId) {
        let Some((id, peer_id)) = self.swarm_ids.remove(&connection) else { return };
        self.machine_ids.remove(&id);
        let was_dialling = self.dialling.remove(&id).is_some();
        if was_dialling {
            self.abandoned.insert(id);
        } else {
            let connection = CloseConnection::One(id);
            self.actions.push_back(ToSwarm::CloseConnection { peer_id, connection });
        }
    }

    /// Gives a command to its connection's handler. Consecutive commands for one connection go in
    /// one batch, so that their bytes leave in one write.
    fn pass_on(&mut self, command: Command) {
        let ids = connection_of(&command).and_then(|connection| self.swarm_ids.get(&connection));
        let Some(&(id, peer_id)) = ids else { return };
        match self.actions.back_mut() {
            Some(ToSwarm::NotifyHandler { handler: NotifyHandler::One(last), event, .. })
                if *last == id =>
            {
                event.push(command);
            }
            _ => {
                let handler = NotifyHandler::One(id);
                self.actions.push_back(ToSwarm::NotifyHandler {
                    peer_id,
                    handler,
                    event: vec![command],
                });
            }
        }
    }

    fn remember(&mut self, connection: ConnectionId, id: SwarmId, peer: PeerId) {
        self.machine_ids.insert(id, connection);
        self.swarm_ids.insert(connection, (id, peer));
    }

    /// Makes the handler of a new connection. It does nothing on one that belongs to the
    /// application.
    fn handler(&mut self, id: SwarmId, peer: PeerId) -> Result<Handler, ConnectionDenied> {
        if self.abandoned.contains(&id) {
            return Err(ConnectionDenied::new("the dial had been given up"));
        }
        if !self.machine_ids.contains_key(&id) && self.other_connections != OtherConnections::Ignore
        {
            self.accepted += 1;
            self.remember(ConnectionId::inbound(self.accepted), id, peer);
        }
        Ok(match self.machine_ids.get(&id) {
            Some(&connection) => {
                Handler::new(connection, self.dialling.get(&id).unwrap_or(&self.protocols))
            }
            None => Handler::inert(),
        })
    }

    fn handle_closed(&mut self, id: SwarmId, cause: CloseCause) {
        self.abandoned.remove(&id);
        self.dialling.remove(&id);
        if let Some(connection) = self.machine_ids.remove(&id) {
            tracing::debug!(?connection, ?cause, "connection ended");
            self.swarm_ids.remove(&connection);
            self.events.push(Event::Closed { connection, cause });
        }
    }
}

impl NetworkBehaviour for Connections {
    type ConnectionHandler = Handler;
    type ToSwarm = Infallible;

    fn handle_established_inbound_connection(
        &mut self,
        id: SwarmId,
        peer: PeerId,
        _: &Multiaddr,
        _: &Multiaddr,
    ) -> Result<Handler, ConnectionDenied> {
        self.handler(id, peer)
    }

    fn handle_established_outbound_connection(
        &mut self,
        id: SwarmId,
        peer: PeerId,
        _: &Multiaddr,
        _: Endpoint,
        _: PortUse,
    ) -> Result<Handler, ConnectionDenied> {
        self.handler(id, peer)
    }

    fn on_swarm_event(&mut self, event: FromSwarm<'_>) {
        match event {
            FromSwarm::ConnectionEstablished(new) => {
                self.dialling.remove(&new.connection_id);
                if let Some(&connection) = self.machine_ids.get(&new.connection_id) {
                    let peer = keys::peer_id(new.peer_id);
                    tracing::debug!(?connection, %peer, "connected");
                    self.events.push(Event::Connected { connection, peer });
                }
            }
            FromSwarm::ConnectionClosed(closed) => {
                let cause = match closed.cause {
                    Some(ConnectionError::IO(error))
                        if self.other_connections == OtherConnections::Ignore =>
                    {
                        transport::foreign_close_cause(error)
                    }
                    Some(ConnectionError::IO(error)) => transport::close_cause(error),
                    _ => CloseCause::Error("the swarm closed it".into()),
                };
                self.handle_closed(closed.connection_id, cause);
            }
            FromSwarm::DialFailure(failure) => {
                let cause = match failure.error {
                    DialError::Transport(errors) if errors.len() == 1 => {
                        transport::close_cause(&errors[0].1)
                    }
                    DialError::WrongPeerId { obtained, .. } => {
                        CloseCause::OtherPeer(keys::peer_id(*obtained))
                    }
                    error => transport::close_cause(error),
                };
                self.handle_closed(failure.connection_id, cause);
            }
            FromSwarm::ListenFailure(failure) => {
                let cause = CloseCause::Error(transport::describe(failure.error));
                self.handle_closed(failure.connection_id, cause);
            }
            _ => {}
        }
    }

    fn on_connection_handler_event(&mut self, _: PeerId, id: SwarmId, events: Vec<Event>) {
        if self.machine_ids.contains_key(&id) {
            self.events.extend(events);
        }
    }

    fn poll(&mut self, _: &mut Context<'_>) -> Poll<ToSwarm<Infallible, Vec<Command>>> {
        self.actions.pop_front().map_or(Poll::Pending, Poll::Ready)
    }
}
