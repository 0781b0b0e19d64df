//! The connections between clients and nodes. This stands where the adapters and the sockets would.
//!
//! A host's command goes to its [`end`] of a [`connection`], which turns it into [`segment`]s.
//! [`outbound`] puts those into the [`pipe`] towards the other end, by way of the [`bottleneck`] if the
//! device's link is slow. When they arrive, [`inbound`] hands them to the other end, which turns them
//! into events for its host.

mod bottleneck;
mod connection;
mod end;
mod gossip;
mod inbound;
mod outbound;
mod pipe;
mod segment;

use std::collections::VecDeque;
use std::time::Duration;

use rustc_hash::FxHashMap;
use waku_machine::proto::PeerId;
use waku_machine::{CloseCause, Command, ConnectionId, Event};

use self::bottleneck::{Bottleneck, Direction, SendQueue};
use self::connection::{Connection, EndId, Side};
use self::end::Output;
pub(crate) use self::end::{Adapter, StreamUse};
pub(crate) use self::gossip::{Rpc, SeenCache};
use self::pipe::Path;
use self::segment::Segment;
use crate::env::{self, Env};
use crate::fault::Fault;
use crate::names::{ClientId, Host, NodeId};

/// The yamux window of nwaku, in bytes. It is also the largest frame that nwaku writes.
pub(crate) const NWAKU_WINDOW: usize = 256_000;
/// The streams that the simulator opens without a machine get numbers above this, so that they cannot
/// clash with the numbers that the network gives to inbound streams.
pub(crate) const FIRST_FREE_STREAM_NUMBER: u64 = 1 << 40;

/// Something that the network has to do later.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Task {
    /// The next segment that this end has sent is due to arrive.
    Arrive { from: EndId },
    /// The node at this end may have heard nothing for long enough to close the connection.
    CheckIdle { node_end: EndId },
    /// This direction of a slow link is free for its next packet.
    CarryPacket(Direction),
}

/// Something that the network has for a host.
#[derive(Debug)]
pub(crate) struct Arrival {
    pub(crate) host: Host,
    pub(crate) input: Input,
}

#[derive(Debug)]
pub(crate) enum Input {
    /// What an adapter would tell the host's machine.
    Event(Event),
    /// What the gossipsub at the other end of this connection has sent.
    Gossip(ConnectionId, Rpc),
}

/// A client's attempt to connect.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dial {
    pub(crate) client: ClientId,
    /// The peer id that the client has on this connection.
    pub(crate) identity: PeerId,
    /// The id by which the client knows the connection.
    pub(crate) connection: ConnectionId,
    /// The node that listens at the dialled address, if there is one.
    pub(crate) node: Option<NodeId>,
}

/// What the network knows of one host.
#[derive(Debug, Default)]
struct HostState {
    adapter: Adapter,
    /// For a node, the round-trip time between it and any client when nothing is wrong.
    round_trip: Duration,
    /// Its ends that are open or dialling, oldest first.
    ends: Vec<EndId>,
}

#[derive(Debug, Default)]
pub(crate) struct Net {
    /// Every connection that has ever been dialled. None is removed, so that an [`EndId`] stays valid.
    connections: Vec<Connection>,
    hosts: FxHashMap<Host, HostState>,
    bottlenecks: FxHashMap<Direction, Bottleneck>,
    /// What the world has yet to hand to the hosts.
    arrivals: VecDeque<Arrival>,
    /// What the end that is being worked on has produced, until [`Self::flush`] passes it on.
    output: Output,
}

/// What hosts and the world do.
impl Net {
    /// Adds a client to the network, or replaces its adapter.
    pub(crate) fn attach_client(&mut self, client: ClientId, adapter: Adapter) {
        self.host_mut(Host::Client(client)).adapter = adapter;
    }

    /// Adds a node to the network, or replaces its adapter after a restart.
    pub(crate) fn attach_node(&mut self, node: NodeId, adapter: Adapter, round_trip: Duration) {
        let host = self.host_mut(Host::Node(node));
        host.adapter = adapter;
        host.round_trip = round_trip;
    }

