//! The one future that runs a service node.

use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::{fmt, iter};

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
    /// Completes when the node is stopped or dropped.
    pub(super) stop_signal: oneshot::Receiver<()>,
    /// Dropping it tells the node that its ports are free, so it must be the last field.
    pub(super) _running: oneshot::Sender<()>,
}

impl NodeDriver {
    /// Gives the machine all events, and carries out its commands. Ready if there is more to do.
    fn poll_machine(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let now = self.system.now();
        let mut machine = self.machine.lock().unwrap_or_else(PoisonError::into_inner);
        for event in self.swarm.connections().events() {
            machine.handle(now, event);
        }
        for event in self.swarm.events() {
            machine.handle_relay(now, event);
        }
        if machine.poll_timeout().is_some_and(|deadline| deadline <= now.monotonic()) {
            machine.handle_timeout(now);
        }
        let relay_commands: Vec<_> = iter::from_fn(|| machine.poll_relay()).collect();
        let commands: Vec<_> = iter::from_fn(|| machine.poll_command()).collect();
        let deadline = machine.poll_timeout();
        // The swarm wakes tasks and logs, which runs the application's code.
        drop(machine);

        let is_busy = !relay_commands.is_empty() || !commands.is_empty();
        for command in relay_commands {
            self.swarm.command(command);
        }
        for command in commands {
            self.swarm.connections().command(command);
        }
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
            let is_swarm_idle = self.swarm.poll(cx).is_pending();
            let is_machine_idle = self.poll_machine(cx).is_pending();
            if is_machine_idle && is_swarm_idle {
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
