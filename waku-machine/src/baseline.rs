//! Tells the messages that were stored before a subscription began from those that came after.
//!
//! Their timestamps cannot do that near the start, since our clock or the sender's may be wrong. So
//! a feed keeps the last hashes that the Stores held at its start, until recovery has passed them.

use alloc::collections::BTreeSet;
use alloc::sync::Arc;

use serde::{Deserialize, Serialize};
use waku_proto::{MessageHash, Timestamp};

/// The messages that a feed's first fetch will come across, and that are older than the feed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Baseline {
    /// The hashes of those messages. A Store's listing does not say which topic each is on, so all
    /// the feeds of one query share the set.
    #[serde(with = "shared_set")]
    pub(crate) hashes: Arc<BTreeSet<MessageHash>>,
    /// The latest timestamp among the messages.
    pub(crate) newest: Timestamp,
    /// Where this feed starts by our own clock. It wants a message with this timestamp or a later
    /// one, even if that is in `hashes`.
    pub(crate) before: Timestamp,
}

impl Baseline {
    /// Whether this message is from before the feed's start.
    pub(crate) fn excludes(&self, hash: &MessageHash, timestamp: Timestamp) -> bool {
        timestamp < self.before && self.hashes.contains(hash)
    }
}

/// In a snapshot, each baseline has its own copy of the set.
mod shared_set {
    use serde::{Deserializer, Serializer};

    use super::{Arc, BTreeSet, Deserialize, MessageHash, Serialize};

    pub(super) fn serialize<S: Serializer>(
        set: &BTreeSet<MessageHash>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        set.serialize(serializer)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Arc<BTreeSet<MessageHash>>, D::Error> {
        BTreeSet::deserialize(deserializer).map(Arc::new)
    }
}
