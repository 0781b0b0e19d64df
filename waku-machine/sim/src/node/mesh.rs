//! A node's side of gossipsub with relay clients.

use waku_machine::proto::{Bytes, PubsubTopic, WakuMessage};
use waku_machine::{ConnectionId, Service};

use super::{Node, Outside};
use crate::fault::Fault;
use crate::names::Host;
use crate::net::Rpc;

impl Node {
    pub(crate) fn handle_rpc(&mut self, out: &mut Outside, connection: ConnectionId, rpc: Rpc) {
        if self.peer(connection).is_none() || !self.spec.offers(Service::Relay) {
            return;
        }
        match rpc {
            Rpc::Hello => {
                for topic in self.network.pubsub_topics().filter(|topic| self.relays(topic)) {
                    self.say(out, connection, Rpc::Join(topic));
                }
            }
            Rpc::Join(topic) if self.relays(&topic) => {
                self.say(out, connection, self.invitation(out, &topic));
                self.mesh.push((connection, topic));
            }
            Rpc::Leave(topic) => self.mesh.retain(|(id, it)| (*id, it) != (connection, &topic)),
            Rpc::Message(topic, data) => {
                let Ok(message) = WakuMessage::from_bytes(data.clone()) else { return };
                let copy = out.ledger.enter(out.env.now, None, topic, message);
                if self.handle_relayed(out, (copy, data.clone()), Some(connection)) {
                    out.flood(&mut self.rng, Some(self.id), (copy, data));
                }
            }
            Rpc::Join(_) | Rpc::Graft(_) | Rpc::Prune(_) => {}
        }
    }

    /// Tells each client whether it is in the mesh now.
    pub(super) fn review_mesh(&self, out: &mut Outside) {
        for (connection, topic) in &self.mesh {
            self.say(out, *connection, self.invitation(out, topic));
        }
    }

    /// Passes a message on to the clients in the mesh, but for the one that it came `from`.
    pub(super) fn forward(
        &self,
        out: &mut Outside,
        (topic, data): (&PubsubTopic, &Bytes),
        from: Option<ConnectionId>,
    ) {
        if self.mesh.is_empty() || out.env.faults.has(Fault::Prunes(self.id)) {
            return;
        }
        let is_junk = out.env.faults.has(Fault::Junk(self.id, Service::Relay));
        // No field has the number zero.
        let data = if is_junk { [&[0], &data[..]].concat().into() } else { data.clone() };
        for (connection, _) in self.mesh.iter().filter(|(id, it)| it == topic && Some(*id) != from)
        {
            self.say(out, *connection, Rpc::Message(topic.clone(), data.clone()));
        }
    }

    fn invitation(&self, out: &Outside, topic: &PubsubTopic) -> Rpc {
        let faults = &out.env.faults;
        match faults.has(Fault::Prunes(self.id)) || faults.has(Fault::LacksShards(self.id)) {
            true => Rpc::Prune(topic.clone()),
            false => Rpc::Graft(topic.clone()),
        }
    }

    fn say(&self, out: &mut Outside, connection: ConnectionId, rpc: Rpc) {
        out.net.gossip(&mut out.env, Host::Node(self.id), connection, rpc);
    }
}
