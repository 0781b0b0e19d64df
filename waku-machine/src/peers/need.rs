//! Decides which peers are worth a dial, from what they claim and what the pools lack.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use waku_proto::enr::Capabilities;
use waku_proto::{NodeRecord, Protocol, PubsubTopic};

use super::book::Entry;
use super::shard::{Links, ShardPeers};
use crate::context::Context;
use crate::peer_info::{Origin, Service};

/// What peers that the user did not name could do for us now.
#[derive(Debug)]
pub(super) struct Need<'a> {
    shards: &'a BTreeMap<PubsubTopic, ShardPeers>,
    services: Vec<Service>,
    lacking: Vec<(&'a PubsubTopic, Service)>,
    /// Those of `lacking` that no connected peer offers.
    unserved: Vec<(&'a PubsubTopic, Service)>,
    is_offline: bool,
    has_informant: bool,
}

impl<'a> Need<'a> {
    pub(super) fn new(
        cx: &Context,
        shards: &'a BTreeMap<PubsubTopic, ShardPeers>,
        links: &Links,
    ) -> Self {
        let services: Vec<_> = cx.config.discoverable_services().collect();
        let mut lacking = Vec::new();
        for (topic, shard) in shards {
            let short = services.iter().filter(|service| shard.lacks(cx, topic, links, **service));
            lacking.extend(short.map(|service| (topic, *service)));
        }
        let mut unserved = lacking.clone();
        unserved
            .retain(|(topic, service)| !links.values().any(|conn| conn.serves(topic, *service)));
        let has_informant = links.values().any(|conn| conn.offers(Protocol::PeerExchange));
        Self { shards, services, lacking, unserved, is_offline: links.is_empty(), has_informant }
    }

    pub(super) fn is_urgent(&self) -> bool {
        self.is_offline || !self.lacking.is_empty()
    }

    /// Whether it is worth a connection beyond the configured number.
    pub(super) fn is_met_by(&self, entry: &Entry) -> bool {
        // A bootstrap node may offer nothing but the records of others.
        let may_inform = matches!(entry.origin, Origin::Tree(_) | Origin::Preset)
            && entry
                .profile
                .as_ref()
                .is_none_or(|it| it.protocols.contains(&Protocol::PeerExchange));
        // A node that offered less than its record claims may have been starting, or has been mended.
        let may_have_changed = entry.record.as_ref().is_some_and(|record| {
            self.unserved.iter().any(|(topic, service)| claims_on(record, Some(topic), *service))
        });
        self.lacking.iter().any(|(topic, service)| promises(entry, Some(topic), *service))
            || may_have_changed
            || self.is_offline && self.has_use_for(entry)
            || self.is_urgent() && !self.has_informant && may_inform
    }

    /// Whether it would do as a spare.
    pub(super) fn has_use_for(&self, entry: &Entry) -> bool {
        let serves = |topic| self.services.iter().any(|service| promises(entry, topic, *service));
        if self.shards.is_empty() { serves(None) } else { self.shards.keys().map(Some).any(serves) }
    }
}

/// Whether a peer is said to offer `service`, on `topic` if one is given. What it told us when we
/// were connected counts for more than its record, unless it may have restarted since.
pub(super) fn promises(entry: &Entry, topic: Option<&PubsubTopic>, service: Service) -> bool {
    let is_claimed = entry.record.as_ref().map(|record| claims_on(record, topic, service));
    let Some(profile) = &entry.profile else { return is_claimed.unwrap_or(true) };
    profile.protocol(service).is_some() && topic.is_none_or(|it| profile.shards.carry(it))
        || entry.may_have_restarted && is_claimed == Some(true)
}

fn claims_on(record: &NodeRecord, topic: Option<&PubsubTopic>, service: Service) -> bool {
    let shards = topic.and_then(PubsubTopic::shard).zip(record.claims().shards.as_ref());
    claims(record, service)
        && shards.is_none_or(|(shard, its)| its.indexes().contains(&shard.index()))
}

pub(super) fn claims(record: &NodeRecord, service: Service) -> bool {
    record.claims().capabilities.contains(match service {
        Service::LightPush => Capabilities::LIGHTPUSH,
        Service::Filter => Capabilities::FILTER,
        Service::Store => Capabilities::STORE,
        Service::Relay => Capabilities::RELAY,
    })
}
