//! Decides which of the peers that others tell us of are kept in the address book.
//!
//! Anyone can make up any number of node records. So no source and no subnet may fill the book, and
//! a newcomer replaces a peer from its own source or subnet before it replaces any other.

use alloc::collections::BTreeMap;
use alloc::vec;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::{Address, NodeRecord, PeerAddress, PeerId};

use super::schedule::ScheduledDial;
use super::{AddressBook, KnownPeer, WaitReason};
use crate::backoff::Backoff;
use crate::peer_info::Origin;
use crate::peers::locality::{NetworkGroup, Scope, Subnet};
use crate::time::Instant;

/// How many found peers the book holds. This is eight times as many as we can be connected to,
/// since most of them may be dead.
pub(super) const MAX_FOUND: usize = 256;
/// One source can fill a quarter of the book.
pub(in crate::peers) const MAX_PER_SOURCE: usize = 64;
/// One subnet can fill a sixteenth of the book.
pub(super) const MAX_PER_SUBNET: usize = 16;
/// How many addresses of one record are kept. Each costs a dial before a dead peer has been ruled
/// out.
const MAX_ADDRESSES: usize = 4;
/// What a peer has told us of itself outweighs its record for this long.
const PROFILE_LIFETIME: Duration = Duration::from_secs(3600);

/// Who has told us of a peer.
#[derive(Clone, Debug)]
pub(in crate::peers) struct Source {
    pub(in crate::peers) origin: Origin,
    /// Where the source is. All sources in one subnet count as one.
    pub(in crate::peers) subnet: Subnet,
    /// Whether it may have us dial private and loopback addresses.
    pub(in crate::peers) may_name_local_addresses: bool,
}

impl Source {
    fn may_name(&self, address: &Address) -> bool {
        match Scope::of(address) {
            Scope::Public => true,
            Scope::Local => self.may_name_local_addresses,
            Scope::Reserved => false,
        }
    }
}

/// What has become of a node record that was given to the book.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::peers) enum Admission {
    /// The peer is new, or the record has replaced an older one.
    Accepted,
    /// The book has the peer, and the record changes nothing.
    AlreadyKnown,
    /// The record has no address that we may dial, the application has removed the peer, or there
    /// is no room for it.
    Refused,
}

/// What is kept of a found peer, beyond what is kept of every peer.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Found {
    pub(super) group: NetworkGroup,
    /// When we first got its present record, or when it last connected if that is later.
    pub(super) last_seen: Instant,
    /// Counts its failures while we had other connections, which our own link cannot explain.
    pub(super) online_backoff: Backoff,
}

/// All that the book has of one found peer.
pub(super) struct FoundPeer<'a> {
    pub(super) id: PeerId,
    pub(super) known: &'a KnownPeer,
    pub(super) found: &'a Found,
}

/// Looking found peers up.
impl AddressBook {
    /// Returns `None` unless `peer` is a found one.
    pub(in crate::peers) fn network_group(&self, peer: &PeerId) -> Option<&NetworkGroup> {
        self.found.get(peer).map(|found| &found.group)
    }

    /// How many of `others` are in the same network group as `peer`. The user's own peers are in
    /// none.
    pub(in crate::peers) fn count_same_group<'a>(
        &self,
        peer: &PeerId,
        others: impl Iterator<Item = &'a PeerId>,
    ) -> usize {
        let Some(group) = self.network_group(peer) else { return 0 };
        let other_groups = others.filter_map(|other| self.network_group(other));
        other_groups.filter(|other| other.overlaps(group)).count()
    }

    /// Every found peer that has not worked yet, and has not failed except in our own outages.
    pub(in crate::peers) fn untried(&self) -> impl Iterator<Item = &KnownPeer> {
        self.found_peers()
            .filter(|peer| peer.found.online_backoff.failures() == 0)
            .map(|peer| peer.known)
            .filter(|known| known.last_profile.is_none())
    }

    /// The record that has exactly these bytes, if we have it. Its signature need not be checked
    /// again.
    pub(in crate::peers) fn find_record(&self, bytes: &[u8]) -> Option<&NodeRecord> {
        let mut records = self.found_peers().filter_map(|peer| peer.known.record.as_ref());
        records.find(|record| record.as_bytes() == bytes)
    }

    pub(super) fn found_peers(&self) -> impl Iterator<Item = FoundPeer<'_>> {
        self.found
            .iter()
            .filter_map(|(id, found)| Some(FoundPeer { id: *id, known: self.get(id)?, found }))
    }
}

