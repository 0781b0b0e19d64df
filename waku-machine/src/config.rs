//! The client's settings, with all their defaults.

mod discovery;

use alloc::boxed::Box;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::RangeInclusive;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::{Address, PeerAddress, Transport, WakuMessage};

use crate::health::FULL_MESH;
use crate::latency::millis;
use crate::network::{Network, RouteError};
use crate::preset::Preset;
use crate::rln::Allowance;

/// How long nwaku keeps messages by default.
pub(crate) const STORE_RETENTION: Duration = Duration::from_secs(48 * 3600);
pub(crate) const MAX_TIME_TO_LIVE: Duration = Duration::from_secs(30 * 24 * 3600);
pub(crate) const MAX_KNOWN_PEERS: usize = 4096;
pub(crate) const MILLION: u32 = 1_000_000;

/// Why a setting cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// A number is outside its range.
    #[error("{setting} is {value}, but must be from {} to {}", allowed.start(), allowed.end())]
    #[non_exhaustive]
    OutOfRange {
        /// The setting's name, with its unit if it has one.
        setting: &'static str,
        /// The value that was given.
        value: u64,
        /// The values that are allowed.
        allowed: RangeInclusive<u64>,
    },
    /// The network's pubsub topic is a shard of another cluster.
    #[error(transparent)]
    Route(#[from] RouteError),
    /// Relay mode was turned on for a network whose messages carry RLN proofs.
    #[error(
        "relay mode cannot be used on a network that needs RLN proofs, such as cluster 1, because this client cannot verify those of the messages that it would forward: use it as a light client"
    )]
    RelayNeedsProofs,
    /// Peers were named, but none by an address of one of the [transports](Config::transports) that
    /// the client can dial. This is one of their addresses.
    #[error("{}", cannot_dial(.0))]
    CannotDial(Box<Address>),
}

/// Says why `address` is of no use to a client that cannot dial its transport.
pub(crate) fn cannot_dial(address: &Address) -> String {
    let advice = match address.transport() {
        Transport::Tcp => "give the node's /wss or /ws address",
        _ => "give another address of the node",
    };
    format!("this client cannot dial {address}, because that is {}: {advice}", address.transport())
}

impl ConfigError {
    pub(crate) fn check(
        setting: &'static str,
        value: u64,
        allowed: RangeInclusive<u64>,
    ) -> Result<(), Self> {
        if allowed.contains(&value) {
            Ok(())
        } else {
            Err(Self::OutOfRange { setting, value, allowed })
        }
    }
}

/// Settings for a [`Client`](crate::Client), which checks them when it is made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
pub struct Config {
    pub(crate) network: Network,
    pub(crate) peers: Vec<PeerAddress>,
    #[serde(default)]
    pub(crate) discovery: discovery::Settings,
    pub(crate) pool_size: usize,
    pub(crate) max_connections: usize,
    pub(crate) fixed_identity: bool,
    pub(crate) retries: bool,
    pub(crate) confirmation: bool,
    pub(crate) restamping: bool,
    #[serde(default)]
    pub(crate) proofs: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) allowance: Option<Allowance>,
    pub(crate) time_to_live: Duration,
    pub(crate) outbox_messages: usize,
    pub(crate) outbox_bytes: usize,
    pub(crate) own_messages: bool,
    pub(crate) subscription_messages: usize,
    pub(crate) subscription_bytes: usize,
    pub(crate) dedup_capacity: usize,
    pub(crate) clock_skew: Duration,
    #[serde(default)]
    pub(crate) relay: bool,
    #[serde(default = "default_min_relay_peers")]
    pub(crate) min_relay_peers: usize,
    #[serde(default = "default_resends")]
    pub(crate) resends: bool,
    #[serde(default)]
    pub(crate) drops_per_million: u32,
    #[serde(default)]
    pub(crate) low_power: bool,
    /// It is false only in a recording from a version that allowed relay mode on any cluster, so
    /// that such a recording still replays.
    #[serde(default)]
    knows_clusters_with_proofs: bool,
}

// The values for recordings whose header lacks these settings.
fn default_min_relay_peers() -> usize {
    1
}

fn default_resends() -> bool {
    true
}

