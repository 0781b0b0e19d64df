//! The client's rules, each as a story in the simulator.

use waku_machine::proto::{Protocol, Shard, Timestamp, Transport};
use waku_machine::{
    Client, Config, ConfigError, FailureCause, HealthLevel, Instant, Interest, Item, Network,
    Notification, Now, Outcome, Outgoing, Preset, Progress, SendError, Service, SubscribeError,
    Warning,
};
use waku_sim::{
    ALICE, BOB, CHAT, ClientSpec, Fault, NodeId, NodeSpec, Software, World, millis, secs, seed,
    topic,
};

/// A world of three nodes, Alice with these settings, and Bob, who is subscribed to the chat.
fn chat(configure: impl FnOnce(Config) -> Config + 'static) -> World {
    let alice = ClientSpec::new().configure(configure);
    let mut world = World::new(seed(1)).nodes(3).with_client(alice).clients(1);
    world.subscribe(BOB, CHAT);
    world.settle();
    world
}

#[test]
fn send_is_refused_at_once_with_the_reason() {
    let alice = ClientSpec::new().configure(|config| config.retries(false).outbox_capacity(1, 100));
    let mut world = World::new(seed(1)).nodes(1).with_client(alice);
    let send = |world: &mut World, content_topic, len| {
        world.client(ALICE).send(Outgoing::new(topic(content_topic), vec![0; len]))
    };
    assert!(matches!(send(&mut world, CHAT, 1), Err(SendError::NoPeer(_))));
    world.settle();
    assert!(matches!(send(&mut world, "chat", 1), Err(SendError::Route(_))));
    assert!(matches!(send(&mut world, CHAT, 153_560), Err(SendError::TooLarge { .. })));
    assert!(send(&mut world, CHAT, 150_000).is_ok());
    assert_eq!(send(&mut world, CHAT, 1), Err(SendError::Full));
}

#[test]
fn backlog_drains_within_the_nodes_limit_on_streams() {
    let mut world = chat(|config| config);
    world.inject(Fault::Reset(ALICE));
    world.inject_for(Fault::BlackHole(ALICE), secs(5));
    let sent = world.send_many(ALICE, CHAT, 1000);
    world.run_for(secs(30));

    assert_eq!(world.received(BOB), sent);
    // A node closes an eleventh stream unanswered, and half of all answers are 505s for duplicates.
    let stats = world.machine(ALICE).stats();
    assert_eq!(stats.confirmed_by_store, 1000);
    assert_eq!(stats.retries, 0);
    assert_eq!(stats.peers_blamed, 0);
}

#[test]
fn lightpush_v2_is_used_where_v3_is_not_offered() {
    let world = World::new(seed(1)).with_node(NodeSpec::new(Software::GoWaku));
    let mut world = world.with_node(NodeSpec::default().without(Service::LightPush)).clients(1);
    world.settle();
    let id = world.send(ALICE, CHAT, "hello");
    world.settle();

    assert!(matches!(world.outcome(ALICE, id), Some(Outcome::Confirmed { .. })));
    assert!(world.requests(ALICE).iter().all(|it| it.protocol != Protocol::LightPushV3));
}

#[test]
fn message_that_nodes_reject_is_not_retried_and_no_peer_is_blamed() {
    let strict = NodeSpec::default().network(Network::cluster(66, 8).with_max_message_size(1024));
    let mut world = World::new(seed(1)).with_node(strict.clone()).with_node(strict).clients(1);
    let id = world.send(ALICE, CHAT, vec![0; 2000]);
    world.run_for(secs(60));

    let Some(Outcome::Failed(failure)) = world.outcome(ALICE, id) else {
        panic!("it did not fail")
    };
    assert_eq!(failure.cause(), FailureCause::Rejected);
    assert!(!failure.may_have_gone_out());
    let stats = world.machine(ALICE).stats();
    assert_eq!(stats.pushes, 1);
    assert_eq!(stats.peers_blamed, 0);
}

