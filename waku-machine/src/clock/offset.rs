//! A signed difference between two wall-clock times.

use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::Timestamp;

/// What is added to one time to get another. It leads forward if it is positive, and back if it is
/// negative. Its arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Offset {
    nanos: i64,
}

impl Offset {
    pub(crate) const ZERO: Self = Self { nanos: 0 };

    /// What has to be added to `from` to get `to`.
    pub(crate) fn between(from: Timestamp, to: Timestamp) -> Self {
        Self { nanos: to.as_nanos().saturating_sub(from.as_nanos()) }
    }

    /// Adds this offset to `time`.
    pub(crate) fn apply(self, time: Timestamp) -> Timestamp {
        Timestamp::from_nanos(time.as_nanos().saturating_add(self.nanos))
    }

    /// How far it leads, in whichever direction.
    pub(crate) fn size(self) -> Duration {
        Duration::from_nanos(self.nanos.unsigned_abs())
    }

    /// How far it leads forward, which is zero if it leads back.
    pub(crate) fn forward(self) -> Duration {
        self.max(Self::ZERO).size()
    }

    /// How far it leads back, which is zero if it leads forward.
    pub(crate) fn back(self) -> Duration {
        self.min(Self::ZERO).size()
    }

    pub(crate) fn leads_back(self) -> bool {
        self < Self::ZERO
    }

    /// An offset of the same size in the other direction.
    pub(crate) fn reversed(self) -> Self {
        Self { nanos: self.nanos.saturating_neg() }
    }

    /// An offset of `size` in the same direction. Zero has no direction, and stays zero.
    pub(crate) fn with_size(self, size: Duration) -> Self {
        let nanos = i64::try_from(size.as_nanos()).unwrap_or(i64::MAX);
        Self { nanos: self.nanos.signum() * nanos }
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self { nanos: self.nanos.saturating_add(other.nanos) }
    }

    /// The offset halfway between the two.
    pub(crate) fn midpoint(self, other: Self) -> Self {
        Self { nanos: self.nanos.midpoint(other.nanos) }
    }

    /// How far apart the two are.
    pub(crate) fn distance_to(self, other: Self) -> Duration {
        Duration::from_nanos(self.nanos.abs_diff(other.nanos))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::{secs, wall};

    #[test]
    fn offset_keeps_its_direction_when_its_size_is_changed() {
        let forward = Offset::between(wall(100), wall(130));
        let back = forward.reversed();

        assert_eq!(forward.with_size(secs(9)).apply(wall(100)), wall(109));
        assert_eq!(back.with_size(secs(9)).apply(wall(100)), wall(91));
        assert_eq!(Offset::ZERO.with_size(secs(9)), Offset::ZERO);
    }
}
