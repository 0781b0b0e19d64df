//! Matches the sockets of a relay client with its connections, to report bytes that are arriving.

use std::collections::BTreeMap;
use std::sync::mpsc;

use waku_machine::proto::PeerId;
use waku_machine::relay::RelayEvent;
use waku_machine::{ConnectionId, Event};

use crate::transport::ByteCounter;
use crate::transport::listening::Handshake;

struct Connection {
    /// The peer at the other end. It is `None` while the connection is being dialled.
    peer: Option<PeerId>,
    counter: ByteCounter,
}

/// The byte counter of each connection. A dial gets its counter from here. That of an inbound
/// socket comes with its handshake, and is matched to a connection by the peer's id.
pub(super) struct ArrivingBytes {
    connections: BTreeMap<ConnectionId, Connection>,
    handshakes: mpsc::Receiver<Handshake>,
    /// Inbound sockets that the swarm has not yet reported as connections.
    unclaimed: Vec<Handshake>,
}

impl ArrivingBytes {
    pub(super) fn new(handshakes: mpsc::Receiver<Handshake>) -> Self {
        Self { connections: BTreeMap::new(), handshakes, unclaimed: Vec::new() }
    }

    /// Returns the counter for the socket of a new dial.
    pub(super) fn handle_dial(&mut self, connection: ConnectionId) -> ByteCounter {
        let counter = ByteCounter::default();
        self.connections.insert(connection, Connection { peer: None, counter: counter.clone() });
        counter
    }

    pub(super) fn forget(&mut self, connection: ConnectionId) {
        self.connections.remove(&connection);
    }

    /// Takes note of an event that is on its way to the machine.
    pub(super) fn observe(&mut self, event: &Event) {
        match event {
            Event::Connected { connection, peer } => self.handle_connected(*connection, *peer),
            Event::Closed { connection, .. } => self.forget(*connection),
            Event::Received { stream, .. } => {
                if let Some(connection) = self.connections.get(&stream.connection()) {
                    connection.counter.reset();
                }
            }
            Event::Relay(RelayEvent::Received { peer, .. }) => {
                for connection in self.connections.values().filter(|it| it.peer == Some(*peer)) {
                    connection.counter.reset();
                }
            }
            _ => {}
        }
    }

    /// The events for received bytes that have not yet made a whole frame. Call it only when the
    /// swarm has no work left.
    pub(super) fn report(&self) -> impl Iterator<Item = Event> {
        let established = self.connections.iter().filter(|(_, it)| it.peer.is_some());
        established.filter_map(|(id, connection)| connection.counter.report(*id))
    }

    fn handle_connected(&mut self, id: ConnectionId, peer: PeerId) {
        let dialled = self.connections.remove(&id).map(|connection| connection.counter);
        if let Some(counter) = dialled.or_else(|| self.claim_inbound(peer)) {
            counter.reset();
            self.connections.insert(id, Connection { peer: Some(peer), counter });
        }
    }

    /// Takes the counter of the oldest inbound socket from `peer` that is still open.
    fn claim_inbound(&mut self, peer: PeerId) -> Option<ByteCounter> {
        self.unclaimed.extend(self.handshakes.try_iter());
        self.unclaimed.retain(|handshake| !handshake.counter.is_detached());
        let index = self.unclaimed.iter().position(|handshake| handshake.peer == peer)?;
        Some(self.unclaimed.remove(index).counter)
    }
}
