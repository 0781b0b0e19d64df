//! Decides how many bytes of messages may be on their way out at once, over all connections.

use alloc::collections::BTreeMap;
use core::time::Duration;

use super::throughput::Throughput;
use crate::boundary::ConnectionId;
use crate::time::Instant;

/// A message above this size is bulk. Smaller ones have a budget of their own, and overtake it.
const SMALL: usize = 4096;
/// The bytes in flight take at most this long to leave, which keeps a stamp far inside its 20 s.
const WINDOW: Duration = Duration::from_secs(6);
/// A second copy goes out only if all that is in flight then leaves within this time.
const SPARE_WINDOW: Duration = Duration::from_millis(500);
/// Gossipsub drops what it has queued for 5 s, so it is given no more than leaves in this time.
const MESH_WINDOW: Duration = Duration::from_secs(2);
/// An answer that is this much later than the round trip explains was held up by the link.
const QUEUEING: Duration = Duration::from_secs(1);
/// How long the socket may go on sending an upload that we have given up.
const DRAIN_TIME: Duration = Duration::from_secs(10);

pub(crate) fn is_bulk(size: usize) -> bool {
    size > SMALL
}

/// One message on its way to one node.
#[derive(Clone, Copy, Debug)]
pub(super) struct Upload {
    connection: ConnectionId,
    size: usize,
    number: u64,
    /// From when its delivery measures the link.
    since: Mark,
}

/// A moment, and [`Uplink::delivered`] at that moment.
#[derive(Clone, Copy, Debug)]
struct Mark {
    at: Instant,
    delivered: usize,
}

/// How an upload ended.
#[derive(Clone, Copy, Debug)]
pub(super) enum End {
    /// The node read all of it. A small request would have taken `round_trip`.
    Delivered {
        round_trip: Duration,
    },
    TimedOut,
    /// It was refused unread, or the connection is gone. That says nothing of the link.
    Cut,
}

#[derive(Debug, Default)]
pub(crate) struct Uplink {
    throughput: Throughput,
    small_bytes: usize,
    bulk_bytes: BTreeMap<ConnectionId, usize>,
    /// When each bulk upload in flight began, by its number.
    bulk_starts: BTreeMap<u64, Mark>,
    uploads: u64,
    /// All bytes that nodes have read. It wraps around.
    delivered: usize,
    /// Until when bytes that no request waits for may still be leaving.
    busy_until: Instant,
}

impl Uplink {
    /// Whether a message's first copy may leave. One that is larger than the window goes alone.
    pub(crate) fn has_room(&self, now: Instant, size: usize) -> bool {
        let window = self.window(now);
        if is_bulk(size) {
            self.bulk_bytes.is_empty() || self.in_flight() + size <= window
        } else {
            self.small_bytes == 0 || self.small_bytes + size <= window
        }
    }

    /// Whether there is room for both copies of a message, without delaying any that follows.
    pub(crate) fn has_room_for_two(&self, now: Instant, size: usize) -> bool {
        self.time_to_send(now, 2 * size) <= SPARE_WINDOW
    }

    /// Whether gossipsub can send `bytes`, counted over all its peers, before it would drop them.
    pub(crate) fn has_room_for_mesh(&self, now: Instant, bytes: usize) -> bool {
        self.time_to_send(now, bytes) <= MESH_WINDOW
    }

    /// How many bytes may be in flight.
    pub(crate) fn window(&self, now: Instant) -> usize {
        self.throughput.bytes_in(now, WINDOW)
    }

    /// How long it takes until all that is in flight has left, and `size` more bytes.
    pub(crate) fn time_to_send(&self, now: Instant, size: usize) -> Duration {
        self.busy_until.since(now) + self.throughput.time_for(now, self.in_flight() + size)
    }

    /// How long one message takes when it has the link to itself.
    pub(crate) fn time_for(&self, now: Instant, size: usize) -> Duration {
        self.throughput.time_for(now, size)
    }

    pub(crate) fn carries_bulk(&self, connection: ConnectionId) -> bool {
        self.bulk_bytes.contains_key(&connection)
    }

    pub(crate) fn bytes_per_second(&self, now: Instant) -> u64 {
        self.throughput.bytes_per_second(now)
    }

    /// Gossipsub has been given `bytes`. It does not say when they have left.
    pub(crate) fn handle_published(&mut self, now: Instant, bytes: usize) {
        let until = self.busy_until.max(now) + self.throughput.time_for(now, bytes);
        self.busy_until = until.min(now + DRAIN_TIME);
    }