/// Adding found peers.
impl AddressBook {
    /// Adds a fixed address of a preset. Such a peer is never forgotten to make room for another.
    pub(in crate::peers) fn insert_preset(&mut self, now: Instant, address: PeerAddress) {
        if !self.can_dial(address.address()) {
            return;
        }
        let peer = address.peer();
        if let Some(known) = self.peers.get_mut(&peer) {
            if known.origin == Origin::Preset && !known.addresses.contains(&address) {
                known.addresses.push(address);
            }
            return;
        }
        let subnet = Subnet::of(address.address());
        let group = NetworkGroup { source: subnet.clone(), subnets: vec![subnet] };
        self.insert_found(now, peer, Origin::Preset, group).addresses.push(address);
    }

    /// Takes a node record that `source` has given us, if it tells us something new and there is
    /// room.
    pub(in crate::peers) fn admit(
        &mut self,
        now: Instant,
        record: &NodeRecord,
        source: &Source,
    ) -> Admission {
        let peer = record.peer();
        if !self.is_update(record) {
            self.forget_outdated_profile(now, peer);
            return Admission::AlreadyKnown;
        }
        let is_allowed = |address: &&Address| self.can_dial(address) && source.may_name(address);
        let allowed = record.claims().addresses.iter().filter(is_allowed);
        let addresses: Vec<_> = allowed.take(MAX_ADDRESSES).cloned().collect();
        if addresses.is_empty() || self.removed.contains(&peer) {
            return Admission::Refused;
        }

        if !self.is_own(&peer) {
            // A peer goes on counting against the source that first named it.
            let first_source = self.network_group(&peer).map(|group| &group.source);
            let group = NetworkGroup {
                source: first_source.unwrap_or(&source.subnet).clone(),
                subnets: addresses.iter().map(Subnet::of).collect(),
            };
            let has_room = self.make_room(peer, &group);
            if !has_room {
                return Admission::Refused;
            }
            self.insert_found(now, peer, source.origin.clone(), group);
        }
        self.apply_record(now, record, addresses);
        Admission::Accepted
    }

    /// Whether `record` is of an unknown peer, or should replace what we have of a known one. An
    /// address that the user typed may be that of a proxy, so no record replaces it.
    pub(super) fn is_update(&self, record: &NodeRecord) -> bool {
        let Some(known) = self.get(&record.peer()) else { return true };
        match &known.record {
            Some(ours) => ours.claims().sequence < record.claims().sequence,
            None => known.origin != Origin::User,
        }
    }

    /// Lets the record of an idle found peer count again, if its profile is older than
    /// [`PROFILE_LIFETIME`].
    fn forget_outdated_profile(&mut self, now: Instant, peer: PeerId) {
        let Some(found) = self.found.get(&peer) else { return };
        let Some(known) = self.peers.get_mut(&peer) else { return };
        if known.is_idle() && found.last_seen + PROFILE_LIFETIME <= now {
            known.last_profile = None;
        }
    }

    /// Adds a found peer that is due at once. One that is known already only moves to `group`.
    fn insert_found(
        &mut self,
        now: Instant,
        peer: PeerId,
        origin: Origin,
        group: NetworkGroup,
    ) -> &mut KnownPeer {
        let online_backoff = self.found.get(&peer).map(|it| it.online_backoff).unwrap_or_default();
        self.found.insert(peer, Found { group, last_seen: now, online_backoff });
        self.peers.entry(peer).or_insert_with(|| KnownPeer {
            origin,
            next_dial: Some(ScheduledDial { at: now, reason: WaitReason::Retry }),
            ..KnownPeer::default()
        })
    }

