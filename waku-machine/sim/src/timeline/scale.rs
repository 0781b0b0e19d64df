//! Where a time lies in the picture. Stretches in which nothing happens are squeezed.

use std::time::Duration;

/// However long a quiet stretch is, it gets the width of this share of the busy time, or of
/// [`MIN_QUIET`] seconds.
const QUIET_SHARE: f64 = 0.06;
const MIN_QUIET: f64 = 3.0;
/// A stretch is quiet if it is longer than this many seconds.
const QUIET: f64 = 20.0;

#[derive(Debug)]
pub(super) struct Scale {
    /// Seconds and their places from 0 to 1, between which the scale is linear.
    knots: Vec<(f64, f64)>,
    /// The places between which time is squeezed.
    pub(super) squeezed: Vec<(f64, f64)>,
}

impl Scale {
    /// From the times at which something happens, the last included.
    pub(super) fn new(times: impl Iterator<Item = Duration>) -> Self {
        let mut times: Vec<_> = times.map(|time| time.as_secs_f64()).chain([0.0, 0.001]).collect();
        times.sort_by(f64::total_cmp);
        times.dedup();
        let steps = || times.windows(2).map(|pair| pair[1] - pair[0]);
        let busy: f64 = steps().filter(|step| *step <= QUIET).sum();
        let quiet = (busy * QUIET_SHARE).clamp(MIN_QUIET, QUIET);
        let width = |step: f64| if step > QUIET { quiet } else { step };
        let total: f64 = steps().map(width).sum();

        let (mut knots, mut squeezed, mut place) = (vec![(0.0, 0.0)], Vec::new(), 0.0);
        for (step, time) in steps().zip(&times[1..]) {
            let next = place + width(step) / total;
            squeezed.extend((step > QUIET).then_some((place, next)));
            knots.push((*time, next));
            place = next;
        }
        Self { knots, squeezed }
    }

    /// From 0 to 1.
    pub(super) fn place(&self, time: Duration) -> f64 {
        let time = time.as_secs_f64();
        let after = self.knots.partition_point(|knot| knot.0 < time).clamp(1, self.knots.len() - 1);
        let ((t0, x0), (t1, x1)) = (self.knots[after - 1], self.knots[after]);
        (x0 + (x1 - x0) * (time - t0) / (t1 - t0)).min(1.0)
    }

    /// Round times that lie at least `apart`, outside the squeezed stretches.
    pub(super) fn ticks(&self, apart: f64) -> Vec<Duration> {
        let busy = self.knots.windows(2).filter(|pair| pair[1].0 - pair[0].0 <= QUIET);
        let Some(per_second) = busy.clone().map(|k| (k[1].1 - k[0].1) / (k[1].0 - k[0].0)).next()
        else {
            return Vec::new();
        };
        let steps = [1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1800, 3600];
        let step =
            steps.into_iter().find(|step| *step as f64 * per_second >= apart).unwrap_or(7200);
        let mut ticks: Vec<Duration> = Vec::new();
        for pair in self.knots.windows(2) {
            let (from, to) = (pair[0].0, pair[1].0);
            let seconds = if to - from > QUIET {
                to as u64..=to as u64
            } else {
                (from.ceil() as u64).next_multiple_of(step)..=to as u64
            };
            for tick in seconds.step_by(step as usize).map(Duration::from_secs) {
                if ticks
                    .last()
                    .is_none_or(|last| self.place(tick) - self.place(*last) >= apart * 0.9)
                {
                    ticks.push(tick);
                }
            }
        }
        ticks
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::secs;

    #[test]
    fn a_quiet_hour_takes_little_room() {
        let scale = Scale::new((0..=50).chain(3650..=3700).map(secs));
        assert_eq!(scale.squeezed.len(), 1);
        assert!(scale.place(secs(3650)) - scale.place(secs(50)) < 0.06);
        assert!((scale.place(secs(3700)) - 1.0).abs() < 1e-9);
    }
}
