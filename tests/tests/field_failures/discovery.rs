//! Finding peers, and going on finding them.

mod trees;

use std::collections::BTreeSet;
use std::time::Duration;

use waku_machine::proto::enr::{Capabilities, Shards};
use waku_machine::proto::enrtree::{TreeUrl, zone};
use waku_machine::proto::{Bootstrap, Bytes, NodeRecord, Protocol, SigningKey};
use waku_machine::{Item, Network, PeerState, Service};
use waku_sim::{ALICE, BOB, CHAT, ClientSpec, Fault, NodeId, NodeSpec, World, millis, secs, seed};

use crate::{all, asked, dials};

fn peer_exchange_node() -> NodeSpec {
    NodeSpec::default().peer_exchange(true)
}

/// A world of `nodes` nodes that all answer peer exchange, with the seed `number`.
fn world(number: u64, nodes: usize) -> World {
    (0..nodes).fold(World::new(seed(number)), |world, _| world.with_node(peer_exchange_node()))
}

fn record(world: &World, node: NodeId) -> NodeRecord {
    world.record(node, |_| ())
}

fn bytes(record: NodeRecord) -> Bytes {
    record.as_bytes().clone()
}

/// Has peer exchange give out the records of `nodes`.
fn offer(world: &mut World, nodes: impl Iterator<Item = NodeId>) {
    let records: Vec<_> = nodes.map(|node| bytes(record(world, node))).collect();
    world.offer_records(records);
}

fn knowing_the_first() -> ClientSpec {
    ClientSpec::new().nodes([NodeId(0)])
}

fn tree(domain: &str) -> (TreeUrl, SigningKey) {
    let key = SigningKey::from_bytes([7; 32]).unwrap();
    (TreeUrl::new(&key, domain).unwrap(), key)
}

/// A client that knows no node, and only the tree at `url`.
fn reading(url: &TreeUrl) -> ClientSpec {
    let entry = Bootstrap::Tree(url.clone());
    ClientSpec::new().nodes([]).configure(|config| config.bootstrap(entry))
}

/// The nodes to which Alice has a connection that is ready.
fn ready(world: &World) -> BTreeSet<NodeId> {
    let peers = world.machine(ALICE).peers().into_iter();
    peers.filter(|it| it.state == PeerState::Ready).filter_map(|it| NodeId::of(it.id)).collect()
}

/// A record that is of no use, in the one of five ways that `number` picks. Nodes from 100,000 on
/// do not exist.
fn junk(world: &World, number: usize) -> Bytes {
    let absent = NodeId(100_000 + number);
    match number % 5 {
        // Nobody answers at its address.
        0 => bytes(record(world, absent)),
        // It has no address.
        1 => bytes(world.record(absent, |claims| claims.addresses.clear())),
        // It is of another cluster.
        2 => bytes(world.record(absent, |claims| claims.shards = Some(Shards::new(5, 0..8)))),
        // It is cut short.
        3 => bytes(record(world, absent)).slice(..90),
        // One bit of its signature is wrong.
        _ => {
            let mut forged = bytes(record(world, absent)).to_vec();
            forged[9] ^= 1;
            forged.into()
        }
    }
}

/// Among useless records the good peers are found, the dead are dialled only a few times, and a
/// peer that has moved is found again.
#[test]
fn exchange_returns_junk() {
    let good = 1..4;
    let moved = NodeId(4);
    let silent = (5..14).map(NodeId);
    let mut world = world(1, 14);
    let mut records: Vec<_> = (1..14).map(|node| bytes(record(&world, NodeId(node)))).collect();
    records.extend((0..17).map(|number| junk(&world, number)));
    world.offer_records(records.clone());
    world.move_node(moved);
    let mut world = world.with_client(knowing_the_first());
    for node in silent.clone() {
        world.inject(Fault::Unreachable(ALICE, node));
    }
    world.subscribe(ALICE, CHAT);

    world.run_for(secs(60));
    assert_eq!(ready(&world), all(good.end).collect());
    world.inject(Fault::Crash(NodeId(0)));
    world.run_for(secs(3600));
    assert_eq!(ready(&world), good.clone().map(NodeId).collect());
    assert!(good.map(NodeId).all(|node| dials(&world, ALICE, node) == 1));
    assert!(silent.chain([moved]).all(|node| dials(&world, ALICE, node) <= 5));

    records[moved.0 - 1] = bytes(record(&world, moved));
    world.offer_records(records);
    world.run_for(secs(310));
    assert!(ready(&world).contains(&moved));
    let sent = world.publish_many(CHAT, 5);
    world.settle();
    assert_eq!(world.received(ALICE), sent);
}

