//! One service node, driven by hand with raw frames.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use waku_machine::proto::metadata::Metadata;
use waku_machine::proto::{Bytes, FrameDecoder, PeerId, Protocol, Timestamp, Wire};
use waku_machine::relay::{PublishError, RelayCommand, RelayEvent};
use waku_machine::service::{Node, NodeConfig};
use waku_machine::{Command, ConnectionId, Event, Instant, Now, StreamId};

/// Puts a length prefix before `body`.
pub fn frame(body: &[u8]) -> Bytes {
    let mut frame = Vec::new();
    prost::encode_length_delimiter(body.len(), &mut frame).expect("a vector grows");
    frame.extend_from_slice(body);
    frame.into()
}

/// Takes the length prefix off a frame.
pub fn unframe(frame: Bytes) -> Bytes {
    let mut decoder = FrameDecoder::new(usize::MAX);
    decoder.push(frame);
    decoder.next_frame().expect("a valid prefix").expect("a whole frame")
}

/// A service node, with the test in the place of its adapter. Gossipsub is simulated: a publish
/// succeeds if there are relay peers and the same bytes have not been published before.
#[derive(Debug)]
pub struct Rig {
    /// The node under test.
    pub node: Node,
    /// The time that the node is given with each call.
    pub now: Now,
    /// How many peers gossipsub has on each of the node's topics. It is one at first.
    pub relay_peers: u32,
    /// Every command that the node has given so far.
    pub commands: Vec<Command>,
    /// Every command that the node has given to gossipsub so far.
    pub relay_commands: Vec<RelayCommand>,
    /// The last frame that the node has written on each stream.
    written: BTreeMap<StreamId, Bytes>,
    /// Gossipsub's cache of the messages that it has published.
    seen: BTreeSet<Bytes>,
    /// The last number that was used for the id of a connection or a stream.
    last_id: u64,
}

impl Rig {
    /// Starts a node at the wall time `wall`.
    pub fn new(config: NodeConfig, wall: Timestamp) -> Self {
        let now = Now::new(Instant::ZERO, wall);
        let mut rig = Self {
            node: Node::new(config, 1, now).expect("valid settings"),
            now,
            relay_peers: 1,
            commands: Vec::new(),
            relay_commands: Vec::new(),
            written: BTreeMap::new(),
            seen: BTreeSet::new(),
            last_id: 0,
        };
        rig.drain();
        rig
    }

    /// The id of the peer with this number.
    pub fn peer(number: u8) -> PeerId {
        PeerId::from_bytes(&[0, 1, number]).expect("an identity multihash")
    }

    /// Connects a peer that is on the node's cluster.
    pub fn connect(&mut self, peer: u8) -> ConnectionId {
        self.last_id += 1;
        let connection = ConnectionId::inbound(self.last_id);
        self.introduce(connection, peer, self.node.config().network().cluster_id());
        connection
    }

    /// Reports a connection, and answers the node's Metadata request if it makes one.
    pub fn introduce(&mut self, connection: ConnectionId, peer: u8, cluster: u16) {
        self.handle(Event::Connected { connection, peer: Self::peer(peer) });
        if let Some(&stream) = self.opened(connection, Protocol::Metadata).first() {
            self.handle(Event::Received { stream, bytes: Metadata::new(cluster, []).to_frame() });
        }
    }

    /// Sends a frame on a new stream, and returns the response without its prefix.
    pub fn ask(&mut self, on: ConnectionId, protocol: Protocol, frame: Bytes) -> Option<Bytes> {
        self.last_id += 1;
        let stream = StreamId::inbound(on, self.last_id);
        self.handle(Event::Incoming { stream, protocol });
        self.handle(Event::Received { stream, bytes: frame });
        self.handle(Event::Ended { stream });
        let response = self.written.remove(&stream)?;
        self.handle(Event::Written { stream, len: response.len() });
        Some(unframe(response))
    }

    /// The streams that the node has opened on a connection for a protocol.
    pub fn opened(&self, on: ConnectionId, wanted: Protocol) -> Vec<StreamId> {
        let opened = self.commands.iter().filter_map(|command| match *command {
            Command::Open { stream, protocol } if protocol == wanted => Some(stream),
            _ => None,
        });
        opened.filter(|stream| stream.connection() == on).collect()
    }

    /// The last frame that the node wrote on a stream, without its prefix.
    pub fn written(&self, stream: StreamId) -> Bytes {
        unframe(self.written[&stream].clone())
    }

    /// Whether the node has closed a connection.
    pub fn dropped(&self, connection: ConnectionId) -> bool {
        self.commands.contains(&Command::Disconnect { connection })
    }

    /// Gives the node an event, and takes its commands.
    pub fn handle(&mut self, event: Event) {
        self.node.handle(self.now, event);
        self.drain();
    }

    /// Gives the node an event of gossipsub, and takes its commands.
    pub fn handle_relay(&mut self, event: RelayEvent) {
        self.node.handle_relay(self.now, event);
        self.drain();
    }

    /// Lets time pass, stopping at each deadline.
    pub fn run_for(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(deadline) = self.node.poll_timeout().filter(|at| *at <= end.monotonic()) {
            self.now = self.now + deadline.since(self.now.monotonic());
            self.node.handle_timeout(self.now);
            self.drain();
        }
        self.now = end;
    }

    /// Takes all of the node's commands, and answers its publishes as gossipsub would.
    fn drain(&mut self) {
        while let Some(command) = self.node.poll_relay() {
            if let RelayCommand::Publish { id, topic, data } = &command {
                let result = if self.relay_peers == 0 || self.node.mesh_size(topic).is_none() {
                    Err(PublishError::NoPeers)
                } else if self.seen.contains(data) {
                    Err(PublishError::Duplicate)
                } else {
                    self.seen.insert(data.clone());
                    Ok(self.relay_peers)
                };
                self.node.handle_relay(self.now, RelayEvent::Published { id: *id, result });
            }
            self.relay_commands.push(command);
        }
        while let Some(command) = self.node.poll_command() {
            if let Command::Write { stream, bytes } = &command {
                self.written.insert(*stream, bytes.clone());
            }
            self.commands.push(command);
        }
    }
}
