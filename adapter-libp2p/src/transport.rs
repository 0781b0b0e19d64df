//! From an address to a multiplexed connection: TCP, perhaps WebSocket, Noise, and a muxer.

mod byte_counter;
mod cork;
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

pub(crate) use self::byte_counter::ByteCounter;
use self::cork::Cork;
#[cfg(feature = "websocket")]
pub use self::tls::{Tls, TlsError};
#[cfg(not(feature = "websocket"))]
pub(crate) use self::websocket::Tls;
use crate::runtime::{Runtime, Socket};

const NOISE: &str = "/noise";
const YAMUX: &str = "/yamux/1.0.0";

/// yamux keeps 256 KiB of its 1 GiB of receive window for each possible stream, and lets windows
/// grow into the rest. This count leaves room for a window of 1 MiB, the largest frame that yamux
/// reads. nwaku fills a larger window with one frame, so that a Store page ends the connection.
const YAMUX_STREAMS: usize = 4093;

pub(crate) type Yamux = libp2p_yamux::Muxer<Cork<Box<dyn Socket>>>;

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
    Credentials { key, tls }: Credentials,
    counter: ByteCounter,
) -> io::Result<(PeerId, Yamux)> {
    let socket =
        runtime.dial(address.host().clone(), address.port()).await.map_err(not_connected)?;
    let mut socket = counter.attach(socket);
    if address.transport() != Transport::Tcp {
        socket = websocket::upgrade(socket, &address, tls).await?;
    }
    secure_outbound(socket, &key).await.map_err(|error| handshake_failed("libp2p", &error))
}

/// Only a refusal says something about the node. Other errors have causes of their own, such as a
/// name that is not known or a proxy that is down.
fn not_connected(error: io::Error) -> io::Error {
    if error.kind() != io::ErrorKind::ConnectionRefused || error.get_ref().is_some() {
        return error;
    }
    let text =
        "the connection was refused: is the node up, and is this the address that it prints?";
    io::Error::new(error.kind(), text)
}

/// A node hangs up on the wrong transport without a word, and its ports are easily mixed up.
fn handshake_failed(kind: &str, error: &(dyn Error + 'static)) -> io::Error {
    let error = describe(error);
    io::Error::other(format!(
        "the {kind} handshake failed ({error}): is the port for this transport?"
    ))
}

/// Only the last protocol offered is negotiated lazily, so offering mplex would cost a round trip.
async fn secure_outbound(socket: Box<dyn Socket>, key: &Keypair) -> io::Result<(PeerId, Yamux)> {
    let (id, socket) = dialer_select_proto(socket, [NOISE], Version::V1Lazy).await?;
    let (peer, socket) =
        noise(key)?.upgrade_outbound(socket, id).await.map_err(io::Error::other)?;
    let (id, socket) = dialer_select_proto(socket, [YAMUX], Version::V1Lazy).await?;
    Ok((peer, yamux().upgrade_outbound(Cork::new(Box::new(socket) as _), id).await?))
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

/// As [`close_cause`], for a connection of the application's own transport. That hands us yamux's
/// error inside a type that hides the variant, so its text is the only sign of an orderly close.
pub(crate) fn foreign_close_cause(error: &io::Error) -> CloseCause {
    if error.to_string() == yamux::ConnectionError::Closed.to_string() {
        return CloseCause::ByPeer;
    }
    close_cause(error)
}

/// The `source` of an `io::Error` skips the error that it wraps, and this does not.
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
            text += if text.is_empty() { "" } else { ": " };
            text += &cause;
        }
    }
    text
}
