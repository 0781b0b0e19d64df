//! Exponential backoff with jitter and a cap.

use core::time::Duration;

use fastrand::Rng;
use serde::{Deserialize, Serialize};

/// Counts failures in a row, and says how long to wait after each.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Backoff {
    failures: u32,
}

impl Backoff {
    /// Counts a failure, and returns how long to wait. The wait doubles from `first` up to `cap`.
    /// It is then shortened at random by up to half, so that clients which failed together do not
    /// retry together.
    pub(crate) fn next(&mut self, rng: &mut Rng, first: Duration, cap: Duration) -> Duration {
        let full = first.saturating_mul(1 << self.failures.min(31)).min(cap);
        self.failures = self.failures.saturating_add(1);
        full - full / 2048 * rng.u32(0..=1024)
    }

    pub(crate) fn failures(&self) -> u32 {
        self.failures
    }

    pub(crate) fn reset(&mut self) {
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_the_cap_and_stay_above_half() {
        let mut backoff = Backoff::default();
        let mut rng = Rng::with_seed(1);
        for full in [1, 2, 4, 8].into_iter().chain([10; 100]).map(Duration::from_secs) {
            let wait = backoff.next(&mut rng, Duration::from_secs(1), Duration::from_secs(10));
            assert!((full / 2..=full).contains(&wait), "{wait:?} for {full:?}");
        }
    }
}
