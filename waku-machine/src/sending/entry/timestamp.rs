//! Decides when a message gets its timestamp, and when it gets another.
//!
//! Stores keep a message only if its timestamp is within 20 s of their clock, so a message is
//! timestamped only when it is about to leave. As long as no node has read it, its timestamp can be
//! replaced unnoticed. After that a new timestamp makes a new message for the network, which
//! carries the first timestamp in its `meta`. That is called re-timestamping; see [`restamp`].

use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::{Bytes, MessageHash, Timestamp, WakuMessage};

use super::{Attempt, Entry, Reach};
use crate::restamp;
use crate::time::{Instant, Now};

/// A timestamp that no node has read is replaced at this age, which is well above the longest wait
/// for storage.
const STALE_AGE: Duration = Duration::from_secs(3);
/// The same for a message with an RLN proof. A new timestamp needs a new proof, which costs quota
/// and would take as long as the last one.
const STALE_AGE_WITH_PROOF: Duration = Duration::from_secs(15);

/// What is known of a message once it has a timestamp.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(in crate::sending) struct Timestamped {
    /// The hash of the message as it goes out now.
    pub(in crate::sending) hash: MessageHash,
    /// The hash of the message under the first timestamp that went out. The application and our
    /// receivers know it by this one.
    pub(in crate::sending) first_hash: MessageHash,
    /// When it was given its present timestamp, or was restored with it.
    pub(in crate::sending) at: Instant,
    /// The timestamp was given before a restart, so any peer may have had the message from us.
    is_from_earlier_run: bool,
}

impl Entry {
    /// The hash of the message as it goes out now, once it is timestamped.
    pub(in crate::sending) fn hash(&self) -> Option<MessageHash> {
        self.timestamped.map(|timestamped| timestamped.hash)
    }

    /// The hash of the message under its first timestamp, once it is timestamped.
    pub(in crate::sending) fn first_hash(&self) -> Option<MessageHash> {
        self.timestamped.map(|timestamped| timestamped.first_hash)
    }

    pub(in crate::sending) fn is_retimestamped(&self) -> bool {
        self.hash() != self.first_hash()
    }

    pub(super) fn is_from_earlier_run(&self) -> bool {
        self.timestamped.is_some_and(|timestamped| timestamped.is_from_earlier_run)
    }

    /// Takes up a message that was timestamped before a restart, and so may have gone out.
    pub(in crate::sending) fn restore_timestamp(&mut self, now: Instant) {
        self.timestamped = Some(Timestamped { is_from_earlier_run: true, ..self.describe(now) });
        self.reach = Reach::MayHaveGoneOut;
    }

    /// Whether it has not been timestamped yet, or its timestamp has grown stale before any node
    /// has read it.
    pub(in crate::sending) fn needs_timestamp(&self, now: Now) -> bool {
        let Some(timestamped) = self.timestamped else { return true };
        if self.is_timestamp_fixed || self.has_left() || self.proof.is_outlasting_rate_limit() {
            return false;
        }
        // The monotonic clock may have stood still while the device slept, so both clocks count.
        let age = now
            .mono
            .since(timestamped.at + self.proof.head_start)
            .max(now.wall.since(self.timestamp()));
        let stale_age = if self.has_proof() { STALE_AGE_WITH_PROOF } else { STALE_AGE };
        age >= stale_age || self.would_stores_refuse_timestamp(now, Duration::ZERO)
    }

    /// Whether a proof that takes `time` comes when the timestamp is to be replaced.
    pub(super) fn is_too_long_for_a_proof(&self, time: Duration) -> bool {
        time >= self.proof.head_start + STALE_AGE_WITH_PROOF
    }

    /// Nodes that check RLN proofs allow a timestamp to be off by as much as Stores do.
    pub(super) fn would_nodes_refuse_timestamp(&self, now: Now) -> bool {
        self.would_stores_refuse_timestamp(now, Duration::ZERO)
    }

