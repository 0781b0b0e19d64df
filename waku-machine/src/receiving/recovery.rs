//! Decides when feeds are compared with Stores: soon after any doubt, and now and then without one.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::PubsubTopic;
use waku_proto::store::MAX_TOPICS_PER_QUERY;

use super::coverage::Coverage;
use super::feeds::Feeds;
use super::task::{Member, Task, earliest_to_come};
use crate::context::Context;
use crate::ids::{FeedId, RecoveryId};
use crate::interest::everything;
use crate::item::GapCause;
use crate::peer_info::Service;
use crate::peers::Peers;
use crate::time::{Instant, earliest};
use crate::wake::{Deadline, TimeoutReason};

/// Just over a minute, so that two Stores cost at most two requests in any minute.
const SYNC_INTERVAL: Duration = Duration::from_secs(61);
/// How much longer a routine comparison waits for a wake-up to share.
const SYNC_SLACK: Duration = Duration::from_secs(11);
/// Lets a message that raced the subscription reach the Stores, and gathers doubts that come
/// together.
const SETTLING_TIME: Duration = Duration::from_millis(200);
/// However often doubts arise, they start fetches on a shard no more often than this.
const MIN_INTERVAL: Duration = Duration::from_secs(2);
/// nwaku waits up to 20 s for a dead subscriber, such as we were, before it stores a message. It does
/// not push that message to a subscription that was made meanwhile. So a recovery is followed by a
/// routine comparison this much later.
const FOLLOW_UP: Duration = Duration::from_secs(22);
/// How often Stores stand in for Filter while no peer holds a topic.
const POLL_INTERVAL: Duration = Duration::from_secs(5);
/// How long we may be online with no node for a shard, before that time is reported as a gap. The
/// peers have been asked for their shards several times by then.
const UNSERVED_TIMEOUT: Duration = Duration::from_secs(120);
/// Feeds share a task if their ranges start this close together.
const SHARING: Duration = Duration::from_secs(300);

#[derive(Debug)]
struct Schedule {
    sync_at: Instant,
    /// When to wake up for that, if nothing else has.
    sync_by: Instant,
    /// When the doubts of live feeds will be acted on, if there are any.
    recover_at: Option<Instant>,
    not_before: Instant,
    poll_at: Option<Instant>,
    /// When to report that no known peer serves the shard, if that is so.
    unserved_report_at: Option<Instant>,
    /// Feeds in doubt that could not be fetched yet.
    waiting: BTreeSet<FeedId>,
}

#[derive(Debug, Default)]
pub(super) struct Recovery {
    schedules: BTreeMap<PubsubTopic, Schedule>,
    pub(super) tasks: BTreeMap<RecoveryId, Task>,
    /// Something has changed that any task may be waiting for: a peer, a topic, or room.
    pub(super) is_stirred: bool,
    last_task: u64,
}

impl Recovery {
    /// Has these feeds compared with Stores as soon as the pace allows.
    pub(super) fn sync(&mut self, now: Instant, feeds: &Feeds, ids: &[FeedId]) {
        for feed in ids.iter().filter_map(|id| feeds.get(*id)) {
            if let Some(schedule) = self.schedules.get_mut(&feed.topic.0) {
                schedule.sync_no_later_than(schedule.not_before.max(now));
            }
        }
    }

    pub(super) fn drive(&mut self, cx: &mut Context, peers: &Peers, feeds: &mut Feeds) {
        self.take_doubts(cx.now.mono, feeds);
        if feeds.take_need_to_compare(&cx.config) {
            for schedule in self.schedules.values_mut() {
                schedule.sync_no_later_than(schedule.not_before.max(cx.now.mono));
            }
        }
        for shard in self.schedules.keys().cloned().collect::<Vec<_>>() {
            let Some(schedule) = self.schedules.get_mut(&shard) else { continue };
            schedule.report_unserved(cx, peers, feeds, &shard);
            let due = schedule.due(cx.now.mono, peers, feeds, &shard);
            self.start(cx, feeds, &shard, due);
        }
        let mut forks = Vec::new();
        let is_stirred = core::mem::take(&mut self.is_stirred);
        let affected = core::mem::take(&mut feeds.affected_tasks);
        self.tasks.retain(|id, task| {
            if !is_stirred && !affected.contains(id) && !task.has_work(cx) {
                return true;
            }
            if let Some(mut fork) = task.split(cx, feeds, RecoveryId(self.last_task + 1)) {
                self.last_task += 1;
                forks.extend(
                    fork.drive(cx, peers, feeds).then_some((RecoveryId(self.last_task), fork)),
                );
            }
            task.drive(cx, peers, feeds)
        });
        self.tasks.extend(forks);
    }

