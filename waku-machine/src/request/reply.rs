//! Reads how a request has ended, and decides whether a failure is the peer's fault.

use core::time::Duration;

use waku_proto::{Bytes, PeerId, Protocol, Status, Wire, filter, lightpush, store};

use super::{Pending, Purpose};
use crate::boundary::ConnectionId;
use crate::capacity::{Verdict, is_bulk};
use crate::context::Context;
use crate::peer_info::{PeerFailure, Service};
use crate::report::Report;
use crate::streams::{RequestError, Timing};
use crate::time::Instant;

/// A 429 is not held against a node until it has answered nothing else for this long. By then it is
/// of no use for now, and another node should take its place.
const RATE_LIMIT_GRACE: Duration = Duration::from_secs(30);

/// A successful response. Those of LightPush, Filter and Store are decoded here, because their
/// status shows whether the node limits our rate.
#[derive(Debug)]
enum Response {
    /// A LightPush or Filter request has succeeded, and the response says no more than that.
    Success,
    /// A Store has answered with this page.
    Page(store::Response),
    /// The frame of a response in any other protocol, which the part that asked decodes.
    Undecoded(Bytes),
}

/// How one request has ended: with a response, or with a failure.
#[derive(Debug)]
pub(crate) struct Reply {
    /// The connection that carried the request. It may be gone by now.
    pub(crate) connection: ConnectionId,
    pub(crate) peer: PeerId,
    pub(crate) protocol: Protocol,
    /// When the request was made.
    pub(crate) sent_at: Instant,
    /// How many bytes of the response arrived.
    pub(crate) bytes: usize,
    result: Result<Response, PeerFailure>,
    /// Whether the device's own link would explain a timeout, because other traffic of ours was
    /// ahead of the request or because the response was large.
    was_link_busy: bool,
    /// Whether a 429 would be held against the node.
    is_rate_limit_grace_over: bool,
}

impl Reply {
    /// Why the request has failed, or `None` if it has succeeded.
    pub(crate) fn failure(&self) -> Option<&PeerFailure> {
        self.result.as_ref().err()
    }

    /// Whether the node has answered 429.
    pub(crate) fn is_rate_limited(&self) -> bool {
        self.failure().and_then(PeerFailure::status) == Some(Status::TooManyRequests)
    }

    /// The response to a Store request, or why there is none.
    pub(crate) fn page(&self) -> Result<&store::Response, PeerFailure> {
        match &self.result {
            Ok(Response::Page(page)) => Ok(page),
            Ok(Response::Success | Response::Undecoded(_)) => Err(PeerFailure::Malformed),
            Err(failure) => Err(failure.clone()),
        }
    }

    /// The frame of the response, in a protocol other than LightPush, Filter and Store.
    pub(crate) fn frame(&self) -> Option<Bytes> {
        match &self.result {
            Ok(Response::Undecoded(frame)) => Some(frame.clone()),
            _ => None,
        }
    }
}

/// Reading replies.
impl Context {
    /// Turns the end of a request into its reply, and gives back the capacity that the request had
    /// taken. The purpose says which part gets the reply.
    pub(crate) fn read_reply(
        &mut self,
        connection: ConnectionId,
        protocol: Protocol,
        pending: Pending,
        result: Result<Bytes, RequestError>,
        timing: Timing,
    ) -> (Purpose, Reply) {
        let Pending { peer, purpose, ticket } = pending;
        let result = match result {
            Ok(frame) => decode_response(protocol, frame),
            Err(error) => Err(failure_without_response(error)),
        };
        let verdict = verdict_for_capacity(&result);
        if verdict == Verdict::RateLimited {
            self.stats.rate_limited += 1;
        }
        if matches!(result, Err(PeerFailure::Malformed)) && Service::of(protocol).is_some() {
            self.stats.malformed_frames += 1;
        }
        self.capacity.give_back(self.now.mono, ticket, verdict, timing);

        let is_rate_limit_grace_over = match purpose.quota() {
            Some(quota) => self.capacity.refused_for(connection, quota) >= RATE_LIMIT_GRACE,
            // A Filter session has no pacer. It counts its own refusals before it blames the node.
            None => true,
        };
        let reply = Reply {
            connection,
            peer,
            protocol,
            sent_at: ticket.sent_at,
            bytes: timing.bytes,
            result,
            was_link_busy: ticket.was_crowded || is_bulk(timing.bytes),
            is_rate_limit_grace_over,
        };
        (purpose, reply)
    }

