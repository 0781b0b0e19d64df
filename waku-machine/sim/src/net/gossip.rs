//! What gossipsub says on a connection between a relay client and a node, and what it remembers.

use std::time::Duration;

use rustc_hash::FxHashMap;
use waku_machine::proto::{Bytes, PubsubTopic};

/// How long gossipsub remembers a message.
const SEEN_FOR: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Hash)]
pub(crate) enum Rpc {
    /// The client speaks gossipsub, and wants to know the node's topics.
    Hello,
    Join(PubsubTopic),
    Leave(PubsubTopic),
    /// The node has taken the client into its mesh.
    Graft(PubsubTopic),
    Prune(PubsubTopic),
    Message(PubsubTopic, Bytes),
}

/// Gossipsub knows a message by its bytes, so another encoding is another message.
#[derive(Debug, Default)]
pub(crate) struct SeenCache(FxHashMap<Bytes, Duration>);

impl SeenCache {
    /// Returns false if these bytes are remembered.
    pub(crate) fn insert(&mut self, now: Duration, data: &Bytes) -> bool {
        let forgotten_at = self.0.entry(data.clone()).or_default();
        let is_new = *forgotten_at <= now;
        if is_new {
            *forgotten_at = now + SEEN_FOR;
        }
        is_new
    }
}
