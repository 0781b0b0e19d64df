//! What the tests of recovery share: Stores without a network, and readers in each of their states.

use alloc::vec::Vec;

use fastrand::Rng;
use waku_proto::store::{Entry, Response};
use waku_proto::{ContentTopic, PeerId, RequestId, Timestamp};

use super::member::Member;
use super::reader::Reader;
use super::stores::{PoolMember, Stores};
use crate::ids::FeedId;
use crate::properties::{at, hash, peer, wall};
use crate::receiving::coverage::Plan;

// The tests name peers by number.
pub(super) const A: u16 = 1;
pub(super) const B: u16 = 2;
pub(super) const C: u16 = 3;

pub(super) fn peers(numbers: &[u16]) -> Vec<PeerId> {
    numbers.iter().copied().map(peer).collect()
}

/// The Stores of a shard. All that are connected are in its pool.
#[derive(Debug, Default)]
pub(super) struct FakeStores {
    connected: Vec<PeerId>,
    /// These are known as Stores, and are not connected.
    absent: Vec<PeerId>,
    penalized: Vec<PeerId>,
    rate_limited: Vec<PeerId>,
    is_offline: bool,
}

impl FakeStores {
    /// We are online, even if the list is empty.
    pub(super) fn connected(numbers: &[u16]) -> Self {
        Self { connected: peers(numbers), ..Self::default() }
    }

    pub(super) fn offline() -> Self {
        Self { is_offline: true, ..Self::default() }
    }

    pub(super) fn with_absent(self, numbers: &[u16]) -> Self {
        Self { absent: peers(numbers), ..self }
    }

    pub(super) fn with_penalized(self, numbers: &[u16]) -> Self {
        Self { penalized: peers(numbers), ..self }
    }

    pub(super) fn with_rate_limited(self, numbers: &[u16]) -> Self {
        Self { rate_limited: peers(numbers), ..self }
    }
}

impl Stores for FakeStores {
    fn pool(&self) -> impl Iterator<Item = PoolMember> {
        let member = |&peer| PoolMember { peer, is_penalized: self.penalized.contains(&peer) };
        self.connected.iter().map(member)
    }

    fn pool_size(&self) -> usize {
        self.connected.len()
    }

    fn candidates(&self) -> impl Iterator<Item = PeerId> {
        self.connected.iter().chain(&self.absent).copied()
    }

    fn expects_more(&self) -> bool {
        false
    }

    fn is_connected(&self, peer: PeerId) -> bool {
        self.connected.contains(&peer)
    }

    fn is_rate_limited(&self, peer: PeerId) -> bool {
        self.rate_limited.contains(&peer)
    }

    fn are_all_penalized(&self) -> bool {
        self.pool().all(|store| store.is_penalized)
    }

    fn is_offline(&self) -> bool {
        self.is_offline
    }
}

/// A member of a routine comparison whose range starts at the second `from`.
pub(super) fn member(feed: FeedId, topic: ContentTopic, from: u64) -> Member {
    let plan = Plan {
        from: wall(from),
        needs_survey: false,
        suspected_from: None,
        uncompared_from: wall(from),
        too_old: None,
    };
    Member { feed, topic: Some(topic), plan, baseline: None }
}

/// A page that lists the hashes with these numbers, and has a cursor.
pub(super) fn page_with_more(numbers: &[u32]) -> Response {
    let entries = numbers.iter().map(|number| Entry::new(hash(*number), None)).collect();
    Response::page(RequestId::default(), entries, numbers.last().copied().map(hash))
}

/// Where the range of each reader below ends. It starts at second 0.
pub(super) fn end() -> Timestamp {
    wall(100)
}

/// A reader that has asked for nothing yet.
pub(super) fn unstarted(store: u16) -> Reader {
    Reader::new(peer(store), wall(0), end())
}

/// A reader whose Store has listed a message that we lack.
pub(super) fn in_page(store: u16) -> Reader {
    let mut reader = unstarted(store);
    reader.handle_page(&page_with_more(&[1])).unwrap();
    reader
}

/// A reader that has finished a page which ends at `second`.
pub(super) fn read_up_to(store: u16, second: u64) -> Reader {
    let mut reader = in_page(store);
    reader.review_page(at(0), |_| Some(wall(second)));
    reader
}

/// A reader whose Store has said that it has nothing in the range.
pub(super) fn done(store: u16) -> Reader {
    let mut reader = unstarted(store);
    reader.handle_page(&Response::page(RequestId::default(), Vec::new(), None)).unwrap();
    reader.review_page(at(0), |_| None);
    reader
}

/// A reader whose first request has failed.
pub(super) fn failing(store: u16) -> Reader {
    let mut reader = unstarted(store);
    reader.handle_failure(at(0), &mut Rng::with_seed(1));
    reader
}

/// A reader whose first request was answered with 429.
pub(super) fn rate_limited(store: u16) -> Reader {
    let mut reader = unstarted(store);
    reader.set_rate_limited(true);
    reader
}
