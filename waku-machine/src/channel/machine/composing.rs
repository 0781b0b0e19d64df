//! Makes a channel's own SDS messages, and decides when a sync message is due.

use alloc::format;
use alloc::vec::Vec;
use core::time::Duration;

use sha2::{Digest, Sha256};
use waku_proto::sds::{self, Entry};
use waku_proto::{Bytes, MessageHash};

use super::{Channel, PendingSync};
use crate::channel::boundary::Transmit;
use crate::time::{Instant, earliest};

impl Channel {
    /// Makes a message of ours, with the next Lamport time and a new id. The id has a random part,
    /// so that equal contents are different messages.
    pub(super) fn compose(&mut self, history: Vec<Entry>, content: Bytes) -> sds::Message {
        let cx = &mut self.cx;
        self.clock = cx.wall_millis().max(self.clock + 1);
        let digest = Sha256::new_with_prefix(self.clock.to_be_bytes())
            .chain_update(cx.rng.u64(..).to_be_bytes())
            .chain_update(Sha256::digest(&content))
            .chain_update(cx.me.as_str());
        let id = format!("{}", MessageHash::from_bytes(digest.finalize().into()));
        let id = id.parse().expect("64 bytes make an id");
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
        earliest([Some(self.sync_at), self.acks.due()])
    }

    /// Whether there is a sync message that may leave. That of a closed channel is its last
    /// acknowledgement, which does not wait for storage.
    pub(super) fn is_sync_ready(&self) -> bool {
        let Some(sync) = &self.sync else { return false };
        self.is_closed || self.cx.records.has_saved(sync.save_point)
    }

    /// Makes the next sync message, unless it would say nothing.
    pub(super) fn compose_sync(&mut self) {
        self.postpone_sync();
        // Acknowledgements are stored, so that an author who is away for a moment still finds them.
        let is_ephemeral = !self.acks.is_needed();
        let history = self.log.history(&mut self.cx, self.acks.pending());
        let filter = self.acks.take_filter(&mut self.cx, &history);
        let requests = if self.is_closed { Vec::new() } else { self.missing.take_requests() };
        if history.is_empty() && filter.is_empty() && requests.is_empty() {
            return;
        }
        let mut message = self.compose(history, Bytes::new());
        message.filter = filter;
        message.repair_requests = requests;
        let transmit =
            Transmit { plaintext: message.to_bytes(), original: None, id: None, is_ephemeral };
        self.sync = Some(PendingSync { transmit, save_point: self.cx.records.save_point() });
    }

    /// Starts the wait for the next routine sync message again.
    pub(super) fn postpone_sync(&mut self) {
        let interval = self.cx.config.sync_interval;
        self.sync_at = self.cx.random_deadline(interval / 2, interval);
    }

    /// Brings the next sync message forward to a random time within `wait`.
    pub(super) fn sync_within(&mut self, wait: Duration) {
        self.sync_at = self.sync_at.min(self.cx.random_deadline(wait / 4, wait));
    }
}
