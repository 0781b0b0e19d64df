//! A Waku light client for smol.
//!
//! This is waku-adapter-libp2p with a [`Runtime`] filled in, and re-exports all of it. Start from
//! [`Client`], or from [`blocking::Client`] in a program without async.
//!
//! ```no_run
//! use waku_adapter_smol::{Client, Item, Network, StreamExt};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> { smol::block_on(async {
//! let address = std::env::args().nth(1).ok_or("name a node")?.parse()?;
//! let client = Client::builder(Network::cluster(66, 8)).peer(address).spawn()?;
//! let mut lobby = client.subscribe(["/toychat/2/lobby/proto".parse()?])?;
//! let delivery = client.send("/toychat/2/lobby/proto".parse()?, "hello")?;
//! println!("{:?}", delivery.await);
//! while let Some(item) = lobby.next().await {
//!     match item {
//!         Item::Message(message) => println!("{:?}", message.payload()),
//!         other => eprintln!("messages may be missing: {other:?}"),
//!     }
//! }
//! # Ok(()) }) }
//! ```

pub mod blocking;
mod coalescing;
mod reactor;

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Instant;

use smol::future::{Boxed, FutureExt};
use smol::{Async, Timer, stream};
pub use waku_adapter_libp2p::*;

pub use crate::reactor::{block_on, block_on_coalescing};

/// A client on smol. Code that is also to run in the simulator takes a [`ClientOn`].
pub type Client = ClientOn<Smol>;

/// A client on any runtime, as in `async fn run(client: ClientOn<impl Runtime>)`.
pub type ClientOn<R> = waku_adapter_libp2p::Client<R>;

/// A service node on smol.
#[cfg(feature = "service")]
pub type Node = waku_adapter_libp2p::Node<Smol>;

/// smol. Its sockets and timers work on any executor; only `spawn` uses smol's global one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Smol;

impl Runtime for Smol {
    fn spawn(&self, future: Boxed<()>) {
        smol::spawn(future).detach();
    }

    fn sleep_until(&self, deadline: Instant) -> Boxed<()> {
        Box::pin(async move {
            Timer::at(deadline).await;
        })
    }

    fn dial(&self, host: proto::Host, port: u16) -> Boxed<io::Result<Box<dyn Socket>>> {
        let resolve = async move |name| smol::net::resolve((name, port)).await;
        let connect = async |address| match reactor::Reactor::current() {
            Some(reactor) => Ok(Box::new(reactor.connect(address).await?) as Box<dyn Socket>),
            None => socket(Async::<TcpStream>::connect(address).await?),
        };
        Box::pin(connect_to_host(host, port, resolve, move |address| {
            async move { connect(address).await }.boxed()
        }))
    }

    fn listen(&self, address: SocketAddr) -> io::Result<Listener> {
        let listener = Async::<TcpListener>::bind(address)?;
        let address = listener.get_ref().local_addr()?;
        let incoming = stream::unfold(listener, |listener| async {
            let accepted = listener.accept().await;
            Some((accepted.and_then(|(stream, from)| Ok((socket(stream)?, from))), listener))
        });
        Ok(Listener::new(address, Box::pin(incoming)))
    }

    fn exchange_datagram(
        &self,
        server: SocketAddr,
        request: Vec<u8>,
    ) -> Boxed<io::Result<Vec<u8>>> {
        Box::pin(async move {
            let (socket, mut reply) = bind_udp(server)?;
            let socket = Async::new(socket)?;
            socket.send(&request).await?;
            let len = socket.recv(&mut reply).await?;
            reply.truncate(len);
            Ok(reply)
        })
    }

    fn allows_system_resolver(&self) -> bool {
        true
    }
}

fn socket(stream: Async<TcpStream>) -> io::Result<Box<dyn Socket>> {
    stream.get_ref().set_nodelay(true)?;
    Ok(Box::new(stream))
}
