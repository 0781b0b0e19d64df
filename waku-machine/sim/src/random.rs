//! Runs that a seed makes up: the nodes, the settings, the traffic and the faults.

mod generate;
mod outline;
mod recorded;
mod seeds;
mod shrink;
mod step;
mod summary;

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use waku_machine::proto::enrtree::TreeUrl;
use waku_machine::rln::Allowance;
use waku_machine::{Config, Network};

pub(crate) use self::generate::draw_faults;
pub use self::seeds::{SeedFailure, check_seeds};
use self::step::{Action, Step};
pub use self::summary::Summary;
use crate::device::ClientSpec;
use crate::names::{ClientId, NodeId, Seed};
use crate::node::NodeSpec;
use crate::oracle::{Promise, Violation};
use crate::world::World;

/// A way in which one client of a scenario differs from the default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Setting {
    /// It saves its state, and restarts from it.
    Storage,
    /// Its adapter negotiates each protocol before it writes.
    EagerNegotiation,
    /// It is a relay client.
    Relay,
    /// It does not send a message again that a Store lacks.
    NoResends,
    /// It has the same peer id on every connection.
    FixedIdentity,
    /// Its `drop_rate` is one in ten.
    DropsATenth,
    /// Its pools have this many peers.
    PoolSize(usize),
    /// It keeps at most this many connections.
    MaxConnections(usize),
    /// It does not try again after a failed attempt.
    NoRetries,
    /// It does not ask a witness for its messages.
    NoConfirmation,
    /// It never re-timestamps a message.
    NoRestamping,
    /// Its subscriptions leave out its own messages.
    NoOwnMessages,
    /// Its sends have this time to live.
    TimeToLive(Duration),
    /// Its outbox holds only this many messages.
    OutboxCapacity(usize),
    /// Each of its subscriptions holds only this many messages.
    SubscriptionCapacity(usize),
    /// Its dedup table holds only this many hashes.
    DedupCapacity(usize),
    /// Its outbox and each of its subscriptions hold only this many bytes.
    ByteCapacity(usize),
    /// It attaches an RLN proof to each message.
    Proofs,
    /// It is an RLN member with this allowance.
    Member { limit: u32, epoch_seconds: u64 },
    /// As a member with storage, it sends in its first epoch without waiting for a fresh one.
    AssumesUnused,
    /// It is given a DNS tree in place of the nodes' addresses.
    Discovery,
    /// It checks after each call that no part has missed a wake-up.
    Audited,
    /// It keeps a recording of its latest run.
    Recorded,
}

/// A world and all that happens in it. It is shown as a list that a person can follow.
///
/// ```
/// use waku_sim::{Scenario, seed};
///
/// let scenario = Scenario::random(seed(7));
/// if let Some(violation) = scenario.run().violation() {
///     panic!("{violation}\n{}", scenario.shrink());
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scenario {
    seed: Seed,
    network: Network,
    /// The length of an RLN epoch, if the nodes check proofs.
    epoch_seconds: Option<u64>,
    nodes: Vec<NodeSpec>,
    /// The settings of each client.
    clients: Vec<Vec<Setting>>,
    /// What happens, in order of time.
    steps: Vec<Step>,
}

/// A scenario that has been run.
#[derive(Debug)]
pub struct Run {
    world: World,
    violation: Option<Violation>,
}

impl Scenario {
    /// Runs it to its end, or to the first violation. A panic in a machine is a violation too.
    pub fn run(&self) -> Run {
        self.run_in(World::new(self.seed))
    }

    /// As [`Self::run`], in a world that keeps a [`Timeline`](crate::Timeline).
    pub fn run_with_timeline(&self) -> Run {
        self.run_in(World::new(self.seed).with_timeline())
    }

    fn run_in(&self, empty_world: World) -> Run {
        let mut world = self.populate(empty_world);
        let violation = match catch_unwind(AssertUnwindSafe(|| self.play(&mut world))) {
            Ok(result) => result.err(),
            Err(panic) => Some(Violation {
                seed: self.seed,
                at: world.now(),
                promise: Promise::Sound,
                detail: format!("a panic: {}", panic_message(panic.as_ref()).escape_debug()),
            }),
        };
        Run { world, violation }
    }

    /// Adds the scenario's nodes and clients to an empty world.
    fn populate(&self, world: World) -> World {
        let mut world = world.with_network(self.network.clone());
        if let Some(seconds) = self.epoch_seconds {
            world = world.requiring_proofs(seconds);
        }
        let has_discovery = self.clients.iter().any(|it| it.contains(&Setting::Discovery));
        for node in &self.nodes {
            world = world.with_node(node.clone().peer_exchange(has_discovery));
        }
        let tree = has_discovery.then(|| world.announce_nodes());
        for settings in &self.clients {
            world = world.with_client(client_spec(settings, tree.as_ref()));
        }
        world
    }

