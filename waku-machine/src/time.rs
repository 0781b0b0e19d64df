//! Time is an argument: the machines never read a clock.

use core::ops::{Add, Sub};
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::Timestamp;

/// A reading of a monotonic clock, counted from any origin. Deadlines are of this type.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Instant(u64);

impl Instant {
    /// The origin.
    pub const ZERO: Self = Self(0);

    /// How long after `earlier` this is; zero if it is not after it.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    /// Saturates, some 584 years after the origin.
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)))
    }
}

impl Sub for Instant {
    type Output = Duration;

    /// As [`Instant::since`].
    fn sub(self, earlier: Self) -> Duration {
        self.since(earlier)
    }
}

impl Sub<Duration> for Instant {
    type Output = Self;

    /// Saturates at the origin.
    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)))
    }
}

/// Both clocks, read together. If they drift apart, the device slept or its clock was set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Now {
    pub(crate) mono: Instant,
    pub(crate) wall: Timestamp,
}

impl Now {
    /// Joins a monotonic and a wall reading.
    pub const fn new(monotonic: Instant, wall: Timestamp) -> Self {
        Self { mono: monotonic, wall }
    }

    /// The reading that deadlines are compared with.
    pub const fn monotonic(self) -> Instant {
        self.mono
    }

    /// The reading that messages are stamped with.
    pub const fn wall(self) -> Timestamp {
        self.wall
    }
}

impl Add<Duration> for Now {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self { mono: self.mono + duration, wall: self.wall + duration }
    }
}

/// The first of some deadlines.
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
