//! One end of a connection: what an adapter does with commands and with the peer's segments.

use std::time::Duration;

use waku_machine::proto::{Bytes, Protocol};
use waku_machine::{ConnectionId, Event, StreamError, StreamId};

use super::pipe::Segment;

/// What a host's adapter is like.
#[derive(Clone, Debug, Default)]
pub(crate) struct Adapter {
    /// Whether writes leave with the protocol proposal, instead of one round trip after it.
    pub(crate) lazy: bool,
    /// Whether it puts as much as the window allows into one frame, as nwaku does.
    pub(crate) large_frames: bool,
    /// What it accepts inbound. A node that accepts nothing is down.
    pub(crate) protocols: Vec<Protocol>,
    /// Its answer to identify.
    pub(crate) identify: Bytes,
}

/// What one end has done with an open stream.
#[derive(Clone, Copy, Debug)]
pub(crate) enum StreamUse {
    Accepted,
    Opened(Duration),
    /// It opened the stream, and last wrote to it then.
    Written(Duration),
}

#[derive(Debug)]
struct Stream {
    id: StreamId,
    number: u32,
    usage: StreamUse,
    /// What waits for the negotiation.
    held: Option<Vec<Segment>>,
    finished: bool,
    ended: bool,
}

/// Where the results of one step go.
#[derive(Debug, Default)]
pub(super) struct Output {
    pub(super) segments: Vec<Segment>,
    pub(super) events: Vec<Event>,
}

#[derive(Debug)]
pub(super) struct End {
    pub(super) id: ConnectionId,
    pub(super) is_open: bool,
    streams: Vec<Stream>,
    /// The two ends start one apart and count in twos.
    next_number: u32,
}

impl End {
    pub(super) fn new(id: ConnectionId, side: usize) -> Self {
        Self { id, is_open: false, streams: Vec::new(), next_number: side as u32 }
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
        (id, protocol): (StreamId, Protocol),
        adapter: &Adapter,
        out: &mut Output,
    ) {
        let number = self.next_number;
        self.next_number += 2;
        out.segments.push(Segment::Open(number, protocol));
        out.events.extend(adapter.lazy.then_some(Event::Opened { stream: id }));
        let held = (!adapter.lazy).then(Vec::new);
        self.insert(StreamUse::Opened(now), id, number, held);
    }

    pub(super) fn write(&mut self, now: Duration, id: StreamId, bytes: Bytes, out: &mut Output) {
        let Some(index) = self.find(id).filter(|index| !self.streams[*index].finished) else {
            return;
        };
        if !matches!(self.streams[index].usage, StreamUse::Accepted) {
            self.streams[index].usage = StreamUse::Written(now);
        }
        self.emit(index, Segment::Data(self.streams[index].number, bytes), out);
    }

    pub(super) fn finish(&mut self, id: StreamId, out: &mut Output) {
        let Some(index) = self.find(id).filter(|index| !self.streams[*index].finished) else {
            return;
        };
        self.streams[index].finished = true;
        self.emit(index, Segment::Finish(self.streams[index].number), out);
        self.forget_if_done(index);
    }

    pub(super) fn reset(&mut self, id: StreamId, out: &mut Output) {
        if let Some(index) = self.find(id) {
            out.segments.push(Segment::Reset(self.streams.remove(index).number));
        }
    }

    /// Takes a segment about a stream.
    pub(super) fn handle(&mut self, segment: Segment, adapter: &Adapter, out: &mut Output) {
        let number = match segment {
            Segment::Open(number, protocol) => {
                return self.handle_open((number, protocol), adapter, out);
            }
            Segment::Accept(number) | Segment::Unsupported(number) | Segment::Reset(number) => {
                number
            }
            Segment::Data(number, _) | Segment::Finish(number) => number,
            Segment::Hello | Segment::Welcome | Segment::Close | Segment::Abort => return,
            Segment::Gossip(_) => return,
            Segment::Partial(len) => {
                return out.events.push(Event::Arriving { connection: self.id, len });
            }
        };
        let Some(index) = self.streams.iter().position(|stream| stream.number == number) else {
            return;
        };
        let stream = self.streams[index].id;
        match segment {
            Segment::Accept(_) => {
                let Some(held) = self.streams[index].held.take() else { return };
                out.events.push(Event::Opened { stream });
                held.into_iter().for_each(|segment| self.emit(index, segment, out));
            }
            Segment::Data(_, bytes) => out.events.push(Event::Received { stream, bytes }),
            Segment::Finish(_) => {
                self.streams[index].ended = true;
                out.events.push(Event::Ended { stream });
                self.forget_if_done(index);
            }
            failure => {
                self.streams.remove(index);
                let error = match failure {
                    Segment::Unsupported(_) => StreamError::Unsupported,
                    _ => StreamError::Reset,
                };
                out.events.push(Event::Failed { stream, error });
            }
        }
    }

    fn handle_open(
        &mut self,
        (number, protocol): (u32, Protocol),
        adapter: &Adapter,
        out: &mut Output,
    ) {
        if protocol == Protocol::Identify {
            let answer = Segment::Data(number, adapter.identify.clone());
            out.segments.extend([Segment::Accept(number), answer, Segment::Finish(number)]);
        } else if adapter.protocols.contains(&protocol) {
            let stream = StreamId::inbound(self.id, number.into());
            self.insert(StreamUse::Accepted, stream, number, None);
            out.segments.push(Segment::Accept(number));
            out.events.push(Event::Incoming { stream, protocol });
        } else {
            out.segments.push(Segment::Unsupported(number));
        }
    }

    fn insert(&mut self, usage: StreamUse, id: StreamId, number: u32, held: Option<Vec<Segment>>) {
        self.streams.push(Stream { id, number, usage, held, finished: false, ended: false });
    }

    fn emit(&mut self, index: usize, segment: Segment, out: &mut Output) {
        let stream = &mut self.streams[index];
        if let Some(held) = &mut stream.held {
            return held.push(segment);
        }
        if let Segment::Data(_, bytes) = &segment {
            out.events.push(Event::Written { stream: stream.id, len: bytes.len() });
        }
        out.segments.push(segment);
    }

    fn find(&self, id: StreamId) -> Option<usize> {
        self.streams.iter().rposition(|stream| stream.id == id)
    }

    fn forget_if_done(&mut self, index: usize) {
        if self.streams[index].finished && self.streams[index].ended {
            self.streams.remove(index);
        }
    }
}
