//! DNS trees that are down, forged, endless or too large.

use std::collections::BTreeMap;

use waku_machine::proto::enrtree::{Entry, EntryHash, Root, zone};
use waku_machine::proto::{Bootstrap, SigningKey};
use waku_machine::{Notification, Service, Warning};
use waku_sim::{ALICE, CHAT, NodeId, NodeSpec, World, millis, secs, seed};

use super::{reading, ready, record, tree, world};
use crate::all;

fn tree_warnings(world: &World) -> Vec<&str> {
    let warnings =
        world.notifications(ALICE).iter().filter_map(|(_, notification)| match notification {
            Notification::Warning(Warning::BadTree { reason, .. }) => Some(&reason[..]),
            _ => None,
        });
    warnings.collect()
}

/// As `bootstrap_down_at_start`, for a DNS tree.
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
    assert_eq!(tree_warnings(&world), reasons);
    assert_eq!(world.dials(ALICE), []);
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
    assert_eq!(stats.dns_lookups, 16 * 200);
    assert_eq!(stats.searches, 0);
}

#[test]
fn only_a_tree_that_the_user_named_may_list_private_addresses() {
    let (own, key) = tree("own.test");
    let (linked, _) = tree("linked.test");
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
    assert_eq!(known, vec![first[0].peer()]);
    assert!(world.machine(ALICE).stats().records_refused > 0);
}

#[test]
fn one_source_does_not_get_every_place_in_a_pool() {
    let (big, key) = tree("big.test");
    let (small, _) = tree("small.test");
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
