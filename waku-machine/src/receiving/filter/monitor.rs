//! Decides which Filter peer fails to push the messages that others deliver.
//!
//! The monitor of a shard follows one message at a time, its *sample*, and waits for each peer that
//! holds the topic to push it. So a busy topic costs no more than a slow one, and on a quiet topic
//! no peer is blamed.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::MessageHash;

use crate::boundary::ConnectionId;
use crate::time::Instant;

/// How long a peer has to push the sample. One that is later than this might as well be mute.
const PUSH_TIMEOUT: Duration = Duration::from_secs(8);
/// The least time from one sample to the next, which bounds the work on a busy topic.
const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
/// The same, after a message that could be no sample because no other peer should push it. It is
/// short, since the next message may be on a topic that has more holders.
const UNUSABLE_SAMPLE_INTERVAL: Duration = Duration::from_millis(10);
/// One miss can be a race with the subscription. This many in a row are not.
const MAX_MISSES: u32 = 2;
/// If a peer pushes nothing at all while this many messages come from elsewhere, one miss is
/// enough.
const CONCLUSIVE_MESSAGES: u32 = 4;

/// The message that is being followed.
#[derive(Debug, Serialize, Deserialize)]
struct Sample {
    hash: MessageHash,
    deadline: Instant,
    /// The peers that have yet to push it.
    awaited: Vec<AwaitedPeer>,
    /// How many new messages have been seen since it was taken, itself included.
    new_messages: u32,
}

#[derive(Debug, Serialize, Deserialize)]
struct AwaitedPeer {
    connection: ConnectionId,
    /// Whether it has pushed any other message since the sample was taken.
    has_pushed_another: bool,
}

/// A peer has not pushed the sample in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Miss {
    pub(super) connection: ConnectionId,
    /// Whether there is now enough evidence to replace the peer.
    pub(super) is_conclusive: bool,
}

/// Watches the pushes on one shard.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Monitor {
    sample: Option<Sample>,
    /// No sample is taken before this time.
    next_sample_at: Instant,
    /// How many samples in a row each peer has missed.
    misses: BTreeMap<ConnectionId, u32>,
}

impl Monitor {
    /// Whether [`Self::handle_new_message`] would make a difference. On a busy topic it seldom
    /// does.
    pub(super) fn needs_new_messages(&self, now: Instant) -> bool {
        match &self.sample {
            Some(sample) => sample.new_messages < CONCLUSIVE_MESSAGES,
            None => self.next_sample_at <= now,
        }
    }

    /// A message has been seen for the first time. `expected` names the peers that should push it.
    pub(super) fn handle_new_message(
        &mut self,
        now: Instant,
        hash: MessageHash,
        expected: impl Iterator<Item = ConnectionId>,
    ) {
        if let Some(sample) = &mut self.sample {
            sample.new_messages = sample.new_messages.saturating_add(1);
            return;
        }
        if now < self.next_sample_at {
            return;
        }
        let awaited: Vec<_> = expected
            .map(|connection| AwaitedPeer { connection, has_pushed_another: false })
            .collect();
        if awaited.is_empty() {
            self.next_sample_at = now + UNUSABLE_SAMPLE_INTERVAL;
            return;
        }
        self.next_sample_at = now + SAMPLE_INTERVAL;
        self.sample = Some(Sample { hash, deadline: now + PUSH_TIMEOUT, awaited, new_messages: 1 });
    }

    /// `from` has pushed a message, which need not be new.
    pub(super) fn handle_push(&mut self, from: ConnectionId, hash: &MessageHash) {
        let Some(sample) = &mut self.sample else { return };
        if sample.hash == *hash {
            self.clear_misses(from);
        } else if let Some(peer) = sample.awaited.iter_mut().find(|peer| peer.connection == from) {
            peer.has_pushed_another = true;
        }
    }

    /// Stops waiting for a peer, and forgets its misses. It has pushed the sample, or has stopped
    /// holding our topics.
    pub(super) fn clear_misses(&mut self, connection: ConnectionId) {
        self.misses.remove(&connection);
        let Some(sample) = &mut self.sample else { return };
        sample.awaited.retain(|peer| peer.connection != connection);
        if sample.awaited.is_empty() {
            self.sample = None;
        }
    }

    /// Ends the sample if its time is up, and returns the peers that have missed it.
    pub(super) fn handle_timeout(&mut self, now: Instant) -> Vec<Miss> {
        let Some(sample) = self.sample.take_if(|sample| sample.deadline <= now) else {
            return Vec::new();
        };
        let was_busy = sample.new_messages >= CONCLUSIVE_MESSAGES;
        let mut misses = Vec::new();
        for AwaitedPeer { connection, has_pushed_another } in sample.awaited {
            let in_a_row = self.misses.entry(connection).or_default();
            *in_a_row = in_a_row.saturating_add(1);
            let was_mute = was_busy && !has_pushed_another;
            misses.push(Miss { connection, is_conclusive: *in_a_row >= MAX_MISSES || was_mute });
        }
        misses
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.sample.as_ref().map(|sample| sample.deadline)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::btree_set;
    use proptest::prelude::*;

    use super::*;
    use crate::properties::{at, hash, seeded};

    const LATE: ConnectionId = ConnectionId::outbound(1);
    const MUTE: ConnectionId = ConnectionId::outbound(2);

    #[test]
    fn mute_peer_is_replaced_at_its_second_miss_and_a_late_one_never() {
        let mut monitor = Monitor::default();
        let mut now = Instant::ZERO;
        for (number, is_conclusive) in [(1, false), (2, true)] {
            monitor.handle_new_message(now, hash(number), [LATE, MUTE].into_iter());
            assert_eq!(monitor.handle_timeout(now + PUSH_TIMEOUT / 2), []);
            monitor.handle_push(LATE, &hash(number));
            now = monitor.poll_timeout().unwrap();
            assert_eq!(monitor.handle_timeout(now), [Miss { connection: MUTE, is_conclusive }]);
        }
        assert_eq!(monitor.poll_timeout(), None);
    }

    proptest! {
        #![proptest_config(seeded())]

        /// The model is a prompt peer, one that is late by a fixed time, and a mute one. Messages
        /// are named by the second in which they are published.
        #[test]
        fn only_the_mute_peer_misses_a_sample(
            lateness in 0..8u32,
            published in btree_set(0..60u32, 0..30),
        ) {
            let mut monitor = Monitor::default();
            let mut is_conclusive = BTreeMap::new();
            for second in 0..80 {
                let now = at(second.into());
                if published.contains(&second) {
                    monitor.handle_new_message(now, hash(second), [LATE, MUTE].into_iter());
                }
                if let Some(then) = second.checked_sub(lateness)
                    && published.contains(&then)
                {
                    monitor.handle_push(LATE, &hash(then));
                }
                for miss in monitor.handle_timeout(now) {
                    is_conclusive.insert(miss.connection, miss.is_conclusive);
                }
            }

            prop_assert!(!is_conclusive.contains_key(&LATE));
            prop_assert_eq!(is_conclusive.contains_key(&MUTE), !published.is_empty());
            if published.len() == 1 {
                prop_assert!(!is_conclusive[&MUTE]);
            }
            let span = published.last().zip(published.first()).map(|(last, first)| last - first);
            if span > Some(8) {
                prop_assert!(is_conclusive[&MUTE]);
            }
        }
    }
}
