//! Decides when the feeds of one shard are compared with the Stores.
//!
//! There are three occasions, each with a timer of its own.
//!
//! - A feed with a suspected gap is live again. It is *recovered* a moment later.
//! - A feed with a suspected gap is not live. The Stores are *polled* for it every few seconds, and
//!   so stand in for Filter.
//! - A feed has no suspected gap. It gets a *routine* comparison about once a minute.
//!
//! With very many topics, [`pace`] spaces the routine comparisons further apart, and also the polls of
//! the feeds that have been silent lately.

#[cfg(test)]
mod tests;

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::PubsubTopic;

use super::pace::{self, POLL_INTERVAL, ROUTINE_INTERVAL};
use super::stores::Stores;
use crate::ids::FeedId;
use crate::receiving::changes::{RecoveryChange, RecoveryEvent};
use crate::receiving::coverage::Coverage;
use crate::receiving::feeds::Feeds;
use crate::receiving::time_range::TimeRange;
use crate::time::{Instant, Now, earliest};
use crate::upkeep::Upkeep;

/// How much longer a routine comparison waits for a wake-up that it can share. A quiet connection
/// is pinged every 10 s.
const ROUTINE_SLACK: Duration = Duration::from_secs(11);
/// The wait before a live feed is recovered. It lets a message that raced the subscription reach
/// the Stores, and gathers the gaps that are suspected together.
const RECOVERY_DELAY: Duration = Duration::from_millis(200);
/// However often gaps are suspected, they start fetches on a shard no more often than this.
const MIN_INTERVAL: Duration = Duration::from_secs(2);
/// nwaku waits up to 20 s for a dead subscriber, such as we were, before it stores a message. It
/// does not push that message to a subscription that was made meanwhile. So a recovery is followed
/// by a routine comparison this much later.
const FOLLOW_UP_DELAY: Duration = Duration::from_secs(22);
/// A feed counts as silent if it has had no message for this long. That is a pause in a conversation.
const SILENCE: Duration = Duration::from_secs(300);
/// How long we may be online with no node for a shard, before that time is reported as a gap. The
/// peers have been asked for their shards several times by then.
const UNSERVED_TIMEOUT: Duration = Duration::from_secs(120);

/// The timers of one shard.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Schedule {
    shard: PubsubTopic,
    /// The feeds with a suspected gap that is yet to be fetched, or that goes on growing.
    suspected: BTreeSet<FeedId>,
    /// When the live ones among them are recovered, if there are any.
    recover_at: Option<Instant>,
    /// When the Stores are polled for the others, if there are any.
    poll_at: Option<Instant>,
    /// From when a poll takes in the silent ones too.
    poll_silent_from: Instant,
    /// From when the routine comparison is made, if the client is awake.
    routine_from: Instant,
    /// When the client wakes up for it, if nothing else has woken it.
    routine_by: Instant,
    /// Whether the routine comparison has been brought forward, or follows up a recovery.
    is_routine_early: bool,
    /// When the latest recovery is to be followed up. An earlier comparison does not stand in for that.
    follow_up_at: Instant,
    /// Neither a recovery nor an early routine comparison is scheduled before this time.
    not_before: Instant,
    /// When to report that no known peer serves the shard, while that is so.
    report_unserved_at: Option<Instant>,
}

impl Schedule {
    pub(super) fn new(now: Instant, upkeep: Upkeep, shard: PubsubTopic) -> Self {
        let mut schedule = Self {
            shard,
            suspected: BTreeSet::new(),
            recover_at: None,
            poll_at: None,
            poll_silent_from: now,
            routine_from: now,
            routine_by: now,
            is_routine_early: false,
            follow_up_at: now,
            not_before: now,
            report_unserved_at: None,
        };
        schedule.plan_routine(upkeep, now + ROUTINE_INTERVAL);
        schedule
    }

    fn plan_routine(&mut self, upkeep: Upkeep, due: Instant) {
        self.is_routine_early = false;
        self.routine_from = upkeep.time_for(due);
        self.routine_by =
            upkeep.time_for(due + ROUTINE_SLACK).min(self.routine_from + ROUTINE_SLACK);
    }

