//! Decides which found peer is the best one to dial next.

use core::cmp::Reverse;

use fastrand::Rng;
use waku_proto::PeerId;

use super::{AddressBook, KnownPeer};
use crate::peers::locality::NetworkGroup;
use crate::peers::timing::Next;
use crate::time::Instant;

/// The order in which found peers are dialled. The fields are compared in this order, and lower
/// comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct DialOrder {
    /// When it may be dialled. This is the same for all peers that may be dialled now.
    due: Instant,
    /// How often in a row it has failed while other peers worked.
    online_failures: u32,
    /// How many of our connections go to its network group already.
    same_group: usize,
    is_not_known_good: bool,
    /// How often in a row it has failed, including during our own outages.
    all_failures: u32,
    last_seen: Reverse<Instant>,
    /// Anyone can generate keys until the id sorts first, so ties are not decided by the id alone.
    lottery: u64,
    peer: PeerId,
}

impl AddressBook {
    /// The best found peer to dial now, or else when there will be one.
    ///
    /// `same_group_if_wanted` returns `None` for a peer that is not wanted. For any other it
    /// returns how many of our connections go to the same network group.
    pub(in crate::peers) fn best_found_peer(
        &self,
        now: Instant,
        same_group_if_wanted: impl Fn(&KnownPeer, &NetworkGroup) -> Option<usize>,
    ) -> Next<PeerId> {
        let earliest_dial = self.next_dial_allowed_at().max(now);
        let candidates = self.found_peers().filter_map(|peer| {
            Some(DialOrder {
                due: peer.known.next_dial?.at.max(earliest_dial),
                online_failures: peer.found.online_backoff.failures(),
                same_group: same_group_if_wanted(peer.known, &peer.found.group)?,
                is_not_known_good: !self.is_known_good(&peer.id),
                all_failures: peer.known.backoff.failures(),
                last_seen: Reverse(peer.found.last_seen),
                lottery: self.lottery_number(&peer.id),
                peer: peer.id,
            })
        });
        match candidates.min() {
            Some(best) if best.due <= now => Next::Now(best.peer),
            Some(best) => Next::At(best.due),
            None => Next::Nothing,
        }
    }

    /// A number that is always the same for `peer` in this book, and that the peer cannot foresee.
    fn lottery_number(&self, peer: &PeerId) -> u64 {
        let end_of_id = peer.as_bytes().last_chunk().copied().map_or(0, u64::from_be_bytes);
        Rng::with_seed(self.salt ^ end_of_id).u64(..)
    }
}