    pub(crate) fn dial(&mut self, env: &mut Env, dial: Dial) {
        let host = Host::Client(dial.client);
        let Some(node) = dial.node.filter(|node| self.hosts.contains_key(&Host::Node(*node)))
        else {
            let cause = CloseCause::Error("no route to host".into());
            self.tell(host, Event::Closed { connection: dial.connection, cause });
            return;
        };
        let from = EndId { index: self.connections.len(), side: Side::Client };
        self.connections.push(Connection::new(env, from.index, dial, node));
        self.host_mut(host).ends.push(from);

        // The handshakes take two round trips, or four where each protocol is negotiated before it is
        // spoken. `Hello` and `Welcome` stand for the last of them, and the others are a mere wait.
        let earlier_round_trips = if self.hosts[&host].adapter.negotiates_lazily { 1 } else { 3 };
        let path = self.path(env, from);
        let start = env.now + path.round_trip * earlier_round_trips;
        let arrival = self.connections[from.index].send(Side::Client, start, path, Segment::Hello);
        schedule(env, arrival.unwrap_or(start), Task::Arrive { from });
    }

    /// Carries out a command about a connection or a stream. Other commands are ignored.
    pub(crate) fn command(&mut self, env: &mut Env, host: Host, command: Command) {
        let connection = match &command {
            Command::Disconnect { connection } => *connection,
            Command::Open { stream, .. } | Command::Write { stream, .. } => stream.connection(),
            Command::Finish { stream } | Command::Reset { stream } => stream.connection(),
            _ => return,
        };
        let Some(id) = self.find_end(host, connection) else { return };
        let end = &mut self.connections[id.index].ends[id.side];
        let output = &mut self.output;
        match command {
            Command::Disconnect { .. } => {
                self.close(id);
                self.output.segments.push(Segment::Close);
            }
            _ if !end.is_open => {}
            Command::Open { stream, protocol } => {
                end.open(env.now, stream, protocol, &self.hosts[&host].adapter, output);
            }
            Command::Write { stream, bytes } => end.write(env.now, stream, bytes, output),
            Command::Finish { stream } => end.finish(stream, output),
            Command::Reset { stream } => end.reset(stream, output),
            _ => {}
        }
        self.flush(env, id);
    }

    /// Sends `rpc` from the gossipsub of `host` to that at the other end of a connection.
    pub(crate) fn gossip(&mut self, env: &mut Env, host: Host, connection: ConnectionId, rpc: Rpc) {
        if let Some(id) = self.find_end(host, connection) {
            self.output.segments.push(Segment::Gossip(Box::new(rpc)));
            self.flush(env, id);
        }
    }

    pub(crate) fn run(&mut self, env: &mut Env, task: Task) {
        match task {
            Task::Arrive { from } => self.arrive(env, from),
            Task::CheckIdle { node_end } => self.check_idle(env, node_end),
            Task::CarryPacket(direction) => self.carry_packet(env, direction),
        }
    }

    /// The host's process has ended, and its kernel resets the sockets.
    pub(crate) fn exit(&mut self, env: &mut Env, host: Host) {
        for id in self.ends_of(host).to_vec() {
            self.close(id);
            self.output.segments.push(Segment::Abort);
            self.flush(env, id);
        }
        self.arrivals.retain(|arrival| arrival.host != host);
    }

    /// Carries out [`Fault::Reset`], [`Fault::HalfReset`] or [`Fault::SilentBreak`]. Each breaks all
    /// connections of the client. They differ in which ends learn of it.
    pub(crate) fn break_connections(&mut self, client: ClientId, fault: Fault) {
        let reset = || CloseCause::Error("connection reset".into());
        for client_end in self.ends_of(Host::Client(client)).to_vec() {
            self.connections[client_end.index].break_for_good();
            if matches!(fault, Fault::Reset(_) | Fault::HalfReset(_)) {
                self.close_and_tell(client_end, reset());
            }
            if matches!(fault, Fault::Reset(_)) {
                self.close_and_tell(client_end.opposite(), reset());
            }
        }
    }

    pub(crate) fn poll_arrival(&mut self) -> Option<Arrival> {
        self.arrivals.pop_front()
    }
}

