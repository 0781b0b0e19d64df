//! The types by which the caller tells a machine the time. The machines never read a clock.

use core::ops::{Add, Sub};
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::Timestamp;

/// A reading of a monotonic clock, in nanoseconds from an origin that the caller chooses. Every
/// deadline is of this type.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Instant(u64);

impl Instant {
    /// The origin of the clock. Add a [`Duration`] to it to make any other reading.
    pub const ZERO: Self = Self(0);

    /// The time from `earlier` to this instant, or zero if `earlier` is the later of the two.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    /// Saturates, some 584 years after the origin.
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(saturating_nanos(duration)))
    }
}

impl Sub for Instant {
    type Output = Duration;

    /// Does the same as [`Instant::since`].
    fn sub(self, earlier: Self) -> Duration {
        self.since(earlier)
    }
}

impl Sub<Duration> for Instant {
    type Output = Self;

    /// Saturates at the origin.
    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(saturating_nanos(duration)))
    }
}

fn saturating_nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

/// The monotonic clock and the wall clock, read at the same moment. If the two drift apart between
/// calls, a machine concludes that the device has slept or that its wall clock was set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Now {
    /// The reading of the monotonic clock.
    pub(crate) mono: Instant,
    /// The reading of the wall clock.
    pub(crate) wall: Timestamp,
}

impl Now {
    /// Combines a reading of the monotonic clock with one of the wall clock.
    pub const fn new(monotonic: Instant, wall: Timestamp) -> Self {
        Self { mono: monotonic, wall }
    }

    /// The reading of the monotonic clock, which deadlines are compared with.
    pub const fn monotonic(self) -> Instant {
        self.mono
    }

    /// The reading of the wall clock, which messages are timestamped with.
    pub const fn wall(self) -> Timestamp {
        self.wall
    }
}

impl Add<Duration> for Now {
    type Output = Self;

    /// Moves both clocks forward.
    fn add(self, duration: Duration) -> Self {
        Self { mono: self.mono + duration, wall: self.wall + duration }
    }
}

/// The earliest of the deadlines that are set, or `None` if none is.
pub(crate) fn earliest(deadlines: impl IntoIterator<Item = Option<Instant>>) -> Option<Instant> {
    deadlines.into_iter().flatten().min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subtraction_saturates() {
        let second = Duration::from_secs(1);
        let later = Instant::ZERO + 3 * second;
        assert_eq!((later - second) - Instant::ZERO, 2 * second);
        assert_eq!(Instant::ZERO - later, Duration::ZERO);
        assert_eq!(later - Duration::MAX, Instant::ZERO);
    }
}
