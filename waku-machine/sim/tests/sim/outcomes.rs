//! Outcomes and limits mean what they say.

use waku_sim::machine::proto::WakuMessage;
use waku_sim::machine::{Item, Outcome, Outgoing, Query, Service};
use waku_sim::{ALICE, BOB, CHAT, ClientSpec, Fault, NodeId, World, millis, secs, seed, topic};

fn all_nodes() -> impl Iterator<Item = NodeId> {
    (0..3).map(NodeId)
}

/// A world of three nodes, Alice with storage, and Bob, who is subscribed to the chat.
fn chat() -> World {
    let alice = ClientSpec::new().storage(true);
    let mut world = World::new(seed(1)).nodes(3).with_client(alice).clients(1);
    world.subscribe(BOB, CHAT);
    world.settle();
    world
}

#[test]
fn clean_shutdown_keeps_a_message_that_was_accepted_and_discarded() {
    let mut world = chat();
    for node in all_nodes() {
        world.inject_for(Fault::Discards(node), secs(10));
    }
    let id = world.send(ALICE, CHAT, "hello");
    world.run_for(millis(200));

    world.inject_for(Fault::Quit(ALICE), secs(30));
    world.run_for(secs(20));
    assert!(
        matches!(world.outcome(ALICE, id), Some(it @ Outcome::Accepted { .. }) if it.is_kept())
    );
    world.run_for(secs(60));

    assert_eq!(world.received(BOB), ["hello"]);
    world.finish().unwrap();
}

#[test]
fn failure_at_a_shutdown_says_whether_the_next_run_will_send_the_message() {
    for has_storage in [false, true] {
        let alice = ClientSpec::new().storage(has_storage);
        let mut world = World::new(seed(1)).nodes(3).with_client(alice);
        world.inject_for(Fault::BlackHole(ALICE), secs(25));
        let id = world.send(ALICE, CHAT, "hello");

        world.inject_for(Fault::Quit(ALICE), secs(30));
        world.run_for(secs(20));
        let Some(Outcome::Failed(failure)) = world.outcome(ALICE, id).cloned() else { panic!() };
        world.run_for(secs(60));

        assert_eq!(world.copies(b"hello").len(), usize::from(has_storage));
        assert_eq!(failure.is_kept(), has_storage);
        assert_eq!(failure.may_have_gone_out(), has_storage);
        assert_eq!(failure.to_string().contains("next start"), has_storage, "{failure}");
    }
}

#[test]
fn send_ids_do_not_repeat_after_a_restart() {
    let mut world = chat();
    let first = world.send(ALICE, CHAT, "first");
    world.settle();
    world.inject_for(Fault::Quit(ALICE), secs(10));
    world.run_for(secs(20));

    assert!(world.send(ALICE, CHAT, "second") > first);
}

#[test]
fn expiry_tells_a_backlog_from_having_no_peer() {
    let reason = |world: &mut World| {
        let message = Outgoing::new(topic(CHAT), "late").time_to_live(secs(1));
        let id = world.client(ALICE).send(message).unwrap();
        world.run_for(secs(2));
        let Some(Outcome::Failed(failure)) = world.outcome(ALICE, id) else { panic!() };
        failure.to_string()
    };
    let mut world = chat();
    for node in all_nodes() {
        world.inject(Fault::TokenBuckets(node, Service::LightPush, 1, secs(1)));
    }
    world.send_many(ALICE, CHAT, 100);
    world.run_for(secs(1));
    let backlogged = reason(&mut world);
    let alone = reason(&mut World::new(seed(1)).clients(1));

    assert!(backlogged.contains("queue") && !backlogged.contains("no peer"), "{backlogged}");
    assert!(alone.contains("no peer offered") && !alone.contains("queue"), "{alone}");
}

#[test]
fn message_that_every_node_refuses_as_a_duplicate_does_not_end_failed() {
    let mut world = chat();
    for node in all_nodes() {
        world.inject(Fault::RefusesButDelivers(node));
    }

    let id = world.send(ALICE, CHAT, "hello");
    world.run_for(secs(301));

    assert!(matches!(world.outcome(ALICE, id), Some(Outcome::Accepted { .. })));
    assert_eq!(world.received(BOB), ["hello"]);
}

#[test]
fn suspension_does_not_end_a_query_with_a_gap() {
    let mut world = chat();
    world.publish_many(CHAT, 3);
    world.settle();
    let id = world.client(ALICE).query(Query::new([topic(CHAT)])).unwrap();
    world.run_for(millis(1));

    world.inject_for(Fault::Suspend(ALICE), secs(45));
    world.run_for(secs(90));

    let items = world.history(ALICE, id).unwrap();
    assert!(items.len() == 3 && items.iter().all(|it| matches!(it, Item::Message(_))), "{items:?}");
}

#[test]
fn proofs_count_towards_the_bytes_that_a_subscription_holds() {
    let bob = ClientSpec::new().configure(|config| config.subscription_capacity(4096, 1 << 20));
    let mut world = World::new(seed(1)).nodes(1).clients(1).with_client(bob);
    world.subscribe(BOB, CHAT);
    world.settle();
    world.inject(Fault::SlowConsumer(BOB));

    for number in 0..100 {
        let message = WakuMessage::new(topic(CHAT), vec![number]).with_timestamp(world.wall());
        world.publish(message.with_rate_limit_proof(vec![0; 100_000]));
        world.run_for(millis(10));
    }
    world.settle();

    // Live and recovered messages each have the capacity, and the last one in may exceed it.
    let held = world.machine(BOB).stats().queued_messages;
    assert!(held <= 2 * 11 + 20, "{held} are held");
    world.lift(Fault::SlowConsumer(BOB));
    world.run_for(secs(60));
    assert_eq!(world.received(BOB).len(), 100);
}

#[test]
fn reader_that_stalls_for_more_messages_than_are_remembered_gets_them_all_and_no_gap() {
    let bob = ClientSpec::new()
        .configure(|config| config.subscription_capacity(100, 1 << 20).dedup_capacity(1000));
    let mut world = World::new(seed(1)).nodes(3).clients(1).with_client(bob);
    world.subscribe(BOB, CHAT);
    world.settle();

    world.inject_for(Fault::SlowConsumer(BOB), secs(40));
    let mut sent = Vec::new();
    for _ in 0..30 {
        sent.extend(world.publish_many(CHAT, 100));
        world.run_for(secs(1));
    }
    world.run_for(secs(200));

    assert!(world.received(BOB) == sent);
    assert_eq!(world.gaps(BOB).len(), 0);
}

#[test]
fn traffic_that_outruns_dedup_between_two_routine_comparisons_is_compared_in_time() {
    let bob = ClientSpec::new().configure(|config| config.dedup_capacity(1000));
    let mut world = World::new(seed(1)).nodes(2).clients(1).with_client(bob);
    world.subscribe(BOB, CHAT);
    world.settle();

    for node in 0..2 {
        world.inject_for(Fault::StopsPushing(NodeId(node)), secs(1));
    }
    let mut sent = world.publish_many(CHAT, 1);
    for _ in 0..40 {
        world.run_for(secs(1));
        sent.extend(world.publish_many(CHAT, 100));
    }
    world.run_for(secs(200));

    assert!(world.received(BOB) == sent);
    assert_eq!(world.gaps(BOB).len(), 0);
}
