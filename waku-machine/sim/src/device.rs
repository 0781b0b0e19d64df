//! A simulated client. It drives the same `Endpoint` as an adapter does, and the oracle checks it.

mod carrier;
mod channels;
mod checks;
mod choices;
mod clock;
mod gossip;
mod life;
mod log;
mod process;
mod relay;
mod session;
mod spec;
mod subscriptions;

use std::collections::BTreeSet;
use std::task::Poll;
use std::time::Duration;

use fastrand::Rng;
use waku_machine::endpoint::{ChannelKey, Update};
use waku_machine::proto::{self, PeerId};
use waku_machine::{
    Client, Command, Config, ConnectionId, Event, Identity, Network, Notification, QueryId,
};

use self::clock::Clock;
use self::gossip::Gossip;
use self::life::{Disk, Stage};
use self::log::Log;
pub use self::log::Request;
use self::process::Process;
pub use self::session::Session;
pub use self::spec::{Application, ClientSpec};
use self::subscriptions::Subscription;
use crate::agenda::Alarm;
use crate::env::{self, Outside};
use crate::fault::Fault;
use crate::names::{ClientId, Host, NodeId};
use crate::net::{Adapter, Rpc};
use crate::oracle::{self, Oracle, ensure};
use crate::tap::Tap;

/// How long a simulated name server takes to answer.
const DNS_ROUND_TRIP: Duration = Duration::from_millis(20);
/// How long a simulated RLN proof takes.
const PROVING_TIME: Duration = Duration::from_millis(500);

/// Something that a device has to do later. A task with a `run` is dropped if that run of the
/// process has ended by then.
#[derive(Debug)]
pub(crate) enum Task {
    /// The endpoint's deadline has come.
    Wake,
    /// The disk has finished a write.
    Saved { run: u64 },
    /// The time that the application gave to [`Session::wake_after`] has passed.
    WakeApplication { run: u64 },
    /// A DNS lookup or a proof is ready.
    Answer { run: u64, event: Box<Event> },
    /// The network did this while the device slept.
    Handle(Box<Event>),
    /// A node's gossipsub sent this while the device slept.
    Gossip(ConnectionId, Box<Rpc>),
}

