//! How an async application starts, sleeps, spawns and ends in a world.

use std::convert::Infallible;
use std::error::Error;
use std::time::Duration;

use waku_adapter_smol::machine::record::Recording;
use waku_adapter_smol::proto::Timestamp;
use waku_adapter_smol::sim::{
    self, ALICE, BOB, CAROL, CHAT, ClientSpec, Fault, Promise, World, secs, seed, topic,
};
use waku_adapter_smol::{ClientOn, Item, Runtime, StreamExt};

use crate::Notes;

/// Three nodes, Alice who listens to [`CHAT`], and Bob.
fn world_with(bob: ClientSpec) -> World {
    let mut world = World::new(seed(1)).nodes(3).clients(1).with_client(bob);
    world.subscribe(ALICE, CHAT);
    world
}

async fn listen(client: ClientOn<impl Runtime>) -> Result<(), Box<dyn Error>> {
    let mut chat = client.subscribe([topic(CHAT)])?;
    while let Some(_item) = chat.next().await {}
    Err("the subscription has ended".into())
}

fn listener() -> ClientSpec {
    ClientSpec::new().storage(true).program(sim::app(listen))
}

#[test]
fn spawned_tasks_wake_at_their_exact_times() {
    let woken = Notes::<(u64, Timestamp)>::new();
    let notes = woken.clone();
    let mut world = world_with(ClientSpec::new().program(sim::app(move |client| {
        for seconds in [3600, 7, 60] {
            let (inner, notes) = (client.clone(), notes.clone());
            client.spawn(async move {
                inner.sleep(secs(seconds)).await;
                notes.push((seconds, inner.now()));
            });
        }
        async {}
    })));
    let start = world.wall();

    world.run_for(secs(3600));

    assert_eq!(woken.all(), [7, 60, 3600].map(|seconds| (seconds, start + secs(seconds))));
}

#[test]
fn kill_ends_every_task_and_the_next_run_goes_on_from_the_disk() {
    let ticks = Notes::new();
    let notes = ticks.clone();
    let mut run_count = 0;
    let mut world = world_with(ClientSpec::new().storage(true).program(sim::app(move |client| {
        run_count += 1;
        let (inner, notes, run) = (client.clone(), notes.clone(), run_count);
        client.spawn(async move {
            loop {
                inner.sleep(secs(10)).await;
                notes.push(run);
            }
        });
        listen(client)
    })));
    world.run_for(secs(25));

    world.inject_for(Fault::Kill(BOB), secs(100));
    world.run_for(secs(50));
    let missed = world.send_many(ALICE, CHAT, 3);
    assert!(!world.is_running(BOB));
    world.run_for(secs(85));

    assert_eq!(ticks.all(), [1, 1, 2, 2, 2]);
    assert_eq!(world.received(BOB), missed);
    world.finish().unwrap();
}

#[test]
fn send_that_was_durable_at_a_kill_goes_out_after_it() {
    let mut is_first_run = true;
    let mut world = world_with(ClientSpec::new().storage(true).program(sim::app(move |client| {
        let delivery = is_first_run.then(|| client.send(topic(CHAT), "kept").unwrap());
        is_first_run = false;
        async move {
            let _kept_alive = delivery;
            client.closed().await
        }
    })));
    world.inject_for(Fault::BlackHole(BOB), secs(10));
    world.run_for(secs(5));

    world.inject_for(Fault::Kill(BOB), secs(10));
    world.run_for(secs(60));

    assert_eq!(world.received(ALICE), ["kept"]);
}

#[test]
fn quit_ends_the_streams_and_the_error_that_follows_is_no_violation() {
    let mut world = world_with(listener());
    world.settle();

    world.inject_for(Fault::Quit(BOB), secs(30));
    world.run_for(secs(10));
    assert_eq!(world.open_streams(BOB), 0);
    let missed = world.send_many(ALICE, CHAT, 2);
    world.run_for(secs(60));

    assert_eq!(world.received(BOB), missed);
}

#[test]
fn application_that_has_returned_finishes_its_send_and_only_a_kill_starts_it_again() {
    let say_hello = sim::app(async |client| client.send(topic(CHAT), "hello").map(drop));
    let mut world = world_with(ClientSpec::new().program(say_hello));
    world.run_for(secs(60));
    assert!(!world.is_running(BOB));

    world.inject_for(Fault::BlackHole(BOB), secs(1));
    world.run_for(secs(60));
    assert_eq!(world.received(ALICE), ["hello"]);

    world.inject_for(Fault::Kill(BOB), secs(1));
    world.run_for(secs(60));
    assert_eq!(world.received(ALICE), ["hello", "hello"]);
}

