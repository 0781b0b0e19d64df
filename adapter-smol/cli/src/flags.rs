//! Flags that several verbs share, and what is wrong with them.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use clap::{ArgGroup, Args};
use waku_adapter_smol::{
    Bootstrap, Builder, Client, ContentTopic, Error, Network, NetworkDescription, Preset,
    PubsubTopic, Smol, StorageError, Timestamp, timestamp,
};

use crate::files::Input;
use crate::names::warn_of_invisible_edge;
use crate::peer_flags::{self, PeerFlags};

/// An error that is the command line's fault, and so ends the program with status 2.
#[derive(Debug)]
pub(crate) struct BadUsage(String);

impl fmt::Display for BadUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for BadUsage {}

pub(crate) fn bad_usage(error: impl fmt::Display) -> anyhow::Error {
    BadUsage(error.to_string()).into()
}

/// Why a client or node did not start. That is bad usage if a setting was the cause.
pub(crate) fn not_started(error: Error) -> anyhow::Error {
    match error {
        Error::Config(_) | Error::Conflict(_) => bad_usage(error),
        Error::Storage(StorageError::NeedsKey | StorageError::WrongKey) => {
            anyhow::anyhow!("{error}, by --state-key-file or $WAKU_STATE_KEY")
        }
        _ => error.into(),
    }
}

#[derive(Args)]
#[command(next_help_heading = "Network", group = ArgGroup::new("routing"))]
pub(crate) struct NetworkFlags {
    /// The cluster's id
    #[arg(long, value_name = "N", default_value_t = 1)]
    cluster: u16,
    /// How many shards the cluster has; content topics are spread over them
    #[arg(long, value_name = "N", default_value_t = 8, group = "routing")]
    shards: u16,
    /// Use this one shard; content topics can then be any text
    #[arg(long, value_name = "N", group = "routing")]
    shard: Option<u16>,
    /// Use this one pubsub topic; content topics can then be any text
    #[arg(long, value_name = "TOPIC", group = "routing")]
    pubsub_topic: Option<PubsubTopic>,
    /// The nodes' limit on an encoded message [default: 153600]
    #[arg(long, value_name = "BYTES")]
    max_message_size: Option<usize>,
}

impl NetworkFlags {
    pub(crate) fn network(&self) -> Network {
        self.within(Network::cluster(self.cluster, self.shards))
    }

    /// `whole`, or the part of it that the flags name.
    fn within(&self, whole: Network) -> Network {
        let cluster = whole.cluster_id();
        let size = whole.max_message_size();
        let network = match (self.shard, &self.pubsub_topic) {
            (Some(shard), _) => Network::shard(cluster, shard),
            (None, Some(topic)) => {
                warn_of_invisible_edge("--pubsub-topic", topic.as_str());
                Network::pubsub_topic(cluster, topic.clone())
            }
            (None, None) => whole,
        };
        network.with_max_message_size(self.max_message_size.unwrap_or(size))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Network")]
pub(crate) struct ClientFlags {
    /// A public network: twn, logos.test, logos.dev, status.prod, status.staging or railgun
    #[arg(long = "network", value_name = "NAME", conflicts_with_all = ["cluster", "shards"])]
    preset: Option<Preset>,
    /// A network that this file describes, in lines such as `cluster = 66`, `shards = 8` and `peer = …`
    #[arg(long, value_name = "FILE", conflicts_with_all = ["preset", "cluster", "shards"])]
    network_file: Option<PathBuf>,
    #[command(flatten)]
    peer_flags: PeerFlags,
    #[command(flatten)]
    network: NetworkFlags,
}

impl ClientFlags {
    pub(crate) fn inputs(&self) -> Vec<Input> {
        let mut inputs = self.peer_flags.inputs();
        inputs.extend(Input::of("--network-file", self.network_file.as_ref()));
        inputs
    }

    /// Describes a client for `topics`. A topic that has no shard is refused before anything is
    /// dialled.
    pub(crate) fn builder(&self, topics: &[ContentTopic]) -> anyhow::Result<Builder<Smol>> {
        let description = self.network_file.as_deref().map(read_description).transpose()?;
        let peers = self
            .peer_flags
            .peers(self.preset.is_some() || description.as_ref().is_some_and(has_peers))?;
        let network = self.choose_network(description.as_ref(), &peers)?;
        for topic in topics {
            warn_of_invisible_edge("--topic", topic.as_str());
            network.route(topic).map_err(bad_usage)?;
        }
        let builder = self.peer_flags.apply(Client::builder(network).bootstrap(peers))?;
        Ok(builder.configure(|config| match (self.preset, &description) {
            (Some(preset), _) => config.preset(preset),
            (None, Some(description)) => config.description(description),
            (None, None) => config,
        }))
    }

    /// The network of the preset, of the file or of the flags. `peers` are those of `--peer`. Fails if
    /// the client would have no way to find a first node.
    fn choose_network(
        &self,
        description: Option<&NetworkDescription>,
        peers: &[Bootstrap],
    ) -> anyhow::Result<Network> {
        if let Some(preset) = self.preset {
            return Ok(self.network.within(preset.network()));
        }
        let Some(description) = description else {
            if peers.is_empty() {
                return Err(bad_usage(
                    "name a node with --peer (`waku serve` starts one), a public --network, or a --network-file",
                ));
            }
            return Ok(self.network.network());
        };
        peer_flags::diallable(std::slice::from_ref(description.peers()), !peers.is_empty())?;
        if peers.is_empty() && !has_peers(description) {
            return Err(bad_usage(
                "the --network-file names no node: add a line `peer = …`, or pass --peer",
            ));
        }
        Ok(self.network.within(description.into()))
    }
}

fn has_peers(description: &NetworkDescription) -> bool {
    !description.peers().entries().is_empty()
}

fn read_description(path: &Path) -> anyhow::Result<NetworkDescription> {
    let text = String::from_utf8(peer_flags::read(path)?)
        .map_err(|_| bad_usage(format!("{path:?} is not UTF-8 text: save it as that")))?;
    text.parse().map_err(|error| bad_usage(format!("{path:?}: {error}")))
}

pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text)
        .map_err(|_| "write a time with its unit, as 500ms, 90s or 2h".into())
}

