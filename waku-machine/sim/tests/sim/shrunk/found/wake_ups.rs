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

#[test]
fn check_that_waits_for_a_stream_sets_no_deadline_by_the_pace() {
    let alice =
        ClientSpec::new().storage(true).audited(true).configure(|config| config.drop_rate(0.1));
    let world = World::new(seed(298_859_352))
        .with_node(node(Nwaku038, 300).database(0))
        .with_client(alice)
        .clients(2);
    let mut story = Story::new(world);

    story.calls(CAROL, [join("a")]);
    story.at(16_481).inject_for(TokenBuckets(NodeId(0), Store, 1, secs(1)), millis(171_606));
    story.at(38_303).send(ALICE, batch(23).topic(1));
    story.at(46_488).inject_for(TokenBuckets(NodeId(0), Store, 5, secs(1)), millis(17_941));
    story.at(47_534).send_and_cancel(ALICE, batch(18).topic(1));
    story.at(48_955).calls(ALICE, [join("a")]);
    story.at(55_572).query_newest_first(ALICE, 0);
    story.at(58_195).inject_for(Stalls(NodeId(0), Store), millis(26_416));
    story.at(61_398).calls(ALICE, [LINE]);
    story.at(62_472).calls(ALICE, [LINE]);
    story.at(67_683).calls(ALICE, [Send { count: 11, size: 40 }]);

    story.assert_promises_hold();
}
