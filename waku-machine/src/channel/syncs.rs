//! Decides when a sync message is due, apart from those that acknowledge.

use core::time::Duration;

use super::context::Context;
use crate::time::{Instant, earliest};

/// The wait for a routine sync message is up to this many times as long as the channel has been
/// quiet.
const QUIET_FACTOR: u32 = 8;
/// It grows to this many times `sync_interval`, which is two hours by default.
const MAX_INTERVAL_FACTOR: u32 = 240;

#[derive(Debug)]
pub(super) struct SyncSchedule {
    /// When a message with content was last sent or received.
    active_at: Instant,
    /// When we next name our latest messages, so that anybody who has more will answer.
    routine_at: Instant,
    /// When we answer somebody who lacks our latest messages, unless another participant has.
    answer_at: Option<Instant>,
    /// When repair requests, withdrawals or reminders must leave.
    urgent_at: Option<Instant>,
}

impl SyncSchedule {
    pub(super) fn new(cx: &mut Context) -> Self {
        let now = cx.now.mono;
        let mut schedule =
            Self { active_at: now, routine_at: now, answer_at: None, urgent_at: None };
        schedule.handle_heads_named(cx);
        schedule
    }

    pub(super) fn due(&self) -> Option<Instant> {
        earliest([Some(self.routine_at), self.answer_at, self.urgent_at])
    }

    /// Whether the sync message that is due now asks the others for what they have.
    pub(super) fn is_routine_due(&self, now: Instant) -> bool {
        self.routine_at <= now
    }

    /// A message with content has been sent or received, so routine syncs are frequent again.
    pub(super) fn handle_activity(&mut self, cx: &mut Context) {
        self.active_at = cx.now.mono;
        let interval = cx.config.sync_interval;
        if self.routine_at > cx.now.mono + interval {
            self.routine_at = cx.random_deadline(interval / 2, interval);
        }
    }

    /// Another participant has named our latest messages, so we need not do that for a while.
    pub(super) fn handle_heads_named(&mut self, cx: &mut Context) {
        let shortest = cx.config.sync_interval;
        let quiet = cx.now.mono.since(self.active_at);
        let interval = quiet.saturating_mul(QUIET_FACTOR);
        let interval = interval.clamp(shortest, shortest * MAX_INTERVAL_FACTOR);
        self.routine_at = cx.random_deadline(interval / 2, interval);
        self.answer_at = None;
    }

    /// We have composed a sync message. One that is only a reply does not stand in for a routine
    /// one that is about to be due, since nobody answers it.
    pub(super) fn handle_composed(&mut self, cx: &mut Context) {
        let is_routine_near = !self.is_routine_due(cx.now.mono)
            && self.routine_at <= cx.now.mono + cx.config.answer_wait;
        if !is_routine_near {
            self.handle_heads_named(cx);
        }
        self.answer_at = None;
        self.urgent_at = None;
    }

    /// We may have missed messages, so the next routine sync message comes soon.
    pub(super) fn ask_soon(&mut self, cx: &mut Context) {
        self.active_at = cx.now.mono;
        self.routine_at = self.routine_at.min(within(cx, cx.config.answer_wait));
    }

    pub(super) fn answer_soon(&mut self, cx: &mut Context) {
        if self.answer_at.is_none() {
            self.answer_at = Some(within(cx, cx.config.answer_wait));
        }
    }

    pub(super) fn send_soon(&mut self, cx: &mut Context) {
        if self.urgent_at.is_none() {
            self.urgent_at = Some(within(cx, cx.config.answer_wait / 4));
        }
    }
}

/// A random time in the later three quarters of `wait`.
fn within(cx: &mut Context, wait: Duration) -> Instant {
    cx.random_deadline(wait / 4, wait)
}
