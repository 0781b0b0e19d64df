//! Random runs of the simulator, and what they have found, shrunk to stories.

use waku_sim::machine::{GapCause, Outgoing, Service};
use waku_sim::{
    ALICE, BOB, CHAT, ClientSpec, Fault, NodeId, NodeSpec, Scenario, Software, Summary, World,
    millis, secs, seed, topic,
};

#[test]
fn a_few_hundred_seeds_pass_and_reach_every_fault_and_path() {
    let mut summary = Summary::default();
    // Only one plain run in six has a channel, which is too few to reach its rarest paths.
    let plain = (0..300).map(seed).map(Scenario::random);
    let with_channels = (0..200).map(seed).map(Scenario::random_with_channels);
    for scenario in plain.chain(with_channels) {
        if summary.runs >= 300 && summary.unreached().next().is_none() {
            break;
        }
        let run = scenario.run();
        if let Some(violation) = run.violation() {
            panic!("{violation}\n{}", scenario.shrink());
        }
        summary.add(&run);
    }
    assert_eq!(summary.unreached().collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn message_that_overflowed_and_that_no_store_kept_is_reported() {
    for (has_hole, gaps) in [(false, vec![]), (true, vec![GapCause::Overflow])] {
        let bob = ClientSpec::new().configure(|config| config.subscription_capacity(2, 1 << 20));
        let mut world = World::new(seed(1)).nodes(1).clients(1).with_client(bob);
        world.subscribe(BOB, CHAT);
        world.settle();
        if has_hole {
            world.inject(Fault::StoreHole(NodeId(0)));
        }

        world.inject_for(Fault::SlowConsumer(BOB), secs(1));
        world.publish_many(CHAT, 5);
        world.run_for(secs(150));

        assert_eq!(world.received(BOB).len(), if has_hole { 2 } else { 5 });
        assert_eq!(world.gaps(BOB).iter().map(|gap| gap.cause).collect::<Vec<_>>(), gaps);
    }
}

#[test]
fn message_that_came_while_the_clock_was_behind_is_not_fetched_again() {
    let bob = ClientSpec::new().configure(|config| config.dedup_capacity(1000));
    let mut world = World::new(seed(1)).nodes(2).clients(1).with_client(bob);
    world.subscribe(BOB, CHAT);
    world.settle();

    world.inject_for(Fault::ClockBehind(BOB, secs(100_000)), secs(5));
    let mut sent = world.publish_many(CHAT, 1);
    world.run_for(secs(10));
    for _ in 0..10 {
        sent.extend(world.publish_many(CHAT, 100));
        world.run_for(secs(1));
    }
    world.run_for(secs(200));

    assert_eq!(world.received(BOB), sent);
}

#[test]
fn clock_that_jumps_ahead_does_not_empty_dedup() {
    let mut world = World::new(seed(1)).nodes(2).clients(2);
    world.subscribe(BOB, CHAT);
    // No Store takes Alice's message, so it comes again under new timestamps.
    world.inject(Fault::ClockAhead(ALICE, secs(30)));
    world.settle();
    let sent = world.send_many(ALICE, CHAT, 1);
    world.run_for(secs(1));

    world.inject(Fault::ClockAhead(BOB, secs(100_000)));
    world.run_for(secs(120));

    assert!(world.copies(&sent[0]).len() > 1);
    assert_eq!(world.received(BOB), sent);
}

#[test]
fn message_that_is_sent_again_after_a_night_is_delivered_once() {
    let mut world = World::new(seed(1)).nodes(2).clients(2);
    world.subscribe(BOB, CHAT);
    world.settle();
    for node in 0..2 {
        world.inject_for(Fault::StoreHole(NodeId(node)), secs(5));
    }
    let message = Outgoing::new(topic(CHAT), "good night").time_to_live(secs(9 * 3600));
    world.client(ALICE).send(message).unwrap();
    world.run_for(secs(1));

    world.inject_for(Fault::Sleep(ALICE), secs(8 * 3600));
    world.run_for(secs(8 * 3600 + 60));

    assert_eq!(world.copies(b"good night").len(), 2);
    assert_eq!(world.received(BOB), ["good night"]);
}

#[test]
fn timestamp_that_waited_for_storage_and_then_for_a_peer_is_fresh_when_it_goes_out() {
    let mut world = World::new(seed(1)).nodes(1).with_client(ClientSpec::new().storage(true));
    world.settle();
    // The 429 takes the first timestamp back, and the second has to wait for the disk.
    world.inject_for(Fault::RateLimit(NodeId(0), Service::LightPush, 0), millis(100));
    world.inject(Fault::SlowDisk(ALICE));
    world.client(ALICE).send(Outgoing::new(topic(CHAT), "hello")).unwrap();
    world.run_for(millis(600));

    world.inject_for(Fault::Crash(NodeId(0)), secs(60));
    world.run_for(secs(90));

    let [(hash, _)] = world.copies(b"hello")[..] else {
        panic!("it has not exactly one timestamp")
    };
    assert_eq!(world.stores_of(hash), [NodeId(0)]);
}

#[test]
fn node_that_takes_duplicates_does_not_get_every_resend() {
    let go_waku = NodeSpec::new(Software::GoWaku);
    let nwaku = NodeSpec::default();
    let mut world = World::new(seed(1)).with_node(go_waku).with_node(nwaku).clients(1);
    world.settle();
    world.inject(Fault::StoreHole(NodeId(1)));

    let id = world.send(ALICE, CHAT, "hello");
    world.run_for(secs(120));

    let requests = world.machine(ALICE).stats().pushes;
    assert!(world.outcome(ALICE, id).is_some() && requests <= 12, "{requests} LightPush requests");
}

#[test]
fn preopened_streams_are_counted() {
    let mut world =
        World::new(seed(1)).nodes(1).with_client(ClientSpec::new().lazy_negotiation(false));
    world.send(ALICE, CHAT, "hello");
    world.settle();

    assert_eq!(world.machine(ALICE).stats().streams, 2);
    assert_eq!(world.open_streams(ALICE), 2);
}

#[test]
fn surplus_peer_is_tried_again_soon_while_a_pool_is_short() {
    let alice = ClientSpec::new().configure(|config| config.max_connections(1));
    let without_filter = NodeSpec::default().without(Service::Filter);
    let mut world = World::new(seed(1)).with_node(without_filter).nodes(1).with_client(alice);
    world.subscribe(ALICE, CHAT);
    world.inject_for(Fault::WrongShard(NodeId(1)), secs(1000));
    world.run_for(secs(1061));

    assert_eq!(world.filter_peers(ALICE), [NodeId(1)]);
}

#[test]
fn client_that_has_closed_counts_no_streams() {
    let alice = ClientSpec::new().lazy_negotiation(false).storage(true);
    let mut world = World::new(seed(1)).nodes(1).with_client(alice);
    world.settle();
    world.inject(Fault::SlowDisk(ALICE));
    world.send(ALICE, CHAT, "hello");
    world.run_for(millis(1500));

    world.inject(Fault::Quit(ALICE));

    let stats = world.machine(ALICE).stats();
    assert_eq!(stats.connections, 0);
    assert_eq!(stats.streams, 0);
}

#[test]
fn dial_that_began_in_our_outage_does_not_keep_its_peer_away() {
    let mut world = World::new(seed(1)).nodes(2).clients(1);
    world.subscribe(ALICE, CHAT);
    world.inject(Fault::BlackHole(ALICE));
    world.inject(Fault::Full(NodeId(1)));
    world.run_for(secs(600));
    world.lift(Fault::BlackHole(ALICE));
    world.client(ALICE).network_changed();
    world.run_for(secs(1));
    assert_eq!(world.filter_peers(ALICE), [NodeId(0)]);

    let before = world.dials(ALICE).len();
    world.run_for(secs(12));

    assert_eq!(world.dials(ALICE).len(), before + 1);
}

#[test]
fn node_is_not_blamed_for_what_a_partitioned_witness_lacks() {
    let near = NodeSpec::default().round_trip(millis(2));
    let mut world = World::new(seed(1)).nodes(1).with_node(near).clients(1);
    world.settle();
    world.inject(Fault::Stalls(NodeId(1), Service::LightPush));
    world.inject(Fault::Partition(NodeId(1)));

    for _ in 0..3 {
        world.send(ALICE, CHAT, "hello");
        world.run_for(secs(30));
    }

    let peers = world.machine(ALICE).peers();
    let sound = peers.iter().find(|peer| peer.id == NodeId(0).peer_id()).unwrap();
    assert_eq!(world.outcomes(ALICE).len(), 3);
    assert_eq!(sound.last_failure, None);
}

#[test]
fn position_is_saved_again_when_the_clock_is_set_back() {
    let mut world = World::new(seed(1)).nodes(2).with_client(ClientSpec::new().storage(true));
    world.subscribe(ALICE, CHAT);
    world.settle();
    world.inject_for(Fault::ClockAhead(ALICE, secs(3600)), secs(20));
    world.run_for(secs(19));
    world.inject_for(Fault::Metered(ALICE), secs(60));
    world.run_for(secs(20));

    world.inject_for(Fault::Kill(ALICE), secs(100));
    let sent = world.publish_many(CHAT, 1);
    world.run_for(secs(110));

    assert_eq!(world.received(ALICE), sent);
}