    fn take_doubts(&mut self, now: Instant, feeds: &mut Feeds) {
        self.schedules.retain(|shard, _| feeds.topic_count(shard) > 0);
        for shard in feeds.shards() {
            self.schedules.entry(shard.clone()).or_insert_with(|| Schedule {
                sync_at: now + SYNC_INTERVAL,
                sync_by: now + SYNC_INTERVAL + SYNC_SLACK,
                recover_at: None,
                not_before: now,
                poll_at: None,
                unserved_report_at: None,
                waiting: BTreeSet::new(),
            });
        }
        for id in core::mem::take(&mut feeds.doubted) {
            let Some(feed) = feeds.get(id).filter(|feed| feed.coverage.is_in_doubt()) else {
                continue;
            };
            let Some(schedule) = self.schedules.get_mut(&feed.topic.0) else { continue };
            schedule.waiting.insert(id);
            match feed.is_live {
                true => {
                    schedule.recover_at.get_or_insert(schedule.not_before.max(now + SETTLING_TIME))
                }
                false => schedule.poll_at.get_or_insert(now + POLL_INTERVAL),
            };
        }
    }

    /// Sorts `ids` into tasks. Those that cannot be fetched are settled here.
    fn start(
        &mut self,
        cx: &mut Context,
        feeds: &mut Feeds,
        shard: &PubsubTopic,
        (ids, has_prospect): (Vec<FeedId>, bool),
    ) {
        let (now, margin) = (cx.now.wall, cx.config.timestamp_margin());
        let earliest_to_come = earliest_to_come(cx, cx.clock.moment());
        let mut members = Vec::new();
        for id in ids {
            let Some(feed) = feeds.get_mut(id) else { continue };
            let plan = feed.coverage.plan(now, margin, earliest_to_come);
            let recovers = feed.coverage.recovers();
            if recovers && has_prospect {
                let topic =
                    Some(feed.topic.1.clone()).filter(|it| !cx.config.relay || *it != everything());
                members.push(Member { feed: id, topic, plan, baseline: feed.baseline.clone() });
            } else {
                feed.coverage.begin(now, &plan, None, feed.is_live);
            }
            if let Some((start, end)) = plan.too_old {
                feeds.report(
                    cx,
                    id,
                    (start, if recovers { end } else { now + margin }),
                    GapCause::TooOld,
                );
            }
            if !(recovers && has_prospect) {
                if let Some(start) = plan.doubt {
                    let cause = if recovers { GapCause::NoStore } else { GapCause::TooOld };
                    feeds.report(cx, id, (start, now + margin), cause);
                }
                feeds.handle_progress(cx, id);
            }
        }

        // A query for a whole pubsub topic names no content topic, so it is shared with none.
        members.sort_by_key(|member| (member.topic.is_some(), member.plan.from));
        let mut members = members.into_iter().peekable();
        while let Some(first) = members.next() {
            let (last_start, mut topics) =
                (first.plan.from + SHARING, BTreeSet::from([first.topic.clone()]));
            let mut group = Vec::from([first]);
            while let Some(member) = members.next_if(|it| {
                it.plan.from <= last_start
                    && it.topic.is_some() != topics.contains(&None)
                    && (topics.len() < MAX_TOPICS_PER_QUERY || topics.contains(&it.topic))
            }) {
                topics.insert(member.topic.clone());
                group.push(member);
            }
            self.last_task += 1;
            let id = RecoveryId(self.last_task);
            for member in &group {
                let Some(feed) = feeds.get_mut(member.feed) else { continue };
                feed.coverage.begin(now, &member.plan, Some(id), feed.is_live);
                if !member.plan.needs_baseline {
                    feed.coverage.raise_anchor(earliest_to_come);
                }
            }
            self.tasks.insert(id, Task::new(cx, id, shard.clone(), group));
        }
    }

    /// The time that tasks have waited says nothing of the Stores, as after sleep or a pause.
    pub(super) fn excuse(&mut self) {
        self.tasks.values_mut().for_each(Task::excuse);
        self.is_stirred = true;
    }

    pub(super) fn deadline(&self, now: Instant) -> Deadline {
        let times = |it: &Schedule| {
            [
                Some(it.sync_by),
                it.recover_at,
                it.poll_at.filter(|at| *at > now),
                it.unserved_report_at,
            ]
        };
        Deadline::new(TimeoutReason::Comparison, earliest(self.schedules.values().flat_map(times)))
            .or(TimeoutReason::Recovery, earliest(self.tasks.values().map(Task::poll_timeout)))
    }
}

