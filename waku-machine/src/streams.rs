//! The streams of a machine, for every protocol and for both the client and the service node.
//!
//! [`Streams`] sends each request on a stream of its own and reports the one response, reads the
//! requests and Filter pushes of inbound streams, and resets streams that miss their deadline.

mod deadline;

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::{Bytes, FrameDecoder, Protocol};

use self::deadline::{ASSUMED_BANDWIDTH, Arrivals, Extensions, Progress, transfer_time};
use crate::boundary::{Command, ConnectionId, Event, StreamError, StreamId};
use crate::time::Instant;
use crate::timers::Timers;

/// How long a peer has to close a stream that we have answered. nwaku does so at once.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);
/// nwaku's own limit on the streams of a yamux connection.
pub(crate) const MAX_INBOUND_STREAMS: usize = 256;
/// The most that unfinished frames may buffer on one connection's inbound streams. It is a little
/// more than two frames of the largest size.
const MAX_INBOUND_BYTES: usize = 4 << 20;
/// A request and its response must together be smaller than this for their duration to count as a
/// round trip. Larger ones measure the bandwidth too.
const MAX_ROUND_TRIP_BYTES: usize = 4096;
/// A ping has no length prefix, so the decoder is given one.
const PING_PREFIX: Bytes = Bytes::from_static(&[Protocol::PING_LEN as u8]);
/// js-waku sends several pings on one stream. Echoes that the peer does not read would pile up in
/// the adapter, so a stream that carries too many is reset.
const MAX_PINGS_PER_STREAM: usize = 64;

/// The limits on the response to a request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ResponseLimits {
    pub(crate) protocol: Protocol,
    /// How long the response may take to begin. The deadline is extended while its bytes keep
    /// coming.
    pub(crate) timeout: Duration,
    /// The longest response frame to accept.
    pub(crate) response_len: usize,
}

impl ResponseLimits {
    pub(crate) fn new(protocol: Protocol, timeout: Duration) -> Self {
        Self { protocol, timeout, response_len: protocol.max_response_len() }
    }
}

/// What was measured of one request and its response.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Timing {
    /// The round-trip time. It is measured only if the request and response were small, and no
    /// other request was in flight on the connection when this one was sent.
    pub(crate) round_trip: Option<Duration>,
    /// How many bytes of the response arrived, even if it is incomplete.
    pub(crate) bytes: usize,
    /// The time from the first byte of the response until it was complete or timed out.
    pub(crate) transfer: Duration,
}

/// Why a request has no response.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum RequestError {
    /// The deadline passed.
    TimedOut,
    /// The stream ended before the response came. A refused stream and a dying connection both look
    /// like this.
    Closed,
    /// The peer does not speak the protocol.
    Unsupported,
    /// The response's length prefix is invalid, or is over the limit.
    Malformed,
    /// The connection is gone, or we gave up for a reason of our own.
    Interrupted,
}

/// What [`Streams`] reports to its owner. `T` is the caller's tag, which says what a request was
/// for.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum StreamEvent<T> {
    /// The response to a request, or its failure. Each request gets exactly one.
    Reply {
        connection: ConnectionId,
        protocol: Protocol,
        tag: T,
        result: Result<Bytes, RequestError>,
        timing: Timing,
    },
    /// A frame arrived on an inbound stream. Unless it is a Filter push, the owner must follow it
    /// with [`Streams::respond`] or [`Streams::reset`].
    Frame { stream: StreamId, protocol: Protocol, frame: Bytes },
    /// An inbound stream carried an oversized or truncated frame, and has been dropped.
    Malformed { connection: ConnectionId, protocol: Protocol },
}

#[derive(Debug, Serialize, Deserialize)]
enum State<T> {
    /// We have sent a request, and wait for the response.
    Requesting {
        tag: T,
        request_len: usize,
        /// When the request was sent, if no other was then in flight on the connection.
        sent_alone_at: Option<Instant>,
        /// Set once the first bytes of the response have arrived.
        response: Option<ResponseTimes>,
    },
    /// We are reading an inbound stream. It `is_idle` once it has carried a Filter push or a ping,
    /// and may then be reset to make room for a new stream.
    Listening { is_idle: bool },
    /// The peer's request has been reported, and waits for our answer. `ended` is true once the
    /// peer has closed its half.
    Answering { ended: bool },
    /// We have written the answer and closed our half. The stream is kept until the answer has left
    /// the adapter and the peer has closed its half, because a reset could discard those bytes.
    Closing { ended: bool, unwritten: usize },
}

