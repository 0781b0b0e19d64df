//! What travels between the two ends of a connection.

use waku_machine::proto::{Bytes, Protocol};

use super::Rpc;

/// How many bytes yamux, Noise and TCP add to each frame.
pub(super) const FRAME_OVERHEAD: usize = 40;

/// The number by which both ends of a connection know a stream.
pub(super) type StreamNumber = u32;

/// One unit of traffic. Most stand for one frame of the muxer.
#[derive(Debug, Hash)]
pub(super) enum Segment {
    /// The client's part of the TCP, Noise and muxer handshakes.
    Hello,
    /// The node's part of those handshakes.
    Welcome,
    /// Opens a stream, and proposes a protocol for it.
    Open(StreamNumber, Protocol),
    /// Agrees to the proposed protocol.
    Accept(StreamNumber),
    /// Refuses the proposed protocol, which ends the stream.
    Unsupported(StreamNumber),
    /// Bytes that were written to a stream.
    Data(StreamNumber, Bytes),
    /// This many bytes of a frame have crossed a slow link, and the frame is not whole yet.
    Partial(usize),
    /// The sender will write no more to the stream.
    Finish(StreamNumber),
    /// Ends both directions of the stream at once.
    Reset(StreamNumber),
    /// Traffic of gossipsub, whose streams are not modelled.
    Gossip(Box<Rpc>),
    /// Closes the connection in good order.
    Close,
    /// Resets the connection, or refuses a dial.
    Abort,
}

impl Segment {
    /// How many bytes it carries, without [`FRAME_OVERHEAD`].
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Data(_, bytes) => bytes.len(),
            Self::Gossip(rpc) => match rpc.as_ref() {
                Rpc::Message(_, data) => data.len(),
                _ => 0,
            },
            _ => 0,
        }
    }
}
