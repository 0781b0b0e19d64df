//! Runs in which the oracle demanded what no client can know or do.

use super::*;

#[test]
fn sender_that_has_just_listened_on_a_slow_link_is_not_held_to_the_whole_link() {
    let world = World::new(seed(77_357))
        .with_node(node(GoWaku, 300))
        .with_node(node(Nwaku036, 40).database(0))
        .with_node(node(Nwaku036, 40).database(0))
        .with_client(ClientSpec::new().configure(|config| config.pool_size(3)))
        .clients(1);
    let mut story = Story::new(world);

    story.at(0).inject_for(Bandwidth(ALICE, 8000), millis(198_000));
    story.at(0).subscribe_to_the_past(ALICE, 0..1);
    story.at(2_000).send(ALICE, batch(52).count(3).size(100_000));
    story.at(118_664).unsubscribe(ALICE);

    story.assert_promises_hold();
}

#[test]
fn relayed_message_that_nodes_refuse_as_a_duplicate_is_no_backlog() {
    let world = World::new(seed(881_679_410))
        .with_node(node(Nwaku038, 40))
        .with_node(node(Nwaku036, 100))
        .with_node(node(Ours, 100))
        .clients(2);
    let mut story = Story::new(world);

    let live_only = Interest::new([numbered(0)]).recovery(Duration::ZERO);
    story.at(0).world.client(BOB).subscribe(live_only).unwrap();
    story.at(612).send(BOB, batch(45).topic(1));
    story.at(5_200).inject_for(RefusesButDelivers(NodeId(0)), millis(8_073));
    story.at(5_479).send(ALICE, batch(9));
    story.at(17_824).inject_for(RefusesButDelivers(NodeId(0)), millis(1_472));
    story.at(17_836).send(ALICE, batch(12));

    story.assert_promises_hold();
}

#[test]
fn gap_that_is_read_late_is_judged_by_the_time_in_which_it_was_reported() {
    let world = World::new(seed(881_755_396))
        .with_node(node(Ours, 100).database(0))
        .with_node(node(GoWaku, 40).without(Relay))
        .with_node(node(Nwaku036, 2).without(Store))
        .with_client(ClientSpec::new().configure(|config| config.max_connections(2)))
        .clients(1);
    let mut story = Story::new(world);

    story.at(107_321).inject_for(WrongShard(NodeId(0)), millis(1_839));
    story.at(107_377).subscribe(ALICE, 0..1);
    story.at(134_833).inject_for(SlowConsumer(ALICE), millis(51_248));

    story.assert_promises_hold();
}

#[test]
fn node_is_not_expected_to_push_a_message_that_it_took_before_the_subscription() {
    let world = World::new(seed(881_754_342)).with_node(node(Nwaku036, 20)).clients(3);
    let mut story = Story::new(world);

    story.at(0).subscribe(ALICE, 0..1);
    story.at(34_832).inject_for(LacksShards(NodeId(0)), millis(35_836));
    story.at(41_187).send(BOB, batch(5));
    story.at(51_017).inject_for(Sleep(BOB), millis(28_457));
    story.at(78_852).inject_for(Sleep(BOB), millis(72_033));
    story.at(83_581).subscribe(CAROL, 0..1);

    story.assert_promises_hold();
}

#[test]
fn gap_on_a_topic_that_never_had_a_message_may_start_with_the_subscription() {
    let world = World::new(seed(509_046_345)).nodes(2);
    let mut story = Story::new(world.with_client(ClientSpec::new().storage(true)));
    let interest = Interest::new([numbered(0)]).recovery(secs(30));
    story.world.client(ALICE).subscribe(interest).unwrap();

    story.at(123_612).inject_for(Quit(ALICE), millis(891));

    story.assert_promises_hold();
}

#[test]
fn saved_position_goes_to_another_subscription_with_its_recovery_window() {
    let world = World::new(seed(127_917_215)).nodes(3);
    let mut story = Story::new(world.with_client(ClientSpec::new().storage(true)));
    let first = story.world.client(ALICE).subscribe([numbered(8)]).unwrap();
    let without_recovery = Interest::new([numbered(7)]).recovery(Duration::ZERO);
    story.at(46_011).world.client(ALICE).subscribe(without_recovery).unwrap();
    story.at(59_051).world.client(ALICE).add_topics(first, [numbered(7)]).unwrap();

    story.at(89_437).inject_for(Kill(ALICE), millis(19_780));

    story.assert_promises_hold();
}

