//! Runs that once broke a promise of a channel.

use waku_sim::machine::proto::Protocol;

use super::*;

/// A message of three pieces.
const PHOTO: RoomCall = Send { count: 1, size: 300_000 };

/// One node, and Alice and Bob with storage, who join the room with these keys.
fn room(of_alice: &'static str, of_bob: &'static str) -> Story {
    let client = || ClientSpec::new().storage(true);
    let world = World::new(seed(1)).nodes(1).with_client(client()).with_client(client());
    let mut story = Story::new(world);
    story.calls(ALICE, [join(of_alice)]);
    story.calls(BOB, [join(of_bob)]);
    story
}

#[test]
fn send_just_before_leaving_keeps_a_key_that_has_no_name() {
    for send in [LINE, PHOTO] {
        let mut story = room("a", "a");
        story.at(5_000).calls(ALICE, [send, Leave]);
        story.at(80_000).calls(ALICE, [join("abc")]);
        story.assert_promises_hold();
    }
}

#[test]
fn withdrawal_that_the_disk_lacks_is_not_promised_on_leaving() {
    for parting in [Leave, Forget] {
        let mut story = room("A", "A");
        story.at(5_000).inject_for(SlowDisk(ALICE), secs(20));
        story.calls(ALICE, [LINE]);
        story.at(5_100).calls(ALICE, [Cancel(0), parting]);
        // The send's write is under way, and in some of these crashes it lands.
        for _ in 0..8 {
            story.inject_for(Kill(ALICE), millis(10));
            story.world.run_for(secs(1));
            story.calls(ALICE, [join("A")]);
            story.world.run_for(secs(3));
            story.calls(ALICE, [LINE]);
            story.world.run_for(millis(100));
            story.calls(ALICE, [Cancel(0), parting]);
        }
        story.assert_promises_hold();
    }
}

#[test]
fn large_message_that_left_just_before_a_crash_is_not_withdrawn() {
    for crash_at in (8_000..9_000).step_by(250) {
        let mut story = room("A", "A");
        story.at(5_000).inject_for(SlowDisk(ALICE), secs(20));
        story.calls(ALICE, [PHOTO]);
        story.at(crash_at).inject_for(Kill(ALICE), secs(10));
        story.at(crash_at + 10_000).calls(ALICE, [Cancel(0)]);
        story.assert_promises_hold();
    }
}

#[test]
fn message_is_opened_by_a_key_that_comes_with_the_next_join() {
    for (old, new, both) in [("A", "B", "AB"), ("a", "b", "ab")] {
        let mut story = room(new, old);
        story.at(5_000).calls(ALICE, [LINE]);
        story.at(7_000).calls(ALICE, [Leave]);
        story.at(200_000).calls(BOB, [Leave]);
        story.at(210_000).calls(BOB, [join(both)]);
        story.assert_promises_hold();
    }
}

#[test]
fn message_is_opened_by_a_key_that_comes_while_the_store_is_down() {
    let mut story = room("B", "A");
    story.at(5_000).calls(ALICE, [LINE]);
    story.at(7_000).calls(ALICE, [Leave]);
    story.at(200_000).inject_for(Refuses(NodeId(0), Store), secs(200));
    story.calls(BOB, [ChangeKey('B')]);
    story.assert_promises_hold();
}

#[test]
fn key_that_comes_just_before_a_crash_opens_what_came_earlier() {
    let mut story = room("B", "A");
    story.at(5_000).calls(ALICE, [LINE]);
    story.at(7_000).calls(ALICE, [Leave]);
    story.at(200_000).calls(BOB, [ChangeKey('B')]);
    story.inject_for(Kill(BOB), secs(1));
    story.assert_promises_hold();
}

fn join_without_the_past(keys: &'static str) -> RoomCall {
    Join(Membership { look_back: Some(Duration::ZERO), ..Membership::new(keys) })
}

