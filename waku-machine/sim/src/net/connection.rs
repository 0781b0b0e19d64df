//! One connection between a client and a node, with its two ends and a pipe for each direction.

use std::ops::{Index, IndexMut};
use std::time::Duration;

use fastrand::Rng;
use waku_machine::ConnectionId;
use waku_machine::proto::PeerId;

use super::Dial;
use super::end::End;
use super::pipe::{Path, Pipe};
use super::segment::Segment;
use crate::env::Env;
use crate::fault::Faults;
use crate::names::{ClientId, Host, NodeId};

/// The two sides of a connection. It is always the client that dials.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Side {
    Client,
    Node,
}

impl Side {
    pub(super) fn opposite(self) -> Self {
        match self {
            Self::Client => Self::Node,
            Self::Node => Self::Client,
        }
    }
}

/// Identifies one end of one connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EndId {
    /// The index of the connection among all of the network's.
    pub(super) index: usize,
    pub(super) side: Side,
}

impl EndId {
    /// The other end of the same connection.
    pub(super) fn opposite(self) -> Self {
        Self { side: self.side.opposite(), ..self }
    }
}

/// One value for each side of a connection.
#[derive(Debug, Default)]
pub(super) struct PerSide<T> {
    client: T,
    node: T,
}

impl<T> Index<Side> for PerSide<T> {
    type Output = T;

    fn index(&self, side: Side) -> &T {
        match side {
            Side::Client => &self.client,
            Side::Node => &self.node,
        }
    }
}

impl<T> IndexMut<Side> for PerSide<T> {
    fn index_mut(&mut self, side: Side) -> &mut T {
        match side {
            Side::Client => &mut self.client,
            Side::Node => &mut self.node,
        }
    }
}

#[derive(Debug)]
pub(super) struct Connection {
    pub(super) client: ClientId,
    pub(super) node: NodeId,
    /// The peer id that the client has on this connection.
    pub(super) identity: PeerId,
    pub(super) ends: PerSide<End>,
    /// The pipe into which each side sends.
    pub(super) pipes: PerSide<Pipe>,
    /// Whether the client is still waiting for the handshakes to end.
    pub(super) is_dialling: bool,
    /// Whether nothing will ever pass again. Its ends may not know that yet.
    pub(super) is_broken: bool,
    /// When a segment last reached the node.
    pub(super) node_last_heard_at: Duration,
    /// Decides this connection's jitter, and where its bytes are split.
    pub(super) rng: Rng,
}

impl Connection {
    /// A connection whose dial has just begun. `index` is its index among all of the network's.
    pub(super) fn new(env: &Env, index: usize, dial: Dial, node: NodeId) -> Self {
        Self {
            client: dial.client,
            node,
            identity: dial.identity,
            ends: PerSide {
                client: End::new(dial.connection, Side::Client),
                node: End::new(ConnectionId::inbound(index as u64), Side::Node),
            },
            pipes: PerSide::default(),
            is_dialling: true,
            is_broken: false,
            node_last_heard_at: env.now,
            rng: env.seed.rng("connection", index),
        }
    }

    pub(super) fn host(&self, side: Side) -> Host {
        match side {
            Side::Client => Host::Client(self.client),
            Side::Node => Host::Node(self.node),
        }
    }

    /// Whether the host on this side has the connection open, or is dialling it.
    pub(super) fn is_in_use(&self, side: Side) -> bool {
        self.ends[side].is_open || (side == Side::Client && self.is_dialling)
    }

    /// Whether what is written to it now is lost or stuck.
    pub(super) fn is_dead(&self, faults: &Faults) -> bool {
        self.is_broken
            || faults.loses_packets(self.client, self.node)
            || self.pipes.client.is_stalled()
            || self.pipes.node.is_stalled()
    }

    /// Loses all that is on its way, and all that will be sent.
    pub(super) fn break_for_good(&mut self) {
        self.is_broken = true;
        self.pipes.client.lose_all();
        self.pipes.node.lose_all();
    }

    /// Calls [`Pipe::send`] on the pipe of one side.
    #[must_use]
    pub(super) fn send(
        &mut self,
        from: Side,
        now: Duration,
        path: Path,
        segment: Segment,
    ) -> Option<Duration> {
        self.pipes[from].send(now, path, &mut self.rng, segment)
    }
}
