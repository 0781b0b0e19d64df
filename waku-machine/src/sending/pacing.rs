//! Decides how fast one peer may be asked: no limit until a 429, then halve, then recover.

use core::time::Duration;

use crate::time::Instant;

/// The first limit. No reply says how long to wait, so it is found by halving the rate from here.
const FIRST_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_INTERVAL: Duration = Duration::from_secs(8);
/// Below this the limit is lifted.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Debug, Default)]
pub(super) struct Pacer {
    /// Zero means no limit.
    interval: Duration,
    next: Instant,
    /// Whether a request has left since the rate was last halved. Until then, a 429 is old news.
    is_tested: bool,
}

impl Pacer {
    /// When the next request may leave.
    pub(super) fn next(&self) -> Instant {
        self.next
    }

    pub(super) fn is_limiting(&self) -> bool {
        !self.interval.is_zero()
    }

    pub(super) fn handle_request(&mut self, now: Instant) {
        self.is_tested = true;
        self.next = now + self.interval;
    }

    pub(super) fn handle_success(&mut self) {
        self.interval -= self.interval / 16;
        if self.interval < SHORTEST_INTERVAL {
            self.interval = Duration::ZERO;
        }
    }

    /// `jitter` is a fraction of 256. Returns true if the peer refuses even at a crawl.
    pub(super) fn handle_refusal(&mut self, now: Instant, jitter: u8) -> bool {
        if core::mem::take(&mut self.is_tested) {
            self.interval = (self.interval * 2).clamp(FIRST_INTERVAL, LONGEST_INTERVAL);
            self.next = now + self.interval + self.interval / 1024 * jitter.into();
        }
        self.interval > LONGEST_INTERVAL / 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_burst_of_refusals_halves_the_rate_once() {
        let mut pacer = Pacer::default();
        for _ in 0..8 {
            assert_eq!(pacer.next(), Instant::ZERO);
            pacer.handle_request(Instant::ZERO);
        }
        for _ in 0..8 {
            pacer.handle_refusal(Instant::ZERO, 0);
        }
        assert_eq!(pacer.next(), Instant::ZERO + FIRST_INTERVAL);
    }

    #[test]
    fn successes_lift_the_limit() {
        let mut pacer = Pacer::default();
        pacer.handle_request(Instant::ZERO);
        pacer.handle_refusal(Instant::ZERO, 0);
        (0..40).for_each(|_| pacer.handle_success());
        pacer.handle_request(Instant::ZERO);
        assert_eq!(pacer.next(), Instant::ZERO);
    }
}
