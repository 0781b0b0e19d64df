//! The client's side of SOCKS5 (RFC 1928), with or without a user name and password (RFC 1929).

use std::net::{IpAddr, SocketAddr};
use std::{fmt, io};

use futures::future::BoxFuture;
use futures::{AsyncReadExt, AsyncWriteExt, FutureExt};
use waku_machine::proto::Host;
use zeroize::Zeroizing;

use super::Dialer;
use crate::keys;
use crate::runtime::{Runtime, Socket};

const VERSION: u8 = 5;
const LOGIN_VERSION: u8 = 1;
const CONNECT: u8 = 1;
const SUCCEEDED: u8 = 0;
const RESERVED: u8 = 0;

// The methods of authentication.
const NO_AUTHENTICATION: u8 = 0;
const PASSWORD: u8 = 2;

// The kinds of address.
const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;

const DNS_PORT: u16 = 53;
/// The user name under which [`Socks5::isolated`] sends its passwords.
const ISOLATED_USER: &str = "waku";

type Dial = BoxFuture<'static, io::Result<Box<dyn Socket>>>;

/// Dials through a SOCKS5 proxy, such as Tor's. Names go to it unresolved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Socks5(SocketAddr);

impl Socks5 {
    /// The proxy at this address, which is offered no password. Tor may then put all connections on
    /// one circuit, whose exit can link their peer ids.
    pub fn new(proxy: SocketAddr) -> Self {
        Self(proxy)
    }

    /// Gives the proxy this user name and password, unencrypted, for each connection. Tor takes any,
    /// and keeps connections with different ones on different circuits.
    ///
    /// It fails unless each has 1 to 255 bytes.
    pub fn with_credentials(
        proxy: SocketAddr,
        user: &str,
        password: &str,
    ) -> io::Result<impl Dialer + Clone + fmt::Debug + use<>> {
        Ok(WithLogin { proxy, login: Login::new(user, password)? })
    }

    /// Gives the proxy a random password for each connection, so that Tor never puts two of the
    /// client's peer ids on one circuit. Connections to port 53 do share one, since they carry no
    /// peer id and a DNS tree takes many.
    pub fn isolated(proxy: SocketAddr) -> impl Dialer + Clone + fmt::Debug {
        Isolated(proxy)
    }
}

impl Dialer for Socks5 {
    fn dial(&self, direct: &dyn Runtime, host: Host, port: u16) -> Dial {
        dial_through(self.0, None, direct, host, port)
    }
}

#[derive(Clone, Debug)]
struct WithLogin {
    proxy: SocketAddr,
    login: Login,
}

impl Dialer for WithLogin {
    fn dial(&self, direct: &dyn Runtime, host: Host, port: u16) -> Dial {
        dial_through(self.proxy, Some(self.login.clone()), direct, host, port)
    }
}

#[derive(Clone, Debug)]
struct Isolated(SocketAddr);

impl Dialer for Isolated {
    fn dial(&self, direct: &dyn Runtime, host: Host, port: u16) -> Dial {
        match Login::isolating(port) {
            Ok(login) => dial_through(self.0, Some(login), direct, host, port),
            Err(error) => futures::future::err(error).boxed(),
        }
    }
}

/// A user name and a password, as the request that carries them.
#[derive(Clone)]
struct Login(Zeroizing<Vec<u8>>);

impl Login {
    fn new(user: &str, password: &str) -> io::Result<Self> {
        let len_of = |what, text: &str| match u8::try_from(text.len()) {
            Ok(len @ 1..) => Ok(len),
            _ => Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                format!("the SOCKS5 {what} has {} bytes, but must have 1 to 255", text.len()),
            )),
        };
        let parts = [
            &[LOGIN_VERSION, len_of("user name", user)?],
            user.as_bytes(),
            &[len_of("password", password)?],
            password.as_bytes(),
        ];
        Ok(Self(Zeroizing::new(parts.concat())))
    }

    /// The login with which [`Socks5::isolated`] asks for a connection to `port`.
    fn isolating(port: u16) -> io::Result<Self> {
        if port == DNS_PORT {
            return Self::new(ISOLATED_USER, "dns");
        }
        Self::new(ISOLATED_USER, &hex::encode(keys::random::<16>()?))
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login").finish_non_exhaustive()
    }
}

fn dial_through(
    proxy: SocketAddr,
    login: Option<Login>,
    direct: &dyn Runtime,
    host: Host,
    port: u16,
) -> Dial {
    let socket = direct.dial(Host::Ip(proxy.ip()), proxy.port());
    let dial = async move {
        let mut socket = socket.await?;
        authenticate(&mut socket, login).await?;
        connect(&mut socket, &host, port).await?;
        Ok(socket)
    };
    let named = move |error: io::Error| {
        io::Error::new(error.kind(), format!("through the SOCKS5 proxy at {proxy}: {error}"))
    };
    dial.map(move |result| result.map_err(named)).boxed()
}

/// Offers only one method, so that a proxy cannot pass over a login that is to keep circuits apart.
async fn authenticate(socket: &mut impl Socket, login: Option<Login>) -> io::Result<()> {
    let method = if login.is_some() { PASSWORD } else { NO_AUTHENTICATION };
    match ask(socket, &[VERSION, 1, method]).await? {
        [VERSION, chosen] if chosen == method => {}
        [VERSION, _] if login.is_some() => return Err(io::Error::other("it takes no password")),
        [VERSION, _] => return Err(io::Error::other("it wants a password")),
        _ => return Err(io::Error::other("it does not speak SOCKS5")),
    }
    let Some(Login(request)) = login else { return Ok(()) };
    match ask(socket, &request).await? {
        [_, SUCCEEDED] => Ok(()),
        _ => Err(io::Error::other("it refused the user name or the password")),
    }
}

async fn connect(socket: &mut impl Socket, host: &Host, port: u16) -> io::Result<()> {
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

#[cfg(test)]
mod tests {
    use super::*;

    const PROXY: SocketAddr = SocketAddr::new(IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 9050);

    #[test]
    fn credentials_that_the_protocol_cannot_carry_are_refused_by_name() {
        let refusal = |user: &str, password: &str| {
            Socks5::with_credentials(PROXY, user, password).unwrap_err().to_string()
        };
        assert_eq!(refusal("", "x"), "the SOCKS5 user name has 0 bytes, but must have 1 to 255");
        assert!(refusal("alice", &"é".repeat(128)).contains("password has 256 bytes"));
        assert!(Socks5::with_credentials(PROXY, "alice", &"x".repeat(255)).is_ok());
    }

    #[test]
    fn debug_output_has_no_credentials() {
        let dialer = Socks5::with_credentials(PROXY, "alice", "secret").unwrap();
        assert_eq!(
            format!("{dialer:?}"),
            "WithLogin { proxy: 127.0.0.1:9050, login: Login { .. } }"
        );
    }

    #[test]
    fn only_name_servers_share_a_circuit() {
        let login = |port| Login::isolating(port).unwrap().0;
        assert_eq!(login(DNS_PORT), login(DNS_PORT));
        assert_ne!(login(30303), login(30303));
    }
}
