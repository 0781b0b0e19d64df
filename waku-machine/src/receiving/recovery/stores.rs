//! Decides how many Stores a task reads, and which.
//!
//! One Store is not enough, because a node that has been restarted has holes in its archive and
//! answers 200 all the same.

use alloc::vec::Vec;

use waku_proto::{PeerId, PubsubTopic, Timestamp};

use super::member::Reason;
use super::reader::Reader;
use crate::capacity::Quota;
use crate::context::Context;
use crate::ids::RecoveryId;
use crate::peer_info::Service;
use crate::peers::{Peers, STORE_POOL_SIZE};

/// How many Stores a routine comparison asks, so that it costs no more than two requests a minute.
pub(super) const ROUTINE_STORES: usize = 2;
/// How many Stores one task tries in all. It bounds the work while one after another fails.
const MAX_READERS: usize = 8;

/// What recovery needs to know about the Stores of one shard. Its tests have a stand-in for this.
pub(super) trait Stores {
    /// The connected Stores that are in the shard's pool.
    fn pool(&self) -> impl Iterator<Item = PoolMember>;

    fn pool_size(&self) -> usize;

    /// Every known peer that is a Store for the shard or may be one, connected or not.
    fn candidates(&self) -> impl Iterator<Item = PeerId>;

    /// Whether a search or a dial is likely to bring a Store that may not be a candidate yet.
    fn expects_more(&self) -> bool;

    /// Whether `peer` is connected, and is a Store for the shard.
    fn is_connected(&self, peer: PeerId) -> bool;

    /// Whether `peer` is connected, and its rate limit sets the pace of our requests.
    fn is_rate_limited(&self, peer: PeerId) -> bool;

    /// Whether every connected Store is penalized, in the pool or not.
    fn are_all_penalized(&self) -> bool;

    /// Whether we have no connection at all, to a Store or to any other peer.
    fn is_offline(&self) -> bool;

    fn has_candidate(&self) -> bool {
        self.candidates().next().is_some()
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct PoolMember {
    pub(super) peer: PeerId,
    pub(super) is_penalized: bool,
}

/// The Stores of one shard, as the peers know them at present.
#[derive(Debug)]
pub(super) struct ShardStores<'a> {
    cx: &'a Context,
    peers: &'a Peers,
    shard: &'a PubsubTopic,
}

impl<'a> ShardStores<'a> {
    pub(super) fn new(cx: &'a Context, peers: &'a Peers, shard: &'a PubsubTopic) -> Self {
        Self { cx, peers, shard }
    }
}

impl Stores for ShardStores<'_> {
    fn pool(&self) -> impl Iterator<Item = PoolMember> {
        let ids = self.peers.pool(self.shard, Service::Store).iter();
        ids.filter_map(|id| self.peers.connection(*id)).map(|conn| PoolMember {
            peer: conn.peer,
            is_penalized: conn.is_penalized(Service::Store),
        })
    }

    fn pool_size(&self) -> usize {
        self.peers.pool(self.shard, Service::Store).len()
    }

    fn candidates(&self) -> impl Iterator<Item = PeerId> {
        self.peers.candidates(self.shard, Service::Store).copied()
    }

    fn expects_more(&self) -> bool {
        self.peers.expects_more_stores(self.shard)
    }

    fn is_connected(&self, peer: PeerId) -> bool {
        self.peers.store(self.shard, &peer).is_some()
    }

    fn is_rate_limited(&self, peer: PeerId) -> bool {
        let Some(conn) = self.peers.store(self.shard, &peer) else { return false };
        self.cx.capacity.is_rate_limited(self.cx.now.mono, conn.id, Quota::Recovery)
    }

    fn are_all_penalized(&self) -> bool {
        self.peers.serving(self.shard, Service::Store).all(|conn| conn.is_penalized(Service::Store))
    }

    fn is_offline(&self) -> bool {
        self.peers.is_offline()
    }
}

/// How many Stores a task should read to their end. A routine comparison makes do with those that
/// are connected. For a suspected gap, known Stores that are away are counted too, and so waited
/// for. So are those that are still being found.
pub(super) fn wanted_count(reason: Reason, stores: &impl Stores) -> usize {
    match reason {
        Reason::Routine => stores.pool_size().clamp(1, ROUTINE_STORES),
        Reason::SuspectedGap if stores.expects_more() => STORE_POOL_SIZE,
        Reason::SuspectedGap => stores.candidates().take(STORE_POOL_SIZE).count(),
    }
}

