//! Devices whose clocks are wrong by seconds or by days.

use waku_sim::machine::proto::WakuMessage;
use waku_sim::machine::{FailureCause, Interest, Outcome, Query};
use waku_sim::{ALICE, BOB, CHAT, ClientId, ClientSpec, Fault, Software, World, secs, topic};

use super::{confirmed, fleet, history, payloads, publish, run_until, stat, warnings};

/// Another topic of the same shard.
const BYSTANDERS: &str = "/toychat/2/others/proto";

/// Clocks that are ahead and behind by amounts from 10 seconds to 3 days.
fn wrong_clocks(client: ClientId) -> impl Iterator<Item = Fault> {
    let errors = [10, 30, 600, 3 * 86_400].map(secs).into_iter();
    errors.flat_map(move |by| [Fault::ClockAhead(client, by), Fault::ClockBehind(client, by)])
}

/// Lets `seconds` pass while strangers talk on the shard.
fn run_with_bystanders(world: &mut World, seconds: u64) {
    for _ in 0..seconds {
        world.publish_many(BYSTANDERS, 1);
        world.run_for(secs(1));
    }
}

#[test]
fn subscriber_with_a_wrong_clock_recovers_what_it_missed_in_an_outage() {
    for (wrong_clock, before) in wrong_clocks(ALICE).flat_map(|it| [(it, 0), (it, 10)]) {
        let mut world = fleet(Software::Nwaku038).clients(1);
        world.inject(wrong_clock);
        world.subscribe(ALICE, CHAT);
        world.run_for(secs(2));
        let mut sent = world.publish_many(CHAT, before);
        world.run_for(secs(1));

        world.inject(Fault::Reset(ALICE));
        world.inject_for(Fault::BlackHole(ALICE), secs(5));
        sent.extend(world.publish_many(CHAT, 20));
        world.run_for(secs(40));

        assert_eq!(world.received(ALICE), sent, "with {wrong_clock}");
        assert_eq!(world.gaps(ALICE).len(), 0, "with {wrong_clock}");
    }
}

#[test]
fn subscriber_recovers_across_a_restart_on_a_topic_that_was_silent() {
    for (wrong_clock, earlier) in wrong_clocks(ALICE).flat_map(|it| [(it, 0), (it, 3)]) {
        let mut world = fleet(Software::Nwaku038).with_client(ClientSpec::new().storage(true));
        let old = world.publish_many(CHAT, earlier);
        world.run_for(secs(100));
        world.inject(wrong_clock);
        world.subscribe(ALICE, CHAT);
        world.run_for(secs(2));

        world.inject_for(Fault::Quit(ALICE), secs(5));
        world.run_for(secs(3));
        let sent = world.publish_many(CHAT, 20);
        world.run_for(secs(200));

        // A clock that is behind starts the subscription in the past.
        let is_behind = matches!(wrong_clock, Fault::ClockBehind(..));
        let mut received = world.received(ALICE);
        received.retain(|payload| !(is_behind && old.contains(payload)));
        assert_eq!(received, sent, "with {wrong_clock}");
    }
}

#[test]
fn subscriber_estimates_its_error_and_warns_once() {
    let mut world = fleet(Software::Nwaku038).clients(1);
    world.inject(Fault::ClockAhead(ALICE, secs(600)));
    world.subscribe(ALICE, BYSTANDERS);

    run_with_bystanders(&mut world, 200);

    assert_eq!(warnings(&world, ALICE, "ahead of the network"), 1);
    assert!(stat(&world, ALICE, "clock_ahead_ms").abs_diff(600_000) <= 5000);
}

#[test]
fn no_sender_can_move_the_clock_or_the_position() {
    for shift in [-100_000, -19, 19, 100_000_i64] {
        let mut world = fleet(Software::Nwaku038).clients(1);
        world.subscribe(ALICE, CHAT);
        world.settle();
        for number in 0..100 {
            let now = world.wall();
            let by = secs(shift.unsigned_abs());
            let timestamp = if shift < 0 { now - by } else { now + by };
            world.publish(
                WakuMessage::new(topic(CHAT), format!("{number}")).with_timestamp(timestamp),
            );
            world.run_for(secs(2));
        }

        world.inject(Fault::Reset(ALICE));
        world.inject_for(Fault::BlackHole(ALICE), secs(5));
        let slow = WakuMessage::new(topic(CHAT), "slow").with_timestamp(world.wall() - secs(19));
        world.publish(slow);
        world.run_for(secs(40));

        assert!(world.received(ALICE).contains(&"slow".into()), "with timestamps {shift} s off");
        assert_eq!(warnings(&world, ALICE, "clock"), 0, "with timestamps {shift} s off");
    }
}

