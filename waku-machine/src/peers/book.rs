//! Decides who is known, at which addresses, and when and as whom each may be dialled again.

pub(super) mod found;

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;
use core::time::Duration;

use fastrand::Rng;
use waku_proto::{NodeRecord, PeerAddress, PeerId};

use self::found::Found;
use super::connection::Profile;
use super::standing::Standing;
use crate::backoff::Backoff;
use crate::boundary::Identity;
use crate::peer_info::{Origin, PeerFailure};
use crate::time::Instant;

const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// With no connection at all, the outage is probably ours and may end at any moment. Waits then
/// stay below a tenth of its length, or this.
const OFFLINE_WAIT: Duration = Duration::from_secs(3);
const SURPLUS_WAITS: (Duration, Duration) = (Duration::from_secs(30), Duration::from_secs(600));
const OTHER_CLUSTER_WAITS: (Duration, Duration) =
    (Duration::from_secs(600), Duration::from_secs(6 * 3600));
/// However many peers are known, dials come at this pace once [`DIAL_BURST`] is used up.
const DIAL_INTERVAL: Duration = Duration::from_millis(250);
const DIAL_BURST: u32 = 16;
const MAX_REMOVED: usize = 1024;
/// For one peer of the user's. A further one pushes out the last.
const MAX_OWN_ADDRESSES: usize = 16;

/// Why a peer is not connected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Absence {
    Failed,
    /// It was found, has not worked lately, and failed while other peers worked.
    Dead,
    /// It worked, but we had enough connections.
    Surplus,
    /// It closed our connection to make room for another client at our address.
    Evicted,
    OtherCluster,
}

#[derive(Debug, Default)]
pub(super) struct Entry {
    /// The first is the one to dial.
    pub(super) addresses: Vec<PeerAddress>,
    pub(super) origin: Origin,
    /// The newest that we have seen.
    pub(super) record: Option<NodeRecord>,
    /// What it offered when last connected.
    pub(super) profile: Option<Profile>,
    /// That connection has failed, so the node may have restarted with another offer.
    pub(super) may_have_restarted: bool,
    pub(super) standings: [Standing; 3],
    pub(super) last_failure: Option<PeerFailure>,
    /// Set only when the peer is known to have let go of our last connection.
    pub(super) reusable_identity: Option<Identity>,
    /// Until then the peer may push into a dead connection of our only identity.
    pub(super) stale_connection_until: Instant,
    pub(super) backoff: Backoff,
    /// `None` while it is dialled or connected.
    waiting: Option<(Instant, Absence)>,
}

#[derive(Debug, Default)]
pub(super) struct AddressBook {
    entries: BTreeMap<PeerId, Entry>,
    /// Those entries that are not the user's own.
    found: BTreeMap<PeerId, Found>,
    /// The user's own, and those found peers that have worked.
    dependable: BTreeSet<PeerId>,
    has_unsaved: bool,
    /// Orders found peers that are equally good.
    pub(super) salt: u64,
    /// Of the user's own.
    due: BTreeSet<(Instant, PeerId)>,
    /// Runs ahead of the present by one interval for each recent dial.
    dial_clock: Instant,
    /// Peers that the application has removed, latest last. Discovery does not bring them back.
    removed: VecDeque<PeerId>,
}

impl AddressBook {
    pub(super) fn insert(&mut self, now: Instant, address: PeerAddress) {
        let peer = address.peer();
        self.dependable.insert(peer);
        let addresses = &mut self.entries.entry(peer).or_default().addresses;
        if !addresses.contains(&address) {
            addresses.push(address);
            if addresses.len() == 1 {
                self.schedule(peer, now, Absence::Failed);
            }
        }
    }

