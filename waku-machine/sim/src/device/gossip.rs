//! A relay client's gossipsub, as lossy flooding with a seen cache. It knows nothing of a connection
//! but that it is open, so what it writes to a dead one is lost unnoticed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use rustc_hash::FxHashMap;
use waku_machine::ConnectionId;
use waku_machine::proto::{Bytes, PeerId, PubsubTopic};
use waku_machine::relay::{PublishError, ReceivedId, RelayCommand, RelayEvent, Verdict};

use crate::net::{Rpc, SeenCache};

/// The node at the other end of one connection.
#[derive(Debug)]
struct Peer {
    id: PeerId,
    /// The topics that it has joined.
    topics: BTreeSet<PubsubTopic>,
    /// The topics on which it has us in its mesh.
    meshes: BTreeSet<PubsubTopic>,
}

/// A message that waits for the client's verdict before it is forwarded.
#[derive(Debug)]
struct PendingMessage {
    source: ConnectionId,
    topic: PubsubTopic,
    data: Bytes,
}

#[derive(Debug, Default)]
pub(super) struct Gossip {
    peers: BTreeMap<ConnectionId, Peer>,
    /// The topics that we have joined, each with the size of its mesh as last reported.
    joined: BTreeMap<PubsubTopic, usize>,
    seen: SeenCache,
    awaiting_verdict: FxHashMap<ReceivedId, PendingMessage>,
    /// How many messages have been given to the client. Their ids are made from this.
    received: u64,
    /// What has yet to be sent to the nodes.
    pub(super) rpcs: Vec<(ConnectionId, Rpc)>,
    /// What has yet to be given to the client.
    pub(super) events: VecDeque<RelayEvent>,
}

impl Gossip {
    pub(super) fn handle_connected(&mut self, connection: ConnectionId, id: PeerId) {
        self.peers
            .insert(connection, Peer { id, topics: BTreeSet::new(), meshes: BTreeSet::new() });
        self.rpcs.push((connection, Rpc::Hello));
        self.rpcs.extend(self.joined.keys().map(|topic| (connection, Rpc::Join(topic.clone()))));
    }

    pub(super) fn handle_closed(&mut self, connection: ConnectionId) {
        self.peers.remove(&connection);
        self.report_meshes();
    }

    pub(super) fn handle_rpc(&mut self, now: Duration, connection: ConnectionId, rpc: Rpc) {
        let Some(peer) = self.peers.get_mut(&connection) else { return };
        match rpc {
            Rpc::Join(topic) => {
                peer.topics.insert(topic);
            }
            Rpc::Graft(topic) if self.joined.contains_key(&topic) => {
                peer.meshes.insert(topic);
            }
            Rpc::Prune(topic) => {
                peer.meshes.remove(&topic);
            }
            Rpc::Message(topic, data) => {
                let peer = peer.id;
                self.handle_message(now, connection, peer, topic, data);
                return;
            }
            Rpc::Hello | Rpc::Leave(_) | Rpc::Graft(_) => {}
        }
        self.report_meshes();
    }

    /// Gives a message to the client for its verdict, if it is new and on a topic that we have joined.
    fn handle_message(
        &mut self,
        now: Duration,
        source: ConnectionId,
        peer: PeerId,
        topic: PubsubTopic,
        data: Bytes,
    ) {
        if !self.joined.contains_key(&topic) {
            return;
        }
        let is_new = self.seen.insert(now, &data);
        if !is_new {
            return;
        }
        self.received += 1;
        let id = ReceivedId::new(self.received);
        let pending = PendingMessage { source, topic: topic.clone(), data: data.clone() };
        self.awaiting_verdict.insert(id, pending);
        self.events.push_back(RelayEvent::Received { id, peer, topic, data });
    }

    pub(super) fn command(&mut self, now: Duration, command: RelayCommand) {
        match command {
            RelayCommand::Join { topic } => {
                self.joined.entry(topic.clone()).or_default();
                self.send_to_all(Rpc::Join(topic));
            }
            RelayCommand::Leave { topic } => {
                self.joined.remove(&topic);
                for peer in self.peers.values_mut() {
                    peer.meshes.remove(&topic);
                }
                self.send_to_all(Rpc::Leave(topic));
            }
            RelayCommand::Publish { id, topic, data } => {
                let result = self.publish(now, topic, data);
                self.events.push_back(RelayEvent::Published { id, result });
            }
            RelayCommand::Verdict { id, verdict } => {
                let pending = self.awaiting_verdict.remove(&id);
                if let Some(PendingMessage { source, topic, data }) = pending
                    && verdict == Verdict::Accept
                {
                    let rpc = Rpc::Message(topic.clone(), data);
                    self.send(rpc, |to, peer| to != source && peer.meshes.contains(&topic));
                }
            }
            _ => {}
        }
    }

    /// The peers that a publish on `topic` goes to, whether they are in the mesh or not.
    pub(super) fn audience(&self, topic: &PubsubTopic) -> impl Iterator<Item = PeerId> {
        self.peers.values().filter(|peer| peer.topics.contains(topic)).map(|peer| peer.id)
    }

    /// How many messages await their verdict.
    pub(super) fn awaiting_verdict(&self) -> usize {
        self.awaiting_verdict.len()
    }

    fn publish(
        &mut self,
        now: Duration,
        topic: PubsubTopic,
        data: Bytes,
    ) -> Result<u32, PublishError> {
        let audience = self.audience(&topic).count();
        if audience == 0 {
            return Err(PublishError::NoPeers);
        }
        let is_new = self.seen.insert(now, &data);
        if !is_new {
            return Err(PublishError::Duplicate);
        }
        self.send(Rpc::Message(topic.clone(), data), |_, peer| peer.topics.contains(&topic));
        Ok(audience as u32)
    }

    fn send_to_all(&mut self, rpc: Rpc) {
        self.send(rpc, |_, _| true);
    }

    fn send(&mut self, rpc: Rpc, is_for: impl Fn(ConnectionId, &Peer) -> bool) {
        let targets = self.peers.iter().filter(|(connection, peer)| is_for(**connection, peer));
        self.rpcs.extend(targets.map(|(connection, _)| (*connection, rpc.clone())));
    }

    /// Tells the client of each mesh whose size has changed.
    fn report_meshes(&mut self) {
        for (topic, reported) in &mut self.joined {
            let peers = self.peers.values().filter(|peer| peer.meshes.contains(topic)).count();
            if *reported != peers {
                *reported = peers;
                self.events.push_back(RelayEvent::Mesh { topic: topic.clone(), peers });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use waku_machine::proto::Shard;

    use super::*;
    use crate::{NodeId, secs};

    #[test]
    fn publish_needs_a_peer_of_the_topic_and_new_bytes() {
        let mut gossip = Gossip::default();
        let connection = ConnectionId::inbound(1);
        let topic = PubsubTopic::from(Shard::new(66, 0).unwrap());
        let publish = |gossip: &mut Gossip, at| gossip.publish(secs(at), topic.clone(), "a".into());
        gossip.handle_connected(connection, NodeId(0).peer_id());
        assert_eq!(publish(&mut gossip, 0), Err(PublishError::NoPeers));

        gossip.handle_rpc(secs(0), connection, Rpc::Join(topic.clone()));
        assert_eq!(publish(&mut gossip, 0), Ok(1));
        assert_eq!(publish(&mut gossip, 119), Err(PublishError::Duplicate));
        assert_eq!(publish(&mut gossip, 120), Ok(1));
    }
}
