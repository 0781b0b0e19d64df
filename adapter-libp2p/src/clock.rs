//! The real clocks, in the machines' terms.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures::FutureExt;
use futures::future::BoxFuture;
use waku_machine::proto::Timestamp;
use waku_machine::{Instant, Now};

use crate::runtime::Runtime;

/// Keeps a deadline that is centuries away within what every platform's clock can hold.
pub(crate) const LONGEST_SLEEP: Duration = Duration::from_secs(365 * 24 * 3600);

/// A system time as messages are stamped with it. Saturates beyond the years 1678 and 2262.
pub fn timestamp(time: SystemTime) -> Timestamp {
    match time.duration_since(UNIX_EPOCH) {
        Ok(after) => Timestamp::default() + after,
        Err(before) => Timestamp::default() - before.duration(),
    }
}

pub(crate) type WallClock = Arc<dyn Fn() -> SystemTime + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Clock {
    origin: std::time::Instant,
    /// In place of the system's.
    wall: Option<WallClock>,
}

impl Clock {
    pub(crate) fn start(wall: Option<WallClock>) -> Self {
        Self { origin: std::time::Instant::now(), wall }
    }

    pub(crate) fn now(&self) -> Now {
        let wall = self.wall.as_ref().map_or_else(SystemTime::now, |read| read());
        Now::new(Instant::ZERO + self.origin.elapsed(), timestamp(wall))
    }
}

/// Wakes a driver no later than its machine's deadline.
///
/// A busy machine puts its deadline off with each message, and setting a runtime's timer costs
/// system calls. So a timer that is set too early is left to fire, and only then set again.
pub(crate) struct Timer {
    pub(crate) runtime: Arc<dyn Runtime>,
    clock: Clock,
    armed: Option<(Instant, BoxFuture<'static, ()>)>,
}

impl Timer {
    pub(crate) fn new(runtime: Arc<dyn Runtime>, clock: Clock) -> Self {
        Self { runtime, clock, armed: None }
    }

    /// Ready once `deadline` has passed.
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>, deadline: Option<Instant>) -> Poll<()> {
        let Some(deadline) = deadline else { return Poll::Pending };
        loop {
            let elapsed = self.clock.origin.elapsed();
            if deadline <= Instant::ZERO + elapsed {
                return Poll::Ready(());
            }
            self.armed.take_if(|(at, _)| *at > deadline);
            let (_, sleep) = self.armed.get_or_insert_with(|| {
                let at = deadline.since(Instant::ZERO).min(elapsed + LONGEST_SLEEP);
                (deadline, self.runtime.sleep_until(self.clock.origin + at))
            });
            ready!(sleep.poll_unpin(cx));
            self.armed = None;
        }
    }
}
