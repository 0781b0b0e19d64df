//! What all hosts of a world share: the time, the faults, the network and the world's records.

use std::hash::{Hash, Hasher};
use std::time::Duration;

use rustc_hash::FxHasher;
use waku_machine::proto::Timestamp;
use waku_machine::{Instant, Now};

use crate::discovery::Directory;
use crate::fault::{Fault, Faults};
use crate::fault_history::FaultHistory;
use crate::ledger::Ledger;
use crate::names::{ClientId, NodeId, Seed};
use crate::net::Net;
use crate::node::NodeProfile;
use crate::oracle::{Promise, RoomOracle, Violation};
use crate::rln::Registry;
use crate::scheduler::Scheduler;
use crate::timeline::Timeline;
use crate::{device, net, node};

/// What the wall clock reads when a world begins: 1 January 2030.
const EPOCH: Timestamp = Timestamp::from_nanos(1_893_456_000_000_000_000);

/// What a correct wall clock reads when the world has run for `time`.
pub(crate) fn wall(time: Duration) -> Timestamp {
    EPOCH + time
}

/// A random duration from zero to `limit`, in whole microseconds.
pub(crate) fn random_up_to(rng: &mut fastrand::Rng, limit: Duration) -> Duration {
    Duration::from_micros(rng.u64(0..=limit.as_micros() as u64))
}

/// Something that one part of the world has to do at a later time.
#[derive(Debug)]
pub(crate) enum Task {
    Net(net::Task),
    Node(NodeId, Box<node::Task>),
    Device(ClientId, device::Task),
    /// This fault begins, and lasts this long.
    Inject(Fault, Duration),
    /// The time for which this fault was injected is over.
    Lift(Fault),
}

/// The basics that every part of the simulator needs, the network included.
pub(crate) struct Env {
    pub(crate) seed: Seed,
    /// How long the world has run. All times in the simulator are counted in this way.
    pub(crate) now: Duration,
    pub(crate) faults: Faults,
    pub(crate) scheduler: Scheduler<Task>,
    /// The hash of all that has been [traced](Self::trace) so far.
    trace: FxHasher,
}

impl Env {
    pub(crate) fn new(seed: Seed) -> Self {
        Self {
            seed,
            now: Duration::ZERO,
            faults: Faults::default(),
            scheduler: Scheduler::default(),
            trace: FxHasher::default(),
        }
    }

    /// What correct clocks read.
    pub(crate) fn clocks(&self) -> Now {
        Now::new(Instant::ZERO + self.now, wall(self.now))
    }

    pub(crate) fn schedule_after(&mut self, delay: Duration, task: Task) {
        self.scheduler.schedule(self.now + delay, task);
    }

    /// Adds something that has just happened to the trace hash.
    pub(crate) fn trace(&mut self, what: impl Hash) {
        (self.now, what).hash(&mut self.trace);
    }

    pub(crate) fn trace_hash(&self) -> u64 {
        self.trace.finish()
    }
}

/// The whole world apart from its nodes and devices. Each of those is handed this, as `out`, while it
/// handles an event or a task, and can reach the others only through it.
pub(crate) struct Outside {
    pub(crate) env: Env,
    pub(crate) net: Net,
    pub(crate) ledger: Ledger,
    pub(crate) fault_history: FaultHistory,
    /// What each node offers, in the order of their ids.
    pub(crate) profiles: Vec<NodeProfile>,
    pub(crate) directory: Directory,
    pub(crate) rln: Registry,
    /// `None` unless the world was asked to keep a timeline.
    pub(crate) timeline: Option<Timeline>,
    /// The checks on the room, once a client has joined it.
    pub(crate) room: Option<Box<RoomOracle>>,
    /// The first promise that was broken. It ends the run.
    pub(crate) violation: Option<Violation>,
}

impl Outside {
    pub(crate) fn new(seed: Seed) -> Self {
        Self {
            env: Env::new(seed),
            net: Net::default(),
            ledger: Ledger::default(),
            fault_history: FaultHistory::default(),
            profiles: Vec::new(),
            directory: Directory::default(),
            rln: Registry::default(),
            timeline: None,
            room: None,
            violation: None,
        }
    }

    /// The ids of all nodes of the world.
    pub(crate) fn node_ids(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.profiles.len()).map(NodeId)
    }

    pub(crate) fn profile(&self, node: NodeId) -> &NodeProfile {
        &self.profiles[node.0]
    }

    /// Whether these are two different nodes whose Stores use one database.
    pub(crate) fn share_a_database(&self, one: NodeId, other: NodeId) -> bool {
        one != other && self.profile(one).shares_database_with(self.profile(other))
    }

    /// Records that a promise has just been broken, unless one was broken before.
    pub(crate) fn report_violation(&mut self, promise: Promise, detail: String) {
        if self.violation.is_none() {
            let Env { seed, now, .. } = self.env;
            self.violation = Some(Violation { seed, at: now, promise, detail });
        }
    }
}
