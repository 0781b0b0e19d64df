//! What time it is on the network, as far as that can be known.
//!
//! No node tells the time. But a Store keeps a message only if its timestamp is within 20 s of the
//! Store's own clock, so every stored timestamp shows a time that the network has reached. No
//! sender can shift that by more than those 20 s, and no single Store can while a second one
//! answers.
//!
//! The client goes by the corrected time, which is the device's wall clock plus a correction. This
//! module holds that correction, and notices timestamps that cast suspicion on it. `clock_check`
//! then decides whether to change it. The device's clock itself is never set.

mod offset;

use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::{PeerId, PubsubTopic, Timestamp, WakuMessage};

pub(crate) use self::offset::Offset;
use crate::time::{Instant, Now};

/// A timestamp that is further than this from the corrected time is a reason to check the clock.
/// Stores allow 20 s, and a message takes a moment more to reach us.
const MAX_PLAUSIBLE_SKEW: Duration = Duration::from_secs(25);
/// A jump that leaves the device's clock this near to the corrected time means that the user has
/// set it right. Someone who sets a clock by hand sets it to the minute.
const SET_RIGHT_TOLERANCE: Duration = Duration::from_secs(60);
/// A Store's bound is ignored once another Store has shown a timestamp this much more recently.
/// Otherwise a Store that has gone would hold the second highest bound down for ever.
const BOUND_LIFETIME: Duration = Duration::from_secs(300);
/// How many Stores' bounds are kept. Two are needed, and the rest allow for Stores that come and
/// go.
const MAX_BOUNDS: usize = 8;
/// The monotonic clock is taken to be off by up to one part in this many, which is far more than a
/// working quartz clock drifts.
const DRIFT_DIVISOR: u32 = 1000;

/// A monotonic reading from which it can be told whether the device has slept since. The monotonic
/// clock may stand still during sleep, so it cannot measure a time that includes one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Moment {
    mono: Instant,
    /// How often the wall clock had jumped by then.
    jumps: u64,
}

/// What one Store has shown of the network's time: at `observed_at`, that was `time` or later.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct LowerBound {
    store: PeerId,
    time: Timestamp,
    observed_at: Instant,
    /// When this Store last showed any timestamp, even one that did not raise the bound.
    renewed_at: Instant,
}

impl LowerBound {
    /// Carries the bound over to an earlier or a later instant. Drift is always taken to lower it.
    fn time_at(&self, instant: Instant) -> Timestamp {
        if instant >= self.observed_at {
            let later_by = instant.since(self.observed_at);
            self.time + (later_by - later_by / DRIFT_DIVISOR)
        } else {
            let earlier_by = self.observed_at.since(instant);
            self.time - (earlier_by + earlier_by / DRIFT_DIVISOR)
        }
    }
}

/// A reason to compare our clock with the Stores of a shard.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Suspicion {
    /// The shard on which something was noticed.
    pub(crate) shard: PubsubTopic,
    /// Whether Stores are not keeping our own messages. If false, we have only seen an implausible
    /// timestamp on another message.
    pub(crate) are_timestamps_refused: bool,
}

/// The device's clocks, and what the network has shown about them.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct NetworkClock {
    /// The latest reading of the device's own clocks.
    device: Now,
    /// What is added to the device's wall clock to get the corrected time.
    correction: Offset,
    /// Whether the device's clock has jumped since the last correction, which may then no longer
    /// fit. A clock that was set during sleep looks just like a longer or a shorter sleep.
    is_correction_stale: bool,
    /// How often the wall clock has jumped.
    jumps: u64,
    /// One bound for each Store, in the order in which they were last renewed.
    bounds: Vec<LowerBound>,
    /// A reason to check the clock that the engine has not taken yet.
    suspicion: Option<Suspicion>,
}

/// The device's clocks and their correction.
impl NetworkClock {
    pub(crate) fn new(device: Now) -> Self {
        Self {
            device,
            correction: Offset::ZERO,
            is_correction_stale: false,
            jumps: 0,
            bounds: Vec::new(),
            suspicion: None,
        }
    }

    /// The latest reading of the device's own clocks, without the correction.
    pub(crate) fn device(&self) -> Now {
        self.device
    }

