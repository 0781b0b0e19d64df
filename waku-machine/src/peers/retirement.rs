//! Decides when to end a subscription that a dead connection has left behind. Until it expires,
//! nwaku waits for its pushes, and that delays the topic for everyone.

use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::PeerId;

use crate::boundary::Identity;
use crate::time::Instant;

/// A node forgets a subscription by itself after this long.
const LIFETIME: Duration = Duration::from_secs(300);
/// Longer than an attempt can take.
const RETRY: Duration = Duration::from_secs(25);
const ATTEMPTS: u32 = 2;
const CAPACITY: usize = 32;

/// Whether the software that calls itself `agent` lets one peer id connect twice, which is what
/// retirement needs. nwaku stopped doing so after release 0.38, by when it was logos-delivery.
pub(super) fn takes_second_connection(agent: &str) -> bool {
    let Some(version) = agent.strip_prefix("logos-delivery-") else { return true };
    let patch = version.strip_prefix("v0.37.").or_else(|| version.strip_prefix("v0.38."));
    patch.is_some_and(|patch| patch.parse::<u32>().is_ok())
}

#[derive(Debug)]
struct Leftover {
    peer: PeerId,
    identity: Identity,
    expires: Instant,
    due: Instant,
    attempts: u32,
}

#[derive(Debug, Default)]
pub(super) struct Retirement {
    leftovers: Vec<Leftover>,
}

impl Retirement {
    pub(super) fn insert(&mut self, now: Instant, peer: PeerId, identity: Identity) {
        if self.leftovers.len() == CAPACITY {
            self.leftovers.remove(0);
        }
        self.leftovers.push(Leftover {
            peer,
            identity,
            expires: now + LIFETIME,
            due: now,
            attempts: 0,
        });
    }

    pub(super) fn remove(&mut self, identity: Identity) {
        self.leftovers.retain(|leftover| leftover.identity != identity);
    }

    /// An identity to dial as, at a peer that `is_reachable` again. There is no deadline for this:
    /// the upkeep of that peer's connection comes often enough.
    pub(super) fn take_due(
        &mut self,
        now: Instant,
        is_reachable: impl Fn(&PeerId) -> bool,
    ) -> Option<(PeerId, Identity)> {
        self.leftovers.retain(|leftover| now < leftover.expires && leftover.attempts < ATTEMPTS);
        let next = self.leftovers.iter_mut().find(|it| it.due <= now && is_reachable(&it.peer))?;
        next.attempts += 1;
        next.due = now + RETRY;
        Some((next.peer, next.identity))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_releases_up_to_0_38_take_a_second_connection() {
        for agent in ["nwaku-v0.36.0-114-g7d1c6a", "logos-delivery-v0.38.1", "go-waku"] {
            assert!(takes_second_connection(agent), "{agent}");
        }
        for version in ["69fbffa", "v0.38.1-200-g69fbff", "v0.39.0"] {
            assert!(
                !takes_second_connection(&alloc::format!("logos-delivery-{version}")),
                "{version}"
            );
        }
    }

    #[test]
    fn leftover_waits_for_its_peer_and_is_tried_twice() {
        let peer = PeerId::from_bytes(&[0, 0]).unwrap();
        let mut retirement = Retirement::default();
        retirement.insert(Instant::ZERO, peer, Identity(7));
        assert_eq!(retirement.take_due(Instant::ZERO, |_| false), None);
        let tries = [0, 0, 1, 2].map(|n| retirement.take_due(Instant::ZERO + n * RETRY, |_| true));
        assert_eq!(tries, [Some((peer, Identity(7))), None, Some((peer, Identity(7))), None]);
    }
}
