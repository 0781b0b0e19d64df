//! Runs in which a query, or a channel's reading of the Stores, left a message out.

use super::*;

#[test]
fn channel_reads_what_its_subscription_has_given_up_as_too_old() {
    let alice = ClientSpec::new().storage(true);
    let world = World::new(seed(789_623_376))
        .with_node(node(Nwaku036, 2).without(Relay).database(0))
        .with_node(node(Ours, 100).database(0))
        .with_node(node(GoWaku, 20).without(LightPush))
        .with_client(alice)
        .clients(1);
    let mut story = Story::new(world);

    story.calls(ALICE, [join("A")]);
    story.calls(BOB, [join("A")]);
    story.at(66_803).inject_for(Quit(ALICE), millis(19_181));
    story.at(71_401).calls(BOB, [LINE]);
    story.at(78_621).calls(BOB, [Leave]);
    story.at(83_382).inject_for(ClockAhead(ALICE, secs(260_000)), millis(4_802));

    story.assert_promises_hold();
}

#[test]
fn query_dials_a_store_that_was_let_go_at_a_crowded_address() {
    let alice = ClientSpec::new().configure(|config| config.relay(true));
    let bob = ClientSpec::new().lazy_negotiation(false).configure(|config| config.pool_size(1));
    let world = World::new(seed(789_642_903))
        .with_node(node(GoWaku, 100).database(0))
        .with_node(node(Nwaku036, 100))
        .with_node(node(Nwaku038, 100).database(0))
        .with_client(alice)
        .with_client(bob);
    let mut story = Story::new(world);

    story.at(0).subscribe_to_the_past(BOB, 0..1);
    story.at(8_032).inject(ClosesConnections(NodeId(0)));
    story.at(16_076).send(ALICE, batch(57));
    story.at(18_358).inject(ClosesConnections(NodeId(0)));
    story.at(42_215).world.client(BOB).network_changed();
    story.at(42_664).inject(HalfReset(BOB));
    story.at(56_006).inject(HalfReset(BOB));
    story.at(60_504).inject(ClosesConnections(NodeId(0)));
    story.at(61_578).inject(HalfReset(BOB));
    story.at(62_878).send(ALICE, batch(22));
    story.at(63_378).inject(HalfReset(BOB));
    story.at(123_404).query(BOB, 0);

    story.assert_promises_hold();
}

#[test]
fn query_waits_for_a_store_that_only_our_own_pace_holds_back() {
    let alice = ClientSpec::new().configure(|config| config.allowance(Allowance::new(0, 100, 60)));
    let bob = ClientSpec::new()
        .storage(true)
        .configure(|config| config.allowance(Allowance::new(0, 100, 60).assume_unused(true)));
    let world = World::new(seed(488_844_939))
        .requiring_proofs(60)
        .with_node(node(Nwaku036, 2))
        .with_node(node(Nwaku038, 40).database(0))
        .with_client(alice)
        .with_client(bob);
    let mut story = Story::new(world);

    story.at(0).inject_for(TokenBuckets(NodeId(0), Store, 5, secs(60)), secs(130));
    story.at(0).inject_for(TokenBuckets(NodeId(1), Store, 5, secs(60)), secs(130));
    story.calls(ALICE, [Join(Membership { look_back: Some(secs(0)), ..Membership::new("A") })]);
    story.calls(BOB, [join("A")]);
    story.at(9_560).calls(ALICE, [Leave]);
    story.at(10_275).calls(
        ALICE,
        [Join(Membership { look_back: Some(secs(0)), is_cramped: true, ..Membership::new("A") })],
    );
    story.at(30_000).subscribe_to_the_past(BOB, 0..1);
    story.at(33_180).subscribe(ALICE, 0..1);
    story.at(48_355).calls(ALICE, [Leave]);
    story.at(48_364).inject_for(Kill(ALICE), millis(452));
    story.at(49_258).calls(ALICE, [join("ABC")]);
    story.at(51_458).inject_for(Quit(BOB), millis(8_350));
    story.at(57_675).unsubscribe(ALICE);
    story.at(58_912).calls(BOB, [ReplaceKey('C')]);
    story.at(61_617).calls(BOB, [LINE]);
    story.at(62_548).inject_for(Kill(BOB), millis(815));
    story.at(63_667).send(ALICE, batch(25).topic(2));
    story.at(67_971).calls(BOB, [LINE]);
    story.at(90_391).inject_for(Hang(NodeId(1)), millis(41_284));
    story.at(140_379).inject_for(ClockAhead(ALICE, secs(30)), millis(1_178));

    story.assert_promises_hold();
}