#[test]
fn first_join_reads_every_store_that_discovery_is_about_to_find() {
    let mut world = World::new(seed(509_040_236))
        .with_node(node(Nwaku036, 100).peer_exchange(true))
        .with_node(node(Nwaku036, 20).without(LightPush).peer_exchange(true));
    let tree = world.announce_nodes();
    let mut story = Story::new(world.clients(1).with_client(ClientSpec::new().discovering(tree)));
    story.calls(BOB, [join("a")]);
    story.at(28_062).inject_for(StoreHole(NodeId(1)), secs(127));
    story.at(61_741).calls(BOB, [LINE]);
    story.at(61_908).inject_for(Kill(BOB), millis(2_329));
    story.assert_promises_hold();
}

#[test]
fn last_message_may_be_dropped_on_purpose_if_nobody_mentions_it_again() {
    let lossy = ClientSpec::new().configure(|config| config.drop_rate(1.0));
    let mut story = Story::new(World::new(seed(1)).nodes(2).with_client(lossy).clients(1));
    story.calls(ALICE, [join_without_the_past("A")]);
    story.calls(BOB, [join("A")]);
    story.at(8_290).calls(BOB, [LINE]);
    story.at(8_400).calls(BOB, [Leave]);
    story.assert_promises_hold();
}

#[test]
fn clock_that_is_behind_does_not_make_a_member_want_the_past() {
    let world = World::new(seed(509_044_344))
        .with_node(node(Nwaku036, 20).without(Relay))
        .with_node(node(GoWaku, 20).without(Relay))
        .with_node(node(Nwaku038, 40));
    let mut story = Story::new(world.clients(2));
    story.at(0).inject_for(ClockBehind(BOB, secs(260_000)), secs(201));
    story.at(0).subscribe_to_the_past(BOB, 0..3);
    story.at(7_738).calls(ALICE, [join("A")]);
    story.at(10_923).send_and_cancel(ALICE, batch(16).topic(2));
    story.at(20_604).calls(ALICE, [LINE]);
    story.at(56_041).calls(ALICE, [Leave]);
    story.at(120_410).calls(BOB, [join_without_the_past("A")]);
    story.assert_promises_hold();
}

#[test]
fn room_comes_to_rest_when_no_store_and_no_member_has_some_of_its_past() {
    let world = World::new(seed(509_044_233))
        .with_node(node(Nwaku036, 300))
        .with_node(node(Nwaku036, 100))
        .with_client(ClientSpec::new().storage(true));
    let mut story = Story::new(world.clients(1));
    for node in [NodeId(0), NodeId(1)] {
        story.at(0).inject_for(TokenBuckets(node, Store, 5, secs(60)), secs(166));
    }
    story.calls(BOB, [join_without_the_past("a")]);
    story.at(0).inject_for(SlowDisk(ALICE), secs(106));
    story.at(18_726).calls(BOB, [Send { count: 23, size: 40 }]);
    for node in [NodeId(0), NodeId(1)] {
        story.at(29_416).inject_for(StoreHole(node), millis(478_594));
    }
    story.at(37_548).calls(BOB, [Send { count: 28, size: 40 }]);
    story.at(38_187).calls(ALICE, [join("a")]);
    story.at(40_269).calls(BOB, [LINE]);
    story.at(50_201).inject_for(Kill(ALICE), millis(10_494));
    story.at(64_560).calls(BOB, [LINE]);
    story.at(64_580).calls(BOB, [Leave]);
    story.at(101_337).calls(BOB, [join("a")]);
    story.assert_promises_hold();
}

#[test]
fn join_during_the_recovery_of_a_full_subscription_misses_no_wake_up() {
    let bob = ClientSpec::new().audited(true).configure(|config| {
        let (_, bytes) = config.get_subscription_capacity();
        config.subscription_capacity(2, bytes)
    });
    let world = World::new(seed(509_045_842))
        .with_node(node(Nwaku038, 100).database(0))
        .with_node(node(Nwaku036, 300))
        .with_node(node(GoWaku, 100));
    let mut story = Story::new(world.clients(1).with_client(bob));
    story.at(0).subscribe(BOB, 0..14);
    story.at(76_696).inject_for(SlowConsumer(BOB), millis(172_627));
    story.at(82_846).send(BOB, batch(30).topic(9));
    story.at(85_439).publish(batch(25).size(3000).topic(11));
    story.at(86_337).publish(batch(45).topic(8));
    story.at(99_445).send(ALICE, batch(6).topic(10));
    story.at(106_310).inject(Reset(BOB));
    story.at(106_565).calls(BOB, [join("A")]);
    story.assert_promises_hold();
}

