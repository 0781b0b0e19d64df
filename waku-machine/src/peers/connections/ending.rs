//! Ends connections, and decides what each ending means for the next dial to that peer.

use alloc::vec::Vec;
use core::time::Duration;

use waku_proto::PeerId;

use super::Connections;
use crate::boundary::{CloseCause, Command, ConnectionId};
use crate::context::Context;
use crate::notification::{Notification, Warning};
use crate::peer_info::PeerFailure;
use crate::peers::book::WaitReason;
use crate::peers::cleanup::StaleSubscription;
use crate::peers::connection::Connection;
use crate::peers::profile::Profile;
use crate::peers::setup::Setup;
use crate::request::Reply;

/// A node has let go of a dead connection after this long. nwaku does so after 10 minutes if the
/// connection is quiet, and after 16 if it is busy.
const STALE_CONNECTION_LIFETIME: Duration = Duration::from_secs(20 * 60);

/// How a connection or a dial ends.
#[derive(Debug)]
pub(in crate::peers) enum Ending {
    /// The adapter reports that it has closed.
    Closed(CloseCause),
    /// We close it because of this failure.
    Dropped(PeerFailure),
    /// We close it because we have no more use for it.
    Unneeded,
}

impl Ending {
    /// What went wrong, if anything did.
    fn failure(&self) -> Option<PeerFailure> {
        match self {
            Self::Closed(CloseCause::ByPeer) => Some(PeerFailure::Disconnected),
            Self::Closed(CloseCause::Error(text)) => Some(PeerFailure::Connection(text.clone())),
            Self::Closed(CloseCause::OtherPeer(peer)) => Some(PeerFailure::OtherPeer(*peer)),
            Self::Closed(CloseCause::UntrustedCertificate) => {
                Some(PeerFailure::UntrustedCertificate)
            }
            Self::Dropped(failure) => Some(failure.clone()),
            Self::Unneeded => None,
        }
    }

    fn is_failure(&self) -> bool {
        !matches!(self, Self::Unneeded)
    }

    /// Whether the peer has closed the connection in good order, and so no longer holds it.
    fn is_closed_by_peer(&self) -> bool {
        matches!(self, Self::Closed(CloseCause::ByPeer))
    }
}

/// Ending connections.
impl Connections {
    /// Ends a connection or a dial, unless it is gone already.
    pub(in crate::peers) fn end(&mut self, cx: &mut Context, id: ConnectionId, ending: Ending) {
        if let Some(conn) = self.ready.remove(&id) {
            close_streams_and_socket(cx, id, &ending);
            self.handle_connection_ended(cx, &conn, &ending);
        } else if let Some(setup) = self.setups.remove(&id) {
            close_streams_and_socket(cx, id, &ending);
            self.handle_setup_ended(cx, &setup, &ending);
        }
    }

    /// Ends every connection and dial, at the wish of the application.
    pub(in crate::peers) fn disconnect_all(&mut self, cx: &mut Context) {
        for id in self.ids() {
            self.disconnect(cx, id);
        }
    }

    /// Ends every connection and dial to `peer`, at the wish of the application.
    pub(in crate::peers) fn disconnect_peer(&mut self, cx: &mut Context, peer: PeerId) {
        let to_peer = self.ids_and_peers().filter(|(_, other)| *other == peer);
        let ids: Vec<_> = to_peer.map(|(id, _)| id).collect();
        for id in ids {
            self.disconnect(cx, id);
        }
    }

    fn disconnect(&mut self, cx: &mut Context, id: ConnectionId) {
        // A connection that is being tested may be broken, and then the node goes on holding it.
        let ending = if self.ready.get(&id).is_some_and(Connection::is_being_tested) {
            Ending::Dropped(PeerFailure::Disconnected)
        } else {
            Ending::Unneeded
        };
        self.end(cx, id, ending);
    }

    /// Closes a connection that was made to unsubscribe an earlier identity, now that the request
    /// is over. If the node has answered at all, there is no further attempt.
    pub(in crate::peers) fn finish_cleanup(&mut self, cx: &mut Context, reply: &Reply) {
        let Some(setup) = self.setups.get(&reply.connection) else { return };
        let is_answered = matches!(reply.failure(), None | Some(PeerFailure::Refused { .. }));
        if is_answered {
            cx.stats.identities_retired += 1;
            self.cleanups.remove(setup.identity);
        }
        self.end(cx, reply.connection, Ending::Unneeded);
    }
}

