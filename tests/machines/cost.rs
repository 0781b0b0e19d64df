//! What the client spends in round trips and wake-ups, in virtual time.

use std::time::Duration;

use waku_machine::Service;
use waku_sim::{ALICE, BOB, CHAT, ClientSpec, Fault, NodeId, NodeSpec, World, millis, secs, seed};

const ROUND_TRIP: Duration = millis(100);

/// Three nodes a round trip away from Alice, who publishes, and Bob, who listens.
fn chat(alice: ClientSpec) -> World {
    let node = || NodeSpec::default().round_trip(ROUND_TRIP);
    let world = World::new(seed(1)).with_node(node()).with_node(node()).with_node(node());
    let mut world = world.with_client(alice).clients(1);
    world.subscribe(BOB, CHAT);
    world.settle();
    // The first message also has the nodes open their push streams.
    publish(&mut world);
    world
}

/// Has Alice send one message, and returns the time until Bob gets it, in whole round trips.
fn publish(world: &mut World) -> u128 {
    let start = world.now();
    let count = world.items(BOB).len();
    world.send_many(ALICE, CHAT, 1);
    world.settle();
    let (arrived_at, _) = world.items(BOB)[count];
    let took = arrived_at - start;
    (took + ROUND_TRIP / 2).as_nanos() / ROUND_TRIP.as_nanos()
}

#[test]
fn publish_takes_one_round_trip_with_or_without_lazy_negotiation() {
    for is_lazy in [true, false] {
        let mut world = chat(ClientSpec::new().lazy_negotiation(is_lazy));
        assert_eq!([(); 5].map(|()| publish(&mut world)), [1; 5]);
        let ahead = world.machine(ALICE).stats().pushes_ahead;
        assert_eq!(ahead, if is_lazy { 0 } else { 10 });

        world.run_for(secs(300));
        assert_eq!(world.open_streams(ALICE), 0);
        world.finish().unwrap();
    }
}

#[test]
fn failure_on_a_preopened_stream_is_retried_and_blames_nobody() {
    let alice = ClientSpec::new().lazy_negotiation(false).configure(|config| config.retries(false));
    let mut world = chat(alice);
    for node in world.peers(ALICE, Service::LightPush) {
        world.inject_for(Fault::HangsUp(node, Service::LightPush), ROUND_TRIP);
    }
    publish(&mut world);

    let stats = world.machine(ALICE).stats();
    assert_eq!(stats.stale_streams, 2);
    assert_eq!(stats.pushes, 6);
    assert_eq!(stats.peers_blamed, 0);
}

#[test]
fn pools_end_up_with_the_two_nearest_nodes_and_follow_a_change() {
    let [far, near, middle] = [0, 1, 2].map(NodeId);
    let nodes = [300, 10, 50].map(|time| NodeSpec::default().round_trip(millis(time)));
    let mut world = nodes.into_iter().fold(World::new(seed(1)), World::with_node).clients(1);
    world.inject(Fault::Jitter(ALICE, millis(5)));
    // The far node is the first to connect, and so starts in the pools.
    for node in [near, middle] {
        world.inject_for(Fault::Crash(node), secs(5));
    }
    world.subscribe(ALICE, CHAT);
    let pools_after = |world: &mut World, time: Duration| {
        for _ in 0..time.as_secs() {
            world.send_many(ALICE, CHAT, 1);
            world.run_for(secs(1));
        }
        [Service::LightPush, Service::Filter].map(|service| world.peers(ALICE, service))
    };
    assert_eq!(pools_after(&mut world, secs(60)), [[near, middle]; 2]);

    let replaced = world.machine(ALICE).stats().peers_replaced;
    assert_eq!(pools_after(&mut world, secs(600)), [[near, middle]; 2]);
    assert_eq!(world.machine(ALICE).stats().peers_replaced, replaced);

    world.inject(Fault::Distant(near, millis(700)));
    assert_eq!(pools_after(&mut world, secs(60)), [[far, middle]; 2]);
    world.finish().unwrap();
}

#[test]
fn idle_subscriber_wakes_at_most_thirty_times_a_minute() {
    let mut world = chat(ClientSpec::new());
    // Each answer wakes it as well as each deadline.
    let wake_ups = |world: &World| world.wake_ups(BOB) + world.requests(BOB).len() as u64;
    let before = wake_ups(&world);
    world.run_for(secs(3600));
    let per_minute = (wake_ups(&world) - before) as f64 / 60.0;
    assert!(per_minute <= 30.0, "{per_minute}");
    println!(
        "{per_minute:.1} a minute, of which {:.1} for deadlines",
        world.wake_ups(BOB) as f64 / 60.0
    );
}
