//! A node's inbound LightPush, Filter and Store requests: which of them reach its machines, and what
//! becomes of the responses.

use std::time::Duration;

use waku_machine::proto::{Bytes, FrameDecoder, PeerId, Protocol, Status};
use waku_machine::{Command, Event, Service, StreamId};

use super::{Node, Task, frames};
use crate::env::{Outside, random_up_to};
use crate::fault::Fault;
use crate::names::{millis, secs};
use crate::net::NWAKU_WINDOW;

/// The longest that a node takes over a request. The time is random, so requests that come together may
/// overtake each other.
const MAX_SERVICE_TIME: Duration = millis(3);
/// How long a request keeps its slot under [`Fault::Stalls`], before the node resets its stream.
const STALLED_REQUEST_TIMEOUT: Duration = secs(30);

/// The service whose requests use this protocol.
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
    /// The request's frame is not whole yet.
    Reading(FrameDecoder),
    /// The frame has been read, and the response has not been written.
    Serving,
    /// The response has been written, and the peer has yet to close its half of the stream.
    Answered,
    /// The node has turned the request away without reading it.
    TurnedAway { unread_bytes: usize },
}

/// One request. Unless it is turned away, it holds one of its peer's slots until it has been answered
/// and the peer has closed its half of the stream.
#[derive(Debug)]
pub(super) struct Request {
    pub(super) stream: StreamId,
    peer: PeerId,
    protocol: Protocol,
    service: Service,
    stage: Stage,
    /// The bytes of the request, in the pieces in which they arrived. The machine gets the same pieces.
    pieces: Vec<Bytes>,
    /// Whether the peer has closed or reset the stream while the request was being served.
    has_peer_closed: bool,
}

/// Reading.
impl Node {
    /// Takes a new stream for a request, or turns it away if the peer is over a limit.
    pub(super) fn accept_request(
        &mut self,
        out: &mut Outside,
        peer: PeerId,
        stream: StreamId,
        protocol: Protocol,
        service: Service,
    ) {
        let stage = if !self.has_free_slot(peer, protocol) {
            self.give_to_network(out, Command::Finish { stream });
            Stage::TurnedAway { unread_bytes: 0 }
        } else if !self.admit_under_rate_limits(out, peer, service) {
            let response = frames::bare_response(protocol, Status::TooManyRequests);
            self.write_and_finish(out, stream, response);
            Stage::TurnedAway { unread_bytes: 0 }
        } else {
            if service != Service::Store {
                // The machine applies its own limits now, and drops the stream if it stays idle.
                self.give_to_machine(out, Event::Incoming { stream, protocol });
            }
            Stage::Reading(FrameDecoder::new(protocol.max_request_len()))
        };
        self.requests.push(Request {
            stream,
            peer,
            protocol,
            service,
            stage,
            pieces: Vec::new(),
            has_peer_closed: false,
        });
    }

    fn has_free_slot(&self, peer: PeerId, protocol: Protocol) -> bool {
        let holding_slots = self.requests.iter().filter(|request| {
            request.peer == peer
                && request.protocol == protocol
                && !matches!(request.stage, Stage::TurnedAway { .. })
        });
        holding_slots.count() < self.spec.software.max_streams_per_peer()
    }

    /// Counts a request against [`Fault::RateLimit`], and then against nwaku's token buckets. Returns
    /// false if either refuses it.
    fn admit_under_rate_limits(&mut self, out: &Outside, peer: PeerId, service: Service) -> bool {
        let now = out.env.now;
        let per_second = out.env.faults.iter().find_map(|fault| match fault {
            Fault::RateLimit(node, limited, rate) if node == self.id && limited == service => {
                Some(rate)
            }
            _ => None,
        });
        if let Some(per_second) = per_second {
            let is_admitted = self.recent_requests.admit(now, service, per_second);
            if !is_admitted {
                return false;
            }
        }
        let Some(limit) = self.spec.token_bucket_limit(self.id, service, &out.env.faults) else {
            return true;
        };
        self.limiters.entry(service).or_default().admit(now, limit, self.spec.software, peer)
    }

    /// The index of the request on this stream.
    pub(super) fn find_request(&self, stream: StreamId) -> Option<usize> {
        self.requests.iter().position(|request| request.stream == stream)
    }

    /// The index of the request whose bytes `event` brings, or whose stream it ends.
    pub(super) fn request_of(&self, event: &Event) -> Option<usize> {
        match *event {
            Event::Received { stream, .. }
            | Event::Ended { stream }
            | Event::Failed { stream, .. } => self.find_request(stream),
            _ => None,
        }
    }

    /// Takes an event for which [`Self::request_of`] has returned `index`.
    pub(super) fn handle_request_event(&mut self, out: &mut Outside, index: usize, event: Event) {
        match event {
            Event::Received { bytes, .. } => self.read_request(out, index, bytes),
            _ => self.handle_peer_closed(out, index),
        }
    }

