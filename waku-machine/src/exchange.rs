//! Frames on streams, for every protocol and both roles: a request and its response on one stream,
//! with a deadline.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::{Bytes, FrameDecoder, Protocol};

use crate::boundary::{Command, ConnectionId, Event, StreamError, StreamId};
use crate::time::Instant;

/// Whole frames on other streams, and answers that we write, are given the time that they need at
/// this many bytes a second.
const ASSUMED_BANDWIDTH: u32 = 16_000;
/// A response is waited for while it arrives at this many bytes a second or more.
const MIN_BANDWIDTH: u32 = 1000;
/// A response that has begun to arrive may pause for this long.
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// How long a response may take to arrive, however large it is.
const LONGEST_TRANSFER: Duration = Duration::from_secs(300);
/// How long traffic on other streams can put off a deadline. A peer cannot stall us for longer by
/// sending something else.
const MAX_CROWDING: Duration = Duration::from_secs(10);
/// How long a peer has to close a stream that we have answered. nwaku does so at once.
const LINGER: Duration = Duration::from_secs(30);
/// nwaku's own limit on the streams of a yamux connection.
pub(crate) const MAX_INBOUND_STREAMS: usize = 256;
/// Unfinished frames on one connection's inbound streams: two of the largest, and some.
const MAX_INBOUND_BYTES: usize = 4 << 20;

fn transfer_time(bytes: usize, bytes_per_second: u32) -> Duration {
    Duration::from_secs(bytes as u64) / bytes_per_second
}

/// What a request allows its response.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) protocol: Protocol,
    /// How long it may take to begin. It gets more time while its bytes keep coming.
    pub(crate) timeout: Duration,
    pub(crate) response_len: usize,
}

impl Limits {
    pub(crate) fn new(protocol: Protocol, timeout: Duration) -> Self {
        Self { protocol, timeout, response_len: protocol.max_response_len() }
    }
}

/// What was measured of one exchange.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Timing {
    /// Set if the exchange was small and had the connection to itself.
    pub(crate) round_trip: Option<Duration>,
    /// How many bytes of the response arrived, even if it is not whole.
    pub(crate) bytes: usize,
    /// The time from the first of them to the end.
    pub(crate) transfer: Duration,
}

/// Why a request has no response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NoAnswer {
    TimedOut,
    /// The stream ended first. A refused stream and a dying connection both look like this.
    Closed,
    Unsupported,
    Malformed,
    /// The connection is gone, or we gave up for a reason of our own.
    Interrupted,
}

/// What the streams have to report. `T` says what a request was for.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Step<T> {
    /// The one result of [`Exchanges::ask`].
    Reply {
        connection: ConnectionId,
        protocol: Protocol,
        tag: T,
        result: Result<Bytes, NoAnswer>,
        timing: Timing,
    },
    /// A frame on an accepted stream. Unless it is a push, [`Exchanges::answer`] or
    /// [`Exchanges::reset`] must follow.
    Frame { stream: StreamId, protocol: Protocol, frame: Bytes },
    /// An accepted stream was oversized or truncated, and has been reset.
    Garbled { connection: ConnectionId, protocol: Protocol },
}

#[derive(Debug)]
enum Role<T> {
    Asking {
        tag: T,
        sent: usize,
        alone_since: Option<Instant>,
        /// When the response began to arrive, and when it last grew.
        arriving: Option<(Instant, Instant)>,
    },
    /// Reading an inbound stream. `idle` once it has carried a frame or a ping.
    Listening { idle: bool },
    /// The request has been reported, and waits for its answer.
    Answering { ended: bool },
    /// We have written and finished. Resetting now could discard those bytes.
    Closing { ended: bool, unwritten: usize },
}

#[derive(Debug)]
struct Stream<T> {
    protocol: Protocol,
    role: Role<T>,
    decoder: FrameDecoder,
    deadline: Option<Instant>,
    /// The connection's `received` when this stream's deadline was set.
    mark: usize,
    crowded_for: Duration,
}

#[derive(Debug, Default)]
struct Traffic {
    inbound_streams: usize,
    requests: usize,
    /// Bytes of the requests that are still unanswered.
    sent: usize,
    received: usize,
    partial_frame: Option<PartialFrame>,
}

