//! A node's inbound requests: which reach its machines, and what becomes of the answers.

use std::time::Duration;

use waku_machine::proto::{Bytes, FrameDecoder, PeerId, Protocol, Status};
use waku_machine::{Command, Event, Service, StreamId};

use super::{Node, Outside, Task, frames};
use crate::env::up_to;
use crate::fault::Fault;
use crate::names::secs;

/// The longest that a node takes over a request. Requests that come together overtake each other.
const SERVICE_TIME: Duration = Duration::from_millis(3);
/// nwaku's yamux window. It ends a connection on which more than this is left unread.
pub(crate) const WINDOW: usize = 256_000;

/// The service that a protocol belongs to.
pub(crate) fn service_of(protocol: Protocol) -> Option<Service> {
    match protocol {
        Protocol::LightPushV3 | Protocol::LightPushV2 => Some(Service::LightPush),
        Protocol::FilterSubscribe => Some(Service::Filter),
        Protocol::Store => Some(Service::Store),
        _ => None,
    }
}

#[derive(Debug)]
enum Stage {
    Reading(FrameDecoder),
    Serving,
    Answered,
    /// It was turned away, and these bytes were left unread.
    Unread(usize),
}

/// It holds one of its peer's slots until it is answered and the peer has closed its half.
#[derive(Debug)]
pub(super) struct Request {
    pub(super) stream: StreamId,
    peer: PeerId,
    protocol: Protocol,
    service: Service,
    stage: Stage,
    pieces: Vec<Bytes>,
    ended: bool,
}

impl Node {
    pub(super) fn accept(
        &mut self,
        out: &mut Outside,
        (stream, peer): (StreamId, PeerId),
        (protocol, service): (Protocol, Service),
    ) {
        let siblings = self.requests.iter().filter(|other| {
            other.protocol == protocol
                && other.peer == peer
                && !matches!(other.stage, Stage::Unread(_))
        });
        let stage = if siblings.count() >= self.spec.software.streams_per_peer() {
            self.command(out, Command::Finish { stream });
            Stage::Unread(0)
        } else if self.is_over_limit(out, service) || !self.has_token(out, service, peer) {
            self.write(out, stream, frames::status(protocol, Status::TooManyRequests));
            Stage::Unread(0)
        } else {
            Stage::Reading(FrameDecoder::new(protocol.max_request_len()))
        };
        // The machine applies its own limits now, and drops the stream if it stays idle.
        if matches!(stage, Stage::Reading(_)) && service != Service::Store {
            self.feed(out, [Event::Incoming { stream, protocol }]);
        }
        let pieces = Vec::new();
        self.requests.push(Request {
            stream,
            peer,
            protocol,
            service,
            stage,
            pieces,
            ended: false,
        });
    }

    /// Takes an event about a request's stream, and gives back any other.
    pub(super) fn handle_request(&mut self, out: &mut Outside, event: Event) -> Option<Event> {
        let (Event::Received { stream, .. }
        | Event::Ended { stream }
        | Event::Failed { stream, .. }) = event
        else {
            return Some(event);
        };
        let Some(index) = self.find_request(stream) else { return Some(event) };
        let request = &mut self.requests[index];
        match (event, &mut request.stage) {
            (Event::Received { bytes, .. }, Stage::Reading(decoder)) => {
                request.pieces.push(bytes.clone());
                decoder.push(bytes);
                if !matches!(decoder.next_frame(), Ok(None)) {
                    request.stage = Stage::Serving;
                    let slowness = out.env.faults.iter().filter_map(|fault| match fault {
                        Fault::SlowStore(node, time) if node == self.id => Some(time),
                        _ => None,
                    });
                    let slowness = slowness.filter(|_| request.service == Service::Store).max();
                    let delay = up_to(&mut self.rng, SERVICE_TIME) + slowness.unwrap_or_default();
                    self.schedule(out, delay, Task::Serve(stream));
                }
            }
            (Event::Received { bytes, .. }, Stage::Unread(unread)) => {
                *unread += bytes.len();
                if *unread > WINDOW && self.spec.software.is_nwaku() {
                    self.disconnect(out, stream.connection());
                }
            }
            (Event::Received { .. }, _) => {}
            // A request that has been read is carried out, whatever becomes of its stream.
            (_, Stage::Serving) => request.ended = true,
            _ => {
                self.requests.remove(index);
                self.command(out, Command::Finish { stream });
                self.withdraw(out, stream);
            }
        }
        None
    }

