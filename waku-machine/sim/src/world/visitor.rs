//! A peer without a client machine, which puts raw requests to nodes.

use waku_machine::proto::metadata::Metadata;
use waku_machine::proto::{Bytes, PeerId, Protocol, Wire};
use waku_machine::{Command, ConnectionId, Event, StreamId};

use super::World;
use crate::env::Outside;
use crate::names::{ClientId, Host, NodeId, millis, secs};
use crate::net::Adapter;

pub(super) const VISITOR: ClientId = ClientId(usize::MAX);

#[derive(Debug, Default)]
pub(super) struct Visitor {
    cluster: u16,
    connections: Vec<(NodeId, ConnectionId)>,
    named: u64,
    /// The dial or the request that is being waited for.
    dialling: Option<ConnectionId>,
    asking: Option<StreamId>,
    answer: Vec<u8>,
}

impl Visitor {
    pub(super) fn handle(&mut self, out: &mut Outside, event: Event) {
        match event {
            Event::Connected { .. } => self.dialling = None,
            Event::Closed { connection, .. } => {
                self.connections.retain(|(_, other)| *other != connection);
                self.dialling.take_if(|other| *other == connection);
                self.asking.take_if(|stream| stream.connection() == connection);
            }
            Event::Incoming { stream, protocol: Protocol::Metadata } => {
                say(out, stream, Metadata::new(self.cluster, []).to_frame());
            }
            Event::Received { stream, bytes } if self.asking == Some(stream) => {
                self.answer.extend(bytes)
            }
            Event::Ended { stream } | Event::Failed { stream, .. } => {
                self.asking.take_if(|other| *other == stream);
            }
            _ => {}
        }
    }
}

fn say(out: &mut Outside, stream: StreamId, bytes: Bytes) {
    for command in [Command::Write { stream, bytes }, Command::Finish { stream }] {
        out.net.command(&mut out.env, Host::Client(VISITOR), command);
    }
}

impl World {
    /// Writes `request` to a node on a new stream, runs the world until that stream ends, and
    /// returns the bytes that came back. That takes at most a minute. It is always the same peer
    /// that asks, on a connection that it keeps.
    #[track_caller]
    pub fn ask(&mut self, node: NodeId, protocol: Protocol, request: Bytes) -> Bytes {
        let (host, deadline) = (Host::Client(VISITOR), self.now() + secs(60));
        let known =
            self.visitor.connections.iter().find(|(other, _)| *other == node).map(|pair| pair.1);
        self.visitor.named += 1;
        let connection = known.unwrap_or(ConnectionId::inbound(self.visitor.named));
        if known.is_none() {
            let protocols = vec![Protocol::Metadata, Protocol::FilterPush];
            self.out.net.attach(
                host,
                Adapter { lazy: true, protocols, ..Adapter::default() },
                secs(0),
            );
            let identity = PeerId::from_bytes(b"\x00\x07visitor").expect("seven bytes follow");
            self.out.net.dial(&mut self.out.env, (VISITOR, identity), connection, Some(node));
            self.visitor.connections.push((node, connection));
            (self.visitor.cluster, self.visitor.dialling) =
                (self.network.cluster_id(), Some(connection));
        }
        while self.visitor.dialling.is_some() && self.now() < deadline {
            self.run_for(millis(1));
        }
        // Above the numbers that the net gives to the node's streams.
        let stream = StreamId::inbound(connection, (1 << 40) + self.visitor.named);
        self.out.net.command(&mut self.out.env, host, Command::Open { stream, protocol });
        say(&mut self.out, stream, request);
        self.visitor.asking = Some(stream);
        while self.visitor.asking.is_some() && self.now() < deadline {
            self.run_for(millis(1));
        }
        std::mem::take(&mut self.visitor.answer).into()
    }
}
