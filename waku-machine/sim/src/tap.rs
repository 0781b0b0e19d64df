//! Decodes the commands and events at a client's boundary into requests, responses and pushes, as a
//! packet sniffer would. The oracle, the timeline and explanations read the result.

mod inherited;

use std::rc::Rc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use waku_machine::proto::lightpush::V2;
use waku_machine::proto::{
    Bytes, FrameDecoder, PeerId, Protocol, PubsubTopic, Status, WakuMessage, Wire, filter,
    lightpush, store,
};
use waku_machine::relay::{PublishId, ReceivedId, RelayCommand, RelayEvent, Verdict};
use waku_machine::{Command, ConnectionId, Event, StreamId};

use crate::node::{service_of, unframe};

/// A LightPush, Filter or Store request that the client has written.
#[derive(Debug)]
pub(crate) struct Request {
    pub(crate) peer: PeerId,
    /// When it was written.
    pub(crate) at: Duration,
    pub(crate) body: Body,
}

/// What a request says.
#[derive(Debug)]
pub(crate) enum Body {
    LightPush(lightpush::Request),
    Store(store::Request),
    Filter(filter::Request),
    /// A request that does not decode.
    Other,
}

/// One thing that the sniffer has seen.
#[derive(Debug)]
pub(crate) enum Seen {
    /// The client has started a dial.
    Dialled(PeerId),
    /// A dial has succeeded.
    Connected(PeerId, ConnectionId),
    /// A connection or a dial has ended.
    Closed(ConnectionId),
    /// The client has opened a stream.
    Opened {
        peer: PeerId,
        protocol: Protocol,
        /// How many streams of this protocol the connection has now, this one included. Only the
        /// streams of LightPush, Filter and Store add up.
        in_flight: usize,
    },
    /// The client has written a request.
    Asked(Rc<Request>),
    /// A response has arrived. The list has the entries of a Store's page, and is otherwise empty.
    /// The text is the peer's description of the status.
    Answered(Rc<Request>, Status, Vec<store::Entry>, String),
    /// The stream or the connection of a request has ended without a response.
    Unanswered(Rc<Request>),
    /// A message has reached the client live. It was pushed by Filter, came by relay, or is the relay
    /// client's own message, which gossipsub has just taken.
    Pushed(filter::Push),
    /// A relay client has handed a message to gossipsub.
    Published(PubsubTopic, WakuMessage),
    /// A relay client has let gossipsub send bytes that do not decode as a message.
    ForwardedJunk,
}

/// A stream of LightPush, Filter or Store.
#[derive(Debug)]
struct Stream {
    id: StreamId,
    protocol: Protocol,
    /// The request that has been written to it, until its response arrives.
    request: Option<Rc<Request>>,
    decoder: FrameDecoder,
}

#[derive(Debug)]
struct Connection {
    peer: PeerId,
    /// This is a list, so that the streams end in a fixed order when the connection does.
    streams: Vec<Stream>,
    /// It is older than the recording that is being read.
    is_inherited: bool,
}

/// Follows the traffic of one client.
#[derive(Debug, Default)]
pub(crate) struct Sniffer {
    /// The connections that are open or being dialled.
    connections: FxHashMap<ConnectionId, Connection>,
    /// The publishes for which gossipsub has not yet given a result.
    publishes: FxHashMap<PublishId, filter::Push>,
    /// What was relayed to the client and does not decode, until the client gives its verdict.
    undecodable: Vec<ReceivedId>,
    /// What has been seen since the owner last drained this list.
    pub(crate) seen: Vec<Seen>,
}

impl Sniffer {
    /// Takes a command that the client has given.
    pub(crate) fn command(&mut self, now: Duration, command: &Command) {
        match command {
            Command::Dial { connection, address, .. } => {
                let peer = address.peer();
                let conn = Connection { peer, streams: Vec::new(), is_inherited: false };
                self.connections.insert(*connection, conn);
                self.seen.push(Seen::Dialled(peer));
            }
            Command::Disconnect { connection } => self.close_connection(*connection),
            Command::Open { stream, protocol } => self.open_stream(*stream, *protocol),
            Command::Write { stream, bytes } => self.write(now, *stream, bytes),
            Command::Reset { stream } => self.end_stream(*stream),
            Command::Relay(command) => self.relay_command(command),
            _ => {}
        }
    }

    /// Takes an event that the client is about to get.
    pub(crate) fn event(&mut self, event: &Event) {
        match event {
            Event::Connected { connection, peer } if self.connections.contains_key(connection) => {
                self.seen.push(Seen::Connected(*peer, *connection));
            }
            Event::Closed { connection, .. } => self.close_connection(*connection),
            Event::Incoming { stream, protocol: protocol @ Protocol::FilterPush } => {
                if let Some(conn) = self.connections.get_mut(&stream.connection()) {
                    conn.follow(*stream, *protocol, protocol.max_request_len());
                }
            }
            Event::Received { stream, bytes } => self.read(*stream, bytes),
            Event::Ended { stream } | Event::Failed { stream, .. } => self.end_stream(*stream),
            Event::Relay(event) => self.relay_event(event),
            _ => {}
        }
    }

    /// The peer of a connection that is open or being dialled.
    pub(crate) fn peer_of(&self, connection: ConnectionId) -> Option<PeerId> {
        self.connections.get(&connection).map(|conn| conn.peer)
    }

    /// The client's process has ended, and all its connections with it.
    pub(crate) fn exit(&mut self) {
        self.publishes.clear();
        self.undecodable.clear();
        let mut open: Vec<_> = self.connections.keys().copied().collect();
        open.sort();
        for connection in open {
            self.close_connection(connection);
        }
    }

