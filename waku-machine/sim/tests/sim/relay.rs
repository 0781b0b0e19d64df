//! Clients in relay mode.

use waku_sim::machine::proto::{Protocol, PubsubTopic, Timestamp};
use waku_sim::machine::{
    Client, Config, ConfigError, Instant, Interest, Item, Network, Notification, Now, Outcome,
    Outgoing, Preset, Service, SubscribeError, Unconfirmed,
};
use waku_sim::{ALICE, BOB, CHAT, ClientSpec, Fault, NodeId, NodeSpec, World, secs, seed, topic};

/// On the same shard as the chat.
const OTHER: &str = "/toychat/2/other/proto";

fn relay() -> ClientSpec {
    ClientSpec::new().configure(|config| config.relay(true))
}

/// Three nodes, and Alice and Bob in the mesh of the chat.
fn mesh(node: NodeSpec, alice: ClientSpec) -> World {
    let world = vec![node; 3].into_iter().fold(World::new(seed(1)), World::with_node);
    let mut world = world.with_client(alice).with_client(relay());
    world.subscribe(ALICE, CHAT);
    world.subscribe(BOB, CHAT);
    world.settle();
    world
}

fn shard() -> PubsubTopic {
    Network::cluster(66, 8).route(&topic(CHAT)).unwrap()
}

fn all_confirmed(world: &World) -> bool {
    let is_confirmed = |(_, outcome): &(_, &Outcome)| matches!(outcome, Outcome::Confirmed { .. });
    world.machine(ALICE).pending_sends().count() == 0
        && world.outcomes(ALICE).iter().all(is_confirmed)
}

#[test]
fn messages_go_through_the_mesh_and_come_back_once() {
    let mut world = mesh(NodeSpec::default(), relay());

    let sent = world.send_many(ALICE, CHAT, 100);
    world.settle();

    assert_eq!(world.received(ALICE), sent);
    assert_eq!(world.received(BOB), sent);
    assert!(all_confirmed(&world));
    let light = [Protocol::LightPushV3, Protocol::FilterSubscribe];
    assert!(world.requests(ALICE).iter().all(|request| !light.contains(&request.protocol)));
    assert_eq!(world.machine(BOB).stats().received_live, 100);
    world.finish().unwrap();
}

#[test]
fn what_was_published_into_dead_connections_is_sent_again() {
    for has_lightpush in [true, false] {
        let node = NodeSpec::default();
        let node = if has_lightpush { node } else { node.without(Service::LightPush) };
        let mut world = mesh(node, relay());

        world.inject(Fault::SilentBreak(ALICE));
        let sent = world.send_many(ALICE, CHAT, 5);
        world.run_for(secs(1));
        assert_eq!(world.machine(ALICE).stats().publishes, 5);
        assert_eq!(world.received(BOB).len(), 0);
        world.run_for(secs(30));

        assert_eq!(world.received(BOB), sent);
        assert!(all_confirmed(&world));
        let stats = world.machine(ALICE).stats();
        assert_eq!(stats.pushes > 0, has_lightpush);
        assert_eq!(stats.republishes, if has_lightpush { 0 } else { 5 });
        world.finish().unwrap();
    }
}

#[test]
fn without_resends_the_application_is_told_instead() {
    let mut world = mesh(NodeSpec::default(), relay().configure(|config| config.resends(false)));

    world.inject(Fault::SilentBreak(ALICE));
    let id = world.send(ALICE, CHAT, "lost");
    world.finish().unwrap();

    let outcome = world.outcome(ALICE, id);
    assert!(matches!(outcome, Some(Outcome::Accepted { unconfirmed: Unconfirmed::Absent, .. })));
    // Bob has only the message with which `finish` checks that the network works again.
    assert_eq!(world.received(BOB), ["probe"]);
}

#[test]
fn cancelled_send_that_went_out_comes_back_like_any_other() {
    let mut world = mesh(NodeSpec::default(), relay());

    let id = world.send(ALICE, CHAT, "too late");
    world.client(ALICE).cancel(id);
    world.run_for(secs(1));

    assert_eq!([world.received(ALICE), world.received(BOB)], [["too late"]; 2]);
}

