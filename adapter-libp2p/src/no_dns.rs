//! Stands in for the DNS client in a browser, which can reach no name server.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use crate::runtime::Runtime;

/// Whether this platform can ask name servers.
pub(crate) const IS_AVAILABLE: bool = false;

pub(crate) async fn resolve_txt(
    _: Arc<dyn Runtime>,
    _: Vec<SocketAddr>,
    _: String,
) -> io::Result<Vec<String>> {
    Err(io::ErrorKind::Unsupported.into())
}
