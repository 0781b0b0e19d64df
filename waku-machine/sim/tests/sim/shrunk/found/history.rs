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
