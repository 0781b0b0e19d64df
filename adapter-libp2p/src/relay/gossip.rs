//! Carries out a machine's relay commands with gossipsub, set up as 29/WAKU2-CONFIG and nwaku have
//! it.

use std::collections::HashMap;
use std::time::Duration;

use libp2p_gossipsub::{
    self as gossipsub, AllowAllSubscriptionFilter, IdentTopic, IdentityTransform,
    MaxCountSubscriptionFilter, MessageAcceptance, MessageAuthenticity, MessageId, TopicHash,
    ValidationMode, Version,
};
use libp2p_identity::PeerId;
use sha2::{Digest, Sha256};
use waku_machine::proto::{Protocol, PubsubTopic, Shard};
use waku_machine::relay::{PublishError, ReceivedId, RelayCommand, RelayEvent, Verdict};

pub(crate) type Gossipsub =
    gossipsub::Behaviour<IdentityTransform, MaxCountSubscriptionFilter<AllowAllSubscriptionFilter>>;

/// A message id in an IHAVE or IWANT: a SHA-256 hash, with its tag and length.
const ID_BYTES: usize = 34;
/// The largest frame of any network. It also holds the 5,000 ids that nwaku can name at once.
const MAX_FRAME: usize = 1 << 20;
/// Gossipsub applies its limit to its whole read buffer, and not to one frame. That buffer can hold
/// up to 8 KiB of the next frame as well.
const READ_AHEAD: usize = 16 << 10;
/// The tags and lengths around one message and its topic, in a frame of their own.
const FRAMING_BYTES: usize = 12;
/// The bytes that are left free for the topic in a frame that lists ids.
const TOPIC_BYTES: usize = 256;

/// Gossipsub ends a stream that brings more than its limits allow, so they are set above all that
/// a correct peer sends, even one with a higher limit than ours.
/// [`Gossip`] holds what we send to the network's own limit.
pub(super) fn gossipsub(max_message_size: usize) -> Gossipsub {
    let ids_in_a_frame = max_message_size.saturating_sub(TOPIC_BYTES) / ID_BYTES;
    let config = gossipsub::ConfigBuilder::default()
        .protocol_id(Protocol::Relay.id(), Version::V1_1)
        .validation_mode(ValidationMode::Anonymous)
        .validate_messages()
        .message_id_fn(|message| MessageId::new(&Sha256::digest(&message.data)))
        .max_transmit_size(MAX_FRAME + READ_AHEAD)
        .max_control_message_size(MAX_FRAME)
        // An answer to IWANT holds as many messages as fit, and none is shorter than its framing.
        .max_publish_messages(MAX_FRAME / FRAMING_BYTES)
        .max_control_messages_sent(ids_in_a_frame.clamp(1, 5000))
        .mesh_n_low(4)
        .mesh_n(6)
        .mesh_n_high(8)
        .mesh_outbound_min(3)
        .history_length(6)
        .duplicate_cache_time(Duration::from_secs(120))
        .heartbeat_initial_delay(Duration::from_secs(1))
        .build()
        .expect("the mesh sizes are in order, and a network's messages are large enough");
    // The default of 100 would ignore a peer that relays every shard of a large cluster.
    let topics = 2 * usize::from(Shard::MAX_COUNT);
    let filter = MaxCountSubscriptionFilter {
        filter: AllowAllSubscriptionFilter {},
        max_subscribed_topics: topics,
        max_subscriptions_per_request: topics,
    };
    Gossipsub::new_with_subscription_filter(MessageAuthenticity::Anonymous, config, filter)
        .expect("anonymous messages are what this validation mode wants")
}

/// Translates between a machine's names and gossipsub's.
pub(super) struct Gossip {
    max_message_size: usize,
    /// The topics that have been joined.
    meshes: HashMap<TopicHash, Mesh>,
    awaiting_verdict: HashMap<ReceivedId, PendingMessage>,
    /// How many messages have been received. Their ids are made from this.
    received: u64,
}

struct Mesh {
    topic: PubsubTopic,
    /// The number of peers in it, as the machine was last told.
    reported_peers: usize,
}

/// A message that waits for the machine's verdict.
struct PendingMessage {
    id: MessageId,
    source: PeerId,
    /// False if it is too large for our peers, who would end the stream that brought it.
    can_be_forwarded: bool,
}

