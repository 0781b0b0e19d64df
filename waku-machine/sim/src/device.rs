//! A simulated client: the real machine, driven as an adapter would, with the oracle looking on.

mod carrier;
mod choices;
mod clock;
mod gossip;
mod life;
mod log;
mod relay;
mod session;
mod spec;

use std::task::Poll;
use std::time::Duration;

use fastrand::Rng;
use waku_machine::proto::{self, ContentTopic, PeerId};
use waku_machine::{
    Client, Command, Config, ConnectionId, Event, Identity, Interest, Item, Network, Notification,
    QueryId, SubscriptionId, Warning,
};

use self::clock::Clock;
use self::gossip::Gossip;
use self::life::{Disk, Stage};
use self::log::Log;
pub use self::log::Request;
pub use self::session::Session;
pub use self::spec::{Application, ClientSpec};
use crate::agenda::Alarm;
use crate::env::{self, Outside};
use crate::fault::Fault;
use crate::names::{ClientId, Host, NodeId, secs};
use crate::net::{Adapter, Rpc};
use crate::oracle::{self, Oracle, Promise, Verdict, View, ensure};
use crate::tap::{Seen, Tap};

/// How often the sizes of the client's tables are checked, while it is busy.
const AUDIT_PERIOD: Duration = secs(1);
const DNS_ROUND_TRIP: Duration = Duration::from_millis(20);
const PROVING_TIME: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(crate) enum Task {
    Wake,
    /// Each names the run of the client that it is for.
    Saved(u64),
    WakeApplication(u64),
    Answer(u64, Box<Event>),
    /// Something that the network did while the device slept.
    Handle(Box<Event>),
    Gossip(ConnectionId, Box<Rpc>),
}

#[derive(Debug)]
struct Subscription {
    id: SubscriptionId,
    interest: Interest,
    topics: Vec<ContentTopic>,
    /// Whether it is made again after a restart.
    is_kept: bool,
    is_readable: bool,
}

pub(crate) struct Device {
    id: ClientId,
    config: Config,
    is_audited: bool,
    known: Vec<NodeId>,
    rng: Rng,
    /// `None` while there is no process.
    pub(crate) machine: Option<Client>,
    /// How many processes have ended.
    run: u64,
    stage: Stage,
    clock: Clock,
    disk: Option<Disk>,
    alarm: Alarm,
    asleep_since: Option<Duration>,
    awake_since: Duration,
    /// What fell due during sleep.
    overdue: Vec<Task>,
    subscriptions: Vec<Subscription>,
    readable_queries: Vec<QueryId>,
    pub(crate) application: Option<Box<dyn Application>>,
    /// Those [choices](Fault::is_choice) that the machine has been told of.
    choices: Vec<Fault>,
    gossip: Gossip,
    tap: Tap,
    pub(crate) oracle: Oracle,
    audited_at: Duration,
    pub(crate) log: Log,
}

impl Device {
    pub(crate) fn new(
        out: &mut Outside,
        id: ClientId,
        spec: ClientSpec,
        network: &Network,
    ) -> Self {
        let known = spec.nodes.unwrap_or_else(|| (0..out.nodes.len()).map(NodeId).collect());
        let config = Config::new(network.clone());
        let config = match spec.tree {
            Some(tree) => config.bootstrap(proto::Bootstrap::Tree(tree)),
            None => {
                known.iter().map(|node| out.directory.address(*node)).fold(config, Config::peer)
            }
        };
        let protocols = Client::INBOUND_PROTOCOLS.to_vec();
        let adapter = Adapter { lazy: spec.lazy, protocols, ..Adapter::default() };
        out.net.attach(Host::Client(id), adapter, Duration::ZERO);
        let mut device = Self {
            id,
            config: (spec.configure)(config),
            is_audited: spec.audited,
            known,
            rng: out.env.seed.rng("client", id.0),
            machine: None,
            run: 0,
            stage: Stage::Running,
            clock: Clock::new(id, out.env.now),
            disk: spec.storage.then(Disk::default),
            alarm: Alarm::default(),
            asleep_since: None,
            awake_since: out.env.now,
            overdue: Vec::new(),
            subscriptions: Vec::new(),
            readable_queries: Vec::new(),
            application: spec.application,
            choices: Vec::new(),
            gossip: Gossip::default(),
            tap: Tap::default(),
            oracle: Oracle::default(),
            audited_at: out.env.now,
            log: Log { recording: spec.recorded.then(Vec::new), ..Log::default() },
        };
        device.oracle.receipts.has_storage = spec.storage;
        device.start(out);
        device
    }

