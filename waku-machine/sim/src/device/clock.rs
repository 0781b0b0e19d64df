//! A device's two clocks.

use std::time::Duration;

use waku_machine::{Instant, Now};

use crate::env::{self, Env};
use crate::fault::Fault;
use crate::names::ClientId;

#[derive(Debug)]
pub(super) struct Clock {
    client: ClientId,
    /// How far the monotonic clock is behind the world's time.
    lag: Duration,
}

impl Clock {
    /// Each run of a client has an origin of its own, so a saved monotonic time would be wrong.
    pub(super) fn new(client: ClientId, now: Duration) -> Self {
        Self { client, lag: now }
    }

    pub(super) fn stood_still(&mut self, time: Duration) {
        self.lag += time;
    }

    pub(super) fn read(&self, env: &Env) -> Now {
        let wall = env.faults.iter().fold(env::wall(env.now), |wall, fault| match fault {
            Fault::ClockAhead(client, by) if client == self.client => wall + by,
            Fault::ClockBehind(client, by) if client == self.client => wall - by,
            _ => wall,
        });
        Now::new(Instant::ZERO + env.now.saturating_sub(self.lag), wall)
    }
}