#[test]
fn shutdown_gives_gossipsub_time_for_what_is_not_confirmed() {
    for (is_ephemeral, stays) in [(true, secs(5)), (false, secs(1))] {
        let mut world = mesh(NodeSpec::default(), relay());
        let sent_at = world.now();
        world
            .client(ALICE)
            .send(Outgoing::new(topic(CHAT), "bye").ephemeral(is_ephemeral))
            .unwrap();

        world.inject(Fault::Quit(ALICE));
        world.run_for(secs(10));

        let mut notifications = world.notifications(ALICE).iter();
        let (at, _) =
            notifications.find(|(_, it)| matches!(it, Notification::PeerDropped(_))).unwrap();
        assert_eq!((*at - sent_at).as_secs(), stays.as_secs());
    }
}

#[test]
fn message_waits_until_the_mesh_has_enough_peers() {
    let alice = relay().configure(|config| config.min_relay_peers(3));
    let mut world = mesh(NodeSpec::default().without(Service::LightPush), alice);
    world.inject(Fault::Crash(NodeId(0)));
    world.settle();

    let sent = world.send_many(ALICE, CHAT, 1);
    world.run_for(secs(30));
    assert_eq!(world.machine(ALICE).stats().publishes, 0);

    world.lift(Fault::Crash(NodeId(0)));
    world.run_for(secs(35));
    assert_eq!(world.received(BOB), sent);
}

#[test]
fn whole_shard_is_delivered_once_and_recovered() {
    let mut world = World::new(seed(1)).nodes(2).clients(1).with_client(relay());
    let refusal = world.client(ALICE).subscribe(Interest::everything_on(shard()));
    assert_eq!(refusal, Err(SubscribeError::NeedsRelay));
    let id = world.client(BOB).subscribe(Interest::everything_on(shard())).unwrap();
    world.client(BOB).add_topics(id, [topic(CHAT)]).unwrap();
    world.settle();

    let mut sent = [CHAT, OTHER].map(|topic| world.publish_many(topic, 2)).concat();
    world.publish_many("/wallet/2/t1/proto", 1);
    world.run_for(secs(1));
    world.inject(Fault::SilentBreak(BOB));
    sent.extend([CHAT, OTHER].map(|topic| world.publish_many(topic, 150)).concat());
    world.run_for(secs(30));

    assert_eq!(world.received(BOB), sent);
    let is_recovered =
        |(_, item): &&(_, Item)| matches!(item, Item::Message(it) if it.is_recovered());
    assert_eq!(world.items(BOB).iter().filter(is_recovered).count(), 300);
    world.finish().unwrap();
}

#[test]
fn undecodable_data_is_rejected_and_not_forwarded() {
    let mut world = mesh(NodeSpec::default(), relay());
    world.inject(Fault::Junk(NodeId(0), Service::Relay));

    let sent = world.publish_many(CHAT, 3);
    world.settle();

    let stats = world.machine(BOB).stats();
    // The node does not send Bob what it first had from him.
    assert!((1..=3).contains(&stats.relay_rejected), "{}", stats.relay_rejected);
    assert_eq!(stats.relayed, 3);
    assert_eq!(world.received(BOB), sent);
    world.finish().unwrap();
}

#[test]
fn relay_mode_is_refused_where_messages_need_proofs() {
    let preset: Preset = "twn".parse().unwrap();
    let start = |relay| {
        let config = Config::new(preset.network()).preset(preset).relay(relay);
        Client::new(config, 1, Now::new(Instant::ZERO, Timestamp::default())).err()
    };
    assert_eq!(start(false), None);
    assert_eq!(start(true), Some(ConfigError::RelayNeedsProofs));

    let same_cluster = Config::new(Network::shard(1, 5)).relay(true);
    let started = Client::new(same_cluster, 1, Now::new(Instant::ZERO, Timestamp::default()));
    assert_eq!(started.err(), Some(ConfigError::RelayNeedsProofs));
}
