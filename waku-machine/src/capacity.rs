//! What is scarce, and how much of it is left: each node's streams and rate limits, and the two
//! directions of the device's one link to the internet.
//!
//! Every request takes a [`Ticket`] here, and gives it back with its reply. That is also how the
//! rate limits and the speed of the link are learnt.

mod downlink;
mod node;
mod pacer;
mod quota;
mod throughput;
mod uplink;
mod waiting;

use alloc::collections::BTreeMap;
use core::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use self::downlink::DownloadId;
use self::downlink::{Downlink, SLOW_TRANSFER};
use self::node::Node;
use self::pacer::Pacer;
pub(crate) use self::quota::{Availability, Quota};
pub(crate) use self::uplink::is_bulk;
use self::uplink::{Uplink, Upload, UploadEnd};
pub(crate) use self::waiting::Waiting;
use crate::boundary::ConnectionId;
use crate::streams::Timing;
use crate::time::Instant;

/// Whatever the estimate says, a request's bytes get the time that they would need at this rate,
/// since the link may just have become slow. It is about a third of what is assumed at the start.
const CAUTIOUS_BYTES_PER_SECOND: u32 = 5000;
/// The most time that this caution adds. A message that takes longer arrives too old for Stores.
const MAX_CAUTIOUS_DELAY: Duration = Duration::from_secs(20);
/// A request that has this much traffic of ours ahead of it may time out through nobody's fault.
const CROWDED_DELAY: Duration = Duration::from_secs(1);
/// Fewer bytes than this are a ping or a status, and do not show that a response is in progress.
const MIN_PROGRESS_BYTES: usize = 256;

/// What one request has taken.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Ticket {
    connection: ConnectionId,
    /// The quota of which it holds a stream. Requests in the other protocols have none.
    quota: Option<Quota>,
    /// When the request left.
    pub(crate) sent_at: Instant,
    /// The connection's round-trip time when the request left.
    round_trip: Duration,
    /// Its share of the uplink, if it is a LightPush request.
    upload: Option<Upload>,
    /// Its share of the downlink, if it asks a Store for the bodies of messages.
    download: Option<DownloadId>,
    /// Our own traffic was ahead of it, and would explain a timeout.
    pub(crate) was_crowded: bool,
}

/// What a reply says about the node's rate limit and about the link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// The node read the request and answered it, with success or not.
    Served,
    /// The node answered 429.
    RateLimited,
    /// No complete answer came in time.
    TimedOut,
    /// The request ended in some other way, without an answer that could be read.
    Unanswered,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Capacity {
    /// A connection that is not here has all its streams free, and no known rate limit.
    nodes: BTreeMap<ConnectionId, Node>,
    /// The direction of the link in which our messages leave.
    pub(crate) uplink: Uplink,
    /// The direction of the link in which stored messages arrive.
    pub(crate) downlink: Downlink,
    /// How many requests have been made of Stores.
    store_requests: u64,
    /// How many of those were made of Stores that were limiting our rate.
    paced_store_requests: u64,
}

/// What is left.
impl Capacity {
    /// Whether a request of this quota may leave on `connection` now.
    pub(crate) fn availability(
        &self,
        now: Instant,
        connection: ConnectionId,
        quota: Quota,
    ) -> Availability {
        if let Some(pacer) = self.pacer(connection, quota)
            && now < pacer.ready_at()
        {
            Availability::PacedUntil(pacer.ready_at())
        } else if self.free_streams(connection, quota) == 0 {
            Availability::NoStream
        } else {
            Availability::Ready
        }
    }

    /// Whether the node has rested since our last LightPush request. On a slow link, requests that left
    /// far apart can arrive together, so this counts from the end of that request.
    pub(crate) fn availability_when_rested(
        &self,
        now: Instant,
        connection: ConnectionId,
    ) -> Availability {
        self.nodes
            .get(&connection)
            .map_or(Availability::Ready, |it| it.availability_when_rested(now))
    }

    /// Whether the answer to each bulk upload in flight waits behind a long download. Those uploads have
    /// most likely left, and the uplink is idle.
    pub(crate) fn are_all_uploads_held_up(&self) -> bool {
        self.uplink
            .connections_with_bulk()
            .all(|connection| self.downlink.is_holding_up(connection))
    }

    /// How many more requests of this quota may be in flight on `connection`.
    pub(crate) fn free_streams(&self, connection: ConnectionId, quota: Quota) -> usize {
        let in_use = self.nodes.get(&connection).map_or(0, |node| node.streams_in_use(quota));
        quota.streams().saturating_sub(in_use)
    }

    /// Whether the node has answered 429 lately.
    pub(crate) fn is_rate_limited(
        &self,
        now: Instant,
        connection: ConnectionId,
        quota: Quota,
    ) -> bool {
        self.pacer(connection, quota).is_some_and(|pacer| pacer.is_limited(now))
    }

    /// For how long the node has answered 429 to every request.
    pub(crate) fn refused_for(&self, connection: ConnectionId, quota: Quota) -> Duration {
        self.pacer(connection, quota).map_or(Duration::ZERO, Pacer::refused_for)
    }

    /// Whether the node's LightPush rate limit has room for an extra copy of a message, without
    /// taking any from a copy that is needed.
    pub(crate) fn has_unused_allowance(&self, now: Instant, connection: ConnectionId) -> bool {
        let pacer = self.pacer(connection, Quota::LightPush);
        pacer.is_none_or(|pacer| pacer.has_unused_allowance(now))
    }

