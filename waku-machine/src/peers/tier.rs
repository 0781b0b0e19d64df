//! Decides who comes first for a pool among peers that have worked equally well.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::time::Duration;

use super::book::AddressBook;
use super::connection::Connection;
use super::reputation::Rank;
use crate::boundary::ConnectionId;
use crate::peer_info::Service;

/// How much a peer is wanted in a pool for who it is. Lower is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tier {
    /// It is one of the user's own peers.
    Own,
    /// It is a found peer.
    Found,
    /// It is a found peer, and with it one network group would have every place in the pool.
    SameGroup,
}

/// The order in which found peers get the places that their network group may have. The fields are
/// compared in this order, and lower is better.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Precedence {
    rank: Rank,
    /// Members go first, so that none is replaced unless that makes the pool more diverse.
    is_outside_pool: bool,
    round_trip: Duration,
}

/// The tiers of the candidates for one pool.
#[derive(Debug)]
pub(super) struct Tiers {
    /// Every candidate that is not listed here is one of the user's own.
    of_found_peers: BTreeMap<ConnectionId, Tier>,
}

impl Tiers {
    /// Judges the `candidates` for the pool of `service`, which has `pool_size` places and now
    /// holds `members`.
    pub(super) fn assign<'a>(
        book: &AddressBook,
        service: Service,
        pool_size: usize,
        members: &[ConnectionId],
        candidates: impl Iterator<Item = &'a Connection>,
    ) -> Self {
        let mut found: Vec<_> = candidates.filter(|conn| book.is_found(&conn.peer)).collect();
        found.sort_by_key(|conn| Precedence {
            rank: conn.rank(service),
            is_outside_pool: !members.contains(&conn.id),
            round_trip: conn.round_trip(),
        });

        let mut of_found_peers = BTreeMap::new();
        let mut admitted = Vec::new();
        for conn in found {
            let same_group = book.count_same_group(&conn.peer, admitted.iter());
            let would_fill_the_pool = pool_size > 1 && same_group + 1 >= pool_size;
            if would_fill_the_pool {
                of_found_peers.insert(conn.id, Tier::SameGroup);
            } else {
                of_found_peers.insert(conn.id, Tier::Found);
                admitted.push(conn.peer);
            }
        }
        Self { of_found_peers }
    }

    pub(super) fn of(&self, candidate: ConnectionId) -> Tier {
        self.of_found_peers.get(&candidate).copied().unwrap_or(Tier::Own)
    }
}
