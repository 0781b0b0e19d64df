//! Decides how many bytes of stored messages may be on their way in at once, over all connections.

use alloc::collections::BTreeMap;
use core::time::Duration;

use super::throughput::Throughput;
use crate::boundary::ConnectionId;
use crate::time::Instant;

/// The responses under way take about this long together. A shorter time would leave a slow link
/// idle for round trips, and a longer one would hold up the pushes on their connections.
const WINDOW: Duration = Duration::from_secs(4);
/// The most that the window holds on a fast link, which bounds the memory of responses.
const LARGEST_WINDOW: usize = 4 << 20;
/// A response is refused if it would take longer than this, unless it holds only one message.
const LONGEST_RESPONSE: Duration = Duration::from_secs(120);
/// A response whose bytes have paused for this long is not using the link.
const PAUSE: Duration = Duration::from_secs(2);
/// A response that took this long from its first byte to its last was held up by the link.
pub(super) const SLOW_TRANSFER: Duration = Duration::from_millis(500);

/// Names one response that is expected to be large.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DownloadId(u64);

#[derive(Debug)]
struct Download {
    connection: ConnectionId,
    expected_bytes: usize,
    /// Unless more bytes come, it stops counting then, so that a stuck Store holds up no other.
    lapses_at: Instant,
}

#[derive(Debug, Default)]
pub(crate) struct Downlink {
    throughput: Throughput,
    downloads: BTreeMap<DownloadId, Download>,
    started: u64,
}

impl Downlink {
    /// How many bytes the next response may have, or else when to ask again. A slow link gets one
    /// response at a time, so that the pushes of a second Filter peer find their connection free.
    pub(crate) fn room(&self, now: Instant) -> Result<usize, Instant> {
        let window = self.throughput.bytes_in(now, WINDOW).min(LARGEST_WINDOW);
        let active = || self.downloads.values().filter(|download| now < download.lapses_at);
        let expected: usize = active().map(|download| download.expected_bytes).sum();
        match active().map(|download| download.lapses_at).min() {
            Some(lapses_at) if expected > window / 2 => Err(lapses_at),
            _ => Ok((window - expected).min(LARGEST_WINDOW / 2)),
        }
    }

    /// The size above which a response with several messages is not worth waiting for.
    pub(crate) fn largest_response(&self, now: Instant) -> usize {
        self.throughput.bytes_in(now, LONGEST_RESPONSE)
    }

    /// Until when a response counts as being on its way, if it still does.
    pub(crate) fn under_way_until(&self, now: Instant, id: DownloadId) -> Option<Instant> {
        self.downloads.get(&id).map(|download| download.lapses_at).filter(|at| now < *at)
    }

    /// How long the responses under way may hold up other traffic.
    pub(super) fn delay(&self, now: Instant) -> Duration {
        let active = self.downloads.values().filter(|download| now < download.lapses_at);
        self.throughput.time_for(now, active.map(|it| it.expected_bytes).sum()).min(WINDOW)
    }

    /// How many responses have been asked for so far.
    pub(crate) fn started(&self) -> u64 {
        self.started
    }

    pub(crate) fn bytes_per_second(&self, now: Instant) -> u64 {
        self.throughput.bytes_per_second(now)
    }

    /// A response of about `expected_bytes` should begin to arrive by `due`.
    pub(super) fn start(
        &mut self,
        connection: ConnectionId,
        expected_bytes: usize,
        due: Instant,
    ) -> DownloadId {
        self.started += 1;
        let id = DownloadId(self.started);
        self.downloads.insert(id, Download { connection, expected_bytes, lapses_at: due });
        id
    }

    /// A good many bytes have arrived on `connection`, which may belong to a response.
    pub(super) fn handle_progress(&mut self, now: Instant, connection: ConnectionId) {
        for download in self.downloads.values_mut().filter(|it| it.connection == connection) {
            download.lapses_at = download.lapses_at.max(now + PAUSE);
        }
    }

    pub(super) fn finish(&mut self, id: DownloadId) {
        self.downloads.remove(&id);
    }

    /// A response took `transfer` from its first byte to its last. The time before that is left
    /// out but for one round trip, since a slow Store says nothing of the link.
    pub(super) fn handle_response(
        &mut self,
        now: Instant,
        bytes: usize,
        transfer: Duration,
        round_trip: Duration,
    ) {
        if transfer >= SLOW_TRANSFER && super::is_bulk(bytes) {
            self.throughput.handle_measured(now, bytes, transfer + round_trip / 2);
        } else {
            self.throughput.handle_at_least(now, bytes, transfer + round_trip);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::{at, secs};

    const STORE: ConnectionId = ConnectionId::outbound(1);

    #[test]
    fn slow_link_takes_one_response_while_that_keeps_coming() {
        let mut downlink = Downlink::default();
        downlink.handle_response(at(0), 50_000, secs(5), Duration::ZERO);
        assert_eq!(downlink.room(at(0)), Ok(40_000));

        let id = downlink.start(STORE, 40_000, at(4));
        downlink.handle_progress(at(3), STORE);
        assert_eq!(downlink.room(at(4)), Err(at(3) + PAUSE));
        assert_eq!(downlink.room(at(3) + PAUSE), Ok(40_000));
        assert_eq!(downlink.under_way_until(at(3) + PAUSE, id), None);
    }

    #[test]
    fn fast_link_takes_several() {
        let mut downlink = Downlink::default();
        downlink.handle_response(at(0), 100_000, Duration::ZERO, Duration::from_millis(10));
        downlink.start(STORE, 1 << 20, at(4));
        assert_eq!(downlink.room(at(0)), Ok(LARGEST_WINDOW / 2));
    }
}
