//! A simulated service node.
//!
//! At its heart is this project's real service machine. The code around it adds the faults, and the
//! oddities of the [`Software`] that the node stands for, by changing what goes into the machine and
//! what comes out. The Store is a second machine, the [`archive`].

mod archive;
mod commands;
mod connections;
mod frames;
mod limiter;
mod mesh;
mod proofs;
mod pushes;
mod relay;
mod requests;
mod spec;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use waku_machine::proto::identify::Identify;
use waku_machine::proto::{Bytes, Protocol, RequestId, Shard, Wire, filter};
use waku_machine::service;
use waku_machine::{Command, ConnectionId, Event, Network, Service, StreamError, StreamId};

use self::archive::Archive;
use self::connections::Connection;
pub(crate) use self::frames::unframe;
use self::limiter::{Limiter, RecentRequests};
use self::mesh::MeshMember;
use self::pushes::PushStream;
use self::relay::HeldMessage;
pub(crate) use self::relay::flood;
use self::requests::Request;
pub(crate) use self::requests::service_of;
pub(crate) use self::spec::NodeProfile;
pub use self::spec::{NodeSpec, Software};
use crate::env::{self, Outside};
use crate::fault::Fault;
use crate::ledger::CopyIndex;
use crate::names::{Host, NodeId};
use crate::net::{Adapter, FIRST_FREE_STREAM_NUMBER, SeenCache};
use crate::rln::Nullifier;
use crate::scheduler::Timer;

/// Something that a node has to do later.
#[derive(Debug)]
pub(crate) enum Task {
    /// The machine's deadline may have come.
    Timeout,
    /// The node has taken its time over the request on this stream, and now carries it out.
    Serve(StreamId),
    /// The node drops a request that it will never answer, which frees its slot.
    Abandon(StreamId),
    /// This copy arrives from another node by relay, in this encoding.
    Relayed(CopyIndex, Bytes),
    /// A node with the same database has stored this copy.
    StoredByOtherNode(CopyIndex),
    /// This frame is a push that has been delayed, and now leaves on this connection.
    LatePush(ConnectionId, Bytes),
    /// This push stream should have opened by now, or it is holding other clients up.
    CheckPushStream(StreamId),
    /// nwaku stops waiting for the push on this stream.
    PushTimeout(StreamId),
}

#[derive(Debug)]
pub(crate) struct Node {
    id: NodeId,
    spec: NodeSpec,
    /// The network that the node is on when no fault puts it on another.
    network: Network,
    rng: Rng,
    /// The machine that serves everything but Store. It is `None` while the node is down.
    machine: Option<service::Node>,
    timer: Timer,
    archive: Archive,
    /// The last number that [`Self::next_number`] has given out.
    last_number: u64,

    /// The open connections, oldest first.
    connections: Vec<Connection>,
    /// The LightPush, Filter and Store requests that hold a slot.
    requests: Vec<Request>,
    /// What counts against [`Fault::RateLimit`].
    recent_requests: RecentRequests,
    /// The token buckets of each service that has had a request under nwaku's limiter.
    limiters: BTreeMap<Service, Limiter>,
    /// The Metadata streams to which the machine has yet to write. What it writes may be changed.
    metadata_streams: Vec<StreamId>,
    /// The peer exchange streams to which the machine has yet to write. What it writes is replaced.
    peer_exchange_streams: Vec<StreamId>,

    /// The push streams that the machine has opened, and that exist only to catch what it writes.
    intercepted_pushes: Vec<StreamId>,
    /// The streams that nwaku keeps open for its pushes.
    push_streams: Vec<PushStream>,
    /// The streams of the pushes that have not completed, for the message that is being handled now.
    blocking_pushes: Vec<StreamId>,
    /// The earlier messages that still wait for such pushes.
    held_messages: Vec<HeldMessage>,
    /// How often the node has had to wait for a subscriber whose connection was dead.
    pub(crate) dead_subscriber_waits: u64,