#[test]
fn publisher_corrects_its_timestamps_from_what_stores_hold() {
    for wrong_clock in wrong_clocks(ALICE) {
        let mut world = fleet(Software::Nwaku038).clients(1);
        world.inject(wrong_clock);
        world.send(ALICE, CHAT, "first");
        run_with_bystanders(&mut world, 45);

        world.send(ALICE, CHAT, "second");
        run_with_bystanders(&mut world, 3);

        assert_eq!(confirmed(&world, ALICE), 2, "with {wrong_clock}");
        assert_eq!(world.copies(b"second").len(), 1, "with {wrong_clock}");
    }
}

#[test]
fn correction_ends_when_the_clock_is_put_right() {
    let mut world = fleet(Software::Nwaku038).clients(1);
    world.inject_for(Fault::ClockBehind(ALICE, secs(3600)), secs(50));
    world.send(ALICE, CHAT, "first");
    run_with_bystanders(&mut world, 60);

    world.send(ALICE, CHAT, "second");

    run_until(&mut world, secs(3), |world| confirmed(world, ALICE) == 2);
}

#[test]
fn correction_is_dropped_when_the_clock_is_put_right_in_two_steps_on_a_quiet_shard() {
    let mut world = fleet(Software::Nwaku038).clients(1);
    let errors = [600, 3600].map(|by| Fault::ClockBehind(ALICE, secs(by)));
    for error in errors {
        world.inject(error);
    }
    world.send(ALICE, CHAT, "first");
    run_with_bystanders(&mut world, 45);
    for error in errors {
        world.lift(error);
        world.run_for(secs(60));
    }

    world.send(ALICE, CHAT, "second");

    run_until(&mut world, secs(90), |world| confirmed(world, ALICE) == 2);
}

#[test]
fn backlog_that_is_being_fetched_survives_a_jump_beyond_the_recovery_window() {
    let mut world = fleet(Software::Nwaku036).clients(1);
    let sent = payloads(12, 100_000);
    publish(&mut world, &sent);
    world.run_for(secs(30));
    world.inject(Fault::Bandwidth(ALICE, 20_000));
    let interest = Interest::new([topic(CHAT)]).since(world.wall() - secs(100));
    world.client(ALICE).subscribe(interest).unwrap();
    world.run_for(secs(10));

    world.inject(Fault::ClockAhead(ALICE, secs(3 * 86_400)));

    run_until(&mut world, secs(200), |world| world.received(ALICE) == sent);
}

#[test]
fn clock_that_is_just_beyond_what_stores_allow_is_corrected_within_two_messages() {
    for wrong_clock in [Fault::ClockAhead(ALICE, secs(22)), Fault::ClockBehind(ALICE, secs(22))] {
        let mut world = fleet(Software::Nwaku038).clients(1);
        world.inject(wrong_clock);
        for _ in 0..2 {
            world.send_many(ALICE, CHAT, 1);
            run_with_bystanders(&mut world, 45);
        }

        let id = world.send(ALICE, CHAT, "third");
        run_with_bystanders(&mut world, 3);

        assert!(
            matches!(world.outcome(ALICE, id), Some(Outcome::Confirmed { .. })),
            "with {wrong_clock}"
        );
    }
}

#[test]
fn history_reaches_the_newest_messages_though_the_clock_is_behind() {
    let mut world = fleet(Software::Nwaku038).clients(1);
    let sent = world.publish_many(CHAT, 5);
    world.inject(Fault::ClockBehind(ALICE, secs(600)));

    assert_eq!(history(&mut world, ALICE, Query::new([topic(CHAT)]), secs(10)), sent);
}

#[test]
fn time_to_live_runs_on_through_sleep() {
    let mut world = fleet(Software::Nwaku038).clients(2);
    world.inject_for(Fault::BlackHole(BOB), secs(20));
    let id = world.send(BOB, CHAT, "good night");

    world.inject_for(Fault::Sleep(BOB), secs(8 * 3600));
    world.run_for(secs(8 * 3600 + 60));

    let Some(Outcome::Failed(failure)) = world.outcome(BOB, id) else { panic!("it did not fail") };
    assert_eq!(failure.cause(), FailureCause::Expired);
    assert_eq!(world.copies(b"good night").len(), 0);
}

#[test]
fn correction_is_dropped_when_stores_agree_with_a_clock_that_was_put_right_during_sleep() {
    let mut world = fleet(Software::Nwaku038).clients(1);
    world.inject_for(Fault::ClockAhead(ALICE, secs(30)), secs(60));
    world.subscribe(ALICE, BYSTANDERS);
    world.send(ALICE, CHAT, "first");
    run_with_bystanders(&mut world, 45);
    assert!(stat(&world, ALICE, "clock_ahead_ms") > 20_000);

    world.inject_for(Fault::Sleep(ALICE), secs(100));
    run_with_bystanders(&mut world, 140);
    world.send(ALICE, CHAT, "second");
    run_with_bystanders(&mut world, 3);

    let age = world.wall().since(world.copies(b"second")[0].1.timestamp().unwrap());
    assert!(age < secs(10), "it was timestamped {age:?} ago");
}
