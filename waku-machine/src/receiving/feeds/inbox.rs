//! Holds one subscription's items until the application takes and acknowledges them.
//!
//! Items are numbered as they come in, but they do not leave in that order: gaps go first, then
//! live messages, then recovered ones. The numbers let the journal ask whether all that had come in
//! by some moment has been acknowledged.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use waku_proto::{MessageHash, Timestamp};

use crate::config::Config;
use crate::ids::FeedId;
use crate::item::{Gap, Item, Received};

/// How many gaps may wait for one feed. A further one widens the last that has its cause, so that
/// an application which does not read can add only one more for each other cause.
const MAX_GAPS_PER_FEED: usize = 8;

/// What storage must remember of a message once the application has acknowledged it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Receipt {
    pub(super) feed: FeedId,
    /// The hash of the message as it arrived.
    pub(super) wire_hash: MessageHash,
    /// The hash under its first timestamp, which differs only for a re-timestamped copy.
    pub(super) hash: MessageHash,
    /// Its place in the order of eviction.
    pub(super) seen_at: Timestamp,
}

impl Receipt {
    pub(super) fn hashes(&self) -> [MessageHash; 2] {
        [self.wire_hash, self.hash]
    }
}

/// Whether the inbox is done with an item as soon as the application takes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Acknowledgement {
    /// It is, since there is no storage to tell.
    NotNeeded,
    /// The item counts as queued until [`Inbox::acknowledge`].
    Awaited,
}

#[derive(Debug, Serialize, Deserialize)]
struct QueuedMessage {
    number: u64,
    receipt: Receipt,
    received: Received,
}

#[derive(Debug, Serialize, Deserialize)]
struct QueuedGap {
    number: u64,
    gap: Gap,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct MessageQueue {
    messages: VecDeque<QueuedMessage>,
    /// The sum of [`size`] over the messages.
    bytes: usize,
}

/// The items of one subscription.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Inbox {
    live: MessageQueue,
    /// Recovered messages have room of their own, so a backlog never displaces live ones.
    recovered: MessageQueue,
    /// The gaps of each feed that has any, oldest first.
    gaps: BTreeMap<FeedId, Vec<QueuedGap>>,
    /// The number that the next item will get.
    next_number: u64,
    /// The messages that the application has taken and not yet acknowledged.
    taken: Vec<Receipt>,
    /// The lowest number among the messages and gaps that it has taken and not yet acknowledged.
    first_taken: Option<u64>,
}

impl Inbox {
    pub(super) fn has_room_for_live(&self, config: &Config) -> bool {
        self.has_room_in(&self.live, config)
    }

    pub(super) fn has_room_for_recovered(&self, config: &Config) -> bool {
        self.has_room_in(&self.recovered, config)
    }

    fn has_room_in(&self, queue: &MessageQueue, config: &Config) -> bool {
        queue.messages.len() + self.taken.len() < config.subscription_messages
            && queue.bytes < config.subscription_bytes
    }

    /// Queues a message, whether there is room or not.
    pub(super) fn push_message(&mut self, receipt: Receipt, received: Received) {
        let queue = if received.recovered { &mut self.recovered } else { &mut self.live };
        queue.bytes += size(&received);
        queue.messages.push_back(QueuedMessage { number: self.next_number, receipt, received });
        self.next_number += 1;
    }

    /// Queues a gap. It is merged into the feed's last one if it continues that. If the feed has too
    /// many, it is merged into the last one with the same cause.
    pub(super) fn push_gap(&mut self, feed: FeedId, gap: Gap) {
        let gaps = self.gaps.entry(feed).or_default();
        let is_full = gaps.len() >= MAX_GAPS_PER_FEED;
        let is_continued = |last: &Gap| last.cause == gap.cause && gap.start <= last.end;
        let to_widen = if is_full {
            gaps.iter_mut().rfind(|queued| queued.gap.cause == gap.cause)
        } else {
            gaps.last_mut().filter(|queued| is_continued(&queued.gap))
        };
        match to_widen {
            Some(QueuedGap { gap: last, .. }) => {
                last.start = last.start.min(gap.start);
                last.end = last.end.max(gap.end);
            }
            None => gaps.push(QueuedGap { number: self.next_number, gap }),
        }
        self.next_number += 1;
    }

