//! `waku peers`.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::ensure;
use serde::Serialize;
use smol::Timer;
use waku_adapter_smol::{Client, PeerInfo, PeerState};

use crate::flags::{self, ClientFlags};
use crate::output::{Output, millis};
use crate::session;

/// The most that a client allows.
const CONNECTIONS: usize = 32;
/// A peer's first round-trip time comes with no notification.
const LOOK_EVERY: Duration = Duration::from_millis(20);

/// Show what each peer offers, or why it is unusable
#[derive(clap::Args)]
pub(crate) struct Peers {
    /// How long to wait for a peer that does not answer
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = flags::duration)]
    wait: Duration,
    #[command(flatten)]
    client: ClientFlags,
}

#[derive(Serialize)]
#[serde(tag = "event", rename = "peer")]
struct Peer {
    id: String,
    addresses: Vec<String>,
    usable: bool,
    protocols: Vec<&'static str>,
    shards: Vec<u16>,
    round_trip_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip)]
    names: Vec<String>,
}

impl Peers {
    pub(crate) async fn run(self, output: &mut Output) -> anyhow::Result<()> {
        let builder =
            self.client.builder(&[])?.configure(|config| config.max_connections(CONNECTIONS));
        let peers = session::run(builder, async |client| Ok(self.survey(client).await)).await?;
        for peer in &peers {
            output.print(peer).await?;
        }
        ensure!(peers.iter().any(|peer| peer.usable), "no peer is usable");
        Ok(())
    }

    async fn survey(&self, client: &Client) -> Vec<Peer> {
        let is_settled = |peer: &PeerInfo| match peer.state {
            PeerState::Ready => peer.round_trip.is_some(),
            PeerState::Disconnected => peer.last_failure.is_some(),
            _ => false,
        };
        let start = Instant::now();
        while start.elapsed() < self.wait && !client.peers().iter().all(is_settled) {
            Timer::after(LOOK_EVERY).await;
        }
        client.peers().into_iter().map(|peer| self.describe(peer)).collect()
    }

    fn describe(&self, peer: PeerInfo) -> Peer {
        let reason = match (peer.state, peer.last_failure) {
            (PeerState::Ready, _) => None,
            (_, Some(failure)) => Some(failure.to_string()),
            (PeerState::Connecting, None) => {
                Some(format!("it did not answer within {:?}", self.wait))
            }
            (_, None) => {
                Some(format!("it was not tried: at most {CONNECTIONS} peers are, at once"))
            }
        };
        Peer {
            id: peer.id.to_string(),
            addresses: peer.addresses.iter().map(ToString::to_string).collect(),
            usable: reason.is_none(),
            protocols: peer.protocols.iter().map(|protocol| protocol.id()).collect(),
            names: peer.protocols.iter().map(|protocol| format!("{protocol:?}")).collect(),
            shards: peer.shards,
            round_trip_ms: peer.round_trip.map(millis),
            reason,
        }
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.addresses.join("\n"))?;
        if let Some(reason) = &self.reason {
            return write!(f, "\n  unusable    {reason}");
        }
        let runs = self.shards.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        let shards = runs.reduce(|all, run| format!("{all}, {run}"));
        write!(f, "\n  offers      {}", self.names.join(", "))?;
        write!(f, "\n  shards      {}", shards.as_deref().unwrap_or("none"))?;
        self.round_trip_ms.map_or(Ok(()), |time| write!(f, "\n  round trip  {time} ms"))
    }
}