#[test]
fn room_comes_to_rest_after_a_member_has_forgotten_what_only_it_had() {
    let world = World::new(seed(509_047_264))
        .with_node(node(Nwaku036, 100))
        .with_node(node(Nwaku036, 2))
        .with_node(node(Nwaku038, 100))
        .with_node(node(Nwaku036, 20))
        .clients(2);
    let mut story =
        Story::new(world.with_client(ClientSpec::new().configure(|it| it.max_connections(3))));
    for node in [NodeId(1), NodeId(3)] {
        story.at(0).inject_for(TokenBuckets(node, Store, 5, secs(60)), secs(145));
    }
    story.calls(CAROL, [join("A")]);
    story.at(3_807).calls(CAROL, [Send { count: 1, size: 307_718 }]);
    story.at(5_571).send(ALICE, batch(54).topic(2));
    for node in (0..4).map(NodeId) {
        story.at(28_562).inject_for(StoreHole(node), millis(39_710));
    }
    story.at(33_583).calls(CAROL, [LINE]);
    story.at(44_538).calls(ALICE, [join("AB")]);
    story.at(57_291).calls(CAROL, [LINE]);
    story.at(63_509).calls(CAROL, [Forget]);
    story.at(72_503).calls(BOB, [join("AB")]);
    story.assert_promises_hold();
}

#[test]
fn client_with_one_peer_in_each_pool_is_idle_after_leaving_the_room() {
    let world = World::new(seed(509_046_894))
        .with_node(node(Nwaku038, 100).without(Relay))
        .with_node(node(Nwaku036, 40))
        .with_node(node(Nwaku036, 20))
        .with_client(ClientSpec::new().configure(|it| it.retries(false).pool_size(1)));
    let mut story = Story::new(world.with_client(ClientSpec::new().storage(true)));
    story.at(0).subscribe(ALICE, 0..2);
    story.at(0).inject_for(Stalls(NodeId(2), Store), millis(109_280));
    story.calls(ALICE, [join("A")]);
    story.calls(BOB, [join("A")]);
    story.at(851).inject_for(Discards(NodeId(2)), millis(62_376));
    for time in [26_605, 26_614, 31_002, 32_078, 42_793] {
        story.at(time).calls(BOB, [LINE]);
    }
    story.at(52_833).calls(ALICE, [Leave]);
    story.at(52_845).inject_for(Kill(ALICE), Duration::from_micros(4_800_500));
    story.at(56_293).inject_for(Refuses(NodeId(2), Filter), millis(8_034));
    story.at(62_434).calls(ALICE, [join_without_the_past("A")]);
    story.assert_promises_hold();
}

#[test]
fn message_that_a_slow_link_delivers_after_an_early_restart_need_not_be_recognised() {
    let world = World::new(seed(127_919_536))
        .with_node(node(Nwaku036, 100))
        .with_node(node(Nwaku036, 100))
        .with_node(node(Ours, 40))
        .with_node(node(Nwaku036, 40))
        .with_node(node(Nwaku036, 100))
        .with_node(node(Nwaku036, 100).without(Filter))
        .with_client(ClientSpec::new().configure(|config| config.relay(true)));
    let mut story = Story::new(world.clients(1));
    story.at(0).inject_for(Bandwidth(ALICE, 8000), secs(154));
    story.at(0).subscribe(ALICE, 0..1);
    story.calls(ALICE, [join("A")]);
    story.at(2_000).send(ALICE, batch(63).count(9).size(10_000));
    story.at(2_175).calls(ALICE, [LINE]);
    story.at(5_325).send(ALICE, batch(32));
    story.at(6_810).inject_for(Kill(ALICE), millis(466));
    story.assert_promises_hold();
}

