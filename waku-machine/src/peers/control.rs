//! What the application can have done to the peers and their connections.

use waku_proto::{Bytes, PeerAddress, PeerId, Protocol};

use super::book::Absence;
use super::connections::End;
use super::{Connection, Peers};
use crate::config::{ConfigError, MAX_KNOWN_PEERS};
use crate::context::Context;
use crate::peer_info::PeerFailure;
use crate::request::Purpose;

impl Peers {
    pub(crate) fn add(
        &mut self,
        cx: &mut Context,
        address: PeerAddress,
    ) -> Result<(), ConfigError> {
        let book = &mut self.connections.book;
        let is_new = book.get(&address.peer()).is_none() || book.kinship(&address.peer()).is_some();
        let count = book.own_count() + usize::from(is_new);
        if is_new {
            ConfigError::check("the number of peers", count as u64, 0..=MAX_KNOWN_PEERS as u64)?;
        }
        let peer = address.peer();
        book.claim(cx.now.mono, address);
        // While it was only found, the services that are reserved for the user's own were struck off.
        let is_promoted = |conn: &&Connection| is_new && conn.peer == peer && !conn.id.is_inbound();
        for conn in self.connections.links.values().filter(is_promoted) {
            cx.ask(conn, Protocol::Identify, Bytes::new(), Purpose::Identify);
        }
        self.connections.has_changed = true;
        Ok(())
    }

    pub(crate) fn remove(&mut self, cx: &mut Context, peer: PeerId) {
        self.connections.hang_up(cx, |other| *other == peer);
        self.connections.book.remove(peer);
        self.connections.has_changed = true;
    }

    /// Every connection may be dead, and the nodes may still hold them.
    pub(crate) fn handle_network_change(&mut self, cx: &mut Context) {
        self.discovery.hurry(cx);
        for id in self.connections.ids() {
            self.connections.end(cx, id, End::Dropped(PeerFailure::Disconnected));
        }
        self.connections.book.hurry(cx.now.mono, Absence::Failed);
    }

    /// Forgets what is held against any peer, and looks for peers as at the start.
    pub(crate) fn start_afresh(&mut self, cx: &mut Context) {
        self.discovery.restart(cx);
        self.connections.book.pardon(cx.now.mono);
        self.connections.evictions = Default::default();
    }

    /// Ends every connection, dial and lookup.
    pub(crate) fn hang_up(&mut self, cx: &mut Context) {
        self.discovery.restart(cx);
        self.connections.hang_up(cx, |_| true);
    }
}
