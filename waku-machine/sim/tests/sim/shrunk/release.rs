//! The runs in which release 2742d2a broke a promise.

use super::*;

#[test]
fn message_that_only_a_crashing_store_has_listed_is_fetched_or_reported() {
    let world = World::new(seed(700_003_668))
        .with_node(node(Nwaku036, 40))
        .with_node(node(Nwaku036, 2))
        .with_client(
            ClientSpec::new().lazy_negotiation(false).configure(|config| config.relay(true)),
        )
        .clients(2);
    let mut story = Story::new(world);

    story.at(0).subscribe_to_the_past(BOB, 0..1);
    story.at(0).inject_for(BlackHole(BOB), millis(99_070));
    story.at(1_436).send(CAROL, batch(24));
    story.at(2_064).publish(batch(12));
    story.at(8_009).send(ALICE, batch(35).kind(ShortLived));
    story.at(8_515).send(ALICE, batch(20));
    story.at(9_920).send(ALICE, batch(44));
    story.at(11_137).send(BOB, batch(11));
    story.at(11_809).send(ALICE, batch(6).count(30));
    story.at(15_424).send(BOB, batch(23));
    story.at(17_577).publish(batch(7));
    story.at(18_775).send(BOB, batch(2));
    story.at(24_117).send(ALICE, batch(30));
    story.at(27_430).send(ALICE, batch(52).kind(WithMeta));
    story.at(27_444).send(CAROL, batch(16).kind(Stamped(15)));
    story.at(31_210).inject_for(Crash(NodeId(0)), millis(59_524));
    story.at(32_769).send(ALICE, batch(27));
    story.at(32_943).send(CAROL, batch(55).kind(ShortLived));
    story.at(34_719).send(ALICE, batch(47));
    story.at(34_934).send(ALICE, batch(57));
    story.at(35_192).send(ALICE, batch(10).kind(Urgent));
    story.at(35_511).send(ALICE, batch(21));
    story.at(36_764).send(BOB, batch(39));
    story.at(38_379).inject_for(BlackHole(BOB), millis(135_175));
    story.at(52_784).send(ALICE, batch(53).kind(Urgent));
    story.at(55_502).send(BOB, batch(8).kind(Ephemeral));
    story.at(56_379).send(BOB, batch(54));
    story.at(56_791).send(CAROL, batch(25));
    story.at(63_058).inject_for(Sleep(BOB), millis(11_554));
    story.at(87_651).send(ALICE, batch(38));
    story.at(88_423).inject_for(Crash(NodeId(1)), millis(175_231));
    story.at(89_459).send(ALICE, batch(9));
    story.at(114_834).send(BOB, batch(49).kind(Ephemeral));
    story.at(116_770).publish(batch(22));
    story.at(120_267).inject_for(Crash(NodeId(0)), millis(54_764));
    story.at(152_499).inject_for(Crash(NodeId(0)), millis(145_817));

    story.assert_promises_hold();
}

#[test]
fn nodes_that_hang_up_on_filter_and_store_are_not_asked_in_a_loop() {
    let world = World::new(seed(700_006_241))
        .with_node(node(GoWaku, 40))
        .with_node(node(Nwaku036, 2))
        .clients(2);
    let mut story = Story::new(world);

    story.at(0).subscribe(ALICE, 0..2);
    story.at(0).inject_for(HangsUp(NodeId(1), Filter), millis(128_128));
    story.at(0).inject_for(HangsUp(NodeId(0), Filter), millis(126_486));
    story.at(2_498).inject_for(HangsUp(NodeId(1), Store), millis(71_955));

    story.assert_promises_hold();
}

#[test]
fn message_that_was_sent_while_both_clients_had_dead_connections_is_fetched_soon() {
    let world = World::new(seed(700_016_788))
        .with_node(node(Nwaku038, 40))
        .with_node(node(Nwaku036, 2))
        .with_node(node(Nwaku036, 100))
        .with_node(node(Ours, 100))
        .with_node(node(Nwaku036, 20))
        .with_client(ClientSpec::new().configure(|config| config.pool_size(1)))
        .clients(1);
    let mut story = Story::new(world);

    story.at(0).subscribe(BOB, 0..2);
    story.at(703).inject(SilentBreak(BOB));
    story.at(1_282).inject(SilentBreak(ALICE));
    story.at(2_064).send(ALICE, batch(40).topic(1));

    story.assert_promises_hold();
}

#[test]
fn cancelled_message_that_went_out_is_not_lost_under_a_burst() {
    let world = World::new(seed(700_024_002))
        .with_network(Network::shard(66, 5))
        .with_node(node(Nwaku036, 100))
        .with_node(node(Nwaku036, 100).without(Filter))
        .with_client(ClientSpec::new().configure(|config| config.dedup_capacity(1000)))
        .clients(1);
    let mut story = Story::new(world);

    story.at(0).subscribe(ALICE, 0..2);
    story.at(0).inject_for(Partition(NodeId(0)), millis(20_214));
    story.at(2_120).send(ALICE, batch(24).topic(1));
    story.at(16_620).send_and_cancel(ALICE, batch(25).topic(1));
    story.at(55_063).publish(batch(29).count(1100).size(16).topic(1));

    story.assert_promises_hold();
}

