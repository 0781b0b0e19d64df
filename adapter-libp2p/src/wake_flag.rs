//! Tells a driver which of its parts have work to do.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Wake;

use futures::task::AtomicWaker;

/// A waker that marks one part as having work, and wakes the driver.
pub(crate) struct WakeFlag {
    is_set: AtomicBool,
    driver: Arc<AtomicWaker>,
}

impl WakeFlag {
    /// The flag starts set, since a new part has not been polled yet.
    pub(crate) fn new(driver: Arc<AtomicWaker>) -> Arc<Self> {
        Arc::new(Self { is_set: AtomicBool::new(true), driver })
    }

    /// Marks the part as having work, without waking the driver.
    pub(crate) fn set(&self) {
        self.is_set.store(true, Ordering::SeqCst);
    }

    pub(crate) fn is_set(&self) -> bool {
        self.is_set.load(Ordering::SeqCst)
    }

    /// Clears the mark, and returns whether it was set. Call it just before the part is polled.
    pub(crate) fn reset(&self) -> bool {
        self.is_set.swap(false, Ordering::SeqCst)
    }
}

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.set();
        self.driver.wake();
    }
}
