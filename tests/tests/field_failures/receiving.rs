//! Failures in receiving through Filter.

use std::time::Duration;

use waku_machine::proto::{Meta, Protocol, WakuMessage};
use waku_machine::{Item, Notification, Service};
use waku_sim::{
    ALICE, BOB, CHAT, ClientSpec, Fault, NodeId, NodeSpec, Software, World, millis, secs, seed,
    topic,
};

use crate::{all, asked, confirmed, listener, recovered};

/// How often the client pings a Filter subscription.
const PING_PERIOD: Duration = secs(30);

/// Each change in whether Bob's subscription is live.
fn liveness(world: &World) -> Vec<bool> {
    let change = |(_, notification): &(_, Notification)| match notification {
        Notification::Live(_) => Some(true),
        Notification::Interrupted(_) => Some(false),
        _ => None,
    };
    world.notifications(BOB).iter().filter_map(change).collect()
}

/// When the only Filter peer comes back after a long time, the subscription is made again.
#[test]
fn only_filter_peer_returns() {
    let mut world = listener(1);
    world.inject_for(Fault::Crash(NodeId(0)), 10 * PING_PERIOD);
    world.run_for(11 * PING_PERIOD + secs(5));
    assert_eq!(liveness(&world), [true, false, true]);

    let sent = world.publish_many(CHAT, 3);
    world.run_for(secs(1));
    assert_eq!(world.received(BOB), sent);
    assert_eq!(recovered(&world), 0);
    world.finish().unwrap();
}

/// When nodes forget a subscription, the next ping finds that out, and what was missed comes from a
/// Store.
#[test]
fn subscription_lost_while_online() {
    let mut world = listener(3);
    for node in all(3) {
        world.inject(Fault::ForgetsSubscriptions(node));
    }
    let sent = world.publish_many(CHAT, 5);
    world.run_for(PING_PERIOD);

    assert_eq!(world.received(BOB), sent);
    assert_eq!(recovered(&world), 5);
    assert_eq!(world.machine(BOB).stats().filter_renewals, 2);
    world.finish().unwrap();
}

/// A peer that answers pings but pushes nothing is replaced, and one that is merely late is kept.
#[test]
fn filter_peer_never_pushes() {
    let mut world = listener(3);
    let [mute, late] = world.filter_peers(BOB)[..] else { panic!("the pool is not full") };
    world.inject(Fault::StopsPushing(mute));
    world.inject(Fault::PushesLate(late, secs(2)));
    world.run_for(secs(600));
    assert_eq!(world.filter_peers(BOB), [mute, late], "a quiet topic replaces nobody");

    let mut sent = Vec::new();
    for _ in 0..60 {
        sent.extend(world.publish_many(CHAT, 1));
        world.run_for(secs(1));
    }
    assert_eq!(world.received(BOB), sent);
    let peers = world.filter_peers(BOB);
    assert!(peers.contains(&late) && !peers.contains(&mute), "{peers:?}");
    world.finish().unwrap();
}

/// A peer whose connection ends is replaced at once, but one that misses a single ping is kept.
#[test]
fn peer_loss_versus_lost_ping() {
    let mut world = listener(3);
    let [gone, flaky] = world.filter_peers(BOB)[..] else { panic!("the pool is not full") };
    world.run_for(PING_PERIOD - secs(4));
    let lost_at = world.now();
    world.inject(Fault::Crash(gone));
    world.run_for(secs(1));
    let spare = all(3).find(|node| ![gone, flaky].contains(node)).unwrap();
    assert_eq!(asked(&world, BOB, Protocol::FilterSubscribe, lost_at), [spare]);

    world.lift(Fault::Crash(gone));
    world.inject_for(Fault::Stalls(flaky, Service::Filter), PING_PERIOD - secs(1));
    world.run_for(PING_PERIOD + secs(10));
    let pings = asked(&world, BOB, Protocol::FilterSubscribe, lost_at);
    assert_eq!(pings.iter().filter(|node| **node == flaky).count(), 2);
    assert!(world.filter_peers(BOB).contains(&flaky));
    world.finish().unwrap();
}

/// A node that has forgotten some topics still answers pings once it has a new one. The client must
/// subscribe to the forgotten ones again.
#[test]
fn ping_ok_but_topics_missing() {
    let [x, y, z] = ["/chat/1/x/proto", "/chat/1/y/proto", "/chat/1/z/proto"];
    let node = NodeSpec::default().without(Service::Store);
    let mut world = World::new(seed(1)).with_node(node).clients(2);
    let subscription = world.client(BOB).subscribe([x, y].map(topic)).unwrap();
    world.settle();

    world.inject(Fault::ForgetsSubscriptions(NodeId(0)));
    world.client(BOB).add_topics(subscription, [topic(z)]).unwrap();
    world.run_for(PING_PERIOD);
    let sent = [x, y, z].map(|topic| world.publish_many(topic, 1)).concat();
    world.run_for(secs(1));
    assert_eq!(world.received(BOB), sent);
}

/// A quiet subscription stays live, at the cost of one ping a period for each peer, however many
/// topics it has.
#[test]
fn quiet_topic_for_an_hour() {
    let mut world = listener(3);
    let others = (0..50).map(|number| topic(format!("/other/1/{number}/proto")));
    world.client(BOB).subscribe(others).unwrap();
    world.run_for(2 * PING_PERIOD);
    let pings = world.machine(BOB).stats().filter_pings;
    world.run_for(120 * PING_PERIOD);
    assert!((238..=240).contains(&(world.machine(BOB).stats().filter_pings - pings)));

    let sent = world.publish_many(CHAT, 1);
    world.run_for(secs(1));
    assert_eq!(world.received(BOB), sent);
    assert_eq!(recovered(&world), 0);
    world.finish().unwrap();
}

