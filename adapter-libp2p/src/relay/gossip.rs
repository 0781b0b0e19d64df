//! Carries out the relay boundary with gossipsub, set up as 29/WAKU2-CONFIG and nwaku have it.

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

pub(super) fn gossipsub(max_frame: usize) -> Gossipsub {
    let config = gossipsub::ConfigBuilder::default()
        .protocol_id(Protocol::Relay.id(), Version::V1_1)
        .validation_mode(ValidationMode::Anonymous)
        .validate_messages()
        .message_id_fn(|message| MessageId::new(&Sha256::digest(&message.data)))
        .max_transmit_size(max_frame)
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
#[derive(Default)]
pub(super) struct Gossip {
    /// The joined topics, each with the size of its mesh as last reported.
    meshes: HashMap<TopicHash, (PubsubTopic, usize)>,
    unjudged: HashMap<ReceivedId, (MessageId, PeerId)>,
    received: u64,
}

impl Gossip {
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
                self.meshes.entry(name.hash()).or_insert((topic, 0));
            }
            RelayCommand::Leave { topic } => {
                let name = IdentTopic::new(topic.as_str());
                gossipsub.unsubscribe(&name);
                self.meshes.remove(&name.hash());
            }
            RelayCommand::Publish { id, topic, data } => {
                let result = publish(gossipsub, TopicHash::from_raw(topic.as_str()), data.into());
                return Some(RelayEvent::Published { id, result });
            }
            RelayCommand::Verdict { id, verdict } => {
                let (message, source) = self.unjudged.remove(&id)?;
                let acceptance = match verdict {
                    Verdict::Accept => MessageAcceptance::Accept,
                    Verdict::Ignore => MessageAcceptance::Ignore,
                    Verdict::Reject => MessageAcceptance::Reject,
                };
                gossipsub.report_message_validation_result(&message, &source, acceptance);
            }
            _ => {}
        }
        None
    }

    pub(super) fn translate(&mut self, event: gossipsub::Event) -> Option<RelayEvent> {
        let gossipsub::Event::Message { propagation_source, message_id, message } = event else {
            return None;
        };
        let topic = self.meshes.get(&message.topic)?.0.clone();
        self.received += 1;
        let id = ReceivedId::new(self.received);
        self.unjudged.insert(id, (message_id, propagation_source));
        Some(RelayEvent::Received {
            id,
            peer: crate::keys::peer_id(propagation_source),
            topic,
            data: message.data.into(),
        })
    }

    /// Gossipsub has no event for a change of mesh.
    pub(super) fn changed_meshes(
        &mut self,
        gossipsub: &Gossipsub,
    ) -> impl Iterator<Item = RelayEvent> {
        self.meshes.iter_mut().filter_map(|(hash, (topic, reported))| {
            let peers = gossipsub.mesh_peers(hash).count();
            (std::mem::replace(reported, peers) != peers)
                .then(|| RelayEvent::Mesh { topic: topic.clone(), peers })
        })
    }
}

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
