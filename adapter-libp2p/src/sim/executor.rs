//! Polls the tasks of one simulated process, always in the same order.

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures::StreamExt;
use futures::channel::mpsc::UnboundedReceiver;
use futures::future::{BoxFuture, LocalBoxFuture};
use futures::stream::FuturesUnordered;
use futures::task::AtomicWaker;
use waku_machine::Instant;

use crate::wake_flag::WakeFlag;

/// If tasks are polled more often than this without any time passing, one of them is in a loop.
pub(super) const MAX_POLLS_AT_ONE_TIME: u32 = 1_000_000;

/// The tasks wake themselves without end.
pub(super) struct Spinning;

/// What runs a process's [`Tasks`], beside any of its own.
pub(super) trait Executor {
    /// Runs every task until none can go on at the time `now`.
    fn run(&mut self, now: Instant, tasks: &mut Tasks) -> Result<(), Spinning>;

    /// When it must be run again for timers of its own.
    fn poll_timeout(&self) -> Option<Instant> {
        None
    }

    /// Runs the application's code outside of any task: its function's start, or its destructors.
    fn enter(&self, code: &mut dyn FnMut()) {
        code();
    }
}

/// The executor of an application that uses no runtime but the client's.
pub(super) struct Plain;

impl Executor for Plain {
    fn run(&mut self, _: Instant, tasks: &mut Tasks) -> Result<(), Spinning> {
        for _ in 0..MAX_POLLS_AT_ONE_TIME {
            if !tasks.poll_woken() {
                return Ok(());
            }
        }
        Err(Spinning)
    }
}

/// The driver, the application's function, and what that has spawned through the client.
pub(super) struct Tasks {
    running: FuturesUnordered<LocalBoxFuture<'static, ()>>,
    spawned: UnboundedReceiver<BoxFuture<'static, ()>>,
    woken: Arc<WakeFlag>,
    /// Is woken together with any task. That is for an executor that has to be told.
    #[cfg_attr(not(feature = "tokio"), expect(dead_code, reason = "only tokio has to be told"))]
    pub(super) parent: Arc<AtomicWaker>,
}

impl Tasks {
    pub(super) fn new(spawned: UnboundedReceiver<BoxFuture<'static, ()>>) -> Self {
        let parent = Arc::<AtomicWaker>::default();
        let woken = WakeFlag::new(parent.clone());
        Self { running: FuturesUnordered::new(), spawned, woken, parent }
    }

    pub(super) fn push(&mut self, task: LocalBoxFuture<'static, ()>) {
        self.running.push(task);
    }

    pub(super) fn is_woken(&self) -> bool {
        self.woken.is_set()
    }

    /// Polls the tasks that have been woken, in that order. Returns false if there was none.
    pub(super) fn poll_woken(&mut self) -> bool {
        if !self.woken.reset() {
            return false;
        }
        let waker = Waker::from(self.woken.clone());
        let mut cx = Context::from_waker(&waker);
        while let Poll::Ready(Some(task)) = self.spawned.poll_next_unpin(&mut cx) {
            self.running.push(task);
        }
        while let Poll::Ready(Some(())) = self.running.poll_next_unpin(&mut cx) {}
        true
    }

    /// Drops every task, also those that have been spawned and not yet polled.
    pub(super) fn clear(&mut self) {
        self.running.clear();
        self.spawned.close();
        while self.spawned.try_recv().is_ok() {}
    }
}
