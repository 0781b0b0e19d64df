//! Starts dials, within the limits on connections.

use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::PeerId;

use super::Connections;
use crate::boundary::{Command, ConnectionId, Identity};
use crate::context::Context;
use crate::peers::book::{Dial, WaitReason};
use crate::peers::eviction::Evictions;
use crate::peers::profile::Profile;
use crate::peers::setup::{Setup, SetupKind};
use crate::peers::shard::{ShardsInUse, relay_roles, roles};
use crate::time::{Instant, earliest};

/// We never have more outbound connections and dials than this, whatever the pools lack. It is also
/// the highest value that `Config::max_connections` takes.
const MAX_OUTBOUND: usize = 32;
/// At most half of those are dials that have not yet become ready connections.
const MAX_PENDING_DIALS: usize = 16;
/// While a pool is short, a peer that we dropped as surplus is dialled again within this time. It
/// may have been of no use only at that moment.
const SURPLUS_REDIAL: Duration = Duration::from_secs(60);
/// The same for a peer that offers a service which no connected peer provides.
const URGENT_SURPLUS_REDIAL: Duration = Duration::from_secs(3);
/// The same for a peer that offered such a service on other shards only. It may have taken ours on
/// since, and a connected peer would be asked about that as often.
const OTHER_SHARD_REDIAL: Duration = Duration::from_secs(30);
/// How long a peer counts as awaited after one report. That is enough for a dial and a few requests.
const AWAITED_TIME: Duration = Duration::from_secs(30);

/// Deciding whom to dial.
impl Connections {
    /// Cuts short the waits of peers that we could do without until now, if they offer a service on
    /// one of `shards` that no working connection does. These are the peers that we dropped as
    /// surplus, and one at a time of those that have evicted us.
    ///
    /// If such a return to an evicting node has to wait, returns when it is allowed.
    pub(in crate::peers) fn recall_needed_peers(
        &mut self,
        now: Instant,
        shards: &ShardsInUse,
    ) -> Option<Instant> {
        let unfilled_roles: Vec<_> = roles(shards)
            .chain(relay_roles(shards))
            .filter(|role| !self.ready.values().any(|conn| role.is_served_well_by(conn)))
            .collect();
        let fills_a_role = |profile: &Profile| {
            unfilled_roles.iter().any(|role| profile.serves(role.topic, role.service))
        };
        let offers_such_a_service = |profile: &Profile| {
            unfilled_roles.iter().any(|role| profile.protocol(role.service).is_some())
        };
        if !unfilled_roles.is_empty() {
            self.book.bring_forward_surplus(now + OTHER_SHARD_REDIAL, offers_such_a_service);
            self.book.bring_forward_surplus(now + URGENT_SURPLUS_REDIAL, fills_a_role);
        }

        let is_offline = self.ready.is_empty();
        let is_needed = |profile: &Profile| is_offline || fills_a_role(profile);
        let peer = self.book.first_evicting_peer(is_needed)?;
        if self.evictions.next_early_return() <= now {
            self.evictions.handle_early_return(now);
            self.book.schedule(peer, now, WaitReason::Retry);
            // Another such node gets its turn if this return has not succeeded by then.
            self.book.first_evicting_peer(is_needed)?;
        }
        Some(self.evictions.next_early_return())
    }

    /// Another part needs something from `peer` that no connected peer can give it.
    pub(in crate::peers) fn await_peer(&mut self, now: Instant, peer: PeerId) {
        self.awaited.set(peer, now + AWAITED_TIME);
        self.book.recall_if_surplus(now, peer);
        self.rest.disturb(now);
    }

    /// Dials the awaited peers that are due, even beyond the configured number of connections.
    /// Returns when the next one is due.
    pub(in crate::peers) fn dial_awaited_peers(&mut self, cx: &mut Context) -> Option<Instant> {
        let now = cx.now.mono;
        let mut next_dial = None;
        for peer in self.awaited.keys().copied().collect::<Vec<_>>() {
            match self.book.next_dial_of(&peer) {
                Some(due) if now < due => next_dial = earliest([next_dial, Some(due)]),
                Some(_) if self.can_dial() => self.dial(cx, peer),
                _ => {}
            }
        }
        next_dial
    }

