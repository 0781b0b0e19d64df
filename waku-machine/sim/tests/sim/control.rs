//! What an application can change while its client runs.

use waku_sim::machine::proto::Bytes;
use waku_sim::machine::{Item, Notification, Outgoing, Priority, Query, Service, Warning};
use waku_sim::{
    ALICE, BOB, CHAT, ClientId, ClientSpec, Fault, NodeId, World, millis, secs, seed, topic,
};

/// A world of `nodes` nodes, Alice, and Bob, whose subscription to the chat is live.
fn listener(nodes: usize, bob: ClientSpec) -> World {
    let mut world = World::new(seed(1)).nodes(nodes).clients(1).with_client(bob);
    world.subscribe(BOB, CHAT);
    world.settle();
    world
}

fn warnings(world: &World, client: ClientId) -> Vec<&Warning> {
    let all = world.notifications(client).iter();
    all.filter_map(|(_, it)| if let Notification::Warning(it) = it { Some(it) } else { None })
        .collect()
}

/// Bob subscribes to `count` topics, and a stranger then publishes on each.
fn many_topics(nodes: usize, count: usize) -> (World, Vec<Bytes>) {
    let mut world = World::new(seed(1)).nodes(nodes).clients(2);
    let names: Vec<_> = (0..count).map(|number| format!("/toychat/2/t{number}/proto")).collect();
    world.client(BOB).subscribe(names.iter().map(topic)).unwrap();
    world.run_for(secs(10));
    let mut sent = Vec::new();
    for name in &names {
        sent.extend(world.publish_many(name, 1));
        world.run_for(millis(1));
    }
    (world, sent)
}

#[test]
fn each_short_spell_between_pauses_catches_up_though_a_store_is_down() {
    let mut world = listener(3, ClientSpec::new().audited(true));
    world.inject(Fault::Crash(NodeId(2)));
    let mut sent = Vec::new();

    for spell in 0..20 {
        world.client(BOB).pause();
        world.run_for(secs(60));
        sent.extend(world.publish_many(CHAT, 1));
        world.run_for(secs(60));
        world.client(BOB).resume();
        world.run_for(secs(4));

        assert_eq!(world.received(BOB), sent, "in spell {spell}");
    }
    assert_eq!(world.finish(), Ok(()));
}

#[test]
fn paused_client_is_silent_and_catches_up() {
    for is_relay in [false, true] {
        let mut world = listener(3, ClientSpec::new().configure(move |it| it.relay(is_relay)));
        world.client(BOB).pause();
        world.run_for(secs(2));
        let activity = |world: &World| {
            (world.dials(BOB).len(), world.requests(BOB).len(), world.wake_ups(BOB))
        };
        let before = activity(&world);

        let mut sent = world.send_many(ALICE, CHAT, 3);
        world.run_for(secs(3600));
        sent.extend(world.send_many(BOB, CHAT, 1));
        let query = world.client(BOB).query(Query::new([topic(CHAT)])).unwrap();
        world.run_for(secs(120));
        assert_eq!(activity(&world), before);
        assert_eq!(world.received(BOB).len(), 0);

        world.client(BOB).resume();
        world.run_for(secs(1));
        assert_eq!(world.received(BOB), sent);
        assert_eq!(world.gaps(BOB).len(), 0);
        assert!(world.history(BOB, query).unwrap().iter().all(|it| matches!(it, Item::Message(_))));
        assert_eq!(world.waits_for_the_dead(NodeId(0)), 0);
        world.finish().unwrap();
    }
}

#[test]
fn metered_client_delivers_live_and_recovers_later() {
    let mut world = listener(2, ClientSpec::new());
    world.client(BOB).set_metered(true);
    let before = world.machine(BOB).stats().store_requests;

    world.inject_for(Fault::Paused(BOB), secs(5));
    let missed = world.publish_many(CHAT, 3);
    world.run_for(secs(10));
    let live = world.publish_many(CHAT, 3);
    world.run_for(secs(600));
    assert_eq!(world.received(BOB), live);
    assert_eq!(world.machine(BOB).stats().store_requests, before);

    world.client(BOB).set_metered(false);
    world.run_for(secs(1));
    assert_eq!(world.received(BOB), [missed, live].concat());
    assert_eq!(world.gaps(BOB).len(), 0);
}

#[test]
fn thousands_of_silent_topics_are_polled_seldom_and_a_busy_one_often() {
    let mut world = World::new(seed(1)).nodes(3).clients(2);
    let names: Vec<_> = (0..4000).map(|number| format!("/toychat/2/t{number:04}/proto")).collect();
    world.client(BOB).subscribe(names.iter().map(topic)).unwrap();
    world.run_for(secs(60));
    let bytes = |world: &World| -> u64 {
        world.machine(BOB).traffic().iter().map(|it| it.bytes_sent() + it.bytes_received()).sum()
    };

    let before = bytes(&world);
    world.run_for(secs(200));
    let per_second = (bytes(&world) - before) / 200;
    assert!(per_second < 14_000, "{per_second}");

    // Three nodes hold 2,700 topics, and this is not among them.
    let mut sent = world.publish_many(&names[3999], 1);
    world.run_for(secs(30));
    assert_eq!(world.received(BOB), sent);
    for _ in 0..4 {
        sent.extend(world.publish_many(&names[3999], 1));
        world.run_for(secs(6));
        assert_eq!(world.received(BOB), sent);
    }
}