impl Config {
    /// The defaults, with no peers yet.
    pub fn new(network: Network) -> Self {
        Self {
            network,
            peers: Vec::new(),
            discovery: discovery::Settings::default(),
            pool_size: 2,
            max_connections: 6,
            fixed_identity: false,
            retries: true,
            confirmation: true,
            restamping: true,
            proofs: false,
            allowance: None,
            time_to_live: Duration::from_secs(300),
            outbox_messages: 4096,
            outbox_bytes: 16 << 20,
            own_messages: true,
            subscription_messages: 4096,
            subscription_bytes: 16 << 20,
            dedup_capacity: 50_000,
            clock_skew: Duration::from_secs(15),
            relay: false,
            min_relay_peers: 1,
            resends: true,
            drops_per_million: 0,
            low_power: false,
            knows_clusters_with_proofs: true,
        }
    }

    /// The network that these settings are for.
    pub fn network(&self) -> &Network {
        &self.network
    }

    /// Adds a service node, or another address of one. At most 4,096 addresses can be added.
    pub fn peer(mut self, address: PeerAddress) -> Self {
        self.peers.push(address);
        self
    }

    /// How many peers serve LightPush, and how many Filter, on each shard: 1 to 8, default 2.
    pub fn pool_size(self, peers: usize) -> Self {
        Self { pool_size: peers, ..self }
    }

    /// How many connections are kept, including those to standby peers: 1 to 32, default 6. The
    /// client exceeds this, up to 32 in all, if its pools need more peers or while it searches for
    /// a peer that it lacks. It also dials a Store that has listed messages which it has yet to fetch.
    pub fn max_connections(self, connections: usize) -> Self {
        Self { max_connections: connections, ..self }
    }

    /// Tells the client that the adapter has only one key, as in an application's own swarm.
    /// Default: off.
    ///
    /// When a connection breaks and we reconnect under the same peer id, the node may keep sending
    /// Filter pushes into the broken connection. So the client polls Stores, and does not count
    /// that node as a Filter peer, until a push from it arrives.
    pub fn fixed_identity(self, on: bool) -> Self {
        Self { fixed_identity: on, ..self }
    }

    /// Whether a message waits for a peer and is retried after a failure. If not, it is tried once
    /// at each peer of the pool, and is refused if there is no peer. Default: on.
    pub fn retries(self, on: bool) -> Self {
        Self { retries: on, ..self }
    }

    /// Whether the client confirms an accepted message by looking for it at a node to which it was
    /// not sent, and sends it again if it is missing there. If not, the first acceptance is the
    /// message's outcome. Default: on.
    pub fn confirmation(self, on: bool) -> Self {
        Self { confirmation: on, ..self }
    }

    /// Whether an accepted message that Stores lack is sent again. If not, it ends as accepted and
    /// [absent](crate::Unconfirmed::Absent), and the application decides. Default: on.
    pub fn resends(self, on: bool) -> Self {
        Self { resends: on, ..self }
    }

    /// Whether a message is re-timestamped if no Store has it and its timestamp has become too old
    /// for Stores to accept. Receivers that use this library deliver only one of the copies; other
    /// clients may show each. Default: on.
    pub fn restamping(self, on: bool) -> Self {
        Self { restamping: on, ..self }
    }

    /// Whether a message gets an RLN proof, through [`Command::Prove`](crate::Command::Prove),
    /// before it is transmitted, and a new one whenever it is re-timestamped. The proof takes 504
    /// bytes from the largest message that can be sent. Default: off.
    pub fn proofs(self, on: bool) -> Self {
        Self { proofs: on, allowance: self.allowance.filter(|_| on), ..self }
    }

    /// Turns [`Self::proofs`] on, and has the client choose the epoch and the id of each proof, in
    /// [`Command::ProveWithId`](crate::Command::ProveWithId). A message then waits while its epoch
    /// has no id left. Default: none.
    pub fn allowance(self, allowance: Allowance) -> Self {
        Self { proofs: true, allowance: Some(allowance), ..self }
    }