    /// The corrected time, which is the time that the client goes by.
    pub(crate) fn now(&self) -> Now {
        Now::new(self.device.mono, self.correction.apply(self.device.wall))
    }

    /// The present, in the form that [`Self::lower_bound`] takes.
    pub(crate) fn moment(&self) -> Moment {
        Moment { mono: self.device.mono, jumps: self.jumps }
    }

    /// Takes a new reading of the device's clocks.
    pub(crate) fn advance(&mut self, device: Now) {
        self.device = device;
    }

    /// The wall clock has moved by `jump` more than the monotonic one. Returns true if the jump has
    /// done about what the correction did, which means that the user has set the clock right. Any
    /// other jump forward is taken for sleep, and leaves the correction as it is.
    pub(crate) fn handle_jump(&mut self, jump: Offset) -> bool {
        self.jumps += 1;
        self.is_correction_stale = true;
        let remaining_error = self.correction.plus(jump.reversed());
        let is_much_better = remaining_error.size() < self.correction.size() / 2;
        // A clock that was set back during sleep is later than the corrected time by that sleep.
        let may_have_slept = jump.leads_back() && remaining_error.leads_back();
        let was_set_right =
            is_much_better && (remaining_error.size() < SET_RIGHT_TOLERANCE || may_have_slept);
        if was_set_right {
            self.correction = Offset::ZERO;
        } else if jump.leads_back() && self.correction != Offset::ZERO {
            // Sleep never leads back, so the network's time has gone on as before. The correction
            // makes up for the jump.
            self.correction = remaining_error;
        }
        was_set_right
    }

    /// What is added to the device's wall clock to get the corrected time.
    pub(crate) fn correction(&self) -> Offset {
        self.correction
    }

    /// Moves the corrected time by `step`.
    pub(crate) fn correct(&mut self, step: Offset) {
        self.correction = self.correction.plus(step);
        self.is_correction_stale = false;
    }

    /// Whether the device's clock has jumped since the last correction.
    pub(crate) fn is_correction_stale(&self) -> bool {
        self.is_correction_stale
    }

    /// The earliest that the present may be, and never before what the Stores have shown. A correction
    /// rests on senders' clocks, and so may be off by as much as Stores tolerate. A stale one may be
    /// wrong altogether.
    pub(crate) fn earliest_present(&self) -> Timestamp {
        let corrected = self.now().wall;
        let earliest = if self.is_correction_stale {
            self.device.wall
        } else {
            corrected - self.correction.size().min(WakuMessage::STAMP_TOLERANCE)
        };
        let shown = self.lower_bound(self.moment()).unwrap_or(Timestamp::MIN);
        corrected.min(earliest.max(shown))
    }
}

/// What the timestamps of messages show.
impl NetworkClock {
    /// `store` has a message with this timestamp.
    pub(crate) fn handle_stored(
        &mut self,
        store: PeerId,
        shard: &PubsubTopic,
        timestamp: Timestamp,
    ) {
        self.renew_bound(store, timestamp - WakuMessage::STAMP_TOLERANCE);
        // A stored message may be of any age, so only a timestamp in the future is suspicious.
        if timestamp > self.now().wall + MAX_PLAUSIBLE_SKEW {
            self.note_implausible_timestamp(shard);
        }
    }

    /// A message with this timestamp has just been pushed or relayed to us.
    pub(crate) fn handle_live(&mut self, shard: &PubsubTopic, timestamp: Timestamp) {
        if !self.is_near_now(timestamp) {
            self.note_implausible_timestamp(shard);
        }
    }

    /// Stores have not kept a message of ours with this timestamp, though a node accepted it.
    pub(crate) fn handle_timestamp_refused(&mut self, shard: &PubsubTopic, timestamp: Timestamp) {
        // A timestamp from before the latest correction says nothing about the corrected time.
        if self.is_near_now(timestamp) {
            self.suspicion = Some(Suspicion { shard: shard.clone(), are_timestamps_refused: true });
        }
    }