/// When the first and the latest bytes of a response arrived.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct ResponseTimes {
    first_at: Instant,
    last_at: Instant,
}

#[derive(Debug, Serialize, Deserialize)]
struct Stream<T> {
    protocol: Protocol,
    state: State<T>,
    decoder: FrameDecoder,
    extensions: Extensions,
}

/// The totals of one connection.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Traffic {
    inbound_streams: usize,
    /// How many of our requests are unanswered, and their size.
    requests: usize,
    unanswered_bytes: usize,
    arrivals: Arrivals,
}

impl Traffic {
    fn is_full(&self) -> bool {
        self.inbound_streams >= MAX_INBOUND_STREAMS
    }
}

/// All streams of one machine, and the queue of its commands.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Streams<T> {
    streams: BTreeMap<StreamId, Stream<T>>,
    connections: BTreeMap<ConnectionId, Traffic>,
    deadlines: Timers<StreamId>,
    commands: VecDeque<Command>,
    events: VecDeque<StreamEvent<T>>,
    opened_count: u64,
}

impl<T> Streams<T> {
    pub(crate) fn new() -> Self {
        Self {
            streams: BTreeMap::new(),
            connections: BTreeMap::new(),
            deadlines: Timers::default(),
            commands: VecDeque::new(),
            events: VecDeque::new(),
            opened_count: 0,
        }
    }

    /// Sends `request` on a new stream. Exactly one [`StreamEvent::Reply`] follows.
    pub(crate) fn request(
        &mut self,
        now: Instant,
        connection: ConnectionId,
        protocol: Protocol,
        request: Bytes,
        timeout: Duration,
        tag: T,
    ) {
        let stream = self.open(connection, protocol);
        self.request_on(now, stream, request, ResponseLimits::new(protocol, timeout), tag);
    }

    /// Like [`Self::request`], but on an unused stream from [`Self::open`].
    pub(crate) fn request_on(
        &mut self,
        now: Instant,
        stream: StreamId,
        request: Bytes,
        limits: ResponseLimits,
        tag: T,
    ) {
        let connection = stream.connection();
        let traffic = self.connections.entry(connection).or_default();
        let sent_alone_at = (traffic.requests == 0).then_some(now);
        traffic.requests += 1;
        traffic.unanswered_bytes += request.len();
        let state =
            State::Requesting { tag, request_len: request.len(), sent_alone_at, response: None };
        // Closing before the response comes frees nwaku's slot without a further round trip.
        self.write_and_finish(stream, request);
        let deadline = now + limits.timeout;
        self.insert(stream, limits.protocol, state, limits.response_len, Some(deadline));
    }

    /// Opens a stream without tracking it. The caller must close it, or pass it to
    /// [`Self::request_on`].
    pub(crate) fn open(&mut self, connection: ConnectionId, protocol: Protocol) -> StreamId {
        self.opened_count += 1;
        let stream = StreamId::outbound(connection, self.opened_count);
        self.commands.push_back(Command::Open { stream, protocol });
        stream
    }

    /// Starts reading an inbound stream, or refuses it and returns false if the connection has too
    /// many. Pings are echoed here. The stream is reset if `deadline` passes before its request.
    pub(crate) fn accept(
        &mut self,
        stream: StreamId,
        protocol: Protocol,
        deadline: Option<Instant>,
    ) -> bool {
        if self.streams.contains_key(&stream) || !stream.is_inbound() {
            return true;
        }
        let connection = stream.connection();
        if self.connections.get(&connection).is_some_and(|traffic| traffic.is_full()) {
            // Some nodes open a stream for each push and never close it.
            let idle = self.streams.range(StreamId::all(connection)).find(|(_, other)| {
                matches!(other.state, State::Listening { is_idle: true })
                    && other.decoder.buffered() == 0
            });
            let Some((&idle, _)) = idle else {
                self.refuse(stream);
                return false;
            };
            self.reset(idle);
        }
        self.connections.entry(connection).or_default().inbound_streams += 1;
        let state = State::Listening { is_idle: false };
        self.insert(stream, protocol, state, protocol.max_request_len(), deadline);
        true
    }

    /// Resets an inbound stream that has not been accepted.
    pub(crate) fn refuse(&mut self, stream: StreamId) {
        if !self.streams.contains_key(&stream) {
            self.commands.push_back(Command::Reset { stream });
        }
    }

