//! One message's history with gossipsub, in relay mode.

use serde::{Deserialize, Serialize};

use crate::time::Instant;

/// How often a message is published under one timestamp while Stores lack it. This is as many
/// tries as a LightPush peer gets.
const MAX_PUBLISHES: u8 = 3;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct MeshAttempt {
    /// Gossipsub has yet to answer the latest publish.
    pub(super) is_in_flight: bool,
    /// Gossipsub has refused the message at least once, under any of its timestamps.
    pub(super) was_refused: bool,
    pub(super) last_published_at: Option<Instant>,
    /// How many new timestamps the message has been granted beyond the usual number, because an
    /// earlier one may have gone only into dead connections.
    pub(super) extra_timestamps: u8,
    /// How often the message has been published under its present timestamp.
    publishes: u8,
    /// How many of those count towards [`MAX_PUBLISHES`], because they went over connections that
    /// stayed up.
    counted_publishes: u8,
}

impl MeshAttempt {
    /// How often the message has been published under its present timestamp.
    pub(super) fn publishes(&self) -> u8 {
        self.publishes
    }

    /// Whether the message has been published under its present timestamp.
    pub(super) fn has_published(&self) -> bool {
        self.publishes > 0
    }

    pub(super) fn has_publishes_left(&self) -> bool {
        self.counted_publishes < MAX_PUBLISHES
    }

    pub(super) fn handle_publish(&mut self, now: Instant) {
        self.is_in_flight = true;
        self.publishes = self.publishes.saturating_add(1);
        self.counted_publishes = self.counted_publishes.saturating_add(1);
        self.last_published_at = Some(now);
    }

    /// Stops counting the latest publish towards [`MAX_PUBLISHES`].
    pub(super) fn discount_last_publish(&mut self) {
        self.counted_publishes = self.counted_publishes.saturating_sub(1);
    }

    /// Notes that no node can have the message's present timestamp from gossipsub.
    pub(super) fn reset_publishes(&mut self) {
        self.publishes = 0;
        self.counted_publishes = 0;
    }
}
