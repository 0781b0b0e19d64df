//! Holds the messages that have no outcome yet, and finds them by state, deadline and hash.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::MessageHash;

use super::entry::{BATCHING, Entry, State};
use super::queue::{Line, Place, Queue};
use crate::capacity::is_bulk;
use crate::config::Config;
use crate::ids::SendId;
use crate::time::Instant;

#[derive(Debug, Default)]
pub(super) struct Outbox {
    entries: BTreeMap<SendId, Box<Entry>>,
    /// Those that are [`State::Queued`].
    queue: Queue,
    /// Those that are [`State::Saving`].
    saving: BTreeSet<SendId>,
    /// Those whose state has a deadline.
    deadlines: BTreeSet<(Instant, SendId)>,
    expiries: BTreeSet<(Instant, SendId)>,
    by_hash: BTreeSet<(MessageHash, SendId)>,
    bytes: usize,
    /// Outcomes that the application has not polled. They keep their places.
    pub(super) unreported: usize,
}

impl Outbox {
    pub(super) fn has_room(&self, config: &Config, bytes: usize) -> bool {
        self.entries.len() + self.unreported < config.outbox_messages
            && (self.entries.is_empty() || self.bytes + bytes <= config.outbox_bytes)
    }

    /// Takes a new entry, which is [`State::Queued`].
    pub(super) fn insert(&mut self, id: SendId, entry: Entry) {
        self.bytes += entry.message.payload().len();
        self.expiries.insert((entry.expires, id));
        self.rehash(id, None, entry.stamp.map(|stamp| stamp.hash));
        self.queue.insert(line(&entry), Place::new(id, entry.priority));
        self.entries.insert(id, Box::new(entry));
    }

    pub(super) fn remove(&mut self, id: SendId) -> Option<Box<Entry>> {
        // That state is in no index.
        self.set_state(id, State::InFlight);
        let entry = self.entries.remove(&id)?;
        self.bytes -= entry.message.payload().len();
        self.expiries.remove(&(entry.expires, id));
        self.rehash(id, entry.stamp.map(|stamp| stamp.hash), None);
        Some(entry)
    }

    pub(super) fn set_state(&mut self, id: SendId, state: State) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        let old = entry.replace_state(state);
        let place = Place::new(id, entry.priority);
        match old {
            State::Queued => self.queue.remove(&line(entry), place),
            State::Saving { .. } => _ = self.saving.remove(&id),
            _ => {}
        }
        match state {
            State::Queued => self.queue.insert(line(entry), place),
            State::Saving { .. } => _ = self.saving.insert(id),
            _ => {}
        }
        if let Some(deadline) = old.deadline() {
            self.deadlines.remove(&(deadline, id));
        }
        if let Some(deadline) = state.deadline() {
            self.deadlines.insert((deadline, id));
        }
    }

    /// Keeps the index in step with a change of stamp.
    pub(super) fn rehash(
        &mut self,
        id: SendId,
        old: Option<MessageHash>,
        new: Option<MessageHash>,
    ) {
        if let Some(hash) = old {
            self.by_hash.remove(&(hash, id));
        }
        if let Some(hash) = new {
            self.by_hash.insert((hash, id));
        }
    }

    /// Takes `time` off what every message has left to live.
    pub(super) fn shorten_lives(&mut self, time: Duration) {
        self.expiries.clear();
        for (id, entry) in &mut self.entries {
            entry.expires = Instant::ZERO + entry.expires.since(Instant::ZERO + time);
            self.expiries.insert((entry.expires, *id));
        }
    }

    pub(super) fn get(&self, id: SendId) -> Option<&Entry> {
        self.entries.get(&id).map(|entry| &**entry)
    }

    pub(super) fn get_mut(&mut self, id: SendId) -> Option<&mut Entry> {
        self.entries.get_mut(&id).map(|entry| &mut **entry)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (SendId, &Entry)> {
        self.entries.iter().map(|(id, entry)| (*id, &**entry))
    }

    pub(super) fn queue(&self) -> &Queue {
        &self.queue
    }

    pub(super) fn saving(&self) -> impl ExactSizeIterator<Item = SendId> {
        self.saving.iter().copied()
    }

    /// More than one if the application sent the same message with the same stamp.
    pub(super) fn with_hash(&self, hash: MessageHash) -> Vec<SendId> {
        let matches = self.by_hash.range((hash, SendId(0))..=(hash, SendId(u64::MAX)));
        matches.map(|(_, id)| *id).collect()
    }

    pub(super) fn expired(&self, now: Instant) -> Option<SendId> {
        self.expiries.first().filter(|(at, _)| *at <= now).map(|(_, id)| *id)
    }

    pub(super) fn next_expiry(&self) -> Option<Instant> {
        self.expiries.first().map(|(at, _)| *at)
    }

    /// The messages whose deadline has come. Once any check in a Store can wait no longer, those
    /// that are ready go with it.
    pub(super) fn due(&self, now: Instant) -> Vec<SendId> {
        let is_ready_for_check = |id: &SendId| {
            let state = self.get(*id).map(Entry::state);
            matches!(state, Some(State::CheckScheduled { earliest, .. }) if earliest <= now)
        };
        let last_due = (now, SendId(u64::MAX));
        let mut due: Vec<_> = self.deadlines.range(..=last_due).map(|(_, id)| *id).collect();
        if due.iter().any(is_ready_for_check) {
            let soon = self.deadlines.range(last_due..=(now + BATCHING, SendId(u64::MAX)));
            due.extend(soon.map(|(_, id)| *id).filter(is_ready_for_check));
        }
        due
    }

    /// The earliest deadline of any message's state.
    pub(super) fn next_step(&self) -> Option<Instant> {
        self.deadlines.first().map(|(at, _)| *at)
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }
}

fn line(entry: &Entry) -> Line {
    Line { is_bulk: is_bulk(entry.size), topic: entry.topic.clone() }
}

#[cfg(test)]
mod tests {
    use super::super::entry::tests::entry;
    use super::*;
    use crate::properties::{at, secs};

    fn outbox(states: &[State]) -> Outbox {
        let mut outbox = Outbox::default();
        for (id, state) in (0..).map(SendId).zip(states) {
            outbox.insert(id, entry());
            outbox.set_state(id, *state);
        }
        outbox
    }

    #[test]
    fn check_that_is_due_takes_the_ready_ones_along() {
        let check =
            |earliest, latest| State::CheckScheduled { earliest: at(earliest), latest: at(latest) };
        let outbox =
            outbox(&[check(1, 2), check(2, 3), check(3, 3), State::Backoff { until: at(1) }]);
        assert_eq!(outbox.due(at(1)), [SendId(3)]);
        assert_eq!(outbox.due(at(2)), [3, 0, 1].map(SendId));
    }

    #[test]
    fn sleep_counts_against_the_time_to_live() {
        let mut outbox = outbox(&[State::Queued]);
        outbox.shorten_lives(secs(100));
        assert_eq!((outbox.expired(at(199)), outbox.expired(at(200))), (None, Some(SendId(0))));
        outbox.remove(SendId(0));
        assert!(outbox.next_expiry().is_none() && outbox.queue().heads().is_empty());
    }
}
