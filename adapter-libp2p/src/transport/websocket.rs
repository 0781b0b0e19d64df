//! WebSocket, plain or secure, over a socket that the runtime has connected.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::future::{self, Ready};
use libp2p_core::transport::{DialOpts, ListenerId, PortUse, TransportError, TransportEvent};
use libp2p_core::{Endpoint, Multiaddr, Transport};
use libp2p_websocket::Config;
use libp2p_websocket::error::Error;
use waku_machine::proto::{self, Address};

use super::{Tls, handshake_failed, multiaddr, trust};
use crate::runtime::Socket;

/// The largest WebSocket message that is read. Peers write a few Noise frames of 64 KiB at a time,
/// and libp2p's default would let one peer claim 256 MiB.
const MAX_MESSAGE: usize = 4 << 20;

/// Does the client's side of the handshakes that `address` asks for.
pub(super) async fn upgrade(
    mut socket: Box<dyn Socket>,
    address: &Address,
    tls: Tls,
) -> io::Result<Box<dyn Socket>> {
    if address.transport() == proto::Transport::SecureWebSocket {
        socket = trust::connect(&tls.connector(), socket, address).await?;
    }
    let options = DialOpts { role: Endpoint::Dialer, port_use: PortUse::New };
    let dial =
        transport(Connected(Some(socket)), tls).dial(multiaddr(&address.without_tls()), options);
    match dial.map_err(io::Error::other)?.await {
        Ok(socket) => Ok(Box::new(socket)),
        Err(Error::Handshake(error)) => Err(handshake_failed("WebSocket", &*error)),
        Err(error) => Err(io::Error::other(error)),
    }
}

pub(super) fn transport<T>(tcp: T, tls: Tls) -> Config<T>
where
    T: Transport<Output = Box<dyn Socket>, Error = io::Error> + Send + Unpin + 'static,
    T::Dial: Send,
    T::ListenerUpgrade: Send,
{
    let mut config = Config::new(tcp);
    config.set_max_data_size(MAX_MESSAGE);
    if let Some(tls) = tls.config {
        config.set_tls_config(tls);
    }
    config
}

/// libp2p's WebSocket takes a transport and not a socket. This one gives its socket to the first
/// dial.
struct Connected(Option<Box<dyn Socket>>);

impl Transport for Connected {
    type Output = Box<dyn Socket>;
    type Error = io::Error;
    type ListenerUpgrade = Self::Dial;
    type Dial = Ready<io::Result<Self::Output>>;

    fn dial(
        &mut self,
        to: Multiaddr,
        _: DialOpts,
    ) -> Result<Self::Dial, TransportError<io::Error>> {
        self.0.take().map(future::ok).ok_or(TransportError::MultiaddrNotSupported(to))
    }

    fn listen_on(&mut self, _: ListenerId, at: Multiaddr) -> Result<(), TransportError<io::Error>> {
        Err(TransportError::MultiaddrNotSupported(at))
    }

    fn remove_listener(&mut self, _: ListenerId) -> bool {
        false
    }

    fn poll(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<TransportEvent<Self::Dial, io::Error>> {
        Poll::Pending
    }
}
