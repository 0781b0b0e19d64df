//! The runtime for tokio.

use std::io;
use std::net::SocketAddr;
use std::time::Instant;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::runtime::Handle;
use tokio_util::compat::TokioAsyncReadCompatExt;
use waku_machine::proto::Host;

use crate::runtime::{Listener, Runtime, Socket, bind_udp, connect_to_host};

/// A client on tokio.
pub type Client = crate::Client<Tokio>;

/// A service node on tokio.
#[cfg(feature = "service")]
pub type Node = crate::Node<Tokio>;

/// tokio, with I/O and time enabled. A driver must be polled inside that runtime.
#[derive(Clone, Debug)]
pub struct Tokio(Handle);

impl Default for Tokio {
    /// The current runtime. Panics outside of one, as `tokio::spawn` does.
    fn default() -> Self {
        Self(Handle::current())
    }
}

impl From<Handle> for Tokio {
    fn from(handle: Handle) -> Self {
        Self(handle)
    }
}

impl Runtime for Tokio {
    fn spawn(&self, future: BoxFuture<'static, ()>) {
        self.0.spawn(future);
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()> {
        let _inside = self.0.enter();
        tokio::time::sleep_until(deadline.into()).boxed()
    }

    fn dial(&self, host: Host, port: u16) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> {
        let resolve = async move |name| tokio::net::lookup_host((name, port)).await;
        let connect = |address| TcpStream::connect(address).boxed();
        connect_to_host(host, port, resolve, connect).map(|stream| socket(stream?)).boxed()
    }

    fn listen(&self, address: SocketAddr) -> io::Result<Listener> {
        let _inside = self.0.enter();
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let listener = TcpListener::from_std(listener)?;
        let address = listener.local_addr()?;
        let incoming = stream::poll_fn(move |cx| listener.poll_accept(cx).map(Some))
            .map(|accepted| accepted.and_then(|(stream, from)| Ok((socket(stream)?, from))));
        Ok(Listener::new(address, incoming.boxed()))
    }

    fn exchange_datagram(
        &self,
        server: SocketAddr,
        request: Vec<u8>,
    ) -> BoxFuture<'static, io::Result<Vec<u8>>> {
        Box::pin(async move {
            let (socket, mut reply) = bind_udp(server)?;
            let socket = UdpSocket::from_std(socket)?;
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

fn socket(stream: TcpStream) -> io::Result<Box<dyn Socket>> {
    stream.set_nodelay(true)?;
    Ok(Box::new(stream.compat()))
}
