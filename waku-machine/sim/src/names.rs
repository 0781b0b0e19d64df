//! Names for the parts of a world, and shorthands that let a test read as a story.

use std::fmt;
use std::time::Duration;

use waku_machine::proto::{ContentTopic, PeerId};

use crate::discovery::KEYS;

/// The first client of a world.
pub const ALICE: ClientId = ClientId(0);
/// The second client of a world.
pub const BOB: ClientId = ClientId(1);
/// The third client of a world.
pub const CAROL: ClientId = ClientId(2);

/// A content topic for tests that need only one.
pub const CHAT: &str = "/toychat/2/lobby/proto";

/// Decides everything that is random in a world.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Seed(pub(crate) u64);

/// The seed with this number.
pub const fn seed(number: u64) -> Seed {
    Seed(number)
}

/// A duration of this many seconds.
pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// A duration of this many milliseconds.
pub const fn millis(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// The content topic with this text.
///
/// # Panics
/// If the text is empty or too long.
#[track_caller]
pub fn topic(text: impl AsRef<str>) -> ContentTopic {
    match text.as_ref().parse() {
        Ok(topic) => topic,
        Err(error) => panic!("{error}"),
    }
}

impl Seed {
    /// The number from which [`seed`] makes this seed.
    pub const fn number(self) -> u64 {
        self.0
    }

    /// A random generator for one part of the world, such as the `"node"` with a certain `index`. Parts
    /// do not share a generator, so that leaving a step out of a run changes as little else as possible.
    pub(crate) fn rng(self, part: &str, index: usize) -> fastrand::Rng {
        let mix = |state: u64, word: u64| fastrand::Rng::with_seed(state ^ word).u64(..);
        let mut state = mix(self.0, 0);
        for byte in part.bytes() {
            state = mix(state, byte.into());
        }
        fastrand::Rng::with_seed(mix(state, index as u64))
    }
}

impl fmt::Display for Seed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A simulated client, counted from 0 in the order in which they were added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId(pub usize);

/// A simulated service node, counted from 0 in the order in which they were added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub usize);

impl NodeId {
    /// The peer id by which clients know this node. It is the same in every world.
    pub fn peer_id(self) -> PeerId {
        KEYS.with_borrow_mut(|keys| keys.get(self).peer_id)
    }

    /// The node that has this peer id. It is found only on a thread on which the node's world runs, or
    /// on which [`Self::peer_id`] has been called for it.
    pub fn of(peer: PeerId) -> Option<Self> {
        KEYS.with_borrow(|keys| keys.node_of(peer))
    }
}

impl fmt::Display for ClientId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match ["Alice", "Bob", "Carol"].get(self.0) {
            Some(name) => f.write_str(name),
            None => write!(f, "client {}", self.0),
        }
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node {}", self.0)
    }
}

/// A real peer is named by this many characters from the end of its id. The start is the same for all.
const PEER_ID_CHARS: usize = 6;

/// A short name for a peer, in a picture or a sentence.
pub(crate) fn peer_name(peer: PeerId) -> String {
    if let Some(node) = NodeId::of(peer) {
        return node.to_string();
    }
    let id = peer.to_string();
    format!("…{}", &id[id.len().saturating_sub(PEER_ID_CHARS)..])
}

/// A client or a node, as the network sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Host {
    Client(ClientId),
    Node(NodeId),
}
