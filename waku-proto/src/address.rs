//! Where a node listens, written as a multiaddr.

mod text;

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use core::fmt;
use core::net::IpAddr;
use core::str::FromStr;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

pub(crate) use self::text::names_another_transport;
use crate::PeerId;

/// The longest name that DNS allows.
const MAX_NAME_LEN: usize = 253;

/// Why text is not a usable address. Each variant holds the offending text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AddressError {
    /// The text is not a multiaddr for TCP or WebSocket.
    #[error(
        "{0:?} is not a TCP or WebSocket multiaddr: write it as /ip4/127.0.0.1/tcp/60000 or \
         /dns4/node.example.org/tcp/8000/ws"
    )]
    Form(String),
    /// The host is not of the kind that `/ip4`, `/ip6` or `/dns` calls for.
    #[error("{0:?} is not a host: /ip4 and /ip6 take an IP address of that kind, /dns4 a name")]
    Host(String),
    /// The port is not a 16-bit number.
    #[error("{0:?} is not a port: ports are numbered 0 to 65535")]
    Port(String),
    /// The multiaddr does not end in `/p2p/` and a peer id.
    #[error("{0:?} has no peer id: end it with /p2p/ and the id that the node prints at start")]
    NoPeerId(String),
    /// The peer id is not a base58 multihash.
    #[error("{0:?} is not a peer id: one starts with 16Uiu2, 12D3Koo or Qm; was it cut short?")]
    PeerId(String),
}

/// A machine on the network. Names stay unresolved until they reach the dialer.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Host {
    /// An IP address, written `/ip4` or `/ip6`.
    Ip(IpAddr),
    /// A name that may resolve to IPv4 or IPv6 addresses, written `/dns`.
    Dns(String),
    /// A name that must resolve to IPv4 addresses, written `/dns4`.
    Dns4(String),
    /// A name that must resolve to IPv6 addresses, written `/dns6`.
    Dns6(String),
}

/// What runs on the TCP connection, beneath Noise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Transport {
    /// Noise runs directly on TCP.
    Tcp,
    /// Noise runs inside a WebSocket, written `/ws`.
    WebSocket,
    /// Noise runs inside a WebSocket over TLS, written `/wss` or `/tls/ws`.
    SecureWebSocket,
}

impl Transport {
    /// Every transport.
    pub const ALL: &[Self] = &[Self::Tcp, Self::WebSocket, Self::SecureWebSocket];
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Tcp => "plain TCP",
            Self::WebSocket => "/ws",
            Self::SecureWebSocket => "/wss",
        })
    }
}

/// A multiaddr without a peer id, such as `/ip4/127.0.0.1/tcp/60000`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    host: Host,
    port: u16,
    transport: Transport,
    /// The name for TLS's server name indication (SNI), if the multiaddr gives one.
    server_name: Option<Box<str>>,
    /// The path of a WebSocket request, unless it is `/`.
    path: Option<Box<str>>,
}

impl Address {
    /// An address from its parts.
    pub fn new(host: Host, port: u16, transport: Transport) -> Self {
        Self { host, port, transport, server_name: None, path: None }
    }

    /// The IP address or DNS name to connect to.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// The TCP port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Whether the connection is plain TCP, a WebSocket or a secure WebSocket.
    pub fn transport(&self) -> Transport {
        self.transport
    }

    /// The name that TLS asks for in place of the host, from `/tls/sni/NAME/ws`.
    pub fn server_name(&self) -> Option<&str> {
        self.server_name.as_deref()
    }

    /// The URL that a browser opens for this address, unless it is plain TCP. A browser cannot ask
    /// for one name at another host, so a [server name](Self::server_name) takes the host's place.
    pub fn websocket_url(&self) -> Option<String> {
        let scheme = match self.transport {
            Transport::Tcp => return None,
            Transport::WebSocket => "ws",
            Transport::SecureWebSocket => "wss",
        };
        let host = match (self.server_name(), &self.host) {
            (Some(name), _) => name.into(),
            (None, Host::Ip(IpAddr::V4(ip))) => format!("{ip}"),
            (None, Host::Ip(IpAddr::V6(ip))) => format!("[{ip}]"),
            (None, Host::Dns(name) | Host::Dns4(name) | Host::Dns6(name)) => name.clone(),
        };
        let path = self.path.as_deref().unwrap_or_default().trim_start_matches('/');
        Some(format!("{scheme}://{host}:{}/{path}", self.port))
    }