/// What follows from an ending.
impl Connections {
    fn handle_connection_ended(&mut self, cx: &mut Context, conn: &Connection, ending: &Ending) {
        self.has_changed = true;
        if conn.id.is_inbound() {
            cx.notify(Notification::PeerDropped(conn.peer));
            return;
        }

        self.last_ended_at = cx.now.mono;
        if ending.is_failure() {
            cx.stats.connections_lost += 1;
            self.losses = self.losses.saturating_add(1);
            // The cause may be our own link, and then the other connections are dead too.
            self.stop_waiting_for_burst(cx.now.mono);
            // There is now room for a peer that we had dropped as surplus.
            self.book.bring_forward(WaitReason::Surplus, cx.now.mono);
        } else {
            cx.notify(Notification::PeerDropped(conn.peer));
        }
        self.remember_ending(cx, conn, ending);
        self.schedule_redial(cx, conn.peer, ending.failure());
        if ending.is_closed_by_peer() {
            self.check_for_eviction(cx, conn);
        }
    }

    fn handle_setup_ended(&mut self, cx: &mut Context, setup: &Setup, ending: &Ending) {
        if setup.is_for_cleanup() {
            // A node that has turned the earlier identity away once will do so again.
            if ending.is_closed_by_peer() {
                self.cleanups.remove(setup.identity);
            }
            return;
        }
        self.has_changed = true;
        if setup.id.is_inbound() {
            return;
        }

        if ending.is_failure() {
            cx.stats.dials_failed += 1;
            if setup.is_dialling() {
                self.evictions.handle_failed_dial(&setup.peer);
            }
        }
        // The next dial tries the peer's next address.
        if let Some(known) = self.book.get_mut(&setup.peer) {
            known.addresses.rotate_left(1);
        }
        let failure = ending.failure().map(|failure| setup.rejection().unwrap_or(failure));
        self.schedule_redial(cx, setup.peer, failure);
    }

    /// Notes in the address book what the next connection to the peer needs to know of this one.
    fn remember_ending(&mut self, cx: &Context, conn: &Connection, ending: &Ending) {
        let now = cx.now.mono;
        let Some(known) = self.book.get_mut(&conn.peer) else { return };

        // A node that still holds the connection pushes into it, even for a subscription made
        // later.
        let may_still_be_held = ending.is_failure() && !ending.is_closed_by_peer();
        if may_still_be_held {
            if cx.config.fixed_identity {
                known.stale_connection_until = now + STALE_CONNECTION_LIFETIME;
            } else if conn.has_subscribed && conn.accepts_second_connection {
                let stale = StaleSubscription { peer: conn.peer, identity: conn.identity };
                self.cleanups.insert(now, stale);
            }
        }
        known.may_have_restarted = ending.is_failure();
        known.reusable_identity = ending.is_closed_by_peer().then_some(conn.identity);
        if conn.is_stable(now) {
            known.backoff.reset();
        }
    }

    /// Sets the time of the next dial to `peer`, and tells the application of the failure.
    fn schedule_redial(&mut self, cx: &mut Context, peer: PeerId, failure: Option<PeerFailure>) {
        let now = cx.now.mono;
        let reason = match failure {
            Some(PeerFailure::OtherCluster(_)) => WaitReason::OtherCluster,
            Some(_) => WaitReason::Retry,
            None => WaitReason::Surplus,
        };
        let offline_for = self.ready.is_empty().then(|| now.since(self.last_ended_at));
        self.book.schedule_redial(now, &mut cx.rng, peer, reason, offline_for);

        let Some(failure) = failure else { return };
        let Some(known) = self.book.get_mut(&peer) else { return };
        known.last_failure = Some(failure.clone());
        if reason == WaitReason::OtherCluster {
            cx.stats.other_clusters += 1;
            // Whatever its record claims, it offers nothing that we can use.
            known.last_profile = Some(Profile::default());
            known.may_have_restarted = false;
        }
        // Most of the peers that others name may be dead, and that is not worth a notification.
        if self.book.is_known_good(&peer) {
            cx.notify(Notification::PeerLost(peer, failure));
        }
    }

    /// The peer has closed `conn` in good order. If that was an eviction, puts the redial off.
    fn check_for_eviction(&mut self, cx: &mut Context, conn: &Connection) {
        let now = cx.now.mono;
        let was_crowded = self.evictions.is_address_crowded(now);
        let wait = self.evictions.handle_close(now, &mut cx.rng, conn.peer, conn.since);
        let Some(wait) = wait else { return };
        cx.stats.evictions += 1;
        self.book.schedule(conn.peer, now + wait, WaitReason::Evicted);
        if !was_crowded {
            cx.notify(Notification::Warning(Warning::Evicted { peer: conn.peer }));
        }
    }
}

/// Has the adapter close the connection unless it has done so, and fails the requests on it.
fn close_streams_and_socket(cx: &mut Context, id: ConnectionId, ending: &Ending) {
    if !matches!(ending, Ending::Closed(_)) {
        cx.streams.command(Command::Disconnect { connection: id });
    }
    cx.streams.handle_closed(id);
}
