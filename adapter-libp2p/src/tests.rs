//! Connections and streams on real sockets, with a node at the other end.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures::future::{BoxFuture, poll_fn};
use futures::task::AtomicWaker;
use futures::{AsyncRead, AsyncWrite, FutureExt, StreamExt};
use libp2p_core::muxing::{StreamMuxerBox, StreamMuxerExt};
use libp2p_core::upgrade::{OutboundConnectionUpgrade, Version};
use libp2p_identity::Keypair;
use libp2p_swarm::{Swarm, SwarmEvent};
use waku_machine::proto::metadata::Metadata;
use waku_machine::proto::{Host, Protocol, Wire};
use waku_machine::{CloseCause, Command, ConnectionId, Event, StreamError, StreamId};

use crate::light::connection::DirectConnection;
use crate::tokio::{Client, Node, Tokio};
use crate::{Item, Listener, Network, Runtime, Socket, transport};

/// Only the ids of inbound connections can be made outside the machine. The adapter treats all ids
/// alike, so the tests dial with one.
const CONNECTION: ConnectionId = ConnectionId::inbound(0);

fn stream(number: u64) -> StreamId {
    StreamId::inbound(CONNECTION, 1000 + number)
}

pub(crate) fn on_tokio(test: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let limited = async { tokio::time::timeout(Duration::from_secs(120), test).await };
    runtime.block_on(limited).expect("the test hung");
}

fn node() -> Node {
    let builder =
        Node::builder(Network::shard(66, 0)).listen("/ip4/127.0.0.1/tcp/0".parse().unwrap());
    builder
        .configure(|config| config.standalone(true).serve(Protocol::Store, false))
        .spawn()
        .unwrap()
}

/// A runtime whose sockets count their writes, and can go dead.
#[derive(Clone, Default)]
struct WatchedRuntime {
    writes: Arc<AtomicUsize>,
    is_dead: Arc<AtomicBool>,
    /// Each socket holds a clone, so its count of references shows how many are open.
    sockets: Arc<()>,
}

struct WatchedSocket {
    socket: Box<dyn Socket>,
    writes: Arc<AtomicUsize>,
    is_dead: Arc<AtomicBool>,
    _open: Arc<()>,
}

impl Runtime for WatchedRuntime {
    fn spawn(&self, future: BoxFuture<'static, ()>) {
        Tokio::default().spawn(future);
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()> {
        Tokio::default().sleep_until(deadline)
    }

    fn dial(&self, host: Host, port: u16) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> {
        let Self { writes, is_dead, sockets } = self.clone();
        let watched =
            |socket| Box::new(WatchedSocket { socket, writes, is_dead, _open: sockets }) as _;
        Tokio::default().dial(host, port).map(|socket| socket.map(watched)).boxed()
    }

    fn listen(&self, address: SocketAddr) -> io::Result<Listener> {
        Tokio::default().listen(address)
    }
}

impl AsyncRead for WatchedSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        if self.is_dead.load(SeqCst) {
            Poll::Pending
        } else {
            Pin::new(&mut self.socket).poll_read(cx, buffer)
        }
    }
}

impl AsyncWrite for WatchedSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.writes.fetch_add(1, SeqCst);
        if self.is_dead.load(SeqCst) {
            Poll::Pending
        } else {
            Pin::new(&mut self.socket).poll_write(cx, bytes)
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_close(cx)
    }
}

/// A connection, with the test in the machine's place.
struct Harness {
    connection: DirectConnection,
    waker: Arc<AtomicWaker>,
    events: Vec<Event>,
    watched: WatchedRuntime,
}

