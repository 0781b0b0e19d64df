//! Chooses the timestamps of our messages.

use core::time::Duration;

use waku_proto::Timestamp;

/// A wall clock that is this far behind its last reading has been set back.
const SET_BACK: Duration = Duration::from_secs(1);
/// A message may be this old when it arrives, which leaves room for error in the 20 s of Stores.
const AGE_ON_ARRIVAL: Duration = Duration::from_secs(10);
/// How far into the future a stamp may reach, in case its message is quicker than expected.
const LONGEST_LEAD: Duration = Duration::from_secs(15);

#[derive(Debug, Default)]
pub(super) struct Stamper {
    last_stamp: Timestamp,
    last_reading: Timestamp,
}

impl Stamper {
    /// The stamp for a message that leaves at `now` and takes `transfer` to arrive. On a very slow
    /// link it lies in the future, so that Stores still take it. Stamps strictly increase, so that
    /// two sends of equal text are two messages.
    pub(super) fn next(&mut self, now: Timestamp, transfer: Duration) -> Timestamp {
        let wanted = now + transfer.saturating_sub(AGE_ON_ARRIVAL).min(LONGEST_LEAD);
        let is_set_back = now + SET_BACK < self.last_reading;
        let earliest = self.last_stamp + Duration::from_nanos(1);
        self.last_stamp = if is_set_back { wanted } else { wanted.max(earliest) };
        self.last_reading = if is_set_back { now } else { now.max(self.last_reading) };
        self.last_stamp
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::{secs, wall};

    #[test]
    fn stamps_increase_unless_the_clock_is_set_back() {
        let mut stamper = Stamper::default();
        let [first, second, third] = [100, 100, 50].map(|now| stamper.next(wall(now), secs(0)));
        assert_eq!(
            [first, second, third],
            [wall(100), wall(100) + Duration::from_nanos(1), wall(50)]
        );
    }

    #[test]
    fn message_that_will_be_long_on_its_way_is_stamped_ahead() {
        for (transfer, lead) in [(9, 0), (22, 12), (60, 15)] {
            let mut stamper = Stamper::default();
            assert_eq!(stamper.next(wall(100), secs(transfer)), wall(100 + lead));
            assert!(stamper.next(wall(100), secs(0)) > wall(100 + lead));
        }
    }
}