#[test]
fn bad_peer_is_kept_with_a_warning_if_it_is_the_only_one() {
    let mut world = World::new(seed(1)).nodes(1).clients(1);
    world.inject_for(Fault::Refuses(NodeId(0), Service::LightPush), secs(20));
    let id = world.send(ALICE, CHAT, "hello");
    world.run_for(secs(40));

    let is_warning =
        |(_, it): &&(_, _)| matches!(it, Notification::Warning(Warning::OnlyBadPeer { .. }));
    assert_eq!(world.notifications(ALICE).iter().filter(is_warning).count(), 1);
    assert!(matches!(world.outcome(ALICE, id), Some(Outcome::Accepted { .. })));
}

#[test]
fn after_a_silent_break_pushes_resume_and_the_old_subscriptions_end() {
    let mut world = chat(|config| config);
    world.inject(Fault::SilentBreak(BOB));
    world.run_for(secs(15));
    let sent = world.send_many(ALICE, CHAT, 1);
    world.run_for(millis(300));

    assert_eq!(world.received(BOB), sent);
    let stats = world.machine(BOB).stats();
    assert_eq!(stats.connections_dead, 3);
    assert_eq!(stats.identities_retired, 2);
    assert_eq!(stats.peers_blamed, 0);
    assert_eq!((0..3).map(|node| world.waits_for_the_dead(NodeId(node))).sum::<u64>(), 0);
}

#[test]
fn own_message_comes_back_once_marked_unless_hidden() {
    for is_shown in [true, false] {
        let mut world = chat(move |config| config.own_messages(is_shown));
        world.subscribe(ALICE, CHAT);
        world.settle();
        world.send(ALICE, CHAT, "hello");
        world.run_for(secs(120));

        let is_ours = |(_, item): &(_, Item)| matches!(item, Item::Message(it) if it.is_ours());
        let expected: &[bool] = if is_shown { &[true] } else { &[] };
        assert_eq!(world.items(ALICE).iter().map(is_ours).collect::<Vec<_>>(), expected);
        assert_eq!(world.items(BOB).iter().map(is_ours).collect::<Vec<_>>(), [false]);
    }
}

#[test]
fn nodes_let_go_of_a_topic_with_its_last_subscription() {
    let mut world = chat(|config| config);
    let first = world.client(BOB).subscriptions()[0];
    let second = world.subscribe(BOB, CHAT);
    world.client(BOB).unsubscribe(first);
    world.settle();
    let sent = world.send_many(ALICE, CHAT, 1);
    world.settle();
    assert_eq!(world.machine(BOB).stats().filter_unsubscribes, 0);

    world.client(BOB).unsubscribe(second);
    world.settle();
    world.send_many(ALICE, CHAT, 1);
    world.settle();
    let stats = world.machine(BOB).stats();
    assert_eq!(world.received(BOB), sent);
    assert_eq!(stats.filter_unsubscribes, 2);
    assert_eq!(stats.stray_pushes, 0);
}

#[test]
fn content_topic_is_opaque_on_a_named_shard() {
    let mut world = chat(|config| config);
    let interest = Interest::new([topic("any text")]);
    assert!(matches!(world.client(BOB).subscribe(interest.clone()), Err(SubscribeError::Route(_))));
    let shard = Shard::new(66, 5).unwrap();
    world.client(BOB).subscribe(interest.pubsub_topic(shard)).unwrap();
    world.settle();
    world
        .client(ALICE)
        .send(Outgoing::new(topic("any text"), "hello").pubsub_topic(shard))
        .unwrap();
    world.settle();
    assert_eq!(world.received(BOB), ["hello"]);
}

