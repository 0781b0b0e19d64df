//! Decides, in relay mode, when a shard's messages reach us live, and from when they may not have.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use waku_proto::{PubsubTopic, Timestamp};

use super::feeds::Feeds;
use crate::boundary::ConnectionId;
use crate::clock::Offset;
use crate::context::Context;
use crate::peers::Peers;
use crate::time::{Instant, Now};

/// One connection that gossipsub can use.
#[derive(Clone, Copy, Debug)]
struct Carrier {
    since: Instant,
    /// Its last good ping, or other sign of life. What the peer had forwarded before that has arrived.
    proof: Now,
}

#[derive(Debug, Default)]
pub(super) struct Mesh {
    carriers: BTreeMap<ConnectionId, Carrier>,
    /// Whether each shard with subscriptions had a mesh at the last look.
    shards: BTreeMap<PubsubTopic, bool>,
    /// The subscriptions have changed.
    pub(super) is_stale: bool,
}

impl Mesh {
    pub(super) fn drive(&mut self, cx: &mut Context, peers: &Peers, feeds: &mut Feeds) {
        let oldest_proof = self.oldest_proof().unwrap_or(cx.now.wall);
        let outage = self.update_carriers(cx.now, peers);
        let is_stale = core::mem::take(&mut self.is_stale);
        self.shards.retain(|shard, _| feeds.topic_count(shard) > 0);
        for shard in feeds.shards().cloned().collect::<Vec<_>>() {
            let is_live = peers.mesh(&shard) > 0;
            let was_live = self.shards.insert(shard.clone(), is_live) == Some(true);
            let doubt = if is_live { outage } else { Some(oldest_proof) }.filter(|_| was_live);
            if !is_stale && is_live == was_live && doubt.is_none() {
                continue;
            }
            let topics: Vec<_> =
                feeds.topics(&shard).map(|it| (shard.clone(), it.clone())).collect();
            for topic in &topics {
                doubt.into_iter().for_each(|since| feeds.doubt_topic(cx, topic, since));
                feeds.set_live(cx, topic, is_live);
            }
        }
    }

    /// Returns the start of an outage that a lost connection may have hidden. There is none if another
    /// has been up since: that one has delivered, or will be found out in its turn.
    fn update_carriers(&mut self, now: Now, peers: &Peers) -> Option<Timestamp> {
        let lost: Vec<_> =
            self.carriers.extract_if(.., |id, _| peers.connection(*id).is_none()).collect();
        for conn in peers.relays() {
            let proof = Now::new(conn.last_heard, now.wall - now.mono.since(conn.last_heard));
            let carrier =
                self.carriers.entry(conn.id).or_insert(Carrier { since: conn.since, proof });
            if carrier.proof.mono < proof.mono {
                carrier.proof = proof;
            }
        }
        let is_covered = |proof: &Now| self.carriers.values().any(|it| it.since <= proof.mono);
        lost.into_iter()
            .map(|(_, it)| it.proof)
            .filter(|it| !is_covered(it))
            .map(|it| it.wall)
            .min()
    }

    pub(super) fn handle_correction(&mut self, step: Offset) {
        for carrier in self.carriers.values_mut() {
            carrier.proof.wall = step.apply(carrier.proof.wall);
        }
    }

    pub(super) fn oldest_proof(&self) -> Option<Timestamp> {
        self.carriers.values().map(|carrier| carrier.proof.wall).min()
    }
}