    /// The same address without its TLS, for an adapter that has done that handshake itself.
    pub fn without_tls(&self) -> Self {
        let transport = match self.transport {
            Transport::SecureWebSocket => Transport::WebSocket,
            other => other,
        };
        Self { transport, server_name: None, ..self.clone() }
    }
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        match text::parse(text)? {
            (address, None) => Ok(address),
            (_, Some(_)) => Err(AddressError::Form(text.into())),
        }
    }
}

/// Returns `text` if it has the length and the characters of a DNS name.
pub(crate) fn dns_name(text: &str) -> Option<String> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
    ((1..=MAX_NAME_LEN).contains(&text.len()) && text.bytes().all(allowed)).then(|| text.into())
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Ip(IpAddr::V4(ip)) => write!(f, "/ip4/{ip}"),
            Host::Ip(IpAddr::V6(ip)) => write!(f, "/ip6/{ip}"),
            Host::Dns(name) => write!(f, "/dns/{name}"),
            Host::Dns4(name) => write!(f, "/dns4/{name}"),
            Host::Dns6(name) => write!(f, "/dns6/{name}"),
        }?;
        write!(f, "/tcp/{}", self.port)?;
        let websocket = match (self.transport, &self.server_name) {
            (Transport::Tcp, _) => return Ok(()),
            (Transport::WebSocket, _) => "ws",
            (Transport::SecureWebSocket, None) => "wss",
            (Transport::SecureWebSocket, Some(name)) => {
                write!(f, "/tls/sni/{name}")?;
                "ws"
            }
        };
        match &self.path {
            None => write!(f, "/{websocket}"),
            Some(path) => {
                write!(f, "/x-parity-{websocket}/{}", utf8_percent_encode(path, NON_ALPHANUMERIC))
            }
        }
    }
}

/// A multiaddr that ends in `/p2p/` and the id of the node that listens there.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PeerAddress {
    address: Address,
    peer: PeerId,
}

impl PeerAddress {
    /// Says that `peer` listens at `address`.
    pub fn new(address: Address, peer: PeerId) -> Self {
        Self { address, peer }
    }

    /// The address at which the peer listens.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// The peer id that the node must authenticate as in the Noise handshake.
    pub fn peer(&self) -> PeerId {
        self.peer
    }
}

impl FromStr for PeerAddress {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        match text::parse(text)? {
            (address, Some(peer)) => Ok(Self { address, peer }),
            (_, None) => Err(AddressError::NoPeerId(text.into())),
        }
    }
}

impl fmt::Display for PeerAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/p2p/{}", self.address, self.peer)
    }
}

#[cfg(test)]
mod tests {
    use alloc::format;
    use alloc::string::ToString;

    use super::*;

    const ID: &str = "16Uiu2HAmNaeL4p3WEYzC9mgXBmBWSgWjPHRvatZTXnp8Jgv3iKsb";

    #[test]
    fn addresses_are_shown_as_they_were_written() {
        for place in ["/ip4/127.0.0.1/tcp/1", "/ip6/::1/tcp/2/ws", "/dns4/a.example/tcp/3/wss"] {
            let text = format!("{place}/p2p/{ID}");
            assert_eq!(text.parse::<PeerAddress>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn errors_name_the_bad_part() {
        let error = |text: &str| text.parse::<PeerAddress>().unwrap_err();
        assert_eq!(error("localhost:1"), AddressError::Form("localhost:1".into()));
        assert_eq!(error("/ip4/::1/tcp/1"), AddressError::Host("::1".into()));
        assert_eq!(error("/dns/a/tcp/70000"), AddressError::Port("70000".into()));
        assert_eq!(error("/dns/a/tcp/1"), AddressError::NoPeerId("/dns/a/tcp/1".into()));
        let cut = &ID[..40];
        assert_eq!(error(&format!("/dns/a/tcp/1/p2p/{cut}")), AddressError::PeerId(cut.into()));
    }

    #[test]
    fn websocket_address_has_a_url() {
        let url = |text: &str| text.parse::<Address>().unwrap().websocket_url();
        assert_eq!(url("/ip4/127.0.0.1/tcp/80"), None);
        for (text, expected) in [
            ("/ip4/127.0.0.1/tcp/80/ws", "ws://127.0.0.1:80/"),
            ("/ip6/::1/tcp/443/wss", "wss://[::1]:443/"),
            ("/ip4/10.0.0.1/tcp/1/tls/sni/a.example/ws", "wss://a.example:1/"),
            ("/dns4/a.example/tcp/1/x-parity-wss/%2Fwaku", "wss://a.example:1/waku"),
            ("/dns4/a.example/tcp/1/x-parity-ws/%40b.example", "ws://a.example:1/@b.example"),
        ] {
            assert_eq!(url(text).as_deref(), Some(expected));
        }
    }
}
