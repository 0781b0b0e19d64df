//! The stream protocols, and how much each may send in one frame.

use core::fmt;

/// nwaku's limit on a frame of a Filter stream. It leaves room for a message of 1 MiB.
const MESSAGE_FRAME: usize = 1_601_536;
/// nwaku's limit on a Filter response.
const SMALL_FRAME: usize = 65_536;
/// All 1,024 shards in both encodings take under 5 KiB. nwaku itself reads only 1 KiB.
const METADATA_FRAME: usize = 8_192;
/// A full Store page of messages of the default maximum size is about 15.4 MB.
const PAGE_FRAME: usize = 16 << 20;

/// A protocol that a stream can be opened for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Protocol {
    /// libp2p's identify. It has no request: the listener writes one frame.
    Identify,
    /// libp2p's ping: [`Protocol::PING_LEN`] bytes are echoed, without a length prefix.
    Ping,
    /// Waku's Metadata, by which peers tell each other their cluster and shards.
    Metadata,
    /// LightPush version 3, by which a client asks a node to publish a message.
    LightPushV3,
    /// LightPush version 2, the only version that go-waku has.
    LightPushV2,
    /// The half of Filter by which a client changes or pings its subscription.
    FilterSubscribe,
    /// The half of Filter by which a node pushes messages to a subscriber. A stream carries any
    /// number of pushes, and none is answered.
    FilterPush,
    /// Store version 3, by which a client queries the messages that a node has kept.
    Store,
    /// Peer exchange, by which a client asks a node for the records of other nodes.
    PeerExchange,
    /// Relay, which is gossipsub. The adapter handles its streams, and a machine only learns
    /// whether a peer offers it.
    Relay,
}

impl Protocol {
    /// Every protocol.
    pub const ALL: &[Self] = &[
        Self::Identify,
        Self::Ping,
        Self::Metadata,
        Self::LightPushV3,
        Self::LightPushV2,
        Self::FilterSubscribe,
        Self::FilterPush,
        Self::Store,
        Self::PeerExchange,
        Self::Relay,
    ];

    /// The size of a ping and of its echo.
    pub const PING_LEN: usize = 32;

    /// The protocol id that multistream-select negotiates.
    pub const fn id(self) -> &'static str {
        match self {
            Self::Identify => "/ipfs/id/1.0.0",
            Self::Ping => "/ipfs/ping/1.0.0",
            Self::Metadata => "/vac/waku/metadata/1.0.0",
            Self::LightPushV3 => "/vac/waku/lightpush/3.0.0",
            Self::LightPushV2 => "/vac/waku/lightpush/2.0.0-beta1",
            Self::FilterSubscribe => "/vac/waku/filter-subscribe/2.0.0-beta1",
            Self::FilterPush => "/vac/waku/filter-push/2.0.0-beta1",
            Self::Store => "/vac/waku/store-query/3.0.0",
            Self::PeerExchange => "/vac/waku/peer-exchange/2.0.0-alpha1",
            Self::Relay => "/vac/waku/relay/2.0.0",
        }
    }

    /// The protocol with exactly this id.
    pub fn from_id(id: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|protocol| protocol.id() == id)
    }

    /// The longest frame to accept from the side that opened the stream.
    pub const fn max_request_len(self) -> usize {
        match self {
            Self::Identify | Self::Relay => 0,
            Self::Ping => Self::PING_LEN,
            Self::Metadata => METADATA_FRAME,
            Self::Store | Self::PeerExchange => SMALL_FRAME,
            Self::LightPushV3 | Self::LightPushV2 | Self::FilterSubscribe | Self::FilterPush => {
                MESSAGE_FRAME
            }
        }
    }

    /// The longest frame to accept from the side that accepted the stream.
    pub const fn max_response_len(self) -> usize {
        match self {
            Self::FilterPush | Self::Relay => 0,
            Self::Ping => Self::PING_LEN,
            Self::Metadata => METADATA_FRAME,
            Self::Store => PAGE_FRAME,
            Self::PeerExchange => SMALL_FRAME,
            Self::Identify | Self::LightPushV3 | Self::LightPushV2 | Self::FilterSubscribe => {
                SMALL_FRAME
            }
        }
    }
}

impl AsRef<str> for Protocol {
    fn as_ref(&self) -> &str {
        self.id()
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.id())
    }
}
