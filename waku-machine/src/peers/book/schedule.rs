//! Decides how long each peer waits for its next dial, and limits the rate of all dials.

use alloc::vec::Vec;
use core::time::Duration;

use fastrand::Rng;
use serde::{Deserialize, Serialize};
use waku_proto::{PeerAddress, PeerId};

use super::dial_rate::{DialLimit, RecentDials};
use super::{AddressBook, KnownPeer};
use crate::boundary::Identity;
use crate::peer_info::Origin;
use crate::peers::per_service::PerService;
use crate::peers::profile::Profile;
use crate::peers::timing::BackoffRange;
use crate::time::Instant;

/// The waits after a failure. The first is short, since most broken connections can be made again
/// at once. The longest is how late we may notice that a node is back.
pub(super) const RETRY_WAITS: BackoffRange =
    BackoffRange { first: Duration::from_millis(250), longest: Duration::from_secs(30) };
/// With no connection at all, the outage is probably ours and may end at any moment. Waits then
/// stay below this, or below a tenth of the outage so far if that is longer.
const LONGEST_WAIT_IN_SHORT_OUTAGE: Duration = Duration::from_secs(3);
/// The waits of a peer that we did not need. They are cut short when we do need it.
const SURPLUS_WAITS: BackoffRange = BackoffRange::from_secs(30, 600);
/// A node changes its cluster only when its operator sets it up anew, so these waits are long.
const OTHER_CLUSTER_WAITS: BackoffRange = BackoffRange::from_secs(600, 6 * 3600);
/// The first wait of a found peer that has not worked lately, while we are offline.
const FIRST_OFFLINE_WAIT_OF_FOUND_PEER: Duration = Duration::from_secs(1);
/// The waits of a found peer that has not worked lately, and fails while others work.
const PRESUMED_DEAD_WAITS: BackoffRange = BackoffRange::from_secs(10, 600);
/// A found peer is no longer known-good after this many failures in a row while others work. That
/// takes about a minute.
pub(super) const MAX_FAILURES_OF_KNOWN_GOOD_PEER: u32 = 8;
/// The limit on all dials, however many peers are known. The burst is as many as may be pending.
pub(super) const ALL_DIALS: DialLimit =
    DialLimit { burst: 16, interval: Duration::from_millis(250) };
/// The limit on the dials to one peer, however often its waits start again from the shortest. The burst
/// covers a short outage.
const DIALS_TO_ONE_PEER: DialLimit = DialLimit { burst: 8, interval: Duration::from_secs(3) };

/// Why a peer is waiting for its next dial. This decides which events cut the wait short.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::peers) enum WaitReason {
    /// Its last dial or connection has failed. A peer that is due at once, such as a new one, has
    /// this reason too.
    Retry,
    /// It is a found peer that has not worked lately, and it failed while other peers worked.
    PresumedDead,
    /// It worked, but we had no use for the connection.
    Surplus,
    /// It closed our connection to make room for another client at our address.
    Evicted,
    /// Its Metadata named another cluster than ours.
    OtherCluster,
}

/// The next dial to an idle peer.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct ScheduledDial {
    /// The peer is not dialled before this time.
    pub(super) at: Instant,
    pub(super) reason: WaitReason,
}

/// Where to dial, and as whom.
#[derive(Debug)]
pub(in crate::peers) struct Dial {
    pub(in crate::peers) address: PeerAddress,
    /// An earlier identity of ours to use again. Without one, the dial gets a new identity, unless
    /// the settings fix ours.
    pub(in crate::peers) identity: Option<Identity>,
}

/// Starting dials.
impl AddressBook {
    /// When the next of the user's own peers may be dialled.
    pub(in crate::peers) fn next_own_dial(&self) -> Option<Instant> {
        Some(self.own_dial_queue.next()?.max(self.next_dial_allowed_at()))
    }

    /// The one of the user's own peers that has been due for longest, if it may be dialled now.
    pub(in crate::peers) fn due_own_peer(&self, now: Instant) -> Option<PeerId> {
        self.own_dial_queue.first_due(now).filter(|_| self.next_dial_allowed_at() <= now)
    }

    /// Notes that `peer` is being dialled, and says how. The peer is not due again until
    /// [`Self::schedule_redial`].
    pub(in crate::peers) fn begin_dial(&mut self, now: Instant, peer: PeerId) -> Option<Dial> {
        self.recent_dials.add(now, ALL_DIALS);
        self.unschedule(peer);
        let known = self.peers.get_mut(&peer)?;
        known.recent_dials.add(now, DIALS_TO_ONE_PEER);
        let address = known.addresses.first()?.clone();
        Some(Dial { address, identity: known.reusable_identity.take() })
    }

    /// When `peer` may be dialled, unless it is connected or being dialled.
    pub(in crate::peers) fn next_dial_of(&self, peer: &PeerId) -> Option<Instant> {
        Some(self.get(peer)?.next_dial?.at.max(self.next_dial_allowed_at()))
    }

