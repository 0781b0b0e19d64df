//! When a message that somebody has asked for is repeated.

use alloc::collections::VecDeque;

use waku_proto::sds::MessageId;

use super::context::Context;
use super::held::HeldMessage;
use crate::time::Instant;
use crate::timers::Timers;

/// How many repairs may be outstanding. A request beyond that is dropped, and its sender asks
/// again.
const MAX_REPAIRS: usize = 1024;
/// Those who are not the author answer after up to this many times `answer_wait`.
const MAX_WAIT_FACTOR: u32 = 4;

#[derive(Debug, Default)]
pub(super) struct Repairs {
    /// The repairs that wait to see whether another participant answers first.
    timers: Timers<MessageId>,
    /// The repairs that should go out now.
    due: VecDeque<MessageId>,
    /// The same for the parts of large messages, which go out after everything else.
    due_parts: VecDeque<MessageId>,
}

impl Repairs {
    /// The author of the message answers at once. Others wait for a random time, so that usually
    /// only one of them answers. `id` is that of the piece of `held` that is asked for.
    pub(super) fn handle_request(&mut self, cx: &mut Context, id: &MessageId, held: &HeldMessage) {
        let wait = cx.config.answer_wait;
        let is_full = self.timers.len() + self.due.len() + self.due_parts.len() >= MAX_REPAIRS;
        let due = if id == held.id() { &mut self.due } else { &mut self.due_parts };
        if is_full || self.timers.contains(id) || due.contains(id) {
            return;
        }
        if held.message.sender == cx.me {
            due.push_back(id.clone());
        } else if id == held.id() {
            self.timers.set(id.clone(), cx.random_deadline(wait / 2, wait * MAX_WAIT_FACTOR));
        }
    }

    /// Drops the repair of `id`, because somebody else has published it.
    pub(super) fn cancel(&mut self, id: &MessageId) {
        self.timers.cancel(id);
        self.due.retain(|due| due != id);
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) {
        while let Some(id) = self.timers.pop_due(now) {
            self.due.push_back(id);
        }
    }

    pub(super) fn pop(&mut self) -> Option<MessageId> {
        self.due.pop_front()
    }

    pub(super) fn pop_part(&mut self) -> Option<MessageId> {
        self.due_parts.pop_front()
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.timers.next()
    }
}
