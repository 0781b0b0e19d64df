//! Reads a multiaddr for TCP or WebSocket, in any spelling that rust-libp2p or js-libp2p takes.

use alloc::boxed::Box;
use alloc::format;
use core::net::IpAddr;

use percent_encoding::percent_decode_str;

use super::{Address, AddressError, Host, Transport, name};
use crate::PeerId;

/// Longer than any path in use, and short enough that tables of addresses stay small.
const MAX_PATH_LEN: usize = 256;

/// The protocols that make a multiaddr one of a transport that this client lacks.
const OTHER_TRANSPORTS: &[&str] = &[
    "dccp",
    "dnsaddr",
    "garlic32",
    "garlic64",
    "http",
    "https",
    "ip6zone",
    "memory",
    "onion",
    "onion3",
    "p2p-circuit",
    "p2p-stardust",
    "p2p-webrtc-direct",
    "p2p-webrtc-star",
    "p2p-websocket-star",
    "quic",
    "quic-v1",
    "sctp",
    "udp",
    "unix",
    "webrtc",
    "webrtc-direct",
    "webtransport",
];

/// Whether text that we cannot read is meant for another transport, and so is no typing mistake.
pub(crate) fn names_another_transport(text: &str) -> bool {
    parts(text).any(|part| OTHER_TRANSPORTS.iter().any(|it| it.eq_ignore_ascii_case(part)))
}

/// js-libp2p passes over a doubled or trailing slash.
fn parts(text: &str) -> impl Iterator<Item = &str> {
    text.split('/').filter(|part| !part.is_empty())
}

pub(super) fn parse(text: &str) -> Result<(Address, Option<PeerId>), AddressError> {
    let form = || AddressError::Form(text.into());
    let mut parts = parts(text.trim().strip_prefix('/').ok_or_else(form)?);
    let mut next = || parts.next().ok_or_else(form);
    let family = next()?.to_ascii_lowercase();
    let host = next()?;
    if !next()?.eq_ignore_ascii_case("tcp") {
        return Err(form());
    }
    let port = next()?;
    let lowercase = host.to_ascii_lowercase();
    let parsed = match family.as_str() {
        "ip4" => host.parse().ok().map(IpAddr::V4).map(Host::Ip),
        "ip6" => host.parse().ok().map(IpAddr::V6).map(Host::Ip),
        "dns" => name(&lowercase).map(Host::Dns),
        "dns4" => name(&lowercase).map(Host::Dns4),
        "dns6" => name(&lowercase).map(Host::Dns6),
        _ => return Err(form()),
    };
    let host = parsed.ok_or_else(|| AddressError::Host(host.into()))?;
    let port = port.parse().map_err(|_| AddressError::Port(port.into()))?;

    let mut address = Address::new(host, port, Transport::Tcp);
    let mut peer = None;
    // TLS has been named, and the WebSocket that it carries has not.
    let mut is_in_tls = false;
    while let Some(protocol) = parts.next() {
        let protocol = protocol.to_ascii_lowercase();
        let mut value = || parts.next().ok_or_else(form);
        let is_bare = address.transport == Transport::Tcp;
        match protocol.as_str() {
            "p2p" | "ipfs" if peer.is_none() => peer = Some(value()?.parse()?),
            "tls" if is_bare && !is_in_tls => is_in_tls = true,
            "sni" if is_in_tls && address.server_name.is_none() => {
                let given = value()?;
                let checked = name(&given.to_ascii_lowercase());
                address.server_name =
                    Some(checked.ok_or_else(|| AddressError::Host(given.into()))?.into());
            }
            "ws" | "wss" | "x-parity-ws" | "x-parity-wss" if is_bare => {
                let is_secure = core::mem::take(&mut is_in_tls) || protocol.ends_with("wss");
                address.transport =
                    if is_secure { Transport::SecureWebSocket } else { Transport::WebSocket };
                if protocol.starts_with("x-parity") {
                    address.path = path(value()?).ok_or_else(form)?;
                }
            }
            "http-path" if !is_bare && address.path.is_none() => {
                address.path = path(value()?).ok_or_else(form)?;
            }
            _ => return Err(form()),
        }
    }
    if is_in_tls { Err(form()) } else { Ok((address, peer)) }
}

/// The inner value is `None` for the root. A path goes into an HTTP request as it is, so it may hold
/// no space and no line break.
fn path(encoded: &str) -> Option<Option<Box<str>>> {
    let decoded = percent_decode_str(encoded).decode_utf8().ok()?;
    let relative = decoded.strip_prefix('/').unwrap_or(&decoded);
    if relative.len() > MAX_PATH_LEN || !relative.bytes().all(|byte| byte.is_ascii_graphic()) {
        return None;
    }
    Some((!relative.is_empty()).then(|| format!("/{relative}").into()))
}