#[test]
fn only_store_that_hangs_up_is_not_polled_in_a_loop() {
    let world =
        World::new(seed(700_034_832)).with_node(node(Nwaku036, 2).without(Filter)).clients(3);
    let mut story = Story::new(world);

    story.at(0).subscribe(BOB, 0..2);
    story.at(113_242).inject_for(HangsUp(NodeId(0), Store), millis(173_284));

    story.assert_promises_hold();
}

#[test]
fn copy_under_a_new_stamp_is_not_delivered_again_after_a_burst() {
    let world = World::new(seed(700_052_229))
        .with_node(node(Nwaku036, 300))
        .with_node(node(Nwaku036, 100))
        .clients(1)
        .with_client(
            ClientSpec::new()
                .lazy_negotiation(false)
                .configure(|config| config.dedup_capacity(1000)),
        )
        .clients(1);
    let mut story = Story::new(world);

    story.at(0).subscribe(BOB, 0..1);
    story.at(0).inject_for(Sleep(BOB), millis(24_153));
    story.at(27_969).inject_for(Crash(NodeId(0)), millis(83_269));
    story.at(45_657).send(ALICE, batch(12));
    story.at(55_860).publish(batch(31).count(1100).size(16));
    story.at(57_634).send(ALICE, batch(26));
    story.at(58_096).inject_for(Crash(NodeId(1)), millis(70_087));
    story.at(67_526).send(ALICE, batch(30));

    story.assert_promises_hold();
}

#[test]
fn message_that_was_not_pushed_is_fetched_once_the_store_stops_sending_junk() {
    let world = World::new(seed(700_053_841)).with_node(node(Nwaku038, 20)).clients(2);
    let mut story = Story::new(world);

    story.at(0).subscribe(ALICE, 0..1);
    story.at(57_255).inject_for(StopsPushing(NodeId(0)), millis(20_532));
    story.at(71_499).send(BOB, batch(15));
    story.at(103_485).inject_for(Junk(NodeId(0), Store), millis(159_403));
    story.at(129_425).inject_for(Junk(NodeId(0), Filter), millis(9_504));
    story.at(130_719).publish(batch(52));

    story.assert_promises_hold();
}

#[test]
fn burst_that_races_a_new_subscription_is_fetched_soon() {
    let world = World::new(seed(700_059_438))
        .with_node(node(Ours, 40))
        .with_node(node(Nwaku036, 20))
        .with_node(node(Nwaku036, 40))
        .clients(3);
    let mut story = Story::new(world);

    story.at(0).subscribe(CAROL, 0..1);
    story.at(1_905).publish(batch(58).count(1100).size(16));

    story.assert_promises_hold();
}

#[test]
fn reset_just_after_subscribing_to_many_topics_is_made_up_for_soon() {
    let world = World::new(seed(700_072_391))
        .with_node(node(Nwaku036, 100))
        .with_node(node(Nwaku036, 40))
        .with_node(node(Nwaku036, 2).without(Relay))
        .clients(3);
    let mut story = Story::new(world);

    story.at(0).subscribe(BOB, 0..14);
    story.at(1_186).inject(HalfReset(BOB));
    story.at(1_304).send(ALICE, batch(21).topic(13));

    story.assert_promises_hold();
}

#[test]
fn message_stamped_far_ahead_is_not_dropped_by_a_later_subscription() {
    let world = World::new(seed(700_074_109))
        .with_node(node(Nwaku038, 20))
        .with_client(ClientSpec::new().storage(true))
        .clients(1);
    let mut story = Story::new(world);

    story.at(0).subscribe_to_the_past(ALICE, 0..1);
    story.at(46_598).inject_for(ClockAhead(BOB, secs(100_000)), millis(52_906));
    story.at(47_656).send(BOB, batch(38));
    story.at(75_217).unsubscribe(ALICE);
    story.at(90_571).subscribe(ALICE, 0..1);

    story.assert_promises_hold();
}

#[test]
fn relay_client_with_one_connection_gets_past_a_node_that_prunes_it() {
    let world = World::new(seed(700_076_387))
        .with_node(node(Nwaku036, 40))
        .with_node(node(Nwaku036, 20).without(LightPush))
        .with_node(node(Nwaku036, 100).network(Network::cluster(5, 8)))
        .with_node(node(Nwaku036, 100).without(Store))
        .clients(2)
        .with_client(ClientSpec::new().configure(|config| config.relay(true).max_connections(1)));
    let mut story = Story::new(world);

    story.at(39_991).inject_for(Prunes(NodeId(1)), millis(162_876));
    story.at(41_059).send(CAROL, batch(6));

    story.assert_promises_hold();
}

