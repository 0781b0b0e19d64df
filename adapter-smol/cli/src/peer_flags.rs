//! The flags that say where a client looks for peers, how it reaches them, and whom it trusts.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use waku_adapter_smol::proto::BootstrapError;
use waku_adapter_smol::{Bootstrap, BootstrapList, Builder, Service, Smol, Socks5, Tls};

use crate::files::Input;
use crate::flags::bad_usage;
use crate::keys;

#[derive(Args)]
#[command(next_help_heading = "Network")]
pub(crate) struct PeerFlags {
    /// A node as /ip4/127.0.0.1/tcp/60000/p2p/ID or enr:…, a DNS tree as enrtree://…, or a list of
    /// them; repeat it for more
    #[arg(long = "peer", value_name = "PEER", value_parser = list)]
    peers: Vec<BootstrapList>,
    /// Use no node but those of --peer, for these services [default: all]
    #[arg(long, value_name = "SERVICES", num_args = 0..=1, require_equals = true)]
    #[arg(value_delimiter = ',', default_missing_value = "lightpush,filter,store")]
    only_own: Vec<ServiceName>,
    /// Ask no node for the records of others
    #[arg(long)]
    no_peer_exchange: bool,
    /// Read DNS trees from this server; repeat it for more [default: the system's]
    #[arg(long = "name-server", value_name = "IP[:PORT]", value_parser = name_server)]
    name_servers: Vec<SocketAddr>,
    #[command(flatten)]
    dial: DialFlags,
    /// Keep one peer id, from the key in this file, which is made if it does not exist [default: temporary ids, which are never saved]
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
}

/// How any server is reached, be it a node or not.
#[derive(Args)]
#[command(next_help_heading = "Network")]
pub(crate) struct DialFlags {
    /// Certificates in PEM that TLS trusts, beside the usual roots
    #[arg(long, value_name = "FILE")]
    trust: Option<PathBuf>,
    /// Make every connection through this SOCKS5 proxy, such as Tor's; it resolves the host names
    #[arg(long, value_name = "IP:PORT", value_parser = proxy)]
    socks5: Option<SocketAddr>,
    /// Give the proxy a random password for each connection, so that Tor puts each on its own circuit
    #[arg(long, requires = "socks5")]
    socks5_isolate: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum ServiceName {
    Lightpush,
    Filter,
    Store,
}

impl PeerFlags {
    /// What `--peer` names. `has_others` says whether the client has any other way to a first peer.
    pub(crate) fn peers(&self, has_others: bool) -> anyhow::Result<Vec<Bootstrap>> {
        diallable(&self.peers, has_others)
    }

    pub(crate) fn inputs(&self) -> Vec<Input> {
        let inputs = [
            Input::of("--trust", self.dial.trust.as_ref()),
            Input::of("--key-file", self.key_file.as_ref()),
        ];
        inputs.into_iter().flatten().collect()
    }

    pub(crate) fn apply(&self, mut builder: Builder<Smol>) -> anyhow::Result<Builder<Smol>> {
        builder = self.dial.apply(builder)?;
        if let Some(path) = &self.key_file {
            builder = builder.key(keys::load_or_create(path)?);
        }
        let services = self.only_own.iter().map(|name| match name {
            ServiceName::Lightpush => Service::LightPush,
            ServiceName::Filter => Service::Filter,
            ServiceName::Store => Service::Store,
        });
        Ok(builder.name_servers(self.name_servers.clone()).configure(|config| {
            config.own_peers_only(services).peer_exchange(!self.no_peer_exchange)
        }))
    }
}

impl DialFlags {
    pub(crate) fn apply(&self, mut builder: Builder<Smol>) -> anyhow::Result<Builder<Smol>> {
        if let Some(path) = &self.trust {
            let tls = Tls::default().trust(&read(path)?);
            builder = builder.tls(tls.map_err(|error| bad_usage(format!("{path:?}: {error}")))?);
        }
        if let Some(proxy) = self.socks5 {
            builder = if self.socks5_isolate {
                builder.dialer(Socks5::isolated(proxy))
            } else {
                builder.dialer(Socks5::new(proxy))
            };
        }
        Ok(builder)
    }
}

pub(crate) fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| bad_usage(format!("cannot read {path:?}: {error}")))
}

pub(crate) fn list(text: &str) -> Result<BootstrapList, BootstrapError> {
    let list: BootstrapList = text.parse()?;
    if list == BootstrapList::default() { Err(BootstrapError::Kind(text.into())) } else { Ok(list) }
}

/// Warns of each entry that cannot be dialled, or refuses the first if nothing else is left.
pub(crate) fn diallable(
    lists: &[BootstrapList],
    has_others: bool,
) -> anyhow::Result<Vec<Bootstrap>> {
    let entries: Vec<_> = lists.iter().flat_map(BootstrapList::entries).cloned().collect();
    for error in lists.iter().flat_map(BootstrapList::skipped) {
        if entries.is_empty() && !has_others {
            return Err(bad_usage(format!("no peer can be dialled: {error}")));
        }
        tracing::warn!("a peer's address is skipped: {error}");
    }
    Ok(entries)
}

fn name_server(text: &str) -> Result<SocketAddr, &'static str> {
    let bare = |_| text.parse::<IpAddr>().map(|ip| (ip, 53).into());
    text.parse().or_else(bare).map_err(|_| "write an IP address, as 127.0.0.1 or [::1]:5353")
}

fn proxy(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().map_err(|_| "write an IP address and a port, as 127.0.0.1:9050")
}
