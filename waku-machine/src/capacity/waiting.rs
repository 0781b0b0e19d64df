//! What a job that reads from Stores is waiting for, so that it is looked at only when it can go
//! on.
//!
//! The job asks for what it needs through a [`Waiting`], which notes each thing that is lacking.
//! The wait is over as soon as any one of them may have come.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::{Availability, Capacity, Quota};
use crate::boundary::ConnectionId;
use crate::time::{Instant, earliest};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Waiting {
    /// The earliest time at which the job wants to be looked at again.
    deadline: Option<Instant>,
    /// The nodes and quotas at which the job waits for a free stream.
    streams: Vec<(ConnectionId, Quota)>,
    /// If the job waits for the downlink, this is when the first response under way stops counting.
    downlink_until: Option<Instant>,
}

impl Waiting {
    /// A wait that ends at `deadline` at the latest.
    pub(crate) fn until(deadline: Instant) -> Self {
        Self { deadline: Some(deadline), ..Self::default() }
    }

    /// Makes the wait end at `time` at the latest.
    pub(crate) fn wake_at(&mut self, time: Instant) {
        self.deadline = earliest([self.deadline, Some(time)]);
    }

    /// Returns true if the node can be asked now. If not, the job waits for it.
    pub(crate) fn for_node(
        &mut self,
        now: Instant,
        capacity: &Capacity,
        connection: ConnectionId,
        quota: Quota,
    ) -> bool {
        let availability = capacity.availability(now, connection, quota);
        match availability {
            Availability::Ready => {}
            Availability::NoStream => self.streams.push((connection, quota)),
            Availability::PacedUntil(time) => self.wake_at(time),
        }
        availability == Availability::Ready
    }

    /// Returns how many bytes of messages may be asked for now. If none may, the job waits for
    /// room.
    pub(crate) fn for_downlink(&mut self, now: Instant, capacity: &Capacity) -> Option<usize> {
        match capacity.downlink.room(now) {
            Ok(bytes) => Some(bytes),
            Err(time) => {
                self.downlink_until = Some(time);
                self.wake_at(time);
                None
            }
        }
    }

    /// Whether the job should be looked at now.
    pub(crate) fn is_over(&self, now: Instant, capacity: &Capacity) -> bool {
        let has_free_stream =
            |&(connection, quota): &_| capacity.free_streams(connection, quota) > 0;
        self.deadline.is_some_and(|deadline| deadline <= now)
            || self.streams.iter().any(has_free_stream)
            || self.is_downlink_free_sooner(now, capacity)
    }

    /// Whether other requests of ours are using what the job needs.
    pub(crate) fn is_for_our_own_traffic(&self) -> bool {
        !self.streams.is_empty() || self.downlink_until.is_some()
    }

    /// When the wait ends, if nothing else ends it first.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Whether the job waits for the downlink, and that has room now or may have it before the time
    /// that the job was given.
    fn is_downlink_free_sooner(&self, now: Instant, capacity: &Capacity) -> bool {
        let Some(until) = self.downlink_until else { return false };
        match capacity.downlink.room(now) {
            Ok(_) => true,
            Err(time) => time < until,
        }
    }
}
