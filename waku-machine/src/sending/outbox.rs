//! Holds the messages that have no outcome yet, and knows what each is waiting for.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::MessageHash;

use super::SendId;
use super::entry::Entry;
use crate::config::Config;
use crate::time::{Instant, earliest};

/// How long a look in a Store waits for others to share its request.
const BATCHING: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wait {
    /// For the peers that it is queued at.
    Round,
    /// For any LightPush peer, or a mesh.
    Peer,
    Rest {
        until: Instant,
    },
    Look {
        earliest: Instant,
        latest: Instant,
    },
    /// For the Store that it is queued at.
    Finding,
    /// For the application's RLN proof.
    Proof,
}

impl Wait {
    pub(super) fn look(at: Instant, urgent: bool) -> Self {
        Self::Look { earliest: at, latest: if urgent { at } else { at + BATCHING } }
    }
}

#[derive(Debug)]
pub(super) struct Slot {
    pub(super) entry: Entry,
    pub(super) queued: Instant,
    pub(super) expires: Instant,
    pub(super) wait: Wait,
    /// The application has been told that it was sent.
    pub(super) is_announced: bool,
}

#[derive(Debug, Default)]
pub(super) struct Outbox {
    slots: BTreeMap<SendId, Box<Slot>>,
    by_hash: BTreeSet<(MessageHash, SendId)>,
    expiries: BTreeSet<(Instant, SendId)>,
    rests: BTreeSet<(Instant, SendId)>,
    looks: BTreeMap<(Instant, SendId), Instant>,
    bytes: usize,
    /// Outcomes that the application has not polled. They keep their places.
    pub(super) unreported: usize,
}

impl Outbox {
    pub(super) fn has_room(&self, config: &Config, bytes: usize) -> bool {
        self.slots.len() + self.unreported < config.outbox_messages
            && (self.slots.is_empty() || self.bytes + bytes <= config.outbox_bytes)
    }

    pub(super) fn insert(
        &mut self,
        now: Instant,
        id: SendId,
        entry: Entry,
        time_to_live: Duration,
    ) {
        let expires = now + time_to_live;
        self.bytes += entry.message.payload().len();
        self.expiries.insert((expires, id));
        self.by_hash.extend(entry.stamp.map(|stamp| (stamp.hash, id)));
        self.slots.insert(
            id,
            Box::new(Slot { entry, queued: now, expires, wait: Wait::Peer, is_announced: false }),
        );
    }

    pub(super) fn remove(&mut self, id: SendId) -> Option<Box<Slot>> {
        self.set_wait(id, Wait::Round);
        let slot = self.slots.remove(&id)?;
        self.bytes -= slot.entry.message.payload().len();
        self.expiries.remove(&(slot.expires, id));
        self.rehash(id, slot.entry.stamp.map(|stamp| stamp.hash), None);
        Some(slot)
    }

    pub(super) fn get(&self, id: SendId) -> Option<&Slot> {
        self.slots.get(&id).map(|slot| &**slot)
    }

    pub(super) fn get_mut(&mut self, id: SendId) -> Option<&mut Slot> {
        self.slots.get_mut(&id).map(|slot| &mut **slot)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (SendId, &Slot)> {
        self.slots.iter().map(|(id, slot)| (*id, &**slot))
    }

    /// Keeps the index in step with a change of stamp.
    pub(super) fn rehash(
        &mut self,
        id: SendId,
        old: Option<MessageHash>,
        new: Option<MessageHash>,
    ) {
        if old != new {
            old.map(|hash| self.by_hash.remove(&(hash, id)));
            self.by_hash.extend(new.map(|hash| (hash, id)));
        }
    }

    /// More than one if the application sent the same message with the same stamp.
    pub(super) fn with_hash(&self, hash: MessageHash) -> Vec<SendId> {
        self.by_hash
            .range((hash, SendId(0))..=(hash, SendId(u64::MAX)))
            .map(|(_, id)| *id)
            .collect()
    }

    pub(super) fn set_wait(&mut self, id: SendId, wait: Wait) {
        let Some(slot) = self.slots.get_mut(&id) else { return };
        match core::mem::replace(&mut slot.wait, wait) {
            Wait::Rest { until } => drop(self.rests.remove(&(until, id))),
            Wait::Look { latest, .. } => drop(self.looks.remove(&(latest, id))),
            Wait::Round | Wait::Peer | Wait::Finding | Wait::Proof => {}
        }
        match wait {
            Wait::Rest { until } => drop(self.rests.insert((until, id))),
            Wait::Look { earliest, latest } => drop(self.looks.insert((latest, id), earliest)),
            Wait::Round | Wait::Peer | Wait::Finding | Wait::Proof => {}
        }
    }

    pub(super) fn expired(&self, now: Instant) -> Option<SendId> {
        self.expiries.first().filter(|(at, _)| *at <= now).map(|(_, id)| *id)
    }

    pub(super) fn next_expiry(&self) -> Option<Instant> {
        self.expiries.first().map(|(at, _)| *at)
    }

    pub(super) fn rested(&self, now: Instant) -> Option<SendId> {
        self.rests.first().filter(|(at, _)| *at <= now).map(|(_, id)| *id)
    }

    /// Once any look can wait no longer, every one that is ready.
    pub(super) fn due_looks(&self, now: Instant) -> Vec<SendId> {
        if self.looks.first_key_value().is_none_or(|((latest, _), _)| now < *latest) {
            return Vec::new();
        }
        let near = self.looks.range(..=(now + BATCHING, SendId(u64::MAX)));
        near.filter(|(_, earliest)| **earliest <= now).map(|((_, id), _)| *id).collect()
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        let firsts = [self.expiries.first(), self.rests.first(), self.looks.keys().next()];
        earliest(firsts.map(|first| first.map(|(at, _)| *at)))
    }

    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }
}
