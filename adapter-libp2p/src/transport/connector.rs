//! Lets an application's helpers, such as an RLN prover, reach a server by the client's own way.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use futures::future::BoxFuture;
use waku_machine::proto::Host;
use web_time::Instant;

use super::{Tls, trust};
use crate::runtime::{Runtime, Socket};

/// Makes connections as a client does: through its [dialer](crate::Builder::dialer), and trusting
/// its [certificates](crate::Builder::tls). [`Builder::connector`](crate::Builder::connector) gives
/// one.
#[derive(Clone)]
pub struct Connector {
    pub(crate) runtime: Arc<dyn Runtime>,
    pub(crate) tls: Tls,
}

impl Connector {
    /// Makes a TCP connection. A name goes to the dialer unresolved.
    pub async fn connect(&self, host: Host, port: u16) -> io::Result<Box<dyn Socket>> {
        self.runtime.dial(host, port).await
    }

    /// As [`Self::connect`], with TLS on top. The server's certificate must be for `host`.
    pub async fn connect_tls(&self, host: Host, port: u16) -> io::Result<Box<dyn Socket>> {
        let name = trust::name_of(&host)?;
        let socket = self.connect(host, port).await?;
        trust::connect_to(&self.tls.connector(), socket, name).await
    }

    /// Completes after `time`, by the client's runtime.
    pub fn sleep(&self, time: Duration) -> BoxFuture<'static, ()> {
        self.runtime.sleep_until(Instant::now() + time)
    }
}

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connector").field("tls", &self.tls).finish_non_exhaustive()
    }
}
