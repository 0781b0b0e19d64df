//! Decides which connections exist: dials, tests and drops them.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use waku_proto::{Bytes, PeerAddress, PeerId, Protocol, PubsubTopic};

use super::book::{Absence, AddressBook};
use super::connection::{Connection, Profile};
use super::eviction::Evictions;
use super::liveness::{MAX_MISSES, Verdict};
use super::retirement::Retirement;
use super::setup::Setup;
use super::shard::{Links, SETTLING_TIME, ShardPeers};
use crate::boundary::{CloseCause, Command, ConnectionId, Identity};
use crate::context::Context;
use crate::notification::{Notification, Warning};
use crate::peer_info::{PeerFailure, Service};
use crate::request::Purpose;
use crate::time::{Instant, earliest};
use crate::wake::{Deadline, TimeoutReason};

/// Connections and dials together, whatever the pools lack.
const HARD_LIMIT: usize = 32;
const MAX_SETUPS: usize = 16;
/// Connections that others make to a relay client. They do not count against the limits above.
const MAX_INBOUND: usize = 32;
/// While a pool lacks peers, one that we dropped as surplus is tried again within this time. It may
/// have been of no use only for the moment.
const SECOND_THOUGHT: core::time::Duration = core::time::Duration::from_secs(60);
/// The same for one that can do a job which no connected peer does.
const URGENT_REDIAL: core::time::Duration = core::time::Duration::from_secs(3);
/// nwaku lets go of a dead connection after 10 minutes if it is quiet, and 16 if it is busy.
const SHADOW: core::time::Duration = core::time::Duration::from_secs(20 * 60);

/// How a connection ends.
#[derive(Debug)]
pub(super) enum End {
    /// The adapter says so.
    Closed(CloseCause),
    /// We drop it.
    Dropped(PeerFailure),
    Surplus,
}

#[derive(Debug, Default)]
pub(super) struct Connections {
    pub(super) book: AddressBook,
    pub(super) setups: BTreeMap<ConnectionId, Setup>,
    pub(super) links: Links,
    /// The ready connections, or what is known of them, have changed since the other parts were told.
    pub(super) has_changed: bool,
    /// How many ready connections have failed since discovery was told.
    pub(super) losses: usize,
    pub(super) evictions: Evictions,
    retirement: Retirement,
    /// When the last link was lost. Meaningless while there is one.
    offline_since: Instant,
    dials: u64,
}

impl Connections {
    pub(super) fn new(cx: &Context) -> Self {
        let mut book = AddressBook::default();
        for address in &cx.config.peers {
            book.insert(cx.now.mono, address.clone());
        }
        Self { book, offline_since: cx.now.mono, ..Self::default() }
    }

    /// How many connections and dials we have made.
    pub(super) fn len(&self) -> usize {
        self.links.keys().chain(self.setups.keys()).filter(|id| !id.is_inbound()).count()
    }

    /// How many of them are not ready yet.
    pub(super) fn dials(&self) -> usize {
        self.setups.keys().filter(|id| !id.is_inbound()).count()
    }

    /// How many connections to keep while no pool is short.
    pub(super) fn wanted(&self, cx: &Context) -> usize {
        match self.evictions.is_crowded(cx.now.mono) {
            // It takes a second node to confirm a message.
            true => cx.config.pool_size.max(2).min(cx.config.max_connections),
            false => cx.config.max_connections,
        }
    }

    pub(super) fn inbound(&self) -> usize {
        self.links.len() + self.setups.len() - self.len()
    }

    /// Takes a connection that a peer has made to us, if there is room.
    pub(super) fn accept(&mut self, cx: &mut Context, id: ConnectionId, peer: PeerId) -> bool {
        let has_room = self.inbound() < MAX_INBOUND;
        if has_room {
            let setup = Setup::new(cx.now.mono, (id, peer, Identity(0)), false);
            self.setups.entry(id).or_insert(setup).handle_connected(cx);
        }
        has_room
    }

    /// Who is at the other end of each connection and dial of ours.
    pub(super) fn peers(&self) -> impl Iterator<Item = PeerId> {
        self.ends().filter(|(id, _)| !id.is_inbound()).map(|(_, peer)| peer)
    }

    pub(super) fn ends(&self) -> impl Iterator<Item = (ConnectionId, PeerId)> {
        let setups = self.setups.iter().map(|(id, setup)| (*id, setup.peer));
        self.links.values().map(|conn| (conn.id, conn.peer)).chain(setups)
    }

