//! Sends that are withdrawn, a shutdown, and a channel that is forgotten.

use waku_machine::channel::{Failure, Outcome};

use super::*;

fn failures(participant: &Participant) -> Vec<Failure> {
    let failure = |it: &Outcome| if let Outcome::Failed(it) = it { Some(it.clone()) } else { None };
    participant.state().outcomes.iter().filter_map(failure).collect()
}

#[test]
fn send_that_expires_without_having_left_is_never_delivered() {
    let (mut world, [alice, bob]) = with_stores();
    let config = || lobby().time_to_live(secs(5));
    world.inject_for(Fault::Paused(ALICE), secs(10));
    alice.join(&mut world, config(), Plain);
    bob.join(&mut world, lobby(), Plain);
    alice.send(&mut world, "too late");
    world.run_for(secs(20));
    assert_eq!(failures(&alice), [Failure::Expired]);
    assert!(!Failure::Expired.may_have_gone_out());

    restart(&mut world, ALICE);
    alice.join(&mut world, config(), Plain);
    alice.send(&mut world, "in time");
    world.run_for(secs(600));

    assert_eq!(bob.read(), ["in time"]);
    assert_eq!(log(&alice, &world), log(&bob, &world));
}

#[test]
fn cancelled_send_does_not_hold_up_a_later_one_that_names_it() {
    let (mut world, [alice, bob, carol]) = with_stores();
    world.inject_for(Fault::Paused(ALICE), secs(10));
    alice.join(&mut world, lobby(), Plain);
    bob.join(&mut world, lobby(), Plain);
    let ids = ["one", "regretted", "three"].map(|text| alice.send(&mut world, text));
    world.run_for(secs(1));

    world.client(ALICE).cancel_in_channel(alice.key(), &ids[1]);
    world.run_for(millis(100));
    assert_eq!(failures(&alice), [Failure::Cancelled]);
    world.run_for(secs(11));
    assert_eq!(bob.read(), ["one", "three"]);

    // A newcomer finds the withdrawal in the Stores.
    alice.leave(&mut world);
    bob.leave(&mut world);
    carol.join(&mut world, lobby(), Plain);
    world.run_for(secs(2));
    assert_eq!(carol.read(), ["one", "three"]);
}

#[test]
fn send_that_is_cancelled_in_flight_says_that_it_may_have_gone_out() {
    let (mut world, [alice, bob]) = with_stores();
    alice.join(&mut world, lobby(), Plain);
    bob.join(&mut world, lobby(), Plain);
    world.settle();
    world.inject_for(Fault::Latency(ALICE, secs(1)), secs(5));
    let id = alice.send(&mut world, "on its way");
    world.run_for(millis(200));

    world.client(ALICE).cancel_in_channel(alice.key(), &id);
    world.settle();

    assert_eq!(failures(&alice), [Failure::InDoubt(Failure::Cancelled.into())]);
    assert_eq!(bob.read(), ["on its way"]);
    assert_eq!(log(&alice, &world), [id]);
}

#[test]
fn withdrawal_is_not_reported_before_it_is_saved() {
    let (mut world, [alice]) = with_stores();
    world.inject(Fault::Paused(ALICE));
    alice.join(&mut world, lobby(), Plain);
    let id = alice.send(&mut world, "regretted");
    world.run_for(secs(1));
    world.inject(Fault::SlowDisk(ALICE));

    world.client(ALICE).cancel_in_channel(alice.key(), &id);
    world.run_for(secs(1));
    assert_eq!(failures(&alice), []);
    world.run_for(secs(4));
    assert_eq!(failures(&alice), [Failure::Cancelled]);
}

#[test]
fn shutdown_waits_until_a_store_has_each_send() {
    let specs = [ClientSpec::new(), ClientSpec::new()];
    let (mut world, all) = add_participants(World::new(seed(1)).nodes(3), specs);
    all[0].join(&mut world, lobby(), Plain);
    for line in numbered(0..3) {
        all[0].send(&mut world, line);
    }

    world.inject(Fault::Quit(ALICE));
    world.run_for(secs(10));
    all[1].join(&mut world, lobby(), Plain);
    world.settle();

    assert_eq!(all[1].read(), numbered(0..3));
}

#[test]
fn forgotten_channel_keeps_nothing_and_is_joined_as_for_the_first_time() {
    let (mut world, [alice, bob]) = with_stores();
    alice.join(&mut world, lobby(), Plain);
    bob.join(&mut world, lobby(), Plain);
    alice.send(&mut world, "hello");
    world.settle();
    let me = bob.channel(&world).participant().clone();
    world.inject_for(Fault::Paused(BOB), secs(1));
    bob.send(&mut world, "unsent");
    world.run_for(millis(500));

    world.client(BOB).forget(bob.key());
    world.settle();
    restart(&mut world, BOB);
    bob.join(&mut world, lobby(), Plain);

    assert_ne!(bob.channel(&world).participant(), &me);
    assert_eq!(log(&bob, &world), []);
    world.run_for(secs(60));
    assert_eq!(bob.read(), ["hello", "hello"]);
    assert!(alice.read().is_empty());
}
