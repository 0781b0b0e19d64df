//! Learns how often one node may be asked for one service.
//!
//! No reply says what the limit is or how long to wait. nwaku also refills a peer's bucket in one
//! step, so a client within its average allowance is still refused for seconds at a time. A pacer
//! that slowed down at each refusal would collapse. This one treats a run of refusals as a pause,
//! and takes its pace from how many requests were served in how long.

use core::time::Duration;

use crate::time::Instant;

/// The pace follows what was served in about this much time of asking: three of nwaku's refills.
const MEMORY: Duration = Duration::from_secs(30);
/// While a node serves all that we ask, the rate grows by a factor of e in this time.
const GROWTH_TIME: Duration = Duration::from_secs(24);
/// The same until the first pace has been refused, since that is only a guess.
const FIRST_GROWTH_TIME: Duration = Duration::from_secs(4);
/// The pace is this many twentieths of the measured interval, so that no token is left unused.
const EAGERNESS: u32 = 19;
/// A limit is forgotten when the node has not refused us for this long.
const LIMIT_LIFETIME: Duration = Duration::from_secs(300);
/// A node has requests to spare if we have left this many of its intervals unused.
const SPARE_INTERVALS: u32 = 4;

/// What is assumed of one service's limits.
#[derive(Debug)]
pub(super) struct Policy {
    /// The pace after a first refusal, before anything has been measured.
    first_interval: Duration,
    /// The longest wait between two requests. A limit that is lifted is noticed within this time.
    longest_wait: Duration,
    /// During a run of refusals, each wait is the run's length so far divided by this.
    persistence: u32,
}

impl Policy {
    /// nwaku's default allows five requests a second.
    pub(super) const LIGHT_PUSH: Self = Self {
        first_interval: Duration::from_millis(200),
        longest_wait: Duration::from_secs(10),
        persistence: 3,
    };
    /// ResponseLimits are often set by the minute, and a refusal can cost one of the few tokens.
    pub(super) const STORE: Self = Self {
        first_interval: Duration::from_secs(2),
        longest_wait: Duration::from_secs(20),
        persistence: 1,
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// The node has not refused us lately, and requests leave as they come.
    Unlimited,
    /// Requests leave one interval apart.
    Paced { interval: Duration },
    /// The node has refused every request that left at `since` or later. The waits grow.
    Refused { interval: Duration, since: Instant },
}

#[derive(Debug)]
pub(super) struct Pacer {
    state: State,
    policy: Policy,
    last_request: Instant,
    last_refusal: Instant,
    /// When the request left that ended the last run of refusals. Older replies are no news.
    resumed_at: Instant,
    /// How long we have been asking, idle times left out, and how many requests were served in it.
    time_asking: Duration,
    served: u32,
    served_since_refusal: u32,
    growth_time: Duration,
}

impl Pacer {
    pub(super) fn new(now: Instant, policy: Policy) -> Self {
        Self {
            state: State::Unlimited,
            policy,
            last_request: now,
            last_refusal: Instant::ZERO,
            resumed_at: Instant::ZERO,
            time_asking: Duration::ZERO,
            served: 0,
            served_since_refusal: 0,
            growth_time: FIRST_GROWTH_TIME,
        }
    }

    /// When the next request may leave.
    pub(super) fn ready_at(&self) -> Instant {
        self.last_request + self.wait()
    }

    pub(super) fn last_request(&self) -> Instant {
        self.last_request
    }

    pub(super) fn is_limited(&self, now: Instant) -> bool {
        self.state != State::Unlimited && now < self.last_refusal + LIMIT_LIFETIME
    }

    /// For how long the node has been refusing all that we ask.
    pub(super) fn refused_for(&self) -> Duration {
        match self.state {
            State::Refused { since, .. } => self.last_refusal.since(since),
            State::Unlimited | State::Paced { .. } => Duration::ZERO,
        }
    }

    /// Whether a request that is not needed would take nothing from those that are.
    pub(super) fn has_spare(&self, now: Instant) -> bool {
        !self.is_limited(now) || self.last_request + self.wait() * SPARE_INTERVALS <= now
    }

    pub(super) fn handle_request(&mut self, now: Instant) {
        if !self.is_limited(now) {
            self.state = State::Unlimited;
        }
        let idle = now.since(self.last_request);
        let longest_gap = (self.wait() * 2).max(self.policy.first_interval);
        self.time_asking += idle.min(longest_gap);
        self.last_request = now;
        if self.time_asking > MEMORY * 2 && self.served > 3 {
            self.time_asking /= 2;
            self.served /= 2;
        }
        // A pace that holds nothing back has not been tested, so it does not grow.
        if let State::Paced { interval } = &mut self.state
            && idle < *interval * 3 / 2
        {
            let share = (self.growth_time.as_micros() / interval.as_micros().max(1)).clamp(4, 128);
            *interval -= *interval / share as u32;
        }
    }