    /// Makes a peer the user's own, whether it is known or not, and has it tried at `address` next.
    pub(super) fn claim(&mut self, now: Instant, address: PeerAddress) {
        let peer = address.peer();
        self.removed.retain(|removed| *removed != peer);
        let is_idle = self.entries.get(&peer).is_none_or(|entry| entry.waiting.is_some());
        self.has_unsaved |= self.found.remove(&peer).is_some() && self.dependable.contains(&peer);
        self.dependable.insert(peer);
        let entry = self.entries.entry(peer).or_default();
        entry.addresses.retain(|known| *known != address);
        entry.addresses.insert(0, address);
        entry.addresses.truncate(MAX_OWN_ADDRESSES);
        (entry.origin, entry.record) = (Origin::User, None);
        entry.backoff.reset();
        if is_idle {
            entry.profile = None;
            self.schedule(peer, now, Absence::Failed);
        }
    }

    /// Forgets a peer that is neither connected nor being dialled.
    pub(super) fn remove(&mut self, peer: PeerId) {
        self.has_unsaved |= self.dependable.remove(&peer) & self.found.remove(&peer).is_some();
        if let Some((at, _)) = self.entries.remove(&peer).and_then(|entry| entry.waiting) {
            self.due.remove(&(at, peer));
        }
        self.removed.retain(|removed| *removed != peer);
        self.removed.push_back(peer);
        if self.removed.len() > MAX_REMOVED {
            self.removed.pop_front();
        }
    }

    /// Forgets every failure, and makes every peer due that was not on another cluster.
    pub(super) fn pardon(&mut self, now: Instant) {
        for entry in self.entries.values_mut() {
            (entry.backoff, entry.standings) = Default::default();
        }
        for absence in [Absence::Failed, Absence::Dead, Absence::Surplus, Absence::Evicted] {
            self.hurry(now, absence);
        }
    }

    pub(super) fn own_count(&self) -> usize {
        self.entries.len() - self.found.len()
    }

    pub(super) fn get(&self, peer: &PeerId) -> Option<&Entry> {
        self.entries.get(peer)
    }

    pub(super) fn get_mut(&mut self, peer: &PeerId) -> Option<&mut Entry> {
        self.entries.get_mut(peer)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&PeerId, &Entry)> {
        self.entries.iter()
    }

    pub(super) fn is_dependable(&self, peer: &PeerId) -> bool {
        self.dependable.contains(peer)
    }

    pub(super) fn dependable(&self) -> impl Iterator<Item = (&PeerId, &Entry)> {
        self.dependable.iter().filter_map(|peer| self.entries.get_key_value(peer))
    }

    /// The next of the user's peers to dial, if one is due. It is not offered again until
    /// [`Self::release`].
    pub(super) fn take_due(&mut self, now: Instant) -> Option<(PeerAddress, Option<Identity>)> {
        self.poll_timeout().filter(|due| *due <= now)?;
        let (_, peer) = self.due.pop_first()?;
        self.take(now, peer)
    }

    fn take(&mut self, now: Instant, peer: PeerId) -> Option<(PeerAddress, Option<Identity>)> {
        self.dial_clock = self.dial_clock.max(now) + DIAL_INTERVAL;
        let entry = self.entries.get_mut(&peer)?;
        entry.waiting = None;
        Some((entry.addresses.first()?.clone(), entry.reusable_identity.take()))
    }

    /// Schedules the next dial of a peer whose connection has ended.
    pub(super) fn release(
        &mut self,
        now: Instant,
        rng: &mut Rng,
        peer: PeerId,
        absence: Absence,
        offline_for: Option<Duration>,
    ) {
        if absence == Absence::Failed
            && let Some((wait, absence)) = self.found_wait(rng, peer, offline_for.is_some())
        {
            return self.schedule(peer, now + wait, absence);
        }
        let Some(entry) = self.entries.get_mut(&peer) else { return };
        let (first, cap) = match (absence, offline_for) {
            (Absence::Failed, Some(time)) => {
                (FIRST_WAIT, (time / 10).clamp(OFFLINE_WAIT, LONGEST_WAIT))
            }
            (Absence::Failed | Absence::Dead, _) => (FIRST_WAIT, LONGEST_WAIT),
            (Absence::Surplus | Absence::Evicted, _) => SURPLUS_WAITS,
            (Absence::OtherCluster, _) => OTHER_CLUSTER_WAITS,
        };
        let wait = entry.backoff.next(rng, first, cap);
        self.schedule(peer, now + wait, absence);
    }

