//! Compares the feeds with the Stores, and fetches the messages that they lack.
//!
//! A feed is compared soon after a gap is suspected in it, and also as a routine about once a
//! minute, since a message can be missed without any sign. Each shard has a [`Schedule`] that says
//! when. The feeds that are due together are put into groups, and a [`Task`] reads the Stores for
//! each group.

mod listed;
mod member;
mod pace;
mod progress;
mod reader;
mod schedule;
mod start;
mod stores;
mod task;
#[cfg(test)]
mod testing;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use waku_proto::{PubsubTopic, Timestamp};

use self::member::Member;
use self::schedule::Schedule;
use self::stores::ShardStores;
use self::task::Task;
use super::changes::{RecoveryChange, RecoveryEvent, RecoveryNeeds};
use super::feeds::Feeds;
use crate::clock::Moment;
use crate::context::Context;
use crate::ids::{FeedId, RecoveryId};
use crate::peers::Peers;
use crate::time::{Instant, earliest};
use crate::wake::{Deadline, TimeoutReason};

/// The schedules of all shards with subscriptions, and the tasks that are running.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Recovery {
    schedules: BTreeMap<PubsubTopic, Schedule>,
    tasks: BTreeMap<RecoveryId, Task>,
    /// The number of the latest task. Each new one gets a higher number.
    last_task: u64,
    /// Whether something has changed that any task may be waiting for: a peer, a topic, or room.
    must_review_all_tasks: bool,
}

/// One walk over the tasks, in the order of their ids. Tasks that are created meanwhile are left
/// out.
#[derive(Debug)]
pub(super) struct TaskPass {
    /// The first and the last task that may still have their turn.
    next: RecoveryId,
    last: RecoveryId,
    /// Whether every task has its turn, even if its wait is not over.
    includes_all: bool,
    /// The tasks that have their turn because their feeds have changed.
    affected: BTreeSet<RecoveryId>,
}

/// The feeds that are to be compared now.
#[derive(Debug)]
pub(super) struct Due {
    pub(super) by_shard: BTreeMap<PubsubTopic, Vec<FeedId>>,
    pub(super) changes: Vec<RecoveryChange>,
}

/// A task has handed some of its feeds to a new one.
#[derive(Debug)]
pub(super) struct Split {
    pub(super) new_task: RecoveryId,
    pub(super) changes: Vec<RecoveryChange>,
}

/// Starting tasks.
impl Recovery {
    /// Brings the next routine comparison of `shard` forward, as far as its pace allows.
    pub(super) fn compare_soon(&mut self, now: Instant, shard: &PubsubTopic) {
        if let Some(schedule) = self.schedules.get_mut(shard) {
            schedule.compare_soon(now);
        }
    }

    /// Finds the feeds that are due. Its changes must be applied before [`Self::start_tasks`].
    #[must_use]
    pub(super) fn take_due(
        &mut self,
        cx: &Context,
        peers: &Peers,
        feeds: &Feeds,
        needs: RecoveryNeeds,
    ) -> Due {
        self.update_schedules(cx, feeds, needs);

        let margin = cx.config.timestamp_margin();
        let mut changes = Vec::new();
        let mut by_shard = BTreeMap::new();
        for shard in feeds.shards() {
            let Some(schedule) = self.schedules.get_mut(shard) else { continue };
            let stores = ShardStores::new(cx, peers, shard);
            changes.extend(schedule.report_if_unserved(cx.now, margin, &stores, feeds));

            let due = schedule.take_due(cx.now.mono, cx.upkeep, &stores, feeds);
            if !due.is_empty() {
                changes.extend(start::raise_anchors(cx, feeds, &due));
                by_shard.insert(shard.clone(), due);
            }
        }
        Due { by_shard, changes }
    }

    /// Creates tasks for the feeds that are due, and gives up on those that cannot be fetched.
    #[must_use]
    pub(super) fn start_tasks(
        &mut self,
        cx: &Context,
        peers: &Peers,
        feeds: &Feeds,
        due_by_shard: BTreeMap<PubsubTopic, Vec<FeedId>>,
    ) -> Vec<RecoveryChange> {
        let mut changes = Vec::new();
        for (shard, due) in due_by_shard {
            let stores = ShardStores::new(cx, peers, &shard);
            let start = start::prepare(cx, &stores, feeds, due);
            changes.extend(start.changes);
            for group in start.groups {
                changes.extend(self.create_task(cx, &shard, group));
            }
        }
        changes
    }

