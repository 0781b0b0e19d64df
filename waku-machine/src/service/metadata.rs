//! Metadata's service side: what we say of ourselves, and who is on our cluster.

use waku_proto::metadata::Metadata;
use waku_proto::{Bytes, Shard, Wire};

use crate::network::Network;

/// The cluster that the node is on, and the Metadata frame that announces it with its shards.
#[derive(Debug)]
pub(super) struct Membership {
    cluster: u32,
    frame: Bytes,
}

impl Membership {
    pub(super) fn new(network: &Network) -> Self {
        let shards = network.pubsub_topics().filter_map(|topic| topic.shard()).map(Shard::index);
        let frame = Metadata::new(network.cluster_id(), shards).to_frame();
        Self { cluster: network.cluster_id().into(), frame }
    }

    /// Our Metadata frame, which serves as both the request and the response.
    pub(super) fn frame(&self) -> Bytes {
        self.frame.clone()
    }

    /// The response to a request, if the request decodes. As in nwaku, its content is not checked.
    pub(super) fn answer(&self, request: Bytes) -> Option<Bytes> {
        Metadata::decode(request).ok().map(|_| self.frame())
    }

    /// Whether this response shows that the peer is on our cluster. Its shards do not matter.
    pub(super) fn admits(&self, response: Bytes) -> bool {
        Metadata::decode(response).is_ok_and(|theirs| theirs.cluster == Some(self.cluster))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn anyone_is_answered_but_only_our_cluster_stays() {
        let membership = Membership::new(&Network::cluster(0, 2));
        let says = |cluster| Metadata::new(cluster, [7]).to_frame().slice(1..);
        assert_eq!(membership.answer(says(1)), Some(Metadata::new(0, [0, 1]).to_frame()));
        assert_eq!(membership.answer("junk".into()), None);
        assert!(membership.admits(says(0)));
        assert!(!membership.admits(says(1)) && !membership.admits(Bytes::new()));
    }
}
