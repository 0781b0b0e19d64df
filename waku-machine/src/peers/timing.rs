//! Two small types for saying when something should happen.

use core::time::Duration;

use fastrand::Rng;

use crate::backoff::Backoff;
use crate::time::Instant;

/// The answer to the question of what to do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Next<T> {
    /// Do this now.
    Now(T),
    /// Ask again at this time.
    At(Instant),
    /// There is nothing to do until something changes.
    Nothing,
}

/// The bounds of a wait that doubles with each attempt.
#[derive(Clone, Copy, Debug)]
pub(super) struct BackoffRange {
    pub(super) first: Duration,
    pub(super) longest: Duration,
}

impl BackoffRange {
    pub(super) const fn from_secs(first: u64, longest: u64) -> Self {
        Self { first: Duration::from_secs(first), longest: Duration::from_secs(longest) }
    }

    /// Counts an attempt in `backoff`, and returns how long to wait before the next.
    pub(super) fn next_wait(self, backoff: &mut Backoff, rng: &mut Rng) -> Duration {
        backoff.next(rng, self.first, self.longest)
    }
}
