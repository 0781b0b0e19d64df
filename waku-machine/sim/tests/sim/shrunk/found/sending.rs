//! Runs in which a send was delayed or given up.

use super::*;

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
fn large_message_goes_to_the_mesh_before_it_can_stall_at_a_second_peer() {
    let alice = ClientSpec::new().configure(|config| config.relay(true));
    let world = World::new(seed(376_828_685))
        .with_node(node(Nwaku036, 300))
        .with_node(node(Nwaku038, 40).without(Filter))
        .with_client(alice)
        .clients(2);
    let mut story = Story::new(world);

    story.at(39_612).inject_for(Stalls(NodeId(1), LightPush), millis(34_801));
    story.at(53_802).inject_for(Stalls(NodeId(0), LightPush), millis(56_060));
    story.at(54_813).send(ALICE, batch(32).size(130_653));

    story.assert_promises_hold();
}

#[test]
fn message_that_is_refused_as_a_duplicate_is_accepted_even_with_confirmation_off() {
    let alice =
        ClientSpec::new().configure(|config| config.confirmation(false).time_to_live(secs(200)));
    let bob = ClientSpec::new().configure(|config| config.max_connections(1).retries(false));
    let world = World::new(seed(376_852_693))
        .with_node(node(Nwaku036, 40))
        .with_node(node(Nwaku036, 100))
        .with_node(node(Nwaku036, 40))
        .with_node(node(Nwaku036, 20).database(0))
        .with_node(node(GoWaku, 100).network(Network::shard(66, 900)))
        .with_client(alice)
        .with_client(bob);
    let mut story = Story::new(world);

    story.at(6_647).send(ALICE, batch(13));
    story.at(8_310).send(ALICE, batch(55));
    story.at(9_818).send(ALICE, batch(64));
    story.at(10_179).inject_for(RefusesButDelivers(NodeId(3)), millis(22_333));
    story.at(11_570).send(BOB, batch(42));
    story.at(12_096).send(ALICE, batch(15));
    story.at(15_414).send(ALICE, batch(23));
    story.at(15_415).send(ALICE, batch(17));
    story.at(21_886).send(BOB, batch(30).size(3_000));
    story.at(24_403).send(ALICE, batch(20));
    story.at(25_433).send(ALICE, batch(45));
    story.at(28_500).send(ALICE, batch(18));
    story.at(34_453).send(ALICE, batch(62).count(9));
    story.at(36_351).send(ALICE, batch(50));
    story.at(36_785).send(ALICE, batch(35));
    story.at(38_238).inject_for(RefusesButDelivers(NodeId(3)), millis(87_686));
    story.at(39_110).send(BOB, batch(49));
    story.at(67_127).send(ALICE, batch(39));
    story.at(67_217).send(ALICE, batch(51));
    story.at(67_222).send(ALICE, batch(4));
    story.at(75_775).send(ALICE, batch(41));
    story.at(79_286).inject_for(RefusesButDelivers(NodeId(3)), millis(125_879));

    story.assert_promises_hold();
}

#[test]
fn large_message_is_given_time_behind_one_that_was_refused_unread() {
    let world = World::new(seed(376_817_166))
        .with_node(node(Nwaku036, 100).database(0))
        .with_node(node(GoWaku, 2))
        .clients(2);
    let mut story = Story::new(world);

    story.at(0).inject_for(Bandwidth(ALICE, 8_000), secs(157));
    story.at(1_829).send(ALICE, batch(43).kind(Urgent));
    story.at(2_000).send(ALICE, batch(59).count(2).size(100_000));
    story.at(2_063).send(ALICE, batch(7).size(3_000));

    story.assert_promises_hold();
}

#[test]
fn short_run_of_refusals_does_not_throw_the_pace_far_back() {
    let alice = ClientSpec::new().storage(true).lazy_negotiation(false);
    let world = World::new(seed(376_825_267))
        .with_node(node(Ours, 300).database(0))
        .with_node(node(GoWaku, 300))
        .with_client(alice)
        .clients(1);
    let mut story = Story::new(world);

    story.at(0).inject_for(TokenBuckets(NodeId(1), LightPush, 1, secs(1)), secs(236));
    story.at(2_000).send(ALICE, batch(51).count(30));

    story.assert_promises_hold();
}

#[test]
fn refusal_by_a_node_that_relays_other_messages_shows_a_duplicate() {
    let world = World::new(seed(789_611_971))
        .with_node(node(Nwaku036, 100).without(Relay).database(0))
        .with_node(node(Nwaku036, 100))
        .with_node(node(GoWaku, 100).network(Network::shard(66, 900)))
        .clients(3);
    let mut story = Story::new(world);

    story.at(0).inject_for(TokenBuckets(NodeId(0), LightPush, 1, secs(1)), secs(137));
    story.at(0).inject_for(TokenBuckets(NodeId(1), LightPush, 1, secs(1)), secs(137));
    story.at(2_000).send(ALICE, batch(48).count(90));
    story.at(61_489).inject_for(RefusesButDelivers(NodeId(1)), millis(156_702));

    story.assert_promises_hold();
}

#[test]
fn witness_that_low_power_mode_has_dropped_is_dialled_again() {
    let alice = ClientSpec::new().configure(|config| config.pool_size(3));
    let world = World::new(seed(959_614_696))
        .with_node(node(Ours, 100))
        .with_node(node(Nwaku038, 40))
        .with_node(node(Nwaku036, 40))
        .with_node(node(Nwaku038, 100))
        .with_node(node(Nwaku036, 20).database(0))
        .with_client(alice)
        .clients(1);
    let mut story = Story::new(world);

    story.at(54_095).send(ALICE, batch(44).size(3_000));
    story.at(55_000).inject_for(LowPower(ALICE), secs(507));

    story.assert_promises_hold();
}

#[test]
fn accepting_node_is_asked_when_every_witness_fails() {
    let bob = ClientSpec::new().configure(|config| config.pool_size(1));
    let world = World::new(seed(959_725_506))
        .with_network(Network::shard(66, 5))
        .with_node(node(Ours, 2))
        .with_node(node(Nwaku036, 20))
        .with_node(node(Nwaku038, 300).database(0))
        .clients(1)
        .with_client(bob);
    let mut story = Story::new(world);

    story.at(0).inject_for(Discards(NodeId(0)), millis(10_320));
    story.at(2_323).inject_for(Refuses(NodeId(2), Store), millis(26_395));
    story.at(2_406).send(BOB, batch(59));
    story.at(2_854).inject_for(Refuses(NodeId(1), Store), millis(29_544));

    story.assert_promises_hold();
}

#[test]
fn channel_looks_for_the_latest_of_many_copies() {
    let alice = ClientSpec::new().configure(|config| config.proofs(true));
    let world =
        World::new(seed(838_259_676)).with_node(node(Nwaku038, 2)).with_client(alice).clients(1);
    let mut story = Story::new(world);

    story.at(0).inject_for(Discards(NodeId(0)), millis(21_054));
    story.calls(ALICE, [join("a")]);
    story.at(1_241).calls(ALICE, [LINE]);
    story.at(18_580).inject_for(Discards(NodeId(0)), millis(23_813));
    story.at(52_378).inject_for(Discards(NodeId(0)), millis(162_404));

    story.assert_promises_hold();
}
