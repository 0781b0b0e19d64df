//! The clocks, timers, tasks and randomness of one simulated process.

use std::collections::BTreeMap;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::thread::{self, ThreadId};

use futures::FutureExt;
use futures::channel::mpsc::UnboundedSender;
use futures::future::BoxFuture;
use waku_machine::proto::Timestamp;
use waku_machine::{Instant, Now};

use super::wire::lock;
use crate::environment::Environment;

/// An [`Environment`] whose time moves only when the world says so.
#[derive(Clone)]
pub(super) struct VirtualTime {
    state: Arc<Mutex<State>>,
    spawned: UnboundedSender<BoxFuture<'static, ()>>,
}

struct State {
    now: Now,
    /// The task of each sleep that has been polled.
    sleeping: BTreeMap<SleepKey, Waker>,
    /// How many sleeps have been made.
    sleep_count: u64,
    rng: fastrand::Rng,
    /// The thread that is running the process at this moment, if any.
    running_on: Option<ThreadId>,
}

/// Sleeps with the same deadline end in the order in which they were made.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SleepKey {
    deadline: Instant,
    number: u64,
}

struct Sleep {
    key: SleepKey,
    state: Arc<Mutex<State>>,
}

/// While this exists, the process is running, and can draw random bytes.
pub(super) struct Running<'a>(&'a VirtualTime);

impl VirtualTime {
    pub(super) fn new(
        now: Now,
        seed: u64,
        spawned: UnboundedSender<BoxFuture<'static, ()>>,
    ) -> Self {
        let rng = fastrand::Rng::with_seed(seed);
        let state = State { now, sleeping: BTreeMap::new(), sleep_count: 0, rng, running_on: None };
        Self { state: Arc::new(Mutex::new(state)), spawned }
    }

    /// Sets the clocks, and wakes the tasks whose sleeps have ended.
    pub(super) fn enter(&self, now: Now) -> Running<'_> {
        let mut state = lock(&self.state);
        state.now = now;
        state.running_on = Some(thread::current().id());
        let due = ..=SleepKey { deadline: now.monotonic(), number: u64::MAX };
        let woken: Vec<_> = state.sleeping.extract_if(due, |_, _| true).collect();
        drop(state);
        for (_, waker) in woken {
            waker.wake();
        }
        Running(self)
    }

    /// When the next sleep ends.
    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        lock(&self.state).sleeping.keys().next().map(|key| key.deadline)
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        lock(&self.0.state).running_on = None;
    }
}

impl Environment for VirtualTime {
    fn monotonic(&self) -> Instant {
        self.now().monotonic()
    }

    fn wall(&self) -> Timestamp {
        self.now().wall()
    }

    fn now(&self) -> Now {
        lock(&self.state).now
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()> {
        let mut state = lock(&self.state);
        state.sleep_count += 1;
        let key = SleepKey { deadline, number: state.sleep_count };
        Sleep { key, state: self.state.clone() }.boxed()
    }

    fn random_seed(&self) -> io::Result<u64> {
        Ok(lock(&self.state).rng.u64(..))
    }

    #[cfg(feature = "encryption")]
    fn fill_random(&self, bytes: &mut [u8]) -> io::Result<()> {
        let mut state = lock(&self.state);
        if state.running_on != Some(thread::current().id()) {
            return Err(io::Error::other(
                "this randomness follows a simulated client's seed, and is only for that client",
            ));
        }
        bytes.fill_with(|| state.rng.u8(..));
        Ok(())
    }

    fn spawn(&self, future: BoxFuture<'static, ()>) {
        // A process that has ended runs nothing more.
        let _ = self.spawned.unbounded_send(future);
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = lock(&self.state);
        if state.now.monotonic() >= self.key.deadline {
            return Poll::Ready(());
        }
        state.sleeping.insert(self.key, cx.waker().clone());
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        lock(&self.state).sleeping.remove(&self.key);
    }
}
