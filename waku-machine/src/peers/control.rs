//! The calls by which the application steers the peers and their connections.

use alloc::boxed::Box;

use waku_proto::{Bytes, PeerAddress, PeerId, Protocol};

use super::Peers;
use super::book::WaitReason;
use super::connections::Ending;
use crate::config::{ConfigError, MAX_KNOWN_PEERS};
use crate::context::Context;
use crate::peer_info::PeerFailure;
use crate::request::Purpose;
use crate::time::Instant;

impl Peers {
    /// Makes a peer one of the user's own, and has it dialled at `address` next.
    pub(crate) fn add_peer(
        &mut self,
        cx: &mut Context,
        address: PeerAddress,
    ) -> Result<(), ConfigError> {
        if !cx.config.can_dial(address.address()) {
            return Err(ConfigError::CannotDial(Box::new(address.address().clone())));
        }
        let peer = address.peer();
        let book = &mut self.connections.book;
        let was_own = book.is_own(&peer);
        if !was_own {
            let count = book.own_count() as u64 + 1;
            ConfigError::check("the number of peers", count, 0..=MAX_KNOWN_PEERS as u64)?;
        }
        book.promote_to_own(cx.now.mono, address);
        if !was_own {
            self.identify_again(cx, peer);
        }
        self.connections.rest.disturb(cx.now.mono);
        self.has_changed = true;
        Ok(())
    }

    /// While a peer was only a found one, the services that are reserved for the user's own were
    /// removed from its profile. A new identify response brings them back.
    fn identify_again(&self, cx: &mut Context, peer: PeerId) {
        for conn in self.connections() {
            if conn.peer == peer && !conn.id.is_inbound() {
                cx.ask(conn, Protocol::Identify, Bytes::new(), Purpose::Identify);
            }
        }
    }

    /// Disconnects and forgets a peer.
    pub(crate) fn remove_peer(&mut self, cx: &mut Context, peer: PeerId) {
        self.connections.disconnect_peer(cx, peer);
        self.connections.book.remove(peer);
        self.connections.rest.disturb(cx.now.mono);
        self.has_changed = true;
    }

    /// The device has moved to another network. Every connection is dropped as broken, since it may
    /// be dead while the node still holds it, and its peer is dialled again at once.
    pub(crate) fn handle_network_change(&mut self, cx: &mut Context) {
        self.discovery.retry_now();
        for id in self.connections.ids() {
            self.connections.end(cx, id, Ending::Dropped(PeerFailure::Disconnected));
        }
        self.connections.book.bring_forward(WaitReason::Retry, cx.now.mono);
    }

    /// Forgets every peer's failures and waits, and looks for peers as at the start.
    pub(crate) fn start_afresh(&mut self, cx: &mut Context) {
        self.connections.doubt_offers(cx.now.mono);
        self.discovery.restart(cx);
        self.connections.forget_failures(cx.now.mono);
    }

    /// Low-power mode has been turned on or off, which changes how many connections we want.
    pub(crate) fn handle_upkeep_changed(&mut self, now: Instant) {
        self.connections.stop_waiting_for_burst(now);
        self.connections.book.bring_forward(WaitReason::Surplus, now);
    }

    /// Ends every connection, dial and DNS lookup.
    pub(crate) fn disconnect_all(&mut self, cx: &mut Context) {
        self.discovery.restart(cx);
        self.connections.disconnect_all(cx);
    }
}
