//! A simulated service node: the real machine, wrapped in its software's oddities and its faults.

mod archive;
mod frames;
mod limiter;
mod mesh;
mod pushes;
mod relay;
mod requests;
mod spec;

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use waku_machine::proto::identify::Identify;
use waku_machine::proto::metadata::Metadata;
use waku_machine::proto::{Bytes, PeerId, Protocol, PubsubTopic, RequestId, Shard, Wire, filter};
use waku_machine::relay::RelayCommand;
use waku_machine::service;
use waku_machine::{
    CloseCause, Command, ConnectionId, Event, Instant, Network, Service, StreamError, StreamId,
};

use self::archive::Archive;
pub(crate) use self::frames::unframe;
use self::limiter::Limiter;
use self::pushes::Outlet;
use self::relay::Pending;
use self::requests::Request;
pub(crate) use self::requests::{WINDOW, service_of};
pub(crate) use self::spec::Profile;
pub use self::spec::{NodeSpec, Software};
use crate::agenda::Alarm;
use crate::env::{self, Outside};
use crate::fault::Fault;
use crate::names::{ClientId, Host, NodeId};
use crate::net::{Adapter, SeenCache};

#[derive(Debug)]
pub(crate) enum Task {
    Wake,
    Serve(StreamId),
    /// Frees the slot of a request that will never be answered.
    Abandon(StreamId),
    /// This copy of the ledger arrives by relay, in this encoding.
    Relayed(usize, Bytes),
    /// A node with the same database has stored this copy.
    StoredNextDoor(usize),
    Push(ConnectionId, Bytes),
    NoteStall(StreamId),
    GiveUpOutlet(StreamId),
}

#[derive(Clone, Copy, Debug)]
struct Peer {
    connection: ConnectionId,
    id: PeerId,
    /// The machine has closed it, but it is dead, and nwaku takes minutes to notice that.
    lingers: bool,
}

#[derive(Debug)]
pub(crate) struct Node {
    id: NodeId,
    spec: NodeSpec,
    network: Network,
    rng: Rng,
    /// The machine that serves everything but Store. `None` while the node is down.
    front: Option<service::Node>,
    archive: Archive,
    seen: SeenCache,
    /// The relay clients, and what each has joined.
    mesh: Vec<(ConnectionId, PubsubTopic)>,
    alarm: Alarm,
    /// Oldest first.
    peers: Vec<Peer>,
    requests: Vec<Request>,
    /// The last second's requests under [`Fault::RateLimit`].
    admitted: Vec<(Service, Duration)>,
    limiters: BTreeMap<Service, Limiter>,
    /// The machine's streams for Metadata, whose encoding may be changed.
    metadata: Vec<StreamId>,
    /// Its streams for peer exchange, whose responses are replaced.
    exchanges: Vec<StreamId>,
    /// The machine's push streams that are not passed on.
    rerouted: Vec<StreamId>,
    outlets: Vec<Outlet>,
    /// The pushes that the message now being handled must wait for.
    awaited: Vec<StreamId>,
    pending: Vec<Pending>,
    named: u64,
    /// How often a dead subscription has held up a message.
    pub(crate) harmed: u64,
}

impl Node {
    pub(crate) fn new(out: &mut Outside, id: NodeId, spec: NodeSpec, world: &Network) -> Self {
        let network = spec.network.clone().unwrap_or_else(|| world.clone());
        let mut node = Self {
            id,
            spec,
            rng: out.env.seed.rng("node", id.0),
            front: None,
            archive: Archive::new(network.clone(), out.env.clocks()),
            network,
            seen: SeenCache::default(),
            mesh: Vec::new(),
            alarm: Alarm::default(),
            peers: Vec::new(),
            requests: Vec::new(),
            admitted: Vec::new(),
            limiters: BTreeMap::new(),
            metadata: Vec::new(),
            exchanges: Vec::new(),
            rerouted: Vec::new(),
            outlets: Vec::new(),
            awaited: Vec::new(),
            pending: Vec::new(),
            named: 0,
            harmed: 0,
        };
        node.restart(out);
        node
    }

    /// Follows a fault that has just been injected or lifted.
    pub(crate) fn handle_fault(&mut self, out: &mut Outside, fault: Fault) {
        match fault {
            Fault::Crash(_) | Fault::WrongShard(_) | Fault::WrongCluster(_) => self.restart(out),
            Fault::ClosesConnections(_) => {
                self.peers.clone().iter().for_each(|peer| self.disconnect(out, peer.connection));
            }
            Fault::Prunes(_) | Fault::LacksShards(_) => self.review_mesh(out),
            Fault::TokenBuckets(_, service, ..) => _ = self.limiters.remove(&service),
            Fault::ForgetsSubscriptions(_) => {
                let request =
                    filter::Request::new(RequestId::new("-"), filter::Action::UnsubscribeAll);
                for peer in self.peers.clone() {
                    let stream = self.name_stream(peer.connection);
                    let incoming = Event::Incoming { stream, protocol: Protocol::FilterSubscribe };
                    let received = Event::Received { stream, bytes: request.to_frame() };
                    self.feed(out, [incoming, received]);
                    self.withdraw(out, stream);
                }
            }
            _ => {}
        }
        self.drain(out, None);
    }

