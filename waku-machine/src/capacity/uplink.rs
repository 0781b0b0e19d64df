//! Decides how many bytes of messages may be on their way out at once, over all connections.
//!
//! The speed of the link is estimated from the sizes of LightPush requests, and from how long their
//! answers take.

use alloc::collections::BTreeMap;
use core::time::Duration;

use serde::{Deserialize, Serialize};

use super::throughput::Throughput;
use crate::boundary::ConnectionId;
use crate::time::Instant;

/// A message above this size is bulk. A smaller one leaves in about a quarter of a second at the
/// rate that is assumed at the start.
const MAX_SMALL_SIZE: usize = 4096;
/// The bytes in flight take at most this long to leave. That keeps a timestamp far inside the 20 s
/// that Stores allow.
const WINDOW: Duration = Duration::from_secs(6);
/// An extra copy goes out only if all that is in flight then leaves within this time, so that it
/// hardly delays the next message.
const EXTRA_COPY_WINDOW: Duration = Duration::from_millis(500);
/// Gossipsub drops what it has queued for 5 s, so it is given no more than leaves in this time.
const MESH_WINDOW: Duration = Duration::from_secs(2);
/// An answer that is this much later than the round trip explains was held up by the link.
const LINK_DELAY_THRESHOLD: Duration = Duration::from_secs(1);
/// The longest that the link is taken to be busy with bytes for which no answer will come. Those
/// are of a publish, or of an upload that we have given up and that the socket goes on sending.
const MAX_DRAIN_TIME: Duration = Duration::from_secs(10);

/// Whether a message of `size` bytes is bulk. Small messages have a budget of their own, and so
/// overtake bulk ones.
pub(crate) fn is_bulk(size: usize) -> bool {
    size > MAX_SMALL_SIZE
}

/// One message on its way to one node.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Upload {
    connection: ConnectionId,
    size: usize,
    /// Uploads are numbered in the order of their start.
    number: u64,
    /// The start of the time over which its delivery measures the link.
    measured_from: Checkpoint,
}

/// A moment, and what [`Uplink::delivered`] was at that moment.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Checkpoint {
    at: Instant,
    delivered: usize,
}

/// How an upload has ended.
#[derive(Clone, Copy, Debug)]
pub(super) enum UploadEnd {
    /// The node has read all of it. A small request would have taken `round_trip`.
    Delivered { round_trip: Duration },
    /// No answer came in time.
    TimedOut,
    /// The node has refused it at its first bytes. The socket sends the rest all the same.
    RefusedUnread,
    /// The stream or the connection is gone. That says nothing of the link.
    Aborted,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Uplink {
    throughput: Throughput,
    /// The bytes of the small messages in flight.
    small_bytes: usize,
    /// The bytes of the bulk messages in flight, for each connection that carries any.
    bulk_bytes: BTreeMap<ConnectionId, usize>,
    /// When each bulk upload in flight began, by its number.
    bulk_starts: BTreeMap<u64, Checkpoint>,
    /// The number of the latest upload.
    last_number: u64,
    /// All the bytes that nodes have read. It wraps around.
    delivered: usize,
    /// Until when bytes for which no request waits may still be leaving.
    busy_until: Instant,
}

/// What there is room for.
impl Uplink {
    /// Whether a message's first copy may leave. One that is larger than the window goes alone.
    pub(crate) fn has_room(&self, now: Instant, size: usize) -> bool {
        let window = self.window(now);
        if is_bulk(size) {
            self.bulk_bytes.is_empty() || self.bytes_in_flight() + size <= window
        } else {
            self.small_bytes == 0 || self.small_bytes + size <= window
        }
    }

    /// Whether there is room for two copies of a message, without delaying any that follows.
    pub(crate) fn has_room_for_two(&self, now: Instant, size: usize) -> bool {
        self.time_to_send(now, 2 * size) <= EXTRA_COPY_WINDOW
    }

    /// Whether gossipsub can send `bytes`, counted over all its peers, before it would drop them.
    pub(crate) fn has_room_for_mesh(&self, now: Instant, bytes: usize) -> bool {
        self.time_to_send(now, bytes) <= MESH_WINDOW
    }

    /// How many bytes may be in flight.
    pub(crate) fn window(&self, now: Instant) -> usize {
        self.throughput.bytes_in(now, WINDOW)
    }

    /// How long it takes until all that is in flight has left, and `size` more bytes after it.
    pub(crate) fn time_to_send(&self, now: Instant, size: usize) -> Duration {
        self.busy_until.since(now) + self.throughput.time_for(now, self.bytes_in_flight() + size)
    }

    /// How long one message takes when it has the link to itself.
    pub(crate) fn time_for(&self, now: Instant, size: usize) -> Duration {
        self.throughput.time_for(now, size)
    }

    /// Whether a bulk message is in flight on `connection`.
    pub(crate) fn carries_bulk(&self, connection: ConnectionId) -> bool {
        self.bulk_bytes.contains_key(&connection)
    }

    /// The connections on which bulk messages are in flight.
    pub(super) fn connections_with_bulk(&self) -> impl Iterator<Item = ConnectionId> {
        self.bulk_bytes.keys().copied()
    }

    /// The present estimate of what the link carries away from us.
    pub(crate) fn bytes_per_second(&self, now: Instant) -> u64 {
        self.throughput.bytes_per_second(now)
    }

