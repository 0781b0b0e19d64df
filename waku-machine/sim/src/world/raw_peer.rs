//! A peer without a client machine, by which a test puts raw requests to nodes.

use std::time::Duration;

use rustc_hash::FxHashMap;
use waku_machine::proto::metadata::Metadata;
use waku_machine::proto::{Bytes, PeerId, Protocol, Wire};
use waku_machine::{Command, ConnectionId, Event, StreamId};

use super::World;
use crate::env::Outside;
use crate::names::{ClientId, Host, NodeId, millis, secs};
use crate::net::{Adapter, Dial, FIRST_FREE_STREAM_NUMBER, Input};

/// The network knows the raw peer as a client, by an id that no real one has.
pub(super) const RAW_PEER: ClientId = ClientId(usize::MAX);
/// How long [`World::ask`] waits for its dial and its response together.
const ASK_TIMEOUT: Duration = secs(60);

#[derive(Debug, Default)]
pub(super) struct RawPeer {
    /// The cluster that it names when a node asks for its Metadata.
    cluster: u16,
    /// The connection that it keeps to each node that it has asked.
    connections: FxHashMap<NodeId, ConnectionId>,
    /// How many requests it has made. The ids of its connections and streams are made from this.
    request_count: u64,
    /// The dial that is being waited for.
    pending_dial: Option<ConnectionId>,
    /// The stream whose end is being waited for.
    pending_stream: Option<StreamId>,
    /// What has arrived on that stream.
    response: Vec<u8>,
}

impl RawPeer {
    pub(super) fn handle(&mut self, out: &mut Outside, input: Input) {
        // It never joins a topic, so no node gossips with it.
        let Input::Event(event) = input else { return };
        match event {
            Event::Connected { .. } => self.pending_dial = None,
            Event::Closed { connection, .. } => self.handle_closed(connection),
            Event::Incoming { stream, protocol: Protocol::Metadata } => {
                write_and_finish(out, stream, Metadata::new(self.cluster, []).to_frame());
            }
            Event::Received { stream, bytes } if self.pending_stream == Some(stream) => {
                self.response.extend(bytes);
            }
            Event::Ended { stream } | Event::Failed { stream, .. }
                if self.pending_stream == Some(stream) =>
            {
                self.pending_stream = None;
            }
            _ => {}
        }
    }

    fn handle_closed(&mut self, connection: ConnectionId) {
        self.connections.retain(|_, other| *other != connection);
        if self.pending_dial == Some(connection) {
            self.pending_dial = None;
        }
        if self.pending_stream.is_some_and(|stream| stream.connection() == connection) {
            self.pending_stream = None;
        }
    }

    /// Returns its connection to `node`, and starts a dial for that if there is none.
    fn connect(&mut self, out: &mut Outside, node: NodeId, cluster: u16) -> ConnectionId {
        if let Some(connection) = self.connections.get(&node) {
            return *connection;
        }
        let protocols = vec![Protocol::Metadata, Protocol::FilterPush];
        let adapter = Adapter { negotiates_lazily: true, protocols, ..Adapter::default() };
        out.net.attach_client(RAW_PEER, adapter);

        let connection = ConnectionId::inbound(self.request_count);
        // This is an identity multihash: the code zero, a length, and that many bytes.
        let identity = PeerId::from_bytes(b"\x00\x07visitor").expect("seven bytes follow");
        out.net
            .dial(&mut out.env, Dial { client: RAW_PEER, identity, connection, node: Some(node) });
        self.cluster = cluster;
        self.connections.insert(node, connection);
        self.pending_dial = Some(connection);
        connection
    }

    fn send_request(
        &mut self,
        out: &mut Outside,
        connection: ConnectionId,
        protocol: Protocol,
        request: Bytes,
    ) {
        let stream = StreamId::inbound(connection, FIRST_FREE_STREAM_NUMBER + self.request_count);
        give_to_network(out, Command::Open { stream, protocol });
        write_and_finish(out, stream, request);
        self.pending_stream = Some(stream);
    }
}

fn write_and_finish(out: &mut Outside, stream: StreamId, bytes: Bytes) {
    give_to_network(out, Command::Write { stream, bytes });
    give_to_network(out, Command::Finish { stream });
}

fn give_to_network(out: &mut Outside, command: Command) {
    out.net.command(&mut out.env, Host::Client(RAW_PEER), command);
}

impl World {
    /// Writes `request` to a node on a new stream, runs the world until that stream ends, and
    /// returns the bytes that came back. That takes at most a minute. It is always the same peer
    /// that asks, on a connection that it keeps.
    #[track_caller]
    pub fn ask(&mut self, node: NodeId, protocol: Protocol, request: Bytes) -> Bytes {
        let deadline = self.now() + ASK_TIMEOUT;
        self.raw_peer.request_count += 1;

        let connection = self.raw_peer.connect(&mut self.out, node, self.network.cluster_id());
        while self.raw_peer.pending_dial.is_some() && self.now() < deadline {
            self.run_for(millis(1));
        }

        self.raw_peer.send_request(&mut self.out, connection, protocol, request);
        while self.raw_peer.pending_stream.is_some() && self.now() < deadline {
            self.run_for(millis(1));
        }
        std::mem::take(&mut self.raw_peer.response).into()
    }
}