impl Gossip {
    pub(super) fn new(max_message_size: usize) -> Self {
        Self {
            max_message_size,
            meshes: HashMap::new(),
            awaiting_verdict: HashMap::new(),
            received: 0,
        }
    }

    /// Whether peers will read a frame with this message. They end a stream that brings a larger
    /// one.
    pub(super) fn fits_a_frame(&self, topic: &PubsubTopic, data: &[u8]) -> bool {
        data.len() + topic.as_str().len() + FRAMING_BYTES <= self.max_message_size
    }

    /// Returns the answer, if the command has one.
    pub(super) fn command(
        &mut self,
        gossipsub: &mut Gossipsub,
        command: RelayCommand,
    ) -> Option<RelayEvent> {
        match command {
            RelayCommand::Join { topic } => {
                let name = IdentTopic::new(topic.as_str());
                if let Err(error) = gossipsub.subscribe(&name) {
                    tracing::warn!(?topic, %error, "cannot join");
                }
                self.meshes.entry(name.hash()).or_insert(Mesh { topic, reported_peers: 0 });
            }
            RelayCommand::Leave { topic } => {
                let name = IdentTopic::new(topic.as_str());
                gossipsub.unsubscribe(&name);
                self.meshes.remove(&name.hash());
            }
            RelayCommand::Publish { id, topic, data } => {
                let result = if self.fits_a_frame(&topic, &data) {
                    publish(gossipsub, TopicHash::from_raw(topic.as_str()), data.into())
                } else {
                    Err(PublishError::TooLarge)
                };
                return Some(RelayEvent::Published { id, result });
            }
            RelayCommand::Verdict { id, verdict } => {
                let message = self.awaiting_verdict.remove(&id)?;
                let acceptance = match verdict {
                    Verdict::Accept if message.can_be_forwarded => MessageAcceptance::Accept,
                    Verdict::Accept | Verdict::Ignore => MessageAcceptance::Ignore,
                    Verdict::Reject => MessageAcceptance::Reject,
                };
                gossipsub.report_message_validation_result(
                    &message.id,
                    &message.source,
                    acceptance,
                );
            }
            _ => {}
        }
        None
    }

    /// The event for the machine, if gossipsub has received a message on a topic that we have
    /// joined.
    pub(super) fn translate(&mut self, event: gossipsub::Event) -> Option<RelayEvent> {
        let gossipsub::Event::Message { propagation_source, message_id, message } = event else {
            return None;
        };
        let topic = self.meshes.get(&message.topic)?.topic.clone();
        self.received += 1;
        let id = ReceivedId::new(self.received);
        let can_be_forwarded = self.fits_a_frame(&topic, &message.data);
        let awaiting_verdict =
            PendingMessage { id: message_id, source: propagation_source, can_be_forwarded };
        self.awaiting_verdict.insert(id, awaiting_verdict);
        Some(RelayEvent::Received {
            id,
            peer: crate::keys::peer_id(propagation_source),
            topic,
            data: message.data.into(),
        })
    }

    /// Reports each mesh whose size has changed since the last call. Gossipsub has no event for
    /// that.
    pub(super) fn changed_meshes(
        &mut self,
        gossipsub: &Gossipsub,
    ) -> impl Iterator<Item = RelayEvent> {
        self.meshes.iter_mut().filter_map(|(hash, mesh)| {
            let peers = gossipsub.mesh_peers(hash).count();
            if peers == mesh.reported_peers {
                return None;
            }
            mesh.reported_peers = peers;
            Some(RelayEvent::Mesh { topic: mesh.topic.clone(), peers })
        })
    }
}

/// Returns the number of peers to which the message was sent.
fn publish(
    gossipsub: &mut Gossipsub,
    topic: TopicHash,
    data: Vec<u8>,
) -> Result<u32, PublishError> {
    gossipsub.publish(topic.clone(), data).map_err(|error| match error {
        gossipsub::PublishError::Duplicate => PublishError::Duplicate,
        gossipsub::PublishError::MessageTooLarge => PublishError::TooLarge,
        gossipsub::PublishError::AllQueuesFull(_) => PublishError::Congested,
        _ => PublishError::NoPeers,
    })?;
    // Our own messages are flooded to every peer that has joined the topic.
    let peers = gossipsub.all_peers().filter(|(_, topics)| topics.contains(&&topic)).count();
    Ok(u32::try_from(peers).unwrap_or(u32::MAX))
}
