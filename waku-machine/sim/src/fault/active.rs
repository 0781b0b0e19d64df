//! The faults that are on at present.

use super::Fault;
use crate::names::{ClientId, NodeId};

/// The faults that are on, oldest first. One that was injected twice is on until it has been lifted
/// twice.
#[derive(Debug, Default)]
pub(crate) struct Faults(Vec<Fault>);

impl Faults {
    pub(crate) fn insert(&mut self, fault: Fault) {
        self.0.push(fault);
    }

    /// Takes back one injection of `fault`, if there is any.
    pub(crate) fn remove(&mut self, fault: Fault) {
        if let Some(index) = self.0.iter().position(|other| *other == fault) {
            self.0.remove(index);
        }
    }

    pub(crate) fn has(&self, fault: Fault) -> bool {
        self.0.contains(&fault)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Fault> {
        self.0.iter().copied()
    }

    /// How many bytes a second the client's link carries, if it is slow.
    pub(crate) fn bandwidth(&self, client: ClientId) -> Option<u32> {
        let rates = self.iter().filter_map(|fault| match fault {
            Fault::Bandwidth(slow_client, rate) if slow_client == client => Some(rate.max(1)),
            _ => None,
        });
        rates.min()
    }

    /// Whether the client's device sleeps, or its process is suspended.
    pub(crate) fn is_asleep(&self, client: ClientId) -> bool {
        self.has(Fault::Sleep(client)) || self.has(Fault::Suspend(client))
    }

    /// Whether packets between the two are lost.
    pub(crate) fn loses_packets(&self, client: ClientId, node: NodeId) -> bool {
        self.is_asleep(client)
            || self.has(Fault::BlackHole(client))
            || self.has(Fault::Unreachable(client, node))
            || self.has(Fault::Hang(node))
    }
}
