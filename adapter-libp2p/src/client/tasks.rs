//! Time and tasks for an application that names no runtime, and so also runs in the simulator.

use std::time::Duration;

use futures::FutureExt;
use waku_machine::proto::Timestamp;

use super::Client;

impl<R> Client<R> {
    /// Reads the wall clock that the client timestamps its messages by.
    pub fn now(&self) -> Timestamp {
        self.shared.environment.wall()
    }

    /// Completes once `duration` has passed, counted from this call. It does not keep the client
    /// running.
    pub fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send + use<R> {
        let environment = self.shared.environment.clone();
        let deadline = environment.monotonic() + duration;
        async move {
            // One sleep of an environment may end after a year.
            while environment.monotonic() < deadline {
                environment.sleep_until(deadline).await;
            }
        }
    }

    /// Runs `future` to its end, as a task of the client's runtime.
    pub fn spawn(&self, future: impl Future<Output = ()> + Send + 'static) {
        self.shared.environment.spawn(future.boxed());
    }
}
