//! Decides which stored messages the feeds of one task need.
//!
//! # Which messages a feed wants
//!
//! A task reads one range for several feeds, its *members*, so it comes across messages that a
//! given member must not be handed. A member wants a message of its topic unless one of three
//! things holds.
//!
//! 1. Its timestamp is before the start of the member's own plan.
//! 2. It is in the member's [`Baseline`], and so was stored before the subscription began.
//! 3. Its timestamp is not above the feed's dedup floor. The feed may have delivered it and since
//!    forgotten its hash, and a gap is reported rather than risking a duplicate.
//!
//! # Which listed hashes are known
//!
//! A Store is first asked for hashes alone, and only the messages that some member may need are
//! then fetched. A listing has neither topics nor timestamps, so a hash can be judged only if we
//! have met it before. That is so in two cases.
//!
//! If a member's feed has delivered the message, that tells us its topic and its timestamp. Another
//! subscription may have a feed for the same topic, so the message is unneeded only if each member
//! with that topic has either delivered it or does not want it.
//!
//! If the hash is in a baseline, we know only that its timestamp is no later than the newest one of
//! that baseline. The message is unneeded if no member would want it even with that timestamp.
//!
//! Any other hash is unknown, and its message is fetched.

use serde::{Deserialize, Serialize};
use waku_proto::{ContentTopic, MessageHash, Timestamp};

use crate::baseline::Baseline;
use crate::ids::FeedId;
use crate::receiving::arrival::Arrival;
use crate::receiving::changes::Recipient;
use crate::receiving::coverage::Plan;
use crate::receiving::feeds::Feeds;

/// One feed of a task.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Member {
    pub(super) feed: FeedId,
    /// The feed's content topic, or `None` if it takes the whole shard.
    pub(super) topic: Option<ContentTopic>,
    pub(super) plan: Plan,
    /// The feed's baseline as it was when this fetch began. A later one is about a later range.
    pub(super) baseline: Option<Baseline>,
}

/// Why a task compares its feeds with the Stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    /// Nothing is thought to be missing.
    Routine,
    /// At least one of its feeds has a suspected gap.
    SuspectedGap,
}

impl Reason {
    pub(super) fn of(members: &[Member]) -> Self {
        let has_gap = members.iter().any(|member| member.plan.suspected_from.is_some());
        if has_gap { Self::SuspectedGap } else { Self::Routine }
    }
}

impl Member {
    /// Says whether a fetched message is for this member. The dedup floor is left for the feeds to
    /// check, since it can rise with each message that they are given.
    pub(super) fn as_recipient_of(&self, arrival: &Arrival) -> Recipient {
        let content_topic = arrival.received.content_topic();
        let is_in_scope = self.topic.as_ref().is_none_or(|topic| topic == content_topic)
            && self.is_in_range(&arrival.wire_hash, arrival.timestamp);
        Recipient { feed: self.feed, is_in_scope }
    }

    /// Whether the member wants this message, provided that it is on its topic.
    fn wants(&self, feeds: &Feeds, hash: &MessageHash, timestamp: Timestamp) -> bool {
        let is_above_floor = feeds.get(self.feed).is_some_and(|it| it.dedup_floor() < timestamp);
        is_above_floor && self.is_in_range(hash, timestamp)
    }

    fn is_in_range(&self, hash: &MessageHash, timestamp: Timestamp) -> bool {
        let is_old = self.baseline.as_ref().is_some_and(|it| it.excludes(hash, timestamp));
        self.plan.from <= timestamp && !is_old
    }

    /// The timestamp of a message, if the member's feed has delivered it.
    fn seen_timestamp(&self, feeds: &Feeds, hash: &MessageHash) -> Option<Timestamp> {
        feeds.get(self.feed)?.seen_timestamp(hash)
    }
}

