//! The way of a message through a node, from relay or LightPush to its subscribers, its Store and the
//! other nodes. Gossipsub between nodes is modelled as flooding with a seen cache.

use std::time::Duration;

use fastrand::Rng;
use waku_machine::proto::{Bytes, PubsubTopic, WakuMessage};
use waku_machine::relay::{PublishError, PublishId, ReceivedId, RelayEvent};
use waku_machine::{ConnectionId, Service, StreamId};

use super::{Node, Software, Task};
use crate::env::{self, Outside, random_up_to};
use crate::fault::Fault;
use crate::ledger::{CopyIndex, Route};
use crate::names::{ClientId, NodeId, millis};

/// How many bytes a gossipsub frame adds to a message, apart from the topic.
const GOSSIPSUB_OVERHEAD: usize = 10;
/// The shortest time that a message takes from one node to another.
const MIN_RELAY_DELAY: Duration = millis(2);
/// The longest random time that it takes on top of that.
const MAX_RELAY_JITTER: Duration = millis(60);
/// Under [`Fault::LossyRelay`], one message in this many is lost.
const LOSS_ODDS: u8 = 5;

/// A message that nwaku neither stores nor relays until its pushes to the subscribers have completed.
#[derive(Debug)]
pub(super) struct HeldMessage {
    copy: CopyIndex,
    /// The machine's publish, if the message came by LightPush and so has yet to be relayed.
    publish: Option<PublishId>,
    /// The streams of the pushes that have not completed.
    blocking_pushes: Vec<StreamId>,
}

/// Relays `copy`, in the encoding `data`, to every node but the one that it comes from.
pub(crate) fn flood(
    out: &mut Outside,
    rng: &mut Rng,
    origin: Option<NodeId>,
    copy: CopyIndex,
    data: Bytes,
) {
    out.ledger.copy_mut(copy).note_relayed(out.env.now);
    for node in out.node_ids().filter(|node| Some(*node) != origin) {
        let delay = MIN_RELAY_DELAY + random_up_to(rng, MAX_RELAY_JITTER);
        let task = Box::new(Task::Relayed(copy, data.clone()));
        out.env.schedule_after(delay, env::Task::Node(node, task));
    }
}

impl Node {
    /// Whether the node is up, and its machine relays `topic`.
    pub(super) fn relays(&self, topic: &PubsubTopic) -> bool {
        self.machine.as_ref().is_some_and(|machine| machine.mesh_size(topic).is_some())
    }

    /// Takes a copy that comes by relay, either from the relay client on the connection `source` or from
    /// another node. Returns false if the node has lost it, does not relay its topic, or has seen it.
    pub(super) fn handle_relayed(
        &mut self,
        out: &mut Outside,
        copy: CopyIndex,
        data: Bytes,
        source: Option<ConnectionId>,
    ) -> bool {
        let topic = out.ledger.pubsub_topic_of(copy).clone();
        if self.loses_relayed_message(out) || !self.relays(&topic) {
            return false;
        }
        let is_new = self.seen.insert(out.env.now, &data);
        if !is_new {
            return false;
        }
        out.ledger.copy_mut(copy).note_arrival(self.id, Route::Relay);
        self.keep_nullifier(&topic, &out.ledger.copy(copy).message);
        self.forward_to_mesh(out, &topic, &data, source);

        // The machine pushes the message to its subscribers.
        let id = ReceivedId::new(self.next_number());
        let event = RelayEvent::Received { id, peer: self.id.peer_id(), topic, data };
        self.give_relay_event_to_machine(out, event);
        self.complete_after_pushes(out, copy, None);
        true
    }

    fn loses_relayed_message(&mut self, out: &Outside) -> bool {
        let faults = &out.env.faults;
        let loses_all = faults.has(Fault::Partition(self.id))
            || faults.has(Fault::Hang(self.id))
            || faults.has(Fault::LacksShards(self.id));
        if loses_all {
            return true;
        }
        faults.has(Fault::LossyRelay(self.id)) && self.rng.u8(..LOSS_ODDS) == 0
    }

    /// Takes a message that the machine has got by LightPush, and wants published. The machine has
    /// already pushed it to its subscribers.
    pub(super) fn publish(
        &mut self,
        out: &mut Outside,
        id: PublishId,
        author: Option<ClientId>,
        topic: PubsubTopic,
        data: Bytes,
    ) {
        let message = WakuMessage::from_bytes(data).expect("the machine has encoded it");
        let copy = out.ledger.record(out.env.now, author, topic, message);
        out.ledger.copy_mut(copy).note_arrival(self.id, Route::LightPush);
        self.complete_after_pushes(out, copy, Some(id));
    }