    /// Whether nodes that check RLN proofs would refuse its timestamp, and that cannot be replaced
    /// unnoticed.
    pub(in crate::sending) fn is_bound_to_refused_timestamp(&self, now: Now) -> bool {
        (self.is_timestamp_fixed || self.has_left()) && self.would_nodes_refuse_timestamp(now)
    }

    /// Whether it may be re-timestamped, and is not known to have got through without that.
    pub(in crate::sending) fn is_worth_a_new_timestamp(&self) -> bool {
        self.new_timestamps_left > 0 && !(self.is_accepted() && self.evidence.is_stored())
    }

    /// Whether it should be re-timestamped if the Stores lack it. That is so if it has gone out,
    /// and a further copy that took `transfer` to arrive would be too old for them.
    pub(in crate::sending) fn wants_new_timestamp(&self, now: Now, transfer: Duration) -> bool {
        self.new_timestamps_left > 0
            && self.has_left()
            && self.would_stores_refuse_timestamp(now, transfer)
    }

    /// Gives the message `timestamp`, unless the application has chosen one, and works out its
    /// hashes. Only the outbox calls this, because it finds messages by hash.
    pub(in crate::sending) fn set_timestamp(
        &mut self,
        now: Instant,
        timestamp: Timestamp,
    ) -> Timestamped {
        if !self.is_timestamp_fixed && !self.has_preferred_timestamp_near(timestamp) {
            // A proof is valid for one timestamp only.
            if self.has_proof() {
                self.attach_proof(Bytes::new());
            }
            self.proof.handle_new_timestamp();
            if self.has_left() {
                self.retimestamp(timestamp);
            } else {
                self.message = self.message.clone().with_timestamp(timestamp);
            }
        }
        let timestamped = self.describe(now);
        self.timestamped = Some(timestamped);
        timestamped
    }

    /// Puts the application's preferred timestamp into a message that is not timestamped yet.
    pub(in crate::sending) fn prefer_timestamp(&mut self, timestamp: Timestamp) {
        if !self.is_timestamp_fixed {
            self.message = self.message.clone().with_timestamp(timestamp);
        }
    }

    /// An RLN message id has been taken for our own timestamp, which may be in another epoch.
    fn has_preferred_timestamp_near(&self, ours: Timestamp) -> bool {
        let is_near = |theirs: Timestamp| theirs.since(ours).max(ours.since(theirs)) < STALE_AGE;
        self.timestamped.is_none()
            && !self.proof.has_taken_an_id()
            && self.message.timestamp().is_some_and(is_near)
    }

    /// Turns the message into one that no node and no Store has seen.
    fn retimestamp(&mut self, timestamp: Timestamp) {
        self.message = restamp::with_new_timestamp(&self.message, timestamp);
        self.new_timestamps_left = self.new_timestamps_left.saturating_sub(1);
        for attempt in &mut self.attempts {
            attempt.handle_new_timestamp();
        }
        self.mesh.reset_publishes();
        self.evidence.handle_new_timestamp();
    }

    /// The timestamp that the message carries. It is meaningful only once it is timestamped.
    pub(in crate::sending) fn timestamp(&self) -> Timestamp {
        self.message.timestamp().unwrap_or_default()
    }

    /// Whether any node may have read the message under its present timestamp.
    pub(super) fn has_left(&self) -> bool {
        self.mesh.has_published() || self.has_left_by_other_ways()
    }

    /// As [`Self::has_left`], but leaving out what gossipsub has been given in this run.
    pub(super) fn has_left_by_other_ways(&self) -> bool {
        self.is_from_earlier_run() || self.attempts.iter().any(Attempt::may_have_it)
    }

    /// Describes the message as it is now.
    fn describe(&self, now: Instant) -> Timestamped {
        let hash = self.message.hash(&self.topic);
        let original = restamp::original(&self.message);
        let first_hash = original.map_or(hash, |original| original.hash(&self.topic));
        Timestamped { hash, first_hash, at: now, is_from_earlier_run: false }
    }

