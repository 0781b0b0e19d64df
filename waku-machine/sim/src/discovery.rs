//! What can be found out about a world's nodes: their keys and addresses, the records that they pass
//! on by peer exchange, and DNS.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::Ipv6Addr;

use fastrand::Rng;
use rustc_hash::FxHashMap;
use waku_machine::proto::peer_exchange::Response;
use waku_machine::proto::{Address, Bytes, Host, PeerAddress, PeerId, SigningKey, Transport, Wire};

use crate::names::NodeId;

/// How many records a node puts in a peer exchange response. That is as many as our client asks for.
const RECORDS_PER_RESPONSE: usize = 30;
/// Keys are made this many at a time, and given to the nodes in the order of their peer ids. So the
/// nodes of a small world sort the same by peer id as by number.
const KEY_BATCH: usize = 8;
/// The TCP port on which every node listens, which is nwaku's default.
const PORT: u16 = 60_000;

thread_local! {
    /// Deriving a key is slow, and every world has the same ones, so the worlds of a thread share them.
    pub(crate) static KEYS: RefCell<Keys> = RefCell::default();
}

/// The key of one node.
pub(crate) struct NodeKey {
    pub(crate) peer_id: PeerId,
    pub(crate) signing_key: SigningKey,
}

impl NodeKey {
    fn derive(number: usize) -> Self {
        let mut secret = [0x5a; 32];
        secret[24..].copy_from_slice(&(number as u64).to_be_bytes());
        let signing_key = SigningKey::from_bytes(secret).expect("it is below the curve's order");
        Self { peer_id: signing_key.peer_id(), signing_key }
    }
}

/// The keys that have been derived so far.
#[derive(Default)]
pub(crate) struct Keys {
    by_node: FxHashMap<NodeId, NodeKey>,
    nodes_by_peer_id: FxHashMap<PeerId, NodeId>,
}

impl Keys {
    /// The key of `node`, which is derived if it is not known yet.
    pub(crate) fn get(&mut self, node: NodeId) -> &NodeKey {
        if !self.by_node.contains_key(&node) {
            self.derive_batch(node.0 - node.0 % KEY_BATCH);
        }
        &self.by_node[&node]
    }

    /// The node that has this peer id, if its key has been derived.
    pub(crate) fn node_of(&self, peer: PeerId) -> Option<NodeId> {
        self.nodes_by_peer_id.get(&peer).copied()
    }

    fn derive_batch(&mut self, first: usize) {
        let mut batch: [_; KEY_BATCH] = std::array::from_fn(|index| NodeKey::derive(first + index));
        batch.sort_by_key(|key| key.peer_id);
        for (index, key) in batch.into_iter().enumerate() {
            let node = NodeId(first + index);
            self.nodes_by_peer_id.insert(key.peer_id, node);
            self.by_node.insert(node, key);
        }
    }
}

/// Where the nodes of one world are, and what peer exchange and DNS say about them.
#[derive(Debug, Default)]
pub(crate) struct Directory {
    /// How often each node has changed its address.
    moves: FxHashMap<NodeId, u16>,
    /// The records from which nodes draw their peer exchange responses, as nwaku does from discv5.
    pub(crate) records: Vec<Bytes>,
    /// The TXT records of DNS, by name. It is `None` while no name server answers.
    pub(crate) zone: Option<BTreeMap<String, String>>,
}

impl Directory {
    /// Where `node` listens now. Each node has its own /48 of the IPv6 range that is set aside for
    /// documentation.
    pub(crate) fn address(&self, node: NodeId) -> PeerAddress {
        let ip = Ipv6Addr::new(0x2001, 0xdb8, node.0 as u16, 0, 0, 0, self.moves(node), 1);
        PeerAddress::new(Address::new(Host::Ip(ip.into()), PORT, Transport::Tcp), node.peer_id())
    }

    /// The node that listens at this address now, if it also has the peer id that the address names.
    pub(crate) fn node_at(&self, address: &PeerAddress) -> Option<NodeId> {
        NodeId::of(address.peer()).filter(|node| self.address(*node) == *address)
    }

    /// How often `node` has changed its address.
    pub(crate) fn moves(&self, node: NodeId) -> u16 {
        self.moves.get(&node).copied().unwrap_or(0)
    }

    pub(crate) fn change_address(&mut self, node: NodeId) {
        *self.moves.entry(node).or_default() += 1;
    }

    /// A peer exchange response with a random sample of the records, as a frame.
    pub(crate) fn peer_exchange_response(&self, rng: &mut Rng) -> Bytes {
        let sample = rng.choose_multiple(&self.records, RECORDS_PER_RESPONSE);
        Response::new(sample.into_iter().cloned().collect()).to_frame()
    }
}
