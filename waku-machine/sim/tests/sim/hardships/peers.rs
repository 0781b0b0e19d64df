//! Nodes that evict us or change, and connections that die in silence.

use waku_sim::machine::GapCause;
use waku_sim::{
    ALICE, BOB, CHAT, ClientId, ClientSpec, Fault, NodeId, Software, World, millis, secs, seed,
};

use super::{NODES, fleet, run_until, warnings};

#[test]
fn clients_behind_one_address_share_the_nodes_slots_with_few_dials_and_lose_nothing() {
    for count in [6, 7, 12] {
        let mut world = fleet(Software::Nwaku038);
        for node in NODES {
            world.inject(Fault::CrowdedAddress(node, 5));
        }
        for client in (0..count).map(ClientId) {
            world = world.clients(1);
            world.subscribe(client, CHAT);
            world.run_for(secs(1));
        }

        let mut sent = Vec::new();
        for _ in 0..90 {
            sent.extend(world.publish_many(CHAT, 1));
            world.run_for(secs(1));
        }
        world.run_for(secs(30));

        let clients = || (0..count).map(ClientId);
        assert!(clients().all(|client| world.received(client) == sent), "with {count} clients");
        let dials: usize = clients().map(|client| world.dials(client).len()).sum();
        assert!(dials <= count * count.max(8), "{count} clients dialled {dials} times");
        assert!(clients().any(|client| warnings(&world, client, "same IP address") > 0));
    }
}

#[test]
fn node_that_takes_on_our_shard_after_we_connected_is_used() {
    let mut world = World::new(seed(1)).nodes(2);
    world.inject_for(Fault::LacksShards(NodeId(0)), secs(5));
    world.inject_for(Fault::LacksShards(NodeId(1)), secs(5));
    world = world.clients(1);
    world.subscribe(ALICE, CHAT);
    world.run_for(secs(6));

    let sent = world.publish_many(CHAT, 5);

    run_until(&mut world, secs(30), |world| world.received(ALICE) == sent);
    assert_eq!(world.dials(ALICE).len(), 2);
    assert_eq!(world.gaps(ALICE).len(), 0);
}

#[test]
fn time_without_any_node_for_our_shard_is_reported_as_a_gap() {
    let mut world = World::new(seed(1)).nodes(1);
    world.inject(Fault::LacksShards(NodeId(0)));
    world = world.clients(1);
    let start = world.wall();
    world.subscribe(ALICE, CHAT);

    run_until(&mut world, secs(180), |world| !world.gaps(ALICE).is_empty());

    let gap = world.gaps(ALICE)[0];
    assert_eq!(gap.cause, GapCause::NoStore);
    assert_eq!(gap.start, start);
}

#[test]
fn old_identity_is_retired_only_at_a_node_that_takes_a_second_connection() {
    // Each node is dialled at the start and again after the break. To retire the old identity takes
    // one more dial to each of the two Filter peers.
    for (software, dials) in [(Software::Nwaku036, 3 + 3 + 2), (Software::Nwaku038, 3 + 3)] {
        let mut world = fleet(software).clients(1);
        world.subscribe(ALICE, CHAT);
        world.settle();

        world.inject(Fault::SilentBreak(ALICE));
        world.run_for(secs(120));

        assert_eq!(world.dials(ALICE).len(), dials, "on {software:?}");
    }
}

#[test]
fn relay_publisher_whose_connections_keep_dying_in_silence_loses_nothing() {
    // Alice's link is down and up in turns, for these many seconds. The latency is in milliseconds.
    for (down, up, latency) in [(2, 2, 60), (2, 2, 200), (1, 3, 300), (1, 1, 100)] {
        let alice = ClientSpec::new().configure(|config| config.relay(true));
        let mut world = fleet(Software::Nwaku038).with_client(alice).clients(1);
        world.inject(Fault::Latency(ALICE, millis(latency)));
        world.subscribe(BOB, CHAT);
        let mut sent = world.send_many(ALICE, CHAT, 1);
        world.settle();

        for _ in 0..72 / (down + up) {
            world.inject(Fault::SilentBreak(ALICE));
            world.inject_for(Fault::BlackHole(ALICE), secs(down));
            for _ in 0..5 * (down + up) {
                sent.extend(world.send_many(ALICE, CHAT, 1));
                world.run_for(millis(200));
            }
        }
        world.run_for(secs(120));

        assert_eq!(world.received(BOB).len(), sent.len(), "with {down} s down and {up} s up");
    }
}
