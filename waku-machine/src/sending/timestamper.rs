//! Chooses the timestamps of our messages.

use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::Timestamp;

/// A wall clock that is this far behind its highest reading has been set back. A smaller step is
/// taken for jitter.
const SET_BACK_THRESHOLD: Duration = Duration::from_secs(1);
/// A message may be this old when it arrives. That is half of the 20 s that Stores allow, which
/// leaves room for error.
const MAX_AGE_ON_ARRIVAL: Duration = Duration::from_secs(10);
/// How far in the future a timestamp may lie. This is less than the 20 s that Stores allow, in case
/// the message arrives sooner than expected.
const MAX_LEAD: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Timestamper {
    last_timestamp: Timestamp,
    /// The highest reading of the wall clock since it was last set back.
    highest_reading: Timestamp,
}

impl Timestamper {
    /// The timestamp for a message that leaves at `now` and takes `transfer` to arrive. On a very
    /// slow link it lies in the future, so that Stores still take it.
    ///
    /// Timestamps strictly increase unless the clock is set back, so that two sends of the same
    /// payload have different hashes.
    pub(super) fn next(&mut self, now: Timestamp, transfer: Duration) -> Timestamp {
        let lead = transfer.saturating_sub(MAX_AGE_ON_ARRIVAL).min(MAX_LEAD);
        let wanted = now + lead;
        let was_set_back = now + SET_BACK_THRESHOLD < self.highest_reading;
        if was_set_back {
            self.last_timestamp = wanted;
            self.highest_reading = now;
        } else {
            self.last_timestamp = wanted.max(self.last_timestamp + Duration::from_nanos(1));
            self.highest_reading = now.max(self.highest_reading);
        }
        self.last_timestamp
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::{secs, wall};

    #[test]
    fn timestamps_increase_unless_the_clock_is_set_back() {
        let mut timestamper = Timestamper::default();
        assert_eq!(timestamper.next(wall(100), secs(0)), wall(100));
        assert_eq!(timestamper.next(wall(100), secs(0)), wall(100) + Duration::from_nanos(1));
        assert_eq!(timestamper.next(wall(50), secs(0)), wall(50));
    }

    #[test]
    fn message_that_will_be_long_on_its_way_is_timestamped_ahead() {
        for (transfer, lead) in [(9, 0), (22, 12), (60, 15)] {
            let mut timestamper = Timestamper::default();
            assert_eq!(timestamper.next(wall(100), secs(transfer)), wall(100 + lead));
            assert!(timestamper.next(wall(100), secs(0)) > wall(100 + lead));
        }
    }
}