    /// A feed has got a suspected gap, or has changed while it had one.
    pub(super) fn handle_suspected_gap(&mut self, now: Instant, id: FeedId, coverage: &Coverage) {
        if !coverage.has_suspected_gap() {
            return;
        }
        self.suspected.insert(id);
        if coverage.is_live() {
            set_if_unset(&mut self.recover_at, self.not_before.max(now + RECOVERY_DELAY));
        } else {
            set_if_unset(&mut self.poll_at, now + POLL_INTERVAL);
        }
    }

    /// Brings the routine comparison forward, as far as [`MIN_INTERVAL`] allows.
    pub(super) fn compare_soon(&mut self, now: Instant) {
        self.compare_no_later_than(self.not_before.max(now));
    }

    /// A routine comparison that would come just before the follow-up waits for it, unless it has
    /// been asked for early or follows up another recovery.
    fn plan_follow_up(&mut self, now: Instant) {
        self.follow_up_at = now + FOLLOW_UP_DELAY;
        if !self.is_routine_early {
            self.routine_from = self.follow_up_at;
            self.routine_by = self.follow_up_at;
        }
        self.compare_no_later_than(self.follow_up_at);
    }

    fn compare_no_later_than(&mut self, time: Instant) {
        self.is_routine_early |= time <= self.routine_by;
        self.routine_from = self.routine_from.min(time);
        self.routine_by = self.routine_by.min(time);
    }

    /// Returns the feeds that are to be compared now, and sets the timers for the next time.
    pub(super) fn take_due(
        &mut self,
        now: Instant,
        upkeep: Upkeep,
        stores: &impl Stores,
        feeds: &Feeds,
    ) -> Vec<FeedId> {
        let is_recovery_due = self.recover_at.is_some_and(|at| at <= now);
        // While no Store is connected the poll stays due, and it is made when one connects.
        let is_poll_due = stores.pool_size() > 0 && self.poll_at.is_some_and(|at| at <= now);
        let is_routine_due = self.routine_from <= now;
        if !(is_recovery_due || is_poll_due || is_routine_due) {
            return Vec::new();
        }
        if is_recovery_due {
            self.recover_at = None;
        }
        if is_poll_due {
            self.poll_at = None;
        }
        if is_routine_due {
            let compared = feeds.ids_of_shard(&self.shard).filter_map(|id| feeds.get(id));
            let live = compared.filter(|feed| feed.coverage().is_live());
            self.plan_routine(upkeep, now + pace::routine_interval(feeds, live));
            if now < self.follow_up_at {
                self.compare_no_later_than(self.follow_up_at);
            }
        }

        let admission = Admission::new(stores, feeds);
        let mut due = self.take_suspected(now, &admission, is_poll_due);
        if is_routine_due {
            due.extend(feeds.ids_of_shard(&self.shard).filter(|id| admission.allows_routine(*id)));
        }
        if !due.is_empty() {
            self.not_before = now + MIN_INTERVAL;
        }
        due
    }

    /// Returns the feeds whose suspected gaps are to be fetched now. The live ones go along
    /// whichever timer has come, and the others only with a poll.
    fn take_suspected(
        &mut self,
        now: Instant,
        admission: &Admission<'_>,
        is_poll_due: bool,
    ) -> Vec<FeedId> {
        let mut due = Vec::new();
        let mut silent = Vec::new();
        let are_silent_due = is_poll_due && self.poll_silent_from <= now;
        for id in core::mem::take(&mut self.suspected) {
            let Some(feed) = admission.feeds.get(id) else { continue };
            let coverage = feed.coverage();
            if !coverage.has_suspected_gap() {
                continue;
            }
            let can_fetch = admission.allows_fetch(id, coverage);
            if !coverage.is_live() {
                let is_silent = !coverage.owes_fetch()
                    && feed.last_message_at().is_none_or(|at| at + SILENCE <= now);
                let is_due = if is_silent { are_silent_due } else { is_poll_due };
                if is_due && coverage.wants_recovery() && can_fetch {
                    due.push(id);
                    if is_silent {
                        silent.push(feed);
                    }
                }
                self.suspected.insert(id);
                set_if_unset(&mut self.poll_at, now + POLL_INTERVAL);
            } else if can_fetch {
                due.push(id);
                // In a handover the earlier peer went on pushing until its successor had the topic, so no
                // message can have been held back from both.
                if coverage.has_had_outage() {
                    self.plan_follow_up(now);
                }
            } else {
                self.suspected.insert(id);
                set_if_unset(&mut self.recover_at, now + POLL_INTERVAL);
            }
        }
        if !silent.is_empty() {
            let interval = pace::silent_poll_interval(admission.feeds, silent.into_iter());
            self.poll_silent_from = now + interval;
        }
        due
    }

