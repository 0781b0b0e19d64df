//! Tells the messages that were stored before a subscription began from those that came after.
//!
//! Their timestamps cannot do that near the start, since our clock or the sender's may be wrong. So
//! a feed keeps the last hashes that the Stores held at its start, until recovery has passed them.

use alloc::collections::BTreeSet;
use alloc::sync::Arc;

use waku_proto::{MessageHash, Timestamp};

/// The messages that a feed's first fetch will come across, and that are older than the feed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Baseline {
    /// The hashes of those messages. A Store's listing does not say which topic each is on, so all
    /// the feeds of one query share the set.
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
