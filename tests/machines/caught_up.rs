//! When a subscription says that it has caught up with the past.

use std::time::Duration;

use waku_machine::proto::Bytes;
use waku_machine::{GapCause, Interest, Service, SubscriptionId};
use waku_sim::{
    ALICE, CHAT, ClientSpec, Fault, NodeId, NodeSpec, World, millis, secs, seed, topic,
};

/// Publishes `count` messages, and lets a minute pass.
fn publish_past(world: &mut World, count: usize) -> Vec<Bytes> {
    world.settle();
    let past = world.publish_many(CHAT, count);
    world.run_for(secs(60));
    past
}

/// An interest in the chat that reaches back over [`publish_past`].
fn since_the_past(world: &World) -> Interest {
    Interest::new([topic(CHAT)]).since(world.wall() - secs(90))
}

fn subscribe_to_the_past(world: &mut World) -> SubscriptionId {
    let interest = since_the_past(world);
    world.client(ALICE).subscribe(interest).unwrap()
}

/// Stops within 5 ms of the moment at which the subscription has caught up.
#[track_caller]
fn run_until_caught_up(world: &mut World, id: SubscriptionId, limit: Duration) {
    assert!(!world.machine(ALICE).is_caught_up(id), "it had caught up from the start");
    let deadline = world.now() + limit;
    while !world.machine(ALICE).is_caught_up(id) {
        assert!(world.now() < deadline, "it has not caught up");
        world.run_for(millis(5));
    }
}

fn gap_causes(world: &World) -> Vec<GapCause> {
    world.gaps(ALICE).iter().map(|gap| gap.cause).collect()
}

#[test]
fn subscription_without_a_past_has_caught_up_at_once_and_until_it_ends() {
    let mut world = World::new(seed(1)).nodes(2).clients(1);
    let id = world.subscribe(ALICE, CHAT);
    assert!(world.machine(ALICE).is_caught_up(id));

    world.client(ALICE).unsubscribe(id);
    assert!(!world.machine(ALICE).is_caught_up(id));
}

#[test]
fn since_has_caught_up_with_the_last_page_and_stays_so_in_an_outage() {
    let mut world = World::new(seed(1)).nodes(3).clients(1);
    let past = publish_past(&mut world, 450);
    let id = subscribe_to_the_past(&mut world);

    run_until_caught_up(&mut world, id, secs(20));
    assert_eq!(world.received(ALICE), past);

    world.inject(Fault::BlackHole(ALICE));
    world.run_for(secs(60));
    assert!(world.machine(ALICE).is_caught_up(id));
}

#[test]
fn saved_position_has_caught_up_once_the_time_away_is_fetched() {
    let mut world = World::new(seed(1)).nodes(3).with_client(ClientSpec::new().storage(true));
    world.subscribe(ALICE, CHAT);
    world.settle();
    world.inject(Fault::Quit(ALICE));
    let missed = publish_past(&mut world, 250);
    world.lift(Fault::Quit(ALICE));
    let id = world.client(ALICE).subscriptions()[0];

    run_until_caught_up(&mut world, id, secs(20));
    assert_eq!(world.received(ALICE), missed);
}

#[test]
fn past_that_is_larger_than_the_subscription_must_be_read_first() {
    let small = ClientSpec::new().configure(|config| config.subscription_capacity(20, 1 << 20));
    let mut world = World::new(seed(1)).nodes(2).with_client(small);
    let past = publish_past(&mut world, 450);
    world.inject(Fault::SlowConsumer(ALICE));
    let id = subscribe_to_the_past(&mut world);
    world.run_for(secs(200));

    world.lift(Fault::SlowConsumer(ALICE));
    run_until_caught_up(&mut world, id, secs(60));
    assert_eq!(world.received(ALICE), past);
}

#[test]
fn client_that_is_offline_does_not_catch_up_until_it_is_back() {
    let mut world = World::new(seed(1)).nodes(2).clients(1);
    let past = publish_past(&mut world, 5);
    world.inject(Fault::Paused(ALICE));
    let id = subscribe_to_the_past(&mut world);
    world.run_for(secs(300));

    world.lift(Fault::Paused(ALICE));
    run_until_caught_up(&mut world, id, secs(20));
    assert_eq!(world.received(ALICE), past);
}

#[test]
fn fetch_that_is_cut_short_has_not_caught_up_until_the_next_has_read_the_rest() {
    let [empty, slow] = [NodeId(0), NodeId(1)];
    let mut world = World::new(seed(1)).nodes(2).clients(1);
    world.inject(Fault::StoreHole(empty));
    let past = publish_past(&mut world, 450);
    world.inject(Fault::SlowStore(slow, secs(1)));
    let id = subscribe_to_the_past(&mut world);
    world.run_for(secs(5));
    assert!((1..past.len()).contains(&world.received(ALICE).len()));

    world.inject_for(Fault::Crash(slow), secs(40));
    run_until_caught_up(&mut world, id, secs(300));
    assert_eq!(world.received(ALICE).len(), past.len());
}

#[test]
fn without_a_store_the_past_is_a_gap_and_then_it_has_caught_up() {
    let node = NodeSpec::default().without(Service::Store);
    let mut world = World::new(seed(1)).with_node(node).clients(1);
    publish_past(&mut world, 5);
    let id = subscribe_to_the_past(&mut world);

    run_until_caught_up(&mut world, id, secs(20));
    assert_eq!(gap_causes(&world), [GapCause::NoStore]);
}

#[test]
fn with_a_store_that_never_answers_the_past_is_a_gap_and_then_it_has_caught_up() {
    let mut world = World::new(seed(1)).nodes(1).clients(1);
    publish_past(&mut world, 5);
    world.inject(Fault::Refuses(NodeId(0), Service::Store));
    let id = subscribe_to_the_past(&mut world);

    run_until_caught_up(&mut world, id, secs(300));
    assert_eq!(gap_causes(&world), [GapCause::NoStore]);
}

#[test]
fn with_no_node_for_the_shard_the_past_is_a_gap_and_then_it_has_caught_up() {
    let mut world = World::new(seed(1)).nodes(1).clients(1);
    world.inject(Fault::WrongShard(NodeId(0)));
    world.run_for(secs(100));
    let id = subscribe_to_the_past(&mut world);

    run_until_caught_up(&mut world, id, secs(300));
    assert_eq!(gap_causes(&world), [GapCause::NoStore]);
}

#[test]
fn without_recovery_the_past_is_a_gap_and_then_it_has_caught_up() {
    let mut world = World::new(seed(1)).nodes(2).clients(1);
    publish_past(&mut world, 5);
    let interest = since_the_past(&world).recovery(Duration::ZERO);
    let id = world.client(ALICE).subscribe(interest).unwrap();

    run_until_caught_up(&mut world, id, secs(20));
    assert_eq!(gap_causes(&world), [GapCause::TooOld]);
    assert!(world.received(ALICE).is_empty());
}
