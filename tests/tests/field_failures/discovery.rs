//! Finding peers, and going on finding them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use waku_machine::proto::enr::{Capabilities, Shards};
use waku_machine::proto::enrtree::{Entry, EntryHash, Root, TreeUrl, zone};
use waku_machine::proto::{Bootstrap, Bytes, NodeRecord, Protocol, SigningKey};
use waku_machine::{Item, Network, Notification, PeerState, Service, Warning};
use waku_sim::{ALICE, BOB, CHAT, ClientSpec, Fault, NodeId, NodeSpec, World, millis, secs, seed};

use crate::{all, asked, confirmed, dials};

fn informant() -> NodeSpec {
    NodeSpec::default().peer_exchange(true)
}

fn world(number: u64, nodes: usize) -> World {
    (0..nodes).fold(World::new(seed(number)), |world, _| world.with_node(informant()))
}

fn record(world: &World, node: NodeId) -> NodeRecord {
    world.record(node, |_| ())
}

fn bytes(record: NodeRecord) -> Bytes {
    record.as_bytes().clone()
}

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

fn reading(url: &TreeUrl) -> ClientSpec {
    let entry = Bootstrap::Tree(url.clone());
    ClientSpec::new().nodes([]).configure(|config| config.bootstrap(entry))
}

fn ready(world: &World) -> BTreeSet<NodeId> {
    let peers = world.machine(ALICE).peers().into_iter();
    peers.filter(|it| it.state == PeerState::Ready).filter_map(|it| NodeId::of(it.id)).collect()
}

fn tree_warnings(world: &World) -> Vec<&str> {
    let warnings = world.notifications(ALICE).iter().filter_map(|(_, news)| match news {
        Notification::Warning(Warning::BadTree { reason, .. }) => Some(&reason[..]),
        _ => None,
    });
    warnings.collect()
}

/// A record that is of no use, in one of five ways. Nodes from 100,000 on do not exist.
fn junk(world: &World, number: usize) -> Bytes {
    let absent = NodeId(100_000 + number);
    match number % 5 {
        0 => bytes(record(world, absent)),
        1 => bytes(world.record(absent, |claims| claims.addresses.clear())),
        2 => bytes(world.record(absent, |claims| claims.shards = Some(Shards::new(5, 0..8)))),
        3 => bytes(record(world, absent)).slice(..90),
        _ => bytes(record(world, absent))
            .iter()
            .enumerate()
            .map(|(at, byte)| byte ^ u8::from(at == 9))
            .collect(),
    }
}

#[test]
fn exchange_returns_junk() {
    let (good, moved, silent) = (1..4, NodeId(4), (5..14).map(NodeId));
    let mut world = world(1, 14);
    let mut records: Vec<_> = (1..14).map(|node| bytes(record(&world, NodeId(node)))).collect();
    records.extend((0..17).map(|number| junk(&world, number)));
    world.offer_records(records.clone());
    world.move_node(moved);
    let mut world = world.with_client(knowing_the_first());
    silent.clone().for_each(|node| world.inject(Fault::Unreachable(ALICE, node)));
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

/// The part of `peer_on_wrong_shard` that is about records.
#[test]
fn metadata_outweighs_a_record_and_a_record_saves_a_dial() {
    let elsewhere = |network| informant().round_trip(millis(5)).network(network);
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
        assert!(asked(&world, ALICE, protocol, Duration::ZERO).iter().all(|node| node.0 < 2));
    }
    world.finish().unwrap();
}

/// The part of `bootstrap_down_at_start` that is about a tree.
#[test]
fn tree_that_is_down_at_start_is_found_when_it_returns() {
    let (url, key) = tree("nodes.test");
    let mut world = world(1, 3).with_client(reading(&url));
    world.run_for(secs(600));
    assert!(world.machine(ALICE).stats().dns_lookups < 90);
    assert_eq!(tree_warnings(&world), ["no name server answered"]);

    let records: Vec<_> = all(3).map(|node| record(&world, node)).collect();
    world.serve_dns(Some(zone((&url, &key), 1, &records, &[])));
    world.run_for(secs(40));
    assert_eq!(ready(&world), all(3).collect());
}

