//! A request of the client's, from the moment that it leaves to its decoded reply.

use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::{Bytes, MessageHash, PeerId, Protocol, Status, Wire, filter, lightpush, store};

use crate::boundary::{ConnectionId, StreamId};
use crate::capacity::{DownloadId, Quota, Ticket, Verdict, is_bulk};
use crate::context::Context;
use crate::ids::{QueryId, RecoveryId, SendId};
use crate::page_size::PageSize;
use crate::peer_info::{PeerFailure, Service};
use crate::report::Report;
use crate::streams::{RequestError, ResponseLimits, Timing};
use crate::time::Instant;

/// A node that has answered nothing but 429 for this long is of no use for now, and counts as failing.
const LONGEST_REFUSAL: Duration = Duration::from_secs(30);

/// A connection that is ready for requests.
pub(crate) trait Destination {
    fn connection(&self) -> ConnectionId;

    fn peer(&self) -> PeerId;

    /// The smoothed round-trip time.
    fn round_trip(&self) -> Duration;

    /// How long a request in `protocol` may take, if none of our own traffic is ahead of it.
    fn timeout(&self, protocol: Protocol) -> Duration;
}

/// What a request is for, and so which part gets its reply.
#[derive(Clone, Debug)]
pub(crate) enum Purpose {
    Identify,
    Metadata,
    Ping,
    /// Ends the Filter subscription that an earlier identity of ours has left behind.
    Cleanup,
    PeerExchange,
    LightPush(Transmission),
    /// Asks a Store whether it has these messages of ours.
    Confirmation(Vec<StoreCheck>),
    /// Compares our clock with the newest stored message, in the round with this number.
    ClockCheck(u64),
    Filter,
    /// Asks what the Stores hold from before a subscription, ahead of its first recovery.
    Baseline(RecoveryId),
    Recovery(RecoveryId),
    /// Reads for the part of a query that has this index.
    History(QueryId, usize),
}

/// One copy of a message on its way to one LightPush peer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Transmission {
    pub(crate) id: SendId,
    pub(crate) hash: MessageHash,
    /// Whether its stream was opened ahead of the request.
    pub(crate) is_preopened: bool,
}

/// One message of ours that a Store is asked for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StoreCheck {
    pub(crate) id: SendId,
    pub(crate) hash: MessageHash,
    /// The number of the message's round of transmissions that the check follows.
    pub(crate) round: u32,
}

impl Purpose {
    pub(crate) fn quota(&self) -> Option<Quota> {
        match self {
            Self::LightPush(_) => Some(Quota::LightPush),
            Self::Confirmation(_) => Some(Quota::Confirmation),
            Self::Baseline(_) | Self::Recovery(_) | Self::ClockCheck(_) => Some(Quota::Recovery),
            Self::History(..) => Some(Quota::History),
            Self::Identify | Self::Metadata | Self::Ping => None,
            Self::Cleanup | Self::PeerExchange | Self::Filter => None,
        }
    }
}

/// What is kept of a request until its reply.
#[derive(Debug)]
pub(crate) struct Pending {
    peer: PeerId,
    purpose: Purpose,
    ticket: Ticket,
}

/// A successful response. Those of the services are decoded here, since their status decides what
/// is learnt of a node's rate limit.
#[derive(Debug)]
enum Response {
    /// Of LightPush or Filter, which say no more than that.
    Done,
    Page(store::Response),
    Other(Bytes),
}

/// The end of one request. The connection may be gone by now.
#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) connection: ConnectionId,
    pub(crate) peer: PeerId,
    pub(crate) protocol: Protocol,
    pub(crate) sent_at: Instant,
    /// How many bytes of the response arrived.
    pub(crate) bytes: usize,
    result: Result<Response, PeerFailure>,
    /// Our own link would explain a timeout.
    was_crowded: bool,
    /// The node has answered nothing but 429 for [`LONGEST_REFUSAL`].
    is_always_refused: bool,
}

impl Reply {
    pub(crate) fn failure(&self) -> Option<&PeerFailure> {
        self.result.as_ref().err()
    }

