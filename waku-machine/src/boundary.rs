//! What passes between a machine and the network: connections and streams, and the two errands
//! that need neither.
//!
//! A stream is gone once it has been reset, has failed, has lost its connection, or has been
//! finished by both sides. A connection is gone after [`Command::Disconnect`] or
//! [`Event::Closed`]. Either side ignores whatever names a stream or connection that is gone.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use waku_proto::{Bytes, PeerAddress, PeerId, Protocol, PubsubTopic, WakuMessage};

use crate::relay::{RelayCommand, RelayEvent};

/// Names one connection or one attempt at it. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ConnectionId(u64);

impl ConnectionId {
    /// The adapter's name for a connection that the machine did not dial. `number` must be new.
    pub const fn inbound(number: u64) -> Self {
        Self(number << 1 | 1)
    }

    pub(crate) const fn outbound(number: u64) -> Self {
        Self(number << 1)
    }

    pub(crate) const fn is_inbound(self) -> bool {
        self.0 & 1 == 1
    }
}

/// Names one stream of one connection. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StreamId(ConnectionId, u64);

impl StreamId {
    /// The adapter's name for a stream that the peer opened. `number` must be new on `connection`.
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

    /// The connection that carries it.
    pub const fn connection(self) -> ConnectionId {
        self.0
    }
}

/// Names one DNS lookup, or one request for a proof. Never reused.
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

/// Names a key pair of ours. The adapter uses the same key for equal names and unrelated keys for
/// different ones. It draws them from the operating system, so the name reveals nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Identity(pub(crate) u64);

impl Identity {
    /// The name as bytes, from which an adapter can derive the key with a secret of its own.
    pub const fn to_bytes(self) -> [u8; 8] {
        self.0.to_be_bytes()
    }
}

/// What a machine wants the network to do. An adapter carries these out in order, and adds no
/// timeout or retry of its own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Command {
    /// Connect, and answer with [`Event::Connected`] or [`Event::Closed`].
    Dial {
        /// The name for the new connection.
        connection: ConnectionId,
        /// Where to, and who must be there.
        address: PeerAddress,
        /// Our key for Noise, and for the answer to the peer's identify request.
        identity: Identity,
    },
    /// Drop a connection with all its streams, or give up a dial, without waiting for the peer.
    Disconnect {
        /// Which.
        connection: ConnectionId,
    },
    /// Open a stream. Writes may follow at once; the adapter holds them until it can send them.
    Open {
        /// The name for the new stream.
        stream: StreamId,
        /// The only protocol to offer.
        protocol: Protocol,
    },
    /// Write and flush, then answer with [`Event::Written`].
    Write {
        /// Where.
        stream: StreamId,
        /// What.
        bytes: Bytes,
    },
    /// Close our half after all earlier writes, and go on reading.
    Finish {
        /// Which.
        stream: StreamId,
    },
    /// Drop the stream, and whatever is not yet written. This also refuses an inbound stream.
    Reset {
        /// Which.
        stream: StreamId,
    },
    /// Look up TXT records, and answer with [`Event::Resolved`]. Only a client with a DNS tree asks.
    Resolve {
        /// The name for the lookup.
        errand: ErrandId,
        /// A full domain name.
        name: String,
    },
    /// Have the application make an RLN proof, and answer with [`Event::Proved`]. Only a client with
    /// [`Config::proofs`](crate::Config::proofs) asks.
    Prove {
        /// The name for the request.
        errand: ErrandId,
        /// Where the message goes.
        topic: PubsubTopic,
        /// With its stamp.
        message: Box<WakuMessage>,
    },
    /// Give up a lookup or a proof. It needs no answer.
    Abandon {
        /// Which.
        errand: ErrandId,
    },
    /// For gossipsub. Only a client with [`Config::relay`](crate::Config::relay) asks.
    Relay(RelayCommand),
}

/// What the network did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Event {
    /// A connection is ready for streams.
    Connected {
        /// The name from [`Command::Dial`], or [`ConnectionId::inbound`].
        connection: ConnectionId,
        /// Who the other side proved to be.
        peer: PeerId,
    },
    /// A dial failed or a connection ended. Its streams need no events of their own.
    Closed {
        /// Which.
        connection: ConnectionId,
        /// Why.
        cause: CloseCause,
    },
    /// The peer opened a stream. Identify is not reported: the adapter holds the key and answers.
    Incoming {
        /// A name from [`StreamId::inbound`].
        stream: StreamId,
        /// What was negotiated.
        protocol: Protocol,
    },
    /// A stream from [`Command::Open`] takes writes. Its negotiation may still fail.
    Opened {
        /// Which.
        stream: StreamId,
    },
    /// Bytes arrived, split at any point.
    Received {
        /// Where.
        stream: StreamId,
        /// What.
        bytes: Bytes,
    },
    /// The bytes of one [`Command::Write`] have left the adapter's buffer.
    Written {
        /// Where.
        stream: StreamId,
        /// How many.
        len: usize,
    },
    /// The peer closed its half. We can still write.
    Ended {
        /// Which.
        stream: StreamId,
    },
    /// The stream is gone.
    Failed {
        /// Which.
        stream: StreamId,
        /// Why.
        error: StreamError,
    },
    /// The answer to [`Command::Resolve`].
    Resolved {
        /// Which.
        errand: ErrandId,
        /// Each TXT record with its strings joined, so none if the name does not exist. Or else why
        /// there is no answer.
        texts: Result<Vec<String>, String>,
    },
    /// The answer to [`Command::Prove`].
    Proved {
        /// Which.
        errand: ErrandId,
        /// 1 to 500 bytes. Anything else fails the send.
        proof: Option<Bytes>,
    },
    /// From gossipsub, to a client with [`Config::relay`](crate::Config::relay).
    Relay(RelayEvent),
    /// Bytes have arrived beneath the muxer, which has handed no stream anything for them yet.
    ///
    /// nwaku sends up to 256,000 bytes as one frame, and the muxer holds a frame back until it is
    /// whole. On a slow link this event is then the only sign that the peer is alive and that a
    /// response is on its way. The same bytes are reported again in [`Event::Received`]. An adapter
    /// that cannot see beneath its muxer never sends this, and gets smaller Store pages.
    Arriving {
        /// The connection on which they arrived.
        connection: ConnectionId,
        /// How many have arrived since the last event of this kind, or the last stream data.
        len: usize,
    },
}

/// Why a connection is gone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum CloseCause {
    /// The peer closed it in good order, and so no longer holds it.
    ByPeer,
    /// It was refused, was reset or broke, as the text says. The peer may still hold it.
    Error(String),
    /// The dial reached a node that proved this id, and not the one in its address.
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
    /// It was reset or broke.
    Reset,
}
