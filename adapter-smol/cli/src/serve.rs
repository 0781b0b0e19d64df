//! `waku serve`.

use std::fmt;
use std::path::PathBuf;

use serde::Serialize;
use smol::future::FutureExt;
use waku_adapter_smol::proto::Transport;
use waku_adapter_smol::{
    Address, Bootstrap, BootstrapList, Node, NodeBuilder, NodeRecord, PeerAddress, Smol, StreamExt,
    Tls,
};

use crate::flags::{NetworkFlags, bad_usage, not_started};
use crate::output::{Output, as_text};
use crate::{keys, peer_flags, session};

/// Run a service node for development: relay, LightPush, Filter and Store
#[derive(clap::Args)]
pub(crate) struct Serve {
    /// Where to listen, with /ws at the end for WebSocket; repeat it for more. Port 0 is any
    #[arg(long, value_name = "MULTIADDR", default_value = "/ip4/127.0.0.1/tcp/0")]
    listen: Vec<Address>,
    /// An address for its record; repeat it for more [default: where it listens]
    #[arg(long, value_name = "MULTIADDR")]
    announce: Vec<Address>,
    /// A node to relay with, as a multiaddr or enr:…, or a list of them; repeat it for more
    #[arg(long = "peer", value_name = "PEER", value_parser = peer_flags::list)]
    peers: Vec<BootstrapList>,
    /// For /wss listeners: a file in PEM with the private key and the chain of certificates
    #[arg(long, value_name = "FILE")]
    certificate: Option<PathBuf>,
    /// Keep one id, from the key in this file, which is made if it does not exist [default: a new id]
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    #[command(flatten)]
    network: NetworkFlags,
}

#[derive(Serialize)]
#[serde(tag = "event", rename = "listening")]
struct Listening<'a> {
    #[serde(serialize_with = "as_text")]
    address: &'a PeerAddress,
    #[serde(serialize_with = "as_text")]
    record: &'a NodeRecord,
}

impl Serve {
    pub(crate) async fn run(self, output: &mut Output) -> anyhow::Result<()> {
        let mut interrupts = session::interrupts()?;
        // Only a node that was given no peers accepts messages which it cannot relay. One that has
        // lost its peers is cut off, and must say so.
        let is_standalone = self.peers.is_empty();
        let network = self.network.network();
        let cluster = network.cluster_id();
        let builder = Node::builder(network).configure(|config| config.standalone(is_standalone));
        let peers = peer_flags::diallable(&self.peers, false)?;
        let mut builder = peers.into_iter().try_fold(builder, add_peer)?;
        if let Some(path) = &self.certificate {
            let pem = peer_flags::read(path)?;
            let tls = Tls::default().present(&pem, &pem);
            builder = builder.tls(tls.map_err(|error| bad_usage(format!("{path:?}: {error}")))?);
        } else if let Some(at) =
            self.listen.iter().find(|at| at.transport() == Transport::SecureWebSocket)
        {
            return Err(bad_usage(format!("listening on {at} needs --certificate")));
        }
        for address in self.announce {
            builder = builder.announce(address);
        }
        for address in self.listen {
            builder = builder.listen(address);
        }
        if let Some(path) = &self.key_file {
            builder = builder.key(keys::load_or_create(path)?);
        }
        let (node, driver) = builder.build().map_err(not_started)?;
        for address in node.addresses() {
            output.print(&Listening { address, record: node.record() }).await?;
        }
        output.remark(&format!(
            "Give clients an address as --peer, with --cluster {cluster}. Press Ctrl-C to stop."
        ));
        driver.or(async { drop(interrupts.next().await) }).await;
        Ok(())
    }
}

/// Adds a node to relay with. If it is given as a record, that is also given out by peer exchange.
fn add_peer(builder: NodeBuilder<Smol>, peer: Bootstrap) -> anyhow::Result<NodeBuilder<Smol>> {
    match peer {
        Bootstrap::Address(address) => Ok(builder.peers([address])),
        Bootstrap::Record(record) => {
            let first = record.claims().addresses.first().cloned();
            let address = first.map(|address| PeerAddress::new(address, record.peer()));
            Ok(builder.peers(address).configure(|config| config.record(record)))
        }
        other => Err(bad_usage(format!("a service node does not read {other}: name its peers"))),
    }
}

impl fmt::Display for Listening<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Listening on {}\n  as {}", self.address, self.record)
    }
}
