//! Estimates how many bytes a second one direction of the device's link carries.

use core::time::Duration;

use crate::time::Instant;

/// What is assumed until something has been measured: a poor mobile connection.
const ASSUMED: u64 = 16_000;
/// No estimate goes below this, so that no deadline grows without bound.
const SLOWEST: u64 = 500;
/// A high estimate is trusted this long. The device may have moved since.
const LIFETIME: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) struct Throughput {
    bytes_per_second: u64,
    measured_at: Instant,
}

impl Default for Throughput {
    fn default() -> Self {
        Self { bytes_per_second: ASSUMED, measured_at: Instant::ZERO }
    }
}

impl Throughput {
    /// The link has carried `bytes` in `time`, and might have carried more. That can only raise the
    /// estimate.
    pub(super) fn handle_at_least(&mut self, now: Instant, bytes: usize, time: Duration) {
        if rate(bytes, time) >= self.bytes_per_second(now) {
            self.handle_measured(now, bytes, time);
        }
    }

    /// The link has carried `bytes` in `time`, and was what held them up.
    pub(super) fn handle_measured(&mut self, now: Instant, bytes: usize, time: Duration) {
        self.bytes_per_second = rate(bytes, time).max(SLOWEST);
        self.measured_at = now;
    }

    /// How many bytes pass in `time`.
    pub(super) fn bytes_in(&self, now: Instant, time: Duration) -> usize {
        let bytes = u128::from(self.bytes_per_second(now)) * time.as_millis() / 1000;
        usize::try_from(bytes).unwrap_or(usize::MAX)
    }

    /// How long `bytes` take.
    pub(super) fn time_for(&self, now: Instant, bytes: usize) -> Duration {
        Duration::from_micros((bytes as u64).saturating_mul(1_000_000) / self.bytes_per_second(now))
    }

    pub(super) fn bytes_per_second(&self, now: Instant) -> u64 {
        if now < self.measured_at + LIFETIME {
            self.bytes_per_second
        } else {
            self.bytes_per_second.min(ASSUMED)
        }
    }
}

fn rate(bytes: usize, time: Duration) -> u64 {
    let micros = u64::try_from(time.as_micros()).unwrap_or(u64::MAX).max(1000);
    (bytes as u64).saturating_mul(1_000_000) / micros
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::{at, secs};

    #[test]
    fn small_exchange_raises_the_estimate_and_never_lowers_it() {
        let mut throughput = Throughput::default();
        throughput.handle_at_least(at(1), 100, secs(1));
        assert_eq!(throughput.bytes_per_second(at(1)), ASSUMED);
        throughput.handle_at_least(at(1), 100_000, secs(1));
        assert_eq!(throughput.time_for(at(1), 200_000), secs(2));
    }

    #[test]
    fn only_a_high_estimate_is_forgotten() {
        for (measured, later) in [(1_000_000, ASSUMED), (4000, 4000)] {
            let mut throughput = Throughput::default();
            throughput.handle_measured(at(1), measured, secs(1));
            assert_eq!(throughput.bytes_per_second(at(1) + LIFETIME), later);
        }
    }
}
