//! Decides when to open streams ahead of their requests.
//!
//! Where negotiation is not lazy, a stream takes a round trip to open, and one that is open already
//! halves the time of a publish. But an idle stream holds one of nwaku's ten slots and takes a
//! rate-limit token, so there are few, and none where opening is seen to cost nothing.

use alloc::collections::{BTreeMap, VecDeque};
use core::time::Duration;

use waku_proto::Protocol;

use crate::boundary::{Command, ConnectionId, Event, StreamId};
use crate::capacity::Quota;
use crate::context::Context;
use crate::peer_info::Service;
use crate::peers::Peers;
use crate::time::{Instant, earliest};

const CAPACITY: usize = 2;
/// nwaku drops a stream that has been idle for five minutes.
const LIFETIME: Duration = Duration::from_secs(240);
/// A stream that opens faster than this has not waited for the peer, or the peer is too near for it
/// to matter.
const MIN_GAIN: Duration = Duration::from_millis(4);

/// The streams opened ahead on all connections.
#[derive(Debug, Default)]
pub(super) struct PreopenedStreams(BTreeMap<ConnectionId, Stock>);

impl PreopenedStreams {
    /// A stream for a request, and whether it was open already.
    pub(super) fn take_or_open(
        &mut self,
        cx: &mut Context,
        connection: ConnectionId,
        protocol: Protocol,
    ) -> (StreamId, bool) {
        let stock = self.0.entry(connection).or_default();
        if let Some(stream) = stock.take() {
            cx.stats.pushes_ahead += 1;
            return (stream, true);
        }
        let stream = cx.streams.open(connection, protocol);
        stock.handle_open(cx.now.mono, stream, false);
        (stream, false)
    }

    /// Takes any event about a stream. Returns true if [`Self::drive`] now has work.
    pub(super) fn observe(&mut self, cx: &mut Context, event: &Event) -> bool {
        let (Event::Opened { stream }
        | Event::Received { stream, .. }
        | Event::Ended { stream }
        | Event::Failed { stream, .. }) = *event
        else {
            return false;
        };
        let Some(stock) = self.0.get_mut(&stream.connection()) else { return false };
        if let Event::Opened { .. } = event {
            return stock.handle_opened(cx.now.mono, stream);
        }
        let is_stale = stock.handle_activity(stream);
        if is_stale {
            cx.stats.stale_streams += 1;
            cx.streams.command(Command::Reset { stream });
        }
        is_stale
    }

    pub(super) fn handle_result(&mut self, connection: ConnectionId, was_served: bool) {
        if let Some(stock) = self.0.get_mut(&connection) {
            stock.handle_result(was_served);
        }
    }

    /// Drops stale streams and opens new ones, and returns when the next goes stale. They count
    /// against the same quota as requests, and a peer that limits us gets none.
    pub(super) fn drive(&mut self, cx: &mut Context, peers: &Peers) -> Option<Instant> {
        let now = cx.now.mono;
        for (&connection, stock) in &mut self.0 {
            while let Some(stream) = stock.poll_stale(now) {
                cx.streams.command(Command::Reset { stream });
            }
            if cx.capacity.is_limited(now, connection, Quota::LightPush) {
                stock.owed = 0;
            }
            while stock.wants_more()
                && cx.capacity.free_streams(connection, Quota::LightPush) > stock.len()
                && let Some(conn) =
                    peers.connection(connection).filter(|conn| !conn.is_being_tested())
                && let Some(protocol) = conn.protocol(Service::LightPush)
            {
                stock.handle_open(now, cx.streams.open(connection, protocol), true);
            }
        }
        earliest(self.0.values().map(Stock::poll_timeout))
    }

    pub(super) fn retain(&mut self, is_open: impl Fn(ConnectionId) -> bool) {
        self.0.retain(|connection, _| is_open(*connection));
    }

    pub(super) fn len(&self) -> usize {
        self.0.values().map(Stock::len).sum()
    }
}

