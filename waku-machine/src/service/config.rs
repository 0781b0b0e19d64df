//! A service node's settings, with all their defaults.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::{NodeRecord, PeerAddress, Protocol};

use super::RateLimit;
use crate::config::{ConfigError, STORE_RETENTION};
use crate::network::Network;

/// The protocols that can be turned off, each with the requests a second that one peer may make.
/// The limit for Filter is nwaku's. The others are high enough to stop only a runaway peer.
const SERVICES: [(Protocol, u32); 5] = [
    (Protocol::LightPushV3, 20_000),
    (Protocol::LightPushV2, 20_000),
    (Protocol::FilterSubscribe, 100),
    (Protocol::Store, 5_000),
    (Protocol::PeerExchange, 10),
];

/// Settings for a [`Node`](super::Node), which checks them when it is made.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct NodeConfig {
    pub(super) network: Network,
    pub(super) peers: Vec<PeerAddress>,
    pub(super) records: Vec<NodeRecord>,
    pub(super) standalone: bool,
    pub(super) services: BTreeSet<Protocol>,
    pub(super) peer_limits: BTreeMap<Protocol, RateLimit>,
    pub(super) shared_limits: BTreeMap<Protocol, RateLimit>,
    pub(super) max_connections: usize,
    pub(super) max_subscribers: usize,
    pub(super) subscription_lifetime: Duration,
    pub(super) archive_messages: usize,
    pub(super) archive_bytes: usize,
    pub(super) retention: Duration,
}

impl NodeConfig {
    /// The defaults: a node that relays every pubsub topic of `network` and serves everything.
    pub fn new(network: Network) -> Self {
        let per_second =
            |(protocol, count)| (protocol, RateLimit::new(count, Duration::from_secs(1)));
        Self {
            network,
            peers: Vec::new(),
            records: Vec::new(),
            standalone: false,
            services: SERVICES.map(|(protocol, _)| protocol).into(),
            peer_limits: SERVICES.map(per_second).into(),
            shared_limits: BTreeMap::new(),
            max_connections: 150,
            max_subscribers: 1000,
            subscription_lifetime: Duration::from_secs(300),
            archive_messages: 250_000,
            archive_bytes: 256 << 20,
            retention: STORE_RETENTION,
        }
    }

    /// The network that these settings are for.
    pub fn network(&self) -> &Network {
        &self.network
    }

    /// Adds a relay peer, which the node dials and keeps redialling. At most 256 can be added.
    pub fn peer(mut self, address: PeerAddress) -> Self {
        self.peers.push(address);
        self
    }

    /// Adds a record to offer by peer exchange. At most 256 can be added. The node also offers its
    /// own record, and those that its relay peers return for themselves. nwaku does not return its
    /// own, so an nwaku peer is offered only if its record is added here.
    pub fn record(mut self, record: NodeRecord) -> Self {
        self.records.push(record);
        self
    }

    /// Whether the node considers itself the whole network while it has no relay peers. It then
    /// answers a LightPush request with success, where nwaku would answer 505. Default: off.
    pub fn standalone(self, on: bool) -> Self {
        Self { standalone: on, ..self }
    }

    /// Turns LightPush v3, LightPush v2, Filter, Store or peer exchange on or off. For any other
    /// protocol the call has no effect. Default: all are on.
    pub fn serve(mut self, protocol: Protocol, on: bool) -> Self {
        if !on {
            self.services.remove(&protocol);
        } else if SERVICES.iter().any(|(service, _)| *service == protocol) {
            self.services.insert(protocol);
        }
        self
    }

    /// How often one peer may use a service. The defaults, in requests a second, are 100 for
    /// Filter, 5,000 for Store, 20,000 for each version of LightPush, and 10 for peer exchange.
    pub fn peer_rate_limit(mut self, protocol: Protocol, limit: RateLimit) -> Self {
        self.peer_limits.insert(protocol, limit);
        self
    }

    /// How often all peers together may use a service. Default: no limit.
    pub fn shared_rate_limit(mut self, protocol: Protocol, limit: RateLimit) -> Self {
        self.shared_limits.insert(protocol, limit);
        self
    }

    /// How many connections are held before further inbound ones are closed. Default: 150.
    pub fn max_connections(self, connections: usize) -> Self {
        Self { max_connections: connections, ..self }
    }

    /// How many peers may hold a Filter subscription. Default: 1,000.
    pub fn max_subscribers(self, peers: usize) -> Self {
        Self { max_subscribers: peers, ..self }
    }

    /// How long a Filter subscription outlives its last request. At least 1 s, default 5 minutes.
    pub fn subscription_lifetime(self, time: Duration) -> Self {
        Self { subscription_lifetime: time, ..self }
    }

    /// How much Store keeps before it drops the oldest. Default: 250,000 messages and 256 MiB.
    pub fn archive_capacity(self, messages: usize, bytes: usize) -> Self {
        Self { archive_messages: messages, archive_bytes: bytes, ..self }
    }

    /// How long Store keeps a message. At least 1 s, default 48 hours.
    pub fn retention(self, time: Duration) -> Self {
        Self { retention: time, ..self }
    }

    pub(super) fn check(&self) -> Result<(), ConfigError> {
        let positive = |name, value: u64| ConfigError::check(name, value, 1..=1 << 40);
        self.network.check()?;
        ConfigError::check("the number of peers", self.peers.len() as u64, 0..=256)?;
        ConfigError::check("the number of node records", self.records.len() as u64, 0..=256)?;
        positive("max_connections", self.max_connections as u64)?;
        positive("max_subscribers", self.max_subscribers as u64)?;
        positive("subscription_lifetime in s", self.subscription_lifetime.as_secs())?;
        positive("archive_capacity in messages", self.archive_messages as u64)?;
        positive("archive_capacity in bytes", self.archive_bytes as u64)?;
        positive("retention in s", self.retention.as_secs())?;
        self.peer_limits.values().chain(self.shared_limits.values()).try_for_each(RateLimit::check)
    }
}
