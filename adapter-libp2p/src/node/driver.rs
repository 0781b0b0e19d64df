//! The one future that runs a service node.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::channel::oneshot;
use waku_machine::service::Node as Machine;

use crate::driver::timer::Timer;
use crate::environment::Environment;
use crate::relay::RelaySwarm;
use crate::runtime::Runtime;
use crate::system::System;

/// Rounds of work before other tasks get their turn.
const ROUNDS_PER_POLL: usize = 64;

/// Runs a [`Node`](crate::Node), on any executor, and ends when that is stopped or dropped.
#[must_use = "a node does nothing unless its driver is polled"]
pub struct NodeDriver {
    pub(super) swarm: RelaySwarm,
    pub(super) machine: Arc<Mutex<Machine>>,
    pub(super) system: Arc<System>,
    pub(super) timer: Timer,
    pub(super) runtime: Arc<dyn Runtime>,
    pub(super) stop_signal: oneshot::Receiver<()>,
    /// Dropping it tells the node that its ports are free, so it must be the last field.
    pub(super) _running: oneshot::Sender<()>,
}

impl NodeDriver {
    /// Gives the machine all events, and carries out its commands. Ready if there is more to do.
    fn poll_machine(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut machine = self.machine.lock().unwrap_or_else(PoisonError::into_inner);
        let now = self.system.now();
        self.swarm.connections().events().for_each(|event| machine.handle(now, event));
        self.swarm.events().for_each(|event| machine.handle_relay(now, event));
        if machine.poll_timeout().is_some_and(|deadline| deadline <= now.monotonic()) {
            machine.handle_timeout(now);
        }
        let mut is_busy = false;
        while let Some(command) = machine.poll_relay() {
            is_busy = true;
            self.swarm.command(command);
        }
        while let Some(command) = machine.poll_command() {
            is_busy = true;
            self.swarm.connections().command(command);
        }
        let deadline = machine.poll_timeout();
        drop(machine);
        if is_busy { Poll::Ready(()) } else { self.timer.poll(cx, deadline) }
    }
}

impl Future for NodeDriver {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if self.stop_signal.poll_unpin(cx).is_ready() {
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