#[test]
fn error_of_the_application_is_a_violation_with_its_text() {
    let failing = sim::app(async |client| {
        client.sleep(secs(3)).await;
        Err::<Infallible, _>("out of\ntea")
    });

    let violation = world_with(ClientSpec::new().program(failing)).finish().unwrap_err();

    assert_eq!((violation.promise, violation.at), (Promise::Application, secs(3)));
    assert_eq!(violation.detail, r"Bob's application failed: out of\ntea");
}

#[test]
fn application_that_only_yields_is_a_violation_and_does_not_hang_the_test() {
    async fn spin(_: ClientOn<impl Runtime>) {
        loop {
            smol::future::yield_now().await;
        }
    }

    let mut world = world_with(ClientSpec::new().program(sim::app(spin)));
    let violation = world.try_run_for(secs(1)).unwrap_err();

    assert_eq!((violation.promise, violation.at), (Promise::Application, Duration::ZERO));
}

#[test]
fn sleeping_device_stops_the_timers_of_its_application() {
    let greet = sim::app(async |client| {
        client.sleep(secs(20)).await;
        client.send(topic(CHAT), "awake").map(drop)
    });
    let mut world = world_with(ClientSpec::new().program(greet));
    world.settle();

    world.inject_for(Fault::Sleep(BOB), secs(100));
    world.run_for(secs(114));
    assert_eq!(world.copies(b"awake").len(), 0);
    world.run_for(secs(60));

    assert_eq!(world.received(ALICE), ["awake"]);
}

#[test]
fn pause_reaches_the_client_of_an_application() {
    let mut world = world_with(listener());
    world.settle();

    world.inject_for(Fault::Paused(BOB), secs(60));
    let sent = world.send_many(ALICE, CHAT, 2);
    world.run_for(secs(59));
    assert_eq!(world.received(BOB).len(), 0);
    world.run_for(secs(30));

    assert_eq!(world.received(BOB), sent);
}

#[test]
fn application_can_relay_and_be_recorded() {
    let mut world = world_with(listener().recorded(true).configure(|config| config.relay(true)));
    world.settle();

    let sent = world.send_many(ALICE, CHAT, 2);
    world.run_for(secs(1));

    assert_eq!(world.received(BOB), sent);
    let recording = Recording::open(world.recording(BOB).unwrap().to_vec()).unwrap();
    let replay = recording.replay().unwrap();
    assert!(replay.events > 50 && replay.divergence.is_none(), "{replay:?}");
}

#[test]
fn message_of_a_recorded_application_can_be_explained() {
    let mut world = world_with(listener().recorded(true));
    world.settle();

    world.inject_for(Fault::BlackHole(BOB), secs(60));
    world.send(ALICE, CHAT, "late");
    world.run_for(secs(120));

    let explanation = world.explain(world.copies(b"late")[0].0).unwrap().to_string();
    assert!(explanation.contains("recovered"), "{explanation}");
}

#[test]
fn one_application_wakes_another_without_any_time_passing() {
    let (heard, hearing) = smol::channel::unbounded();
    let times = Notes::new();
    let (bobs_times, carols_times) = (times.clone(), times.clone());
    let bob = sim::app(move |client| {
        let (hearing, times) = (hearing.clone(), bobs_times.clone());
        async move { hearing.recv().await.map(|()| times.push(client.now())) }
    });
    let carol = sim::app(move |client| {
        let (heard, times) = (heard.clone(), carols_times.clone());
        async move {
            let mut chat = client.subscribe([topic(CHAT)]).unwrap();
            assert!(matches!(chat.next().await, Some(Item::Message(_))));
            times.push(client.now());
            heard.send(()).await
        }
    });
    let mut world = world_with(ClientSpec::new().program(bob));
    world = world.with_client(ClientSpec::new().program(carol));
    world.settle();

    world.send(ALICE, CHAT, "hello");
    world.run_for(secs(60));

    assert_eq!(world.received(CAROL), ["hello"]);
    assert_eq!(times.all(), [times.all()[0]; 2]);
}

#[test]
#[should_panic(expected = "Bob runs an async application")]
fn call_of_the_test_on_such_a_client_is_refused_with_the_reason() {
    world_with(listener()).send(BOB, CHAT, "hello");
}
