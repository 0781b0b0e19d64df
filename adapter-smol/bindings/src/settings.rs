//! The network and the settings with which a client is made.

use std::time::Duration;

use waku_adapter_smol::{self as waku, BootstrapList, Config, NetworkDescription, Preset};

use crate::convert::{SetIf, parse};
use crate::error::Result;

/// The network that a client is on.
#[derive(uniffi::Enum)]
pub(crate) enum Network {
    /// A cluster whose content topics are spread over this many shards.
    Cluster { cluster: u16, shards: u16 },
    /// One shard of a cluster, which carries every content topic.
    Shard { cluster: u16, shard: u16 },
    /// A known network with its peers, by the name that `waku --preset` takes.
    Preset { name: String },
    /// A network and its peers, from the text of a network file.
    Described { text: String },
}

impl Network {
    /// The default settings on this network, with `peers` besides any of its own.
    pub(crate) fn config(self, peers: &[String]) -> Result<Config> {
        let config = match self {
            Self::Cluster { cluster, shards } => {
                Config::new(waku::Network::cluster(cluster, shards))
            }
            Self::Shard { cluster, shard } => Config::new(waku::Network::shard(cluster, shard)),
            Self::Preset { name } => {
                let preset: Preset = parse("network", &name)?;
                Config::new(preset.network()).preset(preset)
            }
            Self::Described { text } => {
                let description: NetworkDescription = parse("network", &text)?;
                Config::new((&description).into()).description(&description)
            }
        };
        if peers.is_empty() {
            return Ok(config);
        }
        // They are read as one list, so that one which needs QUIC is no error while others are left.
        let list: BootstrapList = parse("peers", &peers.join(" "))?;
        Ok(list.entries().iter().cloned().fold(config, Config::bootstrap))
    }
}

/// A client's settings. One that is left out has the default that `docs/settings.md` gives.
#[derive(Clone, uniffi::Record)]
pub(crate) struct Settings {
    /// Whether the client starts in low-power mode.
    #[uniffi(default = None)]
    low_power: Option<bool>,
    /// Whether peers are asked for the records of others.
    #[uniffi(default = None)]
    peer_exchange: Option<bool>,
    /// How many LightPush peers, and how many Filter peers, each shard has.
    #[uniffi(default = None)]
    pool_size: Option<u32>,
    /// How many connections are kept, spares included.
    #[uniffi(default = None)]
    max_connections: Option<u32>,
    /// If off, a send is tried once, and is refused when there is no peer.
    #[uniffi(default = None)]
    retries: Option<bool>,
    /// If off, the first acceptance is a send's outcome.
    #[uniffi(default = None)]
    confirmation: Option<bool>,
    /// How long a send may take.
    #[uniffi(default = None)]
    time_to_live: Option<Duration>,
    /// If off, subscriptions leave out the client's own messages.
    #[uniffi(default = None)]
    own_messages: Option<bool>,
    /// How many messages may wait for their outcomes.
    #[uniffi(default = None)]
    outbox_messages: Option<u32>,
    /// How many live messages may wait in one subscription.
    #[uniffi(default = None)]
    subscription_messages: Option<u32>,
    /// The name servers that DNS trees are read from in place of the system's, each as `IP:PORT`.
    #[uniffi(default = [])]
    pub(crate) name_servers: Vec<String>,
    /// A SOCKS5 proxy for every connection, as `IP:PORT`.
    #[uniffi(default = None)]
    pub(crate) proxy: Option<String>,
}

impl Settings {
    /// Applies all but the name servers and the proxy, which are the builder's.
    pub(crate) fn apply(&self, config: Config) -> Config {
        let count = |number: Option<u32>| number.map(|number| number as usize);
        let (_, outbox_bytes) = config.get_outbox_capacity();
        let (_, subscription_bytes) = config.get_subscription_capacity();
        config
            .set_if(self.low_power, Config::low_power)
            .set_if(self.peer_exchange, Config::peer_exchange)
            .set_if(count(self.pool_size), Config::pool_size)
            .set_if(count(self.max_connections), Config::max_connections)
            .set_if(self.retries, Config::retries)
            .set_if(self.confirmation, Config::confirmation)
            .set_if(self.time_to_live, Config::time_to_live)
            .set_if(self.own_messages, Config::own_messages)
            .set_if(count(self.outbox_messages), |config, messages| {
                config.outbox_capacity(messages, outbox_bytes)
            })
            .set_if(count(self.subscription_messages), |config, messages| {
                config.subscription_capacity(messages, subscription_bytes)
            })
    }
}
