//! A network of nodes and clients, in virtual time.

mod discovery;
mod inspect;
mod visitor;

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use fastrand::Rng;
use waku_machine::proto::{Bytes, MessageHash, PubsubTopic, WakuMessage};
use waku_machine::{Network, Outgoing, SendId, SubscriptionId};

use self::visitor::{VISITOR, Visitor};
use crate::device::{ClientSpec, Device, Session};
use crate::env::{Outside, Task};
use crate::fault::Fault;
use crate::names::{ClientId, Host, NodeId, Seed, secs, topic};
use crate::net::Arrival;
use crate::node::{Node, NodeSpec, Profile};
use crate::oracle::{IDLE, Promise, Violation};
use crate::timeline::Timeline;
use crate::weather::LONGEST_RECOVERY;

/// Long enough to dial, subscribe and look for what came in between, also over slow links.
const SETTLE: Duration = secs(5);
/// More steps than this without time passing are a loop.
const MAX_STEPS_AT_ONCE: u32 = 2_000_000;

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
    network: Network,
    nodes: Vec<Node>,
    devices: Vec<Device>,
    visitor: Visitor,
    rng: Rng,
    numbered: u64,
    injected: BTreeMap<String, u64>,
}

impl World {
    /// An empty world, on cluster 66 with 8 shards.
    pub fn new(seed: Seed) -> Self {
        Self {
            out: Outside::new(seed),
            network: Network::cluster(66, 8),
            nodes: Vec::new(),
            devices: Vec::new(),
            visitor: Visitor::default(),
            rng: seed.rng("world", 0),
            numbered: 0,
            injected: BTreeMap::new(),
        }
    }

    /// Sets the network of the nodes and clients that are added after this.
    pub fn with_network(self, network: Network) -> Self {
        Self { network, ..self }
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
        self.out.nodes.push(Profile::new(&spec, &self.network));
        self.nodes.push(Node::new(&mut self.out, id, spec, &self.network));
        self
    }

    /// Adds a client, and starts it.
    pub fn with_client(mut self, spec: ClientSpec) -> Self {
        let id = ClientId(self.devices.len());
        self.devices.push(Device::new(&mut self.out, id, spec, &self.network));
        self
    }

