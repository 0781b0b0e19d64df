//! Decides which of the peers that others tell us of are kept, and which is dialled next.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::time::Duration;

use fastrand::Rng;
use waku_proto::{Address, NodeRecord, PeerAddress, PeerId};

use super::{Absence, AddressBook, Entry, FIRST_WAIT, LONGEST_WAIT};
use crate::backoff::Backoff;
use crate::boundary::Identity;
use crate::peer_info::Origin;
use crate::peers::locality::{Scope, Subnet};
use crate::saved::SavedPeer;
use crate::time::Instant;

pub(in crate::peers) const CAPACITY: usize = 256;
pub(in crate::peers) const PER_SOURCE: usize = 64;
const PER_SUBNET: usize = 16;
const MAX_ADDRESSES: usize = 4;
/// Peers that have worked are safe from eviction, and are saved.
const MAX_PROVEN: usize = 32;
/// Failures in a row, over about a minute, after which a peer no longer counts as working.
const MAX_MISSES: u32 = 8;
/// For a peer that fails while others work.
const DEAD_WAITS: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(600));
/// What a peer told us of itself outweighs its record for this long.
const PROFILE_LIFETIME: Duration = Duration::from_secs(3600);

/// Who told us of a peer.
#[derive(Clone, Debug)]
pub(in crate::peers) struct Source {
    pub(in crate::peers) origin: Origin,
    /// Informants in one subnet are one source.
    pub(in crate::peers) subnet: Subnet,
    /// Whether it may send us to private and loopback addresses.
    pub(in crate::peers) is_local: bool,
}

/// Where a found peer is, and who told us. Peers that share either may have one owner.
#[derive(Clone, Debug)]
pub(in crate::peers) struct Kinship {
    source: Subnet,
    subnets: Vec<Subnet>,
}

impl Kinship {
    pub(in crate::peers) fn is_shared(&self, other: &Self) -> bool {
        self.source == other.source || self.subnets.iter().any(|it| other.subnets.contains(it))
    }
}

#[derive(Debug)]
pub(super) struct Found {
    kinship: Kinship,
    /// When it was first offered with this record, or last connected.
    last_heard: Instant,
    /// Failures while we had other connections.
    misses: Backoff,
}

/// What became of an offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::peers) enum Offer {
    Taken,
    Known,
    Refused,
}

impl AddressBook {
    /// Adds a node that the user has named by its record.
    pub(in crate::peers) fn insert_record(&mut self, now: Instant, record: &NodeRecord) {
        let peer = record.peer();
        let Some(first) = record.claims().addresses.first() else { return };
        if !self.entries.contains_key(&peer) {
            self.insert(now, PeerAddress::new(first.clone(), peer));
        } else if !self.is_news(record) {
            return;
        }
        self.adopt(now, record, record.claims().addresses.clone());
    }

    /// Adds a preset's fixed address, which is never evicted.
    pub(in crate::peers) fn insert_preset(&mut self, now: Instant, address: PeerAddress) {
        let (peer, subnet) = (address.peer(), Subnet::of(address.address()));
        if !self.entries.contains_key(&peer) {
            let kinship = Kinship { source: subnet.clone(), subnets: [subnet].into() };
            self.add(now, peer, Origin::Preset, kinship).addresses.push(address);
            self.schedule(peer, now, Absence::Failed);
        }
    }

    /// The record with exactly these bytes, which then need not be verified again.
    pub(in crate::peers) fn recognise(&self, bytes: &[u8]) -> Option<NodeRecord> {
        let mut records = self.found_entries().filter_map(|(_, entry, _)| entry.record.as_ref());
        records.find(|record| record.as_bytes() == bytes).cloned()
    }

    pub(in crate::peers) fn offer(
        &mut self,
        now: Instant,
        record: &NodeRecord,
        source: &Source,
    ) -> Offer {
        let peer = record.peer();
        if self.entries.contains_key(&peer) && !self.is_news(record) {
            if let (Some(entry), Some(found)) = (self.entries.get_mut(&peer), self.found.get(&peer))
                && found.last_heard + PROFILE_LIFETIME <= now
                && entry.waiting.is_some()
            {
                entry.profile = None;
            }
            return Offer::Known;
        }
        let is_allowed = |address: &&Address| match Scope::of(address) {
            Scope::Public => true,
            Scope::Local => source.is_local,
            Scope::Reserved => false,
        };
        let allowed = record.claims().addresses.iter().filter(is_allowed);
        let addresses: Vec<_> = allowed.take(MAX_ADDRESSES).cloned().collect();
        if addresses.is_empty() || self.removed.contains(&peer) {
            return Offer::Refused;
        }
        if self.get(&peer).is_none_or(|entry| entry.origin != Origin::User) {
            let subnets = addresses.iter().map(Subnet::of).collect();
            let source_subnet = self.kinship(&peer).map_or(&source.subnet, |it| &it.source).clone();
            let kinship = Kinship { source: source_subnet, subnets };
            if !self.make_room(peer, &kinship) {
                return Offer::Refused;
            }
            self.add(now, peer, source.origin.clone(), kinship);
        }
        self.adopt(now, record, addresses);
        Offer::Taken
    }