    /// Takes a gap if there is one, or else a live message, or else a recovered one.
    pub(super) fn pop(&mut self, acknowledgement: Acknowledgement) -> Option<Item> {
        let is_awaited = acknowledgement == Acknowledgement::Awaited;
        if let Some(QueuedGap { number, gap }) = self.pop_gap() {
            if is_awaited {
                self.note_taken(number);
            }
            return Some(Item::Gap(gap));
        }
        let QueuedMessage { number, receipt, received } = self.pop_message()?;
        if is_awaited {
            self.note_taken(number);
            self.taken.push(receipt);
        }
        Some(Item::Message(received))
    }

    fn pop_gap(&mut self) -> Option<QueuedGap> {
        let mut gaps = self.gaps.first_entry()?;
        let gap = gaps.get_mut().remove(0);
        if gaps.get().is_empty() {
            gaps.remove();
        }
        Some(gap)
    }

    fn pop_message(&mut self) -> Option<QueuedMessage> {
        let queue =
            if self.live.messages.is_empty() { &mut self.recovered } else { &mut self.live };
        let message = queue.messages.pop_front()?;
        queue.bytes -= size(&message.received);
        Some(message)
    }

    fn note_taken(&mut self, number: u64) {
        self.first_taken = Some(self.first_taken.map_or(number, |first| first.min(number)));
    }

    /// Acknowledges every item that has been taken, and returns the receipts of the messages.
    pub(super) fn acknowledge(&mut self) -> Vec<Receipt> {
        self.first_taken = None;
        core::mem::take(&mut self.taken)
    }

    /// The number that the next item will get.
    pub(super) fn next_number(&self) -> u64 {
        self.next_number
    }

    /// Every item with a lower number than this has been taken and acknowledged.
    pub(super) fn first_unacknowledged(&self) -> u64 {
        let queues = [&self.live, &self.recovered].into_iter();
        let messages = queues.filter_map(|queue| queue.messages.front()).map(|first| first.number);
        let gaps = self.gaps.values().filter_map(|gaps| gaps.first()).map(|first| first.number);
        messages.chain(gaps).chain(self.first_taken).min().unwrap_or(self.next_number)
    }

    /// Drops the items that wait for a feed whose topic has been removed.
    pub(super) fn remove_feed(&mut self, feed: FeedId) {
        self.gaps.remove(&feed);
        for queue in [&mut self.live, &mut self.recovered] {
            queue.messages.retain(|message| message.receipt.feed != feed);
            queue.bytes = queue.messages.iter().map(|message| size(&message.received)).sum();
        }
    }

    /// The receipts of all the messages that the application has not acknowledged, taken or not.
    pub(super) fn into_unacknowledged(self) -> impl Iterator<Item = Receipt> {
        let queued = self.live.messages.into_iter().chain(self.recovered.messages);
        queued.map(|message| message.receipt).chain(self.taken)
    }

    /// How many messages wait to be taken.
    pub(super) fn message_count(&self) -> usize {
        self.live.messages.len() + self.recovered.messages.len()
    }

    /// Whether there is nothing to take.
    pub(super) fn is_empty(&self) -> bool {
        self.message_count() == 0 && self.gaps.is_empty()
    }
}

/// The size in bytes of the fields that a sender can make large. The others add a few hundred at
/// most.
fn size(received: &Received) -> usize {
    received.payload().len() + received.message.rate_limit_proof().len()
}

#[cfg(test)]
mod tests {
    use super::Acknowledgement::{Awaited, NotNeeded};
    use super::*;
    use crate::item::GapCause;
    use crate::properties::wall;
    use crate::receiving::arrival::Arrival;
    use crate::receiving::testing::{chat, config, live, shard, stored};

    const FEED: FeedId = FeedId(1);
    const OTHER_FEED: FeedId = FeedId(2);

    fn push(inbox: &mut Inbox, feed: FeedId, arrival: Arrival) -> Item {
        let Arrival { received, wire_hash, timestamp, .. } = arrival;
        let receipt = Receipt { feed, wire_hash, hash: received.hash, seen_at: timestamp };
        inbox.push_message(receipt, received.clone());
        Item::Message(received)
    }

    fn gap(start: u64, end: u64, cause: GapCause) -> Gap {
        Gap::new(shard(), chat(), wall(start)..=wall(end), cause)
    }

