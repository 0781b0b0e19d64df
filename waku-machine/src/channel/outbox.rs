//! Each of our messages, from `send` to its outcome.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;

use waku_proto::sds::{BloomFilter, Entry, MessageId, ParticipantId};
use waku_proto::{MessageHash, Timestamp};

use super::context::Context;
use super::held::HeldMessage;
use super::outcome::{Failure, Outcome, Progress};
use super::saved::{Key, Record};
use crate::backoff::Backoff;
use crate::journal::SavePoint;
use crate::time::{Instant, earliest};
use crate::timers::Timers;

/// The wait between resends grows to this many times `resend_wait`.
const MAX_WAIT_FACTOR: u32 = 6;
/// A Bloom filter with at most this rate of false positives confirms a message by itself.
const CERTAIN_ERROR_RATE: f64 = 1e-6;
/// With at most this rate, the filters of two participants together confirm a message.
const LIKELY_ERROR_RATE: f64 = 1e-3;

/// A send that has no outcome yet.
#[derive(Debug)]
struct Pending {
    /// The message. Its hash is that of the first copy that a node took.
    held: HeldMessage,
    expires: Timestamp,
    /// The growing wait between two copies. Its count of failures is the number of copies that the
    /// carrier has reported on.
    copies: Backoff,
    /// The first participant whose filter held it, if that filter was too full to be sure.
    likely_with: Option<ParticipantId>,
    /// Why the latest failed copy did not go out. If the send expires, this is its outcome.
    last_failure: Option<Failure>,
}

/// A send that counts against the capacity.
#[derive(Debug)]
struct WindowEntry {
    id: MessageId,
    size: usize,
}

/// A send whose first copy waits for storage.
#[derive(Debug)]
struct UnsavedSend {
    number: u64,
    save_point: SavePoint,
}

/// Sends are numbered in the order in which they are made. A pending send is in one of four places:
/// in `unsaved`, in `queued`, with the carrier, or in `resends`.
#[derive(Debug, Default)]
pub(super) struct Outbox {
    pending: BTreeMap<u64, Pending>,
    /// The number of every send whose outcome has not been polled.
    numbers: BTreeMap<MessageId, u64>,
    /// The oldest send whose outcome has not been polled, and all sends after it. This is what the
    /// capacity limits.
    window: VecDeque<WindowEntry>,
    /// The size of the content of all sends in `window`.
    bytes: usize,
    next_number: u64,
    unsaved: VecDeque<UnsavedSend>,
    /// The sends of which a copy should go out now.
    queued: BTreeSet<u64>,
    /// When the next copy of each send is due, unless it is acknowledged first.
    resends: Timers<u64>,
    /// When the time to live of each send ends.
    expiries: Timers<u64>,
    /// The steps that the application has yet to poll.
    progress: VecDeque<(MessageId, Progress)>,
}

impl Outbox {
    pub(super) fn push(&mut self, cx: &mut Context, held: HeldMessage) {
        let number = self.next_number;
        let expires = cx.now.wall + cx.config.time_to_live;
        cx.records.put(Key::Send(number), || Record::of_send(&held, expires));
        self.insert(cx, number, held, expires);
        // Its history acknowledges others' messages, so it must not leave before those are saved.
        if cx.records.is_on() {
            self.queued.remove(&number);
            self.unsaved.push_back(UnsavedSend { number, save_point: cx.records.save_point() });
        }
    }

    /// Adds a send and queues its first copy without saving it, as for one that comes from storage.
    pub(super) fn insert(
        &mut self,
        cx: &Context,
        number: u64,
        held: HeldMessage,
        expires: Timestamp,
    ) {
        let id = held.id().clone();
        let size = held.message.content.len();
        self.next_number = number + 1;
        self.bytes += size;
        self.window.push_back(WindowEntry { id: id.clone(), size });
        self.numbers.insert(id, number);
        self.queued.insert(number);
        let time_left = expires.since(cx.now.wall).min(cx.config.time_to_live);
        self.expiries.set(number, cx.now.mono + time_left);
        self.pending.insert(
            number,
            Pending {
                held,
                expires,
                copies: Backoff::default(),
                likely_with: None,
                last_failure: None,
            },
        );
    }

    /// Queues the first copy of each send that has become durable.
    pub(super) fn handle_saved(&mut self, cx: &Context) {
        let is_saved = |send: &mut UnsavedSend| cx.records.has_saved(send.save_point);
        while let Some(UnsavedSend { number, .. }) = self.unsaved.pop_front_if(is_saved) {
            if let Some(pending) = self.pending.get(&number) {
                self.progress.push_back((pending.held.id().clone(), Progress::Durable));
                self.queued.insert(number);
            }
        }
    }

    /// The next message to hand to the carrier.
    pub(super) fn pop(&mut self, cx: &mut Context) -> Option<&HeldMessage> {
        let pending = &self.pending[&self.queued.pop_first()?];
        if pending.copies.failures() > 0 {
            cx.stats.resends += 1;
        }
        Some(&pending.held)
    }