    /// Dials under earlier identities of ours, to end the Filter subscriptions that they have left
    /// behind. A node is dialled for this only while we have a ready connection to it.
    pub(in crate::peers) fn dial_for_cleanup(&mut self, cx: &mut Context) {
        while self.can_dial() {
            let is_connected = |peer: &PeerId| self.ready.values().any(|conn| conn.peer == *peer);
            let Some(stale) = self.cleanups.start_attempt(cx.now.mono, is_connected) else {
                return;
            };
            let Some(known) = self.book.get(&stale.peer) else { return };
            let Some(address) = known.addresses.first().cloned() else { return };
            let dial = Dial { address, identity: Some(stale.identity) };
            self.start_dial(cx, dial, SetupKind::Cleanup);
        }
    }

    /// Dials those of the user's own peers that are due, until we have as many connections as we
    /// want. Connections to found peers do not count towards that, since the user's own are
    /// preferred. Returns when the next dial is due.
    pub(in crate::peers) fn dial_own_peers_up_to_target(
        &mut self,
        cx: &mut Context,
        shards: &ShardsInUse,
    ) -> Option<Instant> {
        let to_found_peers = self.outbound_peers().filter(|peer| self.book.is_found(peer)).count();
        let limit = self.dial_target(cx, shards) + to_found_peers;
        self.dial_own_peers(cx, limit)
    }

    /// Dials all of the user's own peers that are due, even beyond the configured number of
    /// connections. This is for when a pool is short or we are offline. Returns when the next dial
    /// is due.
    pub(in crate::peers) fn dial_own_peers_urgently(
        &mut self,
        cx: &mut Context,
    ) -> Option<Instant> {
        self.book.bring_forward(WaitReason::Surplus, cx.now.mono + SURPLUS_REDIAL);
        self.dial_own_peers(cx, MAX_OUTBOUND)
    }

    fn dial_own_peers(&mut self, cx: &mut Context, limit: usize) -> Option<Instant> {
        while self.can_dial() && self.outbound_count() < limit {
            let Some(peer) = self.book.due_own_peer(cx.now.mono) else {
                return self.book.next_own_dial();
            };
            self.dial(cx, peer);
        }
        None
    }

    /// Forgets every peer's failures and every eviction, so that the peers are dialled at once.
    pub(in crate::peers) fn forget_failures(&mut self, now: Instant) {
        self.book.forget_failures(now);
        self.evictions = Evictions::default();
    }
}

/// Dialling.
impl Connections {
    /// Whether [`MAX_OUTBOUND`] and [`MAX_PENDING_DIALS`] leave room for another dial.
    pub(in crate::peers) fn can_dial(&self) -> bool {
        self.outbound_count() < MAX_OUTBOUND && self.pending_dials() < MAX_PENDING_DIALS
    }

    /// Dials a peer in the address book. The caller has checked that there is room.
    pub(in crate::peers) fn dial(&mut self, cx: &mut Context, peer: PeerId) {
        if let Some(dial) = self.book.begin_dial(cx.now.mono, peer) {
            self.start_dial(cx, dial, SetupKind::Regular);
        }
    }

    fn start_dial(&mut self, cx: &mut Context, dial: Dial, kind: SetupKind) {
        self.last_dial += 1;
        let connection = ConnectionId::outbound(self.last_dial);
        let identity = match dial.identity {
            Some(earlier) => earlier,
            None if cx.config.fixed_identity => Identity(0),
            None => Identity(self.last_dial),
        };
        let setup = Setup::new(cx, connection, dial.address.peer(), identity, kind);
        self.setups.insert(connection, setup);
        cx.stats.dials += 1;
        cx.streams.command(Command::Dial { connection, address: dial.address, identity });
    }
}
