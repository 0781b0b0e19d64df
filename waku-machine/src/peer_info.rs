//! What the application is told about peers.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::{PeerAddress, PeerId, Protocol, PubsubTopic, Status, lightpush};

/// How many characters are kept of the description in a peer's error response. That is enough for a
/// sentence, and keeps a peer from filling our memory or the application's log.
const MAX_TEXT_CHARS: usize = 200;

/// A service that peers provide to the client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Service {
    /// The peer publishes our messages for us, by version 2 or 3 of LightPush.
    LightPush,
    /// The peer pushes new messages to us, on the content topics that we subscribe to.
    Filter,
    /// The peer answers queries for the messages that it has stored.
    Store,
    /// The peer exchanges messages with us by gossipsub. This is used only in relay mode.
    Relay,
}

impl Service {
    /// The services for which we keep pools and reputations. Relay is not among them, since
    /// gossipsub chooses and judges its own peers.
    pub(crate) const ALL: [Self; 3] = [Self::LightPush, Self::Filter, Self::Store];

    /// The one of [`Self::ALL`] that `protocol` belongs to, if any.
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

/// What went wrong with a peer. Any text that came from the peer is escaped when this is displayed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum PeerFailure {
    /// The dial failed or the connection broke, for the reason that the text gives.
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
    /// The peer is not on our cluster. This is the cluster that its Metadata names, if it names
    /// one.
    #[error("{}", match .0 {
        Some(cluster) => alloc::format!("it is on another cluster, {cluster}"),
        None => "it names no cluster".into(),
    })]
    OtherCluster(Option<u32>),
    /// The peer answered a request with an error status.
    #[error("it answered {status}: {description:?}")]
    #[non_exhaustive]
    Refused {
        /// The status code of the response.
        status: Status,
        /// The first 200 characters of the peer's description of the error.
        description: String,
    },
    /// The peer did not answer a request in time.
    #[error("it did not answer in time")]
    TimedOut,
    /// The peer closed the stream of a request without an answer.
    #[error("it closed the stream without an answer")]
    Unanswered,
    /// The peer refused to open a stream for the protocol.
    #[error("it does not offer the protocol")]
    Unsupported,
    /// The peer sent a frame that is oversized, truncated or undecodable.
    #[error("it sent a malformed frame")]
    Malformed,
    /// The peer accepted a message by LightPush that did not reach the network.
    #[error("it accepted a message and did not relay it")]
    Discarded,
    /// The peer did not push messages to us that other peers delivered.
    #[error("it did not push messages that other peers had")]
    MissedPushes,
    /// The peer kept pushing messages for which we have no subscription.
    #[error("it kept pushing messages that were not asked for")]
    StrayPushes,
    /// The pages of the peer's Store were out of order, endless, or at odds with the query.
    #[error("its Store results do not fit the query")]
    BadPage,
    /// The node at the peer's address authenticated itself with this other id.
    #[error("another peer is there: {0}")]
    OtherPeer(PeerId),
    /// No trusted authority has issued the peer's TLS certificate.
    #[error("its certificate is not trusted: no known authority has issued it")]
    UntrustedCertificate,
}

impl PeerFailure {
    /// Makes a [`Self::Refused`], and cuts a long description short.
    pub(crate) fn refused(status: Status, description: Option<&str>) -> Self {
        let description = description.unwrap_or_default().chars().take(MAX_TEXT_CHARS).collect();
        Self::Refused { status, description }
    }

    /// The status code, if the peer answered with an error.
    pub(crate) fn status(&self) -> Option<Status> {
        if let Self::Refused { status, .. } = self { Some(*status) } else { None }
    }

    /// Whether the peer has refused a message because its RLN proof is missing or wrong.
    pub(crate) fn is_about_proof(&self) -> bool {
        let Self::Refused { status: Status::InvalidMessage, description } = self else {
            return false;
        };
        lightpush::is_about_rln(description)
    }
}

/// How we first heard of a peer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Origin {
    /// The user named it, by address or by record.
    #[default]
    User,
    /// It is one of the fixed addresses of the preset, or of the network description.
    Preset,
    /// It is in the DNS tree at this domain.
    Tree(String),
    /// The peer with this id gave us its record, by peer exchange.
    Exchange(PeerId),
    /// It worked in an earlier run, and was saved in storage.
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
    /// There is no connection. If one has failed, [`PeerInfo::last_failure`] says why.
    Disconnected,
    /// The peer is being dialled, or has not yet said what it offers.
    Connecting,
    /// The peer is connected, is on our cluster and takes requests.
    Ready,
}

/// A snapshot of one known peer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PeerInfo {
    /// The peer's libp2p id.
    pub id: PeerId,
    /// The addresses at which it can be dialled. There are none if we know it only from its own
    /// dial.
    pub addresses: Vec<PeerAddress>,
    /// How we first heard of it.
    pub origin: Origin,
    /// Whether it may serve a shard in use, going by its Metadata or else by its node record.
    pub is_suitable: bool,
    /// How far our connection to it has come.
    pub state: PeerState,
    /// The protocols that it offers and that we may use it for. This is empty unless it is ready.
    pub protocols: Vec<Protocol>,
    /// The indexes of the shards that it relays. This is empty unless it is ready.
    pub shards: Vec<u16>,
    /// The smoothed round-trip time of its connection. This is `None` unless it is ready.
    pub round_trip: Option<Duration>,
    /// The shard and service of each pool that it is in. A shard on which it can relay with us is
    /// listed with [`Service::Relay`].
    pub roles: Vec<(PubsubTopic, Service)>,
    /// The last thing that went wrong with it.
    pub last_failure: Option<PeerFailure>,
}
