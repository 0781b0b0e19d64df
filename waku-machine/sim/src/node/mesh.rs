//! A node's side of gossipsub with relay clients.

use waku_machine::proto::{Bytes, PubsubTopic, WakuMessage};
use waku_machine::{ConnectionId, Service};

use super::{Node, flood};
use crate::env::Outside;
use crate::fault::Fault;
use crate::names::Host;
use crate::net::Rpc;

/// A relay client that has joined a topic. It is in the node's mesh unless a fault keeps it out.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct MeshMember {
    pub(super) connection: ConnectionId,
    topic: PubsubTopic,
}

impl Node {
    /// Takes what a relay client's gossipsub has sent.
    pub(crate) fn handle_rpc(&mut self, out: &mut Outside, connection: ConnectionId, rpc: Rpc) {
        if self.connection(connection).is_none() || !self.spec.offers(Service::Relay) {
            return;
        }
        match rpc {
            Rpc::Hello => {
                for topic in self.network.pubsub_topics().filter(|topic| self.relays(topic)) {
                    self.send_rpc(out, connection, Rpc::Join(topic));
                }
            }
            Rpc::Join(topic) if self.relays(&topic) => {
                let member = MeshMember { connection, topic };
                self.graft_or_prune(out, &member);
                self.mesh.push(member);
            }
            Rpc::Leave(topic) => {
                let leaving = MeshMember { connection, topic };
                self.mesh.retain(|member| *member != leaving);
            }
            Rpc::Message(topic, data) => {
                let Ok(message) = WakuMessage::from_bytes(data.clone()) else { return };
                // If this is the client's own message, its device has already recorded the author.
                let copy = out.ledger.record(out.env.now, None, topic, message);
                let is_taken = self.handle_relayed(out, copy, data.clone(), Some(connection));
                if is_taken {
                    flood(out, &mut self.rng, Some(self.id), copy, data);
                }
            }
            Rpc::Join(_) | Rpc::Graft(_) | Rpc::Prune(_) => {}
        }
    }

    /// Tells each relay client whether it is in the mesh now.
    pub(super) fn graft_or_prune_all(&self, out: &mut Outside) {
        for member in &self.mesh {
            self.graft_or_prune(out, member);
        }
    }

    fn graft_or_prune(&self, out: &mut Outside, member: &MeshMember) {
        let faults = &out.env.faults;
        let is_kept_out =
            faults.has(Fault::Prunes(self.id)) || faults.has(Fault::LacksShards(self.id));
        let topic = member.topic.clone();
        let rpc = if is_kept_out { Rpc::Prune(topic) } else { Rpc::Graft(topic) };
        self.send_rpc(out, member.connection, rpc);
    }

    /// Passes a message on to the relay clients in the mesh, apart from the `source` that it came from.
    pub(super) fn forward_to_mesh(
        &self,
        out: &mut Outside,
        topic: &PubsubTopic,
        data: &Bytes,
        source: Option<ConnectionId>,
    ) {
        if self.mesh.is_empty() || out.env.faults.has(Fault::Prunes(self.id)) {
            return;
        }
        let data = if out.env.faults.has(Fault::Junk(self.id, Service::Relay)) {
            // No protobuf field has the number zero, so a leading zero makes the message undecodable.
            [&[0], &data[..]].concat().into()
        } else {
            data.clone()
        };
        for member in &self.mesh {
            if member.topic == *topic && Some(member.connection) != source {
                self.send_rpc(out, member.connection, Rpc::Message(topic.clone(), data.clone()));
            }
        }
    }

    fn send_rpc(&self, out: &mut Outside, connection: ConnectionId, rpc: Rpc) {
        out.net.gossip(&mut out.env, Host::Node(self.id), connection, rpc);
    }
}