#[test]
fn topics_beyond_all_nodes_limits_are_named_in_a_warning_and_still_delivered() {
    let mut world = World::new(seed(1)).nodes(2).clients(2);
    let topics: Vec<_> = (0..1850).map(|number| format!("/chat/1/{number:04}/proto")).collect();
    world.client(BOB).subscribe(topics.iter().map(|it| topic(it))).unwrap();
    world.settle();
    let sent = [&topics[0], &topics[1849]].map(|it| world.publish_many(it, 1)).concat();
    world.run_for(secs(10));

    assert_eq!(world.received(BOB), sent);
    let is_warning = |(_, notification): &(_, _)| match notification {
        Notification::Warning(Warning::TooManyTopics { topics, .. }) => topics.len() == 50,
        _ => false,
    };
    assert!(world.notifications(BOB).iter().any(is_warning));
}

#[test]
fn with_a_fixed_identity_store_is_polled_until_pushes_resume() {
    let bob = ClientSpec::new().configure(|config| config.fixed_identity(true));
    let mut world = World::new(seed(1)).nodes(2).clients(1).with_client(bob);
    let subscription = world.subscribe(BOB, CHAT);
    world.settle();
    world.publish_many(CHAT, 1);
    world.settle();
    world.inject(Fault::SilentBreak(BOB));
    world.run_for(secs(20));
    world.publish_many(CHAT, 1);
    world.run_for(secs(6));

    let shard = world.machine(BOB).config().network().route(&topic(CHAT)).unwrap();
    assert_eq!(world.received(BOB).len(), 2);
    assert_eq!(world.machine(BOB).health(&shard).level(), HealthLevel::Unhealthy);
    assert!(!world.machine(BOB).is_live(subscription));

    world.run_for(secs(17 * 60));
    world.publish_many(CHAT, 1);
    world.run_for(millis(300));
    assert_eq!(world.received(BOB).len(), 3);
    assert!(world.machine(BOB).is_live(subscription));
}

#[test]
fn with_a_fixed_identity_a_former_spare_is_not_trusted_to_push_either() {
    let bob = ClientSpec::new().configure(|config| config.fixed_identity(true));
    let mut world = World::new(seed(1)).nodes(3).clients(1).with_client(bob);
    world.subscribe(BOB, CHAT);
    world.settle();
    let mut sent = world.publish_many(CHAT, 1);
    world.settle();
    let members = world.filter_peers(BOB);

    world.inject_for(Fault::SilentBreak(BOB), secs(10));
    world.inject(Fault::Crash(members[0]));
    world.run_for(secs(25));
    assert!(world.filter_peers(BOB).iter().any(|node| !members.contains(node)));

    sent.extend(world.publish_many(CHAT, 1));
    world.run_for(secs(7));
    assert_eq!(world.received(BOB), sent);
}

#[test]
fn settings_are_refused_if_no_peer_in_them_can_be_dialled() {
    let start = |config: Config| {
        let config = config.transports([Transport::WebSocket, Transport::SecureWebSocket]);
        Client::new(config, 1, Now::new(Instant::ZERO, Timestamp::from_nanos(1))).map(drop)
    };
    let of_preset = |preset: Preset| Config::new(preset.network()).preset(preset);

    assert!(matches!(start(of_preset(Preset::LogosDev)), Err(ConfigError::CannotDial(_))));
    assert_eq!(start(of_preset(Preset::Twn)), Ok(()));
    assert_eq!(start(Config::new(Network::shard(1, 0))), Ok(()));
}

#[test]
fn sender_is_told_which_node_has_accepted_its_message() {
    let refusing = NodeSpec::default().without(Service::LightPush);
    let mut world = World::new(seed(1)).with_node(refusing).nodes(1).clients(1);
    world.send(ALICE, CHAT, "hello");
    world.settle();

    let told = world.notifications(ALICE).iter().find_map(|(_, notification)| match notification {
        Notification::Delivery(_, Progress::Sent { peer, .. }) => *peer,
        _ => None,
    });
    assert_eq!(told, Some(world.record(NodeId(1), |_| ()).peer()));
}
