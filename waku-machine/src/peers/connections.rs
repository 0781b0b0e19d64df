//! The table of all connections, from the dial to the close.
//!
//! This file keeps the connections that exist up to date. [`dialling`] decides when new ones are
//! made, and [`ending`] decides what follows when one ends.

mod dialling;
mod ending;

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::{Bytes, PeerId, Protocol};

pub(super) use self::ending::Ending;
use super::book::{AddressBook, WaitReason};
use super::cleanup::CleanupQueue;
use super::connection::{Connection, ReadyConnections};
use super::eviction::Evictions;
use super::liveness::{MAX_MISSED_PINGS, Verdict};
use super::per_service::PerService;
use super::profile::Profile;
use super::rest::Rest;
use super::setup::{Setup, SetupKind};
use super::shard::{STORE_POOL_SIZE, ShardPeers, ShardsInUse};
use crate::boundary::{ConnectionId, Identity};
use crate::config::Config;
use crate::context::Context;
use crate::notification::Notification;
use crate::peer_info::{PeerFailure, Service};
use crate::request::Purpose;
use crate::time::{Instant, earliest};
use crate::timers::Timers;
use crate::wake::{Deadline, TimeoutReason};

/// How many connections others may make to a relay client. This is as many as the client may make
/// itself, and the two kinds are counted apart.
const MAX_INBOUND: usize = 32;
/// It takes a second node to confirm a message, so even at a crowded address we keep this many.
const MIN_CONNECTIONS_WHEN_CROWDED: usize = 2;
/// How long it may take after a sleep to learn what a peer offers now. A dead connection is noticed
/// in about 13 s, and must then be made again.
const OFFER_RENEWAL_TIME: Duration = Duration::from_secs(20);

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Connections {
    pub(super) book: AddressBook,
    /// The dials, and the connections that are open but not ready.
    pub(super) setups: BTreeMap<ConnectionId, Setup>,
    pub(super) ready: ReadyConnections,
    /// The peers that are dialled and kept even if no pool needs them, each until its deadline.
    pub(super) awaited: Timers<PeerId>,
    /// The known-good peers that have not said what they offer since a sleep, a pause or the first use of
    /// a shard, each with the time until which that is waited for.
    pub(super) doubted_offers: Timers<PeerId>,
    pub(super) rest: Rest,
    evictions: Evictions,
    cleanups: CleanupQueue,
    /// Whether the ready connections, or what is known of them, have changed since
    /// [`Self::take_change`].
    has_changed: bool,
    /// How many ready connections have failed since [`Self::take_losses`].
    losses: usize,
    /// When a ready connection that we dialled last ended, or else when the client started. If no
    /// connection is ready, we have been offline since then.
    last_ended_at: Instant,
    /// The number of the latest dial. Connection ids and new identities are made from it.
    last_dial: u64,
}

/// Counting.
impl Connections {
    pub(super) fn new(cx: &Context) -> Self {
        let mut book = AddressBook::new(cx.rng.get_seed(), cx.config.discovery.undialable.clone());
        for address in &cx.config.peers {
            book.insert_own(cx.now.mono, address.clone());
        }
        Self {
            book,
            setups: BTreeMap::new(),
            ready: ReadyConnections::new(),
            awaited: Timers::default(),
            doubted_offers: Timers::default(),
            rest: Rest::new(cx.now.mono),
            evictions: Evictions::default(),
            cleanups: CleanupQueue::default(),
            has_changed: false,
            losses: 0,
            last_ended_at: cx.now.mono,
            last_dial: 0,
        }
    }

    /// The ids of all connections and dials, with the ready ones first.
    pub(super) fn ids(&self) -> Vec<ConnectionId> {
        self.ids_and_peers().map(|(id, _)| id).collect()
    }

    /// The peer of each connection and dial that we have made.
    pub(super) fn outbound_peers(&self) -> impl Iterator<Item = PeerId> {
        self.ids_and_peers().filter(|(id, _)| !id.is_inbound()).map(|(_, peer)| peer)
    }

    fn ids_and_peers(&self) -> impl Iterator<Item = (ConnectionId, PeerId)> {
        let ready = self.ready.iter().map(|(id, conn)| (*id, conn.peer));
        let setups = self.setups.iter().map(|(id, setup)| (*id, setup.peer));
        ready.chain(setups)
    }

    /// How many of the connections and dials we have made.
    pub(super) fn outbound_count(&self) -> usize {
        self.outbound_peers().count()
    }

    /// How many of the connections others have made.
    pub(super) fn inbound_count(&self) -> usize {
        self.ready.len() + self.setups.len() - self.outbound_count()
    }

    /// How many of our dials have not yet become ready connections.
    pub(super) fn pending_dials(&self) -> usize {
        self.setups.keys().filter(|id| !id.is_inbound()).count()
    }