    /// Whether the timestamp is too far from the Stores' clocks, for a copy that takes `transfer`
    /// to arrive. It is usually too old. But if our clock has been set back or corrected since, it
    /// may turn out to have been in the future when it was given, and Stores refuse that as well.
    fn would_stores_refuse_timestamp(&self, now: Now, transfer: Duration) -> bool {
        let arrival = now.wall + transfer;
        let behind = arrival.since(self.timestamp());

        let timestamped_at = self.timestamped.map_or(now.mono, |timestamped| timestamped.at);
        let first_arrival = arrival - now.mono.since(timestamped_at);
        let ahead = self.timestamp().since(first_arrival);

        behind.max(ahead) >= WakuMessage::STAMP_TOLERANCE
    }
}

#[cfg(test)]
mod tests {
    use waku_proto::Status;

    use super::*;
    use crate::properties::{at, both, peer, secs, wall};
    use crate::sending::entry::MAX_NEW_TIMESTAMPS;
    use crate::sending::testing::{send_copy, timestamped_entry};

    #[test]
    fn stale_timestamp_that_no_node_has_read_is_replaced_unnoticed() {
        let mut entry = timestamped_entry();
        send_copy(&mut entry, peer(1), Status::TooManyRequests);
        assert!(!entry.needs_timestamp(both(2)));
        assert!(entry.needs_timestamp(both(3)));

        entry.set_timestamp(at(3), wall(3));

        assert!(!entry.is_retimestamped());
        assert_eq!(entry.new_timestamps_left, MAX_NEW_TIMESTAMPS);
    }

    #[test]
    fn message_that_has_gone_out_is_retimestamped_and_keeps_its_first_hash() {
        let mut entry = timestamped_entry();
        let first_hash = entry.hash();
        send_copy(&mut entry, peer(1), Status::Ok);
        assert!(!entry.wants_new_timestamp(both(15), secs(0)));
        assert!(entry.wants_new_timestamp(both(15), secs(5)));

        entry.set_timestamp(at(20), wall(20));

        assert!(entry.is_retimestamped());
        assert_eq!(entry.first_hash(), first_hash);
        assert_eq!(entry.new_timestamps_left, MAX_NEW_TIMESTAMPS - 1);
        assert!(entry.is_witness(&peer(1)));
    }

    #[test]
    fn preferred_timestamp_is_used_only_while_it_is_fresh() {
        for (leaves_at, expected) in [(2, 0), (3, 3)] {
            let mut entry = timestamped_entry();
            entry.timestamped = None;
            entry.prefer_timestamp(wall(0));

            entry.set_timestamp(at(leaves_at), wall(leaves_at));

            assert_eq!(entry.timestamp(), wall(expected));
            send_copy(&mut entry, peer(1), Status::Ok);
            assert!(entry.wants_new_timestamp(both(30), secs(0)));
        }
    }

    #[test]
    fn preferred_timestamp_gives_way_to_that_of_a_message_id() {
        let mut entry = timestamped_entry();
        entry.timestamped = None;
        entry.prefer_timestamp(wall(0));
        entry.take_message_id(wall(1), 7);

        entry.set_timestamp(at(1), wall(1));

        assert_eq!(entry.message_id(), Some(7));
    }

    #[test]
    fn timestamp_turns_out_to_be_in_the_future_when_the_clock_is_set_back() {
        let mut entry = timestamped_entry();
        send_copy(&mut entry, peer(1), Status::Ok);

        assert!(entry.wants_new_timestamp(Now::new(at(1), wall(1) - secs(60)), secs(0)));
    }

    #[test]
    fn proof_keeps_a_timestamp_longer_and_is_dropped_with_it() {
        let mut entry = timestamped_entry();
        entry.attach_proof("proof".into());
        assert!(!entry.needs_timestamp(both(14)));
        assert!(entry.needs_timestamp(both(15)));

        entry.set_timestamp(at(15), wall(15));

        assert!(!entry.has_proof());
    }
}