#[test]
fn clock_that_is_set_right_during_a_longer_sleep_may_go_on_being_corrected() {
    let world = World::new(seed(376_771_298))
        .with_node(node(Nwaku036, 2).without(Store))
        .with_node(node(Nwaku036, 20))
        .with_node(node(Nwaku036, 40))
        .clients(2);
    let mut story = Story::new(world);

    story.at(0).inject_for(ClockAhead(ALICE, secs(30)), millis(28_278));
    story.at(3_445).send(ALICE, batch(44));
    story.at(9_715).publish(batch(10));
    story.at(17_059).inject_for(Sleep(ALICE), millis(54_486));
    story.at(72_373).send(ALICE, batch(8));

    story.assert_promises_hold();
}

#[test]
fn gap_that_is_too_old_may_start_at_the_time_that_stores_have_shown() {
    let world = World::new(seed(376_778_123))
        .with_network(Network::shard(66, 5))
        .with_node(node(Nwaku036, 100))
        .with_node(node(Nwaku038, 40))
        .with_node(node(Nwaku036, 300).database(0))
        .clients(2);
    let mut story = Story::new(world);

    story.at(0).subscribe_with_recovery(ALICE, 0..1, secs(30), secs(100));
    story.at(1_192).publish(batch(23));
    story.at(147_694).inject_for(Paused(ALICE), millis(156_813));

    story.assert_promises_hold();
}

#[test]
fn gap_that_is_too_old_may_start_at_the_anchor_that_was_saved() {
    let bob = ClientSpec::new().storage(true);
    let world =
        World::new(seed(376_810_992)).with_node(node(Nwaku036, 40)).clients(1).with_client(bob);
    let mut story = Story::new(world);

    story.at(0).subscribe_with_recovery(BOB, 0..1, secs(30), secs(0));
    story.at(750).send(ALICE, batch(3).size(3_000));
    story.at(125_743).inject_for(Kill(BOB), millis(3_852));

    story.assert_promises_hold();
}

#[test]
fn clean_exit_does_not_make_durable_what_an_earlier_crash_has_lost() {
    let bob = ClientSpec::new().storage(true).configure(|config| config.relay(true));
    let world = World::new(seed(789_626_950))
        .with_node(node(Nwaku036, 2))
        .with_node(node(Ours, 40))
        .with_node(node(Nwaku036, 40))
        .clients(1)
        .with_client(bob);
    let mut story = Story::new(world);

    story.at(0).subscribe_to_the_past(BOB, 0..2);
    story.calls(BOB, [join("A")]);
    story.at(6_142).calls(BOB, [LINE]);
    story.at(10_393).calls(BOB, [LINE]);
    story.at(11_303).calls(BOB, [LINE]);
    story.at(11_314).calls(BOB, [Leave]);
    story.at(11_321).inject_for(Kill(BOB), millis(28_098));
    story.at(43_847).inject_for(Quit(BOB), millis(642));
    story.at(67_511).calls(BOB, [join("A")]);

    story.assert_promises_hold();
}

#[test]
fn sends_from_an_earlier_run_count_as_throughput() {
    let alice = ClientSpec::new().storage(true);
    let world = World::new(seed(789_660_236))
        .with_network(Network::shard(66, 5))
        .with_node(node(Nwaku036, 40))
        .with_node(node(GoWaku, 100).database(0))
        .with_node(node(Nwaku036, 40).database(0))
        .with_client(alice)
        .clients(1);
    let mut story = Story::new(world);

    story.at(0).inject_for(TokenBuckets(NodeId(0), LightPush, 1, secs(1)), secs(201));
    story.at(0).inject_for(TokenBuckets(NodeId(1), LightPush, 1, secs(1)), secs(201));
    story.at(0).inject_for(TokenBuckets(NodeId(2), LightPush, 1, secs(1)), secs(201));
    story.calls(ALICE, [join("A")]);
    story.at(2_000).send(ALICE, batch(67).count(180));
    story.at(4_764).calls(ALICE, [Send { count: 6, size: 40 }]);
    story.at(4_775).inject_for(Kill(ALICE), millis(19_783));
    story.at(68_128).calls(ALICE, [Send { count: 17, size: 40 }]);

    story.assert_promises_hold();
}

