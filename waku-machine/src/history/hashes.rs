//! Fetches messages by their hashes, a batch at a time. A batch goes to one Store after another,
//! until all of it has been found or every Store has answered.

use alloc::collections::{BTreeSet, VecDeque};
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use waku_proto::store::MAX_HASHES_PER_QUERY;
use waku_proto::{MessageHash, PeerId};

use super::effect::ReplyEffect;
use super::scope::{Scope, StoredMessage};
use super::timeouts::next_retry_delay;
use crate::backoff::Backoff;
use crate::capacity::{Quota, Waiting};
use crate::context::Context;
use crate::fetch;
use crate::page_size::PageSizer;
use crate::peer_info::{PeerFailure, Service};
use crate::peers::{Connection, Peers};
use crate::request::Reply;
use crate::time::Instant;

/// The progress of a query by hashes. It has at most one request in flight.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct HashLookup {
    /// For a query of presence, the hashes that a Store has listed and that have not been yielded.
    present: Option<Vec<MessageHash>>,
    /// The hashes that have not been in any batch yet.
    queued: Vec<MessageHash>,
    /// The hashes that are being looked for now, without those that have been found.
    batch: Vec<MessageHash>,
    /// The Stores that have answered that they lack what is left of the batch.
    lacking_stores: Vec<PeerId>,
    /// How many bodies the request in flight asks for, if there is one. A listing asks for none.
    bodies_in_flight: Option<usize>,
    page_sizer: PageSizer,
    /// After a failure, no Store is asked before this time.
    retry_at: Instant,
    backoff: Backoff,
}

impl HashLookup {
    /// A hash that is named more than once is fetched once.
    pub(super) fn new(hashes: &[MessageHash]) -> Self {
        let distinct: BTreeSet<MessageHash> = hashes.iter().copied().collect();
        Self { queued: distinct.into_iter().collect(), ..Self::default() }
    }

    /// A lookup that only learns which of the messages the Stores have.
    pub(super) fn for_presence(hashes: &[MessageHash]) -> Self {
        Self { present: Some(Vec::new()), ..Self::new(hashes) }
    }

    pub(super) fn pop_present(&mut self) -> Option<MessageHash> {
        self.present.as_mut()?.pop()
    }

    pub(super) fn is_done(&self) -> bool {
        self.queued.is_empty() && self.batch.is_empty()
    }

    pub(super) fn has_request_in_flight(&self) -> bool {
        self.bodies_in_flight.is_some()
    }

    /// Whether what is left of the batch counts as absent. It does once a Store has answered that
    /// it lacks it, and no other Store is worth waiting for. `is_overdue` says that the subquery's
    /// timeout has run out, after which none is.
    pub(super) fn is_batch_absent(&self, peers: &Peers, scope: &Scope, is_overdue: bool) -> bool {
        if self.has_request_in_flight() || self.lacking_stores.is_empty() {
            return false;
        }
        let is_worth_asking = |conn: &Connection| {
            !self.lacking_stores.contains(&conn.peer) && !conn.is_penalized(Service::Store)
        };
        let may_find_more = scope.stores(peers).into_iter().any(is_worth_asking)
            || scope.expects_more_stores(peers);
        is_overdue || !may_find_more
    }

    /// Leaves what is left of the batch out of the result.
    pub(super) fn skip_batch(&mut self) {
        self.batch.clear();
        self.lacking_stores.clear();
    }

    /// Asks the best Store that has not yet answered for the batch, if that can be done now.
    pub(super) fn send_request(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        scope: &Scope,
        waiting: &mut Waiting,
    ) {
        let now = cx.now.mono;
        if self.has_request_in_flight() {
            return;
        }
        if now < self.retry_at {
            waiting.wake_at(self.retry_at);
            return;
        }
        if self.batch.is_empty() {
            self.start_next_batch();
        }
        let Some(conn) = self.choose_store(cx, peers, scope, waiting) else { return };
        if self.present.is_some() {
            cx.ask_for_hashes(conn, fetch::by_hash(self.batch.clone()), scope.purpose.clone());
            self.bodies_in_flight = Some(0);
            return;
        }
        let Some(budget) = waiting.for_downlink(now, &cx.capacity) else { return };

        let size = self.page_sizer.fit(self.batch.len(), budget);
        // If the page has room for one more than the batch, a Store that has the whole batch need
        // not offer a cursor.
        let is_whole_batch = size.messages == self.batch.len();
        let limit = if is_whole_batch { size.messages + 1 } else { size.messages };
        let mut request = fetch::by_hash(self.batch.clone());
        request.limit = Some(limit as u64);
        cx.ask_for_bodies(conn, request, size, scope.purpose.clone());
        self.bodies_in_flight = Some(size.messages);
    }

