//! Stores that began late, answer slowly or share a database.

use waku_sim::machine::{Interest, Network, Outcome, Query, Service};
use waku_sim::{
    ALICE, CHAT, ClientSpec, Fault, NodeId, NodeSpec, Software, World, millis, secs, seed, topic,
};

use super::{NODES, confirmed, fleet, history, payloads, publish, run_until, stat};

fn node_at(round_trip_ms: u64) -> NodeSpec {
    NodeSpec::default().round_trip(millis(round_trip_ms))
}

#[test]
fn history_is_whole_though_the_first_store_to_connect_began_late() {
    let mut world =
        World::new(seed(1)).with_node(node_at(2)).with_node(node_at(200)).with_node(node_at(300));
    world.inject_for(Fault::StoreHole(NodeId(0)), secs(1));
    let sent = world.publish_many(CHAT, 5);
    world.run_for(secs(10));

    world = world.clients(1);

    assert_eq!(history(&mut world, ALICE, Query::new([topic(CHAT)]), secs(10)), sent);
    let only_the_first = Query::new([topic(CHAT)]).peer(NodeId(0).peer_id());
    assert!(history(&mut world, ALICE, only_the_first, secs(10)).is_empty());
}

#[test]
fn history_joins_stores_with_different_holes_in_order() {
    let mut world = fleet(Software::Nwaku038).clients(1);
    let sent = payloads(900, 10);
    for (turn, some) in sent.chunks(75).enumerate() {
        // In each turn one or two of the three Stores keep nothing.
        let holes = [turn % 3, (turn + turn / 3) % 3].map(|node| Fault::StoreHole(NodeId(node)));
        for hole in holes {
            world.inject(hole);
        }
        publish(&mut world, some);
        world.run_for(millis(100));
        for hole in holes {
            world.lift(hole);
        }
    }

    assert_eq!(history(&mut world, ALICE, Query::new([topic(CHAT)]), secs(20)), sent);
    let backwards = Query::new([topic(CHAT)]).newest_first(true);
    assert!(history(&mut world, ALICE, backwards, secs(20)).iter().eq(sent.iter().rev()));
}

#[test]
fn recovery_goes_on_when_the_store_that_was_done_leaves_the_shard() {
    let mut world = World::new(seed(1)).nodes(2);
    let sent = payloads(100, 10_000);
    world.inject_for(Fault::StoreHole(NodeId(0)), secs(1));
    publish(&mut world, &sent);
    world = world.clients(1);
    world.inject(Fault::Bandwidth(ALICE, 20_000));
    let interest = Interest::new([topic(CHAT)]).since(world.wall() - secs(3600));
    world.client(ALICE).subscribe(interest).unwrap();
    world.run_for(secs(15));

    world.inject(Fault::WrongShard(NodeId(0)));

    run_until(&mut world, secs(90), |world| world.received(ALICE) == sent);
}

#[test]
fn store_that_takes_25_seconds_is_waited_for() {
    let mut world = World::new(seed(1)).nodes(2).clients(1);
    let sent = world.publish_many(CHAT, 3);
    world.inject(Fault::SlowStore(NodeId(0), secs(25)));
    world.inject(Fault::SlowStore(NodeId(1), secs(25)));

    assert_eq!(history(&mut world, ALICE, Query::new([topic(CHAT)]), secs(60)), sent);
    let interest = Interest::new([topic(CHAT)]).since(world.wall() - secs(3600));
    world.client(ALICE).subscribe(interest).unwrap();
    world.send(ALICE, "/toychat/2/other/proto", "hello");
    world.run_for(secs(120));

    assert_eq!(world.received(ALICE), sent);
    assert_eq!(world.gaps(ALICE).len(), 0);
    assert_eq!(confirmed(&world, ALICE), 1);
}

#[test]
fn stalled_store_delays_no_confirmation_that_another_can_give() {
    for stalled in NODES {
        let alice = ClientSpec::new().configure(|config| config.pool_size(1));
        let mut world = fleet(Software::Nwaku038).with_client(alice);
        world.settle();
        world.inject(Fault::Stalls(stalled, Service::Store));

        world.send(ALICE, CHAT, "hello");

        run_until(&mut world, secs(8), |world| confirmed(world, ALICE) == 1);
    }
}

#[test]
fn no_message_is_retimestamped_because_just_one_store_lacks_it() {
    // Both nodes that take the message have it, and the witness keeps nothing.
    let mut world = fleet(Software::Nwaku036).clients(1);
    world.settle();
    let pool = world.peers(ALICE, Service::LightPush);
    let witness = NODES.into_iter().find(|node| !pool.contains(node)).unwrap();
    world.inject(Fault::StoreHole(witness));
    world.inject(Fault::Refuses(witness, Service::LightPush));

    world.send(ALICE, CHAT, "hello");
    world.run_for(millis(500));
    world.inject_for(Fault::Suspend(ALICE), secs(25));
    world.run_for(secs(120));

    assert_eq!(world.copies(b"hello").len(), 1);
}

#[test]
fn shared_database_confirms_no_message_that_every_node_refused() {
    let node = || NodeSpec::default().database(0);
    let mut world = World::new(seed(1)).with_node(node()).with_node(node()).clients(1);
    world.inject(Fault::Partition(NodeId(0)));
    world.inject(Fault::Partition(NodeId(1)));

    let id = world.send(ALICE, CHAT, "hello");
    world.run_for(secs(301));

    assert!(matches!(world.outcome(ALICE, id), Some(Outcome::Failed(_))));
}

#[test]
fn far_store_that_shares_a_database_ends_no_attempts_while_a_peer_is_untried() {
    let world = World::new(seed(1)).with_node(node_at(20).database(0)).with_node(node_at(20));
    let mut world = world.with_node(node_at(100).database(0)).with_node(node_at(110)).clients(1);
    world.settle();
    world.inject(Fault::Partition(NodeId(0)));
    world.inject(Fault::Partition(NodeId(1)));

    world.send(ALICE, CHAT, "hello");
    world.run_for(secs(30));

    let (hash, _) = world.copies(b"hello")[0];
    assert!(world.stores_of(hash).contains(&NodeId(3)));
}

#[test]
fn witness_in_another_data_centre_is_preferred() {
    let alice = ClientSpec::new().configure(|config| config.pool_size(1));
    let first = node_at(20).database(0);
    let second = node_at(21).database(0);
    let mut world = World::new(seed(1)).with_node(first).with_node(second).with_node(node_at(150));
    world = world.with_client(alice);
    world.settle();

    let id = world.send(ALICE, CHAT, "hello");
    world.run_for(secs(3));

    let Some(Outcome::Confirmed { witness, .. }) = world.outcome(ALICE, id) else { panic!() };
    assert_eq!(NodeId::of(*witness), Some(NodeId(2)));
}

#[test]
fn messages_larger_than_we_expect_are_read_in_smaller_pages() {
    let generous = Network::cluster(66, 8).with_max_message_size(1 << 20);
    let mut world = World::new(seed(1)).with_network(generous).nodes(2);
    let sent = payloads(45, 900_000);
    publish(&mut world, &payloads(200, 10));
    publish(&mut world, &sent);
    world = world.with_network(Network::cluster(66, 8)).clients(1);

    let found = history(&mut world, ALICE, Query::new([topic(CHAT)]), secs(60));

    assert!(found[200..] == sent, "it found {}", found.len());
    assert_eq!(stat(&world, ALICE, "peers_blamed"), 0);
}
