//! Decides who comes first for a pool among peers that work equally well.

use alloc::vec::Vec;

use super::book::AddressBook;
use super::{Link, Service};
use crate::boundary::ConnectionId;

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
    candidates: impl Iterator<Item = &'a Link>,
) -> Vec<(&'a Link, Tier)> {
    let mut tiers: Vec<_> = candidates.map(|link| (link, Tier::Own)).collect();
    let mut found: Vec<_> =
        tiers.iter_mut().filter(|(link, _)| book.kinship(&link.peer).is_some()).collect();
    found.sort_by_key(|(it, _)| (it.rank(service), !members.contains(&it.id), it.round_trip()));
    let mut seated = Vec::new();
    for (link, tier) in found {
        let crowds = size > 1 && book.count_kin(&link.peer, seated.iter()) >= size - 1;
        *tier = if crowds { Tier::Crowding } else { Tier::Found };
        seated.extend((!crowds).then_some(link.peer));
    }
    tiers
}