    /// A time that the network had reached at `moment`, whatever our own clock says. If there are
    /// two Stores or more, it is the second highest of their bounds, so that no single Store can
    /// raise it. It is `None` if no Store has shown a timestamp, or if the clock has jumped since
    /// `moment`.
    pub(crate) fn lower_bound(&self, moment: Moment) -> Option<Timestamp> {
        if moment.jumps != self.jumps {
            return None;
        }
        let latest_renewal = self.bounds.last()?.renewed_at;
        let is_current = |bound: &&LowerBound| latest_renewal < bound.renewed_at + BOUND_LIFETIME;
        let mut highest = None;
        let mut second_highest = None;
        for bound in self.bounds.iter().filter(is_current) {
            let time = Some(bound.time_at(moment.mono));
            if time > highest {
                second_highest = highest;
                highest = time;
            } else if time > second_highest {
                second_highest = time;
            }
        }
        second_highest.or(highest)
    }

    pub(crate) fn has_suspicion(&self) -> bool {
        self.suspicion.is_some()
    }

    /// Takes the reason to check the clock, if there has been one since the last call.
    pub(crate) fn take_suspicion(&mut self) -> Option<Suspicion> {
        self.suspicion.take()
    }

    /// `store` has just shown that the network has reached `time`. If it has shown more than that
    /// before, its earlier bound stays.
    fn renew_bound(&mut self, store: PeerId, time: Timestamp) {
        let now = self.device.mono;
        let mut bound = LowerBound { store, time, observed_at: now, renewed_at: now };
        if let Some(index) = self.bounds.iter().position(|bound| bound.store == store) {
            let earlier = self.bounds.remove(index);
            if earlier.time_at(now) > time {
                bound = LowerBound { renewed_at: now, ..earlier };
            }
        }
        if self.bounds.len() == MAX_BOUNDS {
            self.bounds.remove(0);
        }
        self.bounds.push(bound);
    }

    fn is_near_now(&self, timestamp: Timestamp) -> bool {
        Offset::between(self.now().wall, timestamp).size() <= MAX_PLAUSIBLE_SKEW
    }

    /// This is the weaker reason for a check, so it does not replace one that is waiting.
    fn note_implausible_timestamp(&mut self, shard: &PubsubTopic) {
        if self.suspicion.is_none() {
            self.suspicion =
                Some(Suspicion { shard: shard.clone(), are_timestamps_refused: false });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::{both, peer, wall};

    fn shard() -> PubsubTopic {
        "shard".parse().unwrap()
    }

    fn forward_by(seconds: u64) -> Offset {
        Offset::between(wall(0), wall(seconds))
    }

    #[test]
    fn stored_timestamp_bounds_the_time_before_and_after_but_not_across_sleep() {
        let mut clock = NetworkClock::new(both(0));
        let before = clock.moment();
        clock.advance(both(1000));
        clock.handle_stored(peer(1), &shard(), wall(5020));
        clock.advance(both(2000));

        // The Store's tolerance takes 20 s off the bound, and drift takes 1 s for each 1,000.
        assert_eq!(clock.lower_bound(before), Some(wall(3999)));
        assert_eq!(clock.lower_bound(clock.moment()), Some(wall(5999)));

        clock.handle_jump(forward_by(60));
        assert_eq!(clock.lower_bound(before), None);
        assert_eq!(clock.lower_bound(clock.moment()), Some(wall(5999)));
    }

    #[test]
    fn one_store_of_two_cannot_raise_the_bound() {
        let mut clock = NetworkClock::new(both(0));
        clock.handle_stored(peer(1), &shard(), wall(20));
        clock.handle_stored(peer(2), &shard(), wall(1_000_000));
        assert_eq!(clock.lower_bound(clock.moment()), Some(wall(0)));
    }

    #[test]
    fn correction_outlasts_sleep_and_ends_when_the_clock_is_set_right() {
        let mut clock = NetworkClock::new(both(0));
        clock.correct(forward_by(600));

        let was_set_right = clock.handle_jump(forward_by(8 * 3600));
        assert!(!was_set_right);
        assert_eq!(clock.correction(), forward_by(600));

        let was_set_right = clock.handle_jump(forward_by(597));
        assert!(was_set_right);
        assert_eq!(clock.now(), both(0));
    }
}
