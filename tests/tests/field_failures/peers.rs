//! Peers, Metadata and health.

use std::time::Duration;

use waku_machine::proto::{Protocol, PubsubTopic, Shard};
use waku_machine::{
    HealthLevel, Interest, Item, Network, Notification, PeerFailure, PeerState, Service,
};
use waku_sim::{
    ALICE, BOB, CHAT, Fault, NodeId, NodeSpec, Software, World, millis, secs, seed, topic,
};

use crate::{all, asked, confirmed, dials};

fn shard(cluster: u16, index: u16) -> PubsubTopic {
    Shard::new(cluster, index).unwrap().into()
}

/// A peer of another cluster or shard gets no requests, however near it is. These peers have no
/// records, so Metadata is all that a client has to go by.
#[test]
fn peer_on_wrong_shard() {
    let other_cluster = NodeId(0);
    let other_shard = NodeId(1);
    let near = NodeSpec::default().round_trip(millis(5));
    let mut world = World::new(seed(1))
        .with_node(near.clone().network(Network::cluster(5, 8)))
        .with_node(near.network(Network::shard(66, 900)))
        .nodes(2)
        .clients(2);
    world.subscribe(BOB, CHAT);
    world.settle();

    let sent = world.send_many(ALICE, CHAT, 10);
    world.run_for(secs(3600));

    assert_eq!(world.received(BOB), sent);
    assert_eq!(confirmed(&world, ALICE), 10);
    for client in [ALICE, BOB] {
        for protocol in [Protocol::LightPushV3, Protocol::FilterSubscribe, Protocol::Store] {
            let asked = asked(&world, client, protocol, Duration::ZERO);
            assert!(!asked.contains(&other_cluster) && !asked.contains(&other_shard), "{asked:?}");
        }
        assert!(dials(&world, client, other_cluster) <= 10);
        let peers = world.machine(client).peers();
        let stranger = peers.iter().find(|peer| peer.id == other_cluster.peer_id()).unwrap();
        assert_eq!(stranger.last_failure, Some(PeerFailure::OtherCluster(Some(5))));
    }
    world.finish().unwrap();
}

/// A client with no subscription yet answers Metadata and is kept, and it reads each of the ways in
/// which nodes encode their shards.
#[test]
fn metadata_before_subscribe() {
    // The first sends its shards in both fields, the second packed, and the third unpacked.
    let nodes = [Software::Nwaku036, Software::GoWaku, Software::Ours].map(NodeSpec::new);
    let mut world = nodes.into_iter().fold(World::new(seed(1)), World::with_node);
    world.inject(Fault::OldMetadata(NodeId(2)));
    let mut world = world.clients(1);

    world.run_for(millis(200));
    assert_eq!(world.machine(ALICE).stats().metadata_answered, 3);

    world.run_for(secs(900));
    assert_eq!(world.dials(ALICE).len(), 3);
    for peer in world.machine(ALICE).peers() {
        assert_eq!(peer.state, PeerState::Ready);
        assert_eq!(peer.shards, [0, 1, 2, 3, 4, 5, 6, 7]);
    }
    world.finish().unwrap();
}

/// After a move to another network the client redials and misses nothing: at once if the
/// application tells it, and otherwise within 20 s.
#[test]
fn network_switch() {
    for (is_told, limit) in [(true, secs(1)), (false, secs(20))] {
        let mut world = World::new(seed(1)).nodes(3).clients(2);
        world.subscribe(BOB, CHAT);
        world.run_for(secs(30));

        let broke_at = world.now();
        world.inject(Fault::SilentBreak(BOB));
        let mut sent = world.publish_many(CHAT, 5);
        if is_told {
            world.client(BOB).network_changed();
        }
        world.run_for(limit);
        assert!(world.dials(BOB).iter().filter(|(at, _)| *at >= broke_at).count() >= 3);
        assert_eq!(world.received(BOB), sent);

        // The old subscriptions have been ended, so no node waits for them any more.
        world.run_for(secs(10));
        let waits = |world: &World| all(3).map(|node| world.waits_for_the_dead(node)).sum::<u64>();
        let waited = waits(&world);
        sent.extend(world.send_many(ALICE, CHAT, 1));
        world.run_for(secs(1));
        assert!(waited > 0 && waits(&world) == waited);
        assert!(
            matches!(world.items(BOB).last(), Some((_, Item::Message(it))) if !it.is_recovered())
        );
        assert_eq!(world.received(BOB), sent);
        assert_eq!(world.machine(BOB).stats().peers_blamed, 0);
        world.finish().unwrap();
    }
}

/// Nodes that are down at the start are all dialled at once, are retried at a modest rate, and are
/// never given up.
#[test]
fn bootstrap_down_at_start() {
    let mut world = World::new(seed(1)).nodes(4);
    let faults = [
        Fault::Full(NodeId(0)),
        Fault::Hang(NodeId(1)),
        Fault::Crash(NodeId(2)),
        Fault::Crash(NodeId(3)),
    ];
    for fault in faults {
        world.inject(fault);
    }
    let mut world = world.clients(1);
    let subscription = world.subscribe(ALICE, CHAT);

    world.run_for(secs(600));
    for node in all(4) {
        let times: Vec<_> = world
            .dials(ALICE)
            .iter()
            .filter(|(_, dialled)| *dialled == node)
            .map(|(at, _)| *at)
            .collect();
        assert_eq!(times[0], Duration::ZERO, "one dead address delays no other");
        assert!(times.len() <= 100, "{} dials of {node} in ten minutes", times.len());
        assert!(times[times.len() - 1] >= secs(540), "{node} has been given up");
    }

    world.lift(Fault::Crash(NodeId(3)));
    world.run_for(secs(35));
    assert!(world.machine(ALICE).is_live(subscription));
    assert_eq!(world.filter_peers(ALICE), [NodeId(3)]);
    world.finish().unwrap();
}

/// Each shard has its own health, which follows what works, and which a flapping spare peer does
/// not change.
#[test]
fn health_tells_the_truth() {
    let on = |index| NodeSpec::default().network(Network::shard(4242, index));
    let nodes = [on(0), on(0), on(0).round_trip(millis(5)), on(1), on(1)];
    let world = World::new(seed(1)).with_network(Network::cluster(4242, 2));
    let mut world = nodes.into_iter().fold(world, World::with_node);
    let spare = NodeId(2);
    for fault in [
        Fault::Crash(spare),
        Fault::Refuses(NodeId(3), Service::Filter),
        Fault::Refuses(NodeId(4), Service::Filter),
    ] {
        world.inject(fault);
    }
    let mut world = world.clients(1);
    for index in [0, 1] {
        world
            .client(ALICE)
            .subscribe(Interest::new([topic(CHAT)]).pubsub_topic(shard(4242, index)))
            .unwrap();
    }
    world.run_for(secs(10));

    let earlier = world.notifications(ALICE).len();
    world.lift(Fault::Crash(spare));
    for _ in 0..100 {
        world.run_for(secs(4));
        world.inject(Fault::ClosesConnections(spare));
        let health = |index| world.machine(ALICE).health(&shard(4242, index));
        assert_eq!(health(0).level(), HealthLevel::SufficientlyHealthy);
        assert_eq!(health(1).level(), HealthLevel::Unhealthy);
        assert_eq!(health(1).missing().collect::<Vec<_>>(), [(Service::Filter, 2)]);
    }

    assert!(dials(&world, ALICE, spare) > 10);
    let mut later = world.notifications(ALICE)[earlier..].iter();
    assert_eq!(later.find(|(_, it)| matches!(it, Notification::Health(..))), None);
    world.finish().unwrap();
}
