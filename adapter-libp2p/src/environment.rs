//! The seam through which the handles and the driver reach clocks, tasks and randomness.

use std::io;

use futures::future::BoxFuture;
use waku_machine::proto::Timestamp;
use waku_machine::{Instant, Now};

/// The clocks and randomness around a client. Times are the machine's own, so that they can be
/// virtual.
///
/// No method is called while the client is locked. On a platform whose timers are not `Send`, run
/// the timer as a local task, and return the receiving end of a channel that it completes.
pub(crate) trait Environment: Send + Sync + 'static {
    /// Reads the clock that never goes back.
    fn monotonic(&self) -> Instant;

    /// Reads the clock that messages get their timestamps from.
    fn wall(&self) -> Timestamp;

    /// Completes at `deadline` or soon after. If that is over a year away, it may complete sooner.
    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()>;

    /// A seed for a machine. Keys never come from here.
    fn random_seed(&self) -> io::Result<u64>;

    /// Fills `bytes` with the randomness that the application asks for, which goes into ciphers.
    #[cfg(feature = "encryption")]
    fn fill_random(&self, bytes: &mut [u8]) -> io::Result<()>;

    /// Runs one of the application's futures to its end, in the background.
    fn spawn(&self, future: BoxFuture<'static, ()>);

    /// Reads both clocks.
    fn now(&self) -> Now {
        Now::new(self.monotonic(), self.wall())
    }
}
