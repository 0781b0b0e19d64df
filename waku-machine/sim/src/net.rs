//! The connections between clients and nodes. It stands where the adapters and the sockets would.

mod bottleneck;
mod end;
mod gossip;
mod pipe;

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;
use rustc_hash::FxHashMap;
use waku_machine::proto::PeerId;
use waku_machine::{CloseCause, Command, ConnectionId, Event};

use self::bottleneck::{Bottleneck, SendQueue};
pub(crate) use self::end::{Adapter, StreamUse};
use self::end::{End, Output};
pub(crate) use self::gossip::{Rpc, SeenCache};
use self::pipe::{Link, Pipe, Segment};
use crate::env::{self, Env};
use crate::fault::Fault;
use crate::names::{ClientId, Host, NodeId};
use crate::node::WINDOW;

/// The two sides of a connection, as indexes.
const CLIENT: usize = 0;
const NODE: usize = 1;
/// rust-yamux cuts a write into frames of this size.
const MAX_FRAME: usize = 16 << 10;
/// nwaku closes a connection that has been quiet for this long. One that is dead takes twice that.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Task {
    /// The next segment from this side of this connection is due.
    Arrive(usize, usize),
    CheckIdle(usize),
    /// A slow link is free for its next packet from this side.
    Carry(ClientId, usize),
}

/// What reaches a host.
#[derive(Debug)]
pub(crate) enum Arrival {
    Event(Event),
    Gossip(ConnectionId, Rpc),
}

#[derive(Debug)]
struct Connection {
    client: ClientId,
    node: NodeId,
    /// Who the client is on this connection.
    identity: PeerId,
    ends: [End; 2],
    /// Each side's way out.
    pipes: [Pipe; 2],
    /// Whether the client is still dialling.
    is_dialling: bool,
    /// Whether nothing will ever pass again.
    is_broken: bool,
    node_heard_at: Duration,
    rng: Rng,
}

#[derive(Debug, Default)]
struct Port {
    adapter: Adapter,
    /// Its share of a round trip.
    distance: Duration,
    /// The connections whose end here is open or being dialled, oldest first.
    connections: Vec<usize>,
}

#[derive(Debug, Default)]
pub(crate) struct Net {
    connections: Vec<Connection>,
    ports: FxHashMap<Host, Port>,
    /// By client, and by the side that sends.
    bottlenecks: FxHashMap<(ClientId, usize), Bottleneck>,
    events: VecDeque<(Host, Arrival)>,
    output: Output,
}

impl Connection {
    fn host(&self, side: usize) -> Host {
        if side == CLIENT { Host::Client(self.client) } else { Host::Node(self.node) }
    }
}

impl Net {
    /// Adds a host, or changes it.
    pub(crate) fn attach(&mut self, host: Host, adapter: Adapter, distance: Duration) {
        let port = self.ports.entry(host).or_default();
        (port.adapter, port.distance) = (adapter, distance);
    }

    pub(crate) fn poll_event(&mut self) -> Option<(Host, Arrival)> {
        self.events.pop_front()
    }

    /// Whether the next event is for `host`.
    pub(crate) fn has_event_for(&self, host: Host) -> bool {
        self.events.front().is_some_and(|(next, _)| *next == host)
    }

    pub(crate) fn dial(
        &mut self,
        env: &mut Env,
        (client, identity): (ClientId, PeerId),
        id: ConnectionId,
        node: Option<NodeId>,
    ) {
        let host = Host::Client(client);
        let Some(node) = node.filter(|node| self.ports.contains_key(&Host::Node(*node))) else {
            let cause = CloseCause::Error("no route to host".into());
            return self
                .events
                .push_back((host, Arrival::Event(Event::Closed { connection: id, cause })));
        };
        let index = self.connections.len();
        self.connections.push(Connection {
            client,
            node,
            identity,
            ends: [End::new(id, CLIENT), End::new(ConnectionId::inbound(index as u64), NODE)],
            pipes: Default::default(),
            is_dialling: true,
            is_broken: false,
            node_heard_at: env.now,
            rng: env.seed.rng("connection", index),
        });
        self.port(host).connections.push(index);
        // With the two that follow the hello, the handshakes take two round trips, or four where
        // each protocol is negotiated before it is spoken.
        let extra = if self.ports[&host].adapter.lazy { 1 } else { 3 };
        let link = self.link(env, index);
        let connection = &mut self.connections[index];
        let start = env.now + link.round_trip * extra;
        let arrival =
            connection.pipes[CLIENT].send(start, link, &mut connection.rng, Segment::Hello);
        env.agenda.schedule(arrival.unwrap_or(start), env::Task::Net(Task::Arrive(index, CLIENT)));
    }