    /// Gives each shard with subscriptions a schedule, and tells the schedules what the feeds need.
    fn update_schedules(&mut self, cx: &Context, feeds: &Feeds, needs: RecoveryNeeds) {
        let now = cx.now.mono;
        self.schedules.retain(|shard, _| feeds.has_shard(shard));
        for shard in feeds.shards() {
            self.schedules
                .entry(shard.clone())
                .or_insert_with(|| Schedule::new(now, cx.upkeep, shard.clone()));
        }
        for id in needs.suspected_feeds {
            if let Some(feed) = feeds.get(id)
                && let Some(schedule) = self.schedules.get_mut(feed.shard())
            {
                schedule.handle_suspected_gap(now, id, feed.coverage());
            }
        }
        if needs.must_compare_early {
            for schedule in self.schedules.values_mut() {
                schedule.compare_soon(now);
            }
        }
    }

    fn create_task(
        &mut self,
        cx: &Context,
        shard: &PubsubTopic,
        members: Vec<Member>,
    ) -> Vec<RecoveryChange> {
        self.last_task += 1;
        let task = RecoveryId(self.last_task);
        let earliest_to_come = earliest_to_come(cx, cx.clock.moment());
        let began = |member: &Member| {
            RecoveryEvent::Began { task, plan: member.plan, earliest_to_come }.for_feed(member.feed)
        };
        let changes = members.iter().map(began).collect();
        self.tasks.insert(task, Task::new(cx, task, shard.clone(), members));
        changes
    }
}

/// Driving tasks.
impl Recovery {
    /// Has the next pass look at every task, and not only at those whose wait is over.
    pub(super) fn review_all_tasks(&mut self) {
        self.must_review_all_tasks = true;
    }

    /// The time that the tasks have waited says nothing of the Stores, as after sleep or a pause.
    pub(super) fn restart_timeouts(&mut self) {
        for task in self.tasks.values_mut() {
            task.restart_timeout();
        }
        self.review_all_tasks();
    }

    /// Begins a walk over the tasks. Those in `affected` have their turn in any case.
    pub(super) fn begin_pass(&mut self, affected: BTreeSet<RecoveryId>) -> TaskPass {
        let includes_all = core::mem::take(&mut self.must_review_all_tasks);
        TaskPass { next: RecoveryId(0), last: RecoveryId(self.last_task), includes_all, affected }
    }

    /// The next task of `pass` that can do something. There can be a thousand tasks, so the others
    /// are passed over. Each is judged at its turn, by the capacity that earlier ones have left.
    pub(super) fn next_task(&self, cx: &Context, pass: &mut TaskPass) -> Option<RecoveryId> {
        let mut remaining = self.tasks.range(pass.next..).take_while(|(id, _)| **id <= pass.last);
        let (&id, _) = remaining.find(|(id, task)| {
            pass.includes_all || pass.affected.contains(id) || task.is_wait_over(cx)
        })?;
        pass.next = RecoveryId(id.0 + 1);
        Some(id)
    }

    /// Takes out of a task the feeds that have been closed, and moves those whose subscriptions are
    /// full to a new task, so that they hold up no other.
    #[must_use]
    pub(super) fn split_task(
        &mut self,
        cx: &Context,
        feeds: &Feeds,
        id: RecoveryId,
    ) -> Option<Split> {
        let task = self.tasks.get_mut(&id)?;
        task.remove_closed_feeds(feeds);
        let new_id = RecoveryId(self.last_task + 1);
        let new_task = task.split_off_full_feeds(cx, feeds, new_id)?;
        self.last_task += 1;

        let transfer = |feed| RecoveryEvent::Transferred { from: id, to: new_id }.for_feed(feed);
        let changes = new_task.feeds().map(transfer).collect();
        self.tasks.insert(new_id, new_task);
        Some(Split { new_task: new_id, changes })
    }

    /// Has a task do what it can do now, and drops it if that was its end.
    #[must_use]
    pub(super) fn step_task(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        feeds: &Feeds,
        id: RecoveryId,
    ) -> Vec<RecoveryChange> {
        let Some(task) = self.tasks.get_mut(&id) else { return Vec::new() };
        let step = task.step(cx, peers, feeds);
        if step.has_ended {
            self.tasks.remove(&id);
        }
        step.changes
    }

    /// A task that is still running, so that it can be given a reply.
    pub(super) fn task_mut(&mut self, id: RecoveryId) -> Option<&mut Task> {
        self.tasks.get_mut(&id)
    }

    pub(super) fn task_count(&self) -> usize {
        self.tasks.len()
    }

    pub(super) fn deadline(&self, now: Instant) -> Deadline {
        let comparisons = self.schedules.values().map(|schedule| schedule.poll_timeout(now));
        Deadline::new(TimeoutReason::Comparison, earliest(comparisons))
            .or(TimeoutReason::Recovery, earliest(self.tasks.values().map(Task::poll_timeout)))
    }
}

/// The earliest timestamp that any Store accepts from `moment` on, if the Stores have shown a time.
fn earliest_to_come(cx: &Context, moment: Moment) -> Option<Timestamp> {
    cx.clock.lower_bound(moment).map(|time| time - cx.config.timestamp_margin())
}
