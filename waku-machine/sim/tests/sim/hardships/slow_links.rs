//! A phone on 2G.

use waku_sim::machine::{Interest, Query, Service};
use waku_sim::{ALICE, CHAT, Fault, NodeId, Software, World, millis, secs, seed, topic};

use super::{confirmed, fleet, history, payloads, publish, run_until, stat};

fn slow_down(world: &mut World, bytes_per_second: u32) {
    world.inject(Fault::Bandwidth(ALICE, bytes_per_second));
    world.inject(Fault::Latency(ALICE, millis(760)));
}

#[test]
fn large_messages_are_stored_in_little_more_than_the_time_on_the_wire() {
    for (rate, size) in [(4_000, 100_000), (8_000, 140_000), (20_000, 100_000), (50_000, 20_000)] {
        let mut world = fleet(Software::Nwaku038).clients(1);
        slow_down(&mut world, rate);

        for payload in payloads(8, size) {
            world.send(ALICE, CHAT, payload);
        }

        let on_the_wire = secs(8 * size as u64) / rate;
        run_until(&mut world, on_the_wire * 5 / 4 + secs(25), |world| confirmed(world, ALICE) == 8);
        assert_eq!(stat(&world, ALICE, "peers_blamed"), 0, "at {rate} bytes a second");
    }
}

#[test]
fn link_that_turns_slow_in_the_middle_of_an_upload_loses_nothing() {
    let mut world = fleet(Software::Nwaku038).clients(1);
    for payload in payloads(30, 100_000) {
        world.send(ALICE, CHAT, payload);
    }
    run_until(&mut world, secs(5), |world| stat(world, ALICE, "pushes") >= 12);

    slow_down(&mut world, 20_000);

    run_until(&mut world, secs(260), |world| confirmed(world, ALICE) == 30);
    assert_eq!(stat(&world, ALICE, "peers_blamed"), 0);
}

#[test]
fn large_message_leaves_a_node_that_hangs_for_the_witness() {
    for fault in [Fault::Hang(NodeId(0)), Fault::Stalls(NodeId(0), Service::LightPush)] {
        let mut world = World::new(seed(1)).nodes(2).clients(1);
        world.inject(Fault::Distant(NodeId(1), millis(200)));
        world.run_for(secs(60));
        world.inject(fault);

        world.send(ALICE, CHAT, vec![0; 135_000]);

        run_until(&mut world, secs(35), |world| !world.copies(&[0; 135_000]).is_empty());
    }
}

#[test]
fn small_message_does_not_wait_behind_an_upload() {
    let mut world = fleet(Software::Nwaku038).clients(1);
    slow_down(&mut world, 20_000);
    for payload in payloads(10, 100_000) {
        world.send(ALICE, CHAT, payload);
    }
    world.run_for(secs(12));

    for number in 0..10 {
        let text = format!("small {number}");
        world.send(ALICE, CHAT, text.clone());
        run_until(&mut world, secs(2), |world| !world.copies(text.as_bytes()).is_empty());
        world.run_for(secs(2));
    }
}

#[test]
fn backlog_arrives_once_and_no_connection_is_dropped() {
    for (rate, count, size) in [(10_000, 100, 5000), (20_000, 10, 140_000), (3_000, 300, 500)] {
        for is_history in [false, true] {
            let mut world = fleet(Software::Nwaku038);
            let sent = payloads(count, size);
            publish(&mut world, &sent);
            world = world.clients(1);
            slow_down(&mut world, rate);
            let limit = secs((count * (size + 200)) as u64) / rate * 4 / 3 + secs(15);

            if is_history {
                assert_eq!(history(&mut world, ALICE, Query::new([topic(CHAT)]), limit), sent);
            } else {
                let interest = Interest::new([topic(CHAT)]).since(world.wall() - secs(3600));
                world.client(ALICE).subscribe(interest).unwrap();
                run_until(&mut world, limit, |world| world.items(ALICE).len() >= count);
                assert_eq!(world.received(ALICE), sent);
            }
            assert_eq!(world.dials(ALICE).len(), 3);
            assert_eq!(stat(&world, ALICE, "peers_blamed"), 0);
        }
    }
}

#[test]
fn live_message_does_not_wait_behind_a_backlog() {
    let mut world = fleet(Software::Nwaku038);
    publish(&mut world, &payloads(20, 100_000));
    world = world.clients(1);
    slow_down(&mut world, 10_000);
    let interest = Interest::new([topic(CHAT)]).since(world.wall() - secs(3600));
    world.client(ALICE).subscribe(interest).unwrap();
    world.run_for(secs(15));

    for _ in 0..10 {
        let live = world.publish_many(CHAT, 1);
        run_until(&mut world, secs(3), |world| world.received(ALICE).contains(&live[0]));
        world.run_for(secs(7));
    }
}
