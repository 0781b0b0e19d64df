//! Decides what storage must be told about the outbox, and when a message is durable.
//!
//! Storage writes one batch at a time. The changes that are made meanwhile gather for the next one.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::time::Duration;

use super::entry::Entry;
use super::outbox::Outbox;
use crate::config::{Config, MAX_TIME_TO_LIVE};
use crate::ids::SendId;
use crate::saved::{Changes, Key, SavedSend};
use crate::time::Now;

/// Tracks how the records in storage differ from the outbox.
///
/// Every `now` that this takes is a reading of the device's own clocks, without our correction,
/// because the next run starts without it too.
#[derive(Debug, Default)]
pub(super) struct Journal {
    /// The messages that the next batch writes, or deletes if they have left the outbox by then.
    dirty: BTreeSet<SendId>,
    /// The messages in the batch that storage is writing.
    saving: BTreeSet<SendId>,
    /// Those of `saving` that are being written for the first time.
    fresh: Vec<SendId>,
    /// Every message of which storage has a record, or is writing one.
    written: BTreeSet<SendId>,
    /// The last records of messages that a shutdown has taken out of the outbox, for the next
    /// batch.
    kept: Vec<(SendId, SavedSend)>,
}

impl Journal {
    /// The message is new, or has a new timestamp.
    pub(super) fn mark_dirty(&mut self, id: SendId) {
        self.dirty.insert(id);
    }

    /// The message has left the outbox for good. If storage never had it, it need not hear of it.
    pub(super) fn remove(&mut self, id: SendId) {
        if self.written.contains(&id) {
            self.dirty.insert(id);
        } else {
            self.dirty.remove(&id);
        }
    }

    /// The message has left the outbox, but stays in storage for the next run.
    pub(super) fn keep(&mut self, now: Now, id: SendId, entry: &Entry) {
        let was_dirty = self.dirty.remove(&id);
        if was_dirty {
            self.kept.push((id, record(now, entry)));
        }
    }

    /// Whether a crash now might bring the message back without its present timestamp. It would
    /// then get another, and everyone would see it as a second message.
    pub(super) fn has_outdated_record(&self, id: SendId) -> bool {
        let has_unsaved_change = self.dirty.contains(&id) || self.saving.contains(&id);
        self.written.contains(&id) && has_unsaved_change
    }

    /// Adds all that has changed to a new batch.
    pub(super) fn save(&mut self, now: Now, outbox: &Outbox, changes: &mut Changes) {
        self.saving = core::mem::take(&mut self.dirty);
        for &id in &self.saving {
            if let Some(entry) = outbox.get(id) {
                let is_first_record = self.written.insert(id);
                if is_first_record {
                    self.fresh.push(id);
                }
                changes.put(Key::Send(id), record(now, entry).encode());
            } else {
                self.written.remove(&id);
                changes.delete(Key::Send(id));
            }
        }
        for (id, record) in self.kept.drain(..) {
            changes.put(Key::Send(id), record.encode());
        }
    }

    /// Storage has written the batch. Returns the messages that are durable for the first time.
    pub(super) fn handle_saved(&mut self) -> Vec<SendId> {
        self.saving.clear();
        core::mem::take(&mut self.fresh)
    }

    /// Makes the entry for a message that an earlier run has saved.
    pub(super) fn restore(
        &mut self,
        now: Now,
        config: &Config,
        id: SendId,
        record: SavedSend,
    ) -> Entry {
        // A clock that has been set back must not give the message more time than it had.
        let longest = record.time_left.unwrap_or(Duration::MAX).min(MAX_TIME_TO_LIVE);
        let time_to_live = record.expires.since(now.wall).min(longest);

        let mut entry = Entry::new(now.mono, config, record.topic, record.message, time_to_live);
        entry.is_timestamp_fixed = record.is_stamp_fixed;
        entry.priority = record.priority;
        entry.new_timestamps_left = if config.restamping { record.restamps_left } else { 0 };
        if record.is_stamped {
            entry.restore_timestamp(now.mono);
        }
        self.written.insert(id);
        entry
    }
}

