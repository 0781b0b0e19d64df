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
    /// Clocks whose monotonic reading is zero at `now`. Each process gets a new origin in this way, so a
    /// client that saved a monotonic time would find it wrong.
    pub(super) fn new(client: ClientId, now: Duration) -> Self {
        Self { client, lag: now }
    }

    /// The device has slept for `time`, which its monotonic clock has not counted.
    pub(super) fn stood_still(&mut self, time: Duration) {
        self.lag += time;
    }

    pub(super) fn read(&self, env: &Env) -> Now {
        let mut wall = env::wall(env.now);
        for fault in env.faults.iter() {
            match fault {
                Fault::ClockAhead(client, error) if client == self.client => wall = wall + error,
                Fault::ClockBehind(client, error) if client == self.client => wall = wall - error,
                _ => {}
            }
        }
        Now::new(Instant::ZERO + env.now.saturating_sub(self.lag), wall)
    }
}
