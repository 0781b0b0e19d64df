//! A simulated client. It drives the same `Endpoint` as an adapter does, and the oracle checks it.

mod carrier;
mod channels;
mod checks;
mod choices;
mod clock;
mod commands;
mod gossip;
mod hosting;
mod lifecycle;
mod log;
mod process;
mod proving;
mod relay;
mod renewals;
mod room;
mod session;
mod spec;
mod subscriptions;
mod updates;

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use waku_machine::endpoint::ChannelKey;
use waku_machine::proto::Bootstrap;
use waku_machine::{Client, Config, ConnectionId, Event, Network, QueryId};

use self::clock::Clock;
use self::gossip::Gossip;
use self::hosting::Hosted;
use self::lifecycle::{Disk, Stage};
use self::log::Log;
pub use self::log::Request;
use self::process::Process;
use self::renewals::Renewals;
use self::room::Room;
pub use self::session::Session;
pub use self::spec::{Application, ClientSpec};
use self::subscriptions::Subscription;
use crate::env::{self, Outside};
use crate::fault::Fault;
use crate::names::{ClientId, NodeId};
use crate::net::{Adapter, Rpc};
use crate::oracle::{Oracle, ensure};
use crate::scheduler::Timer;
use crate::tap::Sniffer;

/// Something that a device has to do later. A task with a `run` is dropped if that run of the
/// process has ended by then.
#[derive(Debug)]
pub(crate) enum Task {
    /// The endpoint's deadline may have come.
    Timeout,
    /// The disk has finished a write.
    Saved { run: u64 },
    /// The time that the application gave to [`Session::wake_after`] has passed.
    WakeApplication { run: u64 },
    /// The device's program has been woken from outside.
    RunProgram,
    /// A DNS lookup or a proof is ready.
    Answer { run: u64, event: Box<Event> },
    /// This event came from the network while the device slept.
    Handle(Box<Event>),
    /// A node's gossipsub sent this while the device slept.
    Gossip(ConnectionId, Box<Rpc>),
}

/// The computer or phone on which one client runs. It outlives the client's processes.
pub(crate) struct Device {
    id: ClientId,
    config: Config,
    /// Whether the client checks each call for a missed wake-up.
    is_audited: bool,
    /// The nodes whose addresses the client has been given, or can find in its DNS tree.
    known_nodes: Vec<NodeId>,
    rng: Rng,
    /// `None` while the client has been killed or has quit, and always if it has a program.
    pub(crate) process: Option<Process>,
    /// The program that drives the client in the simulator's place, if there is one.
    hosted: Option<Hosted>,
    /// The number of the present run of the process, which is how many earlier ones have ended.
    run: u64,
    stage: Stage,
    clock: Clock,
    /// `None` if the client has no storage.
    disk: Option<Disk>,
    timer: Timer,
    /// `None` while the device is awake.
    asleep_since: Option<Duration>,
    /// When the process started or the device last woke, whichever is later.
    awake_since: Duration,
    /// The tasks that fell due while the device slept.
    missed_in_sleep: Vec<Task>,
    subscriptions: Vec<Subscription>,
    /// The queries that may have an item for the application.
    readable_queries: Vec<QueryId>,
    /// The channels that may have an item for the application.
    readable_channels: BTreeSet<ChannelKey>,
    room: Room,
    /// The test's own logic, if it has any. It is taken out of here while it is being called.
    pub(crate) application: Option<Box<dyn Application>>,
    /// The [choices](Fault::is_choice) that the present process has been told of.
    choices: Vec<Fault>,
    gossip: Gossip,
    /// The root to which the path leads that its RLN prover has.
    cached_root: u64,
    sniffer: Sniffer,
    renewals: Renewals,
    pub(crate) oracle: Oracle,
    last_periodic_check: Duration,
    pub(crate) log: Log,
}

impl Device {
    /// Makes a device, and starts its client.
    pub(crate) fn new(
        out: &mut Outside,
        id: ClientId,
        spec: ClientSpec,
        network: &Network,
    ) -> Self {
        let known_nodes = spec.nodes.unwrap_or_else(|| out.node_ids().collect());
        let mut config = Config::new(network.clone());
        if let Some(tree) = spec.tree {
            config = config.bootstrap(Bootstrap::Tree(tree));
        } else {
            for node in &known_nodes {
                config = config.peer(out.directory.address(*node));
            }
        }
        let protocols = Client::INBOUND_PROTOCOLS.to_vec();
        let adapter = Adapter { negotiates_lazily: spec.lazy, protocols, ..Adapter::default() };
        out.net.attach_client(id, adapter);
        let config = (spec.configure)(config);
        // As a choice, the mode is known to the oracle, and ends with the faults.
        if config.get_low_power() {
            out.fault_history.begin(out.env.now, Fault::LowPower(id));
            out.env.faults.insert(Fault::LowPower(id));
        }
        let mut device = Self {
            id,
            config: config.low_power(false),
            is_audited: spec.audited,
            known_nodes,
            rng: out.env.seed.rng("client", id.0),
            process: None,
            hosted: spec.program.map(Hosted::new),
            run: 0,
            stage: Stage::Running,
            clock: Clock::new(id, out.env.now),
            disk: spec.storage.then(Disk::default),
            timer: Timer::default(),
            asleep_since: None,
            awake_since: out.env.now,
            missed_in_sleep: Vec::new(),
            subscriptions: Vec::new(),
            readable_queries: Vec::new(),
            readable_channels: BTreeSet::new(),
            room: Room::default(),
            application: spec.application,
            choices: Vec::new(),
            gossip: Gossip::default(),
            cached_root: 0,
            sniffer: Sniffer::default(),
            renewals: Renewals::default(),
            oracle: Oracle::new(spec.storage),
            last_periodic_check: out.env.now,
            log: Log { recording: spec.recorded.then(Vec::new), ..Log::default() },
        };
        device.start(out);
        device.sync_choices(out);
        device
    }