    seen: SeenCache,
    /// The nullifiers of the RLN proofs that this process has accepted.
    nullifiers: BTreeSet<Nullifier>,
    mesh: Vec<MeshMember>,
}

impl Node {
    /// Makes a node and starts it. It is on the `world_network` unless its `spec` names another.
    pub(crate) fn new(
        out: &mut Outside,
        id: NodeId,
        spec: NodeSpec,
        world_network: &Network,
    ) -> Self {
        let network = spec.network.clone().unwrap_or_else(|| world_network.clone());
        let mut node = Self {
            id,
            spec,
            archive: Archive::new(network.clone(), out.env.clocks()),
            network,
            rng: out.env.seed.rng("node", id.0),
            machine: None,
            timer: Timer::default(),
            last_number: 0,
            connections: Vec::new(),
            requests: Vec::new(),
            recent_requests: RecentRequests::default(),
            limiters: BTreeMap::new(),
            metadata_streams: Vec::new(),
            peer_exchange_streams: Vec::new(),
            intercepted_pushes: Vec::new(),
            push_streams: Vec::new(),
            blocking_pushes: Vec::new(),
            held_messages: Vec::new(),
            dead_subscriber_waits: 0,
            seen: SeenCache::default(),
            nullifiers: BTreeSet::new(),
            mesh: Vec::new(),
        };
        node.restart(out);
        node
    }

    /// Reacts to a fault that has just been injected or lifted. Most faults need nothing here, since
    /// they are looked up where they have their effect.
    pub(crate) fn handle_fault(&mut self, out: &mut Outside, fault: Fault) {
        match fault {
            Fault::Crash(_) | Fault::WrongShard(_) | Fault::WrongCluster(_) => self.restart(out),
            Fault::ClosesConnections(_) => {
                for conn in self.connections.clone() {
                    self.disconnect(out, conn.id);
                }
            }
            Fault::Prunes(_) | Fault::LacksShards(_) => self.graft_or_prune_all(out),
            Fault::TokenBuckets(_, service, ..) => {
                self.limiters.remove(&service);
            }
            Fault::ForgetsSubscriptions(_) => self.forget_subscriptions(out),
            _ => {}
        }
        self.drain(out);
    }

    /// Takes an event from the network.
    pub(crate) fn handle(&mut self, out: &mut Outside, event: Event) {
        self.handle_push_stream_event(out, &event);
        if let Some(request) = self.request_of(&event) {
            self.handle_request_event(out, request, event);
        } else {
            match event {
                Event::Connected { connection, peer } => self.admit(out, connection, peer),
                Event::Closed { connection, .. } => self.handle_closed(out, connection),
                Event::Incoming { stream, protocol } => {
                    let Some(conn) = self.connection(stream.connection()) else { return };
                    self.handle_incoming(out, conn, stream, protocol);
                }
                event => self.give_to_machine(out, event),
            }
        }
        self.drain(out);
    }

    pub(crate) fn run(&mut self, out: &mut Outside, task: Task) {
        match task {
            Task::Timeout => self.handle_timeout(out),
            Task::Serve(stream) => self.serve(out, stream),
            Task::Abandon(stream) => self.abandon_request(out, stream),
            Task::Relayed(copy, data) => {
                self.handle_relayed(out, copy, data, None);
            }
            Task::StoredByOtherNode(copy) => self.insert_into_archive(out, copy),
            Task::LatePush(connection, frame) => {
                self.push(out, connection, frame);
                // Its message was stored and relayed long ago, so nothing waits for this push.
                self.blocking_pushes.clear();
            }
            Task::CheckPushStream(stream) => self.check_push_stream(out, stream),
            Task::PushTimeout(stream) => self.handle_push_timeout(out, stream),
        }
        self.drain(out);
    }

    fn handle_timeout(&mut self, out: &Outside) {
        let Some(machine) = &mut self.machine else { return };
        let is_due = self.timer.fire(out.env.now);
        if is_due {
            machine.handle_timeout(out.env.clocks());
        }
    }

