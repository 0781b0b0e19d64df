//! A range of message timestamps.

use serde::{Deserialize, Serialize};
use waku_proto::Timestamp;

/// The timestamps from `start` to `end`, both included. Unlike `RangeInclusive` it is `Copy`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct TimeRange {
    pub(super) start: Timestamp,
    pub(super) end: Timestamp,
}

impl TimeRange {
    /// The range that holds only `timestamp`.
    pub(super) fn at(timestamp: Timestamp) -> Self {
        Self { start: timestamp, end: timestamp }
    }

    pub(super) fn is_empty(self) -> bool {
        self.start > self.end
    }

    pub(super) fn contains(self, timestamp: Timestamp) -> bool {
        self.start <= timestamp && timestamp <= self.end
    }

    pub(super) fn overlaps(self, other: Self) -> bool {
        self.start <= other.end && other.start <= self.end
    }

    /// The smallest range that holds both.
    #[must_use]
    pub(super) fn join(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }
}
