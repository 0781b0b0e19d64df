//! Lets the sniffer join a run that is under way, as in a recording that started on a running client.
//!
//! The connections and streams from before the start are not in such a recording. Their peers are
//! unknown, and their protocols are told from what passes over them.

use std::sync::LazyLock;

use waku_machine::proto::{PeerId, Protocol, filter};
use waku_machine::{Command, ConnectionId, Event, StreamId};

use super::{Body, Connection, Sniffer, decode_request};
use crate::node::unframe;

/// Stands for the peer of a connection that was made before the recording began. It is the id of the
/// Ed25519 key that is all zeros.
pub(crate) static UNKNOWN_PEER: LazyLock<PeerId> = LazyLock::new(|| {
    "12D3KooW9pNAk8aiBuGVQtWRdbkLmo5qVL3e2h5UxbN2Nz9ttwiw".parse().expect("it is a peer id")
});

impl Sniffer {
    /// Call this before [`Self::command`].
    pub(crate) fn adopt_for_command(&mut self, command: &Command) {
        match command {
            Command::Dial { connection, .. } => {
                self.first_dial = self.first_dial.or(Some(*connection));
            }
            Command::Open { stream, .. } => {
                self.adopt(stream.connection());
            }
            // Only LightPush opens a stream ahead of its request.
            Command::Write { stream, bytes } if self.is_unknown(*stream) => {
                let protocol = Protocol::LightPushV3;
                if let Body::LightPush(_) = decode_request(protocol, bytes.clone())
                    && let Some(conn) = self.adopt(stream.connection())
                {
                    conn.follow(*stream, protocol, protocol.max_response_len());
                }
            }
            _ => {}
        }
    }

    /// Call this before [`Self::event`].
    pub(crate) fn adopt_for_event(&mut self, event: &Event) {
        match event {
            Event::Incoming { stream, .. } => {
                self.adopt(stream.connection());
            }
            // nwaku keeps one stream for all its pushes, and each of them is a frame of its own.
            Event::Received { stream, bytes } if self.is_unknown(*stream) => {
                let protocol = Protocol::FilterPush;
                if unframe::<filter::Push>(bytes.clone()).is_some()
                    && let Some(conn) = self.adopt(stream.connection())
                {
                    conn.follow(*stream, protocol, protocol.max_request_len());
                }
            }
            _ => {}
        }
    }

    /// The peer of an open connection, if that is known.
    pub(crate) fn peer_of(&self, connection: ConnectionId) -> Option<PeerId> {
        self.connections.get(&connection).map(|conn| conn.peer).filter(|it| *it != *UNKNOWN_PEER)
    }

    /// Whether the recording has shown a connection whose beginning it lacks.
    pub(crate) fn has_adopted(&self) -> bool {
        self.has_adopted
    }

    /// Whether the stream is not followed, and its connection may be older than the recording.
    fn is_unknown(&self, id: StreamId) -> bool {
        let Some(conn) = self.connections.get(&id.connection()) else { return true };
        conn.peer == *UNKNOWN_PEER && conn.streams.iter().all(|stream| stream.id != id)
    }

    /// Connections are numbered in order, so an unknown one after the first dial has been closed, or
    /// is one that a peer has dialled.
    fn adopt(&mut self, id: ConnectionId) -> Option<&mut Connection> {
        if !self.connections.contains_key(&id) && self.first_dial.is_none_or(|first| id < first) {
            self.connections.insert(id, Connection { peer: *UNKNOWN_PEER, streams: Vec::new() });
            self.has_adopted = true;
        }
        self.connections.get_mut(&id)
    }
}