    /// Plays each step at its time, lets the last fault run its course, and finishes the world.
    fn play(&self, world: &mut World) -> Result<(), Violation> {
        let mut end = Duration::ZERO;
        for step in &self.steps {
            // An application can make several calls in the room before its client acts on any.
            let is_at_once = matches!(step.action, Action::InRoom(..)) && step.at == world.now();
            if !is_at_once {
                world.try_run_for(step.at - world.now())?;
            }
            step.action.play(world);
            if let Action::Fault(_, duration) = step.action {
                end = end.max(step.at + duration);
            }
        }
        world.try_run_for(end.saturating_sub(world.now()))?;
        world.finish()
    }
}

/// The text of a panic, which is empty if its payload is not a string.
fn panic_message(payload: &(dyn Any + Send)) -> &str {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    let literal = payload.downcast_ref::<&str>().copied();
    formatted.or(literal).unwrap_or_default()
}

impl Run {
    /// The promise that was broken, if any.
    pub fn violation(&self) -> Option<&Violation> {
        self.violation.as_ref()
    }

    /// The world as the run left it.
    pub fn world(&self) -> &World {
        &self.world
    }
}

/// A client with these settings. `tree` lists all nodes, if any client is to discover them.
fn client_spec(settings: &[Setting], tree: Option<&TreeUrl>) -> ClientSpec {
    let mut spec = ClientSpec::new();
    for &setting in settings {
        spec = match setting {
            Setting::Storage => spec.storage(true),
            Setting::EagerNegotiation => spec.lazy_negotiation(false),
            Setting::Audited => spec.audited(true),
            Setting::Recorded => spec.recorded(true),
            // Without storage, the assumption would be wrong after each restart.
            Setting::AssumesUnused if !settings.contains(&Setting::Storage) => spec,
            Setting::Discovery => spec.discovering(tree.expect("the nodes are announced").clone()),
            _ => spec.configure(move |config| setting.apply(config)),
        };
    }
    spec
}

impl Setting {
    /// Changes `config`, unless this is a setting of the device, which [`client_spec`] applies.
    fn apply(self, config: Config) -> Config {
        let (outbox_messages, outbox_bytes) = config.get_outbox_capacity();
        let (inbox_messages, inbox_bytes) = config.get_subscription_capacity();
        match self {
            Self::Storage | Self::EagerNegotiation | Self::Discovery => config,
            Self::Audited | Self::Recorded => config,
            Self::PoolSize(peers) => config.pool_size(peers),
            Self::MaxConnections(connections) => config.max_connections(connections),
            Self::Relay => config.relay(true),
            Self::FixedIdentity => config.fixed_identity(true),
            Self::NoResends => config.resends(false),
            Self::DropsATenth => config.drop_rate(0.1),
            Self::NoRetries => config.retries(false),
            Self::NoConfirmation => config.confirmation(false),
            Self::NoRestamping => config.restamping(false),
            Self::NoOwnMessages => config.own_messages(false),
            Self::TimeToLive(time) => config.time_to_live(time),
            Self::OutboxCapacity(messages) => config.outbox_capacity(messages, outbox_bytes),
            Self::SubscriptionCapacity(messages) => {
                config.subscription_capacity(messages, inbox_bytes)
            }
            Self::ByteCapacity(bytes) => config
                .outbox_capacity(outbox_messages, bytes)
                .subscription_capacity(inbox_messages, bytes),
            Self::Proofs => config.proofs(true),
            Self::Member { limit, epoch_seconds } => {
                config.allowance(Allowance::new(0, limit, epoch_seconds))
            }
            Self::AssumesUnused => match config.get_allowance().cloned() {
                Some(allowance) => config.allowance(allowance.assume_unused(true)),
                None => config,
            },
            Self::DedupCapacity(hashes) => config.dedup_capacity(hashes),
        }
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, node) in self.nodes.iter().enumerate() {
            writeln!(f, "{}: {node}", NodeId(index))?;
        }
        for (index, settings) in self.clients.iter().enumerate() {
            match settings[..] {
                [] => writeln!(f, "{}: default settings", ClientId(index))?,
                _ => writeln!(f, "{}: {settings:?}", ClientId(index))?,
            }
        }
        for step in &self.steps {
            writeln!(f, "{:8.3} s  {}", step.at.as_secs_f64(), step.action)?;
        }
        Ok(())
    }
}
