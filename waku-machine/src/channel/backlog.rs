//! Holds each message back until those that it names have been delivered or given up.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use waku_proto::sds::{Entry, MessageId};

use super::context::Context;
use super::held::{HeldMessage, Order};
use super::saved::{Key, Record};
use super::step::StepKind;

/// A message that names others which have not been delivered yet.
#[derive(Debug)]
struct Waiting {
    held: HeldMessage,
    /// How many messages it still waits for.
    unmet: usize,
}

/// Two held messages can name each other. To rule out a cycle, a held message waits for another
/// held one only if that is earlier in the log's order. So every chain of waits ends at an absent
/// message, which either arrives or is given up.
#[derive(Debug, Default)]
pub(super) struct Backlog {
    waiting: BTreeMap<MessageId, Waiting>,
    /// For each id, the messages that wait for it.
    dependents: BTreeMap<MessageId, BTreeSet<MessageId>>,
    /// The messages that can be delivered, by Lamport time and id.
    ready: BTreeMap<Order, HeldMessage>,
    /// The memory that the messages in `waiting` take.
    bytes: usize,
}

impl Backlog {
    /// Takes a new message, and returns the absent ones that it waits for. `is_resolved` says
    /// whether an id has been delivered or given up.
    pub(super) fn admit(
        &mut self,
        cx: &mut Context,
        held: HeldMessage,
        is_resolved: impl Fn(&MessageId) -> bool,
    ) -> Vec<Entry> {
        let order = held.order();
        let id = held.id().clone();
        let mut absent = Vec::new();
        let mut unmet = 0;
        for entry in &held.message.history {
            if entry.id == id || is_resolved(&entry.id) {
                continue;
            }
            match self.waiting.get(&entry.id) {
                Some(other) if other.held.order() > order => continue,
                Some(_) => {}
                None => absent.push(entry.clone()),
            }
            let dependents = self.dependents.entry(entry.id.clone()).or_default();
            // A history may name the same message twice.
            if !dependents.contains(&id) {
                dependents.insert(id.clone());
                unmet += 1;
            }
        }
        if unmet == 0 {
            self.ready.insert(order, held);
            return absent;
        }
        cx.steps.add(&id, || StepKind::Waiting(self.awaited_by(&held)));
        cx.records.put(Key::Waiting(id.clone()), || Record::of_held(&held));
        self.bytes += held.memory_size();
        self.waiting.insert(id.clone(), Waiting { held, unmet });

        self.release_earlier_dependents(cx, id, &order);
        absent
    }

    /// The messages for which `held` waits.
    fn awaited_by(&self, held: &HeldMessage) -> Vec<MessageId> {
        let is_awaited = |id: &&MessageId| {
            self.dependents.get(id).is_some_and(|dependents| dependents.contains(held.id()))
        };
        held.message.history.iter().map(|entry| &entry.id).filter(is_awaited).cloned().collect()
    }

    /// The message `id` is now held itself, so the earlier ones that named it stop waiting for it.
    fn release_earlier_dependents(&mut self, cx: &mut Context, id: MessageId, order: &Order) {
        let dependents = self.dependents.remove(&id).unwrap_or_default();
        let (earlier, later): (BTreeSet<_>, BTreeSet<_>) = dependents
            .into_iter()
            .partition(|dependent| self.waiting[dependent].held.order() < *order);
        if !later.is_empty() {
            self.dependents.insert(id, later);
        }
        for dependent in &earlier {
            self.remove_dependency(cx, dependent);
        }
    }

    /// Stops all waiting for this id, because it has been delivered or given up.
    pub(super) fn resolve(&mut self, cx: &mut Context, id: &MessageId) {
        for dependent in self.dependents.remove(id).into_iter().flatten() {
            self.remove_dependency(cx, &dependent);
        }
    }

    /// Lets the message `id` wait for one message fewer, and makes it ready if that was the last.
    fn remove_dependency(&mut self, cx: &mut Context, id: &MessageId) {
        let waiting = self.waiting.get_mut(id).expect("a dependent waits");
        waiting.unmet -= 1;
        if waiting.unmet > 0 {
            return;
        }
        let Waiting { held, .. } = self.waiting.remove(id).expect("a dependent waits");
        cx.records.delete(Key::Waiting(id.clone()));
        self.bytes -= held.memory_size();
        self.ready.insert(held.order(), held);
    }

    /// The next message to deliver.
    pub(super) fn pop(&mut self, cx: &mut Context) -> Option<HeldMessage> {
        let (_, held) = self.ready.pop_first()?;
        self.resolve(cx, held.id());
        Some(held)
    }

    pub(super) fn get(&self, id: &MessageId) -> Option<&HeldMessage> {
        self.waiting.get(id).map(|waiting| &waiting.held)
    }

    pub(super) fn len(&self) -> usize {
        self.waiting.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }
}
