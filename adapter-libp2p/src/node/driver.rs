//! The one future that runs a service node.

use std::iter;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};

use futures::channel::oneshot;
use futures::{FutureExt, StreamExt};
use libp2p_core::transport::TransportError;
use libp2p_core::upgrade::Version;
use libp2p_identity::Keypair;
use libp2p_swarm::{Swarm, SwarmEvent};
use waku_machine::proto::{Address, Protocol, Wire};
use waku_machine::relay::RelayEvent;
use waku_machine::service::Node as Machine;

use self::parts::{Parts, PartsEvent};
use super::relay::{self, Relay};
use crate::clock::{Clock, Timer};
use crate::error::Error;
use crate::runtime::Runtime;
use crate::swarm::connections::{Connections, Strangers};
use crate::swarm::handler::Offer;
use crate::{keys, transport};

/// Rounds of work before other tasks get their turn.
const ROUNDS_PER_POLL: usize = 64;

/// Twice nwaku's limit on connections. The machine cannot count those that it has not heard of.
const MAX_HANDSHAKES: u32 = 300;

mod parts {
    #[derive(libp2p_swarm::NetworkBehaviour)]
    #[behaviour(prelude = "libp2p_swarm::derive_prelude")]
    pub(super) struct Parts {
        pub(super) limits: libp2p_connection_limits::Behaviour,
        pub(super) connections: super::Connections,
        pub(super) gossipsub: super::relay::Gossipsub,
    }
}

/// Runs a [`Node`](crate::Node), on any executor, and ends when that is stopped or dropped.
#[must_use = "a node does nothing unless its driver is polled"]
pub struct NodeDriver {
    swarm: Swarm<Parts>,
    machine: Arc<Mutex<Machine>>,
    clock: Clock,
    timer: Timer,
    relay: Relay,
    relayed: Vec<RelayEvent>,
    stop: oneshot::Receiver<()>,
    /// Last, so that it is dropped after the swarm's sockets.
    _running: oneshot::Sender<()>,
}

impl NodeDriver {
    pub(super) fn new(
        runtime: Arc<dyn Runtime>,
        (key, tls): (Keypair, transport::Tls),
        (machine, clock): (Arc<Mutex<Machine>>, Clock),
        max_message_size: usize,
        (stop, running): (oneshot::Receiver<()>, oneshot::Sender<()>),
    ) -> Self {
        let limits = libp2p_connection_limits::ConnectionLimits::default()
            .with_max_pending_incoming(Some(MAX_HANDSHAKES));
        let parts = Parts {
            limits: libp2p_connection_limits::Behaviour::new(limits),
            connections: Connections::new(Offer::default(), Strangers::Serve),
            gossipsub: relay::gossipsub(max_message_size),
        };
        let config = libp2p_swarm::Config::without_executor()
            .with_substream_upgrade_protocol_override(Version::V1Lazy);
        let peer = key.public().to_peer_id();
        let transport = transport::listening::transport(runtime.clone(), key, tls);
        Self {
            swarm: Swarm::new(transport, parts, peer, config),
            machine,
            clock,
            timer: Timer::new(runtime, clock),
            relay: Relay::default(),
            relayed: Vec::new(),
            stop,
            _running: running,
        }
    }

    pub(super) fn runtime(&self) -> Arc<dyn Runtime> {
        self.timer.runtime.clone()
    }

    /// Binds a port, and returns the address with the port that it got.
    pub(super) fn listen(&mut self, address: &Address) -> Result<Address, Error> {
        let failed = |reason| Error::Listen { address: address.clone(), reason };
        let id =
            self.swarm.listen_on(transport::multiaddr(address)).map_err(|error| match error {
                TransportError::Other(error) => failed(transport::describe(&error)),
                TransportError::MultiaddrNotSupported(_) => {
                    failed("a node listens on /ip4 or /ip6, with /tcp and perhaps /ws, or /wss if it has a certificate".into())
                }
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

    /// Sets what peers are told, once the addresses are known.
    pub(super) fn introduce(&mut self, key: &Keypair, protocols: &[Protocol], at: &[Address]) {
        let mut identify = keys::identify(&key.public(), protocols);
        identify.protocols.push(relay::PROTOCOL.into());
        identify.listen_addresses =
            at.iter().map(|at| transport::multiaddr(at).to_vec().into()).collect();
        let offer = Offer::new(protocols, Some(identify.to_frame()));
        self.swarm.behaviour_mut().connections.set_offer(offer);
    }

    /// Lets the machine hear and answer all that has happened. Ready if there is more to do.
    fn poll_machine(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Parts { connections, gossipsub, .. } = self.swarm.behaviour_mut();
        let mut machine = self.machine.lock().unwrap_or_else(PoisonError::into_inner);
        let now = self.clock.now();
        connections.events().for_each(|event| machine.handle(now, event));
        for event in self.relayed.drain(..).chain(self.relay.changed_meshes(gossipsub)) {
            machine.handle_relay(now, event);
        }
        if machine.poll_timeout().is_some_and(|deadline| deadline <= now.monotonic()) {
            machine.handle_timeout(now);
        }
        let mut busy = false;
        while let Some(command) = machine.poll_relay() {
            busy = true;
            if let Some(answer) = self.relay.command(gossipsub, command) {
                machine.handle_relay(now, answer);
            }
        }
        while let Some(command) = machine.poll_command() {
            busy = true;
            connections.command(command);
        }
        if busy { Poll::Ready(()) } else { self.timer.poll(cx, machine.poll_timeout()) }
    }
}

impl Future for NodeDriver {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if self.stop.poll_unpin(cx).is_ready() {
            return Poll::Ready(());
        }
        for _ in 0..ROUNDS_PER_POLL {
            let event = self.swarm.poll_next_unpin(cx);
            let swarm_is_idle = event.is_pending();
            match event {
                Poll::Ready(Some(SwarmEvent::Behaviour(PartsEvent::Gossipsub(event)))) => {
                    let event = self.relay.translate(event);
                    self.relayed.extend(event);
                }
                Poll::Ready(Some(SwarmEvent::ListenerError { error, .. })) => {
                    tracing::warn!(%error, "cannot accept a connection");
                }
                _ => {}
            }
            if self.poll_machine(cx).is_pending() && swarm_is_idle {
                return Poll::Pending;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}