#[test]
fn query_dials_a_store_that_was_not_redialled_at_a_crowded_address() {
    let alice = ClientSpec::new().configure(|config| config.relay(true));
    let bob = ClientSpec::new().lazy_negotiation(false).configure(|config| config.pool_size(1));
    let world = World::new(seed(789_642_903))
        .with_node(node(GoWaku, 100).database(0))
        .with_node(node(Nwaku036, 100))
        .with_node(node(Nwaku038, 100).database(0))
        .with_client(alice)
        .with_client(bob);
    let mut story = Story::new(world);

    story.at(0).subscribe_to_the_past(BOB, 0..1);
    story.at(7_741).send(BOB, batch(58).size(3_000));
    story.at(16_076).send(ALICE, batch(57));
    story.at(18_358).inject(ClosesConnections(NodeId(0)));
    story.at(42_215).world.client(BOB).network_changed();
    story.at(42_664).inject(HalfReset(BOB));
    story.at(52_055).send(BOB, batch(48).kind(Equal));
    story.at(56_006).inject(HalfReset(BOB));
    story.at(60_504).inject(ClosesConnections(NodeId(0)));
    story.at(61_578).inject(HalfReset(BOB));
    story.at(62_878).send(ALICE, batch(22));
    story.at(63_378).inject(HalfReset(BOB));
    story.at(123_404).query(BOB, 0);

    story.assert_promises_hold();
}

#[test]
fn query_waits_for_found_stores_whose_dials_a_sleep_has_broken() {
    let mut world = World::new(seed(959_595_281))
        .with_node(node(Nwaku036, 300).without(Filter).database(0).peer_exchange(true))
        .with_node(node(Nwaku036, 300).peer_exchange(true))
        .with_node(node(GoWaku, 100).peer_exchange(true));
    let tree = world.announce_nodes();
    let bob = ClientSpec::new().discovering(tree);
    let mut story = Story::new(world.clients(1).with_client(bob));

    story.at(0).inject_for(Sleep(BOB), millis(29_840));
    story.at(30_094).inject_for(Sleep(BOB), millis(86_550));
    story.at(120_092).query_newest_first(BOB, 0);
    story.at(121_948).inject_for(Sleep(BOB), millis(12_749));

    story.assert_promises_hold();
}

#[test]
fn query_returns_to_an_excluded_store_when_the_last_one_stalls() {
    let world = World::new(seed(959_704_914))
        .with_node(node(Ours, 40))
        .with_node(node(Nwaku036, 2).database(0))
        .with_node(node(Nwaku036, 40).database(0))
        .clients(3);
    let mut story = Story::new(world);

    story.calls(ALICE, [join("a")]);
    story.at(2_860).inject_for(Stalls(NodeId(0), Store), millis(66_021));
    story.at(6_067).subscribe(CAROL, 0..1);
    story.at(8_903).calls(ALICE, [LINE]);
    story.at(11_894).calls(ALICE, [LINE]);
    story.at(16_884).calls(ALICE, [LINE]);
    story.at(17_680).calls(ALICE, [LINE]);
    story.at(20_521).inject_for(Stalls(NodeId(1), Store), millis(9_375));
    story.at(25_349).calls(ALICE, [LINE]);
    story.at(26_380).calls(ALICE, [LINE]);
    story.at(27_658).calls(CAROL, [join("a")]);
    story.at(28_579).inject_for(Stalls(NodeId(2), Store), millis(94_477));

    story.assert_promises_hold();
}

#[test]
fn query_on_a_new_shard_asks_the_stores_whether_they_have_taken_it_on() {
    let world = World::new(seed(828_021_523))
        .with_network(Network::shard(66, 5))
        .with_node(node(Nwaku036, 100))
        .with_node(node(Nwaku036, 100).database(0))
        .clients(2);
    let mut story = Story::new(world);

    story.at(0).inject_for(LacksShards(NodeId(0)), millis(806));
    story.at(0).inject_for(LacksShards(NodeId(1)), millis(26_597));
    story.at(48_202).query_newest_first(BOB, 5);

    story.assert_promises_hold();
}
