//! Lets the sniffer join a run that is under way, as in a recording that starts with a snapshot.
//!
//! Such a recording names the connections that it inherits, but not their streams. So the protocol
//! of an unknown stream is told from what passes over it.

use waku_machine::proto::{PeerId, Protocol, filter, lightpush};
use waku_machine::{Command, ConnectionId, Event, StreamId};

use super::{Connection, Seen, Sniffer};
use crate::node::unframe;

impl Sniffer {
    /// Takes a connection from before the recording, unless an earlier file has shown it.
    pub(crate) fn inherit(&mut self, id: ConnectionId, peer: PeerId) {
        self.connections.entry(id).or_insert_with(|| {
            self.seen.push(Seen::Connected(peer, id));
            Connection { peer, streams: Vec::new(), is_inherited: true }
        });
    }

    /// Call this before [`Self::command`]. Only LightPush opens a stream ahead of its request.
    pub(crate) fn inherit_stream_of_command(&mut self, command: &Command) {
        if let Command::Write { stream, bytes } = command
            && let Some(conn) = self.inherited_without(*stream)
            && unframe::<lightpush::Request>(bytes.clone()).is_some()
        {
            conn.follow(*stream, Protocol::LightPushV3, Protocol::LightPushV3.max_response_len());
        }
    }

    /// Call this before [`Self::event`]. nwaku keeps one stream open for all its pushes.
    pub(crate) fn inherit_stream_of_event(&mut self, event: &Event) {
        if let Event::Received { stream, bytes } = event
            && let Some(conn) = self.inherited_without(*stream)
            && unframe::<filter::Push>(bytes.clone()).is_some()
        {
            conn.follow(*stream, Protocol::FilterPush, Protocol::FilterPush.max_request_len());
        }
    }

    /// The stream's connection, if that is inherited and the stream is not followed.
    fn inherited_without(&mut self, id: StreamId) -> Option<&mut Connection> {
        let conn = self.connections.get_mut(&id.connection())?;
        (conn.is_inherited && conn.stream_mut(id).is_none()).then_some(conn)
    }
}
