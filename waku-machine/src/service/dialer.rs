//! When each configured relay peer is dialled.

use alloc::vec::Vec;
use core::time::Duration;

use fastrand::Rng;
use waku_proto::PeerAddress;

use crate::backoff::Backoff;
use crate::boundary::{Command, ConnectionId};
use crate::service::Node;
use crate::time::{Instant, earliest};

/// The same as nwaku's timeout for a dial.
const DIAL_TIMEOUT: Duration = Duration::from_secs(10);
/// The backoff is short, because a node that is cut off from relay misses messages for its Store.
const MIN_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Waiting { until: Instant },
    Dialling { connection: ConnectionId, deadline: Instant },
    Connected { connection: ConnectionId },
}

#[derive(Debug)]
struct Target {
    address: PeerAddress,
    state: State,
    backoff: Backoff,
}

impl Target {
    fn deadline(&self) -> Option<Instant> {
        match self.state {
            State::Waiting { until: deadline } | State::Dialling { deadline, .. } => Some(deadline),
            State::Connected { .. } => None,
        }
    }

    fn back_off(&mut self, now: Instant, rng: &mut Rng) {
        self.state =
            State::Waiting { until: now + self.backoff.next(rng, MIN_BACKOFF, MAX_BACKOFF) };
    }
}

#[derive(Debug)]
pub(super) struct Dialer {
    targets: Vec<Target>,
    rng: Rng,
    dials: u64,
}

impl Dialer {
    pub(super) fn new(now: Instant, peers: &[PeerAddress], seed: u64) -> Self {
        let state = State::Waiting { until: now };
        let target = |address| Target { address, state, backoff: Backoff::default() };
        let targets = peers.iter().cloned().map(target).collect();
        Self { targets, rng: Rng::with_seed(seed), dials: 0 }
    }

    /// Returns true if `connection` is a dial of ours that has not timed out.
    pub(super) fn handle_connected(&mut self, connection: ConnectionId) -> bool {
        let Some(target) = find(&mut self.targets, connection) else { return false };
        target.state = State::Connected { connection };
        true
    }

    /// Resets the backoff once Metadata has shown that the peer is on our cluster. If connecting
    /// were enough, a peer on another cluster would be redialled in a tight loop.
    pub(super) fn handle_verified(&mut self, connection: ConnectionId) {
        if let Some(target) = find(&mut self.targets, connection) {
            target.backoff.reset();
        }
    }

    pub(super) fn handle_closed(&mut self, now: Instant, connection: ConnectionId) {
        if let Some(target) = find(&mut self.targets, connection) {
            target.back_off(now, &mut self.rng);
        }
    }

    /// Returns the next dial that is due, or gives up one that has timed out. Call it until it
    /// returns `None`.
    pub(super) fn handle_timeout(&mut self, now: Instant) -> Option<Command> {
        let is_due = |target: &&mut Target| target.deadline().is_some_and(|at| at <= now);
        let target = self.targets.iter_mut().find(is_due)?;
        if let State::Dialling { connection, .. } = target.state {
            target.back_off(now, &mut self.rng);
            return Some(Command::Disconnect { connection });
        }
        self.dials += 1;
        let connection = ConnectionId::outbound(self.dials);
        target.state = State::Dialling { connection, deadline: now + DIAL_TIMEOUT };
        Some(Command::Dial {
            connection,
            address: target.address.clone(),
            identity: Node::IDENTITY,
        })
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        earliest(self.targets.iter().map(Target::deadline))
    }
}

fn find(targets: &mut [Target], wanted: ConnectionId) -> Option<&mut Target> {
    targets.iter_mut().find(|target| match target.state {
        State::Dialling { connection, .. } | State::Connected { connection } => {
            connection == wanted
        }
        State::Waiting { .. } => false,
    })
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::properties::{at, peer, seeded};

    #[derive(Clone, Copy, Debug, PartialEq)]
    enum DialResult {
        Hangs,
        Refused,
        OtherCluster,
        Works,
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn waits_grow_until_a_peer_is_verified_and_never_stop(
            seed: u64,
            results in vec(
                prop::sample::select(&[
                    DialResult::Hangs,
                    DialResult::Refused,
                    DialResult::OtherCluster,
                    DialResult::Works,
                ]),
                0..30,
            ),
        ) {
            let address = PeerAddress::new("/dns/a/tcp/1".parse().unwrap(), peer(1));
            let mut dialer = Dialer::new(at(0), &[address], seed);
            let mut now = at(0);
            let mut full_wait = MIN_BACKOFF;
            for result in results {
                let Some(Command::Dial { connection, .. }) = dialer.handle_timeout(now) else {
                    panic!("no dial at the deadline");
                };
                if result == DialResult::Hangs {
                    now = now + DIAL_TIMEOUT;
                    let command = dialer.handle_timeout(now);
                    prop_assert_eq!(command, Some(Command::Disconnect { connection }));
                    prop_assert!(!dialer.handle_connected(connection));
                } else if result != DialResult::Refused {
                    prop_assert!(dialer.handle_connected(connection));
                    prop_assert_eq!(dialer.poll_timeout(), None);
                }
                if result == DialResult::Works {
                    dialer.handle_verified(connection);
                    full_wait = MIN_BACKOFF;
                }
                dialer.handle_closed(now, connection);

                let wait = dialer.poll_timeout().unwrap().since(now);
                prop_assert!((full_wait / 2..=full_wait).contains(&wait));
                now = now + wait;
                full_wait = MAX_BACKOFF.min(full_wait * 2);
            }
        }
    }
}
