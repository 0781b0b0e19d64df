//! The commands and events that pass between a machine and gossipsub. They carry whole messages,
//! and the adapter handles gossipsub's streams.

use serde::{Deserialize, Serialize};
use waku_proto::{Bytes, PeerId, PubsubTopic};

/// Identifies one [`RelayCommand::Publish`]. An id is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PublishId(pub(crate) u64);

/// Identifies the message of one [`RelayEvent::Received`] until its verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ReceivedId(u64);

impl ReceivedId {
    /// Makes the id of a received message. The adapter must not have used `number` before.
    pub const fn new(number: u64) -> Self {
        Self(number)
    }
}

/// What a machine wants gossipsub to do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum RelayCommand {
    /// Subscribe to a pubsub topic.
    Join {
        /// The pubsub topic whose mesh to join.
        topic: PubsubTopic,
    },
    /// Unsubscribe from a pubsub topic.
    Leave {
        /// The pubsub topic whose mesh to leave.
        topic: PubsubTopic,
    },
    /// Publish a message, and answer with [`RelayEvent::Published`]. The message is not reported
    /// back as received.
    Publish {
        /// The id to put in the answer.
        id: PublishId,
        /// The pubsub topic to publish on. The machine need not have joined it.
        topic: PubsubTopic,
        /// The encoded Waku message.
        data: Bytes,
    },
    /// Report the result of validating a message. Each [`RelayEvent::Received`] gets exactly one.
    Verdict {
        /// The id with which the message was received.
        id: ReceivedId,
        /// Whether to forward the message or to drop it.
        verdict: Verdict,
    },
}

/// What gossipsub did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum RelayEvent {
    /// A message arrived that is not in gossipsub's seen cache. Gossipsub holds it back until the
    /// machine gives a [`RelayCommand::Verdict`].
    Received {
        /// The id to put in the verdict.
        id: ReceivedId,
        /// The peer that forwarded the message to us.
        peer: PeerId,
        /// The pubsub topic on which the message arrived.
        topic: PubsubTopic,
        /// The message's bytes. They have not been checked to be a Waku message.
        data: Bytes,
    },
    /// The result of a [`RelayCommand::Publish`]. Each gets exactly one.
    Published {
        /// The id from the command.
        id: PublishId,
        /// How many peers the message was sent to, or why it was sent to none.
        result: Result<u32, PublishError>,
    },
    /// The size of a topic's mesh changed.
    Mesh {
        /// The pubsub topic whose mesh changed.
        topic: PubsubTopic,
        /// How many peers the mesh has now.
        peers: usize,
    },
}

/// The result of validating a received message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    /// Forward the message to other peers.
    Accept,
    /// Drop the message without lowering the score of the peer that sent it.
    Ignore,
    /// Drop the message, and lower the score of the peer that sent it.
    Reject,
}

/// Why a message was not sent to any peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum PublishError {
    /// No connected peer has joined the topic.
    NoPeers,
    /// The same bytes are in the seen cache.
    Duplicate,
    /// The message does not fit in a gossipsub frame.
    TooLarge,
    /// The queue of every peer is full.
    Congested,
}
