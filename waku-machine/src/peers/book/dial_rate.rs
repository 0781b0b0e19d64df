//! Limits a rate of dials, while allowing a burst of them.

use core::time::Duration;

use serde::{Deserialize, Serialize};

use crate::time::Instant;

/// So many dials are allowed at once, and after those one in each interval.
#[derive(Clone, Copy, Debug)]
pub(super) struct DialLimit {
    pub(super) burst: u32,
    pub(super) interval: Duration,
}

/// The dials that have lately counted against a [`DialLimit`].
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct RecentDials {
    /// This runs ahead of the present by one interval for each of them.
    clock: Instant,
}

impl RecentDials {
    pub(super) fn add(&mut self, now: Instant, limit: DialLimit) {
        self.clock = self.clock.max(now) + limit.interval;
    }

    /// From when `limit` allows another dial.
    pub(super) fn next_allowed_at(&self, limit: DialLimit) -> Instant {
        self.clock - limit.interval * (limit.burst - 1)
    }
}
