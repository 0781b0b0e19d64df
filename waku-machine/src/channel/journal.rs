//! Gathers a channel's changes into batches for storage, and knows which of them are durable.

use alloc::collections::BTreeMap;
use core::mem;

use prost::Message as _;
use waku_proto::Bytes;

use super::config::Config;
use super::saved::{Key, Prefix, Record};

/// With this many changes waiting for storage, the channel takes no more messages.
const MAX_CHANGES: usize = 16_384;

/// One batch for storage: each key once, with its new value, or `None` if it is to be deleted. It
/// must be applied as a whole, or not at all. Every key starts with the byte `c`.
pub type Batch = BTreeMap<Bytes, Option<Bytes>>;

/// The number of the batch that must be durable before all changes up to some moment are.
#[derive(Clone, Copy, Debug)]
pub(super) struct SavePoint(u64);

/// The changes that storage has not been given. Without storage there are none.
#[derive(Debug, Default)]
pub(super) struct Journal {
    /// `None` without storage.
    prefix: Option<Prefix>,
    changes: Batch,
    /// How many batches have been given to storage.
    polled: u64,
    /// How many batches are durable.
    saved: u64,
}

impl Journal {
    pub(super) fn for_storage(config: &Config) -> Self {
        Self { prefix: Some(Prefix::of(config)), ..Self::default() }
    }

    pub(super) fn is_on(&self) -> bool {
        self.prefix.is_some()
    }

    pub(super) fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    pub(super) fn has_room(&self) -> bool {
        self.changes.len() < MAX_CHANGES
    }

    pub(super) fn put(&mut self, key: Key, record: impl FnOnce() -> Record) {
        if let Some(prefix) = self.prefix {
            self.changes.insert(prefix.encode(&key), Some(record().encode_to_vec().into()));
        }
    }

    pub(super) fn delete(&mut self, key: Key) {
        if let Some(prefix) = self.prefix {
            self.changes.insert(prefix.encode(&key), None);
        }
    }

    pub(super) fn poll(&mut self) -> Option<Batch> {
        let is_storage_busy = self.saved < self.polled;
        if is_storage_busy || self.changes.is_empty() {
            return None;
        }
        self.polled += 1;
        Some(mem::take(&mut self.changes))
    }

    pub(super) fn handle_saved(&mut self) {
        self.saved = self.polled;
    }

    pub(super) fn save_point(&self) -> SavePoint {
        SavePoint(if self.has_changes() { self.polled + 1 } else { self.polled })
    }

    pub(super) fn has_saved(&self, save_point: SavePoint) -> bool {
        save_point.0 <= self.saved
    }
}
