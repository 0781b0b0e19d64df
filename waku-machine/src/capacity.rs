//! What is scarce, and how much of it is left: each node's streams and rate limits, and the two
//! directions of the device's one link.
//!
//! Every request takes a [`Ticket`] here, and gives it back with its reply.

mod downlink;
mod pacer;
mod throughput;
mod uplink;
mod waiting;

use alloc::collections::BTreeMap;
use core::time::Duration;

pub(crate) use self::downlink::DownloadId;
use self::downlink::{Downlink, SLOW_TRANSFER};
use self::pacer::{Pacer, Policy};
pub(crate) use self::uplink::is_bulk;
use self::uplink::{End, Uplink, Upload};
pub(crate) use self::waiting::Waiting;
use crate::boundary::ConnectionId;
use crate::streams::Timing;
use crate::time::Instant;

/// Whatever the estimate says, a request's bytes get the time that they need at this many a second,
/// since the link may just have become slow.
const CAUTIOUS_RATE: u32 = 5000;
/// The most time that this caution adds. A message that takes longer arrives too old for Stores.
const LONGEST_CAUTION: Duration = Duration::from_secs(20);
/// A request that has this much traffic of ours ahead of it may time out through nobody's fault.
const CROWDED: Duration = Duration::from_secs(1);
/// How long after a slow transfer a connection's other traffic may still be late.
const AFTERMATH: Duration = Duration::from_secs(10);
/// How long a Store gets to start a large response, before the link is given to another.
const RESPONSE_START: Duration = Duration::from_secs(4);
/// How long a node at which a push has timed out comes last for large messages.
const STALL_MEMORY: Duration = Duration::from_secs(60);
/// Fewer bytes than this are a ping or a status, and show no response in progress.
const MIN_PROGRESS: usize = 256;

/// A share of the ten streams that nwaku serves at once for one peer and protocol. Two stay free,
/// for streams that we have let go and it has not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Quota {
    LightPush,
    Confirmation,
    Recovery,
    History,
}

impl Quota {
    fn streams(self) -> usize {
        match self {
            Self::LightPush => 8,
            Self::Recovery => 4,
            Self::Confirmation | Self::History => 2,
        }
    }
}

/// Whether a node can be asked now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Availability {
    Ready,
    /// Every stream of the quota is in use, until a reply frees one.
    NoStream,
    /// The node limits our rate, and the next request may leave at this time.
    PacedUntil(Instant),
}

/// What one request has taken.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    connection: ConnectionId,
    quota: Option<Quota>,
    pub(crate) sent_at: Instant,
    round_trip: Duration,
    upload: Option<Upload>,
    download: Option<DownloadId>,
    /// Our own traffic was ahead of it, and would explain a timeout.
    pub(crate) was_crowded: bool,
}

/// What a reply says about the node's limit and the link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// The node read the request, and answered.
    Served,
    /// The node answered 429.
    RateLimited,
    TimedOut,
    Unanswered,
}

/// What is known of one connection.
#[derive(Debug)]
struct Node {
    streams_in_use: [usize; 4],
    push_pacer: Pacer,
    store_pacer: Pacer,
    /// How long its Store last took before it began to answer.
    store_delay: Duration,
    /// Until when a slow transfer explains that its pushes and answers are late.
    congested_until: Instant,
    /// When a push to it last timed out, unless it has answered one since.
    push_timed_out_at: Option<Instant>,
}

impl Node {
    fn pacer(&self, quota: Quota) -> &Pacer {
        if quota == Quota::LightPush { &self.push_pacer } else { &self.store_pacer }
    }

