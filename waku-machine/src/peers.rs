//! Decides which peers we are connected to, and which of them provide each service on each shard.
//!
//! A peer is either one of the *user's own*, which the application has named, or *found*, which
//! means that a preset, a DNS tree, peer exchange or the saved state has named it. Both kinds are
//! kept in the address [`book`], which [`discovery`] fills. A dial goes through a [`setup`] and
//! then becomes a ready [`Connection`]. For each [`shard`] in use and each service, a [`pool`]
//! picks a few of the ready connections. A pool is *short* if too few of its members work, and a
//! connection that is in no pool is a *spare*.
//!
//! The other parts of the client can only read [`Peers`], through the methods in [`view`]. They
//! tell it of a peer's failures by leaving a [`Report`](crate::report::Report) in the context.

// The methods of `Peers`, by topic.
mod control;
mod events;
mod info;
mod shard_use;
mod view;

// Which peers are known.
mod book;
mod discovery;
mod locality;
mod need;

// Which connections exist, and what is known of each.
mod cleanup;
mod connection;
mod connections;
mod eviction;
mod liveness;
mod metadata;
mod profile;
mod refresh;
mod rest;
mod setup;

// Which connections are used for what.
mod pool;
mod reputation;
mod shard;
mod surplus;
mod tier;

// Small types that the modules above share.
mod per_service;
mod timing;

#[cfg(test)]
mod properties;

use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::PeerId;

pub(crate) use self::connection::Connection;
use self::connections::{Connections, Ending};
use self::discovery::{ConnectionsView, Discovery};
use self::need::Need;
pub(crate) use self::shard::STORE_POOL_SIZE;
use self::shard::{Replace, ShardPeers, ShardsInUse};
use self::timing::Next;
use crate::context::Context;
use crate::notification::{Notification, Warning};
use crate::saved::{Changes, Key, SavedPeer};
use crate::time::{Instant, earliest};
use crate::wake::{Deadline, Timed, TimeoutReason};

/// The pools are reviewed at least this often, since round-trip times change. This is longer than
/// the time between pings on a quiet connection, so an idle client never wakes up for it.
const POOL_REVIEW_INTERVAL: Duration = Duration::from_secs(15);

/// The part of the client that manages peers.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Peers {
    connections: Connections,
    discovery: Discovery,
    shards: ShardsInUse,
    /// In [`Self::candidates`], this id stands for a Store that may yet turn up. No key has this id.
    undiscovered_store: PeerId,
    /// Whether a pool or a mesh has changed, or the application has added or removed a peer, since
    /// [`Self::take_change`].
    has_changed: bool,
    pools_updated_at: Instant,
    /// The earliest of the deadlines that the last drive has worked out.
    planned: Deadline,
    /// When a decline in the health of some shard will have lasted long enough to be reported.
    next_health_report: Option<Instant>,
}

impl Peers {
    /// `saved` lists the found peers that worked in an earlier run.
    pub(crate) fn new(cx: &mut Context, saved: Vec<SavedPeer>) -> Self {
        let mut connections = Connections::new(cx);
        let discovery = Discovery::new(cx, &mut connections.book, saved);
        for address in cx.config.named_addresses() {
            if connections.book.get(&address.peer()).is_none() {
                cx.notify(Notification::Warning(Warning::CannotDial { address }));
            }
        }
        Self {
            connections,
            discovery,
            shards: ShardsInUse::new(),
            undiscovered_store: PeerId::from_bytes(&[0, 0]).expect("the empty multihash"),
            has_changed: false,
            pools_updated_at: Instant::ZERO,
            planned: Deadline::NONE,
            next_health_report: None,
        }
    }

    /// Brings the connections and the pools up to date, and then looks for the peers that they
    /// lack.
    pub(crate) fn drive(&mut self, cx: &mut Context) {
        self.connections.probe(cx);
        self.connections.end_waits_for_peers(cx.now.mono);
        self.connections.advance_setups(cx, &self.shards);
        let penalty_over = self.connections.update_ranks(cx.now.mono);
        self.update_pools(cx);
        self.close_surplus_connections(cx);
        if self.is_any_pool_short(cx) {
            self.connections.request_metadata_early(cx, &self.shards);
        }

        self.planned = Deadline::new(TimeoutReason::PenaltyOver, penalty_over);
        if cx.restrictions.is_paused {
            return;
        }
        if let Some(burst) = self.connections.rest.poll(cx.now.mono, cx.upkeep)
            && self.can_rest(cx)
        {
            self.planned = self.planned.or(TimeoutReason::Burst, burst);
            return;
        }
        let next_dial = self.drive_dials(cx);
        let next_review = (!self.is_offline()).then(|| cx.now.mono + POOL_REVIEW_INTERVAL);
        let next_refresh = refresh::drive(cx, &self.shards, &mut self.connections.ready);
        let next_refresh = earliest([next_refresh, self.connections.doubted_offers.next()]);
        let next_discovery = self.drive_discovery(cx);
        self.planned = self
            .planned
            .or(TimeoutReason::Dial, next_dial)
            .or(TimeoutReason::PoolReview, next_review)
            .or(TimeoutReason::OfferRefresh, next_refresh)
            .or(TimeoutReason::Discovery, next_discovery);
    }

