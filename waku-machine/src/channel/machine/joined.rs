//! The calls that only a [bridge](crate::channel::bridge) makes, since they need ciphers or Stores.

use alloc::vec::Vec;
use core::mem;

use waku_proto::cipher::{CipherError, Sealed};
use waku_proto::sds::MessageId;
use waku_proto::{MessageHash, Timestamp};

use super::Channel;
use crate::channel::boundary::{Arrival, Source};
use crate::channel::item::GapCause;
use crate::channel::keyring::{CipherInfo, KeyringInfo};
use crate::channel::missing::Ended;
use crate::channel::outbox::{CheckAnswer, SealRequest};
use crate::channel::past::{Past, Unread};
use crate::channel::unopened::Unopened;
use crate::time::Now;

/// What the channel knows of the client that carries it.
#[derive(Debug, Default)]
pub(super) struct Carried {
    /// Storage had nothing of the channel.
    pub(super) is_first_join: bool,
    /// Storage had the channel in format 1.
    pub(super) is_upgraded: bool,
    /// The query for the past is running, so what is missing may yet come from it.
    pub(super) is_reading_past: bool,
    /// A query for missing messages is running.
    pub(super) is_fetching: bool,
    /// The messages that prove the key of the inherited sends, if one of our ciphers opens them.
    witnesses: Vec<MessageHash>,
    /// Some send may still be waiting for that proof.
    awaits_proof: bool,
}

/// Keys.
impl Channel {
    /// A client carries the channel from now on. `max_piece` is the longest content that fits into
    /// one of its messages, and `has_earlier_copies` says whether it has resumed any on our topic.
    pub(in crate::channel) fn handle_joined(
        &mut self,
        now: Now,
        keys: KeyringInfo,
        max_piece: usize,
        has_earlier_copies: bool,
    ) {
        self.cx.now = now;
        self.cx.keys = Some(keys);
        self.max_piece = max_piece;
        if mem::take(&mut self.carried.is_first_join) {
            self.past = Past::begin(&mut self.cx);
        }
        self.past.handle_joined(&mut self.cx);
        self.settled.forget_other_keys(&mut self.cx);
        self.outbox.handle_joined(&mut self.cx, &mut self.log);
        self.outbox.check_before_resending(&mut self.cx);
        self.settle_withdrawn();
        self.schedule.ask_soon(&mut self.cx);

        self.carried.witnesses = self.outbox.witnesses(&self.log);
        self.carried.awaits_proof = self.outbox.has_inherited();
        // If nothing of the channel is known to have been sealed, there is no other key to keep to.
        if self.carried.is_upgraded && self.carried.witnesses.is_empty() && !has_earlier_copies {
            self.outbox.handle_key_proved(&self.cx, self.cx.current_cipher());
        }
    }

    /// New messages are sealed by `cipher` from now on.
    pub(in crate::channel) fn change_cipher(
        &mut self,
        now: Now,
        cipher: CipherInfo,
        max_piece: usize,
    ) {
        self.cx.now = now;
        if let Some(keys) = &mut self.cx.keys {
            keys.push(cipher);
        }
        self.max_piece = max_piece;
        // Others may have changed to this key before we did.
        self.unopened = Unopened::default();
        self.past.handle_new_keys(&mut self.cx);
        self.settled.forget_other_keys(&mut self.cx);
        self.schedule.ask_soon(&mut self.cx);
    }

    /// The messages to fetch, if sends are waiting for proof of their key.
    pub(in crate::channel) fn witnesses(&self) -> &[MessageHash] {
        &self.carried.witnesses
    }

    /// Every copy from an earlier run has been tried. So if no witness is left either, the key of
    /// the inherited sends will never be known.
    pub(in crate::channel) fn review_inherited(&mut self) {
        if !self.carried.awaits_proof {
            return;
        }
        if self.carried.witnesses.is_empty() {
            self.outbox.handle_key_unknown(&mut self.cx, &mut self.log);
            self.settle_withdrawn();
        }
        if !self.outbox.has_inherited() {
            self.carried.awaits_proof = false;
            self.carried.witnesses = Vec::new();
        }
    }

    pub(super) fn prove_key(&mut self, arrival: &Arrival) {
        let is_witness = arrival.hash.is_some_and(|hash| self.carried.witnesses.contains(&hash));
        if let Some(cipher) = arrival.cipher
            && (is_witness || arrival.source == Source::EarlierRun)
        {
            self.outbox.handle_key_proved(&self.cx, cipher);
        }
    }

