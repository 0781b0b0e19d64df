//! Calls into the application's language, and stops doing so when its interpreter exits.
//!
//! A thread that enters Python while that is shutting down crashes the process.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::error::CallbackError;
use crate::watched::lock;

/// How long an exit waits for the callbacks that are running. It is ample for a write to a disk.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

static CALLBACKS: Mutex<Callbacks> = Mutex::new(Callbacks { running: 0, are_stopped: false });
static CALLBACK_ENDED: Condvar = Condvar::new();

struct Callbacks {
    running: usize,
    are_stopped: bool,
}

/// While this exists, its thread may run foreign code.
pub(crate) struct Permit(());

impl Permit {
    /// Returns `None` once the interpreter is exiting.
    pub(crate) fn acquire() -> Option<Self> {
        let mut callbacks = lock(&CALLBACKS);
        if callbacks.are_stopped {
            return None;
        }
        callbacks.running += 1;
        Some(Self(()))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut callbacks = lock(&CALLBACKS);
        callbacks.running -= 1;
        if callbacks.are_stopped {
            CALLBACK_ENDED.notify_all();
        }
    }
}

/// Ends all calls from the library's threads into this language, for good. The Python package calls
/// it when the interpreter exits. An application has no need to.
#[uniffi::export]
fn stop_callbacks() {
    let mut callbacks = lock(&CALLBACKS);
    callbacks.are_stopped = true;
    let waited = CALLBACK_ENDED.wait_timeout_while(callbacks, EXIT_TIMEOUT, |it| it.running > 0);
    drop(waited.unwrap_or_else(PoisonError::into_inner));
}

/// An object of the application's. Dropping it is a call into its language too.
pub(crate) struct Foreign<T: ?Sized>(Option<Arc<T>>);

impl<T: ?Sized> Foreign<T> {
    pub(crate) fn new(object: Arc<T>) -> Self {
        Self(Some(object))
    }

    pub(crate) fn call<R>(
        &self,
        call: impl FnOnce(&T) -> Result<R, CallbackError>,
    ) -> Result<R, CallbackError> {
        match (Permit::acquire(), &self.0) {
            (Some(_permit), Some(object)) => call(object),
            _ => Err(CallbackError::Failed { reason: "the program is exiting".into() }),
        }
    }
}

impl<T: ?Sized> Drop for Foreign<T> {
    fn drop(&mut self) {
        let object = self.0.take();
        match Permit::acquire() {
            Some(_permit) => drop(object),
            None => std::mem::forget(object),
        }
    }
}
