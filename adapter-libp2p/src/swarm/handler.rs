//! One connection of a swarm: asks for the machine's streams, and accepts the peer's.

use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures::future::{Ready, ok};
use libp2p_core::upgrade::{InboundUpgrade, ReadyUpgrade, UpgradeInfo};
use libp2p_swarm::handler::ConnectionEvent;
use libp2p_swarm::{
    ConnectionHandler, ConnectionHandlerEvent, Stream, StreamUpgradeError, SubstreamProtocol,
};
use waku_machine::proto::Protocol;
use waku_machine::{Command, ConnectionId, Event, StreamError};

use crate::streams::Streams;

/// A swarm insists on a timeout for opening a stream, but the deadline is the machine's to set.
const NO_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// The protocols that peers may open streams for.
#[derive(Clone, Debug, Default)]
pub struct InboundProtocols {
    protocols: Arc<[Protocol]>,
    /// The frame that answers an identify request.
    identify: Bytes,
}

impl InboundProtocols {
    /// Offers `protocols`, and also identify if there is a frame to answer it with.
    pub(crate) fn new(protocols: &[Protocol], identify: Option<Bytes>) -> Self {
        let mut protocols = protocols.to_vec();
        if identify.is_some() {
            protocols.push(Protocol::Identify);
        }
        Self { protocols: protocols.into(), identify: identify.unwrap_or_default() }
    }
}

impl UpgradeInfo for InboundProtocols {
    type Info = Protocol;
    type InfoIter = Vec<Protocol>;

    fn protocol_info(&self) -> Vec<Protocol> {
        self.protocols.to_vec()
    }
}

impl InboundUpgrade<Stream> for InboundProtocols {
    type Output = (Protocol, Stream);
    type Error = Infallible;
    type Future = Ready<Result<Self::Output, Infallible>>;

    fn upgrade_inbound(self, stream: Stream, protocol: Protocol) -> Self::Future {
        ok((protocol, stream))
    }
}

/// Runs the machine's streams on one connection of a swarm.
pub struct Handler {
    inbound: InboundProtocols,
    /// This is `None` on a connection that is not the machine's, and once the connection is
    /// closing.
    streams: Option<Streams<Stream>>,
    /// The protocols of the outbound streams that the swarm has yet to be asked for.
    to_request: Vec<Protocol>,
}

impl Handler {
    pub(super) fn new(connection: ConnectionId, inbound: &InboundProtocols) -> Self {
        let streams = Some(Streams::new(connection, inbound.identify.clone()));
        Self { inbound: inbound.clone(), streams, to_request: Vec::new() }
    }

    /// Offers nothing, and does not keep its connection alive.
    pub(super) fn inert() -> Self {
        Self { inbound: InboundProtocols::default(), streams: None, to_request: Vec::new() }
    }
}

impl ConnectionHandler for Handler {
    type FromBehaviour = Vec<Command>;
    type ToBehaviour = Vec<Event>;
    type InboundProtocol = InboundProtocols;
    type OutboundProtocol = ReadyUpgrade<Protocol>;
    type InboundOpenInfo = ();
    type OutboundOpenInfo = Protocol;

    fn listen_protocol(&self) -> SubstreamProtocol<InboundProtocols> {
        SubstreamProtocol::new(self.inbound.clone(), ())
    }

    fn connection_keep_alive(&self) -> bool {
        self.streams.is_some()
    }

    fn on_behaviour_event(&mut self, commands: Vec<Command>) {
        let Some(streams) = &mut self.streams else { return };
        for command in commands {
            if let Command::Open { protocol, .. } = command {
                self.to_request.push(protocol);
            }
            streams.command(command);
        }
    }

    fn on_connection_event(
        &mut self,
        event: ConnectionEvent<'_, InboundProtocols, Self::OutboundProtocol, (), Protocol>,
    ) {
        let Some(streams) = &mut self.streams else { return };
        match event {
            ConnectionEvent::FullyNegotiatedInbound(new) => {
                let (protocol, stream) = new.protocol;
                streams.handle_accepted(protocol, stream);
            }
            ConnectionEvent::FullyNegotiatedOutbound(new) => {
                streams.handle_opened(new.info, Ok(new.protocol));
            }
            ConnectionEvent::DialUpgradeError(failure) => {
                let error = match failure.error {
                    StreamUpgradeError::NegotiationFailed => StreamError::Unsupported,
                    _ => StreamError::Reset,
                };
                streams.handle_opened(failure.info, Err(error));
            }
            _ => {}
        }
    }

    fn poll(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<ConnectionHandlerEvent<Self::OutboundProtocol, Protocol, Vec<Event>>> {
        let Some(streams) = &mut self.streams else { return Poll::Pending };
        // A swarm opens the last requested stream first, so they are requested in reverse order.
        if let Some(protocol) = self.to_request.pop() {
            let protocol = SubstreamProtocol::new(ReadyUpgrade::new(protocol), protocol);
            let protocol = protocol.with_timeout(NO_TIMEOUT);
            return Poll::Ready(ConnectionHandlerEvent::OutboundSubstreamRequest { protocol });
        }
        streams.drive(cx);
        let events: Vec<_> = streams.events().collect();
        if events.is_empty() {
            return Poll::Pending;
        }
        Poll::Ready(ConnectionHandlerEvent::NotifyBehaviour(events))
    }

    fn poll_close(&mut self, cx: &mut Context<'_>) -> Poll<Option<Vec<Event>>> {
        Poll::Ready(self.streams.take().map(|mut streams| streams.last_events(cx).collect()))
    }
}

impl fmt::Debug for Handler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handler").finish_non_exhaustive()
    }
}
