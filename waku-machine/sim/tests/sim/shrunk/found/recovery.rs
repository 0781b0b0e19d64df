//! Runs in which recovery missed or repeated a message, or made too many requests.

use super::*;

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
fn what_a_store_has_listed_is_reported_as_a_gap_if_the_store_stays_away() {
    assert_listed_message_is_reported(Unreachable(BOB, NodeId(0)));
}

#[test]
fn what_a_store_has_listed_is_reported_as_a_gap_if_the_store_fails_to_hand_it_over() {
    assert_listed_message_is_reported(Refuses(NodeId(0), Store));
}

#[test]
fn what_a_store_has_listed_is_reported_as_a_gap_if_the_store_leaves_the_shard() {
    assert_listed_message_is_reported(WrongShard(NodeId(0)));
}

/// Only the distant node has the second of three messages. `fault` strikes while its listing is on
/// the way to Bob.
fn assert_listed_message_is_reported(fault: Fault) {
    let world =
        World::new(seed(1)).with_node(node(Nwaku038, 300)).with_node(node(Nwaku038, 2)).clients(2);
    let mut story = Story::new(world);
    let first = story.at(5_000).world.wall();
    story.publish(batch(1));
    story.at(8_000).inject_for(StoreHole(NodeId(1)), secs(4));
    story.at(10_000).publish(batch(2));
    let third = story.at(15_000).world.wall();
    story.publish(batch(3));

    story.at(40_000).subscribe_to_the_past(BOB, 0..1);
    story.at(40_900).inject_for(fault, secs(400));
    story.at(400_000);

    let gaps: Vec<_> = story.world.gaps(BOB).iter().map(|gap| gap.start..=gap.end).collect();
    assert_eq!(gaps, [first..=third]);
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
fn recovery_waits_for_found_stores_that_are_being_dialled_after_an_outage() {
    let mut world = World::new(seed(376_775_958))
        .with_network(Network::shard(66, 5))
        .with_node(node(Nwaku038, 40).peer_exchange(true))
        .with_node(node(Nwaku036, 300).peer_exchange(true))
        .with_node(node(Nwaku036, 20).peer_exchange(true));
    let tree = world.announce_nodes();
    let bob = ClientSpec::new().discovering(tree);
    let mut story = Story::new(world.clients(1).with_client(bob).clients(1));

    story.at(0).subscribe(BOB, 0..3);
    story.at(0).inject_for(StoreHole(NodeId(2)), millis(16_165));
    story.at(0).inject_for(Sleep(BOB), millis(26_959));
    story.at(3_015).publish(batch(2).topic(1));
    story.at(25_865).inject_for(BlackHole(BOB), millis(121_846));
    story.at(27_825).inject_for(Sleep(BOB), millis(19_124));
    story.at(75_888).inject_for(Sleep(BOB), millis(46_936));
    story.at(126_606).publish(batch(15).kind(Urgent));
    story.at(130_904).inject_for(Sleep(BOB), millis(95_307));

    story.assert_promises_hold();
}

#[test]
fn store_that_has_listed_a_message_is_dialled_again_beyond_max_connections() {
    let bob = ClientSpec::new().configure(|config| config.relay(true).max_connections(1));
    let world = World::new(seed(376_777_806))
        .with_node(node(Nwaku038, 2).database(0))
        .with_node(node(Nwaku036, 300))
        .clients(1)
        .with_client(bob);
    let mut story = Story::new(world);

    story.at(0).subscribe(BOB, 0..2);
    story.at(8_344).inject_for(Crash(NodeId(0)), millis(174_522));
    story.at(26_573).inject_for(Sleep(BOB), millis(15_774));
    story.at(29_614).subscribe(ALICE, 0..3);
    story.at(30_344).send(ALICE, batch(29).topic(2).kind(WithMeta));
    story.at(31_909).inject_for(Crash(NodeId(1)), millis(17_750));
    story.at(51_195).publish(batch(9));
    story.at(52_548).inject_for(BlackHole(BOB), millis(7_426));
    story.at(59_440).inject_for(Sleep(BOB), millis(368_313));

    story.assert_promises_hold();
}

#[test]
fn listing_that_is_on_its_way_is_read_though_enough_stores_have_answered() {
    let bob =
        ClientSpec::new().configure(|config| config.subscription_capacity(2, SUBSCRIPTION_BYTES));
    let world = World::new(seed(376_782_267))
        .with_network(Network::shard(66, 5))
        .with_node(node(Nwaku036, 2))
        .with_node(node(Nwaku036, 100).without(Filter))
        .with_node(node(Nwaku036, 40))
        .with_node(node(GoWaku, 40).without(Filter))
        .with_node(node(Nwaku038, 100).without(Relay))
        .with_node(node(GoWaku, 40).database(0))
        .clients(1)
        .with_client(bob);
    let mut story = Story::new(world);

    story.at(0).subscribe(BOB, 0..14);
    story.at(0).inject_for(StoreHole(NodeId(4)), millis(85_304));
    story.at(6_327).inject(Reset(BOB));
    story.at(18_864).inject_for(StoreHole(NodeId(2)), millis(61_750));
    story.at(23_455).send(BOB, batch(34));
    story.at(26_439).inject_for(StoreHole(NodeId(0)), millis(14_528));
    story.at(29_686).inject(Reset(BOB));
    story.at(29_923).send(ALICE, batch(40).topic(11));
    story.at(39_218).inject_for(SlowConsumer(BOB), millis(85_797));
    story.at(39_364).send(ALICE, batch(31).topic(11));
    story.at(39_462).send(ALICE, batch(23).topic(10));
    story.at(42_015).send(ALICE, batch(8).topic(3));
    story.at(46_176).send(ALICE, batch(9).topic(11));
    story.at(55_310).inject(Reset(BOB));

    story.assert_promises_hold();
}

#[test]
fn copy_is_not_delivered_again_when_only_its_original_has_been_forgotten() {
    let bob = ClientSpec::new().configure(|config| {
        config.dedup_capacity(1000).subscription_capacity(2, SUBSCRIPTION_BYTES)
    });
    let world = World::new(seed(376_775_383))
        .with_node(node(Ours, 40))
        .clients(1)
        .with_client(bob)
        .clients(1);
    let mut story = Story::new(world);

    story.at(0).subscribe(BOB, 0..2);
    story.at(11_034).inject_for(StoreHole(NodeId(0)), millis(24_263));
    story.at(19_033).send(BOB, batch(7).topic(1));
    story.at(36_021).inject_for(SlowConsumer(BOB), millis(69_617));
    story.at(36_501).publish(batch(59).count(1_100).size(16).topic(1));

    story.assert_promises_hold();
}

#[test]
fn stored_copy_whose_original_may_have_been_forgotten_is_reported_as_a_gap() {
    let alice = ClientSpec::new().configure(|config| config.proofs(true));
    let bob = ClientSpec::new().configure(|config| config.dedup_capacity(1000));
    let world = World::new(seed(376_861_989))
        .with_node(node(Nwaku038, 40).database(0))
        .with_client(alice)
        .with_client(bob);
    let mut story = Story::new(world);

    story.at(0).subscribe(BOB, 0..1);
    story.at(0).inject_for(PushesLate(NodeId(0), millis(400)), millis(150_697));
    story.at(3_010).subscribe(ALICE, 0..1);
    story.at(33_726).inject_for(ClockBehind(ALICE, secs(100_000)), millis(78_485));
    story.at(34_307).inject_for(Metered(ALICE), millis(20_081));
    story.at(48_551).send(ALICE, batch(9));
    story.at(50_812).send(ALICE, batch(21));
    story.at(53_078).publish(batch(33));
    story.at(55_485).publish(batch(51).count(1_100).size(16));

    story.assert_promises_hold();
}

#[test]
fn topics_share_a_query_though_only_one_fetch_has_seen_the_first_stored_message() {
    let bob =
        ClientSpec::new().configure(|config| config.subscription_capacity(2, SUBSCRIPTION_BYTES));
    let world = World::new(seed(60_845_691))
        .with_node(node(Nwaku036, 300).without(LightPush))
        .with_node(node(Nwaku036, 100).without(LightPush))
        .with_node(node(Nwaku038, 300))
        .with_node(node(Nwaku036, 100).database(0))
        .clients(1)
        .with_client(bob);
    let mut story = Story::new(world);

    story.at(0).subscribe(BOB, 0..14);

    story.assert_promises_hold();
}

#[test]
fn topics_share_a_query_though_only_one_fetch_has_ended_a_long_silence() {
    let bob = ClientSpec::new()
        .storage(true)
        .configure(|config| config.subscription_capacity(2, SUBSCRIPTION_BYTES));
    let world = World::new(seed(376_830_048))
        .with_node(node(Nwaku038, 40).database(0))
        .with_node(node(Nwaku038, 100))
        .clients(1)
        .with_client(bob);
    let mut story = Story::new(world);

    story.at(0).subscribe(BOB, 0..14);
    story.at(9_040).publish(batch(27).topic(4));
    story.at(11_094).publish(batch(9).topic(11));
    story.at(14_215).publish(batch(26).topic(2));
    story.at(28_981).inject_for(Quit(BOB), millis(456_834));
    story.at(43_162).publish(batch(6).size(3_000).topic(3));
    story.at(45_497).publish(batch(4).topic(13));
    story.at(55_602).publish(batch(16).topic(1));
    story.at(56_872).publish(batch(18).topic(6));

    story.assert_promises_hold();
}

#[test]
fn subscriptions_to_one_topic_share_a_query_though_their_anchors_are_far_apart() {
    let bob = ClientSpec::new().configure(|config| config.relay(true));
    let world = World::new(seed(376_865_447))
        .with_node(node(GoWaku, 100))
        .with_node(node(Nwaku036, 40))
        .with_node(node(Ours, 40).database(0))
        .clients(1)
        .with_client(bob);
    let mut story = Story::new(world);

    story.at(9_421).inject_for(StoreHole(NodeId(2)), millis(5_660));
    story.at(9_614).send(ALICE, batch(21).topic(2));
    story.at(10_555).subscribe_to_the_shard(BOB, 0);
    story.at(15_281).inject_for(BlackHole(BOB), millis(5_074));
    story.at(15_354).send(ALICE, batch(4));
    story.at(15_567).subscribe_to_the_shard(BOB, 0);
    story.at(20_802).inject_for(BlackHole(BOB), millis(87_476));
    story.at(72_181).inject_for(BlackHole(BOB), millis(884_624));

    story.assert_promises_hold();
}

#[test]
fn handover_is_compared_in_full_though_the_recovery_window_is_shorter() {
    let bob = ClientSpec::new().configure(|config| config.pool_size(1).max_connections(1));
    let carol = ClientSpec::new().storage(true).configure(|config| config.relay(true));
    let world = World::new(seed(121_581_347))
        .with_network(Network::shard(66, 5))
        .with_node(node(Nwaku036, 100))
        .with_node(node(Nwaku038, 100).without(LightPush))
        .with_node(node(Nwaku036, 40))
        .with_node(node(Nwaku036, 40).network(Network::cluster(5, 8)))
        .with_node(node(Nwaku038, 2))
        .with_node(node(Nwaku036, 300))
        .clients(1)
        .with_client(bob)
        .with_client(carol);
    let mut story = Story::new(world);

    story.at(0).subscribe_with_recovery(BOB, 0..1, secs(30), secs(0));
    story.calls(ALICE, [join("a")]);
    story.calls(CAROL, [join("a")]);
    story.at(4_151).calls(BOB, [join("a")]);
    story.at(17_807).inject_for(Partition(NodeId(4)), millis(59_632));
    story.at(22_908).calls(BOB, [LINE]);
    story.at(36_876).calls(BOB, [LINE]);

    story.assert_promises_hold();
}

#[test]
fn found_stores_that_failed_only_in_our_outage_are_waited_for() {
    let mut world = World::new(seed(789_614_561))
        .with_node(node(Nwaku036, 300).peer_exchange(true))
        .with_node(node(Nwaku036, 2).without(LightPush).peer_exchange(true))
        .with_node(node(Ours, 20).without(Store).database(0).peer_exchange(true));
    let tree = world.announce_nodes();
    let bob = ClientSpec::new().discovering(tree);
    let mut story = Story::new(world.clients(1).with_client(bob));

    story.at(0).subscribe(BOB, 0..1);
    story.at(0).inject_for(BlackHole(BOB), millis(24_980));
    story.at(950).send(ALICE, batch(24));

    story.assert_promises_hold();
}

#[test]
fn routine_comparison_does_not_stand_in_for_a_later_follow_up() {
    let bob = ClientSpec::new().lazy_negotiation(false);
    let world =
        World::new(seed(789_660_211)).with_node(node(Nwaku036, 300)).clients(1).with_client(bob);
    let mut story = Story::new(world);

    story.at(0).subscribe(BOB, 0..1);
    story.at(728).send_and_cancel(ALICE, batch(58));
    story.at(2_215).inject_for(Sleep(BOB), millis(2_359));
    story.at(3_693).send(ALICE, batch(53));
    story.at(5_141).inject_for(Sleep(BOB), millis(34_651));
    story.at(7_171).send(ALICE, batch(16));
    story.at(7_396).send(ALICE, batch(48));
    story.at(8_508).send(ALICE, batch(26).count(6));
    story.at(13_709).send(ALICE, batch(23));
    story.at(14_273).send(ALICE, batch(54));
    story.at(20_714).send(ALICE, batch(30));
    story.at(22_970).send(ALICE, batch(46));
    story.at(23_407).send(ALICE, batch(17).size(3_000));
    story.at(24_179).send(ALICE, batch(15));
    story.at(25_303).send(ALICE, batch(27));
    story.at(25_910).send(ALICE, batch(34).kind(Urgent));
    story.at(29_898).send(ALICE, batch(14));
    story.at(34_898).send(ALICE, batch(60).kind(Urgent));
    story.at(36_076).send(ALICE, batch(35).kind(Urgent));
    story.at(36_360).inject_for(BlackHole(BOB), millis(111_196));
    story.at(39_386).send(ALICE, batch(31).kind(WithMeta));
    story.at(40_321).send(ALICE, batch(10));
    story.at(63_149).send(ALICE, batch(3));
    story.at(63_736).send(ALICE, batch(24).kind(Urgent));
    story.at(64_626).send(ALICE, batch(20).count(6));

    story.assert_promises_hold();
}

#[test]
fn message_that_is_held_back_as_a_subscription_goes_live_is_fetched_soon() {
    let world = World::new(seed(835_603_999))
        .with_node(node(Nwaku036, 300))
        .with_node(node(Nwaku036, 300).network(Network::cluster(5, 8)))
        .with_node(node(Nwaku036, 2).network(Network::cluster(5, 8)))
        .clients(3);
    let mut story = Story::new(world);

    story.at(0).subscribe_with_recovery(BOB, 0..2, secs(0), secs(0));
    story.at(35_353).inject_for(Suspend(BOB), millis(110_971));
    story.at(98_440).subscribe(CAROL, 0..2);
    story.at(98_485).send(ALICE, batch(29).topic(1));

    story.assert_promises_hold();
}
