//! Runs in which a peer was not dialled or waited for.

use super::*;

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

#[test]
fn query_after_sleep_waits_to_learn_whether_a_peer_has_taken_on_the_shard() {
    let world = World::new(seed(376_854_309)).with_node(node(Nwaku036, 40)).clients(2);
    let mut story = Story::new(world);

    story.at(4_896).calls(BOB, [join("A")]);
    story.at(12_520).inject_for(Quit(BOB), millis(19_712));
    story.at(28_195).inject_for(WrongShard(NodeId(0)), millis(87_450));
    story.at(70_407).inject_for(Suspend(BOB), millis(587_791));

    story.assert_promises_hold();
}

#[test]
fn store_that_was_dropped_while_on_another_shard_is_soon_dialled_again() {
    let alice =
        ClientSpec::new().lazy_negotiation(false).configure(|config| config.max_connections(2));
    let world = World::new(seed(121_578_042))
        .with_network(Network::shard(66, 5))
        .with_node(node(Ours, 20).database(0))
        .with_node(node(Nwaku038, 2).without(Store))
        .with_node(node(GoWaku, 2))
        .with_client(alice)
        .clients(1);
    let mut story = Story::new(world);

    story.at(44_532).inject_for(WrongShard(NodeId(0)), millis(25_564));
    story.at(45_286).calls(ALICE, [join("A")]);
    story.at(138_216).inject_for(WrongShard(NodeId(0)), millis(1_406));

    story.assert_promises_hold();
}

#[test]
fn relay_peer_that_was_dropped_while_on_another_shard_is_soon_dialled_again() {
    let carol = ClientSpec::new().configure(|config| config.relay(true).max_connections(2));
    let world = World::new(seed(376_861_943))
        .with_network(Network::shard(66, 5))
        .with_node(node(Nwaku036, 40).without(Relay))
        .with_node(node(Nwaku038, 100).without(Relay))
        .with_node(node(Ours, 2))
        .clients(2)
        .with_client(carol);
    let mut story = Story::new(world);

    story.at(0).subscribe(CAROL, 0..2);
    story.at(4_247).inject_for(WrongShard(NodeId(2)), millis(1_329));
    story.at(48_876).send(ALICE, batch(30));

    story.assert_promises_hold();
}

#[test]
fn store_that_takes_on_the_shard_is_noticed_though_others_serve_it() {
    let bob = ClientSpec::new().configure(|config| config.pool_size(1));
    let world = World::new(seed(918_215_364))
        .with_node(node(Nwaku036, 100))
        .with_node(node(Nwaku036, 40))
        .with_node(node(Nwaku036, 300).database(0))
        .clients(1)
        .with_client(bob);
    let mut story = Story::new(world);

    story.at(21_905).calls(BOB, [join("a")]);
    story.at(53_421).calls(ALICE, [join("a")]);
    story.at(72_516).inject(ClosesConnections(NodeId(1)));
    story.at(80_340).inject_for(LacksShards(NodeId(0)), millis(106_806));
    story.at(84_235).calls(ALICE, [LINE]);
    story.at(85_244).inject_for(Kill(BOB), millis(568));

    story.assert_promises_hold();
}

#[test]
fn node_keeps_a_relay_client_that_only_listens() {
    let alice = ClientSpec::new().storage(true);
    let carol = ClientSpec::new().configure(|config| config.relay(true));
    let world = World::new(seed(789_689_447))
        .with_node(node(GoWaku, 300).database(0))
        .with_node(node(Ours, 300).database(0).network(Network::cluster(5, 8)))
        .with_client(alice)
        .clients(1)
        .with_client(carol);
    let mut story = Story::new(world);

    story.at(0).inject_for(Bandwidth(ALICE, 20_000), secs(157));
    story.at(0).subscribe(CAROL, 0..2);
    story.at(2_000).send(ALICE, batch(68).count(170).size(10_000));
    story.at(6_405).send(ALICE, batch(67).count(28).topic(1));
    story.at(8_458).send(ALICE, batch(20).topic(1));
    story.at(14_296).send(ALICE, batch(51).topic(1));
    story.at(16_575).send(ALICE, batch(45));
    story.at(24_329).send(ALICE, batch(21).topic(1));
    story.at(25_523).send(ALICE, batch(2).topic(1));
    story.at(28_972).send(ALICE, batch(54));
    story.at(30_834).send(ALICE, batch(11));
    story.at(34_201).send(ALICE, batch(30));
    story.at(36_950).send(ALICE, batch(36));
    story.at(36_980).send(ALICE, batch(42).count(20).topic(1));
    story.at(38_479).send(ALICE, batch(10).topic(1));

    story.assert_promises_hold();
}