    /// Takes the reply to the request in flight, and adds the messages that it brings to `ready`.
    pub(super) fn handle_reply(
        &mut self,
        cx: &mut Context,
        scope: &Scope,
        reply: &Reply,
        ready: &mut VecDeque<StoredMessage>,
    ) -> ReplyEffect {
        if let Some(bodies_asked @ 1..) = self.bodies_in_flight.take() {
            let was_too_large = self.page_sizer.handle_reply(bodies_asked, reply);
            if was_too_large {
                return ReplyEffect::TooLarge;
            }
        }
        match self.read_page(scope, reply, ready) {
            Ok(()) => {
                self.backoff.reset();
                ReplyEffect::Progress
            }
            // After a 429, the Store's pacer decides when it is asked again.
            Err(failure) if reply.is_rate_limited() => ReplyEffect::Failed(failure),
            Err(failure) => {
                self.retry_at = cx.now.mono + next_retry_delay(&mut self.backoff, &mut cx.rng);
                ReplyEffect::Failed(failure)
            }
        }
    }

    fn start_next_batch(&mut self) {
        let batch_start = self.queued.len().saturating_sub(MAX_HASHES_PER_QUERY);
        self.batch = self.queued.split_off(batch_start);
        self.lacking_stores.clear();
    }

    /// The best Store that may have the batch and can be asked now. Better ones that are busy, or
    /// that limit our rate, are added to `waiting`.
    fn choose_store<'a>(
        &self,
        cx: &Context,
        peers: &'a Peers,
        scope: &Scope,
        waiting: &mut Waiting,
    ) -> Option<&'a Connection> {
        for conn in scope.stores(peers) {
            if conn.is_being_tested() || self.lacking_stores.contains(&conn.peer) {
                continue;
            }
            if waiting.for_node(cx.now.mono, &cx.capacity, conn.id, Quota::History) {
                return Some(conn);
            }
        }
        None
    }

    /// Moves the messages that the Store has returned from the batch to `ready`.
    fn read_page(
        &mut self,
        scope: &Scope,
        reply: &Reply,
        ready: &mut VecDeque<StoredMessage>,
    ) -> Result<(), PeerFailure> {
        let page = reply.page()?;
        if let Some(present) = &mut self.present {
            let is_listed =
                |hash: &mut MessageHash| page.entries.iter().any(|entry| entry.hash == *hash);
            present.extend(self.batch.extract_if(.., is_listed));
            self.lacking_stores.push(reply.peer);
            return Ok(());
        }
        let batch_len_before = self.batch.len();

        let mut messages = scope.messages_in(reply)?;
        messages.sort_by_key(|message| message.bookmark);
        for message in messages {
            if let Some(index) = self.batch.iter().position(|hash| *hash == message.bookmark.hash) {
                self.batch.remove(index);
                ready.push_back(message);
            }
        }
        // Any other body on the page is of another topic, so no further Store is asked for it.
        for entry in page.entries.iter().filter(|entry| entry.data.is_some()) {
            self.batch.retain(|hash| *hash != entry.hash);
        }

        // A Store that offers a cursor has cut the page short, and has not said that it lacks the
        // rest. It may be asked again, so it must have returned something.
        if page.cursor.is_none() {
            self.lacking_stores.push(reply.peer);
        } else if self.batch.len() == batch_len_before {
            return Err(PeerFailure::BadPage);
        }
        Ok(())
    }
}
