//! Looks after the sends that nobody has acknowledged.
//!
//! The others may be away. So Stores are asked before anything is sent again, and what they have is
//! left to them. For those who are there and have missed it, a sync message names it now and then.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::mem;

use waku_proto::MessageHash;

use super::Outbox;
use super::pending::{Pending, Piece, Stage};
use crate::backoff::Backoff;
use crate::channel::context::Context;
use crate::channel::log::Log;
use crate::channel::outcome::{Failure, Progress};
use crate::channel::saved::Key;
use crate::time::{Instant, earliest};

/// Stores are asked whether they still have a message after this many times `resend_wait`.
const RECHECK_FACTOR: u32 = 12;
/// The wait between two reminders grows to this many times `resend_wait`.
const MAX_REMINDER_FACTOR: u32 = 12;

/// What came of asking the Stores.
#[derive(Debug)]
pub(in crate::channel) enum CheckAnswer {
    /// They have these of the hashes, and lack the others.
    Complete(BTreeSet<MessageHash>),
    /// They have these, and did not answer for the others.
    Partial(BTreeSet<MessageHash>),
    /// The client had no room for the query.
    NotAsked,
}

impl CheckAnswer {
    fn has(&self, hash: &MessageHash) -> bool {
        match self {
            Self::Complete(stored) | Self::Partial(stored) => stored.contains(hash),
            Self::NotAsked => false,
        }
    }
}

/// A send that the running check is about.
#[derive(Debug)]
struct Asked {
    number: u64,
    /// The hashes that its pieces had when the check began.
    hashes: Vec<Vec<MessageHash>>,
    /// Its wait was over. The others are asked for only because that costs no further request.
    was_due: bool,
}

#[derive(Debug, Default)]
pub(super) struct Checks {
    /// The sends whose wait is over, and which the next check is about.
    due: BTreeSet<u64>,
    asked: Vec<Asked>,
    /// When the stored sends are next due.
    recheck_at: Option<Instant>,
    /// When a sync message next names the unacknowledged sends.
    remind_at: Option<Instant>,
    reminders: Backoff,
}

impl Checks {
    /// A node has taken a new message, so the next reminder comes after the shortest wait.
    pub(super) fn handle_sent(&mut self, cx: &mut Context) {
        if cx.is_joined() && (self.remind_at.is_none() || self.reminders.failures() > 1) {
            self.reminders.reset();
            self.schedule_reminder(cx);
        }
    }

    /// Somebody is answering, so the wait for a reminder starts again.
    pub(super) fn handle_confirmed(&mut self, cx: &mut Context) {
        if self.remind_at.is_some() {
            self.reminders.reset();
            self.schedule_reminder(cx);
        }
    }

    fn schedule_reminder(&mut self, cx: &mut Context) {
        let first_wait = cx.config.resend_wait;
        let wait = self.reminders.next(&mut cx.rng, first_wait, first_wait * MAX_REMINDER_FACTOR);
        self.remind_at = Some(cx.now.mono + wait);
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        earliest([self.recheck_at, self.remind_at])
    }
}

impl Outbox {
    /// The wait of a send is over, and nobody has acknowledged it.
    pub(super) fn look_after(&mut self, cx: &mut Context, number: u64) {
        let Some(send) = self.pending.get(&number) else { return };
        if send.first_hash.is_some() && cx.is_joined() {
            self.checks.due.insert(number);
        } else {
            self.queue_unsent(number);
        }
    }

    /// Makes sure that reminders and checks are under way for the sends of an earlier run, which
    /// were taken up before the channel had Stores to ask.
    pub(in crate::channel) fn check_before_resending(&mut self, cx: &mut Context) {
        let is_sent = |send: &Pending| send.stage == Stage::Sending && send.first_hash.is_some();
        let sent = self.pending.iter().filter(|(_, send)| is_sent(send));
        for number in sent.map(|(number, _)| *number).collect::<Vec<_>>() {
            self.unqueue(number);
            self.checks.due.insert(number);
            self.checks.handle_sent(cx);
        }
    }

