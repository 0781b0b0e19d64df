//! Nodes that answer 429.

use std::time::Duration;

use waku_sim::machine::proto::Protocol;
use waku_sim::machine::{Interest, Item, Outgoing, Query, Service};
use waku_sim::{ALICE, BOB, CHAT, Fault, NodeSpec, Software, World, millis, secs, seed, topic};

use super::{NODES, confirmed, fleet, history, payloads, publish, requests, run_until, warnings};

/// Has every node allow `requests` requests for `service` in each `period`.
fn limit(world: &mut World, service: Service, requests: u32, period: Duration) {
    for node in NODES {
        world.inject(Fault::TokenBuckets(node, service, requests, period));
    }
}

#[test]
fn steady_rate_below_the_joint_allowance_keeps_up() {
    for software in [Software::Nwaku036, Software::Nwaku038] {
        let mut world = fleet(software).clients(2);
        limit(&mut world, Service::LightPush, 5, secs(1));
        world.subscribe(BOB, CHAT);
        world.settle();

        let start = world.now();
        let sent = payloads(480, 10);
        for payload in &sent {
            world.send(ALICE, CHAT, payload.clone());
            world.run_for(millis(125));
        }
        world.run_for(secs(5));

        assert_eq!(world.received(BOB), sent);
        let is_prompt = |(at, item): &&(Duration, Item)| {
            let Item::Message(message) = item else { return false };
            let number = sent.binary_search(message.payload()).unwrap() as u32;
            *at < start + millis(125) * number + millis(500)
        };
        let prompt = world.items(BOB).iter().filter(is_prompt).count();
        assert!(prompt >= 380, "only {prompt} of 480 came promptly from {software:?}");
        assert_eq!(warnings(&world, ALICE, "are limiting"), 1);
    }
}

#[test]
fn producer_that_waits_for_room_gets_most_of_the_allowance_and_loses_nothing() {
    for software in [Software::Nwaku036, Software::Nwaku038] {
        for (per_second, count) in [(1, 200), (2, 400), (5, 1000), (20, 4000)] {
            let mut world = fleet(software).clients(1);
            limit(&mut world, Service::LightPush, per_second, secs(1));

            for payload in payloads(count, 10) {
                let message = Outgoing::new(topic(CHAT), payload).time_to_live(secs(30));
                while world.machine(ALICE).is_backlogged(&message) {
                    world.run_for(millis(10));
                }
                world.client(ALICE).send(message).unwrap();
            }
            run_until(&mut world, secs(31), |world| world.outcomes(ALICE).len() == count);

            // Each of the three nodes gives one peer three quarters of its limit, as a whole number
            // of requests in 10 s.
            let allowance = f64::from(3 * (per_second * 30 / 4)) / 10.0;
            let share = count as f64 / world.now().as_secs_f64() / allowance;
            let made = requests(&world, ALICE, Protocol::LightPushV3);
            assert_eq!(confirmed(&world, ALICE), count);
            // On the old node, the shared bucket holds only one second's worth, and each request
            // that it turns away has already used up one of ours.
            let least = if software == Software::Nwaku036 && per_second <= 2 { 0.65 } else { 0.8 };
            assert!(share >= least, "{share:.2} of {per_second} a second on {software:?}");
            // Finding the first pace takes a few requests at each node, however many messages follow.
            assert!(made <= count * 3 / 2 + 9, "{made} requests for {count} on {software:?}");
        }
    }
}

#[test]
fn witness_is_used_for_sending_before_a_backlog_would_expire() {
    let mut world =
        World::new(seed(1)).nodes(1).with_node(NodeSpec::new(Software::GoWaku)).clients(1);
    world.settle();

    world.send_many(ALICE, CHAT, 400);
    world.run_for(secs(301));

    assert!(world.outcomes(ALICE).iter().all(|(_, outcome)| outcome.hash().is_some()));
}

#[test]
fn recovery_from_stores_that_ration_requests_is_whole() {
    for software in [Software::Nwaku036, Software::Nwaku038] {
        let mut world = fleet(software).clients(1);
        let sent = payloads(1000, 10);
        publish(&mut world, &sent);
        limit(&mut world, Service::Store, 10, secs(60));

        let interest = Interest::new([topic(CHAT)]).since(world.wall() - secs(3600));
        world.client(ALICE).subscribe(interest).unwrap();
        run_until(&mut world, secs(150), |world| world.items(ALICE).len() >= sent.len());

        assert_eq!(world.received(ALICE), sent);
        world.run_for(secs(600));
        assert_eq!(world.items(ALICE).len(), sent.len());
    }
}

#[test]
fn limited_stores_are_read_to_the_end_though_one_that_began_late_is_done() {
    let mut world = fleet(Software::Nwaku036);
    let sent = payloads(600, 10);
    world.inject_for(Fault::StoreHole(NODES[1]), secs(1));
    publish(&mut world, &sent);
    for node in [NODES[0], NODES[2]] {
        world.inject_for(Fault::TokenBuckets(node, Service::Store, 3, secs(60)), secs(150));
    }
    world = world.clients(1);

    let interest = Interest::new([topic(CHAT)]).since(world.wall() - secs(3600));
    world.client(ALICE).subscribe(interest).unwrap();

    run_until(&mut world, secs(400), |world| world.received(ALICE) == sent);
}

#[test]
fn history_waits_out_a_limit_and_keeps_its_place() {
    let mut world = fleet(Software::Nwaku038).clients(1);
    let sent = payloads(1000, 10);
    publish(&mut world, &sent);
    limit(&mut world, Service::Store, 2, secs(60));

    assert_eq!(history(&mut world, ALICE, Query::new([topic(CHAT)]), secs(900)), sent);
}