#[test]
fn node_that_keeps_crashing_is_not_dialled_too_often() {
    let alice = ClientSpec::new().lazy_negotiation(false);
    let world = World::new(seed(789_598_785))
        .with_network(Network::shard(66, 5))
        .with_node(node(Nwaku036, 40).without(LightPush))
        .with_node(node(Ours, 2).without(Store))
        .with_client(alice)
        .clients(1);
    let mut story = Story::new(world);

    story.at(0).inject_for(Crash(NodeId(1)), millis(20_736));
    story.at(2_787).inject_for(Crash(NodeId(0)), millis(86_813));
    story.at(22_778).inject_for(Crash(NodeId(1)), millis(21_961));
    story.at(34_061).inject_for(Crash(NodeId(1)), millis(65_730));

    story.assert_promises_hold();
}

#[test]
fn handover_waits_for_a_filter_peer_that_failed_long_ago() {
    let alice = ClientSpec::new().storage(true).configure(|config| config.pool_size(1));
    let world = World::new(seed(789_599_626))
        .with_node(node(Nwaku038, 2))
        .with_node(node(Nwaku036, 100).database(0))
        .with_client(alice)
        .clients(2);
    let mut story = Story::new(world);

    story.at(0).inject_for(ClockBehind(BOB, secs(260_000)), secs(203));
    story.calls(ALICE, [join("A")]);
    story.calls(BOB, [join("A")]);
    story.at(6_308).calls(ALICE, [LINE]);
    story.at(10_344).subscribe_with_recovery(ALICE, 0..1, secs(30), secs(0));
    story.at(84_927).inject_for(Refuses(NodeId(0), Filter), millis(103_864));
    story.at(136_875).calls(ALICE, [ChangeKey('B')]);
    story.at(140_321).world.client(ALICE).reconnect();

    story.assert_promises_hold();
}

#[test]
fn filter_pool_does_not_move_to_a_nearer_peer_twice_in_a_row() {
    let bob = ClientSpec::new().configure(|config| config.pool_size(1));
    let world = World::new(seed(789_689_740))
        .with_node(node(Nwaku038, 300).database(0))
        .with_node(node(Nwaku036, 20))
        .with_node(node(Nwaku036, 100).database(0))
        .clients(1)
        .with_client(bob);
    let mut story = Story::new(world);

    story.calls(BOB, [join("a")]);
    story.at(63_294).calls(ALICE, [join("a")]);
    story.at(79_222).calls(ALICE, [LINE]);
    story.at(95_513).inject_for(Refuses(NodeId(2), Filter), millis(9_497));
    story.at(95_703).inject_for(Quit(ALICE), millis(1_602));
    story.at(96_815).inject_for(Refuses(NodeId(1), Filter), millis(349));
    story.at(97_103).subscribe(BOB, 0..2);
    story.at(97_875).inject_for(Refuses(NodeId(1), Filter), millis(34_512));

    story.assert_promises_hold();
}

#[test]
fn recovery_waits_for_the_second_dial_to_a_found_store() {
    let mut world = World::new(seed(959_722_699))
        .with_network(Network::shard(66, 5))
        .with_node(node(Nwaku036, 2).peer_exchange(true))
        .with_node(node(Ours, 40).database(0).peer_exchange(true))
        .with_node(node(Nwaku036, 40).network(Network::cluster(5, 8)).peer_exchange(true));
    let tree = world.announce_nodes();
    let bob = ClientSpec::new().discovering(tree);
    let mut story = Story::new(world.clients(1).with_client(bob));

    story.at(0).subscribe_to_the_past(BOB, 0..3);
    story.at(0).inject_for(BlackHole(BOB), millis(22_720));
    story.at(10_827).inject_for(StoreHole(NodeId(1)), millis(83_429));
    story.at(16_023).publish(batch(10).topic(1));
    story.at(20_390).inject_for(Sleep(BOB), millis(953_123));
    story.at(103_013).send(ALICE, batch(13).topic(2).kind(Equal));

    story.assert_promises_hold();
}

#[test]
fn ping_that_was_given_time_for_an_upload_is_overdue_once_that_is_over() {
    let alice = ClientSpec::new().configure(|config| config.relay(true));
    let world = World::new(seed(835_578_259))
        .with_node(node(Ours, 20))
        .with_node(node(Nwaku036, 20).database(0))
        .with_node(node(Nwaku036, 40).database(0))
        .with_client(alice)
        .clients(2);
    let mut story = Story::new(world);

    story.at(0).inject_for(Bandwidth(ALICE, 8_000), secs(226));
    story.at(2_000).send(ALICE, batch(65).count(3).size(100_000));
    story.at(9_913).send(ALICE, batch(38).topic(1));
    story.at(68_280).subscribe_to_the_shard(ALICE, 0);
    story.at(87_174).inject(SilentBreak(ALICE));

    story.assert_promises_hold();
}
