//! Which connections are kept, and which are tested.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::PeerId;

use crate::boundary::ConnectionId;
use crate::time::Instant;

/// Two nodes that dial each other have two, and so has a client that returns after a silent break.
const MAX_PER_PEER: usize = 2;
/// As in nwaku, the side that dialled keeps a connection alive, and the other closes it when idle.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(300);

/// What a quiet connection calls for.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Quiet {
    Ping(ConnectionId),
    Close(ConnectionId),
}

#[derive(Debug)]
struct Connection {
    peer: PeerId,
    dialled: bool,
    heard: Instant,
    /// Its entry in `deadlines`. Traffic does not move it; it is put off when it comes.
    deadline: Instant,
}

impl Connection {
    fn patience(&self) -> Duration {
        if self.dialled { KEEP_ALIVE } else { IDLE_TIMEOUT }
    }
}

#[derive(Debug, Default)]
pub(super) struct Connections {
    open: BTreeMap<ConnectionId, Connection>,
    /// Oldest first.
    by_peer: BTreeMap<PeerId, Vec<ConnectionId>>,
    deadlines: BTreeSet<(Instant, ConnectionId)>,
}

impl Connections {
    /// Adds a connection, and names an older one of the same peer that must make room.
    pub(super) fn insert(
        &mut self,
        now: Instant,
        id: ConnectionId,
        peer: PeerId,
        dialled: bool,
    ) -> Option<ConnectionId> {
        let mut connection = Connection { peer, dialled, heard: now, deadline: now };
        connection.deadline = now + connection.patience();
        self.deadlines.insert((connection.deadline, id));
        self.open.insert(id, connection);
        let siblings = self.by_peer.entry(peer).or_default();
        siblings.push(id);
        (siblings.len() > MAX_PER_PEER).then(|| siblings[0])
    }

    pub(super) fn remove(&mut self, id: ConnectionId) {
        let Some(Connection { peer, deadline, .. }) = self.open.remove(&id) else { return };
        self.deadlines.remove(&(deadline, id));
        let siblings = self.by_peer.entry(peer).or_default();
        siblings.retain(|sibling| *sibling != id);
        if siblings.is_empty() {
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
        let heard = |id: &ConnectionId| self.open.get(id).map(|connection| connection.heard);
        self.by_peer.get(&peer)?.iter().copied().max_by_key(heard)
    }

    pub(super) fn handle_traffic(&mut self, now: Instant, id: ConnectionId) {
        if let Some(connection) = self.open.get_mut(&id) {
            connection.heard = now;
        }
    }

    /// Call until it returns `None`.
    pub(super) fn handle_timeout(&mut self, now: Instant) -> Option<Quiet> {
        while self.poll_timeout()? <= now {
            let (_, id) = self.deadlines.pop_first()?;
            let connection = self.open.get_mut(&id)?;
            let is_quiet = connection.heard + connection.patience() <= now;
            if is_quiet && !connection.dialled {
                return Some(Quiet::Close(id));
            }
            let since = if is_quiet { now } else { connection.heard };
            connection.deadline = since + connection.patience();
            if connection.deadline > now {
                self.deadlines.insert((connection.deadline, id));
            }
            if is_quiet {
                return Some(Quiet::Ping(id));
            }
        }
        None
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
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
        fn quiet_connection_is_pinged_if_dialled_and_else_closed(
            dialled: bool,
            silences in vec(prop_oneof![8 => 1..40u64, 1 => 295..305u64], 0..12),
        ) {
            let (mut connections, id) = (Connections::default(), ConnectionId::inbound(1));
            connections.insert(at(0), id, peer(1), dialled);
            let mut now = 0;
            for silence in silences {
                for quiet_for in 1..=silence {
                    now += 1;
                    let due = if dialled {
                        (quiet_for % 15 == 0).then_some(Quiet::Ping(id))
                    } else {
                        (quiet_for == 300).then_some(Quiet::Close(id))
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
