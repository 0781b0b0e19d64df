//! What the adapter needs from an async runtime.

use std::fmt;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use futures::future::{BoxFuture, select_ok};
use futures::stream::BoxStream;
use futures::{AsyncRead, AsyncWrite};
use waku_machine::proto::{Address, Host, Transport};
use web_time::Instant;

/// The largest response in bytes that crosses any path without being fragmented: IPv6's minimum MTU
/// of 1,280, less the IPv6 and UDP headers.
pub(crate) const MAX_DATAGRAM: u16 = 1232;

/// Timers, tasks, TCP and UDP. Implement it for another executor.
///
/// Sockets should have `TCP_NODELAY` set: the adapter joins its writes itself.
pub trait Runtime: Send + Sync + 'static {
    /// Runs a future to its end, in the background.
    fn spawn(&self, future: BoxFuture<'static, ()>);

    /// Completes at `deadline`, or soon after. That is a `std::time::Instant`, except in a browser.
    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()>;

    /// Connects. A name arrives unresolved, so that a proxy can keep it from the local resolver.
    /// Dropping the future must give up the attempt.
    fn dial(&self, host: Host, port: u16) -> BoxFuture<'static, io::Result<Box<dyn Socket>>>;

    /// The transports that can be dialled here. By default that is all of them.
    fn transports(&self) -> &[Transport] {
        Transport::ALL
    }

    /// Opens a WebSocket, on a platform that does that itself, as a browser does. By default this
    /// gives `None`, and the adapter does the handshakes over [`Self::dial`]. It is never called for
    /// a client with a [`Dialer`](crate::Dialer), since it would go around that.
    fn open_websocket(
        &self,
        _address: &Address,
    ) -> Option<BoxFuture<'static, io::Result<Box<dyn Socket>>>> {
        None
    }

    /// Binds a port. Only a service node, or a relay client that listens, calls this.
    fn listen(&self, address: SocketAddr) -> io::Result<Listener>;

    /// Sends one datagram to a name server, and returns the first datagram that comes back, cut off
    /// at 1,232 bytes. By default this is unsupported, and lookups then go over TCP through
    /// [`Self::dial`].
    fn exchange_datagram(
        &self,
        _server: SocketAddr,
        _request: Vec<u8>,
    ) -> BoxFuture<'static, io::Result<Vec<u8>>> {
        Box::pin(async { Err(io::ErrorKind::Unsupported.into()) })
    }

    /// Whether DNS trees may be read by the operating system's resolver, which uses none of this
    /// runtime's sockets. Say yes if [`Self::dial`] resolves names that way too. By default the
    /// answer is no, and the name servers of `/etc/resolv.conf` are asked through this runtime.
    /// Windows, Android and iOS lack that file.
    fn allows_system_resolver(&self) -> bool {
        false
    }
}

/// An ordered, reliable stream of bytes, closed by dropping it.
pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Socket for T {}

/// An accepted socket, and where it comes from.
pub type Accepted = (Box<dyn Socket>, SocketAddr);

/// A bound port.
pub struct Listener {
    pub(crate) address: SocketAddr,
    #[cfg_attr(not(feature = "relay"), expect(dead_code, reason = "only relay and nodes accept"))]
    pub(crate) incoming: BoxStream<'static, io::Result<Accepted>>,
}

impl Listener {
    /// A listener that yields the sockets of `incoming`. `address` must have the port that was
    /// really bound, also if port 0 was asked for.
    pub fn new(address: SocketAddr, incoming: BoxStream<'static, io::Result<Accepted>>) -> Self {
        Self { address, incoming }
    }
}

