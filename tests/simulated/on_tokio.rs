//! Applications that use tokio's own timers and tasks.

use std::time::Duration;

use waku_adapter_libp2p::sim::{
    self, ALICE, BOB, CHAT, ClientSpec, Fault, World, millis, secs, seed, topic,
};
use waku_adapter_libp2p::tokio::Client;
use waku_adapter_libp2p::{Item, StreamExt};

use crate::Notes;

const REPORTS: &str = "/toychat/2/reports/proto";

/// Says every 10 s how many messages have come since it started.
async fn report_counts(client: Client) {
    let (arrived, mut arrivals) = tokio::sync::mpsc::unbounded_channel();
    let mut chat = client.subscribe([topic(CHAT)]).unwrap();
    tokio::spawn(async move {
        while let Some(item) = chat.next().await {
            arrived.send(item).unwrap();
        }
    });
    let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + secs(10), secs(10));
    let mut count = 0;
    loop {
        tokio::select! {
            biased;
            Some(Item::Message(_)) = arrivals.recv() => count += 1,
            _ = ticks.tick() => drop(client.send(topic(REPORTS), count.to_string())),
        }
    }
}

fn run_with_a_kill(number: u64) -> World {
    let bob = ClientSpec::new().storage(true).program(sim::tokio_app(report_counts));
    let mut world = World::new(seed(number)).nodes(3).clients(1).with_client(bob);
    world.subscribe(ALICE, REPORTS);
    world.settle();
    world.send_many(ALICE, CHAT, 2);
    world.run_for(secs(20));
    world.inject_for(Fault::Kill(BOB), secs(60));
    world.run_for(secs(30));
    world.send_many(ALICE, CHAT, 5);
    world.run_for(secs(45));
    world
}

#[test]
fn tasks_and_intervals_run_and_end_with_their_process() {
    assert_eq!(run_with_a_kill(1).received(ALICE), ["2", "2", "5"]);
}

#[test]
fn same_seed_gives_the_same_run() {
    let [first, again, other] = [1, 1, 2].map(|number| run_with_a_kill(number).trace_hash());

    assert_eq!(first, again);
    assert_ne!(first, other);
}

#[test]
fn tokios_clock_keeps_step_with_the_clients_and_a_timer_is_at_most_a_tick_late() {
    let readings = Notes::<(Duration, Duration)>::new();
    let notes = readings.clone();
    let sleeper = sim::tokio_app(move |client| {
        let notes = notes.clone();
        async move {
            for length in [millis(1), millis(1234), secs(100)] {
                let (tokios_start, clients_start) = (tokio::time::Instant::now(), client.now());
                tokio::spawn(tokio::time::sleep(length)).await.unwrap();
                assert_eq!(clients_start + tokios_start.elapsed(), client.now());
                notes.push((length, tokios_start.elapsed()));
            }
        }
    });
    let mut world = World::new(seed(1)).nodes(1).with_client(ClientSpec::new().program(sleeper));

    world.run_for(secs(100));
    assert_eq!(readings.all().len(), 2);
    world.run_for(secs(2));

    assert_eq!(readings.all().len(), 3);
    for (length, slept) in readings.all() {
        assert!((length..=length + millis(11)).contains(&slept), "{length:?} took {slept:?}");
    }
}