    /// An address that the user typed may be a proxy's, so no record replaces it.
    fn is_news(&self, record: &NodeRecord) -> bool {
        self.get(&record.peer()).is_none_or(|entry| match &entry.record {
            Some(known) => known.claims().sequence < record.claims().sequence,
            None => entry.origin != Origin::User,
        })
    }

    fn add(&mut self, now: Instant, peer: PeerId, origin: Origin, kinship: Kinship) -> &mut Entry {
        let misses = self.found.get(&peer).map(|found| found.misses).unwrap_or_default();
        self.found.insert(peer, Found { kinship, last_heard: now, misses });
        let waiting = Some((now, Absence::Failed));
        self.entries.entry(peer).or_insert_with(|| Entry { origin, waiting, ..Entry::default() })
    }

    /// A peer that has moved is tried at once, however it has failed at its old addresses.
    fn adopt(&mut self, now: Instant, record: &NodeRecord, addresses: Vec<Address>) {
        let peer = record.peer();
        let Some(entry) = self.entries.get_mut(&peer) else { return };
        let addresses: Vec<_> =
            addresses.into_iter().map(|it| PeerAddress::new(it, peer)).collect();
        let has_moved = addresses.iter().any(|address| !entry.addresses.contains(address));
        (entry.addresses, entry.record) = (addresses, Some(record.clone()));
        self.has_unsaved |= self.found.contains_key(&peer) && self.dependable.contains(&peer);
        let is_idle = entry.waiting.is_some();
        entry.profile.take_if(|_| is_idle);
        if has_moved {
            entry.backoff.reset();
            self.found.entry(peer).and_modify(|found| found.misses.reset());
            if is_idle {
                self.schedule(peer, now, Absence::Failed);
            }
        }
    }

    /// Evicts whom `peer` crowds out. At the overall cap that is one of the largest source.
    fn make_room(&mut self, peer: PeerId, kinship: &Kinship) -> bool {
        let is_neighbour =
            |other: &Kinship| other.subnets.iter().any(|it| kinship.subnets.contains(it));
        if !self.keep_below(PER_SUBNET, peer, is_neighbour)
            || !self.keep_below(PER_SOURCE, peer, |other| other.source == kinship.source)
        {
            return false;
        }
        if self.found.len() < CAPACITY || self.found.contains_key(&peer) {
            return true;
        }
        let mut sizes = BTreeMap::<_, usize>::new();
        for (_, _, found) in self.evictable() {
            *sizes.entry(&found.kinship.source).or_default() += 1;
        }
        let largest = sizes.into_iter().max_by_key(|(_, size)| *size).map(|(it, _)| it.clone());
        self.evict(peer, |other| Some(&other.source) == largest.as_ref())
    }

    fn keep_below(
        &mut self,
        cap: usize,
        newcomer: PeerId,
        is_in: impl Fn(&Kinship) -> bool,
    ) -> bool {
        let members =
            self.found.iter().filter(|(peer, it)| **peer != newcomer && is_in(&it.kinship));
        members.count() < cap || self.evict(newcomer, is_in)
    }

    fn evict(&mut self, newcomer: PeerId, is_in: impl Fn(&Kinship) -> bool) -> bool {
        let members =
            self.evictable().filter(|(peer, _, it)| *peer != newcomer && is_in(&it.kinship));
        let worst =
            members.max_by_key(|(_, entry, it)| (entry.backoff.failures(), Reverse(it.last_heard)));
        let Some((peer, ..)) = worst else { return false };
        self.found.remove(&peer);
        self.entries.remove(&peer);
        true
    }

    fn evictable(&self) -> impl Iterator<Item = (PeerId, &Entry, &Found)> {
        self.found_entries().filter(|(peer, entry, _)| {
            entry.waiting.is_some()
                && entry.origin != Origin::Preset
                && !self.dependable.contains(peer)
        })
    }

    fn found_entries(&self) -> impl Iterator<Item = (PeerId, &Entry, &Found)> {
        self.found.iter().filter_map(|(peer, found)| Some((*peer, self.get(peer)?, found)))
    }

    /// `None` for a peer of the user's own.
    pub(in crate::peers) fn kinship(&self, peer: &PeerId) -> Option<&Kinship> {
        self.found.get(peer).map(|found| &found.kinship)
    }

