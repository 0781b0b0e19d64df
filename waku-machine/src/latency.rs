//! Percentiles of any number of durations, in little memory.

use alloc::collections::BTreeMap;
use core::time::Duration;

/// A bucket keeps this many leading bits of a time, so it spans at most an eighth of it.
const PRECISION: u32 = 4;

pub(crate) fn millis(time: Duration) -> u64 {
    u64::try_from(time.as_millis()).unwrap_or(u64::MAX)
}

#[derive(Debug, Default)]
pub(crate) struct Latencies {
    /// Counts, by the longest time in milliseconds that the bucket holds.
    buckets: BTreeMap<u64, u64>,
    max: u64,
}

impl Latencies {
    pub(crate) fn record(&mut self, time: Duration) {
        let time = millis(time);
        let ignored_bits = (u64::BITS - time.leading_zeros()).saturating_sub(PRECISION);
        *self.buckets.entry(time | ((1 << ignored_bits) - 1)).or_default() += 1;
        self.max = self.max.max(time);
    }

    /// The median, the 95th percentile and the maximum, in milliseconds.
    pub(crate) fn summary(&self) -> [u64; 3] {
        [50, 95, 100].map(|percent| self.percentile(percent))
    }

    fn percentile(&self, percent: u64) -> u64 {
        let rank = (self.buckets.values().sum::<u64>() * percent).div_ceil(100);
        let mut below = 0;
        let bucket = self.buckets.iter().find(|(_, count)| {
            below += **count;
            below >= rank
        });
        bucket.map_or(0, |(time, _)| self.max.min(*time))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_at_most_an_eighth_too_high() {
        let mut latencies = Latencies::default();
        assert_eq!(latencies.summary(), [0; 3]);
        (1..=10_000).for_each(|time| latencies.record(Duration::from_millis(time)));

        let [median, high, max] = latencies.summary();
        assert!((5000..=5625).contains(&median), "{median}");
        assert!((9500..=10_000).contains(&high), "{high}");
        assert_eq!(max, 10_000);
        assert!(latencies.buckets.len() < 100);
    }
}
