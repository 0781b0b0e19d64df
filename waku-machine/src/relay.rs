//! What passes between a machine and gossipsub: whole messages.

use serde::{Deserialize, Serialize};
use waku_proto::{Bytes, PeerId, PubsubTopic};

/// Names one [`RelayCommand::Publish`]. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PublishId(pub(crate) u64);

/// Names one [`RelayEvent::Received`] until its verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ReceivedId(u64);

impl ReceivedId {
    /// The adapter's name for a message. `number` must be new.
    pub const fn new(number: u64) -> Self {
        Self(number)
    }
}

/// What a machine wants gossipsub to do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum RelayCommand {
    /// Subscribe.
    Join {
        /// To what.
        topic: PubsubTopic,
    },
    /// Unsubscribe.
    Leave {
        /// From what.
        topic: PubsubTopic,
    },
    /// Publish, and answer with [`RelayEvent::Published`]. The message is not reported back as
    /// received.
    Publish {
        /// The name for the answer.
        id: PublishId,
        /// Where. The machine need not have joined it.
        topic: PubsubTopic,
        /// An encoded message.
        data: Bytes,
    },
    /// The one answer to a [`RelayEvent::Received`].
    Verdict {
        /// Which message.
        id: ReceivedId,
        /// What becomes of it.
        verdict: Verdict,
    },
}

/// What gossipsub did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum RelayEvent {
    /// A message that is not in the seen cache arrived. It is held until its verdict.
    Received {
        /// The name for the verdict.
        id: ReceivedId,
        /// Who forwarded it.
        peer: PeerId,
        /// Where.
        topic: PubsubTopic,
        /// What should be an encoded message.
        data: Bytes,
    },
    /// The one answer to a [`RelayCommand::Publish`].
    Published {
        /// Which.
        id: PublishId,
        /// How many peers it went to.
        result: Result<u32, PublishError>,
    },
    /// The size of a topic's mesh changed.
    Mesh {
        /// Which.
        topic: PubsubTopic,
        /// The new size.
        peers: usize,
    },
}

/// What becomes of a received message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    /// Forward it.
    Accept,
    /// Drop it, and hold nothing against the peer.
    Ignore,
    /// Drop it, and lower the peer's score.
    Reject,
}

/// Why a message went to nobody.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum PublishError {
    /// No connected peer has joined the topic.
    NoPeers,
    /// The same bytes are in the seen cache.
    Duplicate,
    /// It does not fit in a gossipsub frame.
    TooLarge,
    /// The queue of every peer is full.
    Congested,
}
