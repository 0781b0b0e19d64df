//! Runs that once broke a promise of a channel.

use waku_sim::Membership;
use waku_sim::RoomCall::{self, *};

use super::*;

const LINE: RoomCall = Send { count: 1, size: 40 };
/// A message of three pieces.
const PHOTO: RoomCall = Send { count: 1, size: 300_000 };

fn join(keys: &'static str) -> RoomCall {
    Join(Membership::new(keys))
}

/// One node, and Alice and Bob with storage, who join the room with these keys.
fn room(of_alice: &'static str, of_bob: &'static str) -> Story {
    let client = || ClientSpec::new().storage(true);
    let world = World::new(seed(1)).nodes(1).with_client(client()).with_client(client());
    let mut story = Story::new(world);
    story.calls(ALICE, [join(of_alice)]);
    story.calls(BOB, [join(of_bob)]);
    story
}

impl Story {
    /// Makes all these calls before the client can act on any.
    fn calls(&mut self, client: ClientId, calls: impl IntoIterator<Item = RoomCall>) {
        for call in calls {
            self.world.call_in_room(client, call);
        }
    }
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