    /// Takes what became of a copy. Only now does the wait for an acknowledgement start, so copies
    /// do not pile up in a carrier that has no peer.
    pub(super) fn handle_copy(
        &mut self,
        cx: &mut Context,
        id: &MessageId,
        result: Result<MessageHash, Failure>,
    ) {
        let Some(&number) = self.numbers.get(id) else { return };
        let Some(pending) = self.pending.get_mut(&number) else { return };
        match result {
            Ok(hash) if pending.held.hash.is_none() => {
                pending.held.hash = Some(hash);
                let Pending { held, expires, .. } = &*pending;
                cx.records.put(Key::Send(number), || Record::of_send(held, *expires));
                self.progress.push_back((id.clone(), Progress::Sent { hash }));
            }
            Ok(_) => {}
            Err(failure) if failure.is_final() => {
                self.abandon(cx, number, failure);
                return;
            }
            Err(failure) => pending.last_failure = Some(failure),
        }
        if !self.resends.contains(&number) {
            let first_wait = cx.config.resend_wait;
            let wait = pending.copies.next(&mut cx.rng, first_wait, first_wait * MAX_WAIT_FACTOR);
            self.resends.set(number, cx.now.mono + wait);
        }
    }

    /// Sends the next copy at once, because somebody has asked for it. Returns false if the message
    /// is not pending.
    pub(super) fn resend_now(&mut self, id: &MessageId) -> bool {
        let Some(number) = self.numbers.get(id) else { return false };
        if self.resends.contains(number) {
            self.resends.cancel(number);
            self.queued.insert(*number);
        }
        self.pending.contains_key(number)
    }

    /// Takes what another participant says that it has.
    pub(super) fn handle_acks(
        &mut self,
        cx: &mut Context,
        by: &ParticipantId,
        history: &[Entry],
        filter: Option<&BloomFilter>,
    ) {
        let named = history.iter().filter_map(|entry| self.numbers.get(&entry.id));
        let mut confirmed: BTreeSet<u64> = named.copied().collect();
        if let Some(filter) = filter {
            confirmed.extend(self.match_filter(by, filter));
        }
        for number in confirmed {
            if let Some(pending) = self.remove(number) {
                cx.records.delete(Key::Send(number));
                self.report(pending, Outcome::Confirmed { by: by.clone() });
            }
        }
    }

    /// Returns the sends that the Bloom filter of `by` confirms, and notes those that it only
    /// makes likely.
    fn match_filter(&mut self, by: &ParticipantId, filter: &BloomFilter) -> Vec<u64> {
        let mut confirmed = Vec::new();
        if self.pending.is_empty() {
            return confirmed;
        }
        let error_rate = filter.false_hit_rate();
        if error_rate > LIKELY_ERROR_RATE {
            return confirmed;
        }
        for (number, pending) in &mut self.pending {
            if !filter.contains(pending.held.id()) {
                continue;
            }
            // A second filter of the same participant would only repeat a false positive.
            let is_seconded = pending.likely_with.as_ref().is_some_and(|first| first != by);
            if error_rate <= CERTAIN_ERROR_RATE || is_seconded {
                confirmed.push(*number);
            } else {
                pending.likely_with = Some(by.clone());
            }
        }
        confirmed
    }

    pub(super) fn handle_timeout(&mut self, cx: &mut Context) {
        while let Some(number) = self.expiries.pop_due(cx.now.mono) {
            let failure = self.pending.get_mut(&number).and_then(|it| it.last_failure.take());
            self.abandon(cx, number, failure.unwrap_or(Failure::Expired));
        }
        while let Some(number) = self.resends.pop_due(cx.now.mono) {
            self.queued.insert(number);
        }
    }

    /// Ends every send, but leaves it in storage.
    pub(super) fn close(&mut self, cx: &Context) {
        for number in self.pending.keys().copied().collect::<Vec<_>>() {
            if cx.records.is_on() {
                let id = self.pending[&number].held.message.id.clone();
                self.progress.push_back((id, Progress::Kept));
            }
            self.end_unconfirmed(number, Failure::Closed);
        }
    }

    /// Ends a send for good, so that the next start does not take it up again.
    fn abandon(&mut self, cx: &mut Context, number: u64, failure: Failure) {
        cx.records.delete(Key::Send(number));
        self.end_unconfirmed(number, failure);
    }

    /// Ends a send as accepted if a node has taken any copy, and otherwise with `failure`.
    fn end_unconfirmed(&mut self, number: u64, failure: Failure) {
        if let Some(pending) = self.remove(number) {
            let outcome = match pending.held.hash {
                Some(hash) => Outcome::Accepted { hash },
                None => Outcome::Failed(failure),
            };
            self.report(pending, outcome);
        }
    }

    fn remove(&mut self, number: u64) -> Option<Pending> {
        self.queued.remove(&number);
        self.resends.cancel(&number);
        self.expiries.cancel(&number);
        self.pending.remove(&number)
    }

    fn report(&mut self, pending: Pending, outcome: Outcome) {
        self.progress.push_back((pending.held.message.id, Progress::Done(outcome)));
    }

    pub(super) fn poll_progress(&mut self) -> Option<(MessageId, Progress)> {
        let (id, progress) = self.progress.pop_front()?;
        if let Progress::Done(_) = progress {
            self.numbers.remove(&id);
            let has_ended = |entry: &mut WindowEntry| !self.numbers.contains_key(&entry.id);
            while let Some(entry) = self.window.pop_front_if(has_ended) {
                self.bytes -= entry.size;
            }
        }
        Some((id, progress))
    }

    /// Whether another send fits. The count starts at the oldest send without an outcome, since a
    /// receiver that lacks that one must hold all later ones back.
    pub(super) fn has_room(&self, cx: &Context) -> bool {
        cx.config.outbox.has_room(self.window.len(), self.bytes)
    }

    /// The sends whose outcome has not been polled, oldest first.
    pub(super) fn ids(&self) -> impl Iterator<Item = &MessageId> {
        self.window.iter().map(|entry| &entry.id).filter(|id| self.numbers.contains_key(id))
    }

    pub(super) fn len(&self) -> usize {
        self.numbers.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        earliest([self.resends.next(), self.expiries.next()])
    }
}
