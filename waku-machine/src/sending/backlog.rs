//! Decides how far a producer that can wait may run ahead of the network.
//!
//! It may queue enough to keep every node and the link busy, and no more. The rest waits with the
//! producer, where no time to live is running.

use alloc::collections::BTreeMap;
use core::time::Duration;

use waku_proto::PubsubTopic;

use crate::capacity::is_bulk;
use crate::time::Instant;

/// This many may wait even when nothing is known of the network. At the slowest pace that nwaku's
/// limit per second can impose, they leave within a quarter of a minute.
const MIN_MESSAGES: usize = 8;
/// Enough for the streams of six nodes, and some.
const MAX_MESSAGES: usize = 64;
/// Beyond the minimum, as many may wait as nodes have taken in the last one to two such periods.
const PERIOD: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    messages: usize,
    bytes: usize,
}

/// The messages that no node has taken yet. Small ones overtake bulk, so the two count apart.
#[derive(Debug, Default)]
pub(super) struct Backlog {
    shards: BTreeMap<PubsubTopic, [Tally; 2]>,
    period_start: Instant,
    taken_in_period: usize,
    taken_in_last_period: usize,
    /// A message has expired untaken, and none has been taken since.
    is_hopeless: bool,
}

impl Backlog {
    pub(super) fn insert(&mut self, topic: &PubsubTopic, size: usize) {
        let tally = &mut self.shards.entry(topic.clone()).or_default()[class(size)];
        tally.messages += 1;
        tally.bytes += size;
    }

    pub(super) fn remove(&mut self, topic: &PubsubTopic, size: usize) {
        let Some(tallies) = self.shards.get_mut(topic) else { return };
        tallies[class(size)].messages -= 1;
        tallies[class(size)].bytes -= size;
        if tallies.iter().all(|tally| tally.messages == 0) {
            self.shards.remove(topic);
        }
    }

    pub(super) fn handle_taken(&mut self, now: Instant) {
        if self.period_start + PERIOD <= now {
            self.taken_in_last_period = self.recently_taken(now);
            self.taken_in_period = 0;
            self.period_start = now;
        }
        self.taken_in_period += 1;
        self.is_hopeless = false;
    }

    pub(super) fn handle_expiry(&mut self) {
        self.is_hopeless = true;
    }

    /// Whether a whole time to live has passed in vain. Waiting would then only make the rest of a
    /// file fail a few lines at a time.
    pub(super) fn is_hopeless(&self) -> bool {
        self.is_hopeless
    }

    /// Whether a further message of `size` bytes should wait, when `window` bytes may be in flight.
    /// There is always room for one in flight and one behind it.
    pub(super) fn is_full(
        &self,
        now: Instant,
        topic: &PubsubTopic,
        size: usize,
        window: usize,
    ) -> bool {
        let tally = self.shards.get(topic).map(|it| it[class(size)]).unwrap_or_default();
        let most_messages = (MIN_MESSAGES + self.recently_taken(now)).min(MAX_MESSAGES);
        tally.messages >= most_messages || tally.messages >= 2 && tally.bytes > window
    }

    fn recently_taken(&self, now: Instant) -> usize {
        match now.since(self.period_start) {
            age if age < PERIOD => self.taken_in_period + self.taken_in_last_period,
            age if age < PERIOD * 2 => self.taken_in_period,
            _ => 0,
        }
    }
}

fn class(size: usize) -> usize {
    usize::from(is_bulk(size))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::at;

    /// Queues messages of `size` until it is full, and returns how many it took.
    fn fill(backlog: &mut Backlog, now: Instant, size: usize) -> usize {
        let (topic, mut count) = ("shard".parse().unwrap(), 0);
        while !backlog.is_full(now, &topic, size, 100_000) {
            backlog.insert(&topic, size);
            count += 1;
        }
        count
    }

    #[test]
    fn room_grows_with_what_nodes_take_and_shrinks_when_they_stop() {
        for (now, room) in [(at(11), MIN_MESSAGES + 20), (at(20), MIN_MESSAGES)] {
            let mut backlog = Backlog::default();
            (0..20).for_each(|_| backlog.handle_taken(at(10)));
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
