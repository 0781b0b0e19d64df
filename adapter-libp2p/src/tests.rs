//! The stream boundary on real sockets, with a node at the other end.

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
use libp2p_core::upgrade::Version;
use libp2p_identity::Keypair;
use libp2p_swarm::{Swarm, SwarmEvent};
use waku_machine::proto::metadata::Metadata;
use waku_machine::proto::{Host, Protocol, Wire};
use waku_machine::{CloseCause, Command, ConnectionId, Event, StreamError, StreamId};

use crate::light::connection::DirectConnection;
use crate::tokio::{Client, Node, Tokio};
use crate::{Item, Listener, Network, Runtime, Socket, transport};

/// The adapter treats every name alike, and only these can be made outside the machine.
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
struct Tap {
    writes: Arc<AtomicUsize>,
    is_dead: Arc<AtomicBool>,
    sockets: Arc<()>,
}

struct Tapped {
    socket: Box<dyn Socket>,
    writes: Arc<AtomicUsize>,
    is_dead: Arc<AtomicBool>,
    _open: Arc<()>,
}

impl Runtime for Tap {
    fn spawn(&self, future: BoxFuture<'static, ()>) {
        Tokio::default().spawn(future);
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()> {
        Tokio::default().sleep_until(deadline)
    }

    fn dial(&self, host: Host, port: u16) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> {
        let Self { writes, is_dead, sockets } = self.clone();
        let tap = |socket| Box::new(Tapped { socket, writes, is_dead, _open: sockets }) as _;
        Tokio::default().dial(host, port).map(|socket| socket.map(tap)).boxed()
    }

    fn listen(&self, address: SocketAddr) -> io::Result<Listener> {
        Tokio::default().listen(address)
    }
}

impl AsyncRead for Tapped {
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

impl AsyncWrite for Tapped {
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

/// A link, with the test in the machine's place.
struct Harness {
    link: DirectConnection,
    waker: Arc<AtomicWaker>,
    events: Vec<Event>,
    tap: Tap,
}

impl Harness {
    /// Connects, and answers the node's Metadata request, after which the node has nothing to say.
    async fn connect(node: &Node) -> Self {
        let (tap, waker) = (Tap::default(), Arc::<AtomicWaker>::default());
        let (runtime, key) = (Arc::new(tap.clone()), Keypair::generate_ed25519());
        let link = DirectConnection::dial(
            runtime,
            CONNECTION,
            &node.addresses()[0],
            transport::Credentials { key, tls: Default::default() },
            waker.clone(),
        );
        let mut harness = Self { link, waker, events: Vec::new(), tap };
        let is_asked =
            |event: &Event| matches!(event, Event::Incoming { protocol: Protocol::Metadata, .. });
        let Event::Incoming { stream, .. } = harness.until(is_asked).await else { unreachable!() };
        harness.link.command(Command::Write { stream, bytes: Metadata::new(66, []).to_frame() });
        harness.link.command(Command::Finish { stream });
        harness.until(|event| matches!(event, Event::Written { .. })).await;
        harness
    }

    fn ask(&mut self, stream: StreamId, protocol: Protocol) {
        self.link.command(Command::Open { stream, protocol });
        self.link.command(Command::Write { stream, bytes: vec![7; Protocol::PING_LEN].into() });
        self.link.command(Command::Finish { stream });
    }

    async fn until(&mut self, wanted: impl Fn(&Event) -> bool) -> Event {
        poll_fn(|cx| {
            self.waker.register(cx.waker());
            while self.link.has_work() && self.link.drive(&mut self.events) {}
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
        let before = harness.tap.writes.load(SeqCst);
        (0..8).for_each(|number| harness.ask(stream(number), Protocol::Ping));
        for number in 0..8 {
            let written = harness.until(|event| matches!(event, Event::Written { .. })).await;
            assert_eq!(written, Event::Written { stream: stream(number), len: Protocol::PING_LEN });
        }
        assert_eq!(harness.tap.writes.load(SeqCst) - before, 1);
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

        harness.link.command(Command::Finish { stream: stream(0) });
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
fn client_in_a_swarm(node: &Node, tap: &Tap, version: Version) -> Client {
    let key = Keypair::generate_ed25519();
    let builder = Client::builder(Network::shard(66, 0)).peer(node.addresses()[0].clone());
    let (client, behaviour) = builder.behaviour(Some(key.public())).unwrap();
    let config =
        libp2p_swarm::Config::without_executor().with_substream_upgrade_protocol_override(version);
    let (id, transport) = (
        key.public().to_peer_id(),
        transport::listening::transport(Arc::new(tap.clone()), key, Default::default(), None),
    );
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
            let client = client_in_a_swarm(&node, &Tap::default(), version);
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
fn a_dead_socket_with_unsent_bytes_is_released() {
    async fn check<R>(client: crate::Client<R>, tap: &Tap) {
        client.send("chat".parse().unwrap(), "hello").unwrap().sent().await.unwrap();
        tap.is_dead.store(true, SeqCst);
        let (handles, before) = (Arc::strong_count(&tap.sockets) - 1, tap.writes.load(SeqCst));
        client.send("chat".parse().unwrap(), vec![0; 150_000]).unwrap();
        while tap.writes.load(SeqCst) == before {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        client.shutdown(Duration::ZERO).await.unwrap();
        while Arc::strong_count(&tap.sockets) > handles {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
    on_tokio(async {
        let (node, tap) = (node(), Tap::default());
        check(client_in_a_swarm(&node, &tap, Version::V1Lazy), &tap).await;

        let tap = Tap::default();
        let builder = crate::Builder::new(tap.clone(), Network::shard(66, 0));
        check(builder.peer(node.addresses()[0].clone()).spawn().unwrap(), &tap).await;
    });
}
