//! Keeps the application from being warned of the same trouble with every message.

use core::time::Duration;

use serde::{Deserialize, Serialize};

use crate::notification::Warning;
use crate::time::Instant;

/// The application is warned of a rate limit again only after this long without one. That is twice
/// the time after which a node's limit is forgotten.
const RATE_LIMIT_QUIET_TIME: Duration = Duration::from_secs(600);

/// Each method notes what has happened, and returns the warning if one is due.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Warnings {
    /// When a node last answered 429 to a message.
    last_rate_limited_at: Option<Instant>,
    /// The application has been warned of its clock, and no Store has had a message of ours since.
    has_warned_of_clock: bool,
}

impl Warnings {
    /// A node has answered 429 to a message.
    pub(super) fn handle_rate_limit(&mut self, now: Instant) -> Option<Warning> {
        let is_new = self.last_rate_limited_at.is_none_or(|at| at + RATE_LIMIT_QUIET_TIME <= now);
        self.last_rate_limited_at = Some(now);
        is_new.then_some(Warning::RateLimited)
    }

    /// The Stores lack an accepted message, though it has been tried by every route.
    pub(super) fn handle_never_stored(&mut self) -> Option<Warning> {
        if self.has_warned_of_clock {
            return None;
        }
        self.has_warned_of_clock = true;
        Some(Warning::ClockMayBeOff)
    }

    /// A Store has a message of ours, so the clock is good enough for now.
    pub(super) fn handle_stored(&mut self) {
        self.has_warned_of_clock = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::at;

    #[test]
    fn lasting_rate_limit_is_warned_of_once() {
        let mut warnings = Warnings::default();
        assert_eq!(warnings.handle_rate_limit(at(0)), Some(Warning::RateLimited));
        assert_eq!(warnings.handle_rate_limit(at(500)), None);
        assert_eq!(warnings.handle_rate_limit(at(1000)), None);
        assert_eq!(warnings.handle_rate_limit(at(1600)), Some(Warning::RateLimited));
    }

    #[test]
    fn clock_is_warned_of_again_only_after_a_message_was_stored() {
        let mut warnings = Warnings::default();
        assert_eq!(warnings.handle_never_stored(), Some(Warning::ClockMayBeOff));
        assert_eq!(warnings.handle_never_stored(), None);

        warnings.handle_stored();
        assert_eq!(warnings.handle_never_stored(), Some(Warning::ClockMayBeOff));
    }
}