    /// When the node was last sent a LightPush request.
    pub(crate) fn last_lightpush(&self, connection: ConnectionId) -> Instant {
        self.pacer(connection, Quota::LightPush).map_or(Instant::ZERO, Pacer::last_request)
    }

    /// Whether the node's latest LightPush request has timed out, not long ago. Our own link may
    /// explain that, so the node is not blamed, but a large message is better tried elsewhere.
    pub(crate) fn may_be_stalled(&self, now: Instant, connection: ConnectionId) -> bool {
        self.nodes.get(&connection).is_some_and(|node| node.may_be_stalled(now))
    }

    /// Whether a slow transfer on this connection may have held up what else the node sent.
    pub(crate) fn is_congested(&self, now: Instant, connection: ConnectionId) -> bool {
        self.nodes.get(&connection).is_some_and(|node| node.is_congested(now))
    }

    /// How much longer than usual a request may take because of our own traffic, if `bytes_ahead`
    /// are still to leave on its connection.
    pub(crate) fn delay(&self, now: Instant, bytes_ahead: usize) -> Duration {
        // The estimate of the link may be wrong, so the uplink gets twice the time.
        let estimated = self.uplink.time_to_send(now, 0) * 2;
        let cautious = Duration::from_secs(bytes_ahead as u64) / CAUTIOUS_BYTES_PER_SECOND;
        let upload_delay = estimated.max(cautious.min(MAX_CAUTIOUS_DELAY));
        upload_delay + self.downlink.delay(now)
    }

    fn pacer(&self, connection: ConnectionId, quota: Quota) -> Option<&Pacer> {
        self.nodes.get(&connection).map(|node| node.pacer(quota))
    }
}

/// What uses it.
impl Capacity {
    /// A request of `size` bytes leaves on a connection whose round trips take `round_trip`.
    pub(crate) fn take(
        &mut self,
        now: Instant,
        connection: ConnectionId,
        quota: Option<Quota>,
        size: usize,
        round_trip: Duration,
    ) -> Ticket {
        if let Some(quota) = quota {
            if quota.is_for_store() {
                self.store_requests += 1;
                if self.is_rate_limited(now, connection, quota) {
                    self.paced_store_requests += 1;
                }
            }
            self.node(now, connection).handle_request(now, quota);
        }
        let upload = match quota {
            Some(Quota::LightPush) => Some(self.uplink.start(now, connection, size)),
            _ => None,
        };
        let was_crowded = self.uplink.time_to_send(now, 0) >= CROWDED_DELAY;
        Ticket { connection, quota, sent_at: now, round_trip, upload, download: None, was_crowded }
    }

    pub(crate) fn store_requests(&self) -> u64 {
        self.store_requests
    }

    /// Each such request moves the time at which the next one may be made.
    pub(crate) fn paced_store_requests(&self) -> u64 {
        self.paced_store_requests
    }

    /// The request of `ticket` asks a Store for about `bytes` of messages.
    pub(crate) fn expect_download(&mut self, ticket: &mut Ticket, bytes: usize) -> DownloadId {
        let node = self.node(ticket.sent_at, ticket.connection);
        let starts_by = ticket.sent_at + node.response_start_timeout();
        let download = self.downlink.start(ticket.connection, bytes, starts_by);
        ticket.download = Some(download);
        download
    }

    /// The request of `ticket` has ended. This frees what it had taken, and learns from how it
    /// went.
    pub(crate) fn give_back(
        &mut self,
        now: Instant,
        ticket: Ticket,
        verdict: Verdict,
        timing: Timing,
    ) {
        if let Some(upload) = ticket.upload {
            let end = match verdict {
                Verdict::Served => UploadEnd::Delivered { round_trip: ticket.round_trip },
                Verdict::TimedOut => UploadEnd::TimedOut,
                Verdict::RateLimited => UploadEnd::RefusedUnread,
                Verdict::Unanswered => UploadEnd::Aborted,
            };
            self.uplink.finish(now, upload, now.since(ticket.sent_at), end);
        }
        if let Some(download) = ticket.download {
            self.downlink.finish(download);
        }

        let Some(quota) = ticket.quota else { return };
        let Some(node) = self.nodes.get_mut(&ticket.connection) else { return };
        node.handle_reply(now, quota, ticket.sent_at, verdict, timing.transfer);
        if quota.is_for_store() {
            self.downlink.handle_response(now, timing.bytes, timing.transfer, ticket.round_trip);
        }
    }

    /// `len` more bytes have arrived of a frame whose first bytes came `transfer` ago.
    /// Returns true if a download has resumed after a pause, or has begun to hold up its connection.
    pub(crate) fn handle_progress(
        &mut self,
        now: Instant,
        connection: ConnectionId,
        len: usize,
        transfer: Duration,
    ) -> bool {
        if transfer >= SLOW_TRANSFER {
            self.node(now, connection).handle_slow_transfer(now);
        }
        len >= MIN_PROGRESS_BYTES && self.downlink.handle_progress(now, connection)
    }

    /// Forgets the connections that are gone. Their requests must have had their replies.
    pub(crate) fn retain(&mut self, is_open: impl Fn(ConnectionId) -> bool) {
        self.nodes.retain(|connection, _| is_open(*connection));
    }

    /// The record of a connection, which is begun if there is none.
    fn node(&mut self, now: Instant, connection: ConnectionId) -> &mut Node {
        self.nodes.entry(connection).or_insert_with(|| Node::new(now))
    }
}
