//! Decides when routine work is done: pings, Filter renewals, comparisons with the Stores, and the
//! search for further peers.
//!
//! Normally each of these is done when it is due. In low-power mode it is put off until the next
//! *burst*, so that the device's radio wakes up once for all of them.

use core::time::Duration;

use serde::{Deserialize, Serialize};

use crate::time::Instant;

/// The time from one burst to the next. nwaku ends a Filter subscription, and a connection, that has
/// been silent for five minutes. A Filter ping is due after 32 s and is put off by less than this,
/// which leaves half a minute for retries.
const BURST_INTERVAL: Duration = Duration::from_secs(240);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Upkeep {
    /// Routine work is done when it is due.
    #[default]
    Prompt,
    /// The client is in low-power mode, and has had a burst every [`BURST_INTERVAL`] since this time.
    InBursts { since: Instant },
}

impl Upkeep {
    pub(crate) fn new(now: Instant, is_low_power: bool) -> Self {
        if is_low_power { Self::InBursts { since: now } } else { Self::Prompt }
    }

    pub(crate) fn is_low_power(self) -> bool {
        self != Self::Prompt
    }

    /// When to do routine work that is due at `due`.
    pub(crate) fn time_for(self, due: Instant) -> Instant {
        let Self::InBursts { since } = self else { return due };
        let bursts = due.since(since).as_nanos().div_ceil(BURST_INTERVAL.as_nanos());
        since + BURST_INTERVAL.saturating_mul(bursts.try_into().unwrap_or(u32::MAX))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::at;

    #[test]
    fn work_is_put_off_until_the_next_burst_only_in_low_power_mode() {
        let due = [11, 250, 251].map(at);

        let prompt = Upkeep::new(at(10), false);
        assert_eq!(due.map(|due| prompt.time_for(due)), due);
        let in_bursts = Upkeep::new(at(10), true);
        assert_eq!(due.map(|due| in_bursts.time_for(due)), [250, 250, 490].map(at));
    }
}
