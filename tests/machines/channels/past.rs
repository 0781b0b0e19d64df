//! What a newcomer gets of a channel's past.

use waku_machine::channel::{CatchUp, GapCause, Item};

use super::*;

/// Has `author` send these lines, as fast as its outbox allows.
fn say(world: &mut World, author: &Participant, lines: &[String]) {
    for line in lines {
        while !author.channel(world).can_send() {
            world.run_for(millis(100));
        }
        author.send(world, line.clone());
    }
    world.run_for(secs(10));
}

fn catch_up(world: &mut World, client: ClientId, participant: &Participant) -> CatchUp {
    world.client(client).catch_up(participant.key()).unwrap()
}

#[test]
fn first_join_reads_what_an_absent_author_has_said() {
    let (mut world, [alice, bob]) = with_stores();
    alice.join(&mut world, lobby(), Plain);
    say(&mut world, &alice, &numbered(0..3));
    world.inject(Fault::Quit(ALICE));
    world.run_for(secs(5));

    bob.join(&mut world, lobby(), Plain);
    assert_eq!(catch_up(&mut world, BOB, &bob), CatchUp::Reading);
    while catch_up(&mut world, BOB, &bob) == CatchUp::Reading {
        world.run_for(millis(10));
        assert!(world.now() < secs(20));
    }

    assert_eq!(catch_up(&mut world, BOB, &bob), CatchUp::Done);
    assert_eq!(bob.read(), numbered(0..3));
}

#[test]
fn past_that_is_longer_than_every_table_comes_whole_and_in_order_before_the_news() {
    let (mut world, [alice, bob]) = with_stores();
    alice.join(&mut world, lobby(), Plain);
    say(&mut world, &alice, &numbered(0..1500));

    let small = lobby().log_capacity(256, 1 << 20).backlog_capacity(64, 1 << 20);
    bob.join(&mut world, small.inbox_capacity(64, 1 << 20), Plain);
    for line in numbered(1500..1510) {
        alice.send(&mut world, line);
        world.run_for(millis(300));
    }
    world.run_for(secs(5));

    assert_eq!(bob.read(), numbered(0..1510));
    let stats = bob.stats(&world);
    assert_eq!(stats.fetches_by_hint + stats.fetches_by_time, 0);
}

#[test]
fn bound_on_the_past_is_reported_as_a_range_and_holds_nothing_up() {
    for (look_back, first_wanted) in [(secs(0), 60), (secs(100), 30)] {
        let (mut world, [alice, bob]) = with_stores();
        alice.join(&mut world, lobby(), Plain);
        say(&mut world, &alice, &numbered(0..30));
        world.run_for(secs(600));
        say(&mut world, &alice, &numbered(30..60));

        let start = world.wall() - look_back;
        bob.join(&mut world, lobby().look_back(look_back), Plain);
        world.run_for(millis(500));
        alice.send(&mut world, "line 60");
        world.run_for(millis(500));

        assert_eq!(bob.read()[1..], numbered(first_wanted..61));
        let Item::Gap(gap) = &bob.state().items[0] else { panic!("{:?}", bob.read()) };
        assert_eq!((gap.cause, gap.end), (GapCause::BeforeStart, start));
    }
}

#[test]
fn past_that_nobody_has_holds_a_newcomer_up_for_seconds_and_is_reported() {
    let (mut world, [alice, bob]) = on(without_store(1, 1));
    // She keeps no message for repairs.
    alice.join(&mut world, lobby().log_capacity(256, 0).time_to_live(secs(10)), Plain);
    alice.send(&mut world, "before his time");
    world.run_for(secs(60));

    bob.join(&mut world, lobby(), Plain);
    world.run_for(secs(1));
    alice.send(&mut world, "new");
    world.run_for(secs(20));

    assert_eq!(bob.read(), ["Unavailable", "lost", "new"]);
    assert_eq!(catch_up(&mut world, BOB, &bob), CatchUp::NoStore);
}

#[test]
fn newcomer_to_a_long_quiet_channel_without_stores_gets_the_past_from_a_participant() {
    let (mut world, [alice, bob]) = on(without_store(1, 1));
    alice.join(&mut world, lobby(), Plain);
    say(&mut world, &alice, &numbered(0..3));
    world.run_for(secs(3 * 3600));

    bob.join(&mut world, lobby(), Plain);
    world.run_for(secs(15));

    assert_eq!(bob.read(), numbered(0..3));
}

#[test]
fn past_is_read_when_the_network_comes_back_and_goes_on_after_a_crash() {
    let (mut world, [alice, bob]) = with_stores();
    alice.join(&mut world, lobby(), Plain);
    say(&mut world, &alice, &numbered(0..500));
    world.inject(Fault::Quit(ALICE));
    world.inject_for(Fault::BlackHole(BOB), secs(200));
    bob.join(&mut world, lobby(), Plain);
    world.run_for(secs(199));
    assert_eq!(catch_up(&mut world, BOB, &bob), CatchUp::NoStore);

    while bob.read().len() < 150 {
        world.run_for(millis(10));
        assert!(world.now() < secs(400));
    }
    assert!(bob.read().len() < 500);
    restart(&mut world, BOB);
    bob.join(&mut world, lobby(), Plain);
    world.run_for(secs(10));

    // What was read just before the crash may come again.
    let mut seen = BTreeSet::new();
    let once = bob.read().into_iter().filter(|line| seen.insert(line.clone()));
    assert!(once.eq(numbered(0..500)));
    assert_eq!(catch_up(&mut world, BOB, &bob), CatchUp::Done);
}

#[test]
fn listener_publishes_nothing() {
    let (mut world, [alice, bob]) = with_stores();
    alice.join(&mut world, lobby(), Plain);
    bob.join(&mut world, lobby().listen_only(true), Plain);
    say(&mut world, &alice, &numbered(0..3));

    let refused = world.client(BOB).send_in_channel(bob.key(), "hello");
    bob.leave(&mut world);
    world.settle();

    assert_eq!(refused, Err(channel::SendError::ListenOnly));
    assert_eq!((bob.read(), uploads(&world, BOB)), (numbered(0..3), 0));
}
