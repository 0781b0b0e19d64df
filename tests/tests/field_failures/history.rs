//! Failures in catching up through Store.

use waku_machine::proto::{Bytes, MessageHash, Protocol};
use waku_machine::{Bookmark, GapCause, Interest, Item, Query, Service};
use waku_sim::{BOB, CHAT, ClientSpec, Fault, NodeId, PagingBug, World, millis, secs, seed, topic};

use crate::{all, asked, listener, recovered};

/// Runs a query to its end.
fn read(world: &mut World, query: Query) -> Vec<Item> {
    let id = world.client(BOB).query(query).unwrap();
    world.run_for(secs(60));
    world.history(BOB, id).expect("the query has not ended").into_iter().cloned().collect()
}

fn payloads(items: &[Item]) -> Vec<Bytes> {
    let payload = |item: &Item| match item {
        Item::Message(message) => message.payload().clone(),
        other => panic!("{other:?}"),
    };
    items.iter().map(payload).collect()
}

/// Publishes while Bob's connections are dead, and ends the outage.
fn publish_while_bob_is_offline(world: &mut World, count: usize) -> Vec<Bytes> {
    world.inject(Fault::BlackHole(BOB));
    world.inject(Fault::Reset(BOB));
    let sent = world.publish_many(CHAT, count);
    world.run_for(secs(2));
    world.lift(Fault::BlackHole(BOB));
    sent
}

/// Eight hours of messages are recovered, whether the device slept, the process was suspended or it
/// was killed.
#[test]
fn asleep_or_restarted() {
    for away in [Fault::Sleep(BOB), Fault::Suspend(BOB), Fault::Kill(BOB)] {
        let bob = ClientSpec::new().storage(true);
        let mut world = World::new(seed(1)).nodes(3).clients(1).with_client(bob);
        world.subscribe(BOB, CHAT);
        world.settle();
        let mut sent = world.publish_many(CHAT, 5);
        world.settle();

        world.inject(away);
        for _ in 0..8 {
            world.run_for(secs(1800));
            sent.extend(world.publish_many(CHAT, 30));
            world.run_for(secs(1800));
        }
        world.lift(away);
        world.run_for(secs(15));
        assert_eq!(world.received(BOB), sent, "{away}");
        assert_eq!(recovered(&world), 240, "{away}");
        world.finish().unwrap();
    }
}

/// When each Store lacks some messages, the client recovers from all of them, even from one that
/// comes back late.
#[test]
fn stores_disagree() {
    let mut world = listener(2);
    world.inject(Fault::BlackHole(BOB));
    world.inject(Fault::Reset(BOB));
    let mut sent = Vec::new();
    for node in all(2) {
        world.inject_for(Fault::StoreHole(node), secs(1));
        sent.extend(world.publish_many(CHAT, 5));
        world.run_for(secs(2));
    }
    // The second Store comes back well after the first has answered.
    world.inject_for(Fault::Unreachable(BOB, NodeId(1)), secs(10));
    world.lift(Fault::BlackHole(BOB));
    world.run_for(secs(30));

    assert_eq!(world.received(BOB), sent);
    world.finish().unwrap();
}

/// A recovery goes on at another Store when its own stops answering requests but still answers
/// pings.
#[test]
fn store_refuses_but_pings() {
    let fastest = NodeId(0);
    for trouble in
        [Fault::RateLimit(fastest, Service::Store, 0), Fault::Stalls(fastest, Service::Store)]
    {
        let mut world = listener(3);
        for node in all(3).skip(1) {
            world.inject(Fault::Distant(node, millis(100)));
        }
        let sent = publish_while_bob_is_offline(&mut world, 1000);
        while world.received(BOB).len() < 300 {
            assert!(world.now() < secs(60), "the recovery has not begun");
            world.run_for(millis(10));
        }
        world.inject(trouble);
        assert!(world.received(BOB).len() < sent.len());
        world.run_for(secs(15));

        assert_eq!(world.received(BOB), sent, "{trouble}");
        assert_eq!(world.gaps(BOB).len(), 0, "{trouble}");
        world.finish().unwrap();
    }
}

/// No bug in a Store's paging makes a message be lost or come twice.
#[test]
fn paging_goes_wrong() {
    use PagingBug::*;
    // The client can work around the first three bugs. The others need a second, sound Store.
    for (bug, nodes) in [
        (SkipsBoundary, 1),
        (RepeatsBoundary, 1),
        (Oversized, 1),
        (EmptySecondPage, 2),
        (Endless, 2),
        (Forged, 2),
    ] {
        let mut world = listener(nodes);
        world.inject(Fault::Paging(NodeId(0), bug));
        for node in all(nodes).skip(1) {
            world.inject(Fault::Distant(node, millis(50)));
        }
        let sent = publish_while_bob_is_offline(&mut world, 750);
        world.run_for(secs(30));
        assert_eq!(world.received(BOB), sent, "{bug:?}");
        assert_eq!(payloads(&read(&mut world, Query::new([topic(CHAT)]))), sent, "{bug:?}");
        world.finish().unwrap();
    }
}

