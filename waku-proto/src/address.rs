//! Where a node listens, written as a multiaddr.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::net::IpAddr;
use core::str::FromStr;

use crate::PeerId;

/// The longest name that DNS allows.
const MAX_NAME_LEN: usize = 253;

/// Why text is not a usable address. Each variant holds the offending text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AddressError {
    /// It is not a multiaddr for TCP or WebSocket.
    #[error(
        "{0:?} is not a TCP or WebSocket multiaddr: write it as /ip4/127.0.0.1/tcp/60000 or \
         /dns4/node.example.org/tcp/8000/ws"
    )]
    Form(String),
    /// The host does not fit its protocol.
    #[error("{0:?} is not a host: /ip4 and /ip6 take an IP address of that kind, /dns4 a name")]
    Host(String),
    /// The port is not a 16-bit number.
    #[error("{0:?} is not a port: ports are numbered 0 to 65535")]
    Port(String),
    /// It does not say who listens there.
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
    /// `/ip4` or `/ip6`.
    Ip(IpAddr),
    /// `/dns`: either family.
    Dns(String),
    /// `/dns4`.
    Dns4(String),
    /// `/dns6`.
    Dns6(String),
}

/// What runs on the TCP connection, beneath Noise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Transport {
    /// Nothing.
    Tcp,
    /// `/ws`.
    WebSocket,
    /// `/wss` or `/tls/ws`.
    SecureWebSocket,
}

/// A multiaddr without a peer id, such as `/ip4/127.0.0.1/tcp/60000`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    host: Host,
    port: u16,
    transport: Transport,
}

impl Address {
    /// An address from its parts.
    pub fn new(host: Host, port: u16, transport: Transport) -> Self {
        Self { host, port, transport }
    }

    /// The machine.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// The TCP port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// What runs on the connection.
    pub fn transport(&self) -> Transport {
        self.transport
    }
}

impl FromStr for Address {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let form = || AddressError::Form(text.into());
        let parts: Vec<_> = text.trim().splitn(8, '/').collect();
        let ["", family, host, "tcp", port, ref rest @ ..] = parts[..] else { return Err(form()) };
        let parsed = match family {
            "ip4" => host.parse().ok().map(IpAddr::V4).map(Host::Ip),
            "ip6" => host.parse().ok().map(IpAddr::V6).map(Host::Ip),
            "dns" => name(host).map(Host::Dns),
            "dns4" => name(host).map(Host::Dns4),
            "dns6" => name(host).map(Host::Dns6),
            _ => return Err(form()),
        };
        Ok(Self {
            host: parsed.ok_or_else(|| AddressError::Host(host.into()))?,
            port: port.parse().map_err(|_| AddressError::Port(port.into()))?,
            transport: match rest {
                [] => Transport::Tcp,
                ["ws"] => Transport::WebSocket,
                ["wss"] | ["tls", "ws"] => Transport::SecureWebSocket,
                _ => return Err(form()),
            },
        })
    }
}

pub(crate) fn name(text: &str) -> Option<String> {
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
        let suffix = match self.transport {
            Transport::Tcp => "",
            Transport::WebSocket => "/ws",
            Transport::SecureWebSocket => "/wss",
        };
        write!(f, "/tcp/{}{suffix}", self.port)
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

    /// Where it listens.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Who it must prove to be.
    pub fn peer(&self) -> PeerId {
        self.peer
    }
}

impl FromStr for PeerAddress {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        match text.trim().rsplit_once("/p2p/") {
            Some((address, peer)) if !address.is_empty() => {
                Ok(Self { address: address.parse()?, peer: peer.parse()? })
            }
            _ => text.parse::<Address>().and(Err(AddressError::NoPeerId(text.into()))),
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
}