    fn take_all(inbox: &mut Inbox) -> Vec<Item> {
        core::iter::from_fn(|| inbox.pop(NotNeeded)).collect()
    }

    #[test]
    fn gaps_leave_first_and_recovered_messages_last() {
        let mut inbox = Inbox::default();
        let recovered = push(&mut inbox, FEED, stored(1));
        let first_live = push(&mut inbox, FEED, live(2));
        let second_live = push(&mut inbox, FEED, live(3));
        let gap = gap(4, 5, GapCause::NoStore);
        inbox.push_gap(FEED, gap.clone());

        assert_eq!(take_all(&mut inbox), [Item::Gap(gap), first_live, second_live, recovered]);
        assert!(inbox.is_empty());
    }

    #[test]
    fn backlog_of_recovered_messages_takes_no_room_from_live_ones() {
        let config = config().subscription_capacity(2, 1000);
        let mut inbox = Inbox::default();
        push(&mut inbox, FEED, stored(1));
        push(&mut inbox, FEED, stored(2));

        assert!(!inbox.has_room_for_recovered(&config));
        assert!(inbox.has_room_for_live(&config));
    }

    #[test]
    fn bytes_take_room_until_their_message_is_taken() {
        let config = config().subscription_capacity(100, live(1).received.payload().len());
        let mut inbox = Inbox::default();
        push(&mut inbox, FEED, live(1));
        assert!(!inbox.has_room_for_live(&config));

        inbox.pop(NotNeeded);

        assert!(inbox.has_room_for_live(&config));
    }

    #[test]
    fn message_that_awaits_its_acknowledgement_still_takes_room() {
        let config = config().subscription_capacity(1, 1000);
        let mut inbox = Inbox::default();
        push(&mut inbox, FEED, live(1));

        inbox.pop(Awaited);
        assert!(!inbox.has_room_for_live(&config));

        assert_eq!(inbox.acknowledge().len(), 1);
        assert!(inbox.has_room_for_live(&config));
    }

    #[test]
    fn item_that_was_overtaken_holds_back_the_acknowledged_number() {
        let mut inbox = Inbox::default();
        push(&mut inbox, FEED, stored(1));
        push(&mut inbox, FEED, live(2));

        inbox.pop(Awaited);
        inbox.acknowledge();
        assert_eq!(inbox.first_unacknowledged(), 0);

        inbox.pop(Awaited);
        assert_eq!(inbox.first_unacknowledged(), 0);

        inbox.acknowledge();
        assert_eq!(inbox.first_unacknowledged(), inbox.next_number());
    }

    #[test]
    fn overlapping_gaps_are_merged_only_if_they_have_the_same_cause() {
        let mut inbox = Inbox::default();
        inbox.push_gap(FEED, gap(10, 20, GapCause::NoStore));
        inbox.push_gap(FEED, gap(15, 30, GapCause::NoStore));
        inbox.push_gap(FEED, gap(25, 40, GapCause::Overflow));

        let expected = [gap(10, 30, GapCause::NoStore), gap(25, 40, GapCause::Overflow)];
        assert_eq!(take_all(&mut inbox), expected.map(Item::Gap));
    }

    #[test]
    fn gaps_beyond_the_limit_widen_the_last_one() {
        let mut inbox = Inbox::default();
        for second in 1..=20 {
            inbox.push_gap(FEED, gap(second, second, GapCause::Overflow));
        }

        let items = take_all(&mut inbox);

        assert_eq!(items.len(), MAX_GAPS_PER_FEED);
        assert_eq!(items.last(), Some(&Item::Gap(gap(8, 20, GapCause::Overflow))));
    }

    #[test]
    fn removing_a_feed_drops_its_items_and_frees_their_room() {
        let config = config().subscription_capacity(100, 2 * live(1).received.payload().len());
        let mut inbox = Inbox::default();
        push(&mut inbox, FEED, live(1));
        inbox.push_gap(FEED, gap(2, 3, GapCause::NoStore));
        let other = push(&mut inbox, OTHER_FEED, live(4));

        inbox.remove_feed(FEED);

        assert!(inbox.has_room_for_live(&config));
        assert_eq!(take_all(&mut inbox), [other]);
    }
}
