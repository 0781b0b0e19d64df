//! The one future that does all of a client's networking.

pub(crate) mod background;

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use crate::error::Error;
use crate::light::LightTransport;
use crate::shared::Shared;

/// Runs a [`Client`](crate::Client), on any executor, and ends when that has shut down.
///
/// Dropping it closes every connection at once, and fails the sends that are under way.
#[must_use = "a client does nothing unless its driver is polled"]
pub struct Driver {
    pub(crate) shared: Arc<Shared>,
    pub(crate) mode: Mode,
}

pub(crate) enum Mode {
    Light(Box<LightTransport>),
    #[cfg(feature = "relay")]
    Relay(Box<crate::relay::client::RelayTransport>),
    /// The sockets are gone, and storage may still be writing.
    Closed,
}

impl Future for Driver {
    type Output = Result<(), Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.mode {
            Mode::Light(driver) => ready!(driver.poll(cx)),
            #[cfg(feature = "relay")]
            Mode::Relay(driver) => ready!(driver.poll(cx)),
            Mode::Closed => {}
        }
        self.mode = Mode::Closed;
        self.shared.poll_end(cx)
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.shared.abandon();
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").finish_non_exhaustive()
    }
}