    pub(crate) fn is_rate_limited(&self) -> bool {
        self.failure().and_then(PeerFailure::status) == Some(Status::TooManyRequests)
    }

    /// The response of a Store.
    pub(crate) fn page(&self) -> Result<&store::Response, PeerFailure> {
        match &self.result {
            Ok(Response::Page(page)) => Ok(page),
            Ok(Response::Done | Response::Other(_)) => Err(PeerFailure::Malformed),
            Err(failure) => Err(failure.clone()),
        }
    }

    /// The response in a protocol that is not a service.
    pub(crate) fn frame(&self) -> Option<Bytes> {
        if let Ok(Response::Other(frame)) = &self.result { Some(frame.clone()) } else { None }
    }
}

/// Sending requests.
impl Context {
    pub(crate) fn ask(
        &mut self,
        to: &impl Destination,
        protocol: Protocol,
        frame: Bytes,
        purpose: Purpose,
    ) {
        let stream = self.streams.open(to.connection(), protocol);
        self.ask_on(to, stream, protocol, frame, purpose);
    }

    /// As [`Self::ask`], on a stream that is open already.
    pub(crate) fn ask_on(
        &mut self,
        to: &impl Destination,
        stream: StreamId,
        protocol: Protocol,
        frame: Bytes,
        purpose: Purpose,
    ) {
        let pending = self.take_ticket(to, frame.len(), purpose);
        let limits = ResponseLimits::new(protocol, self.timeout(to, protocol, frame.len()));
        self.streams.request_on(self.now.mono, stream, frame, limits, pending);
    }

    /// Asks a Store for hashes alone.
    pub(crate) fn ask_store(
        &mut self,
        to: &impl Destination,
        request: store::Request,
        purpose: Purpose,
    ) {
        let frame = self.store_frame(request);
        self.ask(to, Protocol::Store, frame, purpose);
    }

    /// Asks a Store for messages with their bodies, out of the budget of the downlink.
    pub(crate) fn ask_for_bodies(
        &mut self,
        to: &impl Destination,
        mut request: store::Request,
        size: PageSize,
        purpose: Purpose,
    ) -> DownloadId {
        let now = self.now.mono;
        request.include_data = true;
        let frame = self.store_frame(request);
        let mut limits =
            ResponseLimits::new(Protocol::Store, self.timeout(to, Protocol::Store, frame.len()));
        if size.messages > 1 {
            limits.response_len =
                limits.response_len.min(self.capacity.downlink.largest_response(now));
        }
        let mut pending = self.take_ticket(to, frame.len(), purpose);
        let download = self.capacity.expect_download(&mut pending.ticket, size.bytes);
        let stream = self.streams.open(to.connection(), Protocol::Store);
        self.streams.request_on(now, stream, frame, limits, pending);
        download
    }

    /// Asks with a timeout of the caller's own, on a connection that need not be ready.
    pub(crate) fn ask_within(
        &mut self,
        (connection, peer): (ConnectionId, PeerId),
        protocol: Protocol,
        frame: Bytes,
        timeout: Duration,
        purpose: Purpose,
    ) {
        let now = self.now.mono;
        let ticket = self.capacity.take(now, connection, None, frame.len(), Duration::ZERO);
        let pending = Pending { peer, purpose, ticket };
        self.streams.request(now, connection, protocol, frame, timeout, pending);
    }

    /// How long an exchange may take whose request has `size` bytes, behind our other traffic.
    pub(crate) fn timeout(
        &self,
        to: &impl Destination,
        protocol: Protocol,
        size: usize,
    ) -> Duration {
        let bytes_ahead = self.streams.unanswered_bytes(to.connection()) + size;
        to.timeout(protocol) + self.capacity.delay(self.now.mono, bytes_ahead)
    }

    fn take_ticket(&mut self, to: &impl Destination, size: usize, purpose: Purpose) -> Pending {
        let ticket = self.capacity.take(
            self.now.mono,
            to.connection(),
            purpose.quota(),
            size,
            to.round_trip(),
        );
        Pending { peer: to.peer(), purpose, ticket }
    }

    fn store_frame(&mut self, mut request: store::Request) -> Bytes {
        self.stats.store_requests += 1;
        request.id = self.request_id();
        request.to_frame()
    }
}

