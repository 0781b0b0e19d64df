//! Runs in which a wrong clock, or its correction, broke a promise.

use super::*;

#[test]
fn clock_that_is_set_right_during_sleep_loses_nothing() {
    let world = World::new(seed(61_518))
        .with_network(Network::shard(66, 5))
        .with_node(node(GoWaku, 40))
        .with_node(node(GoWaku, 20))
        .with_node(node(Ours, 20).database(0))
        .with_node(node(GoWaku, 100))
        .with_node(node(Nwaku036, 100))
        .clients(3);
    let mut story = Story::new(world);

    story.at(0).inject_for(ClockAhead(BOB, secs(100_000)), millis(122_000));
    story.at(0).subscribe(BOB, 0..1);
    story.at(347).send(ALICE, batch(8));
    story.at(519).send(CAROL, batch(39).topic(1));
    story.at(52_386).inject_for(BlackHole(BOB), millis(27_544));
    story.at(57_915).send(BOB, batch(17).topic(1));
    story.at(73_032).inject_for(Sleep(BOB), millis(77_604));

    story.assert_promises_hold();
}

#[test]
fn clock_that_is_set_back_during_a_survey_loses_nothing() {
    let world = World::new(seed(881_684_582))
        .with_node(node(Nwaku036, 40))
        .with_node(node(Nwaku036, 100).database(0).network(Network::cluster(5, 8)))
        .with_node(node(GoWaku, 300))
        .clients(2)
        .with_client(ClientSpec::new().configure(|config| config.relay(true)));
    let mut story = Story::new(world);

    story.at(0).inject_for(ClockBehind(CAROL, secs(30)), millis(127_692));
    story.at(83_826).inject_for(ClockBehind(CAROL, secs(10)), millis(25_784));
    story.at(84_862).send(CAROL, batch(13));
    story.at(87_171).send(ALICE, batch(19));
    story.at(110_916).inject_for(BlackHole(CAROL), millis(1_112_534));
    story.at(112_708).subscribe_to_the_shard(CAROL, 0);
    story.at(112_859).send(ALICE, batch(52));

    story.assert_promises_hold();
}

#[test]
fn clock_is_not_judged_by_answers_from_before_its_last_correction() {
    let world = World::new(seed(881_758_051))
        .with_node(node(Nwaku038, 40).without(Store))
        .with_node(node(Nwaku038, 100).without(LightPush).database(0))
        .with_client(ClientSpec::new().configure(|config| config.resends(false)))
        .clients(1);
    let mut story = Story::new(world);

    story.at(418).inject_for(ClockAhead(ALICE, secs(30)), millis(148_447));
    story.at(2_384).send(ALICE, batch(65));
    story.at(7_417).publish(batch(35));
    story.at(67_645).inject_for(ClockAhead(ALICE, secs(3600)), millis(8_343));
    story.at(78_500).send(ALICE, batch(59));
    story.at(131_225).send(ALICE, batch(15));
    story.at(134_103).publish(batch(22));
    story.at(138_088).send(ALICE, batch(18));

    story.assert_promises_hold();
}

#[test]
fn subscription_does_not_start_in_the_future_when_a_jump_has_outdated_the_correction() {
    let bob = ClientSpec::new().configure(|config| config.relay(true));
    let world = World::new(seed(376_847_264))
        .with_node(node(Nwaku036, 300).without(Relay).database(0))
        .clients(1)
        .with_client(bob)
        .clients(1);
    let mut story = Story::new(world);

    story.at(0).subscribe(BOB, 0..1);
    story.at(0).inject_for(ClockBehind(BOB, secs(260_000)), millis(83_359));
    story.at(6_415).send(ALICE, batch(5));
    story.at(76_832).inject_for(ClockBehind(BOB, secs(600)), millis(86_772));
    story.at(104_128).subscribe(BOB, 1..2);
    story.at(105_443).publish(batch(20).topic(1));

    story.assert_promises_hold();
}

#[test]
fn cautious_correction_does_not_move_the_start_of_a_subscription() {
    let alice = ClientSpec::new().configure(|config| config.relay(true));
    let carol = ClientSpec::new().configure(|config| config.retries(false));
    let world = World::new(seed(121_581_982))
        .with_node(node(Nwaku038, 300))
        .with_node(node(GoWaku, 40))
        .with_client(alice)
        .clients(1)
        .with_client(carol);
    let mut story = Story::new(world);

    story.at(0).subscribe_with_recovery(CAROL, 0..2, secs(30), secs(0));
    story.calls(ALICE, [join("A")]);
    story.calls(CAROL, [join("A")]);
    story.at(401).inject_for(TokenBuckets(NodeId(0), Store, 1, secs(1)), millis(25_986));
    story.at(7_744).send(ALICE, batch(10).topic(2));
    story.at(12_204).inject_for(LacksShards(NodeId(0)), millis(176_374));
    story.at(25_316).calls(ALICE, [LINE]);

    story.assert_promises_hold();
}