/// Bytes that have arrived beneath the muxer, and that belong to no stream yet.
#[derive(Clone, Copy, Debug)]
struct PartialFrame {
    bytes: usize,
    first_at: Instant,
    last_at: Instant,
}

/// All streams of one machine, and the queue of its commands.
#[derive(Debug)]
pub(crate) struct Exchanges<T> {
    streams: BTreeMap<StreamId, Stream<T>>,
    connections: BTreeMap<ConnectionId, Traffic>,
    deadlines: BTreeSet<(Instant, StreamId)>,
    commands: VecDeque<Command>,
    steps: VecDeque<Step<T>>,
    opened: u64,
}

impl<T> Exchanges<T> {
    pub(crate) fn new() -> Self {
        Self {
            streams: BTreeMap::new(),
            connections: BTreeMap::new(),
            deadlines: BTreeSet::new(),
            commands: VecDeque::new(),
            steps: VecDeque::new(),
            opened: 0,
        }
    }

    /// Sends `request` on a new stream. Exactly one [`Step::Reply`] follows.
    pub(crate) fn ask(
        &mut self,
        now: Instant,
        (connection, protocol): (ConnectionId, Protocol),
        request: Bytes,
        timeout: Duration,
        tag: T,
    ) {
        let stream = self.open(connection, protocol);
        self.ask_on(now, stream, request, Limits::new(protocol, timeout), tag);
    }

    /// As [`Self::ask`], on an unused stream from [`Self::open`].
    pub(crate) fn ask_on(
        &mut self,
        now: Instant,
        stream: StreamId,
        request: Bytes,
        limits: Limits,
        tag: T,
    ) {
        let connection = stream.connection();
        let traffic = self.connections.entry(connection).or_default();
        let alone_since = (traffic.requests == 0).then_some(now);
        traffic.requests += 1;
        traffic.sent += request.len();
        let role = Role::Asking { tag, sent: request.len(), alone_since, arriving: None };
        // Closing before the response comes frees nwaku's slot without a further round trip.
        self.write_last(stream, request);
        self.insert(stream, limits.protocol, role, limits.response_len, Some(now + limits.timeout));
    }

