use super::*;
use crate::item::{GapCause, Item};
use crate::properties::wall;
use crate::receiving::arrival::Arrival;
use crate::receiving::changes::{Recipient, RecoveryEvent};
use crate::receiving::testing::{
    Harness, Subscribed, chat, config, gap, live, message, pushed, stored, topic,
};
use crate::restamp;

const TASK: RecoveryId = RecoveryId(1);

fn item(arrival: Arrival) -> Item {
    Item::Message(arrival.received)
}

impl Harness {
    /// Subscribes to the chat topic, which is then live and has no suspected gap.
    fn subscribe_and_catch_up(&mut self) -> Subscribed {
        let subscribed = self.subscribe(chat());
        self.set_live(chat(), true);
        self.fetch(subscribed.feed, []);
        subscribed
    }

    /// Runs a whole fetch, in which the Stores have `messages`.
    fn fetch(&mut self, feed: FeedId, messages: impl IntoIterator<Item = Arrival>) {
        self.begin_fetch(feed, TASK);
        for arrival in messages {
            let recipient = Recipient { feed, is_in_scope: true };
            self.feeds.deliver_stored(&mut self.cx, &arrival, [recipient].into_iter());
        }
        self.complete_fetch(feed, TASK);
    }

    fn feed(&self, subscribed: Subscribed) -> &Feed {
        self.feeds.get(subscribed.feed).unwrap()
    }

    fn take_notifications(&mut self) -> Vec<Notification> {
        core::iter::from_fn(|| self.cx.notifications.pop()).collect()
    }
}

mod delivery {
    use super::*;

    #[test]
    fn message_is_delivered_once_however_it_arrives() {
        let mut harness = Harness::new(config());
        let chat = harness.subscribe(chat());

        assert!(harness.deliver(chat.feed, live(1)));
        assert!(!harness.deliver(chat.feed, live(1)));
        harness.fetch(chat.feed, [stored(1), stored(2)]);

        assert_eq!(harness.take_all(chat), [item(live(1)), item(stored(2))]);
    }

    #[test]
    fn retimestamped_copy_is_the_same_message_and_is_known_by_both_hashes() {
        let mut harness = Harness::new(config());
        let chat = harness.subscribe(chat());
        let copy = pushed(restamp::with_new_timestamp(&message(1), wall(30)));

        harness.deliver(chat.feed, live(1));
        harness.deliver(chat.feed, copy.clone());

        assert_eq!(harness.take_all(chat), [item(live(1))]);
        assert_eq!(harness.feed(chat).seen_timestamp(&copy.wire_hash), Some(wall(30)));
    }

    #[test]
    fn own_message_can_be_hidden_and_is_then_not_fetched_either() {
        let mut harness = Harness::new(config().own_messages(false));
        let chat = harness.subscribe(chat());
        let mut ours = live(1);
        ours.received.ours = true;

        harness.deliver(chat.feed, ours);

        assert_eq!(harness.take_all(chat), []);
        assert_eq!(harness.feed(chat).seen_timestamp(&live(1).wire_hash), Some(wall(1)));
    }

    #[test]
    fn application_is_told_to_read_only_when_the_inbox_was_empty() {
        let mut harness = Harness::new(config());
        let chat = harness.subscribe(chat());

        harness.deliver(chat.feed, live(1));
        assert_eq!(harness.take_notifications(), [Notification::Readable(chat.id)]);

        harness.deliver(chat.feed, live(2));
        assert_eq!(harness.take_notifications(), []);
    }

    #[test]
    fn subscription_is_live_only_while_all_its_topics_are() {
        let mut harness = Harness::new(config());
        let both = harness.subscribe_to(Interest::new([chat(), topic(1)]));

        harness.set_live(chat(), true);
        assert_eq!(harness.take_notifications(), []);
        harness.set_live(topic(1), true);
        assert_eq!(harness.take_notifications(), [Notification::Live(both.id)]);
        harness.set_live(chat(), false);
        assert_eq!(harness.take_notifications(), [Notification::Interrupted(both.id)]);
    }

    #[test]
    fn time_that_has_just_been_reported_as_a_gap_is_not_reported_again() {
        let mut harness = Harness::new(config());
        let chat = harness.subscribe(chat());
        let no_store = |start, end| RecoveryEvent::Gap {
            range: TimeRange { start: wall(start), end: wall(end) },
            cause: GapCause::NoStore,
        };
        harness.apply(chat.feed, no_store(10, 20));
        assert_eq!(harness.take_all(chat), [gap(10, 20, GapCause::NoStore)]);

        harness.apply(chat.feed, no_store(12, 18));
        harness.apply(chat.feed, no_store(15, 30));

        let [Item::Gap(rest)] = &harness.take_all(chat)[..] else { panic!("expected one gap") };
        assert_eq!(rest.start, wall(20) + Duration::from_nanos(1));
        assert_eq!(rest.end, wall(30));
    }
}

mod overflow {
    use super::*;

    /// At second 100, a subscription with room for one message has the message of second 99.
    fn full(config: Config) -> (Harness, Subscribed) {
        let mut harness = Harness::new(config.subscription_capacity(1, 1000));
        let chat = harness.subscribe_and_catch_up();
        harness.set_time(100);
        harness.deliver(chat.feed, live(99));
        (harness, chat)
    }

