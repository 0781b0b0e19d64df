//! Runs in which a later version broke a promise, or in which the oracle was wrong.

use super::*;

fn audited() -> ClientSpec {
    ClientSpec::new().audited(true)
}

#[test]
fn connections_that_break_while_they_are_being_identified_are_replaced_soon() {
    let mut story = Story::new(World::new(seed(58_887)).with_node(node(Ours, 100)).clients(2));

    story.at(0).subscribe(ALICE, 0..3);
    story.at(283).inject(SilentBreak(ALICE));
    story.at(1_795).publish(batch(2).topic(2));

    story.assert_promises_hold();
}

#[test]
fn found_peer_is_dialled_again_when_it_is_the_only_one_for_a_shard() {
    let elsewhere = node(GoWaku, 300).network(Network::shard(66, 900));
    let mut world = World::new(seed(57_702))
        .with_node(node(GoWaku, 100).peer_exchange(true))
        .with_node(elsewhere.peer_exchange(true));
    let tree = world.announce_nodes();
    let mut story = Story::new(world.with_client(ClientSpec::new().discovering(tree)).clients(1));

    story.at(47_351).inject_for(Crash(NodeId(0)), millis(168_262));
    story.at(68_260).send(ALICE, batch(42));

    story.assert_promises_hold();
}

#[test]
fn send_waits_for_a_found_store_that_is_still_being_connected_to() {
    let mut world = World::new(seed(87_470))
        .with_node(node(Nwaku036, 20).peer_exchange(true))
        .with_node(node(Ours, 300).peer_exchange(true))
        .with_node(node(Nwaku036, 300).without(LightPush).peer_exchange(true));
    let tree = world.announce_nodes();
    let alice = ClientSpec::new().lazy_negotiation(false).discovering(tree);
    let mut story = Story::new(world.with_client(alice).clients(1));

    story.at(188).send(ALICE, batch(13).size(3000));

    story.assert_promises_hold();
}

#[test]
fn store_that_is_interrupted_on_a_slow_link_is_asked_again() {
    let world = World::new(seed(57_399))
        .with_network(Network::shard(66, 5))
        .with_node(node(Nwaku036, 40).without(Store))
        .with_node(node(Nwaku036, 40))
        .with_node(node(Nwaku036, 40))
        .clients(1)
        .with_client(audited());
    let mut story = Story::new(world);

    story.at(0).inject_for(Bandwidth(BOB, 20_000), millis(400_000));
    story.at(1_000).publish(batch(67).count(60).size(10_000));
    story.at(11_151).inject_for(RateLimit(NodeId(1), Store, 1), millis(26_702));
    story.at(30_000).subscribe_to_the_past(BOB, 0..1);

    story.assert_promises_hold();
}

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
fn send_without_retries_fails_when_its_proof_comes_after_the_last_peer_has_gone() {
    let alice = audited().configure(|config| config.retries(false).proofs(true));
    let world = World::new(seed(881_672_908))
        .with_node(node(Nwaku036, 100).database(0))
        .with_node(node(GoWaku, 100).without(Store).database(0))
        .with_node(node(Nwaku038, 40).database(0))
        .with_client(alice);
    let mut story = Story::new(world);

    story.at(782).send(ALICE, batch(33).topic(1));
    story.at(1_061).inject_for(Paused(ALICE), millis(4_275));

    story.assert_promises_hold();
}

