//! One end of a connection. It does what an adapter does: it turns its host's commands into segments,
//! and the other end's segments into events.

use std::time::Duration;

use waku_machine::proto::{Bytes, Protocol};
use waku_machine::{ConnectionId, Event, StreamError, StreamId};

use super::NWAKU_WINDOW;
use super::connection::Side;
use super::segment::{Segment, StreamNumber};

/// rust-yamux cuts a write into frames of this many bytes.
const RUST_YAMUX_FRAME_LEN: usize = 16 << 10;

/// How a host's adapter behaves.
#[derive(Clone, Debug, Default)]
pub(crate) struct Adapter {
    /// Whether writes leave together with the proposal of their protocol, instead of one round trip
    /// after it.
    pub(crate) negotiates_lazily: bool,
    /// Whether it puts as much into one frame as the window allows, as nwaku does.
    pub(crate) writes_large_frames: bool,
    /// The protocols that it accepts on inbound streams.
    pub(crate) protocols: Vec<Protocol>,
    /// The frame with which it answers identify.
    pub(crate) identify: Bytes,
}

impl Adapter {
    /// A node that is down has an adapter that accepts nothing.
    pub(super) fn is_down(&self) -> bool {
        self.protocols.is_empty()
    }

    pub(super) fn max_frame_len(&self) -> usize {
        if self.writes_large_frames { NWAKU_WINDOW } else { RUST_YAMUX_FRAME_LEN }
    }
}

/// What one end has done with an open stream. The oracle tells leaked streams by this.
#[derive(Clone, Copy, Debug)]
pub(crate) enum StreamUse {
    /// The other end has opened the stream.
    Accepted,
    /// This end opened the stream at this time, and has not written to it.
    Opened(Duration),
    /// This end has opened the stream, and last wrote to it at this time.
    Written(Duration),
}

#[derive(Debug)]
struct Stream {
    /// The id by which this end's host knows it.
    id: StreamId,
    number: StreamNumber,
    usage: StreamUse,
    /// The segments that wait for the other end to accept the protocol. It is `None` once segments may
    /// leave at once.
    awaiting_negotiation: Option<Vec<Segment>>,
    is_write_closed: bool,
    is_read_closed: bool,
}

impl Stream {
    fn new(id: StreamId, number: StreamNumber, usage: StreamUse) -> Self {
        Self {
            id,
            number,
            usage,
            awaiting_negotiation: None,
            is_write_closed: false,
            is_read_closed: false,
        }
    }

    /// Sends a segment now, or when the negotiation is over.
    fn send(&mut self, segment: Segment, output: &mut Output) {
        if let Some(waiting) = &mut self.awaiting_negotiation {
            waiting.push(segment);
            return;
        }
        if let Segment::Data(_, bytes) = &segment {
            output.events.push(Event::Written { stream: self.id, len: bytes.len() });
        }
        output.segments.push(segment);
    }
}

/// What an end produces.
#[derive(Debug, Default)]
pub(super) struct Output {
    /// These are for the other end.
    pub(super) segments: Vec<Segment>,
    /// These are for the end's own host.
    pub(super) events: Vec<Event>,
}

#[derive(Debug)]
pub(super) struct End {
    /// The id by which this end's host knows the connection.
    pub(super) id: ConnectionId,
    /// Whether its host has been told of the connection, and has not closed or lost it since.
    pub(super) is_open: bool,
    streams: Vec<Stream>,
    /// The client's streams get even numbers and the node's odd ones, so that they cannot clash.
    next_number: StreamNumber,
}

/// The commands of the end's own host.
impl End {
    pub(super) fn new(id: ConnectionId, side: Side) -> Self {
        let next_number = match side {
            Side::Client => 0,
            Side::Node => 1,
        };
        Self { id, is_open: false, streams: Vec::new(), next_number }
    }

    pub(super) fn close(&mut self) {
        self.is_open = false;
        self.streams = Vec::new();
    }

    pub(super) fn streams(&self) -> impl Iterator<Item = StreamUse> {
        self.streams.iter().map(|stream| stream.usage)
    }

    pub(super) fn open(
        &mut self,
        now: Duration,
        id: StreamId,
        protocol: Protocol,
        adapter: &Adapter,
        output: &mut Output,
    ) {
        let mut stream = Stream::new(id, self.next_number, StreamUse::Opened(now));
        self.next_number += 2;
        output.segments.push(Segment::Open(stream.number, protocol));
        if adapter.negotiates_lazily {
            output.events.push(Event::Opened { stream: id });
        } else {
            stream.awaiting_negotiation = Some(Vec::new());
        }
        self.streams.push(stream);
    }