    /// Replaces the record of a known peer. `addresses` are those in the record that we may dial. A
    /// peer that has moved is tried at once, however often it has failed at its old addresses.
    pub(super) fn apply_record(
        &mut self,
        now: Instant,
        record: &NodeRecord,
        addresses: Vec<Address>,
    ) {
        let peer = record.peer();
        self.has_unsaved_changes |= self.is_saved(&peer);
        let Some(known) = self.peers.get_mut(&peer) else { return };
        let addresses: Vec<_> =
            addresses.into_iter().map(|address| PeerAddress::new(address, peer)).collect();
        let has_moved = addresses.iter().any(|address| !known.addresses.contains(address));
        let is_idle = known.is_idle();

        known.addresses = addresses;
        known.record = Some(record.clone());
        if is_idle {
            // The record is newer than what the peer told us when we were connected.
            known.last_profile = None;
        }
        if has_moved {
            known.backoff.reset();
            if let Some(found) = self.found.get_mut(&peer) {
                found.online_backoff.reset();
            }
            if is_idle {
                self.schedule(peer, now, WaitReason::Retry);
            }
        }
    }
}

/// Making room. In these methods `is_in_set` picks a set of found peers by their network group.
impl AddressBook {
    /// Forgets a peer for each limit that `newcomer` would exceed. Returns false if one of the
    /// limits cannot be kept in that way.
    fn make_room(&mut self, newcomer: PeerId, group: &NetworkGroup) -> bool {
        let is_in_subnet = |other: &NetworkGroup| other.shares_subnet_with(group);
        if !self.make_room_in_set(newcomer, MAX_PER_SUBNET, is_in_subnet) {
            return false;
        }
        let has_same_source = |other: &NetworkGroup| other.source == group.source;
        if !self.make_room_in_set(newcomer, MAX_PER_SOURCE, has_same_source) {
            return false;
        }
        if self.found.len() < MAX_FOUND || self.is_found(&newcomer) {
            return true;
        }
        let Some(largest) = self.largest_source() else { return false };
        self.forget_worst(newcomer, |other| other.source == largest)
    }

    /// Returns true if the set has room for `newcomer`, if need be after forgetting one of its
    /// peers.
    fn make_room_in_set(
        &mut self,
        newcomer: PeerId,
        limit: usize,
        is_in_set: impl Fn(&NetworkGroup) -> bool,
    ) -> bool {
        let others = self.found.iter().filter(|(peer, _)| **peer != newcomer);
        let count = others.filter(|(_, found)| is_in_set(&found.group)).count();
        if count < limit {
            return true;
        }
        self.forget_worst(newcomer, is_in_set)
    }

    /// The source that has named the most replaceable peers.
    fn largest_source(&self) -> Option<Subnet> {
        let mut counts = BTreeMap::<&Subnet, usize>::new();
        for peer in self.replaceable_peers() {
            *counts.entry(&peer.found.group.source).or_default() += 1;
        }
        let (source, _) = counts.into_iter().max_by_key(|(_, count)| *count)?;
        Some(source.clone())
    }

    /// Forgets the peer of the set that has failed most often, and of those the one that was seen
    /// longest ago. Returns false if no peer of the set may be forgotten.
    fn forget_worst(
        &mut self,
        newcomer: PeerId,
        is_in_set: impl Fn(&NetworkGroup) -> bool,
    ) -> bool {
        let worst = self
            .replaceable_peers()
            .filter(|peer| peer.id != newcomer && is_in_set(&peer.found.group))
            .max_by_key(|peer| (peer.known.backoff.failures(), Reverse(peer.found.last_seen)));
        let Some(worst) = worst.map(|peer| peer.id) else { return false };
        self.found.remove(&worst);
        self.peers.remove(&worst);
        true
    }

    /// The found peers that may be forgotten to make room.
    fn replaceable_peers(&self) -> impl Iterator<Item = FoundPeer<'_>> {
        self.found_peers().filter(|peer| {
            peer.known.is_idle()
                && peer.known.origin != Origin::Preset
                && !self.is_known_good(&peer.id)
        })
    }
}