    /// Whether `peer` has failed at most once since it last worked. The failures of a found peer
    /// during our own outages do not count, since we may never have reached it in any other way.
    pub(in crate::peers) fn is_likely_up(&self, peer: &PeerId) -> bool {
        self.get(peer).is_some_and(|known| known.backoff.failures() <= 1)
            || self.found.get(peer).is_some_and(|found| found.online_backoff.failures() <= 1)
    }

    /// The found peers that have not worked yet but are likely to be up, and that at `now` are waiting for
    /// another try after a failure.
    pub(in crate::peers) fn awaiting_another_try(
        &self,
        now: Instant,
    ) -> impl Iterator<Item = &KnownPeer> {
        let waiting = self.iter().filter(move |(peer, known)| {
            let has_failed = [WaitReason::Retry, WaitReason::PresumedDead]
                .into_iter()
                .any(|reason| waits_beyond(known, reason, now));
            has_failed && !self.is_known_good(peer) && self.is_likely_up(peer)
        });
        waiting.map(|(_, known)| known)
    }

    /// From when the limit on the rate of dials allows another.
    pub(super) fn next_dial_allowed_at(&self) -> Instant {
        self.recent_dials.next_allowed_at(ALL_DIALS)
    }
}

/// Setting waits.
impl AddressBook {
    /// Makes `peer` due at exactly this time.
    pub(in crate::peers) fn schedule(&mut self, peer: PeerId, at: Instant, reason: WaitReason) {
        self.unschedule(peer);
        let Some(known) = self.peers.get_mut(&peer) else { return };
        known.next_dial = Some(ScheduledDial { at, reason });
        if known.origin == Origin::User {
            self.own_dial_queue.set(peer, at);
        }
    }

    pub(super) fn unschedule(&mut self, peer: PeerId) {
        self.own_dial_queue.cancel(&peer);
        if let Some(known) = self.peers.get_mut(&peer) {
            known.next_dial = None;
        }
    }

    /// Schedules the next dial of a peer whose connection or dial has ended. If no connection is
    /// ready, `offline_for` says for how long that has been so.
    pub(in crate::peers) fn schedule_redial(
        &mut self,
        now: Instant,
        rng: &mut Rng,
        peer: PeerId,
        reason: WaitReason,
        offline_for: Option<Duration>,
    ) {
        if reason == WaitReason::Retry
            && let Some(dial) = self.redial_of_found_peer(now, rng, peer, offline_for)
        {
            self.schedule_within_rate(peer, dial.at, dial.reason);
            return;
        }
        let waits = match (reason, offline_for) {
            (WaitReason::Retry, Some(outage)) => {
                let longest =
                    (outage / 10).clamp(LONGEST_WAIT_IN_SHORT_OUTAGE, RETRY_WAITS.longest);
                BackoffRange { longest, ..RETRY_WAITS }
            }
            (WaitReason::Retry | WaitReason::PresumedDead, _) => RETRY_WAITS,
            (WaitReason::Surplus | WaitReason::Evicted, _) => SURPLUS_WAITS,
            (WaitReason::OtherCluster, _) => OTHER_CLUSTER_WAITS,
        };
        let Some(known) = self.peers.get_mut(&peer) else { return };
        let wait = waits.next_wait(&mut known.backoff, rng);
        self.schedule_within_rate(peer, now + wait, reason);
    }

    /// Makes `peer` due at this time, or as soon after it as the limit on its redials allows.
    fn schedule_within_rate(&mut self, peer: PeerId, at: Instant, reason: WaitReason) {
        let Some(known) = self.get(&peer) else { return };
        let allowed_at = known.recent_dials.next_allowed_at(DIALS_TO_ONE_PEER);
        self.schedule(peer, at.max(allowed_at), reason);
    }

    /// The longest wait of a found peer that we cannot do without. However many are known, that costs
    /// about one dial a second.
    fn longest_urgent_wait(&self) -> Duration {
        Duration::from_secs(self.found_count() as u64).max(RETRY_WAITS.longest)
    }

    /// Counts the failure of a found peer, and returns its next dial. Returns `None` if the peer is
    /// to wait like one of the user's own: because it is one, or is known-good while we are
    /// offline.
    fn redial_of_found_peer(
        &mut self,
        now: Instant,
        rng: &mut Rng,
        peer: PeerId,
        offline_for: Option<Duration>,
    ) -> Option<ScheduledDial> {
        let is_offline = offline_for.is_some();
        let is_known_good = self.is_known_good(&peer);
        let offline_waits = BackoffRange {
            first: FIRST_OFFLINE_WAIT_OF_FOUND_PEER,
            longest: self.longest_urgent_wait(),
        };

        let found = self.found.get_mut(&peer)?;
        let known = self.peers.get_mut(&peer)?;
        // Whatever has reset the main backoff, such as a stable connection, resets this one too.
        if known.backoff.failures() == 0 {
            found.online_backoff.reset();
        }
        if is_offline && is_known_good {
            return None;
        }
        // This backoff counts every failure, also when its wait is not the one that is used.
        let offline_wait = offline_waits.next_wait(&mut known.backoff, rng);
        if is_offline {
            return Some(ScheduledDial { at: now + offline_wait, reason: WaitReason::Retry });
        }

        if !is_known_good {
            let wait = PRESUMED_DEAD_WAITS.next_wait(&mut found.online_backoff, rng);
            return Some(ScheduledDial { at: now + wait, reason: WaitReason::PresumedDead });
        }
        if found.online_backoff.failures() >= MAX_FAILURES_OF_KNOWN_GOOD_PEER {
            self.known_good.remove(&peer);
            self.has_unsaved_changes = true;
        }
        let waits = BackoffRange { first: RETRY_WAITS.first, ..PRESUMED_DEAD_WAITS };
        let wait = waits.next_wait(&mut found.online_backoff, rng);
        Some(ScheduledDial { at: now + wait, reason: WaitReason::Retry })
    }
}

