//! How much faster than real time the simulator runs on one core: five nodes, two clients, one
//! message a second, with faults and the oracle on.

use std::time::Instant;

use waku_sim::{Scenario, secs, seed};

const LENGTH: u64 = 3600;

fn main() {
    let mut speeds: Vec<_> = (0..9)
        .map(|number| {
            let scenario = Scenario::steady(seed(number), secs(LENGTH));
            let start = Instant::now();
            let run = scenario.run();
            let elapsed = start.elapsed();
            if let Some(violation) = run.violation() {
                panic!("{violation}");
            }
            // The quiet minutes at the end cost time, and are not counted as simulated.
            LENGTH as f64 / elapsed.as_secs_f64()
        })
        .collect();
    speeds.sort_by(f64::total_cmp);
    let (slowest, median, fastest) =
        (speeds[0], speeds[speeds.len() / 2], speeds[speeds.len() - 1]);
    println!(
        "{median:.0} times real time: the median of 9 simulated hours, from {slowest:.0} to {fastest:.0}"
    );
}