    /// Takes what the network did. [`Self::drain`] must follow.
    pub(crate) fn handle(&mut self, out: &mut Outside, event: Event) {
        if self.asleep_since.is_some() {
            return self.overdue.push(Task::Handle(Box::new(event)));
        }
        match event {
            Event::Connected { connection, peer } if self.config.get_relay() => {
                self.gossip.handle_connected(connection, peer);
            }
            Event::Closed { connection, .. } => {
                // The tap must see what the machine takes to have been written there.
                self.carry_out_all(out);
                self.gossip.handle_closed(connection);
            }
            _ => {}
        }
        self.feed(out, event);
        self.pump(out);
    }

    fn feed(&mut self, out: &mut Outside, event: Event) {
        self.tap.event(&event);
        self.report(out);
        if let Some(machine) = &mut self.machine {
            machine.handle(self.clock.read(&out.env), event);
        }
    }

    pub(crate) fn run(&mut self, out: &mut Outside, task: Task) {
        match task {
            Task::Wake if !self.alarm.ring(out.env.now) => return,
            task if self.asleep_since.is_some() => return self.overdue.push(task),
            Task::Wake => self.handle_timeout(out),
            Task::Handle(event) => self.handle(out, *event),
            Task::Gossip(connection, rpc) => self.handle_rpc(out, connection, *rpc),
            Task::Saved(run) if run == self.run => self.handle_saved(out),
            Task::WakeApplication(run) if run == self.run => {
                self.tell(out, |application, session| application.wake(session));
            }
            Task::Answer(run, event) if run == self.run => self.handle(out, *event),
            Task::Saved(_) | Task::WakeApplication(_) | Task::Answer(..) => return,
        }
        self.drain(out);
    }

    /// Takes all that the machine has to give, and sets the alarm for its next deadline.
    pub(crate) fn drain(&mut self, out: &mut Outside) {
        if self.asleep_since.is_some() {
            return;
        }
        loop {
            self.carry_out_all(out);
            if let Some(notification) = self.machine.as_mut().and_then(Client::poll_notification) {
                self.notify(out, notification);
            } else if !self.read_subscription(out) && !self.read_query(out) {
                break;
            }
        }
        let held = self.gossip.held();
        if held > 0 || !self.choices.is_empty() {
            self.check(out, |_, view| {
                ensure!(held == 0, NoLeak, "has left {held} relayed messages without a verdict");
                oracle::check_connections(view)
            });
        }
        self.save(out);
        if let (Some(machine), Some(recording)) = (&mut self.machine, &mut self.log.recording) {
            std::iter::from_fn(|| machine.poll_recording())
                .for_each(|it| recording.extend_from_slice(&it));
        }
        let Some(machine) = &self.machine else { return };
        if let Some(deadline) = machine.poll_timeout()
            && let delay = deadline.since(self.clock.read(&out.env).monotonic())
            && self.alarm.set(out.env.now + delay)
        {
            self.schedule(out, delay, Task::Wake);
        }
        if out.env.now >= self.audited_at + AUDIT_PERIOD {
            self.audited_at = out.env.now;
            let (stats, subscriptions) = (machine.stats(), self.subscriptions.len());
            let topics = self.subscriptions.iter().map(|it| it.topics.len()).sum();
            self.check(out, |oracle, view| {
                oracle.audit_sends(view)?;
                oracle.conduct.audit(view, &stats, oracle.sends.pending(), (subscriptions, topics))
            });
        }
    }

    /// Every topic that it is subscribed to.
    pub(crate) fn topics(&self) -> Vec<(proto::PubsubTopic, ContentTopic)> {
        let mut topics = Vec::new();
        for Subscription { interest, topics: contents, .. } in &self.subscriptions {
            for content in contents {
                let routed = || self.config.network().route(content).ok();
                let pubsub = interest.get_pubsub_topic().cloned().or_else(routed);
                topics.extend(pubsub.map(|pubsub| (pubsub, content.clone())));
            }
        }
        topics.sort();
        topics.dedup();
        topics
    }

