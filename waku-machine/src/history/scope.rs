//! Which messages one part of a query is about, and whom it may ask for them.

use alloc::vec::Vec;

use waku_proto::{ContentTopic, PeerId, PubsubTopic};

use crate::item::Received;
use crate::peer_info::{PeerFailure, Service};
use crate::peers::{Connection, Peers};
use crate::query::Bookmark;
use crate::request::{Purpose, Reply};
use crate::restamp;

#[derive(Debug)]
pub(super) struct Scope {
    pub(super) shard: PubsubTopic,
    pub(super) topics: Vec<ContentTopic>,
    /// The Store that the application has named.
    pub(super) only_peer: Option<PeerId>,
    /// What brings the replies back to this part.
    pub(super) purpose: Purpose,
}

impl Scope {
    /// The connected Stores that may be asked, the best first.
    pub(super) fn stores<'a>(&self, peers: &'a Peers) -> Vec<&'a Connection> {
        let serves = |conn: &&Connection| conn.serves(&self.shard, Service::Store);
        let mut stores: Vec<_> =
            peers.connections().filter(serves).filter(|conn| self.allows(&conn.peer)).collect();
        stores.sort_by_key(|conn| (conn.rank(Service::Store), conn.round_trip()));
        stores
    }

    /// Whether a Store that may be asked is connected, or may yet be.
    pub(super) fn has_prospects(&self, peers: &Peers) -> bool {
        peers.candidates(&self.shard, Service::Store).any(|peer| self.allows(peer))
    }

    /// Whether a Store that may be asked is known, and is not connected.
    pub(super) fn has_unconnected_prospects(&self, peers: &Peers) -> bool {
        let mut prospects = peers.candidates(&self.shard, Service::Store);
        prospects.any(|peer| self.allows(peer) && peers.store(&self.shard, peer).is_none())
    }

    /// The messages on a page that are in scope, each with its place in the order of Stores.
    pub(super) fn read(&self, reply: &Reply) -> Result<Vec<(Bookmark, Received)>, PeerFailure> {
        let (peer, page) = (reply.peer, reply.page()?);
        let mut found = Vec::new();
        for entry in &page.entries {
            let Some((pubsub_topic, message)) = entry.data.clone() else { continue };
            if message.hash(&pubsub_topic) != entry.hash {
                return Err(PeerFailure::BadPage);
            }
            if pubsub_topic != self.shard || !self.topics.contains(message.content_topic()) {
                continue;
            }
            let stamp = message.timestamp().unwrap_or_default();
            let hash = restamp::original(&message).map_or(entry.hash, |it| it.hash(&pubsub_topic));
            let mut received =
                Received { message, pubsub_topic, hash, peer, recovered: true, ours: false };
            received.detach_from(reply.bytes);
            found.push((Bookmark { stamp, hash: entry.hash }, received));
        }
        Ok(found)
    }

    fn allows(&self, peer: &PeerId) -> bool {
        self.only_peer.is_none_or(|only| only == *peer)
    }
}
