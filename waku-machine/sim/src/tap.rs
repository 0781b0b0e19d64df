//! Reads what passes a client's boundary, as a packet sniffer would.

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

/// A request of the client's.
#[derive(Debug)]
pub(crate) struct Request {
    pub(crate) peer: PeerId,
    pub(crate) at: Duration,
    pub(crate) body: Body,
}

#[derive(Debug)]
pub(crate) enum Body {
    LightPush(lightpush::Request),
    Store(store::Request),
    Other,
}

#[derive(Debug)]
pub(crate) enum Seen {
    Dialled(PeerId),
    Connected(PeerId, ConnectionId),
    /// A connection or a dial has ended.
    Closed(ConnectionId),
    /// `in_flight` counts this stream, and the others of its protocol and connection.
    Opened {
        peer: PeerId,
        protocol: Protocol,
        in_flight: usize,
    },
    Asked(Rc<Request>),
    /// A Store's answer has its entries.
    Answered(Rc<Request>, Status, Vec<store::Entry>),
    Unanswered(Rc<Request>),
    /// By Filter, by relay, or as the client's own publish that gossipsub has taken.
    Pushed(filter::Push),
    Published(PubsubTopic, WakuMessage),
    /// The client has let gossipsub forward something that is no message.
    ForwardedJunk,
}

#[derive(Debug)]
struct Stream {
    protocol: Protocol,
    request: Option<Rc<Request>>,
    decoder: FrameDecoder,
}

#[derive(Debug)]
struct Connection {
    id: ConnectionId,
    peer: PeerId,
    /// Those of LightPush, Filter and Store. A list, so that they end in a fixed order.
    streams: Vec<(StreamId, Stream)>,
}

#[derive(Debug, Default)]
pub(crate) struct Tap {
    connections: FxHashMap<ConnectionId, Connection>,
    /// Those that await their answer.
    publishes: FxHashMap<PublishId, filter::Push>,
    /// What was relayed to the client and does not decode, until its verdict.
    junk: Vec<ReceivedId>,
    /// What has been seen since this was last drained.
    pub(crate) seen: Vec<Seen>,
}

impl Tap {
    pub(crate) fn command(&mut self, now: Duration, command: &Command) {
        match *command {
            Command::Dial { connection: id, ref address, .. } => {
                let peer = address.peer();
                self.connections.insert(id, Connection { id, peer, streams: Vec::new() });
                self.seen.push(Seen::Dialled(peer));
            }
            Command::Disconnect { connection } => self.close(connection),
            Command::Open { stream, protocol } => {
                let Some(connection) = self.connections.get_mut(&stream.connection()) else {
                    return;
                };
                let others =
                    connection.streams.iter().filter(|(_, s)| s.protocol == protocol).count();
                self.seen.push(Seen::Opened {
                    peer: connection.peer,
                    protocol,
                    in_flight: others + 1,
                });
                if service_of(protocol).is_some() {
                    connection.listen(stream, protocol, protocol.max_response_len());
                }
            }
            Command::Write { stream, ref bytes } => {
                let Some((peer, stream)) = self.stream(stream) else { return };
                let request =
                    Rc::new(Request { peer, at: now, body: body(stream.protocol, bytes) });
                stream.request = Some(request.clone());
                self.seen.push(Seen::Asked(request));
            }
            Command::Reset { stream } => self.end(stream),
            Command::Relay(RelayCommand::Publish { id, ref topic, ref data }) => {
                match WakuMessage::from_bytes(data.clone()) {
                    Ok(message) => {
                        self.publishes
                            .insert(id, filter::Push::new(topic.clone(), message.clone()));
                        self.seen.push(Seen::Published(topic.clone(), message));
                    }
                    Err(_) => self.seen.push(Seen::ForwardedJunk),
                }
            }
            Command::Relay(RelayCommand::Verdict { id, verdict }) => {
                let is_junk = self.junk.extract_if(.., |junk| *junk == id).count() > 0;
                self.seen
                    .extend((is_junk && verdict == Verdict::Accept).then_some(Seen::ForwardedJunk));
            }
            _ => {}
        }
    }