/// Returns `None` if the listed message must be fetched. Otherwise this returns its timestamp,
/// which shows how far the listing has come. A baseline does not keep the timestamps of its
/// messages, so for those the result is a stand-in that is too early to carry a reader into the
/// range of any member.
pub(super) fn known_timestamp(
    members: &[Member],
    feeds: &Feeds,
    hash: &MessageHash,
) -> Option<Timestamp> {
    for member in members {
        let Some(timestamp) = member.seen_timestamp(feeds, hash) else { continue };
        let needs_it = |other: &Member| {
            other.topic == member.topic
                && other.seen_timestamp(feeds, hash).is_none()
                && other.wants(feeds, hash, timestamp)
        };
        return if members.iter().any(needs_it) { None } else { Some(timestamp) };
    }

    let mut baselines = members.iter().filter_map(|member| member.baseline.as_ref());
    let newest = baselines.find(|baseline| baseline.hashes.contains(hash))?.newest;
    if members.iter().any(|member| member.wants(feeds, hash, newest)) {
        return None;
    }
    let earliest_start = members.iter().map(|member| member.plan.from).min()?;
    Some(earliest_start.min(newest))
}

#[cfg(test)]
mod tests {
    use alloc::sync::Arc;

    use super::*;
    use crate::properties::wall;
    use crate::receiving::recovery::testing::member;
    use crate::receiving::testing::{Harness, chat, config, live, stored, topic};

    /// A baseline that has the message of this second, for a feed that starts at `before`.
    fn baseline_with(second: u64, before: u64) -> Option<Baseline> {
        let hashes = Arc::new([live(second).wire_hash].into());
        Some(Baseline { hashes, newest: wall(second), before: wall(before) })
    }

    #[test]
    fn message_is_fetched_until_every_feed_of_its_topic_has_it() {
        let mut harness = Harness::new(config());
        let first = harness.subscribe(chat()).feed;
        let second = harness.subscribe(chat()).feed;
        let other_topic = harness.subscribe(topic(1)).feed;
        let members =
            [member(first, chat(), 0), member(second, chat(), 0), member(other_topic, topic(1), 0)];
        let hash = live(10).wire_hash;
        assert_eq!(known_timestamp(&members, &harness.feeds, &hash), None);

        harness.deliver(first, live(10));
        assert_eq!(known_timestamp(&members, &harness.feeds, &hash), None);

        harness.deliver(second, live(10));
        assert_eq!(known_timestamp(&members, &harness.feeds, &hash), Some(wall(10)));
    }

    #[test]
    fn message_is_not_fetched_for_a_feed_whose_range_starts_later() {
        let mut harness = Harness::new(config());
        let early = harness.subscribe(chat()).feed;
        let late = harness.subscribe(chat()).feed;
        harness.deliver(early, live(10));

        let members = [member(early, chat(), 0), member(late, chat(), 11)];

        assert_eq!(known_timestamp(&members, &harness.feeds, &live(10).wire_hash), Some(wall(10)));
    }

    #[test]
    fn message_in_the_baseline_is_not_fetched_and_moves_no_reader() {
        let mut harness = Harness::new(config());
        let feed = harness.subscribe(chat()).feed;
        let members = [Member { baseline: baseline_with(10, 20), ..member(feed, chat(), 5) }];

        assert_eq!(known_timestamp(&members, &harness.feeds, &live(10).wire_hash), Some(wall(5)));
        assert_eq!(known_timestamp(&members, &harness.feeds, &live(9).wire_hash), None);
    }

    #[test]
    fn fetched_message_is_only_for_members_with_its_topic_and_its_time() {
        let feed = FeedId(1);
        let is_for = |member: Member| member.as_recipient_of(&stored(10)).is_in_scope;

        assert!(is_for(member(feed, chat(), 10)));
        assert!(is_for(Member { topic: None, ..member(feed, chat(), 10) }));
        assert!(!is_for(member(feed, topic(1), 10)));
        assert!(!is_for(member(feed, chat(), 11)));
        assert!(!is_for(Member { baseline: baseline_with(10, 20), ..member(feed, chat(), 5) }));
    }
}