/// What storage keeps of `entry`.
fn record(now: Now, entry: &Entry) -> SavedSend {
    let time_left = entry.expires.since(now.mono);
    SavedSend {
        topic: entry.topic.clone(),
        message: entry.message.clone(),
        expires: now.wall + time_left,
        time_left: Some(time_left),
        is_stamped: entry.timestamped.is_some(),
        is_stamp_fixed: entry.is_timestamp_fixed,
        restamps_left: entry.new_timestamps_left,
        priority: entry.priority,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::{at, both, peer, wall};
    use crate::sending::testing::{config, new_entry, timestamped_entry};

    const ID: SendId = SendId(1);

    /// A journal and an outbox with one new message.
    fn after_a_send() -> (Journal, Outbox) {
        let mut journal = Journal::default();
        let mut outbox = Outbox::default();
        outbox.insert(ID, new_entry());
        journal.mark_dirty(ID);
        (journal, outbox)
    }

    fn next_batch(journal: &mut Journal, outbox: &Outbox) -> Changes {
        let mut changes = Changes::default();
        journal.save(both(0), outbox, &mut changes);
        changes
    }

    #[test]
    fn message_becomes_durable_with_its_first_record_only() {
        let (mut journal, outbox) = after_a_send();
        next_batch(&mut journal, &outbox);
        assert_eq!(journal.handle_saved(), [ID]);

        journal.mark_dirty(ID);
        assert!(!next_batch(&mut journal, &outbox).is_empty());
        assert_eq!(journal.handle_saved(), []);
    }

    #[test]
    fn message_that_ends_before_its_first_batch_never_reaches_storage() {
        let (mut journal, mut outbox) = after_a_send();

        outbox.remove(ID);
        journal.remove(ID);

        assert!(next_batch(&mut journal, &outbox).is_empty());
    }

    #[test]
    fn message_that_ends_while_it_is_being_written_is_deleted_by_the_next_batch() {
        let (mut journal, mut outbox) = after_a_send();
        next_batch(&mut journal, &outbox);

        outbox.remove(ID);
        journal.remove(ID);
        journal.handle_saved();

        let mut deletion = Changes::default();
        deletion.delete(Key::Send(ID));
        assert_eq!(next_batch(&mut journal, &outbox), deletion);
    }

    #[test]
    fn record_is_outdated_from_a_new_timestamp_until_that_is_durable() {
        let (mut journal, outbox) = after_a_send();
        assert!(!journal.has_outdated_record(ID), "there is no record that a crash could restore");
        next_batch(&mut journal, &outbox);

        journal.mark_dirty(ID);
        journal.handle_saved();
        assert!(journal.has_outdated_record(ID));
        next_batch(&mut journal, &outbox);
        assert!(journal.has_outdated_record(ID));

        journal.handle_saved();
        assert!(!journal.has_outdated_record(ID));
    }

    #[test]
    fn message_that_is_kept_at_a_shutdown_is_written_though_it_has_left_the_outbox() {
        let (mut journal, mut outbox) = after_a_send();

        let entry = outbox.remove(ID).unwrap();
        journal.keep(both(0), ID, &entry);

        let mut write = Changes::default();
        write.put(Key::Send(ID), record(both(0), &entry).encode());
        assert_eq!(next_batch(&mut journal, &outbox), write);
    }

    #[test]
    fn restored_message_keeps_its_hash_and_may_have_reached_any_peer() {
        let entry = timestamped_entry();

        let restored = Journal::default().restore(both(0), &config(), ID, record(both(0), &entry));

        assert_eq!(restored.hash(), entry.hash());
        assert_eq!(restored.new_timestamps_left, entry.new_timestamps_left);
        assert!(!restored.is_timestamp_fixed);
        assert!(!restored.is_witness(&peer(1)));
    }

    #[test]
    fn time_to_live_runs_on_between_two_runs_and_never_grows() {
        let expiry_after_restart_at = |wall| {
            let record = record(both(100), &new_entry());
            Journal::default().restore(Now::new(at(0), wall), &config(), ID, record).expires
        };

        assert_eq!(expiry_after_restart_at(wall(250)), at(50));
        assert_eq!(expiry_after_restart_at(wall(0)), at(200));
    }
}
