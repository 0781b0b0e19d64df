//! Sending as an RLN member, to nodes that check proofs and keep their nullifiers.

use std::time::Duration;

use waku_sim::machine::rln::Allowance;
use waku_sim::machine::{
    Config, Failure, FailureCause, Notification, Outcome, Outgoing, Priority, SendId, Service,
    Warning,
};
use waku_sim::{
    ALICE, BOB, CHAT, ClientSpec, Fault, Membership, NodeId, NodeSpec, Promise, RoomCall, Scenario,
    World, millis, secs, seed, topic,
};

/// A world starts at the start of an epoch.
const EPOCH_SECONDS: u64 = 100;

/// A member that has never sent, and knows that.
fn member(limit: u32) -> ClientSpec {
    with_allowance(Allowance::new(1, limit, EPOCH_SECONDS).assume_unused(true))
}

fn with_allowance(allowance: Allowance) -> ClientSpec {
    ClientSpec::new().storage(true).audited(true).configure(|config| config.allowance(allowance))
}

/// Alice is `sender`, and Bob listens. Five seconds have passed.
fn world_with(nodes: usize, sender: ClientSpec) -> World {
    let world = World::new(seed(1)).requiring_proofs(EPOCH_SECONDS).nodes(nodes);
    let mut world = world.with_client(sender).clients(1);
    world.subscribe(BOB, CHAT);
    world.settle();
    world
}

fn left(world: &World) -> u32 {
    world.machine(ALICE).quota().unwrap().left()
}

fn failure(world: &World, id: SendId) -> Failure {
    world.outcome(ALICE, id).unwrap().clone().into_result().unwrap_err()
}

fn has_warned(world: &World, is_wanted: impl Fn(&Warning) -> bool) -> bool {
    let mut notifications = world.notifications(ALICE).iter();
    notifications.any(|(_, it)| matches!(it, Notification::Warning(it) if is_wanted(it)))
}

fn hello() -> Outgoing {
    Outgoing::new(topic(CHAT), "hello")
}

#[test]
fn some_seeds_with_proofs_pass() {
    for number in 0..40 {
        let scenario = Scenario::random_with_proofs(seed(number));
        if let Some(violation) = scenario.run().violation() {
            panic!("{violation}\n{}", scenario.shrink());
        }
    }
}

#[test]
fn messages_beyond_the_limit_wait_for_the_next_epoch() {
    let mut world = world_with(3, member(20));
    let sent = world.send_many(ALICE, CHAT, 30);

    world.run_for(secs(90));
    assert_eq!(world.received(BOB), sent[..20]);
    assert_eq!(left(&world), 0);
    assert!(has_warned(&world, |it| matches!(it, Warning::QuotaSpent { .. })));

    world.run_for(secs(15));
    assert_eq!(world.received(BOB), sent);
    assert_eq!(left(&world), 10);
    world.finish().unwrap();
}

#[test]
fn next_epoch_goes_to_the_highest_priority_and_the_rest_expires_with_the_reason() {
    let mut world = world_with(2, member(1));
    world.send(ALICE, CHAT, "first");
    let ordinary = world.client(ALICE).send(hello().time_to_live(secs(150))).unwrap();
    world.run_for(secs(10));
    world
        .client(ALICE)
        .send(Outgoing::new(topic(CHAT), "urgent").priority(Priority::High))
        .unwrap();

    world.run_for(secs(160));

    assert_eq!(world.received(BOB), ["first", "urgent"]);
    let failure = failure(&world, ordinary);
    assert_eq!(failure.cause(), FailureCause::Expired);
    assert!(failure.to_string().contains("RLN quota"), "{failure}");
}

#[test]
fn producer_is_held_back_until_it_hears_that_the_quota_is_renewed() {
    let mut world = world_with(2, member(2));
    world.send(ALICE, CHAT, "one");
    assert!(!world.machine(ALICE).is_backlogged(&hello()));
    world.send(ALICE, CHAT, "two");
    assert!(world.machine(ALICE).is_backlogged(&hello()));

    world.run_for(secs(96));

    assert!(world.notifications(ALICE).contains(&(secs(100), Notification::QuotaRenewed)));
    assert!(!world.machine(ALICE).is_backlogged(&hello()));
}

#[test]
fn no_id_is_spent_while_there_is_no_peer_to_send_to() {
    let mut world = world_with(1, member(20));
    world.inject(Fault::Crash(NodeId(0)));
    world.run_for(secs(1));

    world.send_many(ALICE, CHAT, 5);
    world.run_for(secs(60));

    assert_eq!(left(&world), 20);
}

