//! Decides what storage must be told about the outbox, and when a message is durable.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};

use super::entry::Entry;
use super::outbox::Outbox;
use crate::config::{Config, MAX_TIME_TO_LIVE};
use crate::ids::SendId;
use crate::journal::{Journal, SavePoint};
use crate::saved::{Changes, Key, SavedSend};
use crate::time::Now;

/// Tracks how the records in storage differ from the outbox.
///
/// Every `now` that this takes is a reading of the device's own clocks, without our correction,
/// because the next run starts without it too.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Records {
    journal: Journal<SendId, Source>,
    /// Every message of which storage has a record or is writing one, with the point at which its
    /// latest change is durable.
    written: BTreeMap<SendId, SavePoint>,
    /// The messages whose first record storage is writing.
    fresh: Vec<SendId>,
}

/// Where the record of a message comes from when the next batch is made.
#[derive(Debug, Serialize, Deserialize)]
enum Source {
    /// It is made from the message as that is then.
    Outbox,
    /// A shutdown has taken the message out of the outbox, and has left this.
    Kept(Box<SavedSend>),
}

impl Records {
    /// The message is new, or has a new timestamp.
    pub(super) fn mark_dirty(&mut self, id: SendId) {
        self.journal.put(id, Source::Outbox);
        if let Some(save_point) = self.written.get_mut(&id) {
            *save_point = self.journal.save_point();
        }
    }

    /// The message has left the outbox for good. If storage never had it, it need not hear of it.
    pub(super) fn remove(&mut self, id: SendId) {
        if self.written.contains_key(&id) {
            self.written.remove(&id);
            self.journal.delete(id);
        } else {
            self.journal.discard(&id);
        }
    }

    /// The message has left the outbox, but stays in storage for the next run.
    pub(super) fn keep(&mut self, now: Now, id: SendId, entry: &Entry) {
        if self.journal.will_put(&id) {
            self.journal.put(id, Source::Kept(Box::new(record(now, entry))));
        }
    }

    /// Whether a crash now might bring the message back without its present timestamp. It would
    /// then get another, and everyone would see it as a second message.
    pub(super) fn has_outdated_record(&self, id: SendId) -> bool {
        self.written.get(&id).is_some_and(|save_point| !self.journal.has_saved(*save_point))
    }

    /// Adds all that has changed to a new batch.
    pub(super) fn save(&mut self, now: Now, outbox: &Outbox, changes: &mut Changes) {
        let save_point = self.journal.save_point();
        for (id, source) in self.journal.take_batch() {
            match source {
                Some(Source::Outbox) => {
                    let Some(entry) = outbox.get(id) else { continue };
                    if !self.written.contains_key(&id) {
                        self.fresh.push(id);
                    }
                    self.written.insert(id, save_point);
                    changes.put(Key::Send(id), record(now, entry).encode());
                }
                Some(Source::Kept(record)) => changes.put(Key::Send(id), record.encode()),
                None => changes.delete(Key::Send(id)),
            }
        }
    }

    /// Storage has written the batch. Returns the messages that are durable for the first time.
    pub(super) fn handle_saved(&mut self) -> Vec<SendId> {
        self.journal.handle_saved();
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
        entry.is_timestamp_fixed = record.is_timestamp_fixed;
        entry.priority = record.priority;
        entry.new_timestamps_left = if config.restamping { record.restamps_left } else { 0 };
        if record.is_timestamped {
            entry.restore_timestamp(now.mono);
        }
        self.written.insert(id, SavePoint::default());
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
        is_timestamped: entry.timestamped.is_some(),
        is_timestamp_fixed: entry.is_timestamp_fixed,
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
    fn after_a_send() -> (Records, Outbox) {
        let mut records = Records::default();
        let mut outbox = Outbox::default();
        outbox.insert(ID, new_entry());
        records.mark_dirty(ID);
        (records, outbox)
    }

    fn next_batch(records: &mut Records, outbox: &Outbox) -> Changes {
        let mut changes = Changes::default();
        records.save(both(0), outbox, &mut changes);
        changes
    }

    #[test]
    fn message_becomes_durable_with_its_first_record_only() {
        let (mut records, outbox) = after_a_send();
        next_batch(&mut records, &outbox);
        assert_eq!(records.handle_saved(), [ID]);

        records.mark_dirty(ID);
        assert!(!next_batch(&mut records, &outbox).is_empty());
        assert_eq!(records.handle_saved(), []);
    }

    #[test]
    fn message_that_ends_before_its_first_batch_never_reaches_storage() {
        let (mut records, mut outbox) = after_a_send();

        outbox.remove(ID);
        records.remove(ID);

        assert!(next_batch(&mut records, &outbox).is_empty());
    }

    #[test]
    fn message_that_ends_while_it_is_being_written_is_deleted_by_the_next_batch() {
        let (mut records, mut outbox) = after_a_send();
        next_batch(&mut records, &outbox);

        outbox.remove(ID);
        records.remove(ID);
        records.handle_saved();

        let mut deletion = Changes::default();
        deletion.delete(Key::Send(ID));
        assert_eq!(next_batch(&mut records, &outbox), deletion);
    }

    #[test]
    fn record_is_outdated_from_a_new_timestamp_until_that_is_durable() {
        let (mut records, outbox) = after_a_send();
        assert!(!records.has_outdated_record(ID), "there is no record that a crash could restore");
        next_batch(&mut records, &outbox);

        records.mark_dirty(ID);
        records.handle_saved();
        assert!(records.has_outdated_record(ID));
        next_batch(&mut records, &outbox);
        assert!(records.has_outdated_record(ID));

        records.handle_saved();
        assert!(!records.has_outdated_record(ID));
    }

    #[test]
    fn message_that_is_kept_at_a_shutdown_is_written_though_it_has_left_the_outbox() {
        let (mut records, mut outbox) = after_a_send();

        let entry = outbox.remove(ID).unwrap();
        records.keep(both(0), ID, &entry);

        let mut write = Changes::default();
        write.put(Key::Send(ID), record(both(0), &entry).encode());
        assert_eq!(next_batch(&mut records, &outbox), write);
    }

    #[test]
    fn restored_message_keeps_its_hash_and_may_have_reached_any_peer() {
        let entry = timestamped_entry();

        let restored = Records::default().restore(both(0), &config(), ID, record(both(0), &entry));

        assert_eq!(restored.hash(), entry.hash());
        assert_eq!(restored.new_timestamps_left, entry.new_timestamps_left);
        assert!(!restored.is_timestamp_fixed);
        assert!(!restored.is_witness(&peer(1)));
    }

    #[test]
    fn time_to_live_runs_on_between_two_runs_and_never_grows() {
        let expiry_after_restart_at = |wall| {
            let record = record(both(100), &new_entry());
            Records::default().restore(Now::new(at(0), wall), &config(), ID, record).expires
        };

        assert_eq!(expiry_after_restart_at(wall(250)), at(50));
        assert_eq!(expiry_after_restart_at(wall(0)), at(200));
    }
}