    /// Reports the feeds that can be neither pushed nor fetched, since no node that we know has
    /// their shard. Their gaps stay suspected, so they are fetched all the same if a node takes it
    /// on.
    #[must_use]
    pub(super) fn report_if_unserved(
        &mut self,
        now: Now,
        margin: Duration,
        stores: &impl Stores,
        feeds: &Feeds,
    ) -> Vec<RecoveryChange> {
        let mut changes = Vec::new();
        let is_unserved = self.poll_at.is_some() && !stores.is_offline() && !stores.has_candidate();
        if !is_unserved {
            self.report_unserved_at = None;
            return changes;
        }
        set_if_unset(&mut self.report_unserved_at, now.mono + UNSERVED_TIMEOUT);
        if self.report_unserved_at.is_some_and(|at| now.mono < at) {
            return changes;
        }
        self.report_unserved_at = Some(now.mono + UNSERVED_TIMEOUT);

        for &id in &self.suspected {
            let Some(feed) = feeds.get(id).filter(|feed| !feed.coverage().is_live()) else {
                continue;
            };
            let plan = feed.coverage().plan(now.wall, margin, None);
            if let Some(start) = plan.too_old.map(|range| range.start).or(plan.suspected_from) {
                let range = TimeRange { start, end: now.wall + margin };
                changes.push(RecoveryEvent::Unserved { range }.for_feed(id));
            }
        }
        changes
    }

    /// When the next timer comes. A poll that is overdue waits for a Store, and not for a time.
    pub(super) fn poll_timeout(&self, now: Instant) -> Option<Instant> {
        let poll_at = self.poll_at.filter(|at| *at > now);
        earliest([Some(self.routine_by), self.recover_at, poll_at, self.report_unserved_at])
    }
}

/// Starts a timer, unless it is running already.
fn set_if_unset(timer: &mut Option<Instant>, time: Instant) {
    if timer.is_none() {
        *timer = Some(time);
    }
}

/// Decides which feeds may begin a fetch at present.
struct Admission<'a> {
    feeds: &'a Feeds,
    /// Whether Stores are connected, and all of them are penalized.
    are_stores_failing: bool,
    /// Whether no Store is connected, but a known peer may be one.
    is_store_expected: bool,
}

impl<'a> Admission<'a> {
    fn new(stores: &impl Stores, feeds: &'a Feeds) -> Self {
        let has_store = stores.pool_size() > 0;
        Self {
            feeds,
            are_stores_failing: has_store && stores.are_all_penalized(),
            is_store_expected: !has_store && stores.has_candidate(),
        }
    }

    fn coverage(&self, id: FeedId) -> Option<&'a Coverage> {
        self.feeds.get(id).map(|feed| feed.coverage())
    }

    fn allows_fetch(&self, id: FeedId, coverage: &Coverage) -> bool {
        // While every Store fails, a second fetch would only add its retries to those of the first.
        // Nor may one run beside a fetch of messages that have overflowed. It would run ahead, and
        // evict the hashes that the first one needs.
        let must_be_alone = self.are_stores_failing || self.feeds.has_overflow(id);
        coverage.can_fetch() && !(must_be_alone && coverage.is_fetching())
    }

    /// A routine comparison does not wait for a Store to connect. It is left for the next time.
    fn allows_routine(&self, id: FeedId) -> bool {
        let Some(coverage) = self.coverage(id) else { return false };
        let would_wait = self.is_store_expected && coverage.wants_recovery();
        !would_wait && !coverage.has_suspected_gap() && self.allows_fetch(id, coverage)
    }
}