    #[test]
    fn message_that_finds_the_subscription_full_is_fetched_later_without_a_gap() {
        let (mut harness, chat) = full(config());

        assert!(!harness.deliver(chat.feed, live(100)));
        assert!(harness.feed(chat).coverage().has_suspected_gap());
        assert_eq!(harness.take_all(chat), [item(live(99))]);

        harness.set_time(200);
        harness.fetch(chat.feed, [stored(99), stored(100)]);
        assert_eq!(harness.take_all(chat), [item(stored(100))]);
    }

    #[test]
    fn overflowed_message_becomes_a_gap_once_the_stores_have_had_their_time_and_lack_it() {
        let (mut harness, chat) = full(config());
        harness.deliver(chat.feed, live(100));
        harness.take_all(chat);

        harness.set_time(134);
        harness.fetch(chat.feed, []);
        assert_eq!(harness.take_all(chat), []);

        harness.set_time(135);
        harness.fetch(chat.feed, []);
        assert_eq!(harness.take_all(chat), [gap(100, 100, GapCause::Overflow)]);
        assert!(!harness.feeds.has_overflow(chat.feed));
    }

    #[test]
    fn message_that_no_store_keeps_becomes_a_gap_at_once() {
        let (mut harness, chat) = full(config());

        harness.deliver(chat.feed, pushed(message(100).with_ephemeral(true)));
        harness.deliver(chat.feed, live(500));

        let gaps = [gap(100, 100, GapCause::Overflow), gap(500, 500, GapCause::Overflow)];
        assert_eq!(harness.take_all(chat)[..2], gaps);
        assert!(!harness.feed(chat).coverage().has_suspected_gap());
    }

    #[test]
    fn duplicate_that_finds_the_subscription_full_is_no_loss() {
        let (mut harness, chat) = full(config());

        harness.deliver(chat.feed, live(99));

        assert!(!harness.feeds.has_overflow(chat.feed));
        assert!(!harness.feed(chat).coverage().has_suspected_gap());
    }

    #[test]
    fn message_that_there_is_no_room_to_note_becomes_a_gap_at_once() {
        let (mut harness, chat) = full(config().dedup_capacity(1));

        for second in 100..=110 {
            harness.deliver(chat.feed, live(second));
        }

        assert_eq!(harness.take_all(chat), [gap(110, 110, GapCause::Overflow), item(live(99))]);
    }
}

mod memory {
    use super::*;

    #[test]
    fn busy_feed_gives_up_its_hashes_before_a_quiet_one() {
        let mut harness = Harness::new(config().dedup_capacity(4));
        let quiet = harness.subscribe(topic(1));
        let busy = harness.subscribe(chat());
        harness.deliver(quiet.feed, live(1));

        for second in 2..=10 {
            harness.deliver(busy.feed, live(second));
        }

        assert_eq!(harness.feeds.remembered_hashes(), 4);
        assert_eq!(harness.feed(quiet).seen_timestamp(&live(1).wire_hash), Some(wall(1)));
        assert_eq!(harness.feed(busy).dedup_floor(), wall(7));
    }

    #[test]
    fn message_whose_hash_was_forgotten_is_not_taken_from_a_store_again() {
        let mut harness = Harness::new(config().dedup_capacity(2));
        let chat = harness.subscribe(chat());
        for second in 1..=3 {
            harness.deliver(chat.feed, live(second));
        }
        harness.take_all(chat);

        harness.fetch(chat.feed, [stored(1), stored(4)]);

        assert_eq!(harness.take_all(chat), [item(stored(4))]);
    }

    #[test]
    fn live_messages_that_fill_half_the_memory_ask_for_one_early_comparison() {
        let config = config().dedup_capacity(4);
        let mut harness = Harness::new(config.clone());
        let chat = harness.subscribe(chat());
        harness.deliver(chat.feed, stored(1));
        harness.deliver(chat.feed, live(2));
        assert!(!harness.feeds.take_recovery_needs(&config).must_compare_early);

        harness.deliver(chat.feed, live(3));

        assert!(harness.feeds.take_recovery_needs(&config).must_compare_early);
        assert!(!harness.feeds.take_recovery_needs(&config).must_compare_early);
    }
}

mod storage {
    use super::*;

    #[test]
    fn saved_position_passes_a_message_only_once_it_is_acknowledged() {
        let mut harness = Harness::with_storage(config());
        let chat = harness.subscribe_and_catch_up();
        harness.set_time(100);
        harness.fetch(chat.feed, [stored(50)]);

        harness.take_all(chat);
        assert_eq!(harness.feed(chat).saved_position, Position { clock: wall(0), anchor: wall(0) });

        harness.feeds.acknowledge(&harness.cx, chat.id);
        assert_eq!(harness.feed(chat).saved_position.clock, wall(100));
    }

    #[test]
    fn next_subscription_gets_again_only_what_was_not_acknowledged() {
        let mut harness = Harness::with_storage(config());
        let first = harness.subscribe_and_catch_up();
        harness.deliver(first.feed, live(1));
        harness.take_all(first);
        harness.feeds.acknowledge(&harness.cx, first.id);
        harness.deliver(first.feed, live(2));
        harness.take_all(first);
        harness.feeds.unsubscribe(&mut harness.cx, first.id);

        let second = harness.subscribe(chat());
        harness.fetch(second.feed, [stored(1), stored(2)]);

        assert_eq!(harness.take_all(second), [item(stored(2))]);
    }
}