/// The streams opened ahead on one connection.
#[derive(Debug, Default)]
struct Stock {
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

impl Stock {
    /// A stream for a request, if one is open.
    fn take(&mut self) -> Option<StreamId> {
        self.owed = CAPACITY;
        self.idle.pop_front().map(|(stream, _)| stream)
    }

    /// A stream has been asked for, ahead of its request or with it.
    fn handle_open(&mut self, now: Instant, stream: StreamId, is_ahead: bool) {
        self.timed =
            self.timed.filter(|(_, since)| now < *since + LIFETIME).or(Some((stream, now)));
        if is_ahead {
            self.idle.push_back((stream, now + LIFETIME));
            self.owed -= 1;
        }
    }

    /// Returns true if streams should now be opened ahead.
    fn handle_opened(&mut self, now: Instant, stream: StreamId) -> bool {
        if let Some((_, since)) = self.timed.take_if(|(timed, _)| *timed == stream) {
            self.is_slow_to_open = now.since(since) >= MIN_GAIN;
        }
        self.wants_more()
    }

    /// The peer has written on a stream, or has ended it. Returns true if it was idle here, and is
    /// therefore stale. That is not replaced, or a node that limits us would be asked without end.
    fn handle_activity(&mut self, stream: StreamId) -> bool {
        self.timed.take_if(|(timed, _)| *timed == stream);
        let index = self.idle.iter().position(|(idle, _)| *idle == stream);
        self.is_barred |= index.is_some();
        index.and_then(|index| self.idle.remove(index)).is_some()
    }

    /// After a failure the other streams may be stale too, and a retry must get a fresh one.
    fn handle_result(&mut self, is_success: bool) {
        self.is_barred = !is_success;
    }

    fn wants_more(&self) -> bool {
        self.is_slow_to_open && !self.is_barred && self.owed > 0 && self.idle.len() < CAPACITY
    }

    /// A stream to let go.
    fn poll_stale(&mut self, now: Instant) -> Option<StreamId> {
        let (stream, _) = self.idle.pop_front_if(|(_, stale)| self.is_barred || *stale <= now)?;
        self.owed = 0;
        Some(stream)
    }

    fn len(&self) -> usize {
        self.idle.len()
    }

    fn poll_timeout(&self) -> Option<Instant> {
        self.idle.front().map(|(_, stale)| *stale)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stream(number: u64) -> StreamId {
        StreamId::outbound(ConnectionId::outbound(1), number)
    }

    /// One request has gone out on a fresh stream, which took `time` to open.
    fn after_a_request(time: Duration) -> Stock {
        let mut stock = Stock::default();
        assert_eq!(stock.take(), None);
        stock.handle_open(Instant::ZERO, stream(1), false);
        stock.handle_opened(Instant::ZERO + time, stream(1));
        stock
    }

    #[test]
    fn streams_are_opened_ahead_only_where_opening_takes_time() {
        assert!(!after_a_request(Duration::ZERO).wants_more());
        assert!(after_a_request(MIN_GAIN).wants_more());
    }

    #[test]
    fn unused_stream_goes_stale_and_is_not_replaced() {
        let mut stock = after_a_request(MIN_GAIN);
        stock.handle_open(Instant::ZERO, stream(2), true);
        assert_eq!(stock.poll_stale(Instant::ZERO), None);
        assert_eq!(stock.poll_stale(stock.poll_timeout().unwrap()), Some(stream(2)));
        assert!(!stock.wants_more());
    }

    #[test]
    fn unasked_answer_drops_all_until_a_request_succeeds() {
        let mut stock = after_a_request(MIN_GAIN);
        [2, 3]
            .into_iter()
            .for_each(|number| stock.handle_open(Instant::ZERO, stream(number), true));
        assert!(stock.handle_activity(stream(2)));
        assert_eq!(stock.poll_stale(Instant::ZERO), Some(stream(3)));
        assert_eq!((stock.take(), stock.wants_more()), (None, false));
        stock.handle_result(true);
        assert!(stock.wants_more());
    }
}
