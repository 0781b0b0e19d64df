//! Decides when to end a Filter subscription that a dead connection has left behind.
//!
//! Until such a subscription expires, nwaku waits for each of its pushes, and that delays the topic
//! for everyone. So we connect once more under the identity that made it, and unsubscribe.

use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::PeerId;

use crate::boundary::Identity;
use crate::time::Instant;

/// A node forgets a subscription by itself after this long.
const SUBSCRIPTION_LIFETIME: Duration = Duration::from_secs(300);
/// The time between two attempts. It is longer than both stages of a setup can take together.
const RETRY_INTERVAL: Duration = Duration::from_secs(25);
/// A cleanup only saves the node some minutes, so it is retried just once.
const MAX_ATTEMPTS: u32 = 2;
/// There is room for one cleanup for each connection that we can have. Another replaces the oldest.
const CAPACITY: usize = 32;

/// Whether the software that calls itself `agent` lets one peer id connect twice, which a cleanup
/// needs. nwaku stopped doing so after release 0.38, by which time it was named logos-delivery.
pub(super) fn accepts_second_connection(agent: &str) -> bool {
    let Some(version) = agent.strip_prefix("logos-delivery-") else { return true };
    let patch = version.strip_prefix("v0.37.").or_else(|| version.strip_prefix("v0.38."));
    // If anything follows the number, this is a build from some commit after that release.
    patch.is_some_and(|patch| patch.parse::<u32>().is_ok())
}

/// A Filter subscription that `peer` may still hold for an earlier `identity` of ours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct StaleSubscription {
    pub(super) peer: PeerId,
    pub(super) identity: Identity,
}

#[derive(Debug, Serialize, Deserialize)]
struct Cleanup {
    subscription: StaleSubscription,
    /// By this time the node has forgotten the subscription anyway.
    expires_at: Instant,
    next_attempt_at: Instant,
    attempts: u32,
}

/// The stale subscriptions that are yet to be ended, oldest first.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct CleanupQueue {
    cleanups: Vec<Cleanup>,
}

impl CleanupQueue {
    pub(super) fn insert(&mut self, now: Instant, subscription: StaleSubscription) {
        if self.cleanups.len() == CAPACITY {
            self.cleanups.remove(0);
        }
        self.cleanups.push(Cleanup {
            subscription,
            expires_at: now + SUBSCRIPTION_LIFETIME,
            next_attempt_at: now,
            attempts: 0,
        });
    }

    /// Makes no further attempt for `identity`.
    pub(super) fn remove(&mut self, identity: Identity) {
        self.cleanups.retain(|cleanup| cleanup.subscription.identity != identity);
    }

    /// Returns a subscription that should be ended now, at a peer that `is_connected` again, and
    /// counts the attempt. This needs no deadline of its own, since the pings on the connection to
    /// that peer drive us often enough.
    pub(super) fn start_attempt(
        &mut self,
        now: Instant,
        is_connected: impl Fn(&PeerId) -> bool,
    ) -> Option<StaleSubscription> {
        self.cleanups.retain(|cleanup| now < cleanup.expires_at && cleanup.attempts < MAX_ATTEMPTS);
        let cleanup = self.cleanups.iter_mut().find(|cleanup| {
            cleanup.next_attempt_at <= now && is_connected(&cleanup.subscription.peer)
        })?;
        cleanup.attempts += 1;
        cleanup.next_attempt_at = now + RETRY_INTERVAL;
        Some(cleanup.subscription)
    }
}

#[cfg(test)]
mod tests {
    use alloc::format;

    use super::*;
    use crate::properties::{at, peer};

    #[test]
    fn only_releases_up_to_0_38_accept_a_second_connection() {
        for agent in ["nwaku-v0.36.0-114-g7d1c6a", "logos-delivery-v0.38.1", "go-waku"] {
            assert!(accepts_second_connection(agent), "{agent}");
        }
        for version in ["69fbffa", "v0.38.1-200-g69fbff", "v0.39.0"] {
            let agent = format!("logos-delivery-{version}");
            assert!(!accepts_second_connection(&agent), "{agent}");
        }
    }

    #[test]
    fn cleanup_waits_for_its_peer_and_is_tried_twice() {
        let stale = StaleSubscription { peer: peer(1), identity: Identity(7) };
        let mut queue = CleanupQueue::default();
        queue.insert(at(0), stale);
        assert_eq!(queue.start_attempt(at(0), |_| false), None);

        let mut attempt_at = |now| queue.start_attempt(now, |_| true);
        assert_eq!(attempt_at(at(0)), Some(stale));
        assert_eq!(attempt_at(at(0)), None);
        assert_eq!(attempt_at(at(0) + RETRY_INTERVAL), Some(stale));
        assert_eq!(attempt_at(at(0) + 2 * RETRY_INTERVAL), None);
    }
}
