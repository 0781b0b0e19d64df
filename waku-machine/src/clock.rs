//! What time it is on the network, as far as that can be known.
//!
//! No node tells the time. But a Store keeps a message only if its stamp is within 20 s of the
//! Store's own clock, so every stored stamp shows a time that has come. No sender can shift that by
//! more than those 20 s, and no single Store can while a second one answers.

use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::{PeerId, PubsubTopic, Timestamp, WakuMessage};

use crate::time::{Instant, Now};

/// How far a stamp may be from our clock before we ask who is wrong. Stores allow 20 s, and a push
/// takes a moment.
const SUSPICIOUS: Duration = Duration::from_secs(25);
/// A step of the device's clock that leaves it this near to the corrected time has put it right.
const PUT_RIGHT: Duration = Duration::from_secs(60);
/// A Store that has shown no stamp for this long after another has, no longer has a say.
const SAY_LIFETIME: Duration = Duration::from_secs(300);
const MAX_STORES: usize = 8;
/// The monotonic clock is taken to run fast by up to one part in this many.
const DRIFT: u32 = 1000;

/// A signed difference between two times, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Offset(pub(crate) i64);

impl Offset {
    /// What has to be added to `from` to get `to`.
    pub(crate) fn between(from: Timestamp, to: Timestamp) -> Self {
        Self(to.as_nanos().saturating_sub(from.as_nanos()))
    }

    pub(crate) fn apply(self, time: Timestamp) -> Timestamp {
        Timestamp::from_nanos(time.as_nanos().saturating_add(self.0))
    }

    pub(crate) fn size(self) -> Duration {
        Duration::from_nanos(self.0.unsigned_abs())
    }

    /// How far it leads forward; zero if it leads back.
    pub(crate) fn forward(self) -> Duration {
        Self(self.0.max(0)).size()
    }

    /// How far it leads back; zero if it leads forward.
    pub(crate) fn back(self) -> Duration {
        Self(self.0.min(0)).size()
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    pub(crate) fn midpoint(self, other: Self) -> Self {
        Self(self.0.midpoint(other.0))
    }
}

/// A monotonic reading that knows whether the device has slept since. The monotonic clock may stand
/// still in sleep, so it measures no time across one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Moment {
    mono: Instant,
    jumps: u64,
}

/// One Store's proof that the network's time was `time` or later, `at` that instant.
#[derive(Clone, Copy, Debug)]
struct LowerBound {
    store: PeerId,
    at: Instant,
    time: Timestamp,
    /// When this Store last showed any stamp.
    renewed_at: Instant,
}

impl LowerBound {
    fn time_at(&self, instant: Instant) -> Timestamp {
        let (later, earlier) = (instant.since(self.at), self.at.since(instant));
        self.time + (later - later / DRIFT) - (earlier + earlier / DRIFT)
    }
}

/// A reason to compare our clock with the Stores of a shard.
#[derive(Clone, Debug)]
pub(crate) struct Suspicion {
    pub(crate) shard: PubsubTopic,
    /// Stores do not keep our own messages. Otherwise we have only seen an odd stamp.
    pub(crate) are_stamps_refused: bool,
}

#[derive(Debug)]
pub(crate) struct NetworkClock {
    /// The last reading of the device's own clocks.
    device: Now,
    /// What is added to the device's wall clock to get the time that the client goes by.
    correction: Offset,
    /// How often the wall clock has jumped.
    jumps: u64,
    /// The one that was renewed last comes last.
    bounds: Vec<LowerBound>,
    suspicion: Option<Suspicion>,
}

impl NetworkClock {
    pub(crate) fn new(device: Now) -> Self {
        Self {
            device,
            correction: Offset::default(),
            jumps: 0,
            bounds: Vec::new(),
            suspicion: None,
        }
    }

    pub(crate) fn device(&self) -> Now {
        self.device
    }

    /// The time that the client goes by.
    pub(crate) fn now(&self) -> Now {
        Now::new(self.device.mono, self.correction.apply(self.device.wall))
    }

    pub(crate) fn moment(&self) -> Moment {
        Moment { mono: self.device.mono, jumps: self.jumps }
    }

    pub(crate) fn advance(&mut self, device: Now) {
        self.device = device;
    }

    /// The wall clock has moved by `jump` more than the monotonic one. That is sleep, unless it has
    /// done what the correction did. Returns true if so.
    pub(crate) fn handle_jump(&mut self, jump: Offset) -> bool {
        self.jumps += 1;
        let remaining = self.correction.plus(Offset(jump.0.saturating_neg()));
        let is_put_right = remaining.size() < PUT_RIGHT.min(self.correction.size() / 2);
        if is_put_right {
            self.correction = Offset::default();
        } else if !jump.back().is_zero() && self.correction != Offset::default() {
            // No sleep leads back, so the network's time has gone on as before.
            self.correction = remaining;
        }
        is_put_right
    }

