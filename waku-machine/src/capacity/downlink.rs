//! Decides how many bytes of stored messages may be on their way in at once, over all connections.

use alloc::collections::BTreeMap;
use core::time::Duration;

use serde::{Deserialize, Serialize};

use super::is_bulk;
use super::throughput::Throughput;
use crate::boundary::ConnectionId;
use crate::time::Instant;

/// The responses under way take about this long together. A shorter time would leave a slow link
/// idle for round trips, and a longer one would hold up the Filter pushes on their connections.
const WINDOW: Duration = Duration::from_secs(4);
/// The most bytes that the window holds on a fast link. This bounds the memory that responses take.
const MAX_WINDOW_BYTES: usize = 4 << 20;
/// A response is refused if it would take longer than this, unless it holds only one message.
const LONGEST_RESPONSE: Duration = Duration::from_secs(120);
/// A response that takes twice as long as all should together holds larger messages than was expected.
const OVERLONG: Duration = WINDOW.saturating_mul(2);
/// A response whose bytes have paused for this long is not using the link.
const PAUSE_TIMEOUT: Duration = Duration::from_secs(2);
/// A response that took this long from its first byte to its last was held up by the link.
pub(super) const SLOW_TRANSFER: Duration = Duration::from_millis(500);

/// Names one response that is expected to be large.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct DownloadId(u64);

/// A response that is expected to be large, from its request to its end.
#[derive(Debug, Serialize, Deserialize)]
struct Download {
    connection: ConnectionId,
    expected_bytes: usize,
    /// Unless more bytes come, it stops counting as under way at this time. So a Store that is
    /// stuck holds up no other.
    active_until: Instant,
    /// When bytes first arrived that may belong to it.
    began_at: Option<Instant>,
    /// Whether bytes were still arriving [`OVERLONG`] after that.
    is_overlong: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Downlink {
    throughput: Throughput,
    downloads: BTreeMap<DownloadId, Download>,
    /// How many downloads have been started, which is also the number of the latest.
    started: u64,
}

impl Downlink {
    /// How many bytes the next response may have, or else when to ask again.
    ///
    /// There is room only while at least half of the window is free. So a slow link gets one
    /// response at a time, and the pushes of a second Filter peer find their connection free.
    pub(crate) fn room(&self, now: Instant) -> Result<usize, Instant> {
        let window = self.throughput.bytes_in(now, WINDOW).min(MAX_WINDOW_BYTES);
        let expected = self.expected_bytes(now);
        if expected > window / 2
            && let Some(first_end) = self.active(now).map(|download| download.active_until).min()
        {
            return Err(first_end);
        }
        Ok((window - expected).min(MAX_WINDOW_BYTES / 2))
    }

    /// The size above which a response with several messages is not worth waiting for.
    pub(crate) fn largest_response(&self, now: Instant) -> usize {
        self.throughput.bytes_in(now, LONGEST_RESPONSE)
    }

    /// Until when a response counts as under way, if it still does.
    pub(crate) fn under_way_until(&self, now: Instant, id: DownloadId) -> Option<Instant> {
        let until = self.downloads.get(&id)?.active_until;
        (now < until).then_some(until)
    }

    /// Whether a large response is awaited on `connection`.
    pub(crate) fn carries_download(&self, connection: ConnectionId) -> bool {
        self.downloads.values().any(|it| it.connection == connection)
    }

    /// Whether a response on `connection` is far larger than was expected. Any other answer of that node
    /// may have to wait for its end.
    pub(crate) fn is_holding_up(&self, connection: ConnectionId) -> bool {
        self.downloads.values().any(|it| it.connection == connection && it.is_overlong)
    }

    /// How many large responses have been asked for so far.
    pub(crate) fn started(&self) -> u64 {
        self.started
    }

    /// The present estimate of what the link carries towards us.
    pub(crate) fn bytes_per_second(&self, now: Instant) -> u64 {
        self.throughput.bytes_per_second(now)
    }

    /// How long the responses under way may hold up other traffic.
    pub(super) fn delay(&self, now: Instant) -> Duration {
        self.throughput.time_for(now, self.expected_bytes(now)).min(WINDOW)
    }

    /// A response of about `expected_bytes` has been asked for, and should begin by `starts_by`.
    pub(super) fn start(
        &mut self,
        connection: ConnectionId,
        expected_bytes: usize,
        starts_by: Instant,
    ) -> DownloadId {
        self.started += 1;
        let id = DownloadId(self.started);
        let download = Download {
            connection,
            expected_bytes,
            active_until: starts_by,
            began_at: None,
            is_overlong: false,
        };
        self.downloads.insert(id, download);
        id
    }

    /// Bytes have arrived on `connection` that may belong to any of its downloads. Returns true if
    /// one of them had paused and now counts as under way again, or has turned out to be overlong.
    pub(super) fn handle_progress(&mut self, now: Instant, connection: ConnectionId) -> bool {
        let mut has_changed = false;
        for download in self.downloads.values_mut() {
            if download.connection == connection {
                let is_overlong = *download.began_at.get_or_insert(now) + OVERLONG <= now;
                has_changed |= download.active_until <= now || is_overlong != download.is_overlong;
                download.is_overlong = is_overlong;
                download.active_until = download.active_until.max(now + PAUSE_TIMEOUT);
            }
        }
        has_changed
    }

    pub(super) fn finish(&mut self, id: DownloadId) {
        self.downloads.remove(&id);
    }

    /// Learns from a response that took `transfer` from its first byte to its last. Of the time
    /// before its first byte, at most a round trip counts, since a slow Store says nothing of the
    /// link.
    pub(super) fn handle_response(
        &mut self,
        now: Instant,
        bytes: usize,
        transfer: Duration,
        round_trip: Duration,
    ) {
        let was_held_up_by_link = transfer >= SLOW_TRANSFER && is_bulk(bytes);
        if was_held_up_by_link {
            self.throughput.handle_measurement(now, bytes, transfer + round_trip / 2);
        } else {
            self.throughput.handle_lower_bound(now, bytes, transfer + round_trip);
        }
    }

    /// The downloads that count as under way.
    fn active(&self, now: Instant) -> impl Iterator<Item = &Download> {
        self.downloads.values().filter(move |download| now < download.active_until)
    }

    /// How many bytes the downloads under way are expected to have in all.
    fn expected_bytes(&self, now: Instant) -> usize {
        self.active(now).map(|download| download.expected_bytes).sum()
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
        assert_eq!(downlink.room(at(4)), Err(at(3) + PAUSE_TIMEOUT));
        assert_eq!(downlink.room(at(3) + PAUSE_TIMEOUT), Ok(40_000));
        assert_eq!(downlink.under_way_until(at(3) + PAUSE_TIMEOUT, id), None);
    }

    #[test]
    fn fast_link_takes_several_responses_at_once() {
        let mut downlink = Downlink::default();
        downlink.handle_response(at(0), 100_000, Duration::ZERO, Duration::from_millis(10));
        downlink.start(STORE, 1 << 20, at(4));
        assert_eq!(downlink.room(at(0)), Ok(MAX_WINDOW_BYTES / 2));
    }
}
