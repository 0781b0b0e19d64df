//! The rate limiters of a node. nwaku's has one token bucket for each peer id, and one for all peers
//! together. A plain one counts the requests of the last second.

use std::time::Duration;

use rustc_hash::FxHashMap;
use waku_machine::Service;
use waku_machine::proto::PeerId;

use super::Software;
use crate::names::secs;

/// A number of requests in each period, as nwaku's `--rate-limit` flag gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Limit {
    pub(crate) requests: u32,
    pub(crate) period: Duration,
}

impl Limit {
    /// How many periods' worth of requests nwaku lets a bucket span.
    fn periods_per_bucket(self) -> u32 {
        if self.period <= secs(1) {
            10
        } else if self.period <= secs(60) {
            3
        } else {
            2
        }
    }

    /// The limit that nwaku derives for one peer. It is three quarters of the rate for all peers, over a
    /// longer period.
    pub(crate) fn per_peer(self) -> Self {
        let periods = self.periods_per_bucket();
        Self { requests: self.requests * periods * 3 / 4, period: self.period * periods }
    }

    pub(crate) fn per_second(self) -> f64 {
        f64::from(self.requests) / self.period.as_secs_f64()
    }
}

#[derive(Debug)]
struct Bucket {
    tokens: u32,
    /// The time from which the next refill is counted.
    refilled_at: Duration,
}

impl Bucket {
    fn full(now: Duration, limit: Limit) -> Self {
        Self { tokens: limit.requests, refilled_at: now }
    }

    /// Fills the bucket if a period is over. nwaku 0.36 counts the next period from the request that
    /// finds it so, and the current nwaku keeps to the times that it began with.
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

    /// Adds one token at a time at the limit's rate, up to several periods' worth.
    fn refill_evenly(&mut self, now: Duration, limit: Limit) {
        let interval = limit.period / limit.requests;
        let gained = ((now - self.refilled_at).as_nanos() / interval.as_nanos()) as u32;
        self.tokens = (self.tokens + gained).min(limit.requests * limit.periods_per_bucket());
        self.refilled_at += interval * gained;
    }

    /// Returns false if the bucket is empty.
    fn take_token(&mut self) -> bool {
        if self.tokens == 0 {
            return false;
        }
        self.tokens -= 1;
        true
    }
}

/// nwaku's token buckets for one service. Each is made, full, at the first request that needs it.
#[derive(Debug, Default)]
pub(super) struct Limiter {
    per_peer: FxHashMap<PeerId, Bucket>,
    shared: Option<Bucket>,
}

impl Limiter {
    /// Returns false if the request is refused. It uses up its peer's token even if the shared bucket
    /// then refuses it.
    pub(super) fn admit(
        &mut self,
        now: Duration,
        limit: Limit,
        software: Software,
        peer: PeerId,
    ) -> bool {
        let own = self.per_peer.entry(peer).or_insert_with(|| Bucket::full(now, limit.per_peer()));
        own.refill_in_one_step(now, limit.per_peer(), software);
        let had_own_token = own.take_token();
        if !had_own_token {
            return false;
        }
        let shared = self.shared.get_or_insert_with(|| Bucket::full(now, limit));
        match software {
            Software::Nwaku038 => shared.refill_evenly(now, limit),
            _ => shared.refill_in_one_step(now, limit, software),
        }
        shared.take_token()
    }
}

#[derive(Debug)]
struct Admitted {
    service: Service,
    at: Duration,
}

/// The requests that were admitted in the last second, for [`Fault::RateLimit`](crate::Fault::RateLimit).
#[derive(Debug, Default)]
pub(super) struct RecentRequests {
    admitted: Vec<Admitted>,
}

impl RecentRequests {
    /// Returns false if `service` has already had `per_second` requests in the last second.
    pub(super) fn admit(&mut self, now: Duration, service: Service, per_second: u32) -> bool {
        self.admitted.retain(|request| now < request.at + secs(1));
        let count = self.admitted.iter().filter(|request| request.service == service).count();
        let has_room = count < per_second as usize;
        if has_room {
            self.admitted.push(Admitted { service, at: now });
        }
        has_room
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{NodeId, millis};

    /// How many requests the current nwaku serves in 100 s, if one comes every `interval`.
    fn served(interval: Duration) -> usize {
        let mut limiter = Limiter::default();
        let limit = Limit { requests: 5, period: secs(1) };
        let peer = NodeId(0).peer_id();
        let times = (0..).map(|count| interval * count).take_while(|at| *at < secs(100));
        times.filter(|at| limiter.admit(*at, limit, Software::Nwaku038, peer)).count()
    }

    #[test]
    fn one_peer_gets_37_requests_in_ten_seconds_and_fewer_if_it_starts_with_a_burst() {
        assert_eq!(served(millis(200)), 370);
        assert_eq!(served(millis(1)), 370 - 32);
    }

    #[test]
    fn plain_limit_counts_the_last_second_of_each_service() {
        let mut recent = RecentRequests::default();
        assert!(recent.admit(millis(0), Service::Store, 1));

        assert!(!recent.admit(millis(999), Service::Store, 1));
        assert!(recent.admit(millis(999), Service::Filter, 1));
        assert!(recent.admit(millis(1000), Service::Store, 1));
    }
}
