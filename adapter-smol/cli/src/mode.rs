//! The flags that say how `publish` and `subscribe` carry messages.

use std::fmt;

use clap::Args;
use serde::Serialize;
use waku_adapter_smol::channel::{ChannelId, Config, JoinError};
use waku_adapter_smol::{Address, Builder, Client, ContentTopic, PeerAddress, Smol};

use crate::flags::bad_usage;
use crate::names::warn_of_invisible_edge;
use crate::output::{Output, as_text};

#[derive(Args)]
#[command(next_help_heading = "Mode")]
pub(crate) struct ModeFlags {
    /// Use this SDS channel on the topic: causal order, and loss detected and repaired from end to end
    #[arg(long, value_name = "NAME")]
    pub(crate) channel: Option<ChannelId>,
    /// Join the gossipsub mesh, and forward all of the shard's traffic
    #[arg(long)]
    pub(crate) relay: bool,
    /// With --relay: publish only to a mesh of this many peers, 1 to 4, and else by LightPush
    #[arg(long, value_name = "N", default_value_t = 1, requires = "relay")]
    min_relay_peers: usize,
    /// With --relay: take connections here; repeat it for more. Port 0 is any
    #[arg(long, value_name = "MULTIADDR", requires = "relay")]
    listen: Vec<Address>,
    /// With --listen: tell peers this address; repeat it for more [default: where it listens]
    #[arg(long, value_name = "MULTIADDR", requires = "listen")]
    announce: Vec<Address>,
    /// Discard this share of received messages, 0 to 1, to see how an application copes
    #[arg(long, value_name = "P", default_value_t = 0.0, value_parser = share)]
    drop_rate: f64,
    /// Keep no spare connections, and ping only every four minutes. A break may be noticed that late
    #[arg(long)]
    low_power: bool,
}

#[derive(Serialize)]
#[serde(tag = "event", rename = "listening")]
struct Listening<'a> {
    #[serde(serialize_with = "as_text")]
    address: &'a PeerAddress,
}

impl ModeFlags {
    pub(crate) fn apply(&self, builder: Builder<Smol>) -> Builder<Smol> {
        if let Some(channel) = &self.channel {
            warn_of_invisible_edge("--channel", channel.as_str());
        }
        if self.drop_rate > 0.0 {
            let percent = (self.drop_rate * 1e4).round() / 100.0;
            tracing::warn!(
                "--drop-rate is on: {percent} % of received messages are discarded on purpose"
            );
        }
        let builder = self.listen.iter().cloned().fold(builder, Builder::listen);
        self.announce.iter().cloned().fold(builder, Builder::announce).configure(|config| {
            config
                .relay(self.relay)
                .min_relay_peers(self.min_relay_peers)
                .drop_rate(self.drop_rate)
                .low_power(self.low_power)
        })
    }
}

pub(crate) async fn print_listeners(client: &Client, output: &mut Output) -> std::io::Result<()> {
    for address in client.addresses() {
        output.push(&Listening { address });
    }
    output.flush().await
}

fn share(text: &str) -> Result<f64, &'static str> {
    let share = text.parse().ok().filter(|share| (0.0..=1.0).contains(share));
    share.ok_or("write a share from 0 to 1, as 0.1 for a tenth")
}

impl fmt::Display for Listening<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Listening on {}", self.address)
    }
}

/// The settings of the channel `name`, which must be on the only one of `topics`.
pub(crate) fn channel_config(topics: &[ContentTopic], name: ChannelId) -> anyhow::Result<Config> {
    let [topic] = topics else { return Err(bad_usage("--channel needs exactly one --topic")) };
    Ok(Config::new(topic.clone(), name))
}

/// Why a channel was not joined. That is bad usage, unless the saved state or the system failed.
pub(crate) fn not_joined(error: JoinError) -> anyhow::Error {
    if let JoinError::Restore(_) | JoinError::System(_) = error {
        error.into()
    } else {
        bad_usage(error)
    }
}