#[test]
fn clock_that_is_set_back_before_the_next_call_hides_a_sleep() {
    let alice = ClientSpec::new().configure(|config| config.allowance(Allowance::new(0, 100, 600)));
    let bob = ClientSpec::new().configure(|config| config.allowance(Allowance::new(0, 20, 600)));
    let world = World::new(seed(488_839_487))
        .requiring_proofs(600)
        .with_node(node(Nwaku038, 40))
        .with_node(node(Nwaku036, 300))
        .with_node(node(Nwaku036, 40))
        .with_client(alice)
        .with_client(bob);
    let mut story = Story::new(world);

    story.at(0).subscribe(ALICE, 0..2);
    story.at(3_399).send(ALICE, batch(9));
    story.at(11_706).publish(batch(12).topic(1));
    story.at(55_616).inject_for(Sleep(ALICE), millis(2_289));
    story.at(58_925).inject_for(ClockBehind(ALICE, secs(100_000)), millis(12_177));

    story.assert_promises_hold();
}

#[test]
fn copy_that_a_partitioned_node_has_stored_may_be_uploaded_again() {
    let alice = ClientSpec::new().configure(|config| config.allowance(Allowance::new(0, 600, 30)));
    let bob = ClientSpec::new().configure(|config| config.allowance(Allowance::new(0, 20, 30)));
    let world = World::new(seed(488_837_801))
        .with_network(Network::shard(66, 5))
        .requiring_proofs(30)
        .with_node(node(Nwaku036, 300))
        .with_client(alice)
        .with_client(bob);
    let mut story = Story::new(world);

    story.at(75_618).calls(BOB, [join("Ab")]);
    story.at(86_352).inject_for(Partition(NodeId(0)), millis(26_340));
    story.at(95_681).calls(BOB, [LINE]);
    story.at(116_244).inject_for(Discards(NodeId(0)), millis(11_615));
    story.at(127_071).inject_for(Discards(NodeId(0)), millis(106_486));

    story.assert_promises_hold();
}

#[test]
fn sends_queued_just_before_the_turn_of_a_minute_count_in_the_next() {
    let alice = ClientSpec::new().configure(|config| config.proofs(true));
    let world =
        World::new(seed(959_616_090)).with_node(node(Nwaku036, 40)).with_client(alice).clients(1);
    let mut story = Story::new(world);

    story.at(0).subscribe_to_the_past(BOB, 0..1);
    story.at(1_618).inject(SilentBreak(BOB));
    story.at(6_182).inject_for(Paused(BOB), millis(20_987));
    story.at(54_058).send(ALICE, batch(15));
    story.at(59_074).send(ALICE, batch(29));
    story.at(59_439).send(ALICE, batch(36).kind(Stamped(15)));
    story.at(62_482).send(ALICE, batch(25).count(14));

    story.assert_promises_hold();
}

#[test]
fn node_that_forgets_in_the_middle_of_a_renewal_is_found_out_by_the_next() {
    let bob = ClientSpec::new().lazy_negotiation(false);
    let world = World::new(seed(959_623_734))
        .with_node(node(GoWaku, 20).database(0))
        .clients(1)
        .with_client(bob)
        .clients(1);
    let mut story = Story::new(world);

    story.at(0).subscribe(BOB, 0..2);
    story.at(3_475).send(BOB, batch(30));
    story.at(34_911).inject(ForgetsSubscriptions(NodeId(0)));

    story.assert_promises_hold();
}

#[test]
fn nwaku_loses_the_pushes_of_a_first_burst_beyond_its_streams() {
    let world =
        World::new(seed(959_725_872)).with_node(node(Nwaku036, 20).without(LightPush)).clients(2);
    let mut story = Story::new(world);

    story.at(0).subscribe(ALICE, 0..2);
    story.at(101_308).publish(batch(36).count(1_100).size(16).topic(1));

    story.assert_promises_hold();
}

#[test]
fn unreadable_answer_is_no_acceptance_with_retries_off() {
    let alice = ClientSpec::new().configure(|config| config.retries(false));
    let world = World::new(seed(959_623_927))
        .with_node(node(Nwaku036, 2).without(Relay))
        .with_client(alice)
        .clients(1);
    let mut story = Story::new(world);

    story.at(40_374).calls(ALICE, [join("c")]);
    story.at(84_843).inject_for(Junk(NodeId(0), LightPush), millis(87_976));
    story.at(96_352).calls(ALICE, [LINE]);

    story.assert_promises_hold();
}