    /// Returns true if a reminder is due.
    pub(super) fn handle_check_timeout(&mut self, cx: &mut Context) -> bool {
        let now = cx.now.mono;
        if self.checks.recheck_at.is_some_and(|at| at <= now) {
            self.checks.recheck_at = None;
            let stored = self.pending.iter().filter(|(_, send)| send.is_stored());
            self.checks.due.extend(stored.map(|(number, _)| *number));
        }
        if self.checks.remind_at.is_none_or(|at| at > now) {
            return false;
        }
        self.checks.remind_at = None;
        let is_needed = self.unacknowledged().next().is_some();
        if is_needed {
            self.checks.schedule_reminder(cx);
        }
        is_needed
    }

    /// The hashes to ask Stores for. Poll again only after [`Self::handle_check`].
    pub(in crate::channel) fn poll_check(&mut self, cx: &mut Context) -> Option<Vec<MessageHash>> {
        let due = mem::take(&mut self.checks.due);
        if !due.iter().any(|number| self.pending.contains_key(number)) {
            return None;
        }
        let to_asked = |(&number, send): (&u64, &Pending)| {
            let was_due = due.contains(&number);
            let is_waiting = send.first_hash.is_some() && self.resends.contains(&number);
            let hashes = || send.pieces.iter().map(Piece::hashes).collect();
            (was_due || is_waiting).then(|| Asked { number, hashes: hashes(), was_due })
        };
        self.checks.asked = self.pending.iter().filter_map(to_asked).collect();
        cx.stats.store_checks += 1;
        Some(self.checks.asked.iter().flat_map(|it| &it.hashes).flatten().copied().collect())
    }

    pub(in crate::channel) fn handle_check(
        &mut self,
        cx: &mut Context,
        log: &mut Log,
        answer: &CheckAnswer,
    ) {
        for Asked { number, hashes, was_due } in mem::take(&mut self.checks.asked) {
            let Some(send) = self.pending.get_mut(&number) else { continue };
            if send.stage != Stage::Sending {
                continue;
            }
            for (piece, asked) in send.pieces.iter_mut().zip(hashes) {
                if let Some(hash) = asked.iter().find(|hash| answer.has(hash)) {
                    piece.hash = Some(*hash);
                    piece.earlier_hashes.clear();
                    piece.is_stored = true;
                } else if let CheckAnswer::Complete(_) = answer {
                    piece.is_stored = false;
                }
            }
            if send.is_stored() {
                self.handle_stored(cx, number);
            } else if was_due {
                self.resend(cx, number, answer);
            }
        }
        self.limit_stored(cx, log);
    }

    fn handle_stored(&mut self, cx: &mut Context, number: u64) {
        self.resends.cancel(&number);
        if self.checks.recheck_at.is_none() {
            self.checks.recheck_at = Some(cx.now.mono + cx.config.resend_wait * RECHECK_FACTOR);
        }
        let send = &self.pending[&number];
        if send.held.is_some() {
            self.progress.push_back((send.id.clone(), Progress::Stored));
            self.save_copies(cx, number);
            cx.records.delete(Key::Send(number));
            self.release(number);
            self.advance_window();
        }
    }

    /// Sends again what the Stores lack. If they have not said, that is only the head, since a
    /// receiver that has the head asks for the parts that it needs.
    fn resend(&mut self, cx: &mut Context, number: u64, answer: &CheckAnswer) {
        let head = self.pending[&number].head_index();
        self.queue_where(number, |index, piece| match answer {
            CheckAnswer::Complete(_) => !piece.is_stored,
            CheckAnswer::Partial(_) => index == head && !piece.is_stored,
            CheckAnswer::NotAsked => false,
        });
        self.wait_for_acknowledgement(cx, number);
    }

    /// Stored sends count against no capacity, so the oldest end early if the log is too short for
    /// them all.
    fn limit_stored(&mut self, cx: &mut Context, log: &mut Log) {
        let excess = self.pending.len().saturating_sub(cx.config.log.messages);
        let stored = self.pending.iter().filter(|(_, send)| send.held.is_none()).take(excess);
        for number in stored.map(|(number, _)| *number).collect::<Vec<_>>() {
            self.begin_ending(cx, log, number, Failure::Expired);
        }
    }
}