    /// Carries out any command but a dial.
    pub(crate) fn command(&mut self, env: &mut Env, host: Host, command: Command) {
        let id = match &command {
            Command::Disconnect { connection } => *connection,
            Command::Open { stream, .. } | Command::Write { stream, .. } => stream.connection(),
            Command::Finish { stream } | Command::Reset { stream } => stream.connection(),
            _ => return,
        };
        let Some((index, side)) = self.find(host, id) else { return };
        let (end, out) = (&mut self.connections[index].ends[side], &mut self.output);
        match command {
            Command::Disconnect { .. } => {
                self.close(index, side, None);
                self.output.segments.push(Segment::Close);
            }
            _ if !end.is_open => {}
            Command::Open { stream, protocol } => {
                end.open(env.now, (stream, protocol), &self.ports[&host].adapter, out);
            }
            Command::Write { stream, bytes } => end.write(env.now, stream, bytes, out),
            Command::Finish { stream } => end.finish(stream, out),
            Command::Reset { stream } => end.reset(stream, out),
            _ => {}
        }
        self.flush(env, index, side);
    }

    pub(crate) fn gossip(&mut self, env: &mut Env, host: Host, id: ConnectionId, rpc: Rpc) {
        if let Some((index, side)) = self.find(host, id) {
            self.output.segments.push(Segment::Gossip(Box::new(rpc)));
            self.flush(env, index, side);
        }
    }

    pub(crate) fn run(&mut self, env: &mut Env, task: Task) {
        match task {
            Task::Arrive(index, side) => self.arrive(env, index, side),
            Task::CheckIdle(index) => self.check_idle(env, index),
            Task::Carry(client, side) => self.carry(env, client, side),
        }
    }

    /// The host's process has ended, and its kernel closes or resets the sockets.
    pub(crate) fn exit(&mut self, env: &mut Env, host: Host) {
        for (index, side) in self.held_by(host) {
            self.close(index, side, None);
            self.output.segments.push(Segment::Abort);
            self.flush(env, index, side);
        }
        self.events.retain(|(to, _)| *to != host);
    }

    /// Carries out the faults that end a client's connections.
    pub(crate) fn sever(&mut self, client: ClientId, fault: Fault) {
        let reset = || Some(CloseCause::Error("connection reset".into()));
        for (index, _) in self.held_by(Host::Client(client)) {
            self.break_off(index);
            if !matches!(fault, Fault::SilentBreak(_)) {
                self.close(index, CLIENT, reset());
            }
            if matches!(fault, Fault::Reset(_)) {
                self.close(index, NODE, reset());
            }
        }
    }

    pub(crate) fn streams(&self, host: Host) -> impl Iterator<Item = StreamUse> {
        let ends = self.held_by(host).into_iter();
        ends.flat_map(|(index, side)| self.connections[index].ends[side].streams())
    }

    /// How many connections and dials a host has.
    pub(crate) fn connections(&self, host: Host) -> usize {
        self.held_by(host).len()
    }

    /// The node of each of a host's connections and dials.
    pub(crate) fn nodes_of(&self, host: Host) -> impl Iterator<Item = NodeId> {
        self.held_by(host).into_iter().map(|(index, _)| self.connections[index].node)
    }

    /// The client behind one of a node's connections.
    pub(crate) fn client_of(&self, node: NodeId, id: ConnectionId) -> Option<ClientId> {
        self.find(Host::Node(node), id).map(|(index, _)| self.connections[index].client)
    }

