//! Runs a simulated process on a tokio runtime of its own, whose clock is paused.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Wake};
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use waku_machine::Instant;

use super::executor::{Executor, MAX_POLLS_AT_ONE_TIME, Spinning, Tasks};
use super::{App, Exit};
use crate::wake_flag::WakeFlag;

/// tokio does not tell when its next timer is due, so its clock is moved on at least this often.
const TICK: Duration = Duration::from_millis(10);

/// As [`app`](super::app), for an application that uses `tokio::time` and `tokio::spawn`.
///
/// Each start gets a new single-threaded runtime without I/O. Its clock is paused and follows the
/// client's monotonic clock, so a timer of tokio fires up to 10 ms late. Call this from a plain
/// `#[test]`, since one runtime cannot run inside another. A panic in a task of `tokio::spawn` goes
/// to its `JoinHandle`, as always. Such a task must not yield for ever, since that hangs the run
/// without a report.
///
/// Beyond [what any application must avoid](super#what-is-deterministic), one seed gives one run
/// only if:
///
/// - each `tokio::select!` is `biased`, since tokio otherwise picks a branch at random;
/// - no `watch` channel has two tasks that wait at once, since tokio wakes them in a random order;
/// - nothing uses `spawn_blocking`, `tokio::fs` or standard input, which run on other threads;
/// - time is read from `tokio::time::Instant` or the client, and not from `std::time`.
pub fn tokio_app<F>(run: impl FnMut(crate::tokio::Client) -> F + 'static) -> App
where
    F: Future<Output: Exit> + 'static,
{
    App::new(run, || Box::new(PausedTokio::new()))
}

struct PausedTokio {
    runtime: Runtime,
    /// The time up to which the runtime's clock has been moved.
    now: Instant,
    /// Is set when the runtime has no task left to poll, and is about to park.
    idle: Arc<WakeFlag>,
    /// Wakes the future that the runtime is blocked on, when it is idle.
    blocked_on: Arc<futures::task::AtomicWaker>,
}

impl PausedTokio {
    fn new() -> Self {
        let blocked_on = Arc::default();
        let idle = WakeFlag::new(Arc::clone(&blocked_on));
        let on_idle = idle.clone();
        // A paused runtime that parks would jump to its next timer. The wake keeps it from parking.
        let runtime = Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .on_thread_park(move || on_idle.wake_by_ref())
            .build()
            .expect("a runtime without I/O needs nothing from the system");
        Self { runtime, now: Instant::ZERO, idle, blocked_on }
    }
}

impl Executor for PausedTokio {
    fn run(&mut self, now: Instant, tasks: &mut Tasks) -> Result<(), Spinning> {
        let elapsed = now.since(std::mem::replace(&mut self.now, now));
        let mut poll_count = 0;
        let until_idle = poll_fn(|cx| {
            self.blocked_on.register(cx.waker());
            tasks.parent.register(cx.waker());
            let was_idle = self.idle.reset();
            poll_count += 1;
            let has_polled = tasks.poll_woken();
            if was_idle && !has_polled {
                return Poll::Ready(Ok(()));
            }
            if poll_count > MAX_POLLS_AT_ONE_TIME {
                return Poll::Ready(Err(Spinning));
            }
            Poll::Pending
        });
        self.runtime.block_on(async {
            tokio::time::advance(elapsed).await;
            self.idle.reset();
            until_idle.await
        })
    }

    fn poll_timeout(&self) -> Option<Instant> {
        Some(self.now + TICK)
    }

    fn enter(&self, code: &mut dyn FnMut()) {
        let _inside = self.runtime.enter();
        code();
    }
}
