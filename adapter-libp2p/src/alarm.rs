//! Tells a driver which of its parts have work to do.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Wake;

use futures::task::AtomicWaker;

/// A waker that marks one part as having work, and wakes the driver.
pub(crate) struct Alarm {
    rung: AtomicBool,
    driver: Arc<AtomicWaker>,
}

impl Alarm {
    /// It starts rung, since a new part has not been polled yet.
    pub(crate) fn new(driver: Arc<AtomicWaker>) -> Arc<Self> {
        Arc::new(Self { rung: AtomicBool::new(true), driver })
    }

    /// Marks the part as having work, without waking the driver.
    pub(crate) fn ring(&self) {
        self.rung.store(true, Ordering::SeqCst);
    }

    pub(crate) fn has_rung(&self) -> bool {
        self.rung.load(Ordering::SeqCst)
    }

    /// Clears the mark, and returns whether it was set.
    pub(crate) fn reset(&self) -> bool {
        self.rung.swap(false, Ordering::SeqCst)
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.ring();
        self.driver.wake();
    }
}