#[test]
fn last_message_of_the_past_comes_from_a_store_that_was_away_at_the_first_join() {
    for absence in [Refuses(NodeId(0), Store), WrongShard(NodeId(0)), Crash(NodeId(0))] {
        let mut story = Story::new(World::new(seed(127_921_251)).nodes(2).clients(2));
        story.calls(ALICE, [join("A")]);
        story.at(15_000).calls(ALICE, [LINE]);
        story.at(40_000).inject_for(StoreHole(NodeId(1)), secs(30));
        story.at(50_000).calls(ALICE, [LINE]);
        story.at(55_000).calls(ALICE, [Leave]);
        story.at(60_000).inject_for(absence, secs(450));
        story.at(100_000).calls(BOB, [join("A")]);
        story.assert_promises_hold();
    }
}

#[test]
fn past_is_asked_for_again_only_while_a_store_is_away_and_not_for_ever() {
    let store_requests = |is_one_away: bool| {
        let mut story = Story::new(World::new(seed(1)).nodes(2).clients(1));
        if is_one_away {
            story.inject(Crash(NodeId(1)));
        }
        story.calls(ALICE, [join("A")]);
        story.at(3 * 3_600_000);
        let requests = story.world.requests(ALICE).iter();
        let to_store = requests.filter(|it| it.node == NodeId(0) && it.protocol == Protocol::Store);
        let by_hour =
            |hour: u64| to_store.clone().filter(|it| it.at.as_secs() / 3600 == hour).count();
        [by_hour(0), by_hour(2)]
    };

    let ([first, third], [first_if_away, third_if_away]) =
        (store_requests(false), store_requests(true));

    // Routine comparisons vary by a few in an hour.
    assert!(first.abs_diff(third) <= 6, "{first} and {third}");
    assert!(first_if_away >= third_if_away + 10, "{first_if_away} and {third_if_away}");
}

#[test]
fn message_that_no_later_one_names_comes_from_a_store_that_was_away_at_the_first_join() {
    let world = World::new(seed(241_015_361))
        .with_node(node(Ours, 2))
        .with_node(node(GoWaku, 40))
        .with_node(node(Nwaku036, 100))
        .clients(1);
    let relay = ClientSpec::new().configure(|config| config.relay(true));
    let mut story = Story::new(world.with_client(relay));
    story.calls(BOB, [join("A")]);
    story.at(2_275).inject_for(Partition(NodeId(0)), millis(54_212));
    story.at(34_206).inject_for(Refuses(NodeId(2), Store), millis(59_825));
    story.at(39_945).inject_for(Latency(ALICE, secs(2)), millis(76_558));
    story.at(40_048).calls(BOB, [LINE]);
    story.at(41_248).calls(BOB, [Forget]);
    story.at(54_677).calls(BOB, [join("b")]);
    story.at(58_923).calls(BOB, [LINE]);
    story.at(92_721).calls(ALICE, [join("Ab")]);
    story.assert_promises_hold();
}

#[test]
fn message_that_leaves_after_its_channel_was_forgotten_reaches_the_next_join() {
    forget_and_join_while_a_message_waits(ClientSpec::new());
}

#[test]
fn next_join_gets_that_message_though_the_client_hides_its_own() {
    let alice = ClientSpec::new().configure(|config| config.own_messages(false));
    forget_and_join_while_a_message_waits(alice);
}

fn forget_and_join_while_a_message_waits(alice: ClientSpec) {
    let world = World::new(seed(121_583_663))
        .with_network(Network::shard(66, 5))
        .with_node(node(Nwaku038, 40))
        .with_node(node(GoWaku, 100).without(Store))
        .with_node(node(Nwaku036, 20).database(0))
        .with_client(alice.storage(true))
        .clients(1);
    let mut story = Story::new(world);

    story.at(0).inject_for(TokenBuckets(NodeId(0), LightPush, 1, secs(1)), secs(161));
    story.at(0).inject_for(TokenBuckets(NodeId(2), LightPush, 1, secs(1)), secs(161));
    story.calls(ALICE, [join("A")]);
    story.at(2_000).send(ALICE, batch(52).count(90));
    story.at(10_869).calls(ALICE, [LINE]);
    story.at(27_732).inject_for(Kill(ALICE), millis(15_925));
    story.at(60_184).calls(ALICE, [Forget]);
    story.at(60_992).calls(ALICE, [join("Ab")]);

    story.assert_promises_hold();
}