    /// The checks for the end of a run, after [`oracle::IDLE`].
    pub(crate) fn finish(&mut self, out: &mut Outside) {
        let Some(stats) = self.machine.as_ref().map(Client::stats) else { return };
        let topics = self.topics();
        // An application may have work of its own.
        let requests =
            if self.application.is_some() { Vec::new() } else { self.log.requests.clone() };
        self.check(out, |oracle, view| {
            oracle.sends.finish(view)?;
            oracle.queries.finish()?;
            oracle.receipts.finish(view)?;
            oracle::check_leaks(view, &stats)?;
            oracle::check_idling(view, &oracle.conduct, &requests, &topics)
        });
    }

    fn handle_timeout(&mut self, out: &mut Outside) {
        let now = self.clock.read(&out.env);
        let is_due =
            |machine: &Client| machine.poll_timeout().is_some_and(|at| at <= now.monotonic());
        let Some(machine) = self.machine.as_mut().filter(|machine| is_due(machine)) else { return };
        machine.handle_timeout(now);
        self.log.wake_ups += 1;
        let is_still_due = is_due(machine);
        self.check(out, |_, _| {
            ensure!(!is_still_due, Sound, "has a deadline that is not after its last timeout");
            Ok(())
        });
    }

    fn carry_out_all(&mut self, out: &mut Outside) {
        while let Some(command) = self.machine.as_mut().and_then(Client::poll_command) {
            self.carry_out(out, command);
        }
    }

    fn carry_out(&mut self, out: &mut Outside, command: Command) {
        if !self.choices.is_empty() {
            self.check(out, |_, view| oracle::check_command(view, &command));
        }
        self.tap.command(out.env.now, &command);
        self.report(out);
        match command {
            Command::Dial { connection, address, identity } => {
                let from = (self.id, self.peer_id(identity));
                out.net.dial(&mut out.env, from, connection, out.directory.find(&address));
            }
            Command::Resolve { errand, name } => {
                let Some(zone) = &out.directory.zone else { return };
                let texts = Ok(zone.get(&name).cloned().into_iter().collect());
                let answer = Event::Resolved { errand, texts };
                self.schedule(out, DNS_ROUND_TRIP, Task::Answer(self.run, Box::new(answer)));
            }
            Command::Prove { errand, topic, message } => {
                let proof = Some(oracle::proof_of(&topic, &message));
                let answer = Event::Proved { errand, proof };
                self.schedule(out, PROVING_TIME, Task::Answer(self.run, Box::new(answer)));
            }
            Command::Relay(command) => self.relay(out, command),
            Command::Disconnect { connection } => {
                out.net.command(&mut out.env, Host::Client(self.id), command);
                self.gossip.handle_closed(connection);
                self.pump(out);
            }
            command => out.net.command(&mut out.env, Host::Client(self.id), command),
        }
    }

    fn notify(&mut self, out: &mut Outside, notification: Notification) {
        out.env.trace((self.id, std::mem::discriminant(&notification)));
        match &notification {
            Notification::Readable(id) => {
                let readable = self.subscriptions.iter_mut().filter(|s| s.id == *id);
                return readable.for_each(|subscription| subscription.is_readable = true);
            }
            Notification::HistoryReadable(id) => return self.readable_queries.push(*id),
            Notification::Delivery(id, progress) => {
                self.oracle.throughput.progress(*id, progress);
                self.check(out, |oracle, view| oracle.sends.progress(view, *id, progress));
            }
            Notification::Warning(Warning::ClockMayBeOff) => {
                self.check(out, |_, view| oracle::check_clock_warning(view))
            }
            Notification::Closed => self.stage = Stage::Closed,
            _ => {}
        }
        if let Some(timeline) = &mut out.timeline {
            timeline.add_notification(out.env.now, self.id, &notification);
        }
        self.tell(out, |application, session| application.notification(session, &notification));
        self.log.notifications.push((out.env.now, notification));
    }