    pub(super) fn write(&mut self, now: Duration, id: StreamId, bytes: Bytes, output: &mut Output) {
        let Some(index) = self.find_writable(id) else { return };
        let stream = &mut self.streams[index];
        if !matches!(stream.usage, StreamUse::Accepted) {
            stream.usage = StreamUse::Written(now);
        }
        stream.send(Segment::Data(stream.number, bytes), output);
    }

    pub(super) fn finish(&mut self, id: StreamId, output: &mut Output) {
        let Some(index) = self.find_writable(id) else { return };
        let stream = &mut self.streams[index];
        stream.is_write_closed = true;
        stream.send(Segment::Finish(stream.number), output);
        if stream.is_read_closed {
            self.streams.remove(index);
        }
    }

    pub(super) fn reset(&mut self, id: StreamId, output: &mut Output) {
        if let Some(index) = self.find(id) {
            let stream = self.streams.remove(index);
            output.segments.push(Segment::Reset(stream.number));
        }
    }

    fn find(&self, id: StreamId) -> Option<usize> {
        self.streams.iter().rposition(|stream| stream.id == id)
    }

    fn find_writable(&self, id: StreamId) -> Option<usize> {
        self.find(id).filter(|index| !self.streams[*index].is_write_closed)
    }
}

/// The segments of the other end. Those for a stream that this end has forgotten are ignored.
impl End {
    pub(super) fn handle(&mut self, segment: Segment, adapter: &Adapter, output: &mut Output) {
        match segment {
            Segment::Open(number, protocol) => self.handle_open(number, protocol, adapter, output),
            Segment::Accept(number) => self.handle_accept(number, output),
            Segment::Data(number, bytes) => {
                if let Some(index) = self.find_by_number(number) {
                    output.events.push(Event::Received { stream: self.streams[index].id, bytes });
                }
            }
            Segment::Partial(len) => {
                output.events.push(Event::Arriving { connection: self.id, len });
            }
            Segment::Finish(number) => self.handle_finish(number, output),
            Segment::Unsupported(number) => self.fail(number, StreamError::Unsupported, output),
            Segment::Reset(number) => self.fail(number, StreamError::Reset, output),
            // These are about the whole connection, and the network handles them itself.
            Segment::Hello | Segment::Welcome | Segment::Close | Segment::Abort => {}
            Segment::Gossip(_) => {}
        }
    }

    fn handle_open(
        &mut self,
        number: StreamNumber,
        protocol: Protocol,
        adapter: &Adapter,
        output: &mut Output,
    ) {
        if protocol == Protocol::Identify {
            // The adapter answers identify itself, and its host never sees the stream.
            let answer = Segment::Data(number, adapter.identify.clone());
            output.segments.extend([Segment::Accept(number), answer, Segment::Finish(number)]);
        } else if adapter.protocols.contains(&protocol) {
            let id = StreamId::inbound(self.id, number.into());
            self.streams.push(Stream::new(id, number, StreamUse::Accepted));
            output.segments.push(Segment::Accept(number));
            output.events.push(Event::Incoming { stream: id, protocol });
        } else {
            output.segments.push(Segment::Unsupported(number));
        }
    }

    fn handle_accept(&mut self, number: StreamNumber, output: &mut Output) {
        let Some(index) = self.find_by_number(number) else { return };
        let stream = &mut self.streams[index];
        let Some(waiting) = stream.awaiting_negotiation.take() else { return };
        output.events.push(Event::Opened { stream: stream.id });
        for segment in waiting {
            stream.send(segment, output);
        }
    }

    fn handle_finish(&mut self, number: StreamNumber, output: &mut Output) {
        let Some(index) = self.find_by_number(number) else { return };
        let stream = &mut self.streams[index];
        stream.is_read_closed = true;
        output.events.push(Event::Ended { stream: stream.id });
        if stream.is_write_closed {
            self.streams.remove(index);
        }
    }

    fn fail(&mut self, number: StreamNumber, error: StreamError, output: &mut Output) {
        if let Some(index) = self.find_by_number(number) {
            let stream = self.streams.remove(index);
            output.events.push(Event::Failed { stream: stream.id, error });
        }
    }

    fn find_by_number(&self, number: StreamNumber) -> Option<usize> {
        self.streams.iter().position(|stream| stream.number == number)
    }
}
