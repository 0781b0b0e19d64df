//! Which connections a node admits and closes, and where their inbound streams go.

use waku_machine::proto::{PeerId, Protocol};
use waku_machine::{CloseCause, Command, ConnectionId, Event, StreamId};

use super::{Node, service_of};
use crate::env::Outside;
use crate::fault::Fault;

/// A connection that the node has admitted.
#[derive(Clone, Copy, Debug)]
pub(super) struct Connection {
    pub(super) id: ConnectionId,
    pub(super) peer: PeerId,
    /// The machine has closed it while it was dead. nwaku takes minutes to notice a dead connection, so
    /// the node goes on holding it.
    is_stale: bool,
}

impl Node {
    pub(super) fn connection(&self, id: ConnectionId) -> Option<Connection> {
        self.connections.iter().copied().find(|conn| conn.id == id)
    }

    /// Takes a new connection, within the limits for one peer id and for one address.
    pub(super) fn admit(&mut self, out: &mut Outside, connection: ConnectionId, peer: PeerId) {
        let of_same_peer = self.connections.iter().filter(|conn| conn.peer == peer).count();
        if of_same_peer >= self.spec.software.max_connections_per_peer() {
            self.give_to_network(out, Command::Disconnect { connection });
            return;
        }
        if let Some(evicted) = self.connection_to_evict(out, connection) {
            self.disconnect(out, evicted);
        }
        self.connections.push(Connection { id: connection, peer, is_stale: false });
        self.give_to_machine(out, Event::Connected { connection, peer });
    }

    /// The oldest connection from the same address as the `new` one, if that address has no slot left.
    /// Each client has an address of its own, unless [`Fault::CrowdedAddress`] is on.
    fn connection_to_evict(&self, out: &Outside, new: ConnectionId) -> Option<ConnectionId> {
        let shared_slots = out.env.faults.iter().find_map(|fault| match fault {
            Fault::CrowdedAddress(node, slots) if node == self.id => Some(slots.max(1)),
            _ => None,
        });
        let client_of = |connection| out.net.client_of(self.id, connection);
        let from_same_address: Vec<_> = (self.connections.iter())
            .filter(|conn| shared_slots.is_some() || client_of(conn.id) == client_of(new))
            .collect();
        let slots = shared_slots.unwrap_or(self.spec.software.max_connections_per_address());
        (from_same_address.len() >= slots).then(|| from_same_address[0].id)
    }

    /// Takes a stream that the peer has opened.
    pub(super) fn handle_incoming(
        &mut self,
        out: &mut Outside,
        conn: Connection,
        stream: StreamId,
        protocol: Protocol,
    ) {
        if conn.is_stale {
            // The connection works again, so the close that the machine asked for goes through.
            self.disconnect(out, conn.id);
        } else if let Some(service) = service_of(protocol) {
            self.accept_request(out, conn.peer, stream, protocol, service);
        } else {
            match protocol {
                Protocol::Metadata => self.metadata_streams.push(stream),
                Protocol::PeerExchange => self.peer_exchange_streams.push(stream),
                _ => {}
            }
            self.give_to_machine(out, Event::Incoming { stream, protocol });
        }
        // The machine does not see Store requests, and must not take a connection that carries only
        // those for idle. So it gets a harmless event for every stream.
        let unknown = self.new_stream_id(conn.id);
        self.give_to_machine(out, Event::Ended { stream: unknown });
    }

    /// The machine wants a connection closed. nwaku goes on holding one that is dead.
    pub(super) fn disconnect_for_machine(&mut self, out: &mut Outside, connection: ConnectionId) {
        let stays = self.spec.software.is_nwaku() && out.net.is_dead(&out.env, self.id, connection);
        if !stays {
            self.disconnect(out, connection);
        } else if let Some(conn) = self.connections.iter_mut().find(|conn| conn.id == connection) {
            conn.is_stale = true;
        }
    }

    pub(super) fn disconnect(&mut self, out: &mut Outside, connection: ConnectionId) {
        self.give_to_network(out, Command::Disconnect { connection });
        self.handle_closed(out, connection);
    }

    /// Drops all that the node has for a connection that has ended.
    pub(super) fn handle_closed(&mut self, out: &mut Outside, connection: ConnectionId) {
        let is_on_it = |stream: StreamId| stream.connection() == connection;
        self.connections.retain(|conn| conn.id != connection);
        self.mesh.retain(|member| member.connection != connection);
        self.requests.retain(|request| !is_on_it(request.stream));
        self.metadata_streams.retain(|stream| !is_on_it(*stream));
        self.peer_exchange_streams.retain(|stream| !is_on_it(*stream));
        self.push_streams.retain(|push_stream| !is_on_it(push_stream.id));
        self.give_to_machine(out, Event::Closed { connection, cause: CloseCause::ByPeer });
        self.stop_waiting_for_pushes(out, is_on_it);
    }
}
