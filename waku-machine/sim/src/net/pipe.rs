//! One direction of a TCP connection: when what is sent arrives.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;
use waku_machine::proto::{Bytes, Protocol};

use super::Rpc;
use super::bottleneck::SendQueue;
use crate::env::up_to;
use crate::fault::{Fault, Faults};
use crate::names::{ClientId, NodeId};

/// Bytes a second on a good link: 100 Mbit/s.
const GOOD_BANDWIDTH: u64 = 12_500_000;
/// What yamux, Noise and TCP add to each frame.
pub(super) const FRAME_OVERHEAD: usize = 40;
/// Linux's shortest and longest retransmission timeouts, and how long it goes on.
const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(120);
const GIVE_UP: Duration = Duration::from_secs(940);

/// What travels on a connection. Streams go by a number that both ends know.
#[derive(Debug, Hash)]
pub(super) enum Segment {
    /// The dialler's part of the TCP, Noise and muxer handshakes.
    Hello,
    Welcome,
    Open(u32, Protocol),
    Accept(u32),
    Unsupported(u32),
    Data(u32, Bytes),
    /// So many bytes of a frame that is not whole yet.
    Partial(usize),
    Finish(u32),
    Reset(u32),
    Gossip(Box<Rpc>),
    Close,
    Abort,
}

impl Segment {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Data(_, bytes) => bytes.len(),
            Self::Gossip(rpc) => {
                if let Rpc::Message(_, data) = &**rpc {
                    data.len()
                } else {
                    0
                }
            }
            _ => 0,
        }
    }
}

/// The path between one client and one node, as it is now.
#[derive(Clone, Copy, Debug)]
pub(super) struct Link {
    pub(super) round_trip: Duration,
    jitter: Duration,
    /// The bytes a second that all connections of the client share, if its link is slow.
    pub(super) bottleneck: Option<u32>,
    pub(super) splits: bool,
}

impl Link {
    pub(super) fn new(round_trip: Duration, faults: &Faults, ends: (ClientId, NodeId)) -> Self {
        let bottleneck = faults.bandwidth(ends.0);
        let mut link = Self { round_trip, jitter: round_trip / 50, bottleneck, splits: false };
        for fault in faults.iter() {
            match fault {
                Fault::Latency(client, more) if client == ends.0 => link.round_trip += more,
                Fault::Distant(node, more) if node == ends.1 => link.round_trip += more,
                Fault::Jitter(client, more) if client == ends.0 => link.jitter += more,
                Fault::SplitBytes(client) if client == ends.0 => link.splits = true,
                _ => {}
            }
        }
        link
    }
}

#[derive(Debug, Default)]
pub(super) struct Pipe {
    /// What waits for a slow link.
    pub(super) unsent: SendQueue,
    queue: VecDeque<(Duration, Segment)>,
    /// When the last segment will have left.
    free_at: Duration,
    /// When it was sent, and how long it travels.
    last: Option<(Duration, Duration)>,
    /// Since when packets are being lost.
    stalled_since: Option<Duration>,
    /// Bytes that were sent and have not arrived.
    pub(super) backlog: usize,
}

impl Pipe {
    /// Queues a segment. Returns its time of arrival if nothing is ahead of it.
    pub(super) fn send(
        &mut self,
        now: Duration,
        link: Link,
        rng: &mut Rng,
        segment: Segment,
    ) -> Option<Duration> {
        let delay = match self.last {
            Some((sent, delay)) if sent == now => delay,
            _ => link.round_trip / 2 + up_to(rng, link.jitter),
        };
        self.last = Some((now, delay));
        let micros = (segment.len() + FRAME_OVERHEAD) as u64 * 1_000_000 / GOOD_BANDWIDTH;
        self.free_at = self.free_at.max(now) + Duration::from_micros(micros);
        // What leaves within one millisecond shares a packet.
        let queued = Duration::from_millis((self.free_at - now).as_millis() as u64);
        let arrival = now + queued + delay;
        self.backlog += segment.len();
        self.queue.push_back((arrival, segment));
        (self.queue.len() == 1).then_some(arrival)
    }

    /// Takes the next segment, if it has arrived.
    pub(super) fn receive(&mut self, now: Duration) -> Option<Segment> {
        self.stalled_since = None;
        let (_, segment) = self.queue.pop_front_if(|(arrival, _)| *arrival <= now)?;
        self.backlog -= segment.len();
        Some(segment)
    }

    pub(super) fn next_arrival(&self) -> Option<Duration> {
        self.queue.front().map(|(arrival, _)| *arrival)
    }

    /// The next segment was lost. Returns when it comes again, or `None` if TCP gives up.
    pub(super) fn retransmit(&mut self, now: Duration, link: Link) -> Option<Duration> {
        let stalled = now - *self.stalled_since.get_or_insert(now);
        // Waiting as long again as so far doubles the timeout each time.
        let wait = (stalled + FIRST_RETRY + link.round_trip).min(LONGEST_RETRY);
        (stalled < GIVE_UP).then_some(now + wait)
    }

    pub(super) fn is_stalled(&self) -> bool {
        self.stalled_since.is_some()
    }

    /// Loses what is on its way. It still counts as backlog.
    pub(super) fn lose(&mut self) {
        self.backlog += std::mem::take(&mut self.unsent).bytes();
        self.queue = VecDeque::new();
    }
}
