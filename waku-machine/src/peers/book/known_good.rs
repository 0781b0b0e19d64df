//! Keeps track of the known-good peers: the user's own, and those found peers that have worked.
//!
//! The other parts wait for a known-good peer, and the application is told when one is lost. A
//! found one is never forgotten to make room for a newcomer, and is saved for the next run.

use alloc::vec::Vec;

use waku_proto::PeerId;

use super::found::FoundPeer;
use super::{AddressBook, KnownPeer, Source};
use crate::peer_info::Origin;
use crate::peers::locality::{Scope, Subnet};
use crate::saved::SavedPeer;
use crate::time::Instant;

/// How many found peers can be known-good. This is as many as we can be connected to at once.
const MAX_KNOWN_GOOD_FOUND_PEERS: usize = 32;

/// Decides which found peers stay known-good when there are too many. The fields are compared in
/// this order, and the lowest goes.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct KeepOrder {
    is_connected_or_dialled: bool,
    last_seen: Instant,
}

impl AddressBook {
    pub(in crate::peers) fn is_known_good(&self, peer: &PeerId) -> bool {
        self.known_good.contains(peer)
    }

    pub(in crate::peers) fn known_good(&self) -> impl Iterator<Item = (&PeerId, &KnownPeer)> {
        self.known_good.iter().filter_map(|peer| self.peers.get_key_value(peer))
    }

    /// Notes that a found peer has connected and is on our cluster. If that makes too many
    /// known-good, the one that was seen longest ago no longer is, and idle peers go first. For one
    /// of the user's own this does nothing.
    pub(in crate::peers) fn mark_known_good(&mut self, now: Instant, peer: PeerId) {
        let Some(found) = self.found.get_mut(&peer) else { return };
        found.last_seen = now;
        let is_new = self.known_good.insert(peer);
        if is_new {
            self.has_unsaved_changes = true;
        }

        if self.known_good_found_peers().count() > MAX_KNOWN_GOOD_FOUND_PEERS {
            let oldest = self.known_good_found_peers().min_by_key(|peer| KeepOrder {
                is_connected_or_dialled: !peer.known.is_idle(),
                last_seen: peer.found.last_seen,
            });
            if let Some(oldest) = oldest.map(|peer| peer.id) {
                self.known_good.remove(&oldest);
            }
        }
    }

    /// Returns the peers to save, if they have changed since the last call. Only a peer of which we
    /// have a node record can be saved.
    pub(in crate::peers) fn take_unsaved(&mut self) -> Option<Vec<SavedPeer>> {
        if !self.has_unsaved_changes {
            return None;
        }
        self.has_unsaved_changes = false;
        let saved = self.known_good_found_peers().filter_map(|peer| {
            let record = peer.known.record.clone()?;
            let mut scopes = peer.known.addresses.iter().map(|it| Scope::of(it.address()));
            Some(SavedPeer { record, is_local: scopes.any(|scope| scope == Scope::Local) })
        });
        Some(saved.collect())
    }

    /// Adds the peers that were saved in an earlier run, as known-good found peers.
    pub(in crate::peers) fn restore(&mut self, now: Instant, saved: Vec<SavedPeer>) {
        for SavedPeer { record, is_local } in saved {
            let Some(address) = record.claims().addresses.first() else { continue };
            let source = Source {
                origin: Origin::Saved,
                subnet: Subnet::of(address),
                may_name_local_addresses: is_local,
            };
            self.admit(now, &record, &source);
            self.mark_known_good(now, record.peer());
        }
        self.has_unsaved_changes = false;
    }

    /// Whether `peer` is among those that are saved for the next run.
    pub(super) fn is_saved(&self, peer: &PeerId) -> bool {
        self.is_found(peer) && self.is_known_good(peer)
    }

    fn known_good_found_peers(&self) -> impl Iterator<Item = FoundPeer<'_>> {
        self.found_peers().filter(|peer| self.is_known_good(&peer.id))
    }
}