    /// Ends the node's process, and starts a new one unless the node is down. Its Store stays as it is.
    fn restart(&mut self, out: &mut Outside) {
        out.net.exit(&mut out.env, Host::Node(self.id));
        self.machine = None;
        self.timer = Timer::default();
        self.connections.clear();
        self.requests.clear();
        self.limiters.clear();
        self.push_streams.clear();
        self.held_messages.clear();
        self.seen = SeenCache::default();
        self.nullifiers.clear();
        self.mesh.clear();

        if !out.env.faults.has(Fault::Crash(self.id)) {
            let config = self.spec.machine_config(self.network_under_faults(out));
            let machine = service::Node::new(config, self.rng.u64(..), out.env.clocks());
            self.machine = Some(machine.expect("a valid network"));
        }
        out.net.attach_node(self.id, self.adapter(), self.spec.round_trip);
    }

    fn network_under_faults(&self, out: &Outside) -> Network {
        let cluster = self.network.cluster_id();
        if out.env.faults.has(Fault::WrongCluster(self.id)) {
            let other_cluster = cluster ^ 1;
            Network::cluster(other_cluster, 8)
        } else if out.env.faults.has(Fault::WrongShard(self.id)) {
            let unused_shard = Shard::MAX_COUNT - 1;
            Network::shard(cluster, unused_shard)
        } else {
            self.network.clone()
        }
    }

    /// How the node appears on the network. While it is down, it accepts no protocol.
    fn adapter(&self) -> Adapter {
        let mut protocols = Vec::new();
        if let Some(machine) = &self.machine {
            protocols.extend(machine.protocols());
            if self.spec.offers(Service::Store) {
                protocols.push(Protocol::Store);
            }
            if self.spec.offers(Service::Relay) {
                protocols.push(Protocol::Relay);
            }
        }
        let mut identify = Identify::new(Bytes::new(), &protocols);
        identify.agent = self.spec.software.agent().into();
        Adapter {
            negotiates_lazily: !self.spec.software.is_nwaku(),
            writes_large_frames: self.spec.software.is_nwaku(),
            protocols,
            identify: identify.to_frame(),
        }
    }

    /// Makes the machine drop all subscriptions, by giving it an `UnsubscribeAll` in each peer's name.
    /// The network does not know these streams, so no peer sees a response.
    fn forget_subscriptions(&mut self, out: &Outside) {
        let request = filter::Request::new(RequestId::new("-"), filter::Action::UnsubscribeAll);
        for conn in self.connections.clone() {
            let stream = self.new_stream_id(conn.id);
            let protocol = Protocol::FilterSubscribe;
            self.give_to_machine(out, Event::Incoming { stream, protocol });
            self.give_to_machine(out, Event::Received { stream, bytes: request.to_frame() });
            self.drop_stream_in_machine(out, stream);
        }
    }

    fn give_to_machine(&mut self, out: &Outside, event: Event) {
        if let Some(machine) = &mut self.machine {
            machine.handle(out.env.clocks(), event);
        }
    }

    /// Makes the machine forget a stream, by telling it that the peer has reset it.
    fn drop_stream_in_machine(&mut self, out: &Outside, stream: StreamId) {
        self.give_to_machine(out, Event::Failed { stream, error: StreamError::Reset });
    }

    fn give_to_network(&self, out: &mut Outside, command: Command) {
        out.net.command(&mut out.env, Host::Node(self.id), command);
    }

    /// An id for a stream that neither the machine nor the peer has opened.
    fn new_stream_id(&mut self, connection: ConnectionId) -> StreamId {
        StreamId::inbound(connection, FIRST_FREE_STREAM_NUMBER + self.next_number())
    }

    /// A number for an id that the node has not used before.
    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    fn schedule(&self, out: &mut Outside, delay: Duration, task: Task) {
        out.env.schedule_after(delay, env::Task::Node(self.id, Box::new(task)));
    }
}