/// Taking replies.
impl Context {
    /// Decodes the end of an exchange, and gives back the capacity that it had taken.
    pub(crate) fn conclude(
        &mut self,
        connection: ConnectionId,
        protocol: Protocol,
        pending: Pending,
        result: Result<Bytes, RequestError>,
        timing: Timing,
    ) -> (Purpose, Reply) {
        let (now, Pending { peer, purpose, ticket }) = (self.now.mono, pending);
        let result = result.map_err(unanswered).and_then(|frame| decode(protocol, frame));
        let verdict = match &result {
            Err(PeerFailure::Refused { status: Status::TooManyRequests, .. }) => {
                Verdict::RateLimited
            }
            Ok(_) | Err(PeerFailure::Refused { .. }) => Verdict::Served,
            Err(PeerFailure::TimedOut) => Verdict::TimedOut,
            Err(_) => Verdict::Unanswered,
        };
        if verdict == Verdict::RateLimited {
            self.stats.rate_limited += 1;
        }
        if matches!(result, Err(PeerFailure::Malformed)) && Service::of(protocol).is_some() {
            self.stats.malformed_frames += 1;
        }
        self.capacity.give_back(now, ticket, verdict, timing);
        let refused_for = purpose.quota().map(|quota| self.capacity.refused_for(connection, quota));
        let reply = Reply {
            connection,
            peer,
            protocol,
            sent_at: ticket.sent_at,
            bytes: timing.bytes,
            result,
            was_crowded: ticket.was_crowded || is_bulk(timing.bytes),
            // A Filter session has no pacer, and counts its own refusals.
            is_always_refused: refused_for.is_none_or(|time| time >= LONGEST_REFUSAL),
        };
        (purpose, reply)
    }

    /// Holds `failure` against the peer that gave `reply`, as far as it can be the peer's fault.
    pub(crate) fn blame(&mut self, reply: &Reply, failure: &PeerFailure) {
        let Some(service) = Service::of(reply.protocol) else { return };
        self.reports.push(match failure {
            PeerFailure::Disconnected | PeerFailure::Unsupported => return,
            PeerFailure::TimedOut if reply.was_crowded => return,
            _ if reply.is_rate_limited() && !reply.is_always_refused => return,
            PeerFailure::TimedOut | PeerFailure::Unanswered => {
                Report::Suspect(reply.connection, service, failure.clone())
            }
            _ => Report::Blame(reply.peer, service, failure.clone()),
        });
    }
}

fn unanswered(why: RequestError) -> PeerFailure {
    match why {
        RequestError::TimedOut => PeerFailure::TimedOut,
        RequestError::Closed => PeerFailure::Unanswered,
        RequestError::Unsupported => PeerFailure::Unsupported,
        RequestError::Malformed => PeerFailure::Malformed,
        RequestError::Interrupted => PeerFailure::Disconnected,
    }
}

fn decode(protocol: Protocol, frame: Bytes) -> Result<Response, PeerFailure> {
    fn read<T: Wire>(frame: Bytes) -> Result<T, PeerFailure> {
        T::decode(frame).map_err(|_| PeerFailure::Malformed)
    }
    let check = |status: Status, description: Option<&str>| match status.is_success() {
        true => Ok(Response::Done),
        false => Err(PeerFailure::refused(status, description)),
    };
    let check_push = |response: lightpush::Response| {
        let went_nowhere = response.status.is_success() && response.relay_peer_count == Some(0);
        let status = if went_nowhere { Status::NoPeers } else { response.status };
        check(status, response.description.as_deref())
    };
    match protocol {
        Protocol::LightPushV3 => check_push(read(frame)?),
        Protocol::LightPushV2 => check_push(read::<lightpush::V2<_>>(frame)?.0),
        Protocol::FilterSubscribe => {
            let response: filter::Response = read(frame)?;
            check(response.status, response.description.as_deref())
        }
        Protocol::Store => {
            let page: store::Response = read(frame)?;
            check(page.status, Some(&page.description))?;
            Ok(Response::Page(page))
        }
        _ => Ok(Response::Other(frame)),
    }
}