    pub(super) fn start(&mut self, now: Instant, connection: ConnectionId, size: usize) -> Upload {
        self.uploads += 1;
        let own_start = Mark { at: now, delivered: self.delivered };
        // A large message counts as delivered all at once, though its bytes left ever since it began.
        let since = self.bulk_starts.values().next().copied().unwrap_or(own_start);
        if is_bulk(size) {
            *self.bulk_bytes.entry(connection).or_default() += size;
            self.bulk_starts.insert(self.uploads, own_start);
        } else {
            self.small_bytes += size;
        }
        Upload { connection, size, number: self.uploads, since }
    }

    pub(super) fn finish(&mut self, now: Instant, upload: Upload, elapsed: Duration, end: End) {
        let Upload { connection, size, number, since } = upload;
        self.bulk_starts.remove(&number);
        let in_flight = self.in_flight();
        if !is_bulk(size) {
            self.small_bytes -= size;
        } else if let Some(bytes) = self.bulk_bytes.get_mut(&connection) {
            *bytes -= size;
            if *bytes == 0 {
                self.bulk_bytes.remove(&connection);
            }
        }
        let (delivered_meanwhile, span) =
            (self.delivered.wrapping_sub(since.delivered), now.since(since.at));
        match end {
            End::Delivered { round_trip } => {
                self.delivered = self.delivered.wrapping_add(size);
                let bytes = delivered_meanwhile + size;
                // A small message that was slow may have waited for the node, or beside bulk.
                let had_the_link = is_bulk(size) || self.bulk_bytes.is_empty() && is_bulk(bytes);
                if had_the_link && elapsed > round_trip + QUEUEING {
                    self.throughput.handle_measured(now, bytes, span);
                } else {
                    self.throughput.handle_at_least(now, bytes, span);
                }
            }
            // Less than this has passed, or the node is stuck. A prompt answer will show which.
            End::TimedOut if is_bulk(size) => {
                let at_most = delivered_meanwhile + in_flight;
                if self.throughput.time_for(now, at_most) < span {
                    self.throughput.handle_measured(now, at_most, span);
                }
                self.busy_until = now + DRAIN_TIME;
            }
            End::TimedOut | End::Cut => {}
        }
    }

    fn in_flight(&self) -> usize {
        self.small_bytes + self.bulk_bytes.values().sum::<usize>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::{at, secs};

    const NODE: ConnectionId = ConnectionId::outbound(1);
    const DELIVERED: End = End::Delivered { round_trip: Duration::ZERO };

    /// An uplink that has just carried 100,000 bytes in `time`.
    fn measured(time: Duration) -> Uplink {
        let mut uplink = Uplink::default();
        let upload = uplink.start(Instant::ZERO + (secs(100) - time), NODE, 100_000);
        uplink.finish(at(100), upload, time, DELIVERED);
        uplink
    }

    #[test]
    fn slow_link_takes_one_large_message_at_a_time_and_small_ones_beside_it() {
        let mut uplink = measured(secs(10));
        assert!(uplink.has_room(at(100), 100_000) && !uplink.has_room_for_two(at(100), 100_000));
        uplink.start(at(100), NODE, 100_000);
        assert!(!uplink.has_room(at(100), 10_000) && uplink.has_room(at(100), 100));
        assert!(!uplink.has_room_for_two(at(100), 100));
    }

    #[test]
    fn fast_link_takes_many_and_their_second_copies() {
        let mut uplink = measured(Duration::from_millis(10));
        uplink.start(at(100), NODE, 100_000);
        assert!(uplink.has_room(at(100), 1_000_000) && uplink.has_room_for_two(at(100), 100_000));
    }

    #[test]
    fn small_message_that_ends_just_after_a_large_one_does_not_inflate_the_estimate() {
        let mut uplink = Uplink::default();
        let large = uplink.start(at(100), NODE, 100_000);
        let small = uplink.start(at(104), NODE, 100);
        uplink.finish(at(105), large, secs(5), DELIVERED);
        uplink.finish(at(105), small, secs(1), DELIVERED);
        assert_eq!(uplink.bytes_per_second(at(105)), 20_020);
    }

    #[test]
    fn timeout_lowers_the_estimate_and_a_refusal_does_not() {
        for (end, rate) in [(End::TimedOut, 5000), (End::Cut, 100_000)] {
            let mut uplink = measured(secs(1));
            let upload = uplink.start(at(100), NODE, 100_000);
            uplink.finish(at(120), upload, secs(20), end);
            assert_eq!(uplink.bytes_per_second(at(120)), rate);
            assert!(!uplink.carries_bulk(NODE));
        }
    }
}
