//! What the application is told about peers.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::{PeerAddress, PeerId, Protocol, PubsubTopic, Status};

/// How much of a peer's own words is kept.
const MAX_TEXT_CHARS: usize = 200;

/// A job that peers do for us.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Service {
    /// Publishing, in either version.
    LightPush,
    /// Live messages.
    Filter,
    /// Stored messages.
    Store,
    /// Gossipsub, in relay mode.
    Relay,
}

impl Service {
    /// Those that have a pool and a standing. Gossipsub chooses and judges its own peers.
    pub(crate) const ALL: [Self; 3] = [Self::LightPush, Self::Filter, Self::Store];

    pub(crate) fn of(protocol: Protocol) -> Option<Self> {
        match protocol {
            Protocol::LightPushV3 | Protocol::LightPushV2 => Some(Self::LightPush),
            Protocol::FilterSubscribe | Protocol::FilterPush => Some(Self::Filter),
            Protocol::Store => Some(Self::Store),
            _ => None,
        }
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// What went wrong with a peer. Its own words are escaped when this is displayed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum PeerFailure {
    /// The dial failed, or the connection broke.
    #[error("{}", .0.escape_debug())]
    Connection(String),
    /// The connection ended, or we gave up on it.
    #[error("the connection was lost")]
    Disconnected,
    /// The dial, or the exchange of Metadata after it, took too long.
    #[error("it did not complete the connection in time")]
    Unreachable,
    /// Three pings in a row went unanswered.
    #[error("it stopped answering pings")]
    Silent,
    /// Its Metadata names this cluster, or none.
    #[error("{}", match .0 {
        Some(cluster) => alloc::format!("it is on another cluster, {cluster}"),
        None => "it names no cluster".into(),
    })]
    OtherCluster(Option<u32>),
    /// It answered with a failure.
    #[error("it answered {status}: {description:?}")]
    #[non_exhaustive]
    Refused {
        /// The code.
        status: Status,
        /// The start of its own words.
        description: String,
    },
    /// It did not answer in time.
    #[error("it did not answer in time")]
    TimedOut,
    /// It closed the stream without an answer.
    #[error("it closed the stream without an answer")]
    Unanswered,
    /// It refused the protocol.
    #[error("it does not offer the protocol")]
    Unsupported,
    /// It sent a frame that is oversized, truncated or undecodable.
    #[error("it sent a malformed frame")]
    Malformed,
    /// It accepted a message that did not reach the network.
    #[error("it accepted a message and did not relay it")]
    Discarded,
    /// It did not push messages that others delivered.
    #[error("it did not push messages that other peers had")]
    MissedPushes,
    /// It kept pushing messages for which we have no subscription.
    #[error("it kept pushing messages that were not asked for")]
    StrayPushes,
    /// Its pages were out of order, endless, or at odds with the query.
    #[error("its Store results do not fit the query")]
    BadPage,
    /// The node at its address proved this other id.
    #[error("another peer is there: {0}")]
    OtherPeer(PeerId),
    /// No trusted authority has issued its TLS certificate.
    #[error("its certificate is not trusted: no known authority has issued it")]
    UntrustedCertificate,
}

impl PeerFailure {
    pub(crate) fn refused(status: Status, description: Option<&str>) -> Self {
        let description = description.unwrap_or_default().chars().take(MAX_TEXT_CHARS).collect();
        Self::Refused { status, description }
    }

    pub(crate) fn status(&self) -> Option<Status> {
        if let Self::Refused { status, .. } = self { Some(*status) } else { None }
    }
}

/// How we first heard of a peer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// The user named it, by address or by record.
    #[default]
    User,
    /// It is a fixed address of the preset.
    Preset,
    /// It is in the DNS tree at this domain.
    Tree(String),
    /// This peer gave us its record.
    Exchange(PeerId),
    /// It worked in an earlier run.
    Saved,
    /// It dialled us, in relay mode.
    Inbound,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User => f.write_str("the user"),
            Self::Preset => f.write_str("the preset"),
            Self::Tree(domain) => write!(f, "the tree at {domain}"),
            Self::Exchange(peer) => write!(f, "peer exchange with {peer}"),
            Self::Saved => f.write_str("the saved state"),
            Self::Inbound => f.write_str("its own dial"),
        }
    }
}

/// How far our connection to a peer has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum PeerState {
    /// There is none; see [`PeerInfo::last_failure`].
    Disconnected,
    /// It is being dialled, or has not yet said what it offers.
    Connecting,
    /// It is on our cluster and takes requests.
    Ready,
}

/// A snapshot of one known peer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PeerInfo {
    /// Who.
    pub id: PeerId,
    /// Where it can be dialled.
    pub addresses: Vec<PeerAddress>,
    /// How we first heard of it.
    pub origin: Origin,
    /// Whether it may serve a shard in use, going by its Metadata or else its record.
    pub is_suitable: bool,
    /// How far the connection has come.
    pub state: PeerState,
    /// What it offers, while it is ready.
    pub protocols: Vec<Protocol>,
    /// The shards that it relays, while it is ready.
    pub shards: Vec<u16>,
    /// Smoothed, while it is ready.
    pub round_trip: Option<Duration>,
    /// The pools that it is in, and the shards on which it can relay with us.
    pub roles: Vec<(PubsubTopic, Service)>,
    /// The last thing that went wrong with it.
    pub last_failure: Option<PeerFailure>,
}
