//! `waku serve`.

use std::fmt;

use serde::Serialize;
use smol::future::FutureExt;
use waku_adapter_smol::{Address, Node, NodeKey, PeerAddress, StreamExt};

use crate::flags::{NetworkFlags, not_started};
use crate::output::{Output, as_text};
use crate::session;

/// Run a service node for development: relay, LightPush, Filter and Store
#[derive(clap::Args)]
pub(crate) struct Serve {
    /// Where to listen, with /ws at the end for WebSocket; repeat it for more. Port 0 is any
    #[arg(long, value_name = "MULTIADDR", default_value = "/ip4/127.0.0.1/tcp/0")]
    listen: Vec<Address>,
    /// A node to relay with; repeat it for more
    #[arg(long = "peer", value_name = "MULTIADDR")]
    peers: Vec<PeerAddress>,
    /// A secp256k1 secret, which fixes the node's id [default: a new one]
    #[arg(long, value_name = "HEX", value_parser = key)]
    key: Option<NodeKey>,
    #[command(flatten)]
    network: NetworkFlags,
}

#[derive(Serialize)]
#[serde(tag = "event", rename = "listening")]
struct Listening<'a> {
    #[serde(serialize_with = "as_text")]
    address: &'a PeerAddress,
}

impl Serve {
    pub(crate) async fn run(self, output: &mut Output) -> anyhow::Result<()> {
        let mut interrupts = session::interrupts()?;
        // A node that was given peers and has lost them is cut off, and must say so.
        let is_first = self.peers.is_empty();
        let builder = Node::builder(self.network.network())
            .peers(self.peers)
            .configure(|config| config.standalone(is_first));
        let builder = self.listen.into_iter().fold(builder, |builder, at| builder.listen(at));
        let builder = self.key.into_iter().fold(builder, |builder, key| builder.key(key));
        let (node, driver) = builder.build().map_err(not_started)?;
        for address in node.addresses() {
            output.print(&Listening { address }).await?;
        }
        driver.or(async { drop(interrupts.next().await) }).await;
        Ok(())
    }
}

fn key(text: &str) -> Result<NodeKey, &'static str> {
    let secret = hex::FromHex::from_hex(text.trim().trim_start_matches("0x")).ok();
    secret
        .and_then(NodeKey::from_bytes)
        .ok_or("write 64 hexadecimal digits, as `openssl rand -hex 32` does")
}

impl fmt::Display for Listening<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Listening on {}", self.address)
    }
}