    /// Returns false if there was nothing to ask for.
    fn read_subscription(&mut self, out: &mut Outside) -> bool {
        let Some(subscription) = self.subscriptions.iter_mut().find(|s| s.is_readable) else {
            return false;
        };
        let is_reading =
            self.stage == Stage::Running && !out.env.faults.has(Fault::SlowConsumer(self.id));
        let Some(machine) = self.machine.as_mut().filter(|_| is_reading) else { return false };
        let (id, now) = (subscription.id, self.clock.read(&out.env));
        let Some(item) = machine.poll_received(now, id) else {
            subscription.is_readable = false;
            self.oracle.held.emptied();
            return true;
        };
        self.check(out, |oracle, view| {
            oracle.held.read(view, &item)?;
            oracle.receipts.delivered(view, id, &item)
        });
        self.note(out, &item);
        self.tell(out, |application, session| application.item(session, id, &item));
        if let Some(machine) = &mut self.machine {
            machine.acknowledge(now, id);
        }
        self.log.items.push((out.env.now, item));
        true
    }

    /// Returns false if there was nothing to ask for.
    fn read_query(&mut self, out: &mut Outside) -> bool {
        let (Some(id), Some(machine)) = (self.readable_queries.pop(), &mut self.machine) else {
            return false;
        };
        let Poll::Ready(item) = machine.poll_history(self.clock.read(&out.env), id) else {
            return true;
        };
        self.check(out, |oracle, view| oracle.queries.yielded(view, id, item.as_ref()));
        if let Some(item) = &item {
            self.readable_queries.push(id);
            self.note(out, item);
        }
        self.tell(out, |application, session| application.history(session, id, item.as_ref()));
        self.log.history.push((id, item));
        true
    }

    fn note(&self, out: &mut Outside, item: &Item) {
        out.env.trace((
            self.id,
            if let Item::Message(message) = item { Some(message.hash()) } else { None },
        ));
        if let Some(timeline) = &mut out.timeline {
            timeline.add_item(out.env.now, self.id, item);
        }
    }

    /// Hands on what the tap has seen.
    fn report(&mut self, out: &mut Outside) {
        if self.tap.seen.is_empty() {
            return;
        }
        let (mut all, now) = (std::mem::take(&mut self.tap.seen), out.env.now);
        for seen in all.drain(..) {
            match seen {
                Seen::Dialled(peer) => {
                    self.log.dials.extend(NodeId::of(peer).map(|node| (now, node)))
                }
                Seen::Opened { peer, protocol, .. } => {
                    self.log.requests.extend(NodeId::of(peer).map(|node| Request {
                        at: now,
                        node,
                        protocol,
                    }));
                }
                _ => {}
            }
            if let Some(node) = oracle::rate_limiter(&seen) {
                out.weather.note(Some(self.id), Some(node), now, now + secs(1));
            }
            if let Some(node) = oracle::large_upload(&seen) {
                out.weather.note_upload(now, self.id, node);
            }
            if let Some(timeline) = &mut out.timeline {
                timeline.add_seen(now, self.id, &seen);
            }
            self.check(out, |oracle, view| oracle.observe(view, &seen));
        }
        self.tap.seen = all;
    }

    fn check(&mut self, out: &mut Outside, check: impl FnOnce(&mut Oracle, View) -> Verdict) {
        let wall = self.clock.read(&out.env).wall();
        let view = View {
            out,
            client: self.id,
            config: &self.config,
            known: &self.known,
            has_storage: self.disk.is_some(),
            choices: &self.choices,
            wall,
        };
        if let Err((promise, detail)) = check(&mut self.oracle, view) {
            self.violate(out, promise, &detail);
        }
    }

    pub(crate) fn violate(&self, out: &mut Outside, promise: Promise, detail: &str) {
        out.violate(promise, format!("{} {detail}", self.id));
    }

    fn tell(&mut self, out: &mut Outside, call: impl FnOnce(&mut dyn Application, &mut Session)) {
        if self.is_running()
            && let Some(mut application) = self.application.take()
        {
            call(application.as_mut(), &mut Session { device: self, out, is_application: true });
            self.application = Some(application);
        }
    }

    /// An adapter derives its keys from a secret that does not outlive the process. A fixed identity, which
    /// is number zero, is the application's key and does.
    fn peer_id(&self, identity: Identity) -> PeerId {
        let run = if identity.to_bytes() == [0; 8] { 0 } else { self.run };
        let parts = [(self.id.0 as u64).to_be_bytes(), run.to_be_bytes(), identity.to_bytes()];
        PeerId::from_bytes(&[&[0, 24], parts.as_flattened()].concat()).expect("24 bytes follow")
    }

    fn schedule(&self, out: &mut Outside, delay: Duration, task: Task) {
        out.env.after(delay, env::Task::Device(self.id, task));
    }
}
