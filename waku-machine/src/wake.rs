//! When the parts of the client are driven.
//!
//! A part does its work in its `drive` method, which the engine calls for one of two reasons. Either
//! the part has been given an input through [`Part::wake`], or the [`Deadline`] that it has named has
//! come. A part never wakes itself or another.

use core::ops::Deref;

use serde::{Deserialize, Serialize};

use crate::time::Instant;

/// What the client will do at the time that [`Client::poll_timeout`](crate::Client::poll_timeout)
/// names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum TimeoutReason {
    /// A request or a write has had all its time.
    Request,
    /// A step of the shutdown has had all its time.
    Shutdown,
    /// A dial, or the exchange of identify and Metadata after it, has to move on.
    ConnectionSetup,
    /// A quiet connection is due for a ping, or a ping has had all its time.
    Ping,
    /// A peer is due to be dialled.
    Dial,
    /// The penalty of a peer that has failed is over.
    PenaltyOver,
    /// The pools are due to be compared with the latest round-trip times.
    PoolReview,
    /// A connected peer is due to be asked again which shards and services it offers.
    OfferRefresh,
    /// A DNS tree or a peer is due to be asked for further peers, or a found peer to be dialled.
    Discovery,
    /// A decline in the health of a shard has lasted long enough to be reported.
    HealthReport,
    /// The time to live of a send is over.
    SendExpiry,
    /// A send is due for its next step, such as a retry or a check in a Store.
    SendStep,
    /// A node's rate limit allows a further message, or a further check in its Store.
    RateLimit,
    /// Sends are pending, and only a call can show whether the device has slept meanwhile.
    SleepCheck,
    /// A stream that was opened ahead of its request has been idle for too long.
    PreopenedStream,
    /// A Filter subscription is due for a ping, or a Filter request for a retry.
    FilterRequest,
    /// A Filter peer has had all its time to push a message that others have delivered.
    MissedPush,
    /// A node has let go of our dead connection by now, so its pushes reach us again.
    StaleConnection,
    /// Subscriptions are due to be compared with the Stores.
    Comparison,
    /// A comparison with the Stores can make its next request, or has had all its time.
    Recovery,
    /// A query can make its next request, or has had all its time.
    History,
    /// A check of the device's clock is due for its next step.
    ClockCheck,
    /// An RLN epoch ends in which no message id is left.
    Epoch,
    /// A client in low-power mode is due to look for further peers.
    Burst,
}

/// The earliest of the times that have been added to it, with the reason for that one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Deadline(Option<(Instant, TimeoutReason)>);

impl Deadline {
    pub(crate) const NONE: Self = Self(None);

    pub(crate) fn new(reason: TimeoutReason, time: impl Into<Option<Instant>>) -> Self {
        Self(time.into().map(|time| (time, reason)))
    }

    /// The earlier of this deadline and `time`.
    #[must_use]
    pub(crate) fn or(self, reason: TimeoutReason, time: impl Into<Option<Instant>>) -> Self {
        self.min(Self::new(reason, time))
    }

    /// The earlier of two deadlines.
    #[must_use]
    pub(crate) fn min(self, other: Self) -> Self {
        match (self.0, other.0) {
            (Some(ours), Some(theirs)) => Self(Some(ours.min(theirs))),
            (ours, theirs) => Self(ours.or(theirs)),
        }
    }

    pub(crate) fn time(self) -> Option<Instant> {
        self.0.map(|(time, _)| time)
    }

    pub(crate) fn reason(self) -> Option<TimeoutReason> {
        self.0.map(|(_, reason)| reason)
    }

    pub(crate) fn is_due(self, now: Instant) -> bool {
        self.time().is_some_and(|time| time <= now)
    }
}

/// A state machine that has work to do at certain times.
pub(crate) trait Timed {
    /// When it must next be driven, if no input comes first.
    fn deadline(&self) -> Deadline;
}

/// One part of the client. It can be read freely, but changing it wakes it, unless the caller says
/// otherwise. So the engine cannot forget a wake-up by mere oversight.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Part<T> {
    state: T,
    is_woken: bool,
}

impl<T: Timed> Part<T> {
    /// A new part is driven once at the start.
    pub(crate) fn new(state: T) -> Self {
        Self { state, is_woken: true }
    }

    /// Gives access for an input. The part is driven before the present call on the client returns.
    pub(crate) fn wake(&mut self) -> &mut T {
        self.is_woken = true;
        &mut self.state
    }

    /// Gives access for an input that comes with every message and seldom makes work, so that
    /// driving the part each time would be a waste. The caller follows it with [`Self::wake_if`],
    /// unless the input can never make work.
    pub(crate) fn without_waking(&mut self) -> &mut T {
        &mut self.state
    }

    pub(crate) fn wake_if(&mut self, has_work: bool) {
        self.is_woken |= has_work;
    }

    pub(crate) fn is_woken(&self) -> bool {
        self.is_woken
    }

    /// Gives access for driving the part, if it has been woken or its deadline has come.
    pub(crate) fn take_turn(&mut self, now: Instant) -> Option<&mut T> {
        let is_due = self.is_woken || self.state.deadline().is_due(now);
        self.is_woken = false;
        is_due.then_some(&mut self.state)
    }
}

impl<T> Deref for Part<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.state
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::at;

    impl Timed for Deadline {
        fn deadline(&self) -> Deadline {
            *self
        }
    }

    #[test]
    fn earliest_time_brings_its_reason() {
        let deadline = Deadline::new(TimeoutReason::Dial, at(5))
            .or(TimeoutReason::Ping, None)
            .or(TimeoutReason::History, at(3))
            .or(TimeoutReason::Request, at(4));

        assert_eq!(deadline, Deadline::new(TimeoutReason::History, at(3)));
    }

    #[test]
    fn part_has_one_turn_for_an_input_and_one_at_its_deadline() {
        let mut part = Part::new(Deadline::new(TimeoutReason::Dial, at(5)));
        assert!(part.take_turn(at(0)).is_some());

        part.without_waking();
        assert!(part.take_turn(at(1)).is_none());
        part.wake();
        assert!(part.take_turn(at(2)).is_some());
        assert!(part.take_turn(at(2)).is_none());
        assert!(part.take_turn(at(5)).is_some());
    }
}
