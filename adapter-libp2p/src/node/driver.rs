//! The one future that runs a service node.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::channel::oneshot;
use waku_machine::service::Node as Machine;

use crate::clock::{Clock, Timer};
use crate::relay::RelaySwarm;
use crate::runtime::Runtime;

/// Rounds of work before other tasks get their turn.
const ROUNDS_PER_POLL: usize = 64;

/// Runs a [`Node`](crate::Node), on any executor, and ends when that is stopped or dropped.
#[must_use = "a node does nothing unless its driver is polled"]
pub struct NodeDriver {
    swarm: RelaySwarm,
    machine: Arc<Mutex<Machine>>,
    clock: Clock,
    timer: Timer,
    stop: oneshot::Receiver<()>,
    /// Last, so that it is dropped after the swarm's sockets.
    _running: oneshot::Sender<()>,
}

impl NodeDriver {
    pub(super) fn new(
        runtime: Arc<dyn Runtime>,
        swarm: RelaySwarm,
        (machine, clock): (Arc<Mutex<Machine>>, Clock),
        (stop, running): (oneshot::Receiver<()>, oneshot::Sender<()>),
    ) -> Self {
        let timer = Timer::new(runtime, clock.clone());
        Self { swarm, machine, clock, timer, stop, _running: running }
    }

    pub(super) fn runtime(&self) -> Arc<dyn Runtime> {
        self.timer.runtime.clone()
    }

    /// Lets the machine hear and answer all that has happened. Ready if there is more to do.
    fn poll_machine(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut machine = self.machine.lock().unwrap_or_else(PoisonError::into_inner);
        let now = self.clock.now();
        self.swarm.connections().events().for_each(|event| machine.handle(now, event));
        self.swarm.events().for_each(|event| machine.handle_relay(now, event));
        if machine.poll_timeout().is_some_and(|deadline| deadline <= now.monotonic()) {
            machine.handle_timeout(now);
        }
        let mut busy = false;
        while let Some(command) = machine.poll_relay() {
            busy = true;
            self.swarm.command(command);
        }
        while let Some(command) = machine.poll_command() {
            busy = true;
            self.swarm.connections().command(command);
        }
        if busy { Poll::Ready(()) } else { self.timer.poll(cx, machine.poll_timeout()) }
    }
}

impl Future for NodeDriver {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if self.stop.poll_unpin(cx).is_ready() {
            return Poll::Ready(());
        }
        for _ in 0..ROUNDS_PER_POLL {
            let swarm_is_idle = self.swarm.poll(cx).is_pending();
            if self.poll_machine(cx).is_pending() && swarm_is_idle {
                return Poll::Pending;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

impl fmt::Debug for NodeDriver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NodeDriver").finish_non_exhaustive()
    }
}