#[test]
fn rate_limit_spends_no_id_while_it_lasts_and_one_if_the_timestamp_has_grown_old() {
    for (length, spent) in [(5, 1), (70, 2)] {
        let mut world = world_with(1, member(20));
        world.inject_for(Fault::RateLimit(NodeId(0), Service::LightPush, 0), secs(length));
        world.send(ALICE, CHAT, "hello");

        world.run_for(secs(length) - millis(1));
        assert_eq!(left(&world), 19);
        world.run_for(secs(20));

        assert_eq!(world.received(BOB), ["hello"]);
        assert_eq!(left(&world), 20 - spent);
    }
}

#[test]
fn slow_prover_still_sends() {
    for time in [15, 28] {
        let mut world = world_with(2, member(20));
        world.inject(Fault::SlowProver(ALICE, secs(time)));

        let sent = world.send_many(ALICE, CHAT, 4);
        world.run_for(secs(6 * time));

        assert_eq!(world.received(BOB), sent, "{time} s for a proof");
    }
}

#[test]
fn prover_that_is_too_slow_for_any_timestamp_fails_the_send_after_three_ids() {
    let mut world = world_with(2, with_allowance(Allowance::new(1, 20, 600).assume_unused(true)));
    world.inject(Fault::SlowProver(ALICE, secs(40)));

    let id = world.send(ALICE, CHAT, "hello");
    world.run_for(secs(130));

    assert_eq!(failure(&world, id).cause(), FailureCause::ProverTooSlow);
    assert_eq!(left(&world), 17);
}

#[test]
fn restart_goes_on_with_the_next_id_even_if_the_disk_was_slow() {
    let mut world = world_with(2, member(20));
    world.inject(Fault::SlowDisk(ALICE));
    for round in 0..10 {
        world.send(ALICE, CHAT, format!("round {round}"));
        world.run_for(millis(700) * round);
        world.inject_for(Fault::Kill(ALICE), millis(10));
        world.run_for(secs(1));
    }

    assert!(left(&world) < 20);
    world.finish().unwrap();
}

#[test]
fn clock_that_steps_back_into_a_spent_epoch_finds_it_spent() {
    let mut world = world_with(2, member(2));
    world.send_many(ALICE, CHAT, 2);
    world.run_for(secs(100));
    assert_eq!(left(&world), 2);

    world.inject(Fault::ClockBehind(ALICE, secs(10)));
    world.send(ALICE, CHAT, "hello");

    assert_eq!(left(&world), 0);
    world.run_for(secs(10));
    assert_eq!(world.received(BOB).len(), 3);
}

#[test]
fn member_without_a_record_waits_for_a_fresh_epoch_and_says_so() {
    for has_storage in [false, true] {
        let alice = with_allowance(Allowance::new(1, 20, EPOCH_SECONDS)).storage(has_storage);
        let mut world = world_with(2, alice);
        world.run_for(secs(100));
        world.send(ALICE, CHAT, "before");
        world.run_for(secs(5));

        world.inject_for(Fault::LosesRecordOfIds(ALICE), secs(2));
        world.inject_for(Fault::Kill(ALICE), secs(1));
        world.run_for(secs(5));
        world.send(ALICE, CHAT, "after");
        world.run_for(secs(80));
        assert_eq!(world.received(BOB), ["before"]);

        world.run_for(secs(10));
        assert_eq!(world.received(BOB), ["after", "before"]);
        assert!(has_warned(&world, |it| matches!(it, Warning::NoRecordOfIds { .. })));
        assert_eq!(has_warned(&world, |it| *it == Warning::IdsNotSaved), !has_storage);
    }
}

#[test]
fn oracle_finds_the_id_that_a_member_without_storage_wrongly_takes_for_unused() {
    let mut world = world_with(2, member(20).storage(false));
    world.send(ALICE, CHAT, "before");
    world.run_for(secs(5));
    world.inject_for(Fault::Kill(ALICE), secs(1));
    world.run_for(secs(5));

    world.send(ALICE, CHAT, "after");

    assert_eq!(world.try_run_for(secs(5)).unwrap_err().promise, Promise::OneIdOneMessage);
}

#[test]
fn stale_root_is_mended_by_a_fresh_path_under_the_same_id() {
    let mut world = world_with(2, member(20));
    world.register_members(6);

    world.send(ALICE, CHAT, "hello");
    world.run_for(secs(3));

    assert_eq!(world.received(BOB), ["hello"]);
    assert_eq!(left(&world), 19);
}

