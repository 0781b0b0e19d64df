//! Tells the messages that were stored before a subscription began from those that came after.
//!
//! Their stamps cannot do that near the start, since our clock or the sender's may be wrong. So the
//! last hashes that the Stores held at the start are kept, until recovery has passed them.

use alloc::collections::BTreeSet;
use alloc::sync::Arc;

use waku_proto::{MessageHash, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Baseline {
    /// The feeds of one query share these, since a listing names no topics.
    pub(crate) hashes: Arc<BTreeSet<MessageHash>>,
    /// The latest stamp among them.
    pub(crate) newest: Timestamp,
    /// Where this feed starts by our own clock. It wants later stamps, even if they are listed.
    pub(crate) before: Timestamp,
}

impl Baseline {
    /// Whether this message is from before the start.
    pub(crate) fn excludes(&self, hash: &MessageHash, stamp: Timestamp) -> bool {
        stamp < self.before && self.hashes.contains(hash)
    }
}