#[test]
fn client_is_searching_only_until_its_tree_has_been_read() {
    let (url, key) = tree("nodes.test");
    let mut world = world(1, 1);
    let records = [record(&world, NodeId(0))];
    world.serve_dns(Some(zone((&url, &key), 1, &records, &[])));

    let alice = reading(&url).configure(|config| config.peer_exchange(false));
    let mut world = world.with_client(alice);
    assert!(world.machine(ALICE).is_searching());
    assert_eq!(world.machine(ALICE).peers(), []);

    world.settle();
    assert!(!world.machine(ALICE).is_searching());
    assert_eq!(world.machine(ALICE).peers().len(), 1);
}

#[test]
fn forged_and_stale_trees_give_no_peer() {
    let (url, key) = tree("nodes.test");
    let mut world = world(1, 2).with_client(reading(&url));
    let [first, second] = [0, 1].map(|node| [record(&world, NodeId(node))]);
    let forger = SigningKey::from_bytes([8; 32]).unwrap();
    let mut swapped = zone((&url, &key), 5, &first, &[]);
    swapped.insert(url.name_of(EntryHash::of(&first[0].to_string())), second[0].to_string());

    for zone in
        [zone((&url, &forger), 9, &second, &[]), swapped, zone((&url, &key), 4, &second, &[])]
    {
        world.serve_dns(Some(zone));
        world.run_for(secs(120));
    }
    let reasons = [
        "its root is not signed by the key in its URL",
        "an entry is missing, or does not match its hash",
        "its root is number 4, but number 5 was seen",
    ];
    assert_eq!((tree_warnings(&world), world.dials(ALICE)), (reasons.into(), &[][..]));
}

#[test]
fn loops_and_huge_branches_cost_a_bounded_number_of_lookups() {
    let trees: Vec<_> = (0..40).map(|number| tree(&format!("tree{number}.test"))).collect();
    let urls: Vec<_> = trees.iter().map(|(url, _)| url.clone()).collect();
    let mut world = world(1, 0).with_client(reading(&urls[0]));
    let huge =
        Entry::Branch((0..2000).map(|it| EntryHash::of(&it.to_string())).collect()).to_string();
    let mut dns = BTreeMap::new();
    for (url, key) in &trees {
        dns.append(&mut zone((url, key), 1, &[], &urls));
        let root = Root {
            records: EntryHash::of(&huge),
            ..Root::read(url, &[&dns[url.domain()]]).unwrap()
        };
        dns.extend([
            (url.domain().into(), root.sign(key)),
            (url.name_of(root.records), huge.clone()),
        ]);
    }
    world.serve_dns(Some(dns));
    world.run_for(secs(14));
    let stats = world.machine(ALICE).stats();
    assert_eq!((stats.dns_lookups, stats.searches), (16 * 200, 0));
}

#[test]
fn only_a_tree_that_the_user_named_may_list_private_addresses() {
    let ((own, key), (linked, _)) = (tree("own.test"), tree("linked.test"));
    let mut world = world(1, 0).with_client(reading(&own));
    let [first, second] = [0, 1].map(|node| {
        let private = "/ip4/10.0.0.1/tcp/1".parse().unwrap();
        [world.record(NodeId(node), |claims| claims.addresses = vec![private])]
    });
    let mut dns = zone((&linked, &key), 1, &second, &[]);
    dns.append(&mut zone((&own, &key), 1, &first, &[linked]));
    world.serve_dns(Some(dns));
    world.run_for(secs(10));
    let known: Vec<_> = world.machine(ALICE).peers().into_iter().map(|peer| peer.id).collect();
    assert_eq!(
        (known, world.machine(ALICE).stats().records_refused > 0),
        (vec![first[0].peer()], true)
    );
}

