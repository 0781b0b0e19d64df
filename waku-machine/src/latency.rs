//! Percentiles of any number of durations, in little memory.

use alloc::collections::BTreeMap;
use core::time::Duration;

use serde::{Deserialize, Serialize};

/// Durations that agree in this many leading bits share a bucket, so a bucket's width is at most an
/// eighth of its value.
const PRECISION: u32 = 4;

pub(crate) fn millis(time: Duration) -> u64 {
    u64::try_from(time.as_millis()).unwrap_or(u64::MAX)
}

/// A histogram of durations, whose buckets widen with the duration.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Latencies {
    /// The count in each bucket, keyed by the longest duration in milliseconds that it covers.
    buckets: BTreeMap<u64, u64>,
    max: u64,
}

impl Latencies {
    pub(crate) fn record(&mut self, time: Duration) {
        let time = millis(time);
        let ignored_bits = (u64::BITS - time.leading_zeros()).saturating_sub(PRECISION);
        let bucket_end = time | ((1 << ignored_bits) - 1);
        *self.buckets.entry(bucket_end).or_default() += 1;
        self.max = self.max.max(time);
    }

    /// The median, the 95th percentile and the maximum, in milliseconds.
    pub(crate) fn summary(&self) -> [u64; 3] {
        [50, 95, 100].map(|percent| self.percentile(percent))
    }

    fn percentile(&self, percent: u64) -> u64 {
        let rank = (self.buckets.values().sum::<u64>() * percent).div_ceil(100);
        let mut counted = 0;
        for (&bucket_end, &count) in &self.buckets {
            counted += count;
            if counted >= rank {
                return bucket_end.min(self.max);
            }
        }
        0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_at_most_an_eighth_too_high() {
        let mut latencies = Latencies::default();
        assert_eq!(latencies.summary(), [0; 3]);
        for time in 1..=10_000 {
            latencies.record(Duration::from_millis(time));
        }

        let [median, high, max] = latencies.summary();
        assert!((5000..=5625).contains(&median), "{median}");
        assert!((9500..=10_000).contains(&high), "{high}");
        assert_eq!(max, 10_000);
        assert!(latencies.buckets.len() < 100);
    }
}