/// As `peer_on_wrong_shard`, for peers that have records.
#[test]
fn metadata_outweighs_a_record_and_a_record_saves_a_dial() {
    let elsewhere = |network| peer_exchange_node().round_trip(millis(5)).network(network);
    let mut world = world(1, 2)
        .with_node(elsewhere(Network::shard(66, 900)))
        .with_node(elsewhere(Network::cluster(5, 8)))
        .nodes(3);
    let mut records: Vec<_> = (1..4).map(|liar| record(&world, NodeId(liar))).collect();
    records.push(world.record(NodeId(4), |claims| claims.shards = Some(Shards::new(66, [900]))));
    records.push(world.record(NodeId(5), |claims| claims.shards = Some(Shards::new(5, 0..8))));
    records.push(world.record(NodeId(6), |claims| claims.capabilities = Capabilities::RELAY));
    world.offer_records(records.into_iter().map(bytes));
    let mut world = world.with_client(knowing_the_first());
    world.subscribe(ALICE, CHAT);
    world.send_many(ALICE, CHAT, 5);
    world.run_for(secs(1800));

    assert_eq!([2, 3, 4, 5, 6].map(|node| dials(&world, ALICE, NodeId(node))), [1, 1, 0, 0, 0]);
    for protocol in [Protocol::LightPushV3, Protocol::FilterSubscribe, Protocol::Store] {
        let asked = asked(&world, ALICE, protocol, Duration::ZERO);
        assert!(asked.iter().all(|node| [NodeId(0), NodeId(1)].contains(node)));
    }
    world.finish().unwrap();
}

#[test]
fn found_peer_that_is_added_while_connected_takes_on_the_reserved_services() {
    let mut world = World::new(seed(1)).with_node(peer_exchange_node()).nodes(1);
    offer(&mut world, all(2));
    let alice = knowing_the_first().configure(|it| it.own_peers_only([Service::Store]));
    let mut world = world.with_client(alice);
    world.subscribe(ALICE, CHAT);
    world.run_for(secs(60));
    assert_eq!(world.filter_peers(ALICE).len(), 2);
    assert_eq!(world.peers(ALICE, Service::Store).len(), 1);

    world.client(ALICE).add_peer(NodeId(1));
    world.run_for(secs(1));

    assert_eq!(world.peers(ALICE, Service::Store).len(), 2);
}

#[test]
fn own_peers_are_preferred_and_can_be_the_only_ones() {
    let own = NodeId(0);
    let mut world =
        World::new(seed(1)).with_node(peer_exchange_node().round_trip(millis(200))).nodes(10);
    offer(&mut world, all(11));
    let only = |services: Vec<_>| knowing_the_first().configure(|it| it.own_peers_only(services));
    let mut world = world.with_client(only(vec![Service::LightPush])).with_client(only(vec![
        Service::LightPush,
        Service::Filter,
        Service::Store,
    ]));
    world.subscribe(ALICE, CHAT);
    world.subscribe(BOB, CHAT);
    world.run_for(secs(60));
    world.inject_for(Fault::Crash(own), secs(60));
    world.run_for(secs(50));
    assert_eq!(world.filter_peers(ALICE).len(), 2);
    assert_eq!(world.peers(ALICE, Service::LightPush).len(), 0);

    world.run_for(secs(120));
    assert!(world.filter_peers(ALICE).contains(&own));
    assert_eq!(world.peers(ALICE, Service::LightPush), [own]);
    assert_eq!(world.machine(BOB).peers().len(), 1);
    assert_eq!(world.machine(BOB).stats().peer_exchanges, 0);
}

