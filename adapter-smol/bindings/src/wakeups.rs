//! Decides on which thread a waiting task of the application is woken.
//!
//! Waking a foreign task runs foreign code. Python first waits for its interpreter's lock, and Kotlin
//! may resume a coroutine on the spot. Neither may happen in the driver, or under a handle's lock.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use futures::task::AtomicWaker;

use crate::foreign::Permit;

/// The way by which a client's waits are woken.
#[derive(Clone)]
pub(crate) enum Wakeups {
    /// On a pool of threads, which grows if a task blocks the thread that woke it.
    ThreadPool,
    /// By whoever reads this queue. The simulator does, so that the order is always the same.
    #[cfg(feature = "sim")]
    Queue(smol::channel::Sender<Waker>),
}

impl Wakeups {
    /// Awaits `future`, whose wake-ups reach the caller only by this way.
    pub(crate) async fn run<T>(&self, future: impl Future<Output = T>) -> T {
        let forwarder = Arc::new(Forwarder { task: AtomicWaker::new(), wakeups: self.clone() });
        let waker = Waker::from(forwarder.clone());
        let mut future = pin!(future);
        poll_fn(|cx| {
            forwarder.task.register(cx.waker());
            future.as_mut().poll(&mut Context::from_waker(&waker))
        })
        .await
    }

    fn wake(&self, task: Waker) {
        match self {
            Self::ThreadPool => {
                let wake = move || {
                    if let Some(_permit) = Permit::acquire() {
                        task.wake();
                    }
                };
                smol::unblock(wake).detach();
            }
            // This fails only if the world is gone, and its event loop with it.
            #[cfg(feature = "sim")]
            Self::Queue(queue) => drop(queue.try_send(task)),
        }
    }
}

/// The waker that the client sees in place of the application's.
struct Forwarder {
    task: AtomicWaker,
    wakeups: Wakeups,
}

impl Wake for Forwarder {
    fn wake(self: Arc<Self>) {
        if let Some(task) = self.task.take() {
            self.wakeups.wake(task);
        }
    }
}
