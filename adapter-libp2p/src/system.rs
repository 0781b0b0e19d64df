//! The operating system's clocks and randomness, with a runtime's timers.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use waku_machine::Instant;
use waku_machine::proto::Timestamp;
use web_time::{SystemTime, UNIX_EPOCH};

use crate::environment::Environment;
use crate::runtime::Runtime;

/// A deadline can be centuries away, which not every platform's clock can hold.
const LONGEST_SLEEP: Duration = Duration::from_secs(365 * 24 * 3600);

/// Converts a system time into a message's timestamp. Saturates beyond the years 1678 and 2262.
pub fn timestamp(time: SystemTime) -> Timestamp {
    match time.duration_since(UNIX_EPOCH) {
        Ok(after) => Timestamp::default() + after,
        Err(before) => Timestamp::default() - before.duration(),
    }
}

/// An application's replacement for the system's wall clock.
pub(crate) type WallClock = Box<dyn Fn() -> SystemTime + Send + Sync>;

pub(crate) struct System {
    runtime: Arc<dyn Runtime>,
    /// The moment that the machine knows as [`Instant::ZERO`].
    origin: web_time::Instant,
    wall_clock: Option<WallClock>,
}

impl System {
    pub(crate) fn new(runtime: Arc<dyn Runtime>, wall_clock: Option<WallClock>) -> Self {
        Self { runtime, origin: web_time::Instant::now(), wall_clock }
    }
}

impl Environment for System {
    fn monotonic(&self) -> Instant {
        Instant::ZERO + self.origin.elapsed()
    }

    fn wall(&self) -> Timestamp {
        timestamp(self.wall_clock.as_ref().map_or_else(SystemTime::now, |read| read()))
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()> {
        let deadline = deadline.min(self.monotonic() + LONGEST_SLEEP);
        self.runtime.sleep_until(self.origin + deadline.since(Instant::ZERO))
    }

    fn random_seed(&self) -> io::Result<u64> {
        Ok(getrandom::u64()?)
    }

    #[cfg(feature = "encryption")]
    fn fill_random(&self, bytes: &mut [u8]) -> io::Result<()> {
        Ok(getrandom::fill(bytes)?)
    }

    fn spawn(&self, future: BoxFuture<'static, ()>) {
        self.runtime.spawn(future);
    }
}