    /// No cipher opens the payload that Stores know by `hash`, so nothing should wait for it.
    /// `stored_at` is its timestamp, unless it is ephemeral.
    pub(in crate::channel) fn handle_unopened(
        &mut self,
        now: Now,
        hash: MessageHash,
        stored_at: Option<Timestamp>,
    ) {
        self.cx.now = now;
        self.handle_undecryptable();
        self.unopened.insert(hash);
        if let Some(timestamp) = stored_at {
            self.past.handle_unopened(&mut self.cx, timestamp);
        }
        self.carried.witnesses.retain(|witness| *witness != hash);
        if !self.is_closed
            && let Some(id) = self.missing.with_hash(hash)
            && let Some(Ended { made, .. }) = self.missing.remove(&id)
        {
            self.pass_over(&id, GapCause::OtherKey, made);
            self.deliver();
        }
    }
}

/// Sending.
impl Channel {
    pub(in crate::channel) fn seal_request(&self) -> Option<SealRequest> {
        self.outbox.seal_request()
    }

    pub(in crate::channel) fn handle_sealed(
        &mut self,
        now: Now,
        id: &MessageId,
        result: Result<Sealed, CipherError>,
    ) {
        self.cx.now = now;
        self.outbox.handle_sealed(&mut self.cx, &mut self.log, id, result);
        self.settle_withdrawn();
    }

    /// The next message whose unsent copies should be taken back, and reported as failed.
    pub(in crate::channel) fn poll_recall(&mut self) -> Option<MessageId> {
        self.outbox.poll_recall()
    }

    pub(in crate::channel) fn poll_check(&mut self) -> Option<Vec<MessageHash>> {
        self.outbox.poll_check(&mut self.cx)
    }

    pub(in crate::channel) fn handle_check(&mut self, now: Now, answer: &CheckAnswer) {
        self.cx.now = now;
        self.outbox.handle_check(&mut self.cx, &mut self.log, answer);
    }

    /// Refuses further sends, and hurries those that are pending.
    pub(crate) fn begin_draining(&mut self, now: Now) {
        self.cx.now = now;
        self.is_draining = true;
        self.outbox.begin_draining(&self.cx);
    }

    /// Whether each send has ended, or is with a Store.
    pub(crate) fn is_drained(&self) -> bool {
        self.cx.config.is_listen_only || self.outbox.is_drained()
    }

    /// How many sends have not ended, and are with no Store.
    pub(crate) fn unstored_sends(&self) -> usize {
        if self.cx.config.is_listen_only { 0 } else { self.outbox.unstored().count() }
    }

    /// Whether the channel has closed, and has yet to seal and save a send that it has kept.
    pub(crate) fn is_sealing_kept(&self) -> bool {
        self.outbox.is_sealing_kept()
    }

    /// Drops the changes that storage has not been given, and makes no more.
    pub(crate) fn stop_saving(&mut self) {
        self.cx.records.turn_off();
    }
}

/// Queries.
impl Channel {
    /// What the query for the past must read, unless that has been read to its end.
    pub(in crate::channel) fn unread_past(&self, now: Now) -> Option<Unread> {
        self.past.next_read(now.wall)
    }

    /// Has the timestamps from `start` to `end` read as part of the past.
    pub(in crate::channel) fn read_gap(&mut self, start: Timestamp, end: Timestamp) {
        self.past.handle_gap(&mut self.cx, start, end);
    }

    pub(in crate::channel) fn advance_past(&mut self, timestamp: Timestamp) {
        self.past.advance(&mut self.cx, timestamp);
    }

    pub(in crate::channel) fn finish_past(&mut self) {
        self.past.finish(&mut self.cx);
    }

    pub(in crate::channel) fn set_reading_past(&mut self, is_reading: bool) {
        self.carried.is_reading_past = is_reading;
    }

    pub(in crate::channel) fn set_fetching(&mut self, is_fetching: bool) {
        self.carried.is_fetching = is_fetching;
    }

    pub(crate) fn is_missing_any(&self) -> bool {
        self.missing.len() > 0
    }

    /// Whether a message from before the first join is being searched for.
    pub(in crate::channel) fn is_missing_past(&self) -> bool {
        self.missing.has_past()
    }
}
