//! What can be found out about a world's nodes: their keys and addresses, the records that go round
//! among them, and DNS.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::Ipv6Addr;

use fastrand::Rng;
use rustc_hash::FxHashMap;
use waku_machine::proto::peer_exchange::Response;
use waku_machine::proto::{Address, Bytes, Host, PeerAddress, PeerId, SigningKey, Transport, Wire};

use crate::names::NodeId;

/// As many as our client asks for.
const RECORDS_PER_RESPONSE: usize = 30;
/// Keys are made so many at a time, and dealt out in the order of their ids. So the nodes of a
/// small world sort the same by id as by number.
const BATCH: usize = 8;

/// Deriving a key is slow, and every world has the same ones.
#[derive(Default)]
pub(crate) struct Keys {
    by_node: FxHashMap<NodeId, (PeerId, SigningKey)>,
    pub(crate) by_peer: FxHashMap<PeerId, NodeId>,
}

thread_local! {
    pub(crate) static KEYS: RefCell<Keys> = RefCell::default();
}

impl Keys {
    pub(crate) fn get(&mut self, node: NodeId) -> &(PeerId, SigningKey) {
        if !self.by_node.contains_key(&node) {
            let first = node.0 - node.0 % BATCH;
            let mut batch: [_; BATCH] = std::array::from_fn(|offset| {
                let mut secret = [0x5a; 32];
                secret[24..].copy_from_slice(&((first + offset) as u64).to_be_bytes());
                let key = SigningKey::from_bytes(secret).expect("it is below the curve's order");
                (key.peer_id(), key)
            });
            batch.sort_by_key(|(peer, _)| *peer);
            for (offset, pair) in batch.into_iter().enumerate() {
                self.by_peer.insert(pair.0, NodeId(first + offset));
                self.by_node.insert(NodeId(first + offset), pair);
            }
        }
        &self.by_node[&node]
    }
}

#[derive(Debug, Default)]
pub(crate) struct Directory {
    /// How often each node has changed its address.
    pub(crate) moves: FxHashMap<NodeId, u16>,
    /// What nodes draw their peer exchange responses from, as nwaku does from discv5.
    pub(crate) records: Vec<Bytes>,
    /// TXT records by name. `None` while no name server answers.
    pub(crate) zone: Option<BTreeMap<String, String>>,
}

impl Directory {
    /// Each node has a /48 of the range that is set aside for documentation.
    pub(crate) fn address(&self, node: NodeId) -> PeerAddress {
        let moves = self.moves.get(&node).copied().unwrap_or(0);
        let ip = Ipv6Addr::new(0x2001, 0xdb8, node.0 as u16, 0, 0, 0, moves, 1);
        PeerAddress::new(Address::new(Host::Ip(ip.into()), 60_000, Transport::Tcp), node.peer_id())
    }

    /// The node that listens there, if it has that id.
    pub(crate) fn find(&self, address: &PeerAddress) -> Option<NodeId> {
        NodeId::of(address.peer()).filter(|node| self.address(*node) == *address)
    }

    pub(crate) fn response(&self, rng: &mut Rng) -> Bytes {
        let sample = rng.choose_multiple(&self.records, RECORDS_PER_RESPONSE);
        Response::new(sample.into_iter().cloned().collect()).to_frame()
    }
}