impl Harness {
    /// Connects, and answers the node's Metadata request, after which the node has nothing to say.
    async fn connect(node: &Node) -> Self {
        let watched = WatchedRuntime::default();
        let waker = Arc::<AtomicWaker>::default();
        let runtime = Arc::new(watched.clone());
        let key = Keypair::generate_ed25519();
        let connection = DirectConnection::dial(
            runtime,
            CONNECTION,
            &node.addresses()[0],
            transport::Credentials { key, tls: Default::default() },
            waker.clone(),
        );
        let mut harness = Self { connection, waker, events: Vec::new(), watched };
        let is_asked =
            |event: &Event| matches!(event, Event::Incoming { protocol: Protocol::Metadata, .. });
        let Event::Incoming { stream, .. } = harness.until(is_asked).await else { unreachable!() };
        harness
            .connection
            .command(Command::Write { stream, bytes: Metadata::new(66, []).to_frame() });
        harness.connection.command(Command::Finish { stream });
        harness.until(|event| matches!(event, Event::Written { .. })).await;
        harness
    }

    fn ask(&mut self, stream: StreamId, protocol: Protocol) {
        self.connection.command(Command::Open { stream, protocol });
        self.connection
            .command(Command::Write { stream, bytes: vec![7; Protocol::PING_LEN].into() });
        self.connection.command(Command::Finish { stream });
    }

    async fn until(&mut self, wanted: impl Fn(&Event) -> bool) -> Event {
        poll_fn(|cx| {
            self.waker.register(cx.waker());
            while self.connection.has_work() && self.connection.drive(&mut self.events) {}
            let found = self.events.iter().position(&wanted);
            found.map_or(Poll::Pending, |index| Poll::Ready(self.events.remove(index)))
        })
        .await
    }
}

#[test]
fn requests_made_together_leave_in_one_write_and_in_order() {
    on_tokio(async {
        let node = node();
        let mut harness = Harness::connect(&node).await;
        let before = harness.watched.writes.load(SeqCst);
        for number in 0..8 {
            harness.ask(stream(number), Protocol::Ping);
        }
        for number in 0..8 {
            let written = harness.until(|event| matches!(event, Event::Written { .. })).await;
            assert_eq!(written, Event::Written { stream: stream(number), len: Protocol::PING_LEN });
        }
        assert_eq!(harness.watched.writes.load(SeqCst) - before, 1);
        for number in 0..8 {
            let echo = Event::Received {
                stream: stream(number),
                bytes: vec![7; Protocol::PING_LEN].into(),
            };
            harness.until(|event| *event == echo).await;
        }
    });
}

#[test]
fn a_refused_protocol_fails_its_stream_alone() {
    on_tokio(async {
        let node = node();
        let mut harness = Harness::connect(&node).await;
        harness.ask(stream(0), Protocol::Store);
        let failed = harness.until(|event| matches!(event, Event::Failed { .. })).await;
        assert_eq!(failed, Event::Failed { stream: stream(0), error: StreamError::Unsupported });

        harness.connection.command(Command::Finish { stream: stream(0) });
        harness.ask(stream(1), Protocol::Ping);
        harness.until(|event| *event == Event::Ended { stream: stream(1) }).await;
    });
}

#[test]
fn an_orderly_close_is_told_from_a_broken_connection() {
    on_tokio(async {
        let node = node();
        let mut harness = Harness::connect(&node).await;
        // Once this is answered the node has read all that we wrote, so its close is no reset.
        harness.ask(stream(0), Protocol::Ping);
        harness.until(|event| *event == Event::Ended { stream: stream(0) }).await;
        node.stop().await;
        let closed = harness.until(|event| matches!(event, Event::Closed { .. })).await;
        assert_eq!(closed, Event::Closed { connection: CONNECTION, cause: CloseCause::ByPeer });
    });
    let reset = transport::close_cause(&io::Error::from(io::ErrorKind::ConnectionReset));
    assert_eq!(reset, CloseCause::Error("connection reset".into()));
    let same_words = io::Error::other(yamux::ConnectionError::Closed.to_string());
    assert_ne!(transport::close_cause(&same_words), CloseCause::ByPeer);
}

