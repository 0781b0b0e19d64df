//! Content topics, pubsub topics and the shards between them (23/WAKU2-TOPICS).

use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::str::FromStr;

use sha2::{Digest, Sha256};

/// No specification limits a topic. This keeps tables of topics bounded.
const MAX_TOPIC_LEN: usize = 1024;
const SHARD_PREFIX: &str = "/waku/2/rs/";

/// Why a topic or shard cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TopicError {
    /// The topic is empty.
    #[error("a topic must not be empty")]
    Empty,
    /// The topic is longer than 1,024 bytes. The value is its length.
    #[error("a topic is {0} bytes long, but may be at most {MAX_TOPIC_LEN}")]
    TooLong(usize),
    /// The topic is not valid UTF-8.
    #[error("a topic must be UTF-8")]
    NotUtf8,
    /// The content topic does not have the form that autosharding needs.
    #[error(
        "the content topic {0:?} cannot be autosharded: write it as \
         /application/version/name/encoding, such as /toychat/2/lobby/proto, or name a shard"
    )]
    Unstructured(String),
    /// The content topic has a generation other than 0, for which autosharding is not defined.
    #[error("the content topic {0:?} has a generation other than 0, the only one that is defined")]
    Generation(String),
    /// A shard's index is too high.
    #[error("there is no shard {0}: shards are numbered 0 to {max}", max = Shard::MAX_COUNT - 1)]
    ShardIndex(u16),
    /// A network's number of shards is zero or too high.
    #[error("a network cannot have {0} shards: it has 1 to {max}", max = Shard::MAX_COUNT)]
    ShardCount(u16),
}

macro_rules! topic {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(Arc<str>);

        impl $name {
            /// The topic as it is on the wire. It may hold any character: escape it for display.
            pub fn as_str(&self) -> &str {
                &self.0
            }

            pub(crate) fn from_utf8(bytes: &[u8]) -> Result<Self, TopicError> {
                str::from_utf8(bytes).map_err(|_| TopicError::NotUtf8)?.parse()
            }
        }

        impl FromStr for $name {
            type Err = TopicError;

            fn from_str(text: &str) -> Result<Self, TopicError> {
                match text.len() {
                    0 => Err(TopicError::Empty),
                    1..=MAX_TOPIC_LEN => Ok(Self(text.into())),
                    len => Err(TopicError::TooLong(len)),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&self.0, f)
            }
        }
    };
}

topic! {
    /// What a message is about, such as `/toychat/2/lobby/proto`.
    ///
    /// It may be any text of 1 to 1,024 bytes. Only [`Shard::auto`] interprets it. The short form
    /// and the form with a leading `/0` map to the same shard, but are different topics.
    ContentTopic
}

topic! {
    /// The gossip topic that carries a message: a [`Shard`], or any text of 1 to 1,024 bytes.
    PubsubTopic
}

impl PubsubTopic {
    /// The shard that this names, if it has the form `/waku/2/rs/{cluster}/{shard}`.
    pub fn shard(&self) -> Option<Shard> {
        let (cluster, index) = self.0.strip_prefix(SHARD_PREFIX)?.split_once('/')?;
        Shard::new(decimal(cluster)?, decimal(index)?).ok()
    }
}

/// Parses a number in its canonical form only. A node treats a topic with `+1` or `01` as different
/// from one with `1`.
fn decimal(text: &str) -> Option<u16> {
    if text != "0" && text.starts_with(['0', '+']) { None } else { text.parse().ok() }
}

/// One shard of one cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Shard {
    cluster: u16,
    index: u16,
}

impl Shard {
    /// How many shards a cluster can have.
    pub const MAX_COUNT: u16 = 1024;

    /// Static sharding: the application picks the shard.
    pub fn new(cluster: u16, index: u16) -> Result<Self, TopicError> {
        if index < Self::MAX_COUNT {
            Ok(Self { cluster, index })
        } else {
            Err(TopicError::ShardIndex(index))
        }
    }

    /// Autosharding: the shard of `topic` in a cluster of `count` shards.
    pub fn auto(cluster: u16, count: u16, topic: &ContentTopic) -> Result<Self, TopicError> {
        if !(1..=Self::MAX_COUNT).contains(&count) {
            return Err(TopicError::ShardCount(count));
        }
        let (application, version) = application_and_version(topic.as_str())?;
        let digest = Sha256::new().chain_update(application).chain_update(version).finalize();
        // The specification reduces the whole digest; every implementation takes the last 8 bytes.
        let tail = digest[24..].iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte));
        Self::new(cluster, (tail % u64::from(count)) as u16)
    }

    /// The cluster's id.
    pub fn cluster(self) -> u16 {
        self.cluster
    }

    /// The shard's number within its cluster.
    pub fn index(self) -> u16 {
        self.index
    }
}

fn application_and_version(topic: &str) -> Result<(&str, &str), TopicError> {
    let unstructured = || TopicError::Unstructured(topic.into());
    let parts: Vec<_> = topic.strip_prefix('/').ok_or_else(unstructured)?.split('/').collect();
    match parts[..] {
        _ if parts.contains(&"") => Err(unstructured()),
        [application, version, _, _] => Ok((application, version)),
        [generation, application, version, _, _] => match generation.parse::<u64>() {
            Ok(0) => Ok((application, version)),
            Ok(_) => Err(TopicError::Generation(topic.into())),
            Err(_) => Err(unstructured()),
        },
        _ => Err(unstructured()),
    }
}

impl From<Shard> for PubsubTopic {
    fn from(Shard { cluster, index }: Shard) -> Self {
        Self(format!("{SHARD_PREFIX}{cluster}/{index}").into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_canonical_form_names_a_shard() {
        let shard = |text: &str| text.parse::<PubsubTopic>().unwrap().shard();
        assert_eq!(shard("/waku/2/rs/16/0"), Shard::new(16, 0).ok());
        for other in ["/waku/2/rs/16/01", "/waku/2/rs/+1/1", "/waku/2/rs/1/1024", "/waku/2/x"] {
            assert_eq!(shard(other), None, "{other}");
        }
    }

    #[test]
    fn autosharding_needs_four_parts_and_some_shards() {
        let auto = |count, text: &str| Shard::auto(1, count, &text.parse().unwrap());
        assert_eq!(auto(8, "/a/1//p"), Err(TopicError::Unstructured("/a/1//p".into())));
        assert_eq!(auto(8, "/1/a/1/n/p"), Err(TopicError::Generation("/1/a/1/n/p".into())));
        assert_eq!(auto(0, "/a/1/n/p"), Err(TopicError::ShardCount(0)));
        assert_eq!(auto(8, "/0/a/1/n/p"), auto(8, "/a/1/other/p"));
    }
}
