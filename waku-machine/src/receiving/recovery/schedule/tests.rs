use super::*;
use crate::ids::RecoveryId;
use crate::item::{GapCause, Item};
use crate::properties::{at, secs, wall};
use crate::receiving::recovery::testing::{A, B, FakeStores};
use crate::receiving::testing::{Harness, Subscribed, chat, config, gap, shard};

/// The schedule of a shard with one feed, which is subscribed to at second 0.
struct Shard {
    harness: Harness,
    subscribed: Subscribed,
    stores: FakeStores,
    schedule: Schedule,
    /// The tasks that have begun, and have not been completed.
    running: Vec<RecoveryId>,
    last_task: u64,
}

impl Shard {
    fn new(stores: FakeStores) -> Self {
        let mut harness = Harness::new(config());
        let subscribed = harness.subscribe(chat());
        let schedule = Schedule::new(at(0), Upkeep::Prompt, shard());
        let mut shard =
            Self { harness, subscribed, stores, schedule, running: Vec::new(), last_task: 0 };
        shard.drive_at(0);
        shard
    }

    /// A shard with two Stores, whose feed has been live and complete since second 1.
    fn caught_up() -> Self {
        let mut shard = Self::new(FakeStores::connected(&[A, B]));
        shard.harness.set_live(chat(), true);
        assert_eq!(shard.fetch_times(0..=1), [1]);
        shard
    }

    /// Drives the schedule as recovery does. Returns true if a fetch has begun for the feed.
    fn drive_at(&mut self, second: u64) -> bool {
        self.harness.set_time(second);
        let Harness { cx, feeds } = &mut self.harness;
        for id in feeds.take_recovery_needs(&cx.config).suspected_feeds {
            self.schedule.handle_suspected_gap(at(second), id, feeds.get(id).unwrap().coverage());
        }
        let margin = cx.config.timestamp_margin();
        let gaps = self.schedule.report_if_unserved(cx.now, margin, &self.stores, feeds);
        feeds.apply_recovery_changes(cx, gaps);

        let is_due = !self.schedule.take_due(at(second), cx.upkeep, &self.stores, feeds).is_empty();
        if is_due {
            self.last_task += 1;
            self.running.push(RecoveryId(self.last_task));
            self.harness.begin_fetch(self.subscribed.feed, RecoveryId(self.last_task));
        }
        is_due
    }

    fn complete_fetches(&mut self) {
        for task in self.running.drain(..) {
            self.harness.complete_fetch(self.subscribed.feed, task);
        }
    }

    /// Drives the schedule in each of these seconds, and lists those in which a fetch has begun.
    /// Each fetch is completed at once.
    fn fetch_times(&mut self, seconds: impl Iterator<Item = u64>) -> Vec<u64> {
        let mut times = Vec::new();
        for second in seconds {
            if self.drive_at(second) {
                times.push(second);
                self.complete_fetches();
            }
        }
        times
    }

    fn suspect_gap_at(&mut self, second: u64) {
        self.harness.set_time(second);
        self.harness.suspect_gap(chat(), wall(second));
    }

    fn take_items(&mut self) -> Vec<Item> {
        self.harness.take_all(self.subscribed)
    }
}

#[test]
fn feed_without_a_suspected_gap_is_compared_just_under_once_a_minute() {
    let mut shard = Shard::caught_up();

    // The first of these follows up the start of the subscription.
    assert_eq!(shard.fetch_times(2..220), [23, 84, 145, 206]);
}

#[test]
fn routine_comparison_wakes_the_client_only_at_the_end_of_its_slack() {
    let mut shard = Shard::caught_up();
    shard.fetch_times(2..30);

    assert_eq!(shard.schedule.poll_timeout(at(30)), Some(at(84) + ROUTINE_SLACK));
}

#[test]
fn suspected_gap_of_a_live_feed_is_fetched_after_a_moment_and_again_22_seconds_later() {
    let mut shard = Shard::caught_up();
    shard.fetch_times(2..30);

    shard.suspect_gap_at(30);
    assert!(!shard.drive_at(30));

    assert_eq!(shard.schedule.poll_timeout(at(30)), Some(at(30) + RECOVERY_DELAY));
    assert_eq!(shard.fetch_times(31..80), [31, 53]);
}

#[test]
fn gaps_that_follow_each_other_start_a_fetch_only_every_two_seconds() {
    let mut shard = Shard::caught_up();

    shard.suspect_gap_at(1);

    assert_eq!(shard.fetch_times(1..5), [3]);
}

#[test]
fn feed_that_is_not_live_is_polled_every_five_seconds() {
    let mut shard = Shard::new(FakeStores::connected(&[A]));

    assert_eq!(shard.fetch_times(1..18), [5, 10, 15]);
}

#[test]
fn poll_waits_for_a_store_to_connect_and_wakes_nobody_meanwhile() {
    let mut shard = Shard::new(FakeStores::connected(&[]).with_absent(&[A]));
    assert_eq!(shard.fetch_times(1..18), []);
    assert_eq!(shard.schedule.poll_timeout(at(18)), Some(at(61) + ROUTINE_SLACK));

    shard.stores = FakeStores::connected(&[A]);

    assert!(shard.drive_at(18));
}

#[test]
fn routine_comparison_is_skipped_while_the_stores_are_away() {
    let mut shard = Shard::caught_up();
    shard.stores = FakeStores::connected(&[]).with_absent(&[A, B]);
    assert_eq!(shard.fetch_times(2..70), []);

    shard.stores = FakeStores::connected(&[A]);

    assert_eq!(shard.fetch_times(70..130), [84]);
}

#[test]
fn comparison_on_request_keeps_the_minimum_interval() {
    let mut shard = Shard::caught_up();

    shard.schedule.compare_soon(at(1));

    assert_eq!(shard.fetch_times(1..70), [3, 23]);
}

#[test]
fn second_fetch_waits_for_the_first_while_every_store_is_penalized() {
    let mut shard = Shard::caught_up();
    shard.stores = FakeStores::connected(&[A, B]).with_penalized(&[A, B]);
    assert!(shard.drive_at(61));

    shard.suspect_gap_at(70);
    assert_eq!(shard.fetch_times(70..80), []);

    shard.complete_fetches();
    assert_eq!(shard.fetch_times(80..90), [81]);
}

#[test]
fn second_fetch_runs_beside_the_first_while_some_store_works() {
    let mut shard = Shard::caught_up();
    shard.stores = FakeStores::connected(&[A, B]).with_penalized(&[A]);
    assert!(shard.drive_at(61));

    shard.suspect_gap_at(70);

    assert_eq!(shard.fetch_times(70..80), [71]);
}

#[test]
fn shard_that_no_node_serves_is_reported_after_two_minutes_online() {
    let mut shard = Shard::new(FakeStores::connected(&[]));
    shard.fetch_times(1..120);
    assert_eq!(shard.take_items(), []);

    shard.drive_at(120);

    assert_eq!(shard.take_items(), [gap(0, 155, GapCause::NoStore)]);
    assert_eq!(shard.schedule.report_unserved_at, Some(at(120) + secs(120)));
}

#[test]
fn shard_is_not_reported_as_unserved_while_we_are_offline() {
    let mut shard = Shard::new(FakeStores::offline());

    shard.fetch_times(1..300);

    assert_eq!(shard.take_items(), []);
}
