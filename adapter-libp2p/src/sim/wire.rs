//! The queues between a simulated client's driver and the world.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};

use futures::channel::oneshot;
use futures::task::AtomicWaker;
use waku_machine::{Changes, Command, Event};
use waku_sim::program::Output;

use crate::driver::Transport;
use crate::storage::StorageError;

/// Tasks are dropped while an application's panic unwinds, so a poisoned lock must not panic again.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A driver's transport and storage, whose other ends the world holds.
#[derive(Default)]
pub(super) struct Wire {
    events: Mutex<Vec<Event>>,
    driver: AtomicWaker,
    outputs: Mutex<Vec<Output>>,
    /// Completes the save that is under way.
    saved: Mutex<Option<oneshot::Sender<()>>>,
}

impl Wire {
    pub(super) fn push_event(&self, event: Event) {
        lock(&self.events).push(event);
        self.driver.wake();
    }

    pub(super) fn push_output(&self, output: Output) {
        lock(&self.outputs).push(output);
    }

    pub(super) fn take_outputs(&self) -> Vec<Output> {
        std::mem::take(&mut lock(&self.outputs))
    }

    /// Hands a batch to the world's disk, and waits for [`Self::handle_saved`].
    pub(super) async fn save(self: Arc<Self>, changes: Changes) -> Result<(), StorageError> {
        let (sender, saved) = oneshot::channel();
        *lock(&self.saved) = Some(sender);
        self.push_output(Output::Save(changes));
        saved.await.map_err(StorageError::other)
    }

    pub(super) fn handle_saved(&self) {
        if let Some(sender) = lock(&self.saved).take() {
            // Nobody waits if the driver has ended.
            let _ = sender.send(());
        }
    }
}

impl Transport for Arc<Wire> {
    fn poll(&mut self, cx: &mut Context<'_>, events: &mut Vec<Event>) -> Poll<()> {
        self.driver.register(cx.waker());
        events.append(&mut lock(&self.events));
        Poll::Pending
    }

    fn command(&mut self, command: Command) {
        self.push_output(Output::Command(command));
    }
}
