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
}

impl Repairs {
    /// The author of the message answers at once. Others wait for a random time, so that usually
    /// only one of them answers.
    pub(super) fn handle_request(&mut self, cx: &mut Context, held: &HeldMessage) {
        let id = held.id();
        let wait = cx.config.answer_wait;
        let is_full = self.timers.len() + self.due.len() >= MAX_REPAIRS;
        if is_full || self.timers.contains(id) || self.due.contains(id) {
            return;
        }
        if held.message.sender == cx.me {
            self.due.push_back(id.clone());
        } else {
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

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.timers.next()
    }
}
