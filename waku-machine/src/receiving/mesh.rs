//! Decides, in relay mode, when a shard's messages reach us live, and from when they may not have.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use waku_proto::{PubsubTopic, Timestamp};

use super::changes::LiveChange;
use super::feeds::Feeds;
use crate::boundary::ConnectionId;
use crate::clock::Offset;
use crate::peers::Peers;
use crate::time::{Instant, Now};

/// One connection that gossipsub can use.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct RelayConnection {
    /// When it became ready.
    since: Instant,
    /// Its last good ping or other sign of life. What the peer had forwarded before that has
    /// arrived.
    last_known_alive: Now,
}

/// The relay connections and the meshes, as they were when this was last driven.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Mesh {
    connections: BTreeMap<ConnectionId, RelayConnection>,
    /// For each shard with subscriptions, whether it had a mesh.
    has_mesh: BTreeMap<PubsubTopic, bool>,
    /// Whether there may be new feeds, which have yet to be told whether they are live.
    have_topics_changed: bool,
}

impl Mesh {
    pub(super) fn handle_topics_changed(&mut self) {
        self.have_topics_changed = true;
    }

    /// Compares the connections and the meshes with what they were, and says what that means for
    /// each topic.
    #[must_use]
    pub(super) fn drive(&mut self, now: Now, peers: &Peers, feeds: &Feeds) -> Vec<LiveChange> {
        let last_known_alive = self.last_known_alive().unwrap_or(now.wall);
        let hidden_outage = self.update_connections(now, peers);
        let have_topics_changed = core::mem::take(&mut self.have_topics_changed);
        self.has_mesh.retain(|shard, _| feeds.has_shard(shard));

        let mut changes = Vec::new();
        for shard in feeds.shards() {
            let is_live = peers.mesh(shard) > 0;
            let was_live = self.has_mesh.insert(shard.clone(), is_live).unwrap_or(false);
            let gap_since = if !was_live {
                None
            } else if is_live {
                hidden_outage
            } else {
                Some(last_known_alive)
            };
            if !have_topics_changed && is_live == was_live && gap_since.is_none() {
                continue;
            }
            for topic in feeds.topics(shard) {
                if let Some(since) = gap_since {
                    changes.push(LiveChange::SuspectGap { topic: topic.clone(), since });
                }
                changes.push(LiveChange::SetLive { topic, is_live });
            }
        }
        changes
    }

    /// Returns the start of an outage that a lost connection may have hidden. There is none if
    /// another connection has been up since then. That one has delivered the messages, or else it
    /// will be found dead in its turn.
    fn update_connections(&mut self, now: Now, peers: &Peers) -> Option<Timestamp> {
        let lost = self.connections.extract_if(.., |id, _| peers.connection(*id).is_none());
        let lost_since: Vec<Now> = lost.map(|(_, conn)| conn.last_known_alive).collect();

        for conn in peers.relays() {
            let heard_at = Now::new(conn.last_heard, now.wall - now.mono.since(conn.last_heard));
            let new = RelayConnection { since: conn.since, last_known_alive: heard_at };
            let known = self.connections.entry(conn.id).or_insert(new);
            if known.last_known_alive.mono < heard_at.mono {
                known.last_known_alive = heard_at;
            }
        }

        let is_covered = |time: &Now| self.connections.values().any(|conn| conn.since <= time.mono);
        lost_since.into_iter().filter(|time| !is_covered(time)).map(|time| time.wall).min()
    }

    /// The time that we go by has moved by `step`, and earlier readings move with it.
    pub(super) fn handle_correction(&mut self, step: Offset) {
        for conn in self.connections.values_mut() {
            conn.last_known_alive.wall = step.apply(conn.last_known_alive.wall);
        }
    }

    /// The last time at which all the relay connections are known to have been alive.
    pub(super) fn last_known_alive(&self) -> Option<Timestamp> {
        self.connections.values().map(|conn| conn.last_known_alive.wall).min()
    }
}
