//! Works out how wrong our clock is, from repeated questions for the newest message of a shard.
//!
//! A newest stamp far ahead of our clock shows at once that we are behind. One far in the past may
//! only mean a quiet shard. It shows that we are ahead once a newer message has come between two
//! questions, since that was stored after the first.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::{PeerId, Timestamp};

use crate::clock::Offset;

const MAX_STORES: usize = 8;

/// One Store's answer, with the times of the question and the answer by our clock.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub(super) asked_at: Timestamp,
    pub(super) answered_at: Timestamp,
    pub(super) newest: Option<Timestamp>,
}

/// What one Store has shown of the offset from our clock to the senders'.
#[derive(Clone, Copy, Debug)]
struct Bounds {
    last: Sample,
    at_least: Option<Offset>,
    at_most: Option<Offset>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// Our clock is within the tolerance.
    Right,
    /// Adding `offset` to our clock gives about the network's time. It is off by `at_least` or more.
    Wrong {
        offset: Offset,
        at_least: Duration,
    },
    Unknown,
}

#[derive(Debug, Default)]
pub(super) struct Estimate(BTreeMap<PeerId, Bounds>);

impl Estimate {
    pub(super) fn add(&mut self, store: PeerId, sample: Sample) {
        let before = self.0.remove(&store);
        let mut at_most = before.and_then(|bounds| bounds.at_most);
        let mut at_least = before.and_then(|bounds| bounds.at_least);
        if let Some(newest) = sample.newest {
            if let Some(Bounds { last, .. }) = before.filter(|it| it.last.newest < Some(newest)) {
                at_most = Some(Offset::between(last.asked_at, newest));
                at_least = None;
            }
            at_least = at_least.max(Some(Offset::between(sample.answered_at, newest)));
        }
        if self.0.len() == MAX_STORES {
            self.0.pop_first();
        }
        self.0.insert(store, Bounds { last: sample, at_least, at_most });
    }

    /// What at least `quorum` Stores agree on.
    pub(super) fn verdict(&self, quorum: usize, tolerance: Duration) -> Verdict {
        let estimate = |bounds: &Bounds| {
            let at_least = bounds.at_least?;
            Some(bounds.at_most.map_or(at_least, |at_most| at_least.midpoint(at_most)))
        };
        let (mut behind, mut ahead, mut right) = (Vec::new(), Vec::new(), 0);
        for bounds in self.0.values() {
            let (Some(at_least), Some(offset)) = (bounds.at_least, estimate(bounds)) else {
                continue;
            };
            let surely_ahead = bounds.at_most.unwrap_or_default().back();
            if at_least.forward() > tolerance {
                behind.push((at_least.forward(), offset));
            } else if surely_ahead > tolerance {
                ahead.push((surely_ahead, offset));
            } else if at_least.back() <= tolerance {
                right += 1;
            }
        }
        for mut votes in [behind, ahead] {
            votes.sort_unstable_by(|a, b| b.cmp(a));
            if let Some(&(at_least, offset)) = votes.get(quorum.saturating_sub(1)) {
                return Verdict::Wrong { offset, at_least };
            }
        }
        if right >= quorum.max(1) { Verdict::Right } else { Verdict::Unknown }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::{peer, secs, wall};

    /// The verdict of two Stores after rounds of questions: the time, and each one's newest stamp.
    fn verdict(rounds: &[(u64, [u64; 2])]) -> Verdict {
        let mut estimate = Estimate::default();
        for &(now, stamps) in rounds {
            for (store, stamp) in (0..).map(peer).zip(stamps) {
                let (asked_at, answered_at) = (wall(now), wall(now));
                estimate.add(store, Sample { asked_at, answered_at, newest: Some(wall(stamp)) });
            }
        }
        estimate.verdict(2, secs(20))
    }

    fn wrong(from: u64, to: u64, at_least: u64) -> Verdict {
        Verdict::Wrong { offset: Offset::between(wall(from), wall(to)), at_least: secs(at_least) }
    }

    #[test]
    fn stamp_in_the_future_shows_at_once_that_we_are_behind() {
        assert_eq!(verdict(&[(1000, [1600, 1600])]), wrong(1000, 1600, 600));
        assert_eq!(verdict(&[(1000, [1019, 1019])]), Verdict::Right);
    }

    #[test]
    fn old_stamp_shows_that_we_are_ahead_only_if_it_is_new_in_the_store() {
        assert_eq!(verdict(&[(1000, [390, 390]), (1004, [390, 390])]), Verdict::Unknown);
        assert_eq!(verdict(&[(1000, [390, 390]), (1004, [402, 402])]), wrong(1002, 402, 598));
    }

    #[test]
    fn one_store_decides_nothing() {
        assert_eq!(verdict(&[(1000, [999, 9000])]), Verdict::Unknown);
    }
}
