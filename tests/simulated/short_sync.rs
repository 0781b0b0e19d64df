//! An application that runs only as a background task, in one short sync at a time.

use std::error::Error;
use std::time::Duration;

use waku_adapter_smol::machine::record::Recording;
use waku_adapter_smol::sim::{
    self, ALICE, BOB, CHAT, ClientSpec, Fault, NodeId, NodeSpec, World, millis, secs, seed, topic,
};
use waku_adapter_smol::{ClientOn, Plain, Runtime, StreamExt, SyncReport, WaitError, channel};

use crate::Notes;

const LIMIT: Duration = secs(25);
const ROUND_TRIP: Duration = millis(300);

/// Each sync's report, and how long it took.
type Reports = Notes<(SyncReport, Duration)>;

/// Three nodes, Alice who listens to [`CHAT`], and Bob, who has storage and runs `app`.
fn world_with<F: Future<Output = Result<(), Box<dyn Error>>> + 'static>(
    app: impl Fn(ClientOn<sim::Simulated>, Reports) -> F + 'static,
) -> (World, Reports) {
    let reports = Reports::new();
    let notes = reports.clone();
    let bob = ClientSpec::new().storage(true).recorded(true);
    let bob = bob.program(sim::app(move |client| app(client, notes.clone())));
    let node = || NodeSpec::default().round_trip(ROUND_TRIP);
    let world = World::new(seed(1)).with_node(node()).with_node(node()).with_node(node());
    let mut world = world.clients(1).with_client(bob);
    world.subscribe(ALICE, CHAT);
    (world, reports)
}

async fn sync(client: &ClientOn<impl Runtime>, reports: &Reports) -> Result<(), WaitError> {
    let start = client.now();
    let report = client.short_sync(LIMIT).await?;
    reports.push((report, client.now().since(start)));
    assert_eq!(client.stats().connections, 0);
    Ok(())
}

/// Syncs at the start, and then every five minutes. In between it reads what has come.
async fn read_now_and_then(
    client: ClientOn<impl Runtime>,
    reports: Reports,
) -> Result<(), Box<dyn Error>> {
    let mut chat = client.subscribe([topic(CHAT)])?;
    loop {
        let next_time = client.sleep(secs(300));
        sync(&client, &reports).await?;
        while chat.next_ready().is_some() {}
        next_time.await;
    }
}

fn finished(reports: &Reports) -> Vec<bool> {
    reports.all().iter().map(|(report, _)| report.is_finished()).collect()
}

#[test]
fn hundred_missed_messages_take_at_most_twelve_round_trips_in_a_new_process_or_the_same() {
    for is_restarted in [false, true] {
        let (mut world, reports) = world_with(read_now_and_then);
        world.run_for(secs(100));
        if is_restarted {
            world.inject_for(Fault::Kill(BOB), secs(200));
        }
        let missed = world.publish_many(CHAT, 100);

        world.run_for(secs(230));

        assert_eq!(world.received(BOB), missed);
        assert_eq!(finished(&reports), [true, true]);
        let (_, took) = reports.all()[1];
        assert!(took <= 12 * ROUND_TRIP, "{took:?}");
        let recording = Recording::open(world.recording(BOB).unwrap().to_vec()).unwrap();
        assert_eq!(recording.replay().unwrap().divergence, None);
    }
}

#[test]
fn store_that_is_down_keeps_no_sync_from_finishing() {
    let (mut world, reports) = world_with(read_now_and_then);
    world.run_for(secs(100));
    world.inject(Fault::Crash(NodeId(0)));

    let mut missed = Vec::new();
    for _ in 0..12 {
        missed.extend(world.publish_many(CHAT, 1));
        world.run_for(secs(300));
        assert_eq!(world.received(BOB), missed);
    }
    assert_eq!(finished(&reports), [true; 13]);
}

#[test]
fn sync_without_a_network_ends_in_time_and_the_next_one_makes_up_for_it() {
    let (mut world, reports) = world_with(|client, reports| async move {
        let _chat = client.subscribe([topic("/toychat/2/other/proto")])?;
        client.pause();
        client.sleep(secs(10)).await;
        client.send(topic(CHAT), "queued")?;
        sync(&client, &reports).await?;
        client.sleep(secs(100)).await;
        Ok(sync(&client, &reports).await?)
    });
    world.inject_for(Fault::BlackHole(BOB), secs(60));

    world.run_for(secs(200));

    let [(offline, took), (online, _)] = reports.all()[..] else { panic!("{reports:?}") };
    assert!(!offline.is_finished() && took < LIMIT);
    assert_eq!((offline.pending_sends(), offline.subscriptions_behind()), (1, 1));
    assert!(online.is_finished());
    assert_eq!(world.received(ALICE), ["queued"]);
}

#[test]
fn application_that_comes_to_the_foreground_during_a_sync_is_not_paused() {
    let (mut world, reports) = world_with(|client, reports| async move {
        let mut chat = client.subscribe([topic(CHAT)])?;
        let syncing = client.short_sync(LIMIT);
        client.sleep(ROUND_TRIP).await;
        client.resume();
        reports.push((syncing.await?, Duration::ZERO));
        while chat.next().await.is_some() {}
        Ok(())
    });
    world.run_for(secs(60));

    let live = world.publish_many(CHAT, 1);
    world.run_for(secs(1));

    assert_eq!(finished(&reports), [false]);
    assert_eq!(world.received(BOB), live);
}

#[test]
fn metered_sync_sends_and_does_not_wait_for_what_it_may_not_fetch() {
    let (mut world, reports) = world_with(|client, reports| async move {
        client.set_metered(true);
        let _chat = client.subscribe([topic(CHAT)])?;
        client.send(topic(CHAT), "queued")?;
        Ok(sync(&client, &reports).await?)
    });

    world.run_for(secs(5));

    let [(report, _)] = reports.all()[..] else { panic!("{reports:?}") };
    assert_eq!((report.pending_sends(), report.subscriptions_behind()), (0, 1));
    assert_eq!(world.received(ALICE), ["queued"]);
}

#[test]
fn channel_members_who_are_never_online_together_hear_each_other() {
    let heard = Notes::new();
    let reports = Reports::new();
    let member = |name: &'static str, first_wait| {
        let (heard, reports) = (heard.clone(), reports.clone());
        ClientSpec::new().storage(true).program(sim::app(move |client| {
            let (heard, reports) = (heard.clone(), reports.clone());
            async move {
                client.pause();
                client.sleep(first_wait).await;
                let mut room =
                    client.join(channel::Config::new(topic(CHAT), "room".parse()?), Plain)?;
                for round in 1..=2 {
                    room.sender().send(format!("{name} {round}"))?;
                    sync(&client, &reports).await?;
                    while let Some(item) = room.next_ready() {
                        if let channel::Item::Message(message) = item {
                            heard.push(message.content().clone());
                        }
                    }
                    client.sleep(secs(100)).await;
                }
                Ok::<_, Box<dyn Error>>(())
            }
        }))
    };
    let world = World::new(seed(1)).nodes(3).with_client(member("Alice", secs(0)));
    let mut world = world.with_client(member("Bob", secs(50)));

    world.run_for(secs(250));

    assert_eq!(finished(&reports), [true; 4], "{reports:?}");
    assert_eq!(heard.all(), ["Alice 1", "Bob 1", "Alice 2"]);
}
