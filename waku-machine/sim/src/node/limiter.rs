//! nwaku's rate limiter: one token bucket for each peer id, and one for all peers together.

use std::time::Duration;

use rustc_hash::FxHashMap;
use waku_machine::proto::PeerId;

use super::Software;
use crate::names::secs;

/// A setting of nwaku's `--rate-limit` flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Limit {
    pub(crate) requests: u32,
    pub(crate) period: Duration,
}

impl Limit {
    /// nwaku makes a peer's bucket span this many periods.
    fn periods(self) -> u32 {
        match self.period {
            period if period <= secs(1) => 10,
            period if period <= secs(60) => 3,
            _ => 2,
        }
    }

    /// One peer gets three quarters of what all get.
    pub(crate) fn per_peer(self) -> Self {
        let periods = self.periods();
        Self { requests: self.requests * periods * 3 / 4, period: self.period * periods }
    }

    pub(crate) fn per_second(self) -> f64 {
        f64::from(self.requests) / self.period.as_secs_f64()
    }
}

#[derive(Debug)]
struct Bucket {
    tokens: u32,
    refilled_at: Duration,
}

impl Bucket {
    /// Refills in one step when a period is over. The old node counts the next period from the
    /// request that finds it so, and the current one keeps to its first rhythm.
    fn refill_in_one_step(&mut self, now: Duration, limit: Limit, software: Software) {
        let periods = (now - self.refilled_at).as_nanos() / limit.period.as_nanos();
        if periods > 0 {
            self.tokens = limit.requests;
            self.refilled_at = match software {
                Software::Nwaku038 => self.refilled_at + limit.period * periods as u32,
                _ => now,
            };
        }
    }

    fn refill_evenly(&mut self, now: Duration, limit: Limit) {
        let interval = limit.period / limit.requests;
        let gained = ((now - self.refilled_at).as_nanos() / interval.as_nanos()) as u32;
        self.tokens = (self.tokens + gained).min(limit.requests * limit.periods());
        self.refilled_at += interval * gained;
    }

    fn take(&mut self) -> bool {
        let has_token = self.tokens > 0;
        self.tokens = self.tokens.saturating_sub(1);
        has_token
    }
}

/// The buckets of one service.
#[derive(Debug, Default)]
pub(super) struct Limiter {
    peers: FxHashMap<PeerId, Bucket>,
    shared: Option<Bucket>,
}

impl Limiter {
    /// A request takes its peer's token even if the shared bucket then refuses it.
    pub(super) fn admit(
        &mut self,
        now: Duration,
        limit: Limit,
        software: Software,
        peer: PeerId,
    ) -> bool {
        let full = |limit: Limit| Bucket { tokens: limit.requests, refilled_at: now };
        let own = self.peers.entry(peer).or_insert_with(|| full(limit.per_peer()));
        own.refill_in_one_step(now, limit.per_peer(), software);
        if !own.take() {
            return false;
        }
        let shared = self.shared.get_or_insert_with(|| full(limit));
        match software {
            Software::Nwaku038 => shared.refill_evenly(now, limit),
            _ => shared.refill_in_one_step(now, limit, software),
        }
        shared.take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{NodeId, millis};

    /// How many requests are served in 100 s, if one comes every `interval`.
    fn served(interval: Duration) -> usize {
        let (mut limiter, limit) = (Limiter::default(), Limit { requests: 5, period: secs(1) });
        let times = (0..).map(|count| interval * count).take_while(|at| *at < secs(100));
        times
            .filter(|at| limiter.admit(*at, limit, Software::Nwaku038, NodeId(0).peer_id()))
            .count()
    }

    #[test]
    fn one_peer_gets_37_requests_in_ten_seconds_and_fewer_if_it_starts_with_a_burst() {
        assert_eq!(served(millis(200)), 370);
        assert_eq!(served(millis(1)), 370 - 32);
    }
}