    pub(super) fn ids(&self) -> Vec<ConnectionId> {
        self.links.keys().chain(self.setups.keys()).copied().collect()
    }

    pub(super) fn drive_setups(
        &mut self,
        cx: &mut Context,
        shards: &BTreeMap<PubsubTopic, ShardPeers>,
        in_a_hurry: bool,
    ) {
        let ended = self
            .setups
            .iter_mut()
            .filter_map(|(id, it)| Some((*id, it.drive(cx, shards, in_a_hurry)?)));
        for (id, result) in ended.collect::<Vec<_>>() {
            match result {
                Ok(conn) => self.promote(cx, conn),
                Err(failure) => self.end(cx, id, End::Dropped(failure)),
            }
        }
    }

    fn promote(&mut self, cx: &mut Context, mut conn: Connection) {
        self.setups.remove(&conn.id);
        if conn.id.is_inbound() {
            // Anyone can dial us, so such a peer is given no job but what gossipsub gives it.
            conn.profile.protocols.retain(|protocol| *protocol == Protocol::Relay);
        } else {
            self.welcome(cx, &mut conn);
        }
        cx.notify(Notification::PeerReady(conn.peer));
        self.links.insert(conn.id, conn);
        self.has_changed = true;
    }

    fn welcome(&mut self, cx: &Context, conn: &mut Connection) {
        if self.book.kinship(&conn.peer).is_some() {
            self.book.prove(cx.now.mono, conn.peer);
        }
        self.withhold_reserved(cx, &conn.peer, &mut conn.profile.protocols);
        if self.links.is_empty() {
            // The outage was ours, and the other peers are back as well.
            self.book.hurry(cx.now.mono, Absence::Failed);
            // A dial that began in it may yet fail, and the next must not wait long for that.
            for setup in self.setups.values() {
                self.book.get_mut(&setup.peer).into_iter().for_each(|it| it.backoff.reset());
            }
        }
        if let Some(entry) = self.book.get_mut(&conn.peer) {
            entry.profile = Some(conn.profile.clone());
            conn.stale_connection_until = entry.stale_connection_until;
        }
    }

    /// Strikes off the services that only the user's own peers may give, if `peer` was found.
    pub(super) fn withhold_reserved(
        &self,
        cx: &Context,
        peer: &PeerId,
        protocols: &mut Vec<Protocol>,
    ) {
        if self.book.kinship(peer).is_some() {
            let is_reserved = |service| cx.config.discovery.own_only.contains(&service);
            protocols.retain(|protocol| !Service::of(*protocol).is_some_and(is_reserved));
        }
    }

    pub(super) fn test_links(&mut self, cx: &mut Context) {
        let now = cx.now.mono;
        let any_due = self.links.values().any(|conn| conn.liveness.poll_timeout() <= now);
        let mut dead = Vec::new();
        for conn in self.links.values_mut() {
            let patience = cx.timeout(conn, Protocol::Ping, 0);
            match conn.liveness.handle_timeout(now, patience, any_due) {
                Some(Verdict::Ping) => {
                    cx.stats.pings += 1;
                    let ping = (0..Protocol::PING_LEN).map(|_| cx.rng.u8(..)).collect::<Bytes>();
                    // The stream outlives its own miss, since a late echo is proof of life too.
                    let patience = patience * (MAX_MISSES + 1);
                    cx.ask_within(
                        (conn.id, conn.peer),
                        Protocol::Ping,
                        ping,
                        patience,
                        Purpose::Ping,
                    );
                }
                Some(Verdict::Dead) => dead.push(conn.id),
                None => {}
            }
        }
        for id in dead {
            cx.stats.connections_dead += 1;
            self.end(cx, id, End::Dropped(PeerFailure::Silent));
        }
    }

