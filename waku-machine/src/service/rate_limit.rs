//! Rate limits on requests, for each peer and for all peers together.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::{PeerId, Protocol};

use super::NodeConfig;
use crate::config::ConfigError;
use crate::time::Instant;

/// The most token buckets that are kept. Anyone can make new peer ids, so the table needs a bound.
const MAX_BUCKETS: usize = 4096;

/// A token bucket that starts full and refills evenly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateLimit {
    requests: u32,
    period: Duration,
}

impl RateLimit {
    /// A limit that allows a burst of `requests`, and refills by as many in each `period`. The
    /// period must be from 1 ms to a day.
    pub const fn new(requests: u32, period: Duration) -> Self {
        Self { requests, period }
    }

    pub(super) fn check(&self) -> Result<(), ConfigError> {
        let millis = u64::try_from(self.period.as_millis()).unwrap_or(u64::MAX);
        ConfigError::check("a rate limit's requests", self.requests.into(), 1..=1_000_000)?;
        ConfigError::check("a rate limit's period in ms", millis, 1..=86_400_000)
    }

    /// Takes a token from a bucket that would be full again at `full_at`. Returns the later time at
    /// which it will now be full, or `None` if it has no token.
    fn take(self, now: Instant, full_at: Instant) -> Option<Instant> {
        let interval = self.period / self.requests;
        let full_at = full_at.max(now) + interval;
        (full_at.since(now) <= interval * self.requests).then_some(full_at)
    }
}

/// The token buckets, each stored as the time at which it will be full again. The key without a
/// peer is that of the bucket which all peers share.
#[derive(Debug, Default)]
pub(super) struct RateLimiter {
    buckets: BTreeMap<(Protocol, Option<PeerId>), Instant>,
}

impl RateLimiter {
    /// Takes a token from the peer's bucket and from the shared one, or returns false if either is
    /// empty. A refused request takes no token, so a peer that is over its own limit cannot use up
    /// the shared one.
    pub(super) fn try_acquire(
        &mut self,
        now: Instant,
        config: &NodeConfig,
        protocol: Protocol,
        peer: PeerId,
    ) -> bool {
        let limits = [(Some(peer), &config.peer_limits), (None, &config.shared_limits)];
        let mut taken = [None; 2];
        for (slot, (owner, limits)) in taken.iter_mut().zip(limits) {
            let Some(limit) = limits.get(&protocol) else { continue };
            let full_at = self.buckets.get(&(protocol, owner)).copied().unwrap_or(now);
            let Some(full_at) = limit.take(now, full_at) else { return false };
            *slot = Some(((protocol, owner), full_at));
        }
        self.buckets.extend(taken.into_iter().flatten());
        if self.buckets.len() > MAX_BUCKETS {
            self.forget_fullest();
        }
        true
    }

    /// Forgets the fuller half of the peers' buckets. A forgotten bucket counts as full, so these
    /// are the peers that gain least by it.
    fn forget_fullest(&mut self) {
        let mut times: Vec<_> = self.buckets.values().copied().collect();
        let (_, median, _) = times.select_nth_unstable(MAX_BUCKETS / 2);
        self.buckets.retain(|(_, owner), full_at| owner.is_none() || full_at > median);
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::Network;
    use crate::properties::{at, peer, secs, seeded};

    fn config(own: RateLimit, shared: RateLimit) -> NodeConfig {
        let config = NodeConfig::new(Network::shard(1, 0));
        config.peer_rate_limit(Protocol::Store, own).shared_rate_limit(Protocol::Store, shared)
    }

    #[test]
    fn flood_of_peer_ids_neither_grows_the_table_nor_refills_the_shared_bucket() {
        let config = config(RateLimit::new(1, secs(60)), RateLimit::new(10_000, secs(60)));
        let mut limiter = RateLimiter::default();
        let admit = |n: &u16| limiter.try_acquire(at(0), &config, Protocol::Store, peer(*n));
        assert_eq!((0..20_000).filter(admit).count(), 10_000);
        assert!(limiter.buckets.len() <= MAX_BUCKETS);
    }

    proptest! {
        #![proptest_config(seeded())]

        /// The model counts tokens: each bucket gains one a second.
        #[test]
        fn admits_as_token_buckets_do(
            own in 1..4u64,
            shared in 1..8u64,
            requests in vec((prop_oneof![4 => Just(0), 1 => 1..6u64], 0..3usize), 0..80),
        ) {
            let limit = |tokens| RateLimit::new(tokens as u32, secs(tokens));
            let config = config(limit(own), limit(shared));
            let mut limiter = RateLimiter::default();
            let mut now = 0;
            let mut peers = [own; 3];
            let mut all = shared;
            for (wait, who) in requests {
                now += wait;
                peers = peers.map(|tokens| own.min(tokens + wait));
                all = shared.min(all + wait);
                let id = peer(who as u16);
                let admitted = limiter.try_acquire(at(now), &config, Protocol::Store, id);
                prop_assert_eq!(admitted, peers[who] > 0 && all > 0);
                if admitted {
                    peers[who] -= 1;
                    all -= 1;
                }
            }
        }
    }
}
