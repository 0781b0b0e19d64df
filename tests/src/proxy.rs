//! A SOCKS5 proxy on loopback, which leads only to loopback.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use smol::future::FutureExt;
use smol::io::{AsyncReadExt, AsyncWriteExt};
use smol::net::{TcpListener, TcpStream};
use smol::{Task, Timer};
use waku_machine::proto::PeerAddress;

/// A proxy that connects to 127.0.0.1, whichever host it is asked for. Dropping it stops it from
/// accepting.
pub struct Proxy {
    /// Where it listens.
    pub address: SocketAddr,
    state: Arc<State>,
    _task: Task<()>,
}

/// What a client has logged in with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Login {
    /// The user name.
    pub user: String,
    /// The password.
    pub password: String,
}

/// What the proxy and the tasks of its connections share.
#[derive(Default)]
struct State {
    requests: Mutex<Vec<(String, u16)>>,
    logins: Mutex<Vec<Login>>,
    /// The only password that it takes. Without one it takes any, as Tor does.
    password: Mutex<Option<String>>,
    bytes_sent: AtomicUsize,
    open: AtomicUsize,
    /// The limit towards each client in bytes a second, or zero for no limit.
    downlink: AtomicUsize,
    is_down: AtomicBool,
}

impl Proxy {
    /// Starts it on a free port.
    pub fn start() -> Self {
        let listener = smol::block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let state = Arc::<State>::default();
        let shared = state.clone();
        let task = smol::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let state = shared.clone();
                state.open.fetch_add(1, SeqCst);
                let serve = async move {
                    let _either_side_left = outage(&state).or(serve(socket, &state)).await;
                    state.open.fetch_sub(1, SeqCst);
                };
                smol::spawn(serve).detach();
            }
        });
        Self { address, state, _task: task }
    }

    /// From now on, each connection brings its client at most this many bytes a second.
    pub fn limit_downlink(&self, bytes_per_second: usize) {
        self.state.downlink.store(bytes_per_second, SeqCst);
    }

    /// While it is down, it closes every connection, and each new one at once.
    pub fn set_down(&self, is_down: bool) {
        self.state.is_down.store(is_down, SeqCst);
    }

    /// The host and port of each connection that it was asked for.
    pub fn requests(&self) -> Vec<(String, u16)> {
        self.state.requests.lock().unwrap().clone()
    }

    /// From now on, it refuses each client that does not give this password.
    pub fn require_password(&self, password: &str) {
        *self.state.password.lock().unwrap() = Some(password.into());
    }

    /// The login of each connection that has had one.
    pub fn logins(&self) -> Vec<Login> {
        self.state.logins.lock().unwrap().clone()
    }

    /// How many bytes its clients have sent through it.
    pub fn bytes_sent(&self) -> usize {
        self.state.bytes_sent.load(SeqCst)
    }

    /// How many connections it carries now.
    pub fn open(&self) -> usize {
        self.state.open.load(SeqCst)
    }
}

/// The same node under a name that only the proxy knows.
pub fn hidden(peer: &PeerAddress) -> PeerAddress {
    peer.to_string().replace("ip4/127.0.0.1", "dns4/node.invalid").parse().unwrap()
}

/// Ends once the proxy is down.
async fn outage(state: &State) -> io::Result<()> {
    while !state.is_down.load(SeqCst) {
        Timer::after(Duration::from_millis(50)).await;
    }
    Ok(())
}

/// Does the SOCKS5 handshake of RFC 1928, and then carries bytes both ways until one side closes.
async fn serve(mut client: TcpStream, state: &State) -> io::Result<()> {
    if !authenticate(&mut client, state).await? {
        return Ok(());
    }
    // The request is CONNECT, and its fourth byte says whether an IPv4 address or a name follows.
    let host = match read(&mut client, 4).await?[..] {
        [5, 1, 0, 1] => {
            Ipv4Addr::from(<[u8; 4]>::try_from(read(&mut client, 4).await?).unwrap()).to_string()
        }
        [5, 1, 0, 3] => read_text(&mut client).await?,
        ref other => panic!("not a request to connect: {other:?}"),
    };
    let port = u16::from_be_bytes(read(&mut client, 2).await?.try_into().unwrap());
    state.requests.lock().unwrap().push((host, port));

    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await;
    const SUCCEEDED: u8 = 0;
    const CONNECTION_REFUSED: u8 = 5;
    let status = if server.is_ok() { SUCCEEDED } else { CONNECTION_REFUSED };
    client.write_all(&[5, status, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    let mut server = server?;
    let down = carry_down(server.clone(), client.clone(), state);
    let up = async {
        let mut buffer = [0; 4096];
        while let len @ 1.. = client.read(&mut buffer).await? {
            state.bytes_sent.fetch_add(len, SeqCst);
            server.write_all(&buffer[..len]).await?;
        }
        Ok(())
    };
    up.or(down).await
}

/// Answers the greeting and any login of RFC 1929. Returns whether the client may go on.
async fn authenticate(client: &mut TcpStream, state: &State) -> io::Result<bool> {
    const NO_ACCEPTABLE_METHOD: u8 = 0xff;
    let required = state.password.lock().unwrap().clone();
    // The greeting is version 5, with one method: 0 for no authentication, or 2 for a password.
    match read(client, 3).await?[..] {
        [5, 1, 0] => {
            let method = if required.is_none() { 0 } else { NO_ACCEPTABLE_METHOD };
            client.write_all(&[5, method]).await?;
            return Ok(required.is_none());
        }
        [5, 1, 2] => client.write_all(&[5, 2]).await?,
        ref other => panic!("not a greeting with one method: {other:?}"),
    }
    assert_eq!(read(client, 1).await?, [1]);
    let login = Login { user: read_text(client).await?, password: read_text(client).await? };
    let is_right = required.is_none_or(|password| password == login.password);
    state.logins.lock().unwrap().push(login);
    client.write_all(&[1, if is_right { 0 } else { 1 }]).await?;
    Ok(is_right)
}

/// Copies from the server to the client. Under a limit, it does so one packet at a time.
async fn carry_down(mut server: TcpStream, mut client: TcpStream, state: &State) -> io::Result<()> {
    const PACKET: usize = 1400;
    client.set_nodelay(true)?;
    let mut buffer = vec![0; 64 << 10];
    while let len @ 1.. = server.read(&mut buffer).await? {
        let rate = state.downlink.load(SeqCst);
        if rate == 0 {
            client.write_all(&buffer[..len]).await?;
            continue;
        }
        for packet in buffer[..len].chunks(PACKET) {
            Timer::after(Duration::from_secs_f64(packet.len() as f64 / rate as f64)).await;
            client.write_all(packet).await?;
        }
    }
    Ok(())
}

async fn read(socket: &mut TcpStream, len: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; len];
    socket.read_exact(&mut bytes).await?;
    Ok(bytes)
}

/// Reads one byte with a length, and then text of that length.
async fn read_text(socket: &mut TcpStream) -> io::Result<String> {
    let len = read(socket, 1).await?[0];
    Ok(String::from_utf8(read(socket, len.into()).await?).unwrap())
}