    fn bytes_in_flight(&self) -> usize {
        self.small_bytes + self.bulk_bytes.values().sum::<usize>()
    }
}

/// What uses it.
impl Uplink {
    /// Gossipsub has been given `bytes`. It does not say when they have left, so that is estimated.
    pub(crate) fn handle_published(&mut self, now: Instant, bytes: usize) {
        self.add_unanswered(now, bytes);
    }

    /// The link has yet to carry `bytes` for which no answer will come.
    fn add_unanswered(&mut self, now: Instant, bytes: usize) {
        let until = self.busy_until.max(now) + self.throughput.time_for(now, bytes);
        self.busy_until = until.min(now + MAX_DRAIN_TIME);
    }

    pub(super) fn start(&mut self, now: Instant, connection: ConnectionId, size: usize) -> Upload {
        self.last_number += 1;
        let number = self.last_number;
        let own_start = Checkpoint { at: now, delivered: self.delivered };
        // A bulk message counts as delivered all at once, though its bytes have been leaving ever
        // since it began. So a measurement that may include it must reach back to then.
        let oldest_bulk_start = self.bulk_starts.values().next().copied();
        let measured_from = oldest_bulk_start.unwrap_or(own_start);
        if is_bulk(size) {
            *self.bulk_bytes.entry(connection).or_default() += size;
            self.bulk_starts.insert(number, own_start);
        } else {
            self.small_bytes += size;
        }
        Upload { connection, size, number, measured_from }
    }

    /// An upload has ended, `elapsed` after its own start. This frees its room, and updates the
    /// estimate of the link.
    pub(super) fn finish(
        &mut self,
        now: Instant,
        upload: Upload,
        elapsed: Duration,
        end: UploadEnd,
    ) {
        let in_flight_before = self.bytes_in_flight();
        self.release(upload);
        let span = now.since(upload.measured_from.at);
        let delivered_by_others = self.delivered.wrapping_sub(upload.measured_from.delivered);
        match end {
            UploadEnd::Delivered { round_trip } => {
                self.delivered = self.delivered.wrapping_add(upload.size);
                let bytes = delivered_by_others + upload.size;
                // A small message that was slow may have waited for the node, or beside a bulk one
                // that is not counted yet. It measures the link only as the last of many bytes.
                let ends_a_burst = self.bulk_bytes.is_empty() && is_bulk(bytes);
                let has_filled_link = is_bulk(upload.size) || ends_a_burst;
                if has_filled_link && elapsed > round_trip + LINK_DELAY_THRESHOLD {
                    self.throughput.handle_measurement(now, bytes, span);
                } else {
                    self.throughput.handle_lower_bound(now, bytes, span);
                }
            }
            UploadEnd::TimedOut if is_bulk(upload.size) => {
                // Either the link has carried less than this, or the node is stuck. The link is
                // taken to be slow, and the next prompt answer will correct that if it is wrong.
                let at_most = delivered_by_others + in_flight_before;
                if self.throughput.time_for(now, at_most) < span {
                    self.throughput.handle_measurement(now, at_most, span);
                }
                self.busy_until = now + MAX_DRAIN_TIME;
            }
            UploadEnd::RefusedUnread if is_bulk(upload.size) => {
                self.add_unanswered(now, upload.size)
            }
            UploadEnd::TimedOut | UploadEnd::RefusedUnread | UploadEnd::Aborted => {}
        }
    }

    /// Stops counting an upload as in flight.
    fn release(&mut self, upload: Upload) {
        if !is_bulk(upload.size) {
            self.small_bytes -= upload.size;
            return;
        }
        self.bulk_starts.remove(&upload.number);
        if let Some(bytes) = self.bulk_bytes.get_mut(&upload.connection) {
            *bytes -= upload.size;
            if *bytes == 0 {
                self.bulk_bytes.remove(&upload.connection);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::{at, secs};

    const NODE: ConnectionId = ConnectionId::outbound(1);
    const DELIVERED: UploadEnd = UploadEnd::Delivered { round_trip: Duration::ZERO };

    /// An uplink that has just carried 100,000 bytes in `time`.
    fn measured(time: Duration) -> Uplink {
        let mut uplink = Uplink::default();
        let upload = uplink.start(at(100) - time, NODE, 100_000);
        uplink.finish(at(100), upload, time, DELIVERED);
        uplink
    }

    #[test]
    fn slow_link_takes_one_large_message_at_a_time_and_small_ones_beside_it() {
        let mut uplink = measured(secs(10));
        assert!(uplink.has_room(at(100), 100_000));
        assert!(!uplink.has_room_for_two(at(100), 100_000));

        uplink.start(at(100), NODE, 100_000);
        assert!(!uplink.has_room(at(100), 10_000));
        assert!(uplink.has_room(at(100), 100));
        assert!(!uplink.has_room_for_two(at(100), 100));
    }

    #[test]
    fn fast_link_takes_many_and_their_extra_copies() {
        let mut uplink = measured(Duration::from_millis(10));
        uplink.start(at(100), NODE, 100_000);
        assert!(uplink.has_room(at(100), 1_000_000));
        assert!(uplink.has_room_for_two(at(100), 100_000));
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
        for (end, rate) in [(UploadEnd::TimedOut, 5000), (UploadEnd::Aborted, 100_000)] {
            let mut uplink = measured(secs(1));
            let upload = uplink.start(at(100), NODE, 100_000);
            uplink.finish(at(120), upload, secs(20), end);
            assert_eq!(uplink.bytes_per_second(at(120)), rate);
            assert!(!uplink.carries_bulk(NODE));
        }
    }
}
