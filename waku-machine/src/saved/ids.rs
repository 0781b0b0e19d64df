//! The record of the RLN message ids that one member has used.

use alloc::vec::Vec;

use prost::Message;
use waku_proto::Bytes;

use crate::used_ids::UsedIds;

/// The version of this record's format. A record of any other version is not read, since a field
/// that we would skip might name further ids.
const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct SavedIds {
    pub(crate) used: UsedIds,
    /// The last epoch in which the member may have sent before this record was begun.
    pub(crate) unrecorded_through: u64,
}

/// The encoding of [`SavedIds`].
#[derive(Clone, PartialEq, Message)]
struct RawIds {
    #[prost(uint32, tag = "1")]
    version: u32,
    /// The first epoch of each step, in rising order.
    #[prost(uint64, repeated, tag = "2")]
    epochs: Vec<u64>,
    /// The count of each step.
    #[prost(uint32, repeated, tag = "3")]
    counts: Vec<u32>,
    /// It is always written, and comes last, so that a record which was cut short is unreadable.
    #[prost(uint64, optional, tag = "4")]
    unrecorded_through: Option<u64>,
}

impl SavedIds {
    pub(crate) fn encode(&self) -> Bytes {
        super::encode(&RawIds {
            version: VERSION,
            epochs: self.used.steps.keys().copied().collect(),
            counts: self.used.steps.values().copied().collect(),
            unrecorded_through: Some(self.unrecorded_through),
        })
    }

    /// Returns `None` if the value is damaged, or has another version.
    pub(super) fn decode(value: Bytes) -> Option<Self> {
        let raw = RawIds::decode(value).ok().filter(|raw| raw.version == VERSION)?;
        if raw.epochs.len() != raw.counts.len() || !raw.epochs.is_sorted_by(|a, b| a < b) {
            return None;
        }
        let steps = raw.epochs.into_iter().zip(raw.counts).collect();
        Some(Self { used: UsedIds { steps }, unrecorded_through: raw.unrecorded_through? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Three ids of epoch 9 are used, and the record was begun in epoch 7.
    const FORMAT_1: &[u8] = b"\x08\x01\x12\x02\x09\x0a\x1a\x02\x03\x00\x20\x07";

    #[test]
    fn record_is_written_and_read_as_format_1_lays_it_out() {
        let mut saved = SavedIds { unrecorded_through: 7, ..SavedIds::default() };
        saved.used.raise(9, 3);

        assert_eq!(saved.encode(), FORMAT_1);
        assert_eq!(SavedIds::decode(FORMAT_1.into()), Some(saved));
    }

    #[test]
    fn record_that_is_cut_short_or_newer_is_never_taken_for_fewer_ids() {
        for len in 0..FORMAT_1.len() {
            assert_eq!(SavedIds::decode(FORMAT_1[..len].into()), None, "{len} bytes");
        }
        assert_eq!(SavedIds::decode([b"\x08\x02", &FORMAT_1[2..]].concat().into()), None);
    }
}