#[test]
fn clock_that_is_behind_is_not_put_forward_too_far_after_stores_were_silent() {
    let world = World::new(seed(122_709_461))
        .with_network(Network::shard(66, 5))
        .with_node(node(Nwaku036, 100).without(LightPush).database(0))
        .with_node(node(Ours, 100).without(LightPush).database(0))
        .with_node(node(Ours, 300).without(Relay).database(0))
        .with_node(node(Ours, 100))
        .clients(2);
    let mut story = Story::new(world);

    story.at(0).inject_for(ClockBehind(ALICE, secs(260_000)), secs(213));
    story.calls(ALICE, [join("A")]);
    story.calls(BOB, [join("A")]);
    story.at(20_270).send(ALICE, batch(3));
    story.at(28_431).inject_for(Refuses(NodeId(1), Store), millis(115_023));
    story.at(28_431).inject_for(Refuses(NodeId(3), Store), millis(115_023));
    story.at(147_712).send(ALICE, batch(46));
    story.at(148_114).calls(ALICE, [LINE]);

    story.assert_promises_hold();
}

#[test]
fn sleep_as_long_as_the_correction_counts_against_the_time_to_live() {
    let bob = ClientSpec::new().configure(|config| config.relay(true));
    let world = World::new(seed(789_609_477))
        .with_network(Network::shard(66, 5))
        .with_node(node(Nwaku036, 100))
        .with_node(node(Nwaku036, 100))
        .with_node(node(Nwaku036, 100).network(Network::cluster(5, 8)))
        .with_node(node(Ours, 100))
        .clients(1)
        .with_client(bob);
    let mut story = Story::new(world);

    story.at(0).inject_for(ClockBehind(BOB, secs(30)), secs(230));
    story.at(36_954).send(BOB, batch(32).topic(6));
    story.at(38_652).send(ALICE, batch(26).topic(11));
    story.at(44_379).inject_for(Sleep(BOB), millis(36_239));

    story.assert_promises_hold();
}

#[test]
fn clock_that_is_found_right_again_takes_on_no_error_of_a_sender() {
    let world = World::new(seed(789_664_687))
        .with_node(node(Nwaku038, 300).database(0))
        .with_node(node(Nwaku036, 40))
        .with_node(node(Ours, 40).without(Store))
        .clients(2);
    let mut story = Story::new(world);

    story.calls(ALICE, [join("A")]);
    story.calls(BOB, [join("A")]);
    story.at(74_845).calls(BOB, [LINE]);
    story.at(74_846).inject_for(ClockBehind(BOB, secs(100_000)), millis(20_354));
    story.at(87_320).inject_for(ClockBehind(BOB, secs(100_000)), millis(28_185));
    story.at(115_828).inject_for(ClockBehind(ALICE, secs(10)), millis(48_231));
    story.at(133_848).calls(BOB, [LINE]);
    story.at(135_321).send(ALICE, batch(36));

    story.assert_promises_hold();
}

#[test]
fn subscription_starts_early_enough_for_a_correction_that_has_overshot() {
    let bob = ClientSpec::new().storage(true).lazy_negotiation(false);
    let world = World::new(seed(838_238_275))
        .with_network(Network::shard(66, 5))
        .with_node(node(Nwaku036, 100).without(Filter))
        .with_node(node(Nwaku036, 100).without(Store))
        .with_node(node(Nwaku036, 300).without(LightPush).database(0))
        .with_node(node(Nwaku038, 2))
        .clients(1)
        .with_client(bob.configure(|config| config.relay(true)));
    let mut story = Story::new(world);

    story.at(0).inject_for(ClockBehind(BOB, secs(600)), secs(191));
    story.calls(ALICE, [join("A")]);
    story.calls(BOB, [join("A")]);
    story.at(5_263).calls(ALICE, [LINE]);
    story.at(21_187).inject_for(BlackHole(BOB), millis(60_039));
    story.at(78_796).subscribe_to_the_shard(BOB, 0);
    story.at(79_185).send(ALICE, batch(30));
    story.at(94_009).inject_for(Quit(BOB), millis(72_674));

    story.assert_promises_hold();
}