    fn read_request(&mut self, out: &mut Outside, index: usize, bytes: Bytes) {
        let request = &mut self.requests[index];
        let Request { stream, service, .. } = *request;
        match &mut request.stage {
            Stage::Reading(decoder) => {
                request.pieces.push(bytes.clone());
                decoder.push(bytes);
                // A frame that is malformed is served too. The machine decides what to do with it.
                let needs_more = matches!(decoder.next_frame(), Ok(None));
                if !needs_more {
                    request.stage = Stage::Serving;
                    let delay = self.service_time(out, service);
                    self.schedule(out, delay, Task::Serve(stream));
                }
            }
            Stage::TurnedAway { unread_bytes } => {
                *unread_bytes += bytes.len();
                // nwaku ends a connection on which it has left more than a window unread.
                if *unread_bytes > NWAKU_WINDOW && self.spec.software.is_nwaku() {
                    self.disconnect(out, stream.connection());
                }
            }
            Stage::Serving | Stage::Answered => {}
        }
    }

    fn service_time(&mut self, out: &Outside, service: Service) -> Duration {
        let slowdowns = out.env.faults.iter().filter_map(|fault| match fault {
            Fault::SlowStore(node, time) if node == self.id && service == Service::Store => {
                Some(time)
            }
            _ => None,
        });
        let slowdown = slowdowns.max().unwrap_or_default();
        random_up_to(&mut self.rng, MAX_SERVICE_TIME) + slowdown
    }

    /// The peer has closed or reset the stream of a request.
    fn handle_peer_closed(&mut self, out: &mut Outside, index: usize) {
        // A request that has been read is carried out, whatever becomes of its stream.
        if matches!(self.requests[index].stage, Stage::Serving) {
            self.requests[index].has_peer_closed = true;
            return;
        }
        let Request { stream, .. } = self.requests.remove(index);
        self.give_to_network(out, Command::Finish { stream });
        self.drop_stream_in_machine(out, stream);
    }
}

/// Serving.
impl Node {
    /// Carries out a request that has been read, unless a fault keeps the node from that.
    pub(super) fn serve(&mut self, out: &mut Outside, stream: StreamId) {
        let Some(index) = self.find_request(stream) else { return };
        let Request { protocol, service, .. } = self.requests[index];
        let pieces = std::mem::take(&mut self.requests[index].pieces);
        let faults = &out.env.faults;
        if faults.has(Fault::Stalls(self.id, service)) {
            self.schedule(out, STALLED_REQUEST_TIMEOUT, Task::Abandon(stream));
        } else if faults.has(Fault::Refuses(self.id, service)) {
            self.respond(out, stream, frames::bare_response(protocol, Status::Unavailable));
        } else if service == Service::LightPush && faults.has(Fault::Discards(self.id)) {
            self.respond(out, stream, frames::bare_response(protocol, Status::Ok));
        } else if service == Service::LightPush
            && let Some(refusal) = self.refuse_bad_proof(out, protocol, &pieces)
        {
            self.respond(out, stream, refusal);
        } else if service == Service::Store {
            let response = self.store_response(out, pieces.concat().into());
            self.respond(out, stream, response);
        } else {
            for bytes in pieces {
                self.give_to_machine(out, Event::Received { stream, bytes });
            }
            let author = out.net.client_of(self.id, stream.connection());
            self.drain_with_author(out, author);
        }
    }

    fn store_response(&mut self, out: &Outside, request: Bytes) -> Bytes {
        let now = out.env.clocks();
        let bug = out.env.faults.iter().find_map(|fault| match fault {
            Fault::Paging(node, bug) if node == self.id => Some(bug),
            _ => None,
        });
        match bug {
            Some(bug) => self.archive.answer_with_bug(now, request, bug),
            None if self.spec.software.is_nwaku() => self.archive.answer_as_nwaku(now, request),
            None => self.archive.answer(now, request),
        }
    }

    /// Sends the response to a request, or what a fault makes of it.
    pub(super) fn respond(&mut self, out: &mut Outside, stream: StreamId, mut response: Bytes) {
        let Some(index) = self.find_request(stream) else { return };
        let Request { protocol, service, .. } = self.requests[index];
        // A response before the request has been read is the machine's own 429. No fault changes that.
        let is_early_refusal = matches!(self.requests[index].stage, Stage::Reading(_));
        if !is_early_refusal {
            let faults = &out.env.faults;
            if faults.has(Fault::HangsUp(self.id, service)) {
                response.clear();
            } else if faults.has(Fault::Junk(self.id, service)) {
                response = frames::junk(&mut self.rng, &response);
            } else if service == Service::LightPush
                && faults.has(Fault::RefusesButDelivers(self.id))
            {
                response = frames::bare_response(protocol, Status::NoPeers);
            }
        }
        self.write_and_finish(out, stream, response);
        self.requests[index].stage = Stage::Answered;
        if self.requests[index].has_peer_closed {
            self.requests.remove(index);
        }
        self.drop_stream_in_machine(out, stream);
    }

    /// Drops a request without a response.
    pub(super) fn abandon_request(&mut self, out: &mut Outside, stream: StreamId) {
        self.requests.retain(|request| request.stream != stream);
        self.give_to_network(out, Command::Reset { stream });
        self.drop_stream_in_machine(out, stream);
    }

    pub(super) fn write_and_finish(&self, out: &mut Outside, stream: StreamId, bytes: Bytes) {
        self.give_to_network(out, Command::Write { stream, bytes });
        self.give_to_network(out, Command::Finish { stream });
    }
}
