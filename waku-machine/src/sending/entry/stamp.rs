//! Decides when a message gets its stamp, and when another.

use core::time::Duration;

use waku_proto::{MessageHash, Timestamp, WakuMessage};

use super::{Attempt, Entry, Reach};
use crate::restamp;
use crate::time::{Instant, Now};

/// A stamp that has not gone out is replaced at this age, which is well above the wait for storage.
const STALE: Duration = Duration::from_secs(3);
/// A proof takes time and quota, and the next would take as long.
const STALE_WITH_PROOF: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug)]
pub(in crate::sending) struct Stamp {
    /// Of the message as it goes out now.
    pub(in crate::sending) hash: MessageHash,
    /// Of the message under its first stamp.
    pub(in crate::sending) first_hash: MessageHash,
    pub(in crate::sending) at: Instant,
    /// It was given before a restart, so any peer may have had it.
    pub(super) is_inherited: bool,
}

impl Entry {
    /// Takes up a message that may have gone out before a restart.
    pub(in crate::sending) fn inherit(&mut self, now: Instant) {
        self.stamp = Some(Stamp { is_inherited: true, ..self.describe_stamp(now) });
        self.reach = Reach::MayHaveGoneOut;
    }

    /// Whether it has no stamp, or one that has grown stale without reaching any node. Another can
    /// then take its place unnoticed.
    pub(in crate::sending) fn needs_stamp(&self, now: Now) -> bool {
        let stale = if self.has_proof() { STALE_WITH_PROOF } else { STALE };
        let is_stale = |stamp: Stamp| {
            // The monotonic clock may have stood still in sleep.
            let by_wall_clock = now.wall.since(self.message.timestamp().unwrap_or_default());
            now.mono.since(stamp.at).max(by_wall_clock) >= stale
                || self.is_too_old(now, Duration::ZERO)
        };
        self.stamp.is_none_or(|stamp| !self.is_stamp_fixed && !self.has_left() && is_stale(stamp))
    }

    /// Whether its stamp has gone out, would be too old for Stores after a further `transfer`, and
    /// may be replaced if they lack it.
    pub(in crate::sending) fn wants_new_stamp(&self, now: Now, transfer: Duration) -> bool {
        self.restamps_left > 0 && self.has_left() && self.is_too_old(now, transfer)
    }

    pub(in crate::sending) fn apply_stamp(&mut self, now: Instant, time: Timestamp) -> Stamp {
        if !self.is_stamp_fixed {
            if self.has_proof() {
                self.message = self.message.clone().with_rate_limit_proof(&[][..]);
            }
            if self.has_left() {
                self.message = restamp::with_new_timestamp(&self.message, time);
                self.restamps_left = self.restamps_left.saturating_sub(1);
                self.attempts.iter_mut().for_each(Attempt::handle_new_stamp);
                self.mesh.publishes = 0;
                self.mesh.sound_publishes = 0;
                self.evidence.handle_new_stamp();
            } else {
                self.message = self.message.clone().with_timestamp(time);
            }
        }
        *self.stamp.insert(self.describe_stamp(now))
    }

    pub(super) fn is_restamped(&self) -> bool {
        self.stamp.is_some_and(|stamp| stamp.hash != stamp.first_hash)
    }

    /// Whether any node may have read the present stamp.
    fn has_left(&self) -> bool {
        self.mesh.publishes > 0 || self.has_left_by_other_ways()
    }

    /// The same, leaving out what gossipsub has been given in this run.
    pub(super) fn has_left_by_other_ways(&self) -> bool {
        self.stamp.is_some_and(|stamp| stamp.is_inherited)
            || self.attempts.iter().any(Attempt::may_have_it)
    }

    fn describe_stamp(&self, at: Instant) -> Stamp {
        let hash = self.message.hash(&self.topic);
        let first_hash = restamp::original(&self.message).map_or(hash, |it| it.hash(&self.topic));
        Stamp { hash, first_hash, at, is_inherited: false }
    }

    /// A clock that was set back or corrected shows that a stamp was in the future when it was given,
    /// which Stores refuse as well.
    fn is_too_old(&self, now: Now, transfer: Duration) -> bool {
        let (stamp, arrival) = (self.message.timestamp().unwrap_or_default(), now.wall + transfer);
        let age = self.stamp.map_or(Duration::ZERO, |stamp| now.mono.since(stamp.at));
        arrival.since(stamp).max(stamp.since(arrival - age)) >= WakuMessage::STAMP_TOLERANCE
    }
}
