//! Chooses how TXT records are looked up. When to give up, and whether to ask again, is for the
//! machine.

mod name_servers;
mod resolv_conf;
mod system;

use std::net::SocketAddr;
use std::sync::Arc;

use futures::FutureExt;

use self::name_servers::NameServerClient;
use crate::driver::background::Resolver;
use crate::runtime::Runtime;

/// Whether this platform can ask name servers.
pub(crate) const IS_AVAILABLE: bool = true;

/// Asks the operating system's own resolver.
pub(crate) fn system_resolver() -> Resolver {
    Box::new(|name| system::resolve_txt(name).boxed())
}

/// Asks `servers` through the sockets of `runtime`. Without any, it asks those of `resolv.conf`.
pub(crate) fn name_server_resolver(
    runtime: Arc<dyn Runtime>,
    servers: Vec<SocketAddr>,
) -> Resolver {
    let client = Arc::new(NameServerClient::new(runtime));
    Box::new(move |name| {
        let (client, servers) = (client.clone(), servers.clone());
        Box::pin(async move {
            let servers = if servers.is_empty() { resolv_conf::name_servers()? } else { servers };
            client.resolve_txt(&servers, name).await
        })
    })
}
