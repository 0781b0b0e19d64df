//! Learns how often one node may be asked for one service.
//!
//! No reply says what the rate limit is or how long to wait. nwaku also refills a peer's token
//! bucket in one step, so a client within its average allowance is still refused for seconds at a
//! time. A pacer that slowed down at each refusal would collapse. This one treats a run of refusals
//! as a pause, and takes its pace from how many requests were served in how long.
//!
//! Here a refusal always means the status 429. Any other answer counts as served.

use core::time::Duration;

use serde::{Deserialize, Serialize};

use crate::time::Instant;

/// The pace follows what was served in about this much time of asking, which is three of nwaku's
/// refills. At twice this time, the time and the count are halved.
const MEMORY: Duration = Duration::from_secs(30);
/// They are not halved before this many requests have been served, so that the count stays
/// meaningful.
const MIN_SERVED_TO_HALVE: u32 = 4;
/// While a node serves all that we ask, the rate grows by a factor of e in this time.
const GROWTH_TIME: Duration = Duration::from_secs(24);
/// The same until the first pace has been refused. That pace is only a guess, so it grows faster.
const FIRST_GROWTH_TIME: Duration = Duration::from_secs(4);
/// One request shortens even a long interval by no more than a quarter.
const MIN_GROWTH_DIVISOR: u128 = 4;
/// One request shortens even a short interval by at least a 128th.
const MAX_GROWTH_DIVISOR: u128 = 128;
/// The interval is this many twentieths of the measured one, so that no token is left unused.
const INTERVAL_TWENTIETHS: u32 = 19;
/// No measurement makes the interval shorter than this.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(1);
/// A limit is forgotten when the node has not refused us for this long.
const LIMIT_LIFETIME: Duration = Duration::from_secs(300);
/// A node has allowance that nothing needs if we have left this many of its intervals unused.
const UNUSED_INTERVALS: u32 = 4;

/// What is assumed of one service's rate limits.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Policy {
    /// The interval after a first refusal, before anything has been measured.
    first_interval: Duration,
    /// The longest that the first measured interval may be. If we began with an empty bucket, that
    /// measures one request for each refill, however many the refill allows.
    longest_first_estimate: Duration,
    /// The longest wait between two requests. A limit that is lifted is noticed within this time.
    longest_wait: Duration,
    /// During a run of refusals, each wait is the run's length so far divided by this.
    refusal_wait_divisor: u32,
}

