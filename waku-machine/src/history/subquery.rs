//! The share of a query that fits in a Store request: a range of time for up to ten content topics
//! of one shard, or a list of hashes. A subquery holds the messages that are ready for the
//! application, and decides when to give up on the rest.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use waku_proto::{MessageHash, PubsubTopic, Timestamp};

use super::effect::ReplyEffect;
use super::hashes::HashLookup;
use super::range::RangeFetch;
use super::scope::{Scope, StoredMessage};
use super::timeouts::{PROGRESS_TIMEOUT, RATE_LIMIT_TIMEOUT, REPLACEMENT_TIMEOUT};
use crate::boundary::ConnectionId;
use crate::capacity::{Availability, Quota, Waiting};
use crate::context::Context;
use crate::item::{Gap, GapCause};
use crate::peer_info::{PeerFailure, Service};
use crate::peers::Peers;
use crate::query::Bookmark;
use crate::request::Reply;
use crate::time::Instant;

/// Where the further messages of a subquery come from.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Source {
    /// They are read from several Stores, in the order of their timestamps.
    Range(Box<RangeFetch>),
    /// They are looked up by their hashes.
    Hashes(HashLookup),
    /// There are no more, because the rest has been reported as a gap.
    GivenUp,
}

impl Source {
    /// Whether it has no more messages to give.
    fn is_done(&self) -> bool {
        match self {
            Self::Range(fetch) => fetch.is_done(),
            Self::Hashes(lookup) => lookup.is_done(),
            Self::GivenUp => true,
        }
    }

    fn has_excluded_store(&self) -> bool {
        matches!(self, Self::Range(fetch) if fetch.has_excluded_store())
    }

