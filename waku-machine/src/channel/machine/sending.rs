//! The application's sends, and what the carrier is given to publish.

use alloc::string::ToString;
use alloc::vec::Vec;

use waku_proto::sds::MessageId;
use waku_proto::segment::{self, MAX_SEGMENTS};
use waku_proto::{Bytes, MessageHash};

use super::Channel;
use crate::channel::boundary::Transmit;
use crate::channel::held::HeldMessage;
use crate::channel::outcome::{Failure, SendError};
use crate::channel::pieces::PieceId;
use crate::channel::settled::Reason;
use crate::channel::step::StepKind;
use crate::time::Now;

/// How many ephemeral messages may wait for the carrier. They are soon out of date.
const MAX_EPHEMERALS: usize = 16;

/// The calls that the application makes.
impl Channel {
    /// Queues a message, or refuses it at once. A queued message is in the log, and ends in exactly
    /// one [`Progress::Done`](crate::channel::Progress::Done). Equal contents sent twice are two
    /// messages.
    pub fn send(&mut self, now: Now, content: impl Into<Bytes>) -> Result<MessageId, SendError> {
        self.cx.now = now;
        let content = content.into();
        self.check_send(&content, self.max_content_len())?;
        let is_large = content.len() > self.max_piece;
        let has_room = if is_large {
            self.outbox.has_room_for_large(&self.cx) && self.cx.records.has_room()
        } else {
            self.can_send()
        };
        if !has_room {
            return Err(SendError::Full);
        }

        let unsent = self.outbox.unlogged_entries(&self.cx, is_large);
        let latest = self.cx.config.history - unsent.len();
        let history = self.log.history(&mut self.cx, unsent, latest, core::iter::empty());
        let count = if is_large { content.len().div_ceil(self.max_segment()) } else { 1 };
        let message = self.compose(history, content, count);
        let id = message.id.clone();
        self.cx.steps.add(&id, || StepKind::Queued);
        let held = HeldMessage::ours(&self.cx, message);
        self.outbox.push(&mut self.cx, held);
        Ok(id)
    }

    /// Queues an event of the moment, such as "is typing". It is published once, reaches only those
    /// who are listening, and has no outcome. It must fit into one Waku message.
    pub fn send_ephemeral(&mut self, now: Now, content: impl Into<Bytes>) -> Result<(), SendError> {
        self.cx.now = now;
        let content = content.into();
        self.check_send(&content, self.max_piece.min(self.cx.config.max_content))?;
        if self.ephemerals.len() == MAX_EPHEMERALS {
            return Err(SendError::Full);
        }
        let mut message = self.compose(Vec::new(), content, 1);
        message.clock = None;
        self.cx.steps.add(&message.id, || StepKind::Queued);
        self.ephemerals.push_back(Transmit::once(&message, self.cx.current_cipher(), true));
        Ok(())
    }

    fn check_send(&self, content: &[u8], limit: usize) -> Result<(), SendError> {
        if self.is_closed || self.is_draining {
            Err(SendError::Closed)
        } else if self.cx.config.is_listen_only {
            Err(SendError::ListenOnly)
        } else if content.is_empty() {
            Err(SendError::Empty)
        } else if content.len() > limit {
            Err(SendError::TooLarge { size: content.len(), limit })
        } else {
            Ok(())
        }
    }

    /// Stops a send. Its outcome follows, and says whether the message may have gone out. If it
    /// cannot have, it is withdrawn.
    pub fn cancel(&mut self, now: Now, id: &MessageId) {
        self.cx.now = now;
        self.outbox.cancel(&mut self.cx, &mut self.log, id);
        self.settle_withdrawn();
    }

    /// Whether there is room for a send that fits into one Waku message. If not, there may be after
    /// [`Self::poll_progress`] has given a step, or after [`Self::poll_save`].
    pub fn can_send(&self) -> bool {
        self.outbox.has_room(&self.cx) && self.cx.records.has_room()
    }

    /// The longest content that can be sent.
    pub fn max_content_len(&self) -> usize {
        let longest =
            if self.cx.is_joined() { self.max_segment() * MAX_SEGMENTS } else { self.max_piece };
        longest.min(self.cx.config.max_content)
    }

