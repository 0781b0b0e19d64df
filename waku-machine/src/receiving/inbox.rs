//! Holds one subscription's items until the application takes and acknowledges them.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;

use waku_proto::{MessageHash, Timestamp};

use crate::config::Config;
use crate::ids::FeedId;
use crate::item::{Gap, Item, Received};

/// Gap reports that wait for one topic. Further ones widen the last.
const MAX_GAPS_PER_FEED: usize = 8;

/// What must be remembered of a message once the application has it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Receipt {
    pub(super) feed: FeedId,
    /// On the wire, and under its first stamp.
    pub(super) hashes: [MessageHash; 2],
    pub(super) age: Timestamp,
}

#[derive(Debug, Default)]
struct Queue {
    items: VecDeque<(u64, Receipt, Received)>,
    bytes: usize,
}

#[derive(Debug, Default)]
pub(super) struct Inbox {
    live: Queue,
    recovered: Queue,
    gaps: BTreeMap<FeedId, Vec<(u64, Gap)>>,
    /// Items are numbered as they come in.
    next_number: u64,
    unacknowledged: Vec<Receipt>,
    oldest_unacknowledged: Option<u64>,
}

impl Inbox {
    /// Recovered messages have room of their own, so a backlog never displaces live ones.
    pub(super) fn has_room(&self, config: &Config, recovered: bool) -> bool {
        let queue = if recovered { &self.recovered } else { &self.live };
        queue.items.len() + self.unacknowledged.len() < config.subscription_messages
            && queue.bytes < config.subscription_bytes
    }

    pub(super) fn push(&mut self, receipt: Receipt, received: Received) {
        let queue = if received.recovered { &mut self.recovered } else { &mut self.live };
        queue.bytes += weight(&received);
        queue.items.push_back((self.next_number, receipt, received));
        self.next_number += 1;
    }

    pub(super) fn push_gap(&mut self, feed: FeedId, gap: Gap) {
        let gaps = self.gaps.entry(feed).or_default();
        let is_full = gaps.len() == MAX_GAPS_PER_FEED;
        match gaps.last_mut() {
            Some((_, last)) if is_full || last.cause == gap.cause && gap.start <= last.end => {
                (last.start, last.end) = (last.start.min(gap.start), last.end.max(gap.end));
            }
            _ => gaps.push((self.next_number, gap)),
        }
        self.next_number += 1;
    }

    /// Gaps come first, then live messages, then the backlog. With `track`, the item counts as
    /// queued until [`Self::acknowledge`].
    pub(super) fn pop(&mut self, track: bool) -> Option<Item> {
        let (number, item) = if let Some(mut gaps) = self.gaps.first_entry() {
            let (number, gap) = gaps.get_mut().remove(0);
            if gaps.get().is_empty() {
                gaps.remove();
            }
            (number, Item::Gap(gap))
        } else {
            let queue =
                if self.live.items.is_empty() { &mut self.recovered } else { &mut self.live };
            let (number, receipt, received) = queue.items.pop_front()?;
            queue.bytes -= weight(&received);
            self.unacknowledged.extend(track.then_some(receipt));
            (number, Item::Message(received))
        };
        if track {
            self.oldest_unacknowledged =
                Some(self.oldest_unacknowledged.map_or(number, |it| it.min(number)));
        }
        Some(item)
    }

    pub(super) fn acknowledge(&mut self) -> Vec<Receipt> {
        self.oldest_unacknowledged = None;
        core::mem::take(&mut self.unacknowledged)
    }

    /// The number that the next item will get.
    pub(super) fn mark(&self) -> u64 {
        self.next_number
    }

    /// Every item numbered below this has been taken and acknowledged.
    pub(super) fn settled(&self) -> u64 {
        let queues = [&self.live, &self.recovered].map(|queue| queue.items.front().map(|it| it.0));
        let gaps = self.gaps.values().map(|gaps| gaps.first().map(|it| it.0));
        let waiting = queues.into_iter().chain(gaps).chain([self.oldest_unacknowledged]);
        waiting.flatten().fold(self.next_number, u64::min)
    }

    /// Drops what waits for a topic that has been removed.
    pub(super) fn forget(&mut self, feed: FeedId) {
        self.gaps.remove(&feed);
        for queue in [&mut self.live, &mut self.recovered] {
            queue.items.retain(|(_, receipt, _)| receipt.feed != feed);
            queue.bytes = queue.items.iter().map(|(_, _, received)| weight(received)).sum();
        }
    }

    /// The messages that the application has not acknowledged.
    pub(super) fn into_receipts(self) -> impl Iterator<Item = Receipt> {
        let queued = self.live.items.into_iter().chain(self.recovered.items);
        queued.map(|(_, receipt, _)| receipt).chain(self.unacknowledged)
    }

    pub(super) fn messages(&self) -> usize {
        self.live.items.len() + self.recovered.items.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.messages() == 0 && self.gaps.is_empty()
    }
}

/// The bytes of a message whose number a sender can choose, to within a few hundred.
fn weight(received: &Received) -> usize {
    received.payload().len() + received.message.rate_limit_proof().len()
}