#[test]
fn reconnect_waits_for_no_backoff() {
    let mut world = listener(2, ClientSpec::new());
    world.inject_for(Fault::Crash(NodeId(1)), secs(200));
    world.run_for(secs(200));
    assert_eq!(world.filter_peers(BOB), [NodeId(0)]);

    world.client(BOB).reconnect();
    world.run_for(millis(500));

    assert_eq!(world.filter_peers(BOB).len(), 2);
}

#[test]
fn peers_can_be_swapped_without_loss() {
    let mut world = listener(2, ClientSpec::new().nodes([NodeId(0)]));

    world.client(BOB).remove_peer(NodeId(0));
    let mut sent = world.publish_many(CHAT, 2);
    world.run_for(secs(1));
    world.client(BOB).add_peer(NodeId(1));
    world.run_for(secs(60));
    sent.extend(world.publish_many(CHAT, 2));
    world.run_for(secs(1));

    assert_eq!(world.received(BOB), sent);
    assert_eq!(world.gaps(BOB).len(), 0);
    let known: Vec<_> = world.machine(BOB).peers().iter().map(|peer| peer.id).collect();
    assert_eq!(known, vec![NodeId(1).peer_id()]);
    assert_eq!(world.filter_peers(BOB), vec![NodeId(1)]);
    world.finish().unwrap();
}

#[test]
fn urgent_message_overtakes_a_backlog() {
    // This gives the number of messages from the backlog that still arrive before the new one.
    let place = |priority| {
        let mut world = listener(1, ClientSpec::new());
        world.inject(Fault::RateLimit(NodeId(0), Service::LightPush, 5));
        world.send_many(ALICE, CHAT, 100);
        world.run_for(secs(2));
        let before = world.items(BOB).len();
        world.client(ALICE).send(Outgoing::new(topic(CHAT), "chat").priority(priority)).unwrap();
        world.run_for(secs(60));
        let is_chat =
            |(_, it): &(_, Item)| matches!(it, Item::Message(it) if it.payload() == "chat");
        world.items(BOB)[before..].iter().position(is_chat).unwrap()
    };
    assert!(place(Priority::High) <= 2 && place(Priority::default()) > 80);
}

#[test]
fn topics_beyond_one_nodes_limit_all_come_live() {
    let (mut world, sent) = many_topics(3, 2500);
    world.run_for(secs(1));

    assert_eq!(world.received(BOB), sent);
    assert_eq!(world.machine(BOB).stats().received_live, 2500);
    assert_eq!(warnings(&world, BOB).len(), 0);
    world.finish().unwrap();
}

#[test]
fn topics_without_room_are_named_and_come_from_store() {
    let (mut world, sent) = many_topics(1, 920);
    world.run_for(secs(10));

    assert_eq!(world.received(BOB), sent);
    let [Warning::TooManyTopics { topics, .. }] = warnings(&world, BOB)[..] else {
        panic!("{:?}", warnings(&world, BOB));
    };
    assert_eq!(topics.len(), 20);
    assert_eq!(world.machine(BOB).stats().received_recovered, 20);
}

#[test]
fn loss_on_purpose_is_warned_of_and_is_not_recovered() {
    let mut world = listener(2, ClientSpec::new().configure(|config| config.drop_rate(0.1)));

    for _ in 0..9 {
        world.publish_many(CHAT, 100);
        world.run_for(secs(1));
    }
    let received = world.received(BOB);
    world.client(BOB).reconnect();
    world.run_for(secs(200));

    assert!((780..=840).contains(&received.len()), "{}", received.len());
    assert_eq!(world.received(BOB), received);
    assert_eq!(world.machine(BOB).stats().dropped_on_purpose as usize, 900 - received.len());
    assert!(matches!(warnings(&world, BOB)[0], Warning::DroppingOnPurpose { count: 1, .. }));
}

#[test]
fn clock_that_stores_refuse_is_reported_once() {
    for (is_relay, error) in [(false, 10), (false, 30), (true, 10), (true, 30)] {
        let mut world = listener(3, ClientSpec::new().configure(move |it| it.relay(is_relay)));
        world.inject(Fault::ClockBehind(BOB, secs(error)));
        world.settle();

        // He does not listen to this topic, so no echo can confirm the messages.
        world.send_many(BOB, "/toychat/2/other/proto", 3);
        world.run_for(secs(300));

        // Stores allow a timestamp to be 20 s off.
        let expected = if error > 20 { vec![&Warning::ClockMayBeOff] } else { vec![] };
        assert_eq!(warnings(&world, BOB), expected, "relay: {is_relay}, {error} s");
    }
}
