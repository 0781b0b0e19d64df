//! Runs in which the audit found work that nothing had woken the client for.

use super::*;

#[test]
fn recovery_follows_up_its_own_requests_at_once() {
    let bob = ClientSpec::new().audited(true).configure(|config| config.dedup_capacity(1000));
    let world = World::new(seed(789_628_192))
        .with_node(node(Nwaku036, 100))
        .with_node(node(Nwaku036, 20))
        .with_node(node(Nwaku038, 100).database(0).network(Network::cluster(5, 8)))
        .with_node(node(Ours, 20))
        .with_node(node(Nwaku036, 20).without(Store))
        .clients(1)
        .with_client(bob)
        .clients(1);
    let mut story = Story::new(world);

    story.at(0).subscribe_to_the_past(BOB, 0..3);
    story.at(2_858).query(BOB, 0);
    story.at(3_789).inject_for(BlackHole(BOB), millis(662_612));
    story.at(18_378).subscribe(BOB, 2..3);
    story.at(20_112).publish(batch(31).count(1_100).size(16));
    story.at(52_105).subscribe(BOB, 0..1);

    story.assert_promises_hold();
}

#[test]
fn recovery_reads_on_when_a_clock_check_shows_a_later_time() {
    let bob = ClientSpec::new().audited(true).configure(|config| config.relay(true));
    let world = World::new(seed(789_634_282))
        .with_node(node(Ours, 300))
        .with_node(node(Ours, 300))
        .with_node(node(Nwaku036, 100))
        .clients(1)
        .with_client(bob);
    let mut story = Story::new(world);

    story.at(0).subscribe_to_the_past(BOB, 0..1);
    story.at(8_373).send(BOB, batch(4));
    story.at(45_346).inject_for(Sleep(BOB), millis(75_257));
    story.at(86_604).inject_for(ClockBehind(BOB, secs(100_000)), millis(145_295));
    story.at(89_944).publish(batch(26).count(130).size(16));

    story.assert_promises_hold();
}
