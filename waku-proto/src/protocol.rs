//! The stream protocols, and how much each may send in one frame.

use core::fmt;

/// What nwaku reads on Filter streams. It leaves room for a message of 1 MiB.
const MESSAGE_FRAME: usize = 1_601_536;
/// What nwaku reads of a Filter response.
const SMALL_FRAME: usize = 65_536;
/// All 1,024 shards in both encodings take under 5 KiB. nwaku itself reads only 1 KiB.
const METADATA_FRAME: usize = 8_192;
/// A full page of the largest default messages is about 15.4 MB.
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
    /// Cluster and shards.
    Metadata,
    /// Publishing through a node.
    LightPushV3,
    /// The older LightPush, and the only one in go-waku.
    LightPushV2,
    /// Managing a Filter subscription.
    FilterSubscribe,
    /// Messages from a Filter node. A stream carries any number, and none is answered.
    FilterPush,
    /// Stored messages.
    Store,
    /// Records of other nodes.
    PeerExchange,
    /// Gossipsub. Its streams are the adapter's; a machine only learns whether a peer offers it.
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

    /// The id that is negotiated.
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
