//! Remembers when each node last accepted a message, which shows that it had peers to relay to.

use alloc::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use waku_proto::PubsubTopic;

use crate::boundary::ConnectionId;
use crate::time::Instant;

#[derive(Debug, Serialize, Deserialize)]
struct Acceptance {
    shard: PubsubTopic,
    at: Instant,
}

/// The latest acceptance on each open connection.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Acceptances {
    latest: BTreeMap<ConnectionId, Acceptance>,
}

impl Acceptances {
    pub(super) fn insert(&mut self, now: Instant, connection: ConnectionId, shard: &PubsubTopic) {
        self.latest.insert(connection, Acceptance { shard: shard.clone(), at: now });
    }

    /// When the node last accepted a message, if that was one of `shard`.
    pub(super) fn latest(&self, connection: ConnectionId, shard: &PubsubTopic) -> Option<Instant> {
        let acceptance = self.latest.get(&connection)?;
        (acceptance.shard == *shard).then_some(acceptance.at)
    }

    /// Forgets the connections that are gone.
    pub(super) fn retain(&mut self, is_open: impl Fn(ConnectionId) -> bool) {
        self.latest.retain(|connection, _| is_open(*connection));
    }
}
