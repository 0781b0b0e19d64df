//! Works out how wrong our clock is, from repeated requests for the newest message of a shard.
//!
//! If the newest timestamp is far ahead of our clock, that shows at once that we are behind. If it
//! is far in the past, the shard may only be quiet. It shows that we are ahead only if the message
//! has appeared between two requests, since it was then stored after the first of them.
//!
//! Each offset here is what must be added to our clock to get the time of the senders' clocks.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::{PeerId, Timestamp};

use crate::clock::Offset;

/// How many Stores' answers are kept. It leaves room for every Store that a survey may ask.
const MAX_STORES: usize = 8;
/// A clock that is behind is put forward by no more than this beyond its sure error. It is half of
/// what Stores tolerate. A clock that stays behind shows in the next message, but one that has been
/// put too far forward may never show on a quiet shard.
const MAX_GUESS_FORWARD: Duration = Duration::from_secs(10);

/// One Store's answer to one request for its newest message.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Sample {
    /// When the request was sent, by our clock.
    pub(super) asked_at: Timestamp,
    /// When the answer arrived, by our clock.
    pub(super) answered_at: Timestamp,
    /// The timestamp of the newest message, or `None` if the Store has no message.
    pub(super) newest: Option<Timestamp>,
}

/// What the Stores agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// Our clock is within the tolerance.
    Right,
    /// Our clock is outside the tolerance.
    Wrong {
        /// Adding this to our clock gives about the network's time.
        offset: Offset,
        /// Our clock is off by this much or more.
        at_least: Duration,
    },
    /// Too few Stores have shown the same.
    Unknown,
}

/// The limits that one Store's answers put on the offset.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Bounds {
    last_sample: Sample,
    /// The offset is at least this, because the newest message was sent before the answer arrived.
    lower: Option<Offset>,
    /// The offset is at most this, because the newest message was not there for an earlier request.
    upper: Option<Offset>,
}

/// What one Store's answers say about our clock.
#[derive(Clone, Copy, Debug)]
enum Vote {
    Behind(ClockError),
    Ahead(ClockError),
    Right,
}

/// How wrong one Store shows our clock to be. A larger sure error sorts later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct ClockError {
    /// Our clock is off by this much or more.
    at_least: Duration,
    /// The best guess at the offset.
    offset: Offset,
}

impl Bounds {
    fn add(&mut self, sample: Sample) {
        if let Some(newest) = sample.newest {
            let lower = Some(Offset::between(sample.answered_at, newest));
            let is_new_message = self.last_sample.newest < Some(newest);
            if is_new_message {
                self.upper = Some(Offset::between(self.last_sample.asked_at, newest));
                self.lower = lower;
            } else {
                self.lower = self.lower.max(lower);
            }
        }
        self.last_sample = sample;
    }

    /// Returns `None` if the answers show nothing, as on a shard that is empty or quiet.
    fn vote(&self, tolerance: Duration) -> Option<Vote> {
        let lower = self.lower?;
        let offset = self.upper.map_or(lower, |upper| lower.midpoint(upper));
        let surely_behind_by = lower.forward();
        let surely_ahead_by = self.upper.map_or(Duration::ZERO, Offset::back);
        let at_most_ahead_by = lower.back();

        if surely_behind_by > tolerance {
            let offset = offset.min(lower.with_size(surely_behind_by + MAX_GUESS_FORWARD));
            Some(Vote::Behind(ClockError { at_least: surely_behind_by, offset }))
        } else if surely_ahead_by > tolerance {
            Some(Vote::Ahead(ClockError { at_least: surely_ahead_by, offset }))
        } else if at_most_ahead_by <= tolerance {
            Some(Vote::Right)
        } else {
            None
        }
    }
}

/// What each Store has shown so far.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Estimate {
    by_store: BTreeMap<PeerId, Bounds>,
}

