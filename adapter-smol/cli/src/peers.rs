//! `waku peers`.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::bail;
use serde::Serialize;
use smol::Timer;
use smol::future::FutureExt;
use waku_adapter_smol::{
    Client, ContentTopic, Interest, Notification, Notifications, Origin, PeerInfo, PeerState,
    StreamExt,
};

use crate::diagnosis::{self, CHECK_TRANSPORT};
use crate::flags::{self, ClientFlags};
use crate::output::{Output, millis};
use crate::{fixed_nodes, session};

/// The most connections that a client can be set to keep.
const CONNECTIONS: usize = 32;
/// The peers are polled, because a peer's first round-trip time comes with no notification.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Show where each peer came from, what it offers, and why it is or is not in use
#[derive(clap::Args)]
pub(crate) struct Peers {
    /// How long to wait for a peer that does not answer
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = flags::duration)]
    wait: Duration,
    /// Subscribe to this content topic meanwhile, to see who is chosen for it; repeat it for more
    #[arg(long = "topic", value_name = "TOPIC")]
    topics: Vec<ContentTopic>,
    #[command(flatten)]
    client: ClientFlags,
}

#[derive(Serialize)]
#[serde(tag = "event", rename = "peer")]
struct Peer {
    id: String,
    addresses: Vec<String>,
    usable: bool,
    origin: &'static str,
    /// The tree's domain, or the peer that gave the record.
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<String>,
    roles: Vec<String>,
    protocols: Vec<&'static str>,
    shards: Vec<u16>,
    round_trip_ms: Option<f64>,
    /// Why the peer is not usable.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    /// The short names of `protocols`, which are shown to people.
    #[serde(skip)]
    protocol_names: Vec<String>,
    /// `origin` and `source` in words, which are shown to people.
    #[serde(skip)]
    from: String,
}

impl Peers {
    pub(crate) async fn run(self, output: &mut Output) -> anyhow::Result<()> {
        let builder = self
            .client
            .builder(&self.topics)?
            .configure(|config| config.max_connections(CONNECTIONS));
        let job = async |client: &Client| {
            let _held = client.subscribe(Interest::new(self.topics.clone()))?;
            let peers = log_warnings(client.notifications()).or(self.survey(client)).await;
            Ok((peers, fixed_nodes::check_ids(&client.peers())))
        };
        let (peers, ids) = session::run(builder, job).await?;
        for peer in &peers {
            output.print(peer).await?;
        }
        if !peers.iter().any(|peer| peer.usable) {
            ids?;
            bail!("no peer is usable");
        }
        Ok(())
    }

    /// Waits until discovery has ended and each peer has answered or failed, for no longer than
    /// `--wait`.
    async fn survey(&self, client: &Client) -> Vec<Peer> {
        let is_known = |peer: &PeerInfo| match peer.state {
            PeerState::Ready => peer.round_trip.is_some(),
            PeerState::Disconnected => {
                let is_never_dialled = peer.origin != Origin::User && !peer.is_suitable;
                peer.last_failure.is_some() || is_never_dialled
            }
            _ => false,
        };
        let start = Instant::now();
        let is_done = || !client.is_searching() && client.peers().iter().all(is_known);
        while start.elapsed() < self.wait && !is_done() {
            Timer::after(POLL_INTERVAL).await;
        }
        client.peers().into_iter().map(|peer| self.describe(peer)).collect()
    }

    fn describe(&self, peer: PeerInfo) -> Peer {
        let reason = match (peer.state, peer.last_failure) {
            (PeerState::Ready, _) => None,
            (_, Some(failure)) => Some(diagnosis::explain(&failure, Some(&peer.origin))),
            (PeerState::Connecting, None) => {
                Some(format!("it did not answer within {:?}: {CHECK_TRANSPORT}", self.wait))
            }
            (_, None) if peer.origin != Origin::User && !peer.is_suitable => {
                Some("it was not tried: its record offers nothing that is needed".into())
            }
            (_, None) => {
                Some(format!("it was not tried: at most {CONNECTIONS} peers are, at once"))
            }
        };
        let (origin, source) = match &peer.origin {
            Origin::User => ("user", None),
            Origin::Preset => ("preset", None),
            Origin::Tree(domain) => ("tree", Some(domain.clone())),
            Origin::Exchange(px_peer) => ("exchange", Some(px_peer.to_string())),
            _ => ("saved", None),
        };
        Peer {
            origin,
            source,
            from: peer.origin.to_string(),
            roles: peer
                .roles
                .iter()
                .map(|(topic, service)| format!("{service} on {}", topic.as_str().escape_debug()))
                .collect(),
            id: peer.id.to_string(),
            addresses: peer.addresses.iter().map(ToString::to_string).collect(),
            usable: reason.is_none(),
            protocols: peer.protocols.iter().map(|protocol| protocol.id()).collect(),
            protocol_names: peer.protocols.iter().map(|protocol| format!("{protocol:?}")).collect(),
            shards: peer.shards,
            round_trip_ms: peer.round_trip.map(millis),
            reason,
        }
    }
}

/// Logs warnings for ever. They are the only sign of a DNS tree that gives no peer.
async fn log_warnings<T>(mut notifications: Notifications) -> T {
    while let Some(notification) = notifications.next().await {
        if let Notification::Warning(warning) = notification {
            tracing::warn!("{warning}");
        }
    }
    std::future::pending().await
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.addresses.join("\n"))?;
        write!(f, "\n  known from  {}", self.from)?;
        if let Some(reason) = &self.reason {
            return write!(f, "\n  unusable    {reason}");
        }
        write!(f, "\n  offers      {}", self.protocol_names.join(", "))?;
        write!(f, "\n  shards      {}", diagnosis::format_shards(&self.shards))?;
        let roles = self.roles.join(", ");
        write!(
            f,
            "\n  used for    {}",
            if roles.is_empty() { "nothing now: it is a spare" } else { &roles }
        )?;
        if let Some(time) = self.round_trip_ms {
            write!(f, "\n  round trip  {time} ms")?;
        }
        Ok(())
    }
}