    /// Goes back to the nodes that we dropped as surplus, and to one that has evicted us, if a job on
    /// one of `shards` has nobody else. Returns when to come back.
    pub(super) fn return_if_in_need<'a>(
        &mut self,
        now: Instant,
        shards: impl Iterator<Item = &'a PubsubTopic> + Clone,
    ) -> Option<Instant> {
        let is_done = |topic, service| {
            self.links
                .values()
                .any(|conn| conn.serves(topic, service) && !conn.is_penalized(service))
        };
        let jobs = shards.flat_map(|topic| Service::ALL.map(|service| (topic, service)));
        let undone: Vec<_> = jobs.filter(|(topic, service)| !is_done(topic, *service)).collect();
        let is_needed = |profile: &Profile| {
            undone.iter().any(|(topic, service)| profile.serves(topic, *service))
        };
        if !undone.is_empty() {
            self.book.recall_surplus(now + URGENT_REDIAL, is_needed);
        }
        let is_wanted = |profile: &Profile| self.links.is_empty() || is_needed(profile);
        let peer = self.book.next_evicted(is_wanted)?;
        if let Err(time) = self.evictions.take_return(now) {
            return Some(time);
        }
        self.book.schedule(peer, now, Absence::Failed);
        None
    }

    /// Dials whoever of the user's peers is due. `is_short` allows more than the configured number
    /// of connections, and found peers do not count towards it. Returns when to come back.
    pub(super) fn dial(&mut self, cx: &mut Context, is_short: bool) -> Option<Instant> {
        let now = cx.now.mono;
        let is_reachable = |links: &Links, peer: &PeerId| links.values().any(|it| it.peer == *peer);
        while self.has_room(HARD_LIMIT)
            && let Some((peer, identity)) =
                self.retirement.take_due(now, |peer| is_reachable(&self.links, peer))
            && let Some(address) = self.book.get(&peer).and_then(|entry| entry.addresses.first())
        {
            self.start(cx, address.clone(), Some(identity), true);
        }

        if is_short {
            self.book.hurry(now + SECOND_THOUGHT, Absence::Surplus);
        }
        let found = self.peers().filter_map(|peer| self.book.kinship(&peer)).count();
        let limit = if is_short { HARD_LIMIT } else { HARD_LIMIT.min(self.wanted(cx) + found) };
        while self.has_room(limit) {
            let Some((address, identity)) = self.book.take_due(now) else {
                return self.book.poll_timeout();
            };
            self.start(cx, address, identity, false);
        }
        None
    }

    fn has_room(&self, limit: usize) -> bool {
        self.len() < limit && self.dials() < MAX_SETUPS
    }

    /// Whether there is room for a dial that may be one of at most `parallel`.
    pub(super) fn can_dial(&self, parallel: usize) -> bool {
        self.has_room(HARD_LIMIT) && self.dials() < parallel
    }

    pub(super) fn start(
        &mut self,
        cx: &mut Context,
        address: PeerAddress,
        identity: Option<Identity>,
        is_errand: bool,
    ) {
        self.dials += 1;
        cx.stats.dials += 1;
        let connection = ConnectionId::outbound(self.dials);
        let identity =
            identity.unwrap_or(Identity(if cx.config.fixed_identity { 0 } else { self.dials }));
        let setup = Setup::new(cx.now.mono, (connection, address.peer(), identity), is_errand);
        self.setups.insert(connection, setup);
        cx.streams.command(Command::Dial { connection, address, identity });
    }

    /// Ends the connection that was made to unsubscribe an old identity.
    pub(super) fn finish_errand(&mut self, cx: &mut Context, id: ConnectionId, answered: bool) {
        let Some(setup) = self.setups.get(&id) else { return };
        if answered {
            cx.stats.identities_retired += 1;
            self.retirement.remove(setup.identity);
        }
        self.end(cx, id, End::Surplus);
    }

    pub(super) fn end(&mut self, cx: &mut Context, id: ConnectionId, end: End) {
        let (conn, setup) = (self.links.remove(&id), self.setups.remove(&id));
        if conn.is_none() && setup.is_none() {
            return;
        }
        if !matches!(end, End::Closed(_)) {
            cx.streams.command(Command::Disconnect { connection: id });
        }
        cx.streams.handle_closed(id);

        let is_orderly = matches!(end, End::Closed(CloseCause::ByPeer));
        let failure = match end {
            End::Closed(CloseCause::ByPeer) => Some(PeerFailure::Disconnected),
            End::Closed(CloseCause::Error(text)) => Some(PeerFailure::Connection(text)),
            End::Closed(CloseCause::OtherPeer(found)) => Some(PeerFailure::OtherPeer(found)),
            End::Closed(CloseCause::UntrustedCertificate) => {
                Some(PeerFailure::UntrustedCertificate)
            }
            End::Dropped(failure) => Some(failure),
            End::Surplus => None,
        };
        if let Some(conn) = conn.as_ref().filter(|_| failure.is_none() || id.is_inbound()) {
            cx.notify(Notification::PeerDropped(conn.peer));
        }
        if id.is_inbound() {
            self.has_changed = true;
        } else if let Some(conn) = conn {
            self.forget_link(cx, &conn, failure.is_some(), is_orderly);
            self.release(cx, conn.peer, failure);
            if is_orderly {
                self.handle_orderly_close(cx, &conn);
            }
        } else if let Some(errand) = setup.as_ref().filter(|setup| setup.is_errand) {
            // A node that has turned the old identity away once will do so again.
            if is_orderly {
                self.retirement.remove(errand.identity);
            }
        } else if let Some(setup) = setup {
            if setup.is_dialling() && failure.is_some() {
                self.evictions.handle_failed_dial(&setup.peer);
            }
            cx.stats.dials_failed += u64::from(failure.is_some());
            if let Some(entry) = self.book.get_mut(&setup.peer) {
                entry.addresses.rotate_left(1);
            }
            self.release(cx, setup.peer, failure.map(|failure| setup.explain(failure)));
        }
    }

    /// Ends connections that the application no longer wants. One that is in doubt may be broken, and
    /// then the node still holds it.
    pub(super) fn hang_up(&mut self, cx: &mut Context, is_unwanted: impl Fn(&PeerId) -> bool) {
        for (id, _) in self.ends().filter(|(_, peer)| is_unwanted(peer)).collect::<Vec<_>>() {
            let end = match self.links.get(&id).is_some_and(Connection::is_being_tested) {
                true => End::Dropped(PeerFailure::Disconnected),
                false => End::Surplus,
            };
            self.end(cx, id, end);
        }
    }

    fn forget_link(
        &mut self,
        cx: &mut Context,
        conn: &Connection,
        has_failed: bool,
        is_orderly: bool,
    ) {
        let now = cx.now.mono;
        self.offline_since = now;
        if has_failed {
            cx.stats.connections_lost += 1;
            self.losses = self.losses.saturating_add(1);
            self.book.hurry(now, Absence::Surplus);
        }
        let Some(entry) = self.book.get_mut(&conn.peer) else { return };
        // A node that still holds the connection pushes into it, even for a subscription made later.
        if has_failed && !is_orderly {
            if cx.config.fixed_identity {
                entry.stale_connection_until = now + SHADOW;
            } else if conn.has_subscribed && conn.can_retire {
                self.retirement.insert(now, conn.peer, conn.identity);
            }
        }
        entry.may_have_restarted = has_failed;
        entry.reusable_identity = is_orderly.then_some(conn.identity);
        if conn.since + SETTLING_TIME <= now {
            entry.backoff.reset();
        }
    }

    fn handle_orderly_close(&mut self, cx: &mut Context, conn: &Connection) {
        let (now, peer) = (cx.now.mono, conn.peer);
        let was_crowded = self.evictions.is_crowded(now);
        let Some(wait) = self.evictions.handle_close(now, &mut cx.rng, peer, conn.since) else {
            return;
        };
        cx.stats.evictions += 1;
        self.book.schedule(peer, now + wait, Absence::Evicted);
        if !was_crowded {
            cx.notify(Notification::Warning(Warning::Evicted { peer }));
        }
    }

    fn release(&mut self, cx: &mut Context, peer: PeerId, failure: Option<PeerFailure>) {
        self.has_changed = true;
        let absence = match failure {
            Some(PeerFailure::OtherCluster(_)) => Absence::OtherCluster,
            Some(_) => Absence::Failed,
            None => Absence::Surplus,
        };
        let offline_for = self.links.is_empty().then(|| cx.now.mono.since(self.offline_since));
        self.book.release(cx.now.mono, &mut cx.rng, peer, absence, offline_for);
        let (Some(entry), Some(failure)) = (self.book.get_mut(&peer), failure) else { return };
        if absence == Absence::OtherCluster {
            cx.stats.other_clusters += 1;
            entry.profile = Some(Profile::default());
            entry.may_have_restarted = false;
        }
        entry.last_failure = Some(failure.clone());
        // Most of what others offer may be dead, and that is no news.
        if self.book.is_dependable(&peer) {
            cx.notify(Notification::PeerLost(peer, failure));
        }
    }

    /// The deadlines of the connections that exist.
    pub(super) fn deadline(&self) -> Deadline {
        let pings = self.links.values().map(|conn| conn.liveness.poll_timeout());
        let setups = self.setups.values().map(Setup::poll_timeout);
        Deadline::new(TimeoutReason::Ping, pings.min())
            .or(TimeoutReason::ConnectionSetup, earliest(setups))
    }
}