#[test]
fn fixed_identity_gets_back_in_when_the_node_lets_go_of_its_dead_connection() {
    let bob = ClientSpec::new().lazy_negotiation(false).configure(|it| it.fixed_identity(true));
    let world = World::new(seed(52_631))
        .with_node(node(Nwaku038, 40).database(0))
        .clients(1)
        .with_client(bob)
        .clients(1);
    let mut story = Story::new(world);

    story.at(0).subscribe(BOB, 0..2);
    story.at(0).inject_for(Removed(BOB, NodeId(0)), millis(17_694));
    story.at(784).send(ALICE, batch(14));
    story.at(4_836).send(ALICE, batch(38).topic(1));
    story.at(18_190).inject_for(Suspend(BOB), millis(27_178));
    story.at(45_435).inject(SilentBreak(BOB));

    story.assert_promises_hold();
}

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
fn subscription_of_two_messages_reports_all_of_a_burst_that_it_drops() {
    let bob = audited().configure(|config| config.subscription_capacity(2, 16 << 20));
    let world = World::new(seed(54_863))
        .with_node(node(GoWaku, 20).database(0).without(Store))
        .with_node(node(Nwaku036, 40).database(0))
        .with_node(node(Nwaku036, 100))
        .clients(1)
        .with_client(bob);
    let mut story = Story::new(world);

    story.at(0).subscribe_to_the_past(BOB, 0..14);
    story.at(43_195).inject_for(Stalls(NodeId(2), Store), millis(84_432));
    story.at(100_025).subscribe(BOB, 10..11);
    story.at(110_201).publish(batch(41).count(1100).size(16).topic(9));

    story.assert_promises_hold();
}