/// For [`Runtime::dial`]: resolves `host` if it is a name, and races `connect` to its addresses of
/// the right family, so that a dead one delays no other.
///
/// On a network with only IPv6, the resolver makes up IPv6 addresses that lead to a name's IPv4
/// ones (NAT64). So a `/dns4` name is dialled over IPv6 if it has no IPv4 address, or if the device
/// has no route for IPv4.
pub async fn connect_to_host<S, A: IntoIterator<Item = SocketAddr>>(
    host: Host,
    port: u16,
    resolve: impl AsyncFnOnce(String) -> io::Result<A>,
    connect: impl Fn(SocketAddr) -> BoxFuture<'static, io::Result<S>>,
) -> io::Result<S> {
    let may_use_nat64 = matches!(host, Host::Dns4(_));
    let (name, is_of_family): (_, fn(&SocketAddr) -> bool) = match host {
        Host::Ip(ip) => return connect((ip, port).into()).await,
        Host::Dns(name) => (name, |_| true),
        Host::Dns4(name) => (name, SocketAddr::is_ipv4),
        Host::Dns6(name) => (name, SocketAddr::is_ipv6),
        _ => return Err(io::ErrorKind::Unsupported.into()),
    };
    let (of_family, others): (Vec<_>, Vec<_>) =
        resolve(name.clone()).await?.into_iter().partition(is_of_family);
    let error = if of_family.is_empty() {
        let text = format!("{name} has no address of the family that was asked for");
        io::Error::new(io::ErrorKind::NotFound, text)
    } else {
        let attempts = select_ok(few_of(of_family).map(&connect));
        match attempts.await {
            Ok((socket, _slower_attempts)) => return Ok(socket),
            Err(error) if has_no_route(&error) => error,
            Err(error) => return Err(error),
        }
    };
    if !may_use_nat64 || others.is_empty() {
        return Err(error);
    }
    let (socket, _slower_attempts) = select_ok(few_of(others).map(connect)).await?;
    Ok(socket)
}

/// A name can have any number of addresses, and each attempt takes a socket.
fn few_of(mut addresses: Vec<SocketAddr>) -> impl Iterator<Item = SocketAddr> {
    const MAX_ADDRESSES: usize = 4;
    // Resolvers sort by family, and a whole family may be unreachable: keep both ends of the list.
    if addresses.len() > MAX_ADDRESSES {
        addresses.drain(MAX_ADDRESSES / 2..addresses.len() - MAX_ADDRESSES / 2);
    }
    addresses.into_iter()
}

/// Systems differ in which of these they report when they have no address of a family.
fn has_no_route(error: &io::Error) -> bool {
    use io::ErrorKind::{AddrNotAvailable, HostUnreachable, NetworkUnreachable};
    matches!(error.kind(), AddrNotAvailable | HostUnreachable | NetworkUnreachable)
}

/// For [`Runtime::exchange_datagram`]: a socket that does not block and hears only `server`, and a
/// buffer for the reply.
pub fn bind_udp(server: SocketAddr) -> io::Result<(UdpSocket, Vec<u8>)> {
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect(server)?;
    socket.set_nonblocking(true)?;
    Ok((socket, vec![0; MAX_DATAGRAM.into()]))
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener").field("address", &self.address).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, future};

    use super::*;

    const IPV4: &str = "192.0.2.1:30303";
    /// The same host behind the well-known prefix of NAT64.
    const NAT64: &str = "[64:ff9b::c000:201]:30303";

    /// The address that is reached, if the name has `addresses` and IPv4 fails with `ipv4_error`.
    fn reached(
        host: fn(String) -> Host,
        addresses: &[&str],
        ipv4_error: Option<io::ErrorKind>,
    ) -> Result<String, io::ErrorKind> {
        let resolve = async |_| Ok(addresses.iter().map(|text| text.parse().unwrap()));
        let connect = |address: SocketAddr| match ipv4_error {
            Some(kind) if address.is_ipv4() => future::err(kind.into()).boxed(),
            _ => future::ok(address.to_string()).boxed(),
        };
        let dial = connect_to_host(host("node.test".into()), 30303, resolve, connect);
        dial.now_or_never().unwrap().map_err(|error| error.kind())
    }

    #[test]
    fn dns4_name_is_reached_on_a_network_with_only_ipv6() {
        let no_route = Some(io::ErrorKind::NetworkUnreachable);
        assert_eq!(reached(Host::Dns4, &[NAT64], no_route).unwrap(), NAT64);
        assert_eq!(reached(Host::Dns4, &[IPV4, NAT64], no_route).unwrap(), NAT64);
        assert_eq!(reached(Host::Dns4, &[IPV4], no_route).err(), no_route);
    }

    #[test]
    fn name_keeps_to_its_family_otherwise() {
        let refused = Some(io::ErrorKind::ConnectionRefused);
        assert_eq!(reached(Host::Dns4, &[NAT64, IPV4], None).unwrap(), IPV4);
        assert_eq!(reached(Host::Dns4, &[NAT64, IPV4], refused).err(), refused);
        assert_eq!(reached(Host::Dns6, &[IPV4], None), Err(io::ErrorKind::NotFound));
    }
}
