//! Holds the messages that have no outcome yet, and finds them by state, deadline and hash.
//!
//! An entry's state and timestamp are changed through the outbox, which keeps its indexes in step.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::{MessageHash, PubsubTopic, Timestamp};

use super::entry::{CHECK_BATCHING, Entry, State, Timestamped};
use super::queue::{Place, QueueId, Queues};
use crate::config::Config;
use crate::ids::SendId;
use crate::time::Instant;
use crate::timers::Timers;

/// The bounds for a range that covers every send, in an index of pairs that end in a [`SendId`].
const LOWEST_ID: SendId = SendId(0);
const HIGHEST_ID: SendId = SendId(u64::MAX);

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Outbox {
    entries: BTreeMap<SendId, Box<Entry>>,
    /// The messages that are [`State::Queued`].
    queues: Queues,
    /// The messages that are [`State::Saving`].
    saving: BTreeSet<SendId>,
    /// The messages whose state has a deadline, by that deadline.
    deadlines: Timers<SendId>,
    /// Every message, by the end of its time to live.
    expiries: Timers<SendId>,
    /// The timestamped messages, by their present hash.
    by_hash: BTreeSet<(MessageHash, SendId)>,
    /// The sum of the lengths of all payloads.
    bytes: usize,
    /// How many outcomes the application has yet to poll. Each still counts as a message, so that
    /// an application which never polls cannot make them pile up.
    unpolled_outcomes: usize,
}

/// Changing it.
impl Outbox {
    /// Takes a new entry, which is [`State::Queued`].
    pub(super) fn insert(&mut self, id: SendId, entry: Entry) {
        self.bytes += entry.message.payload().len();
        self.expiries.set(id, entry.expires);
        if let Some(hash) = entry.hash() {
            self.by_hash.insert((hash, id));
        }
        self.entries.insert(id, Box::new(entry));
        self.index_state(id);
    }

    /// Removes a message that has its outcome. Its place stays taken until that has been polled.
    pub(super) fn remove(&mut self, id: SendId) -> Option<Box<Entry>> {
        self.unindex_state(id);
        let entry = self.entries.remove(&id)?;
        self.bytes -= entry.message.payload().len();
        self.expiries.cancel(&id);
        if let Some(hash) = entry.hash() {
            self.by_hash.remove(&(hash, id));
        }
        self.unpolled_outcomes += 1;
        Some(entry)
    }

    pub(super) fn handle_outcome_polled(&mut self) {
        self.unpolled_outcomes -= 1;
    }

    pub(super) fn get_mut(&mut self, id: SendId) -> Option<&mut Entry> {
        self.entries.get_mut(&id).map(Box::as_mut)
    }

    pub(super) fn set_state(&mut self, id: SendId, state: State) {
        self.unindex_state(id);
        if let Some(entry) = self.get_mut(id) {
            entry.set_state(state);
        }
        self.index_state(id);
    }

    /// Calls [`Entry::set_timestamp`], and files the message under its new hash.
    pub(super) fn set_timestamp(
        &mut self,
        id: SendId,
        now: Instant,
        timestamp: Timestamp,
    ) -> Option<Timestamped> {
        let entry = self.entries.get_mut(&id)?;
        if let Some(old_hash) = entry.hash() {
            self.by_hash.remove(&(old_hash, id));
        }
        let timestamped = entry.set_timestamp(now, timestamp);
        self.by_hash.insert((timestamped.hash, id));
        Some(timestamped)
    }

    /// Takes `time` off what every message has left to live.
    pub(super) fn bring_expiries_forward(&mut self, time: Duration) {
        for (id, entry) in &mut self.entries {
            entry.expires = entry.expires - time;
            self.expiries.set(*id, entry.expires);
        }
    }

    /// Adds a message to the indexes of its present state.
    fn index_state(&mut self, id: SendId) {
        let Some(entry) = self.entries.get(&id) else { return };
        match entry.state() {
            State::Queued => self.queues.insert(queue_of(entry), Place::new(id, entry.priority)),
            State::Saving { .. } => {
                self.saving.insert(id);
            }
            _ => {}
        }
        if let Some(deadline) = entry.state().deadline() {
            self.deadlines.set(id, deadline);
        }
    }

    /// Removes a message from the indexes of its present state.
    fn unindex_state(&mut self, id: SendId) {
        let Some(entry) = self.entries.get(&id) else { return };
        match entry.state() {
            State::Queued => self.queues.remove(&queue_of(entry), Place::new(id, entry.priority)),
            State::Saving { .. } => {
                self.saving.remove(&id);
            }
            _ => {}
        }
        self.deadlines.cancel(&id);
    }
}

/// Reading it.
impl Outbox {
    /// Whether a further message fits. An empty outbox takes a payload of any length.
    pub(super) fn has_room(&self, config: &Config, payload_len: usize) -> bool {
        let has_place = self.entries.len() + self.unpolled_outcomes < config.outbox_messages;
        let has_bytes = self.entries.is_empty() || self.bytes + payload_len <= config.outbox_bytes;
        has_place && has_bytes
    }