    pub(crate) fn handle(&mut self, out: &mut Outside, event: Event) {
        self.handle_outlet(out, &event);
        match self.handle_request(out, event) {
            Some(Event::Connected { connection, peer }) => self.admit(out, connection, peer),
            Some(Event::Closed { connection, .. }) => self.forget(out, connection),
            Some(Event::Incoming { stream, protocol }) => {
                let Some(peer) = self.peer(stream.connection()) else { return };
                match service_of(protocol) {
                    _ if peer.lingers => self.disconnect(out, peer.connection),
                    Some(service) => self.accept(out, (stream, peer.id), (protocol, service)),
                    None => {
                        self.metadata.extend((protocol == Protocol::Metadata).then_some(stream));
                        self.exchanges
                            .extend((protocol == Protocol::PeerExchange).then_some(stream));
                        self.feed(out, [Event::Incoming { stream, protocol }]);
                    }
                }
                // The machine must not take a connection that carries only Store for idle.
                let stream = self.name_stream(peer.connection);
                self.feed(out, [Event::Ended { stream }]);
            }
            Some(event) => self.feed(out, [event]),
            None => {}
        }
        self.drain(out, None);
    }

    pub(crate) fn run(&mut self, out: &mut Outside, task: Task) {
        match task {
            Task::Wake => {
                if let Some(front) = self.front.as_mut().filter(|_| self.alarm.ring(out.env.now)) {
                    front.handle_timeout(out.env.clocks());
                }
            }
            Task::Serve(stream) => self.serve(out, stream),
            Task::Abandon(stream) => {
                self.requests.retain(|request| request.stream != stream);
                self.command(out, Command::Reset { stream });
                self.withdraw(out, stream);
            }
            Task::Relayed(copy, data) => _ = self.handle_relayed(out, (copy, data), None),
            Task::StoredNextDoor(copy) => self.insert_into_archive(out, copy),
            Task::Push(connection, frame) => {
                self.push(out, connection, frame);
                self.awaited.clear();
            }
            Task::NoteStall(stream) => self.note_stall(out, stream),
            Task::GiveUpOutlet(stream) => self.give_up_outlet(out, stream),
        }
        self.drain(out, None);
    }

    /// Ends the process, and starts another unless the node is down.
    fn restart(&mut self, out: &mut Outside) {
        let host = Host::Node(self.id);
        out.net.exit(&mut out.env, host);
        (self.peers, self.requests, self.outlets, self.pending) = Default::default();
        (self.seen, self.mesh, self.alarm, self.limiters) = Default::default();
        let (faults, cluster) = (&out.env.faults, self.network.cluster_id());
        let network = if faults.has(Fault::WrongCluster(self.id)) {
            Network::cluster(cluster ^ 1, 8)
        } else if faults.has(Fault::WrongShard(self.id)) {
            Network::shard(cluster, Shard::MAX_COUNT - 1)
        } else {
            self.network.clone()
        };
        self.front = (!faults.has(Fault::Crash(self.id))).then(|| {
            service::Node::new(self.spec.front_config(network), self.rng.u64(..), out.env.clocks())
                .expect("a valid network")
        });
        let store = self.spec.offers(Service::Store).then_some(Protocol::Store);
        let relay = self.spec.offers(Service::Relay).then_some(Protocol::Relay);
        let served =
            self.front.iter().flat_map(|front| front.protocols().chain(store).chain(relay));
        let protocols: Vec<_> = served.collect();
        let mut identify = Identify::new(Bytes::new(), &protocols);
        identify.agent = self.spec.software.agent().into();
        let is_nwaku = self.spec.software.is_nwaku();
        let identify = identify.to_frame();
        let adapter = Adapter { lazy: !is_nwaku, large_frames: is_nwaku, protocols, identify };
        out.net.attach(host, adapter, self.spec.round_trip);
    }

    fn admit(&mut self, out: &mut Outside, connection: ConnectionId, id: PeerId) {
        let software = self.spec.software;
        if self.peers.iter().filter(|peer| peer.id == id).count() >= software.connections_per_peer()
        {
            return self.command(out, Command::Disconnect { connection });
        }
        let crowded_slots = out.env.faults.iter().find_map(|fault| match fault {
            Fault::CrowdedAddress(node, slots) if node == self.id => Some(slots.max(1)),
            _ => None,
        });
        let client_of = |connection| out.net.client_of(self.id, connection);
        let is_neighbour = |other: &ConnectionId| {
            crowded_slots.is_some() || client_of(*other) == client_of(connection)
        };
        let neighbours: Vec<_> =
            self.peers.iter().map(|peer| peer.connection).filter(is_neighbour).collect();
        if neighbours.len() >= crowded_slots.unwrap_or(software.connections_per_address()) {
            self.disconnect(out, neighbours[0]);
        }
        self.peers.push(Peer { connection, id, lingers: false });
        self.feed(out, [Event::Connected { connection, peer: id }]);
    }

