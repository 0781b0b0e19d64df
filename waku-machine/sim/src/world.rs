//! A network of nodes and clients, in virtual time.

mod discovery;
mod explain;
mod finish;
mod inspect;
mod random_faults;
mod raw_peer;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use fastrand::Rng;
use waku_machine::proto::{Bytes, MessageHash, PubsubTopic, WakuMessage};
use waku_machine::{Network, Outgoing, SendId, SubscriptionId};

pub(crate) use self::random_faults::{DrawnFault, FaultPlan};
use self::raw_peer::{RAW_PEER, RawPeer};
use crate::device::{self, ClientSpec, Device, Session};
use crate::env::{Outside, Task};
use crate::fault::{Fault, Scope};
use crate::names::{ClientId, Host, NodeId, Seed, secs, topic};
use crate::net::{Arrival, Input};
use crate::node::{self, Node, NodeProfile, NodeSpec};
use crate::oracle::{Promise, Violation};
use crate::room::RoomCall;
use crate::scheduler::Scheduled;
use crate::timeline::Timeline;

/// How long healthy clients take to dial, to subscribe and to fetch what came in between, also over
/// slow links.
const STARTUP_TIME: Duration = secs(5);
/// If more tasks than this run without any time passing, some machine is in a loop.
const MAX_TASKS_AT_ONE_TIME: u32 = 2_000_000;

/// Real client and service machines, which exchange real bytes over modelled connections. One seed
/// and the same calls always give the same run.
///
/// An oracle checks each client's promises as the world runs.
///
/// # Panics
/// As befits a test, a method panics if it is given an id that the world does not have, if a call
/// that it makes for a client is refused, or if it runs the world into a [`Violation`].
pub struct World {
    out: Outside,
    /// The network on which new nodes and clients are put.
    network: Network,
    /// The nodes, in the order of their ids.
    nodes: Vec<Node>,
    /// The device of each client, in the order of their ids.
    devices: Vec<Device>,
    raw_peer: RawPeer,
    /// Decides the delays of the messages that come from elsewhere on the network.
    rng: Rng,
    /// How many numbered payloads have been made.
    payload_count: u64,
    /// How often each [kind](Fault::kind) of fault has been injected.
    injections: BTreeMap<String, u64>,
    /// The random faults that have been drawn for a test.
    fault_plan: FaultPlan,
}

impl World {
    /// An empty world, on cluster 66 with 8 shards.
    pub fn new(seed: Seed) -> Self {
        Self {
            out: Outside::new(seed),
            network: Network::cluster(66, 8),
            nodes: Vec::new(),
            devices: Vec::new(),
            raw_peer: RawPeer::default(),
            rng: seed.rng("world", 0),
            payload_count: 0,
            injections: BTreeMap::new(),
            fault_plan: FaultPlan::default(),
        }
    }

    /// Sets the network of the nodes and clients that are added after this.
    pub fn with_network(self, network: Network) -> Self {
        Self { network, ..self }
    }

    /// Has every node check RLN proofs, in epochs of this many seconds. Only a client with a
    /// [`Config::allowance`](waku_machine::Config::allowance) can then send, unless a node
    /// [proves for its clients](NodeSpec::proves_for_clients).
    #[track_caller]
    pub fn requiring_proofs(mut self, epoch_seconds: u64) -> Self {
        assert!(epoch_seconds > 0, "an epoch takes at least a second");
        self.out.rln.epoch_seconds = Some(epoch_seconds);
        self
    }

    /// Keeps what [`Self::timeline`] needs, from now on.
    pub fn with_timeline(mut self) -> Self {
        self.out.timeline = Some(Timeline::default());
        self
    }

    /// Adds `count` nodes of the default kind.
    pub fn nodes(self, count: usize) -> Self {
        (0..count).fold(self, |world, _| world.with_node(NodeSpec::default()))
    }

    /// Adds `count` clients with the default settings.
    pub fn clients(self, count: usize) -> Self {
        (0..count).fold(self, |world, _| world.with_client(ClientSpec::new()))
    }

    /// Adds a node, which relays with all others.
    pub fn with_node(mut self, spec: NodeSpec) -> Self {
        let id = NodeId(self.nodes.len());
        self.out.profiles.push(NodeProfile::new(&spec, &self.network));
        self.nodes.push(Node::new(&mut self.out, id, spec, &self.network));
        self
    }

    /// Adds a client, and starts it.
    pub fn with_client(mut self, spec: ClientSpec) -> Self {
        let id = ClientId(self.devices.len());
        self.devices.push(Device::new(&mut self.out, id, spec, &self.network));
        self
    }

