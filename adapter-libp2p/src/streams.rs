//! Carries out a machine's commands on the negotiated streams of one connection.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures::{AsyncRead, AsyncWrite};
use multistream_select::NegotiationError;
use waku_machine::proto::Protocol;
use waku_machine::{Command, ConnectionId, Event, StreamError, StreamId};

/// The size of the buffer for reads, which holds one Noise frame. Received bytes are copied out of
/// it, so a small message holds little memory.
const READ_BUFFER: usize = 64 << 10;

/// The streams of one connection. Its owner opens and accepts them, and hands them in.
pub(crate) struct Streams<S> {
    connection: ConnectionId,
    /// The frame that answers an identify request.
    identify: Bytes,
    streams: BTreeMap<StreamId, Stream<S>>,
    /// Streams that the machine has opened and the muxer has not, oldest first.
    unopened: VecDeque<(StreamId, Protocol)>,
    /// How many inbound streams there have been. Their ids are made from this.
    accepted: u64,
    buffer: Box<[u8]>,
    events: VecDeque<Event>,
}

struct Stream<S> {
    /// `None` until the muxer has opened the stream.
    io: Option<S>,
    writes: VecDeque<Write>,
    write_state: WriteState,
    needs_flush: bool,
    /// The peer has closed its half of the stream, or we do not care to read it.
    has_read_end: bool,
    /// False for an answer to identify, of which the machine knows nothing.
    is_reported: bool,
}

