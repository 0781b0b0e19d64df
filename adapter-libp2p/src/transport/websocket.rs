//! WebSocket, plain or secure, over a [`Runtime`]'s TCP.

use std::io;
use std::sync::Arc;

use libp2p_core::transport::{DialOpts, PortUse};
use libp2p_core::{Endpoint, Transport};
use libp2p_websocket::Config;
use libp2p_websocket::error::Error;
use waku_machine::proto::Address;

use super::tcp::Tcp;
use super::{Tls, handshake_failed, multiaddr};
use crate::runtime::{Runtime, Socket};

/// Peers write a few Noise frames of 64 KiB at a time. The default lets one claim 256 MiB.
const MAX_MESSAGE: usize = 4 << 20;

pub(super) async fn dial(
    runtime: Arc<dyn Runtime>,
    address: &Address,
    tls: Tls,
) -> io::Result<Box<dyn Socket>> {
    let options = DialOpts { role: Endpoint::Dialer, port_use: PortUse::New };
    let dial = transport(Tcp::new(runtime), tls).dial(multiaddr(address), options);
    match dial.map_err(io::Error::other)?.await {
        Ok(socket) => Ok(Box::new(socket)),
        Err(Error::Handshake(error)) => Err(handshake_failed("WebSocket", &*error)),
        Err(error) => Err(io::Error::other(error)),
    }
}

pub(super) fn transport(tcp: Tcp, tls: Tls) -> Config<Tcp> {
    let mut config = Config::new(tcp);
    config.set_max_data_size(MAX_MESSAGE);
    if let Some(tls) = tls.config {
        config.set_tls_config(tls);
    }
    config
}
