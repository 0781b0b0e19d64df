//! Encodes a channel's changed records, and notes them in its journal for storage.

use alloc::collections::BTreeMap;

use prost::Message as _;
use waku_proto::Bytes;

use super::config::Config;
use super::saved::{Key, Prefix, Record};
use crate::journal::{Journal, SavePoint};

/// With this many changes waiting for storage, the channel takes no more messages.
const MAX_CHANGES: usize = 16_384;

/// One batch for storage: each key once, with its new value, or `None` if it is to be deleted. It
/// must be applied as a whole, or not at all. Every key starts with the byte `c`.
pub type Batch = BTreeMap<Bytes, Option<Bytes>>;

/// Takes the records that a channel writes. Without storage it drops them.
#[derive(Debug, Default)]
pub(super) struct RecordWriter {
    /// `None` without storage.
    prefix: Option<Prefix>,
    journal: Journal<Bytes, Bytes>,
    /// Storage has records that are no longer kept up to date.
    is_abandoned: bool,
}

impl RecordWriter {
    pub(super) fn for_storage(config: &Config) -> Self {
        Self { prefix: Some(Prefix::of(config)), ..Self::default() }
    }

    /// The records that the channel starts from are durable only after the next [`Self::handle_saved`].
    pub(super) fn inherit_batch(&mut self) {
        self.journal.inherit_batch();
    }

    pub(super) fn is_being_saved(&self) -> bool {
        self.journal.is_being_saved()
    }

    /// Drops the changes that storage has not been given, and every later one.
    pub(super) fn turn_off(&mut self) {
        *self = Self { is_abandoned: self.is_on() || self.is_abandoned, ..Self::default() };
    }

    pub(super) fn is_on(&self) -> bool {
        self.prefix.is_some()
    }

    pub(super) fn has_changes(&self) -> bool {
        !self.journal.is_empty()
    }

    pub(super) fn has_room(&self) -> bool {
        self.journal.len() < MAX_CHANGES
    }

    pub(super) fn put(&mut self, key: Key, record: impl FnOnce() -> Record) {
        if let Some(prefix) = self.prefix {
            self.journal.put(prefix.encode(&key), record().encode_to_vec().into());
        }
    }

    pub(super) fn delete(&mut self, key: Key) {
        if let Some(prefix) = self.prefix {
            self.journal.delete(prefix.encode(&key));
        }
    }

    /// The next batch, unless storage is still writing the last one.
    pub(super) fn poll(&mut self) -> Option<Batch> {
        if self.journal.is_being_saved() || self.journal.is_empty() {
            return None;
        }
        Some(self.journal.take_batch())
    }

    pub(super) fn handle_saved(&mut self) {
        self.journal.handle_saved();
    }

    pub(super) fn save_point(&self) -> SavePoint {
        self.journal.save_point()
    }

    pub(super) fn has_saved(&self, save_point: SavePoint) -> bool {
        !self.is_abandoned && self.journal.has_saved(save_point)
    }
}
