//! Gathers the messages that are to be looked for in each Store, and asks for many in one request.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use waku_proto::PeerId;
use waku_proto::store::MAX_HASHES_PER_QUERY;

use crate::boundary::ConnectionId;
use crate::capacity::{Availability, Quota};
use crate::context::Context;
use crate::fetch;
use crate::ids::SendId;
use crate::peer_info::Service;
use crate::peers::{Connection, Peers};
use crate::request::{Purpose, StoreCheck};
use crate::time::{Instant, earliest};

/// How long a message waits for one Store's answer, beyond the time on the wire. The request itself
/// has far longer, and its answer still counts if it comes later.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);
/// The most that our own traffic on the link adds to that. It leaves time to ask another Store
/// before the message's timestamp is too old.
const MAX_TRAFFIC_DELAY: Duration = Duration::from_secs(8);

/// When a message that is looked for in `store` from now on should go on without the answer.
pub(super) fn answer_deadline(cx: &Context, store: &Connection) -> Instant {
    let traffic_delay = cx.capacity.delay(cx.now.mono, 0).min(MAX_TRAFFIC_DELAY);
    cx.now.mono + store.round_trip_bound() + traffic_delay + ANSWER_TIMEOUT
}

/// The checks that have not been sent yet, by the Store that they are for.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct StoreChecks {
    queues: BTreeMap<ConnectionId, CheckQueue>,
}

impl StoreChecks {
    pub(super) fn insert(&mut self, store: &Connection, check: StoreCheck) {
        self.queue_for(store).checks.push_back(check);
    }

    /// Takes back the checks of a request that was answered with 429. They keep their place.
    pub(super) fn put_back(&mut self, store: &Connection, checks: Vec<StoreCheck>) {
        let queue = self.queue_for(store);
        for check in checks.into_iter().rev() {
            queue.checks.push_front(check);
        }
    }

    /// Removes the checks whose Store has disconnected or no longer offers the service. Returns
    /// each with that Store.
    pub(super) fn take_orphans(&mut self, peers: &Peers) -> Vec<(PeerId, StoreCheck)> {
        let is_store = |id: ConnectionId| {
            peers.connection(id).is_some_and(|conn| conn.protocol(Service::Store).is_some())
        };
        let mut orphans = Vec::new();
        for (_, queue) in self.queues.extract_if(.., |id, _| !is_store(*id)) {
            orphans.extend(queue.checks.into_iter().map(|check| (queue.store, check)));
        }
        orphans
    }

    /// Sends each Store as many requests as it has room for, and drops the checks of messages for
    /// which `is_pending` is false. Returns the time at which a rate limit allows the next request.
    pub(super) fn send(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        is_pending: impl Fn(SendId) -> bool,
    ) -> Option<Instant> {
        let mut retry_at = None;
        for (id, queue) in &mut self.queues {
            if let Some(store) = peers.connection(*id)
                && !store.is_being_tested()
            {
                let paced_until = queue.send(cx, store, &is_pending);
                retry_at = earliest([retry_at, paced_until]);
            }
        }
        self.queues.retain(|_, queue| !queue.checks.is_empty());
        retry_at
    }

    fn queue_for(&mut self, store: &Connection) -> &mut CheckQueue {
        let empty = || CheckQueue { store: store.peer, checks: VecDeque::new() };
        self.queues.entry(store.id).or_insert_with(empty)
    }
}

/// The checks that wait for one Store, oldest first.
#[derive(Debug, Serialize, Deserialize)]
struct CheckQueue {
    store: PeerId,
    checks: VecDeque<StoreCheck>,
}

