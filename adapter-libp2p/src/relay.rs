//! The swarm of a relay client or a service node. It carries the machine's streams, and gossipsub.

mod arriving;
pub(crate) mod client;
mod gossip;
#[cfg(all(test, feature = "service", feature = "tokio"))]
mod tests;
mod watchdog;

use std::iter;
use std::task::{Context, Poll, ready};

use futures::{FutureExt, StreamExt};
use libp2p_core::muxing::StreamMuxerBox;
use libp2p_core::transport::{Boxed, TransportError};
use libp2p_core::upgrade::Version;
use libp2p_identity::{Keypair, PeerId};
use libp2p_swarm::{Swarm, SwarmEvent};
use waku_machine::proto::{Address, Protocol, Wire};
use waku_machine::relay::{RelayCommand, RelayEvent};

use self::behaviour::{RelayBehaviour, RelayBehaviourEvent};
use self::gossip::Gossip;
use self::watchdog::{GossipStopped, Watchdog};
use crate::error::Error;
use crate::swarm::connections::{Connections, OtherConnections};
use crate::swarm::handler::InboundProtocols;
use crate::{keys, transport};

/// How many inbound handshakes may be under way: twice nwaku's limit on connections. The limit is
/// here because the machine hears of a connection only after its handshake.
const MAX_HANDSHAKES: u32 = 300;

mod behaviour {
    #[derive(libp2p_swarm::NetworkBehaviour)]
    #[behaviour(prelude = "libp2p_swarm::derive_prelude")]
    pub(super) struct RelayBehaviour {
        pub(super) limits: libp2p_connection_limits::Behaviour,
        pub(super) connections: super::Connections,
        pub(super) gossipsub: super::gossip::Gossipsub,
        pub(super) watchdog: super::Watchdog,
    }
}

pub(crate) struct RelaySwarm {
    swarm: Swarm<RelayBehaviour>,
    gossip: Gossip,
    events: Vec<RelayEvent>,
}

impl RelaySwarm {
    pub(crate) fn new(
        transport: Boxed<(PeerId, StreamMuxerBox)>,
        us: PeerId,
        max_message_size: usize,
    ) -> Self {
        let limits = libp2p_connection_limits::ConnectionLimits::default()
            .with_max_pending_incoming(Some(MAX_HANDSHAKES));
        let behaviour = RelayBehaviour {
            limits: libp2p_connection_limits::Behaviour::new(limits),
            connections: Connections::new(InboundProtocols::default(), OtherConnections::Serve),
            gossipsub: gossip::gossipsub(max_message_size),
            watchdog: Watchdog::default(),
        };
        let config = libp2p_swarm::Config::without_executor()
            .with_substream_upgrade_protocol_override(Version::V1Lazy);
        let swarm = Swarm::new(transport, behaviour, us, config);
        Self { swarm, gossip: Gossip::new(max_message_size), events: Vec::new() }
    }

    /// Binds each address, and returns them with the ports that they got.
    pub(crate) fn listen_on_all(&mut self, addresses: &[Address]) -> Result<Vec<Address>, Error> {
        addresses.iter().map(|address| self.listen(address)).collect()
    }

    fn listen(&mut self, address: &Address) -> Result<Address, Error> {
        let failed = |reason| Error::Listen { address: address.clone(), reason };
        let id = self.swarm.listen_on(transport::multiaddr(address)).map_err(|error| match error {
            TransportError::Other(error) => failed(transport::describe(&error) + ": use an address of this machine and a free port, or 0 for any"),
            TransportError::MultiaddrNotSupported(_) => failed(
                "listen on /ip4 or /ip6, with /tcp and perhaps /ws, or /wss if there is a certificate".into(),
            ),
        })?;
        // Our transport has that address ready as soon as it has bound the port.
        iter::from_fn(|| self.swarm.next().now_or_never()?)
            .find_map(|event| match event {
                SwarmEvent::NewListenAddr { listener_id, address } if listener_id == id => {
                    address.to_string().parse().ok()
                }
                _ => None,
            })
            .ok_or_else(|| failed("the runtime reported no address".into()))
    }

    /// The part that takes the machine's commands about connections and streams.
    pub(crate) fn connections(&mut self) -> &mut Connections {
        &mut self.swarm.behaviour_mut().connections
    }

    pub(crate) fn command(&mut self, command: RelayCommand) {
        let gossipsub = &mut self.swarm.behaviour_mut().gossipsub;
        if let Some(answer) = self.gossip.command(gossipsub, command) {
            self.events.push(answer);
        }
    }

    /// What gossipsub has done since the last call.
    pub(crate) fn events(&mut self) -> impl Iterator<Item = RelayEvent> {
        self.events.drain(..).chain(self.gossip.changed_meshes(&self.swarm.behaviour().gossipsub))
    }

    /// Does some work. Ready if there may be more.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match ready!(self.swarm.poll_next_unpin(cx)) {
            Some(SwarmEvent::Behaviour(RelayBehaviourEvent::Gossipsub(event))) => {
                if let Some(event) = self.gossip.translate(event) {
                    self.events.push(event);
                }
            }
            Some(SwarmEvent::Behaviour(RelayBehaviourEvent::Watchdog(stopped))) => {
                self.handle_stopped(&stopped);
            }
            Some(SwarmEvent::ListenerError { error, .. }) => {
                tracing::warn!(%error, "cannot accept a connection");
            }
            _ => {}
        }
        Poll::Ready(())
    }

    /// A connection that carries no gossip but still answers pings would look healthy for ever. It
    /// is reported as lost, so that the machine dials again and fetches what it missed.
    fn handle_stopped(&mut self, stopped: &GossipStopped) {
        let RelayBehaviour { gossipsub, connections, .. } = self.swarm.behaviour_mut();
        let was_relaying =
            gossipsub.all_peers().any(|(peer, topics)| *peer == stopped.peer && !topics.is_empty());
        if was_relaying {
            connections.fail(stopped.connection, "its gossipsub streams failed too often");
        }
    }
}

/// The protocols that a relaying peer with `key` accepts streams for. Its answer to identify says
/// that it listens at the addresses `at`.
pub(crate) fn inbound_protocols(
    key: &Keypair,
    protocols: &[Protocol],
    at: &[Address],
) -> InboundProtocols {
    let mut identify = keys::identify(&key.public(), &[protocols, &[Protocol::Relay]].concat());
    identify.listen_addresses =
        at.iter().map(|at| transport::multiaddr(at).to_vec().into()).collect();
    InboundProtocols::new(protocols, Some(identify.to_frame()))
}
