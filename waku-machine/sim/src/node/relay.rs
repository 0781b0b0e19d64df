//! Gossipsub, as lossy flooding with a seen cache, and the way from there into a node's Store.

use std::time::Duration;

use waku_machine::proto::{Bytes, PubsubTopic, WakuMessage};
use waku_machine::relay::{PublishError, PublishId, ReceivedId, RelayEvent};
use waku_machine::{ConnectionId, Service, StreamId};

use super::{Node, Outside, Software, Task};
use crate::env::{self, up_to};
use crate::fault::Fault;
use crate::names::{ClientId, NodeId, millis};

/// What a gossipsub frame adds to a message, apart from the topic.
const WRAPPER_LEN: usize = 10;

/// A message that the node's subscribers have been handed, and that is yet to be stored and, if it
/// came by LightPush, relayed.
#[derive(Debug)]
pub(super) struct Pending {
    copy: usize,
    publication: Option<PublishId>,
    /// The pushes that nwaku waits for.
    awaited: Vec<StreamId>,
}

impl Outside {
    /// Sends a copy to every node but its origin.
    pub(crate) fn flood(
        &mut self,
        rng: &mut fastrand::Rng,
        origin: Option<NodeId>,
        (copy, data): (usize, Bytes),
    ) {
        self.ledger.copies[copy].relayed_at.get_or_insert(self.env.now);
        for node in (0..self.nodes.len()).map(NodeId).filter(|node| Some(*node) != origin) {
            let delay = millis(2) + up_to(rng, millis(60));
            self.env
                .after(delay, env::Task::Node(node, Box::new(Task::Relayed(copy, data.clone()))));
        }
    }
}

impl Node {
    /// Takes a copy `from` a client, or else from another node. Returns true if it was new.
    pub(super) fn handle_relayed(
        &mut self,
        out: &mut Outside,
        (copy, data): (usize, Bytes),
        from: Option<ConnectionId>,
    ) -> bool {
        let faults = &out.env.faults;
        let is_lost = faults.has(Fault::Partition(self.id))
            || faults.has(Fault::Hang(self.id))
            || faults.has(Fault::LacksShards(self.id))
            || faults.has(Fault::LossyRelay(self.id)) && self.rng.u8(..5) == 0;
        let topic = &out.ledger.messages[out.ledger.copies[copy].of].topic;
        if is_lost || !self.relays(topic) || !self.seen.insert(out.env.now, &data) {
            return false;
        }
        let (topic, now) = (topic.clone(), out.env.clocks());
        out.ledger.copies[copy].fate_mut(self.id).by_relay.get_or_insert(true);
        self.forward(out, (&topic, &data), from);
        self.named += 1;
        let id = ReceivedId::new(self.named);
        if let Some(front) = &mut self.front {
            front.handle_relay(
                now,
                RelayEvent::Received { id, peer: self.id.peer_id(), topic, data },
            );
        }
        self.drain(out, None);
        self.hold(out, copy, None);
        true
    }

    /// Takes what the machine wants published.
    pub(super) fn publish(
        &mut self,
        out: &mut Outside,
        (id, author): (PublishId, Option<ClientId>),
        topic: PubsubTopic,
        data: Bytes,
    ) {
        let message = WakuMessage::from_bytes(data).expect("the machine has encoded it");
        let copy = out.ledger.enter(out.env.now, author, topic, message);
        out.ledger.copies[copy].fate_mut(self.id).by_relay.get_or_insert(false);
        self.hold(out, copy, Some(id));
    }

    /// Stops waiting for some pushes.
    pub(super) fn release(&mut self, out: &mut Outside, is_over: impl Fn(StreamId) -> bool) {
        let done = self.pending.extract_if(.., |pending| {
            pending.awaited.retain(|stream| !is_over(*stream));
            pending.awaited.is_empty()
        });
        for Pending { copy, publication, .. } in done.collect::<Vec<_>>() {
            self.complete(out, copy, publication);
        }
    }

    fn hold(&mut self, out: &mut Outside, copy: usize, publication: Option<PublishId>) {
        if self.awaited.is_empty() {
            self.complete(out, copy, publication);
        } else {
            let awaited = std::mem::take(&mut self.awaited);
            self.pending.push(Pending { copy, publication, awaited });
        }
    }

    fn complete(&mut self, out: &mut Outside, copy: usize, publication: Option<PublishId>) {
        self.store(out, copy);
        let Some(id) = publication else { return };
        let result = match self.relay(out, copy) {
            Err(_) if self.spec.software == Software::GoWaku => Ok(1),
            result => result,
        };
        if let Some(front) = &mut self.front {
            front.handle_relay(out.env.clocks(), RelayEvent::Published { id, result });
        }
        self.drain(out, None);
    }

    /// The rest of the network counts as one more relay peer, so a lone node has one.
    fn relay(&mut self, out: &mut Outside, copy: usize) -> Result<u32, PublishError> {
        let record = &out.ledger.copies[copy];
        let topic = &out.ledger.messages[record.of].topic;
        let faults = &out.env.faults;
        let is_cut_off =
            faults.has(Fault::Partition(self.id)) || faults.has(Fault::LacksShards(self.id));
        if is_cut_off || !self.relays(topic) {
            return Err(PublishError::NoPeers);
        }
        // nwaku answers 200 for a message that only its wrapper pushes over the limit.
        let fits = record.data.len() + WRAPPER_LEN + topic.as_str().len()
            <= self.network.max_message_size();
        let is_kept = !fits || faults.has(Fault::Hoards(self.id));
        let (topic, data) = (topic.clone(), record.data.clone());
        if !self.seen.insert(out.env.now, &data) {
            return Err(PublishError::Duplicate);
        }
        if !is_kept {
            self.forward(out, (&topic, &data), None);
            out.flood(&mut self.rng, Some(self.id), (copy, data));
        }
        Ok(out.nodes.len() as u32)
    }

    fn store(&mut self, out: &mut Outside, copy: usize) {
        let topic = &out.ledger.messages[out.ledger.copies[copy].of].topic;
        if !self.spec.offers(Service::Store)
            || !self.relays(topic)
            || out.env.faults.has(Fault::StoreHole(self.id))
        {
            return;
        }
        self.insert_into_archive(out, copy);
        for (index, other) in out.nodes.iter().enumerate() {
            if index != self.id.0 && other.shares_database_with(&out.nodes[self.id.0]) {
                let task = Box::new(Task::StoredNextDoor(copy));
                out.env.after(Duration::ZERO, env::Task::Node(NodeId(index), task));
            }
        }
    }

    pub(super) fn insert_into_archive(&mut self, out: &mut Outside, copy: usize) {
        let (now, record) = (out.env.clocks(), &mut out.ledger.copies[copy]);
        let topic = &out.ledger.messages[record.of].topic;
        let drift = now.wall().since(record.stamp()).max(record.stamp().since(now.wall()));
        if self.spec.offers(Service::Store)
            && self.network.pubsub_topics().any(|ours| ours == *topic)
            && record.fate(self.id).stored_at.is_none()
        {
            self.archive.insert(now, topic.clone(), record.data.clone());
            if drift <= WakuMessage::STAMP_TOLERANCE && !record.message.is_ephemeral() {
                record.fate_mut(self.id).stored_at = Some(out.env.now);
            }
        }
    }

    pub(super) fn relays(&self, topic: &PubsubTopic) -> bool {
        self.front.as_ref().is_some_and(|front| front.mesh_size(topic).is_some())
    }
}