    /// `store` has a message with this stamp.
    pub(crate) fn handle_stored(&mut self, store: PeerId, shard: &PubsubTopic, stamp: Timestamp) {
        let now = self.device.mono;
        let mut new = LowerBound {
            store,
            at: now,
            time: stamp - WakuMessage::STAMP_TOLERANCE,
            renewed_at: now,
        };
        if let Some(old) = self.bounds.extract_if(.., |bound| bound.store == store).next()
            && old.time_at(now) > new.time
        {
            new = LowerBound { renewed_at: now, ..old };
        }
        if self.bounds.len() == MAX_STORES {
            self.bounds.remove(0);
        }
        self.bounds.push(new);
        if stamp > self.now().wall + SUSPICIOUS {
            self.suspect(shard);
        }
    }

    /// A message with this stamp has just been pushed or relayed to us.
    pub(crate) fn handle_live(&mut self, shard: &PubsubTopic, stamp: Timestamp) {
        if Offset::between(self.now().wall, stamp).size() > SUSPICIOUS {
            self.suspect(shard);
        }
    }

    /// Stores have not kept a message of ours with this stamp, though a node took it.
    pub(crate) fn handle_stamp_refused(&mut self, shard: &PubsubTopic, stamp: Timestamp) {
        // A stamp from before the last correction says nothing of the time that we go by now.
        if Offset::between(self.now().wall, stamp).size() <= SUSPICIOUS {
            self.suspicion = Some(Suspicion { shard: shard.clone(), are_stamps_refused: true });
        }
    }

    /// A time that had come on the network at `moment`, whatever our own clock says. It is the
    /// second highest of the Stores' bounds, if there are two.
    pub(crate) fn lower_bound(&self, moment: Moment) -> Option<Timestamp> {
        if moment.jumps != self.jumps {
            return None;
        }
        let (mut highest, mut second) = (None, None);
        let latest = self.bounds.last()?.renewed_at;
        let with_a_say =
            self.bounds.iter().filter(|bound| latest < bound.renewed_at + SAY_LIFETIME);
        for time in with_a_say.map(|bound| Some(bound.time_at(moment.mono))) {
            second = second.max(time.min(highest));
            highest = highest.max(time);
        }
        second.or(highest)
    }

    /// What is added to the device's wall clock to get the time that the client goes by.
    pub(crate) fn correction(&self) -> Offset {
        self.correction
    }

    /// Moves the time that the client goes by.
    pub(crate) fn correct(&mut self, step: Offset) {
        self.correction = self.correction.plus(step);
    }

    pub(crate) fn has_suspicion(&self) -> bool {
        self.suspicion.is_some()
    }

    /// Takes the latest reason to check the clock, if there has been one since the last call.
    pub(crate) fn take_suspicion(&mut self) -> Option<Suspicion> {
        self.suspicion.take()
    }

    fn suspect(&mut self, shard: &PubsubTopic) {
        self.suspicion
            .get_or_insert_with(|| Suspicion { shard: shard.clone(), are_stamps_refused: false });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::{both, peer, secs, wall};

    fn shard() -> PubsubTopic {
        "shard".parse().unwrap()
    }

    #[test]
    fn stored_stamp_bounds_the_time_before_and_after_but_not_across_sleep() {
        let mut clock = NetworkClock::new(both(0));
        let before = clock.moment();
        clock.advance(both(1000));
        clock.handle_stored(peer(1), &shard(), wall(5020));
        clock.advance(both(2000));

        assert_eq!(clock.lower_bound(before), Some(wall(3999)));
        assert_eq!(clock.lower_bound(clock.moment()), Some(wall(5999)));
        clock.handle_jump(Offset::between(wall(0), wall(60)));
        assert_eq!(
            (clock.lower_bound(before), clock.lower_bound(clock.moment())),
            (None, Some(wall(5999)))
        );
    }

    #[test]
    fn one_store_of_two_cannot_raise_the_bound() {
        let mut clock = NetworkClock::new(both(0));
        clock.handle_stored(peer(1), &shard(), wall(20));
        clock.handle_stored(peer(2), &shard(), wall(1_000_000));
        assert_eq!(clock.lower_bound(clock.moment()), Some(wall(0)));
    }

    #[test]
    fn correction_outlasts_sleep_and_ends_when_the_clock_is_put_right() {
        let mut clock = NetworkClock::new(both(0));
        clock.correction = Offset::between(wall(0), wall(600));
        assert!(!clock.handle_jump(Offset::between(wall(0), wall(8 * 3600))));
        assert_eq!(clock.now().wall, wall(0) + secs(600));
        assert!(clock.handle_jump(Offset::between(wall(0), wall(597))));
        assert_eq!(clock.now(), both(0));
    }
}
