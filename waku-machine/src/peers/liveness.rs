//! Decides when a connection is pinged and when it is dead, and estimates its round-trip time.
//!
//! A *probe* is a series of pings that ends as soon as the peer sends anything.
//!
//! In low-power mode a quiet connection is probed only in the next burst. The exception is one that
//! has stopped in the middle of a *flow* of traffic, since that is what a break looks like, and the
//! radio is still awake.

use core::time::Duration;

use serde::{Deserialize, Serialize};

use crate::time::Instant;
use crate::upkeep::Upkeep;

/// A connection is probed when the peer has sent nothing for this long. Together with the missed
/// pings, this is how long a dead connection can go unnoticed.
const QUIET_TIME: Duration = Duration::from_secs(10);
/// Traffic is a flow once it has gone on for this long, with no pause of [`QUIET_TIME`]. A lone
/// message, a send with its confirmation and a burst all take less.
const FLOW_TIME: Duration = Duration::from_secs(3);
/// A probe may start this much early, so that it shares a wake-up with another connection's.
const EARLY_START: Duration = Duration::from_secs(3);
/// A connection is dead once this many pings in a row have timed out.
pub(super) const MAX_MISSED_PINGS: u32 = 3;
/// However slow a connection has been, no round trip is expected to take longer than this.
const LONGEST_ROUND_TRIP: Duration = Duration::from_secs(10);

/// Whether one connection is known to work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Liveness {
    /// No probe is under way.
    Heard {
        /// When the peer last sent something.
        at: Instant,
        /// Since when it had been sending with no pause of [`QUIET_TIME`].
        since: Instant,
        /// When the next probe begins, if it sends nothing more.
        probe_at: Instant,
    },
    /// A probe is under way.
    Probing {
        /// When the probe began.
        since: Instant,
        /// When the next ping is due, or the connection is given up.
        deadline: Instant,
        /// How many pings have been sent.
        pings: u32,
        /// Whether a request or a ping has failed, so that the connection should get no new work.
        is_suspect: bool,
    },
}

/// What to do with a connection.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// Send it a ping.
    Ping,
    /// Drop it.
    Dead,
}

impl Liveness {
    /// The state of a connection whose peer has just begun to send.
    pub(super) fn heard(now: Instant, upkeep: Upkeep) -> Self {
        Self::Heard { at: now, since: now, probe_at: upkeep.time_for(now + QUIET_TIME) }
    }

    /// The state of a connection that may well be dead, as after sleep. Its first ping is due now.
    pub(super) fn unknown(now: Instant) -> Self {
        Self::Probing { since: now, deadline: now, pings: 0, is_suspect: true }
    }

    /// Any bytes show that the connection is alive, so a busy one is never probed. If a probe was
    /// under way, returns how long it took.
    pub(super) fn handle_traffic(&mut self, now: Instant, upkeep: Upkeep) -> Option<Duration> {
        let probe_time = match self {
            Self::Heard { at, since, probe_at } if now < *at + QUIET_TIME => {
                let is_flow = *since + FLOW_TIME <= now;
                let due = now + QUIET_TIME;
                *at = now;
                *probe_at = if is_flow { due } else { upkeep.time_for(due) };
                return None;
            }
            Self::Heard { .. } => None,
            Self::Probing { since, .. } => Some(now.since(*since)),
        };
        *self = Self::heard(now, upkeep);
        probe_time
    }

    /// Brings a probe that waits for a burst forward to its usual time, or to `now` if that is past.
    pub(super) fn stop_waiting_for_burst(&mut self, now: Instant) {
        if let Self::Heard { at, probe_at, .. } = self {
            *probe_at = (*probe_at).min(now.max(*at + QUIET_TIME));
        }
    }

    /// Marks the connection as suspect, and starts a probe unless one is under way.
    pub(super) fn suspect(&mut self, now: Instant) {
        match self {
            Self::Heard { .. } => *self = Self::unknown(now),
            Self::Probing { is_suspect, .. } => *is_suspect = true,
        }
    }

