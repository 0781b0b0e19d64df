//! From an address to a multiplexed connection: TCP, perhaps WebSocket, Noise, and a muxer.

mod batched_socket;
mod byte_counter;
#[cfg(feature = "websocket")]
mod connector;
#[cfg(feature = "relay")]
pub(crate) mod listening;
#[cfg(feature = "relay")]
mod muxer;
#[cfg(feature = "relay")]
pub(crate) mod prepared;
#[cfg(feature = "relay")]
mod tcp;
#[cfg(feature = "websocket")]
mod tls;
#[cfg(feature = "websocket")]
mod trust;
#[cfg_attr(not(feature = "websocket"), path = "transport/no_websocket.rs")]
mod websocket;

use std::error::Error;
use std::io;
use std::sync::Arc;

use libp2p_core::Multiaddr;
use libp2p_core::upgrade::OutboundConnectionUpgrade;
use libp2p_identity::{Keypair, PeerId};
use multistream_select::{Version, dialer_select_proto};
use waku_machine::CloseCause;
use waku_machine::proto::{Address, Transport};

use self::batched_socket::BatchedSocket;
pub(crate) use self::byte_counter::ByteCounter;
#[cfg(feature = "websocket")]
pub use self::connector::Connector;
#[cfg(feature = "websocket")]
pub use self::tls::{Tls, TlsError};
#[cfg(not(feature = "websocket"))]
pub(crate) use self::websocket::Tls;
use crate::runtime::{Runtime, Socket};

const NOISE: &str = "/noise";
const YAMUX: &str = "/yamux/1.0.0";

/// This limit on streams is set for its side effect on the receive window.
///
/// yamux reserves 256 KiB of its 1 GiB of window for each possible stream, and lets a busy stream's
/// window grow into the rest. With this count a window can grow to 1 MiB, which is the largest
/// frame that yamux reads. nwaku fills a larger window with one frame, and that ends the
/// connection.
const YAMUX_STREAMS: usize = 4093;

pub(crate) type Yamux = libp2p_yamux::Muxer<BatchedSocket<Box<dyn Socket>>>;

/// No trusted authority has issued a node's certificate.
#[derive(Debug, thiserror::Error)]
#[error("its certificate is not trusted")]
struct UntrustedCertificate;

/// Who we are on one dial, and whose certificates we trust.
pub(crate) struct Credentials {
    pub(crate) key: Keypair,
    pub(crate) tls: Tls,
}

/// Connects in two round trips over plain TCP. `counter` counts all that the socket receives.
pub(crate) async fn dial(
    runtime: Arc<dyn Runtime>,
    address: Address,
    credentials: Credentials,
    counter: ByteCounter,
) -> io::Result<(PeerId, Yamux)> {
    let Credentials { key, tls } = credentials;
    let socket = match runtime.open_websocket(&address) {
        Some(opening) => counter.attach(opening.await?),
        None => {
            let socket = runtime.dial(address.host().clone(), address.port()).await;
            let socket = counter.attach(socket.map_err(not_connected)?);
            match address.transport() {
                Transport::Tcp => socket,
                _ => websocket::upgrade(socket, &address, tls).await?,
            }
        }
    };
    secure_outbound(socket, &key).await.map_err(|error| handshake_failed("libp2p", &error))
}

/// Adds advice to the operating system's bare "connection refused". Other errors already name their
/// causes, such as an unknown host or a proxy that is down.
fn not_connected(error: io::Error) -> io::Error {
    if error.kind() != io::ErrorKind::ConnectionRefused || error.get_ref().is_some() {
        return error;
    }
    let text =
        "the connection was refused: is the node up, and is this the address that it prints?";
    io::Error::new(error.kind(), text)
}

/// Adds advice to a failed handshake. A node's ports are easily mixed up, and on the wrong one it
/// closes the connection without saying why.
fn handshake_failed(kind: &str, error: &(dyn Error + 'static)) -> io::Error {
    let error = describe(error);
    io::Error::other(format!(
        "the {kind} handshake failed ({error}): is the port for this transport?"
    ))
}

/// Sets up Noise and yamux. mplex is not offered: only the last protocol in a list is negotiated
/// lazily, so a second one would cost a round trip.
async fn secure_outbound(socket: Box<dyn Socket>, key: &Keypair) -> io::Result<(PeerId, Yamux)> {
    let (id, socket) = dialer_select_proto(socket, [NOISE], Version::V1Lazy).await?;
    let (peer, socket) =
        noise(key)?.upgrade_outbound(socket, id).await.map_err(io::Error::other)?;
    let (id, socket) = dialer_select_proto(socket, [YAMUX], Version::V1Lazy).await?;
    Ok((peer, yamux().upgrade_outbound(BatchedSocket::new(Box::new(socket) as _), id).await?))
}

fn noise(key: &Keypair) -> io::Result<libp2p_noise::Config> {
    libp2p_noise::Config::new(key).map_err(io::Error::other)
}

fn yamux() -> libp2p_yamux::Config {
    let mut config = libp2p_yamux::Config::default();
    config.set_max_num_streams(YAMUX_STREAMS);
    config
}

pub(crate) fn multiaddr(address: &Address) -> Multiaddr {
    address.to_string().parse().expect("every address is a multiaddr")
}

/// Why a dial has failed, or why a connection that was up has ended.
pub(crate) fn close_cause(error: &(dyn Error + 'static)) -> CloseCause {
    for cause in std::iter::successors(Some(error), |error| inner_error(*error)) {
        if let Some(yamux::ConnectionError::Closed) = cause.downcast_ref() {
            return CloseCause::ByPeer;
        }
        if cause.is::<UntrustedCertificate>() {
            return CloseCause::UntrustedCertificate;
        }
    }
    CloseCause::Error(describe(error))
}

/// As [`close_cause`], for a connection of the application's own transport.
///
/// That hands us yamux's error inside a type that hides the variant. A failed socket and a
/// malformed frame both have a source. An error without one is the peer's close, or rarely a limit
/// of yamux that made our side close. Either way the socket still worked, so the peer knows of the
/// end.
pub(crate) fn foreign_close_cause(error: &io::Error) -> CloseCause {
    let of_yamux = error.get_ref().and_then(|inner| inner.downcast_ref::<libp2p_yamux::Error>());
    if of_yamux.is_some_and(|error| error.source().is_none()) {
        return CloseCause::ByPeer;
    }
    close_cause(error)
}

/// The error inside `error`. Unlike `source`, this does not skip the error that an `io::Error`
/// wraps.
fn inner_error<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a (dyn Error + 'static)> {
    match error.downcast_ref::<io::Error>() {
        Some(error) => Some(error.get_ref()?),
        None => error.source(),
    }
}

/// An error with its causes, each said once: libp2p's layers repeat some and leave out others.
pub(crate) fn describe(error: &(dyn Error + 'static)) -> String {
    let mut text = String::new();
    for cause in std::iter::successors(Some(error), |error| (*error).source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            if !text.is_empty() {
                text += ": ";
            }
            text += &cause;
        }
    }
    text
}