impl Estimate {
    pub(super) fn add(&mut self, store: PeerId, sample: Sample) {
        if let Some(bounds) = self.by_store.get_mut(&store) {
            bounds.add(sample);
            return;
        }
        if self.by_store.len() == MAX_STORES {
            self.by_store.pop_first();
        }
        let lower = sample.newest.map(|newest| Offset::between(sample.answered_at, newest));
        self.by_store.insert(store, Bounds { last_sample: sample, lower, upper: None });
    }

    /// What at least `quorum` Stores agree on. An error of up to `tolerance` counts as none.
    pub(super) fn verdict(&self, quorum: usize, tolerance: Duration) -> Verdict {
        let quorum = quorum.max(1);
        let mut behind = Vec::new();
        let mut ahead = Vec::new();
        let mut right = 0;
        for vote in self.by_store.values().filter_map(|bounds| bounds.vote(tolerance)) {
            match vote {
                Vote::Behind(error) => behind.push(error),
                Vote::Ahead(error) => ahead.push(error),
                Vote::Right => right += 1,
            }
        }
        match agreed_error(behind, quorum).or_else(|| agreed_error(ahead, quorum)) {
            Some(ClockError { at_least, offset }) => Verdict::Wrong { offset, at_least },
            None if right >= quorum => Verdict::Right,
            None => Verdict::Unknown,
        }
    }
}

/// The largest of `errors` that `quorum` of them reach, if there are that many.
fn agreed_error(mut errors: Vec<ClockError>, quorum: usize) -> Option<ClockError> {
    errors.sort_unstable_by_key(|error| Reverse(*error));
    errors.get(quorum - 1).copied()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::{peer, secs, wall};

    /// Two Stores answer at once, when our clock shows `now`, with these newest timestamps. Returns
    /// the verdict after that.
    fn round(estimate: &mut Estimate, now: u64, newest_by_store: [u64; 2]) -> Verdict {
        for (store, newest) in [peer(1), peer(2)].into_iter().zip(newest_by_store) {
            let newest = Some(wall(newest));
            estimate.add(store, Sample { asked_at: wall(now), answered_at: wall(now), newest });
        }
        estimate.verdict(2, secs(20))
    }

    #[test]
    fn timestamp_in_the_future_shows_at_once_that_we_are_behind() {
        let verdict = round(&mut Estimate::default(), 1000, [1600, 1600]);

        let offset = Offset::between(wall(1000), wall(1600));
        assert_eq!(verdict, Verdict::Wrong { offset, at_least: secs(600) });
    }

    #[test]
    fn long_time_between_two_rounds_does_not_put_the_clock_far_ahead() {
        let mut estimate = Estimate::default();
        round(&mut estimate, 1000, [390, 390]);
        let verdict = round(&mut estimate, 1120, [1720, 1720]);

        let offset = Offset::between(wall(1120), wall(1730));
        assert_eq!(verdict, Verdict::Wrong { offset, at_least: secs(600) });
    }

    #[test]
    fn timestamp_within_the_tolerance_shows_that_we_are_right() {
        assert_eq!(round(&mut Estimate::default(), 1000, [1019, 1019]), Verdict::Right);
    }

    #[test]
    fn old_timestamp_on_a_quiet_shard_shows_nothing() {
        let mut estimate = Estimate::default();
        round(&mut estimate, 1000, [390, 390]);
        assert_eq!(round(&mut estimate, 1004, [390, 390]), Verdict::Unknown);
    }

    #[test]
    fn old_timestamp_that_appears_between_two_rounds_shows_that_we_are_ahead() {
        let mut estimate = Estimate::default();
        round(&mut estimate, 1000, [390, 390]);
        let verdict = round(&mut estimate, 1004, [402, 402]);

        // The message is taken to have been sent halfway between the rounds.
        let offset = Offset::between(wall(1002), wall(402));
        assert_eq!(verdict, Verdict::Wrong { offset, at_least: secs(598) });
    }

    #[test]
    fn one_store_of_two_decides_nothing() {
        assert_eq!(round(&mut Estimate::default(), 1000, [999, 9000]), Verdict::Unknown);
    }
}
