//! Lets clients find nodes that they were not given.

use std::collections::BTreeMap;

use waku_machine::proto::enr::{Capabilities, Claims, Shards};
use waku_machine::proto::enrtree::{TreeUrl, zone};
use waku_machine::proto::{Bytes, NodeRecord, Shard, SigningKey};

use super::World;
use crate::discovery::KEYS;
use crate::fault::Fault;
use crate::names::NodeId;

impl World {
    /// What a node would claim if it offered everything on every shard.
    fn claims(&self, node: NodeId) -> Claims {
        let shards = self.network.pubsub_topics().filter_map(|it| it.shard()).map(Shard::index);
        let mut claims = Claims::default();
        claims.sequence = self.out.directory.moves(node).into();
        claims.addresses.push(self.out.directory.address(node).address().clone());
        claims.capabilities = Capabilities::RELAY
            | Capabilities::STORE
            | Capabilities::FILTER
            | Capabilities::LIGHTPUSH;
        claims.shards = Some(Shards::new(self.network.cluster_id(), shards));
        claims
    }

    /// A node's signed record (ENR). It claims every service on every shard, unless `change` says otherwise. The
    /// node need not have been added, and then cannot be reached.
    #[track_caller]
    pub fn record(&self, node: NodeId, change: impl FnOnce(&mut Claims)) -> NodeRecord {
        let mut claims = self.claims(node);
        change(&mut claims);
        let key = KEYS.with_borrow_mut(|keys| keys.get(node).signing_key.clone());
        NodeRecord::sign(&key, &claims).expect("claims that fit in a record")
    }

    /// Has each node that [exchanges peers](crate::NodeSpec::peer_exchange) answer with a random 30
    /// of these records from now on. They may be any bytes, so that malformed records can be tested.
    pub fn offer_records(&mut self, records: impl IntoIterator<Item = Bytes>) {
        self.out.directory.records = records.into_iter().collect();
    }

    /// Has DNS answer with these TXT records, by name, from now on. Before the first call, and with
    /// `None`, no name server answers.
    pub fn serve_dns(&mut self, zone: Option<BTreeMap<String, String>>) {
        self.out.directory.zone = zone;
    }

    /// Offers the record of every node by peer exchange and in a DNS tree. Returns the URL of the tree.
    pub fn announce_nodes(&mut self) -> TreeUrl {
        let records: Vec<_> = self.out.node_ids().map(|node| self.record(node, |_| ())).collect();
        let key = SigningKey::from_bytes([7; 32]).expect("it is below the curve's order");
        let tree = TreeUrl::new(&key, "nodes.example.org").expect("it is a domain name");
        self.serve_dns(Some(zone((&tree, &key), 1, &records, &[])));
        self.offer_records(records.iter().map(|record| record.as_bytes().clone()));
        tree
    }

    /// Gives a node a new address, which ends its connections. Its records from now on have that
    /// address, and a higher sequence number.
    pub fn move_node(&mut self, node: NodeId) {
        self.out.directory.change_address(node);
        self.inject(Fault::ClosesConnections(node));
    }
}