    /// Takes an event from the network. [`Self::drain`] must follow.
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
                // The client counts its queued writes as sent, so the sniffer must see them before
                // the close.
                self.carry_out_commands(out);
                self.gossip.handle_closed(connection);
            }
            _ => {}
        }
        self.give_to_client(out, event);
        self.flush_gossip(out);
    }

    fn give_to_client(&mut self, out: &mut Outside, event: Event) {
        self.sniffer.event(&event);
        self.observe_traffic(out);
        self.handle_in_process(out, event);
    }

    pub(crate) fn run(&mut self, out: &mut Outside, task: Task) {
        if let Task::Timeout = task {
            let is_due = self.timer.fire(out.env.now);
            if !is_due {
                return;
            }
        }
        if self.asleep_since.is_some() {
            self.missed_in_sleep.push(task);
            return;
        }
        match task {
            Task::Timeout => self.handle_timeout(out),
            Task::RunProgram => {}
            Task::Handle(event) => self.handle(out, *event),
            Task::Gossip(connection, rpc) => self.handle_rpc(out, connection, *rpc),
            Task::Saved { run } if run == self.run => self.handle_saved(out),
            Task::WakeApplication { run } if run == self.run => {
                self.call_application(out, |application, session| application.wake(session));
            }
            Task::Answer { run, event } if run == self.run => self.handle(out, *event),
            Task::Saved { .. } | Task::WakeApplication { .. } | Task::Answer { .. } => return,
        }
        self.drain(out);
    }

    /// Takes all that the endpoint has to give, and arms the timer for its next deadline.
    pub(crate) fn drain(&mut self, out: &mut Outside) {
        if self.asleep_since.is_some() {
            return;
        }
        if self.has_program() {
            return self.run_program(out);
        }
        while self.step(out) {}
        self.check_after_drain(out);
        self.save(out);
        self.check_room_after_drain(out);
        self.exit_if_closed(out);
        self.collect_recording();
        self.arm_timer(out);
        self.check_periodically(out);
    }

    /// Carries out all commands, and then does the most urgent other work. Returns false if there
    /// was none.
    fn step(&mut self, out: &mut Outside) -> bool {
        self.carry_out_commands(out);
        self.take_update(out)
            || self.run_cipher_task(out)
            || self.read_subscription(out)
            || self.read_query(out)
            || self.read_channel(out)
    }

    fn collect_recording(&mut self) {
        let Some(process) = &mut self.process else { return };
        let Some(recording) = &mut self.log.recording else { return };
        while let Some(chunk) = process.poll_recording() {
            recording.extend_from_slice(&chunk);
        }
    }

    fn arm_timer(&mut self, out: &mut Outside) {
        let Some(process) = &self.process else { return };
        let Some(deadline) = process.endpoint.poll_timeout() else { return };
        let delay = deadline.since(self.clock.read(&out.env).monotonic());
        let needs_task = self.timer.arm(out.env.now + delay);
        if needs_task {
            self.schedule(out, delay, Task::Timeout);
        }
    }

    /// The timer may fire early, so the endpoint is called only if its deadline has really come.
    fn handle_timeout(&mut self, out: &mut Outside) {
        let now = self.clock.read(&out.env);
        let is_due = |process: &Process| {
            process.endpoint.poll_timeout().is_some_and(|at| at <= now.monotonic())
        };
        let Some(process) = self.process.as_mut().filter(|process| is_due(process)) else { return };
        process.endpoint.handle_timeout(now);
        self.log.wake_ups += 1;
        let is_still_due = is_due(process);
        self.check(out, |_, _| {
            ensure!(!is_still_due, Sound, "has a deadline that is not after its last timeout");
            Ok(())
        });
    }

    fn schedule(&self, out: &mut Outside, delay: Duration, task: Task) {
        out.env.schedule_after(delay, env::Task::Device(self.id, task));
    }
}