    /// The node has read the request that left at `sent`, whatever it then answered.
    pub(super) fn handle_served(&mut self, sent: Instant) {
        self.served = self.served.saturating_add(1);
        self.served_since_refusal = self.served_since_refusal.saturating_add(1);
        let State::Refused { interval, since } = self.state else { return };
        if sent <= since {
            return;
        }
        let mut measured = self.time_asking / self.served / 20 * EAGERNESS;
        // A bucket that starts full makes the average look better than it is. If only one request
        // got through since the last refusals, the time between the two says more.
        if self.served_since_refusal == 1 && self.resumed_at > Instant::ZERO {
            measured = measured.max(sent.since(self.resumed_at).min(interval * 2));
        }
        let is_first_estimate = self.resumed_at == Instant::ZERO;
        let shortest =
            if is_first_estimate { self.policy.first_interval } else { Duration::from_millis(1) };
        self.state = State::Paced { interval: measured.clamp(shortest, self.policy.longest_wait) };
        self.resumed_at = sent;
        self.served_since_refusal = 0;
    }

    /// The node has answered 429 to the request that left at `sent`.
    pub(super) fn handle_refused(&mut self, now: Instant, sent: Instant) {
        self.last_refusal = now;
        self.state = match self.state {
            State::Unlimited => {
                self.resumed_at = Instant::ZERO;
                self.growth_time = FIRST_GROWTH_TIME;
                State::Refused { interval: self.policy.first_interval, since: self.last_request }
            }
            State::Paced { interval } if sent > self.resumed_at => {
                self.growth_time = GROWTH_TIME;
                State::Refused { interval, since: sent }
            }
            unchanged => unchanged,
        };
    }

    fn wait(&self) -> Duration {
        match self.state {
            State::Unlimited => Duration::ZERO,
            State::Paced { interval } => interval,
            State::Refused { interval, since } => (self.last_request.since(since)
                / self.policy.persistence)
                .clamp(interval, self.policy.longest_wait),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::properties::{at, secs, seeded};

    const FIRST: Duration = Policy::LIGHT_PUSH.first_interval;

    /// Asks as often as the pacer allows for `time`, and returns the requests served and refused.
    fn saturate(
        pacer: &mut Pacer,
        time: Duration,
        mut admits: impl FnMut(Instant) -> bool,
    ) -> (u32, u32) {
        let (mut now, mut served, mut refused) = (pacer.last_request(), 0, 0);
        let end = now + time;
        while now < end {
            now = pacer.ready_at().max(now + Duration::from_micros(500));
            pacer.handle_request(now);
            if admits(now) {
                pacer.handle_served(now);
                served += 1;
            } else {
                pacer.handle_refused(now, now);
                refused += 1;
            }
        }
        (served, refused)
    }

    #[test]
    fn refusals_of_one_burst_start_one_pause() {
        let mut pacer = Pacer::new(at(1), Policy::LIGHT_PUSH);
        (0..8).for_each(|_| pacer.handle_request(at(1)));
        assert_eq!(pacer.ready_at(), at(1));
        (0..7).for_each(|_| pacer.handle_refused(at(1), at(1)));
        pacer.handle_served(at(1));
        assert_eq!(pacer.ready_at(), at(1) + FIRST);
        assert!(pacer.is_limited(at(2)) && !pacer.is_limited(at(1) + LIMIT_LIFETIME));
    }

    #[test]
    fn pace_recovers_when_a_node_that_refused_everything_serves_again() {
        let mut pacer = Pacer::new(at(1), Policy::LIGHT_PUSH);
        let (_, refused) = saturate(&mut pacer, secs(200), |_| false);
        assert!(refused < 45, "{refused} were refused");
        assert!(pacer.refused_for() >= secs(200));

        let (served, _) = saturate(&mut pacer, secs(120), |_| true);
        assert!(served > 100, "{served} were served");
    }

    proptest! {
        #![proptest_config(seeded())]

        /// The model is a bucket of five tokens that refills evenly.
        #[test]
        fn pace_settles_near_an_even_refill(millis in 20..3000u64) {
            let (interval, mut full_at) = (Duration::from_millis(millis), at(1));
            let (served, refused) = saturate(&mut Pacer::new(at(1), Policy::LIGHT_PUSH), interval * 3000, |now| {
                let has_token = full_at.since(now) < interval * 5;
                if has_token {
                    full_at = full_at.max(now) + interval;
                }
                has_token
            });
            prop_assert!(served >= 2700 && refused <= 1000, "{served} served, {refused} refused");
        }

        /// The model is a bucket that refills in one step every ten seconds.
        #[test]
        fn pace_does_not_collapse_under_a_refill_in_one_step(tokens in 5..400u32) {
            let (mut left, mut refill_at) = (0, at(1));
            let (served, refused) = saturate(&mut Pacer::new(at(1), Policy::LIGHT_PUSH), secs(300), |now| {
                while refill_at <= now {
                    (left, refill_at) = (tokens, refill_at + secs(10));
                }
                left.checked_sub(1).inspect(|rest| left = *rest).is_some()
            });
            prop_assert!(served >= tokens * 27 && refused <= served / 2, "{served} served, {refused} refused");
        }
    }
}
