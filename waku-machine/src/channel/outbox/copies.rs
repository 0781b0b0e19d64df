//! Hands the pieces of our messages to the carrier, and notes what became of each copy.

use core::time::Duration;

use waku_proto::MessageHash;

use super::Outbox;
use super::pending::{Piece, Stage};
use crate::channel::boundary::Transmit;
use crate::channel::context::Context;
use crate::channel::log::Log;
use crate::channel::outcome::{Failure, Progress};
use crate::channel::pieces::PieceId;
use crate::channel::saved::{Key, Record};
use crate::channel::step::StepKind;

/// The wait between resends grows to this many times the first.
const MAX_WAIT_FACTOR: u32 = 6;
/// The same for a large message, of which a resend can be dear.
const MAX_LARGE_WAIT_FACTOR: u32 = 24;

/// Queueing.
impl Outbox {
    /// Queues what no node has taken. If that is nothing, the send is from an earlier run, and is
    /// looked after at once.
    pub(super) fn begin_sending(&mut self, cx: &Context, number: u64) {
        let Some(send) = self.pending.get_mut(&number) else { return };
        send.stage = Stage::Sending;
        if send.first_hash.is_some() {
            self.resends.set(number, cx.now.mono);
        } else {
            self.queue_unsent(number);
        }
    }

    /// Queues the parts that no node has taken, or else the head.
    pub(super) fn queue_unsent(&mut self, number: u64) {
        let Some(send) = self.pending.get(&number) else { return };
        if send.are_parts_sent() {
            self.queue(number, send.head_index());
        } else {
            let head = send.head_index();
            self.queue_where(number, |index, piece| index != head && piece.hash.is_none());
        }
    }

    pub(super) fn queue_where(&mut self, number: u64, is_wanted: impl Fn(usize, &Piece) -> bool) {
        let count = self.pending.get(&number).map_or(0, |send| send.pieces.len());
        for index in 0..count {
            if is_wanted(index, &self.pending[&number].pieces[index]) {
                self.queue(number, index);
            }
        }
    }

    /// Queues a piece, unless the carrier still has a copy. So copies do not pile up in a carrier
    /// that has no peer.
    pub(super) fn queue(&mut self, number: u64, index: usize) {
        let Some(send) = self.pending.get(&number) else { return };
        if send.stage != Stage::Sending || send.pieces[index].is_with_carrier {
            return;
        }
        if index == send.head_index() {
            self.resends.cancel(&number);
            self.queued.insert(number);
        } else {
            self.queued_parts.insert((number, index));
        }
    }

    pub(super) fn unqueue(&mut self, number: u64) {
        self.queued.remove(&number);
        self.queued_parts.retain(|(send, _)| *send != number);
        self.resends.cancel(&number);
    }

    /// Sends a piece again at once, because somebody has asked for it. Returns false if its message
    /// is not pending.
    pub(in crate::channel) fn resend_now(&mut self, piece: &PieceId) -> bool {
        let Some(&number) = self.numbers.get(&piece.message) else { return false };
        let Some(send) = self.pending.get(&number) else { return false };
        if send.are_parts_sent() {
            self.queue(number, piece.index);
        }
        true
    }
}

/// Handing out copies.
impl Outbox {
    /// The next head to hand to the carrier.
    pub(in crate::channel) fn pop(&mut self, cx: &mut Context, log: &Log) -> Option<Transmit> {
        loop {
            let number = self.queued.pop_first()?;
            let index = self.pending[&number].head_index();
            if let Some(transmit) = self.hand_out(cx, log, number, index) {
                return Some(transmit);
            }
        }
    }

    pub(in crate::channel) fn pop_part(&mut self, cx: &mut Context, log: &Log) -> Option<Transmit> {
        loop {
            let (number, index) = self.queued_parts.pop_first()?;
            if let Some(transmit) = self.hand_out(cx, log, number, index) {
                return Some(transmit);
            }
        }
    }

    /// There is no copy if a Store had the message, and the log has dropped it since.
    fn hand_out(
        &mut self,
        cx: &mut Context,
        log: &Log,
        number: u64,
        index: usize,
    ) -> Option<Transmit> {
        let send = self.pending.get_mut(&number)?;
        let held = send.held.as_ref().or_else(|| log.body(&send.id))?;
        let transmit = held.to_transmit(cx, index, |id| log.hash_of(id))?;
        if send.pieces[index].hash.is_some() || send.last_failure.is_some() {
            cx.stats.resends += 1;
            cx.steps.add(&send.id, || StepKind::Resent);
        }
        send.pieces[index].is_with_carrier = true;
        let time_left = send.expires.since(cx.now.wall).min(cx.config.time_to_live);
        Some(Transmit { time_left, ..transmit })
    }
}