/// What can be asked about the network.
impl Net {
    pub(crate) fn is_next_arrival_for(&self, host: Host) -> bool {
        self.arrivals.front().is_some_and(|arrival| arrival.host == host)
    }

    /// The streams that are open at the host's ends.
    pub(crate) fn streams(&self, host: Host) -> impl Iterator<Item = StreamUse> {
        self.ends_of(host).iter().flat_map(|id| self.connections[id.index].ends[id.side].streams())
    }

    /// How many connections and dials a host has.
    pub(crate) fn connection_count(&self, host: Host) -> usize {
        self.ends_of(host).len()
    }

    /// The node of each of the client's connections and dials.
    pub(crate) fn connected_nodes(&self, client: ClientId) -> impl Iterator<Item = NodeId> {
        self.ends_of(Host::Client(client)).iter().map(|id| self.connections[id.index].node)
    }

    /// The client at the other end of one of a node's connections.
    pub(crate) fn client_of(&self, node: NodeId, connection: ConnectionId) -> Option<ClientId> {
        self.connection_of(node, connection).map(|conn| conn.client)
    }

    /// How many bytes a node has written to a connection that have not arrived.
    pub(crate) fn undelivered_bytes(&self, node: NodeId, connection: ConnectionId) -> usize {
        let conn = self.connection_of(node, connection);
        conn.map_or(0, |conn| conn.pipes[Side::Node].undelivered_bytes())
    }

    /// Whether what a node writes to a connection now is lost or stuck.
    pub(crate) fn is_dead(&self, env: &Env, node: NodeId, connection: ConnectionId) -> bool {
        self.connection_of(node, connection).is_none_or(|conn| conn.is_dead(&env.faults))
    }
}

impl Net {
    /// Closes one end without telling its host. Does nothing if it is closed already.
    fn close(&mut self, id: EndId) {
        let conn = &mut self.connections[id.index];
        if !conn.is_in_use(id.side) {
            return;
        }
        if id.side == Side::Client {
            conn.is_dialling = false;
        }
        conn.ends[id.side].close();
        // A closed socket takes no more data, so what was waiting to be sent to it stops using the link.
        conn.pipes[id.side.opposite()].unsent = SendQueue::default();
        let host = conn.host(id.side);
        self.host_mut(host).ends.retain(|other| *other != id);
    }

    /// Closes one end, and tells its host why. Does nothing if it is closed already.
    fn close_and_tell(&mut self, id: EndId, cause: CloseCause) {
        let conn = &self.connections[id.index];
        if conn.is_in_use(id.side) {
            let closed = Event::Closed { connection: conn.ends[id.side].id, cause };
            self.tell(conn.host(id.side), closed);
            self.close(id);
        }
    }

    fn tell(&mut self, host: Host, event: Event) {
        self.arrivals.push_back(Arrival { host, input: Input::Event(event) });
    }

    /// What the path of the connection with this end is like at present.
    fn path(&self, env: &Env, id: EndId) -> Path {
        let Connection { client, node, .. } = self.connections[id.index];
        Path::new(client, node, self.hosts[&Host::Node(node)].round_trip, &env.faults)
    }

    fn host_mut(&mut self, host: Host) -> &mut HostState {
        self.hosts.entry(host).or_default()
    }

    fn ends_of(&self, host: Host) -> &[EndId] {
        self.hosts.get(&host).map_or(&[], |state| &state.ends)
    }

    /// The host's end of the connection that it knows by this id, unless it has closed that end.
    fn find_end(&self, host: Host, connection: ConnectionId) -> Option<EndId> {
        let mut ends = self.ends_of(host).iter().copied();
        ends.find(|id| self.connections[id.index].ends[id.side].id == connection)
    }

    fn connection_of(&self, node: NodeId, connection: ConnectionId) -> Option<&Connection> {
        self.find_end(Host::Node(node), connection).map(|id| &self.connections[id.index])
    }
}

fn schedule(env: &mut Env, at: Duration, task: Task) {
    env.scheduler.schedule(at, env::Task::Net(task));
}