    /// Makes every peer that is absent for this reason due by `now`, which may lie ahead.
    pub(super) fn hurry(&mut self, now: Instant, reason: Absence) {
        let is_late =
            |entry: &Entry| entry.waiting.is_some_and(|(at, why)| at > now && why == reason);
        let late = self.entries.iter().filter(|(_, entry)| is_late(entry));
        for peer in late.map(|(peer, _)| *peer).collect::<Vec<_>>() {
            self.schedule(peer, now, reason);
        }
    }

    /// Makes the peers that were dropped as surplus due by `time`, if their offer `is_wanted` and they
    /// have done nothing wrong lately.
    pub(super) fn recall_surplus(&mut self, time: Instant, is_wanted: impl Fn(&Profile) -> bool) {
        let is_recalled = |entry: &Entry| {
            entry.waiting.is_some_and(|(due, why)| due > time && why == Absence::Surplus)
                && entry.profile.as_ref().is_some_and(&is_wanted)
                && entry.standings.iter().all(|it| it.rank(time).penalized_at.is_none())
        };
        let recalled = self.dependable().filter(|(_, entry)| is_recalled(entry));
        for peer in recalled.map(|(peer, _)| *peer).collect::<Vec<_>>() {
            self.schedule(peer, time, Absence::Surplus);
        }
    }

    /// Of the peers that have evicted us and whose offer `is_wanted`, the one that is due first.
    pub(super) fn next_evicted(&self, is_wanted: impl Fn(&Profile) -> bool) -> Option<PeerId> {
        let evicted = self.dependable().filter_map(|(peer, entry)| match entry.waiting {
            Some((due, Absence::Evicted)) if is_wanted(entry.profile.as_ref()?) => {
                Some((due, *peer))
            }
            _ => None,
        });
        evicted.min().map(|(_, peer)| peer)
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.due.first().map(|(due, _)| self.next_dial().max(*due))
    }

    fn next_dial(&self) -> Instant {
        let ahead = self.dial_clock.since(Instant::ZERO);
        Instant::ZERO + ahead.saturating_sub(DIAL_INTERVAL * (DIAL_BURST - 1))
    }

    pub(super) fn schedule(&mut self, peer: PeerId, at: Instant, absence: Absence) {
        let Some(entry) = self.entries.get_mut(&peer) else { return };
        if let Some((old, _)) = entry.waiting.replace((at, absence)) {
            self.due.remove(&(old, peer));
        }
        if entry.origin == Origin::User {
            self.due.insert((at, peer));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn book(peers: u8) -> AddressBook {
        let mut book = AddressBook::default();
        for number in 0..peers {
            let peer = PeerId::from_bytes(&[0, 1, number]).unwrap();
            book.insert(Instant::ZERO, PeerAddress::new("/dns/a/tcp/1".parse().unwrap(), peer));
        }
        book
    }

    #[test]
    fn redials_never_stop_and_never_wait_long() {
        let (mut book, mut rng, mut now) = (book(1), Rng::with_seed(1), Instant::ZERO);
        for _ in 0..100 {
            let (address, _) = book.take_due(now).unwrap();
            assert_eq!(book.poll_timeout(), None);
            book.release(now, &mut rng, address.peer(), Absence::Failed, None);
            let due = book.poll_timeout().unwrap();
            assert!((FIRST_WAIT / 2..=LONGEST_WAIT).contains(&due.since(now)));
            now = due;
        }
    }

    #[test]
    fn many_peers_are_dialled_at_a_bounded_pace() {
        let mut book = book(100);
        let burst = core::iter::from_fn(|| book.take_due(Instant::ZERO)).count();
        assert_eq!(burst, DIAL_BURST as usize);
        assert_eq!(book.poll_timeout(), Some(Instant::ZERO + DIAL_INTERVAL));
    }
}