    pub(crate) fn event(&mut self, event: &Event) {
        match *event {
            Event::Connected { connection, peer } if self.connections.contains_key(&connection) => {
                self.seen.push(Seen::Connected(peer, connection));
            }
            Event::Closed { connection, .. } => self.close(connection),
            Event::Incoming { stream, protocol: protocol @ Protocol::FilterPush } => {
                if let Some(connection) = self.connections.get_mut(&stream.connection()) {
                    connection.listen(stream, protocol, protocol.max_request_len());
                }
            }
            Event::Received { stream, ref bytes } => self.read(stream, bytes.clone()),
            Event::Relay(RelayEvent::Received { id, ref topic, ref data, .. }) => {
                match WakuMessage::from_bytes(data.clone()) {
                    Ok(message) => {
                        self.seen.push(Seen::Pushed(filter::Push::new(topic.clone(), message)))
                    }
                    Err(_) => self.junk.push(id),
                }
            }
            Event::Relay(RelayEvent::Published { id, result }) => {
                let taken = self.publishes.remove(&id).filter(|_| result.is_ok());
                self.seen.extend(taken.map(Seen::Pushed));
            }
            Event::Ended { stream } | Event::Failed { stream, .. } => self.end(stream),
            _ => {}
        }
    }

    /// The client's process has ended.
    pub(crate) fn exit(&mut self) {
        let mut open: Vec<_> = self.connections.keys().copied().collect();
        open.sort();
        (self.publishes, self.junk) = Default::default();
        open.into_iter().for_each(|connection| self.close(connection));
    }

    fn read(&mut self, id: StreamId, bytes: Bytes) {
        let Some((_, stream)) = self.stream(id) else { return };
        stream.decoder.push(bytes);
        while let Some((_, stream)) = self.stream(id)
            && let Ok(Some(frame)) = stream.decoder.next_frame()
        {
            let seen = if stream.protocol == Protocol::FilterPush {
                filter::Push::decode(frame).ok().map(Seen::Pushed)
            } else {
                let answer = answer(stream.protocol, frame);
                let request = stream.request.take_if(|_| answer.is_some());
                request
                    .zip(answer)
                    .map(|(request, (status, page))| Seen::Answered(request, status, page))
            };
            self.seen.extend(seen);
        }
    }

    fn stream(&mut self, id: StreamId) -> Option<(PeerId, &mut Stream)> {
        let connection = self.connections.get_mut(&id.connection())?;
        let (_, stream) = connection.streams.iter_mut().rfind(|(other, _)| *other == id)?;
        Some((connection.peer, stream))
    }

    fn end(&mut self, id: StreamId) {
        let Some(connection) = self.connections.get_mut(&id.connection()) else { return };
        let ended = connection.streams.extract_if(.., |(other, _)| *other == id);
        self.seen.extend(ended.filter_map(|(_, stream)| stream.request).map(Seen::Unanswered));
    }

    fn close(&mut self, id: ConnectionId) {
        let Some(Connection { id, streams, .. }) = self.connections.remove(&id) else { return };
        self.seen.extend(streams.into_iter().filter_map(|(_, s)| s.request).map(Seen::Unanswered));
        self.seen.push(Seen::Closed(id));
    }
}

impl Connection {
    fn listen(&mut self, id: StreamId, protocol: Protocol, limit: usize) {
        self.streams
            .push((id, Stream { protocol, request: None, decoder: FrameDecoder::new(limit) }));
    }
}

fn body(protocol: Protocol, bytes: &Bytes) -> Body {
    let body = match protocol {
        Protocol::LightPushV3 => unframe(bytes.clone()).map(Body::LightPush),
        Protocol::LightPushV2 => unframe(bytes.clone()).map(|V2(request)| Body::LightPush(request)),
        Protocol::Store => unframe(bytes.clone()).map(Body::Store),
        _ => None,
    };
    body.unwrap_or(Body::Other)
}

fn answer(protocol: Protocol, frame: Bytes) -> Option<(Status, Vec<store::Entry>)> {
    let status = match protocol {
        Protocol::LightPushV3 => lightpush::Response::decode(frame).ok()?.status,
        Protocol::LightPushV2 => V2::<lightpush::Response>::decode(frame).ok()?.0.status,
        Protocol::Store => {
            return store::Response::decode(frame).ok().map(|r| (r.status, r.entries));
        }
        _ => filter::Response::decode(frame).ok()?.status,
    };
    Some((status, Vec::new()))
}
