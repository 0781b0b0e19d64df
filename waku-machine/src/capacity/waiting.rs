//! What a job that reads from Stores is waiting for, so that it is looked at only when it can go on.

use alloc::vec::Vec;

use super::{Availability, Capacity, Quota};
use crate::boundary::ConnectionId;
use crate::time::{Instant, earliest};

#[derive(Debug, Default)]
pub(crate) struct Waiting {
    deadline: Option<Instant>,
    streams: Vec<(ConnectionId, Quota)>,
    /// If the job waits for the downlink, when the first response under way stops counting.
    downlink_until: Option<Instant>,
}

impl Waiting {
    pub(crate) fn until(deadline: Instant) -> Self {
        Self { deadline: Some(deadline), ..Self::default() }
    }

    pub(crate) fn wake_at(&mut self, time: Instant) {
        self.deadline = earliest([self.deadline, Some(time)]);
    }

    /// Whether the node can be asked now. If not, that is waited for.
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

    /// How many bytes of messages may be asked for now. If none, that is waited for.
    pub(crate) fn for_downlink(&mut self, now: Instant, capacity: &Capacity) -> Option<usize> {
        let room = capacity.downlink.room(now);
        if let Err(time) = room {
            self.downlink_until = Some(time);
            self.wake_at(time);
        }
        room.ok()
    }

    pub(crate) fn is_over(&self, now: Instant, capacity: &Capacity) -> bool {
        let has_downlink_sooner =
            |until| capacity.downlink.room(now).err().is_none_or(|time| time < until);
        self.deadline.is_some_and(|deadline| deadline <= now)
            || self.streams.iter().any(|(id, quota)| capacity.free_streams(*id, *quota) > 0)
            || self.downlink_until.is_some_and(has_downlink_sooner)
    }

    /// Whether other requests of ours are using what the job needs.
    pub(crate) fn is_for_our_own_traffic(&self) -> bool {
        !self.streams.is_empty() || self.downlink_until.is_some()
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.deadline
    }
}
