//! Adds up many runs, to show which faults and which of the client's code paths they have reached.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault};
use std::time::Duration;

use rustc_hash::FxHasher;

use super::{Run, generate};

/// The fields of `Stats` that do not count a code path which random runs should reach. They are the sizes
/// of tables, and what happens only to an application that never polls.
const NOT_PATHS: [&str; 11] = [
    "found_peers",
    "searches",
    "connections",
    "streams",
    "outbox_messages",
    "outbox_bytes",
    "queued_messages",
    "dedup_entries",
    "recoveries",
    "notifications",
    "notifications_dropped",
];

/// Totals over runs. They do not depend on the order in which runs are added or merged.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// How many runs have been added.
    pub runs: u64,
    /// How many of them broke a promise.
    pub violations: u64,
    /// How much virtual time they lasted together.
    pub simulated: Duration,
    /// How many different messages entered their networks.
    pub messages: u64,
    /// One hash of the [trace hashes](crate::World::trace_hash) of all runs. If it is the same before and
    /// after a change to the code, that change has made no difference to any of them.
    pub trace_hash: u64,
    /// How often each kind of fault was injected, by the name of its variant.
    pub faults: BTreeMap<String, u64>,
    /// How often the clients took each of their code paths, such as a retry or a recovery. The keys are
    /// the names of the counters in [`Stats`](waku_machine::Stats), `waits_for_the_dead` for the nodes,
    /// and names that start with `channel_`.
    pub paths: BTreeMap<&'static str, u64>,
}

impl Default for Summary {
    fn default() -> Self {
        Self {
            runs: 0,
            violations: 0,
            simulated: Duration::ZERO,
            messages: 0,
            trace_hash: 0,
            faults: generate::catalogue().into_iter().map(|fault| (fault.kind(), 0)).collect(),
            paths: BTreeMap::new(),
        }
    }
}

impl Summary {
    /// Counts a run.
    pub fn add(&mut self, run: &Run) {
        let world = run.world();
        let mut paths = world.counters();
        paths.retain(|name, _| is_path(name));
        self.merge(Self {
            runs: 1,
            violations: run.violation().is_some().into(),
            simulated: world.now(),
            messages: world.message_count() as u64,
            trace_hash: BuildHasherDefault::<FxHasher>::new().hash_one(world.trace_hash()),
            faults: world.injections().clone(),
            paths,
        });
    }

    /// Counts the runs of another summary.
    pub fn merge(&mut self, other: Self) {
        self.runs += other.runs;
        self.violations += other.violations;
        self.simulated += other.simulated;
        self.messages += other.messages;
        self.trace_hash = self.trace_hash.wrapping_add(other.trace_hash);
        for (name, count) in other.faults {
            *self.faults.entry(name).or_default() += count;
        }
        for (name, count) in other.paths {
            *self.paths.entry(name).or_default() += count;
        }
    }

    /// The faults and paths that no run has reached.
    pub fn unreached(&self) -> impl Iterator<Item = &str> {
        let faults = self.faults.iter().map(|(name, count)| (name.as_str(), count));
        let paths = self.paths.iter().map(|(name, count)| (*name, count));
        faults.chain(paths).filter(|(_, count)| **count == 0).map(|(name, _)| name)
    }
}

/// Whether a field of `Stats` counts something that random runs should make happen. Times and
/// rates count nothing.
fn is_path(name: &str) -> bool {
    !NOT_PATHS.contains(&name) && !name.ends_with("_ms") && !name.ends_with("_per_second")
}