/// Cutting waits short.
impl AddressBook {
    /// Makes every peer that waits for this reason due by `time`, which may lie in the future.
    pub(in crate::peers) fn bring_forward(&mut self, reason: WaitReason, time: Instant) {
        let waiting = self.iter().filter(|(_, known)| waits_beyond(known, reason, time));
        let peers: Vec<_> = waiting.map(|(peer, _)| *peer).collect();
        for peer in peers {
            self.schedule(peer, time, reason);
        }
    }

    /// The known-good peers that are not dialled only because we have no use for them.
    pub(in crate::peers) fn unused(
        &self,
        now: Instant,
    ) -> impl Iterator<Item = (&PeerId, &KnownPeer)> {
        self.known_good().filter(move |(_, known)| {
            known.next_dial.is_some_and(|dial| dial.reason == WaitReason::Surplus || dial.at < now)
        })
    }

    /// Makes `peer` due now, if it waits only because we had no use for it.
    pub(in crate::peers) fn recall_if_surplus(&mut self, now: Instant, peer: PeerId) {
        if self.get(&peer).is_some_and(|known| waits_beyond(known, WaitReason::Surplus, now)) {
            self.schedule(peer, now, WaitReason::Surplus);
        }
    }

    /// Makes the known-good peers that we dropped as surplus due by `time`, if what they offer
    /// `is_needed` and they will not be penalized then.
    pub(in crate::peers) fn bring_forward_surplus(
        &mut self,
        time: Instant,
        is_needed: impl Fn(&Profile) -> bool,
    ) {
        let needed = self.known_good().filter(|(_, known)| {
            waits_beyond(known, WaitReason::Surplus, time)
                && known.last_profile.as_ref().is_some_and(&is_needed)
                && !known.reputations.values().any(|it| it.rank(time).is_penalized())
        });
        let peers: Vec<_> = needed.map(|(peer, _)| *peer).collect();
        for peer in peers {
            self.schedule(peer, time, WaitReason::Surplus);
        }
    }

    /// Shortens the long waits of the found peers that keep failing, if they are needed. Those waits
    /// assume that other peers do the work meanwhile.
    pub(in crate::peers) fn bring_forward_failing(
        &mut self,
        now: Instant,
        is_needed: impl Fn(&KnownPeer) -> bool,
    ) {
        let time = now + self.longest_urgent_wait();
        for reason in [WaitReason::Retry, WaitReason::PresumedDead] {
            let waiting = self.iter().filter(|(_, known)| waits_beyond(known, reason, time));
            let needed = waiting.filter(|(_, known)| is_needed(known));
            for peer in needed.map(|(peer, _)| *peer).collect::<Vec<_>>() {
                self.schedule(peer, time, reason);
            }
        }
    }

    /// Of the known-good peers that have evicted us and whose offer `is_needed`, the one that is
    /// due first.
    pub(in crate::peers) fn first_evicting_peer(
        &self,
        is_needed: impl Fn(&Profile) -> bool,
    ) -> Option<PeerId> {
        let evicting = self.known_good().filter_map(|(peer, known)| {
            let dial = known.next_dial.filter(|dial| dial.reason == WaitReason::Evicted)?;
            let profile = known.last_profile.as_ref()?;
            is_needed(profile).then_some((dial.at, *peer))
        });
        evicting.min().map(|(_, peer)| peer)
    }

    /// Resets every peer's backoff and reputations, and makes every peer due that was not on
    /// another cluster.
    pub(in crate::peers) fn forget_failures(&mut self, now: Instant) {
        for known in self.peers.values_mut() {
            known.backoff.reset();
            known.recent_dials = RecentDials::default();
            known.reputations = PerService::default();
        }
        for reason in
            [WaitReason::Retry, WaitReason::PresumedDead, WaitReason::Surplus, WaitReason::Evicted]
        {
            self.bring_forward(reason, now);
        }
    }
}

/// Whether the peer waits for this reason, and is not due by `time`.
fn waits_beyond(known: &KnownPeer, reason: WaitReason, time: Instant) -> bool {
    known.next_dial.is_some_and(|dial| dial.reason == reason && dial.at > time)
}