#[test]
fn earlier_copy_is_found_in_the_store_when_later_ones_are_discarded() {
    let world = World::new(seed(121_582_420)).with_node(node(Ours, 100)).clients(3);
    let mut story = Story::new(world);

    story.at(0).inject_for(Stalls(NodeId(0), Store), millis(74_902));
    story.calls(ALICE, [join("a")]);
    story.at(10_316).calls(ALICE, [LINE]);
    story.at(76_079).inject_for(Discards(NodeId(0)), millis(157_917));

    story.assert_promises_hold();
}

#[test]
fn message_that_every_node_refuses_may_be_sent_again_though_it_is_stored() {
    let bob = ClientSpec::new().configure(|config| config.retries(false));
    let world = World::new(seed(121_575_627))
        .with_network(Network::shard(66, 5))
        .with_node(node(Nwaku036, 40))
        .clients(1)
        .with_client(bob);
    let mut story = Story::new(world);

    story.at(59_050).inject_for(RefusesButDelivers(NodeId(0)), millis(74_555));
    story.at(81_585).calls(BOB, [join("B")]);
    story.at(83_869).calls(BOB, [LINE]);

    story.assert_promises_hold();
}

#[test]
fn member_is_not_idle_while_it_asks_for_a_message_that_a_late_sync_has_named() {
    let world = World::new(seed(121_578_935)).with_node(node(Nwaku036, 2)).clients(3);
    let mut story = Story::new(world);

    story.at(0).inject_for(ClockAhead(BOB, secs(30)), secs(235));
    story.calls(BOB, [join("A")]);
    story.at(27_082).inject_for(Quit(BOB), millis(82));
    story.at(154_371).inject_for(Discards(NodeId(0)), millis(138_007));
    story.at(156_282).calls(BOB, [Leave]);
    story.at(157_056).calls(
        BOB,
        [Join(Membership {
            keys: "b",
            look_back: Some(secs(20)),
            time_to_live: secs(60),
            is_cramped: true,
        })],
    );
    story.at(167_964).calls(BOB, [LINE]);
    story.at(188_178).calls(ALICE, [join("AbC")]);

    story.assert_promises_hold();
}

#[test]
fn earlier_copy_is_found_in_the_store_when_the_client_gets_it_through_late() {
    let world = World::new(seed(918_215_788))
        .with_network(Network::shard(66, 5))
        .with_node(node(Nwaku036, 40).database(0))
        .with_node(node(GoWaku, 40))
        .with_node(node(Nwaku036, 100).database(0))
        .clients(2);
    let mut story = Story::new(world);

    story.calls(ALICE, [join("A")]);
    story.at(32_216).calls(ALICE, [ReplaceKey('B')]);
    story.at(62_448).inject_for(Discards(NodeId(2)), millis(38_807));
    story.at(74_898).calls(ALICE, [Send { count: 17, size: 40 }]);
    story.at(77_045).inject_for(Discards(NodeId(0)), millis(57_878));

    story.assert_promises_hold();
}

#[test]
fn send_that_a_rejoined_channel_takes_up_leaves_only_once_it_is_on_disk() {
    let world = World::new(seed(841_787_580)).nodes(3).clients(1);
    let mut story = Story::new(world.with_client(ClientSpec::new().storage(true)));

    story.at(0).calls(BOB, [join("A")]);
    story.inject_for(SlowDisk(BOB), secs(71));
    story.at(48_175).calls(BOB, [LINE]);
    story.at(48_334).calls(BOB, [Leave]);
    story.at(48_338).calls(BOB, [join("A")]);
    story.at(48_843).inject_for(Kill(BOB), millis(2));

    story.assert_promises_hold();
}
