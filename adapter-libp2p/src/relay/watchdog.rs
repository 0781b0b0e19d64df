//! Notices when gossipsub has stopped using a connection.
//!
//! Gossipsub gives up on a connection at its fifth stream in either direction, and has no event for
//! that. nwaku resets its stream whenever a few large messages queue up on a slow link, so a
//! healthy peer gets there. The only sign is that the connection no longer offers the relay
//! protocol.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::task::{Context, Poll};

use libp2p_core::transport::PortUse;
use libp2p_core::upgrade::DeniedUpgrade;
use libp2p_core::{Endpoint, Multiaddr};
use libp2p_identity::PeerId;
use libp2p_swarm::handler::{ConnectionEvent, ProtocolsChange};
use libp2p_swarm::{
    ConnectionDenied, ConnectionHandler, ConnectionHandlerEvent, ConnectionId, FromSwarm,
    NetworkBehaviour, SubstreamProtocol, ToSwarm,
};
use waku_machine::proto::Protocol;

/// Gossipsub no longer uses this connection. That also happens if the peer does not relay at all.
#[derive(Debug)]
pub(super) struct GossipStopped {
    pub(super) peer: PeerId,
    pub(super) connection: ConnectionId,
}

#[derive(Default)]
pub(super) struct Watchdog {
    stopped: VecDeque<GossipStopped>,
}

impl NetworkBehaviour for Watchdog {
    type ConnectionHandler = WatchdogHandler;
    type ToSwarm = GossipStopped;

    fn handle_established_inbound_connection(
        &mut self,
        _: ConnectionId,
        _: PeerId,
        _: &Multiaddr,
        _: &Multiaddr,
    ) -> Result<WatchdogHandler, ConnectionDenied> {
        Ok(WatchdogHandler::default())
    }

    fn handle_established_outbound_connection(
        &mut self,
        _: ConnectionId,
        _: PeerId,
        _: &Multiaddr,
        _: Endpoint,
        _: PortUse,
    ) -> Result<WatchdogHandler, ConnectionDenied> {
        Ok(WatchdogHandler::default())
    }

    fn on_swarm_event(&mut self, _: FromSwarm<'_>) {}

    fn on_connection_handler_event(&mut self, peer: PeerId, connection: ConnectionId, (): ()) {
        self.stopped.push_back(GossipStopped { peer, connection });
    }

    fn poll(&mut self, _: &mut Context<'_>) -> Poll<ToSwarm<GossipStopped, Infallible>> {
        self.stopped.pop_front().map_or(Poll::Pending, |it| Poll::Ready(ToSwarm::GenerateEvent(it)))
    }
}

/// Watches one connection. It has no streams of its own.
#[derive(Default)]
pub(super) struct WatchdogHandler {
    must_report: bool,
}

impl ConnectionHandler for WatchdogHandler {
    type FromBehaviour = Infallible;
    type ToBehaviour = ();
    type InboundProtocol = DeniedUpgrade;
    type OutboundProtocol = DeniedUpgrade;
    type InboundOpenInfo = ();
    type OutboundOpenInfo = ();

    fn listen_protocol(&self) -> SubstreamProtocol<DeniedUpgrade> {
        SubstreamProtocol::new(DeniedUpgrade, ())
    }

    fn on_behaviour_event(&mut self, event: Infallible) {
        match event {}
    }

    fn on_connection_event(&mut self, event: ConnectionEvent<'_, DeniedUpgrade, DeniedUpgrade>) {
        if let ConnectionEvent::LocalProtocolsChange(ProtocolsChange::Removed(mut removed)) = event
        {
            self.must_report |= removed.any(|protocol| protocol.as_ref() == Protocol::Relay.id());
        }
    }

    fn poll(&mut self, _: &mut Context<'_>) -> Poll<ConnectionHandlerEvent<DeniedUpgrade, (), ()>> {
        if self.must_report {
            self.must_report = false;
            return Poll::Ready(ConnectionHandlerEvent::NotifyBehaviour(()));
        }
        Poll::Pending
    }
}
