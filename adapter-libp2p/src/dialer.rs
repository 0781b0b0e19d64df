//! Lets an application make every connection itself, as through a proxy.

mod socks5;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use futures::future::BoxFuture;
use waku_machine::proto::Host;
use web_time::Instant;

pub use self::socks5::Socks5;
use crate::runtime::{Listener, Runtime, Socket};

/// Makes a client's connections, in place of [`Runtime::dial`].
pub trait Dialer: Send + Sync + 'static {
    /// Connects. A name arrives unresolved. `direct` is the client's runtime, with which to reach a
    /// proxy. Dropping the future must give up the attempt.
    fn dial(
        &self,
        direct: &dyn Runtime,
        host: Host,
        port: u16,
    ) -> BoxFuture<'static, io::Result<Box<dyn Socket>>>;
}

/// A runtime from which nothing leaves but through the dialer. It sends no datagram.
pub(crate) struct ProxiedRuntime {
    pub(crate) runtime: Arc<dyn Runtime>,
    pub(crate) dialer: Arc<dyn Dialer>,
}

impl Runtime for ProxiedRuntime {
    fn spawn(&self, future: BoxFuture<'static, ()>) {
        self.runtime.spawn(future);
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()> {
        self.runtime.sleep_until(deadline)
    }

    fn dial(&self, host: Host, port: u16) -> BoxFuture<'static, io::Result<Box<dyn Socket>>> {
        self.dialer.dial(&*self.runtime, host, port)
    }

    fn listen(&self, _: SocketAddr) -> io::Result<Listener> {
        Err(io::Error::other("a client with a dialer of its own opens no port"))
    }
}
