//! Fetches messages by their hashes. A batch goes to one Store after another, until it is found or
//! all have answered.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use waku_proto::store::MAX_HASHES_PER_QUERY;
use waku_proto::{MessageHash, PeerId};

use super::part::{Effect, FIRST_RETRY, LONGEST_RETRY, Ready};
use super::scope::Scope;
use crate::backoff::Backoff;
use crate::capacity::{Quota, Waiting};
use crate::context::Context;
use crate::fetch;
use crate::page_size::PageSizer;
use crate::peer_info::{PeerFailure, Service};
use crate::peers::{Connection, Peers};
use crate::request::Reply;
use crate::time::Instant;

#[derive(Debug, Default)]
pub(super) struct HashLookup {
    rest: Vec<MessageHash>,
    batch: Vec<MessageHash>,
    /// The Stores that lack what is left of the batch.
    answered: Vec<PeerId>,
    /// How many bodies the request in flight allows.
    asked: Option<usize>,
    sizer: PageSizer,
    retry_at: Instant,
    backoff: Backoff,
}

impl HashLookup {
    pub(super) fn new(hashes: &[MessageHash]) -> Self {
        Self { rest: BTreeSet::from_iter(hashes).into_iter().copied().collect(), ..Self::default() }
    }

    pub(super) fn is_done(&self) -> bool {
        self.rest.is_empty() && self.batch.is_empty()
    }

    pub(super) fn is_busy(&self) -> bool {
        self.asked.is_some()
    }

    /// Leaves out the rest of the batch once a Store has answered for it, and no other is worth
    /// waiting for. Returns true if so.
    pub(super) fn skip_absent(&mut self, peers: &Peers, scope: &Scope, is_late: bool) -> bool {
        let is_left = |conn: &Connection| {
            !self.answered.contains(&conn.peer) && !conn.is_penalized(Service::Store)
        };
        let may_find_more = scope.stores(peers).into_iter().any(is_left)
            || scope.only_peer.is_none() && peers.is_making_first_dials();
        let is_absent = !self.is_busy() && !self.answered.is_empty() && (is_late || !may_find_more);
        if is_absent {
            self.batch.clear();
            self.answered.clear();
        }
        is_absent
    }

    pub(super) fn ask(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        scope: &Scope,
        waiting: &mut Waiting,
    ) {
        let now = cx.now.mono;
        if self.is_busy() {
            return;
        }
        if now < self.retry_at {
            return waiting.wake_at(self.retry_at);
        }
        if self.batch.is_empty() {
            self.answered.clear();
            self.batch = self.rest.split_off(self.rest.len().saturating_sub(MAX_HASHES_PER_QUERY));
        }
        let is_usable = |conn: &&Connection| {
            !conn.is_being_tested()
                && !self.answered.contains(&conn.peer)
                && waiting.for_node(now, &cx.capacity, conn.id, Quota::History)
        };
        let Some(conn) = scope.stores(peers).into_iter().find(is_usable) else { return };
        let Some(budget) = waiting.for_downlink(now, &cx.capacity) else { return };
        let size = self.sizer.fit(self.batch.len(), budget);
        let mut request = fetch::by_hash(self.batch.clone());
        // With room for one more, a Store that has them all need not offer a cursor.
        request.limit = Some(size.messages as u64 + u64::from(size.messages == self.batch.len()));
        cx.ask_for_bodies(conn, request, size, scope.purpose.clone());
        self.asked = Some(size.messages);
    }

    pub(super) fn handle_reply(
        &mut self,
        cx: &mut Context,
        scope: &Scope,
        reply: &Reply,
        ready: &mut Ready,
    ) -> Effect {
        if self.asked.take().is_some_and(|asked| self.sizer.handle_reply(asked, reply)) {
            return Effect::Postponed;
        }
        match self.read(scope, reply, ready) {
            Ok(()) => {
                self.backoff.reset();
                Effect::Progress
            }
            Err(failure) if reply.is_rate_limited() => Effect::Failed(failure),
            Err(failure) => {
                self.retry_at =
                    cx.now.mono + self.backoff.next(&mut cx.rng, FIRST_RETRY, LONGEST_RETRY);
                Effect::Failed(failure)
            }
        }
    }

    fn read(&mut self, scope: &Scope, reply: &Reply, ready: &mut Ready) -> Result<(), PeerFailure> {
        let (page, sought) = (reply.page()?, self.batch.len());
        let mut found = scope.read(reply)?;
        found.sort_by_key(|(place, _)| *place);
        for (place, received) in found {
            if self.batch.extract_if(.., |hash| *hash == place.hash).count() > 0 {
                ready.push_back((place, received));
            }
        }
        // These are messages of another topic.
        self.batch
            .retain(|hash| !page.entries.iter().any(|it| it.hash == *hash && it.data.is_some()));
        // A node that cuts the page short has not said that the rest is absent.
        match page.cursor {
            None => self.answered.push(reply.peer),
            Some(_) if self.batch.len() == sought => return Err(PeerFailure::BadPage),
            Some(_) => {}
        }
        Ok(())
    }
}