    /// Gives access to a client, for any call that an application could make. The client must be
    /// [running](Self::is_running).
    #[track_caller]
    pub fn client(&mut self, client: ClientId) -> Session<'_> {
        let device = &mut self.devices[client.0];
        assert!(!device.has_program(), "{client} runs an async application: make the call there");
        assert!(device.is_running(), "{client} is asleep or not running: lift that fault first");
        Session::for_test(device, &mut self.out)
    }

    /// Subscribes a client to one content topic, also after each restart.
    #[track_caller]
    pub fn subscribe(&mut self, client: ClientId, content_topic: &str) -> SubscriptionId {
        self.client(client).subscribe([topic(content_topic)]).expect("a refused subscription")
    }

    /// Has a client send one message.
    #[track_caller]
    pub fn send(
        &mut self,
        client: ClientId,
        content_topic: &str,
        payload: impl Into<Bytes>,
    ) -> SendId {
        self.client(client)
            .send(Outgoing::new(topic(content_topic), payload))
            .expect("a refused send")
    }

    /// Has a client send `count` messages at once, and returns their payloads. These are numbered,
    /// so that the payloads of one world are all different and sort in the order of their making.
    #[track_caller]
    pub fn send_many(&mut self, client: ClientId, content_topic: &str, count: usize) -> Vec<Bytes> {
        let payloads: Vec<_> = (0..count).map(|_| self.next_payload()).collect();
        for payload in &payloads {
            self.send(client, content_topic, payload.clone());
        }
        payloads
    }

    /// Lets somebody elsewhere on the network relay `message` to every node.
    #[track_caller]
    pub fn publish(&mut self, message: WakuMessage) -> MessageHash {
        let pubsub_topic =
            self.network.route(message.content_topic()).expect("a topic with no shard");
        self.publish_on(pubsub_topic, message)
    }

    /// As [`Self::send_many`], but by somebody elsewhere on the network.
    #[track_caller]
    pub fn publish_many(&mut self, content_topic: &str, count: usize) -> Vec<Bytes> {
        let payloads: Vec<_> = (0..count).map(|_| self.next_payload()).collect();
        for (nanos, payload) in (0..).zip(&payloads) {
            // Timestamps that differ make the Stores keep the messages in this order.
            let timestamp = self.wall() + Duration::from_nanos(nanos);
            let message = WakuMessage::new(topic(content_topic), payload.clone());
            self.publish(message.with_timestamp(timestamp));
        }
        payloads
    }

    /// Has a client's application act in the room, which is the one channel whose promises the oracle
    /// checks. A call that the client cannot make now is skipped, but a new key is kept for its restart.
    pub fn call_in_room(&mut self, client: ClientId, call: RoomCall) {
        let device = &mut self.devices[client.0];
        assert!(!device.has_program(), "{client} runs an async application: make the call there");
        device.call_in_room(&mut self.out, call);
    }

    /// Registers `count` further RLN members. Each changes the root of the tree, and the nodes
    /// accept only the latest five roots.
    pub fn register_members(&mut self, count: u32) {
        self.out.rln.root += u64::from(count);
        self.out.rln.last_registration = Some(self.out.env.now);
    }

    /// Lets something go wrong, until it is lifted.
    pub fn inject(&mut self, fault: Fault) {
        self.drain_devices();
        *self.injections.entry(fault.kind()).or_default() += 1;
        self.out.fault_history.begin(self.out.env.now, fault);
        if !fault.happens_once() {
            self.out.env.faults.insert(fault);
        }
        self.handle_fault(fault);
    }

    /// Lets something go wrong, and lifts it when the world has run for `duration`.
    pub fn inject_for(&mut self, fault: Fault, duration: Duration) {
        self.inject(fault);
        self.out.env.schedule_after(duration, Task::Lift(fault));
    }

    /// Ends a fault. Does nothing if it is not on.
    pub fn lift(&mut self, fault: Fault) {
        if self.out.env.faults.has(fault) {
            self.out.env.faults.remove(fault);
            self.out.fault_history.end(self.out.env.now, fault);
            self.handle_fault(fault);
        }
    }

    /// Lets `duration` pass. It panics if a promise is broken meanwhile.
    #[track_caller]
    pub fn run_for(&mut self, duration: Duration) {
        if let Err(violation) = self.try_run_for(duration) {
            panic!("{violation}");
        }
    }

    /// As [`Self::run_for`], but stops at a violation and returns it.
    pub fn try_run_for(&mut self, duration: Duration) -> Result<(), Violation> {
        self.try_run_until(duration, || false)
    }

    /// As [`Self::try_run_for`], but stops the clock as soon as `should_stop` returns true. That lets
    /// an event loop outside the world answer an event at the moment at which it happens.
    pub fn try_run_until(
        &mut self,
        at_most: Duration,
        mut should_stop: impl FnMut() -> bool,
    ) -> Result<(), Violation> {
        let limit = self.now() + at_most;
        let mut tasks_at_this_time = 0;
        self.drain_devices();
        self.schedule_woken_programs();
        while self.out.violation.is_none() && !should_stop() {
            let Some(Scheduled { at, task, .. }) = self.out.env.scheduler.pop(limit) else {
                self.out.env.now = limit;
                break;
            };
            if at > self.now() {
                self.out.env.now = at;
                tasks_at_this_time = 0;
            } else {
                tasks_at_this_time += 1;
            }
            if tasks_at_this_time > MAX_TASKS_AT_ONE_TIME {
                let detail = "a machine does not let time pass".into();
                self.out.report_violation(Promise::Sound, detail);
            }
            self.run_task(task);
            self.schedule_woken_programs();
        }
        match &self.out.violation {
            Some(violation) => Err(violation.clone()),
            None => Ok(()),
        }
    }

    /// Runs for the five seconds in which healthy clients connect and their subscriptions go live.
    #[track_caller]
    pub fn settle(&mut self) {
        self.run_for(STARTUP_TIME);
    }

    fn next_payload(&mut self) -> Bytes {
        self.payload_count += 1;
        format!("message {:07}", self.payload_count).into()
    }

    /// Relays a message from elsewhere on the network to every node.
    fn publish_on(&mut self, topic: PubsubTopic, message: WakuMessage) -> MessageHash {
        let copy = self.out.ledger.record(self.out.env.now, None, topic, message);
        let data = self.out.ledger.copy(copy).data.clone();
        node::flood(&mut self.out, &mut self.rng, None, copy, data);
        self.out.ledger.copy(copy).hash
    }

    fn run_task(&mut self, task: Task) {
        match task {
            Task::Net(task) => self.out.net.run(&mut self.out.env, task),
            Task::Node(node, task) => self.nodes[node.0].run(&mut self.out, *task),
            Task::Device(client, task) => self.devices[client.0].run(&mut self.out, task),
            Task::Inject(fault, duration) => self.inject_for(fault, duration),
            Task::Lift(fault) => self.lift(fault),
        }
        self.dispatch_arrivals();
    }

    /// One application can wake another through something that the test has given to both.
    fn schedule_woken_programs(&mut self) {
        for (index, device) in self.devices.iter().enumerate() {
            if device.is_program_woken() {
                let task = Task::Device(ClientId(index), device::Task::RunProgram);
                self.out.env.schedule_after(Duration::ZERO, task);
            }
        }
    }

    /// Hands a fault that has just been injected or lifted to the part of the world that it concerns.
    fn handle_fault(&mut self, fault: Fault) {
        self.out.env.trace(fault);
        if let Fault::Reset(client) | Fault::HalfReset(client) | Fault::SilentBreak(client) = fault
        {
            self.out.net.break_connections(client, fault);
        } else {
            match fault.scope() {
                Scope::Node(node) => self.nodes[node.0].handle_fault(&mut self.out, fault),
                Scope::Client(client) | Scope::Pair(client, _) => {
                    self.devices[client.0].handle_fault(&mut self.out, fault);
                }
            }
        }
        self.dispatch_arrivals();
    }

    /// Carries out what the test's calls on the clients have caused since the world last ran.
    fn drain_devices(&mut self) {
        for device in &mut self.devices {
            device.drain(&mut self.out);
        }
        self.dispatch_arrivals();
    }

    /// Hands all that the network has to the hosts, until they cause nothing more at the present time.
    fn dispatch_arrivals(&mut self) {
        while let Some(Arrival { host, input }) = self.out.net.poll_arrival() {
            match host {
                Host::Node(node) => self.give_to_node(node, input),
                Host::Client(RAW_PEER) => self.raw_peer.handle(&mut self.out, input),
                Host::Client(client) => self.give_to_device(client, input),
            }
        }
    }

    fn give_to_node(&mut self, node: NodeId, input: Input) {
        let node = &mut self.nodes[node.0];
        match input {
            Input::Event(event) => node.handle(&mut self.out, event),
            Input::Gossip(connection, rpc) => node.handle_rpc(&mut self.out, connection, rpc),
        }
    }

    fn give_to_device(&mut self, client: ClientId, input: Input) {
        let device = &mut self.devices[client.0];
        match input {
            Input::Event(event) => device.handle(&mut self.out, event),
            Input::Gossip(connection, rpc) => device.handle_rpc(&mut self.out, connection, rpc),
        }
        // As with a real adapter, the client gets all the events that are ready before it is polled.
        if !self.out.net.is_next_arrival_for(Host::Client(client)) {
            device.drain(&mut self.out);
        }
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("World")
            .field("seed", &self.out.env.seed)
            .field("now", &self.out.env.now)
            .field("faults", &self.out.env.faults)
            .finish_non_exhaustive()
    }
}
