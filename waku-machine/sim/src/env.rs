//! What every part of a world shares: the time, the agenda and the faults.

use std::hash::{Hash, Hasher};
use std::time::Duration;

use rustc_hash::FxHasher;
use waku_machine::proto::Timestamp;
use waku_machine::{Instant, Now};

use crate::agenda::Agenda;
use crate::discovery::Directory;
use crate::fault::{Fault, Faults};
use crate::ledger::Ledger;
use crate::names::{ClientId, NodeId, Seed};
use crate::net::Net;
use crate::node::Profile;
use crate::oracle::{Promise, Violation};
use crate::timeline::Timeline;
use crate::weather::Weather;
use crate::{device, net, node};

/// The wall clock when a world begins: 1 January 2030.
const EPOCH: Timestamp = Timestamp::from_nanos(1_893_456_000_000_000_000);

/// What a correct wall clock reads at `time`.
pub(crate) fn wall(time: Duration) -> Timestamp {
    EPOCH + time
}

/// Something that is due at a time.
#[derive(Debug)]
pub(crate) enum Task {
    Net(net::Task),
    Node(NodeId, Box<node::Task>),
    Device(ClientId, device::Task),
    Lift(Fault),
}

pub(crate) struct Env {
    pub(crate) seed: Seed,
    /// Since the world began.
    pub(crate) now: Duration,
    pub(crate) faults: Faults,
    pub(crate) agenda: Agenda<Task>,
    trace: FxHasher,
}

impl Env {
    pub(crate) fn new(seed: Seed) -> Self {
        let (faults, agenda, trace) = Default::default();
        Self { seed, now: Duration::ZERO, faults, agenda, trace }
    }

    /// What correct clocks read.
    pub(crate) fn clocks(&self) -> Now {
        Now::new(Instant::ZERO + self.now, wall(self.now))
    }

    pub(crate) fn after(&mut self, delay: Duration, task: Task) {
        self.agenda.schedule(self.now + delay, task);
    }

    /// Adds something that has just happened to the trace hash.
    pub(crate) fn trace(&mut self, what: impl Hash) {
        (self.now, what).hash(&mut self.trace);
    }

    pub(crate) fn trace_hash(&self) -> u64 {
        self.trace.finish()
    }
}

/// A time from zero to `limit`.
pub(crate) fn up_to(rng: &mut fastrand::Rng, limit: Duration) -> Duration {
    Duration::from_micros(rng.u64(0..=limit.as_micros() as u64))
}

/// All that lies outside one host.
pub(crate) struct Outside {
    pub(crate) env: Env,
    pub(crate) net: Net,
    pub(crate) ledger: Ledger,
    pub(crate) weather: Weather,
    pub(crate) nodes: Vec<Profile>,
    pub(crate) directory: Directory,
    pub(crate) timeline: Option<Timeline>,
    /// The first, which ends the run.
    pub(crate) violation: Option<Violation>,
}

impl Outside {
    pub(crate) fn new(seed: Seed) -> Self {
        let (net, ledger, weather, nodes, directory) = Default::default();
        Self {
            env: Env::new(seed),
            net,
            ledger,
            weather,
            nodes,
            directory,
            timeline: None,
            violation: None,
        }
    }

    pub(crate) fn violate(&mut self, promise: Promise, detail: String) {
        let Env { seed, now: at, .. } = self.env;
        self.violation.get_or_insert(Violation { seed, at, promise, detail });
    }
}
