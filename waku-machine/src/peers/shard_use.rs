//! Keeps track of which shards are in use, reports their health, and forgets those that are not.

use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::PubsubTopic;

use super::Peers;
use super::shard::{Mesh, ShardPeers};
use crate::context::Context;
use crate::health::Health;
use crate::notification::Notification;
use crate::peer_info::Service;
use crate::relay::RelayCommand;
use crate::time::earliest;

/// A shard keeps its pools for this long after its last use, as `Client::prepare` promises.
const UNUSED_SHARD_LIFETIME: Duration = Duration::from_secs(600);

/// The state of one shard at this moment.
struct ShardStatus {
    health: Health,
    has_subscriptions: bool,
}

impl Peers {
    /// Keeps pools for `topic` from now on. Returns true if the peers must be driven, because it had
    /// none or because this ends a rest.
    pub(crate) fn use_shard(&mut self, cx: &Context, topic: &PubsubTopic) -> bool {
        let ends_rest = self.connections.rest.disturb(cx.now.mono) && cx.upkeep.is_low_power();
        if let Some(shard) = self.shards.get_mut(topic) {
            shard.last_used = cx.now.mono;
            return ends_rest;
        }
        self.shards.insert(topic.clone(), ShardPeers::new(cx));
        if self.serving(topic, Service::Store).next().is_none() {
            self.connections.doubt_shards_of_stores(cx.now.mono);
        }
        true
    }

    /// As [`Self::use_shard`], for a shard on which we send or listen. A relay client joins its
    /// mesh. Returns true if the peers must be driven.
    pub(crate) fn join_shard(&mut self, cx: &mut Context, topic: &PubsubTopic) -> bool {
        let has_work = self.use_shard(cx, topic);
        if cx.config.relay
            && let Some(shard) = self.shards.get_mut(topic)
            && !shard.is_joined()
        {
            shard.mesh = Some(Mesh::default());
            cx.relay(RelayCommand::Join { topic: topic.clone() });
            return true;
        }
        has_work
    }

    /// Sets for each shard how many Filter peers it takes to hold each of its content topics once.
    pub(crate) fn set_filter_shares(&mut self, shares: impl Fn(&PubsubTopic) -> usize) {
        for (topic, shard) in &mut self.shards {
            shard.filter_shares = shares(topic);
        }
    }

    /// Gossipsub now has `size` peers in the mesh of `topic`.
    pub(crate) fn handle_mesh(&mut self, topic: &PubsubTopic, size: usize) {
        if let Some(shard) = self.shards.get_mut(topic)
            && let Some(mesh) = &mut shard.mesh
            && mesh.size != size
        {
            mesh.size = size;
            self.has_changed = true;
        }
    }

    /// Reports each change in the health of a shard, and forgets the shards that are no longer
    /// used. Returns true if it has forgotten one.
    ///
    /// `holders` counts the working Filter peers that hold our content topics on a shard, and
    /// returns `None` if we subscribe to none there. `is_busy` says whether a shard has sends or
    /// queries.
    pub(crate) fn update_health(
        &mut self,
        cx: &mut Context,
        holders: impl Fn(&Self, &PubsubTopic) -> Option<usize>,
        is_busy: impl Fn(&PubsubTopic) -> bool,
    ) -> bool {
        let now = cx.now.mono;
        let statuses: Vec<_> = self
            .shards
            .iter()
            .map(|(topic, shard)| self.shard_status(cx, topic, shard, holders(self, topic)))
            .collect();

        let mut unused = Vec::new();
        for ((topic, shard), status) in self.shards.iter_mut().zip(statuses) {
            let has_changed = shard.health.update(now, status.health);
            if has_changed {
                cx.notify(Notification::Health(topic.clone(), status.health));
            }
            if shard.last_used + UNUSED_SHARD_LIFETIME <= now {
                if status.has_subscriptions || is_busy(topic) {
                    shard.last_used = now;
                } else {
                    unused.push(topic.clone());
                }
            }
        }
        for topic in &unused {
            self.forget_shard(cx, topic);
        }

        let reports = self.shards.values().map(|shard| shard.health.poll_timeout());
        self.next_health_report = earliest(reports);
        !unused.is_empty()
    }

    fn shard_status(
        &self,
        cx: &Context,
        topic: &PubsubTopic,
        shard: &ShardPeers,
        holders: Option<usize>,
    ) -> ShardStatus {
        let working_members = |service| shard.working_members(&self.connections.ready, service);
        let health = Health::new(&cx.config, |service| match service {
            Service::Relay => self.mesh(topic),
            Service::Filter => holders.unwrap_or_else(|| working_members(service)),
            Service::LightPush | Service::Store => working_members(service),
        });
        ShardStatus { health, has_subscriptions: holders.is_some() }
    }

    fn forget_shard(&mut self, cx: &mut Context, topic: &PubsubTopic) {
        let Some(shard) = self.shards.remove(topic) else { return };
        if shard.is_joined() {
            cx.relay(RelayCommand::Leave { topic: topic.clone() });
        }
    }
}