    /// Completes a message at once, or holds it if some of its pushes have not completed.
    fn complete_after_pushes(
        &mut self,
        out: &mut Outside,
        copy: CopyIndex,
        publish: Option<PublishId>,
    ) {
        if self.blocking_pushes.is_empty() {
            self.complete(out, copy, publish);
        } else {
            let blocking_pushes = std::mem::take(&mut self.blocking_pushes);
            self.held_messages.push(HeldMessage { copy, publish, blocking_pushes });
        }
    }

    /// Stops waiting for the pushes on the streams that `is_over` picks, and completes each held message
    /// that waits for no other.
    pub(super) fn stop_waiting_for_pushes(
        &mut self,
        out: &mut Outside,
        is_over: impl Fn(StreamId) -> bool,
    ) {
        for held in &mut self.held_messages {
            held.blocking_pushes.retain(|stream| !is_over(*stream));
        }
        let released: Vec<_> =
            self.held_messages.extract_if(.., |held| held.blocking_pushes.is_empty()).collect();
        for held in released {
            self.complete(out, held.copy, held.publish);
        }
    }

    /// Stores a message. If it came by LightPush, this also relays it, and gives the machine the result
    /// for its response.
    fn complete(&mut self, out: &mut Outside, copy: CopyIndex, publish: Option<PublishId>) {
        self.store(out, copy);
        let Some(id) = publish else { return };
        let result = match self.relay(out, copy) {
            // go-waku reports success whatever has become of the message.
            Err(_) if self.spec.software == Software::GoWaku => Ok(1),
            result => result,
        };
        self.give_relay_event_to_machine(out, RelayEvent::Published { id, result });
    }

    /// Relays a message that came by LightPush, and returns the number of the node's relay peers. The
    /// rest of the network counts as one of those, so even a lone node has one.
    fn relay(&mut self, out: &mut Outside, copy: CopyIndex) -> Result<u32, PublishError> {
        let topic = out.ledger.pubsub_topic_of(copy).clone();
        let data = out.ledger.copy(copy).data.clone();
        let faults = &out.env.faults;
        let is_cut_off =
            faults.has(Fault::Partition(self.id)) || faults.has(Fault::LacksShards(self.id));
        if is_cut_off || !self.relays(&topic) {
            return Err(PublishError::NoPeers);
        }
        let is_new = self.seen.insert(out.env.now, &data);
        if !is_new {
            return Err(PublishError::Duplicate);
        }
        // nwaku answers 200 for a message that is over the size limit only with its gossipsub frame, and
        // then fails to relay it.
        let frame_len = data.len() + GOSSIPSUB_OVERHEAD + topic.as_str().len();
        let fits = frame_len <= self.network.max_message_size();
        if fits && !faults.has(Fault::Hoards(self.id)) {
            self.forward_to_mesh(out, &topic, &data, None);
            flood(out, &mut self.rng, Some(self.id), copy, data);
        }
        Ok(out.profiles.len() as u32)
    }

    fn give_relay_event_to_machine(&mut self, out: &mut Outside, event: RelayEvent) {
        if let Some(machine) = &mut self.machine {
            machine.handle_relay(out.env.clocks(), event);
        }
        self.drain(out);
    }

    /// Puts a copy into the node's Store, and into those of the nodes that share its database.
    fn store(&mut self, out: &mut Outside, copy: CopyIndex) {
        let is_storing = self.spec.offers(Service::Store)
            && self.relays(out.ledger.pubsub_topic_of(copy))
            && !out.env.faults.has(Fault::StoreHole(self.id));
        if !is_storing {
            return;
        }
        self.insert_into_archive(out, copy);
        for other in out.node_ids() {
            if out.share_a_database(other, self.id) {
                let task = Box::new(Task::StoredByOtherNode(copy));
                out.env.schedule_after(Duration::ZERO, env::Task::Node(other, task));
            }
        }
    }

    pub(super) fn insert_into_archive(&mut self, out: &mut Outside, index: CopyIndex) {
        let copy = out.ledger.copy(index);
        let topic = out.ledger.pubsub_topic_of(index);
        let is_wanted = self.spec.offers(Service::Store)
            && self.network.pubsub_topics().any(|ours| ours == *topic)
            && copy.stored_at(self.id).is_none();
        if !is_wanted {
            return;
        }
        let now = out.env.clocks();
        self.archive.insert(now, topic.clone(), copy.data.clone());

        // The archive does not say whether it has kept the message, so its rule is repeated here.
        let distance = now.wall().since(copy.timestamp()).max(copy.timestamp().since(now.wall()));
        if distance <= WakuMessage::STAMP_TOLERANCE && !copy.message.is_ephemeral() {
            out.ledger.copy_mut(index).note_stored(self.id, out.env.now);
        }
    }
}