    fn relay_command(&mut self, command: &RelayCommand) {
        match command {
            RelayCommand::Publish { id, topic, data } => {
                let Ok(message) = WakuMessage::from_bytes(data.clone()) else {
                    self.seen.push(Seen::ForwardedJunk);
                    return;
                };
                self.publishes.insert(*id, filter::Push::new(topic.clone(), message.clone()));
                self.seen.push(Seen::Published(topic.clone(), message));
            }
            RelayCommand::Verdict { id, verdict } => {
                if self.undecodable.contains(id) && *verdict == Verdict::Accept {
                    self.seen.push(Seen::ForwardedJunk);
                }
                self.undecodable.retain(|other| other != id);
            }
            _ => {}
        }
    }

    fn relay_event(&mut self, event: &RelayEvent) {
        match event {
            RelayEvent::Received { id, topic, data, .. } => {
                let Ok(message) = WakuMessage::from_bytes(data.clone()) else {
                    self.undecodable.push(*id);
                    return;
                };
                self.seen.push(Seen::Pushed(filter::Push::new(topic.clone(), message)));
            }
            RelayEvent::Published { id, result } => {
                let Some(published) = self.publishes.remove(id) else { return };
                if result.is_ok() {
                    self.seen.push(Seen::Pushed(published));
                }
            }
            _ => {}
        }
    }

    fn open_stream(&mut self, id: StreamId, protocol: Protocol) {
        let Some(conn) = self.connections.get_mut(&id.connection()) else { return };
        let others = conn.streams.iter().filter(|stream| stream.protocol == protocol).count();
        self.seen.push(Seen::Opened { peer: conn.peer, protocol, in_flight: others + 1 });
        if service_of(protocol).is_some() {
            conn.follow(id, protocol, protocol.max_response_len());
        }
    }

    /// The client writes each request whole, so one write is one request.
    fn write(&mut self, now: Duration, id: StreamId, bytes: &Bytes) {
        let Some(conn) = self.connections.get_mut(&id.connection()) else { return };
        let peer = conn.peer;
        let Some(stream) = conn.stream_mut(id) else { return };
        let body = decode_request(stream.protocol, bytes.clone());
        let request = Rc::new(Request { peer, at: now, body });
        stream.request = Some(request.clone());
        self.seen.push(Seen::Asked(request));
    }

    fn read(&mut self, id: StreamId, bytes: &Bytes) {
        let Some(conn) = self.connections.get_mut(&id.connection()) else { return };
        let Some(stream) = conn.stream_mut(id) else { return };
        stream.decoder.push(bytes.clone());
        while let Ok(Some(frame)) = stream.decoder.next_frame() {
            if let Some(seen) = stream.handle_frame(frame) {
                self.seen.push(seen);
            }
        }
    }

    fn end_stream(&mut self, id: StreamId) {
        let Some(conn) = self.connections.get_mut(&id.connection()) else { return };
        let ended = conn.streams.extract_if(.., |stream| stream.id == id);
        self.seen.extend(ended.filter_map(Stream::into_unanswered));
    }

    fn close_connection(&mut self, id: ConnectionId) {
        let Some(conn) = self.connections.remove(&id) else { return };
        self.seen.extend(conn.streams.into_iter().filter_map(Stream::into_unanswered));
        self.seen.push(Seen::Closed(id));
    }
}

impl Connection {
    /// Starts to decode what arrives on a stream.
    fn follow(&mut self, id: StreamId, protocol: Protocol, max_frame_len: usize) {
        let decoder = FrameDecoder::new(max_frame_len);
        self.streams.push(Stream { id, protocol, request: None, decoder });
    }

    fn stream_mut(&mut self, id: StreamId) -> Option<&mut Stream> {
        self.streams.iter_mut().rfind(|stream| stream.id == id)
    }
}

impl Stream {
    /// Returns `None` for a frame that does not decode, or that answers no request.
    fn handle_frame(&mut self, frame: Bytes) -> Option<Seen> {
        if self.protocol == Protocol::FilterPush {
            return filter::Push::decode(frame).ok().map(Seen::Pushed);
        }
        let mut entries = Vec::new();
        let (status, description) = match self.protocol {
            Protocol::LightPushV3 => {
                let response = lightpush::Response::decode(frame).ok()?;
                (response.status, response.description)
            }
            Protocol::LightPushV2 => {
                let V2(response) = V2::<lightpush::Response>::decode(frame).ok()?;
                (response.status, response.description)
            }
            Protocol::Store => {
                let page = store::Response::decode(frame).ok()?;
                entries = page.entries;
                (page.status, Some(page.description))
            }
            _ => {
                let response = filter::Response::decode(frame).ok()?;
                (response.status, response.description)
            }
        };
        let request = self.request.take()?;
        Some(Seen::Answered(request, status, entries, description.unwrap_or_default()))
    }

    /// Ends the stream, and reports its request if that has had no response.
    fn into_unanswered(self) -> Option<Seen> {
        self.request.map(Seen::Unanswered)
    }
}

fn decode_request(protocol: Protocol, bytes: Bytes) -> Body {
    let body = match protocol {
        Protocol::LightPushV3 => unframe(bytes).map(Body::LightPush),
        Protocol::LightPushV2 => unframe(bytes).map(|V2(request)| Body::LightPush(request)),
        Protocol::Store => unframe(bytes).map(Body::Store),
        Protocol::FilterSubscribe => unframe(bytes).map(Body::Filter),
        _ => None,
    };
    body.unwrap_or(Body::Other)
}