    /// How long a message may take to reach its outcome, unless it has a time to live of its own: 1
    /// ms to 30 days, default 5 minutes.
    pub fn time_to_live(self, time: Duration) -> Self {
        Self { time_to_live: time, ..self }
    }

    /// How many messages, and how many bytes of payload, may wait for an outcome. Default: 4,096
    /// messages and 16 MiB. An empty outbox always accepts one message of any allowed size.
    pub fn outbox_capacity(self, messages: usize, bytes: usize) -> Self {
        Self { outbox_messages: messages, outbox_bytes: bytes, ..self }
    }

    /// Whether our own messages are delivered to our subscriptions, marked as ours. Default: on.
    pub fn own_messages(self, on: bool) -> Self {
        Self { own_messages: on, ..self }
    }

    /// How many live messages one subscription holds until the application reads them. What does
    /// not fit is fetched from Store later. Default: 4,096 messages and 16 MiB of payload.
    /// Recovered messages have a separate capacity of the same size, which the Store responses that
    /// are already in flight may exceed.
    pub fn subscription_capacity(self, messages: usize, bytes: usize) -> Self {
        Self { subscription_messages: messages, subscription_bytes: bytes, ..self }
    }

    /// How many message hashes are remembered to detect duplicates, over all subscriptions: at
    /// least 1,000, default 50,000. Each takes about 100 bytes.
    pub fn dedup_capacity(self, hashes: usize) -> Self {
        Self { dedup_capacity: hashes, ..self }
    }

    /// How far our clock may be from the clocks of the nodes. The time ranges of Store queries are
    /// widened by this, and by the 20 s by which Stores allow a timestamp to be off. At most an
    /// hour, default 15 s.
    pub fn clock_skew(self, skew: Duration) -> Self {
        Self { clock_skew: skew, ..self }
    }

    /// Whether the client joins the gossipsub mesh of each shard that it sends or subscribes on, in
    /// place of using Filter. It then forwards all of that shard's traffic. Default: off.
    pub fn relay(self, on: bool) -> Self {
        Self { relay: on, ..self }
    }

    /// In relay mode, how many peers a shard's mesh needs before a message is published there. With
    /// fewer it goes by LightPush, or waits. 1 to 4, default 1.
    pub fn min_relay_peers(self, peers: usize) -> Self {
        Self { min_relay_peers: peers, ..self }
    }

    /// Discards this fraction of the messages that subscriptions would deliver, to test whether an
    /// application copes with loss. The client's seed decides which are discarded, and recovery
    /// does not bring them back. 0 to 1, default 0.
    pub fn drop_rate(self, share: f64) -> Self {
        // A negative share or NaN becomes a value that `check` refuses.
        let drops_per_million =
            if share >= 0.0 { (share * f64::from(MILLION)) as u32 } else { u32::MAX };
        Self { drops_per_million, ..self }
    }

    /// Whether the client starts in [low-power mode](crate::Client::set_low_power). Default: off.
    pub fn low_power(self, on: bool) -> Self {
        Self { low_power: on, ..self }
    }

    /// Returns the value of the [`Self::low_power`] setting.
    pub fn get_low_power(&self) -> bool {
        self.low_power
    }

    /// Returns the value of the [`Self::relay`] setting.
    pub fn get_relay(&self) -> bool {
        self.relay
    }

    /// Returns the value of the [`Self::fixed_identity`] setting.
    pub fn get_fixed_identity(&self) -> bool {
        self.fixed_identity
    }

    /// Returns the value of the [`Self::resends`] setting.
    pub fn get_resends(&self) -> bool {
        self.resends
    }

    /// Returns the value of the [`Self::drop_rate`] setting.
    pub fn get_drop_rate(&self) -> f64 {
        f64::from(self.drops_per_million) / f64::from(MILLION)
    }

    /// Returns the value of the [`Self::pool_size`] setting.
    pub fn get_pool_size(&self) -> usize {
        self.pool_size
    }

    /// Returns the value of the [`Self::proofs`] setting.
    pub fn get_proofs(&self) -> bool {
        self.proofs
    }

    /// Returns the value of the [`Self::allowance`] setting.
    pub fn get_allowance(&self) -> Option<&Allowance> {
        self.allowance.as_ref()
    }

