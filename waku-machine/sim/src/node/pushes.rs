//! Sends a node's Filter pushes in the way that its software would.
//!
//! The machine opens a new stream for each push. nwaku instead keeps one stream open for each subscriber,
//! and waits for all pushes of a message before it stores or relays that message. So one dead subscriber
//! delays a topic for everyone.

use std::time::Duration;

use waku_machine::proto::{Bytes, Protocol, Wire, filter};
use waku_machine::{Command, ConnectionId, Event, Service, StreamId};

use super::{Node, Software, Task, frames};
use crate::env::Outside;
use crate::fault::Fault;
use crate::fault_history::Cause;
use crate::net::NWAKU_WINDOW;

/// How long nwaku waits for one push.
const PUSH_TIMEOUT: Duration = Duration::from_secs(20);
/// A push stream that takes this long to open makes the LightPush requests that wait for it time out.
const NOTICEABLE_DELAY: Duration = Duration::from_secs(2);
/// nwaku's limit on the streams of one connection. No subscriber need accept more.
const MAX_STREAMS: usize = 256;
/// nwaku closes a stream that has been idle for this long.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);

/// A stream that nwaku keeps open for its pushes to one subscriber.
#[derive(Debug)]
pub(super) struct PushStream {
    pub(super) id: StreamId,
    /// Whether the subscriber has accepted the protocol.
    is_open: bool,
    last_used_at: Duration,
}

/// All kinds of node.
impl Node {
    /// Whether the machine's pushes are caught and sent by this module. Only our own software, with no
    /// fault on, sends them as they are.
    pub(super) fn intercepts_pushes(&self, out: &Outside) -> bool {
        self.spec.software != Software::Ours
            || out.env.faults.iter().any(|fault| fault.scope().node() == Some(self.id))
    }

    /// Takes a push that the machine has written for the peer of `connection`.
    pub(super) fn handle_intercepted_push(
        &mut self,
        out: &mut Outside,
        connection: ConnectionId,
        frame: Bytes,
    ) {
        if out.env.faults.has(Fault::StopsPushing(self.id)) {
            return;
        }
        let delay = out.env.faults.iter().find_map(|fault| match fault {
            Fault::PushesLate(node, delay) if node == self.id => Some(delay),
            _ => None,
        });
        match delay {
            Some(delay) => self.schedule(out, delay, Task::LatePush(connection, frame)),
            None => self.push(out, connection, frame),
        }
    }

    /// Sends a push in the encoding of the node's software, with whatever the faults add to it.
    pub(super) fn push(&mut self, out: &mut Outside, connection: ConnectionId, frame: Bytes) {
        let Some(mut push) = frames::unframe::<filter::Push>(frame.clone()) else { return };
        let frame = match self.spec.software {
            Software::Nwaku036 | Software::Nwaku038 => frames::nwaku_push(&push),
            Software::GoWaku => {
                push.pubsub_topic = None;
                push.to_frame()
            }
            Software::Ours => frame,
        };
        if out.env.faults.has(Fault::Junk(self.id, Service::Filter)) {
            // Some kinds of junk are wrong only if their stream ends after them.
            let junk = frames::junk(&mut self.rng, &frame);
            self.push_on_own_stream(out, connection, junk);
            return;
        }
        self.push_frame(out, connection, frame.clone());
        if out.env.faults.has(Fault::PushesTwice(self.id)) {
            self.push_frame(out, connection, frame);
        }
        if out.env.faults.has(Fault::PushesStrays(self.id)) {
            self.push_frame(out, connection, frames::stray_push(&push));
        }
    }

    fn push_frame(&mut self, out: &mut Outside, connection: ConnectionId, frame: Bytes) {
        if self.spec.software.is_nwaku() {
            self.push_as_nwaku(out, connection, frame);
        } else {
            self.push_on_own_stream(out, connection, frame);
        }
    }

    fn push_on_own_stream(&mut self, out: &mut Outside, connection: ConnectionId, bytes: Bytes) {
        let stream = self.new_stream_id(connection);
        self.give_to_network(out, Command::Open { stream, protocol: Protocol::FilterPush });
        self.write_and_finish(out, stream, bytes);
    }
}