    /// Bytes that a node has written to a connection, and that have not arrived.
    pub(crate) fn backlog(&self, node: NodeId, id: ConnectionId) -> usize {
        let found = self.find(Host::Node(node), id);
        let pipe = found.map(|(index, _)| &self.connections[index].pipes[NODE]);
        pipe.map_or(0, |pipe| pipe.backlog + pipe.unsent.bytes())
    }

    /// Whether what a node writes to a connection now is lost or stuck.
    pub(crate) fn is_dead(&self, env: &Env, node: NodeId, id: ConnectionId) -> bool {
        self.find(Host::Node(node), id).is_none_or(|(index, _)| self.is_blocked(env, index))
    }

    fn is_blocked(&self, env: &Env, index: usize) -> bool {
        let Connection { client, node, is_broken, pipes, .. } = &self.connections[index];
        *is_broken || env.faults.cuts(*client, *node) || pipes.iter().any(Pipe::is_stalled)
    }

    fn arrive(&mut self, env: &mut Env, index: usize, from: usize) {
        let connection = &self.connections[index];
        if connection.is_broken {
            return;
        }
        let is_unaccepted =
            from == CLIENT && connection.is_dialling && !connection.ends[NODE].is_open;
        if env.faults.cuts(connection.client, connection.node)
            || is_unaccepted && env.faults.has(Fault::Full(connection.node))
        {
            return self.retransmit(env, index, from);
        }
        while let Some(segment) = self.connections[index].pipes[from].receive(env.now) {
            env.trace((index, &segment));
            self.deliver(env, index, 1 - from, segment);
        }
        if let Some(next) = self.connections[index].pipes[from].next_arrival() {
            env.agenda.schedule(next, env::Task::Net(Task::Arrive(index, from)));
        }
        self.flush(env, index, 1 - from);
    }

    fn retransmit(&mut self, env: &mut Env, index: usize, from: usize) {
        let link = self.link(env, index);
        match self.connections[index].pipes[from].retransmit(env.now, link) {
            Some(at) => env.agenda.schedule(at, env::Task::Net(Task::Arrive(index, from))),
            None => {
                self.break_off(index);
                self.close(index, from, Some(CloseCause::Error("connection timed out".into())));
            }
        }
    }

    fn deliver(&mut self, env: &mut Env, index: usize, side: usize, segment: Segment) {
        let connection = &mut self.connections[index];
        let host = connection.host(side);
        let adapter = &self.ports[&host].adapter;
        if side == NODE {
            connection.node_heard_at = env.now;
        }
        let end = &mut connection.ends[side];
        match segment {
            Segment::Hello if !connection.is_dialling => {}
            Segment::Hello if adapter.protocols.is_empty() => {
                self.output.segments.push(Segment::Abort);
            }
            Segment::Hello => {
                end.is_open = true;
                let event = Event::Connected { connection: end.id, peer: connection.identity };
                self.output.events.push(event);
                self.output.segments.push(Segment::Welcome);
                self.port(host).connections.push(index);
                env.after(IDLE_TIMEOUT, env::Task::Net(Task::CheckIdle(index)));
            }
            Segment::Welcome if connection.is_dialling => {
                (connection.is_dialling, end.is_open) = (false, true);
                let peer = connection.node.peer_id();
                self.output.events.push(Event::Connected { connection: end.id, peer });
            }
            Segment::Close | Segment::Abort => {
                let cause = match segment {
                    Segment::Close => CloseCause::ByPeer,
                    _ if end.is_open => CloseCause::Error("connection reset".into()),
                    _ => CloseCause::Error("connection refused".into()),
                };
                self.flush(env, index, side);
                self.close(index, side, Some(cause));
            }
            Segment::Gossip(rpc) if end.is_open => {
                let arrival = Arrival::Gossip(end.id, *rpc);
                self.flush(env, index, side);
                self.events.push_back((host, arrival));
            }
            segment if end.is_open => end.handle(segment, adapter, &mut self.output),
            _ => {}
        }
    }