    fn pacer_mut(&mut self, quota: Quota) -> &mut Pacer {
        if quota == Quota::LightPush { &mut self.push_pacer } else { &mut self.store_pacer }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Capacity {
    nodes: BTreeMap<ConnectionId, Node>,
    pub(crate) uplink: Uplink,
    pub(crate) downlink: Downlink,
}

/// What is left.
impl Capacity {
    pub(crate) fn availability(
        &self,
        now: Instant,
        connection: ConnectionId,
        quota: Quota,
    ) -> Availability {
        match self.pacer(connection, quota).map(Pacer::ready_at) {
            Some(at) if now < at => Availability::PacedUntil(at),
            _ if self.free_streams(connection, quota) == 0 => Availability::NoStream,
            _ => Availability::Ready,
        }
    }

    pub(crate) fn free_streams(&self, connection: ConnectionId, quota: Quota) -> usize {
        let in_use = self.nodes.get(&connection).map(|node| node.streams_in_use[quota as usize]);
        quota.streams().saturating_sub(in_use.unwrap_or(0))
    }

    /// Whether the node has answered 429 lately.
    pub(crate) fn is_limited(&self, now: Instant, connection: ConnectionId, quota: Quota) -> bool {
        self.pacer(connection, quota).is_some_and(|pacer| pacer.is_limited(now))
    }

    /// For how long the node has answered 429 to every request.
    pub(crate) fn refused_for(&self, connection: ConnectionId, quota: Quota) -> Duration {
        self.pacer(connection, quota).map_or(Duration::ZERO, Pacer::refused_for)
    }

    /// Whether a second copy would take nothing from the node's allowance that a first one needs.
    pub(crate) fn has_spare_allowance(&self, now: Instant, connection: ConnectionId) -> bool {
        self.pacer(connection, Quota::LightPush).is_none_or(|pacer| pacer.has_spare(now))
    }

    pub(crate) fn last_lightpush(&self, connection: ConnectionId) -> Instant {
        self.pacer(connection, Quota::LightPush).map_or(Instant::ZERO, Pacer::last_request)
    }

    /// Whether the node's latest push has just timed out. Our own link may explain that, so the node
    /// is not blamed, but a large message is better tried elsewhere.
    pub(crate) fn may_be_stalled(&self, now: Instant, connection: ConnectionId) -> bool {
        let timed_out_at = self.nodes.get(&connection).and_then(|node| node.push_timed_out_at);
        timed_out_at.is_some_and(|at| now < at + STALL_MEMORY)
    }

    /// Whether a slow transfer on this connection may have held up what else the node sent.
    pub(crate) fn is_congested(&self, now: Instant, connection: ConnectionId) -> bool {
        self.nodes.get(&connection).is_some_and(|node| now < node.congested_until)
    }

    /// How much longer than usual an exchange may take because of our own traffic, when
    /// `bytes_ahead` are still to leave on its connection.
    pub(crate) fn delay(&self, now: Instant, bytes_ahead: usize) -> Duration {
        let cautious = Duration::from_secs(bytes_ahead as u64) / CAUTIOUS_RATE;
        let upload = (self.uplink.time_to_send(now, 0) * 2).max(cautious.min(LONGEST_CAUTION));
        upload + self.downlink.delay(now)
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
            let node = self.node(now, connection);
            node.streams_in_use[quota as usize] += 1;
            node.pacer_mut(quota).handle_request(now);
        }
        let upload =
            (quota == Some(Quota::LightPush)).then(|| self.uplink.start(now, connection, size));
        let was_crowded = self.uplink.time_to_send(now, 0) >= CROWDED;
        Ticket { connection, quota, sent_at: now, round_trip, upload, download: None, was_crowded }
    }

    /// The request of `ticket` asks a Store for about `bytes` of messages.
    pub(crate) fn expect_download(&mut self, ticket: &mut Ticket, bytes: usize) -> DownloadId {
        let store_delay = self.node(ticket.sent_at, ticket.connection).store_delay;
        let due = ticket.sent_at + RESPONSE_START.max(store_delay * 2);
        *ticket.download.insert(self.downlink.start(ticket.connection, bytes, due))
    }

    pub(crate) fn give_back(
        &mut self,
        now: Instant,
        ticket: Ticket,
        verdict: Verdict,
        timing: Timing,
    ) {
        let elapsed = now.since(ticket.sent_at);
        if let Some(upload) = ticket.upload {
            let end = match verdict {
                Verdict::Served => End::Delivered { round_trip: ticket.round_trip },
                Verdict::TimedOut => End::TimedOut,
                Verdict::RateLimited | Verdict::Unanswered => End::Cut,
            };
            self.uplink.finish(now, upload, elapsed, end);
        }
        if let Some(download) = ticket.download {
            self.downlink.finish(download);
        }
        let (Some(quota), Some(node)) = (ticket.quota, self.nodes.get_mut(&ticket.connection))
        else {
            return;
        };
        node.streams_in_use[quota as usize] -= 1;
        match verdict {
            Verdict::Served => node.pacer_mut(quota).handle_served(ticket.sent_at),
            Verdict::RateLimited => node.pacer_mut(quota).handle_refused(now, ticket.sent_at),
            Verdict::TimedOut | Verdict::Unanswered => {}
        }
        if quota == Quota::LightPush {
            node.push_timed_out_at = (verdict == Verdict::TimedOut).then_some(now);
        } else {
            if verdict == Verdict::Served {
                node.store_delay = elapsed.saturating_sub(timing.transfer);
            }
            self.downlink.handle_response(now, timing.bytes, timing.transfer, ticket.round_trip);
        }
    }

    /// `len` bytes of a frame have arrived, whose first ones came `transfer` ago.
    pub(crate) fn handle_progress(
        &mut self,
        now: Instant,
        connection: ConnectionId,
        len: usize,
        transfer: Duration,
    ) {
        if len >= MIN_PROGRESS {
            self.downlink.handle_progress(now, connection);
        }
        if transfer >= SLOW_TRANSFER {
            self.node(now, connection).congested_until = now + AFTERMATH;
        }
    }

    /// Forgets the connections that are gone. Their requests must have had their replies.
    pub(crate) fn retain(&mut self, is_open: impl Fn(ConnectionId) -> bool) {
        self.nodes.retain(|connection, _| is_open(*connection));
    }

    fn node(&mut self, now: Instant, connection: ConnectionId) -> &mut Node {
        self.nodes.entry(connection).or_insert_with(|| Node {
            streams_in_use: [0; 4],
            push_pacer: Pacer::new(now, Policy::LIGHT_PUSH),
            store_pacer: Pacer::new(now, Policy::STORE),
            store_delay: Duration::ZERO,
            congested_until: Instant::ZERO,
            push_timed_out_at: None,
        })
    }
}
