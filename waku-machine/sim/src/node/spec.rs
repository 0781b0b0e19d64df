//! What a simulated node is like when nothing is wrong with it.

use std::fmt;
use std::time::Duration;

use waku_machine::proto::{Protocol, PubsubTopic};
use waku_machine::service::{NodeConfig, RateLimit};
use waku_machine::{Network, Service};

use super::limiter::Limit;
use crate::fault::{Fault, Faults};
use crate::names::{NodeId, millis, secs};

/// Whose ways a node has. Each runs this project's service machine, inside those oddities of the
/// other program that a client can notice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Software {
    /// nwaku 0.36. It holds two connections for one peer id and pushes to the older, on one stream.
    /// It serves ten streams at once for each protocol and peer id, and 30 Filter requests a
    /// minute. It waits up to 20 s for a dead subscriber before it relays or stores a message.
    #[default]
    Nwaku036,
    /// The current nwaku, which is logos-delivery as of August 2026 and not its release 0.38. It
    /// pushes and waits in the same way, but refuses a second connection from one peer id. Its
    /// [limiter](crate::Fault::TokenBuckets) allows 5 LightPush and 100 Filter requests a second.
    Nwaku038,
    /// go-waku 0.10. It has no Store and only LightPush v2, reports success without relay peers,
    /// serves one request a second, and opens a stream for each push.
    GoWaku,
    /// The service machine as it is.
    Ours,
}

/// A node to add to a [`World`](crate::World).
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct NodeSpec {
    pub(crate) software: Software,
    pub(crate) round_trip: Duration,
    pub(crate) network: Option<Network>,
    without: Vec<Service>,
    peer_exchange: bool,
    pub(crate) database: Option<usize>,
}

impl Default for NodeSpec {
    fn default() -> Self {
        Self::new(Software::default())
    }
}

impl NodeSpec {
    /// A node that offers all that `software` can, 40 ms from every client.
    pub fn new(software: Software) -> Self {
        Self {
            software,
            round_trip: millis(40),
            network: None,
            without: Vec::new(),
            peer_exchange: false,
            database: None,
        }
    }

    /// Sets the round-trip time between it and the clients.
    pub fn round_trip(self, time: Duration) -> Self {
        Self { round_trip: time, ..self }
    }

    /// Puts it on another cluster, or on other shards, than the world's.
    pub fn network(self, network: Network) -> Self {
        Self { network: Some(network), ..self }
    }

    /// Whether it answers peer exchange, from [`World::offer_records`](crate::World::offer_records).
    /// Default: off.
    pub fn peer_exchange(self, on: bool) -> Self {
        Self { peer_exchange: on, ..self }
    }

    /// Has its Store share a database with the other nodes that name this number, as the nodes of
    /// one data centre do. Default: a database of its own.
    pub fn database(self, number: usize) -> Self {
        Self { database: Some(number), ..self }
    }

    /// Turns a service off. Without [`Service::Relay`] it still relays with the other nodes.
    pub fn without(mut self, service: Service) -> Self {
        self.without.push(service);
        self
    }

    pub(crate) fn offers(&self, service: Service) -> bool {
        !(self.without.contains(&service)
            || service == Service::Store && self.software == Software::GoWaku)
    }

    /// The setting of its two-bucket limiter for `service`, if that is on.
    pub(super) fn limit(&self, id: NodeId, service: Service, faults: &Faults) -> Option<Limit> {
        let injected = faults.iter().find_map(|fault| match fault {
            Fault::TokenBuckets(node, limited, requests, period)
                if (node, limited) == (id, service) =>
            {
                Some(Limit { requests: requests.max(1), period: period.max(millis(1)) })
            }
            _ => None,
        });
        injected.or(match (self.software, service) {
            (Software::Nwaku038, Service::LightPush) => {
                Some(Limit { requests: 5, period: secs(1) })
            }
            (Software::Nwaku038, Service::Filter) => Some(Limit { requests: 100, period: secs(1) }),
            _ => None,
        })
    }

