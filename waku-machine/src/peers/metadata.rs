//! Decides who is on our cluster and shards, in as few exchanges as the peer allows.

use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::metadata::Metadata;
use waku_proto::{PubsubTopic, Shard};

use crate::peer_info::PeerFailure;
use crate::time::Instant;

/// nwaku and go-waku ask within a few round trips, and their request tells us all we need.
const GRACE: Duration = Duration::from_secs(1);

/// The shards that a peer relays, sorted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Shards(pub(super) Vec<u16>);

impl Shards {
    /// Reads a peer's request or response.
    pub(super) fn read(metadata: &Metadata, cluster: u16) -> Result<Self, PeerFailure> {
        if metadata.cluster != Some(cluster.into()) {
            return Err(PeerFailure::OtherCluster(metadata.cluster));
        }
        let indexes = metadata.shards.iter().filter_map(|index| u16::try_from(*index).ok());
        let mut shards: Vec<_> = indexes.filter(|index| *index < Shard::MAX_COUNT).collect();
        shards.sort_unstable();
        shards.dedup();
        Ok(Self(shards))
    }

    /// Metadata says nothing of a pubsub topic that is not a shard, so any peer may carry it.
    pub(super) fn carry(&self, topic: &PubsubTopic) -> bool {
        topic.shard().is_none_or(|shard| self.0.binary_search(&shard.index()).is_ok())
    }
}

/// What one connection has told us.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Handshake {
    Listening {
        until: Instant,
    },
    /// If our one request fails, the peer's own can still tell us.
    Asked,
    Known(Shards),
}

impl Handshake {
    pub(super) fn new(now: Instant) -> Self {
        Self::Listening { until: now + GRACE }
    }

    /// True at most once. While a pool waits for peers, a request is worth the time that it saves.
    pub(super) fn should_ask(&mut self, now: Instant, in_a_hurry: bool) -> bool {
        let ask = matches!(*self, Self::Listening { until } if in_a_hurry || until <= now);
        if ask {
            *self = Self::Asked;
        }
        ask
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        if let Self::Listening { until } = *self { Some(until) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn we_ask_once_and_not_at_all_when_told() {
        let mut handshake = Handshake::new(Instant::ZERO);
        assert!(!handshake.should_ask(Instant::ZERO, false));
        assert!(handshake.should_ask(Instant::ZERO + GRACE, false));
        assert!(!handshake.should_ask(Instant::ZERO + GRACE, true));
        assert!(!Handshake::Known(Shards::default()).should_ask(Instant::ZERO + GRACE, true));
    }

    #[test]
    fn peer_carries_only_its_own_shards_of_our_cluster() {
        let shards = Shards::read(&Metadata::new(5, [3, 1]), 5).unwrap();
        assert!(shards.carry(&Shard::new(5, 1).unwrap().into()));
        assert!(!shards.carry(&Shard::new(5, 2).unwrap().into()));
        assert_eq!(
            Shards::read(&Metadata::new(6, [1]), 5),
            Err(PeerFailure::OtherCluster(Some(6)))
        );
    }
}