pub(crate) struct Device {
    id: ClientId,
    config: Config,
    is_audited: bool,
    /// The nodes that the client has been told of.
    known: Vec<NodeId>,
    rng: Rng,
    /// `None` while there is no process.
    pub(crate) machine: Option<Process>,
    /// How many processes have ended.
    run: u64,
    stage: Stage,
    clock: Clock,
    disk: Option<Disk>,
    alarm: Alarm,
    asleep_since: Option<Duration>,
    awake_since: Duration,
    /// The tasks that fell due while the device slept.
    missed_in_sleep: Vec<Task>,
    subscriptions: Vec<Subscription>,
    readable_queries: Vec<QueryId>,
    readable_channels: BTreeSet<ChannelKey>,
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
            missed_in_sleep: Vec::new(),
            subscriptions: Vec::new(),
            readable_queries: Vec::new(),
            readable_channels: BTreeSet::new(),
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
            self.missed_in_sleep.push(Task::Handle(Box::new(event)));
            return;
        }
        match event {
            Event::Connected { connection, peer } if self.config.get_relay() => {
                self.gossip.handle_connected(connection, peer);
            }
            Event::Closed { connection, .. } => {
                // The client counts its queued writes as sent, so the tap must see them before the close.
                self.carry_out_all(out);
                self.gossip.handle_closed(connection);
            }
            _ => {}
        }
        self.give_to_client(out, event);
        self.flush_gossip(out);
    }

    fn give_to_client(&mut self, out: &mut Outside, event: Event) {
        self.tap.event(&event);
        self.observe_tap(out);
        if let Some(machine) = &mut self.machine {
            machine.handle(self.clock.read(&out.env), event);
        }
    }

    pub(crate) fn run(&mut self, out: &mut Outside, task: Task) {
        if let Task::Wake = task {
            // A wake-up is void if the alarm has since been set to another time.
            let is_current = self.alarm.ring(out.env.now);
            if !is_current {
                return;
            }
        }
        if self.asleep_since.is_some() {
            self.missed_in_sleep.push(task);
            return;
        }
        match task {
            Task::Wake => self.handle_timeout(out),
            Task::Handle(event) => self.handle(out, *event),
            Task::Gossip(connection, rpc) => self.handle_rpc(out, connection, *rpc),
            Task::Saved { run } if run == self.run => self.handle_saved(out),
            Task::WakeApplication { run } if run == self.run => {
                self.tell(out, |application, session| application.wake(session));
            }
            Task::Answer { run, event } if run == self.run => self.handle(out, *event),
            Task::Saved { .. } | Task::WakeApplication { .. } | Task::Answer { .. } => return,
        }
        self.drain(out);
    }

    /// Takes all that the endpoint has to give, and sets the alarm for its next deadline.
    pub(crate) fn drain(&mut self, out: &mut Outside) {
        if self.asleep_since.is_some() {
            return;
        }
        while self.step(out) {}

        let unjudged = self.gossip.awaiting_verdict();
        if unjudged > 0 || !self.choices.is_empty() {
            self.check(out, |_, view| {
                ensure!(
                    unjudged == 0,
                    NoLeak,
                    "has left {unjudged} relayed messages without a verdict"
                );
                oracle::check_connections(view)
            });
        }
        self.save(out);
        if let (Some(process), Some(recording)) = (&mut self.machine, &mut self.log.recording) {
            while let Some(chunk) = process.poll_recording() {
                recording.extend_from_slice(&chunk);
            }
        }
        self.set_alarm(out);
        self.audit_if_due(out);
    }

    /// Carries out all commands, and then does the most urgent other work. Returns false if there
    /// was none.
    fn step(&mut self, out: &mut Outside) -> bool {
        self.carry_out_all(out);
        self.take_update(out)
            || self.run_cipher_task(out)
            || self.read_subscription(out)
            || self.read_query(out)
            || self.read_channel(out)
    }

    fn set_alarm(&mut self, out: &mut Outside) {
        let Some(process) = &self.machine else { return };
        let Some(deadline) = process.endpoint.poll_timeout() else { return };
        let delay = deadline.since(self.clock.read(&out.env).monotonic());
        let needs_task = self.alarm.set(out.env.now + delay);
        if needs_task {
            self.schedule(out, delay, Task::Wake);
        }
    }

    fn handle_timeout(&mut self, out: &mut Outside) {
        let now = self.clock.read(&out.env);
        let is_due = |process: &Process| {
            process.endpoint.poll_timeout().is_some_and(|at| at <= now.monotonic())
        };
        let Some(process) = self.machine.as_mut().filter(|process| is_due(process)) else { return };
        process.endpoint.handle_timeout(now);
        self.log.wake_ups += 1;
        let is_still_due = is_due(process);
        self.check(out, |_, _| {
            ensure!(!is_still_due, Sound, "has a deadline that is not after its last timeout");
            Ok(())
        });
    }

    fn carry_out_all(&mut self, out: &mut Outside) {
        self.observe_channel_calls(out);
        while let Some(command) = self.machine.as_mut().and_then(|process| process.poll_command()) {
            self.carry_out(out, command);
        }
    }

    fn carry_out(&mut self, out: &mut Outside, command: Command) {
        if !self.choices.is_empty() {
            self.check(out, |_, view| oracle::check_command(view, &command));
        }
        self.tap.command(out.env.now, &command);
        self.observe_tap(out);
        match command {
            Command::Dial { connection, address, identity } => {
                let from = (self.id, self.peer_id(identity));
                out.net.dial(&mut out.env, from, connection, out.directory.find(&address));
            }
            Command::Resolve { errand, name } => {
                let Some(zone) = &out.directory.zone else { return };
                let texts = Ok(zone.get(&name).cloned().into_iter().collect());
                let event = Box::new(Event::Resolved { errand, texts });
                self.schedule(out, DNS_ROUND_TRIP, Task::Answer { run: self.run, event });
            }
            Command::Prove { errand, topic, message } => {
                let proof = Some(oracle::proof_of(&topic, &message));
                let event = Box::new(Event::Proved { errand, proof });
                self.schedule(out, PROVING_TIME, Task::Answer { run: self.run, event });
            }
            Command::Relay(command) => self.relay(out, command),
            Command::Disconnect { connection } => {
                out.net.command(&mut out.env, Host::Client(self.id), command);
                self.gossip.handle_closed(connection);
                self.flush_gossip(out);
            }
            command => out.net.command(&mut out.env, Host::Client(self.id), command),
        }
    }

    /// Passes on the endpoint's next update. Returns false if it had none, and no channel called
    /// the client either.
    fn take_update(&mut self, out: &mut Outside) -> bool {
        let Some(process) = &mut self.machine else { return false };
        let update = process.endpoint.poll_update(self.clock.read(&out.env));
        let has_channel_called = self.observe_channel_calls(out);
        match update {
            None => return has_channel_called,
            Some(Update::Client(notification)) => self.notify(out, notification),
            Some(Update::ChannelProgress(key, id, progress)) => {
                self.tell(out, |application, session| {
                    application.channel_progress(session, key, &id, &progress);
                });
            }
            Some(Update::ChannelReadable(key)) => {
                self.readable_channels.insert(key);
            }
            Some(Update::ChannelGone(key)) => {
                if let Some(process) = &mut self.machine {
                    process.ciphers.remove(&key);
                }
            }
            Some(_) => {}
        }
        true
    }

    fn notify(&mut self, out: &mut Outside, notification: Notification) {
        out.env.trace((self.id, std::mem::discriminant(&notification)));
        match notification {
            Notification::Readable(id) => {
                if let Some(subscription) = self.subscription_mut(id) {
                    subscription.is_readable = true;
                }
                return;
            }
            Notification::HistoryReadable(id) => {
                self.readable_queries.push(id);
                return;
            }
            Notification::Closed => self.stage = Stage::Closed,
            _ => {}
        }
        self.observe_notification(out, &notification);
        self.tell(out, |application, session| application.notification(session, &notification));
        self.log.notifications.push((out.env.now, notification));
    }

    /// Whether the application takes the items of its subscriptions and channels.
    fn is_reading(&self, out: &Outside) -> bool {
        self.stage == Stage::Running && !out.env.faults.has(Fault::SlowConsumer(self.id))
    }

    /// Gives the application one item of a subscription. Returns false if none is readable.
    fn read_subscription(&mut self, out: &mut Outside) -> bool {
        let Some(index) = self.subscriptions.iter().position(|it| it.is_readable) else {
            return false;
        };
        if !self.is_reading(out) {
            return false;
        }
        let Some(machine) = &mut self.machine else { return false };
        let subscription = &mut self.subscriptions[index];
        let id = subscription.id;
        let now = self.clock.read(&out.env);
        let Some(item) = machine.poll_received(now, id) else {
            subscription.is_readable = false;
            self.oracle.held.emptied();
            return true;
        };
        self.check(out, |oracle, view| {
            oracle.held.read(view, &item)?;
            oracle.receipts.delivered(view, id, &item)
        });
        self.trace_item(out, &item);
        self.tell(out, |application, session| application.item(session, id, &item));
        if let Some(machine) = &mut self.machine {
            machine.acknowledge(now, id);
        }
        self.log.items.push((out.env.now, item));
        true
    }

    /// Gives the application one item of a query, or its end. Returns false if none is readable.
    fn read_query(&mut self, out: &mut Outside) -> bool {
        let Some(machine) = &mut self.machine else { return false };
        let Some(id) = self.readable_queries.pop() else { return false };
        let Poll::Ready(item) = machine.poll_history(self.clock.read(&out.env), id) else {
            return true;
        };
        self.observe_history(out, id, item.as_ref());
        if item.is_some() {
            self.readable_queries.push(id);
        }
        self.tell(out, |application, session| application.history(session, id, item.as_ref()));
        self.log.history.push((id, item));
        true
    }

    /// Calls the application, if there is one and it is running.
    fn tell(&mut self, out: &mut Outside, call: impl FnOnce(&mut dyn Application, &mut Session)) {
        if !self.is_running() {
            return;
        }
        let Some(mut application) = self.application.take() else { return };
        call(application.as_mut(), &mut Session { device: self, out, is_application: true });
        self.application = Some(application);
    }

    /// An adapter derives its keys from a secret that is new in each process, so peer ids change at a
    /// restart. Identity zero is the application's own key, which stays the same.
    fn peer_id(&self, identity: Identity) -> PeerId {
        let run = if identity.to_bytes() == [0; 8] { 0 } else { self.run };
        let parts = [(self.id.0 as u64).to_be_bytes(), run.to_be_bytes(), identity.to_bytes()];
        PeerId::from_bytes(&[&[0, 24], parts.as_flattened()].concat()).expect("24 bytes follow")
    }

    fn schedule(&self, out: &mut Outside, delay: Duration, task: Task) {
        out.env.after(delay, env::Task::Device(self.id, task));
    }
}
