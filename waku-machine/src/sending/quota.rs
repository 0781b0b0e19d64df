//! Makes messages wait for an RLN message id, and tells the application when the quota runs out
//! and when it is back.

use alloc::vec::Vec;
use core::mem;

use serde::{Deserialize, Serialize};

use super::Sending;
use super::entry::State;
use super::message_ids::{Claim, MessageIds};
use crate::context::Context;
use crate::ids::SendId;
use crate::notification::{Notification, Warning};
use crate::outcome::FailureCause;
use crate::peers::Peers;
use crate::rln::Quota;
use crate::saved::SavedIds;
use crate::time::Instant;

/// The state of a client that has an [`Allowance`](crate::rln::Allowance).
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Member {
    pub(super) ids: MessageIds,
    /// The epoch in which the messages that are [`State::AwaitingQuota`] last had their turns.
    epoch: u64,
    /// No id was left after the last drive.
    was_spent: bool,
    /// The application has yet to be warned of that.
    is_spent_unsaid: bool,
    /// The application has yet to be warned that there is no storage.
    is_unsaved_unsaid: bool,
}

impl Member {
    /// Returns `None` if the client has no allowance.
    pub(super) fn new(cx: &Context, saved: Vec<(u64, SavedIds)>) -> Option<Self> {
        let allowance = cx.config.allowance.clone()?;
        let record = saved.into_iter().find(|(member, _)| *member == allowance.member);
        Some(Self {
            epoch: allowance.epoch_of(cx.now.wall),
            ids: MessageIds::new(cx.now, allowance, cx.has_storage, record.map(|(_, ids)| ids)),
            was_spent: false,
            is_spent_unsaid: false,
            is_unsaved_unsaid: !cx.has_storage,
        })
    }
}

/// What a message that is ready to leave can do about its id.
pub(super) enum IdStep {
    /// It has one, or needs none.
    Done,
    /// It keeps its place in the queue until storage has saved an id.
    Saving,
    /// It has left the queue, because its epoch has no id left.
    LeftQueue,
}

impl Sending {
    pub(crate) fn quota(&self, cx: &Context) -> Option<Quota> {
        Some(self.member.as_ref()?.ids.quota(cx.now))
    }

    /// Gets a message the id for the timestamp with which it is about to leave.
    pub(super) fn get_id(&mut self, cx: &mut Context, id: SendId, needs_timestamp: bool) -> IdStep {
        let (Some(_), Some(entry)) = (&self.member, self.outbox.get(id)) else {
            return IdStep::Done;
        };
        let timestamp = if needs_timestamp && !entry.is_timestamp_fixed {
            self.timestamper.clone().next(cx.now.wall, self.time_until_arrival(cx, entry))
        } else if entry.needs_proof() && entry.message_id().is_none() {
            entry.timestamp()
        } else {
            return IdStep::Done;
        };
        let (Some(member), Some(entry)) = (&mut self.member, self.outbox.get_mut(id)) else {
            return IdStep::Done;
        };
        match member.ids.claim(cx.now, timestamp) {
            Claim::Granted(message_id) => {
                entry.take_message_id(timestamp, message_id);
                return IdStep::Done;
            }
            Claim::Saving => return IdStep::Saving,
            Claim::Spent if entry.is_timestamp_fixed => {
                self.give_up(cx, id, FailureCause::QuotaSpent);
            }
            Claim::Spent => self.outbox.set_state(id, State::AwaitingQuota),
        }
        IdStep::LeftQueue
    }

    /// Puts the messages that wait for an id back into the queue, once the clock shows another
    /// epoch. There they take their turns by priority.
    pub(super) fn requeue_in_new_epoch(&mut self, cx: &Context) {
        let Some(member) = &mut self.member else { return };
        let epoch = member.ids.allowance().epoch_of(cx.now.wall);
        let is_renewed = member.was_spent && member.ids.quota(cx.now).left > 0;
        if epoch == member.epoch && !is_renewed {
            return;
        }
        member.epoch = epoch;
        let waiting: Vec<SendId> = self.awaiting_quota().collect();
        for id in waiting {
            self.outbox.set_state(id, State::Queued);
        }
    }

    /// Tells the application if the quota has run out or is back. Returns the end of the present
    /// epoch, if anything waits for that.
    ///
    /// Warnings wait for a connection. Until then the quota holds nothing up, and an application
    /// that has only just made its client may not be listening yet.
    pub(super) fn report_quota(&mut self, cx: &mut Context, peers: &Peers) -> Option<Instant> {
        let member = self.member.as_mut()?;
        let Quota { left, renewed_in, .. } = member.ids.quota(cx.now);
        let is_spent = left == 0;
        if is_spent != member.was_spent {
            member.was_spent = is_spent;
            member.is_spent_unsaid = is_spent;
            if !is_spent {
                cx.notify(Notification::QuotaRenewed);
            }
        }
        let is_connected = peers.connections().next().is_some();
        if is_connected && mem::take(&mut member.is_unsaved_unsaid) {
            cx.notify(Notification::Warning(Warning::IdsNotSaved));
        }
        if is_connected && mem::take(&mut member.is_spent_unsaid) {
            cx.notify(Notification::Warning(if member.ids.is_waiting_for_fresh_epoch(cx.now) {
                Warning::NoRecordOfIds { renewed_in }
            } else {
                Warning::QuotaSpent { renewed_in }
            }));
        }
        let epoch_end = member.ids.allowance().end_of(member.epoch);
        let is_awaited = is_spent || self.awaiting_quota().next().is_some();
        // At the very end of time there is no next epoch.
        (is_awaited && cx.now.wall < epoch_end).then(|| cx.now.mono + epoch_end.since(cx.now.wall))
    }

    /// Whether the messages in the outbox will take all ids that are left in this epoch.
    pub(super) fn is_quota_taken(&self, cx: &Context) -> bool {
        let Some(quota) = self.quota(cx) else { return false };
        let without_id = self
            .outbox
            .iter()
            .filter(|(_, entry)| entry.needs_proof() && entry.message_id().is_none());
        without_id.count() >= quota.left as usize
    }

    fn awaiting_quota(&self) -> impl Iterator<Item = SendId> {
        let waiting = self.outbox.iter().filter(|(_, entry)| entry.state() == State::AwaitingQuota);
        waiting.map(|(id, _)| id)
    }
}