    /// Writes the response on an accepted stream and closes our half. The request need not have
    /// been read, and the response may be empty.
    pub(crate) fn respond(&mut self, now: Instant, stream: StreamId, response: Bytes) {
        let Some(entry) = self.streams.get_mut(&stream) else { return };
        let ended = match entry.state {
            State::Listening { .. } => false,
            State::Answering { ended } => ended,
            State::Requesting { .. } | State::Closing { .. } => return,
        };
        entry.state = State::Closing { ended, unwritten: response.len() };
        entry.decoder = FrameDecoder::new(0);
        let time_to_write = transfer_time(response.len(), ASSUMED_BANDWIDTH);
        self.set_deadline(stream, now + CLOSE_TIMEOUT + time_to_write);
        self.write_and_finish(stream, response);
        self.remove_if_closed(stream);
    }

    /// Resets a stream. If it carries a request of ours, the reply is [`RequestError::Interrupted`].
    pub(crate) fn reset(&mut self, stream: StreamId) {
        if self.streams.contains_key(&stream) {
            self.commands.push_back(Command::Reset { stream });
            self.remove(stream, Err(RequestError::Interrupted), Timing::default());
        }
    }

    /// Queues any command, in order with the commands about the streams that are tracked here.
    pub(crate) fn command(&mut self, command: Command) {
        self.commands.push_back(command);
    }

    /// Forgets the streams of a connection that is gone.
    pub(crate) fn handle_closed(&mut self, connection: ConnectionId) {
        let streams: Vec<_> =
            self.streams.range(StreamId::all(connection)).map(|(id, _)| *id).collect();
        for stream in streams {
            self.remove(stream, Err(RequestError::Interrupted), Timing::default());
        }
        self.connections.remove(&connection);
    }

