//! What a peer has told us that it offers.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use waku_proto::identify::Identify;
use waku_proto::{Protocol, PubsubTopic};

use super::metadata::RelayedShards;
use crate::peer_info::Service;

/// The protocols and shards of one peer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Profile {
    /// The protocols in its identify response, without those that it has refused since and those
    /// that we will not use it for.
    pub(super) protocols: Vec<Protocol>,
    /// The shards in its Metadata.
    pub(super) shards: RelayedShards,
}

impl Profile {
    pub(super) fn offers(&self, protocol: Protocol) -> bool {
        self.protocols.contains(&protocol)
    }

    /// Whether the peer offers `service` and relays `topic`.
    pub(super) fn serves(&self, topic: &PubsubTopic, service: Service) -> bool {
        self.protocol(service).is_some() && self.shards.cover(topic)
    }

    /// The best protocol that the peer offers for `service`.
    pub(super) fn protocol(&self, service: Service) -> Option<Protocol> {
        let best_first: &[_] = match service {
            Service::LightPush => &[Protocol::LightPushV3, Protocol::LightPushV2],
            Service::Filter => &[Protocol::FilterSubscribe],
            Service::Store => &[Protocol::Store],
            Service::Relay => &[Protocol::Relay],
        };
        best_first.iter().copied().find(|protocol| self.offers(*protocol))
    }
}

/// The protocols that an identify response lists. They are in the order of [`Protocol::ALL`], so
/// that equal offers compare equal.
pub(super) fn offered_protocols(identify: &Identify) -> Vec<Protocol> {
    let is_listed = |protocol: &Protocol| identify.known_protocols().any(|it| it == *protocol);
    Protocol::ALL.iter().copied().filter(is_listed).collect()
}
