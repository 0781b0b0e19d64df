//! The client as a part of an application's own swarm.

pub(crate) mod connections;
pub(crate) mod handler;

use std::convert::Infallible;
use std::fmt;
use std::task::{Context, Poll};

use libp2p_core::transport::PortUse;
use libp2p_core::{Endpoint, Multiaddr};
use libp2p_identity::{PeerId, PublicKey};
use libp2p_swarm::{
    ConnectionDenied, ConnectionId, FromSwarm, NetworkBehaviour, THandlerInEvent, THandlerOutEvent,
    ToSwarm,
};
use waku_machine::proto::Wire;
use waku_machine::{Client, Command, Event};

use self::connections::{Connections, OtherConnections};
use self::handler::{Handler, InboundProtocols};
use crate::driver::{DriverLoop, Transport};
use crate::keys;

/// Runs a [`Client`](crate::Client) inside a swarm, in place of a [`Driver`](crate::Driver).
///
/// It dials its peers through the swarm's transport, under the swarm's one key, and leaves all
/// other connections alone. It has no events: the client's handles report everything. Give the
/// swarm `with_substream_upgrade_protocol_override(Version::V1Lazy)`, or most requests take two
/// round trips.
pub struct Behaviour {
    driver_loop: DriverLoop,
    connections: Connections,
}

impl Behaviour {
    pub(crate) fn new(driver_loop: DriverLoop, identify: Option<&PublicKey>) -> Self {
        let protocols = Client::INBOUND_PROTOCOLS;
        let identify = identify.map(|key| keys::identify(key, protocols).to_frame());
        let protocols = InboundProtocols::new(protocols, identify);
        Self { driver_loop, connections: Connections::new(protocols, OtherConnections::Ignore) }
    }
}

/// The application polls the swarm, which does the I/O. So here there are only events to collect.
impl Transport for Connections {
    fn poll(&mut self, _: &mut Context<'_>, events: &mut Vec<Event>) -> Poll<()> {
        events.extend(self.events());
        Poll::Pending
    }

    fn command(&mut self, command: Command) {
        Connections::command(self, command);
    }
}

impl NetworkBehaviour for Behaviour {
    type ConnectionHandler = Handler;
    type ToSwarm = Infallible;

    fn handle_established_inbound_connection(
        &mut self,
        id: ConnectionId,
        peer: PeerId,
        local: &Multiaddr,
        remote: &Multiaddr,
    ) -> Result<Handler, ConnectionDenied> {
        self.connections.handle_established_inbound_connection(id, peer, local, remote)
    }

    fn handle_established_outbound_connection(
        &mut self,
        id: ConnectionId,
        peer: PeerId,
        address: &Multiaddr,
        role: Endpoint,
        port: PortUse,
    ) -> Result<Handler, ConnectionDenied> {
        self.connections.handle_established_outbound_connection(id, peer, address, role, port)
    }

    fn on_swarm_event(&mut self, event: FromSwarm<'_>) {
        self.connections.on_swarm_event(event);
    }

    fn on_connection_handler_event(
        &mut self,
        peer: PeerId,
        id: ConnectionId,
        events: THandlerOutEvent<Self>,
    ) {
        self.connections.on_connection_handler_event(peer, id, events);
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<ToSwarm<Infallible, THandlerInEvent<Self>>> {
        if self.driver_loop.poll(cx, &mut self.connections).is_ready() {
            self.connections.disconnect_all();
        }
        NetworkBehaviour::poll(&mut self.connections, cx)
    }
}

impl fmt::Debug for Behaviour {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Behaviour").finish_non_exhaustive()
    }
}