impl Schedule {
    fn sync_no_later_than(&mut self, time: Instant) {
        self.sync_at = self.sync_at.min(time);
        self.sync_by = self.sync_by.min(time);
    }

    /// Reports the feeds that can be neither pushed nor fetched, since no node that we know has their
    /// shard. They stay in doubt, so they are fetched all the same if one takes it on.
    fn report_unserved(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        feeds: &mut Feeds,
        shard: &PubsubTopic,
    ) {
        let now = cx.now.mono;
        let is_unserved = self.poll_at.is_some()
            && !peers.is_offline()
            && peers.candidates(shard, Service::Store).next().is_none();
        if !is_unserved {
            self.unserved_report_at = None;
            return;
        }
        if now < *self.unserved_report_at.get_or_insert(now + UNSERVED_TIMEOUT) {
            return;
        }
        self.unserved_report_at = Some(now + UNSERVED_TIMEOUT);
        let margin = cx.config.timestamp_margin();
        for &id in &self.waiting {
            let Some(feed) = feeds.get(id).filter(|feed| !feed.is_live) else { continue };
            let plan = feed.coverage.plan(cx.now.wall, margin, None);
            if let Some(start) = plan.too_old.map(|(start, _)| start).or(plan.doubt) {
                feeds.report(cx, id, (start, cx.now.wall + margin), GapCause::NoStore);
            }
        }
    }

    /// The feeds of `shard` to compare now, and whether any known peer may be a Store for it.
    fn due(
        &mut self,
        now: Instant,
        peers: &Peers,
        feeds: &Feeds,
        shard: &PubsubTopic,
    ) -> (Vec<FeedId>, bool) {
        let has_store = !peers.pool(shard, Service::Store).is_empty();
        let recover = self.recover_at.take_if(|at| *at <= now).is_some();
        // Without a Store at hand the poll stays due, and is made when one connects.
        let poll = has_store && self.poll_at.take_if(|at| *at <= now).is_some();
        let sync = self.sync_at <= now;
        if !(recover || poll || sync) {
            return (Vec::new(), has_store);
        }
        let has_prospect = peers.candidates(shard, Service::Store).next().is_some();

        // While every Store fails, a further fetch would only add its retries to those of the first.
        let mut stores = peers.serving(shard, Service::Store);
        let are_stores_failing = has_store && stores.all(|conn| conn.is_penalized(Service::Store));
        // Nor is one started beside a backlog of dropped messages. It would run ahead, and push the
        // hashes out of dedup that the first needs.
        let can_fetch = |id: FeedId, coverage: &Coverage| {
            let must_be_alone = are_stores_failing || feeds.has_dropped(id);
            coverage.can_fetch() && !(must_be_alone && coverage.is_fetching())
        };

        let mut due = Vec::new();
        let mut follows_an_outage = false;
        self.waiting.retain(|id| {
            let Some(feed) = feeds.get(*id).filter(|it| it.coverage.is_in_doubt()) else {
                return false;
            };
            let is_due = feed.is_live || poll && feed.coverage.recovers();
            let starts = is_due && can_fetch(*id, &feed.coverage);
            follows_an_outage |= starts && feed.is_live && feed.coverage.is_anchored();
            due.extend(starts.then_some(*id));
            match (feed.is_live, starts) {
                (true, true) => return false,
                (true, false) => self.recover_at.get_or_insert(now + POLL_INTERVAL),
                (false, _) => self.poll_at.get_or_insert(now + POLL_INTERVAL),
            };
            true
        });
        if sync {
            self.sync_at = now + SYNC_INTERVAL;
            self.sync_by = self.sync_at + SYNC_SLACK;
            let is_due = |id: &FeedId| {
                let Some(coverage) = feeds.get(*id).map(|feed| &feed.coverage) else {
                    return false;
                };
                let can_start = has_store || !has_prospect || !coverage.recovers();
                can_start && !coverage.is_in_doubt() && can_fetch(*id, coverage)
            };
            due.extend(feeds.of_shard(shard).into_iter().filter(is_due));
        }
        if follows_an_outage {
            self.sync_no_later_than(now + FOLLOW_UP);
        }
        if !due.is_empty() {
            self.not_before = now + MIN_INTERVAL;
        }
        (due, has_prospect)
    }
}
