//! The small text file that describes a network: its cluster, its shards, and where its nodes are.

use alloc::format;
use alloc::string::{String, ToString};
use core::str::FromStr;

use crate::bootstrap::without_comment;
use crate::{BootstrapList, PubsubTopic, Shard};

const KEYS: &str = "cluster, shards, shard, pubsub-topic, max-message-size, needs-proofs or peer";
const SHARDING: &str = "shards, shard or pubsub-topic";

/// Why text does not describe a network.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DescriptionError {
    /// A line cannot be used.
    #[error("line {line}: {reason}")]
    #[non_exhaustive]
    Line {
        /// The line's number, counted from 1.
        line: usize,
        /// What is wrong with the line. Any text quoted from the file is escaped.
        reason: String,
    },
    /// The named setting is required, and no line sets it.
    #[error("no line sets {0}: a description starts as `cluster = 66` and `shards = 8`")]
    Missing(&'static str),
}

/// Which pubsub topics carry a network's messages.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Sharding {
    /// Content topics are spread over this many shards.
    Auto(u16),
    /// This one shard carries all messages.
    Shard(u16),
    /// This one pubsub topic carries all messages.
    PubsubTopic(PubsubTopic),
}

/// All that a client must know of a network, read from lines of `key = value`.
///
/// ```
/// let description: waku_proto::NetworkDescription = "
///     cluster = 66
///     shards = 8                  # or `shard = 32`, or `pubsub-topic = /chat`
///     max-message-size = 150 KiB  # optional
///     needs-proofs = false        # optional
///     peer = /dns4/a.example/tcp/30303/p2p/16Uiu2HAmNaeL4p3WEYzC9mgXBmBWSgWjPHRvatZTXnp8Jgv3iKsb
/// "
/// .parse()?;
/// assert_eq!(description.max_message_size(), Some(153_600));
/// # Ok::<(), waku_proto::DescriptionError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NetworkDescription {
    cluster: u16,
    sharding: Sharding,
    max_message_size: Option<usize>,
    needs_proofs: bool,
    peers: BootstrapList,
}

impl NetworkDescription {
    /// The cluster's id.
    pub fn cluster(&self) -> u16 {
        self.cluster
    }

    /// How many shards content topics are spread over. It is 1 if a single shard or pubsub topic
    /// carries all messages.
    pub fn shards(&self) -> u16 {
        if let Sharding::Auto(count) = self.sharding { count } else { 1 }
    }

    /// The shard that carries all messages, if one is named.
    pub fn shard(&self) -> Option<u16> {
        if let Sharding::Shard(index) = self.sharding { Some(index) } else { None }
    }

    /// The pubsub topic that carries all messages, if one is named.
    pub fn pubsub_topic(&self) -> Option<&PubsubTopic> {
        if let Sharding::PubsubTopic(topic) = &self.sharding { Some(topic) } else { None }
    }

    /// The nodes' limit on an encoded message, if it is given.
    pub fn max_message_size(&self) -> Option<usize> {
        self.max_message_size
    }

    /// Whether its nodes refuse a message that has no RLN proof.
    pub fn needs_proofs(&self) -> bool {
        self.needs_proofs
    }

    /// The bootstrap entries of all `peer` lines.
    pub fn peers(&self) -> &BootstrapList {
        &self.peers
    }
}

impl FromStr for NetworkDescription {
    type Err = DescriptionError;

    fn from_str(text: &str) -> Result<Self, DescriptionError> {
        let text = text.trim_start_matches('\u{feff}');
        let mut draft = Draft::default();
        for (index, line) in text.lines().flat_map(|line| line.split('\r')).enumerate() {
            let line = without_comment(line).trim();
            if !line.is_empty() {
                draft
                    .read(line)
                    .map_err(|reason| DescriptionError::Line { line: index + 1, reason })?;
            }
        }
        Ok(Self {
            cluster: draft.cluster.ok_or(DescriptionError::Missing("cluster"))?,
            sharding: draft.sharding.ok_or(DescriptionError::Missing(SHARDING))?,
            max_message_size: draft.max_message_size,
            needs_proofs: draft.needs_proofs.unwrap_or(false),
            peers: draft.peers,
        })
    }
}

/// What the lines so far have set.
#[derive(Default)]
struct Draft {
    cluster: Option<u16>,
    sharding: Option<Sharding>,
    max_message_size: Option<usize>,
    needs_proofs: Option<bool>,
    peers: BootstrapList,
}

