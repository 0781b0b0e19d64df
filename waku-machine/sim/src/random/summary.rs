//! What many runs have covered.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault};
use std::time::Duration;

use rustc_hash::FxHasher;

use super::{Run, generate};

/// The fields of `Stats` that count no path of recovery: the sizes of tables, and what happens only to
/// an application that never polls. Nor do the times, whose names end in `_ms`.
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
    /// How many runs.
    pub runs: u64,
    /// How many of them broke a promise.
    pub violations: u64,
    /// Virtual time.
    pub simulated: Duration,
    /// Messages that entered the network.
    pub messages: u64,
    /// Of the trace hashes of all runs.
    pub trace_hash: u64,
    /// How often each kind of fault was injected.
    pub faults: BTreeMap<String, u64>,
    /// How often each of the clients' paths was taken, by the names of `Stats`.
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
        let mut paths = BTreeMap::new();
        for (name, count) in world.counters().filter(|(name, _)| is_path(name)) {
            *paths.entry(name).or_default() += count;
        }
        self.merge(Self {
            runs: 1,
            violations: run.violation().is_some().into(),
            simulated: world.now(),
            messages: world.messages() as u64,
            trace_hash: BuildHasherDefault::<FxHasher>::new().hash_one(world.trace_hash()),
            faults: world.injected().clone(),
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
        other
            .faults
            .into_iter()
            .for_each(|(name, count)| *self.faults.entry(name).or_default() += count);
        other
            .paths
            .into_iter()
            .for_each(|(name, count)| *self.paths.entry(name).or_default() += count);
    }

    /// The faults and paths that no run has reached.
    pub fn unreached(&self) -> impl Iterator<Item = &str> {
        let faults = self.faults.iter().map(|(name, count)| (name.as_str(), count));
        let paths = self.paths.iter().map(|(name, count)| (*name, count));
        faults.chain(paths).filter(|(_, count)| **count == 0).map(|(name, _)| name)
    }
}

/// Whether a field of `Stats` counts something that random runs should make happen.
fn is_path(name: &str) -> bool {
    !NOT_PATHS.contains(&name) && !name.ends_with("_ms") && !name.ends_with("_per_second")
}