    /// Returns true if the connections, what they offer, their ranks or the pools have changed
    /// since the last call.
    pub(crate) fn take_change(&mut self) -> bool {
        let have_connections_changed = self.connections.take_change();
        let has_anything_else_changed = core::mem::take(&mut self.has_changed);
        have_connections_changed || has_anything_else_changed
    }

    /// Adds the found peers that have worked to `changes`, if that list has changed.
    pub(crate) fn save(&mut self, changes: &mut Changes) {
        if let Some(peers) = self.connections.book.take_unsaved() {
            changes.put(Key::Peers, SavedPeer::encode_all(&peers));
        }
    }

    fn is_any_pool_short(&self, cx: &Context) -> bool {
        self.shards.iter().any(|(topic, shard)| shard.is_short(cx, topic, &self.connections.ready))
    }

    /// Whether every shard has a working peer for each service, and no search is half done.
    fn can_rest(&self, cx: &Context) -> bool {
        let ready = &self.connections.ready;
        let is_served = |shard: &ShardPeers| {
            let mut services = cx.config.services().into_iter();
            services.all(|service| shard.working_members(ready, service) > 0)
        };
        !self.is_offline() && !self.is_searching() && self.shards.values().all(is_served)
    }

    fn update_pools(&mut self, cx: &mut Context) {
        // A new round-trip time does not wake this part. Working members are therefore replaced
        // only in the first update at any one time, so that a second drive at that time finds
        // nothing to do.
        let now = cx.now.mono;
        let replace =
            if self.pools_updated_at < now { Replace::AnyMember } else { Replace::PenalizedOnly };
        self.pools_updated_at = now;

        let Connections { ready, book, .. } = &self.connections;
        for (topic, shard) in &mut self.shards {
            self.has_changed |= shard.update_pools(cx, topic, ready, book, replace);
        }
    }

    fn close_surplus_connections(&mut self, cx: &mut Context) {
        while let Some(id) = surplus::least_useful(cx, &self.connections, &self.shards) {
            self.connections.end(cx, id, Ending::Unneeded);
            self.update_pools(cx);
        }
    }

    /// Starts the dials that are due, except those that discovery chooses. Returns when the next
    /// one is due.
    fn drive_dials(&mut self, cx: &mut Context) -> Option<Instant> {
        let next_return = self.connections.recall_needed_peers(cx.now.mono, &self.shards);
        self.connections.dial_for_cleanup(cx);
        let next_awaited = self.connections.dial_awaited_peers(cx);
        let next_dial = if self.is_any_pool_short(cx) || self.is_offline() {
            self.connections.dial_own_peers_urgently(cx)
        } else {
            self.connections.dial_own_peers_up_to_target(cx, &self.shards)
        };
        earliest([next_return, next_awaited, next_dial])
    }

    /// Lets discovery search for peers, and dials those that it chooses. Returns when it must be
    /// driven again.
    fn drive_discovery(&mut self, cx: &mut Context) -> Option<Instant> {
        if !cx.config.discovery.allows_discovered_peers() {
            return None;
        }
        let need = Need::new(cx, &self.shards, &self.connections.ready);
        self.discovery.handle_lost_connections(self.connections.take_losses());
        self.connections.book.bring_forward_failing(cx.now.mono, |known| need.is_critical(known));
        let view = view_for_discovery(cx, &self.connections, &self.shards);
        let next_search = self.discovery.search(cx, &view, &need);

        // Each dial changes which peer is the best one to dial next, so they are chosen one by one.
        loop {
            let view = view_for_discovery(cx, &self.connections, &self.shards);
            match self.discovery.choose_dial(cx.now.mono, &view, &need) {
                Next::Now(peer) => self.connections.dial(cx, peer),
                Next::At(time) => return earliest([next_search, Some(time)]),
                Next::Nothing => return next_search,
            }
        }
    }
}

impl Timed for Peers {
    fn deadline(&self) -> Deadline {
        self.planned
            .min(self.connections.deadline())
            .or(TimeoutReason::HealthReport, self.next_health_report)
    }
}

fn view_for_discovery<'a>(
    cx: &Context,
    connections: &'a Connections,
    shards: &ShardsInUse,
) -> ConnectionsView<'a> {
    ConnectionsView {
        book: &connections.book,
        ready: &connections.ready,
        outbound_peers: connections.outbound_peers().collect(),
        pending_dials: connections.pending_dials(),
        target: connections.dial_target(cx, shards),
        can_dial: connections.can_dial(),
    }
}
