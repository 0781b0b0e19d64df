//! What a client saves in low-power mode, and what it still does.

use std::time::Duration;

use waku_sim::machine::proto::Protocol;
use waku_sim::machine::{Outcome, Service};
use waku_sim::{ALICE, BOB, CHAT, ClientSpec, Fault, NodeId, NodeSpec, World, millis, secs, seed};

/// Alice, and Bob, who listens in low-power mode and has come to rest. It is second 100.
fn resting_listener(world: World) -> World {
    let bob = ClientSpec::new().audited(true).configure(|it| it.low_power(true));
    let mut world = world.clients(1).with_client(bob);
    world.subscribe(BOB, CHAT);
    world.run_for(secs(100));
    world
}

fn nodes(count: usize) -> World {
    World::new(seed(1)).nodes(count)
}

/// Runs the world, and returns the second at which each burst of Bob's requests and dials began.
fn bursts_in(world: &mut World, duration: Duration) -> Vec<u64> {
    let start = world.now();
    world.run_for(duration);
    let requests = world.requests(BOB).iter().map(|request| request.at);
    let dials = world.dials(BOB).iter().map(|(at, _)| *at);
    let mut times: Vec<_> = requests.chain(dials).filter(|at| *at >= start).collect();
    times.sort();
    times.dedup_by(|later, first| *later < *first + secs(3));
    times.iter().map(Duration::as_secs).collect()
}

#[test]
fn all_upkeep_is_one_burst_every_four_minutes_and_messages_still_come_at_once() {
    let node = || NodeSpec::default().peer_exchange(true);
    let mut world = resting_listener((0..3).fold(nodes(0), |world, _| world.with_node(node())));

    assert_eq!(bursts_in(&mut world, secs(1300)), [240, 480, 720, 960, 1200]);

    let sent = world.publish_many(CHAT, 1);
    world.run_for(millis(200));
    assert_eq!(world.received(BOB), sent);
    assert_eq!(world.machine(BOB).stats().filter_renewals, 0);
    assert_eq!(bursts_in(&mut world, secs(100)), [1440]);
    world.finish().unwrap();
}

#[test]
fn spares_are_given_up_and_come_back_with_the_mode() {
    let mut world = resting_listener(nodes(6));
    assert_eq!(world.machine(BOB).stats().connections, 3);
    assert_eq!(bursts_in(&mut world, secs(700)), [240, 480, 720]);

    world.client(BOB).set_low_power(false);
    let before = world.requests(BOB).len();
    world.run_for(secs(1));
    assert_eq!(world.machine(BOB).stats().connections, 6);
    for protocol in [Protocol::Ping, Protocol::FilterSubscribe, Protocol::Store] {
        assert!(
            world.requests(BOB)[before..].iter().any(|it| it.protocol == protocol),
            "{protocol}"
        );
    }

    world.client(BOB).set_low_power(true);
    assert_eq!(world.machine(BOB).stats().connections, 3);
    world.finish().unwrap();
}

#[test]
fn stores_are_not_given_up_for_nearer_nodes_that_have_none() {
    let near = || NodeSpec::default().round_trip(millis(10)).without(Service::Store);
    let far = || NodeSpec::default().round_trip(millis(200));
    let specs = [near(), near(), near(), far(), far(), far()];
    let mut world = specs.into_iter().fold(nodes(0), World::with_node);
    world.inject_for(Fault::Crash(NodeId(5)), secs(50));
    let mut world = resting_listener(world);
    world.run_for(secs(150));

    assert_eq!(world.peers(BOB, Service::Store), [3, 4, 5].map(NodeId));
    assert_eq!(world.machine(BOB).stats().connections, 5);
}

#[test]
fn sender_under_a_rate_limit_uses_every_node_until_its_backlog_is_gone() {
    let mut world = resting_listener(nodes(6));
    for node in (0..6).map(NodeId) {
        world.inject(Fault::TokenBuckets(node, Service::LightPush, 1, secs(1)));
    }

    world.send_many(BOB, "/toychat/2/other/proto", 100);
    world.run_for(secs(5));
    assert_eq!(world.machine(BOB).stats().connections, 6);

    world.run_for(secs(150));
    assert_eq!(world.outcomes(BOB).len(), 100);
    assert_eq!(world.machine(BOB).stats().connections, 3);
    world.finish().unwrap();
}

#[test]
fn node_that_stays_down_is_dialled_only_in_the_bursts() {
    let mut world = resting_listener(nodes(3));
    world.inject(Fault::Crash(NodeId(0)));
    world.run_for(secs(100));

    assert_eq!(bursts_in(&mut world, secs(600)), [240, 480, 720]);

    world.lift(Fault::Crash(NodeId(0)));
    world.run_for(secs(170));
    assert_eq!(world.machine(BOB).stats().connections, 3);
    world.finish().unwrap();
}

#[test]
fn send_does_not_wait_for_a_burst_to_find_its_witness() {
    let mut world = resting_listener(nodes(2));
    world.inject_for(Fault::Crash(NodeId(0)), secs(150));
    world.run_for(secs(200));

    world.send_many(BOB, CHAT, 1);
    world.run_for(secs(3));

    assert!(matches!(world.outcomes(BOB)[..], [(_, Outcome::Confirmed { .. })]));
}

#[test]
fn silent_break_is_noticed_in_the_next_burst_and_nothing_is_lost() {
    let mut world = resting_listener(nodes(3));
    world.inject(Fault::SilentBreak(BOB));
    let sent = world.publish_many(CHAT, 3);

    world.run_for(secs(139));
    assert_eq!(world.received(BOB).len(), 0);
    world.run_for(secs(8));
    assert_eq!(world.received(BOB), sent);
    world.finish().unwrap();
}

#[test]
fn silent_break_in_the_middle_of_a_conversation_is_noticed_as_soon_as_ever() {
    let mut world = resting_listener(nodes(3));
    let mut sent = Vec::new();
    for second in 0..10 {
        if second == 5 {
            world.inject(Fault::SilentBreak(BOB));
        }
        sent.extend(world.send_many(ALICE, CHAT, 1));
        world.run_for(secs(1));
    }

    world.run_for(secs(15));
    assert_eq!(world.received(BOB), sent);
    world.finish().unwrap();
}