#[test]
fn send_from_a_time_when_the_clock_was_ahead_expires_in_time_after_a_crash() {
    let world = World::new(seed(700_082_020))
        .with_node(node(Nwaku036, 40))
        .with_node(node(Nwaku036, 40))
        .with_client(ClientSpec::new().storage(true))
        .clients(2);
    let mut story = Story::new(world);

    story.at(20_180).inject_for(BlackHole(ALICE), millis(1_428_474));
    story.at(82_795).inject_for(ClockAhead(ALICE, secs(3_600)), millis(3_626));
    story.at(83_763).send(ALICE, batch(30).topic(1));
    story.at(85_694).inject_for(Kill(ALICE), millis(145_755));

    story.assert_promises_hold();
}

#[test]
fn message_that_came_during_sleep_is_fetched_though_stores_have_holes() {
    let world = World::new(seed(700_087_494))
        .with_node(node(Nwaku036, 100))
        .with_node(node(Nwaku036, 100).without(Store))
        .with_node(node(Ours, 40))
        .with_node(node(Nwaku036, 40))
        .with_node(node(Nwaku038, 300))
        .with_node(node(Nwaku036, 20).network(Network::cluster(5, 8)))
        .clients(3);
    let mut story = Story::new(world);

    story.at(0).subscribe(BOB, 0..1);
    story.at(25_819).inject_for(Crash(NodeId(0)), millis(58_444));
    story.at(35_471).send(ALICE, batch(35));
    story.at(53_765).inject_for(Sleep(BOB), millis(56_048));
    story.at(57_124).inject_for(StoreHole(NodeId(4)), millis(104_004));
    story.at(63_555).inject_for(Crash(NodeId(2)), millis(35_758));
    story.at(66_369).send(ALICE, batch(42));

    story.assert_promises_hold();
}

#[test]
fn pool_of_one_gets_past_a_node_that_discards_and_then_stalls() {
    let world = World::new(seed(700_088_298))
        .with_node(node(Ours, 100))
        .with_node(node(Nwaku038, 300))
        .with_client(ClientSpec::new().configure(|config| config.pool_size(1)))
        .clients(2);
    let mut story = Story::new(world);

    story.at(13_931).send(ALICE, batch(7));
    story.at(15_053).inject_for(Discards(NodeId(0)), millis(19_638));
    story.at(17_143).send(ALICE, batch(12).kind(ShortLived));
    story.at(18_081).inject_for(Stalls(NodeId(0), Store), millis(176_365));
    story.at(22_207).send(ALICE, batch(36));
    story.at(50_913).inject_for(Stalls(NodeId(0), LightPush), millis(177_170));
    story.at(51_803).send(ALICE, batch(50).kind(Stamped(15)));
    story.at(55_859).send(ALICE, batch(49).kind(WithMeta));
    story.at(56_542).send(ALICE, batch(25).kind(ShortLived));
    story.at(60_781).subscribe(ALICE, 0..1);
    story.at(61_571).send(ALICE, batch(13).kind(Equal));
    story.at(61_730).send(ALICE, batch(22));
    story.at(63_074).send(ALICE, batch(24));

    story.assert_promises_hold();
}

#[test]
fn node_that_hangs_up_on_store_and_then_on_filter_is_not_asked_in_a_loop() {
    let world = World::new(seed(700_093_058)).with_node(node(Nwaku036, 100)).clients(2);
    let mut story = Story::new(world);

    story.at(0).subscribe(BOB, 0..2);
    story.at(77_528).inject_for(HangsUp(NodeId(0), Store), millis(179_226));
    story.at(91_276).inject_for(HangsUp(NodeId(0), Filter), millis(134_889));

    story.assert_promises_hold();
}

#[test]
fn message_that_came_during_sleep_is_fetched_though_its_stores_crash() {
    let world = World::new(seed(700_094_718))
        .with_node(node(Nwaku038, 300))
        .with_node(node(Ours, 300))
        .with_node(node(Nwaku036, 300).network(Network::cluster(5, 8)))
        .with_node(node(GoWaku, 20))
        .clients(1)
        .with_client(
            ClientSpec::new().lazy_negotiation(false).configure(|config| config.retries(false)),
        )
        .clients(1);
    let mut story = Story::new(world);

    story.at(0).subscribe_to_the_past(BOB, 0..2);
    story.at(0).inject_for(Crash(NodeId(0)), millis(27_521));
    story.at(7_910).sync(BOB);
    story.at(11_731).send(ALICE, batch(20).topic(1));
    story.at(13_454).send(BOB, batch(18).count(6).topic(1));
    story.at(19_927).sync(BOB);
    story.at(23_397).send(BOB, batch(33).topic(1));
    story.at(27_404).inject_for(Crash(NodeId(0)), millis(58_485));
    story.at(33_465).inject_for(Sleep(BOB), millis(68_174));
    story.at(34_484).send(ALICE, batch(47).topic(1));
    story.at(66_330).inject_for(Crash(NodeId(1)), millis(67_088));

    story.assert_promises_hold();
}