impl Draft {
    fn read(&mut self, line: &str) -> Result<(), String> {
        // The line is not shown, since a file of keys may have been named by mistake.
        let (key, value) = line.split_once('=').ok_or("write it as `key = value`")?;
        let key = key.trim().to_ascii_lowercase().replace('_', "-");
        let value = value.trim().trim_matches(['"', '\'', '“', '”']);
        match key.as_str() {
            "cluster" => set_once(&mut self.cluster, &key, number(value, 0, u16::MAX)?),
            "shards" => set_once(
                &mut self.sharding,
                SHARDING,
                Sharding::Auto(number(value, 1, Shard::MAX_COUNT)?),
            ),
            "shard" => set_once(
                &mut self.sharding,
                SHARDING,
                Sharding::Shard(number(value, 0, Shard::MAX_COUNT - 1)?),
            ),
            "pubsub-topic" => {
                let topic = value.parse::<PubsubTopic>().map_err(|error| error.to_string())?;
                set_once(&mut self.sharding, SHARDING, Sharding::PubsubTopic(topic))
            }
            "max-message-size" => set_once(&mut self.max_message_size, &key, size(value)?),
            "needs-proofs" => set_once(&mut self.needs_proofs, &key, flag(value)?),
            "peer" | "peers" => self.peers.append(value).map_err(|error| error.to_string()),
            _ => Err(format!("{key:?} is not a key: write {KEYS}")),
        }
    }
}

fn set_once<T>(slot: &mut Option<T>, key: &str, value: T) -> Result<(), String> {
    if slot.is_some() {
        return Err(format!("an earlier line has set {key}"));
    }
    *slot = Some(value);
    Ok(())
}

fn number(text: &str, least: u16, most: u16) -> Result<u16, String> {
    let number = text.parse().ok().filter(|number| (least..=most).contains(number));
    number.ok_or_else(|| format!("{text:?} is not a whole number from {least} to {most}"))
}

/// Parses a size in bytes, KiB or MiB. `KB` and `MB` are refused, since programs disagree on
/// whether they are powers of 1,000 or of 1,024.
fn size(text: &str) -> Result<usize, String> {
    let (digits, unit) =
        text.split_at(text.find(|it: char| !it.is_ascii_digit()).unwrap_or(text.len()));
    let unit = match unit.trim().to_ascii_lowercase().as_str() {
        "" | "b" => Some(1),
        "kib" => Some(1 << 10),
        "mib" => Some(1 << 20),
        _ => None,
    };
    let bytes = unit.and_then(|unit| digits.parse::<usize>().ok()?.checked_mul(unit));
    bytes.ok_or_else(|| format!("{text:?} is not a size: write 153600, 150 KiB or 1 MiB"))
}

fn flag(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" => Ok(true),
        "false" | "no" => Ok(false),
        _ => Err(format!("{text:?} is neither true nor false")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PEER: &str =
        "/dns4/a.example/tcp/1/p2p/16Uiu2HAmNaeL4p3WEYzC9mgXBmBWSgWjPHRvatZTXnp8Jgv3iKsb";

    #[test]
    fn file_reads_as_the_clean_one_however_it_was_saved() {
        let clean = format!(
            "cluster = 16\nshard = 32\nmax-message-size = 1048576\nneeds-proofs = true\npeer = {PEER}\n"
        );
        let expected = NetworkDescription {
            cluster: 16,
            sharding: Sharding::Shard(32),
            max_message_size: Some(1 << 20),
            needs_proofs: true,
            peers: PEER.parse().unwrap(),
        };
        for text in [
            clean.clone(),
            clean.replace('\n', "\r"),
            format!("\u{feff}\r\n{}", clean.replace('\n', " \t\r\n\r\n")),
            format!(
                "# Ours\nPEERS=[\"{PEER}\"]\nPeer='{PEER}'\nNeeds_Proofs=Yes # RLN\nMAX_MESSAGE_SIZE=\"1MiB\"\nShard=32\nCluster=16"
            ),
        ] {
            assert_eq!(text.parse().as_ref(), Ok(&expected), "{text:?}");
        }
    }

    #[test]
    fn errors_name_the_line_and_what_would_be_right() {
        for (text, expected) in [
            ("shards = 8", "no line sets cluster"),
            ("cluster = 1", "no line sets shards, shard or pubsub-topic"),
            ("\r\ncluster: 1", "line 2: write it as `key = value`"),
            ("clu\x1bster = 1", r#"line 1: "clu\u{1b}ster" is not a key: write cluster"#),
            ("shards = 0", "from 1 to 1024"),
            ("shards = 8\nshard = 1", "line 2: an earlier line has set shards, shard or"),
            ("max-message-size = 150 KB", "150 KiB"),
            ("max-message-size = 153,600", "153600"),
            ("needs-proofs = maybe", "neither true nor false"),
            ("peer = /ip4/127.0.0.1/tcp/1", "has no peer id"),
        ] {
            let error = text.parse::<NetworkDescription>().unwrap_err().to_string();
            assert!(error.contains(expected), "{text:?}: {error}");
        }
    }
}
