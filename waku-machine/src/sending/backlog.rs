//! Decides how far a producer that can wait may run ahead of the network.
//!
//! It may queue enough to keep every node and the link busy, and no more. The rest waits with the
//! producer, where no time to live is running.

use alloc::collections::BTreeMap;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::PubsubTopic;

use crate::capacity::is_bulk;
use crate::time::Instant;

/// This many messages may wait even when nothing is known of the network. At the slowest pace that
/// nwaku's limit per second can impose, they leave within a quarter of a minute.
const MIN_MESSAGES: usize = 8;
/// No more than this many may wait. That fills the LightPush streams of six nodes, with some to
/// follow.
const MAX_MESSAGES: usize = 64;
/// Beyond the minimum, as many may wait as nodes have accepted in the last one to two such periods.
/// So what waits leaves within seconds.
const PERIOD: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Tally {
    messages: usize,
    bytes: usize,
}

/// What waits on one shard. Small messages overtake bulk ones, so the two are counted apart.
#[derive(Debug, Default, Serialize, Deserialize)]
struct ShardBacklog {
    small: Tally,
    bulk: Tally,
}

impl ShardBacklog {
    /// The tally in which a message of `size` bytes counts.
    fn tally(&self, size: usize) -> Tally {
        if is_bulk(size) { self.bulk } else { self.small }
    }

    fn tally_mut(&mut self, size: usize) -> &mut Tally {
        if is_bulk(size) { &mut self.bulk } else { &mut self.small }
    }

    fn is_empty(&self) -> bool {
        self.small.messages == 0 && self.bulk.messages == 0
    }
}

/// Counts the messages that no node has accepted yet, and how fast nodes accept them.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Backlog {
    shards: BTreeMap<PubsubTopic, ShardBacklog>,
    /// When the present [`PERIOD`] began.
    period_start: Instant,
    accepted_in_period: usize,
    /// How many messages counted as recently accepted when the present period began.
    accepted_before_period: usize,
    /// A message has expired without being accepted, and none has been accepted since.
    is_stalled: bool,
}

impl Backlog {
    pub(super) fn insert(&mut self, topic: &PubsubTopic, size: usize) {
        let tally = self.shards.entry(topic.clone()).or_default().tally_mut(size);
        tally.messages += 1;
        tally.bytes += size;
    }

    pub(super) fn remove(&mut self, topic: &PubsubTopic, size: usize) {
        let Some(shard) = self.shards.get_mut(topic) else { return };
        let tally = shard.tally_mut(size);
        tally.messages -= 1;
        tally.bytes -= size;
        if shard.is_empty() {
            self.shards.remove(topic);
        }
    }

    /// A node has accepted a message for the first time.
    pub(super) fn handle_accepted(&mut self, now: Instant) {
        if self.period_start + PERIOD <= now {
            self.accepted_before_period = self.recently_accepted(now);
            self.accepted_in_period = 0;
            self.period_start = now;
        }
        self.accepted_in_period += 1;
        self.is_stalled = false;
    }

    /// A message has expired, and no node has accepted it.
    pub(super) fn handle_expiry(&mut self) {
        self.is_stalled = true;
    }

    /// Whether a whole time to live has passed in vain. Holding a producer back would then only
    /// make the rest of its messages fail a few at a time, each after a further time to live.
    pub(super) fn is_stalled(&self) -> bool {
        self.is_stalled
    }

    /// Whether a further message of `size` bytes should wait, if `window` bytes may be in flight.
    /// There is always room for one message in flight and one behind it.
    pub(super) fn is_full(
        &self,
        now: Instant,
        topic: &PubsubTopic,
        size: usize,
        window: usize,
    ) -> bool {
        let Some(shard) = self.shards.get(topic) else { return false };
        let tally = shard.tally(size);
        let max_messages = (MIN_MESSAGES + self.recently_accepted(now)).min(MAX_MESSAGES);
        let fills_the_link = tally.messages >= 2 && tally.bytes > window;
        tally.messages >= max_messages || fills_the_link
    }

    fn recently_accepted(&self, now: Instant) -> usize {
        let period_age = now.since(self.period_start);
        if period_age < PERIOD {
            self.accepted_in_period + self.accepted_before_period
        } else if period_age < PERIOD * 2 {
            self.accepted_in_period
        } else {
            0
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::at;
    use crate::sending::testing::shard;

    const WINDOW: usize = 100_000;

    /// Queues messages of `size` bytes until the backlog is full, and returns how many it took.
    fn fill(backlog: &mut Backlog, now: Instant, size: usize) -> usize {
        let mut count = 0;
        while !backlog.is_full(now, &shard(), size, WINDOW) {
            backlog.insert(&shard(), size);
            count += 1;
        }
        count
    }

    #[test]
    fn room_grows_with_what_nodes_accept_and_shrinks_when_they_stop() {
        for (now, room) in [(at(11), MIN_MESSAGES + 20), (at(20), MIN_MESSAGES)] {
            let mut backlog = Backlog::default();
            for _ in 0..20 {
                backlog.handle_accepted(at(10));
            }
            assert_eq!(fill(&mut backlog, now, 100), room);
        }
    }

    #[test]
    fn bulk_is_bounded_by_the_link_and_leaves_room_for_small_messages() {
        let mut backlog = Backlog::default();
        assert_eq!(fill(&mut backlog, at(0), 150_000), 2);
        assert_eq!(fill(&mut backlog, at(0), 100), MIN_MESSAGES);
    }
}
