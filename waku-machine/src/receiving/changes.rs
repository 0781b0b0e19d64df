//! What the deciders tell the feeds, and what the feeds tell recovery.
//!
//! Filter, the mesh and recovery can only read the feeds. They return lists of the changes below,
//! which the feeds apply in order.

use alloc::collections::BTreeSet;

use waku_proto::Timestamp;

use super::coverage::Plan;
use super::time_range::TimeRange;
use crate::baseline::Baseline;
use crate::clock::Moment;
use crate::ids::{FeedId, RecoveryId};
use crate::item::GapCause;
use crate::position::Topic;

/// What Filter or the mesh has found out about a topic. It holds for every feed of that topic.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum LiveChange {
    /// Says whether the messages of the topic reach us live.
    SetLive { topic: Topic, is_live: bool },
    /// Messages that reached the nodes after `since`, by our clock, may have been missed.
    SuspectGap { topic: Topic, since: Timestamp },
    /// The same, but only because a working Filter peer has handed the topic over to another.
    SuspectGapInHandover { topic: Topic, since: Timestamp },
}

impl LiveChange {
    /// Says of a suspected gap that a handover is its cause. Any other change stays as it is.
    pub(super) fn in_handover(self) -> Self {
        match self {
            Self::SuspectGap { topic, since } => Self::SuspectGapInHandover { topic, since },
            other => other,
        }
    }

    pub(super) fn topic(&self) -> &Topic {
        match self {
            Self::SetLive { topic, .. }
            | Self::SuspectGap { topic, .. }
            | Self::SuspectGapInHandover { topic, .. } => topic,
        }
    }
}

/// What recovery has done for one feed.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct RecoveryChange {
    pub(super) feed: FeedId,
    pub(super) event: RecoveryEvent,
}

/// A step in the life of a *fetch*, which is one feed's share of a recovery task.
///
/// Where there is an `earliest_to_come`, a message that is stored too late for the task to read it
/// cannot have an earlier timestamp than that. It is `None` until the Stores have shown a time.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum RecoveryEvent {
    /// `task` has taken on the range of `plan`.
    Began { task: RecoveryId, plan: Plan, earliest_to_come: Option<Timestamp> },
    /// The range of `plan` is given up, because there is no Store or the feed wants no recovery.
    Skipped { plan: Plan },
    /// The survey of `task` has found the feed's anchor, and the old messages that lie beyond it.
    AnchorFound { task: RecoveryId, anchor: Timestamp, baseline: Option<Baseline> },
    /// `task` has read every timestamp before `reached`, at as many Stores as it wants.
    Advanced {
        task: RecoveryId,
        reached: Timestamp,
        task_created_at: Timestamp,
        earliest_to_come: Option<Timestamp>,
    },
    /// The task `to` carries on the fetch that `from` has begun.
    Transferred { from: RecoveryId, to: RecoveryId },
    /// `task` has read its whole range, which is all that was stored by the moment `up_to`.
    Completed { task: RecoveryId, up_to: Moment, earliest_to_come: Option<Timestamp> },
    /// What the Stores have shown since the last completed fetch gives that one a later
    /// `earliest_to_come`.
    TimeShown { earliest_to_come: Timestamp },
    /// `task` has ended early, and what it has not reached is left for the next fetch.
    Abandoned { task: RecoveryId },
    /// As [`Self::Abandoned`], because no Store has answered. Any suspected gap has been reported.
    Unanswered { task: RecoveryId },
    /// No known node has the feed's shard, and its suspected gap is reported as `range`.
    Unserved { range: TimeRange },
    /// The application must be told that messages in `range` may be missing.
    Gap { range: TimeRange, cause: GapCause },
}

impl RecoveryEvent {
    pub(super) fn for_feed(self, feed: FeedId) -> RecoveryChange {
        RecoveryChange { feed, event: self }
    }
}

/// A feed for which a task has read a stored message.
#[derive(Clone, Copy, Debug)]
pub(super) struct Recipient {
    pub(super) feed: FeedId,
    /// Whether the message is on the feed's topic and in the range of its fetch. If not, the feed
    /// only learns that a Store holds a message with that timestamp.
    pub(super) is_in_scope: bool,
}

/// What the feeds need from recovery, gathered since it was last driven.
#[derive(Debug)]
pub(super) struct RecoveryNeeds {
    /// The feeds that have got a suspected gap, or have changed while they had one.
    pub(super) suspected_feeds: BTreeSet<FeedId>,
    /// Whether so many messages have arrived that the next comparison cannot wait for its usual
    /// time.
    pub(super) must_compare_early: bool,
}

impl RecoveryChange {
    /// Whether it does more than tell the application of a gap.
    pub(super) fn moves_feed(&self) -> bool {
        !matches!(self.event, RecoveryEvent::Gap { .. })
    }
}