    /// Holds `failure` against the peer that gave `reply`, as far as it can be the peer's fault.
    /// The failure is the reply's own, or one that the caller has found in the response.
    pub(crate) fn blame(&mut self, reply: &Reply, failure: &PeerFailure) {
        let Some(service) = Service::of(reply.protocol) else { return };
        if reply.is_rate_limited() && !reply.is_rate_limit_grace_over {
            return;
        }
        let report = match failure {
            // The part that manages peers deals with these two, whatever the request was for.
            PeerFailure::Disconnected | PeerFailure::Unsupported => return,
            PeerFailure::TimedOut if reply.was_link_busy => return,
            // A dead connection would explain these too, so it is tested first.
            PeerFailure::TimedOut | PeerFailure::Unanswered => {
                Report::Suspect(reply.connection, service, failure.clone())
            }
            _ => Report::Blame(reply.peer, service, failure.clone()),
        };
        self.reports.push(report);
    }
}

fn failure_without_response(error: RequestError) -> PeerFailure {
    match error {
        RequestError::TimedOut => PeerFailure::TimedOut,
        RequestError::Closed => PeerFailure::Unanswered,
        RequestError::Unsupported => PeerFailure::Unsupported,
        RequestError::Malformed => PeerFailure::Malformed,
        RequestError::Interrupted => PeerFailure::Disconnected,
    }
}

/// What the end of a request shows about the node's rate limit and the device's link.
fn verdict_for_capacity(result: &Result<Response, PeerFailure>) -> Verdict {
    match result {
        Err(PeerFailure::Refused { status: Status::TooManyRequests, .. }) => Verdict::RateLimited,
        Ok(_) | Err(PeerFailure::Refused { .. }) => Verdict::Served,
        Err(PeerFailure::TimedOut) => Verdict::TimedOut,
        Err(_) => Verdict::Unanswered,
    }
}

/// A response whose status is not a success becomes a failure.
fn decode_response(protocol: Protocol, frame: Bytes) -> Result<Response, PeerFailure> {
    match protocol {
        Protocol::LightPushV3 => check_lightpush(decode(frame)?),
        Protocol::LightPushV2 => {
            let lightpush::V2(response) = decode(frame)?;
            check_lightpush(response)
        }
        Protocol::FilterSubscribe => {
            let response: filter::Response = decode(frame)?;
            check_status(response.status, response.description.as_deref())?;
            Ok(Response::Success)
        }
        Protocol::Store => {
            let page: store::Response = decode(frame)?;
            check_status(page.status, Some(&page.description))?;
            Ok(Response::Page(page))
        }
        _ => Ok(Response::Undecoded(frame)),
    }
}

fn decode<T: Wire>(frame: Bytes) -> Result<T, PeerFailure> {
    T::decode(frame).map_err(|_| PeerFailure::Malformed)
}

/// A node that reports success, but has relayed the message to nobody, has not published it.
fn check_lightpush(response: lightpush::Response) -> Result<Response, PeerFailure> {
    let went_nowhere = response.status.is_success() && response.relay_peer_count == Some(0);
    let status = if went_nowhere { Status::NoPeers } else { response.status };
    check_status(status, response.description.as_deref())?;
    Ok(Response::Success)
}

fn check_status(status: Status, description: Option<&str>) -> Result<(), PeerFailure> {
    if status.is_success() { Ok(()) } else { Err(PeerFailure::refused(status, description)) }
}