#[test]
fn time_that_is_forgotten_before_a_slower_store_has_been_read_is_reported() {
    let alice = ClientSpec::new().configure(|config| {
        config.subscription_capacity(2, 16 << 20).dedup_capacity(1000).pool_size(1)
    });
    let world = World::new(seed(881_678_359))
        .with_node(node(Nwaku036, 40))
        .with_node(node(Nwaku036, 2).without(Relay))
        .with_node(node(Nwaku036, 300))
        .with_client(alice)
        .clients(1);
    let mut story = Story::new(world);

    story.at(0).subscribe_to_the_past(ALICE, 0..1);
    story.at(3_506).inject_for(Discards(NodeId(1)), millis(71_295));
    story.at(23_792).inject_for(Partition(NodeId(1)), millis(17_816));
    story.at(28_935).send(BOB, batch(38));
    story.at(42_124).publish(batch(48).count(1100).size(16));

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
fn download_that_resumes_wakes_the_readers_of_stores() {
    let world = World::new(seed(881_678_895))
        .with_node(node(Nwaku036, 2))
        .with_node(node(Nwaku036, 300))
        .clients(1)
        .with_client(audited().configure(|config| config.relay(true)));
    let mut story = Story::new(world);

    story.at(0).inject_for(Bandwidth(BOB, 8000), millis(400_000));
    story.at(1_000).publish(batch(66).count(48).size(10_000));
    story.at(30_000).subscribe_to_the_past(BOB, 0..1);
    story.at(60_781).send(ALICE, batch(55).topic(12));
    story.at(61_894).send(ALICE, batch(19).size(136_621).topic(9));

    story.assert_promises_hold();
}

#[test]
fn new_subscription_soon_fetches_what_a_node_was_holding_back() {
    let world = World::new(seed(881_688_522))
        .with_node(node(Nwaku036, 40).database(0))
        .with_node(node(Nwaku036, 20))
        .with_node(node(Ours, 100))
        .with_node(node(Nwaku038, 100).database(0))
        .with_node(node(Nwaku036, 20).database(0))
        .clients(3);
    let mut story = Story::new(world);

    story.at(0).subscribe_to_the_past(BOB, 0..1);
    story.at(3_589).inject(SilentBreak(BOB));
    story.at(12_677).send(ALICE, batch(1).size(3000));
    story.at(14_859).subscribe_to_the_past(ALICE, 0..1);

    story.assert_promises_hold();
}

#[test]
fn query_waits_while_its_store_is_tested_after_sleep() {
    let world = World::new(seed(881_684_228))
        .with_node(node(Nwaku036, 40).database(0))
        .with_node(node(GoWaku, 100))
        .clients(2);
    let mut story = Story::new(world);

    story.at(0).inject_for(SlowStore(NodeId(0), secs(25)), millis(93_026));
    story.at(57_405).query(ALICE, 7);
    story.at(57_930).send(BOB, batch(21).topic(7));
    story.at(102_258).inject_for(Sleep(ALICE), millis(993_500));

    story.assert_promises_hold();
}

#[test]
fn large_message_goes_to_the_mesh_when_its_lightpush_peer_stalls() {
    let alice = ClientSpec::new().configure(|config| config.relay(true).max_connections(1));
    let world = World::new(seed(881_700_988))
        .with_network(Network::shard(66, 5))
        .with_node(node(Ours, 2))
        .with_node(node(GoWaku, 2))
        .with_node(node(Nwaku036, 40))
        .with_client(alice)
        .clients(2);
    let mut story = Story::new(world);

    story.at(22_366).send(ALICE, batch(10).topic(1));
    story.at(22_452).inject_for(Partition(NodeId(0)), millis(30_460));
    story.at(31_711).send(ALICE, batch(50));
    story.at(32_513).inject_for(Stalls(NodeId(0), LightPush), millis(113_143));
    story.at(82_130).send(ALICE, batch(30).size(114_819).topic(1));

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
fn store_that_has_listed_messages_is_waited_for_when_its_connection_is_lost() {
    let bob = ClientSpec::new().configure(|config| config.subscription_capacity(2, 16 << 20));
    let world = World::new(seed(881_706_415))
        .with_node(node(Nwaku038, 300))
        .with_node(node(Nwaku038, 2))
        .clients(1)
        .with_client(bob);
    let mut story = Story::new(world);

    story.at(7_672).publish(batch(18).count(13));
    story.at(13_343).inject_for(StoreHole(NodeId(1)), millis(7_890));
    story.at(20_179).publish(batch(12));
    story.at(22_837).inject_for(SlowConsumer(BOB), millis(168_093));
    story.at(46_316).subscribe_to_the_past(BOB, 0..1);
    story.at(170_000).inject_for(Unreachable(BOB, NodeId(0)), secs(90));

    story.assert_promises_hold();
}

#[test]
fn move_to_a_nearer_filter_peer_costs_only_one_comparison() {
    let world = World::new(seed(881_693_058))
        .with_node(node(Ours, 100))
        .with_node(node(Ours, 40))
        .with_node(node(Nwaku036, 40))
        .with_node(node(Nwaku036, 40).without(Filter))
        .with_node(node(Nwaku036, 20).without(LightPush))
        .with_node(node(Ours, 40))
        .with_client(ClientSpec::new().configure(|config| config.pool_size(1)))
        .with_client(ClientSpec::new().configure(|config| config.relay(true)));
    let mut story = Story::new(world);

    story.at(0).inject_for(Bandwidth(ALICE, 8000), millis(142_000));
    story.at(0).subscribe(ALICE, 0..1);
    story.at(18_664).inject_for(Partition(NodeId(4)), millis(22_999));
    story.at(38_390).send(BOB, batch(24));
    story.at(38_403).send(ALICE, batch(4));
    story.at(53_807).send(ALICE, batch(13));
    story.at(55_647).send(ALICE, batch(9));
    story.at(56_923).send(ALICE, batch(10));
    story.at(79_828).send(ALICE, batch(12).size(137_627));

    story.assert_promises_hold();
}

#[test]
fn what_a_stand_in_lists_after_the_timeout_is_fetched() {
    let alice = ClientSpec::new().configure(|config| config.retries(false).pool_size(1));
    let world = World::new(seed(881_731_116))
        .with_node(node(Nwaku036, 40).without(Filter))
        .with_node(node(Nwaku036, 40).database(0))
        .with_node(node(Ours, 100))
        .with_client(alice)
        .clients(2);
    let mut story = Story::new(world);

    story.at(0).subscribe(ALICE, 0..1);
    story.at(0).subscribe(BOB, 0..1);
    story.at(0).inject_for(Refuses(NodeId(0), LightPush), millis(29_886));
    story.at(23_672).inject_for(Stalls(NodeId(1), LightPush), millis(15_294));
    story.at(25_037).send(ALICE, batch(29).count(3));
    story.at(28_642).publish(batch(12).kind(Stamped(60)));
    story.at(46_830).send_and_cancel(ALICE, batch(4).kind(Urgent));
    story.at(55_770).inject_for(Partition(NodeId(2)), millis(18_581));
    story.at(68_401).send(ALICE, batch(8));
    story.at(113_121).inject_for(Stalls(NodeId(0), Store), millis(21_713));

    story.assert_promises_hold();
}

#[test]
fn what_a_store_lists_after_a_failure_and_the_timeout_is_fetched() {
    let world = World::new(seed(881_727_443))
        .with_node(node(Nwaku038, 300))
        .with_node(node(Nwaku036, 800))
        .clients(1);
    let mut story = Story::new(world);

    story.at(0).subscribe(ALICE, 0..1);
    story.at(63_500).publish(batch(3));
    story.at(66_000).inject_for(Partition(NodeId(1)), secs(10));
    story.at(66_000).inject_for(StopsPushing(NodeId(0)), secs(10));
    story.at(68_000).publish(batch(4));
    story.at(120_000).inject_for(Stalls(NodeId(0), Store), secs(30));

    story.assert_promises_hold();
}

#[test]
fn gap_keeps_its_own_cause_when_too_many_are_waiting() {
    let bob = ClientSpec::new().configure(|config| config.subscription_capacity(2, 16 << 20));
    let world = World::new(seed(881_737_510))
        .with_node(node(GoWaku, 40))
        .with_node(node(GoWaku, 20))
        .clients(1)
        .with_client(bob);
    let mut story = Story::new(world);

    story.at(0).subscribe(BOB, 0..1);
    story.at(13_101).inject_for(SlowConsumer(BOB), millis(26_055));
    story.at(13_188).send(BOB, batch(59));
    story.at(13_252).send(ALICE, batch(57).kind(Ephemeral));
    story.at(18_665).send(ALICE, batch(21));
    story.at(21_631).send(ALICE, batch(23));
    story.at(22_375).send(BOB, batch(2));
    story.at(26_480).publish(batch(22));
    story.at(29_885).send(ALICE, batch(38));
    story.at(32_029).send(BOB, batch(53));
    story.at(34_571).send(ALICE, batch(32));
    story.at(36_881).send(ALICE, batch(8));
    story.at(37_421).send(ALICE, batch(16).size(3000).kind(Stamped(60)));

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
fn query_waits_for_another_store_when_a_stalled_one_closes_its_stream() {
    let world = World::new(seed(881_747_911))
        .with_node(node(GoWaku, 100).without(Relay))
        .with_node(node(Nwaku036, 100).without(Relay).database(0))
        .with_node(node(Nwaku036, 40).without(Relay))
        .clients(1)
        .with_client(ClientSpec::new().configure(|config| config.max_connections(2)))
        .clients(1);
    let mut story = Story::new(world);

    story.at(27_824).inject_for(Stalls(NodeId(2), Store), millis(19_032));
    story.at(28_373).query(BOB, 4);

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
fn second_node_that_has_evicted_us_gets_its_turn_without_a_further_call() {
    let world = World::new(seed(16_136_059))
        .with_node(node(GoWaku, 2))
        .with_node(node(Nwaku036, 300))
        .with_node(node(Nwaku036, 40));
    let mut story = Story::new(world.clients(1).with_client(ClientSpec::new().audited(true)));

    for (time, node) in [(987, 2), (34_057, 1), (36_170, 2), (41_170, 1)] {
        story.at(time).inject(ClosesConnections(NodeId(node)));
    }
    story.at(42_612).send(BOB, batch(53).topic(1));

    story.assert_promises_hold();
}
