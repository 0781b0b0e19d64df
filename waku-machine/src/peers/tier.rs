//! Decides who comes first for a pool among peers that work equally well.

use alloc::vec::Vec;

use super::Connection;
use super::book::AddressBook;
use crate::boundary::ConnectionId;
use crate::peer_info::Service;

/// Lower is better.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tier {
    #[default]
    Own,
    Found,
    /// With it, one source or subnet would have every place.
    Crowding,
}

/// The tier of each candidate for a pool of `size`. Members are served first, so that nobody moves
/// unless it makes the pool more diverse.
pub(super) fn assign<'a>(
    book: &AddressBook,
    (service, size): (Service, usize),
    members: &[ConnectionId],
    candidates: impl Iterator<Item = &'a Connection>,
) -> Vec<(&'a Connection, Tier)> {
    let mut tiers: Vec<_> = candidates.map(|conn| (conn, Tier::Own)).collect();
    let mut found: Vec<_> =
        tiers.iter_mut().filter(|(conn, _)| book.kinship(&conn.peer).is_some()).collect();
    found.sort_by_key(|(it, _)| (it.rank(service), !members.contains(&it.id), it.round_trip()));
    let mut seated = Vec::new();
    for (conn, tier) in found {
        let crowds = size > 1 && book.count_kin(&conn.peer, seated.iter()) >= size - 1;
        *tier = if crowds { Tier::Crowding } else { Tier::Found };
        seated.extend((!crowds).then_some(conn.peer));
    }
    tiers
}
