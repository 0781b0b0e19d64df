//! When each configured relay peer is dialled.

use alloc::vec::Vec;
use core::time::Duration;

use fastrand::Rng;
use waku_proto::PeerAddress;

use crate::backoff::Backoff;
use crate::boundary::{Command, ConnectionId};
use crate::service::Node;
use crate::time::{Instant, earliest};

/// nwaku's.
const DIAL_TIMEOUT: Duration = Duration::from_secs(10);
/// Short, because a node that is cut off from relay has holes in its Store.
const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(5);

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

    fn wait(&mut self, now: Instant, rng: &mut Rng) {
        self.state =
            State::Waiting { until: now + self.backoff.next(rng, FIRST_WAIT, LONGEST_WAIT) };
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

    /// Says whether `connection` is a dial of ours that was still wanted.
    pub(super) fn handle_connected(&mut self, connection: ConnectionId) -> bool {
        let target = find(&mut self.targets, connection);
        target.map(|target| target.state = State::Connected { connection }).is_some()
    }

    /// Only a peer on our cluster ends the backoff, or one on another would be redialled in a loop.
    pub(super) fn handle_verified(&mut self, connection: ConnectionId) {
        if let Some(target) = find(&mut self.targets, connection) {
            target.backoff.reset();
        }
    }

    pub(super) fn handle_closed(&mut self, now: Instant, connection: ConnectionId) {
        if let Some(target) = find(&mut self.targets, connection) {
            target.wait(now, &mut self.rng);
        }
    }

    /// Call until it returns `None`.
    pub(super) fn handle_timeout(&mut self, now: Instant) -> Option<Command> {
        let is_due = |target: &&mut Target| target.deadline().is_some_and(|at| at <= now);
        let target = self.targets.iter_mut().find(is_due)?;
        if let State::Dialling { connection, .. } = target.state {
            target.wait(now, &mut self.rng);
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
    enum Fate {
        Hangs,
        Refused,
        OtherCluster,
        Works,
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn waits_grow_until_a_peer_proves_good_and_never_stop(
            seed: u64,
            fates in vec(
                prop::sample::select(&[Fate::Hangs, Fate::Refused, Fate::OtherCluster, Fate::Works]),
                0..30,
            ),
        ) {
            let address = PeerAddress::new("/dns/a/tcp/1".parse().unwrap(), peer(1));
            let (mut dialer, mut now) = (Dialer::new(at(0), &[address], seed), at(0));
            let mut full_wait = FIRST_WAIT;
            for fate in fates {
                let Some(Command::Dial { connection, .. }) = dialer.handle_timeout(now) else {
                    panic!("no dial at the deadline");
                };
                if fate == Fate::Hangs {
                    now = now + DIAL_TIMEOUT;
                    prop_assert_eq!(dialer.handle_timeout(now), Some(Command::Disconnect { connection }));
                    prop_assert!(!dialer.handle_connected(connection));
                } else if fate != Fate::Refused {
                    prop_assert!(dialer.handle_connected(connection));
                    prop_assert_eq!(dialer.poll_timeout(), None);
                }
                if fate == Fate::Works {
                    dialer.handle_verified(connection);
                    full_wait = FIRST_WAIT;
                }
                dialer.handle_closed(now, connection);

                let wait = dialer.poll_timeout().unwrap().since(now);
                prop_assert!((full_wait / 2..=full_wait).contains(&wait));
                (now, full_wait) = (now + wait, LONGEST_WAIT.min(full_wait * 2));
            }
        }
    }
}
