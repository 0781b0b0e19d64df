//! Decides when to open streams ahead of their requests.
//!
//! Where negotiation is not lazy, a stream takes a round trip to open, and one that is open already
//! halves the time of a publish. But an idle stream holds one of nwaku's ten slots and takes a
//! rate-limit token, so there are few, and none where opening is seen to cost nothing.

use alloc::collections::VecDeque;
use core::time::Duration;

use crate::boundary::StreamId;
use crate::time::Instant;

const CAPACITY: usize = 2;
/// nwaku drops a stream that has been idle for five minutes.
const LIFETIME: Duration = Duration::from_secs(240);
/// A stream that opens faster than this has not waited for the peer, or the peer is too near for it
/// to matter.
const MIN_GAIN: Duration = Duration::from_millis(4);

/// The streams opened ahead on one connection.
#[derive(Debug, Default)]
pub(super) struct Spares {
    /// Oldest first, each with the time at which it goes stale.
    idle: VecDeque<(StreamId, Instant)>,
    /// The stream whose opening is being timed.
    timed: Option<(StreamId, Instant)>,
    is_slow_to_open: bool,
    /// Streams that requests have taken, or would have, and that are not yet replaced.
    owed: usize,
    /// Something has gone wrong, and no request has succeeded since.
    is_barred: bool,
}

impl Spares {
    /// A stream for a request, if one is open.
    pub(super) fn take(&mut self) -> Option<StreamId> {
        self.owed = CAPACITY;
        self.idle.pop_front().map(|(stream, _)| stream)
    }

    /// A stream has been asked for, ahead of its request or with it.
    pub(super) fn handle_open(&mut self, now: Instant, stream: StreamId, is_ahead: bool) {
        self.timed =
            self.timed.filter(|(_, since)| now < *since + LIFETIME).or(Some((stream, now)));
        if is_ahead {
            self.idle.push_back((stream, now + LIFETIME));
            self.owed -= 1;
        }
    }

    /// Returns true if streams should now be opened ahead.
    pub(super) fn handle_opened(&mut self, now: Instant, stream: StreamId) -> bool {
        if let Some((_, since)) = self.timed.take_if(|(timed, _)| *timed == stream) {
            self.is_slow_to_open = now.since(since) >= MIN_GAIN;
        }
        self.wants_more()
    }

    /// The peer has written on a stream, or has ended it. Returns true if it was idle here, and is
    /// therefore stale. That is not replaced, or a node that limits us would be asked without end.
    pub(super) fn handle_activity(&mut self, stream: StreamId) -> bool {
        self.timed.take_if(|(timed, _)| *timed == stream);
        let index = self.idle.iter().position(|(idle, _)| *idle == stream);
        self.is_barred |= index.is_some();
        index.and_then(|index| self.idle.remove(index)).is_some()
    }

    /// After a failure the other streams may be stale too, and a retry must get a fresh one.
    pub(super) fn handle_result(&mut self, is_success: bool) {
        self.is_barred = !is_success;
    }

    pub(super) fn wants_more(&self) -> bool {
        self.is_slow_to_open && !self.is_barred && self.owed > 0 && self.idle.len() < CAPACITY
    }

    /// A stream to let go.
    pub(super) fn poll_stale(&mut self, now: Instant) -> Option<StreamId> {
        let (stream, _) = self.idle.pop_front_if(|(_, stale)| self.is_barred || *stale <= now)?;
        self.owed = 0;
        Some(stream)
    }

    pub(super) fn len(&self) -> usize {
        self.idle.len()
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.idle.front().map(|(_, stale)| *stale)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::boundary::ConnectionId;

    fn stream(number: u64) -> StreamId {
        StreamId::outbound(ConnectionId::outbound(1), number)
    }

    /// One request has gone out on a fresh stream, which took `time` to open.
    fn after_a_request(time: Duration) -> Spares {
        let mut spares = Spares::default();
        assert_eq!(spares.take(), None);
        spares.handle_open(Instant::ZERO, stream(1), false);
        spares.handle_opened(Instant::ZERO + time, stream(1));
        spares
    }

    #[test]
    fn streams_are_opened_ahead_only_where_opening_takes_time() {
        assert!(!after_a_request(Duration::ZERO).wants_more());
        assert!(after_a_request(MIN_GAIN).wants_more());
    }

    #[test]
    fn unused_stream_goes_stale_and_is_not_replaced() {
        let mut spares = after_a_request(MIN_GAIN);
        spares.handle_open(Instant::ZERO, stream(2), true);
        assert_eq!(spares.poll_stale(Instant::ZERO), None);
        assert_eq!(spares.poll_stale(spares.poll_timeout().unwrap()), Some(stream(2)));
        assert!(!spares.wants_more());
    }

    #[test]
    fn unasked_answer_drops_all_until_a_request_succeeds() {
        let mut spares = after_a_request(MIN_GAIN);
        [2, 3]
            .into_iter()
            .for_each(|number| spares.handle_open(Instant::ZERO, stream(number), true));
        assert!(spares.handle_activity(stream(2)));
        assert_eq!(spares.poll_stale(Instant::ZERO), Some(stream(3)));
        assert_eq!((spares.take(), spares.wants_more()), (None, false));
        spares.handle_result(true);
        assert!(spares.wants_more());
    }
}