/// An application's swarm, with or without lazy negotiation, that runs as a task.
fn client_in_a_swarm(node: &Node, watched: &WatchedRuntime, version: Version) -> Client {
    let key = Keypair::generate_ed25519();
    let builder = Client::builder(Network::shard(66, 0)).peer(node.addresses()[0].clone());
    let (client, behaviour) = builder.behaviour(Some(key.public())).unwrap();
    let config =
        libp2p_swarm::Config::without_executor().with_substream_upgrade_protocol_override(version);
    let id = key.public().to_peer_id();
    let transport =
        transport::listening::transport(Arc::new(watched.clone()), key, Default::default(), None);
    tokio::spawn(
        Swarm::new(transport, behaviour, id, config).for_each(async |_: SwarmEvent<_>| {}),
    );
    client
}

#[test]
fn the_behaviour_sends_and_receives_in_an_applications_swarm() {
    for version in [Version::V1, Version::V1Lazy] {
        on_tokio(async {
            let node = node();
            let client = client_in_a_swarm(&node, &WatchedRuntime::default(), version);
            let mut subscription = client.subscribe(["chat".parse().unwrap()]).unwrap();
            subscription.live().await.unwrap();
            let hash = client.send("chat".parse().unwrap(), "hello").unwrap().sent().await.unwrap();
            let item = subscription.next().await;
            assert!(matches!(&item, Some(Item::Message(echo)) if echo.hash() == hash), "{item:?}");
            client.shutdown(Duration::ZERO).await.unwrap();
        });
    }
}

#[test]
fn an_orderly_close_is_recognised_behind_a_foreign_transport() {
    /// The error that a swarm gets from a yamux connection whose peer sends `bytes` and closes.
    fn error_after(bytes: &'static [u8]) -> io::Error {
        use std::io::{Read, Write};

        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let peer = std::thread::spawn(move || {
            let (mut socket, _) = listener.accept().unwrap();
            socket.write_all(bytes).unwrap();
            socket.shutdown(std::net::Shutdown::Write).unwrap();
            let _may_be_reset = socket.read_to_end(&mut Vec::new());
        });
        let mut error = None;
        on_tokio(async {
            let socket = Tokio::default().dial(Host::Ip(address.ip()), address.port()).await;
            let muxer = libp2p_yamux::Config::default().upgrade_outbound(socket.unwrap(), "");
            let mut muxer = StreamMuxerBox::new(muxer.await.unwrap());
            error = poll_fn(|cx| muxer.poll_inbound_unpin(cx)).await.err();
        });
        peer.join().unwrap();
        error.unwrap()
    }
    assert_eq!(transport::foreign_close_cause(&error_after(b"")), CloseCause::ByPeer);
    let malformed = transport::foreign_close_cause(&error_after(&[0xff; 12]));
    assert!(matches!(malformed, CloseCause::Error(_)), "{malformed:?}");
    let same_words = io::Error::other(yamux::ConnectionError::Closed.to_string());
    assert_ne!(transport::foreign_close_cause(&same_words), CloseCause::ByPeer);
}

#[test]
fn a_dead_socket_with_unsent_bytes_is_released() {
    async fn check<R>(client: crate::Client<R>, watched: &WatchedRuntime) {
        client.send("chat".parse().unwrap(), "hello").unwrap().sent().await.unwrap();
        watched.is_dead.store(true, SeqCst);
        let handles = Arc::strong_count(&watched.sockets) - 1;
        let before = watched.writes.load(SeqCst);
        client.send("chat".parse().unwrap(), vec![0; 150_000]).unwrap();
        while watched.writes.load(SeqCst) == before {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        client.shutdown(Duration::ZERO).await.unwrap();
        while Arc::strong_count(&watched.sockets) > handles {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
    on_tokio(async {
        let node = node();
        let watched = WatchedRuntime::default();
        check(client_in_a_swarm(&node, &watched, Version::V1Lazy), &watched).await;

        let watched = WatchedRuntime::default();
        let builder = crate::Builder::new(watched.clone(), Network::shard(66, 0));
        check(builder.peer(node.addresses()[0].clone()).spawn().unwrap(), &watched).await;
    });
}