    /// Call this when the deadline of this or any other connection has come. A probe that is due
    /// within [`EARLY_START`] begins at once.
    pub(super) fn handle_timeout(
        &mut self,
        now: Instant,
        ping_timeout: Duration,
    ) -> Option<Verdict> {
        let next_deadline = now + ping_timeout;
        match self {
            Self::Heard { probe_at, .. } if *probe_at <= now + EARLY_START => {
                *self = Self::Probing {
                    since: now,
                    deadline: next_deadline,
                    pings: 1,
                    is_suspect: false,
                };
                Some(Verdict::Ping)
            }
            Self::Probing { deadline, pings, is_suspect, .. } if *deadline <= now => {
                if *pings == MAX_MISSED_PINGS {
                    return Some(Verdict::Dead);
                }
                *deadline = next_deadline;
                *pings += 1;
                *is_suspect = true;
                Some(Verdict::Ping)
            }
            Self::Probing { deadline, .. } => {
                // The uploads for which the ping was given more time may be over by now.
                *deadline = next_deadline.min(*deadline);
                None
            }
            Self::Heard { .. } => None,
        }
    }

    pub(super) fn poll_timeout(&self) -> Instant {
        match *self {
            Self::Heard { probe_at, .. } => probe_at,
            Self::Probing { deadline, .. } => deadline,
        }
    }

    pub(super) fn is_suspect(&self) -> bool {
        matches!(self, Self::Probing { is_suspect: true, .. })
    }
}

/// A smoothed round-trip time and its variation, as in TCP (RFC 6298).
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct RoundTrip {
    smoothed: Duration,
    variation: Duration,
}

impl RoundTrip {
    pub(super) fn new(sample: Duration) -> Self {
        Self { smoothed: sample, variation: sample / 2 }
    }

    pub(super) fn update(&mut self, sample: Duration) {
        self.variation = (self.variation * 3 + self.smoothed.abs_diff(sample)) / 4;
        // TCP weights a sample by an eighth, but has many more of them than a quiet connection
        // does.
        self.smoothed = (self.smoothed * 3 + sample) / 4;
    }

    pub(super) fn smoothed(&self) -> Duration {
        self.smoothed
    }

    /// How long a round trip takes when it is slow but not stuck.
    pub(super) fn upper_bound(&self) -> Duration {
        (self.smoothed * 2 + self.variation * 4).min(LONGEST_ROUND_TRIP)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::{at, secs};

    const PING_TIMEOUT: Duration = Duration::from_secs(1);

    #[test]
    fn quiet_connection_is_dead_after_three_missed_pings() {
        let mut liveness = Liveness::heard(at(0), Upkeep::Prompt);
        for second in [10, 11, 12] {
            assert_eq!(liveness.poll_timeout(), at(second));
            assert_eq!(liveness.handle_timeout(at(second), PING_TIMEOUT), Some(Verdict::Ping));
        }

        assert_eq!(liveness.poll_timeout(), at(13));
        assert_eq!(liveness.handle_timeout(at(13), PING_TIMEOUT), Some(Verdict::Dead));
    }

    #[test]
    fn probe_shares_another_wake_up_only_if_it_is_nearly_due() {
        let mut liveness = Liveness::heard(at(0), Upkeep::Prompt);

        assert_eq!(liveness.handle_timeout(at(6), PING_TIMEOUT), None);
        assert_eq!(liveness.handle_timeout(at(7), PING_TIMEOUT), Some(Verdict::Ping));
        assert!(!liveness.is_suspect());
    }

    #[test]
    fn any_traffic_ends_a_probe() {
        let mut liveness = Liveness::heard(at(0), Upkeep::Prompt);
        liveness.suspect(at(0));
        assert_eq!(liveness.handle_timeout(at(0), PING_TIMEOUT), Some(Verdict::Ping));
        assert!(liveness.is_suspect());

        assert_eq!(liveness.handle_traffic(at(1), Upkeep::Prompt), Some(secs(1)));
        assert_eq!(liveness.poll_timeout(), at(1) + QUIET_TIME);
    }

    #[test]
    fn low_power_probe_waits_for_the_burst_unless_a_flow_has_stopped() {
        let upkeep = Upkeep::new(at(0), true);
        let mut liveness = Liveness::heard(at(0), upkeep);
        let mut probe_after_traffic_at = |second| {
            liveness.handle_traffic(at(second), upkeep);
            liveness.poll_timeout()
        };

        let lone_messages = [2, 30, 60].map(&mut probe_after_traffic_at);
        assert_eq!(lone_messages, [at(240); 3]);
        assert_eq!(probe_after_traffic_at(63), at(73));
    }
}