    pub(super) fn serve(&mut self, out: &mut Outside, stream: StreamId) {
        let Some(index) = self.find_request(stream) else { return };
        let Request { protocol, service, .. } = self.requests[index];
        let pieces = std::mem::take(&mut self.requests[index].pieces);
        let (now, faults) = (out.env.clocks(), &out.env.faults);
        if faults.has(Fault::Stalls(self.id, service)) {
            self.schedule(out, secs(30), Task::Abandon(stream));
        } else if faults.has(Fault::Refuses(self.id, service)) {
            self.respond(out, stream, frames::status(protocol, Status::Unavailable));
        } else if service == Service::LightPush && faults.has(Fault::Discards(self.id)) {
            self.respond(out, stream, frames::status(protocol, Status::Ok));
        } else if service == Service::Store {
            let request = pieces.concat().into();
            let bug = faults.iter().find_map(|fault| match fault {
                Fault::Paging(node, bug) if node == self.id => Some(bug),
                _ => None,
            });
            let response = match bug {
                Some(bug) => self.archive.answer_wrongly(now, request, bug),
                None if self.spec.software.is_nwaku() => self.archive.answer_in_full(now, request),
                None => self.archive.answer(now, request),
            };
            self.respond(out, stream, response);
        } else {
            self.feed(out, pieces.into_iter().map(|bytes| Event::Received { stream, bytes }));
            self.drain(out, out.net.client_of(self.id, stream.connection()));
        }
    }

    /// Sends the answer to a request, as the faults will have it.
    pub(super) fn respond(&mut self, out: &mut Outside, stream: StreamId, mut response: Bytes) {
        let Some(index) = self.find_request(stream) else { return };
        let Request { protocol, service, .. } = self.requests[index];
        let faults = &out.env.faults;
        if matches!(self.requests[index].stage, Stage::Reading(_)) {
            // The machine's own 429, which comes before the request.
        } else if faults.has(Fault::HangsUp(self.id, service)) {
            response.clear();
        } else if faults.has(Fault::Junk(self.id, service)) {
            response = frames::junk(&mut self.rng, &response);
        } else if service == Service::LightPush && faults.has(Fault::RefusesButDelivers(self.id)) {
            response = frames::status(protocol, Status::NoPeers);
        }
        self.write(out, stream, response);
        self.requests[index].stage = Stage::Answered;
        if self.requests[index].ended {
            self.requests.remove(index);
        }
        self.withdraw(out, stream);
    }

    pub(super) fn find_request(&self, stream: StreamId) -> Option<usize> {
        self.requests.iter().position(|request| request.stream == stream)
    }

    fn write(&mut self, out: &mut Outside, stream: StreamId, bytes: Bytes) {
        self.command(out, Command::Write { stream, bytes });
        self.command(out, Command::Finish { stream });
    }

    fn has_token(&mut self, out: &Outside, service: Service, peer: PeerId) -> bool {
        let Some(limit) = self.spec.limit(self.id, service, &out.env.faults) else { return true };
        self.limiters.entry(service).or_default().admit(
            out.env.now,
            limit,
            self.spec.software,
            peer,
        )
    }

    fn is_over_limit(&mut self, out: &Outside, service: Service) -> bool {
        let rate = out.env.faults.iter().find_map(|fault| match fault {
            Fault::RateLimit(node, limited, rate) if (node, limited) == (self.id, service) => {
                Some(rate)
            }
            _ => None,
        });
        let Some(rate) = rate else { return false };
        let now = out.env.now;
        self.admitted.retain(|(_, at)| now < *at + secs(1));
        let is_over = self.admitted.iter().filter(|(s, _)| *s == service).count() >= rate as usize;
        if !is_over {
            self.admitted.push((service, now));
        }
        is_over
    }
}
