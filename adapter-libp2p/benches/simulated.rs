//! How much faster than real time the simulator runs async applications on one core: five nodes, a
//! sender and a receiver with storage, one message a second, and a fault every 20 s.

use std::time::{Duration, Instant};

use waku_adapter_libp2p::sim::{
    self, ALICE, App, BOB, CHAT, ClientSpec, Fault, NodeId, World, secs, seed, topic,
};
use waku_adapter_libp2p::{Client, StreamExt};

/// Each run has an hour of traffic.
const LENGTH: Duration = secs(3600);
const RUNS: u64 = 5;
const FAULTS: [Fault; 5] = [
    Fault::Reset(ALICE),
    Fault::Crash(NodeId(0)),
    Fault::BlackHole(BOB),
    Fault::Hang(NodeId(1)),
    Fault::Kill(BOB),
];

fn main() {
    report("on the client's own timers", || {
        [sim::app(async |client| send(&client, || client.sleep(secs(1))).await), sim::app(receive)]
    });
    report("on tokio", || {
        let sender =
            sim::tokio_app(async |client| send(&client, || tokio::time::sleep(secs(1))).await);
        [sender, sim::tokio_app(receive)]
    });
}

async fn send<R, F: Future>(client: &Client<R>, wait: impl Fn() -> F) {
    loop {
        wait().await;
        let _outcome_is_ignored = client.send(topic(CHAT), vec![b' '; 256]).unwrap();
    }
}

async fn receive<R>(client: Client<R>) {
    client.subscribe([topic(CHAT)]).unwrap().for_each(async |_| {}).await;
}

fn report(name: &str, applications: impl Fn() -> [App; 2]) {
    let mut speeds: Vec<_> =
        (0..RUNS).map(|number| measure_speed(number, applications())).collect();
    speeds.sort_by(f64::total_cmp);
    let (slowest, median) = (speeds[0], speeds[speeds.len() / 2]);
    println!(
        "{name}: {median:.0} times real time, and {slowest:.0} in the slowest of {RUNS} hours"
    );
}

/// How many times faster than real time one run is.
fn measure_speed(number: u64, applications: [App; 2]) -> f64 {
    let start = Instant::now();
    let mut world = World::new(seed(number)).nodes(5);
    for application in applications {
        world = world.with_client(ClientSpec::new().storage(true).program(application));
    }
    let mut faults = FAULTS.into_iter().cycle();
    while world.now() < LENGTH {
        world.run_for(secs(20));
        world.inject_for(faults.next().expect("they repeat"), secs(8));
    }
    let elapsed = start.elapsed();
    assert!(world.received(BOB).len() as u64 > LENGTH.as_secs() * 9 / 10);
    LENGTH.div_duration_f64(elapsed)
}