/// Ten thousand messages leak no stream, however a node uses streams for its pushes.
#[test]
fn stream_styles_and_leaks() {
    // Our own node opens a stream for each push, and nwaku sends all on one.
    for software in [Software::Ours, Software::Nwaku036] {
        let mut world = World::new(seed(1));
        world = all(3).fold(world, |world, _| world.with_node(NodeSpec::new(software))).clients(2);
        world.subscribe(BOB, CHAT);
        world.settle();
        let mut sent = Vec::new();
        let mut most_streams = 0;
        for _ in 0..1000 {
            sent.extend(world.send_many(BOB, CHAT, 10));
            world.run_for(millis(100));
            most_streams = most_streams.max(world.open_streams(BOB));
        }
        world.settle();

        assert_eq!(world.received(BOB), sent);
        assert_eq!(recovered(&world), 0);
        assert_eq!(confirmed(&world, BOB), 10_000);
        assert!(most_streams <= 64 && world.open_streams(BOB) <= 16, "{most_streams}");
        assert_eq!(world.dials(BOB).len(), 3);
    }
}

/// Topics that are added faster than a node allows are joined into few requests, and no message is
/// missed meanwhile.
#[test]
fn subscribe_rate_limited() {
    let mut world = listener(2);
    let slow = NodeId(0);
    world.inject(Fault::RateLimit(slow, Service::Filter, 1));
    world.inject(Fault::StopsPushing(NodeId(1)));
    let start = world.now();
    let subscription = world.client(BOB).subscriptions()[0];
    let topics: Vec<_> = (0..20).map(|number| format!("/toychat/2/{number}/proto")).collect();
    let mut sent = Vec::new();
    for new in &topics {
        world.client(BOB).add_topics(subscription, [topic(new)]).unwrap();
        sent.extend(world.publish_many(new, 1));
        world.run_for(millis(50));
    }
    world.run_for(secs(4));

    assert!(world.machine(BOB).stats().rate_limited > 0);
    let requests = asked(&world, BOB, Protocol::FilterSubscribe, start);
    assert!(requests.iter().filter(|node| **node == slow).count() <= 6, "{requests:?}");
    assert_eq!(world.received(BOB), sent);

    sent.extend(world.publish_many(&topics[19], 1));
    world.run_for(millis(500));
    assert_eq!(world.received(BOB), sent, "the slow node holds the last topic by now");
}

/// A message that is published between the call to subscribe and the node's answer is recovered.
#[test]
fn message_races_subscribe() {
    for has_peers in [false, true] {
        let mut world = World::new(seed(1)).nodes(3).clients(2);
        if has_peers {
            world.settle();
        }
        world.inject_for(Fault::BlackHole(BOB), secs(1));
        world.subscribe(BOB, CHAT);
        let sent = world.publish_many(CHAT, 1);
        world.run_for(millis(500));
        assert!(liveness(&world).is_empty());

        world.settle();
        assert_eq!(liveness(&world), [true]);
        assert_eq!(world.received(BOB), sent);
        assert_eq!(recovered(&world), 1);
        world.finish().unwrap();
    }
}

/// A message that is pushed by two peers, twice by one of them, and is also in the Stores is
/// delivered once and unchanged.
#[test]
fn same_message_many_paths() {
    let mut world = listener(3);
    world.inject(Fault::PushesTwice(world.filter_peers(BOB)[0]));
    let message = WakuMessage::new(topic(CHAT), "once")
        .with_meta(Meta::new("some meta").unwrap())
        .with_timestamp(world.wall() + Duration::from_nanos(123_456_789));
    let hash = world.publish(message.clone());
    world.settle();
    world.inject(Fault::Reset(BOB));
    world.run_for(secs(120));

    let [(_, Item::Message(received))] = world.items(BOB) else { panic!("{:?}", world.items(BOB)) };
    assert_eq!(received.message(), &message);
    assert_eq!(received.hash(), hash);
    assert_eq!(world.machine(BOB).stats().duplicates, 2);
    world.finish().unwrap();
}

#[test]
fn peer_that_keeps_pushing_strays_is_unsubscribed_from() {
    let mut world = listener(3);
    let noisy = world.filter_peers(BOB)[0];
    world.inject(Fault::PushesStrays(noisy));
    let sent = world.publish_many(CHAT, 20);
    world.settle();

    assert_eq!(world.received(BOB), sent);
    assert!(!world.filter_peers(BOB).contains(&noisy));
    let strays = world.machine(BOB).stats().stray_pushes;
    world.publish_many(CHAT, 20);
    world.settle();
    assert_eq!(world.machine(BOB).stats().stray_pushes, strays);
}

#[test]
fn slow_consumer_gets_the_overflow_from_store() {
    let small = ClientSpec::new().configure(|config| config.subscription_capacity(10, 1 << 20));
    let mut world = World::new(seed(1)).nodes(3).clients(1).with_client(small);
    world.subscribe(BOB, CHAT);
    world.settle();
    world.inject_for(Fault::SlowConsumer(BOB), secs(30));
    let sent = world.send_many(ALICE, CHAT, 500);
    world.run_for(secs(60));

    assert_eq!(world.received(BOB), sent);
    assert_eq!(recovered(&world), 490);
    world.finish().unwrap();
}