    /// How many outbound connections we want while no pool is short.
    pub(super) fn target(&self, cx: &Context) -> usize {
        let Config { pool_size, max_connections, .. } = cx.config;
        if self.is_address_crowded(cx.now.mono) {
            pool_size.max(MIN_CONNECTIONS_WHEN_CROWDED).min(max_connections)
        } else if cx.upkeep.is_low_power() && !self.rest.is_rate_limited(cx.now.mono) {
            pool_size.max(STORE_POOL_SIZE).min(max_connections)
        } else {
            max_connections
        }
    }

    /// Up to how many outbound connections we dial while no pool is short. Low-power mode gives up
    /// spares and not Stores, so it goes beyond its target while a Store pool has room. What joins no
    /// pool is closed again.
    pub(super) fn dial_target(&self, cx: &Context, shards: &ShardsInUse) -> usize {
        let has_room = |shard: &ShardPeers| {
            shard.working_members(&self.ready, Service::Store) < STORE_POOL_SIZE
        };
        let wants_store = cx.upkeep.is_low_power()
            && !self.is_address_crowded(cx.now.mono)
            && shards.values().any(has_room);
        if wants_store { cx.config.max_connections } else { self.target(cx) }
    }

    /// Whether a node has lately evicted us to make room for another client at our IP address.
    pub(super) fn is_address_crowded(&self, now: Instant) -> bool {
        self.evictions.is_address_crowded(now)
    }

    /// Returns true if the ready connections, their profiles or their ranks have changed since the
    /// last call.
    pub(super) fn take_change(&mut self) -> bool {
        core::mem::take(&mut self.has_changed)
    }

    /// Returns how many ready connections have failed since the last call.
    pub(super) fn take_losses(&mut self) -> usize {
        core::mem::take(&mut self.losses)
    }

    /// When the next ping is due, or the next step of a setup.
    pub(super) fn deadline(&self) -> Deadline {
        let pings = self.ready.values().map(|conn| conn.liveness.poll_timeout());
        let setups = self.setups.values().map(Setup::poll_timeout);
        Deadline::new(TimeoutReason::Ping, pings.min())
            .or(TimeoutReason::ConnectionSetup, setups.min())
    }
}

/// Connections that are not ready yet.
impl Connections {
    /// Whether there is room for another connection that a peer makes to us.
    pub(super) fn can_accept(&self) -> bool {
        self.inbound_count() < MAX_INBOUND
    }

    /// Starts the setup of a connection that a peer has made to us.
    pub(super) fn accept(&mut self, cx: &mut Context, id: ConnectionId, peer: PeerId) {
        // An identity matters only for our own dials, so any will do here.
        let mut setup = Setup::new(cx, id, peer, Identity(0), SetupKind::Regular);
        setup.handle_connected(cx);
        self.setups.insert(id, setup);
    }

    /// Takes each setup a step further. Those that are complete become ready connections, and those
    /// that have run out of time are dropped.
    pub(super) fn advance_setups(&mut self, cx: &mut Context, shards: &ShardsInUse) {
        let mut finished = Vec::new();
        for (id, setup) in &mut self.setups {
            if let Some(result) = setup.advance(cx, shards) {
                finished.push((*id, result));
            }
        }
        for (id, result) in finished {
            match result {
                Ok(conn) => self.make_ready(cx, conn),
                Err(failure) => self.end(cx, id, Ending::Dropped(failure)),
            }
        }
    }

    /// Asks every new peer for its Metadata, instead of waiting for the peer to ask for ours. While
    /// a pool is short, the time that this saves is worth a request.
    pub(super) fn request_metadata_early(&mut self, cx: &mut Context, shards: &ShardsInUse) {
        for setup in self.setups.values_mut() {
            setup.request_metadata(cx, shards);
        }
    }

    fn make_ready(&mut self, cx: &mut Context, mut conn: Connection) {
        self.setups.remove(&conn.id);
        if conn.id.is_inbound() {
            // Anyone can dial us, so such a peer is used for nothing but gossipsub.
            conn.profile.protocols.retain(|protocol| *protocol == Protocol::Relay);
        } else {
            self.handle_successful_dial(cx, &mut conn);
        }
        cx.notify(Notification::PeerReady(conn.peer));
        self.ready.insert(conn.id, conn);
        self.has_changed = true;
    }

    fn handle_successful_dial(&mut self, cx: &Context, conn: &mut Connection) {
        self.book.mark_known_good(cx.now.mono, conn.peer);
        self.doubted_offers.cancel(&conn.peer);
        self.remove_reserved_protocols(cx, &conn.peer, &mut conn.profile.protocols);
        if self.ready.is_empty() {
            self.handle_back_online(cx.now.mono);
        }
        if let Some(known) = self.book.get_mut(&conn.peer) {
            known.last_profile = Some(conn.profile.clone());
            conn.stale_connection_until = known.stale_connection_until;
        }
    }

    /// The outage was probably that of our own link, so the other peers can be reached again too.
    fn handle_back_online(&mut self, now: Instant) {
        self.rest.disturb(now);
        self.book.bring_forward(WaitReason::Retry, now);
        // A dial that began during the outage may yet fail, and the next must follow it quickly.
        for setup in self.setups.values() {
            if let Some(known) = self.book.get_mut(&setup.peer) {
                known.backoff.reset();
            }
        }
    }
}

