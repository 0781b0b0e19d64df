//! Gathers the messages that are to be looked for in each Store, and asks for many at once.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;

use waku_proto::PeerId;
use waku_proto::store::MAX_HASHES_PER_QUERY;

use crate::boundary::ConnectionId;
use crate::capacity::{Availability, Quota};
use crate::context::Context;
use crate::fetch;
use crate::peer_info::Service;
use crate::peers::{Connection, Peers};
use crate::request::Purpose;
use crate::request::StoreCheck;
use crate::time::{Instant, earliest};

#[derive(Debug)]
struct Waiting {
    store: PeerId,
    checks: VecDeque<StoreCheck>,
}

#[derive(Debug, Default)]
pub(super) struct StoreChecks(BTreeMap<ConnectionId, Waiting>);

impl StoreChecks {
    pub(super) fn insert(&mut self, conn: &Connection, checked: StoreCheck) {
        self.waiting_for(conn).push_back(checked);
    }

    /// Takes back checks that a rate limit has turned away. They keep their place.
    pub(super) fn put_back(&mut self, conn: &Connection, checks: Vec<StoreCheck>) {
        let waiting = self.waiting_for(conn);
        checks.into_iter().rev().for_each(|checked| waiting.push_front(checked));
    }

    /// The checks that wait for a Store that is gone, each with that Store.
    pub(super) fn take_orphans(&mut self, peers: &Peers) -> Vec<(PeerId, StoreCheck)> {
        let is_gone = |connection: &ConnectionId, _: &mut Waiting| {
            peers.connection(*connection).and_then(|conn| conn.protocol(Service::Store)).is_none()
        };
        let mut orphans = Vec::new();
        for (_, Waiting { store, checks }) in self.0.extract_if(.., is_gone) {
            orphans.extend(checks.into_iter().map(|checked| (store, checked)));
        }
        orphans
    }

    /// Asks each Store as far as it has room, and returns when a rate limit lets more go.
    pub(super) fn send(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        is_wanted: impl Fn(&StoreCheck) -> bool,
    ) -> Option<Instant> {
        let mut next = None;
        self.0.retain(|connection, Waiting { checks, .. }| {
            while let Some(conn) =
                peers.connection(*connection).filter(|conn| !conn.is_being_tested())
            {
                while checks.pop_front_if(|checked| !is_wanted(checked)).is_some() {}
                if checks.is_empty() {
                    break;
                }
                match cx.capacity.availability(cx.now.mono, conn.id, Quota::Confirmation) {
                    Availability::Ready => {}
                    Availability::NoStream => break,
                    Availability::PacedUntil(at) => {
                        next = earliest([next, Some(at)]);
                        break;
                    }
                }
                let wanted = core::iter::from_fn(|| checks.pop_front()).filter(&is_wanted);
                ask(cx, conn, wanted.take(MAX_HASHES_PER_QUERY).collect());
            }
            !checks.is_empty()
        });
        next
    }

    fn waiting_for(&mut self, conn: &Connection) -> &mut VecDeque<StoreCheck> {
        let new = || Waiting { store: conn.peer, checks: VecDeque::new() };
        &mut self.0.entry(conn.id).or_insert_with(new).checks
    }
}

fn ask(cx: &mut Context, conn: &Connection, checks: Vec<StoreCheck>) {
    let request = fetch::by_hash(checks.iter().map(|checked| checked.hash).collect());
    cx.ask_store(conn, request, Purpose::Confirmation(checks));
}
