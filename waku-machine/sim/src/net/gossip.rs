//! The pieces of gossipsub that relay clients and nodes have in common.

use std::time::Duration;

use rustc_hash::FxHashMap;
use waku_machine::proto::{Bytes, PubsubTopic};

/// How long a message stays in the seen cache. Waku's relay sets gossipsub to two minutes.
const SEEN_TIME_TO_LIVE: Duration = Duration::from_secs(120);

/// What gossipsub sends on a connection between a relay client and a node.
#[derive(Clone, Debug, Hash)]
pub(crate) enum Rpc {
    /// The client speaks gossipsub, and wants to know the node's topics.
    Hello,
    /// The sender has subscribed to this topic.
    Join(PubsubTopic),
    /// The client has unsubscribed from this topic.
    Leave(PubsubTopic),
    /// The node has taken the client into its mesh for this topic.
    Graft(PubsubTopic),
    /// The node keeps the client out of its mesh for this topic.
    Prune(PubsubTopic),
    /// The encoding of a message that is published or forwarded on this topic.
    Message(PubsubTopic, Bytes),
}

/// The messages that one gossipsub has seen lately. It knows a message by its bytes, so another encoding
/// of the same message counts as a new one.
#[derive(Debug, Default)]
pub(crate) struct SeenCache {
    expiries: FxHashMap<Bytes, Duration>,
}

impl SeenCache {
    /// Remembers `data`. Returns false, and changes nothing, if it is remembered already.
    pub(crate) fn insert(&mut self, now: Duration, data: &Bytes) -> bool {
        let expiry = self.expiries.entry(data.clone()).or_default();
        let is_new = *expiry <= now;
        if is_new {
            *expiry = now + SEEN_TIME_TO_LIVE;
        }
        is_new
    }
}
