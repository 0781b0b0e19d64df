//! Decides when a message gets its stamp, and when another.

use core::time::Duration;

use waku_proto::{MessageHash, Timestamp, WakuMessage};

use super::Entry;
use crate::restamp;
use crate::time::{Instant, Now};

/// Well above the wait for storage, and well below what Stores allow.
const STALE: Duration = Duration::from_secs(5);
/// A proof takes time and quota, and the next would take as long.
const STALE_WITH_PROOF: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug)]
pub(in crate::sending) struct Stamp {
    /// Of the message as it goes out now.
    pub(in crate::sending) hash: MessageHash,
    /// Of the message under its first stamp.
    pub(in crate::sending) first_hash: MessageHash,
    pub(super) at: Instant,
    /// It has not been transmitted, so another can take its place unnoticed.
    is_unused: bool,
}

impl Entry {
    /// Whether the message needs a stamp, or a new one, before it is transmitted.
    pub(in crate::sending) fn needs_stamp(&self, now: Now) -> bool {
        self.stamp.is_none()
            || self.has_stale_stamp(now)
            || self.in_round && self.absences > 0 && self.can_restamp(now)
    }

    /// Whether its stamp has waited for storage, and then for a peer, and has never gone out.
    pub(in crate::sending) fn has_stale_stamp(&self, now: Now) -> bool {
        let is_unused = self.stamp.is_some_and(|stamp| stamp.is_unused) && !self.is_stamp_fixed;
        is_unused && self.age(now) >= if self.has_proof() { STALE_WITH_PROOF } else { STALE }
    }

    pub(in crate::sending) fn apply_stamp(&mut self, now: Instant, time: Timestamp) -> Stamp {
        if self.has_proof() && !self.is_stamp_fixed {
            self.message = self.message.clone().with_rate_limit_proof(&[][..]);
        }
        if self.stamp.is_some_and(|stamp| !stamp.is_unused) {
            self.message = restamp::copy(&self.message, time);
            self.restamps_left -= 1;
            (self.is_inherited, self.lost_a_reply, self.is_stored) = (false, false, false);
            self.publishes = 0;
            for attempt in &mut self.attempts {
                (attempt.reached, attempt.took, attempt.tries) = (false, false, 0);
            }
        } else if !self.is_stamp_fixed {
            self.message = self.message.clone().with_timestamp(time);
        }
        self.seal(now, true)
    }

    pub(super) fn seal(&mut self, at: Instant, is_unused: bool) -> Stamp {
        let hash = self.message.hash(&self.topic);
        let first_hash = restamp::original(&self.message).map_or(hash, |it| it.hash(&self.topic));
        *self.stamp.insert(Stamp { hash, first_hash, at, is_unused })
    }

    pub(super) fn use_stamp(&mut self) {
        self.stamp = self.stamp.map(|stamp| Stamp { is_unused: false, ..stamp });
        if self.in_round {
            self.absences = 0;
        }
    }

    /// Returns true if the message has never reached any node.
    pub(super) fn forget_unsent_stamp(&mut self) -> bool {
        let is_untransmitted = !self.is_inherited && self.attempts.iter().all(|it| !it.reached);
        if is_untransmitted && !self.may_have_gone_out {
            self.stamp = None;
        }
        is_untransmitted
    }

    pub(super) fn can_restamp(&self, now: Now) -> bool {
        self.restamps_left > 0 && self.age(now) >= WakuMessage::STAMP_TOLERANCE
    }

    fn age(&self, now: Now) -> Duration {
        let stamp = self.message.timestamp().unwrap_or_default();
        // A clock that was set back leaves a stamp in the future, which Stores refuse as well.
        now.wall.since(stamp).max(stamp.since(now.wall))
    }
}
