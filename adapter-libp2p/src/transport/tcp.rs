//! A [`Runtime`]'s TCP as a libp2p transport. libp2p's own TCP and DNS crates need tokio.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures::future::{self, BoxFuture, Ready};
use futures::stream::{self, BoxStream, SelectAll};
use futures::{FutureExt, StreamExt};
use libp2p_core::multiaddr::Protocol;
use libp2p_core::transport::{DialOpts, ListenerId, TransportError, TransportEvent};
use libp2p_core::{Multiaddr, Transport};
use waku_machine::proto::{self, Address, Host};

use crate::runtime::{Listener, Runtime, Socket};

/// With no file descriptor left, `accept` fails at once for as long as a connection waits. This
/// pause keeps that from becoming a busy loop.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

type Event = TransportEvent<Ready<io::Result<Box<dyn Socket>>>, io::Error>;

pub(super) struct Tcp {
    runtime: Arc<dyn Runtime>,
    listeners: SelectAll<BoxStream<'static, Event>>,
}

impl Tcp {
    pub(super) fn new(runtime: Arc<dyn Runtime>) -> Self {
        Self { runtime, listeners: SelectAll::new() }
    }
}

impl Transport for Tcp {
    type Output = Box<dyn Socket>;
    type Error = io::Error;
    type ListenerUpgrade = Ready<io::Result<Self::Output>>;
    type Dial = BoxFuture<'static, io::Result<Self::Output>>;

    fn dial(
        &mut self,
        to: Multiaddr,
        _: DialOpts,
    ) -> Result<Self::Dial, TransportError<io::Error>> {
        let (host, port) = host_and_port(&to).ok_or(TransportError::MultiaddrNotSupported(to))?;
        Ok(self.runtime.dial(host, port))
    }

    fn listen_on(
        &mut self,
        listener_id: ListenerId,
        at: Multiaddr,
    ) -> Result<(), TransportError<io::Error>> {
        let Some((Host::Ip(ip), port)) = host_and_port(&at) else {
            return Err(TransportError::MultiaddrNotSupported(at));
        };
        let Listener { address, incoming } =
            self.runtime.listen((ip, port).into()).map_err(TransportError::Other)?;
        let runtime = self.runtime.clone();
        let accepted = incoming.then(move |accepted| match accepted {
            Ok((socket, from)) => future::ready(Event::Incoming {
                listener_id,
                upgrade: future::ok(socket),
                local_addr: multiaddr(address),
                send_back_addr: multiaddr(from),
            })
            .left_future(),
            Err(error) => runtime
                .sleep_until(Instant::now() + PAUSE_AFTER_ERROR)
                .map(move |()| Event::ListenerError { listener_id, error })
                .right_future(),
        });
        let bound = Event::NewAddress { listener_id, listen_addr: multiaddr(address) };
        self.listeners.push(stream::iter([bound]).chain(accepted).boxed());
        Ok(())
    }

    /// A node listens for as long as it runs.
    fn remove_listener(&mut self, _: ListenerId) -> bool {
        false
    }

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Event> {
        match self.listeners.poll_next_unpin(cx) {
            Poll::Ready(Some(event)) => Poll::Ready(event),
            Poll::Ready(None) | Poll::Pending => Poll::Pending,
        }
    }
}

fn host_and_port(address: &Multiaddr) -> Option<(Host, u16)> {
    let place: Multiaddr =
        address.iter().filter(|part| !matches!(part, Protocol::P2p(_))).collect();
    let place: Address = place.to_string().parse().ok()?;
    (place.transport() == proto::Transport::Tcp).then(|| (place.host().clone(), place.port()))
}

fn multiaddr(address: SocketAddr) -> Multiaddr {
    Multiaddr::from(address.ip()).with(Protocol::Tcp(address.port()))
}