    pub(super) fn get(&self, id: SendId) -> Option<&Entry> {
        self.entries.get(&id).map(Box::as_ref)
    }

    pub(super) fn contains(&self, id: SendId) -> bool {
        self.entries.contains_key(&id)
    }

    /// Every message, oldest first.
    pub(super) fn iter(&self) -> impl Iterator<Item = (SendId, &Entry)> {
        self.entries.iter().map(|(id, entry)| (*id, entry.as_ref()))
    }

    /// The queued messages to try, in order, until one of them can leave.
    pub(super) fn turns(&self) -> Vec<SendId> {
        self.queues.turns(|id| self.get(id).is_none_or(Entry::is_untried))
    }

    /// How many messages of the shard are [`State::Queued`].
    pub(super) fn queued_on(&self, topic: &PubsubTopic) -> usize {
        self.queues.len_on(topic)
    }

    /// The messages that are [`State::Saving`].
    pub(super) fn saving(&self) -> impl Iterator<Item = SendId> {
        self.saving.iter().copied()
    }

    /// The messages with this hash under their present timestamp. There are several if the
    /// application has sent the same message again with a timestamp of its own.
    pub(super) fn with_hash(&self, hash: MessageHash) -> impl Iterator<Item = SendId> {
        self.by_hash.range((hash, LOWEST_ID)..=(hash, HIGHEST_ID)).map(|(_, id)| *id)
    }

    /// The first message whose time to live is over, if there is any.
    pub(super) fn first_expired(&self, now: Instant) -> Option<SendId> {
        self.expiries.first_due(now)
    }

    pub(super) fn next_expiry(&self) -> Option<Instant> {
        self.expiries.next()
    }

    /// The messages whose state's deadline has come. If one of them is to be checked in a Store,
    /// all other checks that may be made by now are included, so that they can share its request.
    pub(super) fn due(&self, now: Instant) -> Vec<SendId> {
        let is_ready_for_check = |id: &SendId| {
            let state = self.get(*id).map(Entry::state);
            matches!(state, Some(State::CheckScheduled { earliest, .. }) if earliest <= now)
        };
        let mut due: Vec<_> = self.deadlines.due(now).map(|(_, id)| id).collect();
        if due.iter().any(is_ready_for_check) {
            let soon = self.deadlines.due(now + CHECK_BATCHING).skip(due.len());
            due.extend(soon.map(|(_, id)| id).filter(is_ready_for_check));
        }
        due
    }

    /// The earliest deadline of any message's state.
    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.next()
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    /// The sum of the lengths of all payloads.
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }
}

fn queue_of(entry: &Entry) -> QueueId {
    QueueId { is_bulk: entry.is_bulk(), topic: entry.topic.clone() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::{at, secs, wall};
    use crate::sending::testing::{config, new_entry};

    /// An outbox with a message in each of these states, numbered from 0.
    fn outbox_with(states: &[State]) -> Outbox {
        let mut outbox = Outbox::default();
        for (id, state) in (0..).map(SendId).zip(states) {
            outbox.insert(id, new_entry());
            outbox.set_state(id, *state);
        }
        outbox
    }

    #[test]
    fn check_that_is_due_takes_the_ready_ones_along() {
        let check =
            |earliest, latest| State::CheckScheduled { earliest: at(earliest), latest: at(latest) };
        let outbox =
            outbox_with(&[check(1, 2), check(2, 3), check(3, 3), State::Backoff { until: at(1) }]);

        assert_eq!(outbox.due(at(1)), [SendId(3)]);
        assert_eq!(outbox.due(at(2)), [3, 0, 1].map(SendId));
    }

    #[test]
    fn sleep_counts_against_the_time_to_live() {
        let mut outbox = outbox_with(&[State::Queued]);

        outbox.bring_expiries_forward(secs(100));
        assert_eq!(outbox.first_expired(at(199)), None);
        assert_eq!(outbox.first_expired(at(200)), Some(SendId(0)));

        outbox.remove(SendId(0));
        assert_eq!(outbox.next_expiry(), None);
        assert_eq!(outbox.turns(), []);
    }

    #[test]
    fn message_is_found_only_by_its_present_hash() {
        let mut outbox = outbox_with(&[State::Queued]);

        let old = outbox.set_timestamp(SendId(0), at(0), wall(0)).unwrap();
        let new = outbox.set_timestamp(SendId(0), at(5), wall(5)).unwrap();

        assert_eq!(outbox.with_hash(old.hash).next(), None);
        assert_eq!(outbox.with_hash(new.hash).next(), Some(SendId(0)));
    }

    #[test]
    fn place_is_free_only_once_the_outcome_has_been_polled() {
        let one_message = config().outbox_capacity(1, 1000);
        let mut outbox = outbox_with(&[State::InFlight]);

        outbox.remove(SendId(0));
        assert!(!outbox.has_room(&one_message, 1));

        outbox.handle_outcome_polled();
        assert!(outbox.has_room(&one_message, 1));
    }
}
