//! What storage holds of all channels, so that any of them can be joined without reading it again.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use waku_proto::cipher::Sealed;
use waku_proto::{Bytes, WakuMessage};

use crate::channel::{self, Batch, saved};
use crate::saved::{Changes, SavedSend};

#[derive(Debug)]
pub(super) struct ChannelRecords {
    records: BTreeMap<Bytes, Bytes>,
    /// The keys of forgotten channels, which the next batch deletes.
    forgotten: Vec<Bytes>,
    /// The messages in the client's outbox at the start, if some channel is in format 1. That does
    /// not say what key its sends are under, but their copies show it.
    earlier_sends: Vec<WakuMessage>,
}

impl ChannelRecords {
    /// Takes the channels' records out of all that storage holds.
    pub(super) fn take_from(all: &mut Vec<(Bytes, Bytes)>) -> Self {
        let records: BTreeMap<_, _> =
            all.extract_if(.., |(key, _)| channel::owns_key(key)).collect();
        let mut earlier_sends = Vec::new();
        if records.iter().any(|(key, value)| saved::is_header_of_format_1(key, value)) {
            earlier_sends.extend(all.iter().filter_map(SavedSend::message_in));
        }
        Self { records, forgotten: Vec::new(), earlier_sends }
    }

    pub(super) fn of_channel(&self, config: &channel::Config) -> Vec<(Bytes, Bytes)> {
        let is_ours = saved::keys_of(config);
        let records = self.records.iter().filter(|(key, _)| is_ours(key));
        records.map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    /// The payloads that an earlier run has left in the client's outbox for a channel's topic.
    pub(super) fn earlier_copies(&self, config: &channel::Config) -> Vec<Sealed> {
        let on_topic = self.earlier_sends.iter().filter(|it| it.content_topic() == config.topic());
        on_topic.map(Sealed::from).collect()
    }

    pub(super) fn apply(&mut self, batch: &Batch) {
        for (key, value) in batch {
            match value {
                Some(value) => self.records.insert(key.clone(), value.clone()),
                None => self.records.remove(key),
            };
        }
    }

    pub(super) fn forget(&mut self, config: &channel::Config) {
        let is_ours = saved::keys_of(config);
        let forgotten = self.records.extract_if(.., |key, _| is_ours(key));
        self.forgotten.extend(forgotten.map(|(key, _)| key));
        self.earlier_sends.retain(|message| message.content_topic() != config.topic());
    }

    /// Has the next batch delete and erase the forgotten channels.
    pub(super) fn add_deletions(&mut self, changes: &mut Option<Changes>) {
        if self.forgotten.is_empty() {
            return;
        }
        let mut erasing = changes.take().unwrap_or_default().erasing();
        erasing.extend(self.forgotten.drain(..).map(|key| (key, None)));
        *changes = Some(erasing);
    }
}
