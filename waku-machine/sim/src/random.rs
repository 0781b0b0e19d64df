//! Runs that a seed makes up: the nodes, the settings, the traffic and the faults.

mod generate;
mod shrink;
mod step;
mod summary;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use waku_machine::proto::enrtree::TreeUrl;
use waku_machine::{Config, Network};

use self::step::{Action, Step};
pub use self::summary::Summary;
use crate::device::ClientSpec;
use crate::names::{ClientId, NodeId, Seed};
use crate::node::NodeSpec;
use crate::oracle::{Promise, Violation};
use crate::world::World;

/// A setting that is not at its default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Setting {
    Storage,
    EagerNegotiation,
    Relay,
    NoResends,
    FixedIdentity,
    DropsATenth,
    PoolSize(usize),
    MaxConnections(usize),
    NoRetries,
    NoConfirmation,
    NoRestamping,
    NoOwnMessages,
    TimeToLive(Duration),
    OutboxCapacity(usize),
    SubscriptionCapacity(usize),
    DedupCapacity(usize),
    /// The outbox and each subscription hold only this many bytes.
    ByteCapacity(usize),
    Proofs,
    /// It is given a DNS tree in place of the nodes' addresses.
    Discovery,
    /// It checks after each call that no part has missed a wake-up.
    Audited,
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
    nodes: Vec<NodeSpec>,
    clients: Vec<Vec<Setting>>,
    /// In order of time.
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

    fn run_in(&self, world: World) -> Run {
        let mut world = world.with_network(self.network.clone());
        let has_discovery = self.clients.iter().any(|it| it.contains(&Setting::Discovery));
        for node in &self.nodes {
            world = world.with_node(node.clone().peer_exchange(has_discovery));
        }
        let tree = has_discovery.then(|| world.announce_nodes());
        for settings in &self.clients {
            world = world.with_client(spec(settings, tree.as_ref()));
        }
        let played = catch_unwind(AssertUnwindSafe(|| {
            for step in &self.steps {
                world.try_run_for(step.at - world.now())?;
                step.action.play(&mut world);
            }
            let ends = self.steps.iter().map(|step| match step.action {
                Action::Fault(_, duration) => step.at + duration,
                _ => step.at,
            });
            world.try_run_for(ends.max().unwrap_or_default().saturating_sub(world.now()))?;
            world.finish()
        }));
        let violation = played.map_or_else(
            |panic| {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
                let detail = format!("a panic: {}", text.escape_debug());
                Some(Violation {
                    seed: self.seed,
                    at: world.now(),
                    promise: Promise::Sound,
                    detail,
                })
            },
            Result::err,
        );
        Run { world, violation }
    }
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

/// `tree` lists all nodes, if any client is to discover them.
fn spec(settings: &[Setting], tree: Option<&TreeUrl>) -> ClientSpec {
    settings.iter().fold(ClientSpec::new(), |spec, setting| match *setting {
        Setting::Storage => spec.storage(true),
        Setting::EagerNegotiation => spec.lazy_negotiation(false),
        Setting::Audited => spec.audited(true),
        Setting::Discovery => spec.discovering(tree.cloned()),
        setting => spec.configure(move |config| setting.apply(config)),
    })
}

impl Setting {
    fn apply(self, config: Config) -> Config {
        let (outbox_messages, outbox_bytes) = config.get_outbox_capacity();
        let (inbox_messages, inbox_bytes) = config.get_subscription_capacity();
        match self {
            Self::Storage | Self::EagerNegotiation | Self::Discovery | Self::Audited => config,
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
        self.steps
            .iter()
            .try_for_each(|step| writeln!(f, "{:8.3} s  {}", step.at.as_secs_f64(), step.action))
    }
}
