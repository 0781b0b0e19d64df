//! Messages that do not fit into one Waku message.

use waku_machine::channel::{Item, Progress, SendError};

use super::*;

const MIB: usize = 1 << 20;

/// Text in which no two parts are alike.
fn photo(len: usize) -> String {
    let mut text: String = (0..=len / 8).map(|number| format!("{number:08}")).collect();
    text.truncate(len);
    text
}

#[test]
fn only_the_parts_that_were_lost_are_sent_again() {
    for world in [World::new(seed(1)).nodes(3), without_store(1, 1)] {
        let (mut world, all) = add_participants(world, [ClientSpec::new(), lossy()]);
        let [alice, bob] = &all[..] else { unreachable!() };
        alice.join(&mut world, lobby(), Plain);
        bob.join(&mut world, lobby().report_arriving(true), Plain);
        world.settle();

        alice.send(&mut world, photo(5 * MIB));
        world.run_for(secs(40));

        assert!(bob.read() == [photo(5 * MIB)]);
        assert_eq!(alice.confirmed(), 1);
        let stats = alice.stats(&world);
        assert!((1..=15).contains(&(stats.resends + stats.repairs)), "{stats:?}");
        let to_count = |item: &Item| match item {
            Item::Arriving(it) => Some((it.received, it.total)),
            _ => None,
        };
        assert!(bob.state().items.iter().filter_map(to_count).eq((1..39).map(|it| (it, 39))));
        let to_count = |step: &Progress| match step {
            Progress::Parts { sent, total, .. } => Some((*sent, *total)),
            _ => None,
        };
        assert!(alice.state().steps.iter().filter_map(to_count).eq((1..39).map(|it| (it, 39))));
    }
}

#[test]
fn line_overtakes_a_photo_that_is_leaving_but_follows_it_in_the_log() {
    let (mut world, [alice, bob]) = with_stores();
    alice.join(&mut world, lobby().outbox_capacity(10, 1000), Plain);
    bob.join(&mut world, lobby(), Plain);
    world.settle();
    world.inject(Fault::Bandwidth(ALICE, 200_000));

    let ids = [photo(2 * MIB), "meanwhile".into()].map(|it| alice.send(&mut world, it));
    world.run_for(secs(6));
    assert_eq!(bob.read(), ["meanwhile"]);
    world.run_for(secs(60));
    assert!(bob.read()[1..] == [photo(2 * MIB)]);
    assert_eq!(log(&bob, &world), ids);
}

#[test]
fn photo_for_an_absent_friend_is_uploaded_once_though_both_crash_on_the_way() {
    let (mut world, [alice, bob]) = with_stores();
    alice.join(&mut world, lobby(), Plain);
    world.settle();
    alice.send(&mut world, photo(4 * MIB));
    while alice.state().steps.len() < 15 {
        world.run_for(millis(10));
        assert!(world.now() < secs(60));
    }
    restart(&mut world, ALICE);
    alice.join(&mut world, lobby(), Plain);
    world.run_for(secs(600));
    alice.leave(&mut world);
    // Each of the 31 parts goes to two nodes at most, and the rest are sync messages.
    assert!(uploads(&world, ALICE) < 2 * (31 + 20), "{}", uploads(&world, ALICE));

    let config = || lobby().report_arriving(true);
    bob.join(&mut world, config(), Plain);
    while bob.state().items.len() < 10 {
        world.run_for(millis(10));
        assert!(world.now() < secs(900));
    }
    assert!(bob.read().is_empty());
    world.run_for(millis(30));
    restart(&mut world, BOB);
    bob.join(&mut world, config(), Plain);
    world.run_for(secs(10));
    assert!(bob.read() == [photo(4 * MIB)]);
}

#[test]
fn photo_that_is_cancelled_half_way_is_withdrawn() {
    let (mut world, [alice, bob]) = with_stores();
    alice.join(&mut world, lobby(), Plain);
    bob.join(&mut world, lobby(), Plain);
    world.inject(Fault::Bandwidth(ALICE, 200_000));
    let id = alice.send(&mut world, photo(4 * MIB));
    world.run_for(secs(10));
    assert!(bob.stats(&world).bytes > MIB / 4);

    world.client(ALICE).cancel_in_channel(alice.key(), &id);
    alice.send(&mut world, "never mind");
    world.run_for(secs(3700));

    assert_eq!(alice.state().outcomes[0], channel::Outcome::Failed(channel::Failure::Cancelled));
    assert_eq!(bob.read(), ["never mind"]);
    assert!(bob.stats(&world).bytes < 10_000);
}

#[test]
fn content_over_the_limit_is_refused_by_a_sender_and_reported_by_a_receiver() {
    let (mut world, [alice, bob]) = with_stores();
    alice.join(&mut world, lobby().max_content_len(2 * MIB), Plain);
    bob.join(&mut world, lobby().max_content_len(MIB), Plain);
    world.settle();

    let refused = world.client(ALICE).send_in_channel(alice.key(), photo(2 * MIB + 1));
    alice.send(&mut world, photo(2 * MIB));
    let no_room = world.client(ALICE).send_in_channel(alice.key(), photo(MIB));
    world.settle();
    alice.send(&mut world, "after");
    world.settle();

    assert!(matches!(refused, Err(SendError::TooLarge { limit, .. }) if limit == 2 * MIB));
    assert_eq!(no_room, Err(SendError::Full));
    assert_eq!(bob.read(), ["lost", "after"]);
    assert!(bob.stats(&world).bytes < 10_000);
}
