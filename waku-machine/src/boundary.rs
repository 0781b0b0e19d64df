//! The commands and events that pass between a machine and the network. Most are about connections
//! and streams. The rest are about DNS lookups, RLN proofs and gossipsub.
//!
//! A stream is gone once it has been reset, has failed, has lost its connection, or has been
//! finished by both sides. A connection is gone after [`Command::Disconnect`] or [`Event::Closed`].
//! The machine and the adapter both ignore anything that refers to a stream or connection that is
//! gone.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use waku_proto::{Bytes, PeerAddress, PeerId, Protocol, PubsubTopic, WakuMessage};

use crate::relay::{RelayCommand, RelayEvent};
use crate::rln::ProofRequest;

/// Identifies a connection or a dial. An id is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ConnectionId(u64);

impl ConnectionId {
    /// Makes the id of a connection that the machine did not dial. The adapter must not have used
    /// `number` before.
    pub const fn inbound(number: u64) -> Self {
        Self(number << 1 | 1)
    }

    /// The lowest bit keeps the machine's ids apart from the adapter's.
    pub(crate) const fn outbound(number: u64) -> Self {
        Self(number << 1)
    }

    pub(crate) const fn is_inbound(self) -> bool {
        self.0 & 1 == 1
    }
}

/// Identifies one stream of one connection. An id is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StreamId(ConnectionId, u64);

impl StreamId {
    /// Makes the id of a stream that the peer opened. The adapter must not have used `number`
    /// before on `connection`.
    pub const fn inbound(connection: ConnectionId, number: u64) -> Self {
        Self(connection, number << 1 | 1)
    }

    pub(crate) const fn outbound(connection: ConnectionId, number: u64) -> Self {
        Self(connection, number << 1)
    }

    pub(crate) const fn is_inbound(self) -> bool {
        self.1 & 1 == 1
    }

    /// Every id that a stream of `connection` can have.
    pub(crate) const fn all(connection: ConnectionId) -> core::ops::RangeInclusive<Self> {
        Self(connection, 0)..=Self(connection, u64::MAX)
    }

    /// The connection that carries the stream.
    pub const fn connection(self) -> ConnectionId {
        self.0
    }
}

/// Identifies a DNS lookup or a request for an RLN proof. An id is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ErrandId(u64);

impl ErrandId {
    pub(crate) const fn lookup(number: u64) -> Self {
        Self(number << 1)
    }

    pub(crate) const fn proof(number: u64) -> Self {
        Self(number << 1 | 1)
    }
}

/// Identifies one of our libp2p key pairs, which only the adapter holds. The adapter uses the same
/// key for equal identities, and unrelated keys for different ones. It derives the keys from the
/// operating system's randomness, so an identity reveals nothing about its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Identity(pub(crate) u64);

impl Identity {
    /// The identity as bytes, from which an adapter can derive the key with a secret of its own.
    pub const fn to_bytes(self) -> [u8; 8] {
        self.0.to_be_bytes()
    }
}

/// What a machine wants the network to do. An adapter carries these out in order, and adds no
/// timeout or retry of its own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Command {
    /// Connect to a peer, and answer with [`Event::Connected`] or [`Event::Closed`].
    Dial {
        /// The id by which later commands and events refer to the new connection.
        connection: ConnectionId,
        /// The address to dial, and the peer id that the node there must authenticate as.
        address: PeerAddress,
        /// The key to use for Noise, and in the answer to the peer's identify request.
        identity: Identity,
    },
    /// Drop a connection with all its streams, or give up a dial, without waiting for the peer.
    Disconnect {
        /// The connection to drop, or the dial to give up.
        connection: ConnectionId,
    },
    /// Open a stream. Writes may follow at once; the adapter holds them until it can send them.
    Open {
        /// The id for the new stream, which also says which connection to open it on.
        stream: StreamId,
        /// The only protocol to offer in the negotiation.
        protocol: Protocol,
    },
    /// Write bytes to a stream and flush it. Answer with [`Event::Written`] once they have left the
    /// adapter's buffer.
    Write {
        /// The stream to write to.
        stream: StreamId,
        /// The bytes to write, which already include any length prefix.
        bytes: Bytes,
    },
    /// Close our half of a stream after all earlier writes, and go on reading.
    Finish {
        /// The stream on which we have nothing more to write.
        stream: StreamId,
    },
    /// Drop the stream, and whatever is not yet written. This also refuses an inbound stream.
    Reset {
        /// The stream to drop.
        stream: StreamId,
    },
    /// Look up TXT records, and answer with [`Event::Resolved`]. Only a client that reads a DNS
    /// tree gives this command.
    Resolve {
        /// The id to put in the answer.
        errand: ErrandId,
        /// The fully qualified domain name to look up.
        name: String,
    },
    /// Have the application make an RLN proof, and answer with [`Event::Proved`]. Only a client
    /// with [`Config::proofs`](crate::Config::proofs) gives this command.
    Prove {
        /// The id to put in the answer.
        errand: ErrandId,
        /// The pubsub topic on which the message will be published.
        topic: PubsubTopic,
        /// The message that needs the proof. Its timestamp is already set.
        message: Box<WakuMessage>,
    },
    /// Cancel a DNS lookup or a request for a proof. Neither needs an answer any more.
    Abandon {
        /// The id from the [`Command::Resolve`] or [`Command::Prove`] to cancel.
        errand: ErrandId,
    },
    /// Pass a command to gossipsub. Only a client with [`Config::relay`](crate::Config::relay)
    /// gives this command.
    Relay(RelayCommand),
    /// As [`Command::Prove`], and in place of it, for a client with a
    /// [`Config::allowance`](crate::Config::allowance). Answer with [`Event::Proved`] or
    /// [`Event::ProofFailed`].
    ProveWithId {
        /// The id to put in the answer.
        errand: ErrandId,
        /// The message, with the epoch and the message id to use.
        request: Box<ProofRequest>,
    },
}

