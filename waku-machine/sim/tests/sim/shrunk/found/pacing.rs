//! Runs in which a sender made poor use of what its nodes and its link allowed.

use super::*;

#[test]
fn rate_limit_outside_the_pool_lets_an_urgent_message_go_to_the_witness() {
    let alice = ClientSpec::new().storage(true).configure(|config| config.pool_size(1));
    let world = World::new(seed(789_599_843))
        .with_network(Network::shard(66, 5))
        .with_node(node(GoWaku, 40))
        .with_node(node(Nwaku036, 20))
        .with_client(alice)
        .clients(2);
    let mut story = Story::new(world);

    story.at(0).inject_for(Bandwidth(ALICE, 20_000), secs(137));
    story.at(0).inject_for(SlowDisk(ALICE), millis(12_294));
    story.at(2_000).send(ALICE, batch(33).count(170).size(10_000));
    story.at(2_681).send(ALICE, batch(10).topic(1));
    story.at(7_456).send(ALICE, batch(25));
    story.at(17_324).inject_for(SlowDisk(ALICE), millis(7_939));
    story.at(23_501).send(ALICE, batch(23).topic(2));
    story.at(41_063).send(ALICE, batch(32));
    story.at(41_080).send(ALICE, batch(5));
    story.at(41_506).send(ALICE, batch(13));
    story.at(42_971).send(ALICE, batch(24).topic(1));
    story.at(46_043).send(ALICE, batch(6).count(5).topic(1));
    story.at(46_523).send(ALICE, batch(4));
    story.at(50_108).send(ALICE, batch(16));
    story.at(52_339).inject_for(SlowDisk(ALICE), millis(150_227));

    story.assert_promises_hold();
}

#[test]
fn pace_recovers_from_a_first_estimate_that_is_far_too_slow() {
    let world = World::new(seed(789_669_407))
        .with_node(node(Nwaku036, 100).without(LightPush).database(0))
        .with_node(node(Ours, 20))
        .clients(2);
    let mut story = Story::new(world);

    story.at(0).inject_for(TokenBuckets(NodeId(1), LightPush, 1, secs(1)), secs(189));
    story.at(1_590).send_and_cancel(BOB, batch(23));
    story.at(2_000).send(ALICE, batch(66).count(30));

    story.assert_promises_hold();
}

#[test]
fn long_upload_waits_until_a_rate_limited_node_has_rested() {
    let world = World::new(seed(122_709_980))
        .with_node(node(Nwaku036, 20))
        .with_node(node(GoWaku, 20))
        .with_node(node(GoWaku, 20).database(0))
        .clients(3);
    let mut story = Story::new(world);

    story.at(0).inject_for(Bandwidth(ALICE, 8_000), secs(182));
    story.at(1_158).send(ALICE, batch(24));
    story.at(2_000).send(ALICE, batch(36).count(2).size(100_000));
    story.at(10_735).send(ALICE, batch(32));
    story.at(12_713).send(ALICE, batch(15));
    story.at(17_616).send(ALICE, batch(1).topic(1));

    story.assert_promises_hold();
}

#[test]
fn upload_whose_answer_waits_behind_a_large_page_holds_back_no_other() {
    let world = World::new(seed(959_618_636))
        .with_network(Network::shard(66, 5))
        .with_node(node(GoWaku, 40).database(0))
        .with_node(node(Nwaku036, 2))
        .with_node(node(Nwaku036, 40))
        .with_node(node(Nwaku036, 40))
        .clients(2);
    let mut story = Story::new(world);

    story.at(0).inject_for(Bandwidth(ALICE, 20_000), secs(140));
    story.at(2_000).send(ALICE, batch(31).count(17).size(100_000));
    story.at(59_897).send(ALICE, batch(18));
    story.at(62_338).send(ALICE, batch(5));
    story.at(62_443).send(ALICE, batch(20));
    story.at(63_859).send(ALICE, batch(7).size(3_000));
    story.at(64_679).send(ALICE, batch(28));
    story.at(65_519).query_newest_first(ALICE, 0);

    story.assert_promises_hold();
}

#[test]
fn message_avoids_the_peer_that_is_sending_a_large_page() {
    let world = World::new(seed(1_001_838))
        .with_network(Network::shard(66, 5))
        .with_node(node(Nwaku036, 40))
        .with_node(node(Nwaku036, 40))
        .clients(3);
    let mut story = Story::new(world);

    story.at(0).inject_for(Bandwidth(ALICE, 8_000), secs(239));
    story.at(2_000).send(ALICE, batch(47).count(22).size(30_000));
    story.at(124_373).send(BOB, batch(45));
    story.at(126_963).send(ALICE, batch(38));
    story.at(128_808).send(ALICE, batch(37));
    story.at(130_780).publish(batch(39));
    story.at(134_098).send(CAROL, batch(42));
    story.at(139_549).query_newest_first(ALICE, 0);
    story.at(150_783).send(ALICE, batch(23).size(3_000));
    story.at(170_077).send(ALICE, batch(24));

    story.assert_promises_hold();
}

#[test]
fn uploads_do_not_pile_up_on_connections_that_downloads_hold_up() {
    let alice = ClientSpec::new().storage(true).lazy_negotiation(false);
    let world = World::new(seed(828_074_004))
        .with_network(Network::shard(66, 5))
        .with_node(node(Nwaku036, 100))
        .with_node(node(Nwaku036, 100))
        .with_client(alice)
        .clients(1);
    let mut story = Story::new(world);

    story.at(0).inject_for(Bandwidth(ALICE, 8_000), secs(142));
    story.at(2_000).send(ALICE, batch(34).count(22).size(30_000));
    story.at(17_458).query(ALICE, 0);
    story.at(25_751).send(ALICE, batch(30));
    story.at(29_712).send(ALICE, batch(21).topic(1));

    story.assert_promises_hold();
}
