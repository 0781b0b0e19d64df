//! How the parts of the client make requests.
//!
//! A part calls one of the `ask` methods of [`Context`], and names the request's [`Purpose`]. The
//! request takes its share of the node's capacity and of the device's link. However it ends, it
//! ends in exactly one [`Reply`], which the engine hands to the part that the purpose names. The
//! module [`reply`] reads those.

mod reply;

use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::{Bytes, MessageHash, PeerId, Protocol, Wire, store};

pub(crate) use self::reply::Reply;
use crate::boundary::{ConnectionId, StreamId};
use crate::capacity::{DownloadId, Quota, Ticket};
use crate::context::Context;
use crate::ids::{QueryId, RecoveryId, SendId};
use crate::page_size::PageSize;
use crate::streams::ResponseLimits;

/// A connection that is ready for requests. It is a trait so that this module need not import
/// `peers`, whose `Connection` implements it.
pub(crate) trait Destination {
    fn connection(&self) -> ConnectionId;

    fn peer(&self) -> PeerId;

    /// The smoothed round-trip time.
    fn round_trip(&self) -> Duration;

    /// How long a request in `protocol` may take, if none of our own traffic is ahead of it.
    fn timeout(&self, protocol: Protocol) -> Duration;
}

/// What a request is for, and so which part gets its reply.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Purpose {
    /// Asks which protocols a peer offers.
    Identify,
    /// Tells a peer our cluster and shards, and asks for its own.
    Metadata,
    /// Tests a connection with a libp2p ping.
    Ping,
    /// Ends the Filter subscription that an earlier identity of ours has left behind.
    Cleanup,
    /// Asks a peer for the records of further peers.
    PeerExchange,
    /// Hands a node one copy of a message to publish.
    LightPush(Transmission),
    /// Asks a Store whether it has these messages of ours.
    Confirmation(Vec<StoreCheck>),
    /// Asks a Store for its newest message, in the round of the clock check that has this number.
    ClockCheck(u64),
    /// Changes a Filter subscription, or pings it.
    Filter,
    /// Asks what a Store holds from before a subscription, ahead of this first recovery for it.
    Survey(RecoveryId),
    /// Reads from a Store for this recovery of messages that a subscription may have missed.
    Recovery(RecoveryId),
    /// Reads from a Store for this query, and for the subquery of it that has this index.
    History(QueryId, usize),
}

impl Purpose {
    /// The share of a node's streams that the request draws on. A request without one is not paced.
    pub(crate) fn quota(&self) -> Option<Quota> {
        match self {
            Self::LightPush(_) => Some(Quota::LightPush),
            Self::Confirmation(_) => Some(Quota::Confirmation),
            Self::Survey(_) | Self::Recovery(_) | Self::ClockCheck(_) => Some(Quota::Recovery),
            Self::History(..) => Some(Quota::History),
            Self::Identify
            | Self::Metadata
            | Self::Ping
            | Self::Cleanup
            | Self::PeerExchange
            | Self::Filter => None,
        }
    }
}

/// One copy of a message on its way to one LightPush peer.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Transmission {
    /// The send that the message belongs to.
    pub(crate) id: SendId,
    /// The hash of this copy. The message may be re-timestamped before the reply arrives.
    pub(crate) hash: MessageHash,
    /// Whether its stream was opened ahead of the request.
    pub(crate) is_preopened: bool,
}

/// One message of ours that a Store is asked for.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct StoreCheck {
    /// The send that the message belongs to.
    pub(crate) id: SendId,
    /// The hash that the Store is asked for.
    pub(crate) hash: MessageHash,
    /// The number of the message's round of transmissions that the check follows.
    pub(crate) round: u32,
}

/// What is kept of a request until its reply.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Pending {
    peer: PeerId,
    purpose: Purpose,
    /// The capacity that the request has taken, which its reply gives back.
    ticket: Ticket,
}

/// Making requests.
impl Context {
    /// Sends `frame` as a request on a new stream.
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

