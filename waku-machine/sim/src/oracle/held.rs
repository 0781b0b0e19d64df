//! Whether a client holds no more bytes for a subscription than its cap allows.
//!
//! The client's own counters are not trusted. An application that reads a subscription until it is
//! empty, with nothing arriving meanwhile, has seen all that was held.

use waku_machine::Item;

use super::{Verdict, View, ensure};

/// Pages that were asked for while there was room are still taken when they come. They share one
/// budget, which is at most this large.
const PAGES_IN_FLIGHT: usize = 4 << 20;

/// The bytes that have been read from one subscription since it was last empty.
#[derive(Debug, Default)]
pub(crate) struct Held {
    live: usize,
    recovered: usize,
}

impl Held {
    pub(crate) fn read(&mut self, view: View, item: &Item) -> Verdict {
        let Item::Message(received) = item else { return Ok(()) };
        let (_, capacity) = view.config.get_subscription_capacity();
        let (bytes, limit) = if received.is_recovered() {
            (&mut self.recovered, capacity + PAGES_IN_FLIGHT)
        } else {
            (&mut self.live, capacity)
        };
        // A message is taken while there is any room, so the last one may exceed the cap.
        ensure!(
            *bytes < limit,
            Bounded,
            "took a message while it held {bytes} bytes of {capacity}"
        );
        *bytes += received.payload().len() + received.message().rate_limit_proof().len();
        Ok(())
    }

    /// The subscription has been found empty.
    pub(crate) fn emptied(&mut self) {
        *self = Self::default();
    }
}
