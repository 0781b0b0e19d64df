//! Decides what becomes of the feeds that are due: which share a task, and which are given up.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::store::MAX_TOPICS_PER_QUERY;

use super::earliest_to_come;
use super::member::Member;
use super::stores::Stores;
use crate::context::Context;
use crate::ids::FeedId;
use crate::interest::wildcard_topic;
use crate::item::GapCause;
use crate::receiving::changes::{RecoveryChange, RecoveryEvent};
use crate::receiving::coverage::Plan;
use crate::receiving::feeds::{Feed, Feeds};
use crate::receiving::time_range::TimeRange;

/// Feeds share a task if their ranges start this close together. A task lists all its topics from
/// the earliest start on, so this bounds what is listed in vain.
const MAX_START_SPREAD: Duration = Duration::from_secs(300);

/// What is to be done for the due feeds of one shard.
#[derive(Debug)]
pub(super) struct Start {
    /// The members of each task that is to be created.
    pub(super) groups: Vec<Vec<Member>>,
    /// The gaps to report, and the ranges that are given up.
    pub(super) changes: Vec<RecoveryChange>,
}

/// Raises the anchors of the feeds in `due` by what the Stores have shown since their last fetches.
/// A feed would otherwise lag behind the one that has learnt the time, and need a query of its own.
pub(super) fn raise_anchors(cx: &Context, feeds: &Feeds, due: &[FeedId]) -> Vec<RecoveryChange> {
    let to_change = |id: &FeedId| {
        let coverage = feeds.get(*id)?.coverage();
        let moment = coverage.completed_up_to().filter(|_| coverage.is_anchored())?;
        let earliest_to_come = earliest_to_come(cx, moment)?;
        Some(RecoveryEvent::TimeShown { earliest_to_come }.for_feed(*id))
    };
    due.iter().filter_map(to_change).collect()
}

/// Works out the range of each feed in `due`, and who fetches it.
pub(super) fn prepare(
    cx: &Context,
    stores: &impl Stores,
    feeds: &Feeds,
    due: Vec<FeedId>,
) -> Start {
    let margin = cx.config.timestamp_margin();
    let earliest_to_come = earliest_to_come(cx, cx.clock.moment());
    // No message that has arrived by now has a later timestamp than this.
    let latest = cx.now.wall + margin;
    let may_have_store = stores.has_candidate();

    let mut members = Vec::new();
    let mut changes = Vec::new();
    for id in due {
        let Some(feed) = feeds.get(id) else { continue };
        let plan = feed.coverage().plan(cx.now.wall, margin, earliest_to_come);
        let wants_recovery = feed.coverage().wants_recovery();

        if let Some(mut range) = plan.too_old {
            // Without recovery, all that is suspected counts as older than the recovery window.
            if !wants_recovery {
                range.end = latest;
            }
            changes.push(RecoveryEvent::Gap { range, cause: GapCause::TooOld }.for_feed(id));
        }
        if wants_recovery && may_have_store {
            members.push(new_member(cx, id, feed, plan));
            continue;
        }
        if let Some(start) = plan.suspected_from {
            let range = TimeRange { start, end: latest };
            let cause = if wants_recovery { GapCause::NoStore } else { GapCause::TooOld };
            changes.push(RecoveryEvent::Gap { range, cause }.for_feed(id));
        }
        changes.push(RecoveryEvent::Skipped { plan }.for_feed(id));
    }
    Start { groups: group(members), changes }
}

fn new_member(cx: &Context, id: FeedId, feed: &Feed, plan: Plan) -> Member {
    let takes_whole_shard = cx.config.relay && *feed.content_topic() == wildcard_topic();
    let topic = if takes_whole_shard { None } else { Some(feed.content_topic().clone()) };
    Member { feed: id, topic, plan, baseline: feed.baseline().cloned() }
}