#[test]
fn stale_root_is_mended_though_another_node_has_accepted_the_message_and_discarded_it() {
    let world = World::new(seed(1)).requiring_proofs(EPOCH_SECONDS).nodes(2);
    let only_a_witness = NodeSpec::default().without(Service::LightPush);
    let mut world = world.with_node(only_a_witness).with_client(member(20)).clients(1);
    world.subscribe(BOB, CHAT);
    world.settle();
    world.register_members(6);
    world.inject(Fault::Discards(NodeId(0)));

    world.send(ALICE, CHAT, "hello");
    world.run_for(secs(10));

    assert_eq!(world.received(BOB), ["hello"]);
    assert_eq!(left(&world), 19);
}

#[test]
fn channel_whose_syncs_have_expired_syncs_as_soon_as_there_is_quota() {
    let alice = with_allowance(Allowance::new(1, 20, 600));
    let mut world = World::new(seed(1)).requiring_proofs(600).nodes(2).with_client(alice);
    world.call_in_room(ALICE, RoomCall::Join(Membership::new("A")));

    world.run_for(secs(610));

    assert_eq!(left(&world), 19);
}

#[test]
fn refusal_of_a_duplicate_is_no_failure_even_with_confirmation_off() {
    let without_confirmation = |config: Config| config.confirmation(false);
    let mut world = world_with(1, member(20).configure(without_confirmation));
    world.inject_for(Fault::HangsUp(NodeId(0), Service::LightPush), millis(650));

    let id = world.send(ALICE, CHAT, "hello");
    world.run_for(secs(10));

    assert!(matches!(world.outcome(ALICE, id), Some(Outcome::Accepted { .. })));
    assert!(world.machine(ALICE).stats().pushes > 1, "the reply was not lost");
    assert_eq!(world.copies(b"hello").len(), 1);
    assert_eq!(left(&world), 19);
}

#[test]
fn ephemeral_message_whose_reply_was_lost_fails_as_one_that_may_have_gone_out() {
    let mut world = world_with(1, member(20));
    world.inject_for(Fault::HangsUp(NodeId(0), Service::LightPush), millis(650));

    let id = world.client(ALICE).send(hello().ephemeral(true)).unwrap();
    world.run_for(secs(40));

    let failure = failure(&world, id);
    assert_eq!(failure.cause(), FailureCause::StaleTimestamp);
    assert!(failure.may_have_gone_out());
    assert_eq!(world.received(BOB), ["hello"]);
}

#[test]
fn proof_that_no_node_takes_is_tried_at_each_and_fails_with_the_likely_cause() {
    let wrong_epoch = Allowance::new(1, 20, 6 * EPOCH_SECONDS).assume_unused(true);
    // Without an allowance, the simulated prover makes proofs that no node of this world takes.
    let hook = ClientSpec::new().configure(|config| config.proofs(true));
    for alice in [with_allowance(wrong_epoch), hook] {
        let mut world = world_with(4, alice);

        let id = world.send(ALICE, CHAT, "hello");
        // The oracle expects a member's messages to get through, as they do with right settings.
        let _ = world.try_run_for(secs(14));

        let failure = failure(&world, id);
        assert_eq!((failure.cause(), failure.peers().len()), (FailureCause::Rejected, 4));
        assert!(failure.to_string().contains("epoch length"), "{failure}");
        assert!(!failure.may_have_gone_out());
    }
}

#[test]
fn timestamp_of_the_application_spends_no_id_if_it_is_too_old_or_its_epoch_is_spent() {
    let mut world = world_with(2, member(1));
    let mut send_with_age = |age: Duration| {
        let message = hello().timestamp(world.wall() - age);
        let id = world.client(ALICE).send(message).unwrap();
        world.run_for(secs(3));
        world.outcome(ALICE, id).unwrap().clone().into_result().err().map(|it| it.cause())
    };

    assert_eq!(send_with_age(secs(25)), Some(FailureCause::StaleTimestamp));
    assert_eq!(send_with_age(secs(1)), None);
    assert_eq!(send_with_age(secs(1)), Some(FailureCause::QuotaSpent));
}

#[test]
fn client_without_a_prover_finds_the_node_that_proves_for_it() {
    for proves in [true, false] {
        let far = NodeSpec::default().round_trip(millis(200)).proves_for_clients(proves);
        let world = World::new(seed(1)).requiring_proofs(EPOCH_SECONDS).nodes(3).with_node(far);
        let mut world = world.clients(1);
        world.settle();

        let id = world.send(ALICE, CHAT, "hello");
        world.run_for(secs(20));

        let cause =
            world.outcome(ALICE, id).unwrap().clone().into_result().map_err(|it| it.cause());
        assert_eq!(cause.err(), (!proves).then_some(FailureCause::ProofRequired));
    }
}
