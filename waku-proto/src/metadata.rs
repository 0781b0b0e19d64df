//! Metadata (66/WAKU2-METADATA): which cluster and shards a peer is on.

use alloc::vec::Vec;

use bytes::Bytes;

use crate::{DecodeError, Wire, wire};

/// A peer's cluster and shards. The request and the response both have this form.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// The id of the peer's cluster. nwaku disconnects from a peer that leaves it out.
    pub cluster: Option<u32>,
    /// The shards that the peer relays, so none for a light client.
    pub shards: Vec<u32>,
}

impl Metadata {
    /// Describes a peer on `cluster` that relays `shards`.
    pub fn new(cluster: u16, shards: impl IntoIterator<Item = u16>) -> Self {
        Self { cluster: Some(cluster.into()), shards: shards.into_iter().map(u32::from).collect() }
    }
}

#[derive(Clone, PartialEq, prost::Message)]
struct Raw {
    #[prost(uint32, optional, tag = "1")]
    cluster: Option<u32>,
    /// The shards again. js-waku reads only this field, and misreads it if it is packed.
    #[prost(uint32, repeated, packed = "false", tag = "2")]
    old_shards: Vec<u32>,
    /// The shards. go-waku reads only this field.
    #[prost(uint32, repeated, tag = "3")]
    shards: Vec<u32>,
}

impl Wire for Metadata {
    fn to_frame(&self) -> Bytes {
        let shards = self.shards.clone();
        wire::frame(&Raw { cluster: self.cluster, old_shards: shards.clone(), shards })
    }

    fn decode(frame: Bytes) -> Result<Self, DecodeError> {
        let Raw { cluster, old_shards, shards } = wire::parse(frame)?;
        Ok(Self { cluster, shards: if shards.is_empty() { old_shards } else { shards } })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cluster_zero_and_both_shard_fields_are_written() {
        let frame = Metadata::new(0, [1, 2]).to_frame();
        assert_eq!(&frame[1..], b"\x08\x00\x10\x01\x10\x02\x1a\x02\x01\x02");
    }

    #[test]
    fn either_shard_field_is_read_packed_or_not() {
        let forms: [&[u8]; 4] =
            [b"\x10\x01\x10\x02", b"\x12\x02\x01\x02", b"\x18\x01\x18\x02", b"\x1a\x02\x01\x02"];
        for form in forms {
            assert_eq!(Metadata::decode(Bytes::from_static(form)).unwrap().shards, [1, 2]);
        }
    }
}
