//! The client's side of SOCKS5 (RFC 1928), without authentication.

use std::io;
use std::net::{IpAddr, SocketAddr};

use futures::future::BoxFuture;
use futures::{AsyncReadExt, AsyncWriteExt, FutureExt};
use waku_machine::proto::Host;

use super::Dialer;
use crate::runtime::{Runtime, Socket};

const VERSION: u8 = 5;
const NO_AUTHENTICATION: u8 = 0;
const CONNECT: u8 = 1;
const SUCCEEDED: u8 = 0;
const RESERVED: u8 = 0;

// The kinds of address.
const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;

/// Dials through a SOCKS5 proxy that asks for no password, such as Tor's. Names go to it
/// unresolved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Socks5(SocketAddr);

impl Socks5 {
    /// The proxy at this address.
    pub fn new(proxy: SocketAddr) -> Self {
        Self(proxy)
    }
}

impl Dialer for Socks5 {
    fn dial(
        &self,
        direct: &dyn Runtime,
        host: Host,
        port: u16,
    ) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> {
        let proxy = self.0;
        let socket = direct.dial(Host::Ip(proxy.ip()), proxy.port());
        let connect = async move {
            let mut socket = socket.await?;
            handshake(&mut socket, &host, port).await?;
            Ok(socket)
        };
        let named = move |error: io::Error| {
            io::Error::new(error.kind(), format!("through the SOCKS5 proxy at {proxy}: {error}"))
        };
        connect.map(move |result| result.map_err(named)).boxed()
    }
}

async fn handshake(socket: &mut impl Socket, host: &Host, port: u16) -> io::Result<()> {
    // The greeting offers one method of authentication.
    match ask(socket, &[VERSION, 1, NO_AUTHENTICATION]).await? {
        [VERSION, NO_AUTHENTICATION] => {}
        [VERSION, _] => return Err(io::Error::other("it wants a password")),
        _ => return Err(io::Error::other("it does not speak SOCKS5")),
    }
    let request =
        [&[VERSION, CONNECT, RESERVED], &destination(host)?[..], &port.to_be_bytes()].concat();
    let [_, status, _, kind] = ask(socket, &request).await?;
    if status != SUCCEEDED {
        return Err(io::Error::other(refusal(status)));
    }
    // The reply ends with the proxy's own address and port, which are read and discarded.
    let address_len = match kind {
        IPV4 => 4,
        IPV6 => 16,
        NAME => usize::from(ask::<1>(socket, &[]).await?[0]),
        _ => return Err(io::Error::other("it does not speak SOCKS5")),
    };
    socket.read_exact(&mut vec![0; address_len + size_of::<u16>()]).await
}

/// Writes `request`, and reads the next `N` bytes.
async fn ask<const N: usize>(socket: &mut impl Socket, request: &[u8]) -> io::Result<[u8; N]> {
    socket.write_all(request).await?;
    socket.flush().await?;
    let mut response = [0; N];
    socket.read_exact(&mut response).await?;
    Ok(response)
}

fn destination(host: &Host) -> io::Result<Vec<u8>> {
    Ok(match host {
        Host::Ip(IpAddr::V4(ip)) => [&[IPV4], &ip.octets()[..]].concat(),
        Host::Ip(IpAddr::V6(ip)) => [&[IPV6], &ip.octets()[..]].concat(),
        Host::Dns(name) | Host::Dns4(name) | Host::Dns6(name) => {
            let len = u8::try_from(name.len()).map_err(io::Error::other)?;
            [&[NAME, len], name.as_bytes()].concat()
        }
        _ => return Err(io::ErrorKind::Unsupported.into()),
    })
}

fn refusal(status: u8) -> String {
    match status {
        2 => "its rules forbid the connection".into(),
        3 => "the network is unreachable".into(),
        4 => "the host is unreachable".into(),
        5 => "the connection was refused".into(),
        6 => "the connection timed out".into(),
        status => format!("it failed with code {status}"),
    }
}