/// The carrier's reports.
impl Outbox {
    /// Takes what became of a copy.
    pub(in crate::channel) fn handle_copy(
        &mut self,
        cx: &mut Context,
        log: &mut Log,
        piece: &PieceId,
        result: Result<MessageHash, Failure>,
    ) {
        let Some(&number) = self.numbers.get(&piece.message) else { return };
        let Some(send) = self.pending.get_mut(&number) else { return };
        send.pieces[piece.index].is_with_carrier = false;
        let may_have_gone_out = result.as_ref().err().is_none_or(Failure::may_have_gone_out);
        let mut final_failure = None;
        match result {
            Ok(hash) => self.handle_taken(cx, number, piece.index, hash),
            Err(failure) if failure.is_final() => final_failure = Some(failure),
            Err(failure) => send.last_failure = Some(failure),
        }
        if may_have_gone_out && !piece.is_part() {
            self.mark_as_left(cx, log, number);
        }

        if let Stage::Ending(_) = self.pending[&number].stage {
            self.end_if_reported(cx, log, number);
        } else if let Some(failure) = final_failure {
            self.begin_ending(cx, log, number, failure);
        } else {
            self.wait_for_acknowledgement(cx, number);
        }
    }

    /// A node has taken a copy of the piece at `index`.
    fn handle_taken(&mut self, cx: &mut Context, number: u64, index: usize, hash: MessageHash) {
        let Some(send) = self.pending.get_mut(&number) else { return };
        let piece = &mut send.pieces[index];
        if piece.is_stored {
            return;
        }
        let is_first = piece.hash.is_none();
        piece.handle_taken(hash);

        let is_head = index == send.head_index();
        if is_first && is_head {
            send.first_hash = Some(hash);
            self.progress.push_back((send.id.clone(), Progress::Sent { hash }));
            self.checks.handle_sent(cx);
        } else if is_first {
            let sent = send.pieces.iter().filter(|piece| piece.hash.is_some()).count();
            let parts = Progress::Parts { sent, total: send.pieces.len() };
            self.progress.push_back((send.id.clone(), parts));
            // A large message may take longer than its time to live, so that counts from each part.
            if send.stage == Stage::Sending {
                send.expires = cx.now.wall + cx.config.time_to_live;
                self.expiries.set(number, cx.now.mono + cx.config.time_to_live);
            }
        }

        let may_head_follow =
            is_first && !is_head && send.are_parts_sent() && send.stage == Stage::Sending;
        self.save_copies(cx, number);
        // The next start tells by the saved parts whether the head may have left.
        if may_head_follow {
            self.send_when_saved(cx, number);
        }
    }

    pub(super) fn save_copies(&self, cx: &mut Context, number: u64) {
        let send = &self.pending[&number];
        let hashes = send.pieces.iter().map(|piece| piece.hash);
        cx.records.put(Key::Copies(number), || Record::of_copies(&send.id, send.expires, hashes));
    }

    /// Sets when the send is next looked after, if that is not set and nothing of it is under way.
    pub(super) fn wait_for_acknowledgement(&mut self, cx: &mut Context, number: u64) {
        let first_wait = self.first_wait(cx);
        let Some(send) = self.pending.get_mut(&number) else { return };
        let is_queued = self.queued.contains(&number)
            || self.queued_parts.range((number, 0)..(number + 1, 0)).next().is_some();
        let is_under_way = is_queued || send.is_with_carrier();
        if is_under_way || send.is_stored() || self.resends.contains(&number) {
            return;
        }
        let factor = if send.is_large() { MAX_LARGE_WAIT_FACTOR } else { MAX_WAIT_FACTOR };
        let wait = send.waits.next(&mut cx.rng, first_wait, first_wait * factor);
        self.resends.set(number, cx.now.mono + wait);
    }

    fn first_wait(&self, cx: &Context) -> Duration {
        let config = &cx.config;
        if self.is_draining {
            config.answer_wait.min(config.resend_wait)
        } else {
            config.resend_wait
        }
    }

    /// The application is waiting to shut down, so each send is looked after soon.
    pub(in crate::channel) fn begin_draining(&mut self, cx: &Context) {
        if self.is_draining {
            return;
        }
        self.is_draining = true;
        let soon = cx.now.mono + self.first_wait(cx);
        for (number, send) in &mut self.pending {
            send.waits.reset();
            if self.resends.contains(number) {
                self.resends.set(*number, soon);
            }
        }
    }
}
