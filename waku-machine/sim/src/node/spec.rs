//! What a simulated node is like when nothing is wrong with it.

use std::fmt;
use std::time::Duration;

use waku_machine::proto::{Protocol, PubsubTopic};
use waku_machine::service::{NodeConfig, RateLimit};
use waku_machine::{Network, Service};

use super::limiter::Limit;
use crate::fault::{Fault, Faults};
use crate::names::{NodeId, millis, secs};

/// The program that a simulated node stands for. Every node runs this project's service machine, and
/// the simulator adds those oddities of the other program that a client can notice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Software {
    /// nwaku 0.36. It holds two connections for one peer id, and pushes on one stream of the older.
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
    /// This project's service machine as it is, with no oddities.
    Ours,
}

/// A node to add to a [`World`](crate::World).
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct NodeSpec {
    pub(crate) software: Software,
    pub(crate) round_trip: Duration,
    /// `None` if it is on the world's network.
    pub(crate) network: Option<Network>,
    /// The services that are turned off.
    without: Vec<Service>,
    peer_exchange: bool,
    pub(super) proves_for_clients: bool,
    /// The number of the database that its Store shares, or `None` if it has its own.
    pub(crate) database: Option<usize>,
}

impl Default for NodeSpec {
    fn default() -> Self {
        Self::new(Software::default())
    }
}

impl NodeSpec {
    /// A node that offers all that `software` can, with a round trip of 40 ms to every client.
    pub fn new(software: Software) -> Self {
        Self {
            software,
            round_trip: millis(40),
            network: None,
            without: Vec::new(),
            peer_exchange: false,
            proves_for_clients: false,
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

    /// Whether it takes a message without an RLN proof and makes one itself, in a world that
    /// [requires them](crate::World::requiring_proofs). nwaku did so up to 0.38. Default: off.
    pub fn proves_for_clients(self, on: bool) -> Self {
        Self { proves_for_clients: on, ..self }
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
        let is_missing_in_software = service == Service::Store && self.software == Software::GoWaku;
        !is_missing_in_software && !self.without.contains(&service)
    }

    /// The limit that nwaku's token buckets put on `service` at the node `id`, if they are on. A fault
    /// takes the place of the software's default.
    pub(super) fn token_bucket_limit(
        &self,
        id: NodeId,
        service: Service,
        faults: &Faults,
    ) -> Option<Limit> {
        let injected = faults.iter().find_map(|fault| match fault {
            Fault::TokenBuckets(node, limited, requests, period)
                if node == id && limited == service =>
            {
                Some(Limit { requests: requests.max(1), period: period.max(millis(1)) })
            }
            _ => None,
        });
        injected.or(self.software.default_token_bucket_limit(service))
    }

    /// The settings of the machine that serves everything but Store.
    pub(super) fn machine_config(&self, network: Network) -> NodeConfig {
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
        for service in &self.without {
            write!(f, ", without {service}")?;
        }
        if let Some(number) = self.database {
            write!(f, ", with database {number}")?;
        }
        if let Some(network) = &self.network {
            write!(f, ", on {network:?}")?;
        }
        Ok(())
    }
}

/// What a node can do for the world's clients. The oracle goes by this, and never looks into the node.
#[derive(Debug)]
pub(crate) struct NodeProfile {
    spec: NodeSpec,
    /// The pubsub topics that it serves. There are none if it is on another cluster than the clients.
    topics: Vec<PubsubTopic>,
}

impl NodeProfile {
    pub(crate) fn new(spec: &NodeSpec, world_network: &Network) -> Self {
        let network = spec.network.as_ref().unwrap_or(world_network);
        let is_same_cluster = network.cluster_id() == world_network.cluster_id();
        let topics = if is_same_cluster { network.pubsub_topics().collect() } else { Vec::new() };
        Self { spec: spec.clone(), topics }
    }

    pub(crate) fn serves(&self, service: Service, topic: &PubsubTopic) -> bool {
        self.spec.offers(service) && self.topics.contains(topic)
    }

    pub(crate) fn shares_database_with(&self, other: &Self) -> bool {
        self.spec.database.is_some() && self.spec.database == other.spec.database
    }

    /// The strictest limit on the LightPush requests that the node `id` takes from one peer, if it has any.
    pub(crate) fn lightpush_limit(&self, id: NodeId, faults: &Faults) -> Option<Limit> {
        let is_go_waku = self.spec.software == Software::GoWaku;
        let of_go_waku = is_go_waku.then_some(Limit { requests: 1, period: secs(1) });
        let of_buckets =
            self.spec.token_bucket_limit(id, Service::LightPush, faults).map(Limit::per_peer);
        let limits = [of_go_waku, of_buckets].into_iter().flatten();
        limits.min_by(|a, b| a.per_second().total_cmp(&b.per_second()))
    }
}

impl Software {
    pub(crate) const ALL: [Self; 4] = [Self::Nwaku036, Self::Nwaku038, Self::GoWaku, Self::Ours];

    pub(super) fn is_nwaku(self) -> bool {
        matches!(self, Self::Nwaku036 | Self::Nwaku038)
    }

    fn default_token_bucket_limit(self, service: Service) -> Option<Limit> {
        let requests = match (self, service) {
            (Self::Nwaku038, Service::LightPush) => 5,
            (Self::Nwaku038, Service::Filter) => 100,
            _ => return None,
        };
        Some(Limit { requests, period: secs(1) })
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

    /// How many connections it holds for one peer id. It closes a further one at once.
    pub(super) fn max_connections_per_peer(self) -> usize {
        match self {
            Self::Nwaku036 => 2,
            Self::Nwaku038 => 1,
            Self::GoWaku | Self::Ours => usize::MAX,
        }
    }

    /// How many connections it holds from one address. A further one makes it close the oldest.
    pub(super) fn max_connections_per_address(self) -> usize {
        if self == Self::Ours { usize::MAX } else { 5 }
    }

    /// How many streams it serves at once for one protocol and peer id. It closes a further one unread.
    pub(super) fn max_streams_per_peer(self) -> usize {
        if self == Self::Nwaku036 { 10 } else { usize::MAX }
    }
}