    fn has_request_in_flight(&self) -> bool {
        match self {
            Self::Range(fetch) => fetch.has_request_in_flight(),
            Self::Hashes(lookup) => lookup.has_request_in_flight(),
            Self::GivenUp => false,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Subquery {
    scope: Scope,
    source: Source,
    /// The messages that can be delivered, in the query's order.
    ready: VecDeque<StoredMessage>,
    /// When the rest is reported as a gap, unless a Store makes progress first. It is set only
    /// while the application is waiting for this subquery, and nothing is fetched at other times.
    give_up_at: Option<Instant>,
    /// Whether the timeout has been extended for another Store to take over from one that has stalled.
    /// That is done only once without progress.
    has_waited_for_replacement: bool,
    /// Whether the device has slept, and the connections to the Stores may not all have been tested
    /// since.
    has_slept: bool,
}

/// Handing out messages.
impl Subquery {
    pub(super) fn new(scope: Scope, source: Source) -> Self {
        Self {
            scope,
            source,
            ready: VecDeque::new(),
            give_up_at: None,
            has_waited_for_replacement: false,
            has_slept: false,
        }
    }

    pub(super) fn shard(&self) -> &PubsubTopic {
        &self.scope.shard
    }

    /// How many Stores have been read to the end of its range, if it has one.
    pub(super) fn stores_read(&self) -> usize {
        if let Source::Range(fetch) = &self.source { fetch.stores_read() } else { 0 }
    }

    /// Whether no message is ready, though the Stores may have more.
    pub(super) fn needs_fetch(&self) -> bool {
        self.ready.is_empty() && !self.source.is_done()
    }

    /// Whether the application is waiting for this subquery.
    pub(super) fn is_awaited(&self) -> bool {
        self.give_up_at.is_some()
    }

    /// The position of the message that [`Self::pop`] would return.
    pub(super) fn next_bookmark(&self) -> Option<Bookmark> {
        self.ready.front().map(|message| message.bookmark)
    }

    pub(super) fn pop(&mut self) -> Option<StoredMessage> {
        self.ready.pop_front()
    }

    /// The next hash that a query of presence has found.
    pub(super) fn pop_present(&mut self) -> Option<MessageHash> {
        let Source::Hashes(lookup) = &mut self.source else { return None };
        lookup.pop_present()
    }

    /// The application has asked for the query's next message, and must wait. If it is this
    /// subquery that holds it up, the timeout starts, and so does fetching.
    pub(super) fn handle_poll(&mut self, now: Instant) {
        if self.needs_fetch() && !self.is_awaited() {
            self.give_up_at = Some(now + PROGRESS_TIMEOUT);
            self.has_waited_for_replacement = false;
        }
    }
}

/// Fetching.
impl Subquery {
    /// Fetches, if the application is waiting for this subquery. If that has become hopeless, it
    /// gives up and returns the gaps. `page_len` is how many entries to ask for in a page.
    pub(super) fn drive(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        page_len: usize,
        waiting: &mut Waiting,
    ) -> Vec<Gap> {
        if !self.is_awaited() {
            return Vec::new();
        }
        self.allow_for_tests_after_sleep(cx, peers);
        self.advance_source(cx, peers, waiting);
        if !self.needs_fetch() {
            self.give_up_at = None;
            return Vec::new();
        }

        // A request that is in flight is always waited for, since it has a timeout of its own.
        let is_overdue = self.is_overdue(cx.now.mono);
        if !self.source.has_request_in_flight() && (is_overdue || !self.scope.has_candidate(peers))
        {
            cx.stats.gaps_reported += 1;
            return self.give_up(cx);
        }
        if !is_overdue {
            self.send_requests(cx, peers, page_len, waiting);
        }
        Vec::new()
    }

    pub(super) fn handle_reply(&mut self, cx: &mut Context, peers: &Peers, reply: &Reply) {
        let effect = match &mut self.source {
            Source::Range(fetch) => fetch.handle_reply(cx, &self.scope, reply),
            Source::Hashes(lookup) => lookup.handle_reply(cx, &self.scope, reply, &mut self.ready),
            Source::GivenUp => return,
        };
        self.update_timeout(cx, peers, reply, &effect);
        match effect {
            ReplyEffect::Progress | ReplyEffect::NoProgress => {
                if let Some(conn) = peers.connection(reply.connection) {
                    conn.report_success(cx, Service::Store);
                }
            }
            ReplyEffect::TooLarge => {}
            ReplyEffect::Failed(failure) => cx.blame(reply, &failure),
        }
    }

    /// Takes the steps that need no request, such as going on without a Store that is too slow.
    fn advance_source(&mut self, cx: &mut Context, peers: &Peers, waiting: &mut Waiting) {
        let now = cx.now.mono;
        let is_overdue = self.is_overdue(now);
        match &mut self.source {
            Source::Range(fetch) => {
                fetch.advance(cx, peers, &self.scope, is_overdue, &mut self.ready, waiting);
            }
            Source::Hashes(lookup) => {
                if lookup.is_batch_absent(peers, &self.scope, is_overdue) {
                    lookup.skip_batch();
                    self.give_up_at = Some(now + PROGRESS_TIMEOUT);
                }
            }
            Source::GivenUp => {}
        }
    }

    /// Sends the requests that can be sent now, and adds to `waiting` when to be driven again.
    fn send_requests(
        &mut self,
        cx: &mut Context,
        peers: &Peers,
        page_len: usize,
        waiting: &mut Waiting,
    ) {
        let now = cx.now.mono;
        // `waiting` is shared by all subqueries, so it cannot tell what this one is waiting for.
        let mut own_waiting = Waiting::default();
        match &mut self.source {
            Source::Range(fetch) => {
                fetch.send_requests(cx, peers, &self.scope, page_len, &mut own_waiting);
            }
            Source::Hashes(lookup) => lookup.send_request(cx, peers, &self.scope, &mut own_waiting),
            Source::GivenUp => {}
        }

        // The time that our other requests cost is not the Stores' fault. The timeout is restarted
        // for as long as they are in the way, each time well before it would run out.
        if own_waiting.is_for_our_own_traffic() {
            self.extend_timeout_to(now + PROGRESS_TIMEOUT);
            waiting.wake_at(now + PROGRESS_TIMEOUT / 2);
        }
        self.allow_for_rate_limits(cx, peers);

        if let Some(deadline) = own_waiting.deadline() {
            waiting.wake_at(deadline);
        }
        if let Some(give_up_at) = self.give_up_at {
            waiting.wake_at(give_up_at);
        }
    }
}

/// Deciding when to give up.
impl Subquery {
    /// Restarts the timeouts after a pause or after the device's sleep.
    pub(super) fn handle_resume(&mut self, now: Instant) {
        self.has_slept = true;
        self.extend_timeout_to(now + PROGRESS_TIMEOUT);
        if let Source::Range(fetch) = &mut self.source {
            fetch.handle_resume();
        }
    }

    /// Stops fetching. If anything has not been fetched, it returns a gap for each content topic.
    pub(super) fn give_up(&mut self, cx: &Context) -> Vec<Gap> {
        self.give_up_at = None;
        if self.source.is_done() {
            return Vec::new();
        }
        let (start, end) = match &self.source {
            Source::Range(fetch) => fetch.rest(cx.now.wall + cx.config.timestamp_margin()),
            // A hash says nothing of its message's timestamp.
            Source::Hashes(_) | Source::GivenUp => (Timestamp::MIN, Timestamp::MAX),
        };
        self.source = Source::GivenUp;
        let gap_in = |content_topic| Gap {
            pubsub_topic: self.scope.shard.clone(),
            content_topic,
            start,
            end,
            cause: GapCause::NoStore,
        };
        self.scope.topics.iter().cloned().map(gap_in).collect()
    }

    fn is_overdue(&self, now: Instant) -> bool {
        self.give_up_at.is_some_and(|give_up_at| give_up_at <= now)
    }

    /// Gives the Stores more time, if `reply` is a reason to expect something from them.
    fn update_timeout(&mut self, cx: &Context, peers: &Peers, reply: &Reply, effect: &ReplyEffect) {
        let now = cx.now.mono;
        match effect {
            ReplyEffect::Progress => {
                self.has_waited_for_replacement = false;
                self.extend_timeout_to(now + PROGRESS_TIMEOUT);
            }
            ReplyEffect::TooLarge => self.extend_timeout_to(now + PROGRESS_TIMEOUT),
            ReplyEffect::Failed(_) if has_stalled(now, reply) => {
                self.allow_for_replacement(now, peers)
            }
            ReplyEffect::NoProgress | ReplyEffect::Failed(_) => {}
        }
        if reply.is_rate_limited() && may_outwait_rate_limit(cx, reply.connection) {
            self.extend_timeout_to(now + PROGRESS_TIMEOUT);
        }
    }

    /// A Store has stalled. If too little time is left for another to take over, the timeout is extended.
    fn allow_for_replacement(&mut self, now: Instant, peers: &Peers) {
        let has_replacement =
            self.scope.has_unconnected_candidate(peers) || self.source.has_excluded_store();
        let lacks_time = self.is_overdue(now + REPLACEMENT_TIMEOUT);
        if has_replacement && lacks_time && !self.has_waited_for_replacement {
            self.has_waited_for_replacement = true;
            self.extend_timeout_to(now + REPLACEMENT_TIMEOUT);
        }
    }

    /// After sleep no Store is asked until its connection has been tested, which can take all of
    /// [`PROGRESS_TIMEOUT`] if the Store has been slow. So the timeout counts from the last test's end.
    fn allow_for_tests_after_sleep(&mut self, cx: &Context, peers: &Peers) {
        if self.has_slept {
            self.extend_timeout_to(cx.now.mono + PROGRESS_TIMEOUT);
            self.has_slept = self.scope.stores(peers).iter().any(|conn| conn.is_being_tested());
        }
    }

    /// A Store that has answered 429 to any request of ours makes this subquery wait too. The
    /// timeout then counts from the time at which that Store may be asked again.
    fn allow_for_rate_limits(&mut self, cx: &Context, peers: &Peers) {
        for conn in self.scope.stores(peers) {
            let availability = cx.capacity.availability(cx.now.mono, conn.id, Quota::History);
            if let Availability::PacedUntil(next_request_at) = availability
                && may_outwait_rate_limit(cx, conn.id)
            {
                self.extend_timeout_to(next_request_at + PROGRESS_TIMEOUT);
            }
        }
    }

    /// Makes a running timeout last at least until `time`. It does not start one.
    fn extend_timeout_to(&mut self, time: Instant) {
        if let Some(give_up_at) = self.give_up_at {
            self.give_up_at = Some(give_up_at.max(time));
        }
    }
}

/// Whether a request has timed out, be it here or at the node. A node that gives up on a request
/// closes its stream without an answer.
fn has_stalled(now: Instant, reply: &Reply) -> bool {
    match reply.failure() {
        Some(PeerFailure::TimedOut) => true,
        Some(PeerFailure::Unanswered) => now.since(reply.sent_at) >= REPLACEMENT_TIMEOUT,
        _ => false,
    }
}

/// Whether the Store's run of 429s is still short enough to be worth waiting out.
fn may_outwait_rate_limit(cx: &Context, connection: ConnectionId) -> bool {
    cx.capacity.refused_for(connection, Quota::History) < RATE_LIMIT_TIMEOUT
}
