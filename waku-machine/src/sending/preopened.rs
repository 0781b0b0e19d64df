//! Decides when to open LightPush streams ahead of their requests.
//!
//! Unless protocol negotiation is lazy, a stream takes a round trip to open. A request on a
//! preopened stream then takes half the time. But an idle stream holds one of nwaku's ten slots and
//! takes a rate-limit token. So there are few, and none where opening is seen to cost nothing.

use alloc::collections::{BTreeMap, VecDeque};
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::Protocol;

use crate::boundary::{Command, ConnectionId, Event, StreamId};
use crate::capacity::Quota;
use crate::context::Context;
use crate::peer_info::Service;
use crate::peers::Peers;
use crate::time::{Instant, earliest};

/// How many streams are kept open on one connection. With two, one is ready while the other is
/// being replaced.
const MAX_IDLE_STREAMS: usize = 2;
/// How long an unused stream is kept. nwaku drops one that has been idle for five minutes.
const IDLE_TIMEOUT: Duration = Duration::from_secs(240);
/// A stream that opens faster than this has not waited for the peer, or the peer is so near that
/// opening ahead would gain nothing.
const SLOW_OPENING: Duration = Duration::from_millis(4);

/// The stream on which a request is to be written.
#[derive(Clone, Copy, Debug)]
pub(super) struct RequestStream {
    pub(super) id: StreamId,
    /// It was opened ahead of the request, so the peer may have dropped it meanwhile.
    pub(super) is_preopened: bool,
}

/// The preopened streams of all connections.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct PreopenedStreams {
    connections: BTreeMap<ConnectionId, ConnectionStreams>,
}

impl PreopenedStreams {
    /// Takes a preopened stream for a request, or opens a new one if there is none.
    pub(super) fn take_or_open(
        &mut self,
        cx: &mut Context,
        connection: ConnectionId,
        protocol: Protocol,
    ) -> RequestStream {
        let streams = self.connections.entry(connection).or_default();
        streams.use_protocol(cx, protocol);
        if let Some(id) = streams.take() {
            cx.stats.pushes_ahead += 1;
            return RequestStream { id, is_preopened: true };
        }
        let id = cx.streams.open(connection, protocol);
        streams.time_opening(cx.now.mono, id);
        RequestStream { id, is_preopened: false }
    }

    /// Takes an event about any stream. Returns true if [`Self::drive`] now has work.
    pub(super) fn handle_event(&mut self, cx: &mut Context, event: &Event) -> bool {
        let (Event::Opened { stream }
        | Event::Received { stream, .. }
        | Event::Ended { stream }
        | Event::Failed { stream, .. }) = *event
        else {
            return false;
        };
        let Some(streams) = self.connections.get_mut(&stream.connection()) else { return false };
        if let Event::Opened { .. } = event {
            streams.handle_opened(cx.now.mono, stream);
            return streams.wants_more();
        }
        let was_idle = streams.handle_peer_activity(stream);
        if was_idle {
            cx.stats.stale_streams += 1;
            cx.streams.command(Command::Reset { stream });
        }
        was_idle
    }

    /// A LightPush request has ended. If it was not served, the connection's other streams may be
    /// stale too, so they are dropped and a retry gets a fresh one.
    pub(super) fn handle_reply(&mut self, connection: ConnectionId, was_served: bool) {
        if let Some(streams) = self.connections.get_mut(&connection) {
            streams.is_suspended = !was_served;
        }
    }

    /// Drops stale streams and opens new ones, and returns when the next goes stale. They count
    /// against the same quota as requests, and none is opened to a peer that limits our rate.
    pub(super) fn drive(&mut self, cx: &mut Context, peers: &Peers) -> Option<Instant> {
        let now = cx.now.mono;
        for (&connection, streams) in &mut self.connections {
            while let Some(stream) = streams.take_stale(now) {
                cx.streams.command(Command::Reset { stream });
            }
            if cx.capacity.is_rate_limited(now, connection, Quota::LightPush) {
                streams.left_to_open = 0;
            }
            while streams.wants_more()
                && cx.capacity.free_streams(connection, Quota::LightPush) > streams.idle.len()
                && let Some(conn) = peers.connection(connection)
                && !conn.is_being_tested()
                && let Some(protocol) = conn.protocol(Service::LightPush)
            {
                streams.use_protocol(cx, protocol);
                let stream = cx.streams.open(connection, protocol);
                streams.add_idle(now, stream);
            }
        }
        earliest(self.connections.values().map(ConnectionStreams::next_stale_at))
    }

    /// Forgets the streams of the connections that are gone.
    pub(super) fn retain(&mut self, is_open: impl Fn(ConnectionId) -> bool) {
        self.connections.retain(|connection, _| is_open(*connection));
    }

    /// How many streams are waiting for a request.
    pub(super) fn len(&self) -> usize {
        self.connections.values().map(|streams| streams.idle.len()).sum()
    }
}

/// A stream, and when we asked for it to be opened.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct OpenStream {
    id: StreamId,
    since: Instant,
}

impl OpenStream {
    fn stale_at(self) -> Instant {
        self.since + IDLE_TIMEOUT
    }
}

