//! Decides which found peers are worth a dial, from what they claim and what the pools lack.

use alloc::vec::Vec;

use waku_proto::enr::Capabilities;
use waku_proto::{NodeRecord, Protocol, PubsubTopic};

use super::book::KnownPeer;
use super::connection::ReadyConnections;
use super::shard::ShardsInUse;
use crate::context::Context;
use crate::peer_info::{Origin, Service};

/// A service of which a shard has too few peers.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shortage<'a> {
    pub(super) topic: &'a PubsubTopic,
    pub(super) service: Service,
    /// Whether no connected peer at all offers the service on the shard.
    pub(super) is_unserved: bool,
}

/// Lists those of `services` that each shard is short of.
pub(super) fn shortages<'a>(
    cx: &Context,
    shards: &'a ShardsInUse,
    ready: &ReadyConnections,
    services: &[Service],
) -> Vec<Shortage<'a>> {
    let mut shortages = Vec::new();
    for (topic, shard) in shards {
        for &service in services {
            if shard.is_short_of(cx, topic, ready, service) {
                let is_unserved = !ready.values().any(|conn| conn.serves(topic, service));
                shortages.push(Shortage { topic, service, is_unserved });
            }
        }
    }
    shortages
}

/// What found peers could do for us at this moment.
#[derive(Debug)]
pub(super) struct Need<'a> {
    shards: &'a ShardsInUse,
    /// The services that the client uses, and that found peers may provide.
    services: Vec<Service>,
    /// The shortages of those services.
    shortages: Vec<Shortage<'a>>,
    is_offline: bool,
    /// Whether any connected peer offers peer exchange.
    has_peer_exchange: bool,
}

impl<'a> Need<'a> {
    pub(super) fn new(cx: &Context, shards: &'a ShardsInUse, ready: &ReadyConnections) -> Self {
        let services: Vec<_> = cx.config.discoverable_services().collect();
        Self {
            shards,
            shortages: shortages(cx, shards, ready, &services),
            services,
            is_offline: ready.is_empty(),
            has_peer_exchange: ready.values().any(|it| it.profile.offers(Protocol::PeerExchange)),
        }
    }

    /// Whether we are offline, or a found peer could fill a pool that is short.
    pub(super) fn is_urgent(&self) -> bool {
        self.is_offline || !self.shortages.is_empty()
    }

    /// Whether a peer may help with an urgent need, and so is worth a connection beyond the
    /// configured number.
    pub(super) fn is_met_by(&self, known: &KnownPeer) -> bool {
        let may_end_a_shortage = self.shortages.iter().any(|it| may_end_shortage(known, it));
        let may_bring_us_online = self.is_offline && self.is_suitable(known);
        let may_name_other_peers =
            self.is_urgent() && !self.has_peer_exchange && may_be_bootstrap_node(known);
        may_end_a_shortage || may_bring_us_online || may_name_other_peers
    }

    /// Whether a peer may provide a service on a shard that no connected peer does.
    pub(super) fn is_critical(&self, known: &KnownPeer) -> bool {
        let mut unserved = self.shortages.iter().filter(|it| it.is_unserved);
        unserved.any(|shortage| may_end_shortage(known, shortage))
    }

    /// Whether a peer may provide some service on a shard in use, and so would do as a spare. While
    /// no shard is in use, any shard will do.
    pub(super) fn is_suitable(&self, known: &KnownPeer) -> bool {
        let may_serve_on =
            |topic| self.services.iter().any(|service| may_serve(known, topic, *service));
        if self.shards.is_empty() {
            may_serve_on(None)
        } else {
            self.shards.keys().any(|topic| may_serve_on(Some(topic)))
        }
    }
}

fn may_end_shortage(known: &KnownPeer, shortage: &Shortage<'_>) -> bool {
    let Shortage { topic, service, is_unserved } = *shortage;
    if may_serve(known, Some(topic), service) {
        return true;
    }
    // If there is nobody else, a node that offered less than its record claims gets another chance.
    // It may have been starting up, or have been mended since.
    is_unserved && known.record.as_ref().is_some_and(|it| record_claims(it, Some(topic), service))
}

/// A node in a tree or a preset may offer nothing but the records of others.
fn may_be_bootstrap_node(known: &KnownPeer) -> bool {
    matches!(known.origin, Origin::Tree(_) | Origin::Preset)
        && known.last_profile.as_ref().is_none_or(|profile| profile.offers(Protocol::PeerExchange))
}

/// Whether a peer may offer `service`, on `topic` if one is given. What it told us when we were
/// connected counts for more than its record, unless it may have restarted since. A peer of which
/// we have neither may offer anything.
pub(super) fn may_serve(known: &KnownPeer, topic: Option<&PubsubTopic>, service: Service) -> bool {
    let is_claimed = |record| record_claims(record, topic, service);
    let Some(profile) = &known.last_profile else {
        return known.record.as_ref().is_none_or(is_claimed);
    };
    let did_serve = match topic {
        Some(topic) => profile.serves(topic, service),
        None => profile.protocol(service).is_some(),
    };
    let may_serve_now = known.may_have_restarted && known.record.as_ref().is_some_and(is_claimed);
    did_serve || may_serve_now
}

/// Whether a node record claims `service`, on `topic` if one is given. A record that says nothing
/// of shards fits any topic, and a topic that is not a shard fits any record.
pub(super) fn record_claims(
    record: &NodeRecord,
    topic: Option<&PubsubTopic>,
    service: Service,
) -> bool {
    let claims = record.claims();
    let capability = match service {
        Service::LightPush => Capabilities::LIGHTPUSH,
        Service::Filter => Capabilities::FILTER,
        Service::Store => Capabilities::STORE,
        Service::Relay => Capabilities::RELAY,
    };
    let fits_shard = match (topic.and_then(PubsubTopic::shard), &claims.shards) {
        (Some(wanted), Some(claimed)) => claimed.indexes().contains(&wanted.index()),
        _ => true,
    };
    claims.capabilities.contains(capability) && fits_shard
}