impl CheckQueue {
    /// As [`StoreChecks::send`], for one Store.
    fn send(
        &mut self,
        cx: &mut Context,
        store: &Connection,
        is_pending: &impl Fn(SendId) -> bool,
    ) -> Option<Instant> {
        while let Some(first) = self.checks.front() {
            if !is_pending(first.id) {
                self.checks.pop_front();
                continue;
            }
            // Until a stream is free, the pace that other requests set makes no difference.
            if cx.capacity.free_streams(store.id, Quota::Confirmation) == 0 {
                return None;
            }
            match cx.capacity.availability(cx.now.mono, store.id, Quota::Confirmation) {
                Availability::Ready => {}
                Availability::NoStream => return None,
                Availability::PacedUntil(time) => return Some(time),
            }
            let batch = self.take_batch(is_pending);
            let request = fetch::by_hash(batch.iter().map(|check| check.hash).collect());
            cx.ask_for_hashes(store, request, Purpose::Confirmation(batch));
        }
        None
    }

    /// Removes as many checks as fit in one request.
    fn take_batch(&mut self, is_pending: &impl Fn(SendId) -> bool) -> Vec<StoreCheck> {
        let mut batch = Vec::new();
        while batch.len() < MAX_HASHES_PER_QUERY
            && let Some(check) = self.checks.pop_front()
        {
            if is_pending(check.id) {
                batch.push(check);
            }
        }
        batch
    }
}

#[cfg(test)]
mod tests {
    use core::ops::Range;

    use waku_proto::{MessageHash, store};

    use super::*;
    use crate::properties::{hash, peer};
    use crate::sending::testing::{Fixture, config};

    fn check(number: u32) -> StoreCheck {
        StoreCheck { id: SendId(number.into()), hash: hash(number), round: 0 }
    }

    fn hashes(numbers: Range<u32>) -> Vec<MessageHash> {
        numbers.map(hash).collect()
    }

    /// The checks with these numbers, waiting for the Store of peer 1.
    fn waiting(fixture: &Fixture, numbers: Range<u32>) -> StoreChecks {
        let mut checks = StoreChecks::default();
        for number in numbers {
            checks.insert(fixture.conn(peer(1)), check(number));
        }
        checks
    }

    /// The hashes in each Store request that has left since the last call.
    fn asked(fixture: &mut Fixture) -> Vec<Vec<MessageHash>> {
        let requests = fixture.take_requests::<store::Request>();
        requests.into_iter().map(|request| request.hashes).collect()
    }

    #[test]
    fn store_gets_two_requests_of_fifty_hashes_at_a_time() {
        let mut fixture = Fixture::new(config(), &[10]);
        let mut checks = waiting(&fixture, 0..120);

        let (cx, peers) = fixture.parts();
        assert_eq!(checks.send(cx, peers, |_| true), None);

        assert_eq!(asked(&mut fixture), [hashes(0..50), hashes(50..100)]);
    }

    #[test]
    fn message_that_has_had_its_outcome_is_not_asked_for() {
        let mut fixture = Fixture::new(config(), &[10]);
        let mut checks = waiting(&fixture, 0..4);

        let (cx, peers) = fixture.parts();
        checks.send(cx, peers, |id| id == SendId(1) || id == SendId(2));

        assert_eq!(asked(&mut fixture), [hashes(1..3)]);
    }

    #[test]
    fn rate_limited_checks_wait_for_the_pace_and_keep_their_place() {
        let mut fixture = Fixture::new(config(), &[10]);
        let mut checks = waiting(&fixture, 2..4);
        let ready_at = fixture.rate_limit(peer(1), Quota::Confirmation);
        checks.put_back(fixture.conn(peer(1)), Vec::from([check(0), check(1)]));

        let (cx, peers) = fixture.parts();
        assert_eq!(checks.send(cx, peers, |_| true), Some(ready_at));
        cx.now.mono = ready_at;
        checks.send(cx, peers, |_| true);

        assert_eq!(asked(&mut fixture), [hashes(0..4)]);
    }

    #[test]
    fn checks_are_handed_back_when_their_store_is_gone() {
        let mut fixture = Fixture::new(config(), &[10]);
        let mut checks = waiting(&fixture, 7..8);
        assert!(checks.take_orphans(fixture.peers()).is_empty());

        fixture.disconnect(peer(1));

        let [(store, orphan)] = checks.take_orphans(fixture.peers())[..] else { panic!("not one") };
        assert_eq!(store, peer(1));
        assert_eq!(orphan.id, SendId(7));
    }
}
