//! The node's open connections: which of them are kept, and when an idle one is pinged or closed.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::PeerId;

use crate::boundary::ConnectionId;
use crate::time::Instant;
use crate::timers::Timers;

/// A peer can have two connections for good reasons: two nodes may dial each other at once, and a
/// client may reconnect before we notice that its old connection broke.
const MAX_PER_PEER: usize = 2;
/// As in nwaku, the side that dialled keeps a connection alive, and the other closes it when idle.
const PING_INTERVAL: Duration = Duration::from_secs(15);
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
/// When a peer that has dialled us is pinged, before it is taken for idle. A relay peer that is being
/// sent messages has no reason to send anything itself.
const LAST_PING_AFTER: Duration = IDLE_TIMEOUT.saturating_sub(PING_INTERVAL);

/// What to do about a connection that has been idle.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum IdleAction {
    Ping(ConnectionId),
    Close(ConnectionId),
}

#[derive(Debug)]
struct Connection {
    peer: PeerId,
    /// Whether we dialled the connection.
    dialled: bool,
    last_heard: Instant,
}

impl Connection {
    /// How long it may be quiet before it is pinged.
    fn quiet_time(&self) -> Duration {
        if self.dialled { PING_INTERVAL } else { LAST_PING_AFTER }
    }
}

#[derive(Debug, Default)]
pub(super) struct Connections {
    open: BTreeMap<ConnectionId, Connection>,
    /// The connections of each peer, oldest first.
    by_peer: BTreeMap<PeerId, Vec<ConnectionId>>,
    /// When each connection may have become idle. Traffic does not update this, which keeps traffic
    /// cheap. A deadline is worked out again from `last_heard` when it comes.
    deadlines: Timers<ConnectionId>,
}

impl Connections {
    /// Adds a connection. If the peer now has too many, returns its oldest, which the caller must
    /// close.
    pub(super) fn insert(
        &mut self,
        now: Instant,
        id: ConnectionId,
        peer: PeerId,
        dialled: bool,
    ) -> Option<ConnectionId> {
        let connection = Connection { peer, dialled, last_heard: now };
        self.deadlines.set(id, now + connection.quiet_time());
        self.open.insert(id, connection);
        let of_peer = self.by_peer.entry(peer).or_default();
        of_peer.push(id);
        (of_peer.len() > MAX_PER_PEER).then(|| of_peer[0])
    }

    pub(super) fn remove(&mut self, id: ConnectionId) {
        let Some(Connection { peer, .. }) = self.open.remove(&id) else { return };
        self.deadlines.cancel(&id);
        let of_peer = self.by_peer.entry(peer).or_default();
        of_peer.retain(|other| *other != id);
        if of_peer.is_empty() {
            self.by_peer.remove(&peer);
        }
    }

    pub(super) fn len(&self) -> usize {
        self.open.len()
    }

    pub(super) fn peer(&self, id: ConnectionId) -> Option<PeerId> {
        self.open.get(&id).map(|connection| connection.peer)
    }

    /// The connection of `peer` that is most likely to be alive: the one last heard from.
    pub(super) fn best(&self, peer: PeerId) -> Option<ConnectionId> {
        let last_heard =
            |id: &ConnectionId| self.open.get(id).map(|connection| connection.last_heard);
        self.by_peer.get(&peer)?.iter().copied().max_by_key(last_heard)
    }

    pub(super) fn handle_traffic(&mut self, now: Instant, id: ConnectionId) {
        if let Some(connection) = self.open.get_mut(&id) {
            connection.last_heard = now;
        }
    }

    /// Returns the action for the next idle connection. Call it until it returns `None`.
    pub(super) fn handle_timeout(&mut self, now: Instant) -> Option<IdleAction> {
        while let Some(id) = self.deadlines.pop_due(now) {
            let connection = self.open.get(&id)?;
            let close_at = connection.last_heard + IDLE_TIMEOUT;
            if !connection.dialled && close_at <= now {
                return Some(IdleAction::Close(id));
            }
            let ping_at = connection.last_heard + connection.quiet_time();
            let is_idle = ping_at <= now;
            let deadline = match (is_idle, connection.dialled) {
                (false, _) => ping_at,
                (true, true) => now + PING_INTERVAL,
                (true, false) => close_at,
            };
            // If the sum has saturated, a deadline that is already due would loop for ever.
            if deadline > now {
                self.deadlines.set(id, deadline);
            }
            if is_idle {
                return Some(IdleAction::Ping(id));
            }
        }
        None
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.deadlines.next()
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::properties::{at, peer, seeded};

    proptest! {
        #![proptest_config(seeded())]

        /// The model looks at the connection every second.
        #[test]
        fn quiet_connection_is_pinged_and_then_closed_unless_dialled(
            dialled: bool,
            silences in vec(prop_oneof![8 => 1..40u64, 1 => 295..305u64], 0..12),
        ) {
            let mut connections = Connections::default();
            let id = ConnectionId::inbound(1);
            connections.insert(at(0), id, peer(1), dialled);
            let mut now = 0;
            for silence in silences {
                for quiet_for in 1..=silence {
                    now += 1;
                    let due = if dialled {
                        (quiet_for % 15 == 0).then_some(IdleAction::Ping(id))
                    } else if quiet_for == 285 {
                        Some(IdleAction::Ping(id))
                    } else {
                        (quiet_for == 300).then_some(IdleAction::Close(id))
                    };
                    prop_assert_eq!(connections.handle_timeout(at(now)), due);
                }
                connections.handle_traffic(at(now), id);
                if !dialled && silence >= 300 {
                    break;
                }
            }
            connections.remove(id);
            prop_assert!(connections.by_peer.is_empty() && connections.poll_timeout().is_none());
        }
    }
}
