//! Which messages a subquery is about, and which Stores it may ask for them.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use waku_proto::{ContentTopic, PeerId, PubsubTopic};

use crate::context::Context;
use crate::item::Received;
use crate::peer_info::{PeerFailure, Service};
use crate::peers::{Connection, Peers};
use crate::query::Bookmark;
use crate::report::Report;
use crate::request::{Purpose, Reply};
use crate::restamp;

/// A message that a Store has returned.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct StoredMessage {
    /// Its position in the order that all Stores share. This holds the hash that the Store lists,
    /// which for a re-timestamped copy differs from the hash in `received`.
    pub(super) bookmark: Bookmark,
    /// The message as the application gets it.
    pub(super) received: Received,
}

/// What stays the same for all the requests of one subquery.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Scope {
    pub(super) shard: PubsubTopic,
    pub(super) topics: Vec<ContentTopic>,
    /// The one Store that may be asked, if the application has named one.
    pub(super) only_peer: Option<PeerId>,
    /// Goes with each request, so that the reply comes back to this subquery.
    pub(super) purpose: Purpose,
}

impl Scope {
    /// The connected Stores that may be asked, the best first.
    pub(super) fn stores<'a>(&self, peers: &'a Peers) -> Vec<&'a Connection> {
        let mut stores: Vec<_> = peers
            .connections()
            .filter(|conn| conn.serves(&self.shard, Service::Store) && self.allows(&conn.peer))
            .collect();
        stores.sort_by_key(|conn| (conn.rank(Service::Store), conn.round_trip()));
        stores
    }

    /// Whether a Store that may be asked is connected, or may be connected later.
    pub(super) fn has_candidate(&self, peers: &Peers) -> bool {
        peers.candidates(&self.shard, Service::Store).any(|peer| self.allows(peer))
    }

    /// Whether a Store that may be asked is known, and is not connected.
    pub(super) fn has_unconnected_candidate(&self, peers: &Peers) -> bool {
        let mut candidates = peers.candidates(&self.shard, Service::Store);
        candidates.any(|peer| self.allows(peer) && peers.store(&self.shard, peer).is_none())
    }

    /// Whether a dial or a search is under way that is likely to bring a further Store to ask.
    pub(super) fn expects_more_stores(&self, peers: &Peers) -> bool {
        self.only_peer.is_none() && peers.expects_more_stores(&self.shard)
    }

    /// Asks for a dial to each Store that we have been doing without, since those that we have kept
    /// may have holes. Returns true if there are any.
    pub(super) fn recall_stores(&self, cx: &mut Context, peers: &Peers) -> bool {
        let mut has_recalled_any = false;
        for &peer in peers.unused_stores(cx.now.mono, &self.shard, cx.config.max_connections) {
            if self.allows(&peer) && !peers.is_awaited(&peer) {
                cx.reports.push(Report::Awaited(peer));
                has_recalled_any = true;
            }
        }
        has_recalled_any
    }

    /// The messages in a Store's reply that belong to this subquery. Entries without a body, and
    /// messages of other topics, are left out. A body that does not match its hash is an error.
    pub(super) fn messages_in(&self, reply: &Reply) -> Result<Vec<StoredMessage>, PeerFailure> {
        let mut messages = Vec::new();
        for entry in &reply.page()?.entries {
            let Some((pubsub_topic, message)) = entry.data.clone() else { continue };
            if message.hash(&pubsub_topic) != entry.hash {
                return Err(PeerFailure::BadPage);
            }
            if pubsub_topic != self.shard || !self.topics.contains(message.content_topic()) {
                continue;
            }
            let bookmark =
                Bookmark { stamp: message.timestamp().unwrap_or_default(), hash: entry.hash };
            let first_hash = match restamp::original(&message) {
                Some(original) => original.hash(&pubsub_topic),
                None => entry.hash,
            };
            let mut received = Received {
                message,
                pubsub_topic,
                hash: first_hash,
                peer: reply.peer,
                recovered: true,
                ours: false,
            };
            received.detach_from(reply.bytes);
            messages.push(StoredMessage { bookmark, received });
        }
        Ok(messages)
    }

    fn allows(&self, peer: &PeerId) -> bool {
        self.only_peer.is_none_or(|only_peer| only_peer == *peer)
    }
}
