//! Decides what storage must hear about the outbox, and when a message is durable.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::time::Duration;

use super::entry::Entry;
use super::outbox::Outbox;
use crate::config::{Config, MAX_TIME_TO_LIVE};
use crate::ids::SendId;
use crate::saved::{Changes, Key, SavedSend};
use crate::time::Now;

#[derive(Debug, Default)]
pub(super) struct Journal {
    /// To be written, or deleted if they have left the outbox.
    dirty: BTreeSet<SendId>,
    /// In the batch that storage is writing.
    saving: BTreeSet<SendId>,
    /// Of those, the ones that are written for the first time.
    fresh: Vec<SendId>,
    /// Every message that storage has or is getting.
    written: BTreeSet<SendId>,
    /// Messages that have left the outbox at a shutdown, and that storage lacks in their last state.
    kept: Vec<(SendId, SavedSend)>,
}

impl Journal {
    pub(super) fn touch(&mut self, id: SendId) {
        self.dirty.insert(id);
    }

    pub(super) fn remove(&mut self, id: SendId) {
        if self.written.contains(&id) {
            self.dirty.insert(id);
        } else {
            self.dirty.remove(&id);
        }
    }

    /// The message leaves the outbox, but not storage.
    pub(super) fn keep(&mut self, now: Now, id: SendId, entry: &Entry) {
        if self.dirty.remove(&id) {
            self.kept.push((id, record(now, entry)));
        }
    }

    /// Whether a crash now would bring the message back without its present stamp. It would then
    /// get another, and be a second message to everyone.
    pub(super) fn is_behind(&self, id: SendId) -> bool {
        self.written.contains(&id) && (self.dirty.contains(&id) || self.saving.contains(&id))
    }

    pub(super) fn save(&mut self, now: Now, outbox: &Outbox, changes: &mut Changes) {
        self.saving = core::mem::take(&mut self.dirty);
        for &id in &self.saving {
            let Some(entry) = outbox.get(id) else {
                self.written.remove(&id);
                changes.delete(Key::Send(id));
                continue;
            };
            if self.written.insert(id) {
                self.fresh.push(id);
            }
            changes.put(Key::Send(id), record(now, entry).encode());
        }
        for (id, saved) in self.kept.drain(..) {
            changes.put(Key::Send(id), saved.encode());
        }
    }

    /// Returns the messages that have become durable.
    pub(super) fn handle_saved(&mut self) -> Vec<SendId> {
        self.saving.clear();
        core::mem::take(&mut self.fresh)
    }

    pub(super) fn restore(
        &mut self,
        now: Now,
        config: &Config,
        id: SendId,
        saved: SavedSend,
    ) -> Entry {
        let longest = saved.time_left.unwrap_or(Duration::MAX).min(MAX_TIME_TO_LIVE);
        let time_to_live = saved.expires.since(now.wall).min(longest);
        let mut entry = Entry::new(now.mono, config, saved.topic, saved.message, time_to_live);
        entry.is_stamp_fixed = saved.is_stamp_fixed;
        entry.priority = saved.priority;
        entry.restamps_left = if config.restamping { saved.restamps_left } else { 0 };
        if saved.is_stamped {
            entry.inherit(now.mono);
        }
        self.written.insert(id);
        entry
    }
}

fn record(now: Now, entry: &Entry) -> SavedSend {
    SavedSend {
        topic: entry.topic.clone(),
        message: entry.message.clone(),
        expires: now.wall + entry.expires.since(now.mono),
        time_left: Some(entry.expires.since(now.mono)),
        is_stamped: entry.stamp.is_some(),
        is_stamp_fixed: entry.is_stamp_fixed,
        restamps_left: entry.restamps_left,
        priority: entry.priority,
    }
}