/// Parses a number of bytes, which may have a unit.
pub(crate) fn size(text: &str) -> Result<u64, String> {
    let advice = || "write a whole number of bytes, KB, MB, GB, KiB, MiB or GiB, as 64MiB".into();
    let number = text.trim().trim_end_matches(char::is_alphabetic);
    let unit: u64 = match text.trim()[number.len()..].to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "kb" => 1_000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        "kib" => 1 << 10,
        "mib" => 1 << 20,
        "gib" => 1 << 30,
        _ => return Err(advice()),
    };
    number.trim().parse().ok().and_then(|number| unit.checked_mul(number)).ok_or_else(advice)
}

/// Parses how long ago, or a date and time with its offset from UTC. A time without an offset is
/// refused, because time zones differ by up to 26 hours.
pub(crate) fn moment(text: &str) -> Result<Timestamp, String> {
    match (humantime::parse_duration(text), text.trim().parse::<jiff::Timestamp>()) {
        (Ok(ago), _) => Ok(timestamp(SystemTime::now()) - ago),
        (_, Ok(time)) => {
            let nanos = time.as_nanosecond().clamp(i64::MIN.into(), i64::MAX.into());
            Ok(Timestamp::from_nanos(nanos as i64))
        }
        _ => Err("write how long ago, as 90s or 2h, or a time with its offset, as \
                  2026-01-31T09:30:00Z or 2026-01-31T10:30:00+01:00"
            .into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_a_whole_number_with_a_unit() {
        assert_eq!(["70000", "2 mb", "64MiB"].map(size), [70_000, 2_000_000, 64 << 20].map(Ok));
        for bad in ["", "MB", "-1", "1.5GB", "5 parsecs", "5é", "99999999999GiB"] {
            assert!(size(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_moment_is_an_age_or_a_time_with_its_offset() {
        let noon = Timestamp::from_nanos(1_769_860_800_000_000_000);
        assert_eq!(moment("2026-01-31T12:00:00Z"), Ok(noon));
        assert_eq!(moment("2026-01-31 13:00:00+01:00"), Ok(noon));
        let age = timestamp(SystemTime::now()).since(moment("2h").unwrap());
        assert_eq!(age.as_secs().div_ceil(600), 12);
        for ambiguous in ["90", "2026-01-31", "2026-01-31T12:00:00", "01/02/2026", "-5m", ""] {
            assert!(moment(ambiguous).is_err(), "{ambiguous}");
        }
    }
}
