//! A subscribed topic and how far it is complete, which is what storage keeps of it.

use serde::{Deserialize, Serialize};
use waku_proto::{ContentTopic, PubsubTopic, Timestamp};

/// A pubsub topic, and a content topic on it. This is the unit that a Filter node holds for us.
pub(crate) type Topic = (PubsubTopic, ContentTopic);

/// How far one topic is complete. There are two measures of that, because our own clock may be
/// wrong and a Store may lie. Recovery starts from the earlier one; `receiving::coverage` explains
/// how.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Position {
    /// Everything that arrived before this time of our clock has been delivered or reported.
    pub(crate) clock: Timestamp,
    /// Every stored message with an earlier timestamp has been delivered, or is from before the
    /// start of the subscription. This moves only by what the Stores have shown. It is
    /// [`Timestamp::MAX`] until the first fetch.
    pub(crate) anchor: Timestamp,
}

impl Position {
    /// The position of a topic that starts at `clock`, before any Store has been asked.
    pub(crate) fn at(clock: Timestamp) -> Self {
        Self { clock, anchor: Timestamp::MAX }
    }

    /// The furthest position that both have reached.
    pub(crate) fn earliest(self, other: Self) -> Self {
        Self { clock: self.clock.min(other.clock), anchor: self.anchor.min(other.anchor) }
    }
}
