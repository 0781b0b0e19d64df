//! One direction of a TCP connection. It decides when each segment arrives.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;

use super::bottleneck::SendQueue;
use super::segment::{FRAME_OVERHEAD, Segment};
use crate::env::random_up_to;
use crate::fault::{Fault, Faults};
use crate::names::{ClientId, NodeId};

/// The bytes a second of a good link, which has 100 Mbit/s.
const GOOD_BANDWIDTH: u64 = 12_500_000;
/// Linux's shortest retransmission timeout.
const SHORTEST_RETRANSMISSION_TIMEOUT: Duration = Duration::from_millis(200);
/// Linux's longest retransmission timeout.
const LONGEST_RETRANSMISSION_TIMEOUT: Duration = Duration::from_secs(120);
/// How long Linux goes on retransmitting before it gives the connection up.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(940);

/// What the path between one client and one node is like, with the faults that are on now.
#[derive(Clone, Copy, Debug)]
pub(super) struct Path {
    pub(super) round_trip: Duration,
    /// The longest random delay of a packet.
    jitter: Duration,
    /// The bytes a second that all connections of the client share, if its link is slow.
    pub(super) bandwidth: Option<u32>,
    /// Whether written bytes arrive cut at random points.
    pub(super) splits_bytes: bool,
}

impl Path {
    /// `round_trip` is that of the path when nothing is wrong. Even then it has a jitter of 2%.
    pub(super) fn new(
        client: ClientId,
        node: NodeId,
        round_trip: Duration,
        faults: &Faults,
    ) -> Self {
        let mut path = Self {
            round_trip,
            jitter: round_trip / 50,
            bandwidth: faults.bandwidth(client),
            splits_bytes: false,
        };
        for fault in faults.iter() {
            match fault {
                Fault::Latency(affected, extra) if affected == client => path.round_trip += extra,
                Fault::Distant(affected, extra) if affected == node => path.round_trip += extra,
                Fault::Jitter(affected, extra) if affected == client => path.jitter += extra,
                Fault::SplitBytes(affected) if affected == client => path.splits_bytes = true,
                _ => {}
            }
        }
        path
    }
}

/// A segment that is on its way.
#[derive(Debug)]
struct InFlight {
    arrives_at: Duration,
    segment: Segment,
}

/// Segments that are sent at the same moment. They all travel for the same time.
#[derive(Clone, Copy, Debug)]
struct Burst {
    sent_at: Duration,
    travel_time: Duration,
}

#[derive(Debug, Default)]
pub(super) struct Pipe {
    /// What waits for its turn on a slow link.
    pub(super) unsent: SendQueue,
    /// Segments arrive in this order, so one may have to wait for a slower one ahead of it.
    in_flight: VecDeque<InFlight>,
    /// The bytes that have been sent and have not arrived. Those that were lost for good count too.
    unacknowledged_bytes: usize,
    /// When the last segment will have left the sender.
    busy_until: Duration,
    last_burst: Option<Burst>,
    /// Since when its packets are being lost.
    stalled_since: Option<Duration>,
}

impl Pipe {
    /// Sends a segment. If no other is ahead of it, this returns its time of arrival, for which the
    /// caller must schedule a task.
    #[must_use]
    pub(super) fn send(
        &mut self,
        now: Duration,
        path: Path,
        rng: &mut Rng,
        segment: Segment,
    ) -> Option<Duration> {
        let travel_time = match self.last_burst {
            Some(burst) if burst.sent_at == now => burst.travel_time,
            _ => path.round_trip / 2 + random_up_to(rng, path.jitter),
        };
        self.last_burst = Some(Burst { sent_at: now, travel_time });

        let micros_to_send = (segment.len() + FRAME_OVERHEAD) as u64 * 1_000_000 / GOOD_BANDWIDTH;
        self.busy_until = self.busy_until.max(now) + Duration::from_micros(micros_to_send);
        // This is rounded down, so that what leaves within one millisecond arrives as one packet.
        let time_to_leave = Duration::from_millis((self.busy_until - now).as_millis() as u64);

        let arrives_at = now + time_to_leave + travel_time;
        let is_first = self.in_flight.is_empty();
        self.unacknowledged_bytes += segment.len();
        self.in_flight.push_back(InFlight { arrives_at, segment });
        is_first.then_some(arrives_at)
    }

    /// Takes the next segment, if it has arrived. To be called only while packets pass.
    pub(super) fn receive(&mut self, now: Duration) -> Option<Segment> {
        self.stalled_since = None;
        let InFlight { segment, .. } =
            self.in_flight.pop_front_if(|next| next.arrives_at <= now)?;
        self.unacknowledged_bytes -= segment.len();
        Some(segment)
    }

    pub(super) fn next_arrival(&self) -> Option<Duration> {
        self.in_flight.front().map(|next| next.arrives_at)
    }

    /// The next segment was lost. Returns when it comes again, or `None` if TCP gives up.
    pub(super) fn retransmit(&mut self, now: Duration, path: Path) -> Option<Duration> {
        let stalled_since = self.stalled_since.unwrap_or(now);
        self.stalled_since = Some(stalled_since);
        let stalled_for = now - stalled_since;
        if stalled_for >= CONNECTION_TIMEOUT {
            return None;
        }
        // To wait as long again as it has waited so far doubles the timeout each time.
        let timeout = stalled_for + SHORTEST_RETRANSMISSION_TIMEOUT + path.round_trip;
        Some(now + timeout.min(LONGEST_RETRANSMISSION_TIMEOUT))
    }

    /// Whether it is waiting to retransmit a lost segment.
    pub(super) fn is_stalled(&self) -> bool {
        self.stalled_since.is_some()
    }

    /// How many bytes the sender has written that have not arrived.
    pub(super) fn undelivered_bytes(&self) -> usize {
        self.unacknowledged_bytes + self.unsent.bytes()
    }

    /// Counts a segment that was sent into a broken connection, and will never arrive.
    pub(super) fn lose(&mut self, segment: &Segment) {
        self.unacknowledged_bytes += segment.len();
    }

    /// Loses all that is waiting or on its way. The sender still counts it as undelivered.
    pub(super) fn lose_all(&mut self) {
        self.unacknowledged_bytes += self.unsent.bytes();
        self.unsent = SendQueue::default();
        self.in_flight = VecDeque::new();
    }
}