/// A query by hash of any size finds just its messages, in few requests.
#[test]
fn hash_lookup_sizes() {
    let mut world = World::new(seed(1)).nodes(1).clients(2);
    world.inject(Fault::Paging(NodeId(0), PagingBug::Unrelated));
    let sent = world.publish_many(CHAT, 3000);
    world.settle();
    let hashes: Vec<MessageHash> = sent.iter().map(|payload| world.copies(payload)[0].0).collect();

    // The first request of a query asks for few bodies, since their size is not known yet.
    for (count, requests) in [(0, 0), (5, 1), (21, 2), (3000, 61)] {
        let start = world.now();
        let query = Query::by_hash(topic(CHAT), hashes[..count].iter().copied());
        let mut found = payloads(&read(&mut world, query));
        found.sort();
        assert_eq!(found, sent[..count]);
        assert_eq!(asked(&world, BOB, Protocol::Store, start).len(), requests);
    }
}

/// A Filter peer that keeps closing its connection opens no suspected gap, and causes no extra
/// Store requests.
#[test]
fn store_query_storm() {
    let mut world = listener(3);
    let flapping = world.filter_peers(BOB)[0];
    world.run_for(secs(60));
    let start = world.now();
    let minutes = 24 * 60;
    let suspected_gaps = world.machine(BOB).stats().gaps_opened;
    for _ in 0..minutes * 12 {
        world.inject(Fault::ClosesConnections(flapping));
        world.run_for(secs(5));
    }
    assert!(asked(&world, BOB, Protocol::Store, start).len() <= 2 * minutes);
    assert_eq!(world.machine(BOB).stats().gaps_opened, suspected_gaps);
}

#[test]
fn history_merges_many_topics_in_either_order_and_resumes() {
    let topics: Vec<_> =
        (0..25).map(|number| format!("/app{}/1/{number}/proto", number % 2)).collect();
    let mut world = World::new(seed(1)).nodes(2).clients(2);
    let mut sent = Vec::new();
    for content_topic in topics.iter().cycle().take(75) {
        sent.extend(world.publish_many(content_topic, 10));
        world.run_for(secs(1500));
    }
    let query = Query::new(topics.iter().map(|it| topic(it)));

    for newest_first in [false, true] {
        let query = query.clone().newest_first(newest_first);
        let mut items = read(&mut world, query.clone().limit(333));
        let Some(Item::Message(last)) = items.last() else { panic!("{items:?}") };
        let rest = read(&mut world, query.after(Bookmark::of(last)));
        assert_eq!(items.len(), 333);
        items.extend(rest);
        assert_eq!(payloads(&items), sent);
        sent.reverse();
    }
}

#[test]
fn history_that_no_store_answers_ends_in_a_gap() {
    let mut world = World::new(seed(1)).nodes(2).clients(2);
    for node in all(2) {
        world.inject(Fault::Refuses(node, Service::Store));
    }
    let since = world.wall() - secs(3600);
    let items = read(&mut world, Query::new([topic(CHAT)]).since(since));
    assert!(matches!(&items[..], [Item::Gap(gap)] if gap.start == since), "{items:?}");
}

#[test]
fn what_lies_beyond_the_recovery_window_is_reported_once() {
    for window in [secs(0), secs(60)] {
        let mut world = World::new(seed(1)).nodes(3).clients(2);
        world.client(BOB).subscribe(Interest::new([topic(CHAT)]).recovery(window)).unwrap();
        world.settle();
        world.inject(Fault::BlackHole(BOB));
        world.inject(Fault::Reset(BOB));
        let missed_at = world.wall();
        world.publish_many(CHAT, 3);
        world.run_for(secs(100));
        let recent = world.publish_many(CHAT, 3);
        world.run_for(secs(1));
        world.lift(Fault::BlackHole(BOB));
        world.run_for(secs(300));

        assert_eq!(world.received(BOB), if window.is_zero() { vec![] } else { recent });
        let [gap] = world.gaps(BOB)[..] else { panic!("{:?}", world.gaps(BOB)) };
        assert!(gap.cause == GapCause::TooOld && (gap.start..gap.end).contains(&missed_at));
    }
}

#[test]
fn later_subscription_can_start_in_the_past_without_repeating_to_the_first() {
    let mut world = listener(3);
    let start = world.wall();
    let sent = world.publish_many(CHAT, 3);
    world.run_for(secs(120));
    world.client(BOB).subscribe(Interest::new([topic(CHAT)]).since(start)).unwrap();
    world.settle();

    assert_eq!(world.received(BOB).len(), 2 * sent.len());
    assert_eq!(recovered(&world), sent.len());
    world.finish().unwrap();
}
