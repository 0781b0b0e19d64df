//! Takes stored messages to the feeds, and has the feeds apply what recovery decides.
//!
//! Recovery works in steps. A step may read what the one before it has changed, so the changes of
//! each are applied before the next is taken.

use super::Receiving;
use super::changes::RecoveryChange;
use crate::context::Context;
use crate::dedup::Dedup;
use crate::ids::RecoveryId;
use crate::peers::Peers;
use crate::request::Reply;

impl Receiving {
    /// Starts the tasks that are due, and then drives each task that can do something.
    pub(super) fn drive_recovery(&mut self, cx: &mut Context, peers: &Peers) {
        let needs = self.feeds.take_recovery_needs(&cx.config);
        let due = self.recovery.take_due(cx, peers, &self.feeds, needs);
        self.feeds.apply_recovery_changes(cx, due.changes);
        let changes = self.recovery.start_tasks(cx, peers, &self.feeds, due.by_shard);
        self.feeds.apply_recovery_changes(cx, changes);

        // What one task does may end the wait of another that has had its turn.
        while self.drive_tasks(cx, peers) {}
    }

    /// Drives each task that can do something. Returns true if there was any.
    fn drive_tasks(&mut self, cx: &mut Context, peers: &Peers) -> bool {
        let mut has_driven_any = false;
        let mut pass = self.recovery.begin_pass(self.feeds.take_affected_tasks());
        while let Some(task) = self.recovery.next_task(cx, &mut pass) {
            has_driven_any = true;
            self.split_task(cx, peers, task);
            self.drive_task(cx, peers, task);
            // A task is not split during its survey, which may just have ended.
            if self.split_task(cx, peers, task) {
                self.drive_task(cx, peers, task);
            }
        }
        has_driven_any
    }

    /// Moves a task's feeds whose subscriptions are full to a new task. Returns true if it has.
    fn split_task(&mut self, cx: &mut Context, peers: &Peers, task: RecoveryId) -> bool {
        let Some(split) = self.recovery.split_task(cx, &self.feeds, task) else { return false };
        self.feeds.apply_recovery_changes(cx, split.changes);
        self.drive_task(cx, peers, split.new_task);
        true
    }

    /// Has a task take steps until one makes no request and moves no feed. A step decides by the
    /// state that it finds, so its own requests and changes can call for another.
    fn drive_task(&mut self, cx: &mut Context, peers: &Peers, task: RecoveryId) {
        loop {
            let requests = cx.capacity.store_requests();
            let changes = self.recovery.step_task(cx, peers, &self.feeds, task);
            let has_moved_a_feed = changes.iter().any(RecoveryChange::moves_feed);
            self.feeds.apply_recovery_changes(cx, changes);
            if !has_moved_a_feed && cx.capacity.store_requests() == requests {
                return;
            }
        }
    }

    /// Takes a Store's reply to a task's request for hashes or messages. `own` has the hashes of
    /// our own messages.
    pub(crate) fn handle_store_reply(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        own: &Dedup,
        task: RecoveryId,
        reply: &Reply,
    ) {
        let Some(task) = self.recovery.task_mut(task) else { return };
        let Some(checked) = task.check_reply(cx.now.mono, &self.feeds, own, reply) else { return };
        for arrival in &checked.messages {
            let is_new = self.feeds.deliver_stored(cx, arrival, task.recipients(arrival));
            // No gap was suspected, so the Filter peers should have pushed this message.
            if is_new && task.is_routine() {
                self.filter.handle_new_message(cx.now.mono, None, arrival);
            }
        }
        task.finish_reply(cx, peers, reply, checked);
        // Other tasks may have feeds of a subscription that is now full, and must split those off.
        if task.feeds().any(|feed| !self.feeds.has_room_for_recovered(&cx.config, feed)) {
            self.review_recoveries();
        }
    }

    /// Takes a Store's reply to the survey with which a task finds the anchor of its feeds.
    pub(crate) fn handle_survey_reply(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        task: RecoveryId,
        reply: &Reply,
    ) {
        if let Some(task) = self.recovery.task_mut(task) {
            task.handle_survey_reply(cx, peers, reply);
        }
    }
}