#[test]
fn healthy_idle_client_is_hardly_woken_by_discovery() {
    let wake_ups = |has_peer_exchange| {
        let mut world = world(1, 3);
        let records: Vec<_> = (0..300).map(|number| junk(&world, number)).collect();
        world.offer_records(records);
        let mut world = world.with_client(
            ClientSpec::new().configure(move |it| it.peer_exchange(has_peer_exchange)),
        );
        world.subscribe(ALICE, CHAT);
        world.run_for(secs(1800));
        let before = world.wake_ups(ALICE);
        world.run_for(secs(3600));
        world.wake_ups(ALICE) - before
    };
    let [with, without] = [true, false].map(wake_ups);
    assert!(with <= without + 20, "{with} wake-ups in an hour, against {without}");
}

/// Thirty nodes a minute die and are replaced, and nobody tells the client which. Every half minute
/// one message is published to the client, and one is sent by it.
#[test]
fn client_stays_served_while_the_whole_network_is_replaced() {
    const NODES: usize = 300;
    let (url, key) = tree("nodes.test");
    let mut world = world(1, NODES);
    let mut alive: Vec<_> = all(NODES).map(|node| (node, record(&world, node))).collect();
    let first: Vec<_> = alive[..3].iter().map(|(_, record)| record.clone()).collect();
    world.serve_dns(Some(zone((&url, &key), 1, &first, &[])));
    let mut junk: Vec<_> = (0..NODES).map(|number| junk(&world, number)).collect();
    let mut world = world.with_client(reading(&url));
    world.subscribe(ALICE, CHAT);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut served = 0;
    let mut sent = Vec::new();

    for second in 0..3600 {
        // The record of a dead node becomes a part of the junk.
        if second % 2 == 0 {
            let newcomer = NodeId(NODES + second / 2);
            world = world.with_node(peer_exchange_node().round_trip(millis(rng.u64(10..200))));
            let (gone, stale) = alive.swap_remove(rng.usize(..NODES));
            alive.push((newcomer, record(&world, newcomer)));
            world.inject(if second % 4 == 0 {
                Fault::Crash(gone)
            } else {
                Fault::Unreachable(ALICE, gone)
            });
            junk[rng.usize(..NODES / 2)] = bytes(stale);
            let good = alive.iter().map(|(_, record)| record.as_bytes());
            world.offer_records(good.chain(&junk).cloned());
        }
        if second % 30 == 15 {
            sent.extend(world.publish_many(CHAT, 1));
            sent.extend(world.send_many(ALICE, CHAT, 1));
        }
        world.run_for(secs(1));
        let is_alive = |node: &NodeId| alive.iter().any(|(other, _)| other == node);
        let subscribed = asked(&world, ALICE, Protocol::FilterSubscribe, Duration::ZERO);
        let can_send = world.peers(ALICE, Service::LightPush).iter().any(is_alive);
        let can_hear =
            world.filter_peers(ALICE).iter().any(|it| is_alive(it) && subscribed.contains(it));
        if can_send && can_hear {
            served += 1;
        }
    }

    let is_live = |(_, item): &&(_, Item)| matches!(item, Item::Message(it) if !it.is_recovered());
    let live = world.items(ALICE).iter().filter(is_live).count();
    println!(
        "served {served} s of 3600; {live} of {} live; {} dials",
        sent.len(),
        world.dials(ALICE).len()
    );
    assert!(served >= 3564, "served for {served} s of 3600");
    assert_eq!(world.received(ALICE), sent);
    assert!(world.machine(ALICE).stats().found_peers <= 256);
}