    /// Abandons every request, for example because their deadlines passed while the device slept.
    pub(crate) fn interrupt_requests(&mut self) {
        let asking =
            self.streams.iter().filter(|(_, s)| matches!(s.state, State::Requesting { .. }));
        for stream in asking.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.reset(stream);
        }
    }

    /// Handles the events about streams that are tracked here, and ignores all others.
    pub(crate) fn handle(&mut self, now: Instant, event: Event) {
        match event {
            Event::Received { stream, bytes } => self.handle_bytes(now, stream, bytes),
            Event::Arriving { connection, len } => {
                if let Some(traffic) = self.connections.get_mut(&connection) {
                    traffic.arrivals.handle_partial_frame(now, len);
                }
            }
            Event::Ended { stream } => self.handle_end(stream),
            Event::Written { stream, len } => self.handle_written(stream, len),
            Event::Failed { stream, error } => {
                let why = match error {
                    StreamError::Unsupported => RequestError::Unsupported,
                    StreamError::Reset => RequestError::Closed,
                };
                self.report_truncation(stream);
                self.remove(stream, Err(why), Timing::default());
            }
            Event::Connected { .. }
            | Event::Closed { .. }
            | Event::Incoming { .. }
            | Event::Opened { .. }
            | Event::Resolved { .. }
            | Event::Proved { .. }
            | Event::ProofFailed { .. }
            | Event::Relay(_) => {}
        }
    }

    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        while let Some(stream) = self.deadlines.first_due(now)
            && let Some(deadline) = self.deadlines.next()
        {
            let extension = self.grant_extension(stream, deadline);
            if extension.is_zero() {
                self.time_out(now, stream);
            } else {
                self.set_deadline(stream, deadline + extension);
            }
        }
    }

    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        self.deadlines.next()
    }

    pub(crate) fn poll_event(&mut self) -> Option<StreamEvent<T>> {
        self.events.pop_front()
    }

    pub(crate) fn poll_command(&mut self) -> Option<Command> {
        self.commands.pop_front()
    }

    /// How many commands have not been polled.
    pub(crate) fn queued_commands(&self) -> usize {
        self.commands.len()
    }

    /// Bytes of unanswered requests, behind which anything new on `connection` may have to wait.
    pub(crate) fn unanswered_bytes(&self, connection: ConnectionId) -> usize {
        self.connections.get(&connection).map_or(0, |traffic| traffic.unanswered_bytes)
    }

    /// How long ago the incomplete muxer frame on `connection` began to arrive, or zero if there is
    /// none.
    pub(crate) fn partial_frame_age(&self, now: Instant, connection: ConnectionId) -> Duration {
        let traffic = self.connections.get(&connection);
        traffic.map_or(Duration::ZERO, |traffic| traffic.arrivals.partial_frame_age(now))
    }

    /// Bytes of our responses that are still in the adapter's buffers.
    pub(crate) fn unwritten(&self, connection: ConnectionId) -> usize {
        let unwritten = |(_, stream): (_, &Stream<T>)| match stream.state {
            State::Closing { unwritten, .. } => unwritten,
            _ => 0,
        };
        self.streams.range(StreamId::all(connection)).map(unwritten).sum()
    }

    /// The protocol of a stream that is tracked here.
    pub(crate) fn protocol(&self, id: StreamId) -> Option<Protocol> {
        self.streams.get(&id).map(|stream| stream.protocol)
    }

    pub(crate) fn len(&self) -> usize {
        self.streams.len()
    }

    fn write_and_finish(&mut self, stream: StreamId, bytes: Bytes) {
        if !bytes.is_empty() {
            self.commands.push_back(Command::Write { stream, bytes });
        }
        self.commands.push_back(Command::Finish { stream });
    }

    fn insert(
        &mut self,
        id: StreamId,
        protocol: Protocol,
        state: State<T>,
        limit: usize,
        deadline: Option<Instant>,
    ) {
        let mut decoder = FrameDecoder::new(limit);
        if protocol == Protocol::Ping {
            decoder.push(PING_PREFIX);
        }
        let extensions = match self.connections.get(&id.connection()) {
            Some(traffic) => Extensions::new(&traffic.arrivals),
            None => Extensions::default(),
        };
        if let Some(deadline) = deadline {
            self.deadlines.set(id, deadline);
        }
        self.streams.insert(id, Stream { protocol, state, decoder, extensions });
    }

    fn set_deadline(&mut self, id: StreamId, deadline: Instant) {
        if self.streams.contains_key(&id) {
            self.deadlines.set(id, deadline);
        }
    }

    /// How far to extend a stream's `deadline`, which has come due. Zero means not at all.
    fn grant_extension(&mut self, id: StreamId, deadline: Instant) -> Duration {
        let Some(stream) = self.streams.get_mut(&id) else { return Duration::ZERO };
        let Some(traffic) = self.connections.get(&id.connection()) else { return Duration::ZERO };
        let last_at = match stream.state {
            State::Requesting { response: Some(times), .. } => Some(times.last_at),
            _ => None,
        };
        let progress = Progress { buffered: stream.decoder.buffered(), last_at };
        stream.extensions.grant(deadline, &traffic.arrivals, progress)
    }

    fn time_out(&mut self, now: Instant, id: StreamId) {
        let Some(stream) = self.streams.get(&id) else { return };
        let mut timing = Timing { bytes: stream.decoder.buffered(), ..Timing::default() };
        if let State::Requesting { response: Some(times), .. } = stream.state {
            timing.transfer = now.since(times.first_at);
        }
        self.commands.push_back(Command::Reset { stream: id });
        self.remove(id, Err(RequestError::TimedOut), timing);
    }

    fn handle_bytes(&mut self, now: Instant, id: StreamId, bytes: Bytes) {
        let first_at = match self.connections.get_mut(&id.connection()) {
            Some(traffic) => traffic.arrivals.handle_stream_data(now, bytes.len()),
            None => now,
        };
        let Some(stream) = self.streams.get(&id) else { return };
        match stream.state {
            State::Requesting { .. } => self.read_response(now, id, bytes, first_at),
            State::Listening { .. } if stream.protocol == Protocol::Ping => {
                self.echo_ping(id, bytes)
            }
            State::Listening { .. } => self.read_inbound(id, bytes),
            State::Answering { .. } | State::Closing { .. } => {}
        }
    }

    /// Reads a piece of a response, which began to arrive at `first_at`. Reports the response once
    /// it is complete.
    fn read_response(&mut self, now: Instant, id: StreamId, bytes: Bytes, first_at: Instant) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        let State::Requesting { request_len, sent_alone_at, response, .. } = &mut stream.state
        else {
            return;
        };
        let first_at = response.map_or(first_at, |earlier| earlier.first_at);
        *response = Some(ResponseTimes { first_at, last_at: now });

        stream.decoder.push(bytes);
        let received = stream.decoder.buffered();
        let result = match stream.decoder.next_frame() {
            Ok(None) => return,
            Ok(Some(frame)) => Ok(frame),
            Err(_) => Err(RequestError::Malformed),
        };
        let is_small =
            result.as_ref().is_ok_and(|frame| *request_len + frame.len() < MAX_ROUND_TRIP_BYTES);
        let round_trip = if is_small { sent_alone_at.map(|at| now.since(at)) } else { None };
        let timing = Timing { round_trip, bytes: received, transfer: now.since(first_at) };
        self.commands.push_back(Command::Reset { stream: id });
        self.remove(id, result, timing);
    }

    fn echo_ping(&mut self, id: StreamId, bytes: Bytes) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        stream.state = State::Listening { is_idle: true };
        // Nothing takes frames out of this decoder, so it counts all the bytes of the stream.
        stream.decoder.push(bytes.clone());
        if stream.decoder.buffered() > MAX_PINGS_PER_STREAM * Protocol::PING_LEN {
            self.reset(id);
        } else {
            self.commands.push_back(Command::Write { stream: id, bytes });
        }
    }

    /// Reads a piece of an inbound stream, which carries one request or any number of Filter
    /// pushes.
    fn read_inbound(&mut self, id: StreamId, bytes: Bytes) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        let connection = id.connection();
        let protocol = stream.protocol;
        stream.decoder.push(bytes);
        let is_malformed = loop {
            let frame = match stream.decoder.next_frame() {
                Ok(Some(frame)) => frame,
                Ok(None) => break false,
                Err(_) => break true,
            };
            self.events.push_back(StreamEvent::Frame { stream: id, protocol, frame });
            if protocol != Protocol::FilterPush {
                stream.state = State::Answering { ended: false };
                return;
            }
            stream.state = State::Listening { is_idle: true };
        };
        let has_unfinished_frame = stream.decoder.buffered() > 0;
        if is_malformed
            || (has_unfinished_frame && self.inbound_bytes(connection) > MAX_INBOUND_BYTES)
        {
            self.events.push_back(StreamEvent::Malformed { connection, protocol });
            self.reset(id);
        }
    }

    /// The bytes that are buffered on all inbound streams of `connection`.
    fn inbound_bytes(&self, connection: ConnectionId) -> usize {
        let streams = self.streams.range(StreamId::all(connection));
        streams.filter(|(id, _)| id.is_inbound()).map(|(_, s)| s.decoder.buffered()).sum()
    }

    fn handle_end(&mut self, id: StreamId) {
        self.report_truncation(id);
        let Some(stream) = self.streams.get_mut(&id) else { return };
        match &mut stream.state {
            State::Requesting { .. } => {
                self.remove(id, Err(RequestError::Closed), Timing::default())
            }
            State::Listening { .. } => {
                self.commands.push_back(Command::Finish { stream: id });
                self.remove(id, Err(RequestError::Closed), Timing::default());
            }
            State::Answering { ended } => *ended = true,
            State::Closing { ended, .. } => {
                *ended = true;
                self.remove_if_closed(id);
            }
        }
    }

    /// Reports an inbound stream that is ending in the middle of a frame.
    fn report_truncation(&mut self, id: StreamId) {
        let Some(stream) = self.streams.get(&id) else { return };
        let protocol = stream.protocol;
        let is_reading_frames =
            matches!(stream.state, State::Listening { .. }) && protocol != Protocol::Ping;
        if is_reading_frames && stream.decoder.buffered() > 0 {
            self.events.push_back(StreamEvent::Malformed { connection: id.connection(), protocol });
        }
    }

    fn handle_written(&mut self, id: StreamId, len: usize) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        if let State::Closing { unwritten, .. } = &mut stream.state {
            *unwritten = unwritten.saturating_sub(len);
            self.remove_if_closed(id);
        }
    }

    /// Forgets an answered stream once the answer is written and the peer has closed its half.
    fn remove_if_closed(&mut self, id: StreamId) {
        let Some(stream) = self.streams.get(&id) else { return };
        if matches!(stream.state, State::Closing { ended: true, unwritten: 0 }) {
            self.remove(id, Err(RequestError::Closed), Timing::default());
        }
    }

    /// Forgets a stream. If it carried a request of ours, `result` is reported as the reply.
    fn remove(&mut self, id: StreamId, result: Result<Bytes, RequestError>, timing: Timing) {
        let Some(Stream { protocol, state, .. }) = self.streams.remove(&id) else {
            return;
        };
        self.deadlines.cancel(&id);
        let connection = id.connection();
        let Some(traffic) = self.connections.get_mut(&connection) else { return };
        if id.is_inbound() {
            traffic.inbound_streams -= 1;
        }
        if let State::Requesting { tag, request_len, .. } = state {
            traffic.requests -= 1;
            traffic.unanswered_bytes -= request_len;
            self.events.push_back(StreamEvent::Reply { connection, protocol, tag, result, timing });
        }
    }
}

#[cfg(test)]
mod tests;
