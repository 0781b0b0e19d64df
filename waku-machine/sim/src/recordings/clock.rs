//! Turns the two clocks of a recording into one time, and notices when the client did not run.

use std::time::Duration;

use waku_machine::record::Entry;
use waku_machine::{Instant, Now};

use crate::names::secs;

/// The client did not run if it was called this long after its deadline, or if its wall clock gained
/// this much on the monotonic one. A busy machine is late by less.
const MIN_SLEEP: Duration = secs(2);

#[derive(Debug)]
pub(super) struct RecordedClock {
    /// The latest reading of both clocks.
    now: Now,
    /// The time of that reading, since the origin.
    at: Duration,
    deadline: Option<Instant>,
}

impl RecordedClock {
    pub(super) fn new(start: Now, at: Duration) -> Self {
        Self { now: start, at, deadline: None }
    }

    pub(super) fn at(&self) -> Duration {
        self.at
    }

    /// The files between the last one and this may be missing, so no deadline counts as missed.
    pub(super) fn begin_file(&mut self) {
        self.deadline = None;
    }

    /// Whether the wall clock has fallen behind the monotonic one since the last entry.
    pub(super) fn is_set_back(&self, now: Now) -> bool {
        let expected = self.now.wall() + now.monotonic().since(self.now.monotonic());
        now.monotonic() >= self.now.monotonic() && expected.since(now.wall()) >= MIN_SLEEP
    }

    /// Moves on to the time of `entry`. If the client has slept, returns the last time before that.
    pub(super) fn advance(&mut self, entry: &Entry) -> Option<Duration> {
        let before = self.at;
        let deadline = std::mem::replace(&mut self.deadline, entry.deadline);
        if entry.now.monotonic() < self.now.monotonic() {
            return None;
        }
        let monotonic = entry.now.monotonic().since(self.now.monotonic());
        let wall = entry.now.wall().since(self.now.wall());
        self.now = entry.now;

        // The monotonic clock stands still while a device sleeps.
        let has_stood_still = wall >= monotonic + MIN_SLEEP;
        self.at = self.at.saturating_add(if has_stood_still { wall } else { monotonic });
        let is_late = monotonic >= MIN_SLEEP
            && deadline.is_some_and(|due| entry.now.monotonic() >= due + MIN_SLEEP);
        (has_stood_still || is_late).then_some(before)
    }
}