#[test]
fn parts_do_not_name_a_message_whose_head_is_dropped() {
    let alice = ClientSpec::new()
        .lazy_negotiation(false)
        .configure(|config| config.relay(true).drop_rate(0.1));
    let bob = ClientSpec::new().storage(true);
    let world = World::new(seed(815_813_892))
        .with_network(Network::shard(66, 5))
        .with_node(node(Nwaku036, 100))
        .with_node(node(Nwaku036, 300))
        .with_node(node(Nwaku036, 40))
        .with_client(alice)
        .with_client(bob);
    let mut story = Story::new(world);

    story.at(0).subscribe(ALICE, 0..1);
    story.calls(ALICE, [join("a")]);
    story.at(0).inject_for(SlowDisk(BOB), secs(114));
    story.at(21_184).calls(BOB, [join("a")]);
    story.at(22_641).calls(BOB, [LINE]);
    story.at(22_662).calls(BOB, [LINE]);
    story.at(41_992).calls(ALICE, [LINE]);
    story.at(43_912).calls(ALICE, [LINE]);
    story.at(45_786).calls(ALICE, [LINE]);
    story.at(45_996).inject_for(Kill(ALICE), millis(5_605));
    story.at(56_584).send_and_cancel(ALICE, batch(11).size(3_000).kind(ShortLived));
    story.at(70_721).send_and_cancel(ALICE, batch(34));
    story.at(72_320).send(ALICE, batch(37).kind(Ephemeral));
    story.at(72_636).send(ALICE, batch(16));
    story.at(78_498).calls(BOB, [LINE]);
    story.at(79_361).calls(BOB, [Send { count: 1, size: 405584 }]);
    story.calls(BOB, [LINE]);
    story.at(89_542).publish(batch(20));
    story.at(91_480).calls(BOB, [Leave]);

    story.assert_promises_hold();
}

#[test]
fn hidden_own_messages_take_room_in_the_dedup_table() {
    let alice = ClientSpec::new()
        .storage(true)
        .configure(|config| config.own_messages(false).dedup_capacity(1000));
    let bob = ClientSpec::new().configure(|config| config.relay(true));
    let world = World::new(seed(959_642_417))
        .with_node(node(Ours, 2))
        .with_node(node(Nwaku036, 40))
        .with_node(node(Nwaku036, 100).database(0))
        .with_node(node(Nwaku036, 100))
        .with_node(node(Nwaku036, 100))
        .with_client(alice)
        .with_client(bob)
        .clients(1);
    let mut story = Story::new(world);

    story.at(0).inject_for(Bandwidth(ALICE, 8_000), secs(122));
    story.at(0).subscribe(ALICE, 0..1);
    story.at(136).publish(batch(47));
    story.at(662).send(BOB, batch(58).size(122_185));
    story.at(821).send(ALICE, batch(12));
    story.at(915).send(ALICE, batch(62));
    story.at(12_536).send(ALICE, batch(20));
    story.at(14_446).send(ALICE, batch(2));
    story.at(22_226).send(ALICE, batch(37).count(24));
    story.at(22_723).send(ALICE, batch(68));
    story.at(26_980).publish(batch(32).size(3_000).kind(Padded));
    story.at(27_047).publish(batch(65));
    story.at(27_307).send(CAROL, batch(4));
    story.at(28_840).send(ALICE, batch(15));
    story.at(36_833).publish(batch(69).count(1_100).size(16));
    story.at(37_037).send(ALICE, batch(25));

    story.assert_promises_hold();
}

#[test]
fn message_that_a_node_took_while_it_refused_filter_is_not_pushed_later() {
    let world = World::new(seed(828_073_171)).with_node(node(Ours, 2)).clients(3);
    let mut story = Story::new(world);

    story.at(0).subscribe(ALICE, 0..3);
    story.at(15_453).inject_for(Refuses(NodeId(0), Filter), millis(77_423));
    story.at(17_324).subscribe(BOB, 0..3);
    story.at(53_222).inject_for(Partition(NodeId(0)), millis(65_773));
    story.at(66_852).send(ALICE, batch(51).topic(2));
    story.at(95_568).inject_for(Partition(NodeId(0)), millis(3_712));
    story.at(119_751).inject_for(Stalls(NodeId(0), LightPush), millis(82_660));

    story.assert_promises_hold();
}

#[test]
fn slow_reader_gets_a_later_push_before_the_fetched_copy() {
    let alice = ClientSpec::new().configure(|config| config.pool_size(1).dedup_capacity(1000));
    let world = World::new(seed(828_009_142))
        .with_node(node(Nwaku036, 2))
        .with_node(node(Ours, 100).without(LightPush).database(0))
        .with_node(node(Nwaku036, 2))
        .with_client(alice)
        .clients(1);
    let mut story = Story::new(world);

    story.at(0).subscribe(ALICE, 0..1);
    story.at(30_982).inject_for(SlowConsumer(ALICE), millis(154_524));
    story.at(58_249).publish(batch(69).count(1_100).size(16));

    story.assert_promises_hold();
}