/// nwaku.
impl Node {
    fn push_as_nwaku(&mut self, out: &mut Outside, connection: ConnectionId, bytes: Bytes) {
        let Some(connection) = self.oldest_connection_of_same_peer(connection) else { return };
        self.close_idle_push_streams(out);

        let is_dead = out.net.is_dead(&out.env, self.id, connection);
        let mut open_streams = self.push_streams.iter_mut().filter(|stream| stream.is_open);
        let Some(push_stream) = open_streams.find(|it| it.id.connection() == connection) else {
            // Each push of a burst opens a stream, until the subscriber has accepted the first.
            let opening = self.push_streams.iter().filter(|it| it.id.connection() == connection);
            if opening.count() >= MAX_STREAMS {
                self.record_blockage(out, out.env.now);
            }
            let stream = self.open_push_stream(out, connection, bytes);
            self.wait_for_push(out, stream);
            return;
        };
        let stream = push_stream.id;
        if out.net.undelivered_bytes(self.id, connection) < NWAKU_WINDOW {
            push_stream.last_used_at = out.env.now;
            self.give_to_network(out, Command::Write { stream, bytes });
        } else if !is_dead {
            // A window that is full because the subscriber is merely slow soon has room again.
            self.give_to_network(out, Command::Write { stream, bytes });
        } else {
            // The write blocks. The wait is for a stream that does not exist, so that only the timeout
            // or the end of the connection ends it.
            let never_opens = self.new_stream_id(connection);
            self.wait_for_push(out, never_opens);
        }
    }

    /// nwaku pushes to a peer id on its oldest connection, even if that is dead and a newer one works.
    fn oldest_connection_of_same_peer(&self, connection: ConnectionId) -> Option<ConnectionId> {
        let peer = self.connection(connection)?.peer;
        self.connections.iter().find(|conn| conn.peer == peer).map(|conn| conn.id)
    }

    fn close_idle_push_streams(&mut self, out: &mut Outside) {
        let is_idle = |stream: &mut PushStream| stream.last_used_at + IDLE_TIMEOUT <= out.env.now;
        let idle: Vec<_> = self.push_streams.extract_if(.., is_idle).collect();
        for stream in idle {
            self.give_to_network(out, Command::Finish { stream: stream.id });
        }
    }

    /// Opens a stream that will be kept, and writes its first push.
    fn open_push_stream(
        &mut self,
        out: &mut Outside,
        connection: ConnectionId,
        bytes: Bytes,
    ) -> StreamId {
        let stream = self.new_stream_id(connection);
        self.push_streams.push(PushStream {
            id: stream,
            is_open: false,
            last_used_at: out.env.now,
        });
        self.give_to_network(out, Command::Open { stream, protocol: Protocol::FilterPush });
        self.give_to_network(out, Command::Write { stream, bytes });
        self.schedule(out, NOTICEABLE_DELAY, Task::CheckPushStream(stream));
        stream
    }

    /// Holds the present message back until `stream` has opened, has ended or has timed out.
    fn wait_for_push(&mut self, out: &mut Outside, stream: StreamId) {
        if out.net.is_dead(&out.env, self.id, stream.connection()) {
            self.record_blockage(out, out.env.now);
            self.dead_subscriber_waits += 1;
        }
        self.blocking_pushes.push(stream);
        self.schedule(out, PUSH_TIMEOUT, Task::PushTimeout(stream));
    }

    /// Reacts to `event` if it says that one of the push streams has opened or ended.
    pub(super) fn handle_push_stream_event(&mut self, out: &mut Outside, event: &Event) {
        let (Event::Opened { stream } | Event::Ended { stream } | Event::Failed { stream, .. }) =
            *event
        else {
            return;
        };
        let Some(index) = self.push_streams.iter().position(|it| it.id == stream) else { return };
        if matches!(event, Event::Opened { .. }) {
            self.push_streams[index].is_open = true;
        } else {
            self.push_streams.remove(index);
            self.give_to_network(out, Command::Finish { stream });
        }
        self.stop_waiting_for_pushes(out, |blocking| blocking == stream);
    }

    /// A subscriber whose link is too slow to open a push stream holds up the topic for everyone, as a
    /// dead one does.
    pub(super) fn check_push_stream(&self, out: &mut Outside, stream: StreamId) {
        if let Some(index) = self.find_unopened_push_stream(stream) {
            self.record_blockage(out, self.push_streams[index].last_used_at);
        }
    }

    /// Stops waiting for a push, and drops its stream if that has still not opened.
    pub(super) fn handle_push_timeout(&mut self, out: &mut Outside, stream: StreamId) {
        if let Some(index) = self.find_unopened_push_stream(stream) {
            self.push_streams.remove(index);
            self.give_to_network(out, Command::Reset { stream });
        }
        self.stop_waiting_for_pushes(out, |blocking| blocking == stream);
    }

    fn find_unopened_push_stream(&self, id: StreamId) -> Option<usize> {
        self.push_streams.iter().position(|stream| stream.id == id && !stream.is_open)
    }

    /// Lets the oracle know that a push which began at `since` may hold the node up until its timeout.
    fn record_blockage(&self, out: &mut Outside, since: Duration) {
        let cause = Cause::BlockedBySubscriber { node: self.id };
        out.fault_history.add(cause, since, since + PUSH_TIMEOUT);
    }
}
