//! The address book: which peers are known, at which addresses, and what we remember of each.
//!
//! This file has the table and the user's own peers. [`found`] decides which other peers are let
//! in, [`known_good`] tracks those of them that have worked, and [`schedule`] and [`choice`] decide
//! when each peer is dialled.

mod choice;
mod dial_rate;
mod found;
mod known_good;
mod schedule;
#[cfg(test)]
mod tests;

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use waku_proto::{Address, NodeRecord, PeerAddress, PeerId, Transport};

use self::dial_rate::RecentDials;
use self::found::Found;
pub(super) use self::found::{Admission, MAX_PER_SOURCE, Source};
use self::schedule::ScheduledDial;
pub(super) use self::schedule::{Dial, WaitReason};
use super::per_service::PerService;
use super::profile::Profile;
use super::reputation::Reputation;
use crate::backoff::Backoff;
use crate::boundary::Identity;
use crate::peer_info::{Origin, PeerFailure};
use crate::time::Instant;
use crate::timers::Timers;

/// How many removed peers are remembered, as `Client::remove_peer` promises.
const MAX_REMOVED: usize = 1024;
/// An application may add ever new addresses for a peer that moves. Beyond this many, the last in
/// the list is dropped.
const MAX_OWN_ADDRESSES: usize = 16;

/// What is remembered of one peer, whether it is connected or not.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct KnownPeer {
    /// The first address is the one to dial next.
    pub(super) addresses: Vec<PeerAddress>,
    pub(super) origin: Origin,
    /// The newest node record that we have seen of it.
    pub(super) record: Option<NodeRecord>,
    /// A snapshot of what it offered on the latest connection that we made to it. This outlives the
    /// connection, so that we can tell whether the peer is worth another dial, or worth waiting
    /// for. It is kept up to date while the connection lasts, so its readers need not look for one.
    pub(super) last_profile: Option<Profile>,
    /// Whether that connection has failed, so that the node may have restarted with another offer.
    pub(super) may_have_restarted: bool,
    pub(super) reputations: PerService<Reputation>,
    /// The last thing that went wrong with it, in a service or with a connection.
    pub(super) last_failure: Option<PeerFailure>,
    /// The identity of our last connection, if the peer is known to have let go of that connection.
    pub(super) reusable_identity: Option<Identity>,
    /// Until this time the peer may send Filter pushes into a dead connection of ours. This is set
    /// only if we have a fixed identity.
    pub(super) stale_connection_until: Instant,
    /// Counts the dials and connections that have ended since the last stable connection.
    pub(super) backoff: Backoff,
    /// Limits the rate of dials to this peer.
    recent_dials: RecentDials,
    /// This is `None` while the peer is being dialled or is connected.
    next_dial: Option<ScheduledDial>,
}

impl KnownPeer {
    /// Whether the peer is waiting for a dial, and so has no outbound connection or dial now.
    fn is_idle(&self) -> bool {
        self.next_dial.is_some()
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct AddressBook {
    /// Every known peer, whether it is the user's own or found.
    peers: BTreeMap<PeerId, KnownPeer>,
    /// The further state that only found peers have.
    found: BTreeMap<PeerId, Found>,
    /// The user's own peers, and those found peers that have worked lately.
    known_good: BTreeSet<PeerId>,
    /// Whether the known-good found peers, or their records, have changed since they were saved.
    has_unsaved_changes: bool,
    /// The user's own idle peers, in the order of their next dials. There can be thousands of them,
    /// and this index saves searching them all.
    own_dial_queue: Timers<PeerId>,
    /// Limits the rate of all dials.
    recent_dials: RecentDials,
    /// The peers that the application has removed, latest last. Discovery does not bring them back.
    removed: VecDeque<PeerId>,
    /// A random number from which the order of equally good found peers follows.
    salt: u64,
    /// The book keeps no address of these transports.
    undialable: Vec<Transport>,
}

/// Looking peers up.
impl AddressBook {
    pub(super) fn new(salt: u64, undialable: Vec<Transport>) -> Self {
        Self { salt, undialable, ..Self::default() }
    }

    fn can_dial(&self, address: &Address) -> bool {
        !self.undialable.contains(&address.transport())
    }

    pub(super) fn get(&self, peer: &PeerId) -> Option<&KnownPeer> {
        self.peers.get(peer)
    }

    pub(super) fn get_mut(&mut self, peer: &PeerId) -> Option<&mut KnownPeer> {
        self.peers.get_mut(peer)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&PeerId, &KnownPeer)> {
        self.peers.iter()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.peers.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        self.peers.len()
    }

    pub(super) fn is_own(&self, peer: &PeerId) -> bool {
        self.peers.contains_key(peer) && !self.is_found(peer)
    }

    pub(super) fn is_found(&self, peer: &PeerId) -> bool {
        self.found.contains_key(peer)
    }

    pub(super) fn own_count(&self) -> usize {
        self.peers.len() - self.found.len()
    }

    pub(super) fn found_count(&self) -> usize {
        self.found.len()
    }
}

/// The user's own peers.
impl AddressBook {
    /// Adds an address from the settings. A peer's addresses are tried in the order of adding.
    pub(super) fn insert_own(&mut self, now: Instant, address: PeerAddress) {
        if !self.can_dial(address.address()) {
            return;
        }
        let peer = address.peer();
        self.known_good.insert(peer);
        let addresses = &mut self.peers.entry(peer).or_default().addresses;
        let is_new_peer = addresses.is_empty();
        if !addresses.contains(&address) {
            addresses.push(address);
        }
        if is_new_peer {
            self.schedule(peer, now, WaitReason::Retry);
        }
    }

    /// Adds a peer that the settings name by its node record.
    pub(super) fn insert_own_record(&mut self, now: Instant, record: &NodeRecord) {
        let peer = record.peer();
        let mut addresses = record.claims().addresses.clone();
        addresses.retain(|address| self.can_dial(address));
        let Some(first) = addresses.first() else { return };
        if !self.is_update(record) {
            return;
        }
        if !self.peers.contains_key(&peer) {
            self.insert_own(now, PeerAddress::new(first.clone(), peer));
        }
        self.apply_record(now, record, addresses);
    }

    /// Makes a peer one of the user's own, whether it is known or not, and has it tried at
    /// `address` next. An idle peer is due at once.
    pub(super) fn promote_to_own(&mut self, now: Instant, address: PeerAddress) {
        let peer = address.peer();
        let is_idle = self.get(&peer).is_none_or(KnownPeer::is_idle);
        self.has_unsaved_changes |= self.is_saved(&peer);
        self.found.remove(&peer);
        self.known_good.insert(peer);
        self.removed.retain(|removed| *removed != peer);

        let known = self.peers.entry(peer).or_default();
        known.addresses.retain(|other| *other != address);
        known.addresses.insert(0, address);
        known.addresses.truncate(MAX_OWN_ADDRESSES);
        known.origin = Origin::User;
        known.record = None;
        known.backoff.reset();
        if is_idle {
            known.last_profile = None;
            self.schedule(peer, now, WaitReason::Retry);
        }
    }

    /// Forgets a peer of either kind, and keeps discovery from adding it again. The peer must be
    /// idle.
    pub(super) fn remove(&mut self, peer: PeerId) {
        self.has_unsaved_changes |= self.is_saved(&peer);
        self.unschedule(peer);
        self.known_good.remove(&peer);
        self.found.remove(&peer);
        self.peers.remove(&peer);

        self.removed.retain(|removed| *removed != peer);
        self.removed.push_back(peer);
        if self.removed.len() > MAX_REMOVED {
            self.removed.pop_front();
        }
    }
}
