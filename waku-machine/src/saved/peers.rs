//! The one record that holds all the discovered peers that are worth dialling after a restart.

use alloc::vec::Vec;

use prost::Message;
use waku_proto::{Bytes, NodeRecord};

/// A peer that discovery has found, and that has worked.
#[derive(Debug)]
pub(crate) struct SavedPeer {
    pub(crate) record: NodeRecord,
    /// Whether the record came from a source that is allowed to name private addresses.
    pub(crate) is_local: bool,
}

/// The encoding of a list of [`SavedPeer`]s.
#[derive(Clone, PartialEq, Message)]
struct RawPeers {
    /// The node records of the peers that are not local.
    #[prost(bytes = "bytes", repeated, tag = "1")]
    public: Vec<Bytes>,
    /// The node records of the peers that are local.
    #[prost(bytes = "bytes", repeated, tag = "2")]
    local: Vec<Bytes>,
}

impl SavedPeer {
    pub(crate) fn encode_all(peers: &[Self]) -> Bytes {
        let mut raw = RawPeers::default();
        for peer in peers {
            let list = if peer.is_local { &mut raw.local } else { &mut raw.public };
            list.push(peer.record.as_bytes().clone());
        }
        super::encode(&raw)
    }

    /// Returns `None` if the value, or any node record in it, is damaged.
    pub(super) fn decode_all(value: Bytes) -> Option<Vec<Self>> {
        let raw = RawPeers::decode(value).ok()?;
        let mut peers = Vec::new();
        for bytes in &raw.public {
            peers.push(Self { record: NodeRecord::from_bytes(bytes).ok()?, is_local: false });
        }
        for bytes in &raw.local {
            peers.push(Self { record: NodeRecord::from_bytes(bytes).ok()?, is_local: true });
        }
        Some(peers)
    }
}