    /// How many of `others` may have one owner with `peer`. The user's own have no kin.
    pub(in crate::peers) fn count_kin<'a>(
        &self,
        peer: &PeerId,
        others: impl Iterator<Item = &'a PeerId>,
    ) -> usize {
        let Some(kinship) = self.kinship(peer) else { return 0 };
        others.filter_map(|other| self.kinship(other)).filter(|it| it.is_shared(kinship)).count()
    }

    pub(in crate::peers) fn found_count(&self) -> usize {
        self.found.len()
    }

    /// Every found peer that has neither worked nor failed yet.
    pub(in crate::peers) fn untried(&self) -> impl Iterator<Item = &Entry> {
        let entries = self.found_entries().map(|(_, entry, _)| entry);
        entries.filter(|entry| entry.profile.is_none() && entry.last_failure.is_none())
    }

    /// A peer has connected, and is on our cluster.
    pub(in crate::peers) fn prove(&mut self, now: Instant, peer: PeerId) {
        let Some(found) = self.found.get_mut(&peer) else { return };
        found.last_heard = now;
        self.has_unsaved |= self.dependable.insert(peer);
        let proven = || self.found_entries().filter(|(peer, ..)| self.dependable.contains(peer));
        if proven().count() > MAX_PROVEN
            && let Some((oldest, ..)) =
                proven().min_by_key(|(_, entry, it)| (entry.waiting.is_none(), it.last_heard))
        {
            self.dependable.remove(&oldest);
        }
    }

    /// The wait of a found peer that has failed, where it differs from that of the user's own.
    pub(super) fn found_wait(
        &mut self,
        rng: &mut Rng,
        peer: PeerId,
        is_offline: bool,
    ) -> Option<(Duration, Absence)> {
        let crowd = Duration::from_secs(self.found.len() as u64);
        let (found, entry) = (self.found.get_mut(&peer)?, self.entries.get_mut(&peer)?);
        let is_proven = self.dependable.contains(&peer);
        if entry.backoff.failures() == 0 {
            found.misses.reset();
        }
        if is_offline && is_proven {
            return None;
        }
        // However many are known, an outage of ours costs about a dial a second.
        let wait = entry.backoff.next(rng, 4 * FIRST_WAIT, crowd.max(LONGEST_WAIT));
        if is_offline {
            return Some((wait, Absence::Failed));
        }
        if is_proven && found.misses.failures() >= MAX_MISSES {
            self.has_unsaved |= self.dependable.remove(&peer);
        }
        let first = if is_proven { FIRST_WAIT } else { DEAD_WAITS.0 };
        let absence = if is_proven { Absence::Failed } else { Absence::Dead };
        Some((found.misses.next(rng, first, DEAD_WAITS.1), absence))
    }

    /// The best found peer to dial now, or else when there will be one. `crowding` rates a peer
    /// that is wanted at all, and lower is better.
    pub(in crate::peers) fn take_found(
        &mut self,
        now: Instant,
        crowding: impl Fn(&Entry, &Kinship) -> Option<usize>,
    ) -> Result<(PeerAddress, Option<Identity>), Option<Instant>> {
        let start = self.next_dial().max(now);
        let candidates = self.found_entries().filter_map(|(peer, entry, found)| {
            let (due, crowding) = (entry.waiting?.0.max(start), crowding(entry, &found.kinship)?);
            let is_unproven = !self.dependable.contains(&peer);
            let merit = (found.misses.failures(), crowding, is_unproven, entry.backoff.failures());
            // Ids can be ground, so the place among equals must not follow from them.
            let lot = Rng::with_seed(self.salt ^ tail(&peer)).u64(..);
            Some((due, merit, Reverse(found.last_heard), lot, peer))
        });
        match candidates.min() {
            Some((due, .., peer)) if due <= now => self.take(now, peer).ok_or(None),
            later => Err(later.map(|(due, ..)| due)),
        }
    }

    /// The peers that have worked, if that has changed since the last call.
    pub(in crate::peers) fn take_unsaved(&mut self) -> Option<Vec<SavedPeer>> {
        let saved = |(_, entry, _): (_, &Entry, _)| {
            let is_local = entry.addresses.iter().any(|it| Scope::of(it.address()) == Scope::Local);
            Some(SavedPeer { record: entry.record.clone()?, is_local })
        };
        core::mem::take(&mut self.has_unsaved).then(|| {
            let proven = self.found_entries().filter(|(peer, ..)| self.dependable.contains(peer));
            proven.filter_map(saved).collect()
        })
    }

    pub(in crate::peers) fn restore(&mut self, now: Instant, saved: Vec<SavedPeer>) {
        for SavedPeer { record, is_local } in saved {
            let Some(subnet) = record.claims().addresses.first().map(Subnet::of) else { continue };
            self.offer(now, &record, &Source { origin: Origin::Saved, subnet, is_local });
            self.prove(now, record.peer());
        }
        self.has_unsaved = false;
    }
}

fn tail(peer: &PeerId) -> u64 {
    peer.as_bytes().last_chunk().copied().map_or(0, u64::from_be_bytes)
}

#[cfg(test)]
mod tests;