    /// The most content in one piece of a large message.
    fn max_segment(&self) -> usize {
        self.max_piece - segment::OVERHEAD
    }

    /// Remembers the sends that have been withdrawn, so that whoever asks for one can be told. A
    /// later message of ours may name it, and is then not held up.
    pub(super) fn settle_withdrawn(&mut self) {
        for id in self.outbox.take_withdrawn() {
            self.settled.add(&mut self.cx, &id, Reason::Withdrawn);
            if self.log.is_named_by_ours(&id) {
                self.announce_withdrawal(id);
            }
        }
    }

    pub(super) fn announce_withdrawal(&mut self, id: MessageId) {
        self.to_announce.insert(id);
        self.schedule.send_soon(&mut self.cx);
    }
}

/// The calls that the carrier makes.
impl Channel {
    /// The next thing to publish: a sync message, then ephemeral messages, then copies of our own
    /// messages, then repairs. Each stays in the channel until it is polled.
    pub fn poll_transmit(&mut self, now: Now) -> Option<Transmit> {
        self.cx.now = now;
        if self.cx.config.is_listen_only {
            return None;
        }
        if self.is_sync_ready() {
            let sync = self.sync.take()?;
            self.cx.stats.syncs += 1;
            // The next sync message may have fallen due while this one waited.
            self.handle_timeout(now);
            return Some(sync.transmit);
        }
        if let Some(transmit) = self.ephemerals.pop_front() {
            return Some(transmit);
        }
        if let Some(transmit) = self.outbox.pop(&mut self.cx, &self.log) {
            return Some(transmit);
        }
        while let Some(id) = self.repairs.pop() {
            if let Some(transmit) = self.repair(&id) {
                return Some(transmit);
            }
        }
        None
    }

    /// The next part of a large message to publish. These are polled apart, so that the carrier can
    /// keep them from holding anything else up.
    pub(in crate::channel) fn poll_part(&mut self) -> Option<Transmit> {
        if self.cx.config.is_listen_only {
            return None;
        }
        while let Some(id) = self.repairs.pop_part() {
            if let Some(transmit) = self.repair(&id) {
                return Some(transmit);
            }
        }
        self.outbox.pop_part(&mut self.cx, &self.log)
    }

    /// There is no copy if the message has left the log since it was asked for.
    fn repair(&mut self, id: &MessageId) -> Option<Transmit> {
        let PieceId { message, index } = PieceId::of(id);
        let held = self.log.body(&message).or_else(|| self.backlog.get(&message))?;
        let transmit = held.to_transmit(&self.cx, index, |id| self.log.hash_of(id))?;
        self.cx.stats.repairs += 1;
        self.cx.steps.add(&message, || StepKind::Repaired);
        Some(transmit)
    }

    /// A node has taken a copy of a message, and Stores know it by `hash`.
    pub fn handle_sent(&mut self, now: Now, id: &MessageId, hash: MessageHash) {
        self.handle_copy(now, id, Ok(hash));
        self.log.set_hash(&mut self.cx, id, hash);
    }

    /// No node has taken a copy of a message. Unless that is hopeless, another will follow.
    pub fn handle_failed(&mut self, now: Now, id: &MessageId, failure: Failure) {
        self.handle_copy(now, id, Err(failure));
    }

    fn handle_copy(&mut self, now: Now, id: &MessageId, result: Result<MessageHash, Failure>) {
        self.cx.now = now;
        let was_logged = self.log.contains(id);
        let piece = PieceId::of(id);
        self.cx.steps.add(&piece.message, || match &result {
            Ok(hash) => StepKind::Sent(*hash),
            Err(failure) => StepKind::CopyFailed(failure.to_string()),
        });
        self.outbox.handle_copy(&mut self.cx, &mut self.log, &piece, result);
        self.settle_withdrawn();
        if !was_logged && let Some(held) = self.log.body(id) {
            let history = held.message.history.clone();
            // Its history acknowledges the messages that it names.
            self.acks.handle_acks(&self.cx.me, &history, None);
            self.schedule.handle_activity(&mut self.cx);
            for entry in history {
                if self.settled.is_withdrawn(&entry.id) {
                    self.announce_withdrawal(entry.id);
                }
            }
        }
    }
}