    /// A client that [is running](Self::is_running), for any call that an application could make.
    #[track_caller]
    pub fn client(&mut self, client: ClientId) -> Session<'_> {
        let device = &mut self.devices[client.0];
        assert!(device.is_running(), "{client} is asleep or not running: lift that fault first");
        Session { device, out: &mut self.out, is_application: false }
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
            let stamp = self.wall() + Duration::from_nanos(nanos);
            self.publish(
                WakuMessage::new(topic(content_topic), payload.clone()).with_timestamp(stamp),
            );
        }
        payloads
    }

    /// Lets something go wrong, until it is lifted.
    pub fn inject(&mut self, fault: Fault) {
        self.flush();
        *self.injected.entry(fault.kind()).or_default() += 1;
        self.out.weather.begin(self.out.env.now, fault);
        if !fault.happens_once() {
            self.out.env.faults.insert(fault);
        }
        self.apply(fault);
    }

    /// Lets something go wrong, and lifts it when the world has run for `duration`.
    pub fn inject_for(&mut self, fault: Fault, duration: Duration) {
        self.inject(fault);
        self.out.env.after(duration, Task::Lift(fault));
    }

    /// Ends a fault. Does nothing if it is not on.
    pub fn lift(&mut self, fault: Fault) {
        if self.out.env.faults.remove(fault) {
            self.out.weather.end(self.out.env.now, fault);
            self.apply(fault);
        }
    }

    /// Lets `duration` pass.
    #[track_caller]
    pub fn run_for(&mut self, duration: Duration) {
        if let Err(violation) = self.try_run_for(duration) {
            panic!("{violation}");
        }
    }

    /// As [`Self::run_for`], but stops at a violation and returns it.
    pub fn try_run_for(&mut self, duration: Duration) -> Result<(), Violation> {
        let (limit, mut steps_at_once) = (self.out.env.now + duration, 0);
        self.flush();
        while self.out.violation.is_none() {
            let Some((at, task)) = self.out.env.agenda.pop(limit) else {
                self.out.env.now = limit;
                break;
            };
            steps_at_once = if at > self.out.env.now { 0 } else { steps_at_once + 1 };
            if steps_at_once > MAX_STEPS_AT_ONCE {
                self.out.violate(Promise::Sound, "a machine does not let time pass".into());
            }
            self.out.env.now = at.max(self.out.env.now);
            match task {
                Task::Net(task) => self.out.net.run(&mut self.out.env, task),
                Task::Node(node, task) => self.nodes[node.0].run(&mut self.out, *task),
                Task::Device(client, task) => self.devices[client.0].run(&mut self.out, task),
                Task::Lift(fault) => self.lift(fault),
            }
            self.dispatch();
        }
        self.out.violation.clone().map_or(Ok(()), Err)
    }

    /// Runs for the five seconds in which healthy clients connect and their subscriptions go live.
    #[track_caller]
    pub fn settle(&mut self) {
        self.run_for(SETTLE);
    }

    /// Lifts every fault, gives the clients some minutes, and then checks what can only be checked
    /// at the end: that every send has ended, that nothing was lost, that messages come live again,
    /// and that nothing is leaked. An [`Application`](crate::Application) must have stopped sending.
    ///
    /// To test live delivery it publishes one message, `probe`, on each topic that is subscribed to.
    pub fn finish(&mut self) -> Result<(), Violation> {
        for fault in self.out.env.faults.iter().collect::<Vec<_>>() {
            self.lift(fault);
        }
        // A dead subscription can go on doing harm, and then the wait starts again.
        let give_up = self.now() + 8 * LONGEST_RECOVERY;
        loop {
            let sends =
                self.devices.iter().filter_map(|device| device.oracle.sends.last_deadline());
            let last_message = self.out.ledger.messages.last().map(|message| message.published_at);
            let quiet_since = last_message.unwrap_or_default().max(self.out.weather.calm_since());
            let until = sends.fold((quiet_since + LONGEST_RECOVERY).min(give_up), Ord::max);
            if self.now() > until {
                break;
            }
            self.try_run_for((until - self.now()).min(secs(30)) + secs(2))?;
        }
        let mut topics: Vec<_> = self.devices.iter().flat_map(Device::topics).collect();
        topics.sort();
        topics.dedup();
        // Gossipsub would take the same bytes on two shards for one message.
        for (nanos, (pubsub_topic, content_topic)) in (0..).zip(topics) {
            let stamp = self.wall() + Duration::from_nanos(nanos);
            self.publish_on(
                pubsub_topic,
                WakuMessage::new(content_topic, "probe").with_timestamp(stamp),
            );
        }
        self.try_run_for(SETTLE + IDLE)?;
        self.devices.iter_mut().for_each(|device| device.finish(&mut self.out));
        self.try_run_for(Duration::ZERO)
    }

    fn next_payload(&mut self) -> Bytes {
        self.numbered += 1;
        format!("message {:07}", self.numbered).into()
    }

    fn publish_on(&mut self, topic: PubsubTopic, message: WakuMessage) -> MessageHash {
        let copy = self.out.ledger.enter(self.out.env.now, None, topic, message);
        let data = self.out.ledger.copies[copy].data.clone();
        self.out.flood(&mut self.rng, None, (copy, data));
        self.out.ledger.copies[copy].hash
    }

    fn apply(&mut self, fault: Fault) {
        self.out.env.trace(fault);
        match (fault, fault.scope()) {
            (Fault::Reset(client) | Fault::HalfReset(client) | Fault::SilentBreak(client), _) => {
                self.out.net.sever(client, fault);
            }
            (_, (None, Some(node))) => self.nodes[node.0].handle_fault(&mut self.out, fault),
            (_, (Some(client), _)) => self.devices[client.0].handle_fault(&mut self.out, fault),
            _ => {}
        }
        self.dispatch();
    }

    /// Carries out what calls from outside have caused.
    fn flush(&mut self) {
        self.devices.iter_mut().for_each(|device| device.drain(&mut self.out));
        self.dispatch();
    }

    fn dispatch(&mut self) {
        while let Some((host, arrival)) = self.out.net.poll_event() {
            let out = &mut self.out;
            match (host, arrival) {
                (Host::Node(node), Arrival::Event(event)) => self.nodes[node.0].handle(out, event),
                (Host::Node(node), Arrival::Gossip(id, rpc)) => {
                    self.nodes[node.0].handle_rpc(out, id, rpc)
                }
                (Host::Client(VISITOR), Arrival::Event(event)) => self.visitor.handle(out, event),
                (Host::Client(client), arrival) => {
                    let device = &mut self.devices[client.0];
                    match arrival {
                        Arrival::Event(event) => device.handle(out, event),
                        Arrival::Gossip(id, rpc) => device.handle_rpc(out, id, rpc),
                    }
                    if !out.net.has_event_for(host) {
                        device.drain(out);
                    }
                }
            }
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
