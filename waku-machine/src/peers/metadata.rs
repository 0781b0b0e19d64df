//! Reads from a peer's Metadata whether it is on our cluster, and which shards it relays.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use waku_proto::metadata::Metadata;
use waku_proto::{PubsubTopic, Shard};

use crate::peer_info::PeerFailure;

/// The shards of our cluster that a peer relays.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct RelayedShards {
    /// Sorted, and without repeats.
    indexes: Vec<u16>,
}

impl RelayedShards {
    /// Reads a peer's request or response. It fails if the peer is not on `our_cluster`.
    pub(super) fn read(metadata: &Metadata, our_cluster: u16) -> Result<Self, PeerFailure> {
        if metadata.cluster != Some(our_cluster.into()) {
            return Err(PeerFailure::OtherCluster(metadata.cluster));
        }
        let mut indexes: Vec<_> = metadata
            .shards
            .iter()
            .filter_map(|index| u16::try_from(*index).ok())
            .filter(|index| *index < Shard::MAX_COUNT)
            .collect();
        indexes.sort_unstable();
        indexes.dedup();
        Ok(Self { indexes })
    }

    /// Whether the peer relays `topic`. Metadata says nothing of a pubsub topic that is not a
    /// shard, so any peer is assumed to relay that.
    pub(super) fn cover(&self, topic: &PubsubTopic) -> bool {
        topic.shard().is_none_or(|shard| self.indexes.binary_search(&shard.index()).is_ok())
    }

    pub(super) fn into_indexes(self) -> Vec<u16> {
        self.indexes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn peer_covers_only_the_shards_that_it_lists() {
        let shards = RelayedShards::read(&Metadata::new(5, [3, 1]), 5).unwrap();

        assert!(shards.cover(&Shard::new(5, 1).unwrap().into()));
        assert!(!shards.cover(&Shard::new(5, 2).unwrap().into()));
    }

    #[test]
    fn metadata_of_another_cluster_is_a_failure() {
        let shards = RelayedShards::read(&Metadata::new(6, [1]), 5);

        assert_eq!(shards, Err(PeerFailure::OtherCluster(Some(6))));
    }
}