    /// Sends `frame` as a request on a stream that the caller has opened.
    pub(crate) fn ask_on(
        &mut self,
        to: &impl Destination,
        stream: StreamId,
        protocol: Protocol,
        frame: Bytes,
        purpose: Purpose,
    ) {
        let pending = self.take_capacity(to, frame.len(), purpose);
        let limits = ResponseLimits::new(protocol, self.timeout(to, protocol, frame.len()));
        self.traffic.of(to.peer(), protocol).add_request(frame.len());
        self.streams.request_on(self.now.mono, stream, frame, limits, pending);
    }

    /// Asks a Store for hashes only.
    pub(crate) fn ask_for_hashes(
        &mut self,
        to: &impl Destination,
        request: store::Request,
        purpose: Purpose,
    ) {
        let frame = self.prepare_store_request(request);
        self.ask(to, Protocol::Store, frame, purpose);
    }

    /// Asks a Store for messages with their bodies, and reserves the downlink for a response of
    /// `size`. Returns the id of that reservation.
    pub(crate) fn ask_for_bodies(
        &mut self,
        to: &impl Destination,
        mut request: store::Request,
        size: PageSize,
        purpose: Purpose,
    ) -> DownloadId {
        let now = self.now.mono;
        request.include_data = true;
        let frame = self.prepare_store_request(request);

        let timeout = self.timeout(to, Protocol::Store, frame.len());
        let mut limits = ResponseLimits::new(Protocol::Store, timeout);
        // A response that would take too long is refused, so that fewer messages can be asked for.
        // A single message cannot be asked for in any smaller way.
        if size.messages > 1 {
            let largest_response = self.capacity.downlink.largest_response(now);
            limits.response_len = limits.response_len.min(largest_response);
        }

        let mut pending = self.take_capacity(to, frame.len(), purpose);
        let download = self.capacity.expect_download(&mut pending.ticket, size.bytes);
        let stream = self.streams.open(to.connection(), Protocol::Store);
        self.traffic.of(to.peer(), Protocol::Store).add_request(frame.len());
        self.streams.request_on(now, stream, frame, limits, pending);
        download
    }

    /// Sends a request with a timeout of the caller's own, on a connection that need not be ready.
    /// The request draws on no quota.
    pub(crate) fn ask_within(
        &mut self,
        connection: ConnectionId,
        peer: PeerId,
        protocol: Protocol,
        frame: Bytes,
        timeout: Duration,
        purpose: Purpose,
    ) {
        let now = self.now.mono;
        let ticket = self.capacity.take(now, connection, None, frame.len(), Duration::ZERO);
        let pending = Pending { peer, purpose, ticket };
        self.traffic.of(peer, protocol).add_request(frame.len());
        self.streams.request(now, connection, protocol, frame, timeout, pending);
    }

    /// How long a request of `request_len` bytes may take until its response, allowing for our
    /// other traffic that is ahead of it.
    pub(crate) fn timeout(
        &self,
        to: &impl Destination,
        protocol: Protocol,
        request_len: usize,
    ) -> Duration {
        let bytes_to_send = self.streams.unanswered_bytes(to.connection()) + request_len;
        to.timeout(protocol) + self.capacity.delay(self.now.mono, bytes_to_send)
    }

    /// Takes the capacity for a request of `request_len` bytes, and returns what its reply will
    /// need.
    fn take_capacity(
        &mut self,
        to: &impl Destination,
        request_len: usize,
        purpose: Purpose,
    ) -> Pending {
        let now = self.now.mono;
        let quota = purpose.quota();
        let ticket = self.capacity.take(now, to.connection(), quota, request_len, to.round_trip());
        Pending { peer: to.peer(), purpose, ticket }
    }

    /// Counts a Store request, gives it an id, and encodes it.
    fn prepare_store_request(&mut self, mut request: store::Request) -> Bytes {
        self.stats.store_requests += 1;
        request.id = self.request_id();
        request.to_frame()
    }
}
