//! Maps times to positions in the picture. Long stretches in which nothing happens are squeezed.
//!
//! A position runs from 0 at the left edge to 1 at the right.

use std::time::Duration;

/// A stretch between two events is quiet if it is longer than this many seconds.
const QUIET_AFTER: f64 = 20.0;
/// However long a quiet stretch is, it is drawn as wide as this share of all the busy time.
const QUIET_WIDTH_SHARE: f64 = 0.06;
/// It is drawn at least as wide as this many seconds.
const MIN_QUIET_WIDTH: f64 = 3.0;
/// The numbers of seconds between two ticks that look round. The smallest that leaves room is used.
const TICK_INTERVALS: [u64; 13] = [1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1800, 3600, 7200];

/// A time in seconds, and its position.
#[derive(Clone, Copy, Debug)]
pub(super) struct Point {
    time: f64,
    pub(super) position: f64,
}

/// The time between two events that follow each other. The scale is linear within it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stretch {
    pub(super) start: Point,
    pub(super) end: Point,
}

impl Stretch {
    fn seconds(&self) -> f64 {
        self.end.time - self.start.time
    }

    pub(super) fn width(&self) -> f64 {
        self.end.position - self.start.position
    }

    fn is_quiet(&self) -> bool {
        self.seconds() > QUIET_AFTER
    }
}

#[derive(Debug)]
pub(super) struct Scale {
    /// In order of time. There is at least one.
    stretches: Vec<Stretch>,
}

impl Scale {
    /// Makes the scale for the `times` at which something happens, which must include the end of the run.
    pub(super) fn new(times: impl Iterator<Item = Duration>) -> Self {
        // The first millisecond is added so that even an empty run has a stretch.
        let mut times: Vec<_> = times.map(|time| time.as_secs_f64()).chain([0.0, 0.001]).collect();
        times.sort_by(f64::total_cmp);
        times.dedup();

        let lengths = || times.windows(2).map(|pair| pair[1] - pair[0]);
        let busy_time: f64 = lengths().filter(|length| *length <= QUIET_AFTER).sum();
        let quiet_width = (busy_time * QUIET_WIDTH_SHARE).clamp(MIN_QUIET_WIDTH, QUIET_AFTER);
        let drawn_length = |length: f64| if length > QUIET_AFTER { quiet_width } else { length };
        let total: f64 = lengths().map(drawn_length).sum();

        let mut stretches = Vec::new();
        let mut start = Point { time: 0.0, position: 0.0 };
        for &time in &times[1..] {
            let position = start.position + drawn_length(time - start.time) / total;
            let end = Point { time, position };
            stretches.push(Stretch { start, end });
            start = end;
        }
        Self { stretches }
    }

    /// The stretches in which time is squeezed.
    pub(super) fn quiet_stretches(&self) -> impl Iterator<Item = &Stretch> {
        self.stretches.iter().filter(|stretch| stretch.is_quiet())
    }

    pub(super) fn position(&self, time: Duration) -> f64 {
        let time = time.as_secs_f64();
        let index = self.stretches.partition_point(|stretch| stretch.end.time < time);
        let stretch = self.stretches[index.min(self.stretches.len() - 1)];
        let offset = stretch.width() * (time - stretch.start.time) / stretch.seconds();
        (stretch.start.position + offset).min(1.0)
    }

    /// The times to mark on the axis, whose positions are about `spacing` apart or more. They are round
    /// times in the busy stretches, and the end of each quiet one.
    pub(super) fn ticks(&self, spacing: f64) -> Vec<Duration> {
        let Some(busy) = self.stretches.iter().find(|stretch| !stretch.is_quiet()) else {
            return Vec::new();
        };
        let width_of_a_second = busy.width() / busy.seconds();
        let leaves_room = |interval: &u64| *interval as f64 * width_of_a_second >= spacing;
        let [.., longest] = TICK_INTERVALS;
        let interval = TICK_INTERVALS.into_iter().find(leaves_room).unwrap_or(longest);

        let mut ticks: Vec<Duration> = Vec::new();
        for stretch in &self.stretches {
            let last = stretch.end.time as u64;
            let first = if stretch.is_quiet() {
                last
            } else {
                (stretch.start.time.ceil() as u64).next_multiple_of(interval)
            };
            for tick in (first..=last).step_by(interval as usize).map(Duration::from_secs) {
                let distance = ticks.last().map(|it| self.position(tick) - self.position(*it));
                // A little less than `spacing` will do, so that rounding drops no regular tick.
                if distance.is_none_or(|distance| distance >= spacing * 0.9) {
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

        assert_eq!(scale.quiet_stretches().count(), 1);
        assert!(scale.position(secs(3650)) - scale.position(secs(50)) < 0.06);
        assert!((scale.position(secs(3700)) - 1.0).abs() < 1e-9);
    }
}
