//! What the parts that use peers tell the part that manages them.

use serde::{Deserialize, Serialize};
use waku_proto::PeerId;

use crate::boundary::ConnectionId;
use crate::peer_info::{PeerFailure, Service};

/// Something that a part has found out about a peer. The part leaves it in the context, and the
/// engine hands it on.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Report {
    /// The peer has failed in a service, and only the peer can be the cause.
    Blame(PeerId, Service, PeerFailure),
    /// The peer has failed in a way that a broken connection would explain too. That counts against
    /// it once a ping has shown that the connection works.
    Suspect(ConnectionId, Service, PeerFailure),
    /// An answer is overdue. That is no failure yet, but the connection may be dead.
    Unresponsive(ConnectionId),
    /// A penalized peer has served a request well, which may end its penalty.
    Served(PeerId, Service),
    /// The peer is worth a connection of its own for a while, because it may have messages that we lack
    /// or could confirm one of ours.
    Awaited(PeerId),
    /// We have asked for a Filter subscription, so the node may hold one for this connection.
    Subscribing(ConnectionId),
}