    /// Returns the value of the [`Self::min_relay_peers`] setting.
    pub fn get_min_relay_peers(&self) -> usize {
        self.min_relay_peers
    }

    /// Returns the value of the [`Self::max_connections`] setting.
    pub fn get_max_connections(&self) -> usize {
        self.max_connections
    }

    /// Returns the value of the [`Self::retries`] setting.
    pub fn get_retries(&self) -> bool {
        self.retries
    }

    /// Returns the value of the [`Self::confirmation`] setting.
    pub fn get_confirmation(&self) -> bool {
        self.confirmation
    }

    /// Returns the value of the [`Self::restamping`] setting.
    pub fn get_restamping(&self) -> bool {
        self.restamping
    }

    /// Returns the value of the [`Self::time_to_live`] setting.
    pub fn get_time_to_live(&self) -> Duration {
        self.time_to_live
    }

    /// Returns the value of the [`Self::own_messages`] setting.
    pub fn get_own_messages(&self) -> bool {
        self.own_messages
    }

    /// Returns the value of the [`Self::dedup_capacity`] setting.
    pub fn get_dedup_capacity(&self) -> usize {
        self.dedup_capacity
    }

    /// Returns the value of the [`Self::clock_skew`] setting.
    pub fn get_clock_skew(&self) -> Duration {
        self.clock_skew
    }

    /// Returns the value of the [`Self::outbox_capacity`] setting.
    pub fn get_outbox_capacity(&self) -> (usize, usize) {
        (self.outbox_messages, self.outbox_bytes)
    }

    /// Returns the value of the [`Self::subscription_capacity`] setting.
    pub fn get_subscription_capacity(&self) -> (usize, usize) {
        (self.subscription_messages, self.subscription_bytes)
    }

    /// How far the timestamp of a stored message can be from what our clock showed when it arrived.
    pub(crate) fn timestamp_margin(&self) -> Duration {
        WakuMessage::STAMP_TOLERANCE + self.clock_skew
    }

    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        const LARGE: u64 = 1 << 30;
        let count = |name, value: usize, allowed| ConfigError::check(name, value as u64, allowed);
        self.network.check()?;
        self.discovery.check()?;
        self.check_transports()?;
        count("the number of peers", self.peers.len(), 0..=MAX_KNOWN_PEERS as u64)?;
        count("pool_size", self.pool_size, 1..=8)?;
        count("max_connections", self.max_connections, 1..=32)?;
        count("outbox_capacity in messages", self.outbox_messages, 1..=LARGE)?;
        count("outbox_capacity in bytes", self.outbox_bytes, 1..=LARGE)?;
        count("subscription_capacity in messages", self.subscription_messages, 1..=LARGE)?;
        count("subscription_capacity in bytes", self.subscription_bytes, 1..=LARGE)?;
        count("dedup_capacity", self.dedup_capacity, 1000..=LARGE)?;
        ConfigError::check("clock_skew in s", self.clock_skew.as_secs(), 0..=3600)?;
        count("min_relay_peers", self.min_relay_peers, 1..=FULL_MESH as u64)?;
        ConfigError::check(
            "drop_rate in millionths",
            self.drops_per_million.into(),
            0..=MILLION.into(),
        )?;
        if self.relay && self.is_known_to_need_proofs() {
            return Err(ConfigError::RelayNeedsProofs);
        }
        self.allowance.as_ref().map_or(Ok(()), Allowance::check)?;
        check_time_to_live(self.time_to_live)
    }

    /// A preset speaks for its whole cluster, since nwaku applies it to any node with that id.
    fn is_known_to_need_proofs(&self) -> bool {
        let is_on_cluster_of = |it: &Preset| it.network().cluster_id() == self.network.cluster_id();
        self.proofs
            || self.discovery.needs_proofs()
            || (self.knows_clusters_with_proofs
                && Preset::ALL.iter().any(|it| it.needs_proofs() && is_on_cluster_of(it)))
    }
}

pub(crate) fn check_time_to_live(time: Duration) -> Result<(), ConfigError> {
    ConfigError::check("time_to_live in ms", millis(time), 1..=millis(MAX_TIME_TO_LIVE))
}