/// The preopened streams of one connection.
#[derive(Debug, Default, Serialize, Deserialize)]
struct ConnectionStreams {
    /// The streams that wait for a request, oldest first.
    idle: VecDeque<OpenStream>,
    /// The version of LightPush for which they were opened.
    protocol: Option<Protocol>,
    /// The one stream whose opening is being timed, preopened or not.
    being_timed: Option<OpenStream>,
    /// The last stream that was timed took at least [`SLOW_OPENING`].
    is_slow_to_open: bool,
    /// How many more streams may be opened ahead. Only a request raises this, so a connection that
    /// is no longer used gets none.
    left_to_open: usize,
    /// Something has gone wrong, and no request has been served since. No stream is kept meanwhile.
    is_suspended: bool,
}

impl ConnectionStreams {
    /// Drops the idle streams if they are for another version of LightPush, as when the peer has changed
    /// what it offers.
    fn use_protocol(&mut self, cx: &mut Context, protocol: Protocol) {
        if self.protocol.replace(protocol) != Some(protocol) {
            for stream in self.idle.drain(..) {
                cx.streams.command(Command::Reset { stream: stream.id });
            }
        }
    }

    /// A request is about to leave. Returns a stream for it, if one is open.
    fn take(&mut self) -> Option<StreamId> {
        self.left_to_open = MAX_IDLE_STREAMS;
        self.idle.pop_front().map(|stream| stream.id)
    }

    fn wants_more(&self) -> bool {
        self.is_slow_to_open
            && !self.is_suspended
            && self.left_to_open > 0
            && self.idle.len() < MAX_IDLE_STREAMS
    }

    /// Adds a stream that is being opened ahead of its request.
    fn add_idle(&mut self, now: Instant, id: StreamId) {
        self.time_opening(now, id);
        self.idle.push_back(OpenStream { id, since: now });
        self.left_to_open -= 1;
    }

    /// Starts to time the opening of a stream, unless another is being timed and may yet open.
    fn time_opening(&mut self, now: Instant, id: StreamId) {
        if self.being_timed.is_none_or(|other| other.stale_at() <= now) {
            self.being_timed = Some(OpenStream { id, since: now });
        }
    }

    fn handle_opened(&mut self, now: Instant, id: StreamId) {
        if let Some(timed) = self.being_timed
            && timed.id == id
        {
            self.is_slow_to_open = now.since(timed.since) >= SLOW_OPENING;
            self.being_timed = None;
        }
    }

    /// The peer has written on a stream, or has ended it. Returns true if the stream was idle, and
    /// so is of no more use. It is not replaced, or a node that limits us would be asked without
    /// end.
    fn handle_peer_activity(&mut self, id: StreamId) -> bool {
        if self.being_timed.is_some_and(|timed| timed.id == id) {
            self.being_timed = None;
        }
        let Some(index) = self.idle.iter().position(|stream| stream.id == id) else { return false };
        self.idle.remove(index);
        self.is_suspended = true;
        true
    }

    /// Removes a stream that should be dropped now, if there is one. It is not replaced.
    fn take_stale(&mut self, now: Instant) -> Option<StreamId> {
        let oldest = *self.idle.front()?;
        if !self.is_suspended && now < oldest.stale_at() {
            return None;
        }
        self.idle.pop_front();
        self.left_to_open = 0;
        Some(oldest.id)
    }

    fn next_stale_at(&self) -> Option<Instant> {
        self.idle.front().map(|stream| stream.stale_at())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::properties::at;

    fn stream(number: u64) -> StreamId {
        StreamId::outbound(ConnectionId::outbound(1), number)
    }

    /// One request has gone out on a fresh stream, which took `time` to open.
    fn after_a_request(time: Duration) -> ConnectionStreams {
        let mut streams = ConnectionStreams::default();
        assert_eq!(streams.take(), None);
        streams.time_opening(at(0), stream(1));
        streams.handle_opened(at(0) + time, stream(1));
        streams
    }

    #[test]
    fn streams_are_opened_ahead_only_where_opening_takes_time() {
        assert!(!after_a_request(Duration::ZERO).wants_more());
        assert!(after_a_request(SLOW_OPENING).wants_more());
    }

    #[test]
    fn unused_stream_goes_stale_and_is_not_replaced() {
        let mut streams = after_a_request(SLOW_OPENING);
        streams.add_idle(at(0), stream(2));
        assert_eq!(streams.take_stale(at(0)), None);

        let stale_at = streams.next_stale_at().unwrap();
        assert_eq!(streams.take_stale(stale_at), Some(stream(2)));
        assert!(!streams.wants_more());
    }

    #[test]
    fn answer_on_an_idle_stream_drops_all_until_a_request_is_served() {
        let mut streams = after_a_request(SLOW_OPENING);
        streams.add_idle(at(0), stream(2));
        streams.add_idle(at(0), stream(3));

        assert!(streams.handle_peer_activity(stream(2)));
        assert_eq!(streams.take_stale(at(0)), Some(stream(3)));
        assert_eq!(streams.take(), None);
        assert!(!streams.wants_more());

        let connection = stream(1).connection();
        let mut all = PreopenedStreams { connections: BTreeMap::from([(connection, streams)]) };
        let was_served = true;
        all.handle_reply(connection, was_served);
        assert!(all.connections[&connection].wants_more());
    }
}
