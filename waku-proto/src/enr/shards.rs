//! The `rs` and `rsv` fields of a record.

use alloc::vec::Vec;

use crate::Shard;

/// From this many shards on, the bit vector `rsv` takes no more bytes than the list `rs`.
const MIN_FLAGGED: usize = 64;
const FLAG_BYTES: usize = Shard::MAX_COUNT as usize / 8;

/// The cluster of a node, and the shards that it relays.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shards {
    cluster: u16,
    indexes: Vec<u16>,
}

impl Shards {
    /// The given shards of `cluster`. Duplicates and indexes that are out of range are left out.
    pub fn new(cluster: u16, indexes: impl IntoIterator<Item = u16>) -> Self {
        let mut indexes: Vec<_> = indexes.into_iter().filter(|it| *it < Shard::MAX_COUNT).collect();
        indexes.sort_unstable();
        indexes.dedup();
        Self { cluster, indexes }
    }

    /// Reads the value of `rs`: the cluster, a count, and that many shard indexes.
    pub fn from_list(value: &[u8]) -> Option<Self> {
        let (&[high, low, count], rest) = value.split_first_chunk()?;
        let indexes = rest.as_chunks().0.iter().copied().map(u16::from_be_bytes);
        (rest.len() == 2 * usize::from(count))
            .then(|| Self::new(u16::from_be_bytes([high, low]), indexes))
    }

    /// Reads the value of `rsv`: the cluster, then one bit for each shard. The bit order is that of
    /// nwaku and go-waku. js-waku and the specification each use a different one.
    pub fn from_flags(value: &[u8]) -> Option<Self> {
        let (cluster, flags) = value.split_first_chunk()?;
        let is_set = |index: &u16| flags[usize::from(index / 8)] & 1 << (index % 8) != 0;
        (flags.len() == FLAG_BYTES)
            .then(|| Self::new(u16::from_be_bytes(*cluster), (0..Shard::MAX_COUNT).filter(is_set)))
    }

    /// The cluster's id.
    pub fn cluster(&self) -> u16 {
        self.cluster
    }

    /// The shards, sorted.
    pub fn indexes(&self) -> &[u16] {
        &self.indexes
    }

    /// The key and the value of whichever field is shorter.
    pub(super) fn to_field(&self) -> (&'static str, Vec<u8>) {
        let mut value = self.cluster.to_be_bytes().to_vec();
        if self.indexes.len() < MIN_FLAGGED {
            value.push(self.indexes.len() as u8);
            value.extend(self.indexes.iter().flat_map(|index| index.to_be_bytes()));
            return ("rs", value);
        }
        let mut flags = [0; FLAG_BYTES];
        for index in &self.indexes {
            flags[usize::from(index / 8)] |= 1 << (index % 8);
        }
        value.extend(flags);
        ("rsv", value)
    }
}