impl Policy {
    /// nwaku's default allows five LightPush requests a second.
    pub(super) const LIGHT_PUSH: Self = Self {
        first_interval: Duration::from_millis(200),
        longest_first_estimate: Duration::from_secs(2),
        longest_wait: Duration::from_secs(10),
        refusal_wait_divisor: 3,
    };
    /// Store limits are often set by the minute, and a refusal can cost one of the few tokens.
    pub(super) const STORE: Self = Self {
        first_interval: Duration::from_secs(2),
        longest_first_estimate: Duration::from_secs(20),
        longest_wait: Duration::from_secs(20),
        refusal_wait_divisor: 1,
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum State {
    /// The node has not refused us lately, and requests leave as they come.
    Unlimited,
    /// Requests leave one interval apart.
    Paced { interval: Duration },
    /// The node has refused every request that left at `since` or later. The waits grow, starting
    /// from `interval`.
    Refused { interval: Duration, since: Instant },
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Pacer {
    state: State,
    policy: Policy,
    last_request: Instant,
    last_refusal: Instant,
    /// When the request left that ended the last run of refusals. This is zero until the first run
    /// under the present limit has ended.
    resumed_at: Instant,
    /// When the last request left before that run was known to be over. The refusal of a request up
    /// to then says nothing about the new pace.
    paced_after: Instant,
    /// How long we have been asking, with idle times left out.
    time_asking: Duration,
    /// How many requests were served in that time.
    served: u32,
    /// How many requests have been served since the last run of refusals ended.
    served_since_resuming: u32,
    /// Either [`FIRST_GROWTH_TIME`] or [`GROWTH_TIME`].
    growth_time: Duration,
}

/// When the node may be asked.
impl Pacer {
    pub(super) fn new(now: Instant, policy: Policy) -> Self {
        Self {
            state: State::Unlimited,
            policy,
            last_request: now,
            last_refusal: Instant::ZERO,
            resumed_at: Instant::ZERO,
            paced_after: Instant::ZERO,
            time_asking: Duration::ZERO,
            served: 0,
            served_since_resuming: 0,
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

    /// Whether the node has refused us lately.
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
    pub(super) fn has_unused_allowance(&self, now: Instant) -> bool {
        !self.is_limited(now) || self.last_request + self.wait() * UNUSED_INTERVALS <= now
    }

    /// The time that must pass between the last request and the next.
    fn wait(&self) -> Duration {
        match self.state {
            State::Unlimited => Duration::ZERO,
            State::Paced { interval } => interval,
            State::Refused { interval, since } => {
                let run_length = self.last_request.since(since);
                let wait = run_length / self.policy.refusal_wait_divisor;
                wait.clamp(interval, self.policy.longest_wait)
            }
        }
    }
}

/// Learning the pace.
impl Pacer {
    /// A request leaves now.
    pub(super) fn handle_request(&mut self, now: Instant) {
        if !self.is_limited(now) {
            self.state = State::Unlimited;
        }
        let gap = now.since(self.last_request);
        self.add_time_asking(gap);
        self.last_request = now;

        // A pace that holds nothing back has not been tested, so it does not grow.
        if let State::Paced { interval } = self.state
            && gap < interval * 3 / 2
        {
            self.state = State::Paced { interval: self.shortened(interval) };
        }
    }

    /// The node has read the request that left at `sent_at`, whatever it then answered.
    pub(super) fn handle_served(&mut self, sent_at: Instant) {
        self.served = self.served.saturating_add(1);
        self.served_since_resuming = self.served_since_resuming.saturating_add(1);
        // Only a request that left after a run of refusals began can show that the run is over.
        if let State::Refused { interval, since } = self.state
            && sent_at > since
        {
            self.state = State::Paced { interval: self.measure_interval(sent_at, interval) };
            self.resumed_at = sent_at;
            self.paced_after = self.last_request;
            self.served_since_resuming = 0;
        }
    }

    /// The node has answered 429 to the request that left at `sent_at`.
    pub(super) fn handle_refused(&mut self, now: Instant, sent_at: Instant) {
        self.last_refusal = now;
        match self.state {
            State::Unlimited => {
                let interval = self.policy.first_interval;
                self.state = State::Refused { interval, since: self.last_request };
                self.resumed_at = Instant::ZERO;
                self.growth_time = FIRST_GROWTH_TIME;
            }
            State::Paced { interval } if sent_at > self.paced_after => {
                self.state = State::Refused { interval, since: sent_at };
                self.growth_time = GROWTH_TIME;
            }
            State::Paced { .. } | State::Refused { .. } => {}
        }
    }

    /// Counts the `gap` since the last request, but not the part of it in which we were merely
    /// idle.
    fn add_time_asking(&mut self, gap: Duration) {
        let longest_gap = (self.wait() * 2).max(self.policy.first_interval);
        self.time_asking += gap.min(longest_gap);
        if self.time_asking > MEMORY * 2 && self.served >= MIN_SERVED_TO_HALVE {
            self.time_asking /= 2;
            self.served /= 2;
        }
    }

    /// The interval that follows `interval` after one more request.
    fn shortened(&self, interval: Duration) -> Duration {
        let requests_per_growth_time = self.growth_time.as_micros() / interval.as_micros().max(1);
        let divisor = requests_per_growth_time.clamp(MIN_GROWTH_DIVISOR, MAX_GROWTH_DIVISOR);
        interval - interval / divisor as u32
    }

    /// The interval with which to go on, now that the request that left at `sent_at` has ended a
    /// run of refusals. `previous` is the interval from before that run.
    fn measure_interval(&self, sent_at: Instant, previous: Duration) -> Duration {
        let mut interval = self.time_asking / self.served / 20 * INTERVAL_TWENTIETHS;
        let is_first_estimate = self.resumed_at == Instant::ZERO;
        // A bucket that starts full makes the average look better than it is. If only one request
        // has got through since the last run of refusals, the time between the two says more.
        if !is_first_estimate && self.served_since_resuming == 1 {
            let between_runs = sent_at.since(self.resumed_at);
            interval = interval.max(between_runs.min(previous * 2));
        }
        if is_first_estimate {
            interval.clamp(self.policy.first_interval, self.policy.longest_first_estimate)
        } else {
            interval.clamp(SHORTEST_INTERVAL, self.policy.longest_wait)
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::properties::{at, secs, seeded};

    fn pacer() -> Pacer {
        Pacer::new(at(1), Policy::LIGHT_PUSH)
    }

    /// How many requests a node has served and refused.
    #[derive(Debug, Default)]
    struct Answers {
        served: u32,
        refused: u32,
    }

    /// For `time`, asks as often as the pacer allows. `admits` plays the node's rate limit.
    fn saturate(
        pacer: &mut Pacer,
        time: Duration,
        mut admits: impl FnMut(Instant) -> bool,
    ) -> Answers {
        let mut answers = Answers::default();
        let mut now = pacer.last_request();
        let end = now + time;
        while now < end {
            now = pacer.ready_at().max(now + Duration::from_micros(500));
            pacer.handle_request(now);
            if admits(now) {
                pacer.handle_served(now);
                answers.served += 1;
            } else {
                pacer.handle_refused(now, now);
                answers.refused += 1;
            }
        }
        answers
    }

    #[test]
    fn refusals_of_one_burst_start_one_pause() {
        let mut pacer = pacer();
        for _ in 0..8 {
            pacer.handle_request(at(1));
        }
        assert_eq!(pacer.ready_at(), at(1));

        for _ in 0..7 {
            pacer.handle_refused(at(1), at(1));
        }
        pacer.handle_served(at(1));

        assert_eq!(pacer.ready_at(), at(1) + Policy::LIGHT_PUSH.first_interval);
        assert!(pacer.is_limited(at(2)));
        assert!(!pacer.is_limited(at(1) + LIMIT_LIFETIME));
    }

    #[test]
    fn pace_recovers_when_a_node_that_refused_everything_serves_again() {
        let mut pacer = pacer();
        let while_refusing = saturate(&mut pacer, secs(200), |_| false);
        assert!(while_refusing.refused < 45, "{while_refusing:?}");
        assert!(pacer.refused_for() >= secs(200));

        let afterwards = saturate(&mut pacer, secs(120), |_| true);
        assert!(afterwards.served > 100, "{afterwards:?}");
    }

    proptest! {
        #![proptest_config(seeded())]

        /// The model is a bucket of five tokens that refills evenly.
        #[test]
        fn pace_comes_near_an_even_refill(millis in 20..3000u64) {
            let interval = Duration::from_millis(millis);
            let mut full_at = at(1);
            let answers = saturate(&mut pacer(), interval * 3000, |now| {
                let has_token = full_at.since(now) < interval * 5;
                if has_token {
                    full_at = full_at.max(now) + interval;
                }
                has_token
            });
            prop_assert!(answers.served >= 2700, "{answers:?}");
            prop_assert!(answers.refused <= 1000, "{answers:?}");
        }

        /// The model is a bucket that refills in one step every ten seconds.
        #[test]
        fn pace_does_not_collapse_under_a_refill_in_one_step(tokens in 5..400u32) {
            let mut tokens_left = 0;
            let mut refill_at = at(1);
            let answers = saturate(&mut pacer(), secs(300), |now| {
                while refill_at <= now {
                    tokens_left = tokens;
                    refill_at = refill_at + secs(10);
                }
                let has_token = tokens_left > 0;
                if has_token {
                    tokens_left -= 1;
                }
                has_token
            });
            prop_assert!(answers.served >= tokens * 27, "{answers:?}");
            prop_assert!(answers.refused <= answers.served / 2, "{answers:?}");
        }
    }
}
