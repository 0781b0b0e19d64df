//! The client as a part of an application's own swarm.

pub(crate) mod connections;
pub(crate) mod handler;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use libp2p_core::transport::PortUse;
use libp2p_core::{Endpoint, Multiaddr};
use libp2p_identity::{PeerId, PublicKey};
use libp2p_swarm::{
    ConnectionDenied, ConnectionId, FromSwarm, NetworkBehaviour, THandlerInEvent, THandlerOutEvent,
    ToSwarm,
};
use waku_machine::proto::Wire;
use waku_machine::{Client as Machine, Command, Event};

use self::connections::{Connections, OtherConnections};
use self::handler::{Handler, InboundProtocols};
use crate::builder::parts::TransportParts;
use crate::clock::Timer;
use crate::driver::background::BackgroundRequests;
use crate::keys;
use crate::shared::Shared;

/// Runs a [`Client`](crate::Client) inside a swarm, in place of a [`Driver`](crate::Driver).
///
/// It dials its peers through the swarm's transport, under the swarm's one key, and leaves all
/// other connections alone. It has no events: the client's handles report everything. Give the
/// swarm `with_substream_upgrade_protocol_override(Version::V1Lazy)`, or most requests take two
/// round trips.
pub struct Behaviour {
    shared: Arc<Shared>,
    timer: Timer,
    connections: Connections,
    background: BackgroundRequests,
    events: Vec<Event>,
    commands: VecDeque<Command>,
}

impl Behaviour {
    pub(crate) fn new(
        shared: Arc<Shared>,
        TransportParts { timer, background, .. }: TransportParts,
        identify: Option<&PublicKey>,
    ) -> Self {
        let protocols = Machine::INBOUND_PROTOCOLS;
        let identify = identify.map(|key| keys::identify(key, protocols).to_frame());
        Self {
            timer,
            shared,
            connections: Connections::new(
                InboundProtocols::new(protocols, identify),
                OtherConnections::Ignore,
            ),
            background,
            events: Vec::new(),
            commands: VecDeque::new(),
        }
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
        loop {
            self.events.extend(self.connections.events());
            let status = self.shared.exchange(cx.waker(), &mut self.events, &mut self.commands);
            (self.commands.drain(..))
                .filter_map(|command| self.background.take(&self.timer.runtime, command))
                .for_each(|command| self.connections.command(command));
            self.background.poll(cx, &mut self.events);
            if status.closed {
                self.connections.disconnect_all();
            }
            if let Poll::Ready(action) = self.connections.poll(cx) {
                return Poll::Ready(action);
            }
            let is_idle = self.events.is_empty();
            if status.closed || is_idle && self.timer.poll(cx, status.deadline).is_pending() {
                return Poll::Pending;
            }
        }
    }
}

impl Drop for Behaviour {
    fn drop(&mut self) {
        self.shared.abandon();
    }
}

impl fmt::Debug for Behaviour {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Behaviour").finish_non_exhaustive()
    }
}