struct Write {
    /// The bytes that the muxer has not taken yet.
    rest: Bytes,
    /// The length of the whole write, which is reported when it is done.
    len: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum WriteState {
    Open,
    /// The stream is half-closed as soon as its queued writes are done.
    Finishing,
    Finished,
    /// A write has failed. Reading goes on, because a node may answer and reset without reading.
    Broken,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Streams<S> {
    pub(crate) fn new(connection: ConnectionId, identify: Bytes) -> Self {
        Self {
            connection,
            identify,
            streams: BTreeMap::new(),
            unopened: VecDeque::new(),
            accepted: 0,
            buffer: vec![0; READ_BUFFER].into(),
            events: VecDeque::new(),
        }
    }

    /// Takes a command about a stream. Nothing moves before the next [`Self::drive`].
    pub(crate) fn command(&mut self, command: Command) {
        match command {
            Command::Open { stream, protocol } => {
                self.streams.insert(stream, Stream::new(None));
                self.unopened.push_back((stream, protocol));
            }
            Command::Write { stream, bytes } => {
                if let Some(stream) = self.writable(stream) {
                    stream.writes.push_back(Write { len: bytes.len(), rest: bytes });
                }
            }
            Command::Finish { stream } => {
                if let Some(stream) = self.writable(stream) {
                    stream.write_state = WriteState::Finishing;
                }
            }
            Command::Reset { stream } => {
                self.streams.remove(&stream);
                self.unopened.retain(|(id, _)| *id != stream);
            }
            _ => {}
        }
    }

    /// The protocol of the stream that has waited longest to be opened.
    pub(crate) fn next_unopened(&self) -> Option<Protocol> {
        self.unopened.front().map(|(_, protocol)| *protocol)
    }

    /// Gives a new outbound stream to the oldest request for its protocol. That keeps requests in
    /// order even though a swarm opens its streams in any order.
    pub(crate) fn handle_opened(&mut self, protocol: Protocol, result: Result<S, StreamError>) {
        let oldest = self.unopened.iter().position(|(_, wanted)| *wanted == protocol);
        let Some((id, _)) = oldest.and_then(|index| self.unopened.remove(index)) else { return };
        match (result, self.streams.get_mut(&id)) {
            (Ok(io), Some(stream)) => {
                stream.io = Some(io);
                self.events.push_back(Event::Opened { stream: id });
            }
            (Ok(_), None) => {}
            (Err(error), _) => {
                self.streams.remove(&id);
                self.events.push_back(Event::Failed { stream: id, error });
            }
        }
    }

    /// Takes an inbound stream whose protocol has been agreed. Identify is answered here, and any
    /// other stream is reported to the machine.
    pub(crate) fn handle_accepted(&mut self, protocol: Protocol, io: S) {
        self.accepted += 1;
        let id = StreamId::inbound(self.connection, self.accepted);
        let mut stream = Stream::new(Some(io));
        if protocol == Protocol::Identify {
            stream.writes.push_back(Write { rest: self.identify.clone(), len: 0 });
            stream.write_state = WriteState::Finishing;
            stream.has_read_end = true;
            stream.is_reported = false;
        } else {
            self.events.push_back(Event::Incoming { stream: id, protocol });
        }
        self.streams.insert(id, stream);
    }

    /// Writes and reads all that can be, oldest stream first.
    pub(crate) fn drive(&mut self, cx: &mut Context<'_>) {
        let Self { streams, buffer, events, .. } = self;
        streams.retain(|&id, stream| {
            let is_reported = stream.is_reported;
            let mut report = |event| {
                if is_reported {
                    events.push_back(event);
                }
            };
            let end = stream.poll(cx, id, buffer, &mut report);
            if let Poll::Ready(Err(error)) = end {
                report(Event::Failed { stream: id, error });
            }
            end.is_pending()
        });
    }

    /// What has happened since the last call.
    pub(crate) fn events(&mut self) -> impl ExactSizeIterator<Item = Event> {
        self.events.drain(..)
    }

    /// The streams and bytes that had arrived when the connection ended. The ends of streams are
    /// left out, because the muxer makes a broken connection look like an orderly end of each.
    pub(crate) fn last_events(&mut self, cx: &mut Context<'_>) -> impl Iterator<Item = Event> {
        self.drive(cx);
        self.events()
            .filter(|event| matches!(event, Event::Incoming { .. } | Event::Received { .. }))
    }

    fn writable(&mut self, id: StreamId) -> Option<&mut Stream<S>> {
        self.streams.get_mut(&id).filter(|stream| stream.write_state == WriteState::Open)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Stream<S> {
    fn new(io: Option<S>) -> Self {
        Self {
            io,
            writes: VecDeque::new(),
            write_state: WriteState::Open,
            needs_flush: false,
            has_read_end: false,
            is_reported: true,
        }
    }

    /// Ready when the stream is gone. It must then be dropped: after a failed lazy negotiation,
    /// any other use of it panics.
    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        id: StreamId,
        buffer: &mut [u8],
        report: &mut impl FnMut(Event),
    ) -> Poll<Result<(), StreamError>> {
        if let Poll::Ready(Err(error)) = self.poll_send(cx, id, report) {
            tracing::trace!(?id, %error, "write failed");
            self.writes.clear();
            self.write_state = WriteState::Broken;
        }
        let Some(io) = &mut self.io else { return Poll::Pending };
        while !self.has_read_end {
            let read = ready!(Pin::new(&mut *io).poll_read(cx, buffer));
            match read.map_err(|error| stream_error(&error))? {
                // After a failed write this is reported below as a reset, and not as an orderly
                // end.
                0 if self.write_state == WriteState::Broken => break,
                0 => {
                    self.has_read_end = true;
                    report(Event::Ended { stream: id });
                }
                len => {
                    let bytes = Bytes::copy_from_slice(&buffer[..len]);
                    report(Event::Received { stream: id, bytes });
                }
            }
        }
        match self.write_state {
            WriteState::Open | WriteState::Finishing => Poll::Pending,
            WriteState::Finished => Poll::Ready(Ok(())),
            WriteState::Broken => Poll::Ready(Err(StreamError::Reset)),
        }
    }

    /// Writes what is queued, and then flushes the stream or closes our half of it.
    fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        id: StreamId,
        report: &mut impl FnMut(Event),
    ) -> Poll<io::Result<()>> {
        let Some(io) = &mut self.io else { return Poll::Ready(Ok(())) };
        if matches!(self.write_state, WriteState::Finished | WriteState::Broken) {
            return Poll::Ready(Ok(()));
        }
        let mut io = Pin::new(io);
        while let Some(Write { rest, len }) = self.writes.front_mut() {
            while !rest.is_empty() {
                match ready!(io.as_mut().poll_write(cx, rest))? {
                    0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                    written => rest.advance(written),
                }
                self.needs_flush = true;
            }
            report(Event::Written { stream: id, len: *len });
            self.writes.pop_front();
        }
        if self.write_state == WriteState::Finishing {
            ready!(io.poll_close(cx))?;
            self.write_state = WriteState::Finished;
        } else if self.needs_flush {
            ready!(io.poll_flush(cx))?;
            self.needs_flush = false;
        }
        Poll::Ready(Ok(()))
    }
}

/// Under lazy negotiation, a refused protocol shows as an error of the first read.
fn stream_error(error: &io::Error) -> StreamError {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(NegotiationError::Failed) => StreamError::Unsupported,
        _ => StreamError::Reset,
    }
}

/// The connection that a command is about.
pub(crate) fn connection_of(command: &Command) -> Option<ConnectionId> {
    match command {
        Command::Dial { connection, .. } | Command::Disconnect { connection } => Some(*connection),
        Command::Open { stream, .. }
        | Command::Write { stream, .. }
        | Command::Finish { stream }
        | Command::Reset { stream } => Some(stream.connection()),
        _ => None,
    }
}
