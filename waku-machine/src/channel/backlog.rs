//! Holds each message back until those that it names have been delivered or given up.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use waku_proto::sds::{Entry, MessageId};

use super::context::Context;
use super::held::HeldMessage;
use super::saved::{Key, Record};

#[derive(Debug)]
struct Waiting {
    held: HeldMessage,
    unmet: usize,
}

/// A message waits for another that waits only if that one is earlier, so there is no cycle: each
/// wait leads to a message that is absent, and that one either comes or is given up.
#[derive(Debug, Default)]
pub(super) struct Backlog {
    waiting: BTreeMap<MessageId, Waiting>,
    /// Who waits for each id.
    dependents: BTreeMap<MessageId, BTreeSet<MessageId>>,
    ready: BTreeMap<(u64, MessageId), HeldMessage>,
    bytes: usize,
}

impl Backlog {
    /// Takes a new message, and returns the absent ones that it waits for.
    pub(super) fn admit(
        &mut self,
        cx: &mut Context,
        held: HeldMessage,
        is_resolved: impl Fn(&MessageId) -> bool,
    ) -> Vec<Entry> {
        let (order, id) = (held.order(), held.id().clone());
        let (mut absent, mut unmet) = (Vec::new(), 0);
        for entry in held.message.history.iter().filter(|it| it.id != id && !is_resolved(&it.id)) {
            match self.waiting.get(&entry.id) {
                Some(other) if other.held.order() > order => continue,
                Some(_) => {}
                None => absent.push(entry.clone()),
            }
            let dependents = self.dependents.entry(entry.id.clone()).or_default();
            unmet += usize::from(dependents.insert(id.clone()));
        }
        if unmet == 0 {
            self.ready.insert(order, held);
            return absent;
        }
        cx.journal.put(Key::Waiting(id.clone()), || Record::of_held(&held));
        self.bytes += held.memory_size();
        self.waiting.insert(id.clone(), Waiting { held, unmet });

        let (earlier, later): (BTreeSet<_>, _) =
            (self.dependents.remove(&id).into_iter().flatten())
                .partition(|dependent| self.waiting[dependent].held.order() < order);
        self.dependents.extend((!later.is_empty()).then_some((id, later)));
        earlier.iter().for_each(|dependent| self.remove_dependency(cx, dependent));
        absent
    }

    /// Nothing need wait for this id any more.
    pub(super) fn resolve(&mut self, cx: &mut Context, id: &MessageId) {
        for dependent in self.dependents.remove(id).into_iter().flatten() {
            self.remove_dependency(cx, &dependent);
        }
    }

    fn remove_dependency(&mut self, cx: &mut Context, id: &MessageId) {
        let waiting = self.waiting.get_mut(id).expect("a dependent waits");
        waiting.unmet -= 1;
        if waiting.unmet == 0
            && let Some(Waiting { held, .. }) = self.waiting.remove(id)
        {
            cx.journal.delete(Key::Waiting(id.clone()));
            self.bytes -= held.memory_size();
            self.ready.insert(held.order(), held);
        }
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