    fn disconnect(&mut self, out: &mut Outside, connection: ConnectionId) {
        self.command(out, Command::Disconnect { connection });
        self.forget(out, connection);
    }

    fn forget(&mut self, out: &mut Outside, connection: ConnectionId) {
        self.peers.retain(|peer| peer.connection != connection);
        self.requests.retain(|request| request.stream.connection() != connection);
        self.mesh.retain(|(other, _)| *other != connection);
        self.metadata.retain(|stream| stream.connection() != connection);
        self.exchanges.retain(|stream| stream.connection() != connection);
        self.outlets.retain(|outlet| outlet.stream.connection() != connection);
        self.feed(out, [Event::Closed { connection, cause: CloseCause::ByPeer }]);
        self.release(out, |stream| stream.connection() == connection);
    }

    fn peer(&self, connection: ConnectionId) -> Option<Peer> {
        self.peers.iter().copied().find(|peer| peer.connection == connection)
    }

    fn feed(&mut self, out: &Outside, events: impl IntoIterator<Item = Event>) {
        if let Some(front) = &mut self.front {
            let now = out.env.clocks();
            events.into_iter().for_each(|event| front.handle(now, event));
        }
    }

    /// Has the machine forget a stream.
    fn withdraw(&mut self, out: &Outside, stream: StreamId) {
        self.feed(out, [Event::Failed { stream, error: StreamError::Reset }]);
    }

    /// Carries out what the machine wants. `author` has made the request that it has just read.
    fn drain(&mut self, out: &mut Outside, author: Option<ClientId>) {
        while let Some(command) = self.front.as_mut().and_then(service::Node::poll_command) {
            self.carry_out(out, command);
        }
        while let Some(command) = self.front.as_mut().and_then(service::Node::poll_relay) {
            if let RelayCommand::Publish { id, topic, data } = command {
                self.publish(out, (id, author), topic, data);
            }
        }
        if let Some(deadline) = self.front.as_ref().and_then(service::Node::poll_timeout)
            && let at = deadline.since(Instant::ZERO).max(out.env.now)
            && self.alarm.set(at)
        {
            self.schedule(out, at - out.env.now, Task::Wake);
        }
    }

    fn carry_out(&mut self, out: &mut Outside, command: Command) {
        match command {
            Command::Disconnect { connection }
                if self.spec.software.is_nwaku()
                    && out.net.is_dead(&out.env, self.id, connection) =>
            {
                let peers = self.peers.iter_mut();
                peers
                    .filter(|peer| peer.connection == connection)
                    .for_each(|peer| peer.lingers = true);
            }
            Command::Disconnect { connection } => self.disconnect(out, connection),
            Command::Open { stream, protocol: Protocol::FilterPush }
                if self.reroutes_pushes(out) =>
            {
                self.rerouted.push(stream);
            }
            Command::Write { stream, bytes } if self.rerouted.contains(&stream) => {
                self.rerouted.retain(|other| *other != stream);
                self.withdraw(out, stream);
                self.reroute(out, stream.connection(), bytes);
            }
            Command::Write { stream, bytes } if self.find_request(stream).is_some() => {
                self.respond(out, stream, bytes);
            }
            Command::Write { stream, mut bytes } if self.metadata.contains(&stream) => {
                self.metadata.retain(|other| *other != stream);
                if out.env.faults.has(Fault::LacksShards(self.id)) {
                    bytes = Metadata::new(self.network.cluster_id(), []).to_frame();
                }
                let is_old = out.env.faults.has(Fault::OldMetadata(self.id));
                if is_old || self.spec.software == Software::GoWaku {
                    bytes = frames::metadata(bytes, !is_old);
                }
                self.command(out, Command::Write { stream, bytes });
            }
            Command::Write { stream, .. } if self.exchanges.contains(&stream) => {
                self.exchanges.retain(|other| *other != stream);
                let bytes = out.directory.response(&mut self.rng);
                self.command(out, Command::Write { stream, bytes });
            }
            Command::Open { stream, protocol: Protocol::Metadata } => {
                self.metadata.push(stream);
                self.command(out, command);
            }
            Command::Reset { stream } => {
                self.requests.retain(|request| request.stream != stream);
                self.command(out, command);
            }
            command => self.command(out, command),
        }
    }

    fn command(&self, out: &mut Outside, command: Command) {
        out.net.command(&mut out.env, Host::Node(self.id), command);
    }

    fn schedule(&self, out: &mut Outside, delay: Duration, task: Task) {
        out.env.after(delay, env::Task::Node(self.id, Box::new(task)));
    }
}
