//! Warns early that a key is probably wrong, since its only other sign is silence.

use crate::shared::trace;

/// Counts messages that do not decrypt, until one does. Several keys often share a topic, so a
/// failure after that is no news.
#[derive(Default)]
pub(crate) struct WrongKey {
    has_opened: bool,
    /// The count in the last warning.
    warned_at: u64,
}

impl WrongKey {
    pub(crate) fn handle_opened(&mut self) {
        self.has_opened = true;
    }

    /// Takes the number of failures so far. It warns at the first, and whenever they grow tenfold.
    pub(crate) fn handle_failures(&mut self, count: u64) {
        if !self.has_opened && count > 0 && count >= self.warned_at.saturating_mul(10) {
            self.warned_at = count;
            tracing::warn!(
                target: trace::TARGET,
                "no message has decrypted so far, and {count} did not: is this the key that the senders use?"
            );
        }
    }
}