/// What the network did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Event {
    /// A connection is ready for streams.
    Connected {
        /// The id from [`Command::Dial`], or a new one from [`ConnectionId::inbound`].
        connection: ConnectionId,
        /// The peer id that the other side authenticated as.
        peer: PeerId,
    },
    /// A dial failed or a connection ended. Its streams need no events of their own.
    Closed {
        /// The connection that ended, or the dial that failed.
        connection: ConnectionId,
        /// Why the connection ended or the dial failed.
        cause: CloseCause,
    },
    /// The peer opened a stream. Identify streams are not reported: the adapter holds the key, so
    /// it answers them itself.
    Incoming {
        /// A new id from [`StreamId::inbound`].
        stream: StreamId,
        /// The protocol that was negotiated for the stream.
        protocol: Protocol,
    },
    /// A stream from [`Command::Open`] is ready for writes. Its negotiation may still fail.
    Opened {
        /// The stream that is ready.
        stream: StreamId,
    },
    /// Bytes arrived on a stream. They may be split at any point.
    Received {
        /// The stream that received these bytes.
        stream: StreamId,
        /// The bytes as the peer wrote them, including any length prefix.
        bytes: Bytes,
    },
    /// The bytes of one [`Command::Write`] have left the adapter's buffer.
    Written {
        /// The stream that the bytes were written to.
        stream: StreamId,
        /// How many bytes were written.
        len: usize,
    },
    /// The peer closed its half of a stream. We can still write.
    Ended {
        /// The stream on which the peer has nothing more to write.
        stream: StreamId,
    },
    /// A stream failed, and is gone.
    Failed {
        /// The stream that failed.
        stream: StreamId,
        /// Why the stream failed.
        error: StreamError,
    },
    /// The answer to [`Command::Resolve`].
    Resolved {
        /// The id from the command.
        errand: ErrandId,
        /// The TXT records, each with its strings joined, or the reason why the lookup failed. A
        /// name that does not exist gives an empty list.
        texts: Result<Vec<String>, String>,
    },
    /// The answer to [`Command::Prove`].
    Proved {
        /// The id from the command.
        errand: ErrandId,
        /// The encoded proof, of 1 to 500 bytes. `None`, or any other length, fails the send.
        proof: Option<Bytes>,
    },
    /// An event from gossipsub, for a client with [`Config::relay`](crate::Config::relay).
    Relay(RelayEvent),
    /// Bytes have arrived on a connection, but the muxer has not yet handed them to a stream.
    ///
    /// nwaku sends up to 256,000 bytes as one frame, and the muxer holds a frame back until it is
    /// whole. On a slow link this event is then the only sign that the peer is alive and that a
    /// response is on its way. The same bytes are reported again in [`Event::Received`]. An adapter
    /// that cannot see beneath its muxer never sends this, and gets smaller Store pages.
    Arriving {
        /// The connection on which they arrived.
        connection: ConnectionId,
        /// How many bytes have arrived since the last event of this kind, or the last stream data.
        len: usize,
    },
    /// The prover cannot make the proof that it was asked for. This fails the send.
    ProofFailed {
        /// The id from the command.
        errand: ErrandId,
        /// What went wrong, for the send's [`Failure`](crate::Failure).
        reason: String,
    },
}

/// Why a connection is gone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum CloseCause {
    /// The peer closed the connection cleanly, so it knows that the connection is gone.
    ByPeer,
    /// The connection was refused, was reset or broke, as the text says. The peer may still
    /// consider it open.
    Error(String),
    /// The dial reached a node that authenticated as this peer, and not as the one in the address.
    OtherPeer(PeerId),
    /// The dial reached a node whose TLS certificate no trusted authority has issued.
    UntrustedCertificate,
}

/// Why a stream is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum StreamError {
    /// The peer refused the protocol, and so has not acted on anything that was written.
    Unsupported,
    /// The stream was reset, or broke.
    Reset,
}