#[test]
fn one_source_does_not_get_every_place_in_a_pool() {
    let ((big, key), (small, _)) = (tree("big.test"), tree("small.test"));
    let near = NodeSpec::default().round_trip(millis(5));
    let mut world = (0..10).fold(World::new(seed(1)), |world, _| world.with_node(near.clone()));
    world = world.with_node(NodeSpec::default().round_trip(millis(200)));
    let records: Vec<_> = all(11).map(|node| record(&world, node)).collect();
    let mut dns = zone((&big, &key), 1, &records[..10], &[]);
    world.serve_dns(Some(dns.clone()));
    let entry = Bootstrap::Tree(small.clone());
    let mut world = world.with_client(reading(&big).configure(|config| config.bootstrap(entry)));
    world.subscribe(ALICE, CHAT);
    world.run_for(secs(60));

    dns.append(&mut zone((&small, &key), 1, &records[10..], &[]));
    world.serve_dns(Some(dns));
    world.run_for(secs(1900));
    for service in [Service::LightPush, Service::Filter, Service::Store] {
        assert!(world.peers(ALICE, service).contains(&NodeId(10)), "{service}");
    }
    assert_eq!(ready(&world).len(), 6);
}

#[test]
fn found_peer_that_is_added_while_connected_takes_on_the_reserved_services() {
    let mut world = World::new(seed(1)).with_node(informant()).nodes(1);
    offer(&mut world, all(2));
    let alice = knowing_the_first().configure(|it| it.own_peers_only([Service::Store]));
    let mut world = world.with_client(alice);
    world.subscribe(ALICE, CHAT);
    world.run_for(secs(60));
    assert_eq!((world.filter_peers(ALICE).len(), world.peers(ALICE, Service::Store).len()), (2, 1));

    world.client(ALICE).add_peer(NodeId(1));
    world.run_for(secs(1));

    assert_eq!(world.peers(ALICE, Service::Store).len(), 2);
}

#[test]
fn own_peers_are_preferred_and_can_be_the_only_ones() {
    let own = NodeId(0);
    let mut world = World::new(seed(1)).with_node(informant().round_trip(millis(200))).nodes(10);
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
    assert_eq!(
        (world.filter_peers(ALICE).len(), world.peers(ALICE, Service::LightPush).len()),
        (2, 0)
    );

    world.run_for(secs(120));
    assert!(world.filter_peers(ALICE).contains(&own));
    assert_eq!(world.peers(ALICE, Service::LightPush), [own]);
    assert_eq!(
        (world.machine(BOB).peers().len(), world.machine(BOB).stats().peer_exchanges),
        (1, 0)
    );
}

#[test]
fn healthy_idle_client_is_hardly_woken_by_discovery() {
    let wake_ups = |is_on| {
        let mut world = world(1, 3);
        let records: Vec<_> = (0..300).map(|number| junk(&world, number)).collect();
        world.offer_records(records);
        let mut world =
            world.with_client(ClientSpec::new().configure(move |it| it.peer_exchange(is_on)));
        world.subscribe(ALICE, CHAT);
        world.run_for(secs(1800));
        let before = world.wake_ups(ALICE);
        world.run_for(secs(3600));
        world.wake_ups(ALICE) - before
    };
    let (with, without) = (wake_ups(true), wake_ups(false));
    assert!(with <= without + 20, "{with} wake-ups in an hour, against {without}");
}

#[test]
fn backlog_is_stamped_only_as_the_prover_gets_to_it() {
    let proving = ClientSpec::new().configure(|config| config.proofs(true));
    let mut world = World::new(seed(1)).nodes(3).with_client(proving).clients(1);
    world.subscribe(BOB, CHAT);
    world.settle();
    let sent = world.send_many(ALICE, CHAT, 200);
    world.run_for(secs(60));

    assert_eq!((world.received(BOB), confirmed(&world, ALICE)), (sent.clone(), 200));
    for payload in sent {
        let [(_, message)] = world.copies(&payload)[..] else { panic!("it was stamped anew") };
        assert_eq!(message.rate_limit_proof(), "proof");
    }
    world.finish().unwrap();
}

/// The world alone knows who is alive. Each half minute a message also goes each way.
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
    let (mut served, mut sent) = (0, Vec::new());

    for second in 0..3600 {
        // Thirty a minute. The records of the dead become a part of the junk.
        if second % 2 == 0 {
            let newcomer = NodeId(NODES + second / 2);
            world = world.with_node(informant().round_trip(millis(rng.u64(10..200))));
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
        served += u32::from(can_send && can_hear);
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
