//! Estimates how many bytes a second one direction of the device's link carries.

use core::time::Duration;

use serde::{Deserialize, Serialize};

use crate::time::Instant;

/// What is assumed until something has been measured. This is a poor mobile link.
const ASSUMED_RATE: u64 = 16_000;
/// No estimate goes below this, so that no deadline grows without bound.
const MIN_RATE: u64 = 500;
/// How long an estimate above [`ASSUMED_RATE`] is trusted. After that the device may have moved.
const HIGH_ESTIMATE_LIFETIME: Duration = Duration::from_secs(60);
/// A shorter transfer is taken to have lasted this long, so that every rate is finite.
const SHORTEST_TRANSFER: Duration = Duration::from_millis(1);
const MICROS_PER_SECOND: u64 = 1_000_000;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Throughput {
    bytes_per_second: u64,
    measured_at: Instant,
}

impl Default for Throughput {
    fn default() -> Self {
        Self { bytes_per_second: ASSUMED_RATE, measured_at: Instant::ZERO }
    }
}

impl Throughput {
    /// The link has carried `bytes` in `time`, and might have carried more. That can only raise the
    /// estimate.
    pub(super) fn handle_lower_bound(&mut self, now: Instant, bytes: usize, time: Duration) {
        if rate(bytes, time) >= self.bytes_per_second(now) {
            self.handle_measurement(now, bytes, time);
        }
    }

    /// The link has carried `bytes` in `time`, and was the bottleneck. That replaces the estimate.
    pub(super) fn handle_measurement(&mut self, now: Instant, bytes: usize, time: Duration) {
        self.bytes_per_second = rate(bytes, time).max(MIN_RATE);
        self.measured_at = now;
    }

    /// How many bytes the link carries in `time`.
    pub(super) fn bytes_in(&self, now: Instant, time: Duration) -> usize {
        let bytes = u128::from(self.bytes_per_second(now)) * time.as_millis() / 1000;
        usize::try_from(bytes).unwrap_or(usize::MAX)
    }

    /// How long the link takes to carry `bytes`.
    pub(super) fn time_for(&self, now: Instant, bytes: usize) -> Duration {
        let micros = (bytes as u64).saturating_mul(MICROS_PER_SECOND) / self.bytes_per_second(now);
        Duration::from_micros(micros)
    }

    /// The present estimate.
    pub(super) fn bytes_per_second(&self, now: Instant) -> u64 {
        if now < self.measured_at + HIGH_ESTIMATE_LIFETIME {
            self.bytes_per_second
        } else {
            self.bytes_per_second.min(ASSUMED_RATE)
        }
    }
}

/// The bytes per second of a transfer.
fn rate(bytes: usize, time: Duration) -> u64 {
    let micros = u64::try_from(time.max(SHORTEST_TRANSFER).as_micros()).unwrap_or(u64::MAX);
    (bytes as u64).saturating_mul(MICROS_PER_SECOND) / micros
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::{at, secs};

    #[test]
    fn small_transfer_raises_the_estimate_and_never_lowers_it() {
        let mut throughput = Throughput::default();
        throughput.handle_lower_bound(at(1), 100, secs(1));
        assert_eq!(throughput.bytes_per_second(at(1)), ASSUMED_RATE);
        throughput.handle_lower_bound(at(1), 100_000, secs(1));
        assert_eq!(throughput.time_for(at(1), 200_000), secs(2));
    }

    #[test]
    fn only_a_high_estimate_is_forgotten() {
        for (measured, later) in [(1_000_000, ASSUMED_RATE), (4000, 4000)] {
            let mut throughput = Throughput::default();
            throughput.handle_measurement(at(1), measured, secs(1));
            assert_eq!(throughput.bytes_per_second(at(1) + HIGH_ESTIMATE_LIFETIME), later);
        }
    }
}