    /// Opens a stream that the caller writes to and looks after.
    pub(crate) fn open(&mut self, connection: ConnectionId, protocol: Protocol) -> StreamId {
        self.opened += 1;
        let stream = StreamId::outbound(connection, self.opened);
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
                matches!(other.role, Role::Listening { idle: true })
                    && other.decoder.buffered() == 0
            });
            let Some((&idle, _)) = idle else {
                self.refuse(stream);
                return false;
            };
            self.reset(idle);
        }
        self.connections.entry(connection).or_default().inbound_streams += 1;
        let role = Role::Listening { idle: false };
        self.insert(stream, protocol, role, protocol.max_request_len(), deadline);
        true
    }

    /// Turns away an inbound stream that was not accepted.
    pub(crate) fn refuse(&mut self, stream: StreamId) {
        if !self.streams.contains_key(&stream) {
            self.commands.push_back(Command::Reset { stream });
        }
    }

    /// Writes the response on an accepted stream and closes our half. The request need not have
    /// been read, and the response may be empty.
    pub(crate) fn answer(&mut self, now: Instant, stream: StreamId, response: Bytes) {
        let Some(state) = self.streams.get_mut(&stream) else { return };
        let ended = match state.role {
            Role::Listening { .. } => false,
            Role::Answering { ended } => ended,
            Role::Asking { .. } | Role::Closing { .. } => return,
        };
        state.role = Role::Closing { ended, unwritten: response.len() };
        state.decoder = FrameDecoder::new(0);
        self.set_deadline(stream, now + LINGER + transfer_time(response.len(), ASSUMED_BANDWIDTH));
        self.write_last(stream, response);
        self.update_closing(stream, false, 0);
    }

    pub(crate) fn reset(&mut self, stream: StreamId) {
        self.abort(stream, NoAnswer::Interrupted);
    }

    /// Queues a command about a connection, in order with those about streams.
    pub(crate) fn command(&mut self, command: Command) {
        self.commands.push_back(command);
    }

    /// Forgets the streams of a connection that is gone.
    pub(crate) fn handle_closed(&mut self, connection: ConnectionId) {
        let streams: Vec<_> =
            self.streams.range(StreamId::all(connection)).map(|(id, _)| *id).collect();
        for stream in streams {
            self.remove(stream, Err(NoAnswer::Interrupted), Timing::default());
        }
        self.connections.remove(&connection);
    }

    /// Gives up every request, as when their deadlines passed while the device slept.
    pub(crate) fn interrupt_requests(&mut self) {
        let asking = self.streams.iter().filter(|(_, s)| matches!(s.role, Role::Asking { .. }));
        for stream in asking.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.reset(stream);
        }
    }

    /// Takes the events about a stream that is already known here, and ignores all others.
    pub(crate) fn handle(&mut self, now: Instant, event: Event) {
        match event {
            Event::Received { stream, bytes } => self.handle_bytes(now, stream, bytes),
            Event::Arriving { connection, len } => self.handle_partial_frame(now, connection, len),
            Event::Ended { stream } => self.handle_end(stream),
            Event::Written { stream, len } => self.update_closing(stream, false, len),
            Event::Failed { stream, error } => {
                let why = match error {
                    StreamError::Unsupported => NoAnswer::Unsupported,
                    StreamError::Reset => NoAnswer::Closed,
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
            | Event::Relay(_) => {}
        }
    }

    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        while let Some(&(deadline, stream)) = self.deadlines.first()
            && deadline <= now
        {
            match self.extension(stream, deadline) {
                Duration::ZERO => self.time_out(now, stream),
                extra => self.set_deadline(stream, deadline + extra),
            }
        }
    }

    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }

    pub(crate) fn poll_step(&mut self) -> Option<Step<T>> {
        self.steps.pop_front()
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
        self.connections.get(&connection).map_or(0, |traffic| traffic.sent)
    }

    /// For how long a frame has been arriving on `connection` that is not whole yet.
    pub(crate) fn partial_frame_age(&self, now: Instant, connection: ConnectionId) -> Duration {
        let frame = self.connections.get(&connection).and_then(|traffic| traffic.partial_frame);
        frame.map_or(Duration::ZERO, |frame| now.since(frame.first_at))
    }

    /// Bytes of our responses that are still in the adapter's buffers.
    pub(crate) fn unwritten(&self, connection: ConnectionId) -> usize {
        let unwritten = |(_, stream): (_, &Stream<T>)| match stream.role {
            Role::Closing { unwritten, .. } => unwritten,
            _ => 0,
        };
        self.streams.range(StreamId::all(connection)).map(unwritten).sum()
    }

    pub(crate) fn len(&self) -> usize {
        self.streams.len()
    }

    fn write_last(&mut self, stream: StreamId, bytes: Bytes) {
        if !bytes.is_empty() {
            self.commands.push_back(Command::Write { stream, bytes });
        }
        self.commands.push_back(Command::Finish { stream });
    }

    fn insert(
        &mut self,
        id: StreamId,
        protocol: Protocol,
        role: Role<T>,
        limit: usize,
        deadline: Option<Instant>,
    ) {
        let mut decoder = FrameDecoder::new(limit);
        if protocol == Protocol::Ping {
            decoder.push(PING_PREFIX);
        }
        let mark = self.connections.get(&id.connection()).map_or(0, |traffic| traffic.received);
        let crowded_for = Duration::ZERO;
        self.deadlines.extend(deadline.map(|deadline| (deadline, id)));
        self.streams.insert(id, Stream { protocol, role, decoder, deadline, mark, crowded_for });
    }

    fn set_deadline(&mut self, id: StreamId, deadline: Instant) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        if let Some(old) = stream.deadline.replace(deadline) {
            self.deadlines.remove(&(old, id));
        }
        self.deadlines.insert((deadline, id));
    }

    /// How much longer a stream may take than until `deadline`, given the bytes that have arrived.
    /// A frame that is not whole yet may be its own, and counts as such.
    fn extension(&mut self, id: StreamId, deadline: Instant) -> Duration {
        let (Some(stream), Some(traffic)) =
            (self.streams.get_mut(&id), self.connections.get(&id.connection()))
        else {
            return Duration::ZERO;
        };
        let arrived = traffic.received.wrapping_sub(stream.mark);
        stream.mark = traffic.received;
        let own_progress = match stream.role {
            Role::Asking { arriving, .. } => arriving.map(|(_, last_at)| last_at),
            _ => None,
        };
        let last_progress = own_progress.max(traffic.partial_frame.map(|frame| frame.last_at));
        let for_progress = last_progress.map(|at| (at + LONGEST_PAUSE).since(deadline));
        let wanted = transfer_time(arrived, ASSUMED_BANDWIDTH).min(MAX_CROWDING);
        let wanted = wanted.max(for_progress.unwrap_or_default());

        let own_bytes = stream.decoder.buffered() + traffic.partial_frame.map_or(0, |it| it.bytes);
        let allowance =
            MAX_CROWDING + transfer_time(own_bytes, MIN_BANDWIDTH).min(LONGEST_TRANSFER);
        let extension = wanted.min(allowance.saturating_sub(stream.crowded_for));
        stream.crowded_for += extension;
        extension
    }

    fn time_out(&mut self, now: Instant, id: StreamId) {
        let Some(stream) = self.streams.get(&id) else { return };
        let mut timing = Timing { bytes: stream.decoder.buffered(), ..Timing::default() };
        if let Role::Asking { arriving: Some((first_at, _)), .. } = stream.role {
            timing.transfer = now.since(first_at);
        }
        self.commands.push_back(Command::Reset { stream: id });
        self.remove(id, Err(NoAnswer::TimedOut), timing);
    }

    fn handle_partial_frame(&mut self, now: Instant, connection: ConnectionId, len: usize) {
        let Some(traffic) = self.connections.get_mut(&connection) else { return };
        // After a long pause it is another frame. Gossipsub's never reach a stream of ours.
        let earlier = traffic.partial_frame.filter(|frame| now < frame.last_at + LONGEST_PAUSE);
        traffic.partial_frame = Some(PartialFrame {
            bytes: earlier.map_or(0, |frame| frame.bytes).saturating_add(len),
            first_at: earlier.map_or(now, |frame| frame.first_at),
            last_at: now,
        });
    }

    fn handle_bytes(&mut self, now: Instant, id: StreamId, bytes: Bytes) {
        let connection = id.connection();
        let mut first_at = now;
        if let Some(traffic) = self.connections.get_mut(&connection) {
            traffic.received = traffic.received.wrapping_add(bytes.len());
            if let Some(frame) = traffic.partial_frame.take()
                && now < frame.last_at + LONGEST_PAUSE
            {
                first_at = frame.first_at;
            }
        }
        let Some(stream) = self.streams.get_mut(&id) else { return };
        let protocol = stream.protocol;
        match &mut stream.role {
            Role::Answering { .. } | Role::Closing { .. } => {}
            Role::Asking { sent, alone_since, arriving, .. } => {
                let first_at = arriving.map_or(first_at, |(earlier, _)| earlier);
                *arriving = Some((first_at, now));
                stream.decoder.push(bytes);
                let bytes = stream.decoder.buffered();
                let result = stream.decoder.next_frame().map_err(|_| NoAnswer::Malformed);
                let Some(result) = result.transpose() else { return };
                let is_small = result.as_ref().is_ok_and(|frame| *sent + frame.len() < 4096);
                let round_trip = alone_since.filter(|_| is_small).map(|start| now.since(start));
                self.commands.push_back(Command::Reset { stream: id });
                self.remove(
                    id,
                    result,
                    Timing { round_trip, bytes, transfer: now.since(first_at) },
                );
            }
            // js-waku sends several pings on one stream. Echoes that the peer does not read would
            // pile up in the adapter, so a stream gets only so many bytes of them.
            Role::Listening { idle } if protocol == Protocol::Ping => {
                *idle = true;
                stream.decoder.push(bytes.clone());
                if stream.decoder.buffered() > MAX_PINGS_PER_STREAM * Protocol::PING_LEN {
                    self.reset(id);
                } else {
                    self.commands.push_back(Command::Write { stream: id, bytes });
                }
            }
            Role::Listening { .. } => {
                stream.decoder.push(bytes);
                let intact = loop {
                    let frame = match stream.decoder.next_frame() {
                        Ok(Some(frame)) => frame,
                        other => break other.is_ok(),
                    };
                    self.steps.push_back(Step::Frame { stream: id, protocol, frame });
                    if protocol != Protocol::FilterPush {
                        stream.role = Role::Answering { ended: false };
                        return;
                    }
                    stream.role = Role::Listening { idle: true };
                };
                let is_partial = stream.decoder.buffered() > 0;
                if !intact || is_partial && self.inbound_bytes(connection) > MAX_INBOUND_BYTES {
                    self.steps.push_back(Step::Garbled { connection, protocol });
                    self.reset(id);
                }
            }
        }
    }

    fn inbound_bytes(&self, connection: ConnectionId) -> usize {
        let streams = self.streams.range(StreamId::all(connection));
        streams.filter(|(id, _)| id.is_inbound()).map(|(_, s)| s.decoder.buffered()).sum()
    }

    fn handle_end(&mut self, id: StreamId) {
        self.report_truncation(id);
        let Some(stream) = self.streams.get_mut(&id) else { return };
        match &mut stream.role {
            Role::Asking { .. } => self.remove(id, Err(NoAnswer::Closed), Timing::default()),
            Role::Listening { .. } => {
                self.commands.push_back(Command::Finish { stream: id });
                self.remove(id, Err(NoAnswer::Closed), Timing::default());
            }
            Role::Answering { ended } => *ended = true,
            Role::Closing { .. } => self.update_closing(id, true, 0),
        }
    }

    fn report_truncation(&mut self, id: StreamId) {
        if let Some(Stream { role: Role::Listening { .. }, protocol, decoder, .. }) =
            self.streams.get(&id)
            && *protocol != Protocol::Ping
            && decoder.buffered() > 0
        {
            self.steps
                .push_back(Step::Garbled { connection: id.connection(), protocol: *protocol });
        }
    }

    fn update_closing(&mut self, id: StreamId, has_ended: bool, written: usize) {
        if let Some(Stream { role: Role::Closing { ended, unwritten }, .. }) =
            self.streams.get_mut(&id)
        {
            *ended |= has_ended;
            *unwritten = unwritten.saturating_sub(written);
            if *ended && *unwritten == 0 {
                self.remove(id, Err(NoAnswer::Closed), Timing::default());
            }
        }
    }

    fn abort(&mut self, stream: StreamId, why: NoAnswer) {
        if self.streams.contains_key(&stream) {
            self.commands.push_back(Command::Reset { stream });
            self.remove(stream, Err(why), Timing::default());
        }
    }

    /// Forgets a stream. If it was a request of ours, `result` is its reply.
    fn remove(&mut self, id: StreamId, result: Result<Bytes, NoAnswer>, timing: Timing) {
        let Some(Stream { protocol, role, deadline, .. }) = self.streams.remove(&id) else {
            return;
        };
        if let Some(deadline) = deadline {
            self.deadlines.remove(&(deadline, id));
        }
        let connection = id.connection();
        let Some(traffic) = self.connections.get_mut(&connection) else { return };
        traffic.inbound_streams -= usize::from(id.is_inbound());
        if let Role::Asking { tag, sent, .. } = role {
            traffic.requests -= 1;
            traffic.sent -= sent;
            self.steps.push_back(Step::Reply { connection, protocol, tag, result, timing });
        }
    }
}

/// A ping has no length prefix, so the decoder is given one.
const PING_PREFIX: Bytes = Bytes::from_static(&[Protocol::PING_LEN as u8]);
const MAX_PINGS_PER_STREAM: usize = 64;

impl Traffic {
    fn is_full(&self) -> bool {
        self.inbound_streams >= MAX_INBOUND_STREAMS
    }
}

#[cfg(test)]
mod tests;