#[test]
fn cautious_correction_of_a_right_clock_leaves_timestamps_fresh() {
    let alice = ClientSpec::new().storage(true);
    let world = World::new(seed(838_226_088))
        .with_node(node(Nwaku036, 300))
        .with_node(node(Nwaku036, 100))
        .with_node(node(Nwaku038, 20))
        .with_client(alice)
        .clients(2);
    let mut story = Story::new(world);

    story.at(0).subscribe(BOB, 0..3);
    story.at(0).inject_for(Crash(NodeId(1)), millis(24_671));
    story.at(2_912).inject_for(Sleep(BOB), millis(175_163));
    story.at(10_998).send_and_cancel(CAROL, batch(32).kind(Equal));
    story.at(14_977).send(ALICE, batch(48).size(116_369).topic(2));
    story.at(16_337).send(CAROL, batch(39).topic(2));
    story.at(24_188).send(ALICE, batch(53).topic(2));
    story.at(26_257).inject_for(Crash(NodeId(1)), millis(91_074));
    story.at(28_089).send(ALICE, batch(47));
    story.at(30_800).send(ALICE, batch(22).topic(2));
    story.at(35_211).send(CAROL, batch(25));
    story.at(41_886).send(ALICE, batch(8).topic(1).kind(Urgent));
    story.at(43_991).send(ALICE, batch(19).topic(1));
    story.at(45_165).send(ALICE, batch(7).topic(2));
    story.at(48_637).send(ALICE, batch(29).topic(2));
    story.at(49_733).send(ALICE, batch(40));
    story.at(52_498).send(ALICE, batch(34));

    story.assert_promises_hold();
}

#[test]
fn messages_of_an_unread_gap_are_fetched_once_the_clock_is_right() {
    let bob = ClientSpec::new().storage(true);
    let world = World::new(seed(828_055_926))
        .with_node(node(Nwaku036, 100))
        .with_node(node(GoWaku, 100))
        .with_node(node(Nwaku038, 40).database(0))
        .with_node(node(Nwaku036, 40).database(0))
        .clients(1)
        .with_client(bob);
    let mut story = Story::new(world);

    story.at(0).inject_for(ClockAhead(BOB, secs(260_000)), secs(171));
    story.at(0).subscribe(BOB, 0..1);
    story.at(2_509).send(ALICE, batch(6));
    story.at(5_077).send(ALICE, batch(7).size(3_000));
    story.at(21_441).inject_for(Quit(BOB), millis(14_015));
    story.at(29_071).send(ALICE, batch(23));
    story.at(31_756).inject_for(SlowConsumer(BOB), millis(47_949));
    story.at(68_884).inject_for(Quit(BOB), millis(125_971));

    story.assert_promises_hold();
}

#[test]
fn late_sender_leaves_no_correction_on_a_clock_that_was_set_right() {
    let world = World::new(seed(298_830_315))
        .with_network(Network::shard(66, 5))
        .with_node(node(Nwaku036, 100))
        .with_node(node(Nwaku036, 300))
        .with_node(node(Nwaku036, 100))
        .with_node(node(GoWaku, 300))
        .clients(2);
    let mut story = Story::new(world);

    story.at(0).inject_for(ClockBehind(ALICE, secs(3_600)), millis(22_853));
    story.at(0).inject_for(ClockBehind(ALICE, secs(600)), millis(61_255));
    story.at(5_250).send(ALICE, batch(8).topic(1));
    story.at(18_508).send(BOB, batch(3));
    story.at(71_676).send(ALICE, batch(17).kind(Equal));
    story.at(94_130).publish(batch(5).topic(1).kind(Stamped(15)));

    story.assert_promises_hold();
}

#[test]
fn rough_estimate_leaves_no_correction_on_a_clock_that_was_set_right() {
    let alice = ClientSpec::new().configure(|config| config.fixed_identity(true));
    let world = World::new(seed(298_884_462))
        .with_network(Network::shard(66, 5))
        .with_node(node(Nwaku038, 100))
        .with_client(alice)
        .clients(1);
    let mut story = Story::new(world);

    story.at(0).subscribe(BOB, 0..2);
    story.at(0).inject_for(ClockBehind(BOB, secs(260_000)), millis(88_208));
    story.at(0).inject_for(ClockBehind(BOB, secs(3_600)), millis(1_579));
    story.at(49_819).send(ALICE, batch(60).topic(1).kind(Stamped(0)));
    story.at(50_549).inject_for(Unreachable(BOB, NodeId(0)), millis(46_736));
    story.at(51_891).inject_for(ClockBehind(BOB, secs(3_600)), millis(31_233));
    story.at(64_747).inject_for(Hang(NodeId(0)), millis(11_793));
    story.at(66_209).send(ALICE, batch(22));
    story.at(74_092).inject_for(Stalls(NodeId(0), Store), millis(17_519));
    story.at(95_172).send(BOB, batch(41).size(3_000).topic(1));
    story.at(114_644).inject_for(Unreachable(BOB, NodeId(0)), millis(167_141));

    story.assert_promises_hold();
}
