//! Stands in for the DNS client in a browser, which can reach no name server.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use crate::driver::background::Resolver;
use crate::runtime::Runtime;

/// Whether this platform can ask name servers.
pub(crate) const IS_AVAILABLE: bool = false;

pub(crate) fn system_resolver() -> Resolver {
    Box::new(|_| Box::pin(async { Err(io::ErrorKind::Unsupported.into()) }))
}

pub(crate) fn name_server_resolver(_: Arc<dyn Runtime>, _: Vec<SocketAddr>) -> Resolver {
    system_resolver()
}
