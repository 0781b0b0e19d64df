//! How much faster than real time the simulator runs on one core: five nodes, two clients, one
//! message a second, with faults and the oracle on.

use std::time::{Duration, Instant};

use waku_sim::{Scenario, Seed, secs, seed};

/// Each run has an hour of traffic.
const LENGTH: Duration = secs(3600);
const RUNS: u64 = 9;

fn main() {
    let mut speeds: Vec<_> = (0..RUNS).map(|number| measure_speed(seed(number))).collect();
    speeds.sort_by(f64::total_cmp);
    let slowest = speeds[0];
    let median = speeds[speeds.len() / 2];
    let fastest = speeds[speeds.len() - 1];
    println!(
        "{median:.0} times real time: the median of {RUNS} simulated hours, from {slowest:.0} to {fastest:.0}"
    );
}

/// How many times faster than real time one run is.
fn measure_speed(seed: Seed) -> f64 {
    let scenario = Scenario::steady(seed, LENGTH);
    let start = Instant::now();
    let run = scenario.run();
    let elapsed = start.elapsed();
    if let Some(violation) = run.violation() {
        panic!("{violation}");
    }
    // The quiet minutes at the end cost time, and are not counted as simulated.
    LENGTH.div_duration_f64(elapsed)
}
