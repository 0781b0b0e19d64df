//! One service node, driven by hand with raw frames.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use waku_machine::proto::metadata::Metadata;
use waku_machine::proto::{Bytes, FrameDecoder, PeerId, Protocol, Timestamp, Wire};
use waku_machine::relay::{PublishError, RelayCommand, RelayEvent};
use waku_machine::service::{Node, NodeConfig};
use waku_machine::{Command, ConnectionId, Event, Instant, Now, StreamId};

/// Any bytes behind their length prefix.
pub fn frame(body: &[u8]) -> Bytes {
    let mut frame = Vec::new();
    prost::encode_length_delimiter(body.len(), &mut frame).expect("a vector grows");
    frame.extend_from_slice(body);
    frame.into()
}

/// A frame without its length prefix.
pub fn unframe(frame: Bytes) -> Bytes {
    let mut decoder = FrameDecoder::new(usize::MAX);
    decoder.push(frame);
    decoder.next_frame().expect("a valid prefix").expect("a whole frame")
}

/// A node whose relay has `relay_peers` peers on each of its topics, and a seen cache.
#[derive(Debug)]
pub struct Rig {
    /// The machine.
    pub node: Node,
    /// Its clocks.
    pub now: Now,
    /// One at first.
    pub relay_peers: u32,
    /// Every command so far.
    pub commands: Vec<Command>,
    /// Every relay command so far.
    pub relay_commands: Vec<RelayCommand>,
    /// What the node wrote on each stream.
    written: BTreeMap<StreamId, Bytes>,
    seen: BTreeSet<Bytes>,
    names: u64,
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
            names: 0,
        };
        rig.drain();
        rig
    }

    /// A peer id for each number.
    pub fn peer(number: u8) -> PeerId {
        PeerId::from_bytes(&[0, 1, number]).expect("an identity multihash")
    }

    /// Connects a peer that is on the node's cluster.
    pub fn connect(&mut self, peer: u8) -> ConnectionId {
        self.names += 1;
        let connection = ConnectionId::inbound(self.names);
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
        self.names += 1;
        let stream = StreamId::inbound(on, self.names);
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

    /// Reports an event.
    pub fn handle(&mut self, event: Event) {
        self.node.handle(self.now, event);
        self.drain();
    }

    /// Reports a relay event.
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

    fn drain(&mut self) {
        while let Some(command) = self.node.poll_relay() {
            if let RelayCommand::Publish { id, topic, data } = &command {
                let result = if self.relay_peers == 0 || self.node.mesh_size(topic).is_none() {
                    Err(PublishError::NoPeers)
                } else if self.seen.insert(data.clone()) {
                    Ok(self.relay_peers)
                } else {
                    Err(PublishError::Duplicate)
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
