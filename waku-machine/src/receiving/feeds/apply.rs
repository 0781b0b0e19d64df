//! Carries out the changes that Filter, the mesh and recovery have decided on.

use alloc::vec::Vec;

use waku_proto::Timestamp;

use super::Feeds;
use crate::context::Context;
use crate::ids::FeedId;
use crate::item::GapCause;
use crate::receiving::changes::{LiveChange, RecoveryChange, RecoveryEvent};

/// The changes of Filter and the mesh.
impl Feeds {
    pub(in crate::receiving) fn apply_live_changes(
        &mut self,
        cx: &mut Context,
        changes: Vec<LiveChange>,
    ) {
        for change in changes {
            let (shard, content_topic) = change.topic();
            for id in self.ids_of_topic(shard, content_topic).to_vec() {
                match change {
                    LiveChange::SetLive { is_live, .. } => self.set_live(cx, id, is_live),
                    LiveChange::SuspectGap { since, .. } => self.suspect_gap(cx, id, since),
                    LiveChange::SuspectGapInHandover { since, .. } => {
                        self.suspect_gap_in_handover(cx, id, since);
                    }
                }
            }
        }
    }

    /// Records whether a feed is live, and tells recovery and the application if that matters to
    /// them.
    fn set_live(&mut self, cx: &mut Context, id: FeedId, is_live: bool) {
        let Some(feed) = self.feeds.get_mut(&id) else { return };
        if feed.coverage.is_live() == is_live {
            return;
        }
        feed.coverage.set_live(is_live);
        if feed.coverage.has_suspected_gap() {
            self.suspected_feeds.insert(id);
        }

        let Some(subscription) = feed.subscription.and_then(|id| self.subscriptions.get_mut(&id))
        else {
            return;
        };
        if is_live {
            subscription.interrupted_feeds -= 1;
        } else {
            subscription.interrupted_feeds += 1;
        }
        subscription.announce_liveness(cx);
    }

    /// Messages that reached the nodes after `since`, by our clock, may have been missed.
    pub(super) fn suspect_gap(&mut self, cx: &mut Context, id: FeedId, since: Timestamp) {
        self.suspect_gap_in_handover(cx, id, since);
        if let Some(feed) = self.feeds.get_mut(&id) {
            feed.coverage.note_outage();
        }
    }

    /// The same, though nothing has gone wrong.
    fn suspect_gap_in_handover(&mut self, cx: &mut Context, id: FeedId, since: Timestamp) {
        let Some(feed) = self.feeds.get_mut(&id) else { return };
        if !feed.coverage.has_suspected_gap() {
            cx.stats.gaps_opened += 1;
        }
        feed.coverage.suspect_gap(since);
        self.suspected_feeds.insert(id);
    }
}

/// The changes of recovery.
impl Feeds {
    /// Every feed counts as behind until a further fetch has ended.
    pub(in crate::receiving) fn require_fetches(&mut self) {
        for feed in self.feeds.values_mut() {
            feed.coverage.require_fetch();
        }
    }

    pub(in crate::receiving) fn apply_recovery_changes(
        &mut self,
        cx: &mut Context,
        changes: Vec<RecoveryChange>,
    ) {
        for RecoveryChange { feed, event } in changes {
            self.apply_recovery_event(cx, feed, event);
        }
    }

    fn apply_recovery_event(&mut self, cx: &mut Context, id: FeedId, event: RecoveryEvent) {
        let now = cx.now.wall;
        let Some(feed) = self.get_mut(id) else { return };
        match event {
            RecoveryEvent::Began { task, plan, earliest_to_come } => {
                feed.coverage.begin(now, &plan, Some(task));
                if !plan.needs_survey {
                    feed.coverage.raise_anchor(earliest_to_come);
                }
                // One of the earlier fetches may now have to make room for the next.
                if feed.coverage.has_most_fetches() {
                    let tasks: Vec<_> = feed.coverage.tasks().collect();
                    self.affected_tasks.extend(tasks);
                }
            }
            RecoveryEvent::Skipped { plan } => {
                feed.coverage.begin(now, &plan, None);
                self.handle_position_moved(cx, id);
            }
            RecoveryEvent::AnchorFound { task, anchor, baseline } => {
                feed.baseline = baseline;
                // If the clock was set back during the survey, the feed now begins earlier than the
                // task knows. The fetch for that time must not take its messages for old ones.
                if let Some(baseline) = &mut feed.baseline
                    && let Some(since) = feed.coverage.suspected_since()
                {
                    baseline.before = baseline.before.min(since);
                }
                feed.coverage.set_anchor(task, anchor);
                // Storage must get the anchor and the baseline together.
                self.update_saved_position(cx, id);
                self.records.mark_feed_changed(cx, id);
            }
            RecoveryEvent::Advanced { task, reached, task_created_at, earliest_to_come } => {
                feed.coverage.advance(task, reached, task_created_at);
                feed.coverage.note_read(task, reached.min(now));
                feed.coverage.raise_anchor(earliest_to_come);
                self.handle_position_moved(cx, id);
            }
            RecoveryEvent::Transferred { from, to } => feed.coverage.transfer(from, to),
            RecoveryEvent::TimeShown { earliest_to_come } => {
                feed.coverage.raise_anchor(Some(earliest_to_come));
            }
            RecoveryEvent::Completed { task, up_to, earliest_to_come } => {
                feed.coverage.note_completed_up_to(up_to);
                feed.coverage.raise_anchor(earliest_to_come);
                feed.coverage.complete(task);
                self.handle_position_moved(cx, id);
            }
            RecoveryEvent::Abandoned { task } => {
                feed.coverage.abandon(task);
                self.handle_position_moved(cx, id);
            }
            RecoveryEvent::Unanswered { task } => {
                feed.coverage.give_up(task);
                self.handle_position_moved(cx, id);
            }
            RecoveryEvent::Unserved { range } => {
                feed.coverage.handle_unserved();
                self.report_gap(cx, id, range, GapCause::NoStore);
            }
            RecoveryEvent::Gap { range, cause } => self.report_gap(cx, id, range, cause),
        }
    }

    /// Lets go of all that a feed has kept for the time before its position, which may have moved.
    pub(super) fn handle_position_moved(&mut self, cx: &mut Context, id: FeedId) {
        let Some(feed) = self.feeds.get_mut(&id) else { return };
        let position = feed.coverage.position();
        if let Some(range) = self.overflow.take_lost(id, position.clock) {
            self.report_gap(cx, id, range, GapCause::Overflow);
        }
        self.evict_expired(cx, id, position);
        self.update_saved_position(cx, id);

        // The baseline can go once no fetch will reach back to it, in this run or the next.
        let Some(feed) = self.feeds.get_mut(&id) else { return };
        let passed = if cx.has_storage { feed.saved_position } else { position };
        let is_passed = feed.baseline.as_ref().is_some_and(|it| it.newest < passed.anchor);
        if is_passed && feed.coverage.is_idle() {
            feed.baseline = None;
        }
    }
}
