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
const LONGEST_WAIT: u32 = 6;
/// A Bloom filter with at most this rate of false positives confirms a message by itself.
const CERTAIN: f64 = 1e-6;
/// With at most this rate, the filters of two participants together confirm a message.
const LIKELY: f64 = 1e-3;

#[derive(Debug)]
struct Pending {
    /// Its hash is that of the first copy that a node took.
    held: HeldMessage,
    expires: Timestamp,
    /// The growing wait between two copies.
    copies: Backoff,
    /// The first participant whose filter held it, if that filter was too full to be sure.
    likely_with: Option<ParticipantId>,
    last_failure: Option<Failure>,
}

/// Sends are numbered as they come. One that is pending waits for storage, is queued, is with the
/// carrier, or has a timer for its next copy.
#[derive(Debug, Default)]
pub(super) struct Outbox {
    pending: BTreeMap<u64, Pending>,
    /// Every send whose outcome has not been polled.
    numbers: BTreeMap<MessageId, u64>,
    /// The id and size of each send, from the oldest of those on. This is what the capacity limits.
    window: VecDeque<(MessageId, usize)>,
    bytes: usize,
    next: u64,
    /// The sends that wait for storage before their first copy.
    unsaved: VecDeque<(SavePoint, u64)>,
    /// The sends of which a copy should go out now.
    queued: BTreeSet<u64>,
    resends: Timers<u64>,
    expiries: Timers<u64>,
    progress: VecDeque<(MessageId, Progress)>,
}

impl Outbox {
    pub(super) fn push(&mut self, cx: &mut Context, held: HeldMessage) {
        let number = self.next;
        let expires = cx.now.wall + cx.config.time_to_live;
        cx.records.put(Key::Send(number), || Record::of_send(&held, expires));
        self.restore(cx, number, held, expires);
        // Its history acknowledges others' messages, so it must not leave before those are saved.
        if cx.records.is_on() {
            self.queued.remove(&number);
            self.unsaved.push_back((cx.records.save_point(), number));
        }
    }

    pub(super) fn restore(
        &mut self,
        cx: &Context,
        number: u64,
        held: HeldMessage,
        expires: Timestamp,
    ) {
        let id = held.id().clone();
        let size = held.message.content.len();
        self.next = number + 1;
        self.bytes += size;
        self.window.push_back((id.clone(), size));
        self.numbers.insert(id, number);
        self.queued.insert(number);
        let left = expires.since(cx.now.wall).min(cx.config.time_to_live);
        self.expiries.set(number, cx.now.mono + left);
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

    pub(super) fn handle_saved(&mut self, cx: &Context) {
        while let Some((_, number)) = self.unsaved.pop_front_if(|it| cx.records.has_saved(it.0)) {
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
            Err(failure) if failure.is_final() => return self.abandon(cx, number, failure),
            Err(failure) => pending.last_failure = Some(failure),
        }
        if !self.resends.contains(&number) {
            let first = cx.config.resend_wait;
            let wait = pending.copies.next(&mut cx.rng, first, first * LONGEST_WAIT);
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
        if error_rate > LIKELY {
            return confirmed;
        }
        for (number, pending) in &mut self.pending {
            if !filter.contains(pending.held.id()) {
                continue;
            }
            // A second filter of the same participant would only repeat a false positive.
            let is_seconded = pending.likely_with.as_ref().is_some_and(|first| first != by);
            if error_rate <= CERTAIN || is_seconded {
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
        self.queued.extend(core::iter::from_fn(|| self.resends.pop_due(cx.now.mono)));
    }

    /// Ends every send, but leaves it in storage.
    pub(super) fn close(&mut self) {
        for number in self.pending.keys().copied().collect::<Vec<_>>() {
            self.end_unconfirmed(number, Failure::Closed);
        }
    }

    fn abandon(&mut self, cx: &mut Context, number: u64, failure: Failure) {
        cx.records.delete(Key::Send(number));
        self.end_unconfirmed(number, failure);
    }

    fn end_unconfirmed(&mut self, number: u64, failure: Failure) {
        if let Some(pending) = self.remove(number) {
            let accepted = pending.held.hash.map(|hash| Outcome::Accepted { hash });
            self.report(pending, accepted.unwrap_or(Outcome::Failed(failure)));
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
            while let Some((_, size)) =
                self.window.pop_front_if(|it| !self.numbers.contains_key(&it.0))
            {
                self.bytes -= size;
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
        self.window.iter().map(|(id, _)| id).filter(|id| self.numbers.contains_key(id))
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