/// Connections that are ready.
impl Connections {
    /// If `peer` is a found one, removes the protocols of the services that only the user's own
    /// peers may provide.
    pub(super) fn remove_reserved_protocols(
        &self,
        cx: &Context,
        peer: &PeerId,
        protocols: &mut Vec<Protocol>,
    ) {
        if self.book.is_found(peer) {
            let is_reserved = |service| cx.config.discovery.own_only.contains(&service);
            protocols.retain(|protocol| !Service::of(*protocol).is_some_and(is_reserved));
        }
    }

    /// We have been away for an unknown time, in which any peer may have changed its offer. Those that
    /// could help with a shortage are therefore asked or dialled at once.
    pub(super) fn doubt_offers(&mut self, now: Instant) {
        self.rest.disturb(now);
        for (peer, _) in self.book.known_good() {
            self.doubted_offers.set(*peer, now + OFFER_RENEWAL_TIME);
        }
        for conn in self.ready.values_mut() {
            conn.refresh.make_due(now);
        }
        self.book.bring_forward(WaitReason::Surplus, now);
    }

    /// A shard has come into use that none of the connected Stores has named. They are asked at once whether
    /// they have taken it on since, and their answers are waited for.
    pub(super) fn doubt_shards_of_stores(&mut self, now: Instant) {
        for conn in self.ready.values_mut().filter(|conn| conn.protocol(Service::Store).is_some()) {
            self.doubted_offers.set(conn.peer, now + OFFER_RENEWAL_TIME);
            conn.refresh.make_due(now);
        }
    }

    /// Neither the next probe of each connection nor the search for peers waits for a burst.
    pub(super) fn stop_waiting_for_burst(&mut self, now: Instant) {
        self.rest.disturb(now);
        for conn in self.ready.values_mut() {
            conn.liveness.stop_waiting_for_burst(now);
        }
    }

    /// Forgets the awaited peers and the doubted offers whose time is over.
    pub(super) fn end_waits_for_peers(&mut self, now: Instant) {
        while self.awaited.pop_due(now).is_some() {}
        while self.doubted_offers.pop_due(now).is_some() {}
    }

    /// Changes what a connection offers. If we dialled it, the address book remembers the result.
    pub(super) fn update_profile(&mut self, id: ConnectionId, change: impl FnOnce(&mut Profile)) {
        let Some(conn) = self.ready.get_mut(&id) else { return };
        change(&mut conn.profile);
        self.doubted_offers.cancel(&conn.peer);
        if !id.is_inbound()
            && let Some(known) = self.book.get_mut(&conn.peer)
            && known.last_profile.as_ref() != Some(&conn.profile)
        {
            known.last_profile = Some(conn.profile.clone());
            self.has_changed = true;
        }
    }

    /// Gives each connection the present ranks of its peer. Returns when the first penalty of a
    /// connected peer is over.
    pub(super) fn update_ranks(&mut self, now: Instant) -> Option<Instant> {
        let mut penalty_over = None;
        for conn in self.ready.values_mut() {
            let Some(known) = self.book.get(&conn.peer) else { continue };
            let ranks = PerService::from_fn(|service| known.reputations[service].rank(now));
            if conn.ranks != ranks {
                conn.ranks = ranks;
                self.has_changed = true;
            }
            for reputation in known.reputations.values() {
                penalty_over = earliest([penalty_over, reputation.penalty_ends_at(now)]);
            }
        }
        penalty_over
    }

    /// Pings the connections that are quiet or suspect, and drops those that have not answered.
    pub(super) fn probe(&mut self, cx: &mut Context) {
        let now = cx.now.mono;
        let is_any_due = self.ready.values().any(|conn| conn.liveness.poll_timeout() <= now);
        if !is_any_due {
            return;
        }
        let mut dead = Vec::new();
        for conn in self.ready.values_mut() {
            let ping_timeout = cx.timeout(conn, Protocol::Ping, 0);
            match conn.liveness.handle_timeout(now, ping_timeout) {
                Some(Verdict::Ping) => {
                    // The stream stays open after its ping has been counted as missed, since a late
                    // echo shows as well that the connection is alive.
                    let stream_timeout = ping_timeout * (MAX_MISSED_PINGS + 1);
                    let payload: Bytes = (0..Protocol::PING_LEN).map(|_| cx.rng.u8(..)).collect();
                    cx.stats.pings += 1;
                    cx.ask_within(
                        conn.id,
                        conn.peer,
                        Protocol::Ping,
                        payload,
                        stream_timeout,
                        Purpose::Ping,
                    );
                }
                Some(Verdict::Dead) => dead.push(conn.id),
                None => {}
            }
        }
        for id in dead {
            cx.stats.connections_dead += 1;
            self.end(cx, id, Ending::Dropped(PeerFailure::Silent));
        }
    }
}
