//! Each of our messages, from `send` to its outcome.
//!
//! This file has the table of sends and its capacity. A send then goes through these modules:
//!
//! - [`sealing`] has it encrypted, once and for all, and saved.
//! - [`copies`] hands its pieces to the carrier, and notes what became of them.
//! - [`checks`] asks Stores for it if nobody acknowledges it, and sends again what they lack.
//! - [`ending`] gives it its outcome, and withdraws it if it has never left.
//! - [`kept`] seals it after all, if the channel closes before that.
//!
//! A message enters the log only when a copy may have gone out. Until then no sync message names
//! it, so it can be withdrawn, and a small message need not wait for a large one.

mod checks;
mod copies;
mod ending;
mod kept;
mod pending;
mod sealing;

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;

use waku_proto::sds::{Entry, MessageId};

pub(super) use self::checks::CheckAnswer;
use self::checks::Checks;
pub(super) use self::ending::CERTAIN_ERROR_RATE;
use self::kept::Kept;
use self::pending::Stage;
pub(super) use self::pending::{Pending, Provenance};
pub(super) use self::sealing::SealRequest;
use super::context::Context;
use super::held::{self, HeldMessage};
use super::log::{HISTORY_BYTES, Log};
use super::outcome::{Failure, Progress};
use super::pieces;
use crate::journal::SavePoint;
use crate::time::{Instant, earliest};
use crate::timers::Timers;

/// A small send that counts against the capacity.
#[derive(Debug)]
struct WindowEntry {
    id: MessageId,
    size: usize,
}

/// Sends are numbered in the order in which they are made, and the sets and timers hold those
/// numbers.
#[derive(Debug, Default)]
pub(super) struct Outbox {
    pending: BTreeMap<u64, Pending>,
    /// The number of every send whose outcome has not been polled.
    numbers: BTreeMap<MessageId, u64>,
    next_number: u64,
    /// The oldest small send that is neither stored nor polled as ended, and all small sends after
    /// it. A receiver that lacks the first must hold all the others back.
    window: VecDeque<WindowEntry>,
    /// The size of the content of all sends in `window`.
    window_bytes: usize,
    /// The same for the large sends that are pending and not stored.
    large_bytes: usize,

    /// The sends that are not in the log yet.
    unlogged: BTreeSet<u64>,
    unsealed: BTreeSet<u64>,
    unsaved: VecDeque<u64>,
    kept: VecDeque<Kept>,
    /// The sends whose head should go out now.
    queued: BTreeSet<u64>,
    /// The parts that should go out now, each as the number of its send and its index.
    queued_parts: BTreeSet<(u64, usize)>,
    /// When each send is next looked after, unless it is acknowledged first.
    resends: Timers<u64>,
    /// When the time to live of each send ends.
    expiries: Timers<u64>,
    checks: Checks,
    /// The application waits for every send to be acknowledged or stored, so waits are short.
    is_draining: bool,

    /// The sends whose unsent copies the carrier should take back.
    recalls: VecDeque<MessageId>,
    /// The sends that have been withdrawn, of which the channel has yet to take notice.
    withdrawn: Vec<MessageId>,
    /// The failures of withdrawn sends, until storage has deleted those. A crash before that would
    /// bring back a message which was said not to have gone out.
    unsaved_outcomes: VecDeque<(SavePoint, MessageId, Failure)>,
    /// The steps that the application has yet to poll.
    progress: VecDeque<(MessageId, Progress)>,
}

/// Adding sends.
impl Outbox {
    pub(super) fn push(&mut self, cx: &mut Context, held: HeldMessage) {
        let number = self.next_number;
        let expires = cx.now.wall + cx.config.time_to_live;
        self.insert(cx, number, Pending::new(held, expires));
        if cx.is_joined() {
            self.begin_sealing(number, cx.current_cipher());
        } else {
            self.save(cx, number);
        }
    }

    /// Takes up a send from storage. It may have left in the earlier run, unless it lacked
    /// something that comes first.
    pub(super) fn restore(&mut self, cx: &mut Context, log: &mut Log, number: u64, send: Pending) {
        let may_have_left = log.contains(&send.id)
            || send.provenance != Provenance::SavedUnsealed && send.are_parts_sent();
        self.insert(cx, number, send);
        if may_have_left {
            self.mark_as_left(cx, log, number);
        }
        if cx.records.is_being_saved() {
            self.send_when_saved(cx, number);
        } else {
            self.begin_sending(cx, number);
        }
    }

    fn insert(&mut self, cx: &Context, number: u64, send: Pending) {
        self.next_number = number + 1;
        if let Some(held) = &send.held {
            let size = held.message.content.len();
            if send.is_large() {
                self.large_bytes += size;
            } else {
                self.window_bytes += size;
                self.window.push_back(WindowEntry { id: send.id.clone(), size });
            }
        }
        let time_left = send.expires.since(cx.now.wall).min(cx.config.time_to_live);
        self.expiries.set(number, cx.now.mono + time_left);
        self.unlogged.insert(number);
        self.numbers.insert(send.id.clone(), number);
        self.pending.insert(number, send);
    }

