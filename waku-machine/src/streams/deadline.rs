//! Decides how far the deadline of a stream is extended while bytes are still arriving.
//!
//! On a slow link a response can be late although the peer is healthy: it may be large, or it may
//! be queued behind the data of other streams. Both extend the deadline, each up to a limit.

use core::time::Duration;

use serde::{Deserialize, Serialize};

use crate::time::Instant;

/// Data on other streams, and the responses that we write, are given the time that they need at
/// this many bytes a second.
pub(super) const ASSUMED_BANDWIDTH: u32 = 16_000;
/// We keep waiting for a response while it arrives at this many bytes a second or more.
const MIN_BANDWIDTH: u32 = 1000;
/// A response that has begun to arrive may pause for this long.
const MAX_PAUSE: Duration = Duration::from_secs(4);
/// The most that a response's own bytes can extend its deadline, however large it is.
const MAX_TRANSFER_TIME: Duration = Duration::from_secs(300);
/// The most that traffic on other streams can extend a deadline. Without this limit, a peer could
/// stall a request for ever by sending something else.
const MAX_DELAY_BY_OTHER_STREAMS: Duration = Duration::from_secs(10);

pub(super) fn transfer_time(bytes: usize, bytes_per_second: u32) -> Duration {
    Duration::from_secs(bytes as u64) / bytes_per_second
}

/// A muxer frame that has begun to arrive. The muxer does not say which stream it belongs to until
/// it is complete.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct PartialFrame {
    bytes: usize,
    first_at: Instant,
    last_at: Instant,
}

/// What has arrived on one connection.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Arrivals {
    /// The bytes received on all streams. It wraps around, as only differences are used.
    stream_bytes: usize,
    partial_frame: Option<PartialFrame>,
}

impl Arrivals {
    /// Counts bytes that have arrived beneath the muxer, and have not reached a stream yet.
    pub(super) fn handle_partial_frame(&mut self, now: Instant, len: usize) {
        let earlier = self.recent_partial_frame(now);
        self.partial_frame = Some(PartialFrame {
            bytes: earlier.map_or(0, |frame| frame.bytes).saturating_add(len),
            first_at: earlier.map_or(now, |frame| frame.first_at),
            last_at: now,
        });
    }

    /// Counts bytes that the muxer has handed to a stream. Returns when they began to arrive.
    pub(super) fn handle_stream_data(&mut self, now: Instant, len: usize) -> Instant {
        let first_at = self.recent_partial_frame(now).map_or(now, |frame| frame.first_at);
        self.stream_bytes = self.stream_bytes.wrapping_add(len);
        self.partial_frame = None;
        first_at
    }

    /// How long ago the incomplete muxer frame began to arrive, or zero if there is none.
    pub(super) fn partial_frame_age(&self, now: Instant) -> Duration {
        self.partial_frame.map_or(Duration::ZERO, |frame| now.since(frame.first_at))
    }

    /// The incomplete frame, unless it has paused for so long that new bytes must belong to another
    /// one. We never see a frame of gossipsub's end, because it reaches none of our streams.
    fn recent_partial_frame(&self, now: Instant) -> Option<PartialFrame> {
        self.partial_frame.filter(|frame| now < frame.last_at + MAX_PAUSE)
    }
}

/// What has arrived on one stream.
#[derive(Clone, Copy, Debug)]
pub(super) struct Progress {
    /// The bytes of the frame that the stream is still reading.
    pub(super) buffered: usize,
    /// When bytes of the response last arrived, if the stream carries a request of ours.
    pub(super) last_at: Option<Instant>,
}

/// How far the deadline of one stream has been extended.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Extensions {
    /// The connection's `stream_bytes` when the stream was opened, or its deadline last came due.
    counted_bytes: usize,
    total: Duration,
}

impl Extensions {
    /// For a new stream, whose deadline is not extended by anything that has arrived before it.
    pub(super) fn new(arrivals: &Arrivals) -> Self {
        Self { counted_bytes: arrivals.stream_bytes, total: Duration::ZERO }
    }

    /// Returns how far to extend `deadline`, which has come due. Zero means that the stream has
    /// timed out. An incomplete muxer frame may belong to this stream, so it counts as its own.
    pub(super) fn grant(
        &mut self,
        deadline: Instant,
        arrivals: &Arrivals,
        own: Progress,
    ) -> Duration {
        let new_bytes = arrivals.stream_bytes.wrapping_sub(self.counted_bytes);
        self.counted_bytes = arrivals.stream_bytes;
        let for_traffic =
            transfer_time(new_bytes, ASSUMED_BANDWIDTH).min(MAX_DELAY_BY_OTHER_STREAMS);

        let partial_frame = arrivals.partial_frame;
        let last_progress = own.last_at.max(partial_frame.map(|frame| frame.last_at));
        let for_progress =
            last_progress.map_or(Duration::ZERO, |at| (at + MAX_PAUSE).since(deadline));

        let own_bytes = own.buffered + partial_frame.map_or(0, |frame| frame.bytes);
        let own_transfer_time = transfer_time(own_bytes, MIN_BANDWIDTH).min(MAX_TRANSFER_TIME);
        let max_total = MAX_DELAY_BY_OTHER_STREAMS + own_transfer_time;

        let extension = for_traffic.max(for_progress).min(max_total.saturating_sub(self.total));
        self.total += extension;
        extension
    }
}
