//! Has each send sealed under the key that was current when it was made, and then saved.
//!
//! Format 1 saved a send as plaintext, with nothing to show its key. Such a send is *inherited*. It
//! is sealed only by a cipher that has opened something from its time.

use alloc::vec::Vec;

use waku_proto::cipher::{CipherError, Sealed};
use waku_proto::sds::MessageId;
use waku_proto::{Bytes, MessageHash, segment};

use super::Outbox;
use super::pending::{Provenance, Stage};
use crate::channel::context::Context;
use crate::channel::keyring::CipherIndex;
use crate::channel::log::Log;
use crate::channel::outcome::{Failure, Progress};
use crate::channel::pieces;
use crate::channel::saved::{Key, Record};
use crate::channel::step::StepKind;

/// How many of the latest messages from an inherited send's time can prove its key.
const MAX_WITNESSES: usize = 4;

/// The next piece of a send that must be sealed.
#[derive(Debug)]
pub(in crate::channel) struct SealRequest {
    pub(in crate::channel) id: MessageId,
    pub(in crate::channel) cipher: CipherIndex,
    pub(in crate::channel) plaintext: Bytes,
}

/// Sealing and saving.
impl Outbox {
    pub(super) fn begin_sealing(&mut self, number: u64, cipher: CipherIndex) {
        self.unqueue(number);
        let Some(send) = self.pending.get_mut(&number) else { return };
        let Some(held) = &send.held else { return };
        let whole_hash =
            if send.is_large() { segment::hash(&held.message.content) } else { [0; 32] };
        send.stage = Stage::Sealing { cipher, whole_hash };
        self.unsealed.insert(number);
    }

    /// The same request is given until [`Self::handle_sealed`] has answered it.
    pub(in crate::channel) fn seal_request(&self) -> Option<SealRequest> {
        let send = match self.unsealed.first() {
            Some(number) => &self.pending[number],
            None => &self.kept.front()?.send,
        };
        let Stage::Sealing { cipher, whole_hash } = send.stage else { return None };
        let held = send.held.as_ref()?;
        let plaintext = if send.is_large() {
            pieces::cut(&held.message, whole_hash, held.sealed.len()).to_bytes()
        } else {
            held.message.to_bytes()
        };
        Some(SealRequest { id: send.id.clone(), cipher, plaintext })
    }

    pub(in crate::channel) fn handle_sealed(
        &mut self,
        cx: &mut Context,
        log: &mut Log,
        id: &MessageId,
        result: Result<Sealed, CipherError>,
    ) {
        let Some(&number) = self.numbers.get(id).filter(|it| self.unsealed.contains(it)) else {
            return self.handle_kept_sealed(cx, id, result);
        };
        let Some(held) = self.pending.get_mut(&number).and_then(|it| it.held.as_mut()) else {
            return;
        };
        match result {
            Ok(sealed) => held.sealed.push(sealed),
            Err(error) => return self.begin_ending(cx, log, number, error.into()),
        }
        if held.is_sealed() {
            self.unsealed.remove(&number);
            self.save(cx, number);
        }
    }

    /// Saves a send, which goes out once that is durable.
    pub(super) fn save(&mut self, cx: &mut Context, number: u64) {
        let Some(send) = self.pending.get(&number) else { return };
        if let Some(held) = &send.held {
            cx.records.put(Key::Send(number), || Record::of_send(held, send.expires));
        }
        self.send_when_saved(cx, number);
    }

    /// Holds a send back until all changes so far are durable.
    pub(super) fn send_when_saved(&mut self, cx: &Context, number: u64) {
        let Some(send) = self.pending.get_mut(&number).filter(|_| cx.records.is_on()) else {
            return self.begin_sending(cx, number);
        };
        send.stage = Stage::Saving(cx.records.save_point());
        self.unsaved.push_back(number);
    }

    pub(in crate::channel) fn handle_saved(&mut self, cx: &mut Context) {
        self.report_saved_outcomes(cx);
        while let Some(&number) = self.unsaved.front() {
            if let Some(send) = self.pending.get(&number)
                && let Stage::Saving(save_point) = send.stage
            {
                if !cx.records.has_saved(save_point) {
                    return;
                }
                let is_first_save = send.pieces.iter().all(|piece| piece.hash.is_none());
                if send.provenance == Provenance::ThisRun && is_first_save {
                    self.progress.push_back((send.id.clone(), Progress::Durable));
                    cx.steps.add(&send.id, || StepKind::Durable);
                }
                self.begin_sending(cx, number);
            }
            self.unsaved.pop_front();
        }
    }
}

/// Finding the cipher of a send that has none.
impl Outbox {
    /// The channel has been given its ciphers, so the sends that are not sealed can be.
    pub(in crate::channel) fn handle_joined(&mut self, cx: &mut Context, log: &mut Log) {
        let Some(keys) = cx.keys.clone() else { return };
        for number in self.pending.keys().copied().collect::<Vec<_>>() {
            let Some(send) = self.pending.get_mut(&number) else { continue };
            let Some(held) = send.held.as_mut().filter(|held| !held.is_sealed()) else { continue };
            if send.provenance == Provenance::Saved {
                send.stage = Stage::Inherited;
                self.unqueue(number);
                continue;
            }
            let cipher = match held.key {
                Some(key) => keys.find(key),
                // It was sent before the channel had ciphers.
                None if send.provenance == Provenance::ThisRun => Some(keys.current()),
                None => None,
            };
            match cipher {
                Some(cipher) => {
                    held.key = keys.key_of(cipher);
                    self.begin_sealing(number, cipher);
                }
                None => self.begin_ending(cx, log, number, Failure::UnknownKey),
            }
        }
    }

    pub(in crate::channel) fn has_inherited(&self) -> bool {
        self.pending.values().any(|send| send.stage == Stage::Inherited)
    }

    /// The hashes of messages that are under the same key as the inherited sends.
    pub(in crate::channel) fn witnesses(&self, log: &Log) -> Vec<MessageHash> {
        let latest = self.pending.values().rfind(|send| send.stage == Stage::Inherited);
        latest.into_iter().flat_map(|send| log.hashes_up_to(&send.id)).take(MAX_WITNESSES).collect()
    }

    /// Nothing is left that could prove the key of the inherited sends, so they end.
    pub(in crate::channel) fn handle_key_unknown(&mut self, cx: &mut Context, log: &mut Log) {
        let inherited = self.pending.iter().filter(|(_, send)| send.stage == Stage::Inherited);
        for number in inherited.map(|(number, _)| *number).collect::<Vec<_>>() {
            self.end_inherited(cx, log, number);
        }
    }

    /// Format 1 put a send into the log at once, so later messages name it. If no node is known to
    /// have taken it, the others are told not to wait for it.
    pub(super) fn end_inherited(&mut self, cx: &mut Context, log: &mut Log, number: u64) {
        if let Some(send) = self.pending.get(&number).filter(|send| send.first_hash.is_none()) {
            self.withdrawn.push(send.id.clone());
        }
        self.begin_ending(cx, log, number, Failure::UnknownKey);
    }

    /// `cipher` is that of the inherited sends.
    pub(in crate::channel) fn handle_key_proved(&mut self, cx: &Context, cipher: CipherIndex) {
        for number in self.pending.keys().copied().collect::<Vec<_>>() {
            if let Some(send) = self.pending.get_mut(&number)
                && send.stage == Stage::Inherited
                && let Some(held) = &mut send.held
            {
                held.key = cx.key_of(cipher);
                self.begin_sealing(number, cipher);
            }
        }
    }
}
