//! Decides when a quiet connection should be tested, and when it is dead.

use core::time::Duration;

use crate::time::Instant;

const QUIET: Duration = Duration::from_secs(10);
/// A test that is due this soon shares the wake-up of another connection's.
const EARLY: Duration = Duration::from_secs(3);
pub(super) const MAX_MISSES: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Liveness {
    Heard {
        at: Instant,
    },
    /// `alarmed` if something has failed, so that the connection should get no new work.
    Probing {
        since: Instant,
        deadline: Instant,
        pings: u32,
        alarmed: bool,
    },
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Ping,
    Dead,
}

impl Liveness {
    /// Any bytes are proof of life, so a busy connection is never probed. If a probe was under way,
    /// returns how long it took.
    pub(super) fn handle_traffic(&mut self, now: Instant) -> Option<Duration> {
        match core::mem::replace(self, Self::Heard { at: now }) {
            Self::Heard { .. } => None,
            Self::Probing { since, .. } => Some(now.since(since)),
        }
    }

    /// Has the connection tested at once, unless that is under way.
    pub(super) fn alarm(&mut self, now: Instant) {
        match self {
            Self::Heard { .. } => *self = Self::untested(now),
            Self::Probing { alarmed, .. } => *alarmed = true,
        }
    }

    /// A connection of which nothing is known, as after sleep.
    pub(super) fn untested(now: Instant) -> Self {
        Self::Probing { since: now, deadline: now, pings: 0, alarmed: true }
    }

    /// `patience` is how long one ping may take. With `others_due`, a test can come a little early.
    pub(super) fn handle_timeout(
        &mut self,
        now: Instant,
        patience: Duration,
        others_due: bool,
    ) -> Option<Verdict> {
        let horizon = if others_due { now + EARLY } else { now };
        let deadline = now + patience;
        *self = match *self {
            Self::Heard { at } if at + QUIET <= horizon => {
                Self::Probing { since: now, deadline, pings: 1, alarmed: false }
            }
            Self::Probing { since, deadline: due, pings, .. } if due <= now => {
                if pings == MAX_MISSES {
                    return Some(Verdict::Dead);
                }
                Self::Probing { since, deadline, pings: pings + 1, alarmed: true }
            }
            _ => return None,
        };
        Some(Verdict::Ping)
    }

    pub(super) fn poll_timeout(&self) -> Instant {
        match *self {
            Self::Heard { at } => at + QUIET,
            Self::Probing { deadline, .. } => deadline,
        }
    }

    pub(super) fn is_alarmed(&self) -> bool {
        matches!(self, Self::Probing { alarmed: true, .. })
    }
}

/// A smoothed round-trip time, as in TCP (RFC 6298).
#[derive(Clone, Copy, Debug)]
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
        // TCP gives a sample an eighth, but has many more of them than a quiet connection does.
        self.smoothed = (self.smoothed * 3 + sample) / 4;
    }

    pub(super) fn smoothed(&self) -> Duration {
        self.smoothed
    }

    /// What an exchange takes when it is slow but not stuck.
    pub(super) fn upper_bound(&self) -> Duration {
        (self.smoothed * 2 + self.variation * 4).min(Duration::from_secs(10))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn quiet_connection_is_dead_after_three_missed_pings() {
        let mut liveness = Liveness::Heard { at: Instant::ZERO };
        assert_eq!(liveness.handle_timeout(Instant::ZERO + 9 * SECOND, SECOND, false), None);
        for (at, verdict) in
            [(10, Verdict::Ping), (11, Verdict::Ping), (12, Verdict::Ping), (13, Verdict::Dead)]
        {
            assert_eq!(liveness.poll_timeout(), Instant::ZERO + at * SECOND);
            assert_eq!(
                liveness.handle_timeout(liveness.poll_timeout(), SECOND, false),
                Some(verdict)
            );
        }
    }

    #[test]
    fn any_traffic_ends_a_probe() {
        let mut liveness = Liveness::Heard { at: Instant::ZERO };
        liveness.alarm(Instant::ZERO);
        assert_eq!(liveness.handle_timeout(Instant::ZERO, SECOND, false), Some(Verdict::Ping));
        assert!(liveness.is_alarmed());
        assert_eq!(liveness.handle_traffic(Instant::ZERO + SECOND), Some(SECOND));
        assert_eq!(liveness.poll_timeout(), Instant::ZERO + SECOND + QUIET);
    }
}
