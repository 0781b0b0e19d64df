//! Makes a channel's own SDS messages.

use alloc::format;
use alloc::vec::Vec;

use sha2::{Digest, Sha256};
use waku_proto::sds::{self, Entry, MessageId};
use waku_proto::{Bytes, MessageHash};

use super::{Channel, PendingSync};
use crate::channel::boundary::Transmit;
use crate::channel::missing::REQUEST_BYTES;
use crate::channel::pieces;
use crate::time::{Instant, earliest};

/// What the tag and the length of a withdrawn id take on the wire, at most.
const WITHDRAWN_OVERHEAD: usize = 4;

impl Channel {
    /// Makes a message of ours that has `count` pieces, with the next Lamport time and a new id.
    /// The id has a random part, so that equal contents are different messages.
    pub(super) fn compose(
        &mut self,
        history: Vec<Entry>,
        content: Bytes,
        count: usize,
    ) -> sds::Message {
        let cx = &mut self.cx;
        self.clock = cx.wall_millis().max(self.clock + 1);
        let digest = Sha256::new_with_prefix(self.clock.to_be_bytes())
            .chain_update(cx.rng.u64(..).to_be_bytes())
            .chain_update(Sha256::digest(&content))
            .chain_update(cx.me.as_str());
        let hex = format!("{}", MessageHash::from_bytes(digest.finalize().into()));
        let id = pieces::message_id(&hex, count);
        let mut message = sds::Message::new(cx.config.name.clone(), cx.me.clone(), id);
        message.clock = Some(self.clock);
        message.history = history;
        message.content = content;
        message
    }

    /// When the next sync message is due. It is `None` until the last one has been polled.
    pub(super) fn sync_due(&self) -> Option<Instant> {
        if self.sync.is_some() {
            return None;
        }
        earliest([self.schedule.due(), self.acks.due()])
    }

    /// Whether there is a sync message that may leave. That of a closed channel is its last
    /// acknowledgement, which does not wait for storage.
    pub(super) fn is_sync_ready(&self) -> bool {
        let Some(sync) = &self.sync else { return false };
        self.is_closed || self.cx.records.has_saved(sync.save_point)
    }

    /// Makes the next sync message, unless it would say nothing. A routine one of a newcomer says
    /// that it has nothing, so that the others tell it what there is.
    pub(super) fn compose_sync(&mut self) {
        let is_routine = self.schedule.is_routine_due(self.cx.now.mono) && !self.is_closed;
        self.schedule.handle_composed(&mut self.cx);
        let withdrawn = self.take_withdrawals();
        // These are stored, so that those who are away for a moment still find them.
        let is_ephemeral = !self.acks.is_needed() && withdrawn.is_empty();

        let history = self.sync_history();
        let filter = self.acks.take_filter(&mut self.cx, &history);
        let room = REQUEST_BYTES - withdrawn.iter().map(withdrawn_len).sum::<usize>();
        let requests = if self.is_closed {
            Vec::new()
        } else {
            self.missing.take_requests(&mut self.cx, &self.assemblies, room)
        };
        let is_empty =
            history.is_empty() && filter.is_empty() && requests.is_empty() && withdrawn.is_empty();
        if is_empty && !(is_routine && self.cx.is_joined()) {
            return;
        }
        let mut message = self.compose(history, Bytes::new(), 1);
        message.filter = filter;
        message.repair_requests = requests;
        message.withdrawn = withdrawn;
        message.is_reply = !is_routine;
        let transmit = Transmit::once(&message, self.cx.current_cipher(), is_ephemeral);
        self.sync = Some(PendingSync { transmit, save_point: self.cx.records.save_point() });
    }

    /// The heads, from which every other message can be found, the messages that we acknowledge,
    /// and the oldest of ours that nobody has acknowledged.
    fn sync_history(&mut self) -> Vec<Entry> {
        let count = self.cx.config.history;
        let latest = if self.acks.is_needed() { count } else { 0 };
        let extra = self.outbox.unacknowledged().take(count).chain(self.acks.pending());
        let mut history = self.log.history(&mut self.cx, Vec::new(), latest, extra);
        for entry in &mut history {
            entry.wants_ack = self.outbox.is_pending(&entry.id);
        }
        history
    }

    /// Withdrawals take up to half of the room that they share with repair requests.
    fn take_withdrawals(&mut self) -> Vec<MessageId> {
        let mut withdrawn = Vec::new();
        let mut bytes = 0;
        while let Some(id) = self.to_announce.first() {
            bytes += withdrawn_len(id);
            if bytes > REQUEST_BYTES / 2 {
                break;
            }
            withdrawn.extend(self.to_announce.pop_first());
        }
        withdrawn
    }
}

fn withdrawn_len(id: &MessageId) -> usize {
    id.as_str().len() + WITHDRAWN_OVERHEAD
}