    /// For the machine that serves everything but Store.
    pub(super) fn front_config(&self, network: Network) -> NodeConfig {
        let lightpush = self.offers(Service::LightPush);
        let config = NodeConfig::new(network)
            .serve(Protocol::Store, false)
            .serve(Protocol::PeerExchange, self.peer_exchange)
            .serve(Protocol::FilterSubscribe, self.offers(Service::Filter))
            .serve(Protocol::LightPushV2, lightpush)
            .serve(Protocol::LightPushV3, lightpush && self.software != Software::GoWaku);
        match self.software {
            Software::Nwaku036 => {
                config.peer_rate_limit(Protocol::FilterSubscribe, RateLimit::new(30, secs(60)))
            }
            Software::GoWaku => config
                .max_subscribers(20)
                .peer_rate_limit(Protocol::LightPushV2, RateLimit::new(1, secs(1)))
                .peer_rate_limit(Protocol::FilterSubscribe, RateLimit::new(1, secs(1))),
            Software::Nwaku038 | Software::Ours => config,
        }
    }
}

impl fmt::Display for NodeSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} at {:?}", self.software, self.round_trip)?;
        self.without.iter().try_for_each(|service| write!(f, ", without {service}"))?;
        self.database.iter().try_for_each(|number| write!(f, ", with database {number}"))?;
        self.network.iter().try_for_each(|network| write!(f, ", on {network:?}"))
    }
}

/// What a node can do for the world's clients.
#[derive(Debug)]
pub(crate) struct Profile {
    spec: NodeSpec,
    topics: Vec<PubsubTopic>,
}

impl Profile {
    pub(crate) fn new(spec: &NodeSpec, world: &Network) -> Self {
        let network = spec.network.as_ref().unwrap_or(world);
        let topics = network.pubsub_topics().filter(|_| network.cluster_id() == world.cluster_id());
        Self { spec: spec.clone(), topics: topics.collect() }
    }

    pub(crate) fn serves(&self, service: Service, topic: &PubsubTopic) -> bool {
        self.spec.offers(service) && self.topics.contains(topic)
    }

    /// Whether its Store and the other node's are one.
    pub(crate) fn shares_database_with(&self, other: &Self) -> bool {
        self.spec.database.is_some() && self.spec.database == other.spec.database
    }

    /// How many LightPush requests it takes from one peer, if it has a limit.
    pub(crate) fn allowance(&self, id: NodeId, faults: &Faults) -> Option<Limit> {
        let own = Limit { requests: 1, period: secs(1) };
        let own = (self.spec.software == Software::GoWaku).then_some(own);
        let buckets = self.spec.limit(id, Service::LightPush, faults).map(Limit::per_peer);
        own.into_iter().chain(buckets).min_by(|a, b| a.per_second().total_cmp(&b.per_second()))
    }
}

impl Software {
    pub(crate) const ALL: [Self; 4] = [Self::Nwaku036, Self::Nwaku038, Self::GoWaku, Self::Ours];

    pub(super) fn is_nwaku(self) -> bool {
        matches!(self, Self::Nwaku036 | Self::Nwaku038)
    }

    /// What it calls itself in identify.
    pub(super) fn agent(self) -> &'static str {
        match self {
            Self::Nwaku036 => "nwaku-v0.36.0-114-g7d1c6a",
            Self::Nwaku038 => "logos-delivery-69fbffa",
            Self::GoWaku => "go-waku",
            Self::Ours => "",
        }
    }

    /// Beyond this many, the newer connection is closed.
    pub(super) fn connections_per_peer(self) -> usize {
        match self {
            Self::Nwaku036 => 2,
            Self::Nwaku038 => 1,
            Self::GoWaku | Self::Ours => usize::MAX,
        }
    }

    /// Beyond this many from one address, the oldest connection is closed.
    pub(super) fn connections_per_address(self) -> usize {
        if self == Self::Ours { usize::MAX } else { 5 }
    }

    /// Beyond this many for one protocol and peer, a stream is closed unread.
    pub(super) fn streams_per_peer(self) -> usize {
        if self == Self::Nwaku036 { 10 } else { usize::MAX }
    }
}
