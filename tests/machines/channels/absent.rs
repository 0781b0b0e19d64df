//! Sending to those who are away, and a channel in which nothing is said.

use waku_machine::channel::{Item, Outcome, Progress};

use super::*;

/// How many copies of its messages a participant has sent.
fn copies_sent(world: &World, participant: &Participant) -> u64 {
    let stats = participant.stats(world);
    let first_copies = participant.state().steps.iter().filter(|it| is_sent(it)).count();
    first_copies as u64 + stats.resends + stats.repairs
}

fn is_sent(step: &Progress) -> bool {
    matches!(step, Progress::Sent { .. })
}

#[test]
fn what_a_store_holds_is_not_sent_again_and_frees_the_outbox() {
    // With one node, the client has no witness, and only the channel's own check can tell.
    for nodes in [1, 3] {
        let (mut world, [alice]) = on(World::new(seed(1)).nodes(nodes));
        alice.join(&mut world, lobby().outbox_capacity(10, 1 << 20), Plain);
        for line in numbered(0..10) {
            alice.send(&mut world, line);
        }
        assert!(!alice.channel(&world).can_send());

        world.run_for(secs(7));
        assert!(alice.channel(&world).can_send());
        assert_eq!(alice.state().steps.iter().filter(|it| **it == Progress::Stored).count(), 10);

        world.run_for(secs(100));
        restart(&mut world, ALICE);
        alice.join(&mut world, lobby(), Plain);
        world.run_for(secs(200));
        assert_eq!(copies_sent(&world, &alice), 10);
        let outcomes = &alice.state().outcomes;
        assert_eq!(outcomes.iter().filter(|it| matches!(it, Outcome::Accepted { .. })).count(), 10);
    }
}

#[test]
fn what_the_stores_have_lost_is_sent_again() {
    let (mut world, [alice, bob]) = on(World::new(seed(1)).nodes(2));
    // Only the first node keeps the message, and then that node is gone.
    world.inject_for(Fault::StoreHole(NodeId(1)), secs(20));
    alice.join(&mut world, lobby(), Plain);
    alice.send(&mut world, "hello");
    world.run_for(secs(50));
    assert_eq!(alice.stats(&world).resends, 0);

    world.inject(Fault::Crash(NodeId(0)));
    world.run_for(secs(120));
    alice.leave(&mut world);
    bob.join(&mut world, lobby(), Plain);
    world.run_for(secs(60));

    assert_eq!(bob.read(), ["hello"]);
}

#[test]
fn listener_that_has_missed_the_last_message_is_reminded_of_it() {
    let (mut world, [alice, bob]) = with_stores();
    alice.join(&mut world, lobby().sync_interval(secs(3600)), Plain);
    bob.join(&mut world, lobby().sync_interval(secs(3600)), Plain);
    world.settle();
    world.inject(Fault::Metered(BOB));
    for node in (0..3).map(NodeId) {
        world.inject_for(Fault::StopsPushing(node), secs(1));
    }

    alice.send(&mut world, "hello");
    world.run_for(secs(2));
    assert!(bob.read().is_empty());
    world.run_for(secs(7));

    assert_eq!(bob.read(), ["hello"]);
    assert_eq!((alice.confirmed(), alice.stats(&world).resends), (1, 0));
}

#[test]
fn each_participants_acknowledgement_is_reported_once_however_late() {
    let (mut world, [alice, bob, carol]) = with_stores();
    let config = || lobby().report_acknowledgements(true);
    alice.join(&mut world, config(), Plain);
    let ids: Vec<_> = numbered(0..200).into_iter().map(|it| alice.send(&mut world, it)).collect();
    world.run_for(secs(600));
    assert_eq!((alice.state().outcomes.len(), alice.confirmed()), (200, 0));

    // Bob comes and goes while she is away, and Carol while she is there.
    world.inject(Fault::Quit(ALICE));
    bob.join(&mut world, lobby().participant("bob".parse().unwrap()), Plain);
    world.settle();
    bob.leave(&mut world);
    world.run_for(secs(3600));
    for _ in 0..2 {
        world.lift(Fault::Quit(ALICE));
        alice.join(&mut world, config(), Plain);
        carol.join(&mut world, lobby().participant("carol".parse().unwrap()), Plain);
        world.run_for(secs(60));
        carol.leave(&mut world);
        world.inject(Fault::Quit(ALICE));
        world.settle();
    }

    let mut reported = Vec::new();
    for item in &alice.state().items {
        let Item::Acknowledged(it) = item else { panic!("{item:?}") };
        reported.push((it.id.clone(), it.by.to_string()));
    }
    let mut expected: Vec<_> =
        ids.iter().flat_map(|id| ["bob", "carol"].map(|by| (id.clone(), by.to_owned()))).collect();
    reported.sort();
    expected.sort();
    assert_eq!(reported, expected);
}

#[test]
fn syncs_back_off_once_all_is_acknowledged() {
    let (mut world, [alice, bob]) = with_stores();
    alice.join(&mut world, lobby(), Plain);
    bob.join(&mut world, lobby(), Plain);
    alice.send(&mut world, "hello");
    world.run_for(secs(60));
    let syncs = |world: &World| alice.stats(world).syncs + bob.stats(world).syncs;
    let before = syncs(&world);

    world.run_for(secs(3600));
    assert!((1..=3).contains(&(syncs(&world) - before)), "{}", syncs(&world) - before);
    world.run_for(secs(23 * 3600));
    assert!(syncs(&world) - before <= 24, "{}", syncs(&world) - before);
}

#[test]
fn ephemeral_message_reaches_only_those_who_listen_and_is_in_no_log() {
    let (mut world, [alice, bob, carol]) = with_stores();
    alice.join(&mut world, lobby(), Plain);
    bob.join(&mut world, lobby(), Plain);
    world.settle();

    world.client(ALICE).send_ephemeral(alice.key(), "typing").unwrap();
    alice.send(&mut world, "hello");
    world.settle();
    carol.join(&mut world, lobby(), Plain);
    world.settle();

    let mut heard = bob.read();
    heard.sort();
    assert_eq!(heard, ["hello", "typing"]);
    assert_eq!(carol.read(), ["hello"]);
    for participant in [alice, bob, carol] {
        let contents = participant.channel(&world).log_entries().into_iter().map(|it| it.content);
        assert!(contents.eq([Some("hello".into())]));
    }
}
