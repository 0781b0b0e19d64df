//! Gathers the messages that are to be looked for in each Store, and asks for many at once.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;

use waku_proto::store::MAX_HASHES_PER_QUERY;
use waku_proto::{MessageHash, PeerId};

use super::SendId;
use crate::boundary::ConnectionId;
use crate::capacity::{Availability, Quota};
use crate::context::Context;
use crate::fetch;
use crate::peers::{Link, Peers, Service};
use crate::request::Purpose;
use crate::time::{Instant, earliest};

/// One message in a request to a Store.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Checked {
    pub(super) id: SendId,
    pub(super) hash: MessageHash,
    /// Which of the message's rounds the check follows.
    pub(super) round: u32,
}

#[derive(Debug)]
struct Waiting {
    store: PeerId,
    checks: VecDeque<Checked>,
}

#[derive(Debug, Default)]
pub(super) struct StoreChecks(BTreeMap<ConnectionId, Waiting>);

impl StoreChecks {
    pub(super) fn insert(&mut self, link: &Link, checked: Checked) {
        self.waiting_for(link).push_back(checked);
    }

    /// Takes back checks that a rate limit has turned away. They keep their place.
    pub(super) fn put_back(&mut self, link: &Link, checks: Vec<Checked>) {
        let waiting = self.waiting_for(link);
        checks.into_iter().rev().for_each(|checked| waiting.push_front(checked));
    }

    /// The checks that wait for a Store that is gone, each with that Store.
    pub(super) fn take_orphans(&mut self, peers: &Peers) -> Vec<(PeerId, Checked)> {
        let is_gone = |connection: &ConnectionId, _: &mut Waiting| {
            peers.link(*connection).and_then(|link| link.protocol(Service::Store)).is_none()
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
        is_wanted: impl Fn(&Checked) -> bool,
    ) -> Option<Instant> {
        let mut next = None;
        self.0.retain(|connection, Waiting { checks, .. }| {
            while let Some(link) = peers.link(*connection).filter(|link| !link.is_in_doubt()) {
                while checks.pop_front_if(|checked| !is_wanted(checked)).is_some() {}
                if checks.is_empty() {
                    break;
                }
                match cx.capacity.availability(cx.now.mono, link.id, Quota::Lookup) {
                    Availability::Ready => {}
                    Availability::NoStream => break,
                    Availability::PacedUntil(at) => {
                        next = earliest([next, Some(at)]);
                        break;
                    }
                }
                let wanted = core::iter::from_fn(|| checks.pop_front()).filter(&is_wanted);
                ask(cx, link, wanted.take(MAX_HASHES_PER_QUERY).collect());
            }
            !checks.is_empty()
        });
        next
    }

    fn waiting_for(&mut self, link: &Link) -> &mut VecDeque<Checked> {
        let new = || Waiting { store: link.peer, checks: VecDeque::new() };
        &mut self.0.entry(link.id).or_insert_with(new).checks
    }
}

fn ask(cx: &mut Context, link: &Link, checks: Vec<Checked>) {
    let request = fetch::by_hash(checks.iter().map(|checked| checked.hash).collect());
    cx.ask_store(link, request, Purpose::Lookup(checks));
}