    fn check_idle(&mut self, env: &mut Env, index: usize) {
        let is_blocked = self.is_blocked(env, index);
        let connection = &self.connections[index];
        if !connection.ends[NODE].is_open {
            return;
        }
        let due = connection.node_heard_at + IDLE_TIMEOUT * if is_blocked { 2 } else { 1 };
        if env.now < due {
            return env.agenda.schedule(due, env::Task::Net(Task::CheckIdle(index)));
        }
        self.close(index, NODE, Some(CloseCause::Error("idle for too long".into())));
        self.output.segments.push(Segment::Close);
        self.flush(env, index, NODE);
    }

    /// Ends one side, and tells its host if there is a `cause`.
    fn close(&mut self, index: usize, side: usize, cause: Option<CloseCause>) {
        let connection = &mut self.connections[index];
        let was_dialling = side == CLIENT && std::mem::take(&mut connection.is_dialling);
        if !connection.ends[side].is_open && !was_dialling {
            return;
        }
        connection.ends[side].close();
        // A closed socket takes no more data, so that stops using the link.
        connection.pipes[1 - side].unsent = SendQueue::default();
        let (host, id) = (connection.host(side), connection.ends[side].id);
        self.port(host).connections.retain(|other| *other != index);
        let closed = cause.map(|cause| Event::Closed { connection: id, cause });
        self.events.extend(closed.map(|event| (host, Arrival::Event(event))));
    }

    fn break_off(&mut self, index: usize) {
        self.connections[index].is_broken = true;
        self.connections[index].pipes.iter_mut().for_each(Pipe::lose);
    }

    /// Passes on what one side has produced.
    fn flush(&mut self, env: &mut Env, index: usize, side: usize) {
        let host = self.connections[index].host(side);
        self.events.extend(self.output.events.drain(..).map(|event| (host, Arrival::Event(event))));
        if self.output.segments.is_empty() {
            return;
        }
        let link = self.link(env, index);
        let max_frame = if self.ports[&host].adapter.large_frames { WINDOW } else { MAX_FRAME };
        let mut segments = std::mem::take(&mut self.output.segments);
        for segment in segments.drain(..) {
            let Segment::Data(number, mut bytes) = segment else {
                self.send(env, (index, side), link, segment);
                continue;
            };
            while !bytes.is_empty() {
                let mut len = bytes.len().min(max_frame);
                if link.splits {
                    // Half of the cuts fall near the start, where the length prefix is.
                    let rng = &mut self.connections[index].rng;
                    let limit = if rng.bool() { len.min(3) } else { len };
                    len = rng.usize(1..=limit);
                }
                self.send(env, (index, side), link, Segment::Data(number, bytes.split_to(len)));
            }
        }
        self.output.segments = segments;
    }

    fn send(&mut self, env: &mut Env, (index, side): (usize, usize), link: Link, segment: Segment) {
        let Connection { pipes, rng, is_broken, .. } = &mut self.connections[index];
        if *is_broken {
            pipes[side].backlog += segment.len();
        } else if link.bottleneck.is_some() || !pipes[side].unsent.is_empty() {
            self.enqueue(env, index, side, segment);
        } else if let Some(at) = pipes[side].send(env.now, link, rng, segment) {
            env.agenda.schedule(at, env::Task::Net(Task::Arrive(index, side)));
        }
    }

    fn link(&self, env: &Env, index: usize) -> Link {
        let Connection { client, node, .. } = self.connections[index];
        Link::new(self.ports[&Host::Node(node)].distance, &env.faults, (client, node))
    }

    fn port(&mut self, host: Host) -> &mut Port {
        self.ports.entry(host).or_default()
    }

    fn held_by(&self, host: Host) -> Vec<(usize, usize)> {
        let held = self.ports.get(&host).into_iter().flat_map(|port| &port.connections);
        held.map(|index| (*index, side_of(host))).collect()
    }

    fn find(&self, host: Host, id: ConnectionId) -> Option<(usize, usize)> {
        let side = side_of(host);
        let mut held = self.ports.get(&host)?.connections.iter();
        held.find(|index| self.connections[**index].ends[side].id == id).map(|index| (*index, side))
    }
}

fn side_of(host: Host) -> usize {
    if matches!(host, Host::Client(_)) { CLIENT } else { NODE }
}