/// The Stores that `task` should begin to read, so that `wanted` of them are done or doing well.
/// A reader that is in trouble is not dropped, but it gets a stand-in.
pub(super) fn choose(
    task: RecoveryId,
    stores: &impl Stores,
    readers: &[Reader],
    wanted: usize,
    end: Timestamp,
) -> Vec<PeerId> {
    let healthy = readers.iter().filter(|reader| reader.is_done(end) || is_working(stores, reader));
    let vacancies = wanted.saturating_sub(healthy.count()).min(MAX_READERS - readers.len());
    if vacancies == 0 {
        return Vec::new();
    }

    let is_unused = |store: &PoolMember| readers.iter().all(|reader| reader.peer() != store.peer);
    let mut unused: Vec<_> = stores.pool().filter(is_unused).collect();
    if unused.is_empty() {
        return Vec::new();
    }
    // Each task starts one place further on, so that the Stores take turns.
    let first = task.0 % unused.len() as u64;
    unused.rotate_left(first as usize);
    unused.sort_by_key(|store| store.is_penalized);
    unused.into_iter().take(vacancies).map(|store| store.peer).collect()
}

/// Whether a reader's Store is connected, and is neither failing nor refusing its requests.
pub(super) fn is_working(stores: &impl Stores, reader: &Reader) -> bool {
    !reader.is_failing() && !reader.was_rate_limited() && stores.is_connected(reader.peer())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::receiving::recovery::testing::{
        A, B, C, FakeStores, done, end, failing, peers, rate_limited, unstarted,
    };

    fn chosen(stores: &FakeStores, readers: &[Reader], wanted: usize) -> Vec<PeerId> {
        choose(RecoveryId(0), stores, readers, wanted, end())
    }

    #[test]
    fn suspected_gap_wants_three_stores_even_if_some_are_away() {
        let stores = FakeStores::connected(&[A]).with_absent(&[B, C, 4, 5]);

        assert_eq!(wanted_count(Reason::SuspectedGap, &stores), 3);
        assert_eq!(wanted_count(Reason::SuspectedGap, &FakeStores::connected(&[A, B])), 2);
    }

    #[test]
    fn routine_comparison_wants_two_stores_if_they_are_connected() {
        let one_connected = FakeStores::connected(&[A]).with_absent(&[B]);

        assert_eq!(wanted_count(Reason::Routine, &FakeStores::connected(&[A, B, C])), 2);
        assert_eq!(wanted_count(Reason::Routine, &one_connected), 1);
        assert_eq!(wanted_count(Reason::Routine, &FakeStores::connected(&[])), 1);
    }

    #[test]
    fn stores_take_turns_from_one_task_to_the_next() {
        let stores = FakeStores::connected(&[A, B, C]);

        let turns = [0, 1, 2].map(|task| choose(RecoveryId(task), &stores, &[], 2, end()));

        assert_eq!(turns, [peers(&[A, B]), peers(&[B, C]), peers(&[C, A])]);
    }

    #[test]
    fn penalized_store_is_chosen_last() {
        let stores = FakeStores::connected(&[A, B, C]).with_penalized(&[A]);

        assert_eq!(chosen(&stores, &[], 2), peers(&[B, C]));
        assert_eq!(chosen(&stores, &[], 3), peers(&[B, C, A]));
    }

    #[test]
    fn store_that_fails_or_refuses_or_is_away_gets_a_stand_in() {
        let stores = FakeStores::connected(&[A, B, C]);
        assert_eq!(chosen(&stores, &[unstarted(A), unstarted(B)], 2), []);
        assert_eq!(chosen(&stores, &[failing(A), unstarted(B)], 2), peers(&[C]));
        assert_eq!(chosen(&stores, &[rate_limited(A), unstarted(B)], 2), peers(&[C]));

        let stores = FakeStores::connected(&[B, C]).with_absent(&[A]);
        assert_eq!(chosen(&stores, &[unstarted(A), unstarted(B)], 2), peers(&[C]));
    }

    #[test]
    fn store_that_leaves_after_answering_in_full_needs_no_stand_in() {
        let stores = FakeStores::connected(&[B, C]).with_absent(&[A]);

        assert_eq!(chosen(&stores, &[done(A), unstarted(B)], 2), []);
    }

    #[test]
    fn task_tries_no_more_than_eight_stores() {
        let stores = FakeStores::connected(&[A, B, C]);
        let seven_failures: Vec<_> = (10..17).map(failing).collect();

        assert_eq!(chosen(&stores, &seven_failures, 3), peers(&[A]));
    }
}
