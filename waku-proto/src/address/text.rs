//! Reads a multiaddr for TCP or WebSocket, in any spelling that rust-libp2p or js-libp2p takes.

use alloc::boxed::Box;
use alloc::format;
use core::net::IpAddr;

use percent_encoding::percent_decode_str;

use super::{Address, AddressError, Host, Transport, dns_name};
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

/// Whether a multiaddr that we cannot parse is for another transport, rather than mistyped.
pub(crate) fn names_another_transport(text: &str) -> bool {
    parts(text).any(|part| OTHER_TRANSPORTS.iter().any(|it| it.eq_ignore_ascii_case(part)))
}

/// Splits a multiaddr at its slashes. Like js-libp2p, it ignores a doubled or trailing slash.
fn parts(text: &str) -> impl Iterator<Item = &str> {
    text.split('/').filter(|part| !part.is_empty())
}

pub(super) fn parse(text: &str) -> Result<(Address, Option<PeerId>), AddressError> {
    let bad_form = || AddressError::Form(text.into());
    let mut parts = parts(text.trim().strip_prefix('/').ok_or_else(bad_form)?);
    let mut next = || parts.next().ok_or_else(bad_form);
    let family = next()?.to_ascii_lowercase();
    let host = next()?;
    if !next()?.eq_ignore_ascii_case("tcp") {
        return Err(bad_form());
    }
    let port = next()?;
    let lowercase = host.to_ascii_lowercase();
    let parsed = match family.as_str() {
        "ip4" => host.parse().ok().map(IpAddr::V4).map(Host::Ip),
        "ip6" => host.parse().ok().map(IpAddr::V6).map(Host::Ip),
        "dns" => dns_name(&lowercase).map(Host::Dns),
        "dns4" => dns_name(&lowercase).map(Host::Dns4),
        "dns6" => dns_name(&lowercase).map(Host::Dns6),
        _ => return Err(bad_form()),
    };
    let host = parsed.ok_or_else(|| AddressError::Host(host.into()))?;
    let port = port.parse().map_err(|_| AddressError::Port(port.into()))?;

    let mut address = Address::new(host, port, Transport::Tcp);
    let mut peer = None;
    // True after `/tls`, until the `/ws` that must follow it.
    let mut has_pending_tls = false;
    while let Some(protocol) = parts.next() {
        let protocol = protocol.to_ascii_lowercase();
        let mut value = || parts.next().ok_or_else(bad_form);
        let is_plain_tcp = address.transport == Transport::Tcp;
        match protocol.as_str() {
            "p2p" | "ipfs" if peer.is_none() => peer = Some(value()?.parse()?),
            "tls" if is_plain_tcp && !has_pending_tls => has_pending_tls = true,
            "sni" if has_pending_tls && address.server_name.is_none() => {
                let given = value()?;
                let checked = dns_name(&given.to_ascii_lowercase());
                address.server_name =
                    Some(checked.ok_or_else(|| AddressError::Host(given.into()))?.into());
            }
            "ws" | "wss" | "x-parity-ws" | "x-parity-wss" if is_plain_tcp => {
                let is_secure = has_pending_tls || protocol.ends_with("wss");
                has_pending_tls = false;
                address.transport =
                    if is_secure { Transport::SecureWebSocket } else { Transport::WebSocket };
                if protocol.starts_with("x-parity") {
                    address.path = path(value()?).ok_or_else(bad_form)?;
                }
            }
            "http-path" if !is_plain_tcp && address.path.is_none() => {
                address.path = path(value()?).ok_or_else(bad_form)?;
            }
            _ => return Err(bad_form()),
        }
    }
    if has_pending_tls { Err(bad_form()) } else { Ok((address, peer)) }
}

/// Decodes a WebSocket path. Returns `None` if it is invalid, and `Some(None)` for the root, `/`. A
/// path goes into an HTTP request unchanged, so it may contain no space and no line break.
fn path(encoded: &str) -> Option<Option<Box<str>>> {
    let decoded = percent_decode_str(encoded).decode_utf8().ok()?;
    let relative = decoded.strip_prefix('/').unwrap_or(&decoded);
    if relative.len() > MAX_PATH_LEN || !relative.bytes().all(|byte| byte.is_ascii_graphic()) {
        return None;
    }
    Some((!relative.is_empty()).then(|| format!("/{relative}").into()))
}