/// Puts the members into groups that can each be read with one Store query.
fn group(mut members: Vec<Member>) -> Vec<Vec<Member>> {
    members.sort_by_key(|member| (member.topic.is_some(), member.plan.from));
    let mut groups: Vec<Vec<Member>> = Vec::new();
    // The different topics in the last group.
    let mut topics = BTreeSet::new();
    for member in members {
        let has_topic = topics.contains(&member.topic);
        let has_room = has_topic || topics.len() < MAX_TOPICS_PER_QUERY;
        // Its topic is listed anyway. But a suspected gap must not wait behind a long range.
        let costs_nothing = has_topic && member.plan.suspected_from.is_none();
        match groups.last_mut() {
            Some(group) if costs_nothing || (has_room && can_share_query(&group[0], &member)) => {
                topics.insert(member.topic.clone());
                group.push(member);
            }
            _ => {
                topics = BTreeSet::from([member.topic.clone()]);
                groups.push(Vec::from([member]));
            }
        }
    }
    groups
}

/// A query for a whole shard names no content topic, so it is shared with no feed that has one.
fn can_share_query(first: &Member, later: &Member) -> bool {
    first.topic.is_some() == later.topic.is_some()
        && later.plan.from <= first.plan.from + MAX_START_SPREAD
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::interest::Interest;
    use crate::properties::{secs, wall};
    use crate::receiving::recovery::testing::{A, FakeStores, member};
    use crate::receiving::testing::{Harness, chat, config, gap, topic};

    fn group_sizes(members: impl IntoIterator<Item = Member>) -> Vec<usize> {
        group(members.into_iter().collect()).iter().map(Vec::len).collect()
    }

    #[test]
    fn task_has_no_more_topics_than_a_query_can_name() {
        let members = (0..25).map(|number| member(FeedId(number), topic(number), 0));

        assert_eq!(group_sizes(members), [10, 10, 5]);
    }

    #[test]
    fn feeds_of_the_same_topic_count_once_against_that_limit() {
        let members = (0..25).map(|number| member(FeedId(number), topic(number % 10), 0));

        assert_eq!(group_sizes(members), [25]);
    }

    #[test]
    fn feeds_whose_ranges_start_far_apart_get_tasks_of_their_own() {
        let members = [301, 0, 300].map(|from| member(FeedId(from), topic(from), from));

        assert_eq!(group_sizes(members), [2, 1]);
    }

    #[test]
    fn feeds_of_one_topic_share_a_task_unless_a_suspected_gap_would_wait_for_it() {
        let earlier = || member(FeedId(1), chat(), 0);
        let mut later = member(FeedId(2), chat(), 1000);
        later.plan.suspected_from = Some(wall(1000));

        assert_eq!(group_sizes([earlier(), member(FeedId(2), chat(), 1000)]), [2]);
        assert_eq!(group_sizes([earlier(), later]), [1, 1]);
    }

    #[test]
    fn whole_shard_shares_no_task_with_a_named_topic() {
        let whole_shard = Member { topic: None, ..member(FeedId(1), chat(), 0) };

        assert_eq!(group_sizes([member(FeedId(2), chat(), 0), whole_shard]), [1, 1]);
    }

    #[test]
    fn suspected_gap_is_reported_at_once_if_no_peer_can_be_a_store() {
        let mut harness = Harness::new(config());
        let subscribed = harness.subscribe(chat());
        harness.set_time(10);

        let stores = FakeStores::connected(&[]);
        let start = prepare(&harness.cx, &stores, &harness.feeds, [subscribed.feed].into());
        harness.feeds.apply_recovery_changes(&mut harness.cx, start.changes);

        assert!(start.groups.is_empty());
        assert_eq!(harness.take_all(subscribed), [gap(0, 45, GapCause::NoStore)]);
    }

    #[test]
    fn part_before_the_recovery_window_is_reported_and_the_rest_is_fetched() {
        let mut harness = Harness::new(config());
        let subscribed = harness.subscribe_to(Interest::new([chat()]).recovery(secs(100)));
        harness.set_time(500);

        let stores = FakeStores::connected(&[A]);
        let start = prepare(&harness.cx, &stores, &harness.feeds, [subscribed.feed].into());
        harness.feeds.apply_recovery_changes(&mut harness.cx, start.changes);

        assert_eq!(start.groups[0][0].plan.from, wall(400));
        assert_eq!(harness.take_all(subscribed), [gap(0, 400, GapCause::TooOld)]);
    }
}