    /// A copy of the head may have gone out, so the message enters the log.
    fn mark_as_left(&mut self, cx: &mut Context, log: &mut Log, number: u64) {
        let was_unlogged = self.unlogged.remove(&number);
        if was_unlogged
            && let Some(send) = self.pending.get(&number)
            && let Some(held) = &send.held
            && !log.contains(&send.id)
        {
            log.push(cx, HeldMessage { hash: send.first_hash, ..held.clone() });
        }
    }

    /// Takes a message out of a pending send, which then counts against no capacity.
    fn release(&mut self, number: u64) {
        let held = self.pending.get_mut(&number).and_then(|send| send.held.take());
        if let Some(held) = held.filter(|held| pieces::is_large(held.id())) {
            self.large_bytes -= held.message.content.len();
        }
    }

    fn advance_window(&mut self) {
        let has_passed = |entry: &mut WindowEntry| match self.numbers.get(&entry.id) {
            Some(number) => self.pending.get(number).is_some_and(|send| send.held.is_none()),
            None => true,
        };
        while let Some(entry) = self.window.pop_front_if(has_passed) {
            self.window_bytes -= entry.size;
        }
    }
}

/// Time, and what the channel is told.
impl Outbox {
    /// Returns true if a sync message should remind the others of our unacknowledged messages.
    pub(super) fn handle_timeout(&mut self, cx: &mut Context, log: &mut Log) -> bool {
        while let Some(number) = self.expiries.pop_due(cx.now.mono) {
            self.expire(cx, log, number);
        }
        while let Some(number) = self.resends.pop_due(cx.now.mono) {
            self.look_after(cx, number);
        }
        self.handle_check_timeout(cx)
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        earliest([self.resends.next(), self.expiries.next(), self.checks.poll_timeout()])
    }

    pub(super) fn poll_progress(&mut self) -> Option<(MessageId, Progress)> {
        let (id, progress) = self.progress.pop_front()?;
        if let Progress::Done(_) = progress {
            self.numbers.remove(&id);
            self.advance_window();
        }
        Some((id, progress))
    }

    pub(super) fn poll_recall(&mut self) -> Option<MessageId> {
        self.recalls.pop_front()
    }

    pub(super) fn take_withdrawn(&mut self) -> Vec<MessageId> {
        core::mem::take(&mut self.withdrawn)
    }
}

/// Reading.
impl Outbox {
    pub(super) fn has_room(&self, cx: &Context) -> bool {
        cx.config.outbox.has_room(self.window.len(), self.window_bytes)
    }

    /// Large messages have room of their own, so that they never keep a small one out.
    pub(super) fn has_room_for_large(&self, cx: &Context) -> bool {
        self.large_bytes < cx.config.max_content
    }

    pub(super) fn is_pending(&self, id: &MessageId) -> bool {
        self.numbers.get(id).is_some_and(|number| self.pending.contains_key(number))
    }

    /// The messages that are not in the log yet, oldest first.
    pub(super) fn unlogged(&self) -> impl DoubleEndedIterator<Item = &HeldMessage> {
        self.unlogged.iter().filter_map(|number| self.pending[number].held.as_ref())
    }

    /// The latest messages that are not in the log yet, for the history of a new one. A small
    /// message does not name a large one, since it would then have to wait for it.
    pub(super) fn unlogged_entries(&self, cx: &Context, is_for_large: bool) -> Vec<Entry> {
        let latest = self.unlogged().rev().filter(|it| is_for_large || !pieces::is_large(it.id()));
        let mut entries = Vec::new();
        let mut bytes = 0;
        for held in latest.take(cx.config.history) {
            let entry = held.to_entry(cx);
            bytes += held::wire_len(&entry);
            if bytes > HISTORY_BYTES / 2 {
                break;
            }
            entries.push(entry);
        }
        entries.reverse();
        entries
    }

    /// The messages that a node has taken and that nobody has acknowledged, oldest first.
    pub(super) fn unacknowledged(&self) -> impl Iterator<Item = &MessageId> {
        self.pending.values().filter(|send| send.first_hash.is_some()).map(|send| &send.id)
    }

    /// Whether no send is left that waiting could bring to a participant or to a Store, and no
    /// outcome waits for storage.
    pub(super) fn is_drained(&self) -> bool {
        self.unsaved_outcomes.is_empty() && self.unstored().next().is_none()
    }

    /// The sends that waiting could bring to a participant or to a Store.
    pub(super) fn unstored(&self) -> impl Iterator<Item = &Pending> {
        self.pending.values().filter(|send| !send.is_stored() && send.stage != Stage::Inherited)
    }

    /// The sends whose outcome has not been polled, oldest first.
    pub(super) fn ids(&self) -> impl Iterator<Item = &MessageId> {
        let by_number: BTreeMap<_, _> = self.numbers.iter().map(|(id, it)| (*it, id)).collect();
        by_number.into_values()
    }

    pub(super) fn len(&self) -> usize {
        self.numbers.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.window_bytes + self.large_bytes
    }
}
